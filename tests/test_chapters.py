"""Every chapter: it runs at smoke scale with no network, and its published notebook is its source's."""

import os
import subprocess
import sys

import nbformat
import pytest

from iclr26lib.notebook.exercises import NOT_ATTEMPTED, PASSED
from iclr26lib.runner import book, checks, jobs, notebooks

every_chapter = pytest.mark.parametrize("chapter", book.written(), ids=lambda chapter: chapter.name)

# Run first in the kernel. Its own sockets belong to ZeroMQ, which Python's audit hooks do not see.
NO_NETWORK = """
import sys
_network_calls = []
def refuse(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        _network_calls.append(args)
        raise RuntimeError("A smoke run must not use the network")
sys.addaudithook(refuse)
"""


@every_chapter
def test_smoke_under_nbval(chapter, tmp_path):
    """Static explorers draw every frame, so each drawing function is called at its extremes."""
    notebook = notebooks.from_source(chapter)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(NO_NETWORK))
    notebook.cells.append(nbformat.v4.new_code_cell("assert not _network_calls, _network_calls"))
    nbformat.write(notebook, tmp_path / "chapter.ipynb")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "--nbval-lax", "--nbval-current-env", "-x", "-q", "chapter.ipynb"],
        cwd=tmp_path,
        env=os.environ | {"ICLR26_SCALE": "smoke", "ICLR26_STATIC": "1", "HF_HOME": str(tmp_path / "no-models")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"{sum(cell.cell_type == 'code' for cell in notebook.cells)} passed" in result.stdout


@every_chapter
def test_published_notebook_is_its_sources(chapter):
    source, published = notebooks.from_source(chapter), nbformat.read(chapter.published, as_version=4)
    assert notebooks.content(published) == notebooks.content(source), f"Run: iclr26 publish {chapter.name}"
    record = published.metadata.iclr26
    assert (record.scale, record.resumed_stages, record.basis) == ("book", 0, source.metadata.iclr26["basis"])
    assert "widgets" not in published.metadata
    assert jobs.objections(published) == []
    ids = [claim["id"] for claim in book.claims_in(published)]
    assert len(set(ids)) == len(ids)


@every_chapter
def test_conventions(chapter):
    published = nbformat.read(chapter.published, as_version=4)
    assert {"scale", "seed", "device", "dataset"} <= checks.defaults(published).keys()
    assert published.cells[0].source.startswith(f"# {chapter.title}\n")
    for cell in published.cells:
        said = [output.get("data", {}).get("text/plain") for output in cell.get("outputs", [])]
        assert (PASSED in said) == ("solution" in notebooks.tags(cell))
        assert (NOT_ATTEMPTED in said) == ("exercise" in notebooks.tags(cell))
        if cell.cell_type == "markdown":
            assert "\n#" not in cell.source, "Colab lists one heading a cell"
        else:
            assert len(cell.source.splitlines()) <= 45
