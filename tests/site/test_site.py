"""The built site: its links, and what a reader's browser makes of it."""

import base64
import io
import subprocess
import sys
import threading
from functools import partial
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
import yaml
from PIL import Image

from iclr26lib.runner import book

every_chapter = pytest.mark.parametrize("chapter", book.written(), ids=lambda chapter: chapter.name)


def files_in(entry):
    children = [child for key in ("parts", "chapters", "sections") for child in entry.get(key, [])]
    return [entry[key] for key in ("root", "file") if key in entry] + [f for child in children for f in files_in(child)]


PAGES = files_in(yaml.safe_load((book.ROOT / "_toc.yml").read_text()))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    build = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()", "build", book.ROOT]
    result = subprocess.run([*build, "-W", "--keep-going", "--path-output", folder], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return folder / "_build" / "html"


@pytest.fixture(scope="module")
def address(site):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class Links(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.targets, self.ids = [], {""}
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.targets += [value for name, value in attributes if name in ("href", "src") and value]
        self.ids |= {value for name, value in attributes if name == "id"}


def test_the_contents_hold_every_part_and_chapter_in_order():
    parts, _ = book.catalog()
    chapters = {part: [f"notebooks/{c.name}" for c in book.written() if c.part == part] for part in parts}
    expected = [page for part in parts for page in (f"book/parts/{part}", *chapters[part])]
    assert [page for page in PAGES if page.startswith(("book/parts", "notebooks"))] == expected


def test_no_link_is_dead(site):
    pages = {path: Links(path) for path in (site / f"{page}.html" for page in PAGES)}
    dead = []
    for path, links in pages.items():
        for url in (url for url in map(urlsplit, links.targets) if not url.scheme):
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            if not target.exists() or (target in pages and unquote(url.fragment) not in pages[target].ids):
                dead.append((path.name, url.geturl()))
    assert dead == []


def visit(page, url):
    page.goto(url)
    page.evaluate("window.MathJax?.startup?.promise")


@pytest.mark.parametrize("name", PAGES)
def test_a_page_typesets_its_maths_and_fits_a_phone(page, address, name):
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, f"{address}/{name}.html")
    assert page.locator("mjx-merror, .math:not(:has(mjx-container)), .iclr26 mjx-container").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    alts = page.locator("article img").evaluate_all("images => images.map(image => image.alt)")
    assert all(" " in alt for alt in alts)  # Sphinx's stand-in for a missing one is the file's name


def test_the_phone_menu_opens(page, address):
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, f"{address}/book/intro.html")
    page.locator(".primary-toggle:visible").click()
    page.locator("dialog[open]").get_by_role("link", name="Attacks and defences").click()
    page.wait_for_url("**/attacks.html")


def test_search_finds_a_chapter(page, address):
    page.goto(f"{address}/search.html?q=canary")
    page.locator("#search-results a[href*='weightwatch']").first.wait_for()


def look(picture):
    """A still as the browser draws it. A film as a whole, since two may begin alike and one changes by itself."""
    data = base64.b64decode(picture.get_attribute("src").partition("base64,")[2])
    return data if getattr(Image.open(io.BytesIO(data)), "is_animated", False) else picture.screenshot()


@every_chapter
def test_every_control_changes_the_picture(page, address, chapter):
    visit(page, f"{address}/notebooks/{chapter.name}.html")
    explorers = page.locator(".iclr26-explorer").all()
    assert len(explorers) >= 2
    for explorer in explorers:
        picture = explorer.locator(".iclr26-frame:visible img")
        for control in explorer.locator("input, select").all():
            control.evaluate("control => control.scrollIntoView({block: 'center', behavior: 'instant'})")
            before, kind = look(picture), control.get_attribute("type")
            start = control.evaluate("c => ({value: c.value, checked: c.checked})")
            if kind == "range":
                box, at = control.bounding_box(), int(control.input_value()) / int(control.get_attribute("max"))
                page.mouse.move(box["x"] + 8 + at * (box["width"] - 16), box["y"] + box["height"] / 2)
                page.mouse.down()
                page.mouse.move(box["x"] + box["width"] * (at < 0.5), box["y"] + box["height"] / 2, steps=5)
                page.mouse.up()
            elif kind == "checkbox":
                control.click()
            else:  # two choices may tie, as a warning does with no defence, so one that differs is enough
                for index in range(control.locator("option").count()):
                    control.select_option(index=index)
                    if look(picture) != before:
                        break
            assert look(picture) != before
            # Put it back: one setting may rightly silence the next control, as a clean payload does safe encoding.
            control.evaluate("(c, start) => Object.assign(c, start).dispatchEvent(new Event('input'))", start)


CONTRAST = """elements => elements.map(element => {
    const parse = colour => colour.match(/[\\d.]+/g).map(Number);
    const light = c => c.slice(0, 3).map(v => ((v / 255 + 0.055) / 1.055) ** 2.4)
        .reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
    let behind = element;
    while (parse(getComputedStyle(behind).backgroundColor)[3] === 0) behind = behind.parentElement;
    const ink = getComputedStyle(element).color, paper = getComputedStyle(behind).backgroundColor;
    const ratio = light(parse(ink)) / light(parse(paper));
    return Math.max(ratio, 1 / ratio);
})"""


@every_chapter
@pytest.mark.parametrize("theme", ["light", "dark"])
def test_outputs_are_readable_in_both_themes(page, address, chapter, theme):
    page.emulate_media(color_scheme=theme)
    visit(page, f"{address}/notebooks/{chapter.name}.html")
    assert page.locator("html").get_attribute("data-theme") == theme
    assert min(page.locator(".iclr26 :is(p, td, th, strong, label, select)").evaluate_all(CONTRAST)) > 4.5
    assert set(page.locator("article img").evaluate_all("images => images.map(i => getComputedStyle(i).filter)")) == {
        "none"
    }
