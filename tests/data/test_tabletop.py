import numpy as np
import pytest

from iclr26lib import InputError
from iclr26lib.data import table_tasks as tasks
from iclr26lib.data.demonstrations import read_demos
from iclr26lib.data.tabletop import BOUNDS

VARIATIONS = [variation for level in tasks.LEVELS.values() for variation in level]


def follow(variation, seed, error=0.0):
    attempt = tasks.Attempt(variation, np.random.default_rng(seed))
    for _ in range(50):
        assert not attempt.succeeded
        attempt.act(attempt.expert(min(attempt.finished, len(attempt.steps) - 1)) + error)
        if attempt.succeeded:
            break
    return attempt


@pytest.mark.parametrize("variation", VARIATIONS, ids=lambda one: "-".join([one.skill, *one.words]))
def test_the_expert_always_succeeds_and_a_miss_never_does(variation):
    for seed in range(10):
        assert (attempt := follow(variation, seed)).succeeded
        assert (attempt.table.cloud()[:, :3] > BOUNDS[0]).all() and (attempt.table.cloud()[:, :3] < BOUNDS[1]).all()
        assert not follow(variation, seed, error=np.array([0.011, 0, 0, 0, 0])).succeeded


def test_order_and_angle_matter():
    attempt = tasks.Attempt(tasks.LEVELS["L4"][0], np.random.default_rng(0), 0)
    for step in (3, 1, 3):
        attempt.act(attempt.expert(step))
    assert len(attempt.table.pressed) == 3 and not attempt.succeeded
    lift = tasks.Variation("lift", ("red",))
    assert [follow(lift, 0, error=np.array([0, 0, 0, turn, 0])).succeeded for turn in (10, 30, 90)] == [
        True,
        False,
        True,
    ]


def test_a_window_lies_after_its_key_frame_and_a_short_move_is_repeated():
    frames = tasks.demonstrate(tasks.LEVELS["L4"][-1], np.random.default_rng(0), window=1).frames
    assert {frame.step - frame.last for frame in frames} == {0, 1}
    for first, second in zip(frames[::2], frames[1::2], strict=True):
        assert (first.step, first.last) == (second.step, second.last)
        assert np.allclose(second.gripper, 0.95 * first.gripper + 0.05 * first.action[:3])


def test_no_long_test_task_or_held_out_wording_is_in_the_language_plans():
    plans = dict(tasks.language_plans(5000, np.random.default_rng(0)))
    hidden = [text for one in VARIATIONS for text in tasks.wordings(one, unseen=True)]
    assert not plans.keys() & {*hidden, *(text for one in tasks.LEVELS["L4"] for text in tasks.wordings(one))}


@pytest.mark.models
def test_our_variations_are_gembenchs():
    known = tasks.gembench_instructions()
    for variation in filter(lambda one: one.key, VARIATIONS):
        for text in known[variation.key]:
            places = [text.index(word) for word in variation.words]
            assert places == sorted(places)


def test_a_readers_demonstrations(tmp_path):
    arrays = {"xyz": np.zeros((2, 5, 3)), "rgb": np.full((2, 5, 3), 51, np.uint8), "gripper": np.zeros((2, 3))}
    arrays |= {"action": np.ones((2, 5)), "task": ["wipe the café table"] * 2, "step": np.array([b"reach", b"wipe"])}
    np.savez(tmp_path / "a.npz", **arrays)
    (demo,) = read_demos(tmp_path)
    assert (demo.task, demo.plan, demo.frames[1].last) == ("wipe the café table", ("reach", "wipe"), 0)
    assert np.allclose(demo.frames[0].cloud[:, 3:], 0.2)
    for change, message in [
        ({"action": np.ones((2, 8))}, "yaw in degrees"),
        ({"xyz": np.zeros((2, 0, 3))}, "not empty"),
        ({"step": [1, 2]}, "one text"),
        ({"task": ["a", "b"]}, "same in every row"),
        ({"gripper": np.ones((2, 3))}, "already is"),
        ({"xyz": 640 * np.eye(3)[np.zeros((2, 5), int)].cumsum(1)}, "metres"),
        ({"action": np.full((2, 5), 0.9)}, "1 for open"),
    ]:
        np.savez(tmp_path / "a.npz", **arrays | change)
        with pytest.raises(InputError, match=f"a.npz: .*{message}"):
            read_demos(tmp_path)
