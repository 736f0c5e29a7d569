# ---
# jupyter:
#   iclr26:
#     basis: The first author's released code, and the paper's main table. The ablations are known from a second-hand summary.
# ---

# %% [markdown]
# # Irregular time series as point clouds
#
# *[ASTGI: Adaptive Spatio-Temporal Graph Interactions for Irregular Multivariate Time Series Forecasting](https://arxiv.org/abs/2509.23313)*, by Xvyuan Liu, Xiangfei Qiu, Hanyin Cheng, Xingjian Wu, Chenjuan Guo, Bin Yang and Jilin Hu, ICLR 2026.

# %% [markdown]
# In an intensive-care unit, a patient's heart rate is charted every hour, their temperature every few hours, and their bilirubin when a doctor thinks to ask. Most forecasting models want a neat table, with every variable at every time. So we invent the missing entries, and hope that the model can tell them from the real ones.
#
# ASTGI does without the table. Each reading becomes a *point* in a learned space of time and variable, and talks to its nearest neighbours there. A forecast is just one more point, which has a place but no value yet, and asks its own neighbours what that value should be.
#
# We will build all four of its modules, train it on real hospital stays, and look at which readings each forecast used. Then we take it apart, to see which of its ideas do the work.

# %% tags=["parameters"]
import os

scale = os.environ.get("ICLR26_SCALE", "book")  # smoke, book or full
seed = 0
device = "auto"
dataset = ""  # physionet2012, physionet2012_all, ushcn, builtin, or your own CSV file
history = ""  # for your own file: how far back to look, in its units, or like 36h for dates
horizon = ""  # and how far ahead

# %% tags=["setup"]
import time
from functools import partial

import numpy as np
import pandas as pd
import torch

import iclr26lib.notebook as nb
import iclr26lib.papers.astgi as astgi
from iclr26lib import InputError, stats
from iclr26lib.conventions import progress_bar
from iclr26lib.data.series_sets import SERIES, generated_series, load_series
from iclr26lib.papers.astgi.neighbours import nearest

run = nb.setup(scale, seed, device, dataset=dataset, history=history, horizon=horizon)

# %%
PAPER = {"width": 64, "channel_dim": 96, "time_dim": 128, "k": 80, "layers": 2, "ratio": 3}
size = run.sizes(  # (smoke, book, full)
    seeds=(2, 4, 3),
    model=({"width": 8, "k": 4}, {"k": 16}, PAPER | {"dropout": 0.1}),
    steps=(2, 200, 1200),
    batch=(4, 32, 8),
    lr=(0.02, 0.02, 1e-3),
    scored=(10, 1000, 2500),  # the most test windows
    weights=([0.01], [0.01, 0.1], [0.01, 0.1]),
    ks=([2], [4, 48], [16]),
    noises=([0.02], [0.02, 0.2, 0.6], [0.02, 0.2, 0.6]),
    waves=(20, 2000, 2000),
    long=(500, 50_000, 50_000),
    dataset=("builtin", "physionet2012", "physionet2012_all"),
)
seeds, dataset = run.seeds(size.seeds), dataset or size.dataset
data = load_series(dataset)
if dataset in ("builtin", *SERIES) and (history or horizon):
    raise InputError("history and horizon are for your own file. The named sets have the paper's.")
if dataset in ("physionet2012", "physionet2012_all"):  # five deviations out is mostly a slip
    by_channel = pd.Series(data.value).groupby(data.channel.numpy())
    z = (data.value.numpy() - by_channel.transform("mean")) / by_channel.transform("std")
    data = data[torch.tensor(z.abs().to_numpy() < 5)]
    windows = astgi.Windows.of(data, history=36, horizon=3, at=35)
elif dataset in ("builtin", "ushcn"):
    windows = astgi.Windows.of(data, *{"builtin": (36, 3, 36), "ushcn": (150, 3, 149.5)}[dataset])
else:
    windows = astgi.Windows.of(data, history or None, horizon or None)
channels, unit = len(data.channels), 1 if data.clock == "numbers" else 3600  # dates show as hours
FROM_NOW = "hours from now" if unit > 1 or dataset.startswith("physionet") else "time from now"


def parts(seed):
    """Training, validation and test windows, which share no series. Each seed has its own."""
    train, *rest = windows.split((0.7, 0.1, 0.2), seed)
    return train, *(part[:: 1 + len(part) // size.scored] for part in rest)


train, validation, test = parts(seeds[0])

# %% [markdown]
# ## A stay is a set of triples
#
# Our data is from the PhysioNet Challenge of 2012. The task is nearly the paper's: read the first 36 hours of a stay, and forecast every reading of the next three. Here is one stay that the models will not be trained on. Each dot is a triple $(t_i, c_i, x_i)$ of a time, a *channel* and a value.

# %% tags=["plot"]
stay = test[test.lengths.argsort()[len(test) // 2, None]]
past, future = (data[slice(*span[0].tolist())] for span in (stay.past, stay.future))
now, who = stay.cut.item(), data.ids[stay.series.item()]
counts = torch.cat([past.channel, future.channel]).bincount(minlength=channels)
order = counts.argsort(descending=True, stable=True)[: min(36, int((counts > 0).sum()))]
row = torch.full((channels,), torch.nan).index_put((order,), torch.arange(len(order)).float())


def draw_cloud(ax, labels=True):
    ax.plot((past.time - now) / unit, row[past.channel], ".", color="#bbbbbb", markersize=4)
    names = [data.channels[c][:14] for c in order]
    ax.set_yticks(range(len(order)), names if labels else [], size=7, parse_math=False)
    ax.axvspan(0, windows.horizon / unit * 1.2, color=nb.SKY, alpha=0.15, linewidth=0)
    ax.set(ylim=(len(order), -1), xlabel=FROM_NOW)


fig, ax = nb.figure(height=4.0)
draw_cloud(ax)
standard = astgi.Forecaster(astgi.LastValue(channels), train)
colours = {"c": standard.batch(stay)[0].x, "cmap": "PuOr_r", "vmin": -2.5, "vmax": 2.5}
dots = ax.scatter((past.time - now) / unit, row[past.channel], 26, **colours, zorder=3)
dots.set(edgecolor="#555555", linewidth=0.4)
ax.plot((future.time - now) / unit, row[future.channel], "kx", markersize=4)
fig.colorbar(dots, label="value, in standard deviations", shrink=0.7)
nb.show(
    fig, "One series, with a dot for each reading by time and channel, and crosses to forecast."
)
nb.say(
    f"The data is {'built-in and generated' if dataset == 'builtin' else dataset}: {len(data):,} readings of "
    f"{channels} channels, which give {len(windows):,} forecasting problems. This one has {len(past)} "
    f"readings of history, and {len(future)} crosses to forecast."
)

# %% [markdown]
# A few rows are dense, and most are nearly empty. Notice too that the gaps are not random. Readings come in columns, because one blood sample gives many results. The benchmark averages readings by the hour, so its times happen to be whole numbers, but nothing below relies on that.

# %% [markdown]
# ## Module 1: a place and a state
#
# Each reading gets two vectors, which are kept apart. Its **position** says *where* it is: a learned embedding $E$ of its channel, joined to a small network $\Phi_T$ of its time. Its **state** says *what* it is, and starts as another small network of its value:
#
# $$
# p_i = E[c_i] \oplus \Phi_T(t_i), \qquad h_i^{(0)} = \Phi_X(x_i).
# $$
#
# The sign $\oplus$ joins two vectors end to end. A state has $d$ numbers, and a position has $d_c$ for its channel and $d_t$ for its time. Time is scaled to run from 0 at the start of the history to 1 at the horizon, and values are standardised by the training stays. Positions stay put during a forward pass, and only states change. Notice that a state does not even know its own channel. A value of +2 starts out the same, whether it is a pulse or a pH.

# %% [markdown]
# ## Module 2: a graph that looks backwards
#
# Each point takes the $K$ points of its own stay that are nearest to it, by the squared distance
#
# $$
# w_c \lVert E[c_i] - E[c_j] \rVert^2 + \lVert \Phi_T(t_i) - \Phi_T(t_j) \rVert^2,
# $$
#
# where the weight $w_c$ is 1 in the authors' code. Then it drops those that lie in its future, and what is left is its neighbourhood $N(i)$. A point is always its own neighbour.
#
# For a case to check by hand, put two channels 3 apart, let $\Phi_T(t) = t$, and take $K = 3$. One channel is read at the times 0, 4 and 5, and the other at 3. From the reading at time 4, the squared distances are 16, 0, 1 and $9 + 1 = 10$. So it picks itself, the reading at 5 and the other channel, and then drops the one at 5.

# %%
points = torch.tensor([[0.0, 0], [0, 4], [0, 5], [3, 3]]).double()  # channel, time
one_stay = torch.zeros(4, dtype=torch.long)
picked = nearest(points[1:2], one_stay[:1], points, one_stay, k=3)[0]
assert sorted(picked[points[picked, 1] <= 4].tolist()) == [1, 3]

# %% [markdown]
# The paper calls this graph *adaptive*, because $E$ and $\Phi_T$ are learned. Keep one thing in mind for later. Picking the nearest points has no gradient, so nothing ever tells the model that it picked badly. The graph moves only as a side effect of the next module.

# %% [markdown]
# ## Module 3: passing messages
#
# A point now listens to its neighbours. One small network scores each of them, from the two states and from where the neighbour lies *relative to* the listener. A second writes the neighbour's message, and a third folds the weighted sum into the listener's state:
#
# $$
# a_{ij} = \operatorname*{softmax}_{j \in N(i)} \mathrm{MLP}_\text{score}\big((p_i - p_j) \oplus h_i \oplus h_j\big),
# $$
#
# $$
# m_i = \sum_{j \in N(i)} a_{ij}\, \mathrm{MLP}_\text{msg}\big(h_j \oplus (p_i - p_j)\big), \qquad h_i \leftarrow \mathrm{LayerNorm}\big(h_i + \mathrm{MLP}_\text{upd}(m_i)\big).
# $$
#
# The difference $p_i - p_j$ is how a message can say "same channel, two hours ago". There are $L$ such layers, each with its own weights. Written literally, one is:


# %%
def propagate(layer, h, p, near, allowed):
    """h is (points, d) and p is (points, d_c + d_t). near and allowed are (points, K)."""
    h_j, offset = h[near], p[:, None] - p[near]
    scores = layer.score(torch.cat([offset, h[:, None].expand_as(h_j), h_j], dim=2))[..., 0]
    a = scores.masked_fill(~allowed, -torch.inf).softmax(dim=1)
    m = (a[..., None] * layer.message(torch.cat([h_j, offset], dim=2))).sum(dim=1)
    return layer.norm(h + layer.update(m))


layer, h, p = astgi.Propagation(width=8, coordinates=6), torch.randn(20, 8), torch.randn(20, 6)
everyone = torch.arange(20)  # in order of time
near = torch.cat([everyone[:, None], torch.randint(20, (20, 4))], dim=1)
allowed = near <= everyone[:, None]
library, _ = layer(h, p, everyone, near, allowed)
assert torch.allclose(library, propagate(layer, h, p, near, allowed), atol=1e-5)

# %% [markdown]
# That runs two networks on every edge. The library gets the same numbers with no matrix product on any edge, by two bits of algebra. A linear layer of joined vectors is a sum of linear layers, so its output splits into a part for $i$ and a part for $j$, each computed once for each *point*. And since the weights $a_{ij}$ sum to 1, the message's last layer can wait until after the sum. What is left on an edge is an addition and a ReLU, and a compiled loop sums those as it goes, without storing them.

# %% [markdown]
# ## Module 4: asking a question
#
# A query is a time and a channel, so it has a position $p_q$ like any other point. It finds its $K$ nearest readings, $N(q)$. One network gives each a weight $a_{qj}$, a second transforms its final state $h_j^{(L)}$, and a head turns the weighted mean into the forecast $\hat x_q$:
#
# $$
# a_{qj} = \operatorname*{softmax}_{j \in N(q)} \mathrm{MLP}_\text{query}\big((p_q - p_j) \oplus h_j^{(L)}\big), \qquad \hat x_q = \Phi_\text{head}\Big(\sum_j a_{qj}\, \mathrm{MLP}_\text{val}(h_j^{(L)})\Big).
# $$

# %%
nb.show_source(astgi.Readout)

# %% [markdown]
# The head never sees the query. Its time and channel act *only* by choosing and weighting neighbours, which will explain a good deal below.
#
# Now we train, on the squared error of the forecasts. Our model has $K = 16$ and one layer, where the paper's has 80 and two.

# %%
BASELINES = {"History mean": astgi.HistoryMean, "Last value": astgi.LastValue}
MODELS = BASELINES | {"Ridge": astgi.Ridge, "GRU-D": astgi.GRUD}
MODELS["ASTGI"] = partial(astgi.ASTGI, **size.model)


@nb.stage
def trial(name, seed, changes):
    """One model's weights, and its errors on that seed's test windows."""
    train, validation, test = parts(seed)
    options = {"seed": seed, "checks": 2, "device": run.device, "progress": run.progress}
    if name in BASELINES:
        model = astgi.Forecaster(BASELINES[name](channels), train)
    elif name == "Ridge":
        model = astgi.fit_ridge(train, validation)
    elif name == "GRU-D":  # its steps are cheaper, so it gets more
        network = astgi.GRUD(channels, seed=seed)
        model = astgi.train(network, train, validation, steps=3 * size.steps, lr=3e-3, **options)
    else:
        network = MODELS[name](channels, seed=seed, **changes)
        options |= {"steps": size.steps, "batch_size": size.batch, "lr": size.lr}
        model = astgi.train(network, train, validation, **options)
    return model.network.state_dict(), model.errors(test)


done = {}


def outcome(name, seed=seeds[0], **changes):
    if (key := (name, seed, *changes.items())) not in done:
        done[key] = trial(name, seed, changes)
    return done[key]


def trained(name, **changes):
    """The first seed's model."""
    network = MODELS[name](channels, **changes)
    network.load_state_dict(outcome(name, **changes)[0])
    return astgi.Forecaster(network, train)


model = trained("ASTGI")

# %% [markdown]
# ## What did a forecast use?
#
# Because a query reads only its neighbours, we can list every reading that a forecast depended on. Pick a channel of our stay, and move the query along it. The query, a star, may be anywhere, and sees only what came before it. Its neighbours are orange and sized by weight, and *their* neighbours are blue. Where does it look when its own channel is well stocked, and where when that channel is sparse?


# %% tags=["plot"]
def moment(offset):
    """A time, counted from now, as the data's own number or date."""
    return data.in_own_units(torch.tensor([now + offset], dtype=torch.float64))[0]


def since_now(times):
    return ((times - moment(0)) / (1 if unit == 1 else pd.Timedelta("1h"))).to_numpy(float)


def draw_neighbours(ax, forecaster, channel, offset):
    used = forecaster.explain(past, who, moment(offset), data.channels[channel])
    x, y = since_now(used.time), row[[data.channels.index(name) for name in used.channel]].numpy()
    ax.plot(x, y, ".", color=nb.BLUE, markersize=5)
    direct = (used.weight > 0).to_numpy()
    ax.scatter(
        x[direct],
        y[direct],
        12 + 260 * used.weight[direct],
        color=nb.METHOD,
        zorder=3,
        clip_on=False,
    )
    ax.plot(offset / unit, row[channel], "k*", markersize=10, zorder=4)
    return used


# %% tags=["plot"]
def draw_query(channel, offset):
    fig, ax = nb.figure(height=3.7)
    draw_cloud(ax)
    used = draw_neighbours(ax, model, channel, offset)
    query = {"id": [who], "time": [moment(offset)], "channel": [data.channels[channel]]}
    forecast = model.predict(past, pd.DataFrame(query)).forecast.item()
    own = used[used.channel == data.channels[channel]]
    latest = f"The last reading was {own.value[own.time.idxmax()]:.4g}. " if len(own) else ""
    return (
        fig,
        f"{latest}The forecast is {forecast:.4g}, with {own.weight.sum():.0%} of the weight on its own channel.",
    )


known = [c for c in order.tolist() if model.varies[c]]
some = list(dict.fromkeys(known[len(known) * k // 10] for k in (0, 2, 4, 8)))
offsets = [-windows.history / 2, -windows.history / 4, windows.horizon / 2]
nb.explore(
    draw_query,
    "The series, with a star for the query, its neighbours sized by weight, and their own neighbours.",
    channel=nb.choice("Channel", {data.channels[c]: c for c in some}),
    offset=nb.slider("Query time", {f"{t / unit:+.3g}": t for t in offsets}, offsets[-1]),
)

# %% [markdown]
# For a channel that is read every hour, the neighbourhood is simply that channel's last sixteen readings, with the most weight on the latest. For a sparse one, the query takes what its own channel has and fills the other slots from elsewhere. It then mostly ignores those, and puts its weight back on its own channel.
#
# The same model gives a forecast at any time, in the channel's own units. Below, each point of each line was made from the readings before it, and in the shaded part from the history alone.

# %% tags=["plot"]
lively = [c for c in known if len(past.value[past.channel == c].unique()) > 4][::3][:3] or some[:1]
fig, axes = nb.figure(1, len(lively), height=4.0, sharex=True, squeeze=False)
times = [moment(t) for t in np.linspace(-0.9 * windows.history, windows.horizon, 150)]
for ax, c in zip(axes[:, 0], lively, strict=True):
    line = model.predict(
        past, pd.DataFrame({"id": who, "time": times, "channel": data.channels[c]})
    )
    ax.plot(since_now(line.time), line.forecast, color=nb.METHOD, label="ASTGI")
    for part, style, label in [(past, "ko", "history"), (future, "kx", "held back")]:
        own = part[part.channel == c]
        ax.plot((own.time - now) / unit, own.value, style, markersize=4, label=label)
    ax.axvspan(0, windows.horizon / unit, color=nb.SKY, alpha=0.15, linewidth=0)
    ax.set_ylabel(data.channels[c][:14], parse_math=False)
ax.set(xlabel=FROM_NOW)
fig.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3)
nb.show(fig, "Three channels' readings over time, with the model's running forecast through them.")

# %% [markdown]
# The line moves in steps, and usually goes only part of the way towards a new reading, which is sensible when much of a jump is noise. It has faults too. It runs below most of the early heart rates, where it has far less history than it was trained with. It does not foresee the spike in the shaded part. And PaCO2 also steps when only other channels were read.

# %% [markdown]
# ## Against the baselines
#
# Two baselines need no training: repeat the channel's **last value**, or its **history's mean**. **GRU-D** is the classic network for such data. It steps through an hourly grid, and fills each gap with the last value, faded towards the mean. Our own addition is **ridge regression**, from three numbers for every channel: its last value, its mean, and its mean over the last six hours.
#
# Each seed has its own split of the stays. Errors are in standard deviations of each channel, and are pooled over all the test readings.

# %%
errors = {
    name: [outcome(name, s)[1] for s in seeds]
    for name in progress_bar(MODELS, "Models", run.progress)
}
mse = pd.DataFrame({name: [one.mse for one in runs] for name, runs in errors.items()})
mae = pd.DataFrame({name: [one.mae for one in runs] for name, runs in errors.items()})


# %% tags=["plot"]
def draw_bars(ax, frame, colours):
    ax.barh(frame.columns, frame.mean(), 0.7, color=colours)
    for y, name in enumerate(frame):
        ax.plot(frame[name], [y] * len(frame), "k|")
        ax.text(0.01, y, f"{frame[name].mean():.3f}", color="white", va="center", weight="bold")
    ax.set_ylim(len(frame.columns) - 0.4, -0.6)


fig, axes = nb.figure(2, height=2.4, sharey=True)
for ax, frame, label in zip(axes, (mse, mae), ("squared", "absolute"), strict=True):
    draw_bars(ax, frame, [nb.GREY, nb.GREY, nb.GREEN, nb.BLUE, nb.METHOD])
    ax.set(xlabel=f"mean {label} error")
nb.show(fig, "Bars of the five models' test errors, with a tick for each seed.")

# %% tags=["report"]
compared = {"metric": "the fall in squared error", "above": 0, "spec": ".3f"}
nb.claim(
    "beats-naive",
    "With no grid, ASTGI forecasts better than the last value and the history's mean.",
    stats.t_interval(mse[list(BASELINES)].min(axis=1) - mse.ASTGI),
    **compared,
    origin="ours",
    assumes="holds",
)
nb.claim(
    "beats-gru-d",
    "It forecasts better than GRU-D, which needs one.",
    stats.t_interval(mse["GRU-D"] - mse.ASTGI),
    **compared,
    paper=nb.Reported("0.300 against 0.342", "PhysioNet, all three sets", True),
    assumes="holds",
)
nb.claim(
    "beats-ridge",
    "It forecasts better than ridge regression on three summaries of each channel.",
    stats.t_interval(mse.Ridge - mse.ASTGI),
    **compared | {"spec": ".4f"},
    origin="ours",
    assumes="unclear",
)

# %% [markdown]
# ASTGI is well ahead of the naive forecasts, and ahead of GRU-D, as the paper says. But ridge regression is level with it, and in squared error, if anything, slightly ahead. That does not contradict the paper, whose model is far larger than ours and leads its best rival on this data by under 2%. It does say that what our model finds, a linear function of a few summaries finds too.

# %% [markdown]
# ## Taking it apart
#
# The paper removes four things in turn. **Fixed coordinates** leaves $E$ and $\Phi_T$ as they were drawn at random, before training. **Neighbours by time** ignores the channel in the search. **No relative position** takes $p_i - p_j$ out of the scores and messages. **Mean pooling** gives a query's neighbours equal weights.
#
# We add three of our own. One takes $p_q - p_j$ away from the queries too. One has no propagation at all. And one is the control that the word "adaptive" calls for: a **fixed rule** in place of the learned search, which takes the same channel first, and then whatever is nearest in time.

# %%
ABLATIONS = {
    "ASTGI": {},
    "Fixed coordinates": {"coordinates": "fixed"},
    "Neighbours by time": {"graph": "time"},
    "No relative position": {"relative": "queries"},
    "Mean pooling": {"pooling": "mean"},
    "None for queries either": {"relative": "nowhere"},
    "No propagation": {"layers": 0},
    "Fixed rule": {"graph": "rule"},
}
bar = progress_bar(ABLATIONS.items(), "Ablations", run.progress)
ablated = pd.DataFrame({name: [outcome("ASTGI", s, **c)[1].mse for s in seeds] for name, c in bar})
rise = ablated.sub(ablated.ASTGI, axis=0).drop(columns="ASTGI")

# %% tags=["plot"]
fig, ax = nb.figure(height=2.9)
for y, name in enumerate(rise):
    ax.barh(y, rise[name].mean(), 0.7, color=nb.METHOD if y < 4 else nb.GREY)
    ax.plot(rise[name], [y] * len(seeds), "k|")
    place = max(0, rise[name].max()), y
    ax.annotate(
        f"{rise[name].mean():+z.3f}", place, (5, 0), textcoords="offset points", va="center"
    )
ax.axvline(0, color="black", linewidth=0.8)
ax.set_yticks(range(len(rise.columns)), rise.columns)
ax.set(xlabel="rise in squared error (the last three are ours)", ylim=(6.6, -0.6))
ax.margins(x=0.16)
nb.show(fig, "Bars of how much each ablation raises the error, with a tick for each seed.")

# %% tags=["report"]
CLAIMS = {  # the ablation, its claim, and the paper's error with it
    "Neighbours by time": ("Neighbours in the learned space beat neighbours in time.", 0.316),
    "Mean pooling": ("A query has to weigh its neighbours.", 0.483),
    "No relative position": ("Relative positions help the propagation.", 0.307),
    "Fixed coordinates": ("Learning the coordinates helps.", 0.303),
}
for i, (name, (text, theirs)) in enumerate(CLAIMS.items()):
    nb.claim(
        name.lower().replace(" ", "-"),
        text,
        stats.t_interval(rise[name]),
        **compared | {"metric": f"the rise in squared error with {name.lower()}"},
        paper=nb.Reported(f"from 0.300 to {theirs}", "PhysioNet", False),
        assumes="unclear" if i >= 2 else "holds",
    )
nb.claim(
    "rule-ties",
    "A fixed rule does as well as the learned graph, to within the paper's lead over its best rival.",
    stats.t_interval(rise["Fixed rule"]),
    metric="the rise in squared error with the rule",
    within=0.005,  # 0.3004 against Warpformer's 0.3056
    spec=".4f",
    origin="ours",
    assumes="unclear",
)

# %% [markdown]
# The bars fall into two camps. The three long ones each take away the query's ability to *find and favour the recent readings of its own channel*: the wrong neighbours, equal weights, or no way to tell the neighbours apart. Each is ruinous, and leaves the model no better than the last value. Mean pooling is the paper's worst ablation too.
#
# Everything else hardly matters on this data. We can remove the whole propagation layer, or swap the learned graph for the fixed rule, and lose little or nothing. Differences this small are about what four seeds can resolve, so three verdicts stay open. Learning the coordinates gives a small gain on average, as in the paper. Relative positions in the propagation give none that we can detect, where the paper reports a small one. On its climate data and on MIMIC-III, both matter more.

# %% [markdown]
# When should propagation earn its keep? A weighted mean of past values can smooth, but it cannot extrapolate. For that a point must know its *slope*, which it can learn only from its neighbours. Hourly vital signs are too noisy for a slope to mean much. So we generate slow waves, read at random times, take $K = 8$, and turn the noise down.


# %%
@nb.stage
def on_waves(noise, seed):
    waves = generated_series(size.waves, channels=2, readings=60, noise=noise, seed=seed)
    train, test = astgi.Windows.of(waves, history=36, horizon=4, at=36).split((0.7, 0.3), seed)
    options, row = {"steps": size.steps, "lr": 0.02, "seed": seed, "device": run.device}, {}
    for name in ("ASTGI", "No propagation", "No relative position"):
        network = astgi.ASTGI(2, k=8, seed=seed, **ABLATIONS[name])
        row[name] = astgi.train(network, train, **options).errors(test).mse
    return {name: error / row["ASTGI"] - 1 for name, error in row.items() if name != "ASTGI"}


repeats = run.seeds(max(size.seeds, 2 * len(size.noises)))
calm = {noise: pd.DataFrame([on_waves(noise, s) for s in repeats]) for noise in size.noises}

# %% tags=["plot"]
fig, ax = nb.figure(height=2.5)
for name, colour in [("No propagation", nb.GREY), ("No relative position", nb.BLUE)]:
    values = 100 * np.stack([frame[name] for frame in calm.values()])
    ax.plot(values.mean(1), "o-", color=colour, label=name)
    ax.plot(values, "_", color=colour)
ax.axhline(0, color=nb.METHOD, linewidth=1, label="ASTGI")
ax.set_xticks(range(len(calm)), list(calm))
ax.set(xlabel="noise, where the waves' own size is about 1", ylabel="rise in squared error, %")
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
nb.show(fig, "On generated waves, the rise in error from two ablations against the noise.")

# %% tags=["report"]
nb.claim(
    "propagation-helps-on-waves",
    "On smooth series with little noise, propagation helps.",
    stats.t_interval(calm[size.noises[0]]["No propagation"]),
    metric="the rise in squared error without it",
    above=0,
    spec=".0%",
    origin="ours",
    assumes="holds",
)

# %% [markdown]
# With clean readings the layer is worth a good deal, and its worth fades as the noise grows. Relative positions, in blue, follow the same pattern with a smaller gain. So the module does what it was designed to. The hospital data just gives it little to do, at our size.

# %% [markdown]
# ## Is the graph learned?
#
# Why should a rule that you could write in one line do so well? Look at the two parts of the distance, before training and after it.

# %% tags=["plot"]
networks = {"untrained": MODELS["ASTGI"](channels, seed=seeds[0]), "trained": model.network}
fig, (left, right) = nb.figure(2, height=2.8, sharey=True)
t, spots, shares = torch.linspace(0, 1, 50), {}, {}
batch, _ = next(model.batches(test))
for (name, network), colour in zip(networks.items(), (nb.GREY, nb.METHOD), strict=True):
    along, across = network.search_space(t, 0 * t.long()), network.embed_channel.weight.detach()
    left.semilogy(1 - t[:-1], (along[:-1] - along[-1]).square().sum(1), color=colour, label=name)
    apart = torch.pdist(across).square().sort().values
    right.semilogy(torch.linspace(0, 100, len(apart)), apart, color=colour)
    with torch.no_grad():
        spots[name] = network.trace(batch)[1][-1].near
    shares[name] = (batch.c[spots[name]] == batch.query_c[:, None])[spots[name] >= 0].float().mean()
left.set(xlabel="time apart, as a share of the window", ylabel="squared distance")
right.set(xlabel="pairs of channels, nearest first, %")
left.minorticks_off()
left.legend(loc="lower right")
nb.show(fig, "Squared distances along time and between channels, before and after training.")
kept = (
    (spots["untrained"][:, :, None] == spots["trained"][:, None])
    .any(2)[spots["trained"] >= 0]
    .float()
    .mean()
)
nb.say(
    f"Before training, {shares['untrained']:.0%} of a query's neighbours are from its own channel, and after it "
    f"{shares['trained']:.0%}. Of the neighbours that it had before training, it keeps {kept:.0%}."
)

# %% [markdown]
# The vertical axis is logarithmic. Untrained, any two channels are farther apart than the two ends of the whole window. So before it has seen any data, the graph already has the part of the rule that matters: your own channel first. Training stretches time a great deal, but the own channel's share hardly moves. What changes is mostly which other readings fill the spare slots. The graph does adapt, then, but most of it was settled by the scale of the random embedding.
#
# The weight $w_c$ lets us undo that. Each setting below is a model of its own, trained with the first seed. Lower it, and the neighbourhood turns from a row into a column. What happens to the error?

# %%
weighted = {0: {"graph": "time"}} | {w: {"channel_weight": w} for w in size.weights} | {1: {}}
variants = {w: trained("ASTGI", **changes) for w, changes in weighted.items()}
by_weight = [outcome("ASTGI", **changes)[1].mse for changes in weighted.values()]


# %% tags=["plot"]
def draw_weight(w):
    fig, (left, right) = nb.figure(2, height=3.6, width_ratios=[3, 2])
    draw_cloud(left)
    draw_neighbours(left, variants[w], some[0], windows.horizon / 2)
    at = list(weighted).index(w)
    right.plot(by_weight, "o-", color=nb.GREY)
    right.plot(at, by_weight[at], "o", color=nb.METHOD, markersize=10)
    right.set_xticks(range(len(weighted)), list(weighted))
    right.set(xlabel="the channel's weight, $w_c$", ylabel="mean squared error")
    return fig


nb.explore(
    draw_weight,
    "One query's neighbours at one weight on the channel, beside the test error at each weight.",
    w=nb.slider("Weight on the channel", list(weighted), start=1),
)

# %% [markdown]
# The more the search favours a query's own channel, the better it does. A column of sixteen readings covers about two hours on average, and often holds nothing from the channel that was asked for. That also explains why "neighbours by time" costs us so much more than it costs the paper. It should recover as $K$ grows:

# %% tags=["plot"]
fig, ax = nb.figure(height=2.6)
ks = sorted([*size.ks, size.model["k"]])
for graph, colour, label in [("time", nb.BLUE, "Neighbours by time"), ("", nb.METHOD, "ASTGI")]:
    tried = [k for k in ks if graph or k <= size.model["k"]]  # a wide learned graph is slow
    changes = [
        ({"graph": graph} if graph else {}) | ({"k": k} if k in size.ks else {}) for k in tried
    ]
    ax.semilogx(
        tried, [outcome("ASTGI", **c)[1].mse for c in changes], "o-", color=colour, label=label
    )
ax.axhline(mse["Last value"][0], color="black", linestyle=":", linewidth=1, label="Last value")
ax.set_xticks(ks, ks)
ax.minorticks_off()
ax.set(xlabel="neighbours, K", ylabel="mean squared error")
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
nb.show(fig, "The first seed's test error against the number of neighbours, for two graphs.")

# %% [markdown]
# On this seed it closes about half of the gap by $K = 48$, and with the paper's $K = 80$ a column would span about ten hours. We stop the learned graph at 16, since a wider one is slow. So the learned space is best seen as a way to get the right readings with *few* neighbours. Even four of them are enough to beat the last value easily.

# %% [markdown]
# ## The verdicts

# %%
nb.not_tested(
    "state-of-the-art",
    "ASTGI has the lowest error of all the methods compared, on all four benchmarks.",
    "we do not implement its closest rivals, such as Warpformer and GraFITi, and MIMIC-III needs credentials.",
    paper=nb.Reported("0.300 against 0.306 for the next best", "PhysioNet", True),
)
nb.scorecard()

# %% [markdown]
# The seeds draw their splits from the same stays, so the intervals are a little narrower than fresh patients would give. Our errors are not comparable with the paper's digit for digit. We use a third of its stays, a smaller model and under three epochs, and our unit of error is smaller, since we take the deviations after dropping outliers. Before splitting, we drop every reading that is five deviations from its channel's mean, targets included. We standardise by the training stays alone. We forecast three hours (for `ushcn`, three units of time), where the paper takes the next three time stamps. We split the stays 70/10/20 at random, where it has one fixed split. The `full` scale has the paper's model and all the stays, but trains for only about one epoch, at twice the paper's learning rate. It has not been run.
#
# The layers follow the authors' code. We depart from it in four places, each of which could change a forecast for a reason that has nothing to do with the patient:
#
# - With fewer than $K$ readings, their code repeats the farthest, which multiplies its weight. We leave those slots empty.
# - With no readings, it borrows one from another patient in the batch. We forecast the channel's mean.
# - It leaves ties of distance to chance. We search in double precision, and take the later reading.
# - It has dropout inside $\Phi_T$, which makes the graph random in training. We have none there.
#
# We also warm the learning rate up and decay it along a cosine, and clip the gradient. Our GRU-D has a small head that is told how far ahead to look. We know the ablations only by their descriptions, so "fixed coordinates" as a frozen random draw is our reading. So is letting the queries keep $p_q - p_j$ under "no relative position", a choice that decides its result. We chose the learning rates on other seeds, and GRU-D gets three times as many steps.

# %% [markdown]
# ## Forecast your own readings
#
# All you need is a table with a row for each reading. Times may be numbers or dates. Here is a generated log of one machine's sensors, with dates, and far longer than any stay.

# %%
log = generated_series(count=1, channels=4, readings=size.long, seed=seed).to_frame()
log["time"] = pd.Timestamp("2026-03-01") + pd.to_timedelta(log.time, unit="h").dt.round("s")

start = time.perf_counter()
options = {"steps": size.steps // 2, "batch_size": 4, "device": run.device}
forecaster = astgi.fit_forecaster(log, history="30min", horizon="2min", **options)
queries = pd.DataFrame({"id": 0, "time": "2026-03-03 00:01", "channel": ["sensor 01", "sensor 04"]})
nb.table(forecaster.predict(log, queries).astype({"time": str}), ".1f")
used = forecaster.explain(log, id=0, time="2026-03-03 00:01", channel="sensor 04")
nb.table(used.head(3).astype({"time": str}), ".2f")
nb.say(f"That took {time.perf_counter() - start:.1f} seconds, for {len(log):,} readings.")

# %% [markdown]
# The first table has the forecasts, with the number of readings in the history behind each. The second has the readings that one of them leant on most. `weight` is the query's own attention, which is nearly even on readings as dense and noisy as these. `relayed` follows it back through the propagation layer. Memory grows in proportion to the readings, even if all of them are in one history.
#
# To run this chapter on your file, give it the columns `id`, `time`, `channel` and `value`. Fewer than ten series are split by time and not by `id`, and then every seed has the same split.
#
# ```bash
# iclr26 run astgi -p dataset=readings.csv -p history=36h -p horizon=3h
# ```
#
# Two cautions follow from the design. A forecast is a function of a weighted mean of past states, so do not expect it to follow a trend out of the range that it was trained on. And always run ridge regression beside it, as the command above does.

# %% [markdown]
# ## Exercises
#
# **1. The causal graph (five minutes).** Given the points' coordinates and times, return a matrix whose entry $(i, j)$ says whether $j$ is in $N(i)$. Search first, and mask afterwards. About what share of the $K$ slots does that order waste?


# %% tags=["exercise"]
def causal_graph(p, t, k):
    """p is (points, coordinates), and t is (points,). Returns booleans, (points, points)."""
    raise NotImplementedError


@nb.checker
def check_graph(answer):
    graph = answer(points, points[:, 1], 3)  # the four points that we checked by hand
    assert graph.int().tolist() == [[1, 0, 0, 0], [0, 1, 0, 1], [0, 1, 1, 1], [0, 0, 0, 1]]


check_graph(causal_graph)


# %% tags=["solution"]
def causal_graph(p, t, k):
    picked = torch.cdist(p, p).topk(k, largest=False).indices
    graph = torch.zeros(len(p), len(p), dtype=torch.bool).scatter(1, picked, True)
    return graph & (t[None] <= t[:, None])  # for a point in the middle of a stay, about half


check_graph(causal_graph)

# %% [markdown]
# **2. Off the edges (fifteen minutes).** The message network's first layer computes $W\big(h_j \oplus (p_i - p_j)\big) + b$ for every edge. Write that as $A_i + B_j$, and return $A$ and $B$. How many times fewer multiplications is that, for $K = 80$?


# %% tags=["exercise"]
def factorise(weight, bias, h, p):
    raise NotImplementedError


@nb.checker
def check_factors(answer):
    first = layer.message.first
    of_i, of_j = answer(first.weight, first.bias, h, p)
    literal = first(torch.cat([h[near], p[:, None] - p[near]], dim=2))
    assert torch.allclose(of_i[:, None] + of_j[near], literal, atol=1e-5)


check_factors(factorise)


# %% tags=["solution"]
def factorise(weight, bias, h, p):
    w_h, w_p = weight.split([h.shape[1], p.shape[1]], dim=1)
    placed = p @ w_p.T  # once for each point, and so 80 times fewer
    return placed + bias, h @ w_h.T - placed


check_factors(factorise)

# %% [markdown]
# **3. A model in five lines (ten minutes).** If a query mostly attends to the latest readings of its own channel, then ASTGI is close to a smoother. Write one: a mean of the past values, with weights that fall as $e^{-\text{age}/\tau}$. Take care that an old history does not give 0 / 0. Then try it on `test`. How much of the way from the last value to ASTGI does it get?


# %% tags=["exercise"]
def smooth(ages, values, tau):
    raise NotImplementedError


@nb.checker
def check_smooth(answer):
    ages, values = torch.tensor([1.0, 2.0]), torch.tensor([3.0, 0.0])
    for delay in (0, 1000):
        assert abs(answer(ages + delay, values, 1 / np.log(2)) - 2) < 1e-3, "The weights are 2 : 1"


check_smooth(smooth)


# %% tags=["solution"]
def smooth(ages, values, tau):
    return (-ages / tau).softmax(0) @ values  # attention, with a score that is only the age


check_smooth(smooth)

# %% [markdown]
# **4. Make the graph adapt (open).** The search gets no gradient. Give it one, by subtracting each neighbour's squared distance from its score, and start the channels close together. Do related channels, such as the three blood pressures, move towards each other? Test it with `dataset=builtin` too, where the channels are mixtures of the same three waves, and listening to the others should pay.
