"""Convolutional classifiers: the ResNet, with torchvision's parameter names, and a plain network for small images."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from iclr26lib.conventions import seeded

RESNETS = {  # the blocks in each stage, and whether they are bottlenecks
    "resnet18": ((2, 2, 2, 2), False),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet50": ((3, 4, 6, 3), True),
    "resnet101": ((3, 4, 23, 3), True),
}


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)


class Block(nn.Module):
    """relu(x + f(x)), where f is two 3x3 convolutions, or a bottleneck of 1x1, 3x3 and 1x1."""

    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs, self.depth = (4 * width, 3) if bottleneck else (width, 2)
        if bottleneck:
            convs = [_conv(inputs, width, 1), _conv(width, width, 3, stride), _conv(width, self.outputs, 1)]
        else:
            convs = [_conv(inputs, width, 3, stride), _conv(width, width, 3)]
        for i, conv in enumerate(convs, 1):
            self.add_module(f"conv{i}", conv)
            self.add_module(f"bn{i}", nn.BatchNorm2d(conv.out_channels))
        self.downsample: nn.Module = nn.Identity()
        if stride > 1 or inputs != self.outputs:
            self.downsample = nn.Sequential(_conv(inputs, self.outputs, 1, stride), nn.BatchNorm2d(self.outputs))

    def forward(self, x: Tensor) -> Tensor:
        h = x
        for i in range(1, self.depth + 1):
            h = getattr(self, f"bn{i}")(getattr(self, f"conv{i}")(h))
            h = (h.add_(self.downsample(x)) if i == self.depth else h).relu_()
        return h


class ResNet(nn.Module):
    """He et al.'s network. Its first layers shrink the image by `shrink`: 4 for photographs, 1 or 2 for CIFAR."""

    def __init__(
        self,
        classes: int,
        depths: Sequence[int] = (2, 2, 2, 2),
        bottleneck: bool = False,
        width: int = 64,
        shrink: Literal[1, 2, 4] = 4,
    ) -> None:
        super().__init__()
        self.conv1 = _conv(3, width, 7, 2) if shrink == 4 else _conv(3, width, 3, shrink)
        self.bn1 = nn.BatchNorm2d(width)
        self.maxpool = nn.MaxPool2d(3, 2, 1) if shrink == 4 else nn.Identity()
        channels, self.stages = width, len(depths)
        for stage, depth in enumerate(depths):
            blocks = nn.Sequential()
            for i in range(depth):
                block = Block(channels, width * 2**stage, 2 if stage and not i else 1, bottleneck)
                blocks.append(block)
                channels = block.outputs
            self.add_module(f"layer{stage + 1}", blocks)
        self.fc = nn.Linear(channels, classes)

    def forward(self, x: Tensor) -> Tensor:
        h = self.maxpool(self.bn1(self.conv1(x))).relu()  # the two commute, and this order has a quarter of the ReLUs
        for stage in range(self.stages):
            h = getattr(self, f"layer{stage + 1}")(h)
        logits: Tensor = self.fc(h.mean((2, 3)))
        return logits


def fold_batchnorm(network: ResNet) -> None:
    """In evaluation mode a BatchNorm is a fixed scale and shift, so merge each into the convolution before it."""
    for parent in list(network.eval().modules()):
        children = list(parent.named_children())
        for (name, conv), (next_name, norm) in pairwise(children):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                parent.add_module(name, fuse_conv_bn_eval(conv, norm))
                parent.add_module(next_name, nn.Identity())


class Classifier(nn.Module):
    """Images in [0, 1] to logits: the normalisation, layout and precision that `network` wants are handled here."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        network: Any,
        mean: Sequence[float] = (0.5, 0.5, 0.5),
        std: Sequence[float] = (0.25, 0.25, 0.25),
        side: int | None = None,
        classes: Sequence[str] = (),
    ) -> None:
        """`side` is given for a network that takes one size only. `classes` names its outputs."""
        super().__init__()
        self.network, self.side, self.classes = network, side, tuple(classes)
        for name, values in [("mean", mean), ("std", std)]:
            self.register_buffer(name, torch.tensor(values, device=next(network.parameters()).device).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        if self.side and images.shape[2:] != (self.side, self.side):
            images = nn.functional.interpolate(images, self.side, mode="bilinear", antialias=True)
        dtype = next(self.network.parameters()).dtype
        output = self.network(((images - self.mean) / self.std).to(dtype).contiguous(memory_format=torch.channels_last))
        logits: Tensor = getattr(output, "logits", output)
        return logits.to(torch.promote_types(dtype, torch.float32))


def channels_last(model: Classifier) -> Classifier:
    """Put the weights in the layout of the images, or every convolution would copy them."""
    return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def small_convnet(classes: int, width: int = 16, side: int = 32, seed: int = 0) -> Classifier:
    """Three blocks of convolution, BatchNorm, pooling and ReLU, then a linear layer. For a `side` from 8 to 48."""
    with seeded(seed):
        first_stride = -(-side // 16)  # so that the blocks work on at most 16 x 16
        layers: list[nn.Module] = []
        for inputs, outputs, stride in [(3, width, first_stride), (width, 2 * width, 1), (2 * width, 4 * width, 1)]:
            layers += [_conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs), nn.MaxPool2d(2), nn.ReLU()]
        head = nn.Linear(4 * width * (-(-side // first_stride) // 8) ** 2, classes)
        return channels_last(Classifier(nn.Sequential(*layers, nn.Flatten(), head)))


def small_resnet(
    classes: int, width: int = 16, depths: Sequence[int] = (1, 1, 1), shrink: Literal[1, 2, 4] = 2, seed: int = 0
) -> Classifier:
    """A ResNet for small images. `width=64, depths=(2, 2, 2, 2), shrink=1` is the usual ResNet-18 for CIFAR."""
    with seeded(seed):
        return channels_last(Classifier(ResNet(classes, depths, width=width, shrink=shrink)))
