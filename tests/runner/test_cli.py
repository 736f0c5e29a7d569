"""The command, as a user runs it, on a copy of the package beside a one-chapter toy book."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

import nbformat
import psutil
import pytest

from iclr26lib.records import PACKAGE
from iclr26lib.runner import checks
from iclr26lib.runner.cli import main

TEXT = "<|im_end|> <script>document.title = 'ran'</script> $x$ \\(y\\)"
TOY = rf"""# ---
# jupyter:
#   iclr26:
#     basis: Nothing.
# ---

# %% [markdown]
# # A toy
#
# Some prose, with $e^x$.

# %% tags=["parameters"]
import os

scale = os.environ.get("ICLR26_SCALE", "book")
seed = 0
device = "auto"
model = ""

# %%
import time
from pathlib import Path
import iclr26lib.notebook as nb
from iclr26lib import stats

run = nb.setup(scale, seed, device, model=model)
nb.say({TEXT!r})
value = nb.stage(lambda: 1.0)()

# %% [markdown]
# ## Trouble

# %% tags=["plot"]
trouble = os.environ.get("TROUBLE")
if trouble == "hang":
    Path("pid.tmp").write_text(str(os.getpid()))
    Path("pid.tmp").rename("pid")
    time.sleep(60)
if trouble == "twice":
    nb.stage(lambda: 1.0)()
if trouble == "die":
    os._exit(1)
value = dict(flip=-value, nan=float("nan")).get(trouble, value) / (trouble != "raise")
nb.claim("gain", "It gains.", stats.t_interval([value, 1.01 * value]), metric="gain", above=0, assumes="holds")
"""


class Book:
    def __init__(self, root):
        self.root, self.source, self.published = root, root / "book/chapters/toy.py", root / "notebooks/toy.ipynb"

    def start(self, *args, **environment):
        return subprocess.Popen(
            [sys.executable, "-m", "iclr26lib.runner", *args],
            cwd=self.root,
            env=os.environ | {"PYTHONPATH": str(self.root), "CUDA_VISIBLE_DEVICES": ""} | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __call__(self, *args, **environment):
        """The exit status, the output, and the lines of standard error that are not progress."""
        process = self.start(*args, **environment)
        out, err = process.communicate(timeout=120)
        return process.returncode, out, [line for line in err.splitlines() if " cell " not in line[:14]]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    book = Book(tmp_path_factory.mktemp("toy"))
    shutil.copytree(PACKAGE, book.root / "iclr26lib")
    book.source.parent.mkdir(parents=True)
    book.source.write_text(TOY)
    (book.root / "book/catalog.toml").write_text('[parts]\n[chapters.toy]\npart=""\ntitle="A toy"\npaper=""\nurl=""')
    status, _, errors = book("publish", "toy", ICLR26_SCALE="smoke")
    assert (status, errors) == (0, [])
    return book


@pytest.fixture
def book(template, tmp_path):
    return Book(shutil.copytree(template.root, tmp_path / "book"))


def test_run_writes_a_notebook_and_a_page_and_resumes(book):
    status, out, errors = book("run", "toy", "--scale", "smoke", "-p", "model=007", "-p", "seed=4", "--out", "a {b}")
    assert (status, errors) == (0, [])
    assert out.splitlines()[-1].split()[:2] == ["holds", "gain"]
    assert sorted(path.name for path in (book.root / "a {b}").iterdir()) == ["toy.html", "toy.ipynb"]
    record = nbformat.read(book.root / "a {b}/toy.ipynb", 4).metadata.iclr26
    assert record.parameters == {"scale": "smoke", "seed": 4, "device": "cpu", "model": "007"}
    assert (record.format, record.basis, record.resumed_stages) == (1, "Nothing.", 0)
    assert record.peak_mb > 100 and record.seconds > 0 and "stats.py" in record.library.modules

    status, out, _ = book("run", "toy", "-p", "seed=4", TROUBLE="flip")  # a reader's run may disagree with the prose
    assert (status, out.splitlines()[-1].split()[0]) == (0, "reversed")
    assert nbformat.read(book.root / "runs/toy.ipynb", 4).metadata.iclr26.resumed_stages == 1


def test_publish_is_at_book_scale_and_list_and_claims_read_it(book):
    (claim,) = json.loads(book("claims", "--json")[1])
    assert (claim["chapter"], claim["scale"], claim["id"], claim["verdict"]) == ("toy", "book", "gain", "holds")
    assert "toy " in book("list")[1]
    with (book.root / "iclr26lib/models/stack.py").open("a") as unused:
        unused.write("# edited\n")
    assert "toy*" not in book("list")[1]
    with (book.root / "iclr26lib/stats.py").open("a") as used:
        used.write("# edited\n")
    assert "toy*" in book("list")[1]


def test_prose_is_synced_without_a_run(book):
    before = book.published.read_text()
    book.source.write_text(TOY.replace("Some prose", "Better prose"))
    assert book("publish", "toy", TROUBLE="raise")[0] == 0
    assert book.published.read_text() == before.replace("Some prose", "Better prose")
    book.source.write_text(TOY.replace("1.01", "1.02"))
    assert "code cells" in book("publish", "toy", "--prose")[2][0]


@pytest.mark.parametrize(
    ("trouble", "status", "cause"),
    [
        ("raise", 1, "ZeroDivisionError in the section “Trouble”"),
        ("die", 1, "kernel died"),
        ("nan", 2, "NaN"),
        ("twice", 1, "a stage was called again"),
        ("flip", 1, "assumes that gain is “holds”, but it is “reversed”"),
    ],
)
def test_a_bad_run_is_not_published_but_can_be_read(book, trouble, status, cause):
    before = book.published.read_bytes()
    found, _, errors = book("publish", "toy", "--force", TROUBLE=trouble)
    assert (found, len(errors)) == (status, 1), errors
    assert cause in errors[0]
    assert [path.read_bytes() for path in book.published.parent.iterdir()] == [before]
    kept = "toy.ipynb" if trouble in ("flip", "twice") else "toy.partial.ipynb"
    assert "iclr26-say" in (book.root / "runs/publish" / kept).read_text()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_killed_run_leaves_no_kernel_and_no_damage(book, how):
    before, process = book.published.read_bytes(), book.start("publish", "toy", "--force", TROUBLE="hang")
    while not (book.root / "pid").exists():
        assert process.poll() is None
        time.sleep(0.1)
    kernel = psutil.Process(int((book.root / "pid").read_text()))
    process.send_signal(how)
    _, errors = process.communicate(timeout=30)  # returns once the kernel, too, has let go of the pipes
    assert process.returncode != 0
    assert "Traceback" not in errors
    time.sleep(0.2)
    assert not kernel.is_running() or kernel.status() == psutil.STATUS_ZOMBIE
    assert book.published.read_bytes() == before
    assert "iclr26-say" in nbformat.writes(nbformat.read(book.root / "runs/publish/toy.partial.ipynb", 4))


def test_cuda_without_a_gpu(book):
    status, _, (error,) = book("run", "toy", "-p", "device=cuda")
    assert status == 2
    assert "Use device=cpu" in error


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("run weightwach", "Did you mean 'weightwatch'"),
        ("run weightwatch --scale smoek", "Did you mean 'smoke'"),
        ("run weightwatch -p modle=x", "Did you mean 'model'"),
        ("run weightwatch icl_manifolds -p base=x", "Unknown parameter 'base'"),
        ("run weightwatch -p seed=one", "seed takes a value like 0"),
        ("run weightwatch -p seed", "KEY=VALUE"),
        ("run weightwatch --scale full -p scale=smoke", "disagree"),
        (f"run weightwatch --out {PACKAGE.parent / 'notebooks'}", "Only `iclr26 publish`"),
        ("run", "--all"),
        ("walk", "invalid choice"),
        ("claims nowhere.ipynb", "Could not read"),
        (f"claims {Path(__file__)}", "not a Jupyter notebook"),
    ],
)
def test_bad_input_is_one_line(capsys, args, cause):
    assert main(args.split(maxsplit=3 if "--out" in args else -1)) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_missing_extra_gives_the_install_command(capsys, monkeypatch):
    real = metadata.distributions
    monkeypatch.setattr(checks.metadata, "distributions", lambda name: [] if name == "peft" else real(name=name))
    assert main(["run", "weightwatch"]) == 2
    assert f"needs peft>=0.20. Run: pip install -e '{PACKAGE.parent}[weightwatch]'" in capsys.readouterr().err


def test_the_page_is_self_contained_and_typesets_only_the_prose(template, page):
    page.goto((template.root / "runs/publish/toy.html").as_uri())
    page.evaluate("MathJax.startup.promise")
    assert page.locator("mjx-container").count() == 1
    assert page.locator(".iclr26-say").last.inner_text() == TEXT
    assert page.title() == "A toy"
