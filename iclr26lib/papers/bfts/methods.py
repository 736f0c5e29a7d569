"""The method and its baselines, each a few settings of one game."""

import math
from dataclasses import dataclass

from iclr26lib.errors import InputError


@dataclass(frozen=True)
class _Weights:
    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 <= value < math.inf:
                raise InputError(f"{name} must be a number from 0, got {value}")


@dataclass(frozen=True)
class BFtS(_Weights):
    """The imputer plays on the adversary's side. With no group known at all, it learns from the labels."""

    alpha: float = 1.0  # the classifier's weight on L_bias: accuracy against fairness
    beta: float = 0.3  # the imputer's: fitting the known groups against assuming the worst
    margin: float = 0.5  # LDAM's, for the rarer group


@dataclass(frozen=True)
class Debias(_Weights):
    """Impute first, round to 0 or 1, and debias against that. Given everybody's group, it is the oracle."""

    alpha: float = 1.0


@dataclass(frozen=True)
class FairGNN(_Weights):
    """Dai and Wang's: impute first, keep the probabilities, and add a covariance penalty to a linear adversary."""

    alpha: float = 10.0  # on the covariance
    beta: float = 1.0  # on the adversary


@dataclass(frozen=True)
class Plain(_Weights):
    """No regard for fairness."""


Method = BFtS | Debias | FairGNN | Plain
