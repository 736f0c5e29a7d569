"""The last stage: a student learns from augmented views of the distilled images, labelled afresh by a teacher."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div, mse_loss

from iclr26lib.conventions import evaluating, generator, progress_bar, seeded
from iclr26lib.data.images import ImageSet
from iclr26lib.errors import InputError
from iclr26lib.models.augment import crop, cutmix, random_boxes, shuffle_strips
from iclr26lib.models.classifying import batch_size_for, logits_of, predict, to_model
from iclr26lib.papers.rd3.protocol import Protocol

Teachers = nn.Module | Sequence[nn.Module]


def teacher_list(teachers: Teachers, data: ImageSet) -> list[nn.Module]:
    """One or several teachers as a list, each checked to have the classes of `data`."""
    found = [teachers] if isinstance(teachers, nn.Module) and not isinstance(teachers, nn.ModuleList) else [*teachers]
    if len(data.labels.unique()) < 2:
        raise InputError("The images are all of a single class, and distillation needs at least two")
    if len({next(teacher.parameters(), data.images).device for teacher in found}) > 1:
        raise InputError("The teachers must be on one device")
    if (counts := {predict(teacher, data.images[:1]).shape[1] for teacher in found}) != {len(data.classes)}:
        raise InputError(f"The images have {len(data.classes)} classes, but the teachers have {sorted(counts)}")
    return found


@dataclass(frozen=True, eq=False)
class Batch:
    """What a student sees in one step."""

    epoch: int
    images: Tensor
    labels: Tensor  # (B,) of the images before CutMix
    targets: Tensor  # (B, classes): the teacher's logits or, for hard labels, each class's share of the pixels


def views(data: ImageSet, teachers: Sequence[nn.Module], protocol: Protocol, seed: int = 0) -> Iterator[Batch]:
    """Every batch of training, in order. The teachers must be in evaluation mode.

    An epoch is only a few small batches, so many epochs are augmented and labelled at once.
    """
    n, rng, size = len(data), generator(seed), protocol.batch_size
    asked, batches = teachers if protocol.hybrid else teachers[:1], math.ceil(n / size)
    room = batch_size_for(data.images)
    for first in range(0, protocol.epochs, together := max(1, 2 * room // n)):
        count = min(together, protocol.epochs - first)
        order = torch.rand(count, n, generator=rng).argsort(1).flatten()
        numbers = (torch.arange(count)[:, None] * batches + torch.arange(n) // size).flatten()  # each row's batch
        step = count * n if n <= 2 * room else max(1, 2 * room // size) * size  # a large set goes in whole batches
        for rows, number in zip(order.split(step), numbers.split(step), strict=True):
            with torch.no_grad():
                rows = rows.to(data.images.device)
                x, y = data.images.index_select(0, rows), data.labels[rows]
                x = shuffle_strips(x, protocol.strips, rng) if protocol.strips > 1 else x
                x = crop(x, random_boxes(len(x), protocol.smallest_crop, rng))
                targets = nn.functional.one_hot(y, len(data.classes)).to(x)
                if protocol.cutmix:
                    x, partners, share = cutmix(x, number - number[0], rng)
                    targets = targets.lerp(targets[partners], share[:, None].to(x))
                if protocol.loss != "hard":
                    each = [
                        torch.cat([logits_of(teacher, to_model(part, teacher)) for part in x.split(room)])
                        for teacher in asked
                    ]
                    targets = torch.stack(each).mean(0).to(x)
            ids, sizes = (values.tolist() for values in number.unique_consecutive(return_counts=True))
            for i, *parts in zip(ids, x.split(sizes), y.split(sizes), targets.split(sizes), strict=True):
                yield Batch(first + i // batches, *parts)


def student_loss(logits: Tensor, targets: Tensor, labels: Tensor, protocol: Protocol) -> Tensor:
    """The loss of a student's `logits` (B, classes), given the teacher's as `targets`."""
    if protocol.loss == "kl":  # KL(teacher || student), both softened by the temperature
        student, teacher = ((z / protocol.temperature).log_softmax(1) for z in (logits, targets))
        return kl_div(student, teacher, reduction="batchmean", log_target=True)
    if protocol.loss == "mse-gt":
        return mse_loss(logits, targets) + protocol.gamma * cross_entropy(logits, labels)
    return cross_entropy(logits, targets)  # no teacher: the targets are the true classes


def train_student(
    student: nn.Module,
    data: ImageSet,
    teachers: Teachers,
    protocol: Protocol,
    *,
    seed: int = 0,
    progress: bool = False,
) -> None:
    """Train `student` in place on a distilled set. It ends in evaluation mode, and the teachers are unchanged."""
    data = ImageSet(to_model(data.images, student), data.labels, data.classes)
    asked = teacher_list(teachers, data)
    if (classes := predict(student, data.images[:1]).shape[1]) != len(data.classes):
        raise InputError(f"The images have {len(data.classes)} classes, but the student has {classes}")
    if {id(p) for p in student.parameters()} & {id(p) for teacher in asked for p in teacher.parameters()}:
        raise InputError("The student shares weights with a teacher, which training would change. Make a new model.")
    optimiser = torch.optim.AdamW(student.parameters(), protocol.lr, weight_decay=protocol.weight_decay, fused=True)
    state = [value for value in student.state_dict().values() if value.is_floating_point()]
    average = [value.clone() for value in state] if protocol.ema else []
    with ExitStack() as stack, seeded(seed):
        for teacher in asked:
            stack.enter_context(evaluating(teacher))
        stack.enter_context(torch.enable_grad())
        student.train()
        steps = progress_bar(range(protocol.updates(len(data))), "Training a student", progress)
        for step, batch in zip(steps, views(data, asked, protocol, seed), strict=True):
            optimiser.param_groups[0]["lr"] = protocol.rate(batch.epoch)
            student_loss(logits_of(student, batch.images), batch.targets, batch.labels, protocol).backward()
            optimiser.step()
            optimiser.zero_grad()
            if protocol.ema:  # corrected as Adam's averages are, or a short run would keep much of its random start
                torch._foreach_lerp_(average, state, (1 - protocol.ema) / (1 - protocol.ema ** (step + 1)))
    if protocol.ema:
        torch._foreach_copy_(state, average)
    student.eval()
