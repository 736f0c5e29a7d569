"""CLAP: coarse-to-fine manipulation with language-aligned 3D keypoints (Hu and others, 2026).

The vision-language planner needs transformers, and is imported by itself, from `clap.vlm`.
"""

from iclr26lib.data.demonstrations import Demo, Frame, read_demos
from iclr26lib.models.training import Phase
from iclr26lib.papers.clap.coarse import Decision, Locator, tokens
from iclr26lib.papers.clap.fine import Refiner
from iclr26lib.papers.clap.planning import Decomposer
from iclr26lib.papers.clap.policy import Episode, Move, Planner, Pointer, Policy, WholeSentence, play
from iclr26lib.papers.clap.views import (
    VIEWS,
    Cube,
    best_point,
    centre_of,
    heatmaps,
    lift,
    peak,
    picture,
    project,
    render,
)
from iclr26lib.papers.clap.words import Lexicon

__all__ = [
    "VIEWS",
    "Cube",
    "Decision",
    "Decomposer",
    "Demo",
    "Episode",
    "Frame",
    "Lexicon",
    "Locator",
    "Move",
    "Phase",
    "Planner",
    "Pointer",
    "Policy",
    "Refiner",
    "WholeSentence",
    "best_point",
    "centre_of",
    "heatmaps",
    "lift",
    "peak",
    "picture",
    "play",
    "project",
    "read_demos",
    "render",
    "tokens",
]
