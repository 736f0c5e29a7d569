"""Adversarial images that survive a disturbance that the attacker does not know (Zhang et al., ICLR 2026)."""

from iclr26lib.papers.igsa import disturbances
from iclr26lib.papers.igsa.attack import Attack
from iclr26lib.papers.igsa.baselines import DIM, EOT, MIFGSM, PGD
from iclr26lib.papers.igsa.inverse import IGSA
from iclr26lib.papers.igsa.measures import PatchDensity, curvature, survival
from iclr26lib.papers.igsa.objective import Objective
from iclr26lib.papers.igsa.stress import Report, evaluate, stress_test

__all__ = [
    "DIM",
    "EOT",
    "IGSA",
    "MIFGSM",
    "PGD",
    "Attack",
    "Objective",
    "PatchDensity",
    "Report",
    "curvature",
    "disturbances",
    "evaluate",
    "stress_test",
    "survival",
]
