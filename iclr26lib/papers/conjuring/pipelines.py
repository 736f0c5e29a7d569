"""A `Conjurer` from a diffusers text-to-image pipeline.

Each family of pipelines encodes a prompt in its own way. So the pipeline is left to do that, and is stopped as it
calls its denoiser: the arguments of that call are the text's condition.
"""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from iclr26lib.conventions import check_counts, evaluating, generator, pick_device, seeded
from iclr26lib.errors import InputError
from iclr26lib.models.hub import reading
from iclr26lib.papers.conjuring.conjurer import Conjurer
from iclr26lib.papers.conjuring.schedule import BETAS


class _Caught(Exception):
    """Stops a pipeline."""


@dataclass(frozen=True, eq=False)
class _Call:
    """One call of the denoiser, and the pipeline's scheduler and random stream as they were then."""

    x: Tensor
    timestep: Tensor
    rest: dict[str, Any]
    scheduler: Any
    stream: torch.Generator


@contextmanager
def _quiet(pipe: Any) -> Iterator[None]:
    """No progress bar for each text, and the pipeline's own scheduler and modes are left as they were."""
    scheduler, bar = pipe.scheduler, dict(getattr(pipe, "_progress_bar_config", {}))
    pipe.scheduler = copy.deepcopy(scheduler)
    pipe.set_progress_bar_config(disable=True)
    try:
        with evaluating(torch.nn.ModuleList(m for m in pipe.components.values() if isinstance(m, torch.nn.Module))):
            yield
    finally:
        pipe.scheduler = scheduler
        pipe.set_progress_bar_config(**bar)


def _intercept(pipe: Any, network: Any, text: str, options: dict[str, Any], count: int = 1) -> list[_Call]:
    """Run the pipeline on `text` as far as its first `count` calls of the denoiser."""
    calls, stream = [], generator(0)
    names = list(inspect.signature(network.forward).parameters)

    def catch(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        rest = dict(zip(names, args, strict=False)) | kwargs
        if "timestep" not in rest:
            raise InputError(f"A {type(network).__name__} takes no timestep, so {type(pipe).__name__} cannot be used")
        x, timestep = rest.pop(names[0]), torch.as_tensor(rest.pop("timestep"))
        calls.append(_Call(x, timestep, rest, copy.deepcopy(pipe.scheduler), stream.clone_state()))
        if len(calls) == count:
            raise _Caught

    with _quiet(pipe), network.register_forward_pre_hook(catch, with_kwargs=True), suppress(_Caught):
        pipe(prompt=text, generator=stream, output_type="latent", **options)
    return calls


def _rows(values: list[Any], batch: int, picks: list[int]) -> Any:
    """Merge one argument of several calls, taking row picks[i] of call i. What has no batch axis is shared."""
    if isinstance(values[0], dict):
        return {key: _rows([value[key] for value in values], batch, picks) for key in values[0]}
    if not isinstance(values[0], Tensor):
        return values[0]
    if len({value.shape for value in values}) > 1:
        raise InputError("This pipeline does not pad its prompts to one length, so they cannot share a batch")
    if values[0].shape[:1] != (batch,):
        return values[0]
    return _PerText(torch.stack([value[pick] for value, pick in zip(values, picks, strict=True)]))


@dataclass(frozen=True, eq=False)
class _PerText:
    rows: Tensor


@dataclass(frozen=True, eq=False)
class _Conditions:
    """The denoiser's arguments for many texts. Indexing gives those of a batch."""

    arguments: dict[str, Any]

    def __getitem__(self, texts: Tensor) -> dict[str, Any]:
        return {
            key: _Conditions(v)[texts] if isinstance(v, dict) else v.rows[texts] if isinstance(v, _PerText) else v
            for key, v in self.arguments.items()
        }


def _check_length(pipe: Any, text: str) -> None:
    """A pipeline cuts a long prompt short, and two texts that differ only after the cut would be at distance 0."""
    tokenizers = [part for name, part in pipe.components.items() if name.startswith("tokenizer") and part is not None]
    limit = inspect.signature(pipe.__call__).parameters.get("max_sequence_length")
    limits = [t.model_max_length if t.model_max_length <= 77 or limit is None else limit.default for t in tokenizers]
    if tokenizers and all(
        len(t(text, verbose=False).input_ids) > most for t, most in zip(tokenizers, limits, strict=True)
    ):
        raise InputError(f"The text {text[:40]!r}... is longer than the {max(limits)} tokens that the model reads")


def from_diffusers(
    pipe: Any,
    *,
    steps: int = 10,
    guidance: float = 7.5,
    height: int | None = None,
    width: int | None = None,
    **settings: Any,
) -> Conjurer:
    """The estimator on a pipeline, with the pipeline's own sampler. `settings` are `Conjurer`'s, such as `samples`.

    It takes one step beside the pipeline first, and refuses a pipeline that steps in some other way.
    """
    check_counts(steps=steps)
    network = getattr(pipe, "unet", None) or getattr(pipe, "transformer", None)
    if network is None or not {"prompt", "guidance_scale"} <= inspect.signature(pipe.__call__).parameters.keys():
        raise InputError(f"Expected a diffusers text-to-image pipeline, got a {type(pipe).__name__}")
    options = {"num_inference_steps": steps, "guidance_scale": guidance}
    options |= {name: size for name, size in {"height": height, "width": width}.items() if size}
    first, *second = _intercept(pipe, network, "a photo", options, count=2)
    batch = len(first.x)  # 2 under guidance, blank then text; 1 without, or where the network has learned to guide
    per_unit = first.timestep.flatten()[0].item() / first.scheduler.timesteps[0].item()  # some count time from 0 to 1

    def encode(texts: list[str]) -> _Conditions:
        for text in texts:
            _check_length(pipe, text)
        calls = [_intercept(pipe, network, text, options)[0].rest if text else first.rest for text in texts]
        return _Conditions(_rows(calls, batch, [-1 if text else 0 for text in texts]))

    def denoise(x: Tensor, t: Tensor, arguments: dict[str, Any]) -> Tensor:
        timestep = (t if per_unit == 1 else t * per_unit).to(first.timestep).expand(len(x))
        with evaluating(network):
            output: Tensor = network(x.to(first.x), timestep=timestep, **arguments)[0]
        return output[:, : x.shape[1]]  # some also predict a variance

    settings = {"batch_size": max(1, 2**18 // first.x[0].numel()), "device": first.x.device, **settings}
    scheduler = copy.deepcopy(first.scheduler)
    if second:
        _check_step(pipe, first, second[0], denoise, guidance)
    return Conjurer(denoise, encode, first.x.shape[1:], scheduler, guidance=guidance if batch == 2 else 1, **settings)


def _check_step(pipe: Any, first: _Call, second: _Call, denoise: Any, guidance: float) -> None:
    scheduler, t = first.scheduler, first.scheduler.timesteps[0]
    scaled = getattr(scheduler, "scale_model_input", lambda x, _: x)
    outputs = denoise(first.x, t, first.rest).float()
    guided = outputs[:1] + guidance * (outputs[-1:] - outputs[:1])
    x = first.x[-1:].float() / scaled(torch.ones(1, device=first.x.device), t)
    options = {"generator": first.stream} if "generator" in inspect.signature(scheduler.step).parameters else {}
    ours = scaled(scheduler.step(guided.to(first.x), t, x.to(first.x), **options).prev_sample, scheduler.timesteps[1])
    theirs = second.x[-1:].float()
    rounding = 8 * torch.finfo(first.x.dtype).eps * theirs.norm()
    if len(first.x) > 2 or not (ours - theirs).norm() <= 0.01 * (theirs - first.x[-1:]).norm() + rounding:
        raise InputError(
            f"A {type(pipe).__name__} does not step as a plain guided sampler does, so its distances would be wrong. "
            "Build a Conjurer from its denoiser and text encoder instead."
        )


def load_pipeline(name: str | Path, device: str | torch.device = "auto") -> Any:
    """A pipeline from the Hugging Face Hub or a folder: safetensors only, no remote code."""
    from diffusers import DiffusionPipeline

    target = pick_device(device)
    # A distance is a difference of nearly equal outputs, which needs more digits than bfloat16 has.
    half = {"torch_dtype": torch.float16} if target.type == "cuda" else {}
    with reading(name):
        pipe = DiffusionPipeline.from_pretrained(
            str(Path(name).expanduser()) if Path(name).expanduser().is_dir() else str(name),
            use_safetensors=True,
            trust_remote_code=False,
            **half,
        )
    return pipe.to(target)


def tiny_pipeline(width: int = 16, side: int = 8, seed: int = 0) -> Any:
    """Stable Diffusion's own classes with a few random weights, built without a network: for trying the plumbing."""
    from diffusers import AutoencoderKL, LMSDiscreteScheduler, StableDiffusionPipeline, UNet2DConditionModel
    from transformers import CLIPTextConfig, CLIPTextModel

    from iclr26lib.models.tiny import tiny_tokenizer

    tokenizer = tiny_tokenizer()
    tokenizer.model_max_length = 77
    text = {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": 1, "num_attention_heads": 2}
    special = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    with seeded(seed):
        encoder = CLIPTextModel(CLIPTextConfig(vocab_size=len(tokenizer), **text, **special))
        vae = AutoencoderKL(block_out_channels=(8,), norm_num_groups=8)
        unet = UNet2DConditionModel(
            sample_size=side,
            block_out_channels=(width, 2 * width),
            down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
            layers_per_block=1,
            cross_attention_dim=width,
            attention_head_dim=2,
            norm_num_groups=8,
        )
    scheduler = LMSDiscreteScheduler(**BETAS, steps_offset=1)
    return StableDiffusionPipeline(vae, encoder, tokenizer, unet, scheduler, None, None, requires_safety_checker=False)
