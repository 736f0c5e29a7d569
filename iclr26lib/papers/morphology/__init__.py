"""Morphological pretraining: one controller for every body (Strgar and Kriegman, 2026)."""

from iclr26lib.kernels.springs import Physics
from iclr26lib.papers.morphology.bodies import Archive, diversity, identity, place, sketch
from iclr26lib.papers.morphology.controller import Controller, clocks, sense
from iclr26lib.papers.morphology.evolution import (
    FEW_SHOT,
    GRADIENT_COST,
    SIMULTANEOUS,
    ZERO_SHOT,
    Evolution,
    Mode,
    breed,
    evolve,
)
from iclr26lib.papers.morphology.lattice import Lattice
from iclr26lib.papers.morphology.learning import Recipe, cosine, pretrain, restarts
from iclr26lib.papers.morphology.simulation import Rollout, Trial, evaluate, phototaxis, placed, simulate
from iclr26lib.papers.morphology.worlds import Worlds, random_worlds, ring_worlds

__all__ = [
    "FEW_SHOT",
    "GRADIENT_COST",
    "SIMULTANEOUS",
    "ZERO_SHOT",
    "Archive",
    "Controller",
    "Evolution",
    "Lattice",
    "Mode",
    "Physics",
    "Recipe",
    "Rollout",
    "Trial",
    "Worlds",
    "breed",
    "clocks",
    "cosine",
    "diversity",
    "evaluate",
    "evolve",
    "identity",
    "phototaxis",
    "place",
    "placed",
    "pretrain",
    "random_worlds",
    "restarts",
    "ring_worlds",
    "sense",
    "simulate",
    "sketch",
]
