"""Stage 1, box pretraining, and stage 2, instruction tuning. Both lower the cross-entropy of the answers' tokens."""

import random
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from iclr26lib.conventions import evaluating, seeded
from iclr26lib.data.clouds import Shape
from iclr26lib.errors import InputError
from iclr26lib.models.scoring import check_fits
from iclr26lib.models.tiny import tiny_model, tiny_tokenizer
from iclr26lib.models.training import Phase, train
from iclr26lib.papers.partx.boxes import BINS
from iclr26lib.papers.partx.encoder import PointEncoder, sample
from iclr26lib.papers.partx.model import PartModel
from iclr26lib.papers.partx.packing import pack
from iclr26lib.papers.partx.tasks import Example, make_examples

Pair = tuple[list[int], list[int]]  # a prompt's ids, and its answer's


def small_decoder(examples: Sequence[Example], blocks: int = 3, width: int = 64, seed: int = 0) -> tuple[Any, Any]:
    """An untrained Llama, and a tokenizer that is fitted to these examples' words."""
    texts = [f" {program.text}" for example in examples[:300] for task in example.tasks for program in task[1:]]
    tokenizer, rope = tiny_tokenizer(texts), {"rope_type": "default", "rope_theta": 1e6}
    return tiny_model(
        tokenizer, blocks=blocks, width=width, seed=seed, num_key_value_heads=4, rope_parameters=rope
    ), tokenizer


def packed_loss(model: PartModel, prefix: Tensor, rows: Sequence[Sequence[Pair]], blur: float = 0.0) -> Tensor:
    """The mean of -log p(y_t | y_<t, cloud, prompt). With `blur`, a coordinate's target spreads over nearby bins."""
    x, _, positions, owners = pack(model, prefix, [[prompt + answer[:-1] for prompt, answer in row] for row in rows])
    before = [[t >= len(prompt) - 1 for prompt, answer in row for t in range(len(prompt + answer) - 1)] for row in rows]
    at = torch.zeros(owners.shape, dtype=torch.bool)
    at[owners.cpu() >= 0] = torch.tensor([flag for row in before for flag in row])
    logp = model.logits(model.read(x, positions, owners)[at]).log_softmax(1)
    y = owners.new_tensor([token for row in rows for _, answer in row for token in answer])
    loss = F.nll_loss(logp, y, reduction="none")
    if blur:
        q, bins = y - model.words, torch.arange(BINS, device=y.device)
        target = torch.softmax(-0.5 * ((bins - q[:, None]) / blur) ** 2, 1)
        loss = torch.where((q >= 0) & (q < BINS), -(target * logp[:, model.words : model.words + BINS]).sum(1), loss)
    # Every task counts the same. Otherwise the many coordinates of a listing would drown a three-word answer.
    lengths = owners.new_tensor([len(answer) for row in rows for _, answer in row])
    return (loss / lengths.repeat_interleave(lengths)).sum() / len(lengths)


def tune(
    model: PartModel,
    examples: Sequence[Example],
    phase: Phase,
    *,
    train_words: bool = False,
    row_tokens: int = 96,
    blur: float = 0.0,
) -> Tensor:
    """Stage 2. It trains all but the old words' embeddings and any encoder that is frozen. Returns each step's loss.

    A decoder that was never pretrained needs `train_words`. A step takes as many of each cloud's tasks as fit in
    `row_tokens`, and always one.
    """
    if not len(examples) or not all(example.tasks for example in examples):
        raise InputError("Tuning needs one example or more, each with a task or more")
    spelled = iter(model.spell([program for example in examples for task in example.tasks for program in task[1:]]))
    pairs = [[(next(spelled), next(spelled)) for _ in example.tasks] for example in examples]
    longest = max(len(prompt + answer) for row in pairs for prompt, answer in row)
    check_fits(model.lm, [sum(encoder.tokens for encoder in model.encoders) + longest])
    points, rng = sample([example.cloud for example in examples], model.points), random.Random(phase.seed)
    with evaluating(model):  # a frozen encoder reads each cloud once
        frozen = [encoder for encoder in model.encoders if not any(w.requires_grad for w in encoder.parameters())]
        kept = {encoder: torch.cat([encoder(part) for part in points.split(64)]) for encoder in frozen}

    def some(tasks: list[Pair]) -> list[Pair]:
        chosen, room = list[Pair](), row_tokens
        for prompt, answer in rng.sample(tasks, len(tasks)):
            if len(prompt + answer) <= room or not chosen:
                chosen, room = [*chosen, (prompt, answer)], room - len(prompt + answer)
        return chosen

    def loss(rows: Tensor) -> Tensor:
        prefix = model.prefix([kept[e][rows] if e in kept else e(points[rows]) for e in model.encoders])
        return packed_loss(model, prefix, [some(pairs[row]) for row in rows.tolist()], blur)

    words = set() if train_words else {model.lm.get_input_embeddings().weight, model.lm.get_output_embeddings().weight}
    return train(model, [w for w in model.parameters() if w.requires_grad and w not in words], loss, len(pairs), phase)


def pretrain(structure: PointEncoder, shapes: Sequence[Shape], phase: Phase, blur: float = 0.0) -> Tensor:
    """Stage 1. The encoder learns to feed a light decoder that lists boxes. That is thrown away, and it is frozen."""
    examples = make_examples(shapes, [0], seed=phase.seed)
    lm, tokenizer = small_decoder(examples, 2, structure.width, phase.seed)
    with seeded(phase.seed):
        model = PartModel([structure.requires_grad_(True)], lm.to(structure.embed.weight.device), tokenizer)
    losses = tune(model, examples, phase, train_words=True, blur=blur)
    structure.requires_grad_(False)
    return losses
