# ---
# jupyter:
#   iclr26:
#     basis: A reconstruction from the authors' project page and figures, fragments of the paper, and the code of RVT-2 and GemBench, which it builds on. We did not see the paper's body, and no code is public.
# ---

# %% [markdown]
# # From a sentence to a 3D keypoint
#
# *[Generalizable Coarse-to-Fine Robot Manipulation via Language-Aligned 3D Keypoints](https://arxiv.org/abs/2509.23575)*, by Jianshu Hu, Lidi Wang, Shujia Li, Yunpeng Jiang, Xiao Li, Paul Weng and Yutong Ban, ICLR 2026.

# %% [markdown]
# A robot has been shown how to press the navy button, and how to press the yellow one. Now you say "press the navy button, then the teal one". It knows every motion that this needs. Yet policies that map a *whole* sentence to motions score about zero on such requests, because this sentence is new. The best earlier method that plans first reaches 17%.
#
# CLAP puts language in the middle. A planner breaks the task into short steps. At each moment it looks at the scene, says which step is due, and points at a rough 3D **keypoint**. A second network zooms in there, reads only that step's sentence, and gives the exact pose. A new task is then a new sequence of old sentences.
#
# We build all three parts, and a tabletop to try them on. The authors' code is not public and we could not read their full text, so much of the detail is our own. We say where.

# %% tags=["parameters"]
import os

scale = os.environ.get("ICLR26_SCALE", "book")  # smoke, book or full
seed = 0
device = "auto"
dataset = ""  # "builtin" to download no data, or a folder of your own demonstrations
model = ""  # your own SmolVLM or LLaVA, as the planner: a folder or a Hugging Face id

# %% tags=["setup"]
import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

import iclr26lib.notebook as nb
import iclr26lib.papers.clap as clap
from iclr26lib import InputError, stats
from iclr26lib.conventions import generator, progress_bar
from iclr26lib.data import table_tasks as tasks
from iclr26lib.data.tabletop import BOUNDS, TOLERANCE
from iclr26lib.models.llava_lora import add_lora
from iclr26lib.models.pretrained_llava import load_llava
from iclr26lib.models.text_models import embed, load
from iclr26lib.notebook.animation import film
from iclr26lib.papers.clap.vlm import VLMPlanner

run = nb.setup(scale, seed, device, dataset=dataset, model=model)

# %%
SMOL = "HuggingFaceTB/SmolVLM-256M-Instruct"
size = run.sizes(  # (smoke, book, full)
    demos=(1, 10, 10),  # of each variation. The baseline gets five times as many.
    more=(1, 5, 5),
    sightings=(4, 1000, 3000),
    plans=(30, 2000, 5000),
    steps=(2, 500, 1000),  # of the planner and of the coarse stage
    fine_steps=(1, 450, 1500),
    pixels=(8, 32, 48),
    attempts=(1, 30, 60),  # at each level
    cases=(2, 4, 10),  # of each variation, for the precision of single moves
    seeds=(2, 3, 3),
    more_arms=(True, False, True),
    own_steps=(1, 150, 400),  # for the last section
    dataset=("builtin", "gembench_tasks", "gembench_tasks"),
    # The rest are pretrained. With None, a tiny random model stands in, or the part is skipped.
    words=(None, *["sentence-transformers/all-MiniLM-L6-v2"] * 2),
    model=(None, SMOL, SMOL),
    side=(128, 128, 512),  # of the picture that it is shown
    vlm_steps=(1, 8, 600),
    vlm_batch=(2, 2, 8),
    vlm_attempts=(0, 0, 8),
    longest=(8, 64, 256),  # of its answers, in tokens
)
seeds, dataset, name = run.seeds(size.seeds), dataset or size.dataset, model or size.model
own = [] if dataset in ("builtin", "gembench_tasks") else clap.read_demos(dataset)
if 0 < len(own) < 4:
    raise InputError(f"{dataset} needs four demonstrations or more, so that some can be held out")
instructions = tasks.gembench_instructions() if dataset == "gembench_tasks" else {}
language = load(size.words, "encoder", run.device)
vision = load_llava(name, run.device, None if model else size.side) if name else None

# %% [markdown]
# ## A table, and four kinds of novelty
#
# Policies of this family do not steer joints. They predict the gripper's next **key pose**, a place where it stops, opens or closes, and a motion planner takes it there. Our world keeps just that. It has buttons, blocks and a chest of drawers, seen as coloured points, always with distractors. A grasp or a press works if it is within 1 cm, a quarter of a block, and a block must also be gripped square to within 15°. One move in five stops short without warning, so that counting moves is not enough to know how far the job has got.
#
# The paper is tested on **GemBench**, which sorts tasks by what is new in them. We use a subset of its variations, with its colours.
#
# | Level | What is new | Here |
# |---|---|---|
# | L1 | placements only | press a button, lift a block, stack two, or open the top or bottom drawer |
# | L2 | objects | the same, with nine other colours or a cylinder |
# | L3 | articulated objects, which have moving parts | the middle drawer, and *closing* a drawer |
# | L4 | long tasks | two to four buttons in order, or a tower of three or four |
#
# There are three kinds of training data, as in the paper. **Demonstrations** come from a scripted expert, on L1 only. **Language plans** are tasks and their steps as text, with no scene. **Object positions** are scenes with no task, in which each thing is named and located, often with the gripper in the way. The last two are cheap, as they need no robot. Only in them is a colour like azure ever *named*, or a cylinder, or the middle drawer, and only there has a plan more than two objects.


# %%
def demonstrations(each, seed):
    rng = np.random.default_rng([seed, 0])
    return [tasks.demonstrate(one, rng) for _ in range(each) for one in tasks.LEVELS["L1"]]


def sightings(seed):
    rng = np.random.default_rng([seed, 1])
    return [tasks.sighting(rng) for _ in range(size.sightings)]


cube, plans = clap.Cube(BOUNDS), tasks.language_plans(size.plans, np.random.default_rng(seeds[0]))
texts = [text for task, plan in plans for text in (task, *plan)] + [*"12345678"]
lexicon = clap.Lexicon(lambda words: embed(*language, words), texts)
example = tasks.demonstrate(tasks.LEVELS["L1"][3], np.random.default_rng(seeds[0]), 0, stops=0)

# %% tags=["plot"]
CAMERA = np.array([[1, 0], [0.3, 0.5], [0, 0.85]])  # from x, y and z to the page
TOP = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) * 0.28


def draw_table(ax, dot=1.5):
    """Returns a function that shows a cloud on it."""
    ax.fill(*(TOP @ CAMERA).T, color="#e4e4e4", linewidth=0)
    ax.set(xlim=(-0.37, 0.37), ylim=(-0.15, 0.42), aspect=1)
    ax.axis("off")
    dots = ax.scatter([], [], s=dot, linewidths=0, marker="s")

    def show(cloud):
        cloud = cloud[np.argsort(cloud[:, :3] @ [0.3, -1, 0.6])]  # far to near
        dots.set(offsets=cloud[:, :3] @ CAMERA, facecolors=cloud[:, 3:])

    return show


fig, axes = nb.figure(4, height=1.8)
for ax, frame in zip(axes, example.frames, strict=True):
    draw_table(ax, 0.8)(frame.cloud)
    ax.plot(*frame.action[:3] @ CAMERA, "x", color="black")
    ax.set_title(example.plan[frame.step], fontsize=9)
nb.show(fig, "The four key frames of lifting a block, each with its sentence and its next pose.")
nb.say(f"The task was “{example.task}”.")

# %% [markdown]
# Each key frame has its own sentence, and the cross is the pose that the expert goes to next. That pairing of a sentence with a point is the *language-aligned keypoint* of the title. The pink ball is the target. As in the paper, training also uses a frame from just after each key frame.
#
# Here is how one task of each level should end.

# %% tags=["plot"]
fig, axes = nb.figure(4, height=1.8)
for ax, (level, variations), i in zip(axes, tasks.LEVELS.items(), (6, 6, 0, 4), strict=True):
    attempt = tasks.Attempt(variations[i], np.random.default_rng(seeds[0] + 1), stops=0)
    for step in range(len(attempt.steps)):
        attempt.act(attempt.expert(step))
    draw_table(ax, 0.8)(attempt.table.cloud())
    ax.set_title(f"{level}: {len(attempt.steps)} steps", fontsize=9)
nb.show(fig, "A stack of two, a lifted cylinder, an open middle drawer, and a tower of four.")

# %% [markdown]
# A stack is built on the green square, the *marker*. The tower takes twice as many steps as anything that the robot is shown, and it needs all of them to go right.

# %% [markdown]
# ## Three views, and a zoom
#
# Networks like images better than clouds. So we scale the scene into the cube $[-1, 1]^3$, and photograph it along each axis, with no perspective. A pixel keeps the colour, depth and position of the nearest point. Each view loses one coordinate, and each coordinate survives in two views, so three pixels pin down a point. With 32 pixels to a side, a coordinate $q$ falls in pixel $\lfloor 16 (q + 1) \rfloor$. So $(0.5, 0, -0.5)$ is at $(24, 16)$ from the top, $(24, 8)$ from the front and $(16, 8)$ from the right.
#
# To **zoom**, we do not enlarge the pictures. We move the *cloud*, as $q' = 4 (q - q_\text{key})$ for a keypoint $q_\text{key}$, and photograph it again.

# %% tags=["plot"]
frame = example.frames[1]
points, key = cube.points(frame.cloud), cube.unit(frame.action[None, :3])
views = torch.cat([clap.render([points], size.pixels), clap.render([points], size.pixels, key, 4)])
fig, axes = nb.figure(6, height=1.55)
titles = [*clap.VIEWS, *(f"{view}, zoomed" for view in clap.VIEWS)]
for ax, image, title in zip(axes, clap.picture(views).flatten(0, 1), titles, strict=True):
    ax.imshow(image)
    ax.set(title=title, xticks=[], yticks=[])
nb.show(fig, "Three coarse views of a scene, and three that are zoomed in on one block.")
nb.say(
    f"A pixel is {640 / size.pixels:.0f} mm wide on the left, and {160 / size.pixels:.0f} mm on the right."
)

# %% [markdown]
# On the left a block is a few pixels: enough to say which one is red, but not how it is turned. On the right the block and the open fingers are plain, and the rest of the table is gone.

# %% [markdown]
# ## Round 1: the plan
#
# The paper's planner is one vision-language model $f$, which is asked two questions. The first comes once, and turns the task $L$ into steps. The second comes at every key frame $t$, with the views $o_t$, the plan, and as a **memory**, the step that it gave last time:
#
# $$f(L) = (\ell_1, \dots, \ell_K), \qquad f(o_t,\ \text{plan},\ \ell_\text{last}) = (p_\text{objects},\ \ell_k,\ p_k).$$
#
# The second answer is a chain of thought, in this order: where the objects are, which step $\ell_k$ is due, and its keypoint $p_k$.
#
# A CPU cannot fine-tune such a model, so two small networks stand in for it, behind the same two methods. We come back to the real one at the end. For round 1, a small pretrained text encoder, MiniLM, gives a vector for each word of the task. A GRU, a kind of recurrent network, reads them. It then builds the plan by choosing one sentence at a time from those that it has seen, copying colours from the task or from its own recent steps. No task of L4 is in its training text, in any wording. The short tasks are, so only the L4 column tests new combinations.


# %%
@nb.stage
def train_planner():
    one = clap.Decomposer(lexicon, plans, seed=seeds[0]).to(run.device)
    one.fit(plans, clap.Phase(size.steps, 1e-2, 32, seeds[0], run.progress, muon=0.02))
    return one.state_dict()


planner = clap.Decomposer(lexicon, plans).to(run.device)
planner.load_state_dict(train_planner())


def new_wordings(variation):
    """GemBench's own sentences where it has any, and else our held-out one."""
    known = {*tasks.wordings(variation)}
    return [t for t in instructions.get(variation.key, []) if t not in known] or tasks.wordings(
        variation, True
    )


def plans_right(wordings, level):
    truths = [tuple(step.sentence for step in tasks.script(one)) for one in level]
    written = [planner.plan(wordings(one)) for one in level]
    return np.mean(
        [np.mean([p == truth for p in row]) for row, truth in zip(written, truths, strict=True)]
    )


# %% tags=["report"]
WORDINGS = {"known wordings": tasks.wordings, "unseen wordings": new_wordings}
rows = {
    k: {n: plans_right(w, level) for n, level in tasks.LEVELS.items()} for k, w in WORDINGS.items()
}
nb.table(pd.DataFrame(rows).T.rename_axis("Plans with every step right"), ".0%")
sentence = new_wordings(tasks.LEVELS["L4"][0])[0]
nb.say(f"For “{sentence}” it writes: {'; '.join(planner.plan([sentence])[0])}.")

# %% [markdown]
# New combinations of colours are no trouble. New *wordings* are, at every level. By default the unseen ones are mostly GemBench's own instructions, some of which name a block twice, or mention a green marker that is no part of the tower. This is where a large language model would earn its keep.

# %% [markdown]
# ## Round 2: objects, step, keypoint
#
# In our stand-in, each pixel that shows something becomes a token, and *votes* for the middle of the thing that it belongs to. A step's sentence attends to the tokens, and so chooses whose votes count. That locates every step's object, and the gripper. A step's keypoint is its object, plus an offset that depends on the sentence. Then each step gets a score for being due, from how near the gripper is to its object and keypoint, the same for the step before it, and how far it is past the remembered step. Its place in the plan is not used, so a model that has seen plans of eight steps can follow one of sixteen.

# %%
nb.show_source(clap.Locator.forward)

# %% [markdown]
# The choice of step is trained by cross-entropy. For a thing at $p$, the loss rewards attention $w_i$ on tokens whose votes $v_i$ are near it, $-\log \sum_i w_i\, e^{-\|v_i - p\| / \sigma}$ with $\sigma$ about 1 cm, and adds the error of the answer. Nothing says which pixels belong to what.

# %% [markdown]
# ## The fine stage
#
# The zoomed views are cut into patches. In the paper's **3D-aware representation**, a patch's token has three sources: its colours read together with the step's sentence, its depth, and its position in space. A transformer mixes the tokens within each view and then across views, and gives a **heatmap** $H$ for each view. The gripper goes to the cell of the 3D grid on which they agree best,
#
# $$\arg\max_{x, y, z}\ H_\text{top}[x, y] + H_\text{front}[x, z] + H_\text{right}[y, z],$$
#
# which may well be in empty space. The mean of the heat about that cell then places it more finely than the grid, which is our addition. The angle and the grip are read from the features at that point. We need not visit the whole grid. No cell above $(x, y)$ can beat $H_\text{top}[x, y]$ plus the two other maps' best over $z$, and that bound rules out nearly every column.

# %%
nb.show_source(clap.best_point)

# %% [markdown]
# The fine stage trains apart from the coarse one, on crops that are centred on the true keypoint, give or take 3 cm, and turned at random. Its loss is the cross-entropy of each heatmap against a small Gaussian at the truth, and of the angle and the grip. We train it with the zoom and without it, and a third copy for the baseline, which we meet below.

# %%
whole = clap.WholeSentence()
FINE = {"zoom": {}, "no zoom": {"zoom": 1}, "whole sentence": {"ordered": True}}
if size.more_arms:
    FINE["zoom, colour only"] = {"geometry": False}


def lessons_for(whole_sentence, each, seed):
    demos = demonstrations(each, seed)
    return whole.relabel(demos) if whole_sentence else demos


@nb.stage
def train_refiner(arm):
    one = clap.Refiner(lexicon, size.pixels, **FINE[arm], seed=seeds[0]).to(run.device)
    baseline = arm == "whole sentence"
    demos = lessons_for(baseline, size.demos * (size.more if baseline else 1), seeds[0])
    one.fit(demos, cube, clap.Phase(size.fine_steps, 3e-3, 24, seeds[0], run.progress, muon=0.02))
    return one.state_dict()


refiners = {arm: clap.Refiner(lexicon, size.pixels, **FINE[arm]).to(run.device) for arm in FINE}
for arm, refiner in refiners.items():
    refiner.load_state_dict(train_refiner(arm))

# %% [markdown]
# How wrong may the coarse keypoint be? Slide it away from the block. The crop follows it, the heatmaps are in orange, and the cross is the truth.


# %% tags=["plot"]
def draw_crop(miss):
    centre = key + torch.tensor([miss / 100 / cube.half, 0, 0])
    pose, crops, maps = refiners["zoom"].act([points], centre, [example.plan[1]])
    fig, axes = nb.figure(3, height=2.1)
    for ax, image, heat, (view, kept) in zip(
        axes, clap.picture(crops[0]), maps[0], clap.VIEWS.items(), strict=True
    ):
        ax.imshow(0.5 + 0.5 * image, extent=(-8, 8, -8, 8))
        glow = np.dstack(
            [*np.multiply.outer([0.84, 0.37, 0], np.ones(heat.shape)), (heat / heat.max()).T]
        )
        ax.imshow(glow, origin="lower", extent=(-8, 8, -8, 8))
        ax.plot(*(32 * (key - centre)[0, list(kept)]), "x", color="black")
        ax.set(
            title=view,
            xlim=(-8, 8),
            ylim=(-8, 8),
            xticks=[-8, 0, 8],
            yticks=[-8, 0, 8],
            xlabel="cm",
        )
    error = 1000 * np.linalg.norm(cube.metres(pose[0, :3]) - frame.action[:3])
    return fig, f"The fine stage's answer is {error:.0f} mm from the truth."


nb.explore(
    draw_crop,
    "Three zoomed views with the fine stage's heatmaps, for a coarse keypoint that is off target.",
    miss=nb.slider("The keypoint's error, in cm", [0, 1, 2, 3, 4, 5, 6, 8], start=2),
)

# %% [markdown]
# It corrects a miss of several centimetres, even a little beyond what it was trained for. But once the block is at the edge of the crop, it settles on the olive one that has come into view. The fine stage knows what a good grasp looks like, and trusts the coarse stage about *which* thing to grasp.

# %% [markdown]
# ## In closed loop
#
# Now the policy runs by itself, until it succeeds or has made 25 moves. It writes its own plan, and its memory is its own last answer, right or wrong.
#
# The baseline is the same pair of networks given the **whole sentence** at every move, with a GRU to read it. That is how RVT-2, the coarse-to-fine policy that CLAP builds on, is used. We lean in its favour. It gets five times the demonstrations, the object positions, and twice the updates for its coarse stage. It is also told the number of its step, which goes up unless a move stops short, or misses what it should grasp or press. In long tasks, though, that number reaches values that it has never seen.
#
# Then we take CLAP's parts away in turn. With *no zoom*, it goes to the coarse keypoint, and reads the angle and grip from unzoomed views. With *counted steps*, it goes on to the next sentence after every move without looking, and repeats only the last.

# %%
FEW, MANY = size.demos, size.demos * size.more
LOCATORS = {  # the network's options, its demonstrations of each variation, and whether it has object positions
    "CLAP": ({}, FEW, True),
    "whole sentence": ({"ordered": True}, MANY, True),
    "no memory": ({"memory": False}, FEW, True),
    "no object positions": ({}, FEW, False),
}
if size.more_arms:
    LOCATORS["whole sentence, no positions"] = {"ordered": True}, MANY, False
    LOCATORS |= {
        "no object labels": ({}, FEW, False),
        "more demonstrations": ({}, MANY, True),
    }


def attempts(level, seed, wordings=None):
    """The same scenes, and the same luck, for every arm."""
    found = []
    for i in range(size.attempts):
        variation = tasks.LEVELS[level][i % len(tasks.LEVELS[level])]
        found.append(tasks.Attempt(variation, np.random.default_rng([seed, 2, i])))
        if wordings:
            found[-1].task = str(np.random.default_rng([seed, 3, i]).choice(wordings(variation)))
    return found


def policy_of(locator, baseline=False):
    fine = refiners["whole sentence" if baseline else "zoom"]
    return clap.Policy(cube, whole if baseline else planner, locator, fine)


class Unzoomed:
    """The better way to do without a zoom: keep the coarse keypoint, and add the angle and grip."""

    def act(self, clouds, keypoints, sentences):
        poses, *rest = refiners["no zoom"].act(clouds, keypoints, sentences)
        return torch.cat([keypoints, poses[:, 3:]], 1), *rest


def success(policy, seed, progress="predicted", wordings=None):
    tries = [one for level in tasks.LEVELS for one in attempts(level, seed, wordings)]
    return np.reshape([one.succeeded for one in clap.play(policy, tries, progress)], (4, -1)).mean(
        1
    )


# %%
@nb.stage
def experiment(seed):
    rates, weights, seen = {}, {}, sightings(seed)
    for arm, (options, each, positions) in LOCATORS.items():
        locator = clap.Locator(lexicon, size.pixels, **options, seed=seed).to(run.device)
        demos = lessons_for(baseline := "whole" in arm, each, seed)
        demos += seen * (each // FEW) * positions  # so that they are the same share of every mix
        locator.fit(
            demos,
            cube,
            clap.Phase(size.steps * (1 + baseline), 1e-2, 32, seed, muon=0.02),
            objects="labels" not in arm,
        )
        rates[arm] = success(
            policy_of(locator, baseline), seed, "told" if baseline else "predicted"
        )
        weights[arm] = locator.state_dict()
        if arm == "CLAP":
            full = locator
    rates["no zoom"] = success(replace(policy_of(full), refiner=Unzoomed()), seed)
    rates["counted steps"] = success(policy_of(full), seed, "counted")
    rates["unseen wordings"] = success(policy_of(full), seed, wordings=new_wordings)
    return rates, weights


outcomes = [experiment(s) for s in progress_bar(seeds, "Seeds", run.progress)]
rates = {arm: np.array([one[0][arm] for one in outcomes]) for arm in outcomes[0][0]}
locators = {
    arm: clap.Locator(lexicon, size.pixels, **LOCATORS[arm][0]).to(run.device) for arm in LOCATORS
}
for arm, locator in locators.items():
    locator.load_state_dict(outcomes[0][1][arm])

# %% [markdown]
# First, a look inside the trained coarse stage. This is one scene from above, with three steps of a plan. The orange pixels are those whose votes a step's sentence has chosen.

# %% tags=["plot"]
attempt = tasks.Attempt(tasks.LEVELS["L4"][1], np.random.default_rng(seeds[0]))
scene, steps = [cube.points(attempt.table.cloud())], attempt.plan[1::2]
seen = clap.tokens(scene, size.pixels)
with torch.no_grad():
    logp = locators["CLAP"](seen, [steps], torch.tensor([-1], device=run.device))[0][0].cpu()
fig, axes = nb.figure(4, height=2)
for ax, weights, title in zip(axes, [None, *logp[1:].exp()], ["the top view", *steps], strict=True):
    image = clap.picture(clap.render(scene, size.pixels)[0, 0])
    ax.imshow(image if weights is None else 0.7 + 0.3 * image, extent=(-1, 1, -1, 1))
    if weights is not None:
        ax.scatter(
            *seen[0][:, :2].T,
            s=25 * (weights / weights.max()).sqrt(),
            color=nb.METHOD,
            linewidths=0,
        )
    ax.set(xticks=[], yticks=[])
    ax.set_title(title, fontsize=9)
nb.show(fig, "Five buttons from above, and the pixels that each of three sentences attends to.")

# %% [markdown]
# Green and rose were never named in a demonstration, and it finds them all the same. It learned them from the object positions.
#
# Now watch the two policies side by side, from the first seed. Above CLAP is the sentence that it has chosen, and the cross is its coarse keypoint. Each film is the first attempt of its kind, whatever happened, and ends when CLAP's does. Which button does the baseline go to first? And in the last film, does CLAP notice that it has missed?


# %% tags=["plot"]
def race(case):
    fig, axes = nb.figure(2, height=3.3)
    sides, episodes = [], []
    for ax, arm in zip(axes, ("CLAP", "whole sentence"), strict=True):
        policy, attempt = (
            policy_of(locators[arm], arm != "CLAP"),
            tasks.Attempt(case, np.random.default_rng(seeds[0])),
        )
        episodes += clap.play(
            policy, [attempt], "predicted" if arm == "CLAP" else "told", record=True
        )
        sides.append((ax, arm, draw_table(ax, 3), ax.plot([], [], "x", color="black")[0]))
        ax.set_ylim(-0.15, 0.52)  # room for the title

    def update(time):
        for (ax, arm, show, cross), episode in zip(sides, episodes, strict=True):
            if not episode.moves:  # it could not make a plan
                continue
            k, share = divmod(min(time, len(episode.moves) - 1e-6), 1)
            before, after, move = *episode.clouds[int(k) : int(k) + 2], episode.moves[int(k)]
            show(before + min(1, 1.6 * share) * (after - before))
            cross.set_data(*(move.keypoint @ CAMERA)[:, None])
            doing = move.sentence if arm == "CLAP" else f"move {int(k) + 1}"
            done = episode.succeeded and time >= len(episode.moves)
            ax.set_title(f"{arm}\n{'done' if done else doing}", fontsize=10, y=0.85)

    length = min(len(episodes[0].moves), 2 * size.attempts)
    ends = ["succeeds" if one.succeeded else "fails" for one in episodes]
    pictures = film(fig, update, np.arange(0, length + 0.1, 1 / 3), rest=3)
    slowly = [picture for picture in pictures for _ in range(3)]
    return slowly, f"“{episodes[0].task}”: CLAP {ends[0]}, and the baseline {ends[1]}."


CASES = {"L4: three buttons": tasks.LEVELS["L4"][1], "L4: a tower": tasks.LEVELS["L4"][2]}
CASES |= {"L1: a drawer": tasks.LEVELS["L1"][-1], "L2: a new colour": tasks.LEVELS["L2"][3]}
nb.explore(race, "Two grippers try the same task.", case=nb.choice("Task", CASES))

# %% [markdown]
# In the last film it does not: it carries nothing to the target, perhaps because every demonstration that got so far had the block in hand. The two long films flatter it, too. Here are all the attempts.

# %% tags=["plot"]
fig, axes = nb.figure(4, height=0.9 + 0.27 * len(rates), sharey=True)
tints = [nb.METHOD if arm == "CLAP" else nb.BLUE if "whole" in arm else nb.ORANGE for arm in rates]
for i, (ax, level) in enumerate(zip(axes, tasks.LEVELS, strict=True)):
    each = np.array([rate[:, i] for rate in rates.values()])
    ax.barh(list(rates), each.mean(1), color=tints)
    ax.plot(each, range(len(rates)), ".", color="black", markersize=3)
    ax.set(
        title=level,
        xlabel="success",
        xlim=(0, 1.04),
        xticks=[0, 0.5, 1],
        ylim=(len(rates) - 0.5, -0.5),
    )
nb.show(fig, "Each policy's success at the four levels, with a dot for each seed.")

# %% tags=["report"]
BEST = "whole sentence"
ASSUMED = {"a-fifth-of-the-data": "unclear", "it-sees-progress": "unclear", "zoom-helps": None}
for key_, text, other, levels, paper in [
    ("long-tasks", "Decomposing a task lets short demonstrations solve long tasks.", BEST, [3], nb.Reported("31.4% against RVT-2's 0.0%", "GemBench's L4", True)),
    ("a-fifth-of-the-data", "With a fifth of the demonstrations, it beats a whole-sentence policy on average.", BEST, [0, 1, 2, 3], nb.Reported("62.0% against 50.0%", "GemBench, against the best earlier policy, BridgeVLA", True)),
    ("positions-help", "Object positions carry the skills over to new objects.", "no object positions", [1], None),
    ("memory-helps", "Remembering the last step helps in long tasks.", "no memory", [3], None),
    ("zoom-helps", "The zoom helps.", "no zoom", [0, 1, 2, 3], None),
    ("it-sees-progress", "It judges its progress by looking, and so beats counting its moves.", "counted steps", [0, 1, 2, 3], None),
]:  # fmt: skip
    where = f"at L{levels[0] + 1}" if len(levels) == 1 else "over the four levels"
    nb.claim(
        key_,
        text,
        stats.t_interval((rates["CLAP"] - rates[other])[:, levels].mean(1)),
        metric=f"CLAP's lead over “{other}”, {where},",
        above=0,
        spec=".0%",
        paper=paper,
        origin="ours" if key_ == "it-sees-progress" else "paper",
        assumes=ASSUMED.get(key_, "holds"),
    )
nb.claim(
    "ten-and-unseen",
    f"With {FEW} demonstrations of each task and unseen wordings, it succeeds more often than not.",
    stats.t_interval(rates["unseen wordings"].mean(1)),
    metric="its success over the four levels",
    above=0.5,
    spec=".0%",
    origin="ours",
    assumes="unclear",
)

# %% [markdown]
# Read the top two rows first. On the tasks that it was trained on, the whole-sentence policy is nearly perfect, and a little better than CLAP. At every level of novelty it falls behind, and in long tasks it seldom succeeds, although it is told how far it has got. It has never had to find the third colour in a sentence, or to count so high. CLAP never has to do either. Its lead over all four levels is large, though three seeds leave that interval just touching 0.
#
# Without the object positions, L1 is unharmed and most of what is new is lost. Memory makes little difference at L1 and L2. But a pressed button looks just like an unpressed one, so in long tasks a policy without it cannot tell where it is. Counting moves does worse on average, since it presses on after a move that stopped short, but that gap varies too much between seeds for a verdict. So does the test with unseen wordings, where most of what is lost is the planner's doing.
#
# CLAP still fails most long tasks. In the failures that we looked at on another seed, its small coarse stage mostly took one colour for another, or lost sight of the gripper, and over sixteen steps a rare slip becomes a likely one.

# %% [markdown]
# ## What is the zoom for?
#
# A fixed tolerance can make any gain in precision look decisive, so here is the whole curve. We take the moves that must touch something, in fresh demonstrations, and give the fine stages the coarse stage's own keypoint. For blocks we also measure the angle.

# %%
rng = np.random.default_rng([seeds[0], 4])
cases = [
    (demo.plan[f.step], f)
    for one in tasks.LEVELS["L1"] * size.cases
    for demo in [tasks.demonstrate(one, rng, window=0, stops=0)]
    for f in demo.frames
    if demo.plan[f.step].startswith(("grasp", "press"))
]
said, truth = [text for text, _ in cases], np.array([f.action for _, f in cases])
clouds, blocks = (
    [cube.points(f.cloud) for _, f in cases],
    np.array(["block" in text for text in said]),
)
decided = locators["CLAP"].decide(clouds, [(text,) for text in said], [-1] * len(said))
poses = {"coarse keypoint": torch.stack([one.keypoint for one in decided])}
poses |= {
    arm: refiners[arm].act(clouds, poses["coarse keypoint"], said)[0]
    for arm in FINE
    if "whole" not in arm
}
errors = {
    arm: 1000 * np.linalg.norm(cube.metres(p[:, :3]) - truth[:, :3], axis=1)
    for arm, p in poses.items()
}
angles = {
    arm: np.abs((p[:, 3].numpy() - truth[:, 3] + 45) % 90 - 45)[blocks]
    for arm, p in poses.items()
    if arm in FINE
}

# %% tags=["plot"]
COLOURS = {
    "coarse keypoint": nb.BLUE,
    "zoom": nb.METHOD,
    "no zoom": nb.ORANGE,
    "zoom, colour only": nb.GREEN,
}
fig, axes = nb.figure(2, height=2.8, sharey=True)
for ax, measured, limit, most in zip(
    axes, (errors, angles), (1000 * TOLERANCE, 15), (30, 45), strict=True
):
    for arm, values in measured.items():
        tolerances = np.linspace(0, most, 100)
        ax.plot(tolerances, (values[:, None] <= tolerances).mean(0), color=COLOURS[arm], label=arm)
    ax.axvline(limit, color="black", linestyle=":")
axes[0].set(xlabel="tolerance of position, in mm", ylabel="share of moves within it")
axes[1].set(xlabel="tolerance of a block's angle, in degrees")
fig.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
nb.show(fig, "The share of moves that are within each tolerance, with the zoom and without.")

# %% tags=["report"]
nb.claim(
    "fine-beats-coarse",
    "The fine stage is more precise than the coarse keypoint.",
    stats.bootstrap(
        errors["zoom"],
        errors["coarse keypoint"],
        statistic=lambda a, b: np.median(a) - np.median(b),
        over="moves",
    ),
    metric="the change in the median error, in mm,",
    below=0,
    spec=".1f",
    assumes="reversed",
)

# %% [markdown]
# The dotted lines are the world's tolerances. With the zoom, nearly every move is inside both. The same network without it misses a third of the time on each count. But look at the blue curve: our coarse keypoint is already *slightly better* than the fine stage's position. That is our stand-in's doing. It averages votes from exact coordinates, and so is not tied to its pixels, as a model that writes them as text would be. So what the zoom has to offer here is the angle, and that is why our “no zoom” policy keeps the coarse position. The slider above shows what the fine stage would do for a rougher planner.

# %% [markdown]
# ## A real vision-language model as the planner
#
# `VLMPlanner` has the same two methods as our pair of stand-ins, and is our reading of the paper's. It sees the three views as a picture, writes its chain as text with a pair of pixel coordinates for each view, and learns from a mix of the three kinds of data through a LoRA (a small set of extra weights). An answer that cannot be parsed ends the attempt as a failure. A CPU has time for only a few steps of training.


# %%
@nb.stage
def with_vlm():
    vlm = VLMPlanner(
        add_lora(copy.deepcopy(vision[0]), 16, seeds[0]), vision[1], longest=size.longest
    )
    count, rng = size.vlm_steps * size.vlm_batch, np.random.default_rng(seeds[0])
    demos = demonstrations(min(size.demos, 1 + count // 100), seeds[0])[: 1 + count // 16]
    demos += [tasks.sighting(rng) for _ in range(1 + count // 10)]
    phase = clap.Phase(size.vlm_steps, 1e-3, size.vlm_batch, seeds[0], run.progress)
    losses = vlm.fit(demos, plans[: 1 + count // 5], cube, phase)
    policy = clap.Policy(cube, vlm, vlm, refiners["zoom"])
    tries = [
        one for level in tasks.LEVELS for one in attempts(level, seeds[0])[: size.vlm_attempts]
    ]
    ((question, answer),) = vlm.lesson(example.plan, frame, cube).turns
    (reply,) = vlm.say([vlm.round_two(points, example.plan, frame.last)])
    won = [one.succeeded for one in clap.play(policy, tries)] if tries else []
    return losses, {"It is asked": question, "It should say": answer, "It says": reply}, won


if vision:
    losses, transcript, won = with_vlm()
    nb.table(
        pd.DataFrame({"Text": transcript}).replace("\n", " / ", regex=True).rename_axis("Round 2")
    )
    nb.say(
        f"In {len(losses)} steps, the loss of {name} went from {losses[:3].mean():.1f} to {losses[-3:].mean():.1f}."
    )
    nb.say(
        f"It succeeds in {sum(won)} of {len(won)} attempts."
        if won
        else "We do not try it in closed loop at this scale."
    )

# %% [markdown]
# The loss falls, but so few steps do not teach it even the form of the answer. This section shows that the path runs, and says nothing about how well a real planner would do.

# %% [markdown]
# ## The verdicts

# %% tags=["report"]
nb.not_tested(
    "real-robot",
    "On a real robot, ten demonstrations of a task generalise to new colours, distractors and lighting.",
    "We have no robot, and our clouds have no noise or shadows.",
    paper=nb.Reported("77.3% against RVT-2's 22.5%", "eight real tasks", True),
)
nb.scorecard()

# %% [markdown]
# ## What differs from the paper
#
# This is a reconstruction. The two rounds, the chain of thought, the memory, the three kinds of data and the idea of a 3D-aware token are the authors'. How position enters a token, and how a point is written as text, are our reading. We could not see the figures of their ablations. The views, the zoom and the heatmaps follow RVT-2's code. **The prompts, the steps' sentences, both stand-in networks, every size and rate, and the world are ours.** So none of our rates of success can be compared with GemBench's.
#
# - **Our planner is not a pretrained vision-language model.** The paper's is reported to be Qwen2.5-VL-3B, which already knows what azure looks like. Ours learns that from the object positions, so L2's colours are new only to the *demonstrations*. Its design, with votes and offsets, also builds in much that a large model has to learn, and it works out every step's keypoint *before* choosing one. Only the real model below keeps the paper's order.
# - **Our language plans include long tasks,** though never the tested ones. The whole-sentence policy has no way to use them, which is the point of the method, but it is extra data. We do not know what the paper's plans contain. Ours are generated from model-written templates.
# - **The fine stage's encoders start from nothing,** where the paper's are pretrained, and it predicts one angle and not three. The sentence scales the colour features, in place of a paired vision-language encoder. To prepare it for new colours, we train with noise on the sentences and with colours inverted at random.
# - **The world is kind.** It has exact colours, no collisions, and points on surfaces that a camera would not see. Moves that stop short are our addition, as are an expert who sometimes misses and tries again, and a training stack of two *different* colours.
# - **One planner and one of each fine stage serve every seed.** A seed changes the coarse stage, its data and the test scenes. The design and the settings were chosen on another seed, for CLAP, and the other arms use the same.
# - **The `full` scale has not been run.** It uses our world too, and not GemBench's recorded episodes.

# %% [markdown]
# ## Use it on your own robot
#
# A demonstration is a task, and for each key frame a cloud, a sentence and the next pose. From a list of those, a policy takes a few lines. With no simulator we can only measure it offline, on held-out demonstrations. By default those are new scenes of the same few sentences, so the plans are easy.


# %%
@nb.stage
def my_policy(demos):
    held, train = demos[::4], [demo for i, demo in enumerate(demos) if i % 4]
    xyz = np.vstack(
        [
            x
            for demo in demos
            for f in demo.frames
            for x in (f.cloud[:, :3], f.action[:3], f.gripper)
        ]
    )
    box, pairs = (
        clap.Cube([xyz.min(0) - 0.01, xyz.max(0) + 0.01]),
        [(d.task, d.plan) for d in train],
    )
    words = clap.Lexicon(lexicon.embed, [text for task, plan in pairs for text in (task, *plan)])
    parts = (
        clap.Decomposer(words, pairs),
        clap.Locator(words, size.pixels),
        clap.Refiner(words, size.pixels),
    )
    policy = clap.Policy(box, *(part.to(run.device) for part in parts))
    phase = clap.Phase(size.own_steps * (4 if own else 1), 1e-2, 16, seeds[0], run.progress, 0.02)
    policy.planner.fit(pairs, phase)
    policy.pointer.fit(train, box, phase)
    policy.refiner.fit(train, box, replace(phase, lr=3e-3))
    written, misses = policy.planner.plan([demo.task for demo in held]), []
    for demo in held:
        last = -1  # its memory is its own last answer
        for f in demo.frames:
            (move,) = policy.moves([f.cloud], [demo.plan], [last])
            last = move.step
            misses.append(np.linalg.norm(move.action[:3] - f.action[:3]))
    return np.mean([a == b.plan for a, b in zip(written, held, strict=True)]), np.median(misses)


right, miss = my_policy(
    own or [d for d in demonstrations(size.demos + 1, seeds[0]) if "button" in d.task]
)
nb.say(
    f"{right:.0%} of the held-out plans are right, and given the right plan, the median move misses by {1000 * miss:.0f} mm."
)

# %% [markdown]
# To run that cell on your own demonstrations, save each as an `.npz` file in a folder, as the guide describes. The rest of the chapter keeps its table.
#
# ```bash
# iclr26 run clap -p dataset=my_demos/
# iclr26 run clap --scale full -p model=HuggingFaceTB/SmolVLM-256M-Instruct
# ```

# %% [markdown]
# ## Exercises
#
# **1. From pixels to a point (five minutes).** A model has written a pixel for each view: top $(x, y)$, front $(x, z)$ and right $(y, z)$. They may disagree. Return the point in $[-1, 1]^3$ that averages the two readings of each coordinate. Pixel $i$ of $R$ has its centre at $(2i + 1) / R - 1$.


# %% tags=["exercise"]
def to_point(top, front, right, size):
    raise NotImplementedError


@nb.checker
def check_to_point(answer):
    pixels = [[3, 30], [5, 11], [29, 11]]
    assert np.allclose(answer(*pixels, 32), clap.lift(torch.tensor(pixels), 32))


check_to_point(to_point)


# %% tags=["solution"]
def to_point(top, front, right, size):
    sums = top[0] + front[0], top[1] + right[0], front[1] + right[1]
    return [(total + 1) / size - 1 for total in sums]


check_to_point(to_point)

# %% [markdown]
# **2. The slow argmax (five minutes).** For heatmaps of shape (3, $R$, $R$), build the whole $R^3$ grid of sums by broadcasting, and return its best cell. How much memory does that take at the paper's $R = 224$?


# %% tags=["exercise"]
def slow_argmax(maps):
    raise NotImplementedError


@nb.checker
def check_argmax(answer):
    for maps in torch.rand(3, 3, 9, 9, generator=generator(0)):
        assert [*map(int, answer(maps))] == clap.best_point(maps[None])[0].tolist()


check_argmax(slow_argmax)


# %% tags=["solution"]
def slow_argmax(maps):
    total = maps[0][:, :, None] + maps[1][:, None, :] + maps[2][None]  # 45 MB, at 224
    return torch.unravel_index(total.argmax(), total.shape)


check_argmax(slow_argmax)

# %% [markdown]
# **3. Why counting fails (ten minutes).** A policy that makes each move once, without looking, presses a button if the pressing move itself does not stop short. What is its chance with $n$ buttons in order, if each move stops short with probability $p$? The check plays the expert's moves without looking.


# %% tags=["exercise"]
def blind_success(n, p):
    raise NotImplementedError


@nb.checker
def check_blind(answer):
    tries = [
        tasks.Attempt(tasks.LEVELS["L4"][1], np.random.default_rng(i), 0.3) for i in range(400)
    ]
    expected = answer(3, 0.3)
    for attempt in tries:
        for step in range(len(attempt.steps)):
            attempt.act(attempt.expert(step))
    assert abs(expected - np.mean([attempt.succeeded for attempt in tries])) < 0.07


check_blind(blind_success)


# %% tags=["solution"]
def blind_success(n, p):
    return (1 - p) ** n


check_blind(blind_success)

# %% [markdown]
# **4. A verb that it has never done (open).** Closing a drawer is in the language plans, but in no demonstration. Split L3's results by variation, and see how often it works all the same, and why. Does it help to add five demonstrations of closing the *top* drawer? Then write a new skill in `table_tasks`, such as swapping two blocks, using only sentences that the policy already knows. Does it need any demonstration at all?
