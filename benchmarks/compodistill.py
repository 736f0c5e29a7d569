"""The gradient of one DFT step, and its memory, beside transformers' eager attention with `output_attentions`."""

import copy
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

import iclr26lib.papers.compodistill as cd
from benchmarks.language import gradient, misalignment
from benchmarks.timing import Row, compare
from iclr26lib.data import grids
from iclr26lib.models.encoded import ANSWER, PADDING
from iclr26lib.models.llava import Llava, answer_loss
from iclr26lib.models.pretrained_llava import load_llava


def peak_mb(work: Callable[[], Any], device: torch.device) -> float:
    """The most memory that tensors hold during `work`, above what they held before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before, _ = torch.cuda.memory_allocated(), work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    return float(max(accumulate(event.nbytes() for event in events if event.name() == "[memory]")) / 1e6)


def one_step(teacher: Llava, chats: Any, device: torch.device) -> list[Row]:
    student = cd.add_lora(cd.fetch_adapter(cd.thinned(teacher, 2), teacher), rank=16)
    eager = [copy.deepcopy(one) for one in (student, teacher)]
    for one in eager:
        one.lm.set_attn_implementation("eager")

    def ours() -> Tensor:
        cd.distillation_loss(student, teacher, chats, torch.arange(len(chats))).backward()
        return gradient(student)

    def outputs(one: Llava) -> tuple[Tensor, Tensor]:
        mask = (chats.roles != PADDING).to(device)
        found = one.lm(inputs_embeds=one.embed(chats), attention_mask=mask, output_attentions=True, use_cache=False)
        maps = [found.attentions[layer].mean(1).float() for layer in cd.band_layers(one.depth)]
        return found.logits[(chats.roles == ANSWER).roll(-1, 1)].float(), torch.stack(maps, 1)

    def peer() -> Tensor:
        with torch.no_grad():
            z_t, a_t = outputs(eager[1])
        z_s, a_s = outputs(eager[0])
        attention = cd.attention_loss(a_s, cd.group(a_t, a_s.shape[1]), chats.roles)
        (answer_loss(z_s, chats) + cd.logit_loss(z_s, z_t) + attention).backward()
        return gradient(eager[0])

    size = f"SmolVLM-256M and 15 layers, {len(chats)} × {chats.ids.shape[1]} tokens"
    size += f"; a peak of {peak_mb(ours, device):,.0f} MB, to the peer's {peak_mb(peer, device):,.0f}"
    return compare("a distillation step", size, ours, {"transformers, eager": peer}, tolerance=0.02, error=misalignment)


def rows(device: torch.device) -> list[Row]:
    """Both are handed the tower's features. A chat is made long by its questions, where LLaVA's is by its picture."""
    (teacher, encode), scenes = load_llava("HuggingFaceTB/SmolVLM-256M-Instruct", device), grids.draw_scenes(2)
    short, long = grids.conversations(scenes, ["colour of"]), grids.conversations(scenes[:1], ["colour of"] * 50)
    return one_step(teacher, encode(short), device) + one_step(teacher, encode(long), device)
