# ---
# jupyter:
#   iclr26:
#     basis: The authors' released code, their abstract, and a second-hand summary of the paper. We did not see the paper's body.
# ---

# %% [markdown]
# # One controller for every body
#
# *[Accelerated co-design of robots through morphological pretraining](https://arxiv.org/abs/2502.10862)*, by Luke Strgar and Sam Kriegman, ICLR 2026.

# %% [markdown]
# To find out whether a robot's body is any good, you must first teach it to move. That is what makes **co-design**, the search for a body and a brain together, so slow. Every new body needs a new controller, and a promising body with a clumsy controller looks just like a bad one.
#
# This paper borrows the remedy that worked for language. It *pretrains* one controller on a flood of random bodies, by sending gradients back through a physics simulator. After that, trying out a body costs one *rollout*, or simulated walk, and no learning, and evolution can be as bold as it likes. The authors also name a disease of the usual approach, **diversity collapse**: when one brain is trained on the very bodies that are evolving, they all come to look alike.
#
# We build the simulator and its gradient, pretrain a controller, and breed soft robots that walk towards a light. You can draw one of your own.

# %% tags=["parameters"]
import os

scale = os.environ.get("ICLR26_SCALE", "book")  # smoke, book or full
seed = 0
device = "auto"
dataset = "builtin"  # or an .npz file of your own `bodies`

# %% tags=["setup"]
import copy
from dataclasses import replace

import ipywidgets as widgets
import numpy as np
import pandas as pd
import torch
from IPython.display import display
from matplotlib.collections import LineCollection, PolyCollection

import iclr26lib.notebook as nb
import iclr26lib.papers.morphology as mp
from iclr26lib import InputError, stats
from iclr26lib.conventions import progress_bar
from iclr26lib.data.arrays import read_arrays
from iclr26lib.kernels import springs
from iclr26lib.notebook.animation import film
from iclr26lib.notebook.session import is_static

run = nb.setup(scale, seed, device, dataset=dataset)

# %%
size = run.sizes(  # (smoke, book, full)
    grid=((4, 4, 2), (4, 4, 2), (6, 6, 4)),
    network=((16, 1), (64, 2), (256, 3)),  # width and depth
    steps=(32, 1000, 1000),
    updates=(4, 200, 300),  # of pretraining
    population=(4, 32, 128),  # which is also the batch
    generations=(2, 15, 30),  # with a frozen controller
    tuned=(1, 6, 6),  # generations with fine-tuning
    tuning=(2, 8, 16),  # updates in each of those
    lights=(1, 2, 5),  # on each ring, in the worlds that selection uses
    fresh=(1, 8, 16),  # worlds that it never sees
    seeds=(2, 4, 3),
    no_reset=(True, False, True),  # one more arm, which no claim needs
    frames=(2, 20, 20),
)
seeds, trial = run.seeds(size.seeds), mp.Trial(size.steps, hold=8)
own = [] if dataset == "builtin" else mp.placed(read_arrays(dataset, "bodies")["bodies"], size.grid)

# %% [markdown]
# ## A body is a set of voxels
#
# A robot's genes are a small 3D grid of bits, which say where there is a **voxel**, a cube 10 cm wide. The voxels must join by their faces. To build the robot, we put a unit mass on every corner, and a spring along every edge and across every face. Neighbours share theirs. So one voxel has 8 masses and 12 + 12 springs, and two have 12 and 42. Each spring is also a muscle, and each mass is also an eye.
#
# An **archive** remembers every body so far, up to turns and mirror images, and refuses repeats. That makes "unseen" mean something: the test bodies below are drawn after the training ones, so none of them is a training body facing another way.

# %%
rng, archive = np.random.default_rng(seeds[0]), mp.Archive(size.grid)
lessons = archive.draw(size.updates * size.population, rng)
strangers = archive.draw(max(20, 2 * size.population), rng)
fresh = mp.random_worlds(size.fresh, rng)

# %% tags=["plot"]
CAMERA = np.array([[1, 0], [0.35, 0.45], [0, 0.9]])  # from x, y and z to the page
FACES = {  # the three that the camera sees, and how light each is
    1.0: [[0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]],
    0.8: [[0, 0, 0], [1, 0, 0], [1, 0, 1], [0, 0, 1]],
    0.6: [[1, 0, 0], [1, 1, 0], [1, 1, 1], [1, 0, 1]],
}


def draw_bodies(ax, bodies, columns, tint=(0.95, 0.6, 0.3)):
    faces, colours, gap = [], [], size.grid[0] * 1.5
    for n, body in enumerate(bodies):
        for voxel in sorted(np.argwhere(body), key=lambda v: (-v[1], v[0], v[2])):  # far to near
            corner = gap * np.array([n % columns, -0.72 * (n // columns)])
            faces += [(voxel + face) @ CAMERA + corner for face in FACES.values()]
            colours += [light * np.array(tint) for light in FACES]
    ax.add_collection(PolyCollection(faces, facecolors=colours, edgecolors="black", linewidths=0.3))
    rows = -(-len(bodies) // columns)
    ax.set(xlim=(-0.3, columns * gap), ylim=(-0.72 * gap * (rows - 1) - 0.3, 0.72 * gap), aspect=1)
    ax.axis("off")


fig, ax = nb.figure(height=1.5)
draw_bodies(ax, strangers[:16], 8)
nb.show(fig, "Sixteen random bodies, made of voxels.")
lattice = mp.Lattice(size.grid)
nb.say(
    f"The test bodies have {strangers.sum((1, 2, 3)).mean():.0f} voxels on average. "
    f"The whole grid has room for {len(lattice.points)} masses and {len(lattice.ends):,} springs."
)

# %% [markdown]
# Nobody designed these to walk. Some are lopsided, and some will topple at once.

# %% [markdown]
# ## Physics with a gradient
#
# A spring joins masses $i$ and $j$, which are $d = x_i - x_j$ apart, at a distance $\ell = \|d\|$. Its natural length is $L$, and an **action** $a$ between −1 and 1 changes that by up to $\alpha = 20\%$. With stiffness $k$, in a step of $\Delta t = 4$ ms, it gives the two masses opposite impulses:
#
# $$J = \Delta t\, k\, \big(\ell - L (1 + \alpha a)\big)\, \frac{d}{\ell}, \qquad u = \rho v - g \Delta t\, \hat z + \sum \pm J, \qquad x' = x + \Delta t\, u.$$
#
# Here $v$ is a mass's old velocity, $u$ its new one, $\rho$ the share that drag leaves, and $g$ gravity. Impulses cancel in pairs, so no action can move a body's centre in mid-air. All progress comes from the ground. If a step would end under it, we search for the **time of impact** $\tau$, stop the mass there, and let it slide for the rest of the step, slowed by friction. A foot that is pressed down harder slides less, and that is the whole secret of walking.

# %%
nb.show_source(springs.plain_step)

# %% [markdown]
# Nearly every line of that is differentiable, so PyTorch can tell us how the end of a walk depends on each twitch along the way. But a rollout has a thousand steps of some two hundred tiny operations each, and we need tens of thousands of rollouts. So the library also has the same step as a compiled loop over springs and masses, with its **adjoint**, the rule for passing a gradient backwards, worked out by hand. It stores seven numbers for each mass and step. A hand-made gradient deserves suspicion, so here it is beside PyTorch's own, on bodies that are thrashing about on rough ground.


# %%
def both_ways(body):
    """The greatest relative gap between the two gradients, over 20 steps."""
    world = mp.random_worlds(1, rng)
    start = mp.simulate(mp.Controller(size.grid, 16, 1).double(), [body], world, trial)
    x, action = start.x[-1].detach(), start.actions[-1].detach().requires_grad_()
    ends = [
        move(x, 0 * x, action, start.mesh, world.terrain, trial.physics, 20)[0]
        for move in (springs.advance, springs.plain_advance)
    ]
    fast, plain = (torch.autograd.grad(end[..., 0].sum(), action)[0] for end in ends)
    return ((fast - plain).abs().max() / plain.abs().max().clamp(min=1e-3)).item()


nb.claim(
    "adjoint-is-exact",
    "The hand-derived gradient is PyTorch's, to within rounding.",
    stats.full_range([both_ways(body) for body in strangers[:5]], "bodies"),
    metric="the relative gap",
    below=1e-6,
    spec=".0e",
    origin="ours",
    assumes="holds",
)

# %% [markdown]
# ## A brain that is never told its body
#
# A **world** is a bumpy terrain, with a light somewhere between 0.4 and 2 m from the start. The loss of a rollout is $d_1 / d_0$, the distance to the light after four seconds over the distance at the start. Standing still scores 1, and arriving scores 0.
#
# The controller is a plain MLP. It has an input for every mass that the grid *could* hold, and an output for every spring. A mass that exists reports how bright the light is, less the mean over the body, and a mass that does not reports 0. Five sine waves give it a beat. That pattern of zeros is all that it knows about its shape, and the differences in brightness are all that it knows about the light.

# %%
nb.show_source(mp.sense, mp.Controller.forward)

# %% tags=["plot"]
world = mp.Worlds(fresh.terrain[:1], torch.tensor([[1.2, -0.6]]))
still = mp.simulate(mp.Controller(size.grid, 16, 1), strangers[:1], world, mp.Trial(1))
x, light = still.x[0][0], still.light[0]
fig, (left, right) = nb.figure(2, height=2.6)
xy = torch.cartesian_prod(*[torch.linspace(0, 5, 50).double()] * 2)
heights = springs.ground(world.terrain, xy[None], 5.0).view(50, 50).T
fig.colorbar(
    left.imshow(heights, "Greys", origin="lower", extent=(0, 5, 0, 5), alpha=0.6),
    label="height, in m",
)
left.plot(*x[:, :2].T, ".", color=nb.METHOD, markersize=2)
left.plot(*light[:2], "*", color="gold", markersize=14, markeredgecolor="black")
left.set(title="a world, from above", xlabel="x, in m", ylabel="y, in m")
page, sensed = x.numpy() @ CAMERA, mp.sense(x[None], light, torch.ones(1, len(x)))[0]
right.add_collection(
    LineCollection(page[still.mesh.ends[0]], colors="#aaaaaa", linewidths=0.5, zorder=1)
)
fig.colorbar(right.scatter(*page.T, c=sensed, cmap="cividis"), label="what each mass senses")
right.set(title="the body's masses and springs", aspect=1)
right.axis("off")
nb.show(
    fig, "A terrain with a body and a light, and that body's masses coloured by what they sense."
)

# %% [markdown]
# The signal is faint, a few hundredths from one side of the body to the other, but it slopes towards the light.
#
# **Pretraining** is now ordinary gradient descent. Each sample is a new body in a new world, and is used once. For comparison we give a second network just as much practice, but all of it in one body, a table on four legs.


# %%
RECIPE = mp.Recipe(mp.cosine(3e-3, 1e-5, size.updates), weight_decay=0)
TABLE = mp.sketch("#..# .... #..#", "#### #### ####")


def new_brain(weights=None, seed=seeds[0]):
    brain = mp.Controller(size.grid, *size.network, seed).to(run.device)
    if weights:
        brain.load_state_dict(weights)
    return brain


@nb.stage
def pretrained(bodies):
    options = {"batch_size": size.population, "seed": seeds[0], "progress": run.progress}
    losses = mp.pretrain(brain := new_brain(), bodies, trial, recipe=RECIPE, **options)
    return brain.state_dict(), losses


runs = {"universal": pretrained(lessons), "one body": pretrained([TABLE] * len(lessons))}
brains = {name: new_brain(weights) for name, (weights, _) in runs.items()}
brains |= {
    "sensors reversed": copy.deepcopy(brain := brains["universal"]),
    "untrained": new_brain(),
}
brains["sensors reversed"].register_forward_pre_hook(lambda _, inputs: (-inputs[0], *inputs[1:]))
scores = {name: mp.evaluate(one, strangers, fresh, trial).mean(1) for name, one in brains.items()}

# %% tags=["plot"]
TINTS = dict(zip(brains, [nb.METHOD, nb.BLUE, nb.GREEN, nb.GREY], strict=True))
fig, (left, right) = nb.figure(2, height=2.7)
for name, (_, losses) in runs.items():
    left.plot(pd.Series(losses).rolling(10, min_periods=1).mean(), color=TINTS[name], label=name)
left.set(xlabel="update", ylabel="training loss, $d_1 / d_0$", ylim=(0, 1.1))
left.legend(loc="upper right")
for i, (name, loss) in enumerate(scores.items()):
    right.plot(loss, i + np.linspace(-0.25, 0.25, len(loss)), ".", color=TINTS[name], alpha=0.6)
right.axvline(1, color="black", linestyle=":")
right.set_yticks(range(4), scores)
right.set(xlabel="loss of each unseen body", xlim=(0, None), ylim=(3.5, -0.5))
nb.show(fig, "The two training curves, and four controllers' losses on unseen bodies.")

# %% tags=["report"]
nb.claim(
    "one-brain-for-all",
    "One pretrained controller drives bodies that it has never seen.",
    stats.bootstrap(scores["universal"] - scores["one body"], over="bodies"),
    metric="its loss, less that of the controller that was trained in one body,",
    below=0,
    spec=".2f",
    paper=nb.Reported("a loss that falls from 1 to about 0.3", "after ten million bodies", False),
    assumes="holds",
)
nb.claim(
    "it-steers",
    "It steers by its sensors.",
    stats.bootstrap(scores["universal"] - scores["sensors reversed"], over="bodies"),
    metric="its loss, less its own with bright and dim swapped,",
    below=0,
    spec=".2f",
    origin="ours",
    assumes="holds",
)

# %% [markdown]
# On the left, the specialist learns far faster, and ends far better, in the one body that it has. On the right is what that is worth in any other body: almost nothing. Its dots crowd about the line for standing still, like an untrained network's. The universal controller is a mediocre driver, but it drives every one of them. And with bright and dim swapped, the same gaits carry the bodies *away* from the light, so it is steering, and not just drifting.
#
# Now watch it. None of these bodies was given any training of its own. They all have the same frozen brain, and a light to either side. For the films we halve the height of the bumps. Red springs are being shortened, and blue ones lengthened. Which shape do you expect to be fastest?


# %% tags=["plot"]
def stage_for(ax, terrain, light):
    """The ground as a net of lines, and the light."""
    x, y = torch.meshgrid(torch.linspace(0.9, 4.1, 17), torch.linspace(2, 3, 6), indexing="ij")
    xy = torch.stack([x, y], 2).to(terrain)
    height = springs.ground(terrain[None], xy.view(1, -1, 2), 5.0).view(17, 6, 1)
    net = torch.cat([xy, height], 2).numpy() @ CAMERA
    ax.add_collection(LineCollection([*net, *net.swapaxes(0, 1)], colors="#d0d0d0", linewidths=0.6))
    ax.plot(*light @ CAMERA, "*", color="gold", markersize=16, markeredgecolor="black", zorder=1)
    ax.set(xlim=(1.6, 5.2), ylim=(net[..., 1].min() - 0.05, net[..., 1].min() + 0.85), aspect=1)
    ax.axis("off")
    return ax.add_collection(LineCollection([], cmap="coolwarm_r", clim=(-1, 1), linewidths=0.8))


def walk(body, brain=brain):
    worlds = mp.random_worlds(2, np.random.default_rng(0))
    worlds = mp.Worlds(worlds.terrain / 2, torch.tensor([[1.3, -0.2], [-1.3, 0.2]]))
    with torch.no_grad():
        done = mp.simulate(brain, [body] * 2, worlds, trial)
    fig, axes = nb.figure(1, 2, height=3.4)
    nets = [*map(stage_for, axes, worlds.terrain, done.light.cpu().numpy())]

    def update(t):
        for n, net in enumerate(nets):
            net.set_segments(done.x[t][n, done.mesh.ends[n]].cpu().numpy() @ CAMERA)
            net.set_array(done.actions[t][n].cpu())

    moments = np.linspace(0, len(done.actions) - 1, size.frames).astype(int)
    return film(fig, update, moments), "Its losses are {:.2f} and {:.2f}.".format(*done.loss)


PRESETS = {
    "a table": TABLE,
    "a ring": mp.sketch("#### #..# #..# ####"),
    "a worm": mp.sketch("####"),
    "a hook": mp.sketch("#... #... ###.", "#... .... ...."),
}
nb.explore(walk, "A soft robot walks towards a light.", body=nb.choice("Body", PRESETS))

# %% [markdown]
# There is little in it: each covers about half of the distance in its four seconds, whichever side the light is on. None of them walks as an animal would. They hop, rock and tumble, all to the beat of the same clock.
#
# With a live kernel, the next cell adds a drawing board: click cells to fill the bottom layer and the one above it, and press the button. On the static page, copy a line of `PRESETS` into a notebook and change its pictures.

# %% tags=["plot"]
cells = [widgets.ToggleButton(layout={"width": "2em"}) for _ in range(2 * 4 * 4)]
boards = [
    widgets.GridBox(
        cells[i : i + 16],
        layout={"grid_template_columns": "repeat(4, 2.3em)", "margin": "0 1em 0 0"},
    )
    for i in (0, 16)
]
button, screen = widgets.Button(description="Walk it"), widgets.Output()


@button.on_click
@screen.capture(clear_output=True, wait=True)
def walk_the_drawing(_):
    body = np.reshape([cell.value for cell in cells], (2, 4, 4))[:, ::-1].T
    try:
        choices = {"pretrained": brain, "untrained": brains["untrained"]}
        nb.explore(lambda one: walk(body, one), "Your robot.", one=nb.choice("Brain", choices))
    except InputError as error:
        nb.say(str(error))


if not is_static():
    display(widgets.VBox([widgets.HBox(boards), button, screen]))

# %% [markdown]
# ## Evolution, with three kinds of brain
#
# A population starts from random *founders*. A generation makes as many children as there are parents, scores everyone in a few fixed worlds, and keeps the better half. A quarter of the children are **mutants**, with a voxel or so flipped. The rest come from **crossover**, and a violent one: a child is the XOR of its parents, with a voxel wherever exactly one of them has one. Only its largest connected piece is kept.

# %% tags=["plot"]
mother, father = strangers[np.argsort(strangers.sum((1, 2, 3)))[-2:]]
child, _ = mp.Archive(size.grid).cross(np.stack([mother, father]), rng)
family = {"a parent": mother, "its mutant": mp.Archive(size.grid, [mother]).mutate(mother, rng)}
family |= {"another parent": father, "their XOR": mother ^ father, "the child": child}
fig, axes = nb.figure(5, height=1.4)
for ax, (title, body) in zip(axes, family.items(), strict=True):
    draw_bodies(ax, [body], 1)
    ax.set_title(title)
nb.show(fig, "Two parents, a mutant of one, and the child of both.")

# %% [markdown]
# Such a child can be quite unlike both parents, and a controller that was fitted to them would be useless in it. The paper compares three ways to supply the brain.
#
# | Mode | The controller | In each generation it is |
# |---|---|---|
# | **zero-shot** | pretrained | frozen |
# | **few-shot** | pretrained | reset to the pretrained weights, and then fine-tuned on this generation |
# | **simultaneous** co-design, the baseline | starts at random | trained a little more on this generation |
#
# Pretraining is not free, so we let the baseline run until it has used as much simulation as pretraining and fifteen generations of zero-shot evolution together, counting a rollout with its gradient as three without. Zero-shot then runs on for as many generations, so that we can compare their diversity. We add three controls. *Random search* has the frozen brain, but draws new random bodies in place of children. *Mutation only* has no crossover. And in *drift*, who survives is pure luck, which shows what breeding does by itself.

# %%
P, G = size.population, size.generations
head_start = len(lessons) * mp.GRADIENT_COST
scoring = P * 2 * size.lights
MATCHED = -(-(head_start + G * scoring) // (2 * P * mp.GRADIENT_COST + 2 * scoring))
few_shot = mp.Mode(size.tuning, True, mp.Recipe(mp.cosine(1e-3, 1e-4, size.tuning), 0))
ARMS = {
    "zero-shot": (mp.ZERO_SHOT, MATCHED),
    "few-shot": (few_shot, size.tuned),
    "simultaneous": (mp.Mode(2, recipe=mp.Recipe(mp.cosine(3e-3, 1e-5, 2 * MATCHED), 0)), MATCHED),
    "random search": (mp.Mode(variation="random"), G),
    "mutation only": (mp.Mode(variation="mutation"), G),
    "drift": (mp.Mode(select=False), MATCHED),
}
if size.no_reset:
    ARMS["few-shot, never reset"] = replace(few_shot, reset=False), size.tuned


# %%
@nb.stage
def evolved(arm, seed):
    """One run, and the loss of its better half in the fresh worlds at some generations."""
    (mode, length), stream = ARMS[arm], np.random.default_rng([seed, 1])
    founders, worlds = archive.copy().draw(P, stream), mp.ring_worlds(size.lights, stream)
    start = new_brain(seed=seed) if arm == "simultaneous" else brain
    keep = {"zero-shot": [size.tuned, G], "simultaneous": [G]}.get(arm, [])
    done = mp.evolve(
        start, founders, worlds, trial, length, mode, archive=archive, keep=keep, seed=seed
    )
    return done, {
        g: mp.evaluate(new_brain(weights), done.bodies[g, : P // 2], fresh, trial).mean()
        for g, weights in done.weights.items()
    }


cases = progress_bar([(arm, s) for arm in ARMS for s in seeds], "Evolving", run.progress)
results = {(arm, s): evolved(arm, s) for arm, s in cases}


def across(arm, measure):
    return np.array([measure(results[arm, s][0]) for s in seeds])


def tested(arm, generation=None):
    return np.array([results[arm, s][1][generation or ARMS[arm][1]] for s in seeds])


loss = {arm: across(arm, lambda done: done.loss.mean(1)) for arm in ARMS}
spread = {arm: across(arm, lambda done: [*map(mp.diversity, done.bodies)]) for arm in ARMS}
voxels = {arm: across(arm, lambda done: done.bodies.sum((2, 3, 4)).mean(1)) for arm in ARMS}

# %% tags=["plot"]
COLOURS = dict(
    zip(ARMS, [nb.METHOD, nb.ORANGE, nb.BLUE, nb.GREEN, nb.PINK, nb.GREY, "black"], strict=False)
)
fig, (left, right) = nb.figure(2, height=3.2, sharey=True)
for arm in [arm for arm in ARMS if arm != "drift"]:
    cost = results[arm, seeds[0]][0].cost + head_start * (arm != "simultaneous")
    left.plot(loss[arm].T, color=COLOURS[arm], alpha=0.25, linewidth=0.8)
    left.plot(loss[arm].mean(0), color=COLOURS[arm], label=arm)
    right.plot(cost / 1000, loss[arm].mean(0), color=COLOURS[arm])
right.axvspan(0, head_start / 1000, color=nb.METHOD, alpha=0.07, linewidth=0)
right.text(head_start / 2000, 0.05, "the cost of pretraining", ha="center", fontsize=9)
left.set(xlabel="generation", ylabel="mean loss, in selection's worlds", ylim=(0, 1.05))
right.set(xlabel="rollouts so far, in thousands", xlim=(0, None))
fig.legend(*left.get_legend_handles_labels(), loc="outside upper center", ncols=5, columnspacing=1)
nb.show(fig, "Each arm's loss by generation, and by the amount of simulation used.")
ends = [("zero-shot", G)] + [(arm, length) for arm, (mode, length) in ARMS.items() if mode.select]
table = {
    f"{arm}, after {g}": {
        "everyone, in selection's worlds": stats.t_interval(loss[arm][:, g]),
        "the better half, in fresh worlds": stats.t_interval(tested(arm, g)),
    }
    for arm, g in ends
}
nb.table(pd.DataFrame(table).T.rename_axis("Loss, after so many generations"), ".2f")

# %% tags=["report"]
PAPER = nb.Reported("31 generations match the baseline's 180", "a population of 8,192", False)
for key, text, gaps, metric in [
    ("zero-shot-is-faster", "Zero-shot evolution finds good robots in fewer generations than simultaneous co-design.", tested("zero-shot", G) - tested("simultaneous", G), f"after {G} generations of each"),
    ("pretraining-pays", "It still wins when the baseline is given the cost of pretraining.", tested("zero-shot", G) - tested("simultaneous"), "at equal cost"),
    ("beats-random-search", "Evolution beats random search with the same brain.", tested("zero-shot", G) - tested("random search"), f"after {G} generations"),
    ("crossover-helps", "With a pretrained brain, crossover helps.", tested("zero-shot", G) - tested("mutation only"), "from mutation alone"),
    ("few-shot-is-best", "Fine-tuning in each generation does better still.", tested("few-shot") - tested("zero-shot", size.tuned), f"from zero-shot, after {size.tuned} generations,"),
]:  # fmt: skip
    nb.claim(
        key,
        text,
        stats.t_interval(gaps),
        metric=f"the change in the fresh worlds' loss {metric}",
        below=0,
        spec=".3f",
        paper=PAPER if key == "zero-shot-is-faster" else None,
        origin="ours" if key in ("pretraining-pays", "beats-random-search") else "paper",
        assumes="holds" if key == "zero-shot-is-faster" else "unclear",
    )
crosses = np.concatenate([results["zero-shot", s][0].crosses for s in seeds])
better, early = crosses[:, 1] < crosses[:, 2:].min(1), crosses[:, 0] == 1
nb.say(
    f"In the first generation of zero-shot evolution, {better[early].mean():.0%} of the children of "
    f"crossover beat both their parents. After that, {better[~early].mean():.0%} do."
)

# %% [markdown]
# Counted in generations, as on the left, pretraining wins by a long way. Zero-shot evolution *starts* where the baseline arrives after fifteen or twenty. But the right panel sends the bill. By the time that pretraining is paid for, the baseline has caught up, and in fresh worlds it is, if anything, ahead. What pretraining buys at this size is cheap searches: another of fifteen generations costs a tenth as much as the baseline's, though its robots may be worse.
#
# The controls are sobering too. In fresh worlds, fifteen generations of evolution do no clearly better than drawing as many random bodies, and neither crossover nor fine-tuning makes a clear difference. After fifteen generations, mutation alone leads in selection's four worlds, but hardly at all in fresh ones. Our grid is probably too small for evolution to shine: with 32 cells, a few hundred random bodies already include some good ones. Crossover does throw up children that beat both parents, but mostly while the parents are still random.

# %% [markdown]
# ## Diversity collapse
#
# The **diversity** of a population is the share of the grid's cells in which two of its bodies differ, averaged over all pairs. Why should it collapse? A brain that learns only from the current population gets best at whatever shape is commonest. Bodies of that shape then score best, so they become commoner still, and the brain specialises further. A novel body loses because the brain does not know it, whatever its merits. A frozen brain cannot be captured like that, and few-shot's reset is meant to undo any capture at once.
#
# Move through the generations. These are the best twelve bodies of each mode, from the first seed. When do the rows begin to look like one family?


# %% tags=["plot"]
def draw_generation(generation):
    fig, axes = nb.figure(3, height=2.1)
    for ax, arm in zip(axes, ARMS, strict=False):
        g = min(generation, ARMS[arm][1])
        tint = (0.45, 0.7, 0.9) if arm == "simultaneous" else (0.95, 0.6, 0.3)
        draw_bodies(ax, results[arm, seeds[0]][0].bodies[g, :12], 4, tint)
        ax.set_title(
            f"{arm}{f' (ended at {g})' * (g < generation)}\n"
            f"loss {loss[arm][0, g]:.2f}, diversity {spread[arm][0, g]:.2f}",
            fontsize=9,
        )
    return fig


shown = sorted({0, 1, size.tuned // 2, size.tuned, G, (G + MATCHED) // 2, MATCHED})
nb.explore(
    draw_generation,
    "The best bodies of the three modes, at one generation.",
    generation=nb.play("Generation", shown, 1),
)

# %% tags=["plot"]
fig, axes = nb.figure(3, height=2.9)
for arm in ("zero-shot", "few-shot", "simultaneous", "drift"):
    axes[0].plot(spread[arm].mean(0), color=COLOURS[arm], label=arm)
    axes[2].plot(voxels[arm].mean(0), color=COLOURS[arm])
    if arm != "drift":
        axes[1].plot(loss[arm].T, spread[arm].T, color=COLOURS[arm], linewidth=1)
axes[0].set(xlabel="generation", ylabel="diversity", ylim=(0, 0.5))
axes[1].set(xlabel="loss (falling)", ylabel="diversity", ylim=(0, 0.5), xlim=(1.05, 0.2))
axes[2].set(xlabel="generation", ylabel="voxels in a body", ylim=(0, None))
fig.legend(loc="outside upper center", ncols=4)
nb.show(fig, "Diversity by generation and by loss, and the size of the bodies.")

# %% [markdown]
# The drift control stays wide, and no arm's bodies shrink, so the loss of diversity is selection's doing. But on the left it happens in all three modes, and if anything sooner with a frozen brain. A population of 32 is soon taken over by its best family, whoever drives it. The middle panel compares them at equal loss, and there the answer depends on the loss that we pick. So, on seeing it, we added a table of several. For each generation of zero-shot, we find the first in which the baseline is as good, or else take its last.


# %% tags=["report"]
def lead_at(generation):
    """Zero-shot's diversity less the baseline's, for each seed, and how many got there."""
    reached = loss["simultaneous"] <= loss["zero-shot"][:, generation, None]
    when = np.where(reached.any(1), reached.argmax(1), MATCHED)
    theirs = spread["simultaneous"][range(len(seeds)), when]
    return spread["zero-shot"][:, generation] - theirs, reached.any(1).sum()


table = {
    g: {
        "its loss": loss["zero-shot"][:, g].mean(),
        "seeds where the baseline gets there": f"{lead_at(g)[1]} of {len(seeds)}",
        "zero-shot's lead in diversity": stats.t_interval(lead_at(g)[0]),
    }
    for g in sorted({1, max(1, G // 5), max(1, 2 * G // 5), G})
}
nb.table(pd.DataFrame(table).T.rename_axis("Zero-shot's generation"), ".2f")
for key, text, gaps, metric in [
    ("diversity-collapses", "Simultaneous co-design is less diverse than zero-shot evolution, at the same loss.", lead_at(G)[0], f"zero-shot's lead in diversity at its generation {G}"),
    ("frozen-keeps-more", "It is also less diverse after equally many generations.", spread["zero-shot"][:, -1] - spread["simultaneous"][:, -1], f"zero-shot's lead after {MATCHED}"),
    ("few-shot-raises-diversity", "Few-shot evolution raises diversity.", spread["few-shot"][:, -1] - spread["few-shot"][:, 0], "its change since the founders"),
]:  # fmt: skip
    options = {"above": 0, "spec": ".3f", "assumes": "unclear"}
    origin = "ours" if key == "frozen-keeps-more" else "paper"
    nb.claim(key, text, stats.t_interval(gaps), metric=metric, origin=origin, **options)

# %% [markdown]
# Early on, a frozen brain reaches a given loss with a much wider population. By the generation that we chose for the claim, its own population has narrowed too, and the lead is lost in the noise. The paper's zero-shot population is also reported to narrow in the end, but it is 256 times ours, and would take longer to be overrun. Few-shot's diversity does not rise here.
#
# Diversity is only the symptom, though. Having seen those results, we added a direct test of the supposed cause. Take the baseline's own best bodies, and the random test bodies, and drive both with both brains. A brain that has been captured will favour its own family more than the pretrained brain does.

# %% tags=["report"]
grid = []  # (seeds, brain, bodies)
for s in seeds:
    done = results["simultaneous", s][0]
    own_brain, family = new_brain(done.weights[MATCHED]), done.bodies[-1, : P // 2]
    grid.append(
        [
            [
                results["simultaneous", s][1][MATCHED],
                mp.evaluate(own_brain, strangers, fresh, trial).mean(),
            ],
            [mp.evaluate(brain, family, fresh, trial).mean(), scores["universal"].mean()],
        ]
    )
table = pd.DataFrame(
    np.mean(grid, 0),
    ["the baseline's brain", "the pretrained brain"],
    ["the baseline's bodies", "random bodies"],
)
nb.table(table.rename_axis("Loss in fresh worlds"), ".2f")
penalty = np.diff(grid)[..., 0]
nb.claim(
    "brain-is-captured",
    "A brain that evolves with its bodies favours them more than a pretrained brain does.",
    stats.t_interval(penalty[:, 0] - penalty[:, 1]),
    metric="the difference between their extra losses in random bodies",
    above=0,
    spec=".2f",
    origin="ours",
    assumes="holds",
)

# %% [markdown]
# So the baseline's brain does specialise. It has become a controller for one family, while the pretrained one is ready for the next search. In a population as small as ours, though, that does not make the collapse come any sooner.
#
# Here are the winners of the first seed, each with its own mode's brain.


# %% tags=["plot"]
def walk_the_winner(arm):
    done = results[arm, seeds[0]][0]
    return walk(done.bodies[-1, 0], new_brain(done.weights[ARMS[arm][1]]))


nb.explore(
    walk_the_winner,
    "The best evolved robot of one mode walks towards a light.",
    arm=nb.choice("Evolved by", ["zero-shot", "simultaneous"]),
)

# %% [markdown]
# ## The verdicts

# %% tags=["report"]
nb.scorecard()

# %% [markdown]
# ## What differs from the paper
#
# The physics, the sensors, the loss and the rules of evolution follow the authors' code, with their constants, except as follows. What we know of their results is second-hand.
#
# - **Everything is smaller.** Their grid is 6 × 6 × 4, their network has three layers of 256, and their population is in the thousands. They pretrain on millions of bodies. They select in ten worlds, for our four. Their few-shot mode makes 60 updates in a generation, at a third of our rate, where ours makes eight and stops after six generations. The library's default grid, network and modes are those of their code.
# - **We hold each action for eight steps,** where they call the controller at every one. That is still twenty decisions in each beat of the clock.
# - **Our learning rate is one cosine, with no weight decay.** Their schedule of restarts, which is the library's default, learned more slowly in so short a run on another seed. The baseline gets the same cosine, over its own updates.
# - **We score in fresh worlds.** As we read their code, it reports the loss in the worlds that selection used. The two columns of our table also differ in their lights, since half of selection's are very near.
# - **One pretraining serves every seed,** so the intervals over seeds leave out its luck. The baseline gets a new brain for each. The archive compares a body's shape as well as its bits, since otherwise a bar and the same bar turned would count as two.
# - **These robots exist only in this simulator.** They can pass through themselves, and nothing here says that one could be built.
# - **The `full` scale has not been run.** The GPU kernels have run only in numba's simulator.

# %% [markdown]
# ## Use it on your own bodies
#
# Scoring a design takes one line and no training. A body is any array of 0 and 1 that fits in the grid. Here we also let it found a dynasty.

# %%
mine = own if len(own) else mp.placed([mp.sketch("###. #.#. #.##", "#... .... ....")], size.grid)
before = mp.evaluate(brain, mine, fresh, trial).mean(1)
founders = np.resize(mine[before.argsort()], (P, *size.grid))
dynasty = mp.evolve(brain, founders, mp.random_worlds(4, rng), trial, size.tuned, seed=seeds[0])
after = mp.evaluate(brain, dynasty.bodies[-1, :1], fresh, trial).mean()
nb.say(
    f"The best of {len(mine)} given scores {before.min():.2f}, and its best descendant {after:.2f}."
)

# %% [markdown]
# For another task, give `mp.Trial` a `loss` of your own, and pretrain again. To run that cell on your own designs, save them as `bodies`, with the axes (body, x, y, z). The rest of the chapter keeps its random ones.
#
# ```bash
# iclr26 run morphology -p dataset=bodies.npz
# ```

# %% [markdown]
# ## Exercises
#
# **1. Count the springs (five minutes).** How many springs has a solid block of $a \times b \times c$ voxels? Count the edges along each axis, and two diagonals for each face.


# %% tags=["exercise"]
def count_springs(a, b, c):
    raise NotImplementedError


@nb.checker
def check_count(answer):
    for grid in ((1, 1, 1), (2, 1, 1), (6, 5, 4)):
        assert answer(*grid) == len(mp.Lattice(grid).ends)


check_count(count_springs)


# %% tags=["solution"]
def count_springs(a, b, c):
    turns = (a, b, c), (b, c, a), (c, a, b)
    return sum(x * (y + 1) * (z + 1) + 2 * (x + 1) * y * z for x, y, z in turns)


check_count(count_springs)

# %% [markdown]
# **2. An adjoint by hand (fifteen minutes).** Leave out the constants, so that a spring's impulse is $J = (\ell - R)\, d / \ell$ for a wanted length $R$. Given $q$, the gradient of some loss with respect to $J$, return its gradient with respect to $d$, without autograd.


# %% tags=["exercise"]
def spring_adjoint(d, wanted, q):
    raise NotImplementedError


@nb.checker
def check_adjoint(answer):
    d, q = torch.tensor([0.3, -0.1, 0.2], requires_grad=True), torch.tensor([1.0, 2.0, -0.5])
    (expected,) = torch.autograd.grad((d.norm() - 0.25) * d / d.norm(), d, q)
    assert torch.allclose(answer(d.detach(), 0.25, q), expected)


check_adjoint(spring_adjoint)


# %% tags=["solution"]
def spring_adjoint(d, wanted, q):
    ratio, along = wanted / d.norm(), d / d.norm()
    return (1 - ratio) * q + ratio * (q @ along) * along  # stiff along the spring, soft across it


check_adjoint(spring_adjoint)

# %% [markdown]
# **3. Why XOR keeps a population wide (ten minutes).** Suppose that each cell is filled independently with probability $p$. Ignoring connectedness, what share is filled after some rounds of XOR, if there is no selection? What does that predict for the drift control?


# %% tags=["exercise"]
def filled_after(p, rounds):
    raise NotImplementedError


@nb.checker
def check_filled(answer):
    ancestors = np.random.default_rng(0).random((8, 100_000)) < 0.1
    assert abs(answer(0.1, 3) - np.logical_xor.reduce(ancestors).mean()) < 0.01


check_filled(filled_after)


# %% tags=["solution"]
def filled_after(p, rounds):
    return (1 - (1 - 2 * p) ** 2**rounds) / 2  # it tends to a half, where diversity is greatest


check_filled(filled_after)

# %% [markdown]
# **4. Break it (open).** The paper reports that its controller survives the loss of a quarter of its motors. Test ours, with a forward hook that sets some actions to 0. Then try to cure the baseline's collapse without pretraining, by letting its brain also practise on some random bodies in each generation. How many does it need?
