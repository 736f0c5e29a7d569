# ---
# jupyter:
#   iclr26:
#     basis: The authors' released code, which is older than the final paper, with the abstract and a second-hand summary.
# ---

# %% [markdown]
# # Adversarial images that survive disturbance
#
# *[Robust Adversarial Attacks Against Unknown Disturbance via Inverse Gradient Sample](https://openreview.net/forum?id=WhFS8mxWJh)*, by Zhaoyang Zhang, Shen Wang, Runze Liu, Guopu Zhu, Fanghui Sun, Ye Lu, Zeyue Wang and Yihan Yan, ICLR 2026.

# %% [markdown]
# You can make an image classifier say anything by changing each pixel a little. You can often undo the trick just as easily: save the picture as a JPEG, or turn it by a few degrees, and the spell breaks. It is tempting to conclude that a system whose images get compressed and resized on the way in is safe.
#
# This paper is a warning against that conclusion. Its attack, IGSA, rehearses. At every step it disturbs its own image at random, nudges each disturbance to make it worse, and then moves away from the ones that hurt most. The result is meant to survive disturbances that the attacker has never heard of.
#
# We will build it, aim it at a pretrained ResNet with real photographs, and give its rivals exactly as much computation as it gets. By the end you can put the same question to your own model and preprocessing.

# %% tags=["parameters"]
import os

scale = os.environ.get("ICLR26_SCALE", "book")  # smoke, book or full
seed = 0
device = "auto"
dataset = ""  # imagenet_photos, nips17, builtin, or a folder of your own photos
model = ""  # the classifier to attack: a Hugging Face id or a folder
side = 0  # of the photos, in pixels; 0 leaves it to the scale
half = True  # use 16-bit floats where the hardware is faster in them

# %% tags=["setup"]
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from matplotlib.patches import Circle
from transformers.utils import logging

import iclr26lib.notebook as nb
import iclr26lib.papers.igsa as igsa
from iclr26lib import InputError, stats
from iclr26lib.conventions import generator
from iclr26lib.data.image_sets import load_objects, load_photos
from iclr26lib.models.classifying import accuracy, fit_classifier, predict
from iclr26lib.models.convnets import small_convnet, small_resnet
from iclr26lib.models.pretrained_images import class_names, load_classifier
from iclr26lib.papers.igsa import disturbances as disturb

logging.set_verbosity_error()
logging.disable_progress_bar()
run = nb.setup(scale, seed, device, dataset=dataset, model=model, side=side or "", half=half)

# %%
VIT = "google/vit-base-patch16-224"
VICTIMS = {"ResNet-50": "timm/resnet50.a1_in1k", "ViT-B": VIT}
size = run.sizes(  # (smoke, book, full)
    photos=(3, 24, 100),
    side=(32, 128, 224),
    passes=(12, 360, 2400),  # of the model, for each photo and attack
    samples=(2, 2, 8),  # the paper's N
    transfer_passes=(6, 90, 600),
    small_images=(4, 100, 500),
    small_steps=(2, 25, 100),
    training=(4, 1000, 5000),  # steps, for the small networks
    sweep=([1, 2], [1, 2, 5, 15], [1, 2, 5, 15]),
    penalties=([0.1], [], [0.02, 0.1, 0.3]),
    strengths=(2, 5, 5),
    dataset=("builtin", "imagenet_photos", "nips17"),
    model=("tiny", "timm/resnet18.a1_in1k", "timm/resnet34.a1_in1k"),
    victims=({"A tiny ResNet": "tiny"}, VICTIMS, VICTIMS),
)
dataset, model = dataset or size.dataset, model or size.model
photos = load_photos(dataset, side or size.side, most=3 * size.photos)


def classifier(name, seed=0):
    if name == "tiny":  # random weights, for a run without a network
        return small_resnet(10, width=4, seed=seed).to(run.device).eval()
    return load_classifier(name, dtype=None if half else torch.float32, device=run.device)


net = classifier(model)

# %% [markdown]
# ## A fragile trick
#
# A *targeted* attack picks a wrong class $t$, and looks for a change $\delta$ that makes the model choose it. It lowers the cross-entropy $C = -\log p(t \mid x + \delta)$, while no pixel may move by more than $\epsilon$. We use the paper's $\epsilon = 16/255$. Targeted attacks are the harder kind, and the better test: a disturbance can make a model wrong all by itself, but will hardly ever hit one chosen class in a thousand.
#
# The standard method is *projected gradient descent* (PGD). Take the gradient of $C$ with respect to the pixels, take a step of size $\alpha$ against its sign, and clip:
#
# $$
# \delta \leftarrow \operatorname{clip}\big(\delta - \alpha\, \operatorname{sign}(\nabla C),\ -\epsilon,\ \epsilon\big).
# $$
#
# Why should so small a change be enough? Think of a linear model whose 50,000 weights are each $\pm 0.01$. Moving every pixel by $\epsilon$, in the direction of its weight, moves the output by $50{,}000 \times 0.01 \times 16/255 \approx 31$. Tiny pushes add up when they all point the right way.
#
# We attack photos that the model gets right. Every adversarial image is rounded to 8 bits, as a real file would be.

# %%
logits = predict(net, photos.images).cpu()
answers, classes = logits.argmax(1), logits.shape[1]
labelled = photos.labels is not None and model == size.model and classes == 1000
right = answers == photos.labels if labelled else torch.ones(len(answers), dtype=torch.bool)
chosen = right.nonzero()[: size.photos, 0]
if len(chosen) < 2:
    raise InputError(f"An interval needs at least two photos, and {dataset} has {len(chosen)}")
x, y = photos.images[chosen], answers[chosen]
others = (y + torch.randint(1, classes, y.shape, generator=generator(seed))) % classes
target = photos.targets[chosen] if labelled else others
names = net.classes or (
    class_names(VIT) if model == size.model and classes == 1000 else range(classes)
)
nb.say(
    f"We attack {model} on {len(x)} photos from {dataset}, at {x.shape[3]} pixels and in {next(net.parameters()).dtype}. "
    + (
        f"It gets {right.sum()} of the {len(right)} right."
        if labelled
        else "Its own answers serve as their classes."
    )
)


# %% tags=["plot"]
def verdicts(axes, images, titles, i=0):
    """Show versions of photo i, each with what the model makes of it."""
    for ax, image, title, p in zip(
        axes, images, titles, predict(net, images).softmax(1).cpu(), strict=True
    ):
        fooled = p.argmax() == target[i]
        ax.imshow(image.permute(1, 2, 0))
        ax.set(title=title, xticks=[], yticks=[])
        ax.spines[:].set_visible(False)
        said = f"{str(names[p.argmax()])[:18]}, {p.max():.0%}" + "\n(the target)" * bool(fooled)
        ax.set_xlabel(
            said + "\n" * (not fooled), color="#b3261e" if fooled else "black", parse_math=False
        )


tricked = igsa.PGD(steps=min(30, size.passes))(net, x[:1], target=target[:1])
fig, axes = nb.figure(3, height=3.0)
versions = torch.cat([x[:1], tricked, disturb.jpeg(50)(tricked)])
verdicts(axes, versions, ["The photo", "After PGD", "After PGD, saved as a JPEG"])
nb.show(
    fig,
    "One photo three times: clean, attacked, and attacked then compressed, with the model's answer under each.",
    photo=True,
)
nb.say(f"Photo: {photos.credits[chosen[0]]}.")

# %% [markdown]
# An attack like this nearly always works, and ordinary compression usually loses its target, though the right answer need not come back. PGD takes the steepest way down, and ends in a narrow crevice of the loss: a pattern that works only if every pixel stays just so.

# %% [markdown]
# ## Rehearsing the disturbance
#
# The cure is to ask for a low loss in a whole neighbourhood. Add random noise $\phi \sim \mathcal N(0, \sigma^2 I)$, and minimise the average:
#
# $$
# \min_\delta\ \mathbb E_\phi\; C\big(x + \delta + h(\phi)\big).
# $$
#
# With $h = \phi$ this is a known method, *expectation over transformation* (EOT): average the gradients at $N$ noisy copies. The paper's objection is that random draws are a poor way to find the worst case. Among 50,000 dimensions, a random direction is almost exactly at right angles to the one that hurts. It makes two changes.
#
# **Inverse gradient sampling** sends each draw uphill. It takes the gradient at the noisy copy, and adds a step in the direction that *raises* the attacker's loss:
#
# $$
# h_j = \kappa\, \phi_j + \mu\, \operatorname{sign}\big(\nabla C(x + \delta + \phi_j)\big).
# $$
#
# **Disturbance-guided refinement** then avoids differentiating through that step. It measures the loss $L_j = C(x + \delta + h_j)$ of each worsened disturbance, and moves away from them, the more so from those that hurt more:
#
# $$
# \delta \leftarrow \operatorname{clip}\Big(\delta - \alpha\, \operatorname{sign}\big(\textstyle\sum_j L_j\, h_j\big),\ -\epsilon,\ \epsilon\Big).
# $$
#
# Why is a loss times a disturbance a gradient? At an image $u$, and for small Gaussian noise, $C(u + \phi) \approx C(u) + \nabla C \cdot \phi$. Multiply by $\phi$ and average, and only $\sigma^2 \nabla C$ is left.

# %%
nb.show_source(igsa.IGSA.sample, igsa.IGSA.direction)

# %% [markdown]
# These are the equations of the authors' code, with $\kappa = 0.05$ and $\mu = 0.4$. The paper's own formula has the raw gradient and neither constant, which is `signed=False` here. For an *untargeted* attack, $C$ is the loss of the true class, and the gradient changes sign.
#
# Look at the sizes. With $\sigma = 0.1$, the term $\kappa\phi$ is about 0.005, against 0.4 for the other. So each $h_j$ is nearly the sign of a gradient at a noisy copy, and the update is a weighted *vote* among those signs. That is a close cousin of EOT, and we should expect a close race. With no noise at all, every voter agrees, and IGSA is exactly PGD.

# %%
toy = small_resnet(10, width=4).double()  # so that no rounding flips a sign
pair = igsa.IGSA(sigma=0, samples=2, steps=3), igsa.PGD(steps=3)
assert torch.equal(*(attack(toy, x[:1], target=[0]) for attack in pair))

# %% [markdown]
# Here is the idea on an image of two pixels. The loss has a narrow, deep crevice near the start, and a wide, shallower valley further off. How much noise does it take before the attacks stop falling into the crevice? Can there be too much?


# %%
def valleys(points, goals=None):
    def dip(centre, width):
        return torch.exp(-(points - torch.tensor(centre)).square().sum(-1) / (2 * width**2))

    return 1.7 - 1.0 * dip([0.38, 0.4], 0.03) - 0.7 * dip([0.7, 0.68], 0.2)


def path(attack, start=(0.32, 0.33)):
    """The attack, stopped after each number of steps. The two pixels are their own logits."""
    image, settings = torch.tensor(start).view(1, 1, 1, 2), {"eps": 0.6, "step_size": 0.02}
    stops = [
        replace(attack, steps=n, rounded=False, **settings) for n in range(1, 6 * size.strengths, 2)
    ]
    ends = [one(torch.nn.Flatten(), image, target=[0], loss=valleys) for one in stops]
    return torch.cat([image, *ends]).view(-1, 2)


# %% tags=["plot"]
COLOURS = {"IGSA": nb.METHOD, "EOT": nb.BLUE, "PGD": nb.GREY, "MI-FGSM": nb.SKY, "DIM": nb.GREEN}
COLOURS["IGSA + DIM"] = nb.PINK


def draw_valleys(sigma):
    grid = torch.stack(torch.meshgrid(*[torch.linspace(0.1, 0.95, 120)] * 2, indexing="xy"), -1)
    attacks = [igsa.PGD(), igsa.EOT(sigma=sigma), igsa.IGSA(sigma=sigma, mu=0.04)]
    fig, axes = nb.figure(3, height=2.8, sharey=True)
    for ax, name, attack in zip(axes, ["PGD", "EOT", "IGSA"], attacks, strict=True):
        ax.contourf(*grid.unbind(-1), valleys(grid), 9, cmap="Greys_r", vmin=0, vmax=1.7)
        points = path(attack)
        ax.plot(*points.T, color="black" if name == "PGD" else COLOURS[name])
        ax.plot(
            *points[-1], "o", color="black" if name == "PGD" else COLOURS[name], mec="white", ms=8
        )
        if name != "PGD":
            ax.add_patch(Circle(points[0], sigma, fill=False, linestyle=":"))
        ax.set(title=name, xlabel="first pixel", xlim=(0.1, 0.95), ylim=(0.1, 0.95))
    axes[0].set(ylabel="second pixel")
    return (
        fig,
        "Darker is a lower loss. The dotted circle is the size of the noise, drawn around the start.",
    )


nb.explore(
    draw_valleys,
    "The paths of three attacks over a loss with a narrow crevice and a wide valley.",
    sigma=nb.slider("Noise σ", [0.005, 0.02, 0.06, 0.15, 0.6][: size.strengths], start=0.02),
)

# %% [markdown]
# Noise blurs the landscape, and a blur fills in a crevice much sooner than a valley. Once $\sigma$ is well above the crevice's width, both noisy attacks pass it by. IGSA escapes first, because in a vote the few draws that land on the crevice's steep walls count no more than the rest. With far too much noise, most draws land on flat ground, and the paths start to wander. So $\sigma$ needs tuning, for the rivals as much as for IGSA.

# %% [markdown]
# ## A fair race
#
# Besides PGD and EOT, the paper compares with two attacks that were designed to *transfer* between models. MI-FGSM is PGD with momentum. DIM adds input diversity to that: on half of its steps, it shrinks the image by up to a tenth and pads it with black, at random. The authors also offer IGSA as a plug-in to such attacks, so we include IGSA with DIM's shrinking inside every one of its gradients.
#
# An IGSA step costs $3N$ passes through the model: a forward and a backward one for each gradient, and a forward one for each $L_j$. A PGD step costs 2. In the paper's table of times, DIM gets about a twentieth as long as IGSA. We run those three baselines twice: for the ten steps that are customary, and with as many passes as IGSA has.
#
# We chose the settings on ten other photos. With so few passes, EOT and IGSA both prefer many steps to many samples, so this page uses only $N = 2$, where the authors use 20, and $\sigma = 0.05$, half of theirs. Doubling the step size helped neither them nor PGD, and a smaller $\mu$ did not help IGSA. MI-FGSM and DIM keep their usual settings.

# %%
noisy = {"samples": size.samples, "sigma": 0.05}
contestants = {
    "PGD": igsa.PGD(),
    "MI-FGSM": igsa.MIFGSM(),
    "DIM": igsa.DIM(),
    "EOT": igsa.EOT(**noisy),
    "IGSA": igsa.IGSA(**noisy),
    "IGSA + DIM": igsa.IGSA(**noisy, zoom=1.1),
}
attacks = {name: attack.within(size.passes) for name, attack in contestants.items()}
brief = {f"{name}, 10 steps": replace(contestants[name], steps=10) for name in list(attacks)[:3]}

UNSEEN = {
    "JPEG 50": disturb.jpeg(50),
    "Blur": disturb.blur(1.0),
    "Rotate 5°": disturb.rotate(5),
    "Resize 0.75": disturb.resize(0.75),
    "Brightness 0.25": disturb.brightness(0.25),
    "Perspective": disturb.perspective(0.25, seed),
    "Combined": disturb.combined(disturb.rotate(5), disturb.contrast(0.5), disturb.jpeg(70)),
}
ALL = {"None": disturb.unchanged, "Noise 0.1": disturb.noise(0.1, seed)} | UNSEEN


@nb.stage
def attacked(attack, model, images, **goal):
    return attack(model, images, seed=run.seed, progress=run.progress, **goal)


def race(entrants, model, images, disturbances=ALL, **goal):
    made = {name: attacked(attack, model, images, **goal) for name, attack in entrants.items()}
    return igsa.evaluate(model, images, made, disturbances, **goal)


report = race(brief | attacks, net, x, target=target)

# %% [markdown]
# Pick a disturbance, and turn it up. Which image is the last to stop saying what the attacker wants? The sentence underneath counts all the photos, and not only this one.

# %% tags=["plot"]
LADDERS = {
    "JPEG": ("quality {}", disturb.jpeg, [90, 70, 50, 30, 10]),
    "Blur": ("{} pixels", disturb.blur, [0.4, 0.7, 1.0, 1.4, 2.0]),
    "Rotation": ("{} degrees", disturb.rotate, [1, 2, 5, 10, 20]),
}
trio = {name: report.images[name] for name in ("PGD", "IGSA", "DIM")}


def draw_disturbed(kind, strength):
    words, make, values = LADDERS[kind]
    one = make(values[strength - 1])
    fig, axes = nb.figure(3, height=2.6)
    fig.set_figwidth(5.4)
    verdicts(axes, one(torch.stack([images[0] for images in trio.values()])), trio)
    hits = {k: (predict(net, one(v)).argmax(1).cpu() == target).sum() for k, v in trio.items()}
    counts = ", ".join(f"{name} on {hit}" for name, hit in hits.items())
    return (
        fig,
        f"{kind}, {words.format(values[strength - 1])}. Of {len(x)} photos, these still work: {counts}.",
    )


nb.explore(
    draw_disturbed,
    "Three attacked versions of one photo after a disturbance, with the model's answer under each.",
    photo=True,
    kind=nb.choice("Disturbance", list(LADDERS)),
    strength=nb.slider("Strength", range(1, size.strengths + 1), start=(size.strengths + 1) // 2),
)

# %% tags=["plot"]
rates = report.to_frame()
fig, ax = nb.figure(height=4.5)
ax.imshow(rates.T, cmap="Oranges", vmin=0, vmax=1.4, aspect="auto")
for (row, column), rate in np.ndenumerate(rates.T):
    ax.text(column, row, f"{rate:.0%}", ha="center", va="center", size=9)
ax.set_xticks(range(len(rates)), rates.index, rotation=30, ha="left", size=9)
ax.set_yticks(range(rates.shape[1]), rates.columns)
ax.xaxis.tick_top()
ax.axvline(1.5, color="white", linewidth=4)
for edge in (0.5, 3.5, 9.5):
    ax.axhline(edge, color="white", linewidth=4)
ax.spines[:].set_visible(False)
nb.show(
    fig, "A table of success rates, with a row for each attack and a column for each disturbance."
)
nb.say(f"Each of the six attacks in the large block has {size.passes} passes for a photo.")

# %% [markdown]
# Each cell is the share of photos that the model takes for the attacker's target. Gaussian noise stands apart on the left, because EOT and IGSA have rehearsed it. The bottom row is the other side of the bargain: how often a *clean* photo keeps its answer after that disturbance.
#
# For the claims we average over the seven unseen disturbances, and compare attacks photo by photo.


# %% tags=["report"]
def interval(values, over="photos"):
    enough = len(values) >= stats.FEWEST_BOOTSTRAP_CASES
    return (stats.bootstrap if enough else stats.t_interval)(values, over=over)


def survived(report):
    """For each attack and image, the share of the unseen disturbances that it survives."""
    return {name: hits[-len(UNSEEN) :].float().mean(0) for name, hits in report.success.items()}


def lead(id, text, scores, rivals, ours="IGSA", over="photos", **options):
    rival = max(rivals, key=lambda name: scores[name].mean())
    gap = interval(scores[ours] - scores[rival], over)
    options = {"metric": f"the lead of {ours} over {rival}", "above": 0, "spec": ".0%"} | options
    nb.claim(id, text, gap, **options)


robust = survived(report)
table = nb.Reported("51%, against 13% for DIM and 0% for PGD", "ResNet-34, combined", False)
text = "IGSA survives unseen disturbances better than PGD, MI-FGSM and DIM as they are usually run."
lead("beats-brief-attacks", text, robust, brief, paper=table, assumes="holds")
text = "It survives better than PGD and MI-FGSM with as many passes."
lead("beats-pgd", text, robust, ["PGD", "MI-FGSM"], paper=table, assumes="holds")
text = "It survives better than DIM with as many passes."
lead("beats-dim", text, robust, ["DIM"], paper=table, assumes="reversed")
text = "It survives better than EOT with as many passes."
lead(
    "beats-eot",
    text,
    robust,
    ["EOT"],
    paper=nb.Reported("51% against 23%", "ResNet-34, combined", False),
)

# %% [markdown]
# Half of the paper's story stands. Rehearsing with noise makes an image tougher, even against JPEG, blur and rotation, which it never met. Against attacks that stop after ten steps, IGSA wins.
#
# The other half does not survive an equal budget. Plain EOT is a match for IGSA, as the family likeness led us to expect. And DIM, left to run for as long, is far ahead of both. Look at the columns for resizing and perspective, where noise is of almost no help. DIM has in effect rehearsed resizing, so that column flatters it, but it leads on the others too. Our reading is that *what* you rehearse matters more than how cleverly you sample it. Resampling an image blurs it and moves its pixels, and that is what most real disturbances do. Give IGSA the same rehearsal, and it closes most of the gap.
#
# For a model's owner, the warning only gets louder. An attack from 2019 survives each of the seven disturbances on half of the photos or more.
#
# It helps to look at the changes themselves. Below is the middle of one photo's $\delta$ from each attack, magnified so that $\pm\epsilon$ spans the whole range of colour, and what is left of it after a blur.

# %% tags=["plot"]
fig, axes = nb.figure(4, 2, height=3.9)
middle = slice(x.shape[3] // 4, 3 * x.shape[3] // 4)
for column, name in zip(axes.T, ["PGD", "EOT", "IGSA", "DIM"], strict=True):
    delta = (0.5 + (report.images[name][:1] - x[:1]) / (2 * attacks[name].eps)).clamp(0, 1)
    for ax, view in zip(column, [delta, disturb.blur(1.0)(delta)], strict=True):
        ax.imshow(view[0, :, middle, middle].permute(1, 2, 0), interpolation="nearest")
        ax.set(xticks=[], yticks=[])
    column[0].set(title=name)
axes[0, 0].set(ylabel="the change")
axes[1, 0].set(ylabel="after a blur")
nb.show(fig, "Four attacks' changes to one photo, before and after a blur.", photo=True)

# %% [markdown]
# A blur wipes out whatever varies from one pixel to the next, and spares broader strokes. In the bottom row, by far the most is left of DIM's change. It is coarser, and with its momentum it also uses the whole of $\epsilon$ at nearly every pixel.

# %% [markdown]
# ## Which part does the work?
#
# IGSA has three ingredients: the noise, the gradient step, and the weights $L_j$. Without the noise it is PGD, which we have seen. We now remove each of the others, with the number of steps held fixed. We also try the paper's own formula, with the raw gradient. The `full` scale adds its penalty $\lambda \lvert\delta\rvert$, which is not in the released code either.

# %%
full = attacks["IGSA"]
ablations = {
    "No weights": replace(full, weighted=False),
    "No gradient step": replace(full, mu=0, kappa=1),
    "The paper's formula": replace(full, signed=False, mu=1, kappa=1),
} | {f"Penalty {weight}": replace(full, penalty=weight) for weight in size.penalties}
robust |= survived(race(ablations, net, x, target=target))

# %% tags=["report"]
shown = {"IGSA": full, "PGD": attacks["PGD"]} | ablations
rows = {k: {"Passes": a.passes, "Survives": interval(robust[k])} for k, a in shown.items()}
nb.table(pd.DataFrame(rows).T.rename_axis("Attack"), {"Survives": ".0%"})
text = "The gradient step is what makes the sampled disturbances useful."
lead("gradient-step-matters", text, robust, ["No gradient step"], assumes="holds")
text = "Weighting the disturbances by their loss helps."
lead("weights-matter", text, robust, ["No weights"])

# %% [markdown]
# Without its gradient step the attack gets nowhere, since a few random directions say next to nothing about 50,000 pixels. The weights cost a third of the computation, and with our two voters they change little. The paper's formula, taken literally, leaves the full noise in each $h_j$, where it competes with a small gradient. The constants in the code matter.
#
# The paper's most striking figure is about the number of samples: five of its own beat fifty random ones. A sweep over $N$ is too slow on the ResNet, so we train a small network on CIFAR-10, and measure success under Gaussian noise. The limit on each pixel is the paper's for that data, $\epsilon = 8/255$. For use later on, we train a second network *adversarially*, on images that two steps of PGD have just moved by up to $4/255$.

# %%
drawn = "builtin" in (dataset, size.dataset)
cifar_train, cifar_test = load_objects("builtin" if drawn else "cifar10_subset")
nb.say(
    "Built-in silhouettes stand in for CIFAR-10 here."
    if drawn
    else "CIFAR-10 is by Krizhevsky, Nair and Hinton. Our copy is stored as JPEG, and so is a little smooth."
)


@nb.stage
def small_weights(defended):
    made = small_convnet(10, width=24, seed=run.seed).to(run.device)
    sparring = igsa.PGD(eps=4 / 255, steps=2, step_size=3 / 255, start="uniform", rounded=False)
    spar = (lambda x, y, step: sparring(made, x, label=y, seed=step)) if defended else None
    options = {"batch_size": 64, "seed": run.seed, "progress": run.progress}
    fit_classifier(made, cifar_train, steps=size.training, perturb=spar, **options)
    return made.state_dict()


plain, defended = (small_convnet(10, width=24).to(run.device).eval() for _ in range(2))
plain.load_state_dict(small_weights(False))
defended.load_state_dict(small_weights(True))
known = sum(
    predict(m, cifar_test.images).argmax(1).cpu() == cifar_test.labels for m in (plain, defended)
)
order = known.argsort(descending=True, stable=True)  # first the images that both get right
small = cifar_test[order[: size.small_images]]
aims = (small.labels + torch.randint(1, 10, (len(small),), generator=generator(seed))) % 10

# %%
makers = {
    "IGSA": igsa.IGSA,
    "EOT": igsa.EOT,
    "No gradient step": lambda **settings: igsa.IGSA(mu=0, kappa=1, **settings),
}
counts = {name: size.sweep + [50] * (name != "IGSA") for name in makers}
entrants = {
    f"{name} {n}": make(eps=8 / 255, samples=n, sigma=0.05, steps=size.small_steps)
    for name, make in makers.items()
    for n in counts[name]
}
swept = race(entrants, plain, small.images, {"Noise": disturb.noise(0.05, seed)}, target=aims)
noisy_success = {name: hits[0].float() for name, hits in swept.success.items()}

# %% tags=["plot"]
fig, axes = nb.figure(2, height=2.8, sharey=True)
for name, colour in zip(makers, [nb.METHOD, nb.BLUE, "black"], strict=True):
    keys = [f"{name} {n}" for n in counts[name]]
    success = [noisy_success[key].mean() for key in keys]
    axes[0].semilogx(counts[name], success, "o-", color=colour, label=name)
    axes[1].semilogx([entrants[key].passes for key in keys], success, "o-", color=colour)
axes[0].set(xlabel="samples, N", ylabel="success under noise", ylim=(-0.03, 1))
axes[0].set_xticks(counts["EOT"], counts["EOT"])
axes[0].minorticks_off()
axes[1].set(xlabel="passes of the model")
fig.legend(loc="outside upper center", ncols=3)
nb.show(
    fig,
    "Success under noise against samples and against passes, for IGSA, EOT and the search without gradients.",
)

# %% tags=["report"]
few = f"IGSA {min(5, size.sweep[-1])}"
paper = nb.Reported("over 80% against about 60%", "ImageNet, under noise", False)
options = {"ours": few, "over": "images", "paper": paper}
text = "Five inverse-gradient samples beat fifty random ones that are used without gradients."
lead(
    "fewer-samples-than-search",
    text,
    noisy_success,
    ["No gradient step 50"],
    assumes="holds",
    **options,
)
text = "They beat fifty samples of EOT, which does use gradients."
lead("fewer-samples-than-eot", text, noisy_success, ["EOT 50"], **options)

# %% [markdown]
# So the claim depends on what "random samples" means. If the rival may only *evaluate* the loss at its draws, as in the paper's argument about covering a space, then one gradient step is worth more than fifty of them. But EOT as people use it takes a gradient at every draw too, and then the two curves almost coincide: one sample does most of the work, and fifty of EOT's are slightly ahead of five of IGSA's. We could not find out which the paper ran, and its repository has neither.

# %% [markdown]
# ## Is it a wider basin?
#
# The paper explains its results by expanding the objective. With its own formula, $h = \phi + \nabla C$, and to leading order, it is
#
# $$
# C + \lVert \nabla C \rVert^2 + \frac{\sigma^2}{2} \operatorname{tr} \nabla^2 C .
# $$
#
# The middle term penalises steep slopes. The last is the total curvature of the loss, the sum of its second derivatives along every pixel, so minimising it favours wide valleys. The paper argues further that natural images sit in wide valleys, and that IGSA's images are therefore *more likely* under the distribution of real data.
#
# All of this can be measured. For the width, we add growing noise and see when the target is lost. For the curvature, we take second differences along random directions. For the likelihood, we fit a mixture of Gaussians to small patches of other photos, a classical model of natural images.

# %%
sigmas = np.linspace(0, 0.3, 2 + size.strengths).tolist()
unused = photos.images[~torch.isin(torch.arange(len(photos.images)), chosen)]
natural = unused if len(unused) >= 6 else load_photos("builtin", x.shape[3], most=16).images
if dataset == "builtin" or natural is not unused:
    nb.say(
        "The patches here are from scikit-learn's two sample photos, as are any built-in photos."
    )
density = igsa.PatchDensity(natural, components=2 * size.strengths, seed=seed)


@nb.stage
def landscape(images, classes):
    kept = igsa.survival(net, images, classes, sigmas, draws=2, seed=run.seed)
    return kept, igsa.curvature(net, images, classes, sigma=0.05, seed=run.seed)


points = {"Clean photo": (x, y)} | {name: (report.images[name], target) for name in attacks}
kept, bend = (
    dict(zip(points, part, strict=True))
    for part in zip(*(landscape(*p) for p in points.values()), strict=True)
)
radius = {name: torch.trapezoid(curve, torch.tensor(sigmas), dim=0) for name, curve in kept.items()}
likelihood = {name: density(images) for name, (images, _) in points.items()}

# %% tags=["plot"]
fig, (left, right) = nb.figure(2, height=3.2, width_ratios=[1.2, 1])
for i, name in enumerate(points):
    colour = COLOURS.get(name, "black")
    left.plot(sigmas, kept[name].mean(1), color=colour, label=name, linestyle="-" if i else ":")
    right.plot(likelihood[name], [i] * len(x), "|", color=colour, markersize=9)
left.set(xlabel="noise added, σ", ylabel="share that keeps its class")
left.legend(fontsize=8)
right.set_yticks(range(len(points)), list(points))
right.set(xlabel="log-likelihood, nats a value")
right.invert_yaxis()
nb.show(
    fig,
    "Left: how much noise each kind of image withstands. Right: every attack is far less likely than a clean photo under a model of natural patches.",
)

# %% tags=["report"]
change = {
    name: (images - x).square().mean((1, 2, 3)).sqrt() * 255 for name, (images, _) in points.items()
}
columns = {
    "Noise withstood": radius,
    "Curvature": bend,
    "Log-likelihood": likelihood,
    "RMS change": change,
}
means = {title: {k: v.mean().item() for k, v in one.items()} for title, one in columns.items()}
formats = dict(zip(columns, [".3f", ",.0f", ".2f", ".1f"], strict=True))
nb.table(pd.DataFrame(means).rename_axis("Image"), formats)
for id, text, scores, metric, spec, verdict in [
    (
        "wider-basin",
        "IGSA ends in a wider basin than PGD.",
        radius,
        "the extra noise that it withstands",
        ".3f",
        "holds",
    ),
    (
        "nearer-the-data",
        "Its images are more like natural ones than PGD's.",
        likelihood,
        "its lead in log-likelihood",
        ".2f",
        None,
    ),
]:
    paper = nb.Reported("argued from the expansion", "its theory section", False)
    lead(id, text, scores, ["PGD"], metric=metric, spec=spec, paper=paper, assumes=verdict)

# %% [markdown]
# The table's *noise withstood* is the area under each curve. The basin is wider, for IGSA and for EOT alike. The curvature says less than we hoped. Most attacks have driven the loss to zero, where it is flat, and a real photograph's is far more curved than theirs. Yet under strong noise no attack is as steady as a real photograph, whose class fades slowly where an adversarial one falls off a cliff. That difference is a handle for *detecting* such images.
#
# As for likelihood, keep the scale of the right-hand plot in view. IGSA's lead over PGD is real, but tiny beside the distance from either to a clean photo. What mostly sets an attack's likelihood is the size of its change, in the table's last column: the two attacks with momentum push nearly every pixel to the limit. DIM's images are among the least natural and are the most robust, so being natural is not what makes them robust.

# %% [markdown]
# ## Other models, and a defended one
#
# So far the attacker has had the model's gradients: a *white box*. A real attacker often has only a similar model. Images that are made on one network and shown to another are a *black-box transfer* attack, and being moved to another network is one more unknown disturbance.
#
# Targeted attacks rarely transfer, so here we attack without a target, and count the photos on which the other model changes its answer. The other models are ImageNet classifiers, and random noise of the same size is the control. We also return to the two small networks, to see what adversarial training is worth.

# %%
rivals = {name: attack.within(size.transfer_passes) for name, attack in contestants.items()}
longer = {"step_size": 4 / 255}  # so that every attack can reach the limit on this smaller budget
made = {k: attacked(replace(attack, **longer), net, x, label=y) for k, attack in rivals.items()}
signs = torch.randint(2, x.shape, generator=generator(seed + 1)) * 2 - 1
made["Random signs"] = (x + signs * full.eps).clamp(0, 1)


@nb.stage
def transferred(name):
    victim = classifier(name, seed=1)
    before = predict(victim, x).argmax(1)
    return {
        key: (predict(victim, images).argmax(1) != before).float() for key, images in made.items()
    }


flips = {
    title: transferred(name)
    for title, name in size.victims.items()
    if name != model or name == "tiny"
}
modest = {k: replace(a, eps=8 / 255).within(6 * size.small_steps) for k, a in contestants.items()}
armoured = race(
    modest,
    defended,
    small.images,
    target=aims,
)
exposed = igsa.stress_test(plain, small.images, ALL, target=aims, attacks=modest, seed=run.seed)

# %% tags=["plot"]
fig, axes = nb.figure(2, height=3.0, sharey=True)
panels = [flips, {"ordinary": survived(exposed), "adversarially trained": survived(armoured)}]
for ax, groups in zip(axes, panels, strict=True):
    for i, (name, colour) in enumerate((COLOURS | {"Random signs": "black"}).items()):
        heights = [group.get(name, group.get("No attack")).mean() for group in groups.values()]
        label = name.replace("Random signs", "control")
        ax.bar(np.arange(len(groups)) + 0.12 * (i - 3), heights, 0.11, color=colour, label=label)
    ax.set_xticks(range(len(groups)), list(groups))
axes[0].set(title="Transfer, untargeted", ylabel="success", ylim=(0, 1))
axes[1].set(title="Small networks, targeted and disturbed")
axes[1].legend(ncols=2, fontsize=8, loc="upper right")
nb.show(
    fig,
    "Left: each attack's success on two other models. Right: its success on an ordinary and an adversarially trained small network.",
)
nb.say(
    "The control on the right is no attack at all. On clean test images, the ordinary network gets "
    f"{accuracy(plain, cifar_test):.0%} right, and the adversarially trained one {accuracy(defended, cifar_test):.0%}."
)

# %% tags=["report"]
transfer = {name: sum(one[name] for one in flips.values()) / len(flips) for name in made}
paper = nb.Reported("reported; figures not known to us", "ImageNet", False)
lead("transfers", "IGSA transfers to other models better than PGD.", transfer, ["PGD"], paper=paper)
text = "It transfers better than the attacks that were designed to."
lead("transfers-best", text, transfer, ["MI-FGSM", "DIM"], paper=paper)
paper = nb.Reported(
    "27% against 19% for the next best", "an adversarially trained ResNet-50", False
)
text = "It beats the baselines against an adversarially trained model."
lead(
    "beats-defence",
    text,
    survived(armoured),
    list(attacks)[:4],
    over="images",
    paper=paper,
    spec=".1%",
)

# %% [markdown]
# DIM wins at transfer too, even across the divide from convolutions to a transformer. IGSA shows no lead over PGD, and this time giving it DIM's shrinking closes little of the gap.
#
# On the right, with $\epsilon = 8/255$, no attack does very well, and adversarial training cuts them all down to about the same height. The lead that decides the last claim is under one point. Perhaps such a network has no narrow crevices left to fall into, so that it hardly matters how cleverly one avoids them. Unlike preprocessing, this defence changes the loss itself, and it pays for that in clean accuracy.

# %% [markdown]
# ## What survived

# %%
nb.not_tested(
    "faces",
    "The attack also fools face recognition after disturbance.",
    "we use no pictures of people. The loss= argument takes a distance between embeddings, which is all that such an attack needs.",
)
nb.scorecard()

# %% [markdown]
# The intervals are over photos, each with noise of its own. Where a claim names several rivals, it is judged against the strongest. Our development runs used these same photos, with other noise, after the settings had been chosen.
#
# We had the authors' code, the abstract and a summary, but not the paper's text. These are our departures:
#
# - **The budget.** The authors use $N = 20$ and 200 steps at 224 pixels, over thirty times our passes. More would lift every attack that has room to rise. The `full` scale comes nearer, and has not been run.
# - **The start and the clipping.** Their code starts with nearly every pixel at $+\epsilon$, clips to valid pixels only at the end, and does not round. We start every attack from zero, clip at each step, and round. `IGSA(start="authors", clip_each_step=False, rounded=False)` is theirs.
# - **The penalty.** We read $\lambda\lvert\delta\rvert$ as adding $\lambda \operatorname{sign}(\delta)$ to the vote.
# - **The models and data.** A ResNet-18, in 16-bit floats where those are faster, and openly licensed photos stand in for their larger networks and ImageNet, and a small CIFAR-10 network for their defended ones. Our rotation is bilinear, where theirs takes the nearest pixel. The likelihood model is our choice.

# %% [markdown]
# ## Does your preprocessing protect you?
#
# That is the practical question, and `stress_test` asks it. Give it your model, some images, and whatever your pipeline does to an image, as a function. The function needs no gradient, since the attacks never see it. Here is a defence that was once popular: keep only four bits of each pixel, and take a median.


# %%
def my_preprocessing(images):
    coarse = (images * 15).round() / 15
    padded = torch.nn.functional.pad(coarse, [1] * 4, mode="replicate")
    return padded.unfold(2, 3, 1).unfold(3, 3, 1).flatten(4).median(4).values


defences = {"None": disturb.unchanged, "Mine": my_preprocessing}
# From scratch: igsa.stress_test(net, x, defences, target=target). We have the attacks already.
mine = igsa.evaluate(
    net, x, {name: report.images[name] for name in attacks}, defences, target=target
)
nb.table(mine.to_frame(intervals=True).T.rename_axis("Success"), ".0%")

# %% [markdown]
# If PGD is the only attack that you try, a defence like this looks good. Read such a table in one direction only. A high rate proves that a defence is broken, but a low one proves nothing, because an attacker who *knows* your preprocessing can rehearse exactly that.
#
# Your own classifier and photos can drive every experiment on photos in this chapter. The small CIFAR-10 networks stay as they are.
#
# ```bash
# iclr26 run igsa -p model=you/your-classifier -p dataset=my_photos/ -p side=224
# ```

# %% [markdown]
# ## Exercises
#
# **1. The best attack on a linear model (five minutes).** A two-class model has the logits $w_0 \cdot x$ and $w_1 \cdot x$. Which $\delta$, with no entry beyond $\pm\epsilon$, favours class 1 the most? Why can no amount of rehearsal with noise improve on it?


# %% tags=["exercise"]
def best_delta(weights, eps):
    """`weights` is (2, pixels)."""
    raise NotImplementedError


@nb.checker
def check_delta(answer):
    linear = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(12, 2)).requires_grad_(False)
    grey = torch.full((1, 3, 2, 2), 128 / 255)
    found = igsa.IGSA(steps=12, samples=2)(linear, grey, target=[1]) - grey
    assert torch.allclose(answer(linear[1].weight, 16 / 255), found.flatten(), atol=1e-6)


check_delta(best_delta)


# %% tags=["solution"]
def best_delta(weights, eps):
    return eps * (weights[1] - weights[0]).sign()  # the gradient has this sign everywhere


check_delta(best_delta)

# %% [markdown]
# **2. A gradient without gradients (ten minutes).** Estimate $\nabla C(u)$ from values of $C$ alone, as the mean of $C(u + \phi)\,\phi / \sigma^2$. The check's loss is large, so that the plain estimate drowns in noise. Subtract something that does not change the mean. Would that rescue the attack with no gradient step?


# %% tags=["exercise"]
def estimated_gradient(C, u, phi, sigma):
    """`C` takes points (N, d) to losses (N,), and `phi` (N, d) has the standard deviation `sigma`."""
    raise NotImplementedError


@nb.checker
def check_estimate(answer):
    u, phi = torch.tensor([1.0, -2.0, 0.5]), 0.1 * torch.randn(4000, 3, generator=generator(0))
    found = answer(lambda points: 100 + points.square().sum(-1) / 2, u, phi, 0.1)
    assert torch.allclose(found, u, atol=0.2), f"The gradient is {u}, and you have {found}"


check_estimate(estimated_gradient)


# %% tags=["solution"]
def estimated_gradient(C, u, phi, sigma):
    losses = C(u + phi)  # even so, it takes about as many samples as there are pixels
    return (losses - losses.mean()) @ phi / (len(phi) * sigma**2)


check_estimate(estimated_gradient)

# %% [markdown]
# **3. Rehearse the right thing (fifteen minutes).** Write an attack whose changes are smooth from the start: blur the gradient with `disturb.blur(1.0)` before the step. That function expects values in $[0, 1]$, so shift and scale around it. Then enter your attack in the race. Which disturbances does it help with?


# %% tags=["exercise"]
class Smooth(igsa.PGD):
    def direction(self, C, x, delta, last, dice):
        raise NotImplementedError


@nb.checker
def check_smooth(answer):
    image, aim = small.images[:2], aims[:2]
    ours, pgd = (
        kind(steps=2, rounded=False)(plain, image, target=aim) - image
        for kind in (answer, igsa.PGD)
    )
    assert (ours * pgd).sum() > 0, "It should still go downhill"
    assert ours.diff().abs().mean() < 0.8 * pgd.diff().abs().mean(), "No smoother than PGD"


check_smooth(Smooth)


# %% tags=["solution"]
class Smooth(igsa.PGD):
    def direction(self, C, x, delta, last, dice):
        g = super().direction(C, x, delta, last, dice)
        return disturb.blur(1.0)(0.5 + g / (2 * g.abs().amax((1, 2, 3), keepdim=True))) - 0.5


check_smooth(Smooth)

# %% [markdown]
# **4. A disturbance that nothing rehearses (open).** Find a preprocessing that stops every attack in this chapter, and keeps the clean answer on nine photos in ten. Then change sides, and break it with an attack that knows about it. Which took you longer?
