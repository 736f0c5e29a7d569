"""BFtS, "better fair than sorry": fair graph networks when most people's group is unknown (Lina and Silva, 2026)."""

from iclr26lib.papers.bfts.audit import Audit, fairness_audit, gap_range
from iclr26lib.papers.bfts.losses import bias_loss, ldam_loss
from iclr26lib.papers.bfts.methods import BFtS, Debias, FairGNN, Plain
from iclr26lib.papers.bfts.missingness import hide, split
from iclr26lib.papers.bfts.runs import Fit, fit, impute, sweep

__all__ = [
    "Audit",
    "BFtS",
    "Debias",
    "FairGNN",
    "Fit",
    "Plain",
    "bias_loss",
    "fairness_audit",
    "fit",
    "gap_range",
    "hide",
    "impute",
    "ldam_loss",
    "split",
    "sweep",
]
