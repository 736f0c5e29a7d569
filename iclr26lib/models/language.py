"""Loading a causal language model from the Hugging Face Hub or a folder: safetensors only, no remote code."""

import inspect
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from iclr26lib.conventions import fastest_dtype, pick_device
from iclr26lib.errors import InputError
from iclr26lib.models.chat import Tokens
from iclr26lib.models.hub import load_whole, model_folder, reading


def adapter_base(name: str | Path) -> str | None:
    """The model that a LoRA adapter says it was trained on, or None if `name` is a whole model."""
    settings = model_folder(name, weights=False) / "adapter_config.json"
    if not settings.exists():
        return None
    with reading(name):
        return str(json.loads(settings.read_bytes()).get("base_model_name_or_path") or "")


def check_related(name: str | Path, base: str | Path) -> None:
    """Refuse two models of different sizes from their settings alone, before any weights are downloaded."""
    sizes = []
    for source in (name, base):
        with reading(source):
            config = AutoConfig.from_pretrained(model_folder(source, weights=False), trust_remote_code=False)
        config = config.get_text_config()
        sizes.append(f"{getattr(config, 'num_hidden_layers', 0)} blocks of width {getattr(config, 'hidden_size', 0)}")
    if sizes[0] != sizes[1]:
        raise InputError(f"The two models do not match: {str(name)!r} has {sizes[0]}, and {str(base)!r} has {sizes[1]}")


def load_tokenizer(name: str | Path, base: str | Path | None = None) -> Any:
    """The model's tokenizer or, since a fine-tune is often saved without one, that of its `base`."""
    for source in filter(None, (name, base)):
        if any((folder := model_folder(source, weights=False)).glob("tokenizer*")):
            with reading(source):
                return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    raise InputError(f"{str(name)!r} holds no tokenizer. Add it with tokenizer.save_pretrained(folder).")


def _load_adapter(name: str | Path, base: str | Path, dtype: torch.dtype) -> Any:
    from peft import PeftModel

    if not (model_folder(name) / "adapter_model.safetensors").exists():  # or peft would unpickle a .bin file
        raise InputError(f"{str(name)!r} has no adapter_model.safetensors; pickled weights are not read")
    model = load_whole(AutoModelForCausalLM, base, dtype=dtype)
    try:
        with reading(name):
            return PeftModel.from_pretrained(model, str(model_folder(name)))
    except RuntimeError as error:
        raise InputError(
            f"The two models do not match: the adapter {str(name)!r} does not fit {str(base)!r}"
        ) from error


def load_model(
    name: str | Path,
    *,
    base: str | Path | None = None,
    dtype: torch.dtype | None = None,
    device: str | torch.device = "auto",
) -> tuple[Any, Any]:
    """A model in evaluation mode, and its tokenizer. `dtype` defaults to `fastest_dtype`.

    A LoRA adapter is put on `base`, by default the model it names, and comes back as a peft model.
    """
    target, trained_on = pick_device(device), adapter_base(name)
    base, dtype = base or trained_on, dtype or fastest_dtype(target)
    if trained_on is not None and not base:
        raise InputError(f"The adapter {str(name)!r} does not say which model it belongs to. Pass base=.")
    tokenizer = load_tokenizer(name, base)
    if base and trained_on is not None:
        model = _load_adapter(name, base, dtype)
    else:
        model = load_whole(AutoModelForCausalLM, name, dtype=dtype)
    return model.to(target).eval(), tokenizer


def check_context(model: Any, conversations: Sequence[Tokens], new_tokens: int = 0) -> None:
    """Refuse a conversation that does not fit the model. Cutting it short could cut off the part that matters."""
    limit = getattr(model.config, "max_position_embeddings", None)
    for index, tokens in enumerate(conversations):
        if limit is not None and len(tokens) + new_tokens > limit:
            raise InputError(
                f"Conversation {index} needs {len(tokens) + new_tokens:,} tokens, "
                f"but the model's context holds {limit:,}. Shorten or split it."
            )


def caching(model: Any, cache: Any) -> dict[str, Any]:
    """The arguments that make a forward pass read and extend a key-value `cache`, or use none if it is None."""
    if cache is None:
        return {"use_cache": False}
    # Colab's transformers calls it past_key_values, and current releases call it cache. Both would swallow the
    # wrong name into **kwargs, so ask the model (the one inside, if peft has wrapped it).
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    name = "cache" if "cache" in inspect.signature(inner.forward).parameters else "past_key_values"
    return {name: cache, "use_cache": True}
