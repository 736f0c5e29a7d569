"""The three stages of training: DPT, DFT and SFT."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from iclr26lib.conventions import evaluating
from iclr26lib.errors import InputError, unknown
from iclr26lib.models.encoded import ANSWER, Encoded
from iclr26lib.models.llava import Llava, answer_loss, check_chats, loss_of
from iclr26lib.models.training import Phase, train
from iclr26lib.papers.compodistill.attention import look
from iclr26lib.papers.compodistill.losses import MIDDLE, attention_loss, band_layers, group, logit_loss
from iclr26lib.papers.compodistill.students import check_match

STAGES = ("dpt", "dft", "sft")
LESSON_GB = 2


@dataclass(frozen=True, eq=False)
class Lesson:
    """A teacher's outputs for some chats, kept so that many students can share them."""

    logits: Tensor  # (answer tokens, vocabulary)
    starts: list[int]  # each chat's first row of `logits`, and then the number of rows
    maps: Tensor  # (chats, the teacher's layers in `band`, tokens, tokens)
    band: tuple[float, float]
    chats: Encoded  # these two are kept so that a lesson for other chats, or another vocabulary, is refused
    tokens: tuple[str, ...]


def teach(teacher: Llava, chats: Encoded, band: tuple[float, float] = MIDDLE) -> Lesson:
    """Run the teacher once. This suits a small vocabulary and short chats; otherwise give `distil` the teacher."""
    layers, answers, tokens = band_layers(teacher.depth, band), chats.roles == ANSWER, chats.ids.shape[1]
    if 4 * (int(answers.sum()) * teacher.lm.config.vocab_size + len(chats) * len(layers) * tokens**2) > LESSON_GB * 1e9:
        raise InputError(f"This lesson would take over {LESSON_GB} GB. Give `distil` the teacher itself.")
    with evaluating(teacher):
        logits, maps = zip(*(look(teacher, part, layers) for part in chats.parts()), strict=True)
    square = torch.cat([pad(one, (0, tokens - one.shape[3]) * 2) for one in maps])
    return Lesson(torch.cat(logits), [0, *answers.sum(1).cumsum(0).tolist()], square, band, chats, teacher.tokens)


def _outputs(model: Llava, chats: Encoded, band: tuple[float, float], maps: bool) -> tuple[Tensor, Tensor]:
    return look(model, chats, band_layers(model.depth, band)) if maps else (model(chats), torch.zeros(0))


def distillation_loss(
    student: Llava,
    teacher: Llava | Lesson,
    chats: Encoded,
    rows: Tensor,
    vat: float = 1.0,
    variant: str = "paper",
    band: tuple[float, float] = MIDDLE,
) -> Tensor:
    """L_LM + L_KD + vat × L_ADL, on these rows."""
    batch = chats[rows]
    if isinstance(teacher, Lesson):
        starts, tokens, band = teacher.starts, batch.ids.shape[1], teacher.band
        z_t = torch.cat([teacher.logits[starts[row] : starts[row + 1]] for row in rows.tolist()])
        a_t = teacher.maps[rows, :, :tokens, :tokens]
    else:
        with evaluating(teacher):
            z_t, a_t = _outputs(teacher, batch, band, bool(vat))
    z_s, a_s = _outputs(student, batch, band, bool(vat))
    loss = answer_loss(z_s, batch) + logit_loss(z_s, z_t.to(z_s))
    return loss + vat * attention_loss(a_s, group(a_t.to(a_s), a_s.shape[1]), batch.roles, variant) if vat else loss


def distil(
    student: Llava,
    teacher: Llava | Lesson | None,
    chats: Encoded,
    stage: str,
    phase: Phase,
    *,
    vat: float = 1.0,
    variant: str = "paper",
    band: tuple[float, float] = MIDDLE,
    after_step: Callable[[int], None] = lambda step: None,
) -> Tensor:
    """Train `student` in place through one stage. Returns each step's loss.

    "dpt" trains the adapter alone, on L_LM + L_KD. "dft" trains whatever is not frozen, and adds `vat` × L_ADL.
    "sft" trains the same weights on L_LM alone, as does any stage with no teacher. A `Lesson` brings its own band.
    """
    if stage not in STAGES:
        raise unknown("stage", stage, STAGES)
    if isinstance(teacher, Llava):
        check_match(student, teacher.tokens, teacher.lm.config.vocab_size)
    elif teacher:
        check_match(student, teacher.tokens, teacher.logits.shape[1])
        if not teacher.chats.same_as(chats):
            raise InputError("This lesson was made for other chats, or other pictures")
    check_chats(student, chats)
    weights = [
        weight for weight in (student.adapter if stage == "dpt" else student).parameters() if weight.requires_grad
    ]

    def loss(rows: Tensor) -> Tensor:
        if stage == "sft" or teacher is None:
            return loss_of(student, chats[rows])
        return distillation_loss(student, teacher, chats, rows, vat * (stage == "dft"), variant, band)

    return train(student, weights, loss, len(chats), phase, after_step)
