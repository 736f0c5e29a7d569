import os
import shutil

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def private_cache(request, tmp_path, monkeypatch):
    """No test sees the developer's settings or stages. Only tests on real files may use the real downloads."""
    for name in ("ICLR26_SCALE", "ICLR26_STATIC"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ICLR26_STAGES", str(tmp_path / "stages"))
    if not request.node.get_closest_marker("models"):
        monkeypatch.delenv("ICLR26_DATA", raising=False)
        monkeypatch.setenv("ICLR26_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def tokenizer():
    from iclr26lib.models.tiny import tiny_tokenizer

    return tiny_tokenizer()


@pytest.fixture
def shown(monkeypatch):
    """What a chapter would display: the MIME bundle, or the widget, of each output."""
    from iclr26lib.notebook import explorer, figures, session, text

    outputs = []
    for module in (explorer, figures, session, text):
        monkeypatch.setattr(module, "display", lambda item, **options: outputs.append(item))
    session.setup("smoke", 0, "cpu")
    outputs.clear()
    return outputs


@pytest.fixture(scope="module")  # Playwright keeps an event loop running, so it must not outlive its tests
def browser():
    path = shutil.which(os.environ.get("ICLR26_CHROMIUM", "chromium"))
    if path is None:
        pytest.skip("the browser checks need chromium on PATH, or its path in ICLR26_CHROMIUM")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """A page that fails its test on a script error, a missing file, or a request to another host."""
    page, problems = browser.new_page(viewport={"width": 1280, "height": 900}), []

    def only_local(route):
        if route.request.url.startswith(("file:", "http://127.0.0.1:")):
            route.continue_()
        else:
            problems.append(f"request to {route.request.url}")
            route.abort()

    page.route("**/*", only_local)
    page.on("pageerror", lambda error: problems.append(f"script error: {error}"))
    page.on("response", lambda response: response.status >= 400 and problems.append(f"missing: {response.url}"))
    yield page
    page.close()
    assert problems == []


@pytest.fixture(scope="session")
def digit_world():
    """Some digit scenes, their encoder, and chats of several lengths. The last has no picture."""
    from iclr26lib.data import grids
    from iclr26lib.models.small_llava import small_encoder

    scenes = grids.draw_scenes(40)
    encode = small_encoder(scenes, steps=20)
    chats = grids.conversations(scenes[:3]) + grids.captions(scenes[3:5]) + grids.in_words(scenes[5:6])
    return scenes, encode, encode(chats)


@pytest.fixture(scope="session")
def smolvlm():
    """SmolVLM at 4 image tokens, its encoder, and chats about real photos. Copy the model before changing it."""
    from iclr26lib.data.chats import Chat
    from iclr26lib.data.image_sets import load_photos
    from iclr26lib.models.pretrained_llava import load_llava

    model, encode = load_llava("HuggingFaceTB/SmolVLM-256M-Instruct", side=128)
    photos, words = load_photos("builtin", 128, 4).images, ["pagoda", "dahlia"] * 2
    return model, encode, encode([Chat(p, [("Name it.", word)]) for p, word in zip(photos, words, strict=True)])
