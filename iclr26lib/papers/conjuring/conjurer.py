"""The distance between texts: denoise under one, and ask at every state how differently the other would steer."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from iclr26lib.conventions import check_counts, evaluating, generator, progress_bar
from iclr26lib.errors import InputError
from iclr26lib.papers.conjuring.schedule import noise_levels, step_weights, to_epsilon

LARGEST_MATRIX = 2000  # texts: 4 million denoiser calls for each step and sample


def _resting(function: Any) -> AbstractContextManager[None]:
    """Evaluation mode for a module or for the owner of a method, or dropout would count as disagreement."""
    owner = getattr(function, "__self__", function)
    return evaluating(owner) if isinstance(owner, torch.nn.Module) else nullcontext()


@dataclass(frozen=True, eq=False)
class Distances:
    """For one pair, a list of pairs or a matrix: the leading axes (...) are (), (pairs,) or (n, n)."""

    gaps: Tensor  # (..., k, T) the squared gap in predicted noise, as a mean of the two trajectories
    endings: Tensor  # (..., k) the squared distance between the two finished samples
    weights: Tensor  # (T,)

    @property
    def per_sample(self) -> Tensor:
        """Each noise draw's own estimate, (..., k)."""
        return self.gaps @ self.weights

    @property
    def value(self) -> Tensor:
        """The distance d. Similarity is -d."""
        return self.per_sample.mean(-1)

    @property
    def stderr(self) -> Tensor:
        """The standard error of `value` over the noise draws. NaN with one draw."""
        k = self.gaps.shape[-2]
        return self.per_sample.std(-1) / k**0.5 if k > 1 else torch.full_like(self.value, torch.nan)

    @property
    def per_step(self) -> Tensor:
        """What each step adds to `value`, (..., T), from the noisiest on."""
        return self.gaps.mean(-2) * self.weights

    def baselines(self) -> dict[str, Tensor]:
        """Three other distances from the same trajectories."""
        steps = self.gaps.mean(-2)
        return {"First step": steps[..., 0], "Last step": steps[..., -1], "Finished samples": self.endings.mean(-1)}


@dataclass(frozen=True, eq=False)
class Explanation(Distances):
    """One pair's distance, and where it comes from."""

    maps: Tensor  # (T, *shape): each step's and each coordinate's part of `value`
    states: Tensor  # (2, k, T + 1, *shape): the two trajectories

    @property
    def heatmap(self) -> Tensor:
        """For states (channels, height, width), each position's part of `value`."""
        return self.maps.sum((0, 1)) if self.maps.ndim == 4 else self.maps.sum(0)


@dataclass(frozen=True, eq=False)
class Conjurer:
    """A text-conditioned diffusion model with its sampler. For a diffusers pipeline, use `from_diffusers`."""

    denoise: Callable[[Tensor, Tensor, Any], Tensor]  # states (m, *shape), one timestep, m conditions -> outputs
    encode: Callable[[list[str]], Any]  # texts -> conditions that a tensor of rows can index; "" is no text
    shape: tuple[int, ...]
    scheduler: Any  # of diffusers, with its timesteps set. Only copies of it are stepped.
    samples: int = 3  # k
    guidance: float = 1.0  # w; 1 is none
    weighting: Literal["eps", "score", "girsanov"] = "eps"
    batch_size: int = 128  # states in one call of `denoise`
    device: torch.device | str = "cpu"
    dtype: torch.dtype = torch.float32

    def __post_init__(self) -> None:
        check_counts(samples=self.samples, batch_size=self.batch_size)
        if not 0 < self.guidance < float("inf"):
            raise InputError(f"guidance must be positive, and 1 for none; got {self.guidance}")
        step_weights(noise_levels(self.scheduler), self.weighting)

    def distance(self, first: str, second: str, *, seed: int = 0) -> Explanation:
        """d(first, second), with its parts by step and by position, and the trajectories themselves."""
        return self._measure([first, second], torch.tensor([[0, 1]]), seed, explain=True)  # type: ignore[return-value]

    def pairs(self, pairs: Sequence[tuple[str, str]], *, seed: int = 0, progress: bool = False) -> Distances:
        """The distance within each pair. A text that occurs several times is denoised once."""
        if len(pairs) == 0 or any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
            raise InputError("pairs must be a list of one or more (text, text)")
        texts = [text for pair in pairs for text in pair]
        return self._measure(texts, torch.arange(len(texts)).view(-1, 2), seed, progress)

    def matrix(self, texts: Sequence[str], *, seed: int = 0, progress: bool = False) -> Distances:
        """All distances, (n, n). Each text is denoised once, from the same noise, and judged by every other."""
        if isinstance(texts, str) or not 1 <= (n := len(texts)) <= LARGEST_MATRIX:
            raise InputError(f"A matrix needs a list of 1 to {LARGEST_MATRIX} texts. For more, use pairs().")
        found = self._measure(texts, torch.cartesian_prod(torch.arange(n), torch.arange(n)), seed, progress)
        return replace(found, gaps=found.gaps.unflatten(0, (n, n)), endings=found.endings.unflatten(0, (n, n)))

    @torch.no_grad()
    def sample(self, texts: Sequence[str], *, then: Sequence[str] = (), switch: int = 0, seed: int = 0) -> Tensor:
        """Each text's trajectories, (n, k, T + 1, *shape). With `then`, those texts take over from step `switch`."""
        if isinstance(texts, str) or len(texts) == 0 or len(then) not in (0, len(texts)):
            raise InputError("sample needs a list of texts and, if any, as many to switch to")
        conditions, rows = self._conditions([*texts, *then])
        before, after = rows[: len(texts)], rows[-len(texts) :]
        walk = self._walk(
            conditions, before.where(torch.arange(len(self.scheduler.timesteps))[:, None] < switch, after), seed
        )
        return torch.stack([x for x, _, _ in walk], dim=2).cpu()

    def _conditions(self, texts: Sequence[str]) -> tuple[Any, Tensor]:
        """Each distinct text encoded once, after the empty one if guidance needs it, and the row of each."""
        if not all(isinstance(text, str) and text.strip() for text in texts):
            raise InputError("Every text must be a string that is not empty")
        distinct = {text: row for row, text in enumerate(dict.fromkeys([""] * (self.guidance != 1) + [*texts]))}
        with _resting(self.encode):
            return self.encode(list(distinct)), torch.tensor([distinct[text] for text in texts])

    def _outputs(self, x: Tensor, t: Tensor, conditions: Any, states: Tensor, texts: Tensor) -> Tensor:
        """The network at each x[states[i]] (k, *shape) under texts[i], as (len(states), k, *shape)."""
        k, parts = self.samples, []
        rows = (states[:, None] * k + torch.arange(k)).flatten()
        for own, text in zip(
            rows.split(self.batch_size), texts.repeat_interleave(k).split(self.batch_size), strict=True
        ):
            with _resting(self.denoise):
                parts.append(self.denoise(x.flatten(0, 1)[own], t, conditions[text]).to(self.dtype))
            if parts[-1].shape != (len(own), *self.shape):
                raise InputError(f"denoise gave the shape {tuple(parts[-1].shape)} for {(len(own), *self.shape)}")
        return torch.cat(parts).unflatten(0, (-1, k))

    def _walk(self, conditions: Any, steering: Tensor, seed: int) -> Iterator[tuple[Tensor, Any, Any]]:
        """n trajectories, under the texts `steering` (T, n).

        Before each step it yields the states (n, k, *shape), the network's input, and its outputs. Then the ends.
        """
        scheduler = copy.deepcopy(self.scheduler)  # it may keep a history
        n, k = steering.shape[1], self.samples
        seeds = torch.randint(2**31 - 1, (k,), generator=generator(seed)).tolist()
        noise = torch.stack([torch.randn(self.shape, generator=generator(s), dtype=self.dtype) for s in seeds])
        x = noise.to(self.device).expand(n, *noise.shape) * getattr(scheduler, "init_noise_sigma", 1)
        options = {}
        if "generator" in inspect.signature(scheduler.step).parameters:  # the texts share a sampler's later noise too
            options["generator"] = [generator(s + 1) for _ in range(n) for s in seeds]
        for step, t in enumerate(scheduler.timesteps):
            seen = scheduler.scale_model_input(x, t) if hasattr(scheduler, "scale_model_input") else x
            guided = own = self._outputs(seen, t, conditions, torch.arange(n), steering[step])
            if self.guidance != 1:  # at the first step all the texts are at one state, so one blank output will do
                states = torch.arange(n if step else 1)
                blank = self._outputs(seen, t, conditions, states, 0 * states)
                guided = blank + self.guidance * (own - blank)
            yield x, seen, own
            x = scheduler.step(guided.flatten(0, 1), t, x.flatten(0, 1), **options).prev_sample.unflatten(0, (n, k))
        yield x, None, None

    @torch.no_grad()
    def _measure(
        self, texts: Sequence[str], pairs: Tensor, seed: int, progress: bool = False, explain: bool = False
    ) -> Distances:
        """The distances of `pairs` (m, 2) of positions in `texts`."""
        conditions, rows = self._conditions(texts)
        walkers, index = rows.unique(return_inverse=True)
        pairs, n, k, times = index[pairs], len(walkers), self.samples, self.scheduler.timesteps
        # An edge (i, j) is text i's trajectory, judged by text j. A pair is the mean of its two edges.
        codes, where = (torch.cat([pairs, pairs.flip(1)]) @ torch.tensor([n, 1])).unique(return_inverse=True)
        walker, judge = codes // n, codes % n
        # Guidance multiplies every gap by w, since the blank output cancels.
        scale = (self.guidance * to_epsilon(self.scheduler)).square()
        weights = step_weights(noise_levels(self.scheduler), self.weighting)
        gaps = torch.zeros(len(codes), k, len(times), dtype=self.dtype, device=self.device)
        maps = torch.zeros(len(times) * explain, *self.shape, dtype=self.dtype, device=self.device)
        room, firsts, kept = max(1, self.batch_size // k), [], []

        def size(gap: Tensor) -> Tensor:
            return gap.square().flatten(2).sum(2)

        for group in progress_bar(torch.arange(n).split(room), "Denoising", progress):
            edges = ((walker >= group[0]) & (walker <= group[-1]) & (walker != judge)).nonzero()[:, 0]
            states: list[Tensor] = []
            walk = self._walk(conditions, walkers[group].expand(len(times), -1), seed)
            for step, (x, seen, own) in enumerate(walk):
                states = [*states, x] if explain else [x]
                if step == 0:  # every trajectory starts at one state, so these outputs serve every edge
                    firsts.append(own)
                elif own is not None and len(edges):
                    for part in edges.split(room):
                        at = walker[part] - group[0]
                        gap = own[at] - self._outputs(seen, times[step], conditions, at, walkers[judge[part]])
                        gaps[part, :, step] = size(gap)  # both texts are asked at the same x
                        if explain:
                            maps[step] += gap.square().mean(1).sum(0) / 2
            kept.append(torch.stack(states, dim=2))
        first, paths = torch.cat(firsts), torch.cat(kept)
        endings = gaps.new_empty(len(codes), k)
        for part in torch.arange(len(codes)).split(room):
            gaps[part, :, 0] = size(first[walker[part]] - first[judge[part]])
            endings[part] = size(paths[walker[part], :, -1] - paths[judge[part], :, -1])
        if not (gaps.isfinite().all() and endings.isfinite().all()):
            raise InputError("The model's output contains NaN or infinity. If it is in float16, load it in float32.")
        both = (gaps.cpu().double() * scale)[where].view(2, len(pairs), k, -1).mean(0)
        found = Distances(both, endings.cpu().double()[where[: len(pairs)]], weights)
        if not explain:
            return found
        maps[0] = (first[0] - first[-1]).square().mean(0)
        shares = (maps.cpu().double().movedim(0, -1) * scale * weights).movedim(-1, 0)
        return Explanation(found.gaps[0], found.endings[0], weights, shares, paths[index].cpu())
