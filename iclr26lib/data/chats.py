"""Conversations about a picture, and LLaVA's file format for them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps
from torch import Tensor

from iclr26lib.data.images import FORMATS, as_images
from iclr26lib.data.prompts import _json_lines, _json_list
from iclr26lib.data.tables import text_of
from iclr26lib.errors import InputError

Picture = Tensor | Path | str | Image.Image  # a tensor is (3, height, width), in [0, 1]


@dataclass(frozen=True, eq=False)
class Chat:
    """A picture, or None, and one or more turns of (question, answer). An answer that is still to come is ""."""

    picture: Picture | None
    turns: Sequence[tuple[str, str]]

    def __post_init__(self) -> None:
        pairs = all(isinstance(turn, tuple | list) and len(turn) == 2 for turn in self.turns)
        if not len(self.turns) or not pairs or not all(isinstance(text, str) for turn in self.turns for text in turn):
            raise InputError('turns must be a list of one or more pairs of texts, such as [("What is it?", "A cat.")]')


def open_picture(picture: Picture) -> Image.Image:
    """The whole picture, upright and in RGB. Transparency becomes white."""
    if isinstance(picture, Tensor):
        pixels = (255 * as_images(picture[None])[0].expand(3, -1, -1)).round().byte()
        return Image.fromarray(pixels.permute(1, 2, 0).cpu().numpy())
    try:
        image = picture if isinstance(picture, Image.Image) else Image.open(Path(picture).expanduser(), formats=FORMATS)
        if image.mode.startswith(("I", "F")):
            raise ValueError("it has more than 8 bits a pixel, which would be clipped")
        upright = ImageOps.exif_transpose(image).convert("RGBA")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{picture} cannot be read as one of {', '.join(FORMATS)}: {error}") from error
    return Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")


def _chat(record: Any, folder: Path, where: str) -> Chat:
    said = record.get("conversations") if isinstance(record, dict) else None
    if not isinstance(said, list) or not all(isinstance(m, dict) and isinstance(m.get("value"), str) for m in said):
        raise InputError(f'{where} needs "conversations": a list of records with a "from" and a text "value"')
    if not said or [m.get("from") for m in said] != ["human", "gpt"] * (len(said) // 2):
        raise InputError(f'in {where}, "from" must go "human", "gpt" in turn, and end with "gpt"')
    texts = [message["value"].strip() for message in said]
    if name := record.get("image"):
        texts[0] = texts[0].replace("<image>", "", 1).strip()  # the picture always goes first
        if not isinstance(name, str) or not (folder / name).is_file():
            raise InputError(f"{where} names the image {name!r}, which is not one file under {folder}")
    if any("<image>" in text for text in texts):
        raise InputError(f'{where} has an <image> that is not in its first message, or no "image" field to go with it')
    if not all(texts) or re.search("[\ud800-\udfff]", "".join(texts)):
        raise InputError(f"{where} has an empty message, or one with half of a character")
    return Chat(folder / name if name else None, list(zip(texts[::2], texts[1::2], strict=True)))


def read_chats(path: str | Path) -> list[Chat]:
    """A `.json` list, or `.jsonl` lines, of {"image": a path from the file's folder, "conversations": [...]}."""
    with text_of(path := Path(path).expanduser()) as text:
        records = _json_lines(text) if path.suffix.lower() == ".jsonl" else _json_list(text)
        if not (chats := [_chat(record, path.parent, where) for where, record in records]):
            raise InputError("it must hold one or more records")
        return chats
