"""Routed training and decoding, beside peft with one adapter for each task."""

import copy
from typing import Any

import torch
from torch import Tensor

import iclr26lib.papers.pclr as pclr
from benchmarks.language import MODEL, misalignment
from benchmarks.timing import Row, compare
from iclr26lib.conventions import generator
from iclr26lib.models.text_models import load
from iclr26lib.models.tiny import tiny_model, tiny_tokenizer

RANK, TASKS = 16, 8


def contenders(model: Any) -> tuple[pclr.RankPool, Any]:
    """A pool with `RANK` experts for each task, and a peft model that has the same numbers as adapters."""
    from peft import LoraConfig, get_peft_model

    pool, stream = pclr.RankPool(model.requires_grad_(False), RANK, RANK * TASKS, 0), generator(0)
    pool.experts = pool.blank(RANK * TASKS, stream) + 2e-3 * torch.randn(
        RANK * TASKS, sum(pool.sizes), generator=stream
    ).to(pool.experts)
    pool.keys, pool.text_width = torch.eye(TASKS, device=model.device).repeat_interleave(RANK, 0), TASKS
    settings = LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM")
    peer = get_peft_model(copy.deepcopy(model), settings, "0", autocast_adapter_dtype=False).eval()
    for task, experts in enumerate(pool.experts.split(RANK)):
        if task:
            peer.add_adapter(str(task), settings, autocast_adapter_dtype=False)
        parts = experts.split(pool.sizes, 1)
        for name, a, b in zip(pool.layers, parts[::2], parts[1::2], strict=True):
            layer = peer.get_base_model().get_submodule(name)
            layer.lora_A[str(task)].weight.data.copy_(a)
            layer.lora_B[str(task)].weight.data.copy_(b.T)
    return pool, peer.eval()


def measure(model: Any, label: str) -> list[Row]:
    # transformers hands the output layer a slice, for which torch copies a frozen matrix once for each example.
    # That would be a third of our time and has nothing to do with adapters, so both sides are spared it.
    model.lm_head.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    (pool, peer), device = contenders(model), model.device
    ids, tasks = torch.randint(3, 300, (16, 16), generator=generator(1)).to(device), torch.arange(16) % TASKS
    queries, experts = torch.eye(TASKS)[tasks], pool.experts[:RANK].clone().requires_grad_()
    options = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "max_new_tokens": 16, "min_new_tokens": 16}
    options |= {"do_sample": False, "pad_token_id": 0, "output_logits": True, "return_dict_in_generate": True}

    def decode() -> Tensor:
        with pool.routed(queries):
            return model.generate(**options).logits[0].flatten()

    def learn() -> Tensor:
        with pool.acting(pool.gates(queries[:1])[:, :RANK], experts):
            return torch.autograd.grad(model(ids, labels=ids).loss, experts)[0].flatten()

    layers = [peer.get_base_model().get_submodule(name) for name in pool.layers]
    weights = [part["0"].weight for layer in layers for part in (layer.lora_A, layer.lora_B)]

    def peft_learn() -> list[Tensor]:
        return list(torch.autograd.grad(peer(ids, labels=ids).loss, weights))

    def gradient_error(ours: Tensor, theirs: list[Tensor]) -> float:
        return misalignment(ours, torch.cat([g.T if i % 2 else g for i, g in enumerate(theirs)], 1).flatten().float())

    names = [str(task) for task in tasks.tolist()]
    mixed = {"peft, mixed adapters": lambda: peer.generate(**options, adapter_names=names).logits[0].flatten()}
    size = f"{label}, 16 × 16 tokens"
    return compare("routed decoding", f"{size}, 8 tasks", decode, mixed, tolerance=0.01, error=misalignment) + compare(
        "a learning step", size, learn, {"peft": peft_learn}, tolerance=0.02, error=gradient_error
    )


def rows(device: torch.device) -> list[Row]:
    small = tiny_model(tiny_tokenizer(), blocks=4, width=64).to(device)
    return measure(small, "4 layers of 64") + measure(load(MODEL, device=device)[0], "SmolLM2-135M")
