"""RESFL: federated learning that weighs privacy, fairness and utility (Wasif, Moore and Cho, 2026)."""

from iclr26lib.data.people import Examples
from iclr26lib.papers.resfl.adversary import reverse
from iclr26lib.papers.resfl.audit import Report, attribute_probe, audit, membership_attack, perturb
from iclr26lib.papers.resfl.boxes import average_precision, iou, match, suppress
from iclr26lib.papers.resfl.clients import Client, deal
from iclr26lib.papers.resfl.detector import Detector, resnet_detector, small_detector
from iclr26lib.papers.resfl.evidence import evidence, evidential_loss, ufm
from iclr26lib.papers.resfl.federation import Federation, federate, federate_many
from iclr26lib.papers.resfl.strategies import DPSGD, RESFL, FairFed, FedAvg, aggregation_weights
from iclr26lib.papers.resfl.tasks import Evidential, small_classifier

__all__ = [
    "DPSGD",
    "RESFL",
    "Client",
    "Detector",
    "Evidential",
    "Examples",
    "FairFed",
    "FedAvg",
    "Federation",
    "Report",
    "aggregation_weights",
    "attribute_probe",
    "audit",
    "average_precision",
    "deal",
    "evidence",
    "evidential_loss",
    "federate",
    "federate_many",
    "iou",
    "match",
    "membership_attack",
    "perturb",
    "resnet_detector",
    "reverse",
    "small_classifier",
    "small_detector",
    "suppress",
    "ufm",
]
