"""When do two trainings learn the same representation, and is it the right one? (Nelson et al., ICLR 2026)."""

from iclr26lib.papers.identifiability.alignment import Alignment, align, alignment_report, diameter
from iclr26lib.papers.identifiability.batches import concentration, held_out_auroc, hoyer_sparsity, variance_explained
from iclr26lib.papers.identifiability.distortion import bilipschitz
from iclr26lib.papers.identifiability.ica import LatentICA, fastica, non_gaussianity, random_rotations
from iclr26lib.papers.identifiability.information import InfoMEC, infomec, mutual_information
from iclr26lib.papers.identifiability.networks import Autoencoder, IsometricDecoder, Supervised, fit

__all__ = [
    "Alignment",
    "Autoencoder",
    "InfoMEC",
    "IsometricDecoder",
    "LatentICA",
    "Supervised",
    "align",
    "alignment_report",
    "bilipschitz",
    "concentration",
    "diameter",
    "fastica",
    "fit",
    "held_out_auroc",
    "hoyer_sparsity",
    "infomec",
    "mutual_information",
    "non_gaussianity",
    "random_rotations",
    "variance_explained",
]
