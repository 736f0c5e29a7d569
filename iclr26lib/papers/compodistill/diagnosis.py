"""Where a model looks, whether a student looks where its teacher does, and what happens if it is made to."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from iclr26lib.conventions import evaluating
from iclr26lib.errors import InputError
from iclr26lib.models.encoded import ANSWER, IMAGE, Encoded
from iclr26lib.models.llava import Llava, grade
from iclr26lib.papers.compodistill.attention import look
from iclr26lib.papers.compodistill.losses import MIDDLE, band_layers, entries, group

MAP_ENTRIES = 2**24  # held at once


def _parts(chats: Encoded, depth: int) -> Iterator[Encoded]:
    if (chats.picture < 0).any() or not (chats.roles == ANSWER).any(1).all():
        raise InputError("Each chat needs a picture and an answer")
    return iter(chats.parts(min(4096, MAP_ENTRIES // (depth * chats.ids.shape[1]))))


def gaze(model: Llava, chats: Encoded) -> Tensor:
    """Each layer's attention to each image token, as the first answer is about to begin: (chats, layers, tokens)."""
    found = []
    with evaluating(model):
        for part in _parts(chats, model.depth):
            maps, before = look(model, part, range(model.depth))[1].cpu(), (part.roles == ANSWER).byte().argmax(1) - 1
            rows = maps[torch.arange(len(part)), :, before].mT  # (chats, tokens, layers)
            found.append(rows[part.roles == IMAGE].view(len(part), -1, model.depth).mT)
    return torch.cat(found)


def attention_similarity(student: Llava, teacher: Llava, chats: Encoded) -> Tensor:
    """The cosine between their `gaze`, for each chat and each of the student's layers.

    A student's layer is compared with the mean of the teacher's layers at the same share of the depth.
    """
    matched = torch.nn.functional.adaptive_avg_pool1d(gaze(teacher, chats).mT, student.depth).mT
    return torch.cosine_similarity(gaze(student, chats), matched, dim=2)


def _mix(first: int, target: Tensor, share: Tensor, layer: int, weights: Tensor) -> Tensor:
    mixed = weights.lerp(target[:, layer - first, None].to(weights), share.to(weights))
    return mixed / mixed.sum(3, keepdim=True)


def graded_with_teacher(
    student: Llava, teacher: Llava, chats: Encoded, share: float = 0.5, band: tuple[float, float] = MIDDLE
) -> Tensor:
    """The student's `grade` when `share` of each head's attention to the image, in the band, is the teacher's."""
    if not 0 <= share <= 1:
        raise InputError(f"share must be between 0 and 1, got {share}")
    layers, found = band_layers(student.depth, band), []
    with evaluating(student), evaluating(teacher):
        for part in _parts(chats, teacher.depth):
            target = group(look(teacher, part, band_layers(teacher.depth, band))[1], len(layers))
            edit = partial(_mix, layers[0], target, share * entries(part.roles, "paper"))
            found.append(grade(look(student, part, layers, edit)[0], part))
    return torch.cat(found)
