import functools
import http.server
import threading

import numpy as np
import pytest
import torch

from iclr26lib import InputError
from iclr26lib.data import mazes, simulated
from iclr26lib.data.episodes import Episodes, read_episodes


def arrays(lengths=(5, 3, 6)):
    rng, count = np.random.default_rng(0), sum(lengths)
    ends = np.isin(np.arange(count) + 1, np.cumsum(lengths))
    return {"observations": rng.normal(size=(count, 3)), "actions": rng.uniform(-1, 1, (count, 2)), "terminals": ends}


def test_transitions_are_ogbenchs_in_both_of_its_forms(tmp_path):
    simulated.make_environment("pointmaze-medium-v0")
    import ogbench

    np.savez(path := tmp_path / "a.npz", **arrays())
    np.savez(compact := tmp_path / "b.npz", **ogbench.load_dataset(path, compact_dataset=True))
    theirs = ogbench.load_dataset(path)
    for episodes in map(read_episodes, (path, compact)):
        t = episodes.starts(1)
        assert np.array_equal(episodes.actions[t], theirs["actions"])
        assert np.array_equal(episodes.observations[t + 1], theirs["next_observations"])


def test_timeouts_end_episodes_and_a_split_cuts_between_them(tmp_path):
    found = arrays()
    np.savez(
        tmp_path / "a.npz",
        **found | {"terminals": np.zeros(14), "timeouts": found["terminals"], "rewards": np.ones((14, 1))},
    )
    first, second = read_episodes(tmp_path / "a.npz").split()
    assert (first.last.unique().tolist(), len(second), len(second.rewards)) == ([4, 7], 6, 6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": np.full((14, 2), 2.0)}, "from -1 to 1"),
        ({"terminals": np.arange(14)}, "0 or 1"),
        ({"rewards": np.eye(14)[4]}, "one more row"),
        ({"actions": np.zeros((13, 2))}, "14"),
        ({"observations": np.full((14, 3), np.nan)}, "NaN"),
    ],
)
def test_bad_arrays(change, message):
    with pytest.raises(InputError, match=message):
        Episodes(**arrays() | change)


def test_episodes_shorter_than_a_chunk():
    with pytest.raises(InputError, match="long enough for 6 steps: the longest has 5"):
        Episodes(**arrays()).starts(6)


def test_published_data_is_downloaded_once(tmp_path, monkeypatch):
    simulated.make_environment("pointmaze-medium-v0")
    for name in ("toy-v0.npz", "toy-v0-val.npz"):
        np.savez(tmp_path / name, **arrays())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr("ogbench.utils.DATASET_URL", f"http://127.0.0.1:{server.server_port}")
        assert len(simulated.published_episodes("toy-v0")) == 14
        with pytest.raises(InputError, match=r"other-v0\.npz failed.*dataset=builtin"):
            simulated.published_episodes("other-v0")
        server.shutdown()
    assert len(simulated.published_episodes("toy-v0")) == 14


def test_our_maze_and_tasks_are_ogbenchs():
    step = mazes.OGBenchStep()
    assert np.array_equal(step.env.maze_map, mazes.WALLS)
    assert np.array_equal([[task["init_xy"], task["goal_xy"]] for task in step.env.task_infos], mazes.TASKS)
    env, actions = simulated.make_environment("pointmaze-medium-v0"), np.tile([-0.8, 0.1], (25, 1))  # into a wall
    xy = env.reset(options={"task_id": 1})[0][None]
    for action in actions:
        assert np.allclose(xy := step(xy, action[None]), env.step(action)[0], atol=1e-4)


@pytest.mark.parametrize("make", [lambda: mazes.builtin_step, mazes.OGBenchStep])
def test_scripted_points_travel_and_stay_out_of_walls(make):
    episodes = mazes.scripted_episodes(make(), 4, 300)
    xy = episodes.observations.numpy()
    assert not mazes.in_wall(xy).any() and np.ptp(xy[:301], axis=0).max() > 4
    assert episodes.last.unique().tolist() == [300, 601, 902, 1203]


def test_an_attempt_counts_steps_to_the_goal():
    def straight(xy, goals):
        return ((goals - xy) / np.linalg.norm(goals - xy, axis=1, keepdims=True))[:, None].repeat(3, 1)

    paths, steps = mazes.attempt(lambda xy, a: xy + 0.2 * a, straight, 2, 200)
    assert np.array_equal(steps, np.ceil((np.linalg.norm(paths[:, :, 0] - mazes.TASKS[:, 1:], axis=2) - 1) / 0.2))
    assert np.isinf(mazes.attempt(mazes.builtin_step, straight, 1, 200)[1][3]).all()  # a wall is in the way


def test_the_arm_lifts_its_cube_repeatably_and_leaves_numpys_stream_alone():
    before = np.random.get_state()[1].copy()
    first, second = (simulated.cube_play(1, 90) for _ in range(2))
    assert torch.equal(first.observations, second.observations) and np.array_equal(before, np.random.get_state()[1])
    hand, cube = first.observations[:, simulated.HAND], first.observations[:, simulated.CUBE]
    assert cube[:, 2].max() > 0.5 and (hand - cube)[cube[:, 2].argmax()].norm() < 0.3
    assert simulated.builtin_play(2, 200).observations[:, 5].max() > 0.5
