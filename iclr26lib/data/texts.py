"""Columns of a reader's table that hold prose, or lists of it, in any script."""

import json
import re
from pathlib import Path
from typing import Any, TypeAlias
from unicodedata import normalize

import numpy as np
import pandas as pd

from iclr26lib.data.columns import Table
from iclr26lib.errors import unknown

Source: TypeAlias = str | Path | pd.DataFrame


def own_file(dataset: Source, names: list[str]) -> Source:
    """`dataset`, if it is a reader's table, and not a misspelt one of `names`."""
    if isinstance(dataset, pd.DataFrame) or Path(dataset).suffix or Path(dataset).expanduser().exists():
        return dataset
    raise unknown("data set or file", str(dataset), names)


def _text(cell: Any) -> str | None:
    """A cell as text, spelled one way so that equal titles match. None for a list, a record or half of an emoji."""
    if not pd.api.types.is_scalar(cell) or re.search("[\ud800-\udfff]", str(cell)):
        return None
    return "" if pd.isna(cell) else normalize("NFC", str(cell)).replace("\xa0", " ").strip()


def texts(table: Table, column: str, default: str | None = None) -> list[str]:
    """A column's text. With a `default`, the column may be missing and its cells empty."""
    if default is not None and column not in table.cells:
        return [default] * len(table)
    cells = [_text(cell) for cell in table.cells[column]]
    table.refuse(np.array([cell is None for cell in cells]), column, "It must be one text, with whole characters.")
    table.refuse(np.array([not cell and default is None for cell in cells]), column, "Every row needs one.")
    return [cell or default or "" for cell in cells]


def _list(cell: Any) -> tuple[str, ...] | None:
    if isinstance(cell, str) and re.match(r"\s*\[", cell):
        try:
            cell = json.loads(cell)
        except (ValueError, RecursionError):
            return None
    items = [_text(item) for item in (cell if isinstance(cell, list | tuple | np.ndarray) else [cell])]
    return tuple(filter(None, items)) if items and all(items) else None


def text_lists(table: Table, column: str) -> list[tuple[str, ...]]:
    """A column of lists of text. In a CSV file, a cell holds a JSON list, or one text that does not begin with [."""
    lists = [_list(cell) for cell in table.cells[column]]
    advice = 'Write a JSON list of texts, such as ["one", "two"].'
    table.refuse(np.array([one is None for one in lists]), column, advice)
    return [one for one in lists if one]
