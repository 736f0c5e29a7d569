"""Images as the library holds them, (n, channels, height, width) in [0, 1], and reading a reader's own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from iclr26lib.conventions import Array, as_labels, as_tensor, check_counts, generator
from iclr26lib.data.arrays import LARGEST_MB, read_arrays
from iclr26lib.errors import InputError

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
# The last three cannot be decoded. They are listed so that such a photo is refused by name, and not passed over.
SUFFIXES = ".jpg .jpeg .jfif .png .webp .bmp .tif .tiff .gif .ppm .pgm .heic .heif .avif"
TRAIN, TEST = ("train", "training"), ("test", "testing", "val", "valid", "validation")


def as_images(values: Array, name: str = "images") -> Tensor:
    """`values` as floats (n, 1 or 3, height, width) in [0, 1]. Bytes are divided by 255."""
    is_bytes = getattr(values, "dtype", None) in (torch.uint8, np.dtype("uint8"))
    images = (
        (torch.as_tensor(values.copy() if isinstance(values, np.ndarray) else values) / 255) if is_bytes else values
    )
    images = as_tensor(images, name).detach()
    if images.ndim != 4 or images.shape[1] not in (1, 3) or images.numel() == 0:
        last = images.ndim == 4 and images.shape[3] in (1, 3, 4)
        raise InputError(
            f"{name} must have the shape (n, 1 or 3, height, width), got {tuple(images.shape)}"
            + ". Move the channels to the second axis." * last
        )
    low, high = images.aminmax()
    if low < 0 or high > 1:
        raise InputError(
            f"{name} must be bytes, or floats in the range [0, 1], but run from {low:.3g} to {high:.3g}. "
            "Normalisation belongs inside the model."
        )
    return images


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Images with a class for each. `classes` names them, and defaults to their numbers."""

    images: Tensor
    labels: Tensor
    classes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        images = as_images(self.images).float()
        labels = as_labels(self.labels, "labels", len(images)).to(images.device)
        top = int(labels.max())
        if top >= (len(self.classes) or 100_000):
            raise InputError(f"The labels go up to {top}, which is more than there are classes")
        vars(self).update(images=images, labels=labels, classes=tuple(self.classes or map(str, range(top + 1))))

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice | Tensor) -> "ImageSet":
        return replace(self, images=self.images[rows], labels=self.labels[rows])

    def to(self, device: torch.device | str) -> "ImageSet":
        return replace(self, images=self.images.to(device))

    def by_class(self, seed: int = 0) -> list[Tensor]:
        """The rows of each class, shuffled."""
        order = torch.randperm(len(self), generator=generator(seed))
        labels = self.labels.cpu()[order]
        return list(order[labels.argsort(stable=True)].split(labels.bincount(minlength=len(self.classes)).tolist()))


def read_image(source: Any, side: int) -> Tensor:
    """The middle square of a picture, upright and in RGB, as bytes (3, side, side). Transparency becomes white."""
    try:
        with Image.open(source, formats=FORMATS) as file:
            file.draft(None, (2 * side, 2 * side))  # a large JPEG is decoded at a fraction of its size
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith(("I", "F")):  # PIL would clip 16-bit and float greys at 255
                grey = np.asarray(image, dtype=np.float32) / (1 if image.mode == "F" else 65535)
                if not ((grey >= 0) & (grey <= 1)).all():
                    raise ValueError("its values are outside the range of 16 bits, or of floats in [0, 1]")
                image = Image.fromarray((255 * grey).round().astype(np.uint8))
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            image = ImageOps.fit(image.convert("RGB"), (side, side), Image.Resampling.BICUBIC)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{source} cannot be read as one of {', '.join(FORMATS)}: {error}") from error
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def read_images(sources: Sequence[Any], side: int) -> Tensor:
    """Files, or file objects, as (n, 3, side, side) in [0, 1]."""
    check_counts(side=side)
    if len(sources) * side**2 * 12 > LARGEST_MB * 1e6:
        raise InputError(f"{len(sources):,} images of side {side} are over the limit of {LARGEST_MB} MB. Use a sample.")
    return torch.stack([read_image(source, side) for source in sources]) / 255


def _visible(path: Path) -> bool:
    return not any(part.startswith((".", "__MACOSX")) for part in path.parts)


def image_files(folder: str | Path) -> list[Path]:
    """The pictures in a folder and below it, by name, without hidden files."""
    folder, suffixes = Path(folder).expanduser(), SUFFIXES.split()
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    found = (path for path in folder.rglob("*") if path.suffix.lower() in suffixes and path.is_file())
    if not (files := sorted(path for path in found if _visible(path.relative_to(folder)))):
        raise InputError(f"The folder {folder} is empty of images. They must end in one of: {' '.join(suffixes[:-3])}")
    return files


def read_image_set(path: str | Path, side: int, classes: Sequence[str] = ()) -> ImageSet:
    """A folder with a subfolder for each class, or an .npz file with `images` and `labels`.

    `classes` fixes the numbering, for a set that is to be used beside another.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() == ".npz":
        return _read_archive(path, side, tuple(classes))
    files = image_files(path)
    if loose := [file for file in files if file.parent == path]:
        raise InputError(f"{loose[0]} is in no class. Put each image in a subfolder named after its class.")
    folders = {folder.name: folder for folder in sorted(path.iterdir()) if folder.is_dir()}
    found = {name: image_files(folder) for name, folder in folders.items() if _visible(Path(name))}
    if splits := [name for name in found if name.lower() in TRAIN[1:] + TEST]:  # a train may be a class, too
        raise InputError(f"{path / splits[0]} looks like a split, not a class. Name the splits train and test.")
    classes = tuple(classes or found)
    if strangers := [name for name in found if name not in classes]:
        raise InputError(f"{path} has the class {strangers[0]!r}, which is not one of {list(classes)}")
    labels = [classes.index(name) for name, own in found.items() for _ in own]
    return ImageSet(read_images([file for own in found.values() for file in own], side), torch.tensor(labels), classes)


def _read_archive(path: Path, side: int, classes: tuple[str, ...]) -> ImageSet:
    images, labels = read_arrays(path, "images", "labels").values()
    images = images[:, None] if images.ndim == 3 else images
    if images.ndim == 4 and images.shape[1] not in (1, 3) and images.shape[3] in (1, 3):
        images = images.transpose(0, 3, 1, 2)
    pixels = as_images(images, f"In {path}, images")
    if not side <= pixels.shape[2] == pixels.shape[3]:
        raise InputError(
            f"In {path}, images must be square and at least {side} x {side}, got {tuple(pixels.shape[2:])}"
        )
    pixels = torch.nn.functional.adaptive_avg_pool2d(pixels.float(), side).clamp(0, 1)
    return ImageSet(pixels.expand(-1, 3, -1, -1), as_tensor(labels, "labels").flatten(), classes)


def read_split(path: str | Path, side: int) -> tuple[ImageSet, ImageSet]:
    """Training and test images: a folder's `train` and its `test` or `val`, or else a fifth of each class."""
    path = Path(path).expanduser()
    folders = {folder.name.lower(): folder for folder in path.glob("*") if folder.is_dir()}
    trains, tests = ([folders[name] for name in names if name in folders] for names in (TRAIN, TEST))
    is_split = trains and (tests or len(folders) == 1)
    train = read_image_set(trains[0] if is_split else path, side)
    if len(train.labels.unique()) < 2:
        raise InputError(f"{path} has a single class, and classification needs at least two")
    if is_split and tests:
        return train, read_image_set(tests[0], side, train.classes)
    rows = train.by_class()
    if small := [name for name, own in zip(train.classes, rows, strict=True) if len(own) < 5]:
        raise InputError(f"In {path}, the class {small[0]!r} has under 5 images, so none can be kept for testing")
    kept, held = zip(*((own[len(own) // 5 :], own[: len(own) // 5]) for own in rows), strict=True)
    return train[torch.cat(kept)], train[torch.cat(held)]
