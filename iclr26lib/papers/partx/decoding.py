"""Greedy decoding under the grammar. All of a cloud's prompts grow side by side, behind one copy of its tokens."""

from collections.abc import Sequence
from itertools import takewhile

import torch
from torch import Tensor
from transformers import DynamicCache

from iclr26lib.conventions import check_counts, evaluating, progress_bar
from iclr26lib.data.clouds import Cloud
from iclr26lib.errors import InputError
from iclr26lib.models.language import caching
from iclr26lib.models.scoring import check_fits, checked
from iclr26lib.papers.partx.encoder import sample
from iclr26lib.papers.partx.grammar import Constraint
from iclr26lib.papers.partx.model import UNUSED, PartModel
from iclr26lib.papers.partx.packing import pack
from iclr26lib.papers.partx.program import Program, ProgramError

CLOUDS_AT_ONCE, PROMPTS_AT_ONCE = 32, 12
LONGEST_CLOSE = 12  # with so many tokens to spare, the limit has no say in a program


def grow(
    model: PartModel, prefix: Tensor, prompts: Sequence[Sequence[list[int]]], steps: int, constrained: bool = True
) -> Tensor:
    """The ids that follow equally many prompts for each cloud, (clouds, prompts, steps), padded with the end token."""
    x, _, positions, owners = pack(model, prefix, prompts)
    check_fits(model.lm, [int(positions.max()) + steps])
    cache, lengths = DynamicCache(), owners.new_tensor([[len(ids) for ids in row] for row in prompts])
    hidden = model.read(x, positions, owners, **caching(model.lm, cache))
    hidden = hidden.take_along_dim((prefix.shape[1] + lengths.cumsum(1) - 1)[..., None], 1)
    written, rule = (
        owners.new_full((*lengths.shape, steps), model.end),
        Constraint(model.kinds.to(x.device), lengths.numel(), steps),
    )
    clouds, (cloud, owner) = torch.arange(len(prompts), device=x.device), torch.ones_like(lengths).nonzero().T
    hidden = hidden.flatten(0, 1)
    for step in range(steps):
        logits = checked(model.lm, model.logits(hidden))
        ids = (logits.masked_fill(~rule.allowed(), -torch.inf) if constrained else logits).argmax(1)
        written[cloud, owner, step], going = ids, ids != model.end
        if not going.any() or step == steps - 1:
            break
        rule.advance(ids)
        rule.keep(going)
        ids, cloud, owner = ids[going], cloud[going], owner[going]
        live, row, counts = cloud.unique_consecutive(return_inverse=True, return_counts=True)
        if len(live) < len(clouds):  # a cloud whose programs have all ended leaves the batch
            cache.batch_select_indices(stay := torch.isin(clouds, live).nonzero()[:, 0])
            clouds, owners = live, owners[stay]
        slot = torch.arange(len(ids), device=x.device) - (counts.cumsum(0) - counts)[row]
        new = owners.new_tensor([0, 0, UNUSED]).repeat(len(live), int(counts.max()), 1)
        new[row, slot] = torch.stack([ids, prefix.shape[1] + lengths[cloud, owner] + step, owner], 1)
        owners = torch.cat([owners, new[..., 2]], 1)
        hidden = model.read(model.embed(new[..., 0]), new[..., 1], owners, **caching(model.lm, cache))[row, slot]
    return written


def ask_many(
    model: PartModel,
    clouds: Sequence[Cloud],
    prompts: Sequence[Sequence[str | Program]],
    *,
    max_new_tokens: int = 512,
    close_early: bool = False,
    constrained: bool = True,
    progress: bool = False,
) -> list[list[Program | None]]:
    """A program for each of each cloud's prompts. Only without the constraint can one be malformed, and so None.

    A program that would pass `max_new_tokens` is an error, unless `close_early` lets the grammar end it there.
    """
    check_counts(max_new_tokens=max_new_tokens)
    if (
        len(prompts) != len(clouds)
        or any(isinstance(row, str | Program) for row in prompts)
        or len(set(map(len, prompts))) != 1
    ):
        raise InputError("Expected a list of prompts for each cloud, all of one length")
    points, found = sample(clouds, model.points), [list[Program | None]() for _ in clouds]
    spelled = [model.spell([Program((one,)) if isinstance(one, str) else one for one in row]) for row in prompts]
    steps = max_new_tokens + (0 if close_early else LONGEST_CLOSE)
    with evaluating(model):
        for start in progress_bar(range(0, len(clouds), CLOUDS_AT_ONCE), "Decoding", progress):
            part = slice(start, start + CLOUDS_AT_ONCE)
            prefix = model.prefix([encoder(points[part]) for encoder in model.encoders])
            for first in range(0, len(prompts[0]), PROMPTS_AT_ONCE):
                asked = [row[first : first + PROMPTS_AT_ONCE] for row in spelled[part]]
                written = grow(model, prefix, asked, steps, constrained)
                if (written[..., max_new_tokens:] != model.end).any():
                    raise InputError(f"A program did not end within {max_new_tokens} tokens. Raise max_new_tokens.")
                for programs, rows in zip(found[part], written.tolist(), strict=True):
                    programs += [_program(model, ids) for ids in rows]
    return found


def _program(model: PartModel, ids: list[int]) -> Program | None:
    try:
        return model.unspell(list(takewhile(lambda token: token != model.end, ids)))
    except ProgramError:
        return None


def ask(model: PartModel, cloud: Cloud, prompt: str | Program, max_new_tokens: int = 512) -> Program:
    """One program, which the grammar makes valid. A prompt that is a string is all words; for boxes, use `parse`."""
    ((program,),) = ask_many(model, [cloud], [[prompt]], max_new_tokens=max_new_tokens)
    assert program is not None
    return program
