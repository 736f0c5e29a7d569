"""MAC: offline model-based reinforcement learning with action chunks (Park, Park, Lee and Levine, 2026)."""

from iclr26lib.data.episodes import Episodes, read_episodes
from iclr26lib.models.training import Phase
from iclr26lib.papers.mac.agent import MAC, Dream
from iclr26lib.papers.mac.baselines import Gaussian, fit_gaussian, fit_model_free, greed
from iclr26lib.papers.mac.chunks import Batch, Chunks
from iclr26lib.papers.mac.expansion import fit_values, returns, value_loss
from iclr26lib.papers.mac.supervised import (
    distil,
    dynamics_loss,
    fit_data,
    fit_dynamics,
    flow_loss,
    judge_loss,
    model_error,
    replay,
)

__all__ = [
    "MAC",
    "Batch",
    "Chunks",
    "Dream",
    "Episodes",
    "Gaussian",
    "Phase",
    "distil",
    "dynamics_loss",
    "fit_data",
    "fit_dynamics",
    "fit_gaussian",
    "fit_model_free",
    "fit_values",
    "flow_loss",
    "greed",
    "judge_loss",
    "model_error",
    "read_episodes",
    "replay",
    "returns",
    "value_loss",
]
