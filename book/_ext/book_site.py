"""The site's Sphinx extension: tables computed from the records, and a local copy of MathJax."""

import html
import json
import math
import shutil
import statistics
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

sys.path.insert(0, str(Path(__file__).parents[2]))  # the site's environment does not install the library

from iclr26lib.data.registry import DATASETS
from iclr26lib.folders import mathjax_folder
from iclr26lib.runner import book


def _raw(markup: str) -> list[nodes.Node]:
    return [nodes.raw("", markup, format="html")]


class Papers(SphinxDirective):
    """`{papers} PART` lists a part's papers, and `{papers}` every part. Published chapters show their run."""

    optional_arguments = 1

    def run(self) -> list[nodes.Node]:
        self.env.note_reread()  # the records can change without this page changing
        (parts, chapters), root = book.catalog(), "../" * self.env.docname.count("/")
        if self.arguments:
            return _raw(self.cards([c for c in chapters if c.part == self.arguments[0]], root, paper=True))
        return _raw(
            "".join(
                f'<p class="iclr26-part"><a href="{root}book/parts/{part}.html">{html.escape(title)}</a></p>'
                + self.cards([c for c in chapters if c.part == part], root, paper=False)
                for part, title in parts.items()
            )
        )

    def cards(self, chapters: list[book.Chapter], root: str, paper: bool) -> str:
        items = []
        for chapter in chapters:
            title, status = html.escape(chapter.title), "Not written yet."
            if ready := chapter.published.exists():
                record, claims = book.read_record(chapter.published)
                tally = Counter(claim["verdict"].replace("_", " ") for claim in claims).most_common()
                title = f'<a href="{root}notebooks/{chapter.name}.html">{title}</a>'
                status = f"Runs in {book.duration(record['seconds'])}. Claims: "
                status += (
                    ", ".join(f"{count} {'hold' if v == 'holds' and count > 1 else v}" for v, count in tally) + "."
                )
            cited = f'<a href="{chapter.url}"><cite>{html.escape(chapter.paper)}</cite></a>' * paper
            items.append(f'<li class="{"ready" * ready}"><strong>{title}</strong>{cited}<small>{status}</small></li>')
        return f'<ul class="iclr26-papers">{"".join(items)}</ul>'


class Benchmarks(SphinxDirective):
    """`{benchmarks} cpu` is the table of `benchmarks/results/cpu.json`."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        path = book.ROOT / "benchmarks" / "results" / f"{self.arguments[0]}.json"
        self.env.note_dependency(str(path))
        results = json.loads(path.read_bytes())

        def line(row: dict[str, Any]) -> str:
            cells = [row["task"], row["size"], row["peer"], f"{row['peer_s']:.3g}", f"{row['ours_s']:.3g}"]
            cells += [f"{row['peer_s'] / row['ours_s']:.2f}×", f"{row['max_error']:.0e}"]
            return "<tr>" + "".join(f"<td>{html.escape(cell)}</td>" for cell in cells) + "</tr>"

        head = "".join(f"<th>{name}</th>" for name in ("Task", "Size", "Peer", "Peer, s", "Ours, s", "Ratio", "Error"))
        markup = self.summary(results["rows"])
        for chapter, when in results["measured"].items():
            body = "".join(line(row) for row in results["rows"] if row["chapter"] == chapter)
            markup += (
                f"<p><strong><code>{html.escape(chapter)}</code></strong>, on {html.escape(when['hardware'])}, "
                f'at commit {html.escape(when["commit"])}</p><div class="iclr26-table" tabindex="0" '
                f'style="overflow-x:auto"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
            )
        return _raw(markup)

    def summary(self, rows: list[dict[str, Any]]) -> str:
        """Each job against its fastest peer: the geometric mean, and the jobs that miss the goal."""
        ratios: dict[str, float] = {}
        for row in rows:
            job = f"<code>{html.escape(row['chapter'])}</code>: {html.escape(row['task'])}; {html.escape(row['size'])}"
            ratios[job] = min(ratios.get(job, math.inf), row["peer_s"] / row["ours_s"])
        short = sorted((ratio, job) for job, ratio in ratios.items() if ratio < 2)
        return (
            f"<p>Against the fastest peer of each of these {len(ratios)} jobs, the geometric mean of the ratios is "
            f"<strong>{statistics.geometric_mean(ratios.values()):.1f}×</strong>. The last section says what limits "
            f"each.</p><details><summary>{len(short)} are under 2×</summary><ul>"
            + "".join(f"<li>{ratio:.2f}× {job}</li>" for ratio, job in short)
            + "</ul></details>"
        )


class Datasets(SphinxDirective):
    """`{datasets}` lists the registry, with credits and licences."""

    def run(self) -> list[nodes.Node]:
        self.env.note_reread()
        items = []
        for name, dataset in DATASETS.items():
            files = ", ".join(f'<a href="{file.url}">{html.escape(file.name)}</a>' for file in dataset.files)
            about = html.escape(f"{dataset.description}. By {dataset.credit}. Licence: {dataset.licence}.")
            items.append(f"<li><code>{name}</code>: {about} Files: {files}.</li>")
        return _raw(f"<ul>{''.join(items)}</ul>")


def copy_mathjax(app: Sphinx, error: Exception | None) -> None:
    """The script and its fonts are 2 MB of the package's 24."""
    source, target = mathjax_folder(), app.outdir / "_static" / "mathjax"
    shutil.copytree(source / "output/chtml/fonts/woff-v2", target / "output/chtml/fonts/woff-v2", dirs_exist_ok=True)
    shutil.copy(source / "tex-chtml-full.js", target)
    (target / "NOTICE.txt").write_text("MathJax, by the MathJax Consortium, is under the Apache License 2.0.\n")


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_directive("papers", Papers)
    app.add_directive("datasets", Datasets)
    app.add_directive("benchmarks", Benchmarks)
    app.connect("build-finished", copy_mathjax)
    return {"parallel_read_safe": True}
