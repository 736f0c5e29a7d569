"""`iclr26 run` and `iclr26 publish`, for one chapter."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat

from iclr26lib.errors import InputError
from iclr26lib.folders import replacing
from iclr26lib.runner import notebooks
from iclr26lib.runner.book import ROOT, Chapter, claims_in, library_changed
from iclr26lib.runner.execute import RunFailed, execute
from iclr26lib.runner.page import to_html

LARGEST_MB = 2  # every published copy stays in git's history


def run(chapter: Chapter, parameters: dict[str, Any], out: Path, environment: dict[str, str] | None = None) -> Any:
    """Run into `out`. An earlier run's files there are replaced only when this one has finished."""
    partial = out / f"{chapter.name}.partial.ipynb"
    notebook = execute(notebooks.from_source(chapter), parameters, partial, environment)
    notebooks.write(notebook, out / f"{chapter.name}.ipynb")
    with replacing(out / f"{chapter.name}.html") as draft:
        draft.write_text(to_html(notebook, chapter.title), encoding="utf-8")
    partial.unlink(missing_ok=True)
    return notebook


def publish(chapter: Chapter, *, force: bool = False, prose_only: bool = False) -> tuple[Any, str]:
    """Bring `notebooks/NAME.ipynb` up to date. Returns it, and what that took."""
    source = notebooks.from_source(chapter)
    old = nbformat.read(chapter.published, as_version=4) if chapter.published.exists() else None
    same_code = old is not None and notebooks.content(old, ("code",)) == notebooks.content(source, ("code",))
    if prose_only and not same_code:
        raise InputError(f"The code cells of {chapter.name} have changed, so it has to be run: leave out --prose")
    if old is not None and same_code and not force and (prose_only or not library_changed(old.metadata["iclr26"])):
        notebook, how = notebooks.with_outputs_of(source, old), "kept its outputs; the prose is up to date"
    else:
        with TemporaryDirectory() as stages:  # empty, so that the published time and results owe nothing to a cache
            notebook = run(chapter, {}, ROOT / "runs" / "publish", {"ICLR26_STAGES": stages, "ICLR26_SCALE": "book"})
        how = "ran at book scale"
    if problems := objections(notebook):
        raise RunFailed(f"Not published: {'; '.join(problems)}. The run is in {ROOT / 'runs' / 'publish'}")
    notebooks.write(notebook, chapter.published)
    return notebook, how


def objections(notebook: Any) -> list[str]:
    """Why a run is not fit to publish, if it is not."""
    problems = [
        f"the text assumes that {claim['id']} is “{claim['assumes']}”, but it is “{claim['verdict']}”"
        for claim in claims_in(notebook)
        if claim["assumes"] not in (None, claim["verdict"])
    ]
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    problems += [f"a cell warned: {output.text.strip()[:200]}" for output in outputs if output.get("name") == "stderr"]
    if resumed := notebook.metadata["iclr26"]["resumed_stages"]:
        problems.append(f"a stage was called again with the same arguments, {resumed} time(s)")
    if (size := len(nbformat.writes(notebook).encode()) / 1e6) > LARGEST_MB:
        problems.append(f"it is {size:.2f} MB, over the limit of {LARGEST_MB}")
    return problems
