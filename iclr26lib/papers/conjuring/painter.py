"""A text-to-image diffusion model that is small enough to train on a CPU in a minute or two."""

import copy
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss, pixel_shuffle, pixel_unshuffle, silu

from iclr26lib.conventions import check_counts, generator, half_precision, progress_bar, seeded
from iclr26lib.errors import unknown
from iclr26lib.models.stack import warmup_cosine
from iclr26lib.papers.conjuring.conjurer import Conjurer
from iclr26lib.papers.conjuring.schedule import ddim

CONDITION = 128  # numbers that describe the text and the noise level to each block
BLANK_CAPTIONS = 0.1  # the share of training pictures without a caption, so that guidance is possible


class _Block(nn.Module):
    """Two convolutions on a residual path. The condition scales and shifts the channels between them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.film = nn.GroupNorm(1, width), nn.Linear(CONDITION, 2 * width)
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        nn.init.zeros_(self.second.weight)

    def forward(self, h: Tensor, condition: Tensor) -> Tensor:
        scale, shift = self.film(condition)[:, :, None, None].chunk(2, dim=1)
        change: Tensor = self.second(silu(torch.addcmul(shift, self.first(self.norm(h)), 1 + scale)))
        return h + change


class Painter(nn.Module):
    """A U-Net on colour pictures in [-1, 1], whose side is a multiple of 4. A text is the mean of its words' vectors.

    The vectors start at random. All that it can learn about a word is which pictures come with it.
    """

    def __init__(self, vocabulary: Sequence[str], side: int = 28, width: int = 32, seed: int = 0) -> None:
        super().__init__()
        self.words, self.side = {word: i for i, word in enumerate(vocabulary)}, side
        with seeded(seed):
            self.text, self.time = nn.Linear(len(vocabulary), CONDITION, bias=False), nn.Linear(32, CONDITION)
            nn.init.normal_(self.text.weight)
            self.mix = nn.Linear(CONDITION, CONDITION)
            self.enter, self.leave = nn.Conv2d(12, width, 3, padding=1), nn.Conv2d(width, 12, 3, padding=1)
            self.place = nn.Parameter(torch.zeros(1, width, side // 2, side // 2))
            self.down, self.up = nn.Conv2d(width, 2 * width, 2, 2), nn.ConvTranspose2d(2 * width, width, 2, 2)
            self.blocks = nn.ModuleList(_Block(width * factor) for factor in (1, 2, 2, 1))
            self.through = nn.Linear(CONDITION, 1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def encode(self, texts: Sequence[str]) -> Tensor:
        """Each text's vector, (n, 128). The empty text's is 0."""
        bags = [text.lower().split() for text in texts]
        if strangers := [word for bag in bags for word in bag if word not in self.words]:
            raise unknown("word", strangers[0], self.words)
        cells = [row * len(self.words) + self.words[word] for row, bag in enumerate(bags) for word in bag]
        counts = (
            torch.tensor(cells, dtype=torch.long).bincount(minlength=len(bags) * len(self.words)).view(len(bags), -1)
        )
        vectors: Tensor = self.text((counts / counts.sum(1, keepdim=True).clamp(min=1)).to(self.place))
        return vectors

    def forward(self, x: Tensor, t: Tensor, text: Tensor) -> Tensor:
        """v = sqrt(alpha_bar) noise - sqrt(1 - alpha_bar) picture, which unlike the noise is hard at every level."""
        angles = t.to(x).reshape(-1, 1) * torch.logspace(-3, -1, 16, device=x.device)
        time = self.time(torch.cat([angles.sin(), angles.cos()], dim=1))
        c = silu(self.mix(silu(text + time)))
        h = self.enter(pixel_unshuffle(x, 2).contiguous(memory_format=torch.channels_last))  # (n, width, 14, 14)
        fine = self.blocks[0](h + self.place.to(h.dtype), c)
        coarse = self.blocks[2](self.blocks[1](self.down(fine), c), c)  # (n, 2 width, 7, 7)
        v = self.leave(self.blocks[3](fine + self.up(coarse), c))
        return pixel_shuffle(v.float(), 2) + self.through(silu(time))[:, :, None, None] * x

    def conjurer(self, steps: int = 10, **settings: Any) -> Conjurer:
        """The estimator on this model, with `Conjurer`'s settings."""
        shape = (3, self.side, self.side)
        return Conjurer(self, self.encode, shape, ddim(steps, "v_prediction"), device=self.place.device, **settings)


def train_painter(
    painter: Painter,
    batch: Callable[[torch.Generator], tuple[Tensor, Sequence[str]]],
    *,
    steps: int,
    lr: float = 4e-3,
    keep: Collection[int] = (),
    seed: int = 0,
    progress: bool = False,
) -> dict[int, dict[str, Tensor]]:
    """Train in place on `batch(rng)`: pictures in [0, 1] and their captions. Returns the weights at steps `keep`."""
    check_counts(steps=steps)
    device, rng, kept = painter.place.device, generator(seed), {}
    levels = ddim().alphas_cumprod.to(device)
    optimiser = torch.optim.AdamW(painter.parameters(), lr, betas=(0.9, 0.99), fused=True)
    with seeded(seed), torch.enable_grad():
        for step in progress_bar(range(steps), "Training the diffusion model", progress):
            if step in keep:
                kept[step] = copy.deepcopy(painter.state_dict())
            pictures, captions = batch(rng)
            x0, t = 2 * pictures.to(device) - 1, torch.randint(len(levels), (len(pictures),), device=device)
            text = painter.encode(captions) * (torch.rand(len(x0), 1, device=device) > BLANK_CAPTIONS)
            a, noise = levels[t].view(-1, 1, 1, 1), torch.randn_like(x0)
            x, v = a.sqrt() * x0 + (1 - a).sqrt() * noise, a.sqrt() * noise - (1 - a).sqrt() * x0
            with half_precision(device):
                guess = painter(x, t, text)
            mse_loss(guess, v).backward()
            nn.utils.clip_grad_norm_(painter.parameters(), 1.0)
            optimiser.param_groups[0]["lr"] = lr * warmup_cosine(step / steps)
            optimiser.step()
            optimiser.zero_grad()
    return kept | {steps: copy.deepcopy(painter.state_dict())}
