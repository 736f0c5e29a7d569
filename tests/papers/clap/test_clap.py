import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import iclr26lib.papers.clap as clap
from iclr26lib import InputError
from iclr26lib.conventions import generator
from iclr26lib.data import table_tasks as tasks
from iclr26lib.data.tabletop import BOUNDS
from iclr26lib.models.llava_lora import add_lora
from iclr26lib.models.pretrained_llava import load_llava
from iclr26lib.papers.clap.vlm import VLMPlanner, read_answer, write_answer

CUBE, PUSH = clap.Cube(BOUNDS), tasks.LEVELS["L1"][:3]
seeds = st.integers(0, 9999)


def embed(words):
    return torch.stack([torch.randn(64, generator=generator(zlib.crc32(word.encode()))) for word in words])


@pytest.fixture(scope="module")
def lessons():
    rng = np.random.default_rng(0)
    demos, plans = [tasks.demonstrate(one, rng) for one in PUSH * 10], tasks.language_plans(1500, rng, 1)
    return demos, plans, clap.Lexicon(embed, [text for task, plan in plans for text in (task, *plan)])


@given(seeds, st.sampled_from([4, 8, 16]))
def test_the_renderer_is_a_loop_with_a_depth_buffer(seed, size):
    cloud = torch.rand(60, 6, generator=generator(seed))
    cloud[:, :3] = 2.4 * cloud[:, :3] - 1.2
    expected, nearest = torch.zeros(3, size, size, 8), torch.full((3, size, size), -9.0)
    for point in cloud[cloud[:, :3].abs().amax(1) <= 1]:
        for view, ((u, v), near) in enumerate(
            zip(clap.project(point[:3], size), (point[2], -point[1], point[0]), strict=True)
        ):
            if near > nearest[view, u, v]:
                nearest[view, u, v], expected[view, u, v] = near, torch.tensor([*point[3:], *point[:3], near, 1])
    assert torch.allclose(clap.render([cloud[:9], cloud], size)[1], expected, atol=0.002)


@given(seeds)
def test_ties_do_not_depend_on_the_order_of_points_and_zoom_is_a_change_of_units(seed):
    cloud = torch.randint(5, (99, 6), generator=generator(seed)) / 4
    assert torch.equal(clap.render([cloud], 3), clap.render([cloud.flip(0)], 3))
    moved = torch.cat([2 * (cloud[:, :3] - 0.25), cloud[:, 3:]], 1)
    assert torch.equal(clap.render([cloud], 7, torch.full((1, 3), 0.25), 2), clap.render([moved], 7))


@given(seeds, st.sampled_from([8, 33]))
def test_a_point_comes_back_from_its_pixels_and_from_its_heatmaps(seed, size):
    q = 2 * torch.rand(9, 3, generator=generator(seed)) - 1
    maps = clap.heatmaps(q, size)
    assert torch.allclose(maps.sum((2, 3)), torch.ones(1))
    for found in (clap.lift(clap.project(q, size), size), clap.centre_of(clap.best_point(maps), size)):
        assert (found - q).abs().max() <= 1 / size + 1e-5
    assert torch.allclose(CUBE.unit(CUBE.metres(q)), q, atol=1e-6)


@given(seeds)
def test_a_gaussians_peak_is_found_to_a_twentieth_of_a_pixel(seed):
    q = 1.4 * torch.rand(9, 3, generator=generator(seed)) - 0.7
    assert torch.allclose(clap.peak((clap.heatmaps(q, 32) + 1e-30).log()), q, atol=2 / 32 / 20)


@given(seeds, st.sampled_from([0, 1, 20]))
def test_the_bounded_search_scores_as_brute_force_does(seed, power):
    maps = torch.rand(4, 3, 9, 9, generator=generator(seed)) ** power
    total = maps[:, 0, :, :, None] + maps[:, 1, :, None] + maps[:, 2, None]
    assert torch.equal(total[range(4), *clap.best_point(maps).T], total.amax((1, 2, 3)))


@given(seeds, st.integers(0, 2))
def test_an_answer_reads_back(seed, step):
    plan, q = (
        ("press it", "wait (1,2);\nthen go", "press it"),
        clap.centre_of(torch.randint(64, (3, 3), generator=generator(seed)), 64),
    )
    found = read_answer(write_answer(clap.Decision(q[:2], step, q[2]), plan, 64), plan, step - 1, 64)
    assert found.step == step and torch.equal(found.objects, q[:2]) and torch.equal(found.keypoint, q[2])


@given(st.integers(0, 60), st.text(max_size=4))
def test_a_damaged_answer_is_never_an_exception(cut, noise):
    text = "Objects: (1,2) (1,3) (2,3)\nStep: go\nKeypoint: (1,2) (1,3) (2,3)"
    assert read_answer(text[:cut], ("go",), -1, 8) is None
    found = read_answer(text[:cut] + noise + text[cut + 1 :], ("go",), -1, 8)
    assert found is None or found.keypoint.abs().max() < 1


def test_the_decomposer_copies_colours_into_plans_whatever_its_batch(lessons):
    _, plans, lexicon = lessons
    (planner := clap.Decomposer(lexicon, plans)).fit(plans[50:], clap.Phase(250, 1e-2))
    written = planner.plan([task for task, _ in plans[:50]])
    assert np.mean([ours == plan for ours, (_, plan) in zip(written, plans[:50], strict=True)]) > 0.8
    assert written[:5] == [planner.plan([task])[0] for task, _ in plans[:5]]


def test_the_locator_learns_which_button_is_meant_and_which_step_is_due(lessons):
    demos, _, lexicon = lessons
    (locator := clap.Locator(lexicon)).fit(demos, CUBE, clap.Phase(200, 1e-2, 16))
    rng = np.random.default_rng(1)
    cases = [(demo.plan, f) for one in PUSH * 4 for demo in [tasks.demonstrate(one, rng, 0)] for f in demo.frames]
    found = locator.decide(
        [CUBE.points(f.cloud) for _, f in cases], [plan for plan, _ in cases], [f.last for _, f in cases]
    )
    misses = [
        np.linalg.norm(CUBE.metres(one.keypoint) - f.action[:3]) for one, (_, f) in zip(found, cases, strict=True)
    ]
    assert np.median(misses) < 0.02


def test_the_refiner_mends_a_keypoint(lessons):
    demos, _, lexicon = lessons
    (refiner := clap.Refiner(lexicon, 16, width=32)).fit(demos, CUBE, clap.Phase(150, 4e-3, 16, muon=0.02))
    frames = [tasks.demonstrate(one, np.random.default_rng(i), 0).frames[-1] for i, one in enumerate(PUSH * 4)]
    truth = CUBE.unit([frame.action[:3] for frame in frames])
    poses = refiner.act([CUBE.points(f.cloud) for f in frames], truth + 0.06, ["press the navy button"] * 12)[0]
    assert (poses[:, :3] - truth).norm(dim=1).median() < 0.05 and not poses[:, 4].any()


class Expert:
    """Stands for all three components, and reads the true scene."""

    def __init__(self, attempt):
        self.attempt = attempt

    def plan(self, _):
        return [self.attempt.plan]

    def decide(self, clouds, plans, last):
        step = min(last[0] + 1, len(plans[0]) - 1)  # it never looks
        return [clap.Decision(torch.zeros(1, 3), step, torch.zeros(3))]

    def act(self, clouds, keypoints, sentences):
        action = self.attempt.expert(self.attempt.plan.index(sentences[0]))
        return [torch.cat([CUBE.unit(action[:3]), torch.tensor(action[3:]).float()])[None]]


@pytest.mark.parametrize(
    ("progress", "stops", "succeeds"),
    [("predicted", 0, True), ("told", 0.2, True), ("counted", 0.2, False), ("predicted", 1, False)],
)
def test_the_loop_follows_its_kind_of_progress_and_ends(progress, stops, succeeds):
    expert = Expert(attempt := tasks.Attempt(tasks.LEVELS["L4"][-1], np.random.default_rng(0), stops))
    (episode,) = clap.play(clap.Policy(CUBE, expert, expert, expert), [attempt], progress, record=True)
    assert episode.succeeded == succeeds and len(episode.clouds) == len(episode.moves) + 1
    assert succeeds or len(episode.moves) == 25


@pytest.mark.parametrize(
    ("cloud", "message"),
    [
        (np.zeros((0, 6)), "one or more points"),
        (np.full((4, 6), np.nan), "finite"),
        (np.array([[9, 9, 9, 0, 0, 0]]), "empty inside the bounds"),
        (np.array([[0, 0, 0, 255, 0, 0]]), "from 0 to 1"),
    ],
)
def test_a_bad_scene(lessons, cloud, message):
    policy = clap.Policy(CUBE, None, clap.Locator(lessons[2]), clap.Refiner(lessons[2]))
    with pytest.raises(InputError, match=message):
        policy.moves([cloud], [("go",)], [-1])


@pytest.mark.models
def test_a_real_vlm_takes_a_step_and_drives_the_same_loop(lessons):
    demos, plans, lexicon = lessons
    model, encode = load_llava("HuggingFaceTB/SmolVLM-256M-Instruct", "cpu", 128)
    vlm, rng = VLMPlanner(add_lora(model, 4), encode, longest=6), np.random.default_rng(0)
    frozen = model.lm.get_input_embeddings().weight.clone()
    short = clap.Demo(demos[0].task, demos[0].plan, demos[0].frames[:1])
    losses = vlm.fit([short, tasks.sighting(rng)], plans[:1], CUBE, clap.Phase(3, 1e-3, 3))
    assert losses[-1] < losses[0] and torch.equal(frozen, model.lm.get_input_embeddings().weight)
    (episode,) = clap.play(clap.Policy(CUBE, vlm, vlm, clap.Refiner(lexicon)), [tasks.Attempt(PUSH[0], rng)])
    assert episode.plan and not episode.moves and not episode.succeeded  # six tokens cannot be a whole answer
