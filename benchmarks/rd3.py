"""SRe2L's synthesis, and training a student."""

import math
import random
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, interpolate
from torch.utils.data import DataLoader, Dataset

import iclr26lib.papers.rd3 as rd3
from benchmarks.timing import Row, compare
from iclr26lib.conventions import seeded
from iclr26lib.data.drawn import drawn_garments
from iclr26lib.data.images import ImageSet
from iclr26lib.models.classifying import accuracy, fit_classifier
from iclr26lib.models.convnets import small_convnet


def slot_by_slot(teacher: nn.Module, start: ImageSet, real: ImageSet, ipc: int, steps: int) -> Tensor:
    gaps, result = [], start.images.clone()
    std, mean = torch.std_mean(real.images, (0, 2, 3), keepdim=True)

    def gap(norm: Any, inputs: tuple[Tensor]) -> None:
        variance, centre = torch.var_mean(inputs[0], (0, 2, 3), correction=0)
        gaps.append((centre - norm.running_mean).norm() + (variance - norm.running_var).norm())

    hooks = [m.register_forward_pre_hook(gap) for m in teacher.modules() if isinstance(m, nn.BatchNorm2d)]
    for slot in range(ipc):
        z = ((start.images[slot::ipc] - mean) / std).requires_grad_()
        optimiser = torch.optim.Adam([z], 0.25, betas=(0.5, 0.9), fused=True)
        for step in range(steps):
            gaps.clear()
            optimiser.param_groups[0]["lr"] = 0.25 * (1 + math.cos(math.pi * step / steps)) / 2
            loss = cross_entropy(teacher((mean + std * z).roll((0, 0), (2, 3))), start.labels[slot::ipc])
            (loss + 0.01 * (9 * gaps[0] + sum(gaps))).backward()
            optimiser.step()
            optimiser.zero_grad()
            z.detach().clamp_(-mean / std, (1 - mean) / std)
        result[slot::ipc] = mean + std * z.detach()
    for hook in hooks:
        hook.remove()
    return result


class Cropped(Dataset[Tensor]):
    """A random resized crop and a flip of one image at a time, as torchvision's transforms do them."""

    def __init__(self, images: Tensor) -> None:
        self.images, self.random = images.cpu(), random.Random(0)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, i: int) -> Tensor:
        side, draw = self.images.shape[3], self.random
        area, aspect = draw.uniform(0.5, 1), (4 / 3) ** draw.uniform(-1, 1)
        height, width = (min(side, round(side * math.sqrt(area * a))) for a in (1 / aspect, aspect))
        top, left = draw.randint(0, side - height), draw.randint(0, side - width)
        view: Tensor = interpolate(
            self.images[i, None, :, top : top + height, left : left + width], side, mode="bilinear"
        )
        return view[0].flip(2) if draw.random() < 0.5 else view[0]


def with_a_loader(student: nn.Module, data: ImageSet, teacher: nn.Module, protocol: rd3.Protocol) -> None:
    optimiser = torch.optim.AdamW(student.parameters(), weight_decay=protocol.weight_decay, fused=True)
    loader, side = DataLoader(Cropped(data.images), protocol.batch_size, shuffle=True), data.images.shape[3]
    with seeded(0):
        for epoch in range(protocol.epochs):
            optimiser.param_groups[0]["lr"] = protocol.rate(epoch)
            for x in loader:
                x, (share, *centre) = x.to(data.images.device), torch.rand(3).tolist()
                half = side * math.sqrt(share) / 2
                rows, columns = (slice(max(0, round(side * c - half)), round(side * c + half)) for c in centre)
                x[:, :, rows, columns] = x[torch.randperm(len(x)), :, rows, columns]
                with torch.no_grad():
                    targets = teacher(x)
                rd3.student_loss(student(x), targets, data.labels, protocol).backward()
                optimiser.step()
                optimiser.zero_grad()


def distillation(side: int, width: int, ipc: int, batch_size: int, epochs: int, device: torch.device) -> Iterator[Row]:
    grey = drawn_garments(900, side)
    real = ImageSet(grey.images.repeat(1, 3, 1, 1), grey.labels).to(device)
    teacher = small_convnet(10, width, side, seed=1).to(device)
    fit_classifier(teacher, real, steps=150, batch_size=32)
    teacher.requires_grad_(False)
    start, size = rd3.select_random(real, ipc), f"{10 * ipc} images of side {side}, width {width}"
    yield from compare(
        "synthesis",
        f"{size}, 15 steps",
        lambda: rd3.synthesise(start, teacher, real, rd3.Recipe(steps=15, shift=0)).images,
        {"baseline: a slot at a time, with a frozen teacher": lambda: slot_by_slot(teacher, start, real, ipc, 15)},
        error=lambda a, b: (a - b).abs().mean().item(),
        tolerance=0.02,
    )
    protocol = rd3.Protocol(epochs=epochs, batch_size=batch_size, lr=0.01)

    def trained(train: Any) -> nn.Module:
        train(student := small_convnet(10, width, side).to(device), start, teacher, protocol)
        return student

    yield from compare(
        "training a student",
        f"{size}, batch {batch_size}, {epochs} epochs",
        lambda: trained(rd3.train_student),
        {"baseline: a DataLoader that augments an image at a time": lambda: trained(with_a_loader)},
        error=lambda a, b: abs(accuracy(a, real) - accuracy(b, real)),  # their random crops differ
        tolerance=0.1,
    )


def rows(device: torch.device) -> Iterator[Row]:
    yield from distillation(16, 12, 6, 30, 100, device)
    yield from distillation(32, 32, 50, 50, 12, device)
