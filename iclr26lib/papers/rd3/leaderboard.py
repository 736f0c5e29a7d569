"""Comparing distilled sets under one protocol, and protocols on one set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import product

import pandas as pd
import torch
from torch import Tensor, nn

from iclr26lib.conventions import progress_bar, seeded
from iclr26lib.data.images import ImageSet
from iclr26lib.errors import InputError
from iclr26lib.models.classifying import accuracy
from iclr26lib.papers.rd3.protocol import Protocol
from iclr26lib.papers.rd3.student import Teachers, train_student
from iclr26lib.stats import t_interval


@dataclass(frozen=True, eq=False)
class Leaderboard:
    """Each set's test accuracy after the last epoch, (seeds,), and its size."""

    accuracy: dict[str, Tensor]
    images: dict[str, int]

    def to_frame(self) -> pd.DataFrame:
        """The best first, with an interval over seeds if there are several."""
        names = sorted(self.accuracy, key=lambda name: -self.accuracy[name].mean().item())
        scores = [t_interval(a) if len(a := self.accuracy[name]) > 1 else a.item() for name in names]
        columns = {"Images": [self.images[name] for name in names], "Accuracy": scores}
        return pd.DataFrame(columns, index=pd.Index(names, name="Set"))


def compare(
    sets: Mapping[str, ImageSet],
    teachers: Teachers,
    new_student: Callable[[int], nn.Module],
    test: ImageSet,
    protocol: Protocol | None = None,
    *,
    seeds: Sequence[int] = (0, 1, 2),
    progress: bool = False,
) -> Leaderboard:
    """Train `new_student(seed)` on each set, by default under RD3's protocol, and test it.

    With one seed, every set of one size gets the same first weights, batches, crops and mixes.
    """
    if not sets or not seeds:
        raise InputError("Give at least one set and one seed")
    for name, data in sets.items():
        if data.images.shape[1:] != test.images.shape[1:] or len(data.classes) != len(test.classes):
            raise InputError(
                f"The set {name!r} has {len(data.classes)} classes and images of shape {tuple(data.images.shape[1:])}, "
                f"but the test set has {len(test.classes)} and {tuple(test.images.shape[1:])}"
            )
        if data.classes != test.classes and set(data.classes) == set(test.classes):
            raise InputError(f"The set {name!r} numbers its classes in another order than the test set does")
    scores: dict[str, list[float]] = {name: [] for name in sets}
    students: list[nn.Module] = []
    for name, seed in progress_bar(list(product(sets, seeds)), "Students", progress):
        with seeded(seed):
            students = [*students[-1:], new_student(seed)]
        if students[0] is students[-1] and len(students) > 1:
            raise InputError(
                "new_student must make a new model each time, or each set would inherit the last's training"
            )
        train_student(students[-1], sets[name], teachers, protocol or Protocol(), seed=seed)
        scores[name].append(accuracy(students[-1], test))
    return Leaderboard({name: torch.tensor(own) for name, own in scores.items()}, {k: len(v) for k, v in sets.items()})


def ladder(start: Protocol, end: Protocol) -> dict[str, Protocol]:
    """The protocols on the way from `start` to `end`, each one setting away from the last.

    >>> list(ladder(Protocol(epochs=300, batch_size=1024), Protocol()))
    ['start', 'epochs = 400', 'batch_size = 50']
    """
    rungs = {"start": start}
    for field in fields(Protocol):
        if (value := getattr(end, field.name)) != getattr(start, field.name):
            start = rungs[f"{field.name} = {value}"] = replace(start, **{field.name: value})
    return rungs
