"""A pretrained SmolVLM or LLaVA, taken apart into a frozen `Encoder` and a trainable `Llava`."""

import re
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoProcessor

from iclr26lib.conventions import evaluating, fastest_dtype, pick_device, progress_bar
from iclr26lib.data.chats import Picture, open_picture
from iclr26lib.errors import InputError
from iclr26lib.models.control_tokens import text_ids
from iclr26lib.models.encoded import Encoder, Layout
from iclr26lib.models.hub import load_whole, model_folder, reading
from iclr26lib.models.llava import Llava

FAMILIES = ("idefics3", "llava")  # SmolVLM is an idefics3
FEATURES_GB = 8
MARK = "\ue000"


class _Seen(Exception):
    """Carries the adapter's input out of the model, so that the adapter itself need not run."""


def _template(processor: Any, picture: bool) -> list[str]:
    """The five pieces of the template that lie around two questions and their answers."""
    said = [{"type": "text", "text": MARK}]
    turns = [{"role": role, "content": said} for role in ("user", "assistant") * 2]
    turns[0] = {"role": "user", "content": [{"type": "image"}] * picture + said}
    return str(processor.apply_chat_template(turns, tokenize=False)).split(MARK)


def _encoder(model: Any, adapter: Any, processor: Any, progress: bool) -> Encoder:
    tokenizer, (opening, before_answer, between, *_) = processor.tokenizer, _template(processor, True)
    pieces = {"opening": opening, "plain": _template(processor, False)[0], "answer": before_answer, "question": between}

    def ids(text: str, first: bool = False) -> list[int]:  # a space before a text belongs to that text's first token
        return list(tokenizer.encode(text.rstrip(" "), add_special_tokens=first and not has_start))

    def spell(text: str, place: str) -> list[int]:
        if re.search("[\ud800-\udfff]", text):
            raise InputError(f"{text[:40]!r} holds half of a character")
        return text_ids(tokenizer, " " * pieces[place].endswith(" ") + text, opening=False)

    def stop(module: Any, inputs: tuple[Tensor, ...]) -> None:
        raise _Seen(inputs[0])

    def see_one(picture: Picture) -> Tensor:
        pixels = processor.image_processor([open_picture(picture)], return_tensors="pt")["pixel_values"]
        try:
            with adapter.register_forward_pre_hook(stop), evaluating(model):
                model.base_model.get_image_features(pixels.to(model.device, model.dtype))
        except _Seen as seen:
            return seen.args[0][0].cpu()
        raise InputError("The model's vision tower did not call its adapter")

    def see(pictures: list[Picture]) -> Tensor:
        first = see_one(pictures[0])
        if first.nbytes * len(pictures) > FEATURES_GB * 1e9:
            raise InputError(
                f"The features of {len(pictures):,} pictures are over the limit of {FEATURES_GB} GB. Use a sample."
            )
        features = first.expand(len(pictures), -1, -1).clone()
        for row in progress_bar(range(1, len(pictures)), "Seeing", progress):
            features[row] = see_one(pictures[row])
        return features

    has_start = bool(tokenizer.bos_token) and opening.startswith(tokenizer.bos_token)
    blank = open_picture(torch.zeros(3, 24, 24))
    expanded = processor(text=[opening.rstrip(" ")], images=[[blank]], add_special_tokens=not has_start)["input_ids"][0]
    turn = ids(between)
    end = turn[:1] if turn[0] in tokenizer.added_tokens_decoder else []  # LLaVA's template has no end of turn
    layout = Layout(
        [int(token) for token in expanded],
        ids(pieces["plain"], first=True),
        model.config.image_token_id,
        ids(before_answer),
        end or [tokenizer.eos_token_id],
        turn[len(end) :],
    )
    tower = next(module for name, module in model.base_model.named_children() if name.startswith("vision"))
    fingerprint = sha256(b"".join(w.detach().flatten()[:8].float().cpu().numpy().tobytes() for w in tower.parameters()))
    return Encoder(see, spell, lambda tokens: str(tokenizer.decode(tokens)).strip(), layout, fingerprint.hexdigest())


def load_llava(
    name: str | Path, device: str | torch.device = "auto", side: int | None = None, progress: bool = False
) -> tuple[Llava, Encoder]:
    """A model of one of `FAMILIES`. A picture is one tile. For SmolVLM, a smaller `side` gives fewer tokens."""
    target, folder = pick_device(device), model_folder(name, weights=False)
    with reading(name):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if config.model_type not in FAMILIES:
            raise InputError(
                f"{str(name)!r} is a {config.model_type!r} model, which is not supported. These are: {FAMILIES}"
            )
        processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
    if not processor.chat_template:
        raise InputError(f"{str(name)!r} has no chat template. Use an instruct model.")
    if tiled := config.model_type == "idefics3":
        side, token = side or config.vision_config.image_size, config.vision_config.patch_size * config.scale_factor
        if side % token or not 0 < side <= config.vision_config.image_size:
            raise InputError(f"side must be a multiple of {token}, up to {config.vision_config.image_size}; got {side}")
        images, processor.image_seq_len = processor.image_processor, (side // token) ** 2
        images.do_image_splitting, images.do_resize, images.max_image_size = False, False, {"longest_edge": side}
    elif not processor.patch_size:
        raise InputError(f"{str(name)!r} needs a patch_size in its processor_config.json")
    dtype = torch.bfloat16 if fastest_dtype(target) == torch.bfloat16 else torch.float32  # float16 trains badly
    model = load_whole(AutoModelForImageTextToText, name, dtype=dtype).to(target).eval()
    adapter = model.model.connector.modality_projection if tiled else model.model.multi_modal_projector
    with torch.device("meta"):
        lm = AutoModelForCausalLM.from_config(model.config.text_config)
    setattr(lm, lm.base_model_prefix, model.model.text_model if tiled else model.model.language_model)
    lm.set_output_embeddings(model.lm_head)
    tokens = tuple(processor.tokenizer.convert_ids_to_tokens(range(len(processor.tokenizer))))
    with reading(name):
        encoder = _encoder(model, adapter, processor, progress)
    return Llava(adapter.float(), lm, tokens, encoder.layout.end, encoder.tower).eval(), encoder
