# ---
# jupyter:
#   iclr26:
#     basis: The abstract, public reviews and second-hand summaries for the protocol, and each compared method's own released code. We could not read the authors' code.
# ---

# %% [markdown]
# # A fair test of dataset distillation
#
# *[Rectified Decoupled Dataset Distillation: A Closer Look for Fair and Comprehensive Evaluation](https://arxiv.org/abs/2509.19743)*, by Xinhao Zhong, Shuoyang Sun, Xulin Gu, Chenyang Zhu, Bin Chen and Yaowei Wang, ICLR 2026.

# %% [markdown]
# *Dataset distillation* tries to squeeze a large training set into a handful of images, so that a network trained on the handful does nearly as well. On ImageNet, with ten images a class, the published accuracy rose from 21% to 49% over a short run of papers. That looks like fast progress in making images.
#
# But each paper also chose how to *train on* its images: how long, in what batches, with which augmentation and labels. This paper, known as RD³, holds those choices fixed and measures again. The gap between the best and the worst method shrinks from 27 points to 7. Most of the progress had been in the test.
#
# We will build six of the methods, watch the same thing happen on CIFAR-10, and then find out which settings are responsible. The lesson travels well beyond distillation.

# %% tags=["parameters"]
import os

scale = os.environ.get("ICLR26_SCALE", "book")  # smoke, book or full
seed = 0
device = "auto"
dataset = ""  # cifar10_subset, cifar10, builtin, or your own images, with a folder for each class
distilled = ""  # a set of your own for the leaderboard: such a folder, or an .npz file
ipc = 0  # images for each class; 0 leaves it to the scale

# %% tags=["setup"]
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator
from sklearn.cluster import KMeans
from torch.nn.functional import adaptive_avg_pool2d

import iclr26lib.notebook as nb
import iclr26lib.papers.rd3 as rd3
from iclr26lib import stats
from iclr26lib.conventions import progress_bar
from iclr26lib.data.image_sets import load_objects
from iclr26lib.data.images import read_image_set
from iclr26lib.models.augment import crop
from iclr26lib.models.classifying import accuracy, fit_classifier, predict
from iclr26lib.models.convnets import small_convnet, small_resnet
from iclr26lib.papers.rd3.synthesis import Matcher, perturbed

run = nb.setup(scale, seed, device, dataset=dataset, distilled=distilled, ipc=ipc or "")

# %%
size = run.sizes(  # (smoke, book, full)
    seeds=(2, 4, 4),
    side=(16, 16, 32),
    images=(20, 5000, 5000),  # the most real ones of a class
    ipc=(2, 10, 10),
    teacher=(
        partial(small_convnet, width=4, side=16),
        partial(small_convnet, side=16),
        partial(small_resnet, width=64, depths=(2, 2, 2, 2), shrink=1),  # ResNet-18
    ),
    other=(
        partial(small_resnet, width=4),
        partial(small_resnet, width=16),
        partial(small_convnet, width=64, side=32),
    ),
    teacher_steps=(5, 1500, 6000),
    synthesis=(2, 200, 500),  # steps; twice that for G-VBSM, whose own script runs longest
    epochs=(0.005, 0.5, 1),  # factors on each protocol's epochs,
    batch=(2, 0.4, 1),  # on its batch for each hundred images,
    lr=(3, 3, 1),  # and on its learning rate
    dataset=("builtin", "cifar10_subset", "cifar10"),
)
seeds, dataset, ipc = run.seeds(size.seeds), dataset or size.dataset, ipc or size.ipc
real, test = (
    replace(part, images=adaptive_avg_pool2d(part.images, size.side))
    for part in load_objects(dataset, size.side)
)
real, test = (
    part[torch.cat([rows[: max(size.images, ipc)] for rows in part.by_class()])]
    for part in (real, test)
)
classes = len(real.classes)
rd3.select_random(real, ipc)  # refuses a class with too few images, before any work is done
mine = read_image_set(distilled, size.side, real.classes) if distilled else None

# %% [markdown]
# ## Three stages
#
# The first distillation methods optimised their images *through* the training of a network, which is too costly for ImageNet. *Decoupled* methods split the job in three.
#
# 1. Train a **teacher** on all the real data, in the ordinary way.
# 2. Use the teacher to **make** a few images for each class. Their number is called IPC.
# 3. Train a **student** from scratch on those images, with labels from the teacher, and test it on real ones.
#
# The papers are about the second stage, and the score comes from the third. We begin with the first. Two of the methods want several teachers, so we train two, of different kinds.


# %%
@nb.stage
def teacher_weights(make, seed):
    model = make(classes, seed=seed).to(run.device)
    fit_classifier(model, real, steps=size.teacher_steps, seed=seed, progress=run.progress)
    return model.state_dict()


teachers = []
for make, s in [(size.teacher, run.seeds(501)[-1]), (size.other, run.seeds(502)[-1])]:
    teachers.append(make(classes).to(run.device).eval().requires_grad_(False))
    teachers[-1].load_state_dict(teacher_weights(make, s))
teacher, ceiling = teachers[0], accuracy(teachers[0], test)
nb.say(
    f"The data is {'built-in, generated pictures' if dataset == 'builtin' else dataset}: {len(real):,} training images "
    f"at {size.side} × {size.side} pixels, in {classes} classes. The main teacher gets {ceiling:.1%} of "
    f"{len(test):,} test images right, and the second {accuracy(teachers[1], test):.1%}."
)

# %% [markdown]
# ## Six ways to make the images
#
# A trained network remembers more of its data than you might think. Each BatchNorm layer keeps the running mean and variance of every channel that enters it. **SRe2L** starts from noise, and optimises the pixels until the teacher both sees the right class and finds those statistics familiar:
#
# $$
# \mathcal L = \mathrm{CE}\big(f_T(x), y\big) + r \sum_l c_l \Big( \lVert \mu_l - \mu_l^\text{BN} \rVert + \lambda_v \lVert v_l - v_l^\text{BN} \rVert \Big).
# $$
#
# Here $f_T$ is the teacher, and $\mu_l$ and $v_l$ are the mean and variance at layer $l$, over a *slot* of one image from each class. The weight $c_l$ is 10 for the first layer and 1 for the others, and $r$ and $\lambda_v$ are settings. In code:


# %%
def sre2l_loss(teacher, images, labels, r=0.01):
    norms, gaps = [m for m in teacher.modules() if isinstance(m, torch.nn.BatchNorm2d)], []

    def compare(norm, inputs):
        variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3), correction=0)
        gaps.append((mean - norm.running_mean).norm() + (variance - norm.running_var).norm())

    hooks = [norm.register_forward_pre_hook(compare) for norm in norms]
    loss = torch.nn.functional.cross_entropy(teacher(images), labels)
    for hook in hooks:
        hook.remove()
    return loss + r * (10 * gaps[0] + sum(gaps[1:]))


# The library puts all the slots through the teacher at once, and keeps their statistics apart.
slot = rd3.select_random(real, 1).to(run.device)
library = Matcher(teacher, rd3.Recipe(), real)(slot.images, slot.labels[None], [False] * 100)
assert torch.isclose(library, sre2l_loss(teacher, slot.images, slot.labels), rtol=1e-3)

# %% [markdown]
# Four later methods each add something to this loop, and one throws it away.
#
# | Method | Starts from | What it adds |
# |---|---|---|
# | **CDA** | Noise | A curriculum of random crops: the smallest allowed shrinks from the whole image to 8% of it |
# | **DWA** | Real images | A teacher that is nudged to do *worse* on each slot's start, so that slots end up different; $\lambda_v = 11$ |
# | **G-VBSM** | Noise | Several teachers in turn, statistics at every convolution too, and a penalty on a class's images being alike |
# | **EDC** | Real images | G-VBSM's teachers and statistics, matched also to each class's own, in very few steps |
# | **RDED** | Real images | No optimisation. It cuts random crops, and keeps those that the teacher finds easiest. |
#
# We add the baseline that every such method has to beat: real images, picked at random. In the library a method is just a value. This is DWA's, and the nudge that it gives the teacher.

# %%
nb.say(
    ", ".join(f"{key} = {value}" for key, value in asdict(rd3.METHODS["DWA"]).items() if value)
    + "."
)
nb.show_source(perturbed)

# %% [markdown]
# The published weight $r = 0.01$ suits a ResNet-18, with twenty BatchNorm layers. Our teacher has three, so we tuned $r$ for each method, among 0.01, 0.1 and 1, on images held out from the training set.

# %%
TUNED = {"SRe2L": 0.1, "CDA": 1.0, "DWA": 0.01, "G-VBSM": 1.0, "EDC": 0.1}
if size.side > 16:
    TUNED = dict.fromkeys(TUNED, 0.01)


@nb.stage
def make_set(method, seed, **changes):
    if recipe := rd3.METHODS[method]:
        steps = min(recipe.steps, size.synthesis * (2 if method == "G-VBSM" else 1))
        changes |= {"steps": steps, "weight": TUNED[method]}
    options = {"seed": seed, "progress": run.progress}
    return rd3.distill(method, teachers, real.to(run.device), ipc, **options, **changes)


METHODS = list(rd3.METHODS)
PUBLISHED = METHODS[:-1]  # all but the random images
sets = {(method, s): make_set(method, s) for method in METHODS for s in seeds}


# %% tags=["plot"]
def draw_sets():
    fig, axes = nb.figure(1, len(METHODS), height=4.3)
    fig.get_layout_engine().set(h_pad=0.01, hspace=0)
    shown = min(classes, 10)
    for ax, method in zip(axes, METHODS, strict=True):
        images = sets[method, seeds[0]].images[::ipc][:shown]
        framed = torch.nn.functional.pad(images, (0, 1), value=1)
        ax.imshow(torch.cat(list(framed), dim=2).permute(1, 2, 0), interpolation="nearest")
        ax.set(xticks=[], yticks=[])
        ax.set_ylabel(method, rotation=0, ha="right", va="center")
        ax.spines[:].set_visible(False)
    places = (np.arange(shown) + 0.5) * (size.side + 1) - 1
    axes[-1].set_xticks(
        places, [name[:10] for name in real.classes[:shown]], size=8, parse_math=False
    )
    return fig


nb.show(
    draw_sets(),
    "One image of each class from each of the seven methods. Those that start from noise look like textures.",
    photo=True,
)
if dataset.startswith("cifar10"):
    nb.say("CIFAR-10 is by Krizhevsky, Nair and Hinton.")

# %% [markdown]
# The rows could hardly be more different. Methods that start from noise end in something like the teacher's dream of a class. DWA and EDC begin with the very images of the bottom row, and you can see how much of them is left. RDED's crops are real but zoomed in. Before reading on, guess which row teaches best.

# %% [markdown]
# ## The stage that nobody was comparing
#
# A student that saw a hundred images with plain labels would learn little. It does much better than that, because of how it is taught. At every step each image is cropped and flipped at random, and then *CutMix* pastes a box from another image over it. The teacher looks at the result, and the student copies its whole opinion:
#
# $$
# \mathcal L = \mathrm{KL}\Big(\operatorname{softmax}\big(f_T(\tilde x)/\tau\big)\ \Big\|\ \operatorname{softmax}\big(f_S(\tilde x)/\tau\big)\Big).
# $$
#
# Here $\tilde x$ is the augmented image, $f_S$ is the student, and the *temperature* $\tau$ flattens both opinions. Logits of $(6, 2, 0)$ give the probabilities $(0.98, 0.02, 0.00)$, which say little more than a plain label. At $\tau = 20$ they give $(0.39, 0.32, 0.29)$, and now the order of the two losers matters as much as the winner.
#
# Grow the pasted box, and watch the label change. What does the student learn from the classes that are in neither picture?

# %% tags=["plot"]
picks = sets["RDED", seeds[0]]
first, second = picks.images[ipc * (min(classes, 10) - 1)], picks.images[0]


def draw_label(share, tau):
    mixed, box = first.clone(), round(size.side * share**0.5)
    mixed[:, :box, :box] = second[:, :box, :box]
    view = crop(mixed[None], torch.tensor([[0.0, 0.0, 0.9, 0.9]])).clamp(0, 1)
    label = (predict(teacher, view)[0] / tau).softmax(0).cpu()[:20]
    fig, (left, right) = nb.figure(2, height=2.3, width_ratios=[1, 3])
    left.imshow(view[0].permute(1, 2, 0), interpolation="nearest")
    left.add_patch(Rectangle((-0.5, -0.5), box / 0.9, box / 0.9, fill=False, color="white"))
    left.axis("off")
    right.bar(range(len(label)), label, color=nb.METHOD)
    right.set_xticks(
        range(len(label)), real.classes[:20], rotation=35, ha="right", parse_math=False
    )
    right.set(ylabel="the teacher's label", ylim=(0, 1 if tau == 1 else min(1, 2 / classes)))
    return fig


nb.explore(
    draw_label,
    "An image with a box from another pasted over it, and the teacher's probability for each class.",
    share=nb.slider("Pasted share", [0.0, 0.15, 0.3, 0.55, 0.8][: 2 * size.seeds], start=0.3),
    tau=nb.choice("Temperature", [1, 20]),
)

# %% [markdown]
# Every view gets a fresh label with a number for every class, so the student learns how the teacher *responds*, and the images are only places at which to ask. The more often it asks, the more it learns. That is why the settings of this stage matter so much.
#
# RD³ calls those settings a *protocol*, and fixes one for everybody. Here it is, with the loss that it selects.

# %%
nb.show_source(rd3.Protocol, rd3.student_loss)

# %% [markdown]
# The learning rate follows a cosine, $\eta_e = \eta_0\, \tfrac12 \big(1 + \cos \frac{\pi e}{\zeta E}\big)$ at epoch $e$ of $E$, and $\zeta = 2$ stops it halfway down. *Hybrid* labels average several teachers. *MSE-GT* matches the raw logits, and adds a little of the true label.
#
# The methods' own protocols were written for ImageNet. With only a hundred images, batches of 100, 128 and 1,024 would all be the whole set, so on this page we shrink every protocol by the same factors: two fifths of the batch, half of the epochs, and three times the learning rate. That mapping is ours.

# %%
total = classes * ipc
factors = {"epochs": size.epochs, "batch_size": size.batch * total / 100, "lr": size.lr}
unified = rd3.Protocol().scaled(**factors)
own = {method: protocol.scaled(**factors) for method, protocol in rd3.OWN_PROTOCOLS.items()}

# %% tags=["report"]
rows = {
    name: {"Epochs": p.epochs, "Batch": min(p.batch_size, total), "Updates": p.updates(total)}
    | {"ζ": p.zeta, "Smallest crop": p.smallest_crop, "Loss": p.loss}
    | {"Teachers": len(teachers) if p.hybrid else 1, "Average": p.ema}
    for name, p in (own | {"RD³": unified}).items()
}
nb.table(pd.DataFrame(rows).T.rename_axis("Protocol"))

# %% [markdown]
# Read down the column of updates. SRe2L and G-VBSM get the fewest, and EDC and RDED three times as many, with milder crops. *Average* is the decay of a moving average of the student's weights, which only EDC uses. Here is the same table as the student feels it, update by update.

# %% tags=["plot"]
fig, ax = nb.figure(height=2.6)
shown = {"SRe2L and G-VBSM": own["SRe2L"], "CDA and DWA": own["CDA"], "EDC and RDED": own["EDC"]}
colours = [nb.BLUE, nb.GREEN, nb.SKY, nb.METHOD]
for (name, p), colour in zip((shown | {"RD³": unified}).items(), colours, strict=True):
    updates = np.linspace(0, p.updates(total), p.epochs + 1)
    rates = [1000 * p.rate(epoch) for epoch in range(p.epochs + 1)]
    ax.plot(updates, rates, color=colour, label=name)
    ax.fill_between(updates, rates, color=colour, alpha=0.12, linewidth=0)
ax.set(xlabel="updates", ylabel="learning rate × 1000", ylim=(0, None))
ax.legend(loc="upper right")
nb.show(fig, "The learning rate against the number of updates, for each protocol.")

# %% [markdown]
# The area under a curve is a rough measure of how far the student is allowed to move. These are the conditions under which the methods were being compared.

# %% [markdown]
# ## One protocol for all
#
# Now the paper's experiment. Each seed makes its own images and trains its own students. Within a seed, all the students start from the same weights, and under one protocol they get the same crops and mixes. We always report the last epoch, and never the best.

# %%
results = {}


@nb.stage
def tested(images, protocol, make, seed):
    student = make(classes, seed=seed).to(run.device)
    rd3.train_student(student, images, teachers, protocol, seed=seed)
    return accuracy(student, test)


def score(name, protocol, make=size.teacher, seeds=seeds):
    """The test accuracy for each seed, on the images `sets[name, seed]`."""
    if (key := (name, protocol, make)) not in results:
        results[key] = np.array([tested(sets[name, s], protocol, make, s) for s in seeds])
    return results[key]


def board(protocols, *student):
    names = progress_bar(protocols, "Students", run.progress)
    return pd.DataFrame({name: score(name, protocols[name], *student) for name in names})


before, after = board(own), board(dict.fromkeys(METHODS, unified))

# %% tags=["plot"]
COLOURS = dict(zip(METHODS, [*nb.RIVALS, "black"], strict=True))
PAPER = {"SRe2L": (21.3, 40.2), "CDA": (33.5, 41.2), "DWA": (37.9, 42.5), "G-VBSM": (31.4, 41.5)}
PAPER |= {"EDC": (48.6, 46.9), "RDED": (42.0, 46.3)}  # known second-hand

fig, (left, right) = nb.figure(2, height=3.5)
for method in PUBLISHED:
    left.plot(PAPER[method], "o-", color=COLOURS[method])
    ours = 100 * np.stack([before[method], after[method]])
    right.plot(ours.mean(1), "o-", color=COLOURS[method], label=method)
    right.plot([0, 1], ours, "_", color=COLOURS[method])
right.plot(1, 100 * after.Random.mean(), "k*", markersize=9, label="Random")
right.axhline(100 * ceiling, color="black", linestyle=":", linewidth=1, label="the teacher")
for ax, title in [(left, "The paper, on ImageNet"), (right, "Here")]:
    ax.set_xticks([0, 1], ["its own protocol", "RD³"])
    ax.set(title=title, ylabel="test accuracy, %", xlim=(-0.3, 1.3))
right.legend(loc="center left", bbox_to_anchor=(1, 0.5))
nb.show(
    fig,
    "Two slope charts, the paper's and ours. In both, the methods are far apart under their own protocols, and closer under one.",
)


# %% tags=["report"]
def spread(frame):
    """Best minus worst, for each seed."""
    return frame[PUBLISHED].max(axis=1) - frame[PUBLISHED].min(axis=1)


nb.say(
    f"The spread from best to worst is {100 * spread(before).mean():.1f} points under the methods' "
    f"own protocols, and {100 * spread(after).mean():.1f} under one."
)
nb.claim(
    "spread-shrinks",
    "Under one protocol, the methods are closer together.",
    stats.t_interval(100 * (spread(before) - spread(after))),
    metric="the fall in the spread, in points,",
    above=0,
    spec=".1f",
    paper=nb.Reported("from 27.3 to 6.7", "ImageNet-1K, 10 images a class", False),
    assumes="holds",
)

# %% [markdown]
# On a different data set, with a network some four hundred times smaller, we get nearly the paper's picture. The same two methods are at the bottom under their own protocols, and gain the most from a common one. The same two are at the top. The spread shrinks by less than the paper's, perhaps because our shrunken protocols differ by less.
#
# Now find the star. Images picked at random are level with RDED, and only EDC's mean is above theirs. Did you guess that?

# %% [markdown]
# ## One setting at a time
#
# You might object that we chose how to shrink those protocols, and so chose the size of the gap. The cleaner experiment has no methods in it. Freeze SRe2L's images, and walk from its protocol to RD³'s, changing one setting at each rung.
#
# A smaller batch changes two things, since the same epochs then hold more updates. So we add a control with the large batch and equally many updates.

# %%
rungs = rd3.ladder(own["SRe2L"], unified)
climb = pd.DataFrame({name: score("SRe2L", protocol) for name, protocol in rungs.items()})
longer = unified.updates(total) / own["SRe2L"].updates(total)
patient = own["SRe2L"].scaled(epochs=longer)
controls = {"start, with as many updates": score("SRe2L", patient)}

# %% tags=["plot"]
fig, ax = nb.figure(height=2.6)
for y, (name, values) in enumerate((dict(climb.items()) | controls).items()):
    ax.barh(y, 100 * values.mean(), 0.7, color=nb.GREY if name in controls else nb.METHOD)
    ax.plot(100 * np.asarray(values), [y] * len(seeds), "k|")
    ax.text(1, y, f"{100 * values.mean():.1f}", color="white", va="center", fontweight="bold")
labels = [name if i == 0 else f"then {name}" for i, name in enumerate(climb)]
ax.set_yticks(range(len(climb.columns) + 1), [*labels, *controls])
ax.axvline(100 * ceiling, color="black", linestyle=":", linewidth=1)
ax.set(xlabel="test accuracy on SRe2L's images, % (the dotted line is the teacher)")
ax.invert_yaxis()
nb.show(
    fig,
    "Bars of accuracy for the same images as one setting after another is changed.",
)

# %% tags=["report"]
gain = climb.iloc[:, -1] - climb.iloc[:, 0]
nb.claim(
    "protocol-buys-accuracy",
    "The protocol alone raises the accuracy of SRe2L's images.",
    stats.t_interval(100 * gain),
    metric="the gain, in points,",
    above=0,
    spec=".1f",
    paper=nb.Reported("from 21.3 to 40.2", "ImageNet-1K, 10 images a class", False),
    assumes="holds",
)
nb.claim(
    "protocol-outweighs-method",
    "That gain is larger than the gap between the best method and the worst.",
    stats.t_interval(100 * (gain - spread(after))),
    metric="the gain less the spread under RD³, in points,",
    above=0,
    spec=".1f",
    paper=nb.Reported("18.9 against 6.7", "ImageNet-1K, 10 images a class", False),
)

# %% [markdown]
# Not one pixel has changed, and the accuracy has moved by about as much as separates the best method from the worst. The smaller batch supplies most of it.
#
# That rung asks the teacher no more questions, but makes five times as many updates. The grey control shows that there is no magic in small batches. With as many updates, the large batch does better still, though it then also sees five times as many views. What the later papers had found was a way to train for longer while reporting the same number of epochs. It follows that RD³'s own protocol is not the ceiling either. It is a convention, and its value is that everybody uses the same one.

# %% [markdown]
# ## What is left of the differences?
#
# A protocol is one source of borrowed credit. Another is a trick that arrived *with* a method, but would help any of them. The paper picks out several. We try three: the images that the optimisation starts from, hybrid labels, and the MSE-GT loss.

# %%
starts = {}
for method, start in [("SRe2L", "random"), ("SRe2L", "rded"), ("EDC", "noise"), ("EDC", "rded")]:
    sets |= {(f"{method} from {start}", s): make_set(method, s, start=start) for s in seeds}
    starts[method, start] = score(f"{method} from {start}", unified)
starts |= {("SRe2L", "noise"): score("SRe2L", unified), ("EDC", "random"): score("EDC", unified)}

TRICKS = {"Hybrid labels": replace(unified, hybrid=True), "MSE-GT": replace(unified, loss="mse-gt")}
tricks = {
    trick: {name: score(name, protocol) - score(name, unified) for name in ("SRe2L", "RDED")}
    for trick, protocol in TRICKS.items()
}

# %% tags=["plot"]
fig, (left, right) = nb.figure(2, height=2.9)
for method in ("SRe2L", "EDC"):
    values = 100 * np.stack([starts[method, start] for start in ("noise", "random", "rded")])
    left.plot(values.mean(1), "o-", color=COLOURS[method], label=method)
    left.plot(range(3), values, "_", color=COLOURS[method])
left.set_xticks(range(3), ["noise", "random images", "RDED's"])
left.set(xlabel="the optimisation starts from", ylabel="test accuracy, %", xlim=(-0.3, 2.3))
left.legend(loc="lower right")
for i, method in enumerate(("SRe2L", "RDED")):
    values, x = (
        100 * np.stack([one[method] for one in tricks.values()]),
        np.arange(2) + 0.3 * i - 0.15,
    )
    right.bar(x, values.mean(1), 0.28, color=COLOURS[method], label=method)
    right.plot(x, values, "k_")
right.axhline(0, color="black", linewidth=0.8)
right.set_xticks(range(2), list(tricks))
right.set(ylabel="change from RD³, points")
right.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
nb.show(
    fig,
    "Left: both methods do better from real images than from noise. Right: the change that hybrid labels and MSE-GT bring to two sets of images.",
)

# %% tags=["report"]
from_real = sum(starts[m, "random"] - starts[m, "noise"] for m in ("SRe2L", "EDC")) / 2
nb.claim(
    "start-matters",
    "Starting from real images helps, whichever method does the optimising.",
    stats.t_interval(100 * from_real),
    metric="the gain over a start from noise, in points, as the mean of SRe2L's and EDC's,",
    above=0,
    spec=".1f",
    paper=nb.Reported("a start from noise harms DWA and EDC", "ImageNet-1K", False),
    assumes="holds",
)
nb.claim(
    "hybrid-labels-help",
    "With few images, hybrid labels help methods that never used them.",
    stats.t_interval(100 * sum(tricks["Hybrid labels"].values()) / 2),
    metric="the gain, in points, as the mean of SRe2L's and RDED's,",
    above=0,
    spec=".1f",
    paper=nb.Reported("they help at low IPC, and can harm at high", "ImageNet-1K", False),
)

# %% [markdown]
# The start matters a great deal to EDC, and much less to SRe2L. Give EDC noise, as the older methods had, and its lead is gone: with its 75 steps it is polishing real images, and not making new ones. SRe2L gains a little from EDC's start, yet stays below the untouched random images. The labels and the loss change little here. Our second teacher is no better than the first, and the second exercise shows why the two losses should be close.
#
# A distilled set should also teach a network that is not the main teacher's twin, so we train a small ResNet on every set. It has the second teacher's architecture, which G-VBSM and EDC have already met. It gets $\zeta = 2$, which RD³ prescribes for students other than its main one, and half of the epochs and one seed to save time. And we add a test of our own: take the teacher away, and train with the true classes alone. Switch between the four leaderboards. The images never change. Does the order?

# %%
boards = {
    "its own protocol": before,
    "RD³": after,
    "RD³, another student": board(
        dict.fromkeys(METHODS, replace(unified, zeta=2).scaled(epochs=0.5)), size.other, seeds[:1]
    ),
    "RD³, without the teacher": board(dict.fromkeys(METHODS, replace(unified, loss="hard"))),
}


# %% tags=["plot"]
def draw_board(which):
    frame = 100 * boards[which]
    order = frame.mean().sort_values(ascending=False).index
    fig, ax = nb.figure(height=2.7)
    ax.barh(order, frame.mean()[order], 0.7, color=[COLOURS[name] for name in order])
    for y, name in enumerate(order):
        ax.plot(
            frame[name], [y] * len(frame), "|", color="#888888" if name == "Random" else "black"
        )
        ax.text(frame[name].max() + 1, y, f"{frame[name].mean():.1f}", va="center")
    ax.axvline(100 * ceiling, color="black", linestyle=":", linewidth=1)
    ax.set(xlabel="test accuracy, % (the dotted line is the teacher)", ylim=(6.6, -0.6))
    ax.set_xlim(0, 100 * max(ceiling, *(b.max(axis=None) for b in boards.values())) + 7)
    return fig, f"The spread of the six methods is {spread(frame).mean():.1f} points."


nb.explore(
    draw_board,
    "A leaderboard of the seven sets of images.",
    which=nb.choice("Each set is tested under", list(boards), start="RD³"),
)

# %% tags=["report"]
hard = boards["RD³, without the teacher"]
nb.claim(
    "soft-labels-hide-differences",
    "The teacher's labels hide differences between the sets.",
    stats.t_interval(100 * (spread(hard) - spread(after))),
    metric="the rise in the spread without them, in points,",
    above=0,
    spec=".1f",
    origin="ours",
)
labels = unified.epochs * total * classes
nb.say(
    f"Under RD³ a student is handed {labels:,} numbers by the teacher. The images themselves hold "
    f"{sets['Random', seeds[0]].images.numel():,}, and the teacher has {sum(p.numel() for p in teacher.parameters()):,} weights."
)

# %% [markdown]
# With another student, on its one seed, five sets lie close together, random images among them, while G-VBSM and especially SRe2L trail. Without the teacher, every set loses much of its accuracy and the gaps reopen. Only then does EDC pull well clear of the random images that it started from. So its optimisation does put something into the pixels, which the teacher's labels would otherwise have supplied.
#
# So be careful with the word "compression". Under these protocols, much of what the student learns comes from the teacher, which has seen all the data.

# %% [markdown]
# ## What did it cost?
#
# If accuracy hardly separates the methods, the paper argues, then we should look at the time that they take to make their images. We ask that the ratio of times be over three times the ratio of accuracies, which leaves room for the noise of a stopwatch. The teachers' training is left out, since the student needs a teacher in any case.

# %% tags=["plot"]
seconds = pd.DataFrame({name: [sets[name, s].seconds for s in seeds] for name in PUBLISHED})
fig, ax = nb.figure(height=3.0)
for name in PUBLISHED:
    ax.semilogx(seconds[name], 100 * after[name], "o", color=COLOURS[name], label=name)
ax.axhline(100 * after.Random.mean(), color="black", linewidth=1, label="Random, at no cost")
ax.axhspan(
    100 * after.Random.min(), 100 * after.Random.max(), color="black", alpha=0.08, linewidth=0
)
ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
ax.xaxis.set_major_formatter("{x:g}")
ax.minorticks_off()
ax.set(xlabel="seconds to make the images", ylabel="test accuracy under RD³, %")
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
nb.show(
    fig,
    "Accuracy against synthesis time on a logarithmic axis, with a line for random images.",
)

# %% tags=["report"]
nb.claim(
    "cost-separates",
    "The methods differ far more in time than in accuracy.",
    stats.t_interval(
        np.log10(
            seconds.max(axis=1)
            / seconds.min(axis=1)
            / (after[PUBLISHED].max(axis=1) / after[PUBLISHED].min(axis=1))
        )
    ),
    metric="log10 of the slowest-to-fastest ratio, over the best-to-worst ratio of accuracy,",
    above=0.5,
    spec=".2f",
    paper=nb.Reported("1 hour for 61.5%, and 52 hours for 63.2%", "RDED and D4M", False),
    assumes="holds",
)
nb.claim(
    "beats-random",
    "The six methods, on average, beat images picked at random.",
    stats.t_interval(100 * (after[PUBLISHED].mean(axis=1) - after.Random)),
    metric="their lead under RD³, in points,",
    above=0,
    spec=".1f",
    origin="ours",
)

# %% [markdown]
# The times span more than a factor of ten, and paying more does not reliably buy more. They are times of our implementation, which runs all of SRe2L's slots at once but must take DWA's in turn. At this scale, the two methods that keep up with the line for random images are the two that stay closest to real ones. Anyone who proposes a seventh should draw that line first.

# %% [markdown]
# ## The verdicts

# %%
nb.not_tested(
    "generative-methods",
    "Methods that draw their images with a diffusion model, Minimax and D4M, fall into the same narrow band.",
    "they need a pretrained diffusion model. Their images can be entered through the parameter distilled.",
    paper=nb.Reported("45.9 and 45.4", "ImageNet-1K, 10 images a class", False),
)
nb.scorecard()

# %% [markdown]
# The intervals are over seeds, which share their teachers and their test images. On so few test images a gap of one or two points is noise, so do not rank neighbours on the leaderboard.
#
# We could not read the paper's code, and had its text only through the abstract, reviews and summaries. The methods follow their own authors' code. These are our substitutions and guesses:
#
# - **The scale.** A three-layer network stands in for ResNet-18, and 12,000 half-size CIFAR-10 images, from a copy stored as JPEG, for ImageNet. Synthesis gets 200 steps where the methods take 1,000, and G-VBSM 400 for its 4,000. EDC keeps its 75. There are two teachers, where G-VBSM and EDC use five and eight. The `full` scale has ResNet-18 and all of CIFAR-10, and has not been run.
# - **The protocol.** Its weight decay, temperature and smallest crop are inferred from the methods' code. Of CDA's own protocol we know only the batch size. EDC's moving average is corrected for its start, which matters in a run as short as ours.
# - **The methods.** We keep distilled images as 8-bit pixels, where SRe2L saves JPEGs. Every optimising method gets SRe2L's random shift, and moving averages start afresh for each group of images. EDC's optional flatness term is left out, as in its scripts.

# %% [markdown]
# ## Put your own set on the board
#
# Any small set of labelled images can be entered. Without one of yours, we enter a simple idea: for each class, the centres of ten clusters of its real images. Random images come along as the reference.

# %%
if mine is None:
    centres = [
        KMeans(ipc, n_init=1, random_state=seed).fit(real.images[rows].flatten(1)).cluster_centers_
        for rows in real.by_class()
    ]
    like = rd3.select_random(real, ipc)
    mine = replace(
        like, images=torch.tensor(np.concatenate(centres)).clamp(0, 1).view_as(like.images)
    )

entries = {distilled or "Cluster centres": mine, "Random": sets["Random", seeds[0]]}
leaders = rd3.compare(
    entries,
    teachers,
    lambda s: size.teacher(classes, seed=s).to(run.device),
    test,
    unified,
    seeds=seeds[:3],
)
nb.table(leaders.to_frame(), ".1%")

# %% [markdown]
# Cluster centres do badly. A likely reason is that averaging blurs away the textures that the teacher responds to, so its answers there say little about real images. Each set is fixed here, and only the students vary, so the intervals leave out the luck of making it. To enter your own, give a folder with a subfolder for each class, or an `.npz` file of `images` and `labels`. To run the whole chapter on your own data, give that as `dataset`.
#
# ```bash
# iclr26 run rd3 -p distilled=my_set/
# iclr26 run rd3 -p dataset=my_images/
# ```
#
# If you publish a method, `rd3.ladder(your_protocol, rd3.Protocol())` lists the rungs that a reviewer will want to see.

# %% [markdown]
# ## Exercises
#
# **1. The schedule (five minutes).** Write the learning rate at epoch $e$. For $\zeta = 2$, about how much larger is its average over training than for $\zeta = 1$? That is one more way in which a protocol can quietly train for longer.


# %% tags=["exercise"]
def rate(e, epochs, lr, zeta):
    raise NotImplementedError


@nb.checker
def check_rate(answer):
    for zeta in (1, 2):
        expected = [rd3.Protocol(zeta=zeta).rate(e) for e in (0, 100, 400)]
        assert np.allclose([answer(e, 400, 1e-3, zeta) for e in (0, 100, 400)], expected)


check_rate(rate)


# %% tags=["solution"]
def rate(e, epochs, lr, zeta):
    return lr * (1 + np.cos(np.pi * e / (zeta * epochs))) / 2  # the means are 0.5 and 0.82 of lr


check_rate(rate)

# %% [markdown]
# **2. Two losses that are one (fifteen minutes).** At a high temperature, $\tau^2$ times the KL loss tends to a squared error between logits. Find it, by expanding the softmax for small inputs. What must you do to the logits first? What does this predict about MSE-GT?


# %% tags=["exercise"]
def hot_limit(student, teacher):
    """From logits (B, K), the limit of tau**2 * KL, averaged over the batch."""
    raise NotImplementedError


@nb.checker
def check_limit(answer):
    logits = torch.tensor([[[2.0, 0, -1], [1, 1, 5]], [[6, 2, 0], [0, 3, 1]]]).double()
    hot = 1e4**2 * rd3.student_loss(*logits, None, rd3.Protocol(temperature=1e4))
    assert torch.isclose(answer(*logits), hot, rtol=0.01), f"It should be near {hot:.3f}"


check_limit(hot_limit)


# %% tags=["solution"]
def hot_limit(student, teacher):
    gap = student - teacher  # a softmax ignores a shift, so only the centred gap counts
    return (gap - gap.mean(1, keepdim=True)).square().mean() / 2


check_limit(hot_limit)

# %% [markdown]
# **3. Rig a leaderboard (ten minutes).** Return a protocol for SRe2L's images, and one for EDC's, that differ in a *single* setting and give SRe2L at least four times the updates. Then run them with `score`. Can you make the oldest method the state of the art?


# %% tags=["exercise"]
def rigged():
    """SRe2L's protocol, and EDC's."""
    raise NotImplementedError


@nb.checker
def check_rigged(answer):
    generous, mean = answer()
    assert len(rd3.ladder(generous, mean)) == 2, "Exactly one setting may differ"
    assert generous.updates(100) >= 4 * mean.updates(100), "Not generous enough"


check_rigged(rigged)


# %% tags=["solution"]
def rigged():
    return replace(unified, batch_size=10), replace(unified, batch_size=100)  # "the same epochs"


check_rigged(rigged)

# %% [markdown]
# **4. Do the images matter at all? (open).** If the images are only places at which to question the teacher, try worse ones: pure noise, a single class, or crops of one photograph. How many updates does each need to catch up with random CIFAR images? Then propose a protocol under which a distilled set could honestly be called a *compression* of its data.
