"""A reader's text files, and the named columns of a delimited one."""

import csv
import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from iclr26lib.errors import InputError

LARGEST_FILE_MB = 200


@contextmanager
def text_of(path: Path) -> Iterator[str]:
    """The text of a UTF-8 file. Any complaint about it inside the block is prefixed with the file's name."""
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    if path.stat().st_size > LARGEST_FILE_MB * 1e6:
        raise InputError(f"{path} is over the limit of {LARGEST_FILE_MB} MB. Use a sample of it.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
        yield text
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from error
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from error


def table_rows(text: str, known: Collection[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place in the file, and its cells by lower-case column name. The header must hold one of `known`."""
    # Text is full of commas, so only the header can tell the separator: it is the one that isolates a known name.
    first = next((line for line in text.split("\n") if line.strip()), "")
    headers = {separator: next(csv.reader([first], delimiter=separator), []) for separator in ",;\t"}
    fitting = [s for s, header in headers.items() if any(name.strip().lower() in known for name in header)]
    if not fitting:
        raise InputError(f"the first line must name a column, one of {list(known)}, but it is {first[:80]!r}")
    reader = csv.reader(io.StringIO(text), delimiter=fitting[0], strict=True)
    rows = (row for row in reader if any(cell.strip() for cell in row))
    header = [name.strip().lower() for name in next(rows)]
    if twice := [name for name in known if header.count(name) > 1]:
        raise InputError(f"the column {twice[0]!r} appears more than once")
    for row in rows:
        if len(row) != len(header):
            raise InputError(
                f"line {reader.line_num} has {len(row)} cells and the header has {len(header)}. "
                f"Put quotes around text that contains {fitting[0]!r}."
            )
        yield f"line {reader.line_num}", dict(zip(header, row, strict=True))
