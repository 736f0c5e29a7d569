"""Directions, calibration and the cost of monitoring, on the real SmolLM2-135M pair."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

import iclr26lib.papers.weightwatch as ww
from benchmarks.timing import Row, compare
from iclr26lib.conventions import generator
from iclr26lib.data import Conversation, load_prompts
from iclr26lib.models.hub import model_folder

TUNED, BASE = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-135M"


def misalignment(a: Tensor, b: Tensor) -> float:
    return float(1 - (a.cpu() * b.cpu()).sum(1).abs().min())


def directions_of_the_pair(device: torch.device) -> list[Row]:
    tuned, base = model_folder(TUNED), model_folder(BASE)

    def svd() -> Tensor:
        names = [f"model.layers.{i}.{m}.weight" for i in range(27) for m in ("mlp.down_proj", "self_attn.o_proj")]
        with safe_open(tuned / "model.safetensors", "pt") as a, safe_open(base / "model.safetensors", "pt") as b:
            deltas = (a.get_tensor(n).to(device).float() - b.get_tensor(n).to(device).float() for n in names)
            return torch.cat([torch.linalg.svd(delta, full_matrices=False).U.T[:20] for delta in deltas])

    return compare(
        "directions",
        "SmolLM2-135M, 54 matrices from disk",
        lambda: ww.weight_directions(tuned, base, device=device).vectors,
        {"torch.linalg.svd": svd},
        tolerance=1e-3,
        error=misalignment,
    )


def directions_of_one_matrix(device: torch.device) -> list[Row]:
    delta = torch.randn(2048, 11008, generator=generator(0)).to(device)  # the shape of Qwen2.5-3B's down_proj
    return compare(
        "directions",
        "one random 2,048 × 11,008 matrix",
        lambda: ww.top_left_singular(delta, 20)[0],
        {"torch.linalg.svd": lambda: torch.linalg.svd(delta, full_matrices=False).U.T[:20]},
        tolerance=1e-3,
        error=misalignment,
    )


def calibration(watch: ww.WeightWatch, prompts: Sequence[Conversation], size: str) -> list[Row]:
    model, tokenizer = watch.model, watch.tokenizer
    vectors = watch.directions.vectors.view(27, 40, -1).to(model.device)

    def ours() -> Tensor:
        ranges, _ = watch.calibrate(prompts, None, reply_tokens=0).calibration
        return torch.stack([ranges.lo[0], ranges.hi[0]])

    @torch.inference_mode()
    def hidden_states() -> Tensor:
        """Padded batches of similar length, no output layer, and the reduction on the device."""
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        texts = sorted(tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True), key=len)
        lows, highs = [], []
        for start in range(0, len(texts), 32):
            batch = tokenizer(texts[start : start + 32], padding=True, padding_side="right", return_tensors="pt").to(
                model.device
            )
            states = model.model(**batch, output_hidden_states=True, use_cache=False).hidden_states[1:28]
            h = torch.stack([state[batch.attention_mask.bool()] for state in states]).float()
            c = torch.nn.functional.normalize(h, dim=-1) @ vectors.mT
            lows.append(c.amin(1))
            highs.append(c.amax(1))
        return torch.stack([torch.stack(lows).amin(0).flatten(), torch.stack(highs).amax(0).flatten()])

    return compare("calibration", size, ours, {"transformers hidden states, batched": hidden_states}, tolerance=0.03)


def overhead(watch: ww.WeightWatch, batch: int, tokens: int, repeats: int) -> list[Row]:
    model = watch.model
    ids = torch.randint(model.config.vocab_size, (batch, tokens), generator=generator(0)).to(model.device)

    @torch.inference_mode()
    def bare() -> Any:
        return model(ids, use_cache=False).logits

    def monitored() -> Any:
        with ww.watching(model, watch.directions, torch.zeros_like(ids)):
            return bare()

    size = f"a batch of {batch} × {tokens} tokens, {len(watch.directions):,} directions"
    peer = {"the same pass without the monitor": bare}
    return compare("a monitored forward pass", size, monitored, peer, tolerance=0, repeats=repeats)


def rows(device: torch.device) -> Iterator[Row]:
    yield from directions_of_the_pair(device)
    yield from directions_of_one_matrix(device)
    watch = ww.WeightWatch.from_pretrained(TUNED, BASE, device=device)
    yield from calibration(watch, load_prompts("nq_open")[-64:], "64 search questions")
    yield from calibration(watch, load_prompts("self_instruct"), "427 instructions")
    yield from overhead(watch, 1, 40, repeats=201)
    yield from overhead(watch, 4, 256, repeats=41)
