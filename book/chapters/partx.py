# ---
# jupyter:
#   iclr26:
#     basis: A reconstruction from the authors' figures and tables, second-hand summaries and public reviews. We did not see the paper's body, and no code is public.
# ---

# %% [markdown]
# # Talking about the parts of a shape
#
# *[Part-X-MLLM: Part-aware 3D Multimodal Large Language Model](https://arxiv.org/abs/2511.13647)*, by Chunshi Wang, Junliang Ye, Yunhan Yang and six others, ICLR 2026.

# %% [markdown]
# You have a 3D scan of a chair, and you say "take off the left arm". A model that answers in words cannot point at the arm. A model that answers with a new mesh may well change the legs too. What we want is something between: an answer that names a place exactly, and that a program can act on.
#
# Part-X-MLLM reads a coloured point cloud and a prompt, and writes a short **program**, in which words are mixed with boxes around parts and with commands to add, delete or modify them. It never outputs geometry. A separate engine carries the program out. Listing parts, answering questions and editing all become one job, which is to predict the next token.
#
# We build the language, the encoders and both stages of training, and teach a small model all eleven of the paper's tasks on generated furniture. Then we let it edit, and show it two real tables.

# %% tags=["parameters"]
import os

scale = os.environ.get("ICLR26_SCALE", "book")  # smoke, book or full
seed = 0
device = "auto"
dataset = ""  # "builtin" to download no data, your own cloud, or a folder of shapes with parts
model = ""  # your own language model, as the decoder: a folder or a Hugging Face id

# %% tags=["setup"]
import copy
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.collections import LineCollection, PolyCollection
from scipy.spatial.transform import Rotation
from sklearn.metrics import adjusted_rand_score

import iclr26lib.notebook as nb
import iclr26lib.papers.partx as px
from iclr26lib import stats
from iclr26lib.conventions import progress_bar, seeded
from iclr26lib.data.clouds import shapenet_tables
from iclr26lib.data.furniture import GROUPS, HELD_OUT, STYLES
from iclr26lib.models.language import load_model
from iclr26lib.models.text_models import embed, load
from iclr26lib.papers.partx.backends import paint_in
from iclr26lib.papers.partx.grammar import Constraint

run = nb.setup(scale, seed, device, dataset=dataset, model=model)

# %%
size = run.sizes(  # (smoke, book, full)
    shapes=(26, 3000, 8000),
    tests=(26, 130, 390),
    points=(32, 192, 512),  # that the structure encoder reads
    tokens=(4, 16, 32),  # from each encoder
    width=(16, 64, 128),
    pre_steps=(2, 600, 1500),
    steps=(2, 1500, 3000),
    arm_steps=(1, 300, 500),  # of each ablation
    seeds=(2, 3, 3),
    more_arms=(True, False, True),
    reply=(10, 128, 128),  # tokens
    # The rest are pretrained. With None, a tiny random model stands in.
    sentences=(None, *["sentence-transformers/all-MiniLM-L6-v2"] * 2),
    model=(None, *["HuggingFaceTB/SmolLM2-135M-Instruct"] * 2),
    lm_steps=(1, 12, 600),
    lm_tests=(2, 4, 100),
    lm_batch=(2, 2, 16),
    dataset=("builtin", "shapenetpart_sample", "shapenetpart_sample"),
)
seeds, dataset, name = run.seeds(size.seeds), dataset or size.dataset, model or size.model
own = (
    px.read_shapes(dataset)
    if Path(dataset).expanduser().is_dir() and dataset not in ("builtin", "shapenetpart_sample")
    else []
)
if dataset in ("builtin", "shapenetpart_sample"):
    strangers = px.furniture(2, HELD_OUT, 2000) if dataset == "builtin" else shapenet_tables()
else:
    strangers = own[:2]
outside = [shape.cloud for shape in strangers] or [px.read_cloud(dataset)]
px.sample(outside, size.points)  # so that a bad cloud costs seconds
language = (
    load_model(name, dtype=torch.float32, device=run.device)
    if name
    else load(None, device=run.device)
)

_ = px.PartModel([], *language)  # and so does a decoder that is not supported

# %% [markdown]
# ## Furniture with named parts
#
# The paper's 85,771 annotated objects are not public, so we generate chairs, tables and cabinets from cuboids. Each part has a **name**, such as "front left leg", and a **description**, such as "red leg". A shape has at most three colours, and faint stripes run across its parts, so colour alone does not give the parts away. Three styles are kept out of training. They use only known parts, in combinations that the model never sees.

# %%
train = px.furniture(size.shapes, seed=seeds[0])
test = px.furniture(size.tests, seed=seeds[0] + 1)
novel = px.furniture(max(21, size.tests // 2), HELD_OUT, seed=seeds[0] + 2)
chair = px.furniture(1, ["armchair on panels"], points=1500, seed=seeds[0] + 3)[0]

# %% tags=["plot"]
CORNERS = np.array(list(product((0, 1), repeat=3)))
EDGES = [(i, j) for i in range(8) for j in range(i) if np.abs(CORNERS[i] - CORNERS[j]).sum() == 1]


def view(xyz, turn):
    """Points as (right, up, away), for a camera that is a little above the shape."""
    return xyz @ Rotation.from_euler("yx", [turn, -20], degrees=True).as_matrix().T


def draw_points(ax, xyz, rgb, title="", turn=30, dot=4):
    seen = view(xyz[:: 1 + len(xyz) // 5000], turn)
    rgb, order = np.broadcast_to(rgb, xyz.shape)[:: 1 + len(xyz) // 5000], np.argsort(-seen[:, 2])
    ax.scatter(*seen[order, :2].T, c=np.round(rgb[order] * 6) / 6, s=dot, linewidths=0)
    ax.set(xlim=(-1.4, 1.4), ylim=(-1.4, 1.4), aspect="equal")
    ax.set_title(title, fontsize=9)
    ax.axis("off")


def draw_boxes(ax, boxes, colour=nb.METHOD, turn=30, width=1.0, bins=128):
    for box in boxes:
        corners = view(px.dequantise(np.where(CORNERS, box.high, box.low), bins), turn)[:, :2]
        ax.add_collection(LineCollection(corners[np.array(EDGES)], colors=colour, linewidths=width))


# %% tags=["plot"]
fig, axes = nb.figure(4, 2, height=3.9)
gallery = [
    "chair on legs",
    "armchair on panels",
    "table on a column",
    "shelved cabinet",
    "stool on legs",
    *HELD_OUT,
]
for ax, style, shape in zip(axes.flat, gallery, px.furniture(8, gallery, 1200), strict=True):
    draw_points(
        ax, shape.cloud.unit(), shape.cloud.rgb, style + "\n(held out)" * (style in HELD_OUT)
    )
nb.show(fig, "Eight pieces of generated furniture, as coloured point clouds.")

# %% [markdown]
# ## A box is eight tokens
#
# Centre the shape, and scale its longest side to run from −1 to 1. Cut that range into $K = 128$ bins:
#
# $$q(x) = \operatorname{round}\left(\frac{x + 1}{2}\,(K - 1)\right).$$
#
# So −1 is bin 0, 1 is bin 127, and 0.5 is bin 95. Each bin is a new token in the language model's vocabulary. A part is the smallest upright box around it, written as an opening tag, the three bins of its low corner, the three of its high corner, and a closing tag. How many bins do we need?

# %% tags=["plot"]
fig, axes = nb.figure(4, height=2.1)
for ax, bins in zip(axes, (4, 8, 16, 128), strict=True):
    q = px.quantise(chair.cloud.unit(), bins)
    draw_points(ax, chair.cloud.unit(), 0.8, f"{bins} bins", dot=2)
    draw_boxes(
        ax,
        [px.Box.around(q[chair.part == i]) for i in range(len(chair.names))],
        bins=bins,
        width=0.8,
    )
nb.show(fig, "A chair's part boxes, rounded to 4, 8, 16 and 128 bins.")

# %% [markdown]
# With few bins, thin parts collapse into planes. At 128 the error is under half a percent of the shape's size, and a part still costs only eight tokens.
#
# Six more tags mark edits, which makes 136 new tokens in all. A program is either words and boxes in any order, or a list of edits:
#
# ```text
# program := (text | box)+  |  edit+
# box     := <boxs> C C C C C C <boxe>
# edit    := <dels> box+ <dele>  |  <mods> box+ text <mode>  |  <adds> box+ text <adde>
# ```
#
# Nothing here is nested without limit, so a finite automaton can check it. The parser follows that automaton, and points at the first token that does not fit.

# %%
text = "<mods><boxs><box-20><box-60><box-20><box-107><box-70><box-107><boxe> blue seat <mode>"
assert str(px.parse(text)) == text and px.parse(text).edits[0].text == "blue seat"
try:
    px.parse(text.replace("<box-70>", "<box-7>"))
except px.ProgramError as error:
    nb.say(str(error).splitlines()[0] + ".")

# %% [markdown]
# The same automaton **constrains decoding**. Before each token we mask out those that the grammar forbids, those that would turn a box inside out, and those after which the program could not be finished in the tokens that are left. `owed` holds the fewest tokens that finish a program after each move. Even random logits then give a program that parses.

# %%
nb.show_source(Constraint.allowed)

# %% [markdown]
# With one language for everything, the paper's eleven tasks are just eleven kinds of prompt and answer. Here they are for one shape, with each box shortened to its six numbers. For the last, we take a part out of the cloud first. Otherwise adding it would be no different from finding it.


# %% tags=["report"]
def brief(program, most=200):
    """A program as text, with each box as six numbers in brackets."""
    text = str(program).replace("<boxs><box-", " [").replace("><boxe>", "] ").replace("><box-", " ")
    text = " ".join(text.split())
    return text if len(text) <= most else text[:most].rpartition("[")[0] + "…"


# Colours are the slowest thing to learn, so each shape has five boxes to describe.
examples = px.make_examples(train, [*range(11), 6, 6, 6, 6], seed=seeds[0])
shown = px.make_examples([chair], adding=1, seed=1)[0].tasks
rows = {
    px.TYPES[t.type][0]: {"Prompt": brief(t.prompt), "Answer": brief(t.answer, 70)} for t in shown
}
nb.table(pd.DataFrame(rows).T.rename_axis("Task"))

# %% [markdown]
# ## Two encoders, and two stages
#
# A cloud has too many points to give each a token. So an encoder picks a few **queries** by *farthest-point sampling*: each new one is the point furthest from all those chosen so far. Every point is embedded with sines and cosines of its position, and each query gathers what it needs from the whole cloud by attention.
#
# There are two such encoders. The **structure** encoder reads positions and surface normals. The **semantic** encoder reads positions and colours, from fewer points. The decoder sees the tokens of both, and then the prompt.

# %%
nb.show_source(px.PointEncoder.forward)

# %% tags=["plot"]
points = px.sample([chair.cloud], size.points)[0].numpy()
fig, axes = nb.figure(3, height=2.5)
draw_points(axes[0], chair.cloud.unit(), chair.cloud.rgb, "the cloud")
draw_points(
    axes[1], points[:, :3], 0.85 * np.abs(points[:, 3:6]), "structure: coloured by normal", dot=12
)
half = points[: size.points // 2]
draw_points(axes[2], half[:, :3], (half[:, 6:] + 2) / 4, "semantic: its own colours", dot=12)
for ax in axes[1:]:
    ax.scatter(
        *view(points[: size.tokens, :3], 30)[:, :2].T, s=55, facecolors="none", edgecolors="black"
    )
nb.show(fig, "A chair, and the points that each encoder reads. The queries are circled.")

# %% [markdown]
# The circles are the queries. Farthest-point sampling finds the corners first, which is just what a box needs.
#
# **Stage 1** pretrains the structure encoder alone. A light decoder learns to list boxes from its tokens, with no words and no colour. Then that decoder is thrown away, and the encoder is frozen. **Stage 2** trains the semantic encoder and the real decoder on all eleven tasks. Both stages minimise the cross-entropy of the answer's tokens, $-\sum_t \log p(y_t \mid y_{<t}, \text{cloud}, \text{prompt})$.
#
# Our decoder is a three-layer Llama that starts from nothing. We pack several of a shape's tasks into one row, behind a single copy of its tokens, and mask the attention so that no task can see another.


# %%
def phase(steps, seed, progress=False):
    return px.Phase(steps, 4e-3, 16, seed, progress, muon=0.02)


def new_structure(seed):
    with seeded(seed):
        return px.PointEncoder("structure", size.points, size.tokens, size.width).to(run.device)


def assemble(encoders, blocks, seed, texts=examples[:100]):
    lm, tokenizer = px.small_decoder(texts, blocks, size.width, seed)
    with seeded(seed):
        return px.PartModel(encoders, lm.to(run.device), tokenizer)


@nb.stage
def stage_one():
    structure = new_structure(seeds[0])
    px.pretrain(structure, train, phase(size.pre_steps, seeds[0], run.progress), blur=1)
    return structure.state_dict()


structure = new_structure(seeds[0]).requires_grad_(False)
structure.load_state_dict(stage_one())


@nb.stage
def stage_two():
    trained = assemble([structure, px.semantic_encoder(structure, seeds[0])], 3, seeds[0])
    px.tune(trained, examples, phase(size.steps, seeds[0], run.progress), train_words=True, blur=1)
    return trained.state_dict()


mllm = assemble([structure, px.semantic_encoder(structure)], 3, seeds[0])
_ = mllm.load_state_dict(stage_two())


def answers(one, clouds, prompts, **options):
    return px.ask_many(one, clouds, prompts, max_new_tokens=size.reply, close_early=True, **options)


# %% [markdown]
# Here is what it writes for a chair that it has never seen, when it is asked to "describe the parts". Step through the program, and turn the cloud. Does each box hold the part that its words name?

# %% tags=["plot"]
PROMPTS = ["describe the parts", "name the parts"]
described, named = answers(mllm, [chair.cloud], [PROMPTS])[0]
listing = described.parts[:7] or [(px.part_boxes(chair)[0], "(it listed no part)")]


def draw_program(line, turn):
    fig, (left, right) = nb.figure(2, height=3, width_ratios=(2, 3))
    draw_points(left, chair.cloud.unit()[:900], chair.cloud.rgb[:900], turn=turn, dot=6)
    draw_boxes(left, [listing[line - 1][0]], "black", turn, 1.5)
    for i, part in enumerate(listing, 1):
        style = {"color": "black", "weight": "bold"} if i == line else {"color": nb.GREY}
        right.text(
            0,
            -i,
            brief(px.Program(part))[:44],
            family="monospace",
            fontsize=9.5,
            parse_math=False,
            **style,
        )
    right.set(ylim=(-8, 0.5))
    right.axis("off")
    return fig


nb.explore(
    draw_program,
    "A chair's cloud beside the program that lists its parts, with one line's box drawn on it.",
    line=nb.slider("Line of the program", range(1, len(listing) + 1)),
    turn=nb.play("Turn, in degrees", range(30, 390, 90)),
)

# %% [markdown]
# The boxes and the kinds of part are right. The colours mostly are not: they belong to this chair, but the model has not learned to match them to parts within a listing. We measure both next.

# %% [markdown]
# ## Can a language model list parts?
#
# We score a list of boxes by **IoU**, the volume that a predicted and a true box share over the volume of their union. It is harsh on thin parts: a leg that is 12 bins wide, and off by one bin on each of two axes, scores 0.72. The paper reports three measures, whose definitions we have had to guess. In our *box IoU* each true part chooses its best box, so extra boxes cost nothing. *Voxel recall* is the share of the part's surface cells that lie in that box, and *voxel IoU* also counts the other parts' cells in it. We add **matched IoU**, which pairs boxes one to one, and counts a surplus box as a miss.
#
# There are three rivals. *Clustering* runs k-means on positions and normals, and is told the number of parts. *Nearest shape* copies the true boxes of the most similar training shape, which is a strong rival on generated data. The third is our own model shown *another shape's cloud*, which measures how far it could get on habit alone.


# %%
@nb.stage
def listings():
    shapes = test + novel
    clouds = [shape.cloud for shape in shapes]
    ours = [
        program.boxes for (program,) in answers(mllm, clouds, [["list the parts"]] * len(clouds))
    ]
    found = {"Part-X-MLLM": ours, "nearest shape": px.nearest_shape(clouds, train)}
    found["clustering"] = [px.clustered(shape.cloud, len(shape.names)) for shape in shapes]
    found["another cloud"] = [ours[i] for i in np.random.default_rng(0).permutation(len(ours))]
    styles = [STYLES[i % len(STYLES)] for i in range(len(test))]
    kinds = [
        "cabinets" if "cabinet" in s else "tables" if "table" in s else "seats" for s in styles
    ]
    return pd.DataFrame(
        {"arm": arm, "kind": kind} | px.listing_scores(boxes, shape)
        for arm, lists in found.items()
        for boxes, shape, kind in zip(
            lists, shapes, kinds + ["held-out styles"] * len(novel), strict=True
        )
    )


listed = listings()
seen = listed.kind != "held-out styles"

# %% tags=["plot"]
COLOURS = dict(zip(listed.arm.unique(), [nb.METHOD, nb.BLUE, nb.GREEN, nb.GREY], strict=True))
means = listed.groupby(["arm", "kind"], sort=False)["matched IoU"].mean()
fig, ax = nb.figure(height=2.7)
for i, (arm, colour) in enumerate(COLOURS.items()):
    ax.bar(np.arange(4) + 0.2 * i - 0.3, means[arm], 0.19, color=colour, label=arm)
ax.set_xticks(range(4), means["clustering"].index)
ax.set(ylabel="matched IoU", ylim=(0, 1))
fig.legend(loc="outside upper center", ncols=4)
nb.show(fig, "The matched IoU of four ways to list parts, by kind of furniture.")
nb.table(
    listed[seen]
    .drop(columns="kind")
    .groupby("arm", sort=False)
    .mean()
    .rename_axis("On known styles"),
    ".2f",
)


# %% tags=["report"]
def listing_lead(other, rows):
    scores = {arm: part["matched IoU"].to_numpy() for arm, part in listed[rows].groupby("arm")}
    return stats.bootstrap(scores["Part-X-MLLM"] - scores[other], over="shapes")


nb.claim(
    "lists-parts",
    "A language model lists a new shape's parts better than its rivals do.",
    listing_lead("nearest shape", seen),
    metric="its lead in matched IoU over the best of them, the nearest shape,",
    above=0,
    spec=".2f",
    paper=nb.Reported("a box IoU of 42.55 against 39.78", "UniPart-Bench, against OmniPart", True),
    assumes="holds",
)
nb.claim(
    "new-styles",
    "It does so for known parts in a new combination too.",
    listing_lead("nearest shape", ~seen),
    metric="its lead on the held-out styles",
    assumes="holds",
    above=0,
    spec=".2f",
    origin="ours",
)

# %% [markdown]
# Spelling out six numbers a part works. The model beats a lookup among thousands of similar shapes, and with the wrong cloud it collapses, so it is really reading the points. It loses something on the held-out styles, but a lookup loses about as much, since it can only repeat a set of parts that it has seen.
#
# Now all eleven tasks. An answer's boxes are scored by matched IoU, and its words must be exactly right. Reviewers of the paper noted that its test shares its templates with training. So we ask everything twice, the second time in a wording that the model has never met, such as "take the arm away".


# %%
@nb.stage
def by_task(unseen):
    rows = []
    for types, adding in ((range(10), 0), ([10], 1)):  # adding needs a cloud with a part missing
        cases = px.make_examples(test, types, adding, unseen, seeds[0])
        prompts = [[task.prompt for task in case.tasks] for case in cases]
        for case, programs in zip(
            cases, answers(mllm, [case.cloud for case in cases], prompts), strict=True
        ):
            for (kind, _, truth), program in zip(case.tasks, programs, strict=True):
                verbs = [[edit.verb for edit in one.edits] for one in (program, truth)]
                boxes = (
                    px.matched_iou(program.boxes, truth.boxes) * (verbs[0] == verbs[1])
                    if truth.boxes
                    else np.nan
                )
                rows.append(
                    {
                        "type": kind,
                        "boxes": boxes,
                        "words": program.text == truth.text if truth.text else np.nan,
                    }
                )
    return pd.DataFrame(rows).astype(float)


tasks = {
    wording: by_task(unseen)
    for wording, unseen in [("a known wording", False), ("a new wording", True)]
}

# %% tags=["plot"]
fig, axes = nb.figure(2, height=3.4, sharey=True)
for ax, column, label in zip(
    axes,
    ("boxes", "words"),
    ("matched IoU of the boxes", "share with every word right"),
    strict=True,
):
    for offset, colour, (wording, rows) in zip(
        (-0.2, 0.2), (nb.METHOD, nb.GREY), tasks.items(), strict=True
    ):
        mean = rows.groupby("type")[column].mean()
        ax.barh(mean.index + offset, mean, 0.38, color=colour, label=wording)
    for kind in mean.index[mean.isna()]:
        ax.text(0.01, kind, f"(no {column} in the answer)", va="center", fontsize=8, color=nb.GREY)
    ax.set(xlabel=label, xlim=(0, 1), ylim=(10.6, -0.6))
axes[0].set_yticks(range(11), [kind[0] for kind in px.TYPES])
fig.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
nb.show(fig, "The model's score on each of the eleven tasks, with known and new wordings.")

# %% [markdown]
# One small decoder serves all eleven. The weakest are those that need a colour: it has to find the right place among the semantic tokens, and a whole listing counts as wrong if one colour is. The reviewers had a point. Some tasks survive a new wording, and others fall far, because a decoder that has met only two wordings has no idea what the words mean. A pretrained language model should do better there, though we have not trained one for long enough to see.

# %% [markdown]
# ## Do the two encoders and the pretraining matter?
#
# We repeat stage 2, shorter and with a two-layer decoder, on three tasks: listing, finding by description and describing a box. The **single encoder** reads geometry and colour together. It has as many blocks and tokens as the pair, and is free to learn. It starts from the same pretrained weights, with those for colour at zero. The arm with **no pretraining** has both encoders, which learn from nothing during stage 2.

# %%
few_tasks = px.make_examples(train[: size.shapes // 3], [0, 4, 6, 6, 6, 6], seed=seeds[0])
few_tests = px.make_examples(test, [0, 6, 6, 6], seed=seeds[0])
ARMS = ["two encoders", "a single encoder", "no pretraining"]
ARMS += ["no pretraining, longer", "random and frozen", "no colour"] * size.more_arms


def ablation(arm, seed):
    first = (
        new_structure(seed) if arm.startswith(("no pre", "random")) else copy.deepcopy(structure)
    )
    first.requires_grad_(arm.startswith("no pre"))
    encoders = [first, px.semantic_encoder(first, seed)][: 1 if arm == "no colour" else 2]
    one = assemble([px.single_encoder(first, seed)] if "single" in arm else encoders, 2, seed)
    steps = size.arm_steps + size.pre_steps * ("longer" in arm)  # as many as both stages together
    px.tune(one, few_tasks, phase(steps, seed), train_words=True, blur=1)
    said = answers(
        one, [c.cloud for c in few_tests], [[t.prompt for t in c.tasks] for c in few_tests]
    )
    pairs = [
        list(zip(row, [t.answer for t in c.tasks], strict=True))
        for row, c in zip(said, few_tests, strict=True)
    ]
    return {
        "matched IoU of a listing": np.mean(
            [px.matched_iou(row[0][0].boxes, row[0][1].boxes) for row in pairs]
        ),
        "a box's colour is right": np.mean(
            [paint_in(a.text) == paint_in(b.text) for row in pairs for a, b in row[1:]]
        ),
    }


# %%
@nb.stage
def repeated(arm):
    return [ablation(arm, s) for s in seeds]


repeats = {arm: repeated(arm) for arm in progress_bar(ARMS, "Ablations", run.progress)}
ablated = pd.concat({arm: pd.DataFrame(rows) for arm, rows in repeats.items()}).sort_index()

# %% tags=["plot"]
fig, axes = nb.figure(2, height=1.1 + 0.35 * len(ARMS), sharey=True)
for ax, column in zip(axes, ablated, strict=True):
    for i, arm in enumerate(ARMS):
        ax.plot(
            ablated.loc[arm][column],
            [i] * len(seeds),
            "o",
            color=nb.BLUE if i else nb.METHOD,
            alpha=0.6,
        )
    ax.set(xlabel=column, xlim=(0, 1), ylim=(len(ARMS) - 0.5, -0.5))
axes[0].set_yticks(range(len(ARMS)), ARMS)
nb.show(fig, "Listing and colour accuracy for each kind of encoder, with a dot for each seed.")

# %% tags=["report"]
for key, text, other, paper in [
    (
        "two-encoders",
        "Two encoders list parts better than one.",
        "a single encoder",
        nb.Reported("an IoU of 75.53 against 68.47", "box listing", True),
    ),
    ("pretraining-helps", "Box pretraining helps, for the same stage 2.", "no pretraining", None),
]:
    gaps = (ablated.loc["two encoders"] - ablated.loc[other]).iloc[:, 0]
    nb.claim(
        key,
        text,
        stats.t_interval(gaps),
        metric="the lead in matched IoU",
        above=0,
        spec=".3f",
        paper=paper,
        origin="paper" if paper else "ours",
        assumes="unclear",
    )

# %% [markdown]
# The arms are hard to tell apart. The paper's second encoder gains seven points of IoU, and our intervals leave room for a gain of about that size, or for none. Our stage 1 sees only a few thousand shapes, of the same kind as stage 2, so it has little that is new to teach. These runs are also short, and measure how quickly each design learns, not where it would end. A fair start matters a great deal here. On other seeds, a single encoder that began with large random weights for colour, which scrambled its pretraining, lost by about nine points.

# %% [markdown]
# ## Running a program
#
# An engine needs three methods: `add`, `delete` and `modify`. The paper's are large generative models. We have two very simple ones, which understand a box and the name of a colour. One works on points, and the other on voxels. The model knows of neither. Choose a request, and then swap the engine: does the program change? The last request starts from nothing, and *generates* a shape from the listing alone.

# %%
nb.show_source(px.run)


# %% tags=["plot"]
def draw_voxels(ax, grid, title):
    faces, colours, side = [], [], len(grid.filled)
    for axis, end, light in ((0, 1, 0.7), (1, 1, 1.0), (2, 0, 0.85)):  # the faces in view
        cells = np.argwhere(grid.filled)
        faces.append(
            view(
                (cells[:, None] + CORNERS[CORNERS[:, axis] == end][[0, 1, 3, 2]]) * 2 / side - 1, 30
            )
        )
        colours.append(light * np.round(grid.rgb[tuple(cells.T)] * 6) / 6)
    faces, colours = np.concatenate(faces), np.concatenate(colours)
    order = np.argsort(-faces[..., 2].mean(1))
    draw_points(ax, np.zeros((0, 3)), 0, title)
    ax.add_collection(
        PolyCollection(
            faces[order, :, :2], facecolors=colours[order], linewidths=0, antialiased=False
        )
    )


# %% tags=["plot"]
dense = px.furniture(1, ["armchair on panels"], points=12_000, seed=seeds[0] + 3)[0]
colour = next(
    c for c in ("blue", "green") if c not in dense.descriptions[dense.names.index("back")]
)
REQUESTS = dict.fromkeys(
    ["remove the left arm", "remove the panel", f"paint the back {colour}"], dense.cloud
)
REQUESTS |= {
    "add a red right arm": dense.without(dense.names.index("right arm")).cloud,
    PROMPTS[0]: dense.cloud,
}
written = dict(
    zip(REQUESTS, answers(mllm, [*REQUESTS.values()], [[r] for r in REQUESTS]), strict=True)
)


def draw_edit(request, engine):
    (program,), cloud = written[request], REQUESTS[request]
    before, after = engine(cloud), engine(None if request in PROMPTS else cloud)
    if program.boxes and all(e.verb != "modify" or paint_in(e.text) for e in program.edits):
        px.run(program, after, margin=3)
    fig, axes = nb.figure(2, height=2.8)
    for ax, state, title in zip(
        axes, (before, after), ("before, with the program's boxes", "after"), strict=True
    ):
        if engine is px.Voxels:
            draw_voxels(ax, state, title)
        else:
            kept = (state.source % 5 == 0) | (state.source < 0)
            draw_points(ax, ((state.xyz - state.centre) / state.half)[kept], state.rgb[kept], title)
    draw_boxes(axes[0], program.boxes, "black")
    return fig, f"The model wrote: {brief(program)}"


nb.explore(
    draw_edit,
    "A chair before and after the model's program is run by one of two engines.",
    request=nb.choice("Request", list(REQUESTS)),
    engine=nb.choice("Engine", {"points": px.Points, "voxels": px.Voxels}),
)

# %% [markdown]
# The program is the same, and nothing beyond its boxes and a small margin is touched. That does not quite make an edit local to a *part*, since boxes touch their neighbours. And a part's points lie on the very faces of its box, so a box that is one bin short leaves a whole face behind. The engine therefore widens each box by a margin. We ask the model to delete a part from each test shape, and count the points that go.


# %%
@nb.stage
def deletions():
    cases, rows = px.make_examples(test, [8], seed=seeds[0]), []
    said = answers(mllm, [case.cloud for case in cases], [[case.tasks[0].prompt] for case in cases])
    for shape, case, (program,) in zip(test, cases, said, strict=True):
        truth = case.tasks[0].answer
        meant = np.array([box in truth.boxes for box in px.part_boxes(shape)])[shape.part]
        for (arm, one), margin in product(
            {"the model": program, "true boxes": truth}.items(), range(7)
        ):
            gone = np.zeros_like(meant)
            if one.edits and all(edit.verb == "delete" for edit in one.edits):
                gone = ~np.isin(
                    np.arange(len(meant)), px.run(one, px.Points(shape.cloud), margin).source
                )
            rows.append(
                {
                    "arm": arm,
                    "margin": margin,
                    "removed": gone[meant].mean(),
                    "kept": 1 - gone[~meant].mean(),
                }
            )
    return pd.DataFrame(rows)


deleted = deletions()

# %% tags=["plot"]
fig, axes = nb.figure(2, height=2.6, sharey=True)
curves = deleted.groupby(["arm", "margin"]).mean()
for ax, column, title in zip(
    axes, curves, ("of the part, removed", "of the rest, kept"), strict=True
):
    for arm, colour in {"the model": nb.METHOD, "true boxes": "black"}.items():
        ax.plot(curves.loc[arm][column], "o-", color=colour, label=arm, markersize=3)
    ax.set(xlabel="margin, in bins", title=title, ylim=(0, 1.03))
axes[0].set_ylabel("share of points")
axes[1].legend(loc="lower left")
nb.show(fig, "How much of a deleted part goes, and how much of the rest stays, against the margin.")

# %% tags=["report"]
at_three = deleted[(deleted.arm == "the model") & (deleted.margin == 3)]
nb.claim(
    "edits-are-local",
    "An edit removes the named part and spares the rest: at least four fifths of each, as our bar.",
    stats.bootstrap(np.minimum(at_three.removed, at_three.kept), over="shapes"),
    metric="the lesser of the two shares, at a margin of 3,",
    above=0.8,
    assumes="holds",
    spec=".0%",
)

# %% [markdown]
# With no margin, a good part of the surface survives. Two or three bins cure that. The model then does about as well as the true boxes, and neither keeps all of the rest: a box takes with it whatever touches the part. That limit belongs to the language, and no amount of training would remove it.

# %% [markdown]
# ## A dial for granularity
#
# Is a chair's base one part or four? The paper lets the user choose afterwards, with no retraining. It embeds each listed part's text, clusters the vectors, and draws one box around each cluster. We use MiniLM's sentence vectors on the names. Raise the threshold. Which parts join first?


# %%
@nb.stage
def named_parts():
    shapes, encoder = (
        [px.furniture(1, ["armchair on legs"], 1200, seeds[0])[0], *test],
        load(size.sentences, "encoder", run.device),
    )
    said = answers(mllm, [shape.cloud for shape in shapes], [PROMPTS[1:]] * len(shapes))
    texts = sorted({text or "part" for (one,) in said for _, text in one.parts} | {"part"})
    return [str(one) for (one,) in said], dict(zip(texts, embed(*encoder, texts), strict=True))


programs, vectors = named_parts()
programs, armchair = (
    [*map(px.parse, programs)],
    px.furniture(1, ["armchair on legs"], 1200, seeds[0])[0],
)
THRESHOLDS = [0, 0.04, 0.1, 0.4, 0.5, 0.6, 0.7, 0.8]


def grouped(program, threshold):
    found = [vectors[text or "part"] for _, text in program.parts]
    return px.clusters(torch.stack(found), threshold) if found else []


def agreement(program, shape, threshold):
    """With the true coarse parts, in which all that holds the shape up is one base."""
    nearest = px.iou([box for box, _ in program.parts], px.part_boxes(shape)).argmax(1)
    kinds = [shape.names[i].split()[-1] for i in nearest]
    return adjusted_rand_score(
        [GROUPS.get(kind, kind) for kind in kinds], grouped(program, threshold)
    )


agreed = np.array(
    [[agreement(p, s, t) for t in THRESHOLDS] for p, s in zip(programs[1:], test, strict=True)]
)


# %% tags=["plot"]
def draw_level(threshold):
    parts = px.merge(programs[0].parts, grouped(programs[0], threshold))
    fig, (left, right) = nb.figure(2, height=2.8)
    draw_points(
        left, armchair.cloud.unit(), 0.8, f"{len(parts)} part" + "s" * (len(parts) != 1), dot=2
    )
    for (box, _), colour in zip(parts, [nb.METHOD, *nb.RIVALS, "black"] * 20, strict=False):
        draw_boxes(left, [box], colour, width=1.3)
    right.plot(THRESHOLDS, agreed.mean(0), "o-", color=nb.METHOD, markersize=3)
    right.axvline(threshold, color="black", linestyle=":")
    right.set(
        xlabel="threshold, as a cosine distance",
        ylabel="agreement with the true\ncoarse parts, over all shapes",
        ylim=(-0.05, 1.05),
    )
    return fig, "The parts: " + "; ".join(text for _, text in parts) + "."


nb.explore(
    draw_level,
    "An armchair's boxes, merged at one threshold.",
    threshold=nb.slider("Threshold", THRESHOLDS),
)

# %% tags=["report"]
nb.claim(
    "granularity",
    "Clustering the parts' texts merges them into coarse parts that are nearer to the truth than to chance.",
    stats.bootstrap(agreed[:, THRESHOLDS.index(0.4)], over="shapes"),
    metric="the adjusted Rand index, at a threshold of 0.4,",
    assumes="holds",
    above=0.5,
    spec=".2f",
)

# %% [markdown]
# The legs join almost at once, because their names are nearly the same. The model has missed this chair's low arms, and no threshold can bring back a part that was never listed. The curve is the adjusted Rand index, which is 0 for a chance grouping and 1 for the true one. In that, a shape's legs, panels, or column and foot are one base, and its arms are one part. Further on, the dial follows the words and not the chair: parts are joined because their names are alike, whether or not they touch.

# %% [markdown]
# ## Real shapes, and a real language model
#
# Our model has only ever seen cuboids. Here it meets two real tables from ShapeNetPart, which have no colour.

# %% tags=["plot"]
fig, axes = nb.figure(2 * len(outside), height=2.3)
for i, (cloud, (program,)) in enumerate(
    zip(outside, answers(mllm, outside, [PROMPTS[1:]] * len(outside)), strict=True)
):
    truth = px.part_boxes(strangers[i]) if strangers else []
    draw_points(axes[2 * i], cloud.unit(), 0.7, "the true parts" if truth else "the cloud", dot=2)
    draw_boxes(axes[2 * i], truth, "black")
    draw_points(axes[2 * i + 1], cloud.unit(), 0.7, "the model's", dot=2)
    draw_boxes(axes[2 * i + 1], program.boxes)
    best = px.iou(program.boxes, truth).max(0, initial=0)
    scores = "".join(
        f" Its best box for the {n} has an IoU of {x:.2f}."
        for n, x in zip(strangers[i].names[:3] if truth else (), best, strict=False)
    )
    nb.say(
        f"Shape {i + 1} of {dataset}: it lists {', '.join(text for _, text in program.parts) or 'nothing'}.{scores}"
    )
nb.show(fig, "Shapes from outside the training set, with their true boxes and the model's.")

# %% [markdown]
# On these two it does badly. Both are low coffee tables, flatter than any table in our training set, and the model answers with the nearest thing that it knows. Nothing in a program says that it is a guess. (ShapeNetPart also counts all of a table's legs as one part, so a correct list of legs would score low.) Breadth has to come from the data, which is why the paper pretrains on millions of objects.
#
# The paper's decoder is a pretrained language model, and `PartModel` takes one just as well. Its old word embeddings stay frozen, and the 136 new rows are a parameter of their own, which serves for both input and output. A CPU has time for only a few steps, far too few to learn the job. We ask both decoders to find and edit parts, with the grammar's mask and without.


# %%
@nb.stage
def with_language_model():
    with seeded(seeds[0]):
        big = px.PartModel(
            [structure, px.semantic_encoder(structure)], copy.deepcopy(language[0]), language[1]
        )
    held = min(size.lm_tests, len(own or train) // 2)
    shapes = (own or train)[: held + 4 * size.lm_steps * size.lm_batch]
    lessons = px.make_examples(shapes[held:], range(3, 11), seed=seeds[0])
    losses = px.tune(
        big,
        lessons,
        px.Phase(size.lm_steps, 3e-4, size.lm_batch, seeds[0], run.progress),
        row_tokens=64,
        blur=1,
    )
    cases, rows = px.make_examples(own[:held] or test[:held], [3, 4, 8, 9], seed=seeds[0]), {}
    asked = [case.cloud for case in cases], [[task.prompt for task in case.tasks] for case in cases]
    for label, one in {"our small decoder": mllm, name or "a tiny random model": big}.items():
        for constrained in (False, True):
            said = px.ask_many(
                one,
                *asked,
                max_new_tokens=min(40, size.reply),
                close_early=True,
                constrained=constrained,
            )
            truths = [task.answer.boxes for case in cases for task in case.tasks]
            said = [program for row in said for program in row]
            boxes = [program.boxes if program else [] for program in said]
            rows[label, "yes" if constrained else "no"] = {
                "programs that parse": f"{sum(map(bool, said))} of {len(said)}",
                "matched IoU": f"{np.mean([*map(px.matched_iou, boxes, truths)]):.2f}",
            }
    return losses, rows


# %% tags=["report"]
losses, valid = with_language_model()
nb.table(pd.DataFrame(valid).T.rename_axis(["Decoder", "Mask"]))
nb.say(
    f"In {len(losses)} steps, the second model's loss went from {losses[0]:.1f} to {losses[-3:].mean():.1f}."
)

# %% [markdown]
# A well-trained decoder hardly needs the mask. It is there so that an engine never has to handle a broken program, however bad the model or strange the prompt. It makes a program valid, and does nothing to make it right.

# %% [markdown]
# ## The verdicts

# %% tags=["report"]
nb.not_tested(
    "state-of-the-art",
    "It beats earlier 3D language models at questions about parts, and drives high-quality generation and editing.",
    "Its benchmark and weights are not public, and its engines are large generative models.",
    paper=nb.Reported(
        "an SBERT score of 78.98 against 61.30", "part questions, against PointLLM-7B", False
    ),
)
nb.scorecard()

# %% [markdown]
# ## What differs from the paper
#
# This is a reconstruction. The box tokens, the 128 bins, the two encoders and the groups of tasks are in the authors' figures. The stages, the sizes of their data and the list of tasks are second-hand. **The rounding rule, the order of boxes, the exact grammar, the mask, the wordings, the clustering and the way that the metrics match boxes are our own guesses.**
#
# - **Everything is far smaller.** The paper's encoders read 40,960 and 10,240 points, and its structure encoder starts from a pretrained 3D model. Our semantic encoder starts as a copy of the structure encoder, which helped it to learn colours. It still gets many wrong.
# - **The data is generated,** with exact normals, with points on faces that a scan would not see, and with two exact corners of every part among its points. Names come from rules, so we score words by exact match, and they are not comparable with the paper's text scores.
# - **We help the small decoder in four ways.** Its word embeddings are trained, it uses the Muon optimiser, a coordinate's target is blurred over a bin on each side, and neighbouring bins start with similar embeddings. Each task counts equally in the loss, whatever its length.
# - **Small models stand in for large ones:** our decoders for Qwen2.5-VL, and MiniLM for CLIP.
# - **Settings were chosen on other seeds,** the margin and the clustering threshold among them. We tried a few for the pair of encoders, and every arm uses those.
# - **One stage 1 serves all the seeds,** and the main model is one run, whose intervals are over shapes. The arm with no pretraining has had fewer steps in all. The `full` scale adds one with as many, a random frozen encoder, and one that is blind to colour.
# - **The `full` scale has not been run.**

# %% [markdown]
# ## Use it on your own shapes
#
# Build a `Cloud` from arrays, or read one with `read_cloud`. Up must be $y$. Any object with the three methods is an engine, so here is one that only takes notes.


# %%
class Notes(list):
    def add(self, box, text):
        self.append(f"add {text}")

    def delete(self, box):
        self.append(f"delete from {box.low} to {box.high}")

    def modify(self, box, text):
        self.append(f"change to {text}")


cloud = px.Cloud(100 * chair.cloud.xyz, chair.cloud.rgb)  # in centimetres, and without normals
((program,),) = answers(mllm, [cloud], [["remove the back"]])
nb.say(f"The engine was told: {px.run(program, Notes()) if program.boxes else 'nothing'}")

# %% [markdown]
# Your own cloud, as a PLY or NumPy file, takes the place of the two tables. A folder of shapes with named parts does too, and the pretrained decoder is then tuned on those. The rest of the chapter keeps its furniture.
#
# ```bash
# iclr26 run partx -p dataset=scan.ply
# iclr26 run partx --scale full -p dataset=my_shapes/ -p model=HuggingFaceTB/SmolLM2-360M-Instruct
# ```

# %% [markdown]
# ## Exercises
#
# **1. Overlap in bins (five minutes).** Return the IoU of two boxes. Both corners are inside a box, so one from bin 0 to bin 3 is four bins long, and one with equal corners is not empty.


# %% tags=["exercise"]
def overlap(a, b):
    raise NotImplementedError


@nb.checker
def check_overlap(answer):
    boxes = [
        px.Box((0, 0, 0), (3, 3, 3)),
        px.Box((2, 0, 0), (5, 3, 3)),
        px.Box((9, 9, 9), (9, 9, 9)),
    ]
    assert np.allclose([[answer(a, b) for b in boxes] for a in boxes], px.iou(boxes, boxes))


check_overlap(overlap)


# %% tags=["solution"]
def overlap(a, b):
    def volume(low, high):
        return np.prod(np.maximum(np.subtract(high, low) + 1, 0))

    both = volume(np.maximum(a.low, b.low), np.minimum(a.high, b.high))
    return both / (volume(a.low, a.high) + volume(b.low, b.high) - both)


check_overlap(overlap)

# %% [markdown]
# **2. Farthest points (ten minutes).** Given points of shape (n, 3), start at index 0 and return `count` indices, each of the point that is furthest from all those before it. Keep one distance for each point, so that the work is $n$ times `count`.


# %% tags=["exercise"]
def farthest(xyz, count):
    raise NotImplementedError


@nb.checker
def check_farthest(answer):
    xyz = px.sample([px.Cloud(np.random.default_rng(0).random((99, 3)))], 20)[0, :, :3].numpy()
    order = np.r_[0, np.random.default_rng(1).permutation(19) + 1]  # `sample` sorted them this way
    assert list(order[answer(xyz[order], 10)]) == list(range(10))


check_farthest(farthest)


# %% tags=["solution"]
def farthest(xyz, count):
    chosen, nearest = [0], np.full(len(xyz), np.inf)
    while len(chosen) < count:
        nearest = np.minimum(nearest, np.linalg.norm(xyz - xyz[chosen[-1]], axis=1))
        chosen.append(nearest.argmax())
    return chosen


check_farthest(farthest)

# %% [markdown]
# **3. A new command for free (ten minutes).** The language has no "move", but programs compose. Return a `Program` that deletes what is in `box`, and adds `text` at a place `shift` bins away. An edit is `px.Edit(verb, boxes, text)`, and a box is `px.Box(low, high)`.


# %% tags=["exercise"]
def move(box, text, shift):
    raise NotImplementedError


@nb.checker
def check_move(answer):
    box, moved = px.Box((8, 8, 8), (15, 15, 15)), px.Box((12, 8, 8), (19, 15, 15))
    start, goal = (px.run(px.Program((one, "red seat")), px.Voxels()) for one in (box, moved))
    end = px.run(answer(box, "red seat", (4, 0, 0)), start)
    assert (end.filled == goal.filled).all() and (end.rgb == goal.rgb)[goal.filled].all()


check_move(move)


# %% tags=["solution"]
def move(box, text, shift):
    there = px.Box(np.add(box.low, shift), np.add(box.high, shift))
    return px.Program((px.Edit("delete", [box]), px.Edit("add", [there], text)))  # in this order


check_move(move)

# %% [markdown]
# **4. Boxes that lean (open).** Turn each training shape about its upright axis by a random angle. What happens to the true boxes, and to how local an edit can be, even with perfect ones? Add an angle token to the grammar. How many more states does the automaton need?
