"""Pairs of sentences, each with a score for how alike people find them."""

import csv
import io
import math
from dataclasses import dataclass
from pathlib import Path

from iclr26lib.data.registry import fetch
from iclr26lib.data.tables import table_rows, text_of
from iclr26lib.errors import InputError, unknown

COLUMNS = (("sentence1", "sentence_a", "text1"), ("sentence2", "sentence_b", "text2"), ("score", "relatedness_score"))


@dataclass(frozen=True)
class ScoredPairs:
    """Higher scores mean more alike."""

    pairs: list[tuple[str, str]]
    scores: list[float]


def read_pairs(path: str | Path) -> ScoredPairs:
    """A UTF-8 table with the columns `sentence1`, `sentence2` and `score`."""
    path, pairs, scores = Path(path).expanduser(), [], []
    with text_of(path) as text:
        for where, row in table_rows(text, [name for names in COLUMNS for name in names]):
            first, second, score = (next((row[n].strip() for n in names if n in row), None) for names in COLUMNS)
            if not (first and second and score):
                missing = COLUMNS[[bool(first), bool(second), bool(score)].index(False)][0]
                raise InputError(f"{where} has no {missing}. The columns are {list(row)}.")
            try:
                scores.append(float(score))
            except ValueError:
                scores.append(math.nan)
            if not math.isfinite(scores[-1]):
                raise InputError(f"{where} has the score {score!r}. Write a plain number with a point, such as 3.5.")
            pairs.append((first, second))
        if len(set(scores)) < 2:
            raise InputError("at least two pairs with different scores are needed")
    return ScoredPairs(pairs, scores)


def load_pairs(dataset: str | Path) -> dict[str, ScoredPairs]:
    """By name, the two benchmarks of "sts", or the one in a file."""
    if dataset == "sts":
        stsb, sick = (path.read_text(encoding="utf-8") for path in fetch("sts"))
        tables = {
            "STS-B": list(csv.reader(io.StringIO(stsb))),
            "SICK": [line.split("\t")[1:4] for line in sick.splitlines()[1:]],
        }
        return {
            name: ScoredPairs([(a, b) for a, b, _ in rows], [float(row[2]) for row in rows])
            for name, rows in tables.items()
        }
    if Path(dataset).suffix or Path(dataset).exists():
        return {Path(dataset).name: read_pairs(dataset)}
    raise unknown("data set", str(dataset), ["builtin", "sts"])
