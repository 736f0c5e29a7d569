"""Which layers are matched, and the two losses that a teacher adds: on its attention, and on its logits."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from iclr26lib.errors import InputError, unknown
from iclr26lib.models.encoded import IMAGE, PADDING

MIDDLE = (0.3, 0.7)
VARIANTS = ("paper", "code", "text")


def band_layers(depth: int, band: tuple[float, float] = MIDDLE) -> range:
    """The layers whose middle lies in this share of the depth.

    >>> band_layers(8), band_layers(4)
    (range(2, 6), range(1, 3))
    """
    layers = range(math.ceil(band[0] * depth - 0.5), math.floor(band[1] * depth + 0.5))
    if not 0 <= band[0] < band[1] <= 1 or not layers:
        raise InputError(f"The band {band} must lie between 0 and 1, and hold at least one of {depth} layers")
    return layers


def group(maps: Tensor, k: int) -> Tensor:
    """The means of k sliding windows over a teacher's m layers, each m - k + 1 wide: (chats, k, tokens, tokens)."""
    if not 1 <= k <= maps.shape[1]:
        raise InputError(
            f"The two models cannot be matched: the student has {k} layers in the band, and the teacher {maps.shape[1]}"
        )
    return maps.unfold(1, maps.shape[1] - k + 1, 1).mean(-1)


def entries(roles: Tensor, variant: str) -> Tensor:
    """Which entries of a map a variant reads, (chats, 1, tokens, tokens). The columns are always the image's."""
    if variant not in VARIANTS:
        raise unknown("variant", variant, VARIANTS)
    image, real = roles == IMAGE, roles != PADDING
    rows = {"paper": real, "code": image, "text": real & ~image}[variant]
    return (rows[:, :, None] & image[:, None, :])[:, None]


def _calm(maps: Tensor, block: Tensor) -> Tensor:
    """Entries no more than a standard deviation above the block's mean. The rest are taken for attention sinks."""
    count = block.sum((2, 3), keepdim=True)
    mean = (maps * block).sum((2, 3), keepdim=True) / count
    return maps <= mean + (((maps - mean) * block).square().sum((2, 3), keepdim=True) / (count - 1)).sqrt()


def similarity(student: Tensor, teacher: Tensor, roles: Tensor, variant: str = "paper") -> Tensor:
    """The cosine between two models' attention to the image, (chats, layers)."""
    if student.shape != teacher.shape:
        raise InputError(f"The maps differ in shape: {tuple(student.shape)} and {tuple(teacher.shape)}")
    used = entries(roles.to(student.device), variant)
    if variant == "code":  # drop the sinks, and then average each column over the rows that are left
        used = used & _calm(student.detach(), used) & _calm(teacher, used) & (teacher != 0)
        s, t = ((maps * used).sum(2) / used.sum(2).clamp(min=1) for maps in (student, teacher))
    else:
        s, t = ((maps * used).flatten(2) for maps in (student, teacher))
    return F.cosine_similarity(s, t, dim=2)


def attention_loss(student: Tensor, teacher: Tensor, roles: Tensor, variant: str = "paper") -> Tensor:
    """L_ADL = 1 - cos: a mean over layers, or in the authors' code a sum. A chat with no picture adds nothing."""
    distance = (1 - similarity(student, teacher, roles, variant)) * (roles == IMAGE).any(1, True).to(student)
    return distance.sum(1).mean() if variant == "code" else distance.mean()


def logit_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """L_KD = -Σ p_T log p_S, a mean over the answers' tokens. A teacher's extra words are cut off first."""
    return F.cross_entropy(student, torch.softmax(teacher[:, : student.shape[1]], 1))
