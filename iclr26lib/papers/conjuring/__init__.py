"""Semantic similarity as the distance between the diffusions that two texts steer (Liu and Soatto, ICLR 2026)."""

from iclr26lib.papers.conjuring.baselines import sentence_embeddings, spearman, word_overlap
from iclr26lib.papers.conjuring.conjurer import Conjurer, Distances, Explanation
from iclr26lib.papers.conjuring.gaussians import GaussianTexts
from iclr26lib.papers.conjuring.painter import Painter, train_painter
from iclr26lib.papers.conjuring.pipelines import from_diffusers, load_pipeline, tiny_pipeline
from iclr26lib.papers.conjuring.schedule import ddim, noise_levels, step_weights

__all__ = [
    "Conjurer",
    "Distances",
    "Explanation",
    "GaussianTexts",
    "Painter",
    "ddim",
    "from_diffusers",
    "load_pipeline",
    "noise_levels",
    "sentence_embeddings",
    "spearman",
    "step_weights",
    "tiny_pipeline",
    "train_painter",
    "word_overlap",
]
