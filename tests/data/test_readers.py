import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from iclr26lib import InputError
from iclr26lib.data import builtin_questions, load_prompts, read_examples, read_prompts, tables

CLEAN = ["Hello, world", "où; ça"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\ufeffHello, world\r\n\r\noù; ça  \r\n"),
        ("a.jsonl", '{"id": 1, "Prompt": "Hello, world"}\n\n"où; ça"'),
        ("a.json", '["Hello, world", {"text": "où; ça"}]'),
        ("a.CSV", '\ufeff\nid,prompt\n1,"Hello, world"\n,\n2,où; ça\n'),
        ("a.csv", 'id; Question \r\n1;Hello, world\r\n2;"où; ça"'),
        ("a.tsv", "text\tid\nHello, world\t1\noù; ça\t2\n"),
    ],
)
def test_files_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert load_prompts(tmp_path / name) == CLEAN


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\0")).map(str.strip).filter(bool), min_size=1)
)
def test_any_text_survives(tmp_path_factory, texts):
    folder, table = tmp_path_factory.mktemp("any"), io.StringIO()
    csv.writer(table).writerows([["prompt"], *([text] for text in texts)])
    (folder / "a.csv").write_bytes(table.getvalue().encode())
    (folder / "a.jsonl").write_bytes("\n".join(json.dumps(text, ensure_ascii=False) for text in texts).encode())
    assert read_prompts(folder / "a.csv") == read_prompts(folder / "a.jsonl") == texts


def test_conversations_keep_their_turns(tmp_path):
    turns = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
    (tmp_path / "a.jsonl").write_text(json.dumps({"prompt": "hi", "messages": turns}))
    assert read_prompts(tmp_path / "a.jsonl") == [turns]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "où".encode("cp1252"), "not UTF-8"),
        ("a.txt", "hello".encode("utf-16-le"), "not UTF-8"),
        ("a.txt", b"\n \n", "no prompts"),
        ("a.jsonl", b'"fine"\n{"prompt": ', "line 2 is not valid JSON"),
        ("a.jsonl", b'{"query": "x"}', r"fields \['query'\]"),
        ("a.jsonl", b'{"prompt": 3}', "line 1 must be text"),
        ("a.jsonl", b'{"messages": [{"from": "human", "value": "x"}]}', "'role'"),
        ("a.jsonl", rb'"cut \ud83d"', "line 1 holds half"),
        ("a.json", b'{"prompts": []}', "one list"),
        ("a.csv", b"My prompts\nprompt\nhello", "first line must name a column"),
        ("a.csv", b"prompt\nHello, world", "line 2 has 2 cells"),
        ("a.csv", b'prompt\n"never closed\nnext', "unexpected end"),
        ("a.csv", b"id,prompt\n1,", "line 2 has no text"),
        ("a.csv", b"prompt,Prompt\na,b", "more than once"),
        ("a.xlsx", b"PK", "ending in .txt"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_prompts(tmp_path / name)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "a.txt").open("wb") as file:
        file.truncate(tables.LARGEST_FILE_MB * 10**6 + 1)
    with pytest.raises(InputError, match="over the limit"):
        read_prompts(tmp_path / "a.txt")


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'nq_open'"):
        load_prompts("nq-open")


def test_builtin_questions_are_distinct_and_fixed():
    questions = builtin_questions()
    assert len(set(questions)) == len(questions) > 3300
    assert questions == builtin_questions()


def test_examples(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", X=np.arange(12).reshape(3, 2, 2), y=[[1], [2], [3]])
    x, y = read_examples(tmp_path / "a.npz")
    assert (x[1].tolist(), y.tolist()) == ([4, 5, 6, 7], [1, 2, 3])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": [1, 2]}, "lacks"),
        ({"x": [1, 2], "y": [1, 2, 3]}, "one length"),
        ({"x": [1, np.nan], "y": [1, 2]}, "NaN"),
        ({"x": [1, 2], "y": ["a", "b"]}, "numbers"),
        ({"x": [1, 2], "y": [5, 5]}, "not all the same"),
        ({"x": np.array([{}, {}]), "y": [1, 2]}, "not an .npz file of numbers"),  # would need unpickling
    ],
)
def test_bad_examples(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        read_examples(tmp_path / "a.npz")
