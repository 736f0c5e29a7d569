"""What a federation needs from a model, and the classifier that provides it. `detector.py` has the other."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from iclr26lib.conventions import check_counts, evaluating, seeded
from iclr26lib.data.people import Examples
from iclr26lib.errors import InputError
from iclr26lib.fairness import UNKNOWN, group_means
from iclr26lib.papers.resfl.evidence import evidence, evidential_loss

Output = tuple[Tensor, ...]  # features first, then α
NUMBERS_AT_ONCE = 2**21  # of inputs, when scoring


class Seen(NamedTuple):
    """A batch through the model. A scene has several objects, and any other example has one."""

    task: Tensor  # (examples,) L_task
    uncertainty: Tensor  # (examples,) the evidential loss
    features: Tensor  # (examples, objects, width) what the adversary reads
    alpha: Tensor  # (examples, objects, classes)


class Scored(NamedTuple):
    """How well a model did on a set."""

    utility: Tensor  # accuracy, or mAP from IoU 0.5 to 0.95
    skill: Tensor  # what the gate reads: that mAP, or the balanced accuracy, which a constant answer cannot raise
    found: Tensor  # (examples, objects) whether each was got right
    counted: Tensor  # (examples, objects) the group of each that counts towards a true-positive rate, or -1


class Task(nn.Module):
    """Only `forward` uses the weights. The rest reads its output, so that one call serves many copies of the model."""

    width: int
    gate: float  # the skill below which a client's model is taken to know nothing
    coding = ""  # of the examples that it was trained on

    def observe(self, output: Output, y: Tensor, group: Tensor, weight: Tensor) -> Seen:
        """`group` and `weight` are (examples, objects)."""
        raise NotImplementedError

    def score(self, output: Output, y: Tensor, group: Tensor) -> Scored:
        raise NotImplementedError

    def reweigh(self, y: Tensor, group: Tensor) -> Tensor:
        """A weight for each object that evens out the groups, (examples, objects)."""
        raise NotImplementedError

    def check(self, examples: Examples) -> None:
        """Refuse examples that this model cannot read."""
        if len({self.coding, examples.coding} - {""}) > 1:
            raise InputError("These tables were each standardised alone. Read them together, with read_parties.")
        try:
            self.outputs(examples.x[:1])
        except RuntimeError as error:
            shape = tuple(examples.x.shape[1:])
            raise InputError(
                f"A model of width {self.width} cannot take inputs of the shape {shape}: {error}"
            ) from error

    def outputs(self, x: Tensor) -> Output:
        """`forward` on any number of inputs, in evaluation mode."""
        like = next(self.parameters())
        with evaluating(self):
            parts = [self(some.to(like)) for some in x.split(max(1, NUMBERS_AT_ONCE // x[0].numel()))]
        return tuple(map(torch.cat, zip(*parts, strict=True)))


class Evidential(Task):
    """Any `backbone` that gives (examples, `width`) features, with an evidential head."""

    def __init__(self, backbone: nn.Module, width: int, classes: int = 2, seed: int = 0) -> None:
        super().__init__()
        check_counts(width=width, classes=classes)
        with seeded(seed):
            self.backbone, self.head, self.width = backbone, nn.Linear(width, classes), width
        self.gate = 1 / classes + 0.1  # a little above guessing

    def forward(self, x: Tensor) -> Output:
        h = self.backbone(x).flatten(1)
        return h, evidence(self.head(h))

    def observe(self, output: Output, y: Tensor, group: Tensor, weight: Tensor) -> Seen:
        h, alpha = output
        surprise = alpha.sum(1).log() - alpha.gather(1, y[:, None])[:, 0].log()  # -log p_y
        return Seen(weight[:, 0] * surprise, evidential_loss(alpha, y), h[:, None], alpha[:, None])

    def score(self, output: Output, y: Tensor, group: Tensor) -> Scored:
        right = output[1].argmax(1) == y
        counts = (y == 1) | (self.head.out_features > 2)  # with more classes, no one of them is "positive"
        balanced = group_means(right.float(), y, self.head.out_features).nanmean()
        return Scored(right.float().mean(), balanced, right[:, None], group.where(counts[:, None], UNKNOWN))

    def reweigh(self, y: Tensor, group: Tensor) -> Tensor:
        """Kamiran and Calders' P(s) P(y) / P(s, y), under which the label is independent of the group."""
        s, cell = group[:, 0], group[:, 0] * self.head.out_features + y
        return (s.bincount()[s] * y.bincount()[y] / cell.bincount()[cell] / len(y))[:, None]

    def check(self, examples: Examples) -> None:
        if examples.y.ndim != 1 or examples.y.max() >= self.head.out_features:
            raise InputError(f"This classifier needs a label for each example, below {self.head.out_features}")
        super().check(examples)


def small_classifier(features: int, widths: Sequence[int] = (64, 16), classes: int = 2, seed: int = 0) -> Evidential:
    """An MLP for rows of a table."""
    with seeded(seed):
        layers: list[nn.Module] = [
            layer for sizes in pairwise([features, *widths]) for layer in (nn.Linear(*sizes), nn.ReLU())
        ]
        layers[-1] = nn.Tanh()  # under an adversary, a last ReLU can hide the group by dying, and never recover
        return Evidential(nn.Sequential(*layers), widths[-1], classes, int(torch.randint(2**31, ())))
