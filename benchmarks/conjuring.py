"""A matrix of distances, on Stable Diffusion's classes with small random weights."""

from collections.abc import Iterator
from itertools import combinations

import torch

import iclr26lib.papers.conjuring as conj
from benchmarks.timing import Row, compare
from iclr26lib.data import builtin_questions


def matrix(n: int, width: int, side: int, steps: int, device: torch.device, guidance: float = 7.5) -> list[Row]:
    pipe, texts = conj.tiny_pipeline(width, side).to(device), list(builtin_questions()[:n])
    start = conj.from_diffusers(pipe, steps=steps, samples=1).sample(texts[:1])[0, :, 0].to(device)

    @torch.no_grad()
    def loop() -> torch.Tensor:
        """Both trajectories of a pair in one batch, with six evaluations a step and each text encoded once."""
        encoded, D = pipe.encode_prompt(["", *texts], device, 1, False)[0], torch.zeros(n, n, device=device)
        for i, j in combinations(range(n), 2):
            pipe.scheduler.set_timesteps(steps, device=device)
            x, conditions = start.repeat(2, 1, 1, 1), encoded[[0, 0, i + 1, j + 1, j + 1, i + 1]]
            for t in pipe.scheduler.timesteps:
                states = pipe.scheduler.scale_model_input(x, t).repeat(3, 1, 1, 1)
                blank, own, other = pipe.unet(states, t, conditions).sample.chunk(3)
                D[i, j] += (guidance * (own - other)).square().sum() / (2 * steps)
                x = pipe.scheduler.step(blank + guidance * (own - blank), t, x).prev_sample
        return (D + D.T).cpu()

    return compare(
        "a distance matrix",
        f"{n} texts, {steps} steps, a U-Net of width {width} on {side} x {side}",
        lambda: conj.from_diffusers(pipe, steps=steps, guidance=guidance, samples=1).matrix(texts).value,
        {"baseline: a pair at a time, through diffusers": loop},
        error=lambda a, b: float((a - b).abs().max() / b.max()),
        tolerance=1e-3,
    )


def rows(device: torch.device) -> Iterator[Row]:
    yield from matrix(6, 16, 8, 10, device)
    yield from matrix(14, 16, 16, 4, device)
