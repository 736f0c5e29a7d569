# ---
# jupyter:
#   iclr26:
#     basis: A reconstruction from the abstract and a detailed second-hand summary. InfoMEC follows the code of Hsu et al. We found no code by the authors.
# ---

# %% [markdown]
# # When two networks learn the same representation
#
# *[Statistical and structural identifiability in representation learning](https://arxiv.org/abs/2603.11970)*, by Walter Nelson, Marco Fumero, Theofanis Karaletsos and Francesco Locatello, ICLR 2026.

# %% [markdown]
# Train an autoencoder twice, with two seeds. Neuron 3 of the first has nothing to do with neuron 3 of the second. Yet plot the two clouds of latents, and one looks like the other, turned round. If you have ever tried to interpret a latent dimension, you have needed to know which parts of a representation are luck.
#
# This paper splits that question in two. Does every run learn the *same* representation, and is it the *right* one? It proves that runs agree up to a rotation whenever the rest of the network nearly preserves distances. And it observes that a method from the 1990s, independent component analysis (ICA), can remove that last rotation with no labels and no retraining.
#
# We will measure how far runs agree, turn the dial that the theorem says controls it, and then use ICA to recover the true factors of some pictures and to find the batch effects in real microscopy data.

# %% tags=["parameters"]
import os

scale = os.environ.get("ICLR26_SCALE", "book")  # smoke, book or full
seed = 0
device = "auto"
dataset = ""  # bbbc021, builtin, or your own .npz file of embeddings, for the closing section
scenes = ""  # sprites or shapes3d: the pictures whose factors are known

# %% tags=["setup"]
from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy.stats import spearmanr
from torch.nn.functional import avg_pool2d

import iclr26lib.notebook as nb
import iclr26lib.papers.identifiability as ident
from iclr26lib import stats
from iclr26lib.conventions import generator, progress_bar
from iclr26lib.data.drawn import SPRITE_FACTORS, draw_sprites, drawn_garments, sprites
from iclr26lib.data.garments import FAMILIES
from iclr26lib.data.image_sets import load_fashion, load_shapes3d
from iclr26lib.data.profiles import generated_profiles, load_bbbc021, read_embeddings
from iclr26lib.errors import unknown

run = nb.setup(scale, seed, device, dataset=dataset, scenes=scenes)

# %%
size = run.sizes(  # (smoke, book, full)
    pairs=(2, 8, 16),  # of independent runs
    seeds=(2, 10, 10),
    steps=(10, 2500, 20_000),
    width=(16, 64, 256),
    images=(400, 10_000, 10_000),
    scenes=(600, 10_000, 100_000),
    scored=(100, 2000, 10_000),  # scenes for InfoMEC
    leaks=([1.0, 0.5], [1.0, 0.9, 0.8, 0.65, 0.5, 0.3], [1.0, 0.95, 0.9, 0.8, 0.65, 0.5, 0.3]),
    decays=([0.1], [0.1, 0.3, 0.6, 1.0, 1.5], [0.01, 0.03, 0.1, 0.3, 1.0]),
    betas=([0.1], [0.01, 0.03, 0.1, 0.3, 0.6], [0.03, 0.1, 0.3, 1.0, 3.0]),
    travels=([0.3], [0.3, 0.45, 0.7, 0.85], [0.3, 0.45, 0.7, 0.85]),
    angles=([0, 45], range(0, 100, 10), range(0, 100, 10)),
    components=(8, 32, 32),
    dataset=("builtin", "bbbc021", "bbbc021"),
    pictures=("sprites", "sprites", "shapes3d"),
)
dataset = dataset or size.dataset
scenes = scenes or ("sprites" if dataset == "builtin" else size.pictures)
if scenes not in ("sprites", "shapes3d"):
    raise unknown("kind of scenes", scenes, ["sprites", "shapes3d"])
own = None if dataset in ("builtin", "bbbc021") else read_embeddings(dataset)
if own:  # a quick trial, so that a fault in the file shows now and not at the end
    widest = ident.LatentICA.fit(own["z"], 1).transform(own["z"])
    if "z2" in own:
        ident.alignment_report(own["z"], own["z2"], components=1)
    if "factors" in own:
        ident.infomec(own["factors"], widest)
    for name in own.keys() & {"batch", "label"}:
        ident.variance_explained(widest, own[name])
built_in = (size.dataset if own else dataset) == "builtin"
clothes = drawn_garments(size.images) if built_in else load_fashion()
cells = generated_profiles() if built_in else load_bbbc021()

# %% [markdown]
# ## The same, up to what?
#
# Call a network's representation $f$: it takes an input to $D$ numbers. Two runs give $f$ and $f'$. They will never be equal, so we allow a map $h$ from some class between them, and a small error $\epsilon$:
#
# $$
# \lVert f - h \circ f' \rVert \le \epsilon .
# $$
#
# If that holds for every two runs that minimise the loss, the paper calls the model *statistically* near-identifiable: the same on every run. If instead $h \circ f$ is near the true factors that generated the data, the model is *structurally* near-identifiable: right on every run. The second implies the first. A stopped clock shows that the first does not imply the second.
#
# Everything depends on the class of $h$. The smaller the class, the stronger the statement.
#
# | Class | What $h$ may do | What then has a meaning |
# |---|---|---|
# | Linear | Rotate, reflect and stretch | What a linear probe can read |
# | Rigid | Rotate and reflect | Distances and angles too |
# | Signed permutation | Reorder the axes, and flip them | Each single axis too |
#
# For example, the maps $(a, b)$ and $(-b, a)$ differ by a signed permutation. The map $(a + b,\ a - b)/\sqrt 2$ is a rigid motion away from both: it has the same distances, but neither of its axes is $a$. Each class has a classical solver for the best $h$.

# %%
nb.show_source(ident.align)

# %% [markdown]
# Let us try it. We train pairs of networks on Fashion-MNIST at half size, each from its own seed and on its own batches. There are plain autoencoders, *masked* ones, which must fill in the half of the patches that they were not shown, and classifiers with three hidden layers.

# %%
pixels = avg_pool2d(clothes.images, 2).flatten(1)  # (n, 14 * 14)
pixels = pixels - pixels.mean(0)
patches = (torch.arange(14)[:, None] // 2 * 7 + torch.arange(14) // 2).flatten()  # of 2 x 2 pixels
hidden, runs = (size.width, size.width), run.seeds(2 * size.pairs)


@nb.stage
def fitted_weights(models, *data, steps=size.steps, **options):
    ident.fit(models, *data, steps=steps, seed=run.seed, progress=run.progress, **options)
    return [model.state_dict() for model in models]


def train(models, *data, **options):
    """Train the models as one stack, and give them back on the CPU."""
    weights = fitted_weights([model.to(run.device) for model in models], *data, **options)
    for model, state in zip(models, weights, strict=True):
        model.cpu().requires_grad_(False).load_state_dict(state)
    return models


plain = partial(ident.Autoencoder, 196, 8, hidden)
masked = partial(plain, masked=0.5, patches=patches)
latents = {}
for name, make in [("Autoencoder", plain), ("Masked autoencoder", masked)]:
    models = train([make(seed=s) for s in runs], pixels, weight_decay=0.3)
    latents[name] = [model.encode(pixels) for model in models]
models = [ident.Supervised(196, 10, seed=s) for s in runs]
models = train(models, pixels, clothes.labels, weight_decay=0.3)
for layer in (1, 2, 3):
    latents[f"Classifier, layer {layer}"] = [model.encode(pixels, layer) for model in models]


# %% tags=["plot"]
def draw_alignment(name, kind):
    A, B = (z[:4000] - z[:4000].mean(0) for z in latents[name][:2])
    A, B = A.double() / A.std(), B.double() / B.std()
    mapped = A if kind is None else A @ ident.align(A, B, kind)
    view = torch.linalg.svd(B, full_matrices=False).Vh[:2].T  # the second run's two widest axes
    fig, axes = nb.figure(2, height=2.7, sharex=True, sharey=True)
    groups = FAMILIES[clothes.labels[:300]]
    for ax, z, title in zip(axes, [mapped, B], ["First run, mapped", "Second run"], strict=True):
        for group, label in enumerate(["tops", "trousers", "shoes", "bags"]):
            points = z[:300][groups == group] @ view
            ax.scatter(*points.T, s=7, linewidths=0, color=nb.RIVALS[group], label=label)
        ax.set(title=title, xlabel="widest direction", xticks=[], yticks=[])
    reach = 1.1 * (B[:300] @ view).abs().max()
    axes[0].set(xlim=(-reach, reach), ylim=(-reach, reach), ylabel="second widest")
    axes[1].legend(loc="center left", bbox_to_anchor=(1, 0.5), markerscale=2)
    return fig


kinds = {"nothing": None, "a permutation": "permutation", "a rigid map": "rigid"}
nb.explore(
    draw_alignment,
    "The latents of two runs as two clouds of points, coloured by kind of garment.",
    name=nb.choice("Network", ["Autoencoder", "Masked autoencoder", "Classifier, layer 2"]),
    kind=nb.slider("Allow", kinds | {"a linear map": "linear"}),
)
nb.say(
    "The garments here are built-in silhouettes, in place of Fashion-MNIST."
    if built_in
    else "Fashion-MNIST is by Xiao, Rasul and Vollgraf (MIT licence)."
)

# %% [markdown]
# Each dot is one garment, seen by two networks. Move the slider: how much freedom does the first cloud need to become the second? Reordering the axes gets part of the way. A rotation does nearly all the rest, and stretching adds the last touch.
#
# To put a number on that, we follow the paper: the mean distance between matching points, as a share of the cloud's diameter. We fit each map on half of the examples and score it on the other half. *Chance* is a rigid map fitted to wrongly paired examples.


# %%
@nb.stage
def agreement(zs):
    """One row for each pair of runs. No run is in two pairs."""
    reports = [ident.alignment_report(*zs[i : i + 2], seed=i) for i in range(0, len(zs), 2)]
    gains = [
        {f"{r} efficiency": one.efficiency(r) for r in ("ica", "pca", "random")} for one in reports
    ]
    return pd.DataFrame([asdict(one) | gain for one, gain in zip(reports, gains, strict=True)])


errors = pd.concat({name: agreement(zs) for name, zs in latents.items()}, names=["Network", "pair"])
means = errors.groupby("Network", sort=False).mean()
nb.table(means[["chance", "permutation", "rigid", "linear"]].rename(columns=str.title), ".3f")

# %% tags=["report"]
ratio = (errors.rigid / errors.permutation).unstack("Network")
nb.claim(
    "runs-agree-up-to-rotation",
    "Independent runs agree far better up to a rotation than axis by axis, in hidden layers too.",
    stats.t_interval(ratio.max(axis=1), over="pairs of runs"),
    metric="the rigid error over the permutation's, for the worst of the five representations,",
    below=0.8,
    spec=".2f",
    paper=nb.Reported("0.48 to 0.68", "Pythia, MAE, CheXpert and ResNet-18 pairs", False),
    assumes="holds",
)

# %% [markdown]
# A rotation can only fit better than a permutation, so a ratio below 1 would prove nothing, and we ask for 0.8. The pattern is the paper's. Notice the classifier. The deeper the layer, the less a rotation explains, while a linear map goes on fitting well: late layers agree on *what* to keep, but not on how much to stretch it.
#
# There is another way to see why single axes mislead. Take each latent of one autoencoder, and correlate it with each latent of its partner.

# %% tags=["plot"]
A, B = (z.double() - z.double().mean(0) for z in latents["Autoencoder"][:2])
fig, axes = nb.figure(2, height=3.0, sharey=True)
views = {"After the best permutation": "permutation", "After the best rigid map": "rigid"}
for ax, (title, kind) in zip(axes, views.items(), strict=True):
    correlations = torch.cat([A @ ident.align(A, B, kind), B], dim=1).T.corrcoef()[:8, 8:]
    shown = ax.imshow(correlations, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    ax.set(title=title, xlabel="latent of the second run")
axes[0].set(ylabel="latent of the first run")
fig.colorbar(shown, ax=axes, label="correlation")
nb.show(fig, "Two tables of correlations between the latents of two runs.")

# %% [markdown]
# On the left, most latents have only a loose match, and resemble several others as much. After a rotation, the diagonal is close to 1: each of the second run's latents was there all along, as a mixture of the first run's. The colour off the diagonal remains, because a run's own latents are correlated with each other.

# %% [markdown]
# ## Why a rotation?
#
# Split the network at the layer of interest. The front part $f$ makes the representation, and the back part $g$, the *decoder*, turns it into the output. Suppose that the outputs are the same on every run, as they are when two autoencoders both reconstruct well. Then $g \circ f = g' \circ f'$.
#
# Now suppose that each decoder preserves distances. Two latents are as far apart as their outputs, in either run. So the two clouds have all the same distances, and clouds with all the same distances are rotations of each other.
#
# Real decoders do distort. Say that, near any point, $g$ stretches or shrinks no direction by more than a factor $1 + L$. It is then called locally $(1 + L)$-*bi-Lipschitz*, and the paper's first theorem says that the argument fails gently:
#
# $$
# \epsilon = c_D\, \sqrt{2L + L^2}\; \Delta .
# $$
#
# Here $c_D$ depends only on the dimension, and we take $\Delta$ to be the diameter of the latents. The stretches at a point are the singular values of the decoder's Jacobian, so $L$ can be measured.

# %%
nb.show_source(ident.bilipschitz)

# %% [markdown]
# To *control* $L$, build a decoder out of rotations, with three leaky ReLUs between them. A leaky ReLU multiplies negative values by its *leak*. With a leak of 1 the decoder is a pure rotation and $L = 0$, and smaller leaks let it bend. We train such autoencoders with two latents on the garments' 16 principal components.

# %%
basis = ident.LatentICA.fit(pixels, 16, rotation="pca")
summary = basis.transform(pixels) * basis.mixing.norm(dim=1)  # principal components, not whitened
summary = summary / summary.std()


def leaky(leak, seed):
    decoder = ident.IsometricDecoder(16, leak, seed=seed)
    return ident.Autoencoder(16, 2, (32, 32), decoder=decoder, seed=seed)


rows, clouds = [], {}
stack = [leaky(leak, s) for leak in size.leaks for s in runs]
train(stack, summary, weight_decay=0.0, lr=1e-2, steps=size.steps * 3 // 5)
for leak, first in zip(size.leaks, range(0, len(stack), len(runs)), strict=True):
    models = stack[first : first + len(runs)]
    zs = [model.encode(summary[:3000]) for model in models]
    Ls = [ident.bilipschitz(m.decoder, z[:256]).mean() for m, z in zip(models, zs, strict=True)]
    outputs = [model.decoder(z) for model, z in zip(models, zs, strict=True)]
    clouds[leak] = zs[:2]
    for i in range(0, len(runs), 2):
        L = max(Ls[i], Ls[i + 1]).clamp(min=0).item()
        rigid = ident.alignment_report(zs[i], zs[i + 1], rescale=False).rigid
        apart = (outputs[i] - outputs[i + 1]).norm(dim=1).mean().item() / ident.diameter(outputs[i])
        rows.append({"leak": leak, "pair": i, "bound": (2 * L + L**2) ** 0.5, "rigid": rigid})
        rows[-1]["outputs"] = apart
sweep = pd.DataFrame(rows)

# %% tags=["plot"]
fig, (left, right) = nb.figure(2, height=3.1, width_ratios=[1.25, 1])
left.scatter(sweep.bound, sweep.rigid, s=16, color=nb.METHOD, label="latents, after a rigid map")
left.scatter(
    sweep.bound, sweep.outputs, s=14, color=nb.BLUE, marker="x", linewidths=0.8, label="outputs"
)
left.set(xlabel=r"$\sqrt{2L + L^2}$", ylabel="disagreement / diameter", ylim=(0, None))
left.legend(loc="upper left")
A, B = (z[:200].double() - z[:200].double().mean(0) for z in clouds[size.leaks[-1]])
A = A @ ident.align(A, B, "rigid")
right.plot(*torch.stack([A, B]).permute(2, 0, 1), color=nb.METHOD, linewidth=0.8)
right.scatter(*B.T, s=5, color="black", zorder=3)
right.set(title=f"One pair, with a leak of {size.leaks[-1]}", xlabel="latent 1", ylabel="latent 2")
nb.show(
    fig,
    "Left: the disagreement between two runs rises with the decoder's distortion. Right: short lines join each garment's places in two runs.",
)

# %% tags=["report"]
trend = [spearmanr(one.bound, one.rigid).statistic for _, one in sweep.groupby("pair")]
nb.claim(
    "distortion-predicts-disagreement",
    "The more the decoder distorts distances, the less two runs agree up to a rigid map.",
    stats.t_interval(trend, over="pairs of seeds"),
    metric="the rank correlation across leaks between the theorem's factor and the error",
    above=0,
    spec=".2f",
    paper=nb.Reported("the error rises with the constant", "autoencoders on MNIST", False),
    assumes="holds",
)

# %% [markdown]
# Each orange dot is a pair of runs. With no distortion they agree to a fraction of a percent, and the error rises with the theorem's factor. On the right, each line joins one garment's places in two runs. What is left is a warp that differs from place to place, which no rotation can undo.
#
# Two cautions. The theorem needs the *largest* $L$ anywhere, and we plot the mean, which is steadier. And the blue crosses show that its other premise slips too: bendier decoders also disagree more in their outputs. The experiment agrees with the theorem, but cannot say how much of the rise is due to each cause.

# %% [markdown]
# ## Removing the rotation
#
# Agreement up to a rotation still leaves each axis meaningless. We need a rule that picks the same axes in every run, by looking at that run alone.
#
# The first step is to *whiten*: centre the latents, and stretch them to have unit variance in every direction. Now variance can no longer prefer any direction, but *shape* can. A mixture of independent things is more bell-shaped than the things themselves, by the central limit theorem. So to unmix them, turn the axes until they look as little like a Gaussian as possible. That is ICA.
#
# Turn the dial until the cloud sits square. Where is the curve at its highest? Then make the factors Gaussian, and try again.


# %% tags=["plot"]
def turned(points, degrees):
    c, s = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return points @ torch.tensor([[c, s], [-s, c]], dtype=points.dtype)


def draw_dial(angle, gaussian):
    draw = torch.randn if gaussian else torch.rand
    factors = draw(20_000, 2, generator=generator(1))
    mixed = turned((factors - factors.mean(0)) / factors.std(0), -60)
    fig, (left, right) = nb.figure(2, height=2.6, width_ratios=[1, 1.5])
    left.scatter(*turned(mixed, angle)[:350].T, s=6, color=nb.BLUE, linewidths=0)
    left.set(xlim=(-3, 3), ylim=(-3, 3), aspect="equal", xlabel="axis 1", ylabel="axis 2")
    curve = [1000 * ident.non_gaussianity(turned(mixed, a)) for a in range(0, 91, 3)]
    right.plot(range(0, 91, 3), curve, color=nb.METHOD)
    right.plot(angle, 1000 * ident.non_gaussianity(turned(mixed, angle)), "ko", markersize=7)
    right.set(xlabel="rotation, degrees", ylabel="non-Gaussianity × 1000", ylim=(-0.1, 1.7))
    return fig


nb.explore(
    draw_dial,
    "A white cloud of points, and its non-Gaussianity at each angle of rotation.",
    angle=nb.slider("Rotation", size.angles),
    gaussian=nb.toggle("Gaussian factors"),
)

# %% [markdown]
# The curve peaks where the axes are the true factors, and again every quarter turn, which is the signed permutation that nothing can remove. A white Gaussian cloud looks the same from every angle, so there ICA has nothing to hold on to.
#
# The curve is $\sum_i \big(\mathbb E \log\cosh s_i - \gamma\big)^2$ over the components $s_i$, where $\gamma$ is what a Gaussian would give. *FastICA* climbs it by a fixed-point rule. For white data $Y$, each row $w$ of the rotation $W$ becomes
#
# $$
# w \leftarrow \mathbb E\big[\tanh(w \cdot y)\, y\big] - \mathbb E\big[1 - \tanh^2(w \cdot y)\big]\, w ,
# $$
#
# and the rows are then made orthogonal again.


# %%
def plain_fastica(Y, W, iterations):
    for _ in range(iterations):
        g = torch.tanh(Y @ W.T)  # (n, k)
        W = g.T @ Y / len(Y) - (1 - g**2).mean(0)[:, None] * W
        U, _, Vh = torch.linalg.svd(W)
        W = U @ Vh
    return W


# There are local peaks, so the library runs several starts at once, and keeps the best.
Y = (torch.rand(2000, 3, generator=generator(0)).double() - 0.5) * 12**0.5
starts = ident.random_rotations(4, 3)
together, _ = ident.fastica(Y, starts, iterations=5, tolerance=0)
assert torch.allclose(together, torch.stack([plain_fastica(Y, W, 5) for W in starts]))

# %% [markdown]
# The paper's second theorem says that this recipe turns agreement up to a linear map into agreement up to a signed permutation, at the price of a larger $\epsilon$. To test it, give each run its *own* ICA, fitted on examples of its own, and then allow only a permutation between them. The paper's *efficiency* is the share of the possible gain that this achieves:
#
# $$
# \text{efficiency} = \frac{e_\text{permutation} - e_\text{ICA}}{e_\text{permutation} - e_\text{rigid}} .
# $$
#
# We add two controls: a random rotation in place of ICA's, and no rotation at all, which leaves the principal axes of PCA.

# %% tags=["plot"]
fig, ax = nb.figure(height=3.0)
arms = {"ICA": nb.METHOD, "PCA": nb.BLUE, "Random": nb.GREY}
for i, (arm, colour) in enumerate(arms.items()):
    gains = errors[f"{arm.lower()} efficiency"].unstack("Network")[list(latents)]
    x = np.arange(len(latents)) + 0.25 * (i - 1)
    ax.bar(x, gains.mean(), 0.23, color=colour, label=arm)
    ax.plot(x, gains.T, "k.", markersize=3)
ax.axhline(0, color="black", linewidth=0.8)
ax.set_xticks(range(len(latents)), [name.replace(" ", "\n", 1) for name in latents])
ax.set(ylabel="efficiency")
ax.legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
nb.show(
    fig,
    "Bars of the efficiency of ICA, PCA and a random rotation, for five representations.",
)

# %% tags=["report"]
by_pair = errors.groupby("pair").mean()
nb.claim(
    "ica-removes-rotation",
    "With no supervision, ICA removes a good part of the rotation between runs.",
    stats.t_interval(by_pair["ica efficiency"], over="pairs of runs"),
    metric="the efficiency, averaged over the five representations,",
    above=0,
    spec=".0%",
    paper=nb.Reported("25% to 59%", "four pairs of pretrained models", False),
    assumes="holds",
)
nb.claim(
    "ica-aligns-better-than-pca",
    "It aligns two runs better than their principal axes do.",
    stats.t_interval(by_pair["ica efficiency"] - by_pair["pca efficiency"], over="pairs of runs"),
    metric="ICA's lead in efficiency",
    above=0,
    spec=".0%",
    origin="ours",
    assumes="reversed",
)

# %% [markdown]
# Each dot is a pair of runs. On average ICA recovers a little less of the rotation than the paper's lowest figure, and in the classifier's third layer it recovers none. A random rotation makes things worse. But look at the blue bars. Plain principal axes do the same job better, and more steadily. These latents are much wider in some directions than in others, in the same way in every run, so variance alone pins the axes down. ICA throws that clue away, and garments give it little in return, since they are not made of independent factors. Its dots scatter, probably because different runs settle on different peaks.
#
# If you only want axes that *repeat*, try PCA first. ICA's promise is a different one: that its axes *mean* something.

# %% [markdown]
# ## From the same to the right
#
# The third theorem makes the step to *structural* identifiability. Suppose that the data is made from independent, non-Gaussian factors by a smooth renderer that nearly preserves distances. Then the renderer is just one more decoder, and the true factors are just one more run. An autoencoder that reconstructs perfectly, with a decoder that also nearly preserves distances, must nearly agree with them up to a rotation, and ICA removes that.
#
# This is a bold claim, since a whole literature designs special losses to *disentangle* factors. The best known is the $\beta$-VAE, which adds noise to its latents and pays $\beta$ times a KL penalty for their information. The paper's recipe is a plain autoencoder, weight decay, and ICA afterwards.
#
# To check it we need pictures with known factors. The ones on this page show a soft spot, and vary its two positions, its colour, and the brightness behind it. For scoring, each factor is cut into ten levels.

# %%
if scenes == "sprites":
    images, factors = sprites(size.scenes, seed=seed)
    names = SPRITE_FACTORS
else:
    images, factors = load_shapes3d(size.scenes, seed=seed)
    names = ("floor", "wall", "object", "scale", "shape", "angle")
mean_image = images.mean(0)
x = (images - mean_image).flatten(1)
TEST, VALIDATION = slice(size.scored), slice(size.scored, 2 * size.scored)
TRAIN, count = slice(2 * size.scored, None), factors.shape[1]


# %% tags=["plot"]
def rows_of_pictures(rows, labels, height=2.9):
    fig, axes = nb.figure(1, len(rows), height=height)
    for ax, row, label in zip(axes, rows, labels, strict=True):
        framed = torch.nn.functional.pad(row.clamp(0, 1), (0, 1), value=1)
        ax.imshow(torch.cat(list(framed), dim=2).permute(1, 2, 0), interpolation="nearest")
        ax.set(xticks=[], yticks=[])
        ax.set_ylabel(label, rotation=0, ha="right", va="center")
        ax.spines[:].set_visible(False)
    return fig


dials = 0.5 + torch.eye(4)[:, None] * torch.linspace(-0.5, 0.5, 7)[:, None]  # (factor, 7, 4)
rows = [draw_sprites(dial) for dial in dials]
if scenes == "shapes3d":  # seven scenes in order of each factor, with the others left to chance
    rows = [images[column.argsort()[:: len(column) // 7][:7]] for column in factors.T]
nb.show(
    rows_of_pictures(rows, names),
    "A row of small pictures for each factor, along which it rises.",
    photo=True,
)

# %% [markdown]
# ### Scoring a representation
#
# The paper scores with *InfoMEC*, from Hsu and colleagues. It starts from a table $N$, where $N_{ij}$ is the mutual information between factor $i$ and latent $j$, as a share of that factor's entropy. Three numbers follow, each 1 at best:
#
# - **Modularity** (InfoM) asks whether each latent is about one factor: how much of each column of $N$ is its largest entry.
# - **Compactness** (InfoC) asks the same of the rows: is each factor in one latent?
# - **Explicitness** (InfoE) asks how well a linear classifier reads each factor from all the latents together.
#
# With two factors, a column $(0.6, 0.2)$ has 75% in its largest entry. A useless column would have 50%, so it scores $(0.75 - 0.5)/(1 - 0.5) = 0.5$.
#
# Each arm gets its one dial tuned for modularity on validation scenes, with runs of its own: weight decay for each use of the autoencoder, $\beta$ for the VAE, and the number of components for the simplest rival of all, ICA straight on the pixels.


# %%
def autoencoders(settings, width=count):
    """A trained model for each (weight decay, beta or None, seed), by that key."""
    models = [ident.Autoencoder(x.shape[1], width, hidden, beta=b, seed=s) for _, b, s in settings]
    train(models, x[TRAIN], weight_decay=[decay for decay, _, _ in settings])
    return dict(zip(settings, models, strict=True))


def rotation_of(z, components=0.99, rotation="ica", seed=0):
    """Fitted without the test rows."""
    return ident.LatentICA.fit(z[size.scored :][:10_000], components, rotation=rotation, seed=seed)


def unmixed(z, *settings, **options):
    return rotation_of(z, *settings, **options).transform(z)


OURS = "Autoencoder + ICA"
AFTERWARDS = {
    OURS: unmixed,
    "Autoencoder": lambda z, seed: z,
    "Autoencoder + PCA": partial(unmixed, rotation="pca"),
    "Autoencoder + random rotation": partial(unmixed, rotation="random"),
}

# %%
trials = run.seeds(103)[100:]
tried = autoencoders([(d, None, s) for d in size.decays for s in trials])
tried |= autoencoders([(0.1, b, s) for b in size.betas for s in trials])


def best(settings, represent):
    """The setting whose representations are most modular on the validation scenes."""

    def modularity(setting):
        zs = [represent(setting, s)[VALIDATION] for s in trials]
        return sum(ident.infomec(factors[VALIDATION], z).modularity for z in zs)

    return max(settings, key=modularity)


decay = {
    arm: best(size.decays, lambda d, s, then=then: then(tried[d, None, s].encode(x), seed=s))
    for arm, then in AFTERWARDS.items()
}
beta = best(size.betas, lambda b, s: tried[0.1, b, s].encode(x))
kept = best(range(count, 2 * count + 1), lambda k, s: unmixed(x, k, seed=s))
nb.say(
    f"The choices are a weight decay of {decay[OURS]} before ICA, β = {beta}, and {kept} components of the pixels."
)

# %%
seeds = run.seeds(size.seeds)
plains = autoencoders([(d, None, s) for d in sorted(set(decay.values())) for s in seeds])
wides = autoencoders([(decay[OURS], None, s) for s in seeds], width=2 * count)
vaes = autoencoders([(0.1, beta, s) for s in seeds])


def representations(s):
    wide = wides[decay[OURS], None, s].encode(x)
    return {
        **{arm: f(plains[decay[arm], None, s].encode(x), seed=s) for arm, f in AFTERWARDS.items()},
        "β-VAE": vaes[0.1, beta, s].encode(x),
        "ICA on pixels": unmixed(x, kept, seed=s),
        "Twice the latents": wide,
        "Twice the latents + ICA": unmixed(wide, seed=s),
    }


scored = [
    {name: ident.infomec(factors[TEST], z[TEST]) for name, z in representations(s).items()}
    for s in progress_bar(seeds, "Scoring", run.progress)
]
M, E, C = (
    pd.DataFrame([{name: getattr(one, score) for name, one in row.items()} for row in scored])
    for score in ("modularity", "explicitness", "compactness")
)
favourites = [plains[decay[OURS], None, s] for s in seeds]

# %% [markdown]
# Before the scores, look for yourself. Each row below starts from an average scene and moves along one axis, and the autoencoder's own decoder draws the result. With which axes does each row change one thing only?


# %% tags=["plot"]
def draw_axes(rotation, which):
    model = favourites[which]
    z = model.encode(x)
    centre, moves = z.mean(0), torch.diag(z.std(0))
    if rotation:
        ica = rotation_of(z, rotation=rotation)
        centre, moves, z = ica.mean, ica.mixing, ica.transform(z)
    nmi = ident.infomec(factors[TEST], z[TEST]).nmi
    walks = centre + moves[:, None] * torch.linspace(-1.5, 1.5, 7)[:, None]  # (axis, 7, latents)
    pictures = model.decoder(walks).unflatten(-1, mean_image.shape) + mean_image
    labels = []
    for column in nmi.T:
        held = [f"{names[i]} {column[i]:.0%}" for i in column.topk(2).indices if column[i] > 0.04]
        labels.append("\n".join(held) or "nothing")
    return rows_of_pictures(
        pictures, labels
    ), "Beside each row is the share of each factor's entropy that its axis holds."


nb.explore(
    draw_axes,
    "Rows of decoded scenes, one for each axis of the representation.",
    photo=True,
    rotation=nb.choice("Axes", {"the raw latents": None, "PCA": "pca", "ICA": "ica"}),
    which=nb.slider("Run", {i + 1: i for i in range(min(3, size.seeds))}),
)

# %% tags=["report"]
scores = {"Modularity": M, "Explicitness": E, "Compactness": C}
table = pd.DataFrame({name: frame.apply(stats.t_interval) for name, frame in scores.items()})
nb.table(table.rename_axis("Representation"), ".2f")
ours = M[OURS]
for id, text, rival, paper in [
    (
        "ica-disentangles",
        "ICA disentangles a plain autoencoder.",
        "Autoencoder",
        "0.65 against 0.39",
    ),
    (
        "beats-beta-vae",
        "The result is more modular than a tuned β-VAE.",
        "β-VAE",
        "0.65 against 0.59",
    ),
    ("beats-pca", "It is more modular than whitening alone.", "Autoencoder + PCA", None),
    ("needs-the-network", "It is more modular than ICA on the pixels.", "ICA on pixels", None),
]:
    nb.claim(
        id,
        text,
        stats.t_interval(ours - M[rival]),
        metric="its lead in modularity",
        above=0,
        spec=".2f",
        paper=paper and nb.Reported(paper, "the mean of four benchmarks", False),
        origin="paper" if paper else "ours",
        assumes=None if rival == "β-VAE" else "holds",
    )

# %% [markdown]
# Behind those scores are the tables $N$. Here they are for one run of three methods.

# %% tags=["plot"]
fig, axes = nb.figure(3, height=2.5, sharey=True)
for ax, name in zip(axes, ["Autoencoder", OURS, "ICA on pixels"], strict=True):
    N = scored[0][name].nmi
    N = N[:, N.argmax(0).argsort(stable=True)]  # each latent under the factor that it holds most of
    shown = ax.imshow(N, cmap="Oranges", vmin=0, vmax=1, aspect="auto")
    ax.set(title=name, xlabel="latent", xticks=range(N.shape[1]))
axes[0].set_yticks(range(count), names)
fig.colorbar(shown, ax=axes, label="share of the entropy")
nb.show(fig, "Three tables of mutual information between factors and latents.")

# %% [markdown]
# A good table has one dark cell in each row and each column. One rotation, found with no labels, turns a tangle into four clean dials. It needed no special loss, and it is at least a match for the $\beta$-VAE, whose scores vary far more from seed to seed. On our development seeds that lead was unclear. Here, unlike with the garments, PCA is not enough. The spot's two positions have the same variance, so the principal axes cannot choose between "across" and "diagonally".
#
# Read the other two scores too. No rotation can change explicitness, so where the first rows differ in it, that is their different weight decays. ICA on pixels keeps more components than there are factors. That makes every factor easy to read, but spreads each over several axes, and its compactness shows it. The last two rows are a warning of the same kind: give the autoencoder spare latents, and it is apt to use them for curved copies of the factors, which no rotation removes.

# %% [markdown]
# ### Where the theorem runs out
#
# The theorem wants a renderer that nearly preserves distances. A spot that moves a little is such a renderer, and is nearly *linear* too, so that ICA needs no network. A spot that moves a lot is not: once two positions no longer overlap, they are equally far apart in pixels, however far apart they are in truth. We chose this renderer and the spot's travel, on development runs, to lie between those extremes. Here is the whole range.


# %%
def at_travel(travel):
    pictures, truth = sprites(size.scenes, travel, seed=seed)
    data = (pictures - pictures.mean(0)).flatten(1)
    models = [ident.Autoencoder(data.shape[1], 4, hidden, seed=s) for s in run.seeds(204)[200:]]
    zs = [m.encode(data) for m in train(models, data[TRAIN], weight_decay=decay[OURS])]
    arms = {"Autoencoder + ICA": [unmixed(z, 1.0) for z in zs], "Autoencoder": zs}
    arms["ICA on pixels"] = [unmixed(data, 4, seed=s) for s in range(4)]
    return {
        name: [ident.infomec(truth[TEST], z[TEST]).modularity for z in found]
        for name, found in arms.items()
    }


travels = {
    t: at_travel(t) for t in progress_bar(sorted([0.55, *size.travels]), "Travel", run.progress)
}

# %% tags=["plot"]
fig, ax = nb.figure(height=2.9)
for name, colour in zip(travels[0.55], [nb.METHOD, nb.GREY, nb.BLUE], strict=True):
    values = np.array([found[name] for found in travels.values()])
    ax.plot(list(travels), values.mean(1), "o-", color=colour, label=name)
    ax.fill_between(
        list(travels), values.min(1), values.max(1), color=colour, alpha=0.2, linewidth=0
    )
ax.axvline(0.55, color="black", linewidth=0.8, linestyle=":")
ax.set(xlabel="the spot's travel, as a share of the frame", ylabel="modularity", ylim=(0, 1))
ax.legend(loc="lower left")
nb.show(
    fig,
    "Modularity against travel. The autoencoder with ICA stays high for longer than ICA on pixels, and then both fall.",
)

# %% [markdown]
# The dotted line is the spots' usual travel, the bands span four runs, and every arm here has four components. The network earns its keep in the middle, by flattening a surface that is curved in pixel space. The usual travel is where its lead is largest. Further right it fails as well, and at the far end it does no better than ICA on the pixels.

# %% [markdown]
# ## Batch against biology
#
# Now a real problem. In drug screening, cells are grown in small wells, treated, and photographed, and each well is summarised as a vector. Wells that were prepared in the same week look alike, whatever drug they got. That *batch effect* can drown the biology. If week and drug act independently, ICA should give them separate axes, without being told about either.
#
# The paper uses embeddings from a large masked autoencoder. We use BBBC021, a public screen measured by Ljosa and colleagues, where each well has 516 conventional measurements of its cells. It spans ten weeks, with twelve drug mechanisms and untreated controls. Some drugs were run only in some weeks, so we measure the batch effect on the controls alone.

# %%
profiles = torch.tensor((cells.features - cells.features.mean(0)) / cells.features.std(0))
control = cells.mechanism == "control"
ROTATIONS = {"ICA": "ica", "PCA": "pca", "Random rotation": "random"}


def components(rotation, rows=slice(None), seed=0):
    fitted = ident.LatentICA.fit(profiles[rows], size.components, rotation=rotation, seed=seed)
    return fitted.transform(profiles)


def batch_variance(s, wells=control):
    """How much each component varies from week to week among the controls."""
    return ident.variance_explained(s[wells], cells.batch[wells]) * s[wells].var(0)


def biology(s):
    """How much of each component's variance, among treated wells, the mechanism explains."""
    return ident.variance_explained(s[~control], cells.mechanism[~control])


# %% tags=["plot"]
def draw_wells(rotation):
    s = components(rotation, seed=seed)
    weekly = batch_variance(s)
    order = weekly.argsort(descending=True)
    fig, (left, right) = nb.figure(2, height=3.0)
    left.bar(range(1, len(order) + 1), weekly[order] / weekly.sum(), color=nb.METHOD)
    left.set(xlabel="components, sorted", ylabel="share of the batch effect", ylim=(0, 0.3))
    jitter = 0.5 * torch.rand(len(s), generator=generator(0)).numpy() - 0.25
    for rows, colour, label in [(~control, nb.GREY, "treated"), (control, nb.BLUE, "control")]:
        where = (cells.batch + jitter)[rows]
        right.scatter(where, s[rows, order[0]], s=6, color=colour, linewidths=0, label=label)
    right.set(xlabel="week", ylabel="the first of those components", xticks=range(1, 11))
    right.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 0.98), markerscale=2)
    return fig


nb.explore(
    draw_wells,
    "How the batch effect is spread over the components, and the most affected component week by week.",
    rotation=nb.choice("Axes", ROTATIONS),
)
if built_in:
    nb.say("The profiles here are built-in generated data, in place of BBBC021.")

# %% [markdown]
# Switch between the axes. Under a random rotation the batch effect is smeared over every component. ICA gathers most of it into a few. The first singles out week 1, though mainly its controls, so week and treatment are not wholly apart.
#
# Does that help with anything? The paper's test is to tell treated wells from controls in a batch that the classifier has never seen. The classifier must care about axes, or no rotation could matter, so we use boosted trees. Each week is held out in turn, from the rotation as well as from the trees.
#
# *AUROC* is the chance that a treated well is ranked above a control: 0.5 is guessing, and 1 is perfect. The table also gives the share of the batch effect in the most affected quarter of the axes, the largest share of one axis's variance that mechanism explains, and Hoyer's sparsity, which is 1 if the trees use one axis and 0 if they use all alike.


# %%
@nb.stage
def without_week(week):
    held_out, rows = cells.batch == week, {}
    arms = {name: components(r, ~held_out, seed + week) for name, r in ROTATIONS.items()}
    for name, s in (arms | {"Raw features": profiles}).items():
        auroc, importance = ident.held_out_auroc(s, ~control, held_out, seed=seed)
        rows[name] = {
            "Batch effect in the top quarter": ident.concentration(batch_variance(s)),
            "Best axis for mechanism": biology(s).max().item(),
            "Held-out AUROC": auroc,
            "Sparsity of the trees": ident.hoyer_sparsity(importance),
        }
    return pd.DataFrame(rows).T


weeks = np.unique(cells.batch).tolist()
folds = pd.concat({week: without_week(week) for week in weeks}, names=["week", "Axes"])
nb.table(folds.groupby("Axes", sort=False).mean(), ".2f")

# %% tags=["report"]
lead = folds.xs("ICA", level="Axes") - folds.xs("PCA", level="Axes")
both = [components(rotation, seed=seed) for rotation in ("ica", "pca")]


def gathered(wells):
    by_ica, by_pca = (ident.concentration(batch_variance(s, wells.astype(int))) for s in both)
    return by_ica - by_pca


nb.claim(
    "separates-batch",
    "ICA gathers the batch effect into a few components.",
    stats.bootstrap(control.nonzero()[0], statistic=gathered, over="control wells", draws=400),
    metric="its lead over PCA in the share that a quarter of the components hold",
    above=0,
    spec=".2f",
    paper=nb.Reported(
        "0.386 against 0.332, for the biological signal", "OpenPhenom embeddings", False
    ),
    assumes="holds",
)
nb.claim(
    "generalises-across-batches",
    "That makes a classifier better on a new batch.",
    stats.t_interval(lead["Held-out AUROC"], over="held-out weeks"),
    metric="ICA's lead over PCA in AUROC",
    above=0,
    spec=".3f",
    paper=nb.Reported("0.749 against 0.724", "OpenPhenom embeddings, one gene", False),
)

# %% [markdown]
# ICA does concentrate the batch effect. (The claim's rotations are fitted on all ten weeks and the table's on nine, so their figures differ.) It also has a cleaner single axis for drug mechanism than PCA has. But the payoff is reversed on this data: on a new week, trees on the ICA components do worse than on PCA's or on a random rotation's, and the raw features do best of all.
#
# We can offer a likely reason. The question "was this well treated at all?" is about what the twelve mechanisms have in *common*, which is a direction of large variance, and so an axis of PCA. ICA does the opposite, and gives each mechanism an axis of its own, so the trees must find them all, and a mechanism that ran only in the held-out week has none. The paper asks about one gene at a time, which suits ICA better. Having seen that result, we added the paper's kind of question too: one mechanism against the controls.


# %%
@nb.stage
def one_mechanism(mechanism):
    """The mean AUROC over the weeks that can be held out. Empty if it ran in only one."""
    rows, scores = control | (cells.mechanism == mechanism), []
    its_weeks = np.unique(cells.batch[cells.mechanism == mechanism]).tolist()
    for week in its_weeks[:3] if len(its_weeks) > 1 else []:
        held_out = cells.batch == week
        arms = {name: components(r, ~held_out, seed + week) for name, r in ROTATIONS.items()}
        task = ~control[rows], held_out[rows]
        scores.append({k: ident.held_out_auroc(s[rows], *task)[0] for k, s in arms.items()})
    return pd.DataFrame(scores).mean().to_dict()


singles = pd.DataFrame(map(one_mechanism, np.unique(cells.mechanism[~control]).tolist())).dropna()

# %% tags=["report"]
nb.table(singles.mean().to_frame("Held-out AUROC, one mechanism").rename_axis("Axes"), ".3f")
nb.claim(
    "generalises-for-one-mechanism",
    "It makes a classifier of one treatment better on a new batch.",
    stats.t_interval(singles.ICA - singles.PCA, over="mechanisms"),
    metric="ICA's lead over PCA in AUROC",
    above=0,
    spec=".3f",
    paper=nb.Reported("0.749 against 0.724", "OpenPhenom embeddings, one gene", False),
)

# %% [markdown]
# Asked this way, ICA's handicap mostly disappears, but we see no gain either. These mechanisms are strong enough that every set of axes finds them, while the one gene whose figures we know is faint, with an AUROC near 0.7. Our interval is wide enough to hold both no gain and a gain as large as the paper's.

# %% [markdown]
# ## The score

# %%
nb.not_tested(
    "foundation-models",
    "Large pretrained models, such as two seeds of Pythia, agree up to a rigid map.",
    "we do not know which checkpoints the paper used, and two that share an origin are not independent runs. alignment_report takes any two sets of embeddings.",
    paper=nb.Reported("0.150 rigid, against 0.219 by permutation", "Pythia-160M", False),
)
nb.scorecard()

# %% [markdown]
# We had the abstract and a detailed summary, but neither the full text nor any code, so the figures that we quote are second-hand. These choices are ours:
#
# - **The solver.** FastICA with the log cosh contrast and restarts, on the directions that hold 99% of the variance, or on a fixed number of them for the pixels, the travel sweep and the microscopy.
# - **The alignment.** Two runs are first brought to the same overall size, except in the test of the theorem. ICA's error is measured back in the second run's own space, so that all the errors share their units, and the directions that whitening drops are mapped rigidly. The paper's bound is on the worst input, while its experiments and ours take the mean.
# - **The scores.** Our networks are given as many latents as there are factors, where the benchmark gives twice as many. We whiten before fitting InfoE's classifier, so that no rotation can change it; `whiten=False` is Hsu and colleagues' version.
# - **The networks and data.** Small perceptrons with a squared error stand in for convolutional networks and for the paper's pretrained pairs, Fashion-MNIST's principal components for MNIST in the test of the theorem, and our spots for its four benchmarks, 3D Shapes among them. The weight decay chosen for ICA is the largest that we tried. The `full` scale uses 3D Shapes at 32 pixels, and has not been run.
# - **The microscopy.** Conventional features stand in for a learned embedding, and the trees are our guess at the paper's classifier. The held-out folds overlap in their training wells, so their intervals are too narrow.

# %% [markdown]
# ## Use it on your own embeddings
#
# Everything here works on a plain matrix, with a row for each example. Without a file of your own, this cell uses two of our autoencoders.

# %%
example = {
    "z": favourites[0].encode(x[TEST]),
    "z2": favourites[1].encode(x[TEST]),
    "factors": factors[TEST],
}
mine = own or example
ica = ident.LatentICA.fit(mine["z"])  # ica.inverse_transform goes back, for editing
s = ica.transform(mine["z"])
nb.say(
    f"ICA kept {s.shape[1]} of {len(ica.mean)} dimensions, and {'converged' if ica.converged else 'did not converge'}."
)

if "z2" in mine:
    report = ident.alignment_report(mine["z"], mine["z2"])
    nb.table(pd.DataFrame([asdict(report)], index=pd.Index(["z onto z2"], name="Error")), ".3f")
if "factors" in mine:
    raw, tidy = (ident.infomec(mine["factors"], z) for z in (mine["z"], s))
    nb.say(f"ICA takes the modularity from {raw.modularity:.2f} to {tidy.modularity:.2f}.")
for name in ("batch", "label"):
    if name in mine:
        share = ident.variance_explained(s, mine[name])
        tops = [f"{i} ({share[i]:.0%})" for i in share.argsort(descending=True)[:5].tolist()]
        nb.say(f"The components whose variance {name} explains best are {', '.join(tops)}.")

# %% [markdown]
# Save your embeddings with `np.savez("mine.npz", z=z)`. Add `z2` for a second model's embeddings of the same examples, `factors` for known discrete factors, and `batch` or `label` for groups. The file drives this section only.
#
# ```bash
# iclr26 run identifiability -p dataset=mine.npz
# ```
#
# Before you interpret an ICA component, train a second model and check that it comes back.

# %% [markdown]
# ## Exercises
#
# **1. Whiten (five minutes).** Return the centred latents times a matrix that makes their covariance the identity. There are many such matrices. How are they related, and why does that leave ICA a rotation to find?


# %% tags=["exercise"]
def whiten(z):
    raise NotImplementedError


@nb.checker
def check_whiten(answer):
    z = latents["Autoencoder"][0].double()[:, :3]
    y = answer(z)
    assert torch.allclose(y.T @ y / len(y), torch.eye(3).double(), atol=0.01), "Not white yet"
    assert ident.alignment_report(y, z).linear < 1e-6, "It must be a linear map of z"


check_whiten(whiten)


# %% tags=["solution"]
def whiten(z):
    variances, axes = torch.linalg.eigh(z.T.cov())
    return (z - z.mean(0)) @ axes / variances.sqrt()  # times any rotation would do as well


check_whiten(whiten)

# %% [markdown]
# **2. Modularity by hand (five minutes).** Compute InfoM from the table $N$, whose rows are factors and whose columns are latents. What happens to it, and to InfoC, if you duplicate a latent?


# %% tags=["exercise"]
def modularity(N):
    raise NotImplementedError


@nb.checker
def check_modularity(answer):
    assert np.isclose(answer(torch.tensor([[0.6], [0.2]])), 0.5), "Try the example in the text"
    assert np.isclose(answer(torch.eye(3)), 1) and abs(answer(torch.ones(3, 5))) < 1e-6


check_modularity(modularity)


# %% tags=["solution"]
def modularity(N):
    chance = 1 / len(N)  # a duplicate is as modular as its original, but halves a row's share
    return ((N.amax(0) / N.sum(0)).mean().item() - chance) / (1 - chance)


check_modularity(modularity)

# %% [markdown]
# **3. Remove a batch effect (fifteen minutes).** Use a fitted `LatentICA` to subtract the components `drop` from `z`, and leave everything else as it was, the directions that ICA did not keep included. Try it on the wells. How much of the mechanisms' signal goes with the batch?


# %% tags=["exercise"]
def without(z, ica, drop):
    raise NotImplementedError


@nb.checker
def check_without(answer):
    ica = ident.LatentICA.fit(profiles, 6)
    cleaned = answer(profiles, ica, [0, 2])
    assert ica.transform(cleaned)[:, [0, 2]].abs().max() < 1e-8, "Those components should be 0"
    assert torch.linalg.matrix_rank(profiles - cleaned, atol=1e-6) == 2, "Too much was removed"


check_without(without)


# %% tags=["solution"]
def without(z, ica, drop):
    return z - ica.transform(z)[:, drop] @ ica.mixing[drop]


check_without(without)

# %% [markdown]
# **4. When factors are not independent (open).** In real data, colour and position may go together. Draw sprites with `draw_sprites` from factors that are correlated, and raise the correlation step by step. Do two runs still find the same axes? Are those the true factors? You will have built a case that is statistically identifiable and not structurally so.
