# ---
# jupyter:
#   iclr26:
#     basis: The authors' released code, their abstract, and a second-hand summary of the paper. We did not see the paper's body.
# ---

# %% [markdown]
# # Distilling where a model looks
#
# *[CompoDistill: Attention Distillation for Compositional Reasoning in Multimodal LLMs](https://arxiv.org/abs/2510.12184)*, by Jiwan Kim, Kibum Kim, Sangwoo Seo and Chanyoung Park, ICLR 2026.

# %% [markdown]
# A picture shows a red 7 and a blue 3. To say that there is a 7 in it, a model need only notice one somewhere. To say what colour the 7 is, it has to find the 7 and read the colour *there*. The first is **recognition**, and the second is **compositional reasoning**.
#
# The authors observed that when a large multimodal model is distilled into a small one, recognition carries over and compositional reasoning does not. Their diagnosis is that the student learns to copy the teacher's answers while looking at other parts of the image. So they teach it where to look as well, and give it the teacher's view of the image to look at.
#
# We build a teacher and its students from nothing, on scenes where we know which place holds the answer. We find which of the two ideas does the work, and when teaching attention can pay, and then run the same code on a real vision-language model.

# %% tags=["parameters"]
import os

scale = os.environ.get("ICLR26_SCALE", "book")  # smoke, book or full
seed = 0
device = "auto"
dataset = ""  # "builtin" to download no data, or your own chats in LLaVA's format
model = ""  # your own SmolVLM or LLaVA, as the teacher: a folder or a Hugging Face id

# %% tags=["setup"]
import copy
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from matplotlib.patches import Rectangle

import iclr26lib.notebook as nb
import iclr26lib.papers.compodistill as cd
from iclr26lib import InputError, stats
from iclr26lib.conventions import evaluating, progress_bar
from iclr26lib.data import grids
from iclr26lib.data.chats import Chat, open_picture, read_chats
from iclr26lib.data.image_sets import load_photos
from iclr26lib.models.llava import fit, graded, reply
from iclr26lib.models.pretrained_llava import load_llava
from iclr26lib.models.small_llava import small_encoder, small_llava
from iclr26lib.models.training import Phase

run = nb.setup(scale, seed, device, dataset=dataset, model=model)

# %%
SMOL = "HuggingFaceTB/SmolVLM-256M-Instruct"
size = run.sizes(  # (smoke, book, full)
    scenes=(60, 8000, 20_000),  # the teacher's. A student sees the first third.
    tests=(36, 840, 3000),
    teacher_steps=(2, 700, 1500),
    steps=(5, 200, 200),  # of a student's main stage
    seeds=(2, 5, 8),
    few=(2, 4, 5),  # seeds, for the side experiments
    text_rows=(True, False, True),  # one more arm, which no claim needs
    # The rest are for the pretrained model. With None, the small teacher stands in.
    model=(None, SMOL, SMOL),
    chats=(12, 16, 1500),
    real_steps=(1, 8, 200),
    real_batch=(2, 4, 16),
    dataset=("builtin", "imagenet_photos", "imagenet_photos"),
)
seeds, dataset, name = run.seeds(size.seeds), dataset or size.dataset, model or size.model
own = None if dataset in ("builtin", "imagenet_photos") else read_chats(dataset)
if own is not None and (not name or sum(chat.picture is not None for chat in own) < 12):
    raise InputError(f"{dataset} needs 12 chats with pictures, and a pretrained model to read them")
real, real_encode = load_llava(name, run.device) if name else (None, None)

# %% [markdown]
# ## A world where we know where to look
#
# Each scene has five handwritten digits on a 3 × 3 grid, each in its own colour. There are two kinds of recognition question, and two compositional ones, which bind a colour to a digit. Every question comes with a **foil**, a wrong answer, and a model is right if it finds the true answer likelier. The foil of a compositional question is a *swapped attribute*: the colour or digit of another item in the same scene. A model that knows perfectly what is in the picture, but not what goes with what, scores 50%.

# %%
KINDS = grids.RECOGNITION + grids.COMPOSITION[:2]
scenes = grids.draw_scenes(size.scenes, seed=seeds[0])
unseen = grids.draw_scenes(size.tests, test=True, seed=seeds[0] + 1)  # in other handwriting
rng = random.Random(seeds[0])
asked = [grids.question(scene, KINDS[i % 4], rng) for i, scene in enumerate(unseen)]
encode = small_encoder(scenes[:2000], size.teacher_steps, seeds[0])
truths = encode([Chat(s.picture, [(q.text, q.answer)]) for s, q in zip(unseen, asked, strict=True)])
foils = encode([Chat(s.picture, [(q.text, q.foil)]) for s, q in zip(unseen, asked, strict=True)])
composed = torch.arange(size.tests) % 4 >= 2


def right(model, grade=graded):
    """For each test question, 1 if the answer is likelier than the foil."""
    return (grade(model, truths)[:, 0] > grade(model, foils)[:, 0]).float()


# %% tags=["plot"]
def draw_scene(ax, scene, title="", cell=-1):
    ax.imshow(scene.picture.permute(1, 2, 0), extent=(0, 3, 3, 0))
    if cell >= 0:
        ax.add_patch(Rectangle((cell % 3, cell // 3), 1, 1, fill=False, color="white", lw=1.5))
    ax.set(xticks=[], yticks=[])
    ax.set_title(title, fontsize=9)


fig, axes = nb.figure(4, height=2.3)
for ax, scene, q in zip(axes, unseen, asked, strict=False):
    draw_scene(ax, scene, f"{q.text}?", q.cell)
    ax.set_xlabel(f"{q.answer}\n(foil: {q.foil})", fontsize=9)
nb.show(fig, "Six scenes of coloured digits, each with a question, its answer and its foil.")

# %% [markdown]
# The white square marks the cell that the question names. No model is ever told it.
#
# Our models have the shape of LLaVA. A frozen **vision tower** turns each cell into a vector $z$. An **adapter** $P$, a two-layer MLP, turns those into nine *image tokens*. A causal language model, here transformers' own Llama, reads them and then the question. The teacher has six layers of width 48, and we train it on questions and captions.


# %%
@nb.stage
def train_teacher():
    teacher = small_llava(6, 48, seed=seeds[0]).to(run.device)
    chats = grids.conversations(scenes, KINDS + KINDS[2:], seeds[0]) + grids.captions(scenes[::8])
    phase = Phase(size.teacher_steps, 5e-3, seed=seeds[0], progress=run.progress, muon=0.015)
    fit(teacher, encode(chats), phase)
    return teacher.state_dict()


teacher = small_llava(6, 48).to(run.device)
teacher.load_state_dict(train_teacher())
cells = torch.tensor([q.cell for q in asked])


def on_target(model):
    """For each question and layer, the share of the attention to the image that is on the named cell."""
    gaze = cd.gaze(model, truths)
    return gaze[torch.arange(len(gaze)), :, cells] / gaze.sum(2)


# %% tags=["plot"]
fig, (left, right_ax) = nb.figure(2, height=2.1)
left.barh(KINDS, right(teacher).view(-1, 4).mean(0), color=[nb.GREY] * 2 + [nb.BLUE] * 2)
left.axvline(0.5, color="black", linestyle=":")
left.set(xlabel="the teacher's accuracy", xlim=(0, 1), ylim=(3.5, -0.5))
share = on_target(teacher).view(-1, 4, teacher.depth).mean(0)[2:]
fig.colorbar(right_ax.imshow(share, cmap="Blues", vmin=0, aspect="auto"), label="on the named cell")
right_ax.set_yticks(range(2), KINDS[2:])
right_ax.set(xlabel="the teacher's layer", xticks=range(teacher.depth))
nb.show(fig, "The teacher's accuracy on each kind of question, and where each of its layers looks.")

# %% [markdown]
# The teacher can do all four. On the right is the share of its attention to the image that lands on the named cell, just before it answers. An even spread would give one ninth. Some layers put several times that on the right cell, even after we average over heads, and the first layer most of all. That is the knowledge which the method hopes to hand on.

# %% [markdown]
# ## The diagnosis
#
# A student has three layers of width 32. The paper's student begins as a pretrained language model, so ours first reads text: lists of digits and colours, with questions about what is in the list. It has never had to bind one to the other. It then trains its adapter on captions, and all of itself on questions.
#
# We teach it in the two usual ways. **Supervised fine-tuning** (SFT) lowers the cross-entropy of the true answer, $\mathcal{L}_\text{LM}$. **Knowledge distillation** (KD) adds a loss on the teacher's distribution over each answer token, $\mathcal{L}_\text{KD} = -\sum_v p^T_v \log p^S_v$. The switches `fetch` and `vat` below are the paper's two remedies, and are off for now.

# %%
questions = encode(grids.conversations(scenes[: size.scenes // 3], KINDS, seeds[0] + 1))
captions, texts = encode(grids.captions(scenes[:1000])), encode(grids.in_words(scenes[:4000]))
lesson, caption_lesson = cd.teach(teacher, questions), cd.teach(teacher, captions)  # once, for all
LESSONS = {"same": lesson, "none": None}


def blank_student(fetch, seed, backbone="llama"):
    student = small_llava(3, 32, backbone, seed).to(run.device)
    return cd.fetch_adapter(student, teacher, seed) if fetch else student


@nb.stage
def language_model(backbone):
    """Like the paper's Qwen, one pretrained language model serves every student."""
    reader = small_llava(3, 32, backbone, seeds[0]).to(run.device)
    fit(reader, texts, Phase(size.teacher_steps // 2, 5e-3, seed=seeds[0], muon=0.015))
    return reader.lm.state_dict()


readers = {backbone: language_model(backbone) for backbone in ("llama", "gpt_neox")}


# %%
@nb.stage
def study(fetch, kind, vat, seed, backbone="llama", variant="paper"):
    student, curve = blank_student(fetch, seed, backbone), []
    student.lm.load_state_dict(readers[backbone])

    def watch(step):
        if step in CHECKS:
            curve.append(right(student)[composed].mean().item())

    taught, options = kind != "none", {"vat": vat, "variant": variant, "after_step": watch}
    first, second = Phase(size.steps * 2 // 5, 2e-2, 16, seed), Phase(size.steps, 8e-3, 32, seed)
    cd.distil(student, caption_lesson if taught else None, captions, "dpt", first)
    cd.distil(student, LESSONS[kind], questions, "dft", second, **options)
    cd.distil(student, None, questions, "sft", Phase(size.steps // 5, 1e-3, 16, seed))
    correct, alike = right(student), cd.attention_similarity(student, teacher, truths)
    row = {"recognition": correct[~composed], "composition": correct[composed]}
    row |= {"during DFT": torch.tensor(curve), "on target": on_target(student)[composed]}
    row |= {"similarity": alike[composed, 1], "similarity, recognition": alike[~composed, 1]}
    row = {key: values.mean().item() for key, values in row.items()}
    row |= {"curve": curve, "correct": correct, "alike": alike}
    return row | {"weights": student.state_dict()}


CHECKS = range(size.steps // 5, size.steps + 1, size.steps // 5)
PLAIN = {"SFT": (False, "none", 0), "KD": (False, "same", 0)}
cases = progress_bar([(arm, s) for arm in PLAIN for s in seeds], "Students", run.progress)
results = {(arm, s): study(*PLAIN[arm], s) for arm, s in cases}


def across(key, arm, some=seeds):
    return np.array([np.asarray(results[arm, s][key]) for s in some])


def lead(key, arm, other, some=seeds):
    return stats.t_interval(across(key, arm, some) - across(key, other, some))


# %% [markdown]
# For each test question we take the cosine between the student's and the teacher's attention to the image, just before the answer. Does a student that was taught only the teacher's answers come to look where the teacher does?

# %% tags=["plot"]
COLOURS = {"SFT": "black", "KD": nb.BLUE, "KD + VAT": nb.SKY, "KD + TAF": nb.GREEN}
COLOURS |= {"CompoDistill": nb.METHOD, "control": nb.GREY}


def draw_similarity(arms):
    fig, axes = nb.figure(2, height=2.6, sharey=True)
    for ax, chosen, title in zip(
        axes, (~composed, composed), ("recognition", "composition"), strict=True
    ):
        for arm in arms:
            cosines = across("alike", arm)[:, chosen].mean((0, 1))
            ax.plot(cosines, "o-", color=COLOURS[arm], label=arm, markersize=4)
        ax.axvspan(0.7, 1.3, color=nb.ORANGE, alpha=0.1, linewidth=0)
        ax.set(title=title, xlabel="the student's layer", xticks=range(3))
    axes[0].set(ylabel="cosine with the teacher", ylim=(None, 1))
    fig.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    nb.show(
        fig, "Each student's attention similarity with the teacher, by layer and kind of question."
    )


draw_similarity(PLAIN)

# %% tags=["report"]
nb.say(
    f"The KD students score {across('recognition', 'KD').mean():.0%} on recognition, "
    f"and {across('composition', 'KD').mean():.0%} on composition."
)
gains = [
    across(key, "KD") - across(key, "SFT") for key in ("similarity, recognition", "similarity")
]
nb.claim(
    "kd-aligns-only-recognition",
    "Distilling logits aligns attention more on recognition than on compositional questions.",
    stats.t_interval(gains[0] - gains[1]),
    metric="the difference between its two gains in cosine over SFT",
    assumes="unclear",
    above=0,
    spec=".3f",
)

# %% [markdown]
# The symptom is like the paper's: some recognition carries over, and composition stays near chance. And copying the teacher's answers leaves a student's attention about as far from the teacher's as plain training does, even in the shaded middle layer, which the paper thinks matters most. The paper also finds that KD aligns attention on recognition questions alone. We do not see that contrast.

# %% [markdown]
# ## Where a real model looks
#
# The same measurement works on a large model. `load_llava` takes a pretrained model apart into the same three pieces. Below, SmolVLM is shown two photographs side by side, and asked about one side and then the other. The maps are its attention in the middle layers as it begins to answer. A few image tokens soak up attention whatever is asked, so the last panel compares the two.


# %%
@nb.stage
def look_at(picture, prompts):
    one, reader = (real, real_encode) if real else (teacher, encode)
    chats = reader(
        [Chat(picture, [(prompt, "yes")]) for prompt in prompts]
    )  # the answer is not read
    said = reply(one, chats, 12 if real else 1)
    return cd.gaze(one, chats), [reader.read(ids) for ids in said]


photos = load_photos("builtin" if own else dataset, 224, 2)
picture = torch.cat(list(photos.images), 2) if real else unseen[0].picture
prompts = [f"Name the thing in the {side} photo." for side in ("left", "right")]
prompts = prompts if real else [f"colour of {item.digit}" for item in unseen[0].items[:2]]
gazes, said = look_at(picture, prompts)

# %% tags=["plot"]
maps = gazes[:, cd.band_layers(gazes.shape[1])].mean(1)
maps = (maps / maps.sum(1, keepdim=True)).unflatten(1, (-1, round(maps.shape[1] ** 0.5)))
fig, axes = nb.figure(2, 2, height=3.7)
image, gap = open_picture(picture), (maps[0] / maps[1]).log2()
panels = [
    *((one, "viridis", 0, min(maps.max(), 3 * maps.mean())) for one in maps),
    (gap, "RdBu", -gap.abs().max(), gap.abs().max()),
]
titles = ["the picture", *prompts, "log₂ of the first share over the second"]
for ax, panel, title in zip(axes.flat, [None, *panels], titles, strict=True):
    ax.imshow(image if panel is None else image.convert("L").convert("RGB"))
    if panel is not None:
        overlay = ax.imshow(
            panel[0], panel[1], vmin=panel[2], vmax=panel[3], alpha=0.7, extent=(0, *image.size, 0)
        )
        fig.colorbar(overlay, shrink=0.7, extend="max" if panel[2] == 0 else "neither")
    ax.set(xticks=[], yticks=[])
    ax.set_title(title, fontsize=9)
nb.show(fig, "Two photographs, and a model's attention to them under two questions.", photo=True)
nb.say(f"{name or 'The small teacher'} says “{said[0]}” and “{said[1]}”")
if real:
    nb.say("Photographs: " + "; ".join(photos.credits) + ".")

# %% [markdown]
# In that comparison the beetle lights up: asked about the left photograph, the model gives it up to three times the attention. So a real model's attention does follow the question, and a student could learn from it. But the raw maps are ruled by a few tokens at the edges, called *attention sinks*.

# %% [markdown]
# ## Visual attention alignment
#
# Write $A_l$ for layer $l$'s attention after the softmax, averaged over its heads, so that the two models need not have equally many. Row $i$ says where token $i$ looks. The method uses the middle of each network, from 30% to 70% of its depth. That gives $k$ layers in the student and $m \ge k$ in the teacher. **Group matching** pairs the student's $j$-th with the mean of a sliding window of $n = m - k + 1$ of the teacher's, so that none of them is wasted:
#
# $$\bar A^T_j = \frac{1}{n} \sum_{i=0}^{n-1} A^T_{j+i}.$$
#
# Keep only the columns of the image tokens, and call the result $\tilde A$. **Visual attention alignment** (VAT) adds an *attention distillation loss*,
#
# $$\mathcal{L}_\text{ADL} = 1 - \frac{1}{k} \sum_{j=1}^{k} \cos\big(\tilde A^S_j,\ \tilde{\bar A}^T_j\big).$$
#
# A cosine ignores scale, so the student is free to attend to the image more or less overall, but must spread that attention as the teacher does.

# %%
nb.show_source(cd.group, cd.entries, cd.similarity, cd.attention_loss)

# %% [markdown]
# There are three variants in that code, because the paper's formula and the released code differ, and we add one that reads only the text's rows. Which entries of the matrix does each one read, and can it tell what was asked? Change the question, and watch the bright entries.


# %% tags=["plot"]
def draw_entries(variant, item):
    text = f"colour of {unseen[0].items[item].digit}"
    chat = encode([Chat(unseen[0].picture, [(text, "")])])
    with evaluating(teacher):
        maps = cd.group(cd.look(teacher, chat, cd.band_layers(teacher.depth))[1], 1)[0, 0].cpu()
    used, labels = cd.entries(chat.roles, variant)[0, 0], ["start", *"abcdefghi", *text.split()]
    if variant == "code":  # it also drops the sinks
        used &= (maps > 0) & (maps <= maps[used].mean() + maps[used].std())
    fig, (left, right) = nb.figure(2, height=3.3, width_ratios=(1, 2))
    cell = unseen[0].items[item].cell
    draw_scene(left, unseen[0], f"{text}? (cell {labels[1 + cell]})", cell)
    right.imshow(maps, cmap="Greys", vmin=0, vmax=1.5, aspect="auto")
    image = right.imshow(
        maps.where(used, torch.nan), cmap="viridis", vmin=0, vmax=0.5, aspect="auto"
    )
    fig.colorbar(image, label="attention that the loss reads", extend="max")
    right.set_xticks(range(13), labels, rotation=90, fontsize=8)
    right.set_yticks(range(13), labels, fontsize=8)
    right.set(xlabel="token looked at", ylabel="token that looks")
    return fig


VARIANTS = {"the paper's": "paper", "the released code's": "code", "text rows only (ours)": "text"}
nb.explore(
    draw_entries,
    "The teacher's attention matrix, with the entries that one variant of the loss reads in colour.",
    variant=nb.choice("Variant", VARIANTS),
    item=nb.choice(
        "Ask about", {f"the {item.digit}": i for i, item in enumerate(unseen[0].items[:3])}
    ),
)

# %% [markdown]
# The paper's form reads every row, and the last row moves with the question. The released code reads only the block in which image tokens look at each other, after dropping its largest entries as sinks. The image comes first and the model is causal, so **that block is the same whatever is asked**. It cannot directly teach a student to look at what a question names. We use the paper's form unless we say otherwise.

# %% [markdown]
# ## The teacher's adapter, and three stages
#
# Copying where the teacher looks helps only if the student sees something similar there. With **teacher adapter fetch** (TAF), the student drops its own adapter. It takes a frozen copy of the teacher's, $P^T$, and learns one linear layer $P^S$ to change the width, so that its image tokens are $P^S(P^T(z))$.
#
# Here is the whole recipe, in its three stages.
#
# | Stage | Data | Loss | What learns |
# |---|---|---|---|
# | DPT, distilled pretraining | captions | LM + KD | the adapter |
# | DFT, distilled fine-tuning | questions | LM + KD + ADL | the adapter and the language model |
# | SFT, supervised fine-tuning | questions | LM | the same |

# %%
nb.show_source(cd.fetch_adapter, cd.distillation_loss)

# %% [markdown]
# ## Six students
#
# We add four arms to SFT and KD. Each goes through all three stages, with equally many steps on the same batches. Every adapter gets its DPT, so TAF is not being compared with a random one.
#
# The last arm is a control. It has both parts of the method, but the teacher's maps are for the same question about *another picture*. If the loss helps only as a regulariser, that should work just as well.

# %%
LESSONS["other"] = replace(lesson, maps=cd.teach(teacher, questions.with_other_pictures()).maps)
LESSONS["all"] = cd.teach(teacher, questions, band=(0, 1))
ARMS = {  # whether it fetches the adapter, its lesson, and the weight of the attention loss
    **PLAIN,
    "KD + VAT": (False, "same", 1),
    "KD + TAF": (True, "same", 0),
    "CompoDistill": (True, "same", 1),
    "control": (True, "other", 1),
}
cases = [(arm, s) for arm in ARMS if arm not in PLAIN for s in seeds]
results |= {
    (arm, s): study(*ARMS[arm], s) for arm, s in progress_bar(cases, "Students", run.progress)
}

# %% tags=["plot"]
draw_similarity(ARMS)

# %% tags=["report"]
nb.claim(
    "vat-aligns",
    "VAT aligns the attention that distilling logits leaves apart.",
    lead("similarity", "KD + VAT", "KD"),
    metric="the rise in cosine on compositional questions, in the middle layer,",
    above=0,
    spec=".2f",
    assumes="holds",
)

# %% [markdown]
# The shaded layer is the one that VAT trains, and there it closes about half of the gap. But the control closes it just as well, with maps for the wrong picture! Two positive vectors always have a fair cosine, and much of what VAT teaches here is simply to spread attention as evenly as the teacher does. Similar attention has to show its worth in the answers. Below, *during DFT* is the mean of the curve, which says how soon a student learned. *On target* is its attention on the named cell, averaged over its layers.

# %% tags=["plot"]
fig, (left, right_ax) = nb.figure(2, height=3.2, width_ratios=(3, 2))
for i, (arm, colour) in enumerate(COLOURS.items()):
    curves = across("curve", arm)
    left.plot(
        CHECKS,
        curves.mean(0),
        "o-",
        color=colour,
        label=arm,
        markersize=3,
    )
    right_ax.plot(across("composition", arm), [i] * len(seeds), "o", color=colour, alpha=0.6)
left.set(xlabel="step of DFT", ylabel="compositional accuracy", ylim=(0.45, 1))
right_ax.set(xlabel="at the end, seed by seed", xlim=(0.45, 1), ylim=(5.5, -0.5))
right_ax.set_yticks(range(6), ARMS)
fig.legend(*left.get_legend_handles_labels(), loc="outside upper center", ncols=6, columnspacing=1)
nb.show(
    fig, "Compositional accuracy of the six students during training, and each seed's final score."
)
columns = ("recognition", "composition", "during DFT", "on target")
summary = {arm: {key: stats.t_interval(across(key, arm)) for key in columns} for arm in ARMS}
nb.table(pd.DataFrame(summary).T.rename_axis("Student"), ".2f")

# %% tags=["report"]
CLAIMS = {  # each is one arm's lead over another, beside the paper's two scores
    "beats-kd": ("CompoDistill beats distilling logits.", "CompoDistill", "KD", 66.7, 62.9),
    "taf-helps": ("TAF helps by itself.", "KD + TAF", "KD", 63.8, 62.9),
    "vat-alone": ("VAT helps by itself.", "KD + VAT", "KD", 65.0, 62.9),
    "vat-adds": ("VAT adds to TAF.", "CompoDistill", "KD + TAF", 66.7, 63.8),
}
for key, (text, arm, other, high, low) in CLAIMS.items():
    nb.claim(
        key,
        text,
        lead("composition", arm, other),
        metric=f"the lead of {arm} over {other} in final compositional accuracy",
        above=0,
        spec=".1%",
        paper=nb.Reported(f"{high} against {low}", "its ablation, on four benchmarks", False),
        assumes={"vat-alone": "unclear", "vat-adds": "reversed"}.get(key, "holds"),
    )
nb.claim(
    "keeps-recognition",
    "It costs no recognition, to within two points, about our test's sampling error.",
    lead("recognition", "CompoDistill", "KD"),
    metric="its lead over KD in recognition",
    above=-0.02,
    spec=".1%",
)

# %% [markdown]
# The method wins by a wide margin, but look at which half of it does the work. Students with an adapter of their own are mostly still near chance, and distilling logits hardly helps them: with one-token answers, a good teacher's distribution says little more than the label. The teacher's adapter changes everything, since it already lays out a cell's digit and colour in a way that attention can use. On top of that, VAT adds nothing, and even costs a point. The table suggests why. A student with TAF finds the named cell by itself, and being made to imitate its teacher's more diffuse middle layers pulls it *off* target. Without TAF, VAT looks helpful, but five seeds cannot settle it.
#
# Here are the students themselves, from the first seed. Each map is the attention of the middle layers to the nine cells, just before the answer. Find a question that the KD student gets wrong. Where was it looking?


# %% tags=["plot"]
students = {}
for arm in ("KD", "KD + TAF", "CompoDistill"):
    students[arm] = blank_student(ARMS[arm][0], seeds[0])
    students[arm].load_state_dict(results[arm, seeds[0]]["weights"])


def draw_gazes(kind, case):
    i = 4 * (case - 1) + KINDS.index(kind)
    fig, axes = nb.figure(5, height=2.1)
    draw_scene(axes[0], unseen[i], f"{asked[i].text}?", cells[i])
    axes[0].set_xlabel(f"truth: {asked[i].answer}")
    for ax, (arm, one) in zip(axes[1:], ({"teacher": teacher} | students).items(), strict=True):
        gaze = cd.gaze(one, truths[[i]])[0, cd.band_layers(one.depth)].mean(0)
        draw_scene(ax, unseen[i], arm, cells[i])
        image = ax.imshow((gaze / gaze.sum()).view(3, 3), vmin=0, vmax=0.4, extent=(0, 3, 3, 0))
        said = encode.read(reply(one, truths[[i]], 1)[0])
        ax.set_xlabel(f"says {said}" + " (wrong)" * (said != asked[i].answer))
    fig.colorbar(image, ax=axes, shrink=0.6, extend="max", label="share")
    return fig


nb.explore(
    draw_gazes,
    "A scene, and the attention of the teacher and three students to its cells, with their answers.",
    kind=nb.choice("Question", KINDS[2:]),
    case=nb.slider("Scene", range(1, 6)),
)

# %% [markdown]
# ## When does it pay?
#
# The curves above start flat and then climb: a skill arrives after a plateau. That has a cause. Until a head looks at the right cell, the layers above it have nothing to learn from. And until they can use what is in that cell, the head has no reason to look there. The loss on the answers must break both halves of that deadlock at once. A loss on attention breaks one half directly.
#
# If that is the mechanism, VAT can matter only to a student that is stuck, and ours are stuck only without TAF. It must also reach the lookup. Our teacher does most of its looking in its first layer, outside the middle band, and at weight 1 the loss is small beside the others. So we take the stuck students, and turn up the weight and widen the band. The strongest setting gets its own control. We also repeat the main comparison with a student of another architecture, GPT-NeoX.

# %%
few = seeds[: size.few]
other = cd.teach(teacher, questions.with_other_pictures(), band=(0, 1))
LESSONS["all, other"] = replace(LESSONS["all"], maps=other.maps)
STRONG, STRONG_CONTROL = "weight 10, every layer", "the same, from another picture"
EXTRAS = {
    "the released code's variant": {"variant": "code"},
    "weight 10": {"vat": 10},
    STRONG: {"vat": 10, "kind": "all"},
    STRONG_CONTROL: {"vat": 10, "kind": "all, other"},
    **({"weight 10, text rows": {"vat": 10, "variant": "text"}} if size.text_rows else {}),
    "GPT-NeoX: KD": {"vat": 0, "backbone": "gpt_neox"},
    "GPT-NeoX: CompoDistill": {"fetch": True, "backbone": "gpt_neox"},
}
for arm, s in progress_bar([(arm, s) for arm in EXTRAS for s in few], "Variations", run.progress):
    results[arm, s] = study(**{"fetch": False, "kind": "same", "vat": 1, "seed": s} | EXTRAS[arm])

# %% tags=["plot"]
shown = {"no VAT": "KD", "weight 1, as in the paper": "KD + VAT"} | {arm: arm for arm in EXTRAS}
tints = {"KD": nb.BLUE, "GPT-NeoX: KD": nb.BLUE, "GPT-NeoX: CompoDistill": nb.METHOD}
tints[STRONG_CONTROL] = nb.GREY
fig, axes = nb.figure(2, height=3.2, sharey=True)
for ax, key in zip(axes, ("composition", "on target"), strict=True):
    for i, arm in enumerate(shown.values()):
        ax.plot(across(key, arm, few), [i] * len(few), "o", color=tints.get(arm, nb.SKY), alpha=0.7)
    ax.axhline(len(shown) - 2.5, color=nb.GREY, linewidth=0.6)
axes[0].set(xlabel="compositional accuracy", xlim=(0.45, 1), ylim=(len(shown) - 0.5, -0.5))
axes[1].set(xlabel="attention on the named cell")
axes[0].set_yticks(range(len(shown)), shown)
nb.show(fig, "Accuracy and attention, seed by seed, with other forms of the attention loss.")

# %% tags=["report"]
REGIME = {
    "frees-the-stuck": ("A strong loss on every layer helps a stuck student.", STRONG, "KD"),
    "needs-the-picture": ("It needs the maps of this very picture.", STRONG, STRONG_CONTROL),
    "second-backbone": (
        "CompoDistill beats KD on another backbone.",
        "GPT-NeoX: CompoDistill",
        "GPT-NeoX: KD",
    ),
}
for key, (text, arm, other) in REGIME.items():
    nb.claim(
        key,
        text,
        lead("composition", arm, other, few),
        metric=f"the lead of “{arm}” over “{other}”",
        above=0,
        spec=".1%",
        origin="paper" if key == "second-backbone" else "ours",
        assumes="unclear" if key == "second-backbone" else "holds",
    )
nb.say(
    f"The control's own lead over no VAT is {lead('composition', STRONG_CONTROL, 'KD', few):.1%}."
)

# %% [markdown]
# Here is the paper's mechanism at work. Accuracy climbs with the weight, and again when the loss reaches the layer that does the looking, and attention on the named cell climbs with it. The same loss with maps of another picture leaves the students at chance, so it is no mere regulariser. The released code's variant, which cannot see the question, does no better than no VAT. GPT-NeoX mostly gets off the plateau by itself, and so has far less to gain. The practical lesson is to measure first. Find out whether your student fails to look, and in which layers your teacher does.

# %% [markdown]
# ## Can attention be lent at test time?
#
# The paper gives two more pieces of evidence for its diagnosis, both on a student that was trained without VAT. Its accuracy is higher on the examples where its attention is more like the teacher's. And mixing the teacher's attention into its own, with no training, helps a little. We try both on the KD students.


# %%
@nb.stage
def lent(weights, share):
    student = blank_student(False, 0)
    student.load_state_dict(weights)
    mixed = right(student, lambda one, chats: cd.graded_with_teacher(one, teacher, chats, share))
    return mixed[composed].mean().item()


SHARES = [0, 0.25, 0.5, 0.75, 1]
mixing = np.array([[lent(results["KD", s]["weights"], share) for share in SHARES] for s in seeds])
by_third = []
for s in seeds:  # thirds within each kind of question, since the kinds differ in both measures
    alike, correct = (
        results["KD", s]["alike"][:, 1].view(-1, 4),
        results["KD", s]["correct"].view(-1, 4),
    )
    by_third.append(correct.gather(0, alike.argsort(0))[:, 2:].reshape(3, -1).mean(1).numpy())
by_third = np.array(by_third)

# %% tags=["plot"]
fig, axes = nb.figure(2, height=2.6, sharey=True)
for ax, x, y in zip(
    axes, (["lowest", "middle", "highest"], SHARES), (by_third, mixing), strict=True
):
    ax.plot(x, y.T, color=nb.BLUE, alpha=0.3, linewidth=1)
    ax.plot(x, y.mean(0), "o-", color=nb.BLUE)
axes[0].set(
    xlabel="third of the questions, by attention similarity", ylabel="compositional accuracy"
)
axes[1].set(xlabel="the teacher's share of the attention", xticks=SHARES)
nb.show(
    fig,
    "The KD students' accuracy against attention similarity, and with the teacher's attention mixed in.",
)

# %% tags=["report"]
nb.claim(
    "similar-is-right",
    "A student is right more often where it looks as its teacher does.",
    stats.t_interval(by_third[:, 2] - by_third[:, 0]),
    metric="the gap between the highest and the lowest third",
    assumes="unclear",
    above=0,
    spec=".1%",
)
nb.claim(
    "mixing-helps",
    "Averaging its attention with the teacher's at test time helps.",
    stats.t_interval(mixing[:, 2] - mixing[:, 0]),
    metric="the gain from an even mixture",
    assumes="unclear",
    above=0,
    spec=".1%",
)

# %% [markdown]
# Neither shows clearly. Most of these students are near chance, so there is little accuracy for similarity to predict. Lent attention lifts the weak ones a little and harms the one that had learned to look for itself, whose later layers were trained on its own maps and not on the teacher's.

# %% [markdown]
# ## Distilling a real model
#
# Now we return to SmolVLM, as a teacher. The student keeps every third layer of the teacher's language model, which at first leaves it unable to write a word. It fetches the teacher's adapter, gets a LoRA (a small set of extra weights that are the only ones in it to be trained), and goes through the three stages, once with VAT and once without.


# %%
@nb.stage
def distil_real(chats):
    big, reader = (real, real_encode) if real else (teacher, encode)
    encoded, held = reader(chats), len(chats) // 4
    test, train = encoded[:held], encoded[held:]
    start = cd.add_lora(cd.fetch_adapter(cd.thinned(big, 3 if real else 2), big), rank=16)
    torch.nn.init.eye_(start.adapter[1].weight)  # the widths agree, so P_S can start as no change
    torch.nn.init.zeros_(start.adapter[1].bias)
    phase = Phase(size.real_steps, 1e-3, size.real_batch, seeds[0], run.progress)
    brief = replace(phase, steps=max(1, phase.steps // 4), lr=2e-4)

    def measure(one):
        alike = cd.attention_similarity(one, big, test)[:, cd.band_layers(one.depth)]
        return {
            "loss of a chat's answers": -graded(one, test)[:, 0].mean().item(),
            "similarity": alike.mean().item(),
        }

    found = {"the teacher": measure(big), "thinned, untrained": measure(start)}
    cd.distil(start, big, train, "dpt", brief)
    for arm, vat in {"KD + TAF": 0, "CompoDistill": 1}.items():
        cd.distil(student := copy.deepcopy(start), big, train, "dft", phase, vat=vat)
        cd.distil(student, None, train, "sft", brief)
        found[arm] = measure(student)
    return found


chats = [chat for chat in own or () if chat.picture is not None]
chats = rng.sample(chats, min(len(chats), size.chats)) or grids.conversations(
    scenes[: size.chats], KINDS[2:4]
)
nb.table(pd.DataFrame(distil_real(chats)).T.rename_axis("On held-out chats"), ".2f")
nb.say(
    f"That is {size.real_steps} steps of DFT, on {len(chats)} chats about {dataset if own else 'our scenes'}."
)

# %% [markdown]
# So few steps show only that the machinery works on a real model, and we claim nothing from them. The teacher has never seen our terse questions, so a student can soon match its loss by learning their format.
#
# Asking transformers for attention makes every layer build its whole map, for every head, and hand them all back. `look` instead builds maps in the chosen layers only, and averages the heads at once. The other layers keep their fused attention, and the output layer runs only at the answers.

# %% [markdown]
# ## The verdicts

# %% tags=["report"]
nb.not_tested(
    "keeps-vqa",
    "At 2B parameters, it improves compositional benchmarks and keeps the best distilled students' scores on ordinary visual questions (VQA).",
    "It needs a 4B teacher and 1.2 million training examples.",
    paper=nb.Reported(
        "66.7 against 61.5, with VQA at 61.9 against 61.6",
        "against LLaVA-KD, an earlier method",
        False,
    ),
)
nb.scorecard()

# %% [markdown]
# ## What differs from the paper
#
# The stages, the adapter and the `code` variant follow the authors' repository. The `paper` variant follows a summary's formula, which does not say how a matrix becomes a vector. We flatten it for each example, and leave out the padding.
#
# - **The models are tiny, and the students are short of training.** On other seeds we tried 300 to 900 steps, weights from 1 to 20, and two more kinds of question, about rows and about what is above what. Our teacher learned those only on some seeds, so we left them out. We moved the variations to the students without TAF after seeing the main result. Every arm has the same learning rates, which we did not tune for any of them. Whether a 2B student on natural images is stuck in the same way is a question that our scenes cannot answer.
# - **All of a small student's weights learn,** where the paper trains a LoRA. Its middle band is one layer, matched with two of the teacher's. The real model's student has a LoRA and four windows.
# - **One teacher and one pretrained language model serve every seed,** so the intervals cover only the luck of the adapters and the batches. On the second backbone only the student changes. The teacher and the text pretraining use the Muon optimiser to save time, and the three stages use Adam, with a warm-up of 10% for the authors' 3%.
# - **We distil the logits that predict each answer token.** As we read the released code, its mask is one place late, so that a one-token answer would get no KD. It also fixes the image's position, where we use each example's own, and its layers, at about 33% to 58% of the depth.
# - **The paper also tries other distances and other ways to match layers,** with gaps of about a point. We do not.
# - **The `full` scale has not been run.**

# %% [markdown]
# ## Use it on your own models
#
# The diagnosis needs no training. Give it any two models that read the same image features.

# %%
similarity = cd.attention_similarity(students["KD"], teacher, truths)  # (chats, layers)
nb.say(f"By layer, the mean cosine is {similarity.mean(0).numpy().round(2)}.")

# %% [markdown]
# For a pretrained pair, `teacher, encode = load_llava(name)` gives the teacher and its encoder, and `distil_real` above is the whole recipe. To run that section on your own model and data, save your chats in LLaVA's JSON format. The experiments on digits stay as they are.
#
# ```bash
# iclr26 run compodistill --scale full -p model=HuggingFaceTB/SmolVLM-256M-Instruct -p dataset=chats.json
# ```

# %% [markdown]
# ## Exercises
#
# **1. Windows by a running sum (five minutes).** Group matching adds most layers up several times. Get all $k$ windows from one cumulative sum over the teacher's layers, for maps of shape (chats, layers, tokens, tokens).


# %% tags=["exercise"]
def windows(maps, k):
    raise NotImplementedError


@nb.checker
def check_windows(answer):
    maps = torch.rand(2, 11, 3, 3)
    for k in (1, 7, 11):
        assert torch.allclose(answer(maps, k), cd.group(maps, k), atol=1e-5)


check_windows(windows)


# %% tags=["solution"]
def windows(maps, k):
    n, total = maps.shape[1] - k + 1, torch.cat([0 * maps[:, :1], maps.cumsum(1)], 1)
    return (total[:, n:] - total[:, :-n]) / n


check_windows(windows)

# %% [markdown]
# **2. The cosine of not looking (ten minutes).** A teacher puts the share $p$ of its attention on one of $n$ cells, and spreads the rest evenly. A student spreads all of its own evenly. What is their cosine? Work it out for $p = 0.4$ and $n = 9$, and compare it with the figure above.


# %% tags=["exercise"]
def idle_cosine(p, n):
    raise NotImplementedError


@nb.checker
def check_idle_cosine(answer):
    for p, n in ((0.4, 9), (1.0, 729)):
        focused = torch.tensor([p] + [(1 - p) / (n - 1)] * (n - 1))
        assert abs(answer(p, n) - torch.cosine_similarity(focused, torch.ones(n), dim=0)) < 1e-5


check_idle_cosine(idle_cosine)


# %% tags=["solution"]
def idle_cosine(p, n):
    return (n * (p**2 + (1 - p) ** 2 / (n - 1))) ** -0.5


check_idle_cosine(idle_cosine)

# %% [markdown]
# **3. Who gets the loss? (ten minutes).** In a flattened cosine, a row counts in proportion to its squared length. Return the share of the teacher's squared entries, among those that the paper's variant reads, that lie in rows of text. The rest of the loss is spent on rows that cannot see the question.


# %% tags=["exercise"]
def text_share(maps, roles):
    raise NotImplementedError


@nb.checker
def check_text_share(answer):
    maps, roles = lesson.maps[:1, :1].cpu(), questions.roles[:1]
    only_text = maps * cd.entries(roles, "text")
    assert abs(answer(maps, roles) - cd.similarity(only_text, maps, roles) ** 2) < 1e-4


check_text_share(text_share)


# %% tags=["solution"]
def text_share(maps, roles):
    text, read = ((maps**2 * cd.entries(roles, variant)).sum() for variant in ("text", "paper"))
    return text / read


check_text_share(text_share)

# %% [markdown]
# **4. Do we need a teacher? (open).** We know which cell each question names. Make a `Lesson` whose maps simply point at it, and compare that with the teacher's. Then swap the cosine for a KL divergence or a squared error, as the paper does. Which matters more, the target or the distance? `grids.COMPOSITION` has two harder kinds of question to try it on.
