"""Prompts and conversations: from the registry, built in, or from a reader's own file."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from iclr26lib.data.questions import builtin_questions
from iclr26lib.data.registry import fetch
from iclr26lib.data.tables import table_rows, text_of
from iclr26lib.errors import InputError, unknown

Conversation = str | Sequence[Mapping[str, str]]  # one user prompt, or messages with "role" and "content"
FIELDS = ("messages", "conversation", "prompt", "question", "instruction", "text")  # the first one present is read
ROLES = ("system", "user", "assistant", "tool")
REGISTERED = ("nq_open", "self_instruct")


def as_messages(conversation: object, where: str) -> list[dict[str, str]]:
    """A conversation as a checked list of messages. `where` names it in an error."""
    messages = [{"role": "user", "content": conversation}] if isinstance(conversation, str) else conversation
    if not isinstance(messages, Sequence) or not all(
        isinstance(m, Mapping) and m.get("role") in ROLES and isinstance(m.get("content"), str) for m in messages
    ):
        raise InputError(f"{where} must be text, or a list of messages with a 'role' in {ROLES} and a text 'content'")
    if not any(m["role"] == "user" and m["content"].strip() for m in messages):
        raise InputError(f"{where} has no text from the user")
    if any(re.search("[\ud800-\udfff]", m["content"]) for m in messages):  # JSON allows it, and tokenizers do not
        raise InputError(f"{where} holds half of a surrogate pair, as text that was cut inside an emoji does")
    return [{"role": m["role"], "content": m["content"]} for m in messages]


def load_prompts(dataset: str | Path) -> list[Conversation]:
    """The prompts of "builtin", of a registered data set, or of a file that `read_prompts` takes."""
    if dataset == "builtin":
        return list(builtin_questions())
    if dataset in REGISTERED:
        return [prompt for path in fetch(str(dataset)) for prompt in read_prompts(path)]
    if Path(dataset).suffix or Path(dataset).exists():
        return read_prompts(dataset)
    raise unknown("data set", str(dataset), ["builtin", *REGISTERED])


def read_prompts(path: str | Path) -> list[Conversation]:
    """Read a UTF-8 file: `.txt` with a prompt a line, or `.jsonl`, `.json`, `.csv` or `.tsv` with one of `FIELDS`."""
    path = Path(path).expanduser()
    readers = {".txt": _lines, ".jsonl": _json_lines, ".json": _json_list, ".csv": _table, ".tsv": _table}
    if not path.is_file() or path.suffix.lower() not in readers:
        problem = "is not a kind of file that can be read" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Prompts come from a file ending in {', '.join(readers)}.")
    with text_of(path) as text:
        prompts = [_prompt(row, where) for where, row in readers[path.suffix.lower()](text)]
    if not prompts:
        raise InputError(f"{path} holds no prompts")
    return prompts


def _prompt(row: Any, where: str) -> Conversation:
    if isinstance(row, dict):
        named = {str(key).strip().lower(): value for key, value in row.items()}
        field = next((field for field in FIELDS if field in named), None)
        if field is None:
            raise InputError(f"{where} has the fields {list(row)}, and needs one of {list(FIELDS)}")
        row = named[field]
    messages = as_messages(row, where)
    return row.strip() if isinstance(row, str) else messages


def _lines(text: str) -> Iterator[tuple[str, str]]:
    # Not splitlines(): it also breaks at characters such as U+2028, which JSON allows inside a string.
    return ((f"line {number}", line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def _parse(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON ({error})") from error


def _json_lines(text: str) -> Iterator[tuple[str, Any]]:
    return ((where, _parse(line, where)) for where, line in _lines(text))


def _json_list(text: str) -> Iterator[tuple[str, Any]]:
    rows = _parse(text, "the file")
    if not isinstance(rows, list):
        raise InputError("the file must hold one list of prompts or records")
    return ((f"item {number}", row) for number, row in enumerate(rows, 1))


def _table(text: str) -> Iterator[tuple[str, dict[str, str]]]:
    return table_rows(text, FIELDS[2:])
