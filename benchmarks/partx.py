"""Farthest-point sampling, and constrained decoding of many prompts about one cloud."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

import iclr26lib.papers.partx as px
from benchmarks.language import MODEL, left_padded
from benchmarks.timing import Row, compare
from iclr26lib.conventions import generator, seeded
from iclr26lib.kernels.farthest import farthest_points, plain_farthest_points
from iclr26lib.models.language import load_model
from iclr26lib.papers.partx.decoding import grow
from iclr26lib.papers.partx.grammar import Constraint


def differing(a: Tensor, b: Tensor) -> float:
    return (a.cpu() != b.cpu()).float().mean().item()


def sampling(device: torch.device, clouds: int, points: int, count: int) -> list[Row]:
    import fpsample

    xyz = torch.randn(clouds, points, 3, generator=generator(0)).to(device)
    first, arrays = xyz.sum(2).argmax(1), xyz.cpu().numpy()

    def package() -> Tensor:
        chosen = [fpsample.fps_sampling(one, count, start) for one, start in zip(arrays, first.tolist(), strict=True)]
        return torch.from_numpy(np.stack(chosen).astype(np.int64))

    peers = {"fpsample": package, "baseline: a PyTorch loop": lambda: plain_farthest_points(xyz, first, count)}
    size = f"{count:,} of {points:,} points, {clouds} at once"
    return compare("point sampling", size, lambda: farthest_points(xyz, count), peers, tolerance=0.02, error=differing)


@torch.no_grad()
def decoding(lm: Any, tokenizer: Any, label: str, clouds: int, tokens: int, steps: int) -> list[Row]:
    with seeded(0):
        model = px.PartModel([px.PointEncoder("structure", tokens, tokens)], lm, tokenizer)
    examples = px.make_examples(px.furniture(clouds), adding=0)
    prompts = [model.spell([task.prompt for task in example.tasks]) for example in examples]
    prefix = model.prefix([model.encoders[0](px.sample([example.cloud for example in examples], tokens))])
    whole, size = copy.deepcopy(lm), len(model.kinds)  # the usual way: resize the embeddings, and call generate
    whole.resize_token_embeddings(size, mean_resizing=False)
    for layer in (whole.get_input_embeddings(), whole.get_output_embeddings()):
        layer.weight[model.words :] = model.loudness * model.new_rows

    def peer() -> Tensor:
        rows = [ids for row in prompts for ids in row]
        inputs, rule = left_padded(rows, lm.device), Constraint(model.kinds.to(lm.device), len(rows), steps)
        x = torch.cat([prefix.repeat_interleave(len(prompts[0]), 0), model.embed(inputs["input_ids"])], 1)
        mask = torch.nn.functional.pad(inputs["attention_mask"], (tokens, 0), value=1)

        def allowed(ids: Tensor, logits: Tensor) -> Tensor:  # batched, so faster than prefix_allowed_tokens_fn
            if ids.shape[1]:
                rule.advance(ids[:, -1])
            return logits.masked_fill(~rule.allowed(), -torch.inf)

        options = {"max_new_tokens": steps, "do_sample": False, "eos_token_id": model.end, "pad_token_id": model.end}
        found = whole.generate(inputs_embeds=x, attention_mask=mask, logits_processor=[allowed], **options)
        return torch.nn.functional.pad(found, (0, steps - found.shape[1]), value=model.end)

    def ours() -> Tensor:
        return grow(model, prefix, prompts, steps).flatten(0, 1)

    about = f"{label}, {clouds} × 10 prompts behind {tokens} tokens, {steps} new"
    return compare(
        "constrained decoding", about, ours, {"transformers' generate": peer}, tolerance=0.05, error=differing
    )


def rows(device: torch.device) -> list[Row]:
    small, tokenizer = px.small_decoder(px.make_examples(px.furniture(50)))
    return [
        *sampling(device, 64, 1024, 128),
        *sampling(device, 1, 40_960, 2048),
        *decoding(small.to(device), tokenizer, "3 layers of 64", 16, 32, 32),
        *decoding(*load_model(MODEL, dtype=torch.float32, device=device), "SmolLM2-135M", 1, 192, 16),
    ]
