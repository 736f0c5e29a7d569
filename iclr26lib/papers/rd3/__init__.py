"""Decoupled dataset distillation, and one protocol to measure it by (Zhong et al., ICLR 2026)."""

from iclr26lib.papers.rd3.leaderboard import Leaderboard, compare, ladder
from iclr26lib.papers.rd3.methods import METHODS, Distilled, distill
from iclr26lib.papers.rd3.protocol import OWN_PROTOCOLS, Protocol
from iclr26lib.papers.rd3.selection import select_random, select_rded
from iclr26lib.papers.rd3.student import student_loss, train_student, views
from iclr26lib.papers.rd3.synthesis import Recipe, synthesise

__all__ = [
    "METHODS",
    "OWN_PROTOCOLS",
    "Distilled",
    "Leaderboard",
    "Protocol",
    "Recipe",
    "compare",
    "distill",
    "ladder",
    "select_random",
    "select_rded",
    "student_loss",
    "synthesise",
    "train_student",
    "views",
]
