# ---
# jupyter:
#   iclr26:
#     basis: The abstract, and two second-hand summaries that agree on every equation. We did not see the paper's body or its code.
# ---

# %% [markdown]
# # Recommending beyond noisy clicks
#
# *[More Than What Was Chosen: LLM-based Explainable Recommendation Beyond Noisy User Preferences](https://openreview.net/forum?id=WYfDoB44xy)*, by Chung Park, Hyeongjun Yun, Taesan Kim and nine others, ICLR 2026.

# %% [markdown]
# Somebody buys three spools of filament for a 3D printer, and then a packet of pipe cleaners. A recommender is trained to have predicted the pipe cleaners. If it is a language model that explains itself, it is also trained to give a reason why filament leads to pipe cleaners, and there is none. It learns to make reasons up.
#
# The paper sets two signals side by side. What people really took is their **revealed preference**. What would follow sensibly from their history, as a judge sees it, is the **coherent preference**. Its method, C-APO, trains on both, and where the two conflict it lets the judge turn down the lesson of the click.
#
# We derive the loss, and watch its gradient change direction. We then compare it with five other losses on real Amazon purchases, and teach a small language model to recommend with reasons.

# %% tags=["parameters"]
import os

scale = os.environ.get("ICLR26_SCALE", "book")  # smoke, book or full
seed = 0
device = "auto"
dataset = ""  # "builtin" to download no data, or your own log of users and items
model = ""  # your own chat model: a folder or a Hugging Face id

# %% tags=["setup"]
import copy
import random
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy.stats import norm

import iclr26lib.notebook as nb
import iclr26lib.papers.capo as capo
from iclr26lib import InputError, stats
from iclr26lib.conventions import progress_bar
from iclr26lib.models.text_models import Vectors, embed, load
from iclr26lib.papers.capo.losses import terms

run = nb.setup(scale, seed, device, dataset=dataset, model=model)

# %%
size = run.sizes(  # (smoke, book, full); None is a tiny random model
    encoder=(
        None,
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
    ),
    model=(None, "HuggingFaceTB/SmolLM2-135M-Instruct", "Qwen/Qwen2.5-1.5B-Instruct"),
    rows=(200, 6000, 20_000),  # the most purchases
    seeds=(2, 6, 8),
    noises=([0, 0.6], [0, 0.3, 0.6], [0, 0.3, 0.6]),
    steps=(2, 100, 100),  # of the small recommender's alignment
    # The rest are for the language model.
    words=(2, 3, 12),  # kept of each title
    recent=(1, 3, 10),  # kept of each history
    shown=(3, 3, 30),  # candidates in its prompt
    lessons=(12, 150, 800),  # purchases
    lm_steps=(1, 16, 100),
    lm_arms=(["DPO", "C-APO"], ["C-APO"], ["DPO", "C-APO"]),
    asked=(2, 40, 200),  # test cases
    samples=(2, 1, 5),  # replies to each
    reply=(2, 44, 96),  # tokens
    judge=("language", "likeness", "language"),
    dataset=("builtin", "amazon_scientific", "amazon_scientific_all"),
)
seeds, dataset = run.seeds(size.seeds), dataset or size.dataset
everything = capo.load_purchases(dataset)
if len(everything) < 100 or len(set(everything.users)) < 20:
    raise InputError(
        f"The chapter needs 100 purchases by 20 users, not counting each one's first: {dataset}"
    )
capo.candidates(everything.take(range(100)))  # so that too small a catalogue costs seconds
purchases = everything
if len(everything) > size.rows:
    purchases = everything.take(random.Random(seeds[0]).sample(range(len(everything)), size.rows))
    purchases = replace(purchases, catalogue=())
chat = model or size.model
lm, tokenizer = load(chat, device=run.device)
encode = partial(embed, *load(size.encoder, "encoder", run.device))

# %% [markdown]
# ## Three items and a judge
#
# Each training example is a **triplet**. Take a history and the item that was bought next, the **chosen** one. Add two random items that this user never touched. A judge scores each of the three from 1 to 7 for how well it follows from the history, and gives a rationale. Of the two that were not bought, the one with the higher score is the **hard** negative, and the other is the **easy** one. If they tie, the triplet is dropped.
#
# The paper's judge is reportedly a 27-billion-parameter language model. Ours finds the item in the history whose title is nearest in meaning, by the cosine of sentence vectors, and cuts that likeness into seven equally common grades. Any function that returns scores and rationales can take its place.


# %%
@nb.stage
def title_vectors(titles):
    return encode(titles, run.progress)


vectors = Vectors(purchases.catalogue, title_vectors(purchases.catalogue))
alike = capo.cosine(vectors)
judge = capo.likeness_judge(alike, purchases, seeds[0])
triplets = capo.build_triplets(purchases, judge, seed=seeds[0])
origin = "built-in generated purchases" if dataset == "builtin" else f"purchases from {dataset}"
origin += f", drawn from {len(everything):,}" * (len(purchases) < len(everything))
nb.say(
    f"We use {len(purchases):,} {origin}, among {len(purchases.catalogue):,} items. "
    f"They give {len(triplets):,} triplets, after {triplets.ties:,} ties are dropped."
)


# %% tags=["report"]
def brief(title, words=7):
    return " ".join(title.split()[:words]) + " …" * (len(title.split()) > words)


gap = (triplets.scores[:, 0] - triplets.scores[:, 1]).numpy()
row = int(np.argmin(gap + 0.1 * np.array([abs(len(set(h)) - 3) for h in triplets.histories])))
nb.say("One history: " + "; ".join(map(brief, triplets.histories[row])) + ".")
columns = {"Item": map(brief, triplets.items[row]), "Score": triplets.scores[row].tolist()}
columns["Rationale"] = [brief(why, 8) for why in triplets.rationales[row]]
nb.table(pd.DataFrame({k: list(v) for k, v in columns.items()}, ["chosen", "hard", "easy"]), ".0f")

# %% [markdown]
# That is a **conflict**: the judge scores the hard negative above the item that was really bought. How common are they? As a control, we give each purchase somebody else's history, so that no purchase has anything to do with what came before.

# %% tags=["plot"]
mixed = random.Random(seeds[0]).sample(purchases.histories, len(purchases))
control = capo.build_triplets(replace(purchases, histories=mixed), judge, seed=seeds[0])
fig, ax = nb.figure(height=2.6)
for one, label, colour, offset in [
    (triplets, "real histories", nb.BLUE, -0.2),
    (control, "somebody else's", nb.GREY, 0.2),
]:
    shares = pd.Series(one.scores[:, 0] - one.scores[:, 1]).value_counts(normalize=True)
    ax.bar(shares.index + offset, shares, 0.4, color=colour, label=label)
ax.axvspan(-6.6, -0.5, color=nb.ORANGE, alpha=0.12, linewidth=0, label="conflict", zorder=0)
ax.set(
    xlabel="the chosen item's score less the hard one's",
    ylabel="share of triplets",
    xlim=(-6.6, 5.6),
)
fig.legend(loc="outside upper center", ncols=3)
nb.show(fig, "The distribution of the gap in score between the chosen and the hard item.")


# %% tags=["report"]
@nb.stage
def conflicts():
    """For each of 20 groups of users, since one user's purchases are not independent."""
    place = {user: i % 20 for i, user in enumerate(dict.fromkeys(purchases.users))}
    rates = []
    for k in range(20):
        rows = [i for i, user in enumerate(purchases.users) if place[user] == k]
        both = (purchases, replace(purchases, histories=mixed))
        rates.append(
            [capo.build_triplets(p.take(rows), judge, repeats=3).conflict_rate() for p in both]
        )
    return np.array(rates).T


real, shuffled = conflicts()
nb.claim(
    "conflict-is-common",
    "In real logs, revealed and coherent preference often conflict.",
    stats.t_interval(real, over="groups of users"),
    metric="the share of triplets in conflict",
    above=0.2,
    spec=".0%",
    paper=nb.Reported("32% to 40%", "five Amazon categories, with its own judge", False),
    assumes="holds",
)
nb.say(
    f"We take one in five as the bar for often. With somebody else's history, it is {shuffled.mean():.0%}."
)

# %% [markdown]
# About a third of real triplets are in conflict, much as is reported for the paper's quite different judge. The control says how to read that. Even unrelated histories conflict only about three times in five, so a third is a long way towards pure noise. But a conflict does not prove that a purchase was a mistake. It may only mean that the judge could not see the reason.

# %% [markdown]
# ## From DPO to a ranking of three
#
# **Direct preference optimisation** (DPO) trains a model $\pi$ to prefer one response to another. It needs no reward model, because it reads a reward off the model itself: how much likelier a response $y_k$ has become than under a frozen reference copy,
#
# $$g_k = \beta \log \frac{\pi(y_k \mid x)}{\pi_\text{ref}(y_k \mid x)}.$$
#
# Here $\beta$ is a scale, which is 1, $x$ is the history, and a response is a rationale followed by an item. With one negative the loss is $\log(1 + e^{g_\text{neg} - g_c})$. With both negatives inside the logarithm it is **S-DPO**. If we also want the hard one above the easy one, we get the **Plackett-Luce** loss for the whole order. C-APO is that loss with a weight on each gap:
#
# $$\mathcal{L} = \underbrace{\log\big(1 + e^{w_{ch}(g_h - g_c)} + e^{w_{ce}(g_e - g_c)}\big)}_\text{revealed} + \underbrace{\log\big(1 + e^{w_{he}(g_e - g_h)}\big)}_\text{coherent}.$$
#
# At the start every $g$ is 0, so the loss is $\ln 3 + \ln 2 = \ln 6$: all six orders are equally likely.

# %%
nb.show_source(terms, capo.loss)
zeros = torch.zeros(1, 3)
assert torch.isclose(capo.loss(zeros, zeros, torch.rand(1, 3)), torch.tensor(6.0).log())

# %% [markdown]
# ## Weights that doubt the click
#
# The weights come from treating the judge's score as a noisy reading of the true coherence, with a mean $\mu$ and a spread $\sigma$. Then $w_{ij}$ is the probability that item $i$ really is more coherent than item $j$:
#
# $$w_{ij} = \Phi\left(\frac{\mu_i - \mu_j}{\sqrt{\sigma_i^2 + \sigma_j^2}}\right),$$
#
# where $\Phi$ is the normal distribution function. With **raw weights**, $\mu$ is the score $s$ and $\sigma$ is 1. C-APO proper *calibrates* them. A frozen encoder turns the history, the item and the rationale into a vector $z$, and small trained heads give $\mu = s + \operatorname{Gate}(z) \operatorname{FC}_1(z)$ and $\sigma = \operatorname{softplus}(\operatorname{FC}_2(z))$.

# %%
nb.show_source(capo.thurstone, capo.Calibrator.readings)

# %% [markdown]
# The order in the loss never changes, and weights between 0 and 1 can only weaken a push. So can the hard negative ever come out ahead? Below, the hard item scores 5 and the easy one 2. Lower the chosen item's score, and watch which way the first step moves each reward.


# %% tags=["plot"]
ITEMS = {"chosen": nb.BLUE, "hard": nb.ORANGE, "easy": nb.GREY}


def push(w):
    g = torch.zeros(1, 3, requires_grad=True)
    return -torch.autograd.grad(capo.loss(g, zeros, w), g)[0][0]


def draw_weights(score, sigma):
    mu, x = torch.tensor([[float(score), 5, 2]]), np.linspace(-1, 9, 300)
    w = capo.thurstone(mu, sigma)
    fig, (left, right) = nb.figure(2, height=2.6)
    for (item, colour), mean in zip(ITEMS.items(), mu[0].tolist(), strict=True):
        style = {"linestyle": "--", "zorder": 3} if item == "chosen" else {}
        left.plot(x, norm.pdf(x, mean, sigma), color=colour, label=item, **style)
    left.set(xlabel="true coherence", ylabel="density", ylim=(0, 0.85))
    right.bar(
        np.arange(3) - 0.2, push(torch.ones(1, 3)), 0.4, color=nb.GREEN, label="Plackett-Luce"
    )
    right.bar(np.arange(3) + 0.2, push(w), 0.4, color=nb.METHOD, label="with weights")
    right.axhline(0, color="black", linewidth=0.6)
    right.set_xticks(range(3), ITEMS)
    right.set(ylabel="push on its reward", ylim=(-0.9, 0.75))
    fig.legend(loc="outside upper center", ncols=5)
    return fig, "The weights ch, ce and he are {:.2f}, {:.2f} and {:.2f}.".format(*w[0])


nb.explore(
    draw_weights,
    "Three bell curves of coherence, and the push on each item's reward with and without weights.",
    score=nb.slider("The chosen item's score", [1, 2, 3, 4, 5, 6, 7], start=7),
    sigma=nb.slider("σ", [0.5, 1, 3], start=1),
)

# %% [markdown]
# It can. In a conflict, $w_{ch}$ is near zero, so almost nothing holds the hard item down, while the coherent term goes on lifting it above the easy one. The chosen item is never pushed down, but it is overtaken. A large $\sigma$ brings every weight towards a half, and so restores Plackett-Luce at half the strength.

# %% [markdown]
# ## Six losses on real purchases
#
# To repeat the comparison over seeds, we first use a recommender that trains in a second. It is a softmax over the catalogue, on the sentence vectors of the history and of each title, and it writes no rationale. As in the paper, it is first fine-tuned on the chosen items (**SFT**), and that model is then the reference for each loss. One arm is a control, which deals the raw weights out to the wrong triplets.
#
# We test on other users. Each test ranks the true next item among 29 that the user never touched. We leave out tests whose answer is in the history, since it would be the only such candidate. **HR@1** is how often it comes first, and **NDCG@5** gives $1 / \log_2(1 + \text{rank})$ for a place in the top five. Three simpler recommenders stand beside the losses: *popularity* in the training data, a small *SASRec*, which is a transformer over item ids that never sees a title, and *the judge alone*. To see what noise does, we also replace a share of the *training* purchases with random items.

# %%
RATES = dict.fromkeys(capo.METHODS, 3e-3) | {"DPO": 3e-4, "S-DPO": 3e-4, "Plackett-Luce": 1e-3}


def split(seed):
    train, test = purchases.split(seed=seed)
    return train, test.novel()


def measure(scores, test, shown):
    best = scores.flip(1).argmax(1)  # from the end, so that the true item loses ties here too
    hits, picks = capo.hits(scores), [row[-1 - i] for row, i in zip(shown, best, strict=True)]
    surprising = np.asarray(judge(test.histories, test.chosen)[0] <= 4)
    row = hits.mean().to_dict() | {"HR@5, surprises": hits["HR@5"][surprising].mean()}
    for name, likeness in {"Judge 1": alike, "Judge 2": capo.word_overlap}.items():
        row[name] = capo.coherence(likeness, test.histories, picks)[0].mean().item()
    return row, picks[:200]


# %%
@nb.stage
def contest(noise, seed, rates=RATES):
    train, test = split(seed)
    shown, train = capo.candidates(test, seed=seed), train.noisy(noise, seed)
    lessons = capo.summed(capo.build_triplets(train, judge, repeats=3, seed=seed), vectors)
    start, options = (
        capo.CataloguePolicy(vectors, seed=seed).to(run.device),
        {"batch_size": 128, "seed": seed},
    )
    capo.fine_tune(start, lessons, steps=size.steps * 3 // 5, lr=3e-3, **options)
    found, reference, kept = (
        {"SFT": measure(start(test.histories, shown), test, shown)},
        start.logps(lessons),
        {},
    )
    for method in capo.METHODS:
        policy = start.copy()
        settings = options | {"steps": size.steps, "lr": rates[method], "reference": reference}
        done = capo.align(policy, lessons, method, **settings)
        found[method], g = (
            measure(policy(test.histories, shown), test, shown),
            policy.logps(lessons) - reference,
        )
        margin, gap = (
            pd.Series(g[:, 0] - g[:, 1]),
            (lessons.scores[:, 0] - lessons.scores[:, 1]).numpy(),
        )
        found[method][0].update(conflict=margin[gap < 0].mean(), agreement=margin[gap > 0].mean())
        kept[method] = margin.groupby(gap).mean().to_dict()
    w = done.calibrator(lessons.embeddings, lessons.scores)[:, 0].detach().cpu()
    kept["w"] = pd.Series(w).groupby(gap).mean().to_dict()
    if rates != RATES:  # the rivals have no use for a second learning rate
        return found, kept
    sasrec = capo.fit_sasrec(train, steps=size.steps * 3 // 2, seed=seed, device=run.device)
    flat = [h for h in test.histories for _ in range(30)], [item for row in shown for item in row]
    others = {"Popularity": capo.popularity(train, shown), "SASRec": sasrec(test.histories, shown)}
    others["The judge alone"] = capo.coherence(alike, *flat)[0].view(-1, 30)
    return {name: measure(scores, test, shown) for name, scores in others.items()} | found, kept


# %%
cases = [(noise, s) for noise in size.noises for s in seeds]
outcomes = {case: contest(*case) for case in progress_bar(cases, "Recommenders", run.progress)}
ARMS = list(outcomes[cases[0]][0])
table = {(noise, arm, s): outcomes[noise, s][0][arm][0] for noise, s in cases for arm in ARMS}
table = pd.DataFrame(table).T.sort_index()
level = [contest(0, s, dict.fromkeys(RATES, RATES["C-APO"])) for s in seeds]  # at one learning rate


def lead_at_one_rate(column, arm, other):
    return stats.t_interval([found[arm][0][column] - found[other][0][column] for found, _ in level])


def lead(column, arm, other, noise=0):
    return stats.t_interval(table.loc[noise, arm][column] - table.loc[noise, other][column])


# %% [markdown]
# First, does the mechanism work? The left panel shows the weight on "chosen beats hard". The right one shows how far training has moved the chosen item ahead of the hard one, $g_c - g_h$. For this figure every loss has the same learning rate.

# %% tags=["plot"]
COLOURS = {"SFT": "black", "DPO": nb.BLUE, "S-DPO": nb.SKY, "Plackett-Luce": nb.GREEN}
COLOURS |= {"raw weights": nb.PINK, "shuffled weights": nb.GREY, "C-APO": nb.METHOD}
curves = sum(pd.DataFrame(kept) for _, kept in level).dropna().sort_index() / len(seeds)
fig, (left, right) = nb.figure(2, height=3)
left.plot(
    curves.index, norm.cdf(curves.index / 2**0.5), "o-", color=COLOURS["raw weights"], markersize=3
)
left.plot(curves.w, "o-", color=nb.METHOD, markersize=3)
for method in capo.METHODS:
    right.plot(curves[method], "o-", color=COLOURS[method], label=method, markersize=3)
right.axhline(0, color="black", linewidth=0.6)
left.set(xlabel="chosen less hard, by the judge", ylabel="$w_{ch}$")
right.set(xlabel="chosen less hard, by the judge", ylabel="$g_c - g_h$ after training")
fig.legend(loc="outside upper center", ncols=6, fontsize=7.5)
nb.show(fig, "The weight, and the trained margin, against the judge's gap between two items.")

# %% tags=["report"]
nb.claim(
    "stops-fitting-conflicts",
    "The weights stop the model from fitting choices that are incoherent.",
    lead_at_one_rate("conflict", "C-APO", "Plackett-Luce"),
    metric="the change in the margin on conflicts, from Plackett-Luce's,",
    below=0,
    spec=".2f",
    assumes="holds",
)

# %% [markdown]
# It does what it was designed to do. DPO and S-DPO push the chosen item ahead however incoherent it is. The weighted losses follow the judge: far ahead where the judge agrees, and behind where it does not. The shuffled control shows that it matters *which* triplets are turned down. Calibration, though, changes little. Its curve is steeper mostly because its $\sigma$ starts at $\ln 2$ and not at 1.
#
# Now the recommendations. Beside the usual measures we score how coherent each top pick is. *Judge 1* is the likeness that made the triplets, so a gain under it is partly circular. *Judge 2* is the share of words that the pick has in common with a title in the history, and it played no part in training. *Surprises* are the test purchases that the judge scores 4 or less.

# %% tags=["report"]
columns = ["HR@1", "HR@5", "NDCG@5", "HR@5, surprises", "Judge 1", "Judge 2"]
means = table.loc[0].groupby(level=0).mean().loc[ARMS, columns]
by_luck = capo.hits(-(torch.arange(30) + torch.arange(30)[:, None]) % 30).mean()  # each rank once
means = pd.concat([by_luck.to_frame("Chance").T, means])[columns].rename_axis("Recommender")
nb.table(means.map(lambda value: "" if np.isnan(value) else f"{value:.3f}"))

# %% tags=["plot"]
fig, ax = nb.figure(height=3)
for arm, mark in zip(ARMS, "^vDooooooo", strict=True):
    colour = COLOURS.get(arm, nb.ORANGE)
    ax.plot(*means.loc[arm, ["Judge 2", "HR@5, surprises"]], mark, color=colour, label=arm)
ax.set(
    xlabel="coherence of the top pick, by the second judge",
    ylabel="HR@5 on surprises",
    ylim=(0, None),
)
fig.legend(loc="outside right center", frameon=True)
nb.show(
    fig, "Each recommender's accuracy on surprising purchases against the coherence of its picks."
)

# %% [markdown]
# Coherence is bought with surprises: by and large, the further right a recommender is, the lower it is. Next we add the noise. The first figure has each arm's mean, and the second has the leads over S-DPO, seed by seed, with their intervals.

# %% tags=["plot"]
fig, axes = nb.figure(3, height=3.1)
lines = COLOURS | {"The judge alone": nb.ORANGE}
for ax, column in zip(axes, ("HR@1", "NDCG@5", "Judge 2"), strict=True):
    for arm, colour in lines.items():
        values = table.xs(arm, level=1)[column].groupby(level=0).mean()
        ax.plot(values, "o-" if arm in COLOURS else "--", color=colour, label=arm, markersize=3)
    ax.set(xlabel="share of random clicks", title=column, xticks=size.noises)
axes[0].set_ylabel("mean over seeds")
fig.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=4)
nb.show(
    fig, "Two measures of accuracy and one of coherence, against the noise in the training clicks."
)

# %% tags=["plot"]
fig, ax = nb.figure(height=2.6)
for i, arm in enumerate(capo.METHODS[2:]):
    leads, x = (
        [lead("NDCG@5", arm, "S-DPO", noise) for noise in size.noises],
        np.add(size.noises, 0.015 * i - 0.0225),
    )
    ax.plot(x, [one.estimate for one in leads], "o", color=COLOURS[arm], label=arm)
    ax.vlines(x, [one.low for one in leads], [one.high for one in leads], color=COLOURS[arm])
ax.axhline(0, color="black", linewidth=0.6)
ax.set(xlabel="share of random clicks", ylabel="lead over S-DPO in NDCG@5", xticks=size.noises)
fig.legend(loc="outside upper center", ncols=4)
nb.show(fig, "The lead of four losses over S-DPO, with intervals, at each level of noise.")

# %% tags=["report"]
nb.claim(
    "more-coherent",
    "C-APO's recommendations are more coherent than DPO's.",
    lead("Judge 2", "C-APO", "DPO"),
    metric="its lead under the second judge",
    above=0,
    spec=".3f",
    assumes="holds",
)
nb.claim(
    "more-accurate",
    "They are more accurate than S-DPO's.",
    lead("HR@1", "C-APO", "S-DPO"),
    metric="its lead in HR@1",
    above=0,
    spec=".3f",
    paper=nb.Reported("0.122 against 0.076", "Amazon 2023, Industrial and Scientific", False),
    assumes="reversed",
)
nb.claim(
    "calibration-helps",
    "Calibrated weights are more accurate than raw ones.",
    lead("HR@1", "C-APO", "raw weights"),
    metric="their lead in HR@1",
    above=0,
    spec=".3f",
    assumes="unclear",
)

# %% tags=["report"]
worst = max(size.noises)
nb.claim(
    "coherent-term-helps",
    "With noisy clicks, ranking hard above easy improves accuracy.",
    lead("NDCG@5", "Plackett-Luce", "S-DPO", worst),
    metric=f"Plackett-Luce's lead over S-DPO in NDCG@5, with {worst:.0%} noise,",
    above=0,
    spec=".3f",
    assumes="holds",
)
nb.claim(
    "more-accurate-in-noise",
    "With noisy clicks, C-APO is more accurate than S-DPO.",
    lead("NDCG@5", "C-APO", "S-DPO", worst),
    metric=f"its lead in NDCG@5, with {worst:.0%} noise,",
    above=0,
    spec=".3f",
    assumes="holds",
)
nb.claim(
    "beats-its-judge",
    "C-APO is more accurate than simply asking its judge.",
    lead("HR@1", "C-APO", "The judge alone"),
    metric="its lead in HR@1",
    above=0,
    spec=".3f",
    origin="ours",
    assumes="reversed",
)

# %% [markdown]
# The picks do grow more coherent, under both judges, although the shuffled control gets over half of that gain. The price is the purchases that the judge would not have expected. On the real clicks that outweighs the gain, and the weighted losses end about a point behind the others.
#
# The method's regime is at the far right, and not before. When most of the training clicks are random, the losses that trust them fall furthest, and the coherent term and the weights each slow the fall. In effect they distil the judge, which the noise cannot touch. That is why the dashed line matters. Our judge, with no training at all, has the best HR@1 on the page, although the trained models rank the rest of the list better when the clicks are clean.
#
# What does a gain in coherence look like? Here are test cases on which DPO and C-APO disagree. Which pick would you rather be shown, and which was bought?


# %% tags=["plot"]
browsed = split(seeds[0])[1]
picks = {arm: outcomes[0, seeds[0]][0][arm][1] for arm in ("Popularity", "SFT", "DPO", "C-APO")}
differ = sorted(range(len(picks["DPO"])), key=lambda i: picks["DPO"][i] == picks["C-APO"][i])
differ = list({browsed.users[i]: i for i in differ[::-1]}.values())
differ = sorted(differ, key=lambda i: (picks["DPO"][i] == picks["C-APO"][i], i))[:8]


def draw_picks(case):
    i = differ[case - 1]
    items = {"What was bought": browsed.chosen[i]} | {arm: one[i] for arm, one in picks.items()}
    likeness = capo.coherence(alike, [browsed.histories[i]] * len(items), list(items.values()))[0]
    fig, ax = nb.figure(height=1.9)
    ax.barh(list(items), likeness, color=[COLOURS.get(arm, nb.GREY) for arm in items])
    ax.set(xlabel="likeness to the nearest item in the history", xlim=(0, 1), ylim=(4.5, -0.5))
    named = pd.Series(items, name="Item").map(partial(brief, words=10)).rename_axis("Whose pick")
    history = "; ".join(map(brief, dict.fromkeys(browsed.histories[i])))
    return fig, f"History: {history}.", named.to_frame()


nb.explore(
    draw_picks,
    "How like the history each recommender's pick is.",
    case=nb.slider("Case", range(1, len(differ) + 1)),
)

# %% [markdown]
# ## A language model that gives reasons
#
# Now the paper's own setting, at a small size. A chat model reads the history and a list of candidates, and writes a rationale between `<think>` tags, and then an item. It gets a LoRA adapter, a small set of extra weights that are the only ones to be trained. `fine_tune` and `align` are the same functions as before, and this time the calibration heads read the rationale too.
#
# The three responses of a triplet share a long prompt. We lay them out as branches of one tree, so that it is read once and not three times.


# %%
def short(title):
    return " ".join(title.split()[: size.words])


def shortened(part, count):
    part = part.take(random.Random(seeds[0]).sample(range(len(part)), min(count, len(part))))
    histories = [tuple(dict.fromkeys(map(short, h[-size.recent :]))) for h in part.histories]
    return capo.Purchases(
        histories, [*map(short, part.chosen)], [*map(short, part.catalogue)], part.users
    )


train, test = map(shortened, split(seeds[0]), (size.lessons, 3 * size.asked))
test = test.novel()  # shortening makes some titles equal
test = test.take(range(min(len(test), size.asked)))
shown = capo.candidates(test, size.shown, seeds[0])
nb.say(
    f"To save time, {chat or 'the tiny model'} sees only the first {size.words} words of each title, "
    f"the last {size.recent} purchases, and {size.shown} candidates."
)


# %%
@nb.stage
def teach():
    known = Vectors([*map(short, purchases.catalogue)], vectors.table)
    teacher = capo.likeness_judge(capo.cosine(known), train)
    if size.judge == "language":
        teacher = capo.language_judge(lm, tokenizer, size.reply // 2)
    lessons = capo.build_triplets(train, teacher, seed=seeds[0]).embedded(encode)
    policy = capo.LanguageRecommender(
        capo.with_lora(copy.deepcopy(lm), seed=seeds[0]), tokenizer, size.shown
    )
    options = {"steps": size.lm_steps, "batch_size": 4, "seed": seeds[0], "progress": run.progress}
    losses, replies, margins = capo.fine_tune(policy, lessons, lr=2e-3, **options), {}, {}
    tuned = {name: w.clone() for name, w in policy.state_dict().items() if "lora_" in name}
    for arm in ("SFT", *size.lm_arms):
        if arm != "SFT":
            policy.load_state_dict(tuned, strict=False)  # each arm starts from SFT
            done = capo.align(policy, lessons, arm, lr=2e-4, **options)
            margins[arm] = done.g[..., 0] - done.g[..., 1], lessons.conflict[done.rows]
        said = policy.recommend(
            test.histories, shown, samples=size.samples, max_new_tokens=size.reply
        )
        replies[arm] = capo.score_rationales(said, test.histories, capo.word_overlap)
    return losses, margins, replies


losses, margins, replies = teach()

# %% tags=["plot"]
fig, (left, right) = nb.figure(2, height=2.7)
left.plot(range(1, len(losses) + 1), losses, "o-", color="black", markersize=3)
left.set(xlabel="step of SFT", ylabel="loss of the chosen response", ylim=(0, None))
margin, conflict = margins["C-APO"]
step = torch.arange(1, len(margin) + 1)[:, None].expand_as(margin)
right.plot(
    step[~conflict], margin[~conflict], "o", color=nb.BLUE, markersize=3.5, label="no conflict"
)
right.plot(step[conflict], margin[conflict], "x", color=nb.ORANGE, label="conflict")
right.axhline(0, color="black", linewidth=0.6)
right.set(xlabel="step of C-APO", ylabel="$g_c - g_h$, before the step")
for ax in (left, right):
    ax.locator_params(axis="x", integer=True)
fig.legend(loc="outside upper right", ncols=2)
nb.show(
    fig, "The language model's loss in fine-tuning, and each triplet's margin during alignment."
)

# %% [markdown]
# The rationale is scored too. It is **grounded** if it cites, word for word, an item that really is in the history. Its **support** is how alike the cited item and the recommended one are, by the second judge. A reply that is malformed, or names an item that is not on the list, is "not parsed", and counts as a miss.

# %% tags=["report"]
summary = {}
for arm, said in replies.items():
    hit = (said["item"] == [test.chosen[case] for case in said.case]).groupby(said.case).any()
    grounded = said.groupby("case").grounded.first()
    summary[arm] = {f"HR@{size.samples}": stats.wilson(int(hit.sum()), len(hit))}
    summary[arm] |= {"Grounded": stats.wilson(int(grounded.sum()), len(grounded))}
    summary[arm] |= {"Support": f"{said.support.mean():.3f}"}
    summary[arm] |= {"Not parsed": f"{(said['item'] == '').sum()} of {len(said)}"}
nb.table(pd.DataFrame(summary).T.rename_axis("Trained by"), ".0%")
said = replies["C-APO"].assign(parsed=lambda rows: np.where(rows["item"] == "", "no", "yes"))
said = (
    said.drop_duplicates("case")
    .groupby("parsed")
    .head(3)
    .sort_values("parsed", ascending=False)
    .head(4)
)
said["history"] = ["; ".join(test.histories[case]) for case in said.case]
nb.table(said.set_index("history")[["reply", "parsed"]])

# %% [markdown]
# A few steps teach the format, and most rationales cite something that was really bought. During alignment the margins fan out just as they did for the small recommender, upwards without a conflict and downwards with one. But read the replies. The model says "closely related" about things that are not, and the support is low. Our template rationales give the judge's grade away in their first word, and a likely cause is that preferring that word is the cheapest way to satisfy the loss. A reason can be fluent and grounded and still be no reason, which is why it needs a score of its own. Alignment also cost this model some of its format: many more of its replies name no candidate, as in the last row, which recommends something from the history. A preference loss only compares the three responses that it is shown, and does nothing to keep probability on any of them. With so few cases we claim nothing about accuracy, for which chance is one in three.

# %% [markdown]
# ## The verdicts

# %% tags=["report"]
nb.not_tested(
    "click-through",
    "In a live service, C-APO raises the click-through rate.",
    "It needs a live service and its users.",
    paper=nb.Reported("1.65 times", "an online test", True),
)
nb.scorecard()

# %% [markdown]
# ## What differs from the paper
#
# The loss and the weights follow two summaries that agree with each other. They do not give the form of the gate, the heads' starting values or any separate loss for them. Ours are linear, start at zero, and learn through the main loss.
#
# - **The judge is a cosine,** and its rationale is a template. It knows which titles are alike, but not that a printer needs glue. The paper's judge knows such things, and so has more to teach. `language_judge` is the paper's kind, and the `full` scale uses it for the language model, with that same model as the judge.
# - **The many-seed recommender is not a language model.** It shares its sentence vectors with the first judge, and its heads read a sum of those vectors, with no rationale. It is ranked by its scores, where the paper samples five replies.
# - **The data is Amazon's 2018 release,** prepared by the authors of MiniOneRec, and the paper's is from 2023. Ours is a slice of a log that was filtered to users and items with five purchases or more, which makes it easier. We hold out users, and the paper holds out each user's last purchase.
# - **Each loss has its own learning rate,** the best of three or four on other seeds, by HR@1 with and without noise. Those seeds split the same purchases, and we chose NDCG@5 for the claims about noise on them too, as the steadier measure. For SASRec we tried only the number of steps, and no claim rests on it.
# - **The `full` scale has not been run.**

# %% [markdown]
# ## Use it in your own trainer
#
# The loss needs only the log-probabilities of three responses, under your model and under its reference, and a judge's scores.

# %%
policy_logps = torch.tensor([[-11.0, -12.0, -15.0]], requires_grad=True)  # chosen, hard, easy
ref_logps, scores = torch.tensor([[-12.0, -12.0, -14.0]]), torch.tensor([[3.0, 6.0, 1.0]])
value = capo.loss(policy_logps, ref_logps, capo.thurstone(scores), beta=1.0)
value.backward()
nb.say(
    f"The loss is {value.item():.3f}, and its gradient is {policy_logps.grad[0].numpy().round(3)}."
)

# %% [markdown]
# To run the chapter on your own log, save a CSV or JSON Lines file with a `user` and an `item`, which is its title, and a `time` unless the rows are in order. A folder with one category of Amazon Reviews 2023 works too. Your log drives everything, and your `model` is the language model.
#
# ```bash
# iclr26 run capo -p dataset=purchases.csv -p model=my-org/my-chat-model
# ```

# %% [markdown]
# ## Exercises
#
# **1. Plackett-Luce from scratch (five minutes).** Pick the first item by a softmax over all three rewards, and the second by a softmax over the two that are left. Return the negative log-probability of the order (chosen, hard, easy).


# %% tags=["exercise"]
def plackett_luce(g):
    raise NotImplementedError


@nb.checker
def check_plackett_luce(answer):
    for g in torch.tensor([[1.0, 0, -1], [-3, 2, 0.5]]):
        assert torch.isclose(answer(g), capo.loss(g[None], zeros, torch.ones(1, 3)))


check_plackett_luce(plackett_luce)


# %% tags=["solution"]
def plackett_luce(g):
    return -g.log_softmax(0)[0] - g[1:].log_softmax(0)[0]


check_plackett_luce(plackett_luce)

# %% [markdown]
# **2. The tipping point (fifteen minutes).** At the first step all rewards are 0. Given $w_{ce}$ and $w_{he}$, find the $w_{ch}$ at which the chosen and the hard item are pushed up equally. Below it, the hard item overtakes.


# %% tags=["exercise"]
def tipping_point(w_ce, w_he):
    raise NotImplementedError


@nb.checker
def check_tipping_point(answer):
    for w_ce, w_he in ((0.5, 1.0), (0.9, 0.8)):
        chosen, hard, _ = push(torch.tensor([[answer(w_ce, w_he), w_ce, w_he]]))
        assert abs(chosen - hard) < 1e-5


check_tipping_point(tipping_point)


# %% tags=["solution"]
def tipping_point(w_ce, w_he):
    return 3 * w_he / 4 - w_ce / 2  # from (w_ch + w_ce) / 3 = w_he / 2 - w_ch / 3


check_tipping_point(tipping_point)

# %% [markdown]
# **3. Heads that agree with themselves (ten minutes).** The heads learn through the loss that they weigh. For one triplet's rewards $g$, return the weights in $[0, 1]$ that make the loss smallest. Do they depend on the judge at all?


# %% tags=["exercise"]
def laziest(g):
    raise NotImplementedError


@nb.checker
def check_laziest(answer):
    grid = torch.cartesian_prod(*[torch.linspace(0, 1, 4)] * 3)
    for g in torch.tensor([[0.0, 1, -1], [2, -1, 0], [-1, 0, 1]]):
        best = min(capo.loss(g[None], zeros, w[None]) for w in grid)
        assert ((answer(g) >= 0) & (answer(g) <= 1)).all(), "A weight is a probability"
        assert capo.loss(g[None], zeros, answer(g)[None]) <= best + 1e-6


check_laziest(laziest)


# %% tags=["solution"]
def laziest(g):
    return (g[[0, 0, 1]] > g[[1, 2, 2]]).float()  # believe whatever the policy believes already


check_laziest(laziest)

# %% [markdown]
# **4. A judge that can be wrong (open).** We added noise to the clicks, which favours the method. Add it to the judge's scores instead, by wrapping `judge`. At what level does C-APO fall behind DPO? Then make the judge unreliable for only some kinds of item. Can the heads learn to give those a larger $\sigma$, and what extra loss would they need?
