# ---
# jupyter:
#   iclr26:
#     basis: The authors' released code and project page, and a second-hand summary of the paper. We did not see the paper's body.
# ---

# %% [markdown]
# # World models that step in chunks
#
# *[Scalable Offline Model-Based RL with Action Chunks](https://arxiv.org/abs/2512.08108)*, by Kwanyoung Park, Seohong Park, Youngwoon Lee and Sergey Levine, ICLR 2026.

# %% [markdown]
# You have hours of recordings of a robot wandering about, and you may not touch the robot again. Can you teach it a task that takes hundreds of steps? This is **offline reinforcement learning**. One tempting answer is to learn a *model* of the world from the recordings, and practise in that. But a model that is fed its own predictions drifts, and an agent that is rewarded inside a model learns to exploit its mistakes.
#
# MAC has one remedy for each. Its model takes a **chunk** of ten actions and jumps ten steps at once, so a hundred steps cost only ten predictions. And its agent does not search for actions. It draws a few chunks from a sampler that imitates the recordings, and picks the best.
#
# We test the first idea on a robot arm, and then the whole method in a maze, where we can see what the agent imagines beside what really happens.

# %% tags=["parameters"]
import os

scale = os.environ.get("ICLR26_SCALE", "book")  # smoke, book or full
seed = 0
device = "auto"
dataset = ""  # "ogbench", "ogbench_published", "builtin", or an .npz file of your own episodes

# %% tags=["setup"]
import copy
from dataclasses import replace

import numpy as np
import torch
from matplotlib.collections import LineCollection

import iclr26lib.notebook as nb
import iclr26lib.papers.mac as mac
from iclr26lib import stats
from iclr26lib.conventions import generator, progress_bar
from iclr26lib.data import mazes, simulated
from iclr26lib.notebook.animation import film

run = nb.setup(scale, seed, device, dataset=dataset)

# %%
size = run.sizes(  # (smoke, book, full)
    arm_episodes=(3, 22, 100),
    arm_steps=(2, 800, 2000),
    arm_width=(16, 128, 512),
    arm_seeds=(2, 5, 5),
    episodes=(6, 160, 400),  # in the maze
    length=(110, 1000, 1000),
    network=((8, 1), (64, 2), (256, 3)),  # width and depth
    steps=(2, 1000, 1500),  # of each stage
    rollouts=(8, 64, 256),  # that are imagined for each update
    tries=(1, 4, 15),  # of each task
    limit=(20, 600, 1000),  # steps
    seeds=(2, 3, 3),
    gaussian=(True, False, True),  # one more arm, which no claim needs
    frames=(2, 24, 24),
    dataset=("builtin", "ogbench", "ogbench_published"),
)
seeds, dataset = run.seeds(size.seeds), dataset or size.dataset
named = dataset in ("builtin", "ogbench", "ogbench_published")
step = mazes.OGBenchStep() if dataset.startswith("ogbench") and named else mazes.builtin_step


@nb.stage
def recorded(kind):
    if kind == "maze":
        found = mazes.scripted_episodes(step, size.episodes, size.length, seed=seeds[0])
    else:
        play = simulated.builtin_play if dataset == "builtin" else simulated.cube_play
        found = play(size.arm_episodes, size.length, seeds[0])
    return found.observations, found.actions, found.terminals


if dataset == "ogbench_published":
    arm = simulated.published_episodes("cube-single-play-v0")
else:
    arm = mac.Episodes(*recorded("arm")) if named else mac.read_episodes(dataset)
(seen, unseen), CHUNKS = arm.split(), (1, 5, 10, 25)
unseen.starts(50)  # so that episodes that are too short cost seconds
HORIZON = 100 if (unseen.last - torch.arange(len(unseen))).max() >= 100 else 50
nb.say(
    f"The first experiment has {len(seen):,} steps of “{dataset}” to learn from, with {arm.observations.shape[1]} numbers in a state."
)

# %% [markdown]
# ## Errors that compound
#
# Our first recordings are from **OGBench**, the paper's benchmark. A simulated UR5e arm picks up a cube and puts it down somewhere else, again and again, under a noisy script. A state $s$ holds the joints, the hand and the cube, and an action $a$ nudges the hand and its fingers.
#
# A **dynamics model** $f$ predicts a later state. The usual kind looks one step ahead. MAC's takes $n$ actions at once:
#
# $$f(s_t,\ a_t, \dots, a_{t+n-1}) \approx s_{t+n}.$$
#
# To look further, we feed a model its own output. Each call adds an error, and also magnifies the errors so far, since the model has never seen a state that is slightly impossible. Suppose that a call adds 0.01 and multiplies what it is given by 1.05. A hundred calls then end 26 away from the truth. Even if a ten-step jump is three times as hard, so that it adds 0.03, ten of them end only 0.4 away.

# %% tags=["plot"]
fig, ax = nb.figure(height=2.2)
for n, added, colour in ((1, 0.01, nb.BLUE), (10, 0.03, nb.METHOD)):
    calls = np.arange(100 // n + 1)
    ax.plot(
        n * calls,
        added * (1.05**calls - 1) / 0.05,
        ".-",
        color=colour,
        label=f"{calls[-1]} calls of n = {n}",
    )
ax.set(xlabel="steps ahead", ylabel="error, in this toy sum", ylim=(0, 3))
ax.legend(loc="upper left")
nb.show(fig, "In a toy calculation, a hundred small steps diverge, and ten larger ones do not.")

# %% [markdown]
# Error grows with the number of *calls*. That argument assumes a good deal, so let us measure. We train four models that differ only in $n$, with the same size and the same number of updates.


# %%
def arm_model(n, seed):
    return mac.MAC(seen, n, width=size.arm_width, depth=2, seed=seed).to(run.device)


@nb.stage
def drift(n, seed):
    one = arm_model(n, seed)
    mac.fit_dynamics(one, seen, mac.Phase(size.arm_steps, 5e-3, 256, seed))
    starts = unseen.starts(HORIZON)
    return mac.model_error(one, unseen, HORIZON), mac.replay(one, unseen, starts[:1], HORIZON)


repeats = run.seeds(size.arm_seeds)
cases = progress_bar([(n, s) for n in CHUNKS for s in repeats], "Models", run.progress)
drifts = {(n, s): drift(n, s) for n, s in cases}
errors = {n: np.array([drifts[n, s][0].numpy() for s in repeats]) for n in CHUNKS}

# %% [markdown]
# Each model is given one true state and the recorded actions, from an episode that it has not seen, and imagines the rest. Below, the filled marks are the real hand and cube, and the hollow ones are imagined, and move only once in each chunk. Does the imagined cube stay in the imagined hand?


# %% tags=["plot"]
def draw_arm(n):
    imagined, real = drifts[n, seeds[0]][1][0][:, 0], drifts[1, seeds[0]][1][1][:, 0]
    parts = (
        (simulated.HAND, simulated.CUBE)
        if dataset.startswith("ogbench")
        else (slice(3), slice(3, 6))
    )
    columns = [np.resize(np.arange(real.shape[1])[part], 3) for part in parts]
    fig, axes = nb.figure(2, height=2.7)
    marks = []
    for ax, (across, up), title in zip(
        axes, ((1, 2), (1, 0)), ("from the front", "from above"), strict=True
    ):
        for name, shape, own in zip(("hand", "cube"), "vs", columns, strict=True):
            pair = own[[across, up]]
            ax.plot(*real[:, pair].T, color="#cccccc", linewidth=1)
            for states, style in (
                (real, {"color": nb.BLUE}),
                (imagined, {"mfc": "none", "mec": nb.METHOD, "mew": 2}),
            ):
                label = f"{'real' if states is real else 'imagined'} {name}"
                marks.append(
                    (ax.plot([], [], shape, markersize=11, label=label, **style)[0], states, pair)
                )
        ax.set(title=title if named else "", xticks=[], yticks=[])
        ax.margins(0.25)
    fig.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)

    def update(t):
        for mark, states, pair in marks:
            mark.set_data(*states[t if states is real else t // n, pair, None])

    moments = np.linspace(0, HORIZON, min(21, size.frames)).astype(int)
    return [picture for picture in film(fig, update, moments, rest=3) for _ in range(2)]


nb.explore(
    draw_arm,
    "A real hand and cube, and a model's imagined ones.",
    n=nb.slider("Chunk length", CHUNKS),
)

# %% tags=["plot"]
fig, ax = nb.figure(height=2.8)
for n, colour in zip(CHUNKS, [nb.BLUE, nb.GREEN, nb.METHOD, nb.PINK], strict=True):
    ahead = np.arange(n, HORIZON + 1, n)
    ax.plot(ahead, errors[n][:, 1:].T, color=colour, alpha=0.3, linewidth=0.8)
    ax.plot(
        ahead,
        errors[n][:, 1:].mean(0),
        "o-" if n > 1 else "-",
        color=colour,
        label=f"n = {n}",
        markersize=3,
    )
ax.set(xlabel="steps ahead", ylabel="squared error, over the variance", yscale="log")
ax.legend(loc="lower right", ncols=2)
nb.show(fig, "Each model's error against how far ahead it predicts.")

# %% tags=["report"]
nb.claim(
    "chunks-curb-error",
    "A model that steps in chunks drifts less over a long horizon.",
    stats.t_interval(np.log2(errors[1][:, -1] / errors[10][:, -1])),
    metric=f"log₂ of the one-step model's error over the ten-step model's, after {HORIZON} steps,",
    above=0,
    spec=".1f",
    assumes="holds",
)

# %% [markdown]
# One film says little, since every model has its lucky starts. The plot averages over starts all through the unseen episodes, of which there are only two by default. Each faint line is one seed, and the scale is logarithmic. For the first few steps there is little to choose between the models. After that the one-step model's error climbs along a straight line, which on this scale means that it multiplies, just as in our toy sum. With ten steps to a jump, it almost levels off. At an error of 1, a model is no better than one that always guesses the average state.
#
# Going on from 10 to 25 adds little, and has a price that this test does not show: something has to propose those 25 actions.

# %% [markdown]
# ## A maze, and what is known about it
#
# Teaching that arm a task would take a GPU for hours, so for control we turn to OGBench's point maze. A step moves the point by about a twentieth of a cell, and the five test tasks take from 120 to 200 steps along the cells' centres. The recordings have no rewards and no goals. Half of them travel from one random cell to another, and half stagger about at random.

# %%
maze = mac.Episodes(*recorded("maze"))
STARTS, GOALS = mazes.TASKS.swapaxes(0, 1)


# %% tags=["plot"]
def draw_maze(ax, title="", goal=None):
    walls = np.ma.masked_array(mazes.WALLS, ~mazes.WALLS)
    ax.imshow(walls, "Greys", vmin=0, vmax=3, origin="lower", extent=(-6, 26, -6, 26), zorder=1.5)
    ax.set(xlim=(-3, 23), ylim=(-3, 23), xticks=[], yticks=[])
    ax.set_title(title, fontsize=9.5)
    if goal is not None:
        ax.plot(*goal, "*", color="gold", markersize=14, markeredgecolor="black", zorder=5)


fig, axes = nb.figure(3, height=2.5)
tracks = maze.observations.view(size.episodes, -1, 2)
for ax, some, title in zip(
    axes, (tracks[:3], tracks[-3:]), ("three that navigate", "three that explore"), strict=False
):
    draw_maze(ax, title)
    ax.plot(some[..., 0].T, some[..., 1].T, linewidth=0.7)
draw_maze(axes[2], "the five tasks")
for number, (start, goal) in enumerate(mazes.TASKS, 1):
    arrow = {"arrowstyle": "->", "color": nb.METHOD, "connectionstyle": "arc3,rad=0.15"}
    axes[2].annotate(number, goal, start + 0.7, arrowprops=arrow, ha="center", va="center")
nb.show(fig, "Recorded paths of two kinds in the maze, and the start and goal of each task.")

# %% [markdown]
# The staggering matters. A good navigator hardly touches a wall, so from its paths alone a model would not learn that walls are solid.
#
# We make up rewards in **hindsight**. Take a chunk, and call some other recorded position its goal $g$. The reward is 0 if the chunk reaches it, and −1 if not. The **value** $V(s, g)$ of a state is the sum of the rewards to come, each chunk's counting $\Gamma = \gamma^n$ times as much as the one before, where $\gamma = 0.995$ is the discount for one step. With $n = 10$, a state that is two chunks from its goal is worth $-1 - 0.95 = -1.95$, and one that never arrives about −20. $Q(s, g, \mathbf a)$ is the same for a state and a first chunk $\mathbf a$. To act well is to pick the chunk with the highest $Q$.

# %% [markdown]
# ## Chunks like the data's
#
# A chunk here is twenty numbers, and nearly all of that space is nonsense that the model has never seen. So MAC first learns to *sample* realistic chunks, by **flow matching**. Draw noise $z$ and a real chunk $\mathbf a$, go a random share $u$ of the way from one to the other, and train a network $v$ to point along that line:
#
# $$\mathcal L = \big\| v\big(s, g,\ (1 - u) z + u \mathbf a,\ u\big) - (\mathbf a - z) \big\|^2.$$
#
# To sample, start from noise and follow $v$ in ten small steps. That is too slow for what comes next, so a second network $\pi(s, g, z)$ is **distilled** from the first, to land in the same place in one step. Alongside we train the dynamics, and a *judge* that says whether a chunk reaches its goal.

# %%
nb.show_source(mac.flow_loss, mac.MAC.euler)


# %%
def new_agent(n, seed, weights=None):
    options = {
        "frequencies": (3, 6, 12),
        "model_depth": 4,
        "near": mazes.NEAR,
        "relative": True,
        "seed": seed,
    }
    agent = mac.MAC(maze, n, 0.995, *size.network, **options).to(run.device)
    if weights:
        agent.load_state_dict(weights)
    return agent


@nb.stage
def learn_the_data(n, seed):
    agent, phase = new_agent(n, seed), mac.Phase(size.steps, 1e-2, 4 * size.rollouts, seed)
    mac.fit_data(agent, maze, phase)
    again = replace(phase, batch_size=8 * size.rollouts, muon=0.02)  # to get the walls right
    mac.fit_dynamics(agent, maze, again)
    mac.distil(agent, maze, replace(phase, steps=size.steps // 2))
    return agent.state_dict()


cases = progress_bar([(n, s) for n in (10, 1) for s in seeds], "Learning the data", run.progress)
learned = {(n, s): new_agent(n, s, learn_the_data(n, s)) for n, s in cases}

# %% [markdown]
# Why not a plain Gaussian? Here are chunks from one place in a corridor, with each of three samplers, beside the recorded ones that start near it. Each line adds up one chunk's ten actions.

# %% tags=["plot"]
first, plain = learned[10, seeds[0]], copy.deepcopy(learned[10, seeds[0]])
mac.fit_gaussian(plain, maze, mac.Phase(size.steps // 2, 1e-2, 256, seeds[0]))
chunks = first.chunks_of(maze)
rows = (
    (maze.observations[chunks.starts.cpu()] - torch.tensor([4.0, 8.0]))
    .norm(dim=1)
    .argsort()[:1200:8]
)
batch = chunks[rows]
context, z = (
    first.context(batch.s, batch.policy_goal),
    torch.randn(batch.a.shape, generator=generator(0)).to(batch.a),
)
with torch.no_grad():
    samples = {"the data": batch.a, "a Gaussian": plain.policy(context, z)}
    samples |= {"the flow": first.euler(context, z), "its one-step copy": first.policy(context, z)}
fig, axes = nb.figure(4, height=2.1, sharex=True, sharey=True)
reach = {}
for ax, (title, a), colour in zip(
    axes, samples.items(), ["black", nb.BLUE, nb.ORANGE, nb.METHOD], strict=True
):
    paths = (
        mazes.SPEED
        * torch.nn.functional.pad(a.clamp(-1, 1).view(-1, 10, 2), (0, 0, 1, 0)).cumsum(1).cpu()
    )
    ax.add_collection(LineCollection(paths, colors=colour, linewidths=0.5, alpha=0.4))
    ax.set(title=title, xlim=(-2, 2), ylim=(-2, 2), aspect=1, xlabel="x")
    reach[title] = paths[:, -1].norm(dim=1).numpy()
axes[0].set_ylabel("y")
nb.show(fig, "Chunks of actions from one place, from the data and from three samplers.")
nb.say(
    "The mean distance covered: "
    + "; ".join(f"{k}, {v.mean():.2f}" for k, v in reach.items())
    + "."
)

# %% [markdown]
# Real chunks commit to a direction, and the directions differ. A Gaussian draws each action independently, so its chunks dither and get nowhere. The flow keeps most of the commitment, and its one-step copy is hard to tell from it. So small a flow hardly notices which way the corridor runs, and it is left to the values to pick a direction.

# %% [markdown]
# ## Learning values in a dream
#
# The policy is now **rejection sampling**: draw $N$ chunks from $\pi$, and keep the one with the highest $Q$. No gradient of $Q$ ever reaches $\pi$, so the agent can want only what that sampler proposes, which is as realistic as the sampler is good.
#
# Values are learned by **value expansion**. From a recorded state, imagine $H$ chunks with that policy and the model. We call such an imagined rollout a *dream*. Then work backwards from the end of the dream:
#
# $$R_H = \bar V(\hat s_H), \qquad R_k = \hat r_k + \Gamma\, \hat m_k\, R_{k+1}.$$
#
# A hat marks what is imagined. The mask $\hat m_k$ is 0 once the judge sees success, and $\bar V$ is a slowly moving copy of $V$. We fit $V(\hat s_k)$ to $R_k$, and $Q$ to one reward plus the next state's $V$. The point is how little of $R_0$ is guesswork. With $n = H = 10$, a hundred steps of rewards come first, and only then a guess from $\bar V$. Ordinary *Q-learning* fits $Q$ to one real reward plus its own guess at the next state, so it guesses after every step, and so piles up bias over a long task.

# %%
nb.show_source(mac.MAC.choose, mac.MAC.roll_out, mac.returns, mac.value_loss)

# %% [markdown]
# We compare MAC with six others.
#
# | Agent | What changes |
# |---|---|
# | behaviour cloning | It takes the first chunk that $\pi$ draws, and has no values. Half of the goals that $\pi$ learned from were random, so it is only loosely directed. |
# | one step, equal calls | $n = 1$ and $H = 10$, so that a dream costs the same. |
# | one step, equal horizon | $n = 1$ and $H = 100$, so that a dream reaches as far. To save time it has a fifth as many dreams, which is still twice the calls. |
# | short dreams | $n = 10$ and $H = 1$, with ten times as many. |
# | no model | Q-learning on the recorded chunks, with the same sampler. |
# | free actor | A network that climbs $Q$'s gradient takes the place of rejection sampling. Nothing ties it to the data. |
#
# At test time each carries out its whole chunk, and then chooses again, from 32 candidates.

# %%
ARMS = {  # the chunk length, and what differs in learning the values
    "MAC": (10, {}),
    "behaviour cloning": (10, None),
    "one step, equal calls": (1, {}),
    "one step, equal horizon": (1, {"horizon": 100, "tau": 0.1, "together": 32}),
    "short dreams": (10, {"horizon": 1, "together": 1}),
    "no model": (10, None),
    "free actor": (10, {"candidates": 1, "tau": 0.1, "actor_loss": mac.greed}),
    **({"a Gaussian sampler": (10, {})} if size.gaussian else {}),
}
PHASES = {  # arms that did better with other rates, or that need another number of dreams
    "one step, equal horizon": {"lr": 3e-3, "muon": 0.01, "batch_size": size.rollouts // 5},
    "short dreams": {"batch_size": 10 * size.rollouts},  # as many states in an update as MAC has
    "no model": {"lr": 1e-2, "batch_size": 10 * size.rollouts},
    "free actor": {"lr": 1e-2, "muon": 0.0},
}


def trained(name, seed):
    (n, options), usual = ARMS[name], mac.Phase(size.steps, 2e-2, size.rollouts, seed, muon=0.02)
    agent, phase = copy.deepcopy(learned[n, seed]), replace(usual, **PHASES.get(name, {}))
    if name == "free actor":  # the noise lets Q learn its slope
        agent.policy = mac.Gaussian(agent, spread=0.6, seed=seed)
    if name == "a Gaussian sampler":
        mac.fit_gaussian(agent, maze, mac.Phase(size.steps, 1e-2, 256, seed))
    if name == "no model":
        mac.fit_model_free(agent, maze, phase, tau=0.1)
    if options is not None:
        options = {"tau": 0.2, "every_step": True, "together": 8} | options
        mac.fit_values(agent, maze, phase, **options)
    if name == "free actor":
        agent.policy.spread = 0.0
    return agent


# %%
GRID = np.stack(np.meshgrid(*[np.arange(-1.5, 22)] * 2), 2)


@nb.stage
def experiment(name, seed):
    agent, stream = trained(name, seed), generator(seed)
    candidates = 1 if name in ("behaviour cloning", "free actor") else 32

    def policy(xy, goals):
        return agent.act(xy, goals, candidates, stream)

    paths, steps = mazes.attempt(step, policy, size.tries, size.limit, seed)
    goals = GOALS.repeat(size.tries, 0)
    dream = agent.imagine(
        paths[:, :, 0].reshape(-1, 2), goals, size.limit // agent.chunk, candidates, seed
    )
    dreamt = dream.states.cpu().numpy().swapaxes(0, 1)
    return {
        "real": np.isfinite(steps),
        "imagined": (dream.masks.amin(0) == 0).view(5, -1).cpu().numpy(),
        "paths": (paths[:, 0], dreamt[:: size.tries]),
        "values": agent.values(GRID.reshape(-1, 2), GOALS[0]).view(24, 24) / agent.span.cpu(),
        "weights": agent.state_dict() if name == "MAC" else None,
    }


cases = progress_bar([(name, s) for name in ARMS for s in seeds], "Agents", run.progress)
results = {(name, s): experiment(name, s) for name, s in cases}
agent = new_agent(10, seeds[0], results["MAC", seeds[0]]["weights"])


def rate(name, kind="real"):
    return np.array([results[name, s][kind].mean() for s in seeds])


# %% [markdown]
# First, look at one decision. The colours are MAC's values for the starred goal, and each line is a chunk that it is considering, as far as the model thinks that it leads. How many candidates does it need before one of them points the right way?


# %% tags=["plot"]
def draw_choice(candidates, task):
    s, g = agent.inputs([[4.0, 8.0], [12.0, 12.0], [16.0, 4.0], [0.0, 16.0]], GOALS[task - 1])
    z = torch.randn(len(s), 64, agent.size, generator=generator(0))[:, :candidates].to(s)
    with torch.no_grad():
        options, q = agent.propose(agent.context(s, g), z)
        ends = agent.jump(s[:, None], options).cpu()
    values = agent.values(GRID.reshape(-1, 2), GOALS[task - 1]).view(24, 24)
    fig, ax = nb.figure(height=3.4)
    image = ax.imshow(values, "Blues", vmin=-20, vmax=5, origin="lower", extent=(-2, 22, -2, 22))
    fig.colorbar(image, label="value", ticks=range(-20, 1, 5)).ax.set_ylim(-20, 0)
    for start, tips, best in zip(s.cpu(), ends, q.argmax(1).cpu(), strict=True):
        ax.add_collection(
            LineCollection([[start, tip] for tip in tips], colors="black", linewidths=0.4)
        )
        ax.plot(
            *torch.stack([start, tips[best]]).T, "-o", markevery=[1], color=nb.METHOD, linewidth=2.5
        )
    draw_maze(ax, "the chosen chunk is in orange", GOALS[task - 1])
    return fig


nb.explore(
    draw_choice,
    "The maze's values for one goal, and candidate chunks at four places.",
    candidates=nb.slider("Candidates, N", [1, 2, 8, 32], start=8),
    task=nb.choice("Goal of task", [1, 2]),
)

# %% [markdown]
# With one candidate there is no choice, and the agent wanders as the data does. With eight, one usually heads the right way, and more only sharpen it. The colours deepen along the *corridors* towards the goal, and not along the straight line.
#
# Now the journey, or its first 360 steps, for the first seed. In each maze the solid line is what really happens, and the dots are what the agent imagined before it set off. Task 4 has to begin by moving *away* from its goal. Which agents manage that?


# %% tags=["plot"]
def journeys(task):
    names = ["MAC", "one step, equal horizon", "free actor"]
    fig, axes = nb.figure(3, height=2.7)
    lines = []
    for ax, name in zip(axes, names, strict=True):
        draw_maze(ax, name, GOALS[task - 1])
        real, dreamt = (one[task - 1] for one in results[name, seeds[0]]["paths"])
        dreamt = dreamt[:: 10 // ARMS[name][0]]
        arrived = np.linalg.norm(dreamt - GOALS[task - 1], axis=1) < 1.5
        lines.append((ax.plot([], [], color=nb.BLUE, label="real")[0], real, 1))
        lines.append(
            (
                ax.plot([], [], ".", color=nb.METHOD, label="imagined")[0],
                dreamt[: 1 + np.r_[arrived, True].argmax()],
                10,
            )
        )
    fig.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)

    def update(t):
        for line, path, jump in lines:
            line.set_data(*path[: 1 + t // jump].T)

    return film(fig, update, np.linspace(0, 0.6 * size.limit, size.frames).astype(int), rest=12)


nb.explore(journeys, "Three agents' real and imagined paths.", task=nb.choice("Task", [1, 2, 4]))

# %% tags=["plot"]
fig, (left, right) = nb.figure(2, height=3, sharey=True, width_ratios=(3, 2))
for i, name in enumerate(ARMS):
    left.barh(i, rate(name).mean(), color=nb.METHOD if name == "MAC" else nb.BLUE)
    (dots,) = left.plot(rate(name), [i] * len(seeds), ".", color="black", label="one seed")
    (ring,) = left.plot(
        rate(name, "imagined").mean(),
        i,
        "o",
        mfc="none",
        mec="black",
        markersize=8,
        label="in its own dream",
    )
by_task = np.array([np.mean([results[name, s]["real"] for s in seeds], (0, 2)) for name in ARMS])
fig.colorbar(right.imshow(by_task, "Blues", vmin=0, vmax=1, aspect="auto"), label="real success")
left.set_yticks(range(len(ARMS)), ARMS)
left.set(xlabel="success", xlim=(-0.04, 1.04))
right.set_xticks(range(5), range(1, 6))
right.set_xlabel("task")
fig.legend(handles=[dots, ring], loc="outside upper center", ncols=2)
nb.show(fig, "Each agent's real and imagined success, and its real success on each task.")

# %% tags=["report"]
for key, text, other, paper in [
    ("beats-cloning", "Choosing among the data's chunks by value beats imitating them.", "behaviour cloning", None),
    ("beats-equal-calls", "Chunks beat single steps, for as many calls of the model.", "one step, equal calls", nb.Reported("30% against about 0%", "cube-octuple", False)),
    ("beats-equal-horizon", "They also beat single steps that look as far ahead.", "one step, equal horizon", None),
    ("long-dreams-help", "Long rollouts beat short ones.", "short dreams", None),
    ("beats-model-free", "It beats learning without a model, on long tasks.", "no model", nb.Reported("30% against 19%", "cube-octuple, against the model-free SHARSA", True)),
    ("beats-the-actor", "Rejection sampling beats an actor that maximises Q.", "free actor", None),
]:  # fmt: skip
    gaps = stats.t_interval(rate("MAC") - rate(other))
    nb.claim(
        key,
        text,
        gaps,
        metric=f"MAC's lead in success over “{other}”",
        above=0,
        spec=".0%",
        paper=paper,
        origin="paper" if paper else "ours",
        assumes="holds",
    )
fooled = {name: rate(name, "imagined") - rate(name) for name in ("free actor", "MAC")}
nb.claim(
    "actor-is-flattered",
    "The actor's dreams flatter it more than MAC's do.",
    stats.t_interval(fooled["free actor"] - fooled["MAC"]),
    metric="the difference between their gaps from real to imagined success",
    origin="ours",
    above=0,
    spec=".0%",
    assumes="holds",
)

# %% [markdown]
# The bars are real success, and the panel on the right says where it comes from. The goals of tasks 1 and 2 lie across the maze, and an agent that simply heads for them can slide along the walls and often get there. Tasks 3 and 4 need a detour, and only MAC ever solves them, task 3 about half of the time. Cloning never arrives: with so loose a sense of direction it is close to a random walk, and we did not try a cloner that learns only from goals that were reached. Every part seems to matter: take away the chunks, the long dreams, the model or the sampler, and success falls a long way. With three seeds the intervals are wide, and Student's t does not know that a lead cannot pass 100%.
#
# The rings are how often each agent arrives in its own dream. MAC's dream is about right. The free actor's flatters it, probably because it presses against walls, which in the model leak a little: on task 4, even MAC's dream strays into one. This is what the paper warns of, but be careful of calling it exploitation. The agent with no model, dreaming with MAC's, is flattered just as much, and it never trained there. Most of the actor's failure is plainer: it follows $Q$'s slope into a corner, and stays there.

# %% tags=["plot"]
names = ["MAC", "one step, equal horizon", "short dreams", "no model"]
fig, axes = nb.figure(4, height=2.1)
for ax, name in zip(axes, names, strict=True):
    image = ax.imshow(
        results[name, seeds[0]]["values"], vmin=-1, vmax=0, origin="lower", extent=(-2, 22, -2, 22)
    )
    draw_maze(ax, name.replace(", ", ",\n"), GOALS[0])
fig.colorbar(image, ax=axes, shrink=0.7, label="value, over its range")
nb.show(fig, "Four agents' values for the first task's goal.")

# %% [markdown]
# These are values for the star, each as a share of its own range. A true value falls with the length of the *path*, so the wall to the left of the star should have a cliff across it. In MAC's map it does, and the top left room is as dark as the far corner. With short dreams or no model, value seeps through the wall, as if distance were measured by a bird. An update carries news of the goal only ten steps there, and over a thousand updates the network's smoothness seems to win. More training might mend that.
#
# The one-step agent that looks as far ahead as MAC has another problem. Its values fall to the floor a few cells from the goal, so its dreams seldom get anywhere. That is not drift: a point is easy to predict, and that agent's dreams are as honest as MAC's. So the maze does not test the idea that the robot arm did. Our guess is that a single step changes $Q$ too little to be told from the network's own error. The first exercise puts a number on that.

# %% [markdown]
# ## The verdicts

# %% tags=["report"]
nb.not_tested(
    "scales-to-100m",
    "With 100 million transitions, it is the best offline model-based method on long manipulation tasks.",
    "It needs millions of updates of seven large networks.",
    paper=nb.Reported(
        "99% against at most 1%", "puzzle-4x5, against four model-based methods", True
    ),
)
nb.scorecard()

# %% [markdown]
# ## What differs from the paper
#
# The losses, the sampler and the return follow the authors' code. The paper has no point maze among its results, and on its humanoid mazes MAC *loses* to methods with no model.
#
# - **The networks are tiny,** where theirs have four layers of 1,024. We help them with sines and cosines of the position, and with the direction to the goal as an input. Values start flat, at the worth of never arriving, and outputs are scaled to be near 1. The dynamics has four layers to the others' two, and a second round of training, since one leaky wall spoils a whole task. We use a cosine schedule, gradient clipping, and for some layers Muon, an optimiser that suits small networks.
# - **We train in stages,** where they train all seven networks at once. The first four never depend on the values, so this changes only the order of the work.
# - **Values are learned in a hurry.** The slow copy moves 10% or 20% of the way at each update, for their 0.5%. $Q$ is fitted at every imagined step, and not just the first. Dreams are made for eight updates at once, or 32 for the longest. Their $\gamma$ is 0.999. The library's defaults are theirs.
# - **A chunk succeeds if it passes within the maze's own goal radius.** Their code counts only a chunk that contains the very recorded step that the goal was taken from. Under that rule our one-step agents' judges almost never saw a success, which would have been unfair to them.
# - **The data is made here,** by OGBench's scripted rules, and is a small fraction of theirs. An attempt ends after 600 steps, not 1,000. They carry out only a chunk's first action before choosing again, which was no better in a trial on another seed. Our baselines are variants of MAC, and not the published methods. In particular the paper's actor is kept near the data by a penalty, and ours is not.
# - **Settings were chosen on another seed.** MAC's values were tried with about ten settings of the rates, and each baseline's with three to six, which included MAC's own or ones near them. So MAC has had somewhat more care.
# - **The `full` scale has not been run.** It downloads OGBench's published data for the arm, and keeps the scripted maze, whose published data only navigates.

# %% [markdown]
# ## Use it on your own data
#
# Before any reinforcement learning, find out how long a chunk your data supports. That takes three arrays and a few seconds.

# %%
episodes = mac.Episodes(arm.observations, arm.actions, arm.terminals)  # add rewards=, for one task
train, test = episodes.split()
mine = mac.MAC(train, chunk=10, width=size.arm_width, depth=2).to(run.device)
mac.fit_dynamics(mine, train, mac.Phase(size.arm_steps, 5e-3, 256))
nb.say(
    f"After 50 steps its error is {mac.model_error(mine, test, horizon=50)[-1]:.2f} of the variance."
)

# %% [markdown]
# The agent is then `fit_data`, `distil` and `fit_values`, as above, and `mine.act(state, goal)` gives a chunk. To run the first experiment on your own episodes, save `observations`, `actions` and `terminals` in one file. The maze then uses a built-in simulator.
#
# ```bash
# iclr26 run mac -p dataset=episodes.npz
# ```

# %% [markdown]
# ## Exercises
#
# **1. What is a state worth? (five minutes).** A state is $k$ failing chunks from a successful one. Give its value in closed form, for a discount $\Gamma$. Then compare two neighbouring states that are 200 steps from the goal, as a share of the whole range of values, for $n = 1$ and $n = 10$. That gap is what $Q$ must resolve.


# %% tags=["exercise"]
def worth(k, discount):
    raise NotImplementedError


@nb.checker
def check_worth(answer):
    masks = (torch.arange(9) != 6).float()
    assert np.isclose(answer(6, 0.95), mac.returns(-masks, masks, torch.ones(1), 0.95)[0])


check_worth(worth)


# %% tags=["solution"]
def worth(k, discount):
    return -(1 - discount**k) / (1 - discount)


check_worth(worth)

# %% [markdown]
# **2. How far can the best of N stray? (ten minutes).** The data's policy takes each of some chunks with the probabilities `p`, listed from the lowest $Q$ to the highest. Return the probabilities with which the best of $N$ draws takes them. What happens to a chunk that the data never takes, however high its $Q$?


# %% tags=["exercise"]
def best_of(p, n):
    raise NotImplementedError


@nb.checker
def check_best_of(answer):
    p = np.array([0.6, 0.3, 0.1, 0.0])
    draws = np.random.default_rng(0).choice(4, (50_000, 8), p=p).max(1)
    assert np.allclose(answer(p, 8), np.bincount(draws, minlength=4) / 50_000, atol=0.01)


check_best_of(best_of)


# %% tags=["solution"]
def best_of(p, n):
    return np.diff(np.cumsum(p) ** n, prepend=0)  # all N are at most this good, and not all worse


check_best_of(best_of)

# %% [markdown]
# **3. No chunk across the join (ten minutes).** Episodes are stored end to end, and `terminals` is true on the last row of each. Return the rows from which $n$ actions, and the state after them, all lie in one episode.


# %% tags=["exercise"]
def chunk_starts(terminals, n):
    raise NotImplementedError


@nb.checker
def check_starts(answer):
    ends = np.isin(np.arange(20), [5, 7, 19])
    expected = mac.Episodes(np.zeros(20), np.zeros(20), ends).starts(3)
    assert list(answer(ends, 3)) == expected.tolist()


check_starts(chunk_starts)


# %% tags=["solution"]
def chunk_starts(terminals, n):
    return [t for t in range(len(terminals) - n) if not any(terminals[t : t + n])]


check_starts(chunk_starts)

# %% [markdown]
# **4. Take away the walls (open).** Pass `exploring=0` to `scripted_episodes`, so that the data only navigates, and look at MAC's dreams. Does rejection sampling still protect it? Then try chunks of 5 and of 25. The paper is reported to find 25 too long. What goes wrong first, the model or the sampler?
