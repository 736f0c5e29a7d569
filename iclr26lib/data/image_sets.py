"""The registry's image sets. Two are cut from larger archives, once, and kept in the cache."""

import csv
import gzip
import hashlib
import io
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from iclr26lib.conventions import generator
from iclr26lib.data.drawn import drawn_objects
from iclr26lib.data.images import ImageSet, image_files, read_images, read_split
from iclr26lib.data.registry import fetch, members, own_folder
from iclr26lib.errors import InputError, unknown
from iclr26lib.folders import cache_folder, replacing

CIFAR = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
FASHION = ("T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot")
CIFAR_SUBSET = {  # images of each class, and the SHA-256 of the JPEG streams, their offsets and their labels
    "train": (1200, "dcace80ea5d3aa4b4a1ff9ca6ffe71e257463a325e223539ae6f14e319c8bc99"),
    "test": (200, "ec293d19dff348fd8a27c8e77e3a0a535230112696c910f8a0683f8aad063d61"),
}
PHOTO_ROWS = (  # of the competition's table
    "0 1 3 5 6 7 8 11 12 13 15 16 17 20 24 27 29 32 33 34 35 36 40 43 44 49 50 53 57 63 64 68 70 71 72 74 75 77 78 83 "
    "85 86 87 91 93 94 98 99 114 121 122 124 126 128 129 133 134 137 138 139 140 141 142 146"
)
PHOTO_PIXELS = "7cd8754ebf5af69dad38d149eebe9bcf3f841f3e36eda9772558dca809107deb"  # SHA-256, decoded


def _derived(dataset: str, last_file: str, derive: Callable[[ZipFile, Path], None]) -> Path:
    """The folder that holds a derived set. `derive` writes `last_file` last, so half a set is never taken for one."""
    if (own := own_folder(dataset)) and (own / last_file).exists():
        return own
    folder = cache_folder() / "data" / dataset
    if not (folder / last_file).exists():
        with ZipFile(fetch(dataset)[0]) as archive:
            derive(archive, folder)
    return folder


def _corrupt(path: Path) -> InputError:
    return InputError(f"{path} is corrupt: its checksum is wrong. Delete it, and the set will be made again.")


def _cut_cifar(archive: ZipFile, folder: Path) -> None:
    names = members(archive)
    for split, (each, _) in CIFAR_SUBSET.items():
        streams = [archive.read(names[f"{split}/{kind}/{i:04}.jpg"]) for i in range(each) for kind in CIFAR]
        offsets, labels = np.cumsum([0, *map(len, streams)]), np.tile(np.arange(10, dtype=np.uint8), each)
        with replacing(folder / f"{split}.npz") as draft, draft.open("wb") as file:
            np.savez(file, jpeg=np.frombuffer(b"".join(streams), np.uint8), offsets=offsets, labels=labels)


def _cifar_subset(split: str) -> ImageSet:
    folder = _derived("cifar10_subset", "test.npz", _cut_cifar)
    try:
        with np.load(folder / f"{split}.npz", allow_pickle=False) as file:
            jpeg, offsets, labels = file["jpeg"].tobytes(), file["offsets"], file["labels"]
    except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
        raise _corrupt(folder) from error
    if hashlib.sha256(jpeg + offsets.tobytes() + labels.tobytes()).hexdigest() != CIFAR_SUBSET[split][1]:
        raise _corrupt(folder)
    streams = [io.BytesIO(jpeg[start:end]) for start, end in pairwise(offsets)]
    return ImageSet(read_images(streams, 32), torch.tensor(labels), CIFAR)


def _cifar() -> tuple[ImageSet, ImageSet]:
    parts: dict[str, list[bytes]] = {"data_batch": [], "test_batch": []}
    with tarfile.open(fetch("cifar10")[0]) as archive:
        for member in archive:
            if (kind := Path(member.name).name[:10]) in parts and (file := archive.extractfile(member)):
                parts[kind].append(file.read())
    # A record is one byte of label, then the red, green and blue planes.
    train, test = (
        torch.frombuffer(bytearray().join(part), dtype=torch.uint8).view(-1, 3073) for part in parts.values()
    )
    return tuple(ImageSet(r[:, 1:].reshape(-1, 3, 32, 32), r[:, 0], CIFAR) for r in (train, test))  # type: ignore[return-value]


def load_objects(dataset: str | Path, side: int = 32) -> tuple[ImageSet, ImageSet]:
    """Training and test images of "cifar10_subset", "cifar10", "builtin", or a path that `read_split` takes."""
    if dataset == "builtin":
        return drawn_objects(6000, seed=0), drawn_objects(2000, seed=1)
    if dataset == "cifar10_subset":
        return _cifar_subset("train"), _cifar_subset("test")
    if dataset == "cifar10":
        return _cifar()
    if Path(dataset).expanduser().exists():
        return read_split(dataset, side)
    raise unknown("data set or path", str(dataset), ["builtin", "cifar10_subset", "cifar10"])


def load_fashion() -> ImageSet:
    """Fashion-MNIST's test split: (10000, 1, 28, 28)."""
    images, labels = (np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8) for path in fetch("fashion_mnist"))
    return ImageSet(torch.tensor(images[16:]).view(-1, 1, 28, 28), torch.tensor(labels[8:]), FASHION)


@dataclass(frozen=True, eq=False)
class Photos:
    """Photographs (n, 3, side, side), with a credit or file name for each, and ImageNet classes where known."""

    images: Tensor
    credits: list[str]
    labels: Tensor | None = None
    targets: Tensor | None = None  # the class that an attack should aim for


def _competition(archive: ZipFile) -> list[dict[str, str]]:
    """The competition's table, with classes counted from 0, where it counts from 1."""
    names = members(archive)
    return [
        {
            "filename": f"{row['ImageId']}.jpg",
            "label": str(int(row["TrueLabel"]) - 1),
            "targeted_label": str(int(row["TargetClass"]) - 1),
            "author": row["Author"],
            "landing_url": row["OriginalLandingURL"],
            "source": names[f"dataset/images/{row['ImageId']}.png"],
        }
        for row in csv.DictReader(io.StringIO(archive.read(names["dataset/images.csv"]).decode()))
    ]


def _cut_photos(archive: ZipFile, folder: Path) -> None:
    table = _competition(archive)
    rows = [table[int(row)] for row in PHOTO_ROWS.split()]
    for row in rows:
        image = Image.open(archive.open(row.pop("source"))).convert("RGB").resize((224, 224), Image.Resampling.BICUBIC)
        with replacing(folder / "images" / row["filename"]) as draft:
            image.save(draft, "JPEG", quality=95, subsampling=0)
    with replacing(folder / "labels.csv") as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def _labelled(images: Tensor, rows: list[dict[str, str]]) -> Photos:
    labels, targets = (torch.tensor([int(row[column]) for row in rows]) for column in ("label", "targeted_label"))
    return Photos(images, [f"{row['author']}, {row['landing_url']}, CC BY 2.0" for row in rows], labels, targets)


def _sample_crops(side: int, count: int) -> Photos:
    """Squares from the two photographs that ship with scikit-learn."""
    from sklearn.datasets import load_sample_image

    photos = [Image.fromarray(load_sample_image(name)) for name in ("china.jpg", "flower.jpg")]
    crops = []
    for i, (size, left, top) in enumerate(torch.rand(count, 3, generator=generator(0)).tolist()):
        size = 160 + 260 * size
        left, top = left * (640 - size), top * (427 - size)
        crops.append(np.array(photos[i % 2].resize((side, side), box=(left, top, left + size, top + size))))
    credits = [f"{('danielbuechele', 'vultilion')[i % 2]} on Flickr, CC BY 2.0" for i in range(count)]
    return Photos(torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2) / 255, credits)


def load_photos(dataset: str | Path, side: int, most: int = 1000) -> Photos:
    """The first `most` photos of "imagenet_photos", "nips17" or "builtin", or a random sample of a folder's."""
    if dataset == "builtin":
        return _sample_crops(side, min(most, 64))
    if dataset == "nips17":
        with ZipFile(fetch("nips17")[0]) as archive:
            rows = _competition(archive)[:most]
            return _labelled(read_images([archive.open(row["source"]) for row in rows], side), rows)
    if dataset == "imagenet_photos":
        folder = _derived("imagenet_photos", "labels.csv", _cut_photos)
        rows = list(csv.DictReader(io.StringIO((folder / "labels.csv").read_text(encoding="utf-8"))))
        files = [folder / "images" / row["filename"] for row in rows]
        if folder == own_folder("imagenet_photos"):  # what the cache holds was cut from a verified archive
            pixels = (255 * read_images(files, 224)).round().byte().permute(0, 2, 3, 1).numpy()
            if hashlib.sha256(pixels.tobytes()).hexdigest() != PHOTO_PIXELS:
                raise _corrupt(folder)
        return _labelled(read_images(files[:most], side), rows[:most])
    if Path(dataset).expanduser().exists():
        files = image_files(dataset)
        files = [files[i] for i in torch.randperm(len(files), generator=generator(0))[:most]]  # not all of one class
        return Photos(read_images(files, side), [file.name for file in files])
    raise unknown("data set or folder", str(dataset), ["builtin", "imagenet_photos", "nips17"])


def load_shapes3d(count: int, side: int = 32, seed: int = 0) -> tuple[Tensor, Tensor]:
    """A random sample of 3D Shapes, pooled to `side` pixels, and its six factors (count, 6)."""
    import h5py

    with h5py.File(fetch("shapes3d")[0]) as file:
        images, factors = file["images"], torch.from_numpy(file["labels"][:])
        order = torch.randperm(len(factors), generator=generator(seed))[:count]
        result = torch.empty(len(order), 3, side, side)
        step = images.chunks[0] if images.chunks else 5000  # the file unpacks a whole chunk to read any row of it
        for start in range(0, len(factors), step):
            wanted = (order >= start) & (order < start + step)
            block = torch.from_numpy(images[start : start + step])[order[wanted] - start].permute(0, 3, 1, 2)
            result[wanted] = torch.nn.functional.adaptive_avg_pool2d(block / 255, side)
    return result, factors[order]
