"""A LLaVA for the digit scenes that trains in seconds: a small tower, and transformers' own decoder."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM

from iclr26lib.conventions import evaluating, seeded
from iclr26lib.data.chats import Picture
from iclr26lib.data.grids import COLOURS, WORDS, Scene
from iclr26lib.errors import InputError, unknown
from iclr26lib.models.encoded import Encoder, Layout
from iclr26lib.models.llava import Llava
from iclr26lib.models.training import Phase, train

TOKENS = ("<image>", "<start>", *WORDS)
FEATURES = 32 + 6  # what is in a cell, and its row and column


def _cells(pictures: Sequence[Picture]) -> Tensor:
    """The pixels of each cell, (pictures, 9, 192)."""
    tensors = [picture for picture in pictures if isinstance(picture, Tensor) and picture.shape == (3, 24, 24)]
    if len(tensors) < len(pictures):
        raise InputError("The small tower reads only the digit scenes. For other pictures, use load_llava's encoder.")
    return torch.stack(tensors).view(-1, 3, 3, 8, 3, 8).permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)


def _spell(text: str, place: str) -> list[int]:
    if strange := [word for word in text.split() if word not in WORDS]:
        raise unknown("word", strange[0], WORDS)
    return [TOKENS.index(word) for word in text.split()]


def small_encoder(scenes: Sequence[Scene], steps: int = 400, seed: int = 0) -> Encoder:
    """Train a tower to read one cell's digit and colour, and freeze it. It gives a token for each of the nine cells."""
    cell, digit, colour = torch.tensor([scene.items for scene in scenes]).unbind(2)
    x = _cells([scene.picture for scene in scenes]).take_along_dim(cell[..., None], 1)
    with seeded(seed):
        tower = nn.Sequential(nn.Linear(192, 128), nn.GELU(), nn.Linear(128, 32), nn.LayerNorm(32))
        reader = nn.Sequential(tower, nn.Linear(32, 10 + len(COLOURS)))

    def loss(rows: Tensor) -> Tensor:
        logits = reader(x[rows] + 0.15 * torch.randn_like(x[rows])).mT
        return F.cross_entropy(logits[:, :10], digit[rows]) + F.cross_entropy(logits[:, 10:], colour[rows])

    train(reader, reader.parameters(), loss, len(x), Phase(steps, 1e-2, seed=seed))
    place = 3 * torch.cat([torch.eye(3).repeat_interleave(3, 0), torch.eye(3).repeat(3, 1)], 1)

    def see(pictures: list[Picture]) -> Tensor:
        with evaluating(tower):
            content = tower(cells := _cells(pictures))
        return torch.cat([content, place.expand(len(cells), 9, 6)], 2) * cells.any(2, keepdim=True)  # empty is 0

    return Encoder(see, _spell, lambda ids: " ".join(TOKENS[i] for i in ids), Layout([1] + [0] * 9, [1], image_id=0))


def small_llava(blocks: int, width: int, architecture: str = "llama", seed: int = 0) -> Llava:
    """An untrained model for `small_encoder`'s chats, with LLaVA's two-layer adapter."""
    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": blocks, "head_dim": width // 4}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 4, "vocab_size": len(TOKENS)}
    plain = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"]) | {"tie_word_embeddings": False}
    plain["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e6}  # most of a head then ignores distance
    config = AutoConfig.for_model(architecture, initializer_range=0.06, **sizes, **plain)
    with seeded(seed):
        lm = AutoModelForCausalLM.from_config(config)
        nn.init.normal_(lm.get_input_embeddings().weight, std=0.3)  # as loud as the image tokens
        return Llava(nn.Sequential(nn.Linear(FEATURES, width), nn.GELU(), nn.Linear(width, width)), lm, TOKENS).eval()
