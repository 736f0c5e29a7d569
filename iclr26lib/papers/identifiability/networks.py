"""The small networks whose latents are compared, and training many of them at once."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from iclr26lib.conventions import Array, check_counts, generator, seeded
from iclr26lib.models.stack import train_stack, warmup_cosine
from iclr26lib.papers.identifiability.inputs import as_codes, as_latents


def perceptron(*widths: int) -> nn.Sequential:
    """Linear layers with leaky ReLUs between them."""
    layers = [part for inputs, outputs in pairwise(widths) for part in (nn.Linear(inputs, outputs), nn.LeakyReLU(0.2))]
    return nn.Sequential(*layers[:-1])


class IsometricDecoder(nn.Module):
    """Rotations, with leaky ReLUs between them. Only those distort, so 1 + L is at most leak^(-activations)."""

    leak: Tensor
    starts: Tensor

    def __init__(self, outputs: int, leak: float, activations: int = 3, seed: int = 0) -> None:
        super().__init__()
        shape = (activations + 1, outputs, outputs)
        self.register_buffer("leak", torch.tensor(leak))
        self.register_buffer("starts", torch.linalg.qr(torch.randn(shape, generator=generator(seed))).Q.contiguous())
        self.turns, self.biases = nn.Parameter(torch.zeros(shape)), nn.Parameter(torch.zeros(shape[:2]))

    def forward(self, z: Tensor) -> Tensor:
        identity = torch.eye(self.turns.shape[-1], device=z.device, dtype=z.dtype)
        # The exponential of a skew matrix is a rotation. A short series and squarings use only products, which a
        # CUDA graph can record.
        skew, weights = (self.turns - self.turns.mT) / 32, identity
        for order in (4, 3, 2, 1):
            weights = identity + skew @ weights / order
        weights = self.starts @ torch.linalg.matrix_power(weights, 64)
        h = z @ weights[0, : z.shape[-1]] + self.biases[0]
        for weight, bias in zip(weights[1:], self.biases[1:], strict=True):
            h = torch.where(h > 0, h, self.leak * h) @ weight + bias
        return h


class Autoencoder(nn.Module):
    """A plain autoencoder, a masked one if `masked` is above 0, or a beta-VAE if `beta` is given.

    `patches` (inputs,) numbers the patch of each input, for masking. `decoder` replaces the mirrored one.
    """

    beta: Tensor
    patches: Tensor

    def __init__(
        self,
        inputs: int,
        latents: int,
        hidden: Sequence[int] = (64, 64),
        *,
        masked: float = 0.0,
        patches: Tensor | None = None,
        beta: float | None = None,
        decoder: nn.Module | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.latents, self.masked, self.variational = latents, masked, beta is not None
        self.register_buffer("beta", torch.tensor(float(beta or 0)))
        self.register_buffer("patches", torch.arange(inputs) if patches is None else patches.clone())
        with seeded(seed):
            self.encoder = perceptron(inputs, *hidden, latents * (1 + self.variational))
            self.decoder = decoder or perceptron(latents, *reversed(hidden), inputs)

    def encode(self, x: Tensor) -> Tensor:
        """The latents of whole inputs; for a VAE, their means."""
        z: Tensor = self.encoder(x)[..., : self.latents]
        return z

    def loss(self, x: Tensor) -> Tensor:
        """The squared error of the reconstruction, summed over an input's values."""
        if self.masked:  # it is scored only on the patches that it could not see
            hidden = (torch.rand_like(x) < self.masked).index_select(1, self.patches)
            guess = self.decoder(self.encoder(x * ~hidden / (1 - self.masked))[..., : self.latents])
            return ((guess - x).square() * hidden).sum(1).mean()
        if self.variational:
            mean, log_variance = self.encoder(x).chunk(2, dim=1)
            z = mean + torch.randn_like(mean) * (log_variance / 2).exp()
            kl = (mean.square() + log_variance.exp() - log_variance - 1).sum(1) / 2
            return ((self.decoder(z) - x).square().sum(1) + self.beta * kl).mean()
        return (self.decoder(self.encoder(x)) - x).square().sum(1).mean()


class Supervised(nn.Module):
    """A classifier whose hidden layers can be read."""

    def __init__(self, inputs: int, classes: int, hidden: Sequence[int] = (64, 32, 16), seed: int = 0) -> None:
        super().__init__()
        with seeded(seed):
            self.layers = perceptron(inputs, *hidden, classes)

    def encode(self, x: Tensor, layer: int) -> Tensor:
        """Hidden layer `layer`, counted from 1, before its activation."""
        h: Tensor = self.layers[: 2 * layer - 1](x)
        return h

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        return -self.layers(x).log_softmax(1).gather(1, y[:, None]).mean()


def fit(
    models: Sequence[Any],
    x: Array,
    labels: Array | None = None,
    *,
    steps: int,
    batch_size: int = 64,
    lr: float = 4e-3,
    weight_decay: float | Sequence[float] = 0.1,
    seed: int = 0,
    progress: bool = False,
) -> Tensor:
    """Train models of one kind on the rows of `x`, each with batches of its own. Returns the losses (steps, models)."""
    check_counts(steps=steps, batch_size=batch_size, models=len(models))
    device, rng = next(models[0].parameters()).device, generator(seed)
    data = [as_latents(x, "x").to(device, torch.float32)]
    if labels is not None:
        data.append(torch.from_numpy(as_codes(labels, "labels", len(data[0]))).to(device))

    def batch(_: int) -> list[Tensor]:
        rows = torch.randint(len(data[0]), (len(models) * batch_size,), generator=rng).to(device)
        return [tensor.index_select(0, rows).unflatten(0, (len(models), -1)) for tensor in data]

    options: dict[str, Any] = {"lr": lr, "weight_decay": weight_decay, "seed": seed, "progress": progress}
    return train_stack(models, type(models[0]).loss, batch, steps=steps, schedule=warmup_cosine, **options)
