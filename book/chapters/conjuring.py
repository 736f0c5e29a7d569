# ---
# jupyter:
#   iclr26:
#     basis: A reconstruction from the abstract, public reviews and second-hand summaries. We found no code by the authors.
# ---

# %% [markdown]
# # Meaning as the images that a text evokes
#
# *[Conjuring Semantic Similarity](https://arxiv.org/abs/2410.16431)*, by Tian Yu Liu and Stefano Soatto, ICLR 2026.

# %% [markdown]
# How do you know that a *frock* is a *dress*? A language model knows because the two words keep the same company in sentences. You might answer differently: both words bring the same pictures to mind.
#
# This paper turns that answer into a number. A text-to-image diffusion model starts from noise, and a text steers it, step by step, towards a picture. Two texts are close if they would steer alike at every point of the journey. Nothing is trained for the purpose, and because the comparison happens in pictures, you can look at *where* two texts disagree.
#
# We will derive the distance and check it on a case with a known answer. Then we train a small diffusion model that draws clothes, never tell it which words are synonyms, and ask what it thinks they mean.

# %% tags=["parameters"]
import os

scale = os.environ.get("ICLR26_SCALE", "book")  # smoke, book or full
seed = 0
device = "auto"
dataset = ""  # sts, builtin, or your own table of scored sentence pairs
model = (
    ""  # a diffusers pipeline to score those sentences with: a Hugging Face id, a folder, or none
)

# %% tags=["setup"]
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from diffusers import LMSDiscreteScheduler
from matplotlib.colors import PowerNorm
from transformers.utils import logging

import iclr26lib.notebook as nb
import iclr26lib.papers.conjuring as conj
from iclr26lib import stats
from iclr26lib.conventions import generator, progress_bar
from iclr26lib.data import garments
from iclr26lib.data.drawn import drawn_garments
from iclr26lib.data.image_sets import load_fashion
from iclr26lib.data.sentence_pairs import ScoredPairs, load_pairs

logging.set_verbosity_error()
logging.disable_progress_bar()
run = nb.setup(scale, seed, device, dataset=dataset, model=model)

# %%
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
size = run.sizes(  # (smoke, book, full)
    seeds=(2, 4, 5),
    width=(4, 32, 64),
    steps=(8, 1600, 4000),  # of training
    batch=(8, 48, 256),
    pairs=(20, 200, 1000),
    samples=(2, 5, 5),  # the paper's k
    lengths=([2, 10], [2, 5, 10, 25], [2, 5, 10, 25, 50]),  # its T
    exact_lengths=([5, 10, 50], [5, 10, 50, 200, 1000], [5, 10, 50, 200, 1000]),
    paths=(100, 2000, 2000),
    frames=(2, 10, 10),
    dataset=("builtin", "sts", "sts"),
    model=("tiny", "", "CompVis/stable-diffusion-v1-4"),
    encoder=("", MINILM, MINILM),
    sentences=(20, 200, 200),  # pairs from each benchmark that a pipeline scores
)
seeds = run.seeds(size.seeds)
dataset, model = dataset or size.dataset, "" if model == "none" else model or size.model
built_in = dataset == "builtin" or (dataset != "sts" and size.dataset == "builtin")
clothes = drawn_garments(5000) if built_in else load_fashion()
benchmarks = {} if dataset == "builtin" else load_pairs(dataset)
if model:
    pipe = conj.tiny_pipeline() if model == "tiny" else conj.load_pipeline(model, run.device)
    if model == size.model:  # the sampler that we believe the paper used
        pipe.scheduler = LMSDiscreteScheduler.from_config(pipe.scheduler.config)
    big = conj.from_diffusers(pipe, steps=10, guidance=7.5, samples=1)

# %% [markdown]
# ## A text is a field of arrows
#
# A diffusion model learns to undo noise. Take a picture $x_0$, and mix it with standard Gaussian noise $\epsilon$:
#
# $$
# x_t = \sqrt{\bar\alpha_t}\; x_0 + \sqrt{1 - \bar\alpha_t}\; \epsilon .
# $$
#
# The *signal share* $\bar\alpha_t$ falls from 1 at time $t = 0$ to nearly 0 at the end. A network $\epsilon_\theta(x_t, t \mid y)$ is shown the noisy picture and its caption $y$, and is trained to guess the noise. Its guess has a second meaning. Reversed and rescaled, it is the *score*, the direction in which noisy pictures for that caption get more probable:
#
# $$
# s_\theta(x, t \mid y) = -\frac{\epsilon_\theta(x, t \mid y)}{\sqrt{1 - \bar\alpha_t}} \approx \nabla_x \log p_t(x \mid y).
# $$
#
# To draw, start from pure noise and follow those arrows while the noise level falls. So for a diffusion model, a text *is* a field of arrows, one field for each noise level.
#
# To see the fields, shrink the world until a picture has two pixels, and let each text's pictures be a Gaussian cloud. Then the perfect denoiser has a formula, and nothing needs training. Here are two texts. Slide from pure noise to clean pictures: when do their arrows begin to disagree? Then choose the pair with the same mean.

# %%
world = conj.GaussianTexts(
    means={"cat": [-1.0, 0.3], "dog": [1.0, -0.3], "lynx": [-1.0, 0.3]},
    covariances={
        "cat": [[0.5, 0.35], [0.35, 0.4]],
        "dog": [[0.4, 0.0], [0.0, 0.6]],
        "lynx": [[0.5, -0.35], [-0.35, 0.4]],
    },
)
toy = world.conjurer(steps=10, samples=200, weighting="girsanov")
levels = conj.noise_levels(toy.scheduler)  # alpha-bar at each step, from the noisiest


# %% tags=["plot"]
def draw_fields(step, other):
    found, a = toy.distance("cat", other), levels[step - 1].item()
    grid = torch.cartesian_prod(*[torch.linspace(-2.6, 2.6, 8).double()] * 2)
    fig, (left, right) = nb.figure(2, height=3.0, width_ratios=[1.15, 1])
    for text, states, colour in zip(["cat", other], found.states, [nb.BLUE, nb.PINK], strict=True):
        arrows = -world.epsilon(grid, a, world.encode([text] * len(grid)))
        left.scatter(*states[:60, step - 1].T, s=9, color=colour, linewidths=0, label=text)
        arrows = arrows / arrows.norm(dim=1, keepdim=True)
        left.quiver(*grid.T, *arrows.T, color=colour, scale=15, width=0.005)
    left.set(xlim=(-3, 3), ylim=(-3, 3), xlabel="first pixel", ylabel="second pixel")
    left.legend(loc="lower center", bbox_to_anchor=(0.5, 0.98), ncols=2, markerscale=2)
    colours = [nb.METHOD if i < step else "#dddddd" for i in range(10)]
    right.bar(range(1, 11), found.per_step, color=colours)
    right.set(xlabel="denoising step", ylabel="disagreement, nats")
    return fig, f"The signal share is {a:.3f}. The arrows show direction only."


nb.explore(
    draw_fields,
    "Two clouds of points with their fields of arrows, and a bar for their disagreement at each step.",
    step=nb.slider("Denoising step", [1, 4, 7, 10][-size.frames :], start=7),
    other=nb.choice("Cat against", {"dog (another mean)": "dog", "lynx (the same mean)": "lynx"}),
)

# %% [markdown]
# In pure noise, every text points towards the origin, and only a difference of *means* tilts the arrows a little. The cat and the lynx have the same mean, so the early steps cannot tell them apart at all. Their difference is one of shape, and it appears only once most of the noise is gone. Keep that in mind, for it will decide one of the paper's claims.

# %% [markdown]
# ## From arrows to a distance
#
# In continuous time, drawing is a *stochastic differential equation*, run backwards: a drift along the arrows, plus fresh random kicks $d\bar w$ of size $g(t)$.
#
# $$
# dx = \big[f(x, t) - g(t)^2\, s_\theta(x, t \mid y)\big]\, dt + g(t)\, d\bar w .
# $$
#
# The functions $f$ and $g$ are fixed by the noise schedule. Each text thus gives a probability distribution $\mathbb P$ over whole *paths* from noise to picture, and the paper compares those. That sounds hopeless, but look at one small step. Under either text it is Gaussian, with the same variance $g^2\,dt$, and the two means differ by $g^2 (s_1 - s_2)\,dt$. The KL divergence between such Gaussians is the squared difference of means over twice the variance. Add that up along the path, and you have a consequence of Girsanov's theorem:
#
# $$
# \mathrm{KL}(\mathbb P_1 \,\|\, \mathbb P_2) = \tfrac12 \int_0^T g(t)^2\; \mathbb E_{x \sim p_t(\cdot \mid y_1)} \big\lVert s_\theta(x, t \mid y_1) - s_\theta(x, t \mid y_2) \big\rVert^2\, dt .
# $$
#
# KL is not symmetric, so the paper adds the other direction, which gives the *Jeffreys divergence*. It then drops $g$ and the constants, leaving an average over times, and over states from both texts' paths:
#
# $$
# d(y_1, y_2) = \mathbb E_{t}\; \mathbb E_{x \sim \frac12 p_t(\cdot \mid y_1) + \frac12 p_t(\cdot \mid y_2)} \big\lVert s_\theta(x, t \mid y_1) - s_\theta(x, t \mid y_2) \big\rVert^2 .
# $$
#
# Estimating it takes a dozen lines. From here on, $T$ counts steps, and our sampler is DDIM, which leaves out the random kicks. That is allowed because the formula needs only states from $p_t$, which DDIM also supplies as its steps get fine. Draw one noise, and denoise it under each text. At every state of both paths, ask *both* texts which way to go. Repeat with $k$ noises, and average.


# %%
def plain_distance(sim, first, second, noise):
    """The mean squared gap in predicted noise, from the starting states `noise` (k, ...)."""
    one, two = (sim.encode([text] * len(noise)) for text in (first, second))
    gaps = []
    for steering, judging in [(one, two), (two, one)]:
        x = noise
        for t in sim.scheduler.timesteps:
            own, other = sim.denoise(x, t, steering), sim.denoise(x, t, judging)  # at the same x
            gaps.append((own - other).square().flatten(1).sum(1).mean())
            x = sim.scheduler.step(own, t, x).prev_sample
    return torch.stack(gaps).mean()


# The library's version batches everything, and runs each text's path once however many pairs it is in.
sim = world.conjurer(steps=10, samples=5)
found = sim.distance("cat", "dog")
assert torch.isclose(found.value, plain_distance(sim, "cat", "dog", found.states[0, :, 0]))
nb.say(f"d(cat, dog) is {found.value:.3f}, with a standard error of {found.stderr:.3f}.")

# %% [markdown]
# The comment `at the same x` marks the one thing that is easy to get wrong. Both predictions are made at the *same* state. Comparing the first text at its state with the second text at its own would be a different quantity, with no divergence behind it.
#
# Real samplers also use *guidance*: they compute a prediction $\epsilon_\varnothing$ for the empty text, and exaggerate the text's effect by a factor $w$, using $\epsilon_\varnothing + w\,(\epsilon_y - \epsilon_\varnothing)$. In a difference between two texts $\epsilon_\varnothing$ cancels. So guidance multiplies $d$ by $w^2$, which changes no ranking, and it moves the paths, which may.

# %% [markdown]
# ### Three ways to weigh the steps
#
# Our code compared predicted noises, the formula compares scores, and the divergence has $g(t)^2$ in it besides. They differ only in the weight that each step gets, so the library offers all three. We believe that the paper's experiments use the first, and make it the default.

# %%
nb.show_source(conj.step_weights)

# %% [markdown]
# Only the last is a divergence, measured in nats, and only it can be checked. With perfect scores, the divergence between the paths equals the Jeffreys divergence $J_0$ between the two clouds of finished pictures, less the little bit $J_T$ that survives in the starting noise. For Gaussians both have closed forms. Try one by hand: two unit Gaussians on a line, with means 2 apart, have a KL of $2^2/2$ each way, so $J_0 = 4$.

# %%
exact = world.jeffreys("cat", "dog") - world.jeffreys("cat", "dog", levels[0].item())


@nb.stage
def gaussian_estimates(steps, samples):
    sim = world.conjurer(steps, samples=samples, weighting="girsanov")
    return torch.stack([sim.pairs([("cat", "dog")], seed=s).value[0] for s in run.seeds(5)])


ratios = {T: gaussian_estimates(T, size.paths) / exact for T in size.exact_lengths}

# %% tags=["plot"]
fig, (left, right) = nb.figure(2, height=2.8)
for name, colour in [("eps", nb.METHOD), ("score", nb.BLUE), ("girsanov", nb.GREEN)]:
    weights = conj.step_weights(levels, name)
    left.plot(range(1, 11), weights / weights.sum(), "o-", color=colour, label=name)
left.set(xlabel="denoising step", ylabel="share of the weight")
left.legend()
for T, ratio in ratios.items():
    right.semilogx([T] * len(ratio), ratio, "o", color=nb.GREEN, alpha=0.6)
right.axhline(1, color="black", linewidth=0.8)
right.set(xlabel="steps, T", ylabel="estimate / exact value")
right.set_xticks(list(ratios), list(ratios))
right.minorticks_off()
nb.show(
    fig,
    "Left: the eps weights are flat, the score weights rise steeply at the last steps, and the Girsanov weights dip in the middle. Right: the estimate approaches the exact value as the steps get finer.",
)

# %% tags=["report"]
nb.claim(
    "measures-the-divergence",
    "The Monte Carlo estimate is the Jeffreys divergence between the two texts' diffusions.",
    stats.t_interval(ratios[size.exact_lengths[-1]] - 1),
    metric=f"the relative error against the closed form, at {size.exact_lengths[-1]:,} steps,",
    within=0.05,
    spec=".1%",
    paper=nb.Reported("an identity", "from Girsanov's theorem", False),
    assumes="holds",
)
nb.say(f"With the paper's ten steps, the estimate is {ratios[10].mean():.0%} of the exact value.")

# %% [markdown]
# The margin of 5% leaves room for sampling noise and the finite steps, and would catch any lost factor of two. Ten steps are too coarse to give the divergence itself. That need not matter, since we only want to know which pairs are closer than others.

# %% [markdown]
# ## A model that draws clothes
#
# The paper uses Stable Diffusion, which needs a GPU. We train a model of our own instead, and gain something by it: we know exactly what it has seen.
#
# The pictures are garments from Fashion-MNIST, which we dye in one of six colours, and leave plain or print with stripes or checks. Each gets a generated caption, in which every pattern, colour and garment has two names. Like the cat and the lynx, the three patterns have the same *mean* picture, because the print is placed at random.


# %%
def captioned(rng, count=size.batch):
    rows = torch.randint(len(clothes), (count,), generator=rng)
    attributes = garments.random_attributes(count, rng)  # pattern, colour, garment
    attributes[:, 2] = clothes.labels[rows]
    return garments.dye(clothes.images[rows], attributes, rng), garments.captions(attributes, rng)


# %% tags=["plot"]
def picture(ax, image, **labels):
    ax.imshow(image.clamp(0, 1).permute(1, 2, 0), interpolation="nearest")
    ax.set(xticks=[], yticks=[], **labels)
    ax.spines[:].set_visible(False)


def strip(states):
    """Pictures in [-1, 1], side by side."""
    return torch.cat(list(states / 2 + 0.5), dim=2)


def guesses(path):
    """The clean picture that each step aimed for. Two states and their noise levels determine it."""
    a = torch.cat([levels, torch.ones(1)]).view(-1, 1, 1, 1)
    signal, noise = a.sqrt(), (1 - a).sqrt()
    aim = noise[:-1] * path[1:] - noise[1:] * path[:-1]
    return aim / (noise[:-1] * signal[1:] - noise[1:] * signal[:-1])


fig, axes = nb.figure(6, height=1.75)
for ax, image, caption in zip(axes, *captioned(generator(4), 6), strict=True):
    picture(ax, image)
    ax.set_xlabel("{} {}\n{} {}".format(*caption.rsplit(" ", 3)).replace(" of ", " of\n"), size=8)
nb.show(fig, "Six coloured garments, some striped or checked, each with its caption.", photo=True)
nb.say(
    "The garments here are built-in silhouettes, in place of Fashion-MNIST."
    if built_in
    else "The garments are from Fashion-MNIST, by Xiao, Rasul and Vollgraf (MIT licence)."
)

# %% [markdown]
# The denoiser is a small U-Net. A caption enters as the mean of its words' vectors, and those vectors start out *random*. That matters. Had we used a pretrained text encoder, the answer would already be in the input. As it is, the only way to learn that "slacks" means "trousers" is to notice that they come with the same pictures.
#
# We keep some checkpoints along the way. As a control, we also train a model briefly on captions that have been handed to the wrong pictures.


# %%
def shuffled(rng):
    pictures, captions = captioned(rng)
    return pictures, captions[1:] + captions[:1]


def painter(weights=None, seed=0):
    made = conj.Painter(garments.VOCABULARY, width=size.width, seed=seed).to(run.device)
    if weights is not None:
        made.load_state_dict(weights)
    return made


@nb.stage
def train(batch, steps, seed):
    keep = [steps // 64, steps // 32, steps // 16, steps // 8, steps // 4]
    options = {"steps": steps, "keep": keep, "seed": seed, "progress": run.progress}
    return conj.train_painter(painter(seed=seed), batch, **options)


checkpoints = {s: train(captioned, size.steps, s) for s in seeds}
painters = {s: painter(checkpoints[s][size.steps]) for s in seeds}
confused = {s: painter(train(shuffled, size.steps // 8, s)[size.steps // 8]) for s in seeds}

# %% tags=["plot"]
artist = painters[seeds[0]].conjurer(steps=10, samples=3, guidance=2.5)
words = [
    (garments.PATTERNS[i % 3][0], garments.COLOURS[i % 6][0], names[0])
    for i, names in enumerate(garments.GARMENTS)
]
drawings = artist.sample(["the " + " ".join(three) for three in words])[:, :, -1]
fig, axes = nb.figure(10, height=2.55)
for ax, three, column in zip(axes, words, drawings, strict=True):
    picture(ax, torch.cat(list(column / 2 + 0.5), dim=1))
    ax.set_xlabel("\n".join(three), size=8)
nb.show(fig, "Thirty generated garments, three for each of ten captions.", photo=True)

# %% [markdown]
# These are the model's own drawings, after ten steps with a guidance of 2.5. Each row starts from one noise. It is no Stable Diffusion, but it knows a boot from a bag, and that is enough to have opinions about words.
#
# Here is one of those journeys. The states themselves look like noise until near the end. It is easier to follow the model's *guess* at the finished picture, which it revises at every step, so that is what the later strips show.

# %% tags=["plot"]
journey = artist.sample(["the striped yellow boot"])[0, 0]
fig, axes = nb.figure(1, 2, height=2.0)
picture(axes[0], strip(journey[:-1]), title="the state before each of the ten steps")
picture(axes[1], strip(guesses(journey)), title="the guess at that step")
nb.show(
    fig,
    "A strip of noise that slowly clears, above a strip in which a blur sharpens into a striped boot.",
    photo=True,
)

# %% [markdown]
# ## Where two texts disagree
#
# A distance between text embeddings is a number and nothing more. This one is a sum over steps and pixels, so we can take it apart. Choose a pair of captions. The top rows show one noise being denoised under each, and the third row shows where their arrows differ at each step. Which kind of difference shows early, and which late?

# %% tags=["plot"]
BASE = "the plain red dress"
CHANGES = {
    "only synonyms": "my unpatterned scarlet frock",
    "the garment": "the plain red boot",
    "the colour": "the plain blue dress",
    "the pattern": "the striped red dress",
}
explained = {text: artist.distance(BASE, text) for text in CHANGES.values()}
loudest = max(found.per_step.max() for found in explained.values())


def draw_pair(other):
    found = explained[other]
    fig, axes = nb.figure(1, 4, height=4.3, height_ratios=[1, 1, 1, 1.5])
    for ax, text, states in zip(axes, [BASE, other], found.states, strict=False):
        picture(ax, strip(guesses(states[0])), title=text)
    maps = found.maps.sum(1)  # (T, height, width)
    maps = maps / maps.amax((1, 2), keepdim=True).clamp(min=1e-12)
    axes[2].imshow(torch.cat(list(maps), dim=1), cmap="magma")
    axes[2].set(xticks=[], yticks=[], title="where they disagree (each step has its own scale)")
    axes[3].bar(range(1, 11), found.per_step, color=nb.METHOD)
    axes[3].set(xlim=(0.5, 10.5), xticks=range(1, 11), xlabel="denoising step", ylabel="part of d")
    axes[3].set(yscale="log", ylim=(loudest / 1e5, 2 * loudest))
    early = found.per_step[:5].sum() / found.value
    return (
        fig,
        f"d = {found.value:.1f} ± {found.stderr:.1f}, with {early:.0%} from the first five steps.",
    )


nb.explore(
    draw_pair,
    "Two strips of denoising steps, a strip of maps of their disagreement, and its size at each step.",
    photo=True,
    other=nb.choice("Change", CHANGES, start=CHANGES["the garment"]),
)

# %% [markdown]
# The synonyms share no word with the first caption, yet the two strips are twins, and the bars are the lowest by far. A change of garment lights up the outline, where one text wants cloth and the other wants background. A change of pattern is all but invisible at first, and arrives in the later steps.
#
# The paper has a second way to explain a distance: denoise part of the way under one text, and let the other finish. In its example, a snow leopard's spots turn into a tiger's stripes. How late can you change your mind about a garment, a colour or a pattern?


# %% tags=["plot"]
def draw_handover(switch):
    others = list(CHANGES.values())[1:]
    paths = artist.sample([BASE] * 3, then=others, switch=switch)[:, 0]
    fig, axes = nb.figure(1, 3, height=2.9)
    for ax, text, path in zip(axes, others, paths, strict=True):
        picture(ax, strip(guesses(path)), title=f"then: {text}")
        ax.axvline(28 * switch - 0.5, color="white", linewidth=3)
    return fig


nb.explore(
    draw_handover,
    "Three strips of denoising steps, each taken over by another caption at a white line.",
    photo=True,
    switch=nb.slider(f"Steps under “{BASE}”", [2, 4, 6, 8][: size.frames]),
)

# %% [markdown]
# The outline is settled about halfway, after which "boot" can only nibble at the dress. Stripes can still be added then, and a new colour shows even in the last two steps. Each step is a chance to decide something different, and the whole path is a record of them all.
#
# With many texts we get a matrix of distances. Every text starts from the same noises, or the luck of the draw would look like structure. Watch the matrix form as training goes on.

# %%
wardrobe = [
    f"{pattern} {colour} {garment}"
    for pattern, colour, garment in [
        ("plain", "red", "sneaker"),
        ("unpatterned", "scarlet", "trainer"),
        ("plain", "red", "boot"),
        ("plain", "red", "coat"),
        ("plain", "red", "jacket"),
        ("striped", "red", "coat"),
        ("plain", "yellow", "coat"),
        ("plain", "blue", "coat"),
        ("plain", "azure", "pullover"),
        ("plain", "blue", "trousers"),
        ("plain", "azure", "slacks"),
    ]
]
matrices = {
    step: painter(weights).conjurer(samples=2).matrix(wardrobe).value
    for step, weights in checkpoints[seeds[0]].items()
}


# %% tags=["plot"]
def draw_matrix(step):
    fig, ax = nb.figure(height=3.9)
    D = matrices[step] / matrices[step].max()
    shown = ax.imshow(D, cmap="Oranges_r", norm=PowerNorm(0.5, 0, 1))
    ax.set_xticks(range(len(wardrobe)), range(1, len(wardrobe) + 1))
    ax.set_yticks(range(len(wardrobe)), [f"{text}  {i}" for i, text in enumerate(wardrobe, 1)])
    fig.colorbar(shown, label="distance / the largest", ticks=[0, 0.05, 0.25, 0.5, 1])
    nearest = (D[0] + torch.eye(len(D))[0] * 2).argmin()
    return fig, f"Nearest to “{wardrobe[0]}” is “{wardrobe[nearest]}”."


nb.explore(
    draw_matrix,
    "The matrix of distances between eleven captions, where dark means close.",
    step=nb.slider("Training steps", list(matrices), start=size.steps),
)

# %% [markdown]
# Early in training the matrix reflects little more than which words two captions share, since shared words mean shared vectors. The first two captions share none. By the end they form a dark block, as do coat and jacket, and trousers and slacks, inside larger blocks for each colour. Nobody supplied a thesaurus.

# %% [markdown]
# ## Does it rank pairs as we would?
#
# Similarity measures are judged by *Spearman's correlation* with a reference: do the two put a list of pairs in the same order? The paper's reference is human ratings of sentence pairs, from the Semantic Textual Similarity (STS) benchmarks. Our model can imagine only clothes, so we use a model-written rubric instead. A pair gets a point for the same pattern, a point for the same colour, and a point for the same garment. A neighbouring hue, or a garment of the same family, gets half a point.
#
# Synonyms and openings are drawn separately for the two captions. The rivals are word overlap, the cosine between the model's own caption vectors, and three shortcuts that use only part of the diffusion: its first step, its last step, and the squared distance between the two finished pictures. We know that the paper tries the first two.

# %%
pairs, likeness = garments.caption_pairs(size.pairs, seed=10**6 + seed)  # (pairs, 3)
rubric = likeness.sum(1)


@nb.stage
def measure(model, steps=10, samples=1, guidance=1.0):
    return model.conjurer(steps, samples=samples, guidance=guidance).pairs(pairs, seed=run.seed)


@torch.no_grad()
def similarities(model, found):
    vectors = [model.encode(texts).cpu() for texts in zip(*pairs, strict=True)]
    return {
        "Whole trajectory": -found.value,
        **{name: -distance for name, distance in found.baselines().items()},
        "Embedding cosine": torch.cosine_similarity(*vectors),
        "Word overlap": conj.word_overlap(pairs),
    }


measured = {s: measure(painters[s], samples=size.samples) for s in seeds}
scores = {s: similarities(painters[s], measured[s]) for s in seeds}


def correlations(reference):
    """A row for each seed, and a column for each measure."""
    rows = [{k: conj.spearman(v, reference) for k, v in scores[s].items()} for s in seeds]
    return pd.DataFrame(rows)


# %% tags=["report"]
rho = correlations(rubric)
columns = {"Whole rubric": rho.apply(stats.t_interval)}
for name, column in zip(["Pattern", "Colour", "Garment"], likeness.T, strict=True):
    columns[f"{name} alone"] = correlations(column).mean()
nb.table(pd.DataFrame(columns).rename_axis("Spearman's correlation"), ".2f")
nb.claim(
    "tracks-similarity",
    "With no similarity labels, the distance ranks pairs better than measures on the text alone.",
    stats.t_interval(
        rho["Whole trajectory"] - rho[["Embedding cosine", "Word overlap"]].max(axis=1)
    ),
    metric="its lead in correlation over the better of word overlap and embedding cosine",
    above=0,
    spec=".2f",
    paper=nb.Reported(
        "about 0.65, against 0.29 for BERT's CLS vector", "human ratings, STS", False
    ),
    assumes="holds",
)

# %% [markdown]
# The distance beats the very vectors that it was computed from. Those vectors keep much of their random start, and the network has learned to ignore that part. What a text *does* to the pictures is a better guide to its meaning than how it is stored.
#
# The last three columns show what each measure attends to. Every picture-based measure cares most about colour, because colour changes every pixel of a garment, while a coat and a shirt differ in a few. The whole trajectory sees pattern, which the first step all but misses, but its ranking says almost nothing about the garment, probably because differences of colour swamp those of shape. Meaning here is measured in pixels, and not in what matters to people.

# %% [markdown]
# ### When is the whole trajectory worth it?
#
# The paper finds that the whole trajectory beats either end of it. In our table there is little to choose between them, although the first step costs a twentieth as much, and simply comparing the finished pictures does slightly better. The cat and the lynx suggest why. The first step sees a difference of mean pictures, and only that, which covers colour and garment. The rest of the path should pay off only when meaning lies in fine detail.
#
# We can test that without touching the model, by changing how much the *reference* cares about pattern.

# %%
stakes = [0, 0.5, 1, 1.5, 2, 3]
by_stake = {w: correlations(likeness @ torch.tensor([w, 1.0, 1.0])) for w in stakes}

# %% tags=["plot"]
fig, ax = nb.figure(height=3.0)
for name, colour in zip(rho.columns[:4], [nb.METHOD, nb.BLUE, nb.GREEN, nb.PINK], strict=True):
    values = np.array([by_stake[w][name] for w in stakes])
    ax.plot(stakes, values.mean(1), "o-", color=colour, label=name)
    ax.fill_between(stakes, values.min(1), values.max(1), color=colour, alpha=0.2, linewidth=0)
ax.set(xlabel="points for the same pattern (colour and garment get 1 each)")
ax.set(ylabel="Spearman's correlation")
ax.legend(loc="lower left")
nb.show(
    fig,
    "When pattern counts for nothing, the first step and the finished samples lead. As it counts for more, the whole trajectory and the last step overtake them.",
)

# %% tags=["report"]
ends = ["First step", "Last step"]
nb.claim(
    "whole-trajectory",
    "The whole trajectory is better than its first step or its last.",
    stats.t_interval(rho["Whole trajectory"] - rho[ends].max(axis=1)),
    metric="its lead over the better of the two, with one point for each attribute,",
    above=0,
    spec=".3f",
    paper=nb.Reported(
        "better than both; figures not known to us", "Stable Diffusion on STS", False
    ),
)
shift = {w: by_stake[w]["Whole trajectory"] - by_stake[w]["First step"] for w in (0, 2)}
for id, w, text, side in [
    (
        "detail-needs-the-path",
        2,
        "When fine detail counts double, it beats the first step.",
        "above",
    ),
    ("outline-does-not", 0, "When fine detail does not count, the first step beats it.", "below"),
]:
    options = {"metric": "the whole trajectory's lead", "spec": ".2f", "origin": "ours", side: 0}
    nb.claim(id, text, stats.t_interval(shift[w]), assumes="holds", **options)

# %% [markdown]
# The lines cross, as predicted. We added the patterns to the pictures for this very purpose, so read the figure as a map of where the paper's claim applies. Notice also how closely the whole trajectory follows the last step. Equal weights do not mean equal say. In the explorer, a change of garment was spread evenly over the steps, but changes of colour and pattern came mostly from the later ones, and colour's gaps were by far the largest.

# %% [markdown]
# ### How cheap can it be?
#
# A pair costs about $4kT$ calls of the network, or $6kT$ with guidance. The paper says that $T = 10$ steps and a few noises are enough. We vary both, and try the other weightings and guidance as well. The same pairs can also *audit* a generator: a model that understands its captions better should agree with the rubric more.


# %%
def agreement(found):
    return conj.spearman(-found.value, rubric)


rows, learning = [], []
for s in progress_bar(seeds, "Seeds", run.progress):
    found = measured[s]
    row = {f"k = {k}": replace(found, gaps=found.gaps[:, :k]) for k in (1, 3, 5)}
    row |= {f"k = 1, T = {T}": measure(painters[s], steps=T) for T in size.lengths if T != 10}
    row["k = 1, guidance 2.5"] = measure(painters[s], guidance=2.5)
    for name in ("score", "girsanov"):
        row[f"k = 5, {name} weights"] = replace(found, weights=conj.step_weights(levels, name))
    rows.append({name: agreement(one) for name, one in row.items()})
    early = {step: w for step, w in checkpoints[s].items() if step < size.steps}
    curve = {step: agreement(measure(painter(weights))) for step, weights in early.items()}
    learning.append(curve | {size.steps: rows[-1]["k = 1"]})
settings, learning = pd.DataFrame(rows), pd.DataFrame(learning)
control = np.array([agreement(measure(confused[s])) for s in seeds])

# %% tags=["plot"]
fig, (left, right) = nb.figure(2, height=3.1, width_ratios=[1, 1.1])
for y, name in enumerate(settings):
    left.plot(settings[name], [y] * len(seeds), "o", color=nb.METHOD, alpha=0.6)
left.set_yticks(range(settings.shape[1]), settings.columns)
left.set(xlabel="Spearman's correlation", xlim=(0, 1), title="Settings (T = 10 unless given)")
left.invert_yaxis()
places = np.arange(learning.shape[1])
right.plot(places, learning.T, "o-", color=nb.METHOD, alpha=0.6)
at = list(learning.columns).index(size.steps // 8)
right.plot([at] * len(seeds), control, "x", color="black", label="shuffled captions")
right.set_xticks(places, learning.columns)
right.set(
    xlabel="training steps", ylabel="Spearman's correlation", ylim=(-0.1, 1), title="An audit"
)
right.legend(loc="upper left")
nb.show(
    fig,
    "Left: the correlation is about the same for every setting. Right: it rises with training, and stays low for a model trained on shuffled captions.",
)

# %% tags=["report"]
longest = settings.get(f"k = 1, T = {size.lengths[-1]}", settings["k = 1"])
nb.claim(
    "cheap-to-estimate",
    "A single noise and ten steps are enough.",
    stats.t_interval(np.maximum(settings["k = 5"], longest) - settings["k = 1"]),
    metric="the gain in correlation from more noises or more steps, whichever is larger,",
    below=0.05,
    spec=".3f",
    paper=nb.Reported("little change beyond T = 10, or with k up to 5", "STS", False),
    assumes="holds",
)
nb.claim(
    "audits-a-generator",
    "The correlation measures how well a generator has learned its captions.",
    stats.t_interval(learning[size.steps // 8] - control),
    metric="the lead of true over shuffled captions, after equally many steps,",
    above=0,
    spec=".2f",
    paper=nb.Reported("proposed as a use", "the abstract", True),
    assumes="holds",
)

# %% [markdown]
# We allowed a margin of 0.05, which is small beside the lead over the text-only measures. One noise goes so far, probably, because a picture holds over two thousand numbers, and the sum over them is already an average. In the audit, the score climbs as the model learns. The model with shuffled captions does not score zero, probably because even meaningless word vectors measure word overlap. So compare a model with that control after equal training, and not with zero.

# %% [markdown]
# ## Real sentences
#
# The paper's headline is about sentences that people have rated, such as those of the benchmarks STS-B and SICK. Scoring them needs a model that can imagine anything, so that experiment runs only at `full` scale, or with a `model` of your own. What we can do here is measure the rivals, and check the harness.
#
# The check is a neat special case. Let each sentence "draw" a unit Gaussian centred on its embedding from MiniLM, a small encoder trained for similarity. The gap between two texts' arrows is then proportional to the gap between their embeddings, at every state. The embeddings have length 1, so their squared gap is $2 - 2\cos$. So our distance must rank the pairs exactly as MiniLM's cosine does.

# %%
if not benchmarks:
    benchmarks = {"Built-in captions": ScoredPairs(list(pairs), rubric.tolist())}


@nb.stage
def with_encoder(pairs):
    texts = sorted({text for pair in pairs for text in pair})
    vectors = dict(
        zip(texts, conj.sentence_embeddings(texts, size.encoder, run.device), strict=True)
    )
    cosine = torch.stack([vectors[a] @ vectors[b] for a, b in pairs])
    gaussian = conj.GaussianTexts(vectors).conjurer(steps=2, samples=1).pairs(pairs)
    assert conj.spearman(cosine, -gaussian.value) > 0.9999 or cosine.std() < 1e-6
    return {"MiniLM cosine": cosine, "MiniLM as a Gaussian diffusion": -gaussian.value}


@nb.stage
def with_pipeline(pairs, name):  # a few pairs at a time, so that a long run can resume
    found = big.pairs(pairs, seed=run.seed)
    return {name: -found.value} | {k: -v for k, v in found.baselines().items()}


results = {}
for name, data in benchmarks.items():
    rows = torch.randperm(len(data.pairs), generator=generator(seed)).tolist()
    rows = rows[: size.sentences] if model else rows
    some, human = [data.pairs[i] for i in rows], [data.scores[i] for i in rows]
    found = {"Word overlap": conj.word_overlap(some)} | (with_encoder(some) if size.encoder else {})
    if model:
        starts = progress_bar(range(0, len(some), 50), name, run.progress)
        parts = [with_pipeline(some[i : i + 50], "Whole trajectory") for i in starts]
        found |= {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
    results[f"{name}, {len(some):,} pairs"] = found, human


# %% tags=["report"]
def judged(similarity, human):
    if len(human) < stats.FEWEST_BOOTSTRAP_CASES:
        return conj.spearman(similarity, human)
    return stats.bootstrap(similarity, human, statistic=conj.spearman, over="pairs", draws=400)


cells = {
    name: {key: judged(values, human) for key, values in found.items()}
    for name, (found, human) in results.items()
}
nb.table(pd.DataFrame(cells).rename_axis("Spearman's correlation"), ".2f")
TEXT = "With Stable Diffusion, the distance agrees with human ratings of sentence pairs."
PAPER = nb.Reported("about 0.65, some 10% below trained encoders", "mean over STS sets", False)
if "stable-diffusion" in model and dataset == "sts":
    agreed = next(iter(cells.values()))["Whole trajectory"]
    options = {"metric": "the correlation on STS-B", "above": 0.5, "spec": ".2f", "paper": PAPER}
    nb.claim("agrees-with-people", TEXT, agreed, **options)
else:
    reason = "it needs Stable Diffusion and a GPU. The full scale does this, and has not been run."
    nb.not_tested("agrees-with-people", TEXT, reason, paper=PAPER)
if model == "tiny":
    nb.say("The pipeline here has random weights. It tests the plumbing, and nothing else.")

# %% [markdown]
# The two MiniLM rows agree, which tests our code and is no evidence for the paper. On STS-B and SICK they also set the bar. The paper's figure is second-hand and covers other sets too, so the comparison is rough. Still, a small encoder scores well above it at a tiny fraction of the cost, and word overlap is not far below it. The reasons to use this distance are different ones: it explains itself in pictures, and it tells you about the *generator*.

# %% [markdown]
# ## What we found, and what it rests on

# %%
nb.scorecard()

# %% [markdown]
# The intervals for the garment model are over its training seeds. Those share one list of pairs, so the intervals leave out the luck of that list.
#
# We had the abstract, the public reviews and some summaries, but neither the paper's full text nor any code. That the score means the predicted noise in practice is our inference. The `full` scale's guidance of 7.5 and LMS sampler are what we believe the paper used, and are unchecked. The garment model, its captions and the rubric are all ours, and stand in for Stable Diffusion and human ratings. It predicts a mixture of noise and picture called $v$, which trains better at this size, and the library converts its gaps to gaps in noise.
#
# Three limits are worth remembering. The distance is a squared quantity, and need not obey the triangle inequality. It belongs to one model *and one sampler*, so distances from different set-ups cannot be compared. And it is blind to whatever the generator cannot draw. If a model draws the same thing for "a dog" and "not a dog", then for this distance they mean the same.

# %% [markdown]
# ## Use it on your own generator
#
# Any diffusion model that you can call will do. This is all that it takes for ours:

# %%
sim = painters[seeds[0]].conjurer(steps=10, samples=3, guidance=2.5)
found = sim.pairs(
    [(f"my plain {thing}", "my plain red coat") for thing in ("scarlet jacket", "red sandal")]
)
nb.say(
    "A red coat is {:.0f} from a scarlet jacket, and {:.0f} from a red sandal.".format(*found.value)
)

# %% [markdown]
# For a diffusers pipeline, `sim = conj.from_diffusers(pipe)` gives the same object. A matrix over your prompt set shows which prompts your model cannot tell apart, and `sim.distance(a, b).heatmap` shows where two of them differ.
#
# To see how well your generator agrees with your own ratings, save a table with the columns `sentence1`, `sentence2` and `score`. Your pipeline and table then drive the section on real sentences, and the garment experiments stay as they are.
#
# ```bash
# iclr26 run conjuring -p model=path/to/pipeline -p dataset=pairs.csv
# ```

# %% [markdown]
# ## Exercises
#
# **1. A gap with no noise in it (five minutes).** Two texts draw from $\mathcal N(\mu_1, I)$ and $\mathcal N(\mu_2, I)$. Their noisy pictures are then $\mathcal N(\sqrt{\bar\alpha}\,\mu, I)$. Find the squared gap between their predicted noises. Why does it not depend on $x$, and at which $\bar\alpha$ is it largest?


# %% tags=["exercise"]
def squared_gap(mu1, mu2, alpha_bar):
    raise NotImplementedError


@nb.checker
def check_gap(answer):
    means = {"one": torch.tensor([1.0, 2.0]).double(), "two": torch.tensor([0.0, -1.0]).double()}
    gaps = conj.GaussianTexts(means).conjurer(samples=1).distance("one", "two").gaps[0]
    assert torch.allclose(answer(*means.values(), levels), gaps), "Not the estimator's gaps yet"


check_gap(squared_gap)


# %% tags=["solution"]
def squared_gap(mu1, mu2, alpha_bar):
    # eps = sqrt(1 - a) (x - sqrt(a) mu), so x cancels. The gap is largest at a = 1/2.
    return alpha_bar * (1 - alpha_bar) * (mu1 - mu2).square().sum()


check_gap(squared_gap)

# %% [markdown]
# **2. Break the triangle (five minutes).** Give the means of three one-pixel texts for which $d(a, c) > d(a, b) + d(b, c)$. Would $\sqrt d$ mend it for texts like these?


# %% tags=["exercise"]
def three_means():
    """The means of a, b and c, as three numbers."""
    raise NotImplementedError


@nb.checker
def check_triangle(answer):
    texts = conj.GaussianTexts({text: [mean] for text, mean in zip("abc", answer(), strict=True)})
    D = texts.conjurer(samples=1).matrix(["a", "b", "c"]).value
    assert D[0, 2] > 1.01 * (D[0, 1] + D[1, 2]), "The triangle inequality holds for these"


check_triangle(three_means)


# %% tags=["solution"]
def three_means():
    return 0.0, 1.0, 2.0  # 4 > 1 + 1. The square root is a multiple of |mu1 - mu2|, a true metric.


check_triangle(three_means)

# %% [markdown]
# **3. Give every step an equal say (ten minutes).** For most pairs, the late steps dominate $d$. Rescale each step so that its gap averages 1 over all pairs and noises, then average the steps. Afterwards, try it on `measured[seeds[0]].gaps`: does it agree better with `rubric`?


# %% tags=["exercise"]
def balanced(gaps):
    """From gaps (pairs, k, T), a distance for each pair."""
    raise NotImplementedError


@nb.checker
def check_balanced(answer):
    gaps = torch.tensor([[[1.0, 300.0]], [[3.0, 100.0]], [[2.0, 200.0]]])
    assert torch.allclose(answer(gaps), torch.ones(3)), "These three should come out equal, at 1"
    assert answer(gaps * torch.tensor([1, 1, 2])[:, None, None]).argmax() == 2, "Too flat"


check_balanced(balanced)


# %% tags=["solution"]
def balanced(gaps):
    return (gaps / gaps.mean((0, 1))).mean((1, 2))


check_balanced(balanced)
both = conj.spearman(-balanced(measured[seeds[0]].gaps), rubric), agreement(measured[seeds[0]])
nb.say("Balanced, the correlation is {:.2f}, where it was {:.2f}.".format(*both))

# %% [markdown]
# **4. Which contains which? (open).** Adding the two KLs threw away their asymmetry. A general text should be little surprised by a specific one's pictures, but not the other way round. Train the model with some words dropped from its captions, so that "the coat" comes in every colour. Does one direction of the KL tell you that a red coat is a kind of coat?
