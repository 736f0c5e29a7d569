import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import iclr26lib.papers.partx as px
from iclr26lib import InputError
from iclr26lib.data.furniture import PAINTS
from iclr26lib.papers.partx.grammar import NEW_TOKENS

spans = st.lists(st.integers(0, 127), min_size=2, max_size=2).map(sorted)
boxes = st.tuples(spans, spans, spans).map(lambda axes: px.Box(*zip(*axes, strict=True)))
pieces = st.one_of(st.text(max_size=4), st.sampled_from(["<boxs>", "<box-3>", "\\", "<", "\\<", " ", "\n"]))
texts = st.lists(pieces, min_size=1, max_size=4).map("".join).filter(lambda text: text.strip(" \t\r\n"))
some = st.lists(boxes, min_size=1, max_size=3)
edits = st.builds(px.Edit, st.just("delete"), some) | st.builds(
    px.Edit, st.sampled_from(["add", "modify"]), some, texts
)
programs = (st.lists(texts | boxes, min_size=1, max_size=5) | st.lists(edits, min_size=1, max_size=3)).map(px.Program)
BOX = "<boxs><box-1><box-2><box-3><box-4><box-5><box-6><boxe>"


@settings(max_examples=200)
@given(programs)
def test_printing_and_parsing_returns_the_program(program):
    assert px.parse(str(program)) == program


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*NEW_TOKENS[-10:], BOX, "leg", "<", "\\"]), max_size=6).map("".join))
def test_any_text_parses_or_is_a_program_error(text):
    try:
        program = px.parse(text)
    except px.ProgramError as error:
        assert str(error).endswith("^")
    else:
        assert px.parse(str(program)) == program


@pytest.mark.parametrize(
    ("text", "position", "message"),
    [
        ("", 0, "is the end"),
        ("a leg " + BOX.replace("<box-6>", ""), 7, "is <boxe>, where the grammar needs a coordinate"),
        (BOX.replace("<box-5>", "<box-1>"), 5, "ends the box at 1, before its start at 2"),
        (BOX.replace("<box-5>", "<box-128>"), 5, "is not a tag"),
        (f"<mods>{BOX}<mode>", 9, "needs <boxs> or text"),
        (f"<dels>{BOX}<adde>", 9, "needs <boxs> or <dele>"),
        (f"<dels>{BOX}<dele> done", 10, "is text"),
    ],
)
def test_an_error_points_at_the_token(text, position, message):
    with pytest.raises(px.ProgramError, match=message) as caught:
        px.parse(text)
    assert caught.value.position == position


def test_the_caret_is_under_the_token():
    with pytest.raises(px.ProgramError) as caught:
        px.parse(f"<dels>{BOX}<adde>")
    _, shown, caret = str(caught.value).split("\n")
    assert shown[caret.index("^") :] == "<adde>"


@given(st.floats(-1, 1))
def test_quantising(x):
    q = px.quantise(x)
    assert abs(px.dequantise(q) - x) <= 1 / 127 + 1e-7
    assert px.quantise(px.dequantise(q)) == q
    assert px.quantise([-1, -1e-12, 0, 1]).tolist() == [0, 64, 64, 127]


@given(st.integers(0, 99), st.floats(1e-3, 1e3), st.floats(-1e3, 1e3))
def test_tasks_ignore_units_and_the_numbering_of_parts(seed, scale, shift):
    (shape,) = px.furniture(1, ["armchair on legs"], seed=seed)
    moved = px.Shape(
        px.Cloud(shape.cloud.xyz * scale + shift), 7 - shape.part, shape.names[::-1], shape.descriptions[::-1]
    )
    first, second = (px.make_examples([one], adding=0)[0].tasks for one in (shape, moved))
    assert first == second
    assert len(first[0].answer.tokens()) == 8 * 8


@given(boxes, boxes)
def test_iou_is_a_count_of_voxels(a, b):
    first, second = (px.run(px.Program((box,)), px.Voxels(side=128)).filled for box in (a, b))
    assert px.iou([a], [b])[0, 0] == pytest.approx((first & second).sum() / (first | second).sum())


def test_matching_and_the_papers_measures():
    a, b = px.Box((0, 0, 0), (3, 3, 3)), px.Box((2, 0, 0), (5, 3, 3))
    assert px.matched_iou([b], [a]) == pytest.approx(1 / 3)
    assert (px.matched_iou([b, a], [a, b]), px.matched_iou([a, a], [a]), px.matched_iou([], [a])) == (1, 0.5, 0)
    (shape,) = px.furniture(1)
    scores = px.listing_scores([*px.part_boxes(shape), a], shape)
    assert (scores["box IoU"], scores["voxel recall"], scores["matched IoU"]) == (1, 1, pytest.approx(5 / 6))


def test_the_eleven_tasks_are_true_of_their_cloud():
    shapes = px.furniture(30, ["chair on legs"])
    for shape, example in zip(shapes, px.make_examples(shapes, adding=1), strict=True):
        assert [task.type for task in example.tasks] == list(range(11))
        (edit,), boxes = example.tasks[10].answer.edits, px.part_boxes(shape)
        missing = boxes.index(edit.boxes[0])
        assert shape.names[missing] in edit.text
        assert len(example.cloud) == (shape.part != missing).sum()
        assert set(example.tasks[1].answer.parts) == set(zip(boxes, shape.names, strict=True)) - {
            (boxes[missing], shape.names[missing])
        }
        assert example.tasks[6].answer.text == shape.descriptions[boxes.index(example.tasks[6].prompt.boxes[0])]


def test_a_new_wording_asks_the_same_thing():
    known, new = (px.make_examples(px.furniture(5), unseen=unseen)[-1].tasks for unseen in (False, True))
    assert all(a.answer == b.answer and a.prompt != b.prompt for a, b in zip(known, new, strict=True))


def test_a_margin_widens_only_what_is_removed():
    box = px.Box((0, 4, 4), (7, 7, 7))
    grid = px.run(px.Program(px.Edit("add", [px.Box((0, 0, 0), (19, 19, 19))], "red")), px.Voxels(side=128), margin=2)
    assert px.run(px.Program(px.Edit("delete", [box])), grid, margin=2).filled.sum() == 20**3 - 10 * 8 * 8


@given(boxes)
def test_both_back_ends_change_only_what_is_in_the_box(box):
    cloud = px.furniture(1)[0].cloud
    inside = box.holds(px.quantise(cloud.unit()))
    delete, paint = (px.Program((edit,)) for edit in (px.Edit("delete", [box]), px.Edit("modify", [box], "blue")))
    left = px.run(delete, px.Points(cloud))
    assert np.array_equal(left.xyz, cloud.xyz[~inside])
    assert np.array_equal(px.run(paint, px.Points(cloud)).rgb, np.where(inside[:, None], PAINTS["blue"], cloud.rgb))
    voxels = px.run(delete, px.Voxels(cloud, 128)).filled
    assert set(map(tuple, np.argwhere(voxels))) == set(map(tuple, px.quantise(cloud.unit())[~inside]))
    added = px.run(px.Program((px.Edit("add", [box], "red"),)), px.Points(cloud))
    assert np.array_equal(added.inside(box), np.append(inside, np.ones(len(added.xyz) - len(cloud), bool)))


@given(st.lists(boxes, min_size=1, max_size=6), st.integers(0, 99))
def test_coarser_levels_nest_and_hold_their_members(members, seed):
    vectors = torch.randn(len(members), 4, generator=torch.Generator().manual_seed(seed))
    fine, coarse = px.clusters(vectors, 0.5), px.clusters(vectors, 1.0)
    assert len(set(zip(fine, coarse, strict=True))) == len(set(fine))
    merged = dict(zip(dict.fromkeys(coarse), px.merge([(box, "a leg") for box in members], coarse), strict=True))
    assert all(merged[g][0].holds(np.array([box.low, box.high])).all() for box, g in zip(members, coarse, strict=True))
    assert (len(set(px.clusters(vectors, 0))), len(set(px.clusters(vectors, 2.1)))) == (len(members), 1)


def test_bad_programs_cannot_be_built():
    box = px.Box((0, 0, 0), (1, 1, 1))
    for build in (
        lambda: px.Box((0, 0, 0), (1, 1, 128)),
        lambda: px.Box((2, 0, 0), (1, 1, 1)),
        lambda: px.Edit("add", [box]),
        lambda: px.Program((box, px.Edit("delete", [box]))),
        lambda: px.Program((" ",)),
        lambda: px.run(px.Program((px.Edit("modify", [box], "a mauve seat"),)), px.Voxels()),
    ):
        with pytest.raises(InputError):
            build()
