"""Attack steps at equal passes of a pretrained ResNet-18."""

from collections.abc import Iterator

import torch
import torchattacks
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import iclr26lib.papers.igsa as igsa
from benchmarks.timing import Row, compare
from iclr26lib.conventions import fastest_dtype, generator
from iclr26lib.data.image_sets import load_photos
from iclr26lib.models.convnets import ResNet
from iclr26lib.models.hub import model_folder
from iclr26lib.models.pretrained_images import load_classifier
from iclr26lib.papers.igsa.attack import Dice

NAME, EPS = "timm/resnet18.a1_in1k", 16 / 255


class AsPublished(nn.Module):
    """The same weights and precision as torchvision or timm would give them: BatchNorm in place, channels first."""

    def __init__(self, mean: Tensor, std: Tensor, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.mean, self.std, self.dtype = ResNet(1000), mean, std, dtype
        self.network.load_state_dict(load_file(model_folder(NAME) / "model.safetensors"))
        self.to(mean.device, dtype).eval().requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.network(((x - self.mean) / self.std).to(self.dtype).contiguous())
        return logits.float()


def attacks(count: int, side: int, samples: int, steps: int, device: torch.device) -> Iterator[Row]:
    fast, x = load_classifier(NAME, device=device), load_photos("builtin", side, count).images.to(device)
    usual, target = AsPublished(fast.mean, fast.std, fastest_dtype(device)), torch.arange(count, device=device)
    size = f"{count} x {side} x {side} pixels, {str(usual.dtype).removeprefix('torch.')}"

    def error(a: Tensor, b: Tensor) -> float:
        """Rounding flips signs, and the paths then part. So compare how far each has lowered the loss."""
        start, ours, theirs = (cross_entropy(fast(images), target).item() for images in (x, a, b))
        return abs(ours - theirs) / start

    def package(model: nn.Module) -> Tensor:
        attack = torchattacks.PGD(model, EPS, EPS / 10, steps, random_start=False)
        attack.set_mode_targeted_by_label(quiet=True)
        result: Tensor = attack(x, target)
        return result

    def loop() -> Tensor:
        seeds = torch.randint(2**31, (count,), generator=generator(0)).tolist()
        dice, adv = Dice([torch.Generator(device).manual_seed(seed) for seed in seeds], x), x
        for _ in range(steps):
            vote = torch.zeros_like(x)
            for phi in 0.1 * dice.noise(samples).transpose(0, 1):
                noisy = (adv + phi).requires_grad_()
                h = 0.05 * phi + 0.4 * torch.autograd.grad(cross_entropy(usual(noisy), target), noisy)[0].sign()
                with torch.no_grad():
                    vote += cross_entropy(usual(adv + h), target, reduction="none").view(-1, 1, 1, 1) * h
            adv = (adv - EPS / 10 * vote.sign()).clamp(x - EPS, x + EPS).clamp(0, 1)
        return adv

    yield from compare(
        "PGD",
        f"{size}, {steps} steps",
        lambda: igsa.PGD(steps=steps, rounded=False)(fast, x, target=target),
        {"torchattacks": lambda: package(usual), "torchattacks, given our loaded model": lambda: package(fast)},
        error=error,
        tolerance=0.2,
    )
    yield from compare(
        "IGSA",
        f"{size}, N = {samples}, {steps} steps",
        lambda: igsa.IGSA(steps=steps, samples=samples, rounded=False)(fast, x, target=target),
        {"baseline: a loop over the samples, with input gradients only": loop},
        error=error,
        tolerance=0.2,
    )


def rows(device: torch.device) -> Iterator[Row]:
    yield from attacks(1, 96, 12, 3, device)
    yield from attacks(10, 224, 3, 2, device)
