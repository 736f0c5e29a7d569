# ---
# jupyter:
#   iclr26:
#     basis: The authors' released code, their abstract, and a second-hand summary of the paper. We did not see the paper's body.
# ---

# %% [markdown]
# # A fixed pool of LoRA ranks for a stream of tasks
#
# *[PCLR: Progressively Compressed LoRA for Multimodal Continual Instruction Tuning](https://openreview.net/forum?id=WdP1NVSzsz)*, by Weicheng Meng, Jingyang Qiao, Zhizhong Zhang, Shaohui Liu and Yuan Xie, ICLR 2026.

# %% [markdown]
# A deployed model has to keep learning. A new task arrives each month, last month's data is gone, and nobody tells the model which task a request belongs to. If we go on fine-tuning one LoRA (a small set of extra weights), each task overwrites the one before. If we add a LoRA for each, nothing is forgotten, but the memory grows for ever.
#
# PCLR takes a middle road. It keeps a pool of fixed size, whose smallest piece is a single rank of a LoRA. When the pool is full it throws some ranks away, and then trains the rest to cover for them. The surprising part is that it repairs the old tasks **without any of their data**.
#
# We build the pool, watch it fill and shrink, and measure what each step saves, on a stream of eight tasks.

# %% tags=["parameters"]
import os

scale = os.environ.get("ICLR26_SCALE", "book")  # smoke, book or full
seed = 0
device = "auto"
dataset = "builtin"  # or a folder with a file of chats for each of your own tasks
model = ""  # your own SmolVLM or LLaVA: a folder or a Hugging Face id

# %% tags=["setup"]
import random
import tempfile
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib import colormaps
from matplotlib.colors import ListedColormap

import iclr26lib.notebook as nb
import iclr26lib.papers.pclr as pclr
from iclr26lib import InputError, stats
from iclr26lib.conventions import generator, progress_bar
from iclr26lib.data import grids
from iclr26lib.data.chats import read_chats
from iclr26lib.models.llava import fit, graded, reply
from iclr26lib.models.pretrained_llava import load_llava
from iclr26lib.models.small_llava import small_encoder, small_llava
from iclr26lib.models.training import Phase

run = nb.setup(scale, seed, device, dataset=dataset, model=model)

# %%
SMOL = "HuggingFaceTB/SmolVLM-256M-Instruct"
size = run.sizes(  # (smoke, book, full)
    scenes=(40, 8000, 20_000),  # for the base model
    base_steps=(2, 600, 1500),
    lessons=(8, 500, 1000),  # scenes for each task
    tests=(6, 150, 500),
    steps=(1, 50, 100),  # of learning
    repair=(2, 80, 160),  # steps of integration
    orders=(2, 5, 6),
    # The rest are for the pretrained model. With None, the small one stands in.
    model=(None, SMOL, SMOL),
    side=(None, 128, 512),  # pixels
    real_tasks=(3, 3, 8),
    real_room=(2, 2, 4),  # tasks that fit in its pool
    chats=(8, 32, 300),
    real_steps=(1, 10, 100),
    real_batch=(2, 4, 16),
)
seeds, name, own = run.seeds(size.orders), model or size.model, {}
if dataset != "builtin":
    own = {
        path.stem: read_chats(path)
        for path in sorted(Path(dataset).expanduser().glob("[!.]*.json*"))
    }
    if len(own) < 3 or min(map(len, own.values())) < 8 or not name:
        raise InputError(
            f"{dataset} must be a folder of three or more .json or .jsonl files, with 8 chats or more "
            "in each, and needs a pretrained model to read them"
        )
real, real_encode = (
    load_llava(name, run.device, None if model else size.side) if name else (None, None)
)

# %% [markdown]
# ## Eight things to learn, one after another
#
# Our base model is a very small LLaVA: a frozen vision tower, an adapter that turns its features into tokens, and a three-layer Llama. It looks at scenes of five coloured, handwritten digits. We train it to find a digit by its colour and a colour by its digit, and then freeze it.


# %%
@nb.stage
def train_base():
    base = small_llava(3, 48, seed=seeds[0]).to(run.device)
    chats = encode(
        grids.conversations(scenes, grids.RECOGNITION + 2 * grids.COMPOSITION[:2], seeds[0])
    )
    fit(base, chats, Phase(size.base_steps, 5e-3, seed=seeds[0], progress=run.progress, muon=0.015))
    return base.state_dict()


scenes = grids.draw_scenes(size.scenes, seed=seeds[0])
encode = small_encoder(scenes[:2000], size.base_steps, seeds[0])
base = small_llava(3, 48).to(run.device)
base.load_state_dict(train_base())

NAMES = list(grids.INSTRUCTIONS)
unseen = grids.draw_scenes(size.tests, test=True, seed=seeds[0] + 1)  # in other handwriting
tests = {name: encode(grids.instructed(unseen, name)) for name in NAMES}
lessons = {
    name: encode(grids.instructed(grids.draw_scenes(size.lessons, seed=seeds[0] + 2 + i), name, 4))
    for i, name in enumerate(NAMES)
}

# %% tags=["plot"]
fig, (left, right) = nb.figure(2, height=2.7, width_ratios=(1, 2))
left.imshow(unseen[0].picture.permute(1, 2, 0))
left.set(xticks=[], yticks=[])
examples = ["{}? {}".format(*grids.instructed(unseen[:1], name)[0].turns[0]) for name in NAMES]
right.barh(examples, [graded(base, tests[name])[:, 1].mean() for name in NAMES], color=nb.GREY)
right.set(xlabel="the frozen model's accuracy on that task", xlim=(0, 1), ylim=(7.5, -0.5))
nb.show(
    fig, "A scene, an example of each of eight new instructions, and the base model's low accuracy."
)

# %% [markdown]
# Each new task names an item, and asks for something worked out from it. "Next digit red" asks for one more than the red digit, and "opposite colour 3" for the colour across the wheel from the 3's. The frozen model has never seen these instructions. They share words, as real ones do, so no one word gives every task away.

# %% [markdown]
# ## A LoRA is a sum of ranks
#
# **LoRA** adapts a frozen linear layer $W$ by adding a product of two thin matrices, $y = xW + \frac{\alpha}{r} xAB$, where $A$ has $r$ columns and $\alpha$ is a fixed scale. That product is a sum of $r$ separate terms, one for each column $a_i$ of $A$ and row $b_i$ of $B$. PCLR calls each term an *expert*, keeps $n$ of them, and switches $r$ on for each example:
#
# $$y = xW + \frac{\alpha}{r_s} x A_s B_s + \frac{\alpha}{r} \sum_{i=1}^{n} g_i\, (x \cdot a_i)\, b_i, \qquad g_i \in \{0, 1\}, \quad \sum_i g_i = r.$$
#
# The middle term is a **shared** LoRA of rank $r_s$, which is always on. The library stores an expert as one row of a table, with its $a_i$ and $b_i$ for every layer of the model side by side. So to delete an expert is to delete a row. Here is the sum as written, checked against the library on one layer.

# %%
layer, stream = torch.nn.Linear(5, 3), generator(0)
toy = pclr.RankPool(torch.nn.Sequential(layer), rank=2, capacity=4, shared=0, alpha=4)
toy.experts = torch.randn(4, 5 + 3, generator=stream)
x, g = torch.randn(1, 5, generator=stream), torch.tensor([True, False, False, True])

plain = layer(x) + 4 / 2 * sum((x @ row[:5]) * row[5:] for row in toy.experts[g])
with toy.acting(g[None]):
    assert torch.allclose(layer(x), plain, atol=1e-5)

# %% [markdown]
# ## Choosing experts with no task id
#
# Each example makes a **query** $q$ with two halves: the mean input embedding of its question, and a summary of its picture. Each expert has a **key** $k_i$ of the same shape, and scores
#
# $$s_i = \cos(q^t, k_i^t) + \kappa \cos(q^v, k_i^v),$$
#
# where the superscripts mark the text half and the visual half, and $\kappa = 0.25$ makes the picture count for less. The $r$ best are switched on, with one exception. The newest task's experts have only ever worked as a team, so they are all on or all off. To **learn** a task, the pool fills up to $r$ free slots with new experts, and trains only those. Their keys are pulled towards the task's queries by a loss whose minimum is simply the mean query, so we put them there. That one vector is also kept as the task's **fake query** $f$. It is all that the pool remembers of the task's data.

# %%
nb.show_source(pclr.queries, pclr.RankPool.gates)

# %% tags=["plot"]
asking = {name: pclr.queries(base, tests[name]) for name in NAMES}
means = torch.stack([pclr.queries(base, lessons[name])[:, :48].mean(0) for name in NAMES])
cosines = torch.stack(
    [torch.cosine_similarity(asking[name][:, None, :48], means, dim=2).mean(0) for name in NAMES]
)
fig, ax = nb.figure(height=3.3)
fig.colorbar(
    ax.imshow(cosines, cmap="Blues", vmin=0, vmax=1, aspect="auto"),
    label="mean cosine of the text halves",
)
ax.set_xticks(range(8), [name.replace(" ", "\n") for name in NAMES], fontsize=9)
ax.set_yticks(range(8), NAMES)
ax.set(xlabel="fake query", ylabel="test queries")
nb.show(fig, "The cosine between each task's test queries and each task's fake query.")

# %% [markdown]
# Each task's queries are nearest to its own fake query, on the diagonal. Tasks that share a word are the next nearest, and that will matter. When a task loses some of its own experts, it is from those neighbours that it borrows.

# %% [markdown]
# ## Making room
#
# **Compression** needs no training. With a *stride* of $m$, it deletes every $m$-th expert. A task is now short of experts, so its top $r$ includes some from other tasks. Each surviving key is turned towards all the tasks that rely on it, so that real queries will choose the same way.
#
# That does damage twice over. A task loses part of its own update, and gains part of somebody else's. **Integration** repairs it by distillation. The teacher is the pool as it was just before, and the student is the compressed pool, with all its experts and the shared LoRA free to learn. The only inputs at hand are those of the task just learned. But we can *route* them as if they came from an older task $j$, by using $f_j$ as their query, in both pools. Then the student is asked to do with these inputs whatever task $j$'s old experts would have done:
#
# $$\ell = \operatorname{KL}\big(\operatorname{softmax}(z^T / 2) \,\|\, \operatorname{softmax}(z^S / 2)\big),$$
#
# where $z^T$ and $z^S$ are the two pools' logits for the teacher's 100 likeliest tokens, at every position. The answers need not make sense. They only have to exercise the same weights. Task $j$ is drawn with probability proportional to $w_j = \sqrt{\ell + 10^{-4}}$, from its latest loss, so the most damaged tasks get the most attention.

# %%
nb.show_source(pclr.compress, pclr.integrate)

# %% [markdown]
# The last ingredient is the **progressive** schedule. Early compressions use a stride of 4, and free a quarter of the pool. Later ones use 8, and free an eighth, so that the late tasks get half as many new ranks and the old ones lose less. Such a task borrows the rest of its $r$ from the old experts. Under either schedule, once the pool has been compressed, new experts start as copies of the old ones that suit the task best.


# %% tags=["plot"]
def owners(strides, rank=16, capacity=64):
    """How many of the pool's experts each task first made, after each task."""
    pool, counts = np.array([], int), []
    for task, stride in enumerate(strides):
        pool = np.append(pool, [task] * min(rank, capacity - len(pool)))
        counts.append(np.bincount(pool, minlength=8))
        pool = np.delete(pool, np.s_[stride - 1 :: stride]) if stride else pool
    return np.array(counts)


fig, axes = nb.figure(2, height=2.9, sharey=True)
for ax, progressive in zip(axes, (False, True), strict=True):
    counts = owners(pclr.strides(8, progressive=progressive))
    for task, colour in enumerate(colormaps["viridis"](np.linspace(0, 1, 8))):
        ax.bar(
            range(1, 9),
            counts[:, task],
            bottom=counts[:, :task].sum(1),
            color=colour,
            ec="white",
            label=task + 1,
        )
    ax.set(
        title="progressive" if progressive else "a stride of 4 throughout",
        xlabel="tasks learned",
        xticks=range(1, 9),
    )
axes[0].set_ylabel("experts in a pool of 64")
fig.legend(
    *ax.get_legend_handles_labels(),
    loc="outside right center",
    title="made for\ntask",
    reverse=True,
)
nb.show(fig, "Which task each of the pool's experts was made for, under the two schedules.")

# %% [markdown]
# With a fixed stride, the last four tasks end up with about two thirds of the pool. The progressive schedule shares it out more evenly.

# %% [markdown]
# ## The stream
#
# Our pool has $r = 16$, room for 64 experts, and 8 shared ranks: a quarter of the paper's sizes. It is full after four tasks. We compare it with one LoRA trained on each task in turn, with another that has as many ranks as the whole pool, and with a pool that simply keeps growing. Each seed puts the tasks in another order. After each task we test on all the tasks so far, with no task id.

# %%
RANK, CAPACITY, SHARED = 16, 64, 8
LR, REPAIR_LR, SINGLE_LR = 6e-3, 3e-3, {RANK: 3e-3, CAPACITY + SHARED: 3e-3}
tasks = {name: pclr.chat_task(base, chats) for name, chats in lessons.items()}


def snapshot(pool, order, event):
    """The accuracy on each task so far, and which experts each one's fake query switches on."""
    seen, gates = order[: len(pool.fakes)], pool.gates(pool.fakes)
    accuracy = [pclr.evaluate(pool, tests[name])[:, 1].mean().item() for name in seen]
    used = torch.stack([pool.gates(asking[name]).float().mean(0) for name in seen])
    return {
        "event": event,
        "accuracy": accuracy,
        "gates": gates,
        "used": used,
        "stored": pool.stored,
    }


def follow(pool, order, span, strides, seed, repair=True):
    """Take `pool` through these places in the stream. Returns it, and a snapshot after each event."""
    history = []
    for t in span:
        if t and strides[t - 1]:  # make room, with the data of the task that has just been learned
            teacher, pool = pool, pclr.compress(pool, strides[t - 1])
            if seed == seeds[0]:
                history.append(snapshot(pool, order, "compress"))
            if repair:
                pclr.integrate(
                    pool, teacher, tasks[order[t - 1]], Phase(size.repair, REPAIR_LR, 16, seed + t)
                )
            if repair and seed == seeds[0]:
                history.append(snapshot(pool, order, "integrate"))
        pclr.learn(pool, tasks[order[t]], Phase(size.steps, LR, 16, seed + t))
        history.append(snapshot(pool, order, "learn"))
    return pool, history


def one_lora(rank, order, seed):
    pool, history = pclr.RankPool(base, rank, rank, 0, alpha=2 * RANK), []
    for t, name in enumerate(order):
        pclr.keep_training(pool, tasks[name], Phase(size.steps, SINGLE_LR[rank], 16, seed + t))
        accuracy = [pclr.evaluate(pool, tests[seen])[:, 1].mean().item() for seen in order[: t + 1]]
        history.append({"event": "learn", "accuracy": accuracy, "stored": pool.stored})
    return history


# %%
def second_repair(full, order, seed, **options):
    """The stream's second integration, with the accuracy on the five tasks as it goes."""
    pool = pclr.compress(full, 4)
    curve, watched = [snapshot(pool, order, "")["accuracy"]], seed == seeds[0] and not options

    def watch(step):
        if step == size.repair or (watched and step % max(1, size.repair // 8) == 0):
            curve.append(snapshot(pool, order, "")["accuracy"])

    phase = Phase(size.repair, REPAIR_LR, 16, seed + 5)
    done = pclr.integrate(pool, full, tasks[order[4]], phase, after_step=watch, **options)
    return np.array(curve), done.weights


# %%
@nb.stage
def experiment(seed):
    order, fixed = random.Random(seed).sample(NAMES, 8), pclr.strides(8, progressive=False)
    full, start = follow(pclr.RankPool(base, RANK, CAPACITY, SHARED), order, range(4), fixed, seed)
    arms = {
        "one LoRA": one_lora(RANK, order, seed),
        "one large LoRA": one_lora(CAPACITY + SHARED, order, seed),
    }
    fifth, next_one = follow(full, order, range(4, 5), fixed, seed)
    sixth, next_two = follow(fifth, order, range(5, 6), fixed, seed)  # the schedules part here
    for arm, (pool, so_far, strides, repair) in {  # arms that begin alike share that work
        "compression only": (full, start, fixed, False),
        "with integration": (sixth, start + next_one + next_two, fixed, True),
        "PCLR": (sixth, start + next_one + next_two, pclr.strides(8), True),
        "ever-growing": (full.copy(capacity=8 * RANK), start, [None] * 8, False),
    }.items():
        pool, later = follow(pool.copy(), order, range(len(pool.fakes), 8), strides, seed, repair)
        arms[arm] = so_far + later
    nearest = [pool.scores(asking[name], pool.fakes, 1).argmax(1).cpu() for name in order]
    routing = (torch.stack(nearest) == torch.arange(8)[:, None]).float().mean().item()
    ablations = {
        "in full": {},
        "equal weights": {"reweight": False},
        "true queries": {"fake_queries": False},
    }
    repairs = {key: second_repair(fifth, order, seed, **one) for key, one in ablations.items()}
    return order, arms, repairs, routing


# %%
outcomes = {s: experiment(s) for s in progress_bar(seeds, "Task orders", run.progress)}
order, arms, repairs, _ = outcomes[seeds[0]]


COIN = "the CoIN benchmark, with LLaVA-7B"


def matrix(history):
    rows = [one["accuracy"] for one in history if one["event"] == "learn"]
    return np.array([row + [0.0] * (8 - len(row)) for row in rows])


scores = {(arm, s): pclr.summarise(matrix(outcomes[s][1][arm])) for arm in arms for s in seeds}
scores = pd.DataFrame(scores).T.sort_index()


def lead(key, arm, other):
    return stats.t_interval(scores.loc[arm][key] - scores.loc[other][key], "task orders")


# %% [markdown]
# Step through the first order. Each column is a slot in the pool, and each row shows which experts a task's fake query switches on. What happens to the bars when the pool is compressed, and how much comes back?


# %% tags=["plot"]
def draw_pool(moment):
    state = arms["PCLR"][moment - 1]
    gates, learned = np.zeros((8, CAPACITY)), len(state["accuracy"])
    gates[:, state["gates"].shape[1] :] = 1
    gates[:learned, : state["gates"].shape[1]] = state["gates"] * (2 + (state["gates"].sum(0) > 1))
    fig, (left, right) = nb.figure(2, height=2.9, width_ratios=(3, 1), sharey=True)
    colours = ListedColormap(["white", "#e4e4e4", nb.BLUE, nb.ORANGE])
    left.pcolormesh(
        np.arange(CAPACITY + 1),
        np.arange(9) - 0.5,
        gates,
        cmap=colours,
        vmin=0,
        vmax=3,
        ec="white",
        lw=0.4,
    )
    left.set_yticks(range(8), order)
    left.set(
        xlabel="slot (blue: one task's own; orange: serves several; grey: free)", ylim=(7.5, -0.5)
    )
    right.barh(range(learned), state["accuracy"], color=nb.METHOD)
    right.set(xlabel="accuracy", xlim=(0, 1))
    doing = {
        "learn": f"After learning task {learned}",
        "compress": "After compression",
        "integrate": "After integration",
    }
    left.set_title(doing[state["event"]])
    return (
        fig,
        f"The mean accuracy on the tasks so far is {np.mean(state['accuracy']):.0%}.",
    )


nb.explore(
    draw_pool,
    "The pool's slots, which task uses each, and every task's accuracy.",
    moment=nb.play("Event", range(1, len(arms["PCLR"]) + 1)),
)

# %% [markdown]
# For four tasks nothing can go wrong, since each has its own frozen experts. The first compression does little harm either: a task can spare a quarter of its ranks. The later ones knock tasks down, and integration brings most of that back. Notice how the orange spreads. By the end, few experts belong to one task alone.
#
# The whole history of a run is its **accuracy matrix**: $a_{t,i}$ is the accuracy on task $i$ after learning task $t$. Three numbers sum it up. **New** is the mean of the diagonal, how well tasks were learned. **Avg** is the mean of the last row, what is left at the end. **Forgetting** is the mean fall from the one to the other, over all tasks but the last.

# %% tags=["plot"]
fig, axes = nb.figure(3, 2, height=4.6, sharex=True, sharey=True)
for ax, arm in zip(axes.flat, arms, strict=True):
    mean = np.mean([matrix(outcomes[s][1][arm]) for s in seeds], 0)
    image = ax.imshow(
        np.where(np.tri(8), mean, np.nan),
        vmin=0,
        vmax=1,
        extent=(0.5, 8.5, 8.5, 0.5),
        aspect="auto",
    )
    ax.set(title=arm, xticks=range(1, 9), yticks=range(1, 9))
fig.supxlabel("tested on the task in this place", fontsize=10)
fig.supylabel("after learning so many tasks", fontsize=10)
fig.colorbar(image, ax=axes, label="accuracy, the mean over orders")
nb.show(fig, "The accuracy matrix of each of six methods.")
summary = {
    arm: {key: stats.t_interval(scores.loc[arm][key], "task orders") for key in scores}
    for arm in arms
}
nb.table(pd.DataFrame(summary).T.rename_axis("Method"), ".0%")
nb.say(
    f"{np.mean([one[3] for one in outcomes.values()]):.1%} of test queries are nearest to their own task's fake query."
)


# %% tags=["report"]
for key, text, arm, other, paper in [
    (
        "forgets-less",
        "PCLR forgets less than a LoRA that is trained in sequence.",
        "PCLR",
        "one LoRA",
        nb.Reported("3.39 against 37.29", COIN, False),
    ),
    (
        "not-just-memory",
        "It also forgets less than one with as many ranks as its whole pool.",
        "PCLR",
        "one large LoRA",
        None,
    ),
    (
        "integration-repairs",
        "Integration lowers the forgetting that compression causes.",
        "with integration",
        "compression only",
        nb.Reported("from 11.29 to 5.09", COIN, True),
    ),
    (
        "progressive-helps",
        "The progressive schedule lowers it further.",
        "PCLR",
        "with integration",
        nb.Reported("from 5.09 to 3.39", COIN, True),
    ),
]:
    nb.claim(
        key,
        text,
        lead("Forgetting", arm, other),
        metric=f"the change in Forgetting from “{other}” to “{arm}”",
        below=0,
        spec=".1%",
        paper=paper,
        origin="paper" if paper else "ours",
        assumes="unclear" if key == "progressive-helps" else "holds",
    )

# %% tags=["report"]
nb.claim(
    "progressive-is-cheap",
    "Giving late tasks fewer ranks costs little. Our bar is two points of New, about one test's sampling error.",
    lead("New", "PCLR", "with integration"),
    metric="the change in New",
    above=-0.02,
    assumes="unclear",
    spec=".1%",
    paper=nb.Reported("from 65.23 to 65.16", COIN, False),
)

# %% [markdown]
# The order is the paper's. A single LoRA learns each task well and then loses it almost at once, and giving it as many ranks as the whole pool changes nothing. What protects a task is being left alone, and not spare capacity. Compression by itself wears the old tasks away, row by row, and integration removes about half of that loss. The progressive schedule points the right way too, but the orders differ so much that five of them cannot confirm its gain, or that it comes cheaply.

# %% tags=["plot"]
COLOURS = dict(zip(arms, [nb.GREY, "black", nb.PINK, nb.BLUE, nb.METHOD, nb.GREEN], strict=True))
fig, (left, right) = nb.figure(2, height=3)
for arm, colour in COLOURS.items():
    stored = [one["stored"] / 1000 for one in arms[arm] if one["event"] == "learn"]
    left.plot(range(1, 9), stored, "o-", color=colour, label=arm, markersize=3)
    avg = summary[arm]["Avg"]
    right.errorbar(
        stored[-1], avg.estimate, (avg.high - avg.low) / 2, fmt="o", color=colour, capsize=3
    )
left.set(xlabel="tasks learned", ylabel="numbers stored (thousands)", ylim=(0, None))
right.set(
    xlabel="numbers stored at the end (thousands)", ylabel="Avg", ylim=(0, 1.02), xlim=(0, None)
)
fig.legend(*left.get_legend_handles_labels(), loc="outside upper center", ncols=3)
nb.show(fig, "Memory as the tasks arrive, and final accuracy against final memory.")

# %% tags=["report"]
nb.claim(
    "growth-still-wins",
    "The fixed pool pays for its memory: one that keeps growing ends more accurate.",
    lead("Avg", "ever-growing", "PCLR"),
    metric="its lead in Avg",
    above=0,
    spec=".1%",
    origin="ours",
    assumes="holds",
)

# %% [markdown]
# The pool's memory is flat from the fifth task on, but for one fake query a task. It is not free. If you can afford a LoRA for each task, and can tell the tasks apart this well, keep them all. PCLR is for when you cannot.
#
# Where does the rest of the forgetting come from? It is not spread evenly. Each dot below is one task at the end of one order.

# %% tags=["plot"]
last = [outcomes[s][1]["PCLR"][-1] for s in seeds]
final = np.concatenate([one["accuracy"] for one in last])
overlap = [
    (one["gates"].float() @ one["gates"].float().T).fill_diagonal_(0).amax(1) for one in last
]
faithful = [(one["gates"] * one["used"]).sum(1) for one in last]
fig, axes = nb.figure(2, height=2.6, sharey=True)
labels = "experts in common with the nearest task", "rehearsed experts that real queries choose"
for ax, counts, label in zip(axes, (overlap, faithful), labels, strict=True):
    ax.plot(torch.cat(counts), final, "o", color=nb.METHOD, alpha=0.5)
    ax.set(xlabel=label, xlim=(-0.5, RANK + 0.5), ylim=(-0.03, 1.03), xticks=range(0, RANK + 1, 4))
axes[0].set_ylabel("final accuracy")
nb.show(fig, "Each task's final accuracy, against two measures of how well it is routed.")

# %% [markdown]
# Most tasks end nearly unharmed, and a few are lost almost entirely. The left panel points to a likely cause. Turning keys towards every task that borrows them draws neighbours together, until two tasks choose nearly the *same* experts. Integration is then asked for two different outputs from the same inputs and the same weights, and cannot give both. The right panel speaks against another suspect: real queries nearly always choose the very experts that were rehearsed with their fake query.

# %% [markdown]
# ## Inside one integration
#
# The schedule's first compression does too little harm to test integration, so we look at the second. It comes after five tasks, and only the fifth one's data is at hand. Move through its steps. Which tasks recover, and what happens to their chance of being drawn?


# %% tags=["plot"]
def draw_repair(step):
    (curve, weights), every = repairs["in full"], max(1, size.repair // 8)
    weights = torch.cat([torch.ones(1, 5), weights])
    fig, (left, right) = nb.figure(2, height=2.7)
    for j, colour in enumerate([nb.BLUE, nb.GREEN, nb.PINK, nb.ORANGE, "black"]):
        label = order[j] + " (data at hand)" * (j == 4)
        left.plot(
            range(0, step + 1, every),
            curve[: step // every + 1, j],
            "o-",
            color=colour,
            label=label,
            markersize=3,
        )
        right.plot((weights / weights.sum(1, keepdim=True))[: step + 1, j], color=colour)
    left.set(xlabel="step", ylabel="accuracy", xlim=(-2, size.repair + 2), ylim=(0, 1.03))
    right.set(
        xlabel="step", ylabel="chance of being drawn", xlim=(-2, size.repair + 2), ylim=(0, 1)
    )
    fig.legend(loc="outside upper center", ncols=3, columnspacing=1, fontsize=9)
    return fig


nb.explore(
    draw_repair,
    "Each task's accuracy, and its chance of being drawn, during one integration.",
    step=nb.slider("Step", range(0, size.repair + 1, max(1, size.repair // 8)), start=size.repair),
)

# %% [markdown]
# Now we take its two devices away in turn. With *true queries*, each batch is routed as what it really is, which is ordinary distillation on the current task. With *equal weights*, every task is drawn equally often.

# %% tags=["plot"]
ends = {"no integration": np.array([outcomes[s][2]["in full"][0][0] for s in seeds])}
ends |= {key: np.array([outcomes[s][2][key][0][-1] for s in seeds]) for key in list(repairs)[::-1]}
fig, axes = nb.figure(2, height=2.3, sharey=True)
for ax, part, title in zip(
    axes, (slice(4), slice(4, 5)), ("the four old tasks", "the task at hand"), strict=True
):
    for i, (key, accuracy) in enumerate(ends.items()):
        colour = nb.METHOD if key == "in full" else nb.BLUE
        ax.plot(accuracy[:, part].mean(1), [i] * len(seeds), "o", color=colour, alpha=0.6)
    ax.set(xlabel="accuracy, order by order", title=title, xlim=(0, 1.03), ylim=(3.5, -0.5))
axes[0].set_yticks(range(4), ends)
nb.show(fig, "Accuracy after one integration, with each of its parts removed.")

# %% tags=["report"]
for key, text, other in [
    ("fake-queries", "It is the fake queries that repair the old tasks.", "true queries"),
    ("weights-help", "Drawing the damaged tasks more often helps.", "equal weights"),
]:
    nb.claim(
        key,
        text,
        stats.t_interval((ends["in full"] - ends[other])[:, :4].mean(1), "task orders"),
        metric=f"the lead over {other}, on the old tasks,",
        assumes="holds" if key == "fake-queries" else "unclear",
        origin="ours",
        above=0,
        spec=".1%",
    )

# %% [markdown]
# The fake queries are what makes it work. With them the old tasks recover, although none of their data is used. Ordinary distillation looks after the task at hand just as well, but drags the old ones *below* where compression left them, since it changes experts that they share. The weights add nothing that we can see. There are only five tasks to draw from, and equal chances give each one enough steps.

# %% [markdown]
# ## The same pool on a real model
#
# A pool hooks onto the linear layers of any model. Here it adapts SmolVLM, a small pretrained vision-language model, in its language model and its adapter, through a short stream that overflows the pool. `consolidate` compresses and integrates whenever that is needed. A few steps cannot teach it our tasks, so we measure the loss of the true answers on held-out chats, which falls as it learns their form.


# %%
@nb.stage
def real_stream(stream):
    one, reader = (real, real_encode) if real else (base, encode)
    room = max(2, min(size.real_room, len(stream) - 1))
    pool, together = pclr.RankPool(one, 8, 8 * room, 4), reader([*chain(*stream)])
    encoded = [together[rows] for rows in torch.arange(len(together)).split([*map(len, stream)])]
    held = [chats[: len(chats) // 4] for chats in encoded]
    rows = [[-graded(one, chats)[:, 0].mean().item() for chats in held]]
    phase = Phase(size.real_steps, 1e-3, size.real_batch, seeds[0], run.progress)
    for chats, stride in zip(encoded, pclr.strides(len(stream), room), strict=True):
        task = pclr.chat_task(one, chats[len(chats) // 4 :])
        pclr.learn(pool, task, phase)
        rows.append(
            [-pclr.evaluate(pool, test)[:, 0].mean().item() for test in held[: len(pool.fakes)]]
        )
        if stride:
            pclr.consolidate(pool, task, replace(phase, lr=2.5e-4), stride)
    return rows, pool.stored


stream = {
    key: random.Random(seeds[0]).sample(chats, min(len(chats), size.chats))
    for key, chats in own.items()
}
stream = stream or {
    key: grids.instructed(scenes[: size.chats], key) for key in NAMES[: size.real_tasks]
}
rows, stored = real_stream(list(stream.values()))
cells = [[f"{loss:.2f}" for loss in row] + [""] * (len(stream) - len(row)) for row in rows]
nb.table(
    pd.DataFrame(cells, ["before", *(f"after {key}" for key in stream)], stream).rename_axis("Loss")
)
nb.say(f"The model is {name or 'the small one'}, and its pool holds {stored:,} numbers.")

# %% [markdown]
# Each task's loss falls when its turn comes, and stays well under where it began after the pool has been compressed, though so short an integration does not repair everything. This shows that the code runs on a real model, and we claim no more from it.
#
# Routing is done once for a request, and not again in each layer for each token. The shared ranks and all the experts that a batch needs then go through one pair of matrix products, so examples from different tasks can share a batch at little cost.

# %% [markdown]
# ## The verdicts

# %% tags=["report"]
nb.not_tested(
    "state-of-the-art",
    "PCLR beats the best regularisation and extension methods on the CoIN benchmark.",
    "It needs a 7B model, and images from eight sources.",
    paper=nb.Reported("an Avg of 62.19, against 58.57 and 60.79", COIN, False),
)
nb.scorecard()

# %% [markdown]
# ## What differs from the paper
#
# We follow the authors' code, in which compression goes by position and does not measure which ranks are redundant. The ranks of a LoRA have no order, so that is as good as a random choice.
#
# - **The model and the tasks are tiny,** and all the tasks share one kind of picture. That flatters integration, whose inputs then differ from an old task's only in their words. Our tasks also contradict each other more than natural ones do, which is why a single LoRA forgets nearly everything. One base model serves every order.
# - **We set the keys, and do not train them.** The authors start them at a task vector whose recipe is not in their repository, and train them by a loss that the mean query minimises exactly. They keep a set of keys for each block. Those start equal and get equal gradients, so we keep one.
# - **Each example is routed by itself.** In training their code sums the scores over a batch. As in their code, the newest task's experts are on only for queries that are nearest to its fake query.
# - **The picture's half of a query is its mean feature,** since our towers have no class token. Integration skips padding, and our small vocabulary is under its cut of 100 tokens.
# - **The learning rates were chosen on another seed,** from three each for the pool, for integration and for each single LoRA, by Avg. Every phase warms up over a tenth of its steps, where the authors use 3%. We have not run the paper's other baselines, such as SEFE, which penalises changes to old weights, and EProj, which adds a module for each task. Its benchmark, CoIN, is a stream of eight real vision-language tasks.
# - **The `full` scale has not been run.**

# %% [markdown]
# ## Use it on your own stream
#
# A pool saves to one safetensors file, with no training example in it, and can go on learning after it is loaded.

# %%
pool, phase = pclr.RankPool(base, rank=16, capacity=32, shared=8), Phase(size.steps, LR, 16)
for key in NAMES[:2]:
    pclr.learn(pool, tasks[key], phase)
    pclr.consolidate(pool, tasks[key], replace(phase, lr=REPAIR_LR), stride=4)  # if it is full

with tempfile.TemporaryDirectory() as folder:
    pclr.save(pool, Path(folder, "pool.safetensors"))
    again = pclr.load(Path(folder, "pool.safetensors"), base)
chats = tests[NAMES[1]][:4]
assert torch.equal(pclr.evaluate(again, chats), pclr.evaluate(pool, chats))
with again.routed(pclr.queries(base, chats)):  # no task id
    nb.say("It answers: " + ", ".join(map(encode.read, reply(base, chats, 1))) + ".")

# %% [markdown]
# For a model that is not a LLaVA, make a `pclr.Task` from your own queries and two functions, which the guide shows. To run the pretrained model's section on your own tasks, put one file of chats for each, in LLaVA's JSON format, in a folder. They are learned in the order of their names, and the experiments on digits stay as they are.
#
# ```bash
# iclr26 run pclr --scale full -p model=HuggingFaceTB/SmolVLM-256M-Instruct -p dataset=my_tasks/
# ```

# %% [markdown]
# ## Exercises
#
# **1. Two numbers, not three (five minutes).** Forgetting follows from Avg, New and the number of tasks. Find the formula, and check it against the paper's 62.19, 65.16 and 3.39 for eight tasks.


# %% tags=["exercise"]
def forgetting(avg, new, tasks):
    raise NotImplementedError


@nb.checker
def check_forgetting(answer):
    for count in (2, 8):
        known = pclr.summarise(np.random.default_rng(0).random((count, count)))
        assert np.isclose(answer(known["Avg"], known["New"], count), known["Forgetting"])


check_forgetting(forgetting)


# %% tags=["solution"]
def forgetting(avg, new, tasks):
    return (new - avg) * tasks / (tasks - 1)  # the last task adds nothing to the difference


check_forgetting(forgetting)

# %% [markdown]
# **2. How much of the first task is left? (five minutes).** Given a list of strides, in which `None` means no compression, return the share of the first task's experts that should be expected to survive. Compare the two schedules over 8 tasks and over 15, where, as in the paper, the last four strides are 8.


# %% tags=["exercise"]
def surviving(strides):
    raise NotImplementedError


@nb.checker
def check_surviving(answer):
    assert np.isclose(answer(pclr.strides(8, progressive=False)), 81 / 256)
    assert np.isclose(answer(pclr.strides(8)), 441 / 1024)


check_surviving(surviving)


# %% tags=["solution"]
def surviving(strides):
    return np.prod([1 - 1 / stride for stride in strides if stride])


check_surviving(surviving)

# %% [markdown]
# **3. A better way to drop ranks (fifteen minutes).** Deleting experts by position is blind. Given one layer's $A$ (inputs × $r$) and $B$ ($r$ × outputs), return a pair of rank `keep` whose product is as near to $AB$ as possible. The check compares it with the least error that any such pair can have.


# %% tags=["exercise"]
def shrink(a, b, keep):
    raise NotImplementedError


@nb.checker
def check_shrink(answer):
    a, b = torch.randn(20, 8, generator=generator(0)), torch.randn(8, 12, generator=generator(1))
    small_a, small_b = answer(a, b, 6)
    assert small_a.shape == (20, 6)
    assert torch.isclose(
        (small_a @ small_b - a @ b).norm(), torch.linalg.svdvals(a @ b)[6:].norm(), rtol=1e-3
    )


check_shrink(shrink)


# %% tags=["solution"]
def shrink(a, b, keep):
    u, s, vh = torch.linalg.svd(a @ b, full_matrices=False)
    return u[:, :keep] * s[:keep], vh[:keep]


check_shrink(shrink)

# %% [markdown]
# **4. Do we need to share at all? (open).** Use `shrink` to give each of eight tasks 8 ranks of its own, in the same memory as the pool, with no integration. Does that beat PCLR here, and at how many tasks does it stop? Then make integration's job harder. Give each task its own kind of picture, so that the inputs at hand no longer resemble the old ones.
