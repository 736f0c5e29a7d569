"""Does this preprocessing protect this model? Every attack against every disturbance."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor, nn

from iclr26lib.conventions import Array, progress_bar, seeded
from iclr26lib.data.images import as_images
from iclr26lib.errors import InputError
from iclr26lib.models.classifying import predict, to_model
from iclr26lib.papers.igsa.attack import Attack
from iclr26lib.papers.igsa.baselines import EOT, PGD
from iclr26lib.papers.igsa.disturbances import Disturbance
from iclr26lib.papers.igsa.inverse import IGSA
from iclr26lib.papers.igsa.objective import check_classes, goal_of
from iclr26lib.stats import wilson

NO_ATTACK = "No attack"


@dataclass(frozen=True, eq=False)
class Report:
    """For each attack and for "No attack", whether each image met the attacker's goal after each disturbance."""

    disturbances: tuple[str, ...]
    success: dict[str, Tensor]  # (disturbances, n)
    images: dict[str, Tensor]  # before any disturbance
    kept: Tensor  # (disturbances, n): the clean image is still given the class that it had undisturbed

    def to_frame(self, intervals: bool = False) -> pd.DataFrame:
        """Success rates, with a row for each disturbance. The last column is what the disturbance costs the owner."""
        columns = {
            name: [
                wilson(int(row.sum()), len(row), "images") if intervals else row.float().mean().item() for row in hit
            ]
            for name, hit in (self.success | {"Clean answer kept": self.kept}).items()
        }
        return pd.DataFrame(columns, index=pd.Index(self.disturbances, name="Disturbance"))


def _answers(model: nn.Module, images: Tensor, disturbances: Mapping[str, Disturbance], seed: int) -> Tensor:
    """The model's class for each image after each disturbance, (disturbances, n)."""
    if not disturbances:
        raise InputError("Give at least one disturbance")
    answers = []
    for name, disturb in disturbances.items():
        with seeded(seed), torch.no_grad():  # on a copy, since a reader's function may work in place
            disturbed = as_images(disturb(to_model(images, model).clone()), f"The output of {name!r}")
        if len(disturbed) != len(images):
            raise InputError(f"The disturbance {name!r} turned {len(images)} images into {len(disturbed)}")
        answers.append(predict(model, disturbed).argmax(1).cpu())
    return torch.stack(answers)


def evaluate(
    model: nn.Module,
    images: Array,
    attacked: Mapping[str, Array],
    disturbances: Mapping[str, Disturbance],
    *,
    target: Array | None = None,
    label: Array | None = None,
    seed: int = 0,
) -> Report:
    """Score adversarial versions of `images` that are already made, perhaps on another model."""
    clean = as_images(images)
    goals, sign = goal_of(target, label, len(clean))
    check_classes(int(goals.max()), logits := predict(model, clean))
    sets = {NO_ATTACK: clean} | {name: as_images(x, name) for name, x in attacked.items()}
    if NO_ATTACK in attacked or any(x.shape != clean.shape for x in sets.values()):
        raise InputError(f"Each attack needs a name other than {NO_ATTACK!r}, and images of shape {tuple(clean.shape)}")
    answers = {name: _answers(model, x, disturbances, seed) for name, x in sets.items()}
    success = {name: (answer == goals.cpu()) == (sign > 0) for name, answer in answers.items()}
    return Report(tuple(disturbances), success, sets, answers[NO_ATTACK] == logits.argmax(1).cpu())


def stress_test(
    model: nn.Module,
    images: Array,
    disturbances: Mapping[str, Disturbance],
    *,
    target: Array | None = None,
    label: Array | None = None,
    attacks: Mapping[str, Attack] | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Report:
    """Attack `model` without knowledge of the disturbances, then apply each of them and see what survives.

    A disturbance is any function from a batch of images in [0, 1] to another, of any size. It needs no gradient.
    `attacks` defaults to PGD, EOT and IGSA, each with 600 passes of the model for an image.
    """
    if attacks is None:
        attacks = {"PGD": PGD(steps=300), "EOT": EOT(samples=4, steps=75), "IGSA": IGSA(samples=4, steps=50)}
    _answers(model, as_images(images)[:2], disturbances, seed)  # a faulty disturbance fails now, and not in an hour
    attacked = {
        name: attack(model, images, target=target, label=label, seed=seed)
        for name, attack in progress_bar(attacks.items(), "Attacks", progress)
    }
    return evaluate(model, images, attacked, disturbances, target=target, label=label, seed=seed)
