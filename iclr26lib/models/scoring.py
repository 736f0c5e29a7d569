"""The log-probabilities of continuations, for any transformers language model.

Whatever prompts share is read once (`trees`), and the output layer runs only where a token is to be scored.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from iclr26lib.conventions import evaluating, progress_bar
from iclr26lib.errors import InputError
from iclr26lib.models.chat import batches_by_length
from iclr26lib.models.trees import Ids, plant, reads_trees

Pair = tuple[Ids, Ids]  # a prompt, and a continuation of it
Part = tuple[list[int], Tensor, np.ndarray]  # some pairs; logits (n, vocabulary); the row for each of their tokens
TREE_TOKENS = {"cpu": 256, "cuda": 2048, "mps": 1024}  # a GPU needs longer rows to be kept busy


def check_fits(model: Any, lengths: Sequence[int]) -> None:
    """Refuse a text that the model cannot read whole. Cutting it short could cut off the part that matters."""
    config, names = model.config.get_text_config(), ("max_position_embeddings", "n_positions", "max_seq_len")
    limit = next(filter(None, (getattr(config, name, None) for name in names)), None)
    if limit and "roberta" in config.model_type:  # it counts its positions from just after the padding's id
        limit -= config.pad_token_id + 1
    if limit and lengths and max(lengths) > limit:
        raise InputError(
            f"A prompt and its reply need {max(lengths):,} tokens, but the model's context holds {limit:,}. "
            "Shorten the longest text, or use a model with a longer context."
        )


def checked(model: Any, outputs: Tensor) -> Tensor:
    """`outputs`, unless they are NaN, whose argmax would pass for an answer."""
    if outputs.sum(dtype=torch.float32).isnan():
        raise InputError(f"The model's outputs are NaN. It may overflow in {model.dtype}: load it in float32.")
    return outputs


def padded(rows: Sequence[Ids], device: torch.device) -> dict[str, Tensor]:
    """Token ids padded on the right, (rows, longest), and their mask."""
    ids = pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=-1).to(device)
    return {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long()}


def _through_trees(model: Any, pairs: Sequence[Pair], progress: bool) -> Iterator[Part]:
    read = [(*prompt, *reply[:-1]) for prompt, reply in pairs]  # nothing is predicted from a reply's last token
    for tree in progress_bar(list(plant(read, TREE_TOKENS[model.device.type])), "Scoring", progress):
        before = np.concatenate([path[-len(pairs[i][1]) :] for i, path in tree.paths.items()])
        needed, rows = np.unique(before, return_inverse=True)
        keep = torch.from_numpy(needed).to(model.device)
        yield list(tree.paths), model(**tree.inputs(model), use_cache=False, logits_to_keep=keep).logits[0], rows


def _through_batches(model: Any, pairs: Sequence[Pair], progress: bool) -> Iterator[Part]:
    """Ordinary batches by length. Two continuations of a prompt share a row if one reads all that the other does."""
    served: list[list[int]] = []  # the pairs that each row serves, its longest first
    read = [(tuple(prompt), tuple(reply[:-1])) for prompt, reply in pairs]
    for i in sorted(range(len(pairs)), key=read.__getitem__, reverse=True):
        if served and (read[served[-1][0]][0], read[served[-1][0]][1][: len(read[i][1])]) == read[i]:
            served[-1].append(i)
        else:
            served.append([i])
    lengths = [sum(map(len, read[group[0]])) for group in served]
    for batch in progress_bar(batches_by_length(lengths), "Scoring", progress):
        rows = [read[served[r][0]] for r in batch]
        if model.config.is_encoder_decoder:  # an encoder reads both ways, so its prompts can share nothing
            replies = padded([(model.config.decoder_start_token_id, *reply) for _, reply in rows], model.device)
            inputs = padded([prompt for prompt, _ in rows], model.device) | {"decoder_input_ids": replies["input_ids"]}
            logits, starts = model(**inputs, use_cache=False).logits, np.zeros(len(rows), int)
        else:
            inputs, starts = padded([p + r for p, r in rows], model.device), np.array([len(p) - 1 for p, _ in rows])
            width = inputs["input_ids"].shape[1]
            keep = torch.arange(starts.min(), width, device=model.device)
            logits = model(**inputs, use_cache=False, logits_to_keep=keep).logits
            starts -= width - logits.shape[1]  # some models give every position's logits regardless
        starts = starts + logits.shape[1] * np.arange(len(rows))
        at = {i: start + np.arange(len(pairs[i][1])) for r, start in zip(batch, starts, strict=True) for i in served[r]}
        needed, places = np.unique(np.concatenate(list(at.values())), return_inverse=True)
        yield list(at), logits.flatten(0, 1)[needed], places


def token_logps(model: Any, pairs: Sequence[Pair], progress: bool = False) -> list[Tensor]:
    """log p(token | all before it), for each token of each continuation. Gradients flow, if they are enabled."""
    if not len(pairs) or not all(len(prompt) and len(reply) for prompt, reply in pairs):
        raise InputError("Scoring needs one pair or more, each with a token or more of prompt and of continuation")
    check_fits(model, lengths := [len(prompt) + len(reply) for prompt, reply in pairs])
    through = _through_trees if reads_trees(model, max(lengths)) else _through_batches
    found: dict[int, Tensor] = {}
    for indices, logits, rows in through(model, pairs, progress):
        tokens = [token for i in indices for token in pairs[i][1]]
        logps = logits.log_softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))[rows, tokens]
        found.update(zip(indices, logps.split([len(pairs[i][1]) for i in indices]), strict=True))
    return [found[i] for i in range(len(pairs))]


def logps(model: Any, pairs: Sequence[Pair], progress: bool = False) -> Tensor:
    """log p(continuation | prompt) of each pair, (pairs,). Gradients flow, if they are enabled."""
    return torch.stack([each.sum() for each in token_logps(model, pairs, progress)])


def score(model: Any, pairs: Sequence[Pair], progress: bool = False) -> Tensor:
    """`logps` for measuring: in evaluation mode, without gradients, and on the CPU."""
    with evaluating(model):
        return checked(model, logps(model, pairs, progress).cpu())


def score_labels(model: Any, prompts: Sequence[Ids], labels: Sequence[Ids], progress: bool = False) -> Tensor:
    """The `score` of every label after every prompt, (prompts, labels)."""
    return score(model, [(prompt, label) for prompt in prompts for label in labels], progress).view(len(prompts), -1)
