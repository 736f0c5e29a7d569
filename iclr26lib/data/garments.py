"""Captioned pictures for a small text-to-image model: grey garments, dyed and patterned, with generated captions."""

import colorsys
from collections.abc import Sequence

import torch
from torch import Tensor

from iclr26lib.conventions import generator

# Model-written synonyms. The garments are in the order of Fashion-MNIST's classes, and the colours go round the hues.
GARMENTS = [
    ("t-shirt", "tee"),
    ("trousers", "slacks"),
    ("pullover", "sweater"),
    ("dress", "frock"),
    ("coat", "jacket"),
    ("sandal", "flip-flop"),
    ("shirt", "blouse"),
    ("sneaker", "trainer"),
    ("bag", "purse"),
    ("boot", "bootie"),
]
FAMILIES = torch.tensor([0, 1, 0, 0, 0, 2, 0, 2, 3, 2])  # upper body, legs, feet, bags
COLOURS = [
    ("red", "scarlet"),
    ("yellow", "golden"),
    ("green", "emerald"),
    ("cyan", "turquoise"),
    ("blue", "azure"),
    ("pink", "magenta"),
]
PATTERNS = [("plain", "unpatterned"), ("striped", "banded"), ("checked", "chequered")]
OPENINGS = ["the", "my", "a photo of the", "a picture of my"]
KINDS = (PATTERNS, COLOURS, GARMENTS)  # a picture's attributes are an index into each
VOCABULARY = sorted({*" ".join(OPENINGS).split(), *(word for kind in KINDS for words in kind for word in words)})
DYES = torch.tensor([colorsys.hsv_to_rgb(hue / 6, 0.8, 1) for hue in range(6)])


def random_attributes(count: int, rng: torch.Generator) -> Tensor:
    """Rows of pattern, colour and garment, (count, 3)."""
    return torch.stack([torch.randint(len(kind), (count,), generator=rng) for kind in KINDS], dim=1)


def dye(grey: Tensor, attributes: Tensor, rng: torch.Generator) -> Tensor:
    """Colour grey pictures (n, 1, h, w), and print their patterns. Each pattern has the same mean brightness."""
    phases = torch.randint(2, (2, len(grey), 1), generator=rng)  # and no fixed place, so no mean picture shows it
    down, across = (1 - 2 * ((torch.arange(side) // 2 + p) % 2) for side, p in zip(grey.shape[2:], phases, strict=True))
    pattern = attributes[:, 0, None, None]
    wave = (pattern > 0) * down[:, :, None] * torch.where(pattern == 2, across[:, None, :], 1)
    return grey.sqrt() * (DYES[attributes[:, 1], :, None, None] * (0.7 + 0.3 * wave[:, None])).to(grey)


def captions(attributes: Tensor, rng: torch.Generator) -> list[str]:
    """A caption for each row, with its opening and its synonyms chosen at random."""
    choices = torch.randint(4, (len(attributes), 4), generator=rng).tolist()
    return [
        " ".join([OPENINGS[opening], *(kind[i][pick % 2] for kind, i, pick in zip(KINDS, row, picks, strict=True))])
        for row, (opening, *picks) in zip(attributes.tolist(), choices, strict=True)
    ]


def caption_pairs(count: int, seed: int = 0) -> tuple[Sequence[tuple[str, str]], Tensor]:
    """Pairs of captions, and how alike each pair is in pattern, colour and garment, (count, 3) in [0, 1].

    The likeness is a model-written rubric: 1 for the same, and 1/2 for a neighbouring hue or a garment's family.
    """
    rng = generator(seed)
    a, b = random_attributes(count, rng), random_attributes(count, rng)
    b = a.where(torch.rand(count, 3, generator=rng) < torch.tensor([0.25, 0.4, 0.4]), b)  # or few would be alike
    hues = (a[:, 1] - b[:, 1]) % 6
    near = torch.stack([a[:, 0] < 0, (hues == 1) | (hues == 5), FAMILIES[a[:, 2]] == FAMILIES[b[:, 2]]], dim=1)
    return list(zip(captions(a, rng), captions(b, rng), strict=True)), torch.where(a == b, 1.0, near / 2)
