"""Models that read text: loading any of them, sentence vectors, classifiers' logits, and LoRA adapters."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoConfig, AutoModel, AutoModelForSeq2SeqLM, AutoModelForSequenceClassification
from transformers.utils import logging

from iclr26lib.conventions import evaluating, fastest_dtype, pick_device, progress_bar, seeded
from iclr26lib.errors import InputError
from iclr26lib.models.chat import batches_by_length
from iclr26lib.models.hub import load_whole, model_folder, reading
from iclr26lib.models.language import adapter_base, load_model, load_tokenizer
from iclr26lib.models.scoring import check_fits, checked, padded
from iclr26lib.models.tiny import tiny_model, tiny_tokenizer

Kind = Literal["chat", "seq2seq", "encoder", "classifier"]
CLASSES = {"seq2seq": AutoModelForSeq2SeqLM, "encoder": AutoModel, "classifier": AutoModelForSequenceClassification}


def kind_of(name: str | Path) -> Kind:
    """Whether a checkpoint is a classifier, a model like T5 or a chat model, from its settings alone."""
    if adapter_base(name) is not None:
        return "chat"
    with reading(name):
        config = AutoConfig.from_pretrained(model_folder(name, weights=False), trust_remote_code=False)
    if any(architecture.endswith("ForSequenceClassification") for architecture in config.architectures or ()):
        return "classifier"
    return "seq2seq" if config.is_encoder_decoder else "chat"


def load(name: str | Path | None, kind: Kind = "chat", device: str | torch.device = "auto") -> tuple[Any, Any]:
    """A model of this kind, and its tokenizer. With no name, a tiny random one that needs no download."""
    target = pick_device(device)
    if name is None:
        tokenizer = tiny_tokenizer()
        model = tiny_model(tokenizer, blocks=1, num_labels=1)
        if kind == "classifier":
            with seeded(0):
                model = AutoModelForSequenceClassification.from_config(model.config)
        return (model.base_model if kind == "encoder" else model).to(target).eval(), tokenizer
    if kind == "chat":
        if not load_tokenizer(name, adapter_base(name)).chat_template:  # found out before any weights are fetched
            raise InputError(f"{str(name)!r} has no chat template. Use an instruct model.")
        return load_model(name, device=target)
    # These are small, and their outputs are compared closely. T5 overflows in float16.
    half = kind == "seq2seq" and fastest_dtype(target) == torch.bfloat16
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # `load_whole` checks the weights itself, and Flan-T5's draw a needless warning
    try:
        model = load_whole(CLASSES[kind], name, dtype=torch.bfloat16 if half else torch.float32)
    finally:
        logging.set_verbosity(verbosity)
    return model.to(target).eval(), load_tokenizer(name)


def _read(model: Any, encoded: Any, reduce: Callable[[Any, Tensor], Tensor], progress: bool) -> Tensor:
    lengths = [len(ids) for ids in encoded["input_ids"]]
    if not all(lengths):
        raise InputError("An empty text cannot be read")
    check_fits(model, lengths)
    batches, parts = batches_by_length(lengths), []
    with evaluating(model):
        for rows in progress_bar(batches, "Reading", progress):
            inputs = padded([encoded["input_ids"][row] for row in rows], model.device)
            # A causal classifier finds its last token by the padding's id, and RoBERTa its positions.
            inputs["input_ids"] += (1 - inputs["attention_mask"]) * (getattr(model.config, "pad_token_id", 0) or 0)
            if "token_type_ids" in encoded:
                inputs["token_type_ids"] = padded([encoded["token_type_ids"][r] for r in rows], model.device)[
                    "input_ids"
                ]
            parts.append(reduce(model(**inputs), inputs["attention_mask"]).float().cpu())
    return checked(model, torch.cat(parts))[torch.tensor([row for rows in batches for row in rows]).argsort()]


def embed(model: Any, tokenizer: Any, texts: Sequence[str], progress: bool = False) -> Tensor:
    """The mean of the last layer over each text's tokens, scaled to length 1: (texts, width)."""
    if isinstance(texts, str) or not len(texts):
        raise InputError("Expected a list of one or more texts")
    place = {text: i for i, text in enumerate(dict.fromkeys(texts))}
    body = (model.get_base_model() if hasattr(model, "get_base_model") else model).base_model

    def pooled(output: Any, mask: Tensor) -> Tensor:
        return F.normalize((output.last_hidden_state.float() * mask[..., None]).sum(1), dim=1)

    return _read(body, tokenizer(list(place), verbose=False), pooled, progress)[[place[text] for text in texts]]


def classify(model: Any, encoded: Any, progress: bool = False) -> Tensor:
    """A sequence classifier's logits, (texts, labels), for what its tokenizer has `encoded` without padding."""
    if getattr(model.config, "pad_token_id", None) is None:  # transformers then takes one text at a time
        rows = [{name: [column[i]] for name, column in encoded.items()} for i in range(len(encoded["input_ids"]))]
        return torch.cat([_read(model, row, lambda output, _: output.logits, False) for row in rows])
    return _read(model, encoded, lambda output, _: output.logits, progress)


def with_lora(model: Any, rank: int = 8, seed: int = 0) -> Any:
    """`model`, changed in place, with an adapter on each linear layer but the output's. It starts as a no-op."""
    from peft import LoraConfig, get_peft_model

    model = model.merge_and_unload() if hasattr(model, "merge_and_unload") else model
    with seeded(seed):
        settings = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
        return get_peft_model(model, settings).eval()  # without dropout, a reply has one log-probability


class Vectors:
    """Sentence vectors that were worked out once, and are looked up by their text."""

    def __init__(self, texts: Sequence[str], table: Tensor) -> None:
        if table.ndim != 2 or len(texts) != len(table):
            raise InputError(f"Expected a vector for each of {len(texts)} texts, got the shape {tuple(table.shape)}")
        self.row, self.table = {text: i for i, text in enumerate(texts)}, table

    def rows(self, texts: Sequence[str]) -> list[int]:
        try:
            return [self.row[text] for text in texts]
        except KeyError as error:
            raise InputError(f"There is no vector for {error.args[0][:80]!r}. Embed every text first.") from error

    def __call__(self, texts: Sequence[str]) -> Tensor:
        return self.table[self.rows(texts)]
