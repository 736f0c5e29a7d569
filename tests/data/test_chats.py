import json
import random

import numpy as np
import pytest
from PIL import Image

from iclr26lib import InputError
from iclr26lib.data import grids
from iclr26lib.data.chats import open_picture, read_chats

SAID = [{"from": "human", "value": "<image>\nQu'est-ce que c'est ?"}, {"from": "gpt", "value": "猫"}]
TEXT = [{"from": "human", "value": "Hello"}, SAID[1]]


def test_json_and_json_lines_agree(tmp_path):
    Image.new("RGBA", (6, 4)).save(tmp_path / "a.png")
    records = [{"image": "a.png", "conversations": SAID}, {"conversations": TEXT}]
    (tmp_path / "a.json").write_text(json.dumps(records, indent=1), "utf-8-sig")
    (tmp_path / "a.jsonl").write_bytes("\r\n\r\n".join(json.dumps(r, ensure_ascii=False) for r in records).encode())
    for first, second in map(read_chats, (tmp_path / "a.json", tmp_path / "a.jsonl")):
        assert first.turns == [("Qu'est-ce que c'est ?", "猫")]
        assert np.array_equal(open_picture(first.picture), np.full((4, 6, 3), 255))
        assert second.picture is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "one or more records"),
        ([{"conversations": SAID[:1]}], 'item 1, "from" must go'),
        ([{"conversations": SAID, "image": "gone.jpg"}], "gone.jpg"),
        ([{"conversations": TEXT}, {"messages": SAID}], 'item 2 needs "conversations"'),
        ([{"conversations": [TEXT[0], {"from": "gpt", "value": " "}]}], "empty message"),
        ([{"conversations": SAID, "image_path": "a.png"}], 'no "image" field'),
    ],
)
def test_a_bad_record_is_named(tmp_path, content, message):
    (tmp_path / "a.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=message):
        read_chats(tmp_path / "a.json")


def test_the_pixels_show_the_items():
    for scene in grids.draw_scenes(20, test=True):
        inks = scene.picture.view(3, 3, 8, 3, 8).sum((2, 4)).flatten(1).T
        assert set(inks.any(1).nonzero()[:, 0].tolist()) == {item.cell for item in scene.items}
        for item in scene.items:
            assert np.allclose(
                inks[item.cell] / inks[item.cell].max(),
                grids.INKS[item.colour] / grids.INKS[item.colour].max(),
                atol=1e-5,
            )


def test_a_foil_is_in_the_scene_and_yes_is_half_the_answers():
    scenes, rng = grids.draw_scenes(600), random.Random(0)
    for scene in scenes[:50]:
        q = grids.question(scene, "colour of", rng)
        colour_of = {str(item.digit): grids.COLOURS[item.colour] for item in scene.items}
        assert colour_of[q.text[-1]] == q.answer != q.foil
        assert q.foil in colour_of.values()
        q, row = grids.question(scene, "above", rng), {str(item.digit): item.cell // 3 for item in scene.items}
        assert (q.answer == "yes") == (row[q.text[0]] < row[q.text[-1]])
    asked = [
        (grids.question(scene, "row of", rng), [grids.ROWS[i.cell // 3] for i in scene.items]) for scene in scenes * 5
    ]
    assert abs(np.mean([np.sign(rows.count(q.answer) - rows.count(q.foil)) for q, rows in asked])) < 0.05
    for kind in (*grids.RECOGNITION, "above"):
        assert 0.44 < np.mean([grids.question(scene, kind, rng).answer == "yes" for scene in scenes]) < 0.56
