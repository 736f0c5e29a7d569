"""How a student is trained on a distilled set: the settings that each paper chose for itself."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from iclr26lib.conventions import check_counts
from iclr26lib.errors import InputError, unknown

LOSSES = ("kl", "mse-gt", "hard")


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """The defaults are RD3's. Change one with `dataclasses.replace`."""

    epochs: int = 400
    batch_size: int = 50
    lr: float = 1e-3  # of AdamW
    weight_decay: float = 0.01
    zeta: float = 1.0  # 1 decays the rate to 0, and 2 to half. RD3 uses 2 for students other than ResNet-18.
    smallest_crop: float = 0.5  # as a share of the image's area
    strips: int = 1  # above 1, each image's rows and columns are shuffled in that many strips
    cutmix: bool = True
    hybrid: bool = False  # average the logits of all the teachers, or ask only the first
    loss: Literal["kl", "mse-gt", "hard"] = "kl"
    temperature: float = 20.0  # tau, of "kl"
    gamma: float = 0.1  # the weight of the true label in "mse-gt"
    ema: float = 0.0  # above 0, the student that is tested is this moving average of the one that is trained

    def __post_init__(self) -> None:
        check_counts(epochs=self.epochs, batch_size=self.batch_size, strips=self.strips)
        if self.loss not in LOSSES:
            raise unknown("loss", self.loss, LOSSES)
        rules = {
            "lr and temperature must be positive": self.lr > 0 and self.temperature > 0,
            "weight_decay and gamma must not be negative": self.weight_decay >= 0 and self.gamma >= 0,
            "zeta must be at least 1": self.zeta >= 1,
            "smallest_crop must be above 0 and at most 1": 0 < self.smallest_crop <= 1,
            "ema must be from 0 to below 1": 0 <= self.ema < 1,
        }
        if broken := [rule for rule, kept in rules.items() if not kept]:
            raise InputError(f"In a protocol, {broken[0]}")

    def rate(self, epoch: float) -> float:
        """The learning rate, on a cosine that zeta stretches."""
        return self.lr * (1 + math.cos(math.pi * epoch / (self.zeta * self.epochs))) / 2

    def updates(self, images: int) -> int:
        """The number of optimiser steps on a set of this size."""
        return self.epochs * math.ceil(images / self.batch_size)

    def scaled(self, *, epochs: float = 1, batch_size: float = 1, lr: float = 1) -> "Protocol":
        """With these three multiplied, to fit a smaller problem."""
        length, batch = max(1, round(epochs * self.epochs)), max(1, round(batch_size * self.batch_size))
        return replace(self, epochs=length, batch_size=batch, lr=lr * self.lr)


_SRE2L = Protocol(epochs=300, batch_size=1024, smallest_crop=0.08)
# For ImageNet-1K at 10 images a class, from each method's code. Of CDA's, only the batch size is known.
OWN_PROTOCOLS = {
    "SRe2L": _SRE2L,
    "CDA": replace(_SRE2L, batch_size=128),
    "DWA": replace(_SRE2L, batch_size=128),
    "G-VBSM": replace(_SRE2L, hybrid=True, loss="mse-gt", gamma=0.1),
    "EDC": Protocol(epochs=300, batch_size=100, zeta=2, hybrid=True, loss="mse-gt", gamma=0.025, ema=0.99),
    "RDED": Protocol(epochs=300, batch_size=100, zeta=2),
}
