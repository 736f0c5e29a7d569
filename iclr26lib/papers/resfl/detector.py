"""A one-class object detector in which every cell of a grid holds a Dirichlet over "background" and "object"."""

from pathlib import Path

import torch
from torch import Tensor, nn

from iclr26lib.conventions import seeded
from iclr26lib.data.people import Examples
from iclr26lib.errors import InputError
from iclr26lib.fairness import UNKNOWN
from iclr26lib.papers.resfl.boxes import average_precision, match, suppress
from iclr26lib.papers.resfl.evidence import evidence, evidential_loss
from iclr26lib.papers.resfl.tasks import Output, Scored, Seen, Task

GAIN = 4  # on the logits: evidence grows only linearly with them, so confidence would take very long
REACH = 0.7  # a cell answers for an object whose centre is within this many cells of its own


def _centres(cells: int, like: Tensor) -> Tensor:
    """Of a square grid's cells, row by row, as (across, down) in shares of the side: (cells, 2)."""
    side = round(cells**0.5)
    index = torch.arange(cells, device=like.device)
    return (torch.stack([index % side, index // side], 1).to(like.dtype) + 0.5) / side


class Detector(Task):
    """Any `backbone` from square images to a map (images, `width`, side, side), with an evidential head on each cell.

    An object counts as found if a box with a confidence over 0.5 overlaps it by `found_at` or more.
    """

    gate = 0.3  # the authors' own, for mAP

    def __init__(self, backbone: nn.Module, width: int, found_at: float = 0.5, seed: int = 0) -> None:
        super().__init__()
        with seeded(seed):
            self.backbone, self.head, self.width, self.found_at = backbone, nn.Linear(width, 6), width, found_at

    def forward(self, x: Tensor) -> Output:
        """Features (images, cells, width), α (images, cells, 2) and boxes (images, cells, 4)."""
        maps = self.backbone(x)
        if maps.ndim != 4 or maps.shape[2] != maps.shape[3]:
            raise InputError(f"The backbone must give (images, width, side, side), but gave {tuple(maps.shape)}")
        h = maps.flatten(2).transpose(1, 2)
        logits, shift, size = self.head(h).split(2, dim=2)
        centre, half = _centres(h.shape[1], h) + shift / maps.shape[2], (size - 0.5).sigmoid() / 2
        return h, evidence(GAIN * logits), torch.cat([centre - half, centre + half], 2)

    def observe(self, output: Output, y: Tensor, group: Tensor, weight: Tensor) -> Seen:
        h, alpha, boxes = output
        cells = h.shape[1]
        offset = (
            _centres(cells, h)[:, None] - (y[:, None, :, :2] + y[:, None, :, 2:]) / 2
        )  # (images, cells, objects, 2)
        distance = (cells**0.5 * offset.abs().amax(3)).masked_fill(group[:, None] == UNKNOWN, torch.inf)
        nearest, owner = distance.min(2)
        positive = nearest < REACH
        surprise = alpha.sum(2).log() - torch.where(positive, alpha[..., 1], alpha[..., 0]).log()
        misfit = (boxes - y.take_along_dim(owner[..., None], 1)).abs().sum(2)
        care = torch.where(positive, 3 * weight.gather(1, owner), 1)  # most cells are background
        task, uncertainty = care * (surprise + 4 * positive * misfit), care * evidential_loss(alpha, positive.long())
        own = distance.argmin(1)[..., None]  # the cell at each object's centre
        return Seen(task.mean(1), uncertainty.mean(1), h.take_along_dim(own, 1), alpha.take_along_dim(own, 1))

    def detections(self, output: Output) -> tuple[Tensor, Tensor]:
        """Each image's boxes and their confidences, after suppression."""
        _, alpha, boxes = output
        return suppress(boxes, alpha[..., 1] / alpha.sum(2))

    def score(self, output: Output, y: Tensor, group: Tensor) -> Scored:
        (boxes, confidence), real = self.detections(output), group != UNKNOWN
        claims = match(boxes, y, real, (self.found_at,))[0].masked_fill(confidence <= 0.5, -1)
        found = (claims[:, :, None] == torch.arange(y.shape[1], device=y.device)).any(1)
        precision = average_precision(match(boxes, y, real), confidence, real).mean()
        return Scored(precision, precision, found, group)

    def precision_by_group(self, scenes: Examples) -> Tensor:
        """Each group's mAP from IoU 0.5 to 0.95."""
        boxes, confidence = self.detections(self.outputs(scenes.x))
        y, group = scenes.y.to(boxes), scenes.group.to(boxes.device)
        claims, real = match(boxes, y, group != UNKNOWN), group != UNKNOWN
        scores = [average_precision(claims, confidence, real, group == g).mean() for g in range(len(scenes.groups))]
        return torch.stack(scores).cpu()

    def reweigh(self, y: Tensor, group: Tensor) -> Tensor:
        """Each group's objects get the same weight in all."""
        counts = group[group != UNKNOWN].bincount()
        return counts.sum() / (counts > 0).sum() / counts.clamp(min=1)[group.clamp(min=0)]

    def check(self, examples: Examples) -> None:
        if examples.y.ndim != 3 or (examples.group == UNKNOWN).all():
            raise InputError("A detector needs boxes: y as (images, objects, 4), with at least one in use")
        super().check(examples)


class _Centred(nn.Module):
    """Pixels around 0, and channels first in memory: under `vmap`, GroupNorm takes no other layout."""

    def forward(self, x: Tensor) -> Tensor:
        return (4 * x - 2).contiguous()


def small_detector(width: int = 32, seed: int = 0) -> Detector:
    """Four convolutions, with a cell for every 8 pixels. GroupNorm keeps examples apart, as DP-SGD needs."""
    with seeded(seed):
        layers: list[nn.Module] = [_Centred()]
        for inputs, outputs, stride in [
            (3, width // 2, 2),
            (width // 2, width, 2),
            (width, width, 2),
            (width, width, 1),
        ]:
            layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.GroupNorm(2, outputs), nn.ReLU()]
        return Detector(nn.Sequential(*layers), width, seed=int(torch.randint(2**31, ())))


class _Trunk(nn.Module):
    """A pretrained ResNet up to its third stage."""

    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        parts = dict(classifier.get_submodule("network").named_children())
        self.register_buffer("mean", classifier.get_buffer("mean"))
        self.register_buffer("std", classifier.get_buffer("std"))
        self.stem = nn.Sequential(parts["conv1"], parts["maxpool"], nn.ReLU()).requires_grad_(False)
        self.stages = nn.Sequential(*(parts[f"layer{i}"] for i in (1, 2, 3))).requires_grad_(True)

    def forward(self, x: Tensor) -> Tensor:
        maps: Tensor = self.stages(self.stem((x - self.get_buffer("mean")) / self.get_buffer("std")))
        return maps.contiguous()


def resnet_detector(name: str | Path = "timm/resnet18.a1_in1k", width: int = 64, seed: int = 0) -> Detector:
    """The same head on a pretrained timm ResNet, with a cell for every 16 pixels. Its BatchNorm is folded away."""
    from iclr26lib.models.convnets import ResNet
    from iclr26lib.models.pretrained_images import load_classifier

    classifier = load_classifier(name, dtype=torch.float32, device="cpu")
    if not isinstance(classifier.network, ResNet):
        raise InputError(f"{str(name)!r} is not one of timm's ResNets. Wrap another backbone in Detector yourself.")
    trunk = _Trunk(classifier)
    with seeded(seed):
        neck = [nn.Conv2d(trunk(torch.zeros(1, 3, 32, 32)).shape[1], width, 1), nn.GroupNorm(2, width), nn.ReLU()]
        return Detector(nn.Sequential(trunk, *neck), width, seed=int(torch.randint(2**31, ()))).train()
