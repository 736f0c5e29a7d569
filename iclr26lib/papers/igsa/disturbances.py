"""What may happen to an image on its way to a model. Each function here returns a function of a batch in [0, 1]."""

import io
import math
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import conv2d, grid_sample, interpolate, pad

from iclr26lib.conventions import generator
from iclr26lib.errors import InputError

Disturbance = Callable[[Tensor], Tensor]


def _check(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise InputError(f"{name} must be from {least} to {most}, got {value}")


def unchanged(images: Tensor) -> Tensor:
    """No disturbance."""
    return images


def noise(sigma: float, seed: int = 0) -> Disturbance:
    """Add Gaussian noise. IGSA and EOT rehearse this one, so it is not an unknown disturbance for them."""
    _check("sigma", sigma, 0, 10)
    return lambda x: (x + sigma * torch.randn(x.shape, generator=generator(seed)).to(x)).clamp(0, 1)


def jpeg(quality: int) -> Disturbance:
    """Save as a JPEG, and read it back."""
    _check("quality", quality, 1, 100)

    def once(pixels: np.ndarray) -> np.ndarray:
        Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(
            file := io.BytesIO(), "JPEG", quality=quality
        )
        return np.asarray(Image.open(file)).reshape(pixels.shape)

    def disturb(x: Tensor) -> Tensor:
        files = (255 * x).round().byte().permute(0, 2, 3, 1).cpu().numpy()
        return torch.from_numpy(np.stack([once(pixels) for pixels in files])).permute(0, 3, 1, 2).to(x) / 255

    return disturb


def blur(sigma: float) -> Disturbance:
    """A Gaussian blur of `sigma` pixels, cut off at two sigmas."""
    _check("sigma", sigma, 0, 100)

    def disturb(x: Tensor) -> Tensor:
        reach = min(math.ceil(2 * sigma), min(x.shape[2:]) - 1)
        kernel = (-((torch.arange(-reach, reach + 1).to(x) / sigma) ** 2) / 2).softmax(0)
        planes = pad(x.flatten(0, 1)[:, None], [reach] * 4, mode="reflect")
        return conv2d(conv2d(planes, kernel.view(1, 1, 1, -1)), kernel.view(1, 1, -1, 1)).view(x.shape).clamp(0, 1)

    return disturb if sigma else unchanged


def brightness(factor: float) -> Disturbance:
    """Multiply every pixel: 0 is black, and 1 changes nothing."""
    _check("factor", factor, 0, 255)
    return lambda x: (factor * x).clamp(0, 1)


def contrast(factor: float) -> Disturbance:
    """Scale the distance from the image's mean grey: 0 is flat, and 1 changes nothing."""
    _check("factor", factor, 0, 255)

    def disturb(x: Tensor) -> Tensor:
        grey = (x.mean((2, 3)).expand(-1, 3) @ x.new_tensor([0.299, 0.587, 0.114])).view(-1, 1, 1, 1)
        return (grey + factor * (x - grey)).clamp(0, 1)

    return disturb


def resize(scale: float) -> Disturbance:
    """Rescale, then crop the middle or pad with black to get the old size back."""
    _check("scale", scale, 0.05, 8)

    def disturb(x: Tensor) -> Tensor:
        size = [max(1, int(side * scale)) for side in x.shape[2:]]
        tall, wide = x.shape[2] - size[0], x.shape[3] - size[1]  # negative padding crops
        scaled = interpolate(x, size, mode="bilinear", antialias=True).clamp(0, 1)
        return pad(scaled, [wide // 2, wide - wide // 2, tall // 2, tall - tall // 2])

    return disturb


def _warp(x: Tensor, matrix: Tensor) -> Tensor:
    """Fill each pixel from where `matrix` (3, 3) sends it, in coordinates from -1 to 1. Outside the image is black."""
    rows, columns = ((2 * torch.arange(side, dtype=torch.float64) + 1) / side - 1 for side in x.shape[2:])
    down, across = torch.meshgrid(rows, columns, indexing="ij")
    points = torch.stack([across, down, torch.ones_like(down)], dim=-1) @ matrix.double().T
    grid = (points[..., :2] / points[..., 2:]).to(x).expand(len(x), -1, -1, -1)
    return grid_sample(x, grid, align_corners=False).clamp(0, 1)


def rotate(degrees: float) -> Disturbance:
    """Turn anticlockwise about the middle, with bilinear sampling."""
    _check("degrees", degrees, -360, 360)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))

    def disturb(x: Tensor) -> Tensor:
        aspect = x.shape[2] / x.shape[3]
        return _warp(x, torch.tensor([[cos, -sin * aspect, 0], [sin / aspect, cos, 0], [0, 0, 1]], dtype=torch.float64))

    return disturb


def perspective(distortion: float, seed: int = 0) -> Disturbance:
    """Pull each corner inwards by a random amount, up to `distortion` of the way to the middle."""
    _check("distortion", distortion, 0, 0.9)
    corners = torch.tensor([[-1, -1], [1, -1], [1, 1], [-1, 1]], dtype=torch.float64)
    moved = corners * (1 - distortion * torch.rand(4, 2, generator=generator(seed)))
    equations = []  # for the eight free entries of the matrix that takes each moved corner back to its own
    for (x, y), (u, v) in zip(moved.tolist(), corners.tolist(), strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    entries = torch.linalg.solve(corners.new_tensor(equations), corners.flatten())
    return lambda images: _warp(images, pad(entries, [0, 1], value=1).view(3, 3))


def combined(*disturbances: Disturbance) -> Disturbance:
    """One after another."""

    def disturb(x: Tensor) -> Tensor:
        for one in disturbances:
            x = one(x)
        return x

    return disturb
