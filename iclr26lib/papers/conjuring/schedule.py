"""What the distance needs from a diffusers scheduler: the noise level of each step, and each step's weight."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from iclr26lib.errors import InputError, unknown

BETAS = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}  # Stable Diffusion's
WEIGHTINGS = ("eps", "score", "girsanov")


def ddim(steps: int = 10, prediction: str = "epsilon") -> Any:
    """A deterministic sampler on Stable Diffusion's noise schedule, which starts from the highest noise level."""
    from diffusers import DDIMScheduler

    if steps not in range(1, 1001) or 1000 % steps:  # DDIMScheduler would step between levels that it does not visit
        raise InputError(f"steps must divide 1000, got {steps!r}")
    scheduler = DDIMScheduler(**BETAS, clip_sample=False, timestep_spacing="trailing", prediction_type=prediction)
    scheduler.set_timesteps(steps)
    return scheduler


def _is_flow(scheduler: Any) -> bool:
    return "FlowMatch" in type(scheduler).__name__ or scheduler.config.get("prediction_type") == "flow_prediction"


def noise_levels(scheduler: Any) -> Tensor:
    """alpha-bar at each of the scheduler's timesteps, (T,): the share of the state's variance that is signal."""
    times = scheduler.timesteps.cpu().double()
    if _is_flow(scheduler):  # x = (1 - s) x_0 + s noise, which has this ratio of signal to noise
        s = scheduler.sigmas[: len(times)].cpu().double()
        return ((1 - s).square() / ((1 - s).square() + s.square())).clamp(1e-12, 1 - 1e-12)
    if not hasattr(scheduler, "alphas_cumprod") or scheduler.config.get("timestep_type", "discrete") != "discrete":
        raise InputError(f"The noise levels of a {type(scheduler).__name__} are not known. Use DDIM, LMS or Euler.")
    log_odds = scheduler.alphas_cumprod.cpu().double().logit(1e-12)  # some samplers stop between trained levels
    return torch.from_numpy(np.interp(times, np.arange(len(log_odds)), log_odds)).sigmoid()


def to_epsilon(scheduler: Any) -> Tensor:
    """The factor (T,) that turns a gap between two of the network's outputs into a gap in predicted noise."""
    a = noise_levels(scheduler)
    if _is_flow(scheduler):
        return 1 - scheduler.sigmas[: len(a)].cpu().double()
    factors = {"epsilon": torch.ones_like(a), "v_prediction": a.sqrt(), "sample": (a / (1 - a)).sqrt()}
    if (kind := scheduler.config.prediction_type) not in factors:
        raise unknown("prediction type", kind, factors)
    return factors[kind]


def step_weights(alpha_bar: Tensor, weighting: str) -> Tensor:
    """The weight (T,) of each step's squared gap in predicted noise."""
    if weighting == "eps":  # the mean over steps
        return torch.ones_like(alpha_bar) / len(alpha_bar)
    if weighting == "score":  # the score is -eps / sqrt(1 - alpha_bar)
        return 1 / (1 - alpha_bar) / len(alpha_bar)
    if weighting == "girsanov":  # g(t)^2 dt is the drop in -log(alpha_bar) over the step
        tau = -alpha_bar.log()
        return -tau.diff(append=tau.new_zeros(1)) / (1 - alpha_bar)
    raise unknown("weighting", weighting, WEIGHTINGS)
