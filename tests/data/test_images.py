import gzip
import hashlib
import io
import tarfile
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

from iclr26lib import InputError
from iclr26lib.data import File, image_sets
from iclr26lib.data.images import ImageSet, as_images, read_image, read_image_set, read_images, read_split
from iclr26lib.data.profiles import load_bbbc021, read_embeddings
from iclr26lib.data.sentence_pairs import read_pairs

GREY = np.random.default_rng(0).integers(256, size=(12, 12), dtype=np.uint8)


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file


@pytest.mark.parametrize(
    ("mode", "kind"), [("L", "PNG"), ("RGB", "BMP"), ("RGBA", "PNG"), ("LA", "PNG"), ("P", "GIF"), ("CMYK", "TIFF")]
)
def test_every_mode_gives_the_same_pixels(mode, kind):
    assert (read_image(saved(Image.fromarray(GREY).convert(mode), kind), 12).numpy() == GREY).all()


def test_deep_greys_are_scaled_and_not_clipped():
    assert (read_image(saved(Image.fromarray(GREY.astype(np.uint16) * 257)), 12).numpy() == GREY).all()
    assert (read_image(saved(Image.fromarray(GREY / np.float32(255)), "TIFF"), 12).numpy() == GREY).all()
    with pytest.raises(InputError, match="outside the range"):
        read_image(saved(Image.fromarray(GREY.astype(np.float32)), "TIFF"), 12)


def test_transparency_is_white_whatever_lies_under_it():
    assert read_image(saved(Image.new("RGBA", (5, 5), (9, 99, 0, 0))), 4).min() == 255
    assert read_image(saved(Image.new("P", (5, 5)), transparency=0), 4).min() == 255


def test_exif_rotation_and_the_middle_square():
    wide = np.pad(GREY, [(0, 0), (5, 5)])
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    assert (read_image(saved(Image.fromarray(np.rot90(wide)), exif=exif), 12).numpy() == GREY).all()
    assert read_images([saved(Image.new("L", size, 51)) for size in [(1, 1), (999, 3)]], 7).unique() == 0.2


def folder(root, **counts):
    for name, count in counts.items():
        (root / name).mkdir(parents=True)
        for i in range(count):
            Image.new("L", (9, 9), i).save(root / name / f"{i}.PNG")
    return root


def test_a_folder_of_classes_with_the_litter_that_systems_leave(tmp_path):
    folder(tmp_path, dog=10, cat=5, __MACOSX=1, **{".ipynb_checkpoints": 1})
    for litter in ("cat/._0.PNG", "cat/Thumbs.db", "notes.txt"):
        (tmp_path / litter).write_bytes(b"not a picture")
    train, test = read_split(tmp_path, 4)
    assert train.classes == test.classes == ("cat", "dog")
    assert (train.labels.bincount().tolist(), test.labels.bincount().tolist()) == ([4, 8], [1, 2])
    assert (
        len(
            {
                (y.item(), x.sum().item())
                for part in (train, test)
                for x, y in zip(part.images, part.labels, strict=True)
            }
        )
        == 15
    )


def test_a_test_folder_keeps_the_training_folders_numbers(tmp_path):
    folder(tmp_path / "split/Training", a=1, b=1)
    folder(tmp_path / "split/val", b=2)
    assert read_split(tmp_path / "split", 4)[1].labels.tolist() == [1, 1]
    assert read_split(folder(tmp_path / "vehicles", bus=5, train=5), 4)[0].classes == ("bus", "train")


@pytest.mark.parametrize(
    ("counts", "extra", "message"),
    [
        ({}, None, "empty"),
        ({"a": 9, "b": 0}, None, "b is empty"),
        ({"a": 9}, None, "single class"),
        ({"learn/a": 9, "test/a": 9}, None, "looks like a split"),
        ({"a": 9, "b": 2}, None, "under 5"),
        ({"a": 9, "b": 9}, "loose.png", "in no class"),
        ({"a": 9, "b": 9}, "a/broken.jpg", "broken.jpg cannot be read"),
        ({"a": 9, "b": 9}, "a/phone.HEIC", "phone.HEIC cannot be read"),
    ],
)
def test_bad_folders(tmp_path, counts, extra, message):
    folder(tmp_path, **counts)
    if extra:
        (tmp_path / extra).write_bytes(b"\xff\xd8 half a file")
    with pytest.raises(InputError, match=message):
        read_split(tmp_path, 4)


def test_an_archive_in_any_layout(tmp_path):
    first = np.stack([GREY, GREY.T])[:, None].repeat(3, 1)
    for images in (first, first.transpose(0, 2, 3, 1), first[:, 0], first / 255):
        np.savez(tmp_path / "set.npz", images=images, labels=[1, 0])
        torch.testing.assert_close(read_image_set(tmp_path / "set.npz", 12).images, torch.tensor(first) / 255)
    with pytest.raises(InputError, match="16 x 16"):
        read_image_set(tmp_path / "set.npz", 16)


def test_bad_arrays():
    good = torch.zeros(2, 3, 4, 4)
    for images, message in [(good - 1, "range"), (good + 2, "range"), (good[0], "shape"), (good / 0, "NaN")]:
        with pytest.raises(InputError, match=message):
            as_images(images)
    for labels in ([0], [0, -1], [0, 0.5], [0, 2]):
        with pytest.raises(InputError, match="labels"):
            ImageSet(good, labels, ("a", "b"))
    with pytest.raises(InputError, match="limit"):
        read_images(["never opened"] * 10_000, 224)


def test_an_unpacked_checksum_ignores_the_packing(tmp_path):
    for level, root in [(1, "repo-abc"), (9, "other-name")]:
        (tmp_path / "a.gz").write_bytes(gzip.compress(b"content", level))
        with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=level) as archive:
            archive.writestr(f"{root}/file", b"content")
        for name, content in [("a.gz", b"content"), ("a.zip", b"file\0content")]:
            file = File(f"https://host/{name}", hashlib.sha256(content).hexdigest(), unpacked=True)
            assert file.matches(tmp_path / name)
            (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
            assert not file.matches(tmp_path / name)


def upstream(monkeypatch, path):
    monkeypatch.setattr(image_sets, "fetch", lambda name: [path])


def test_cifar_is_cut_from_its_archive_once_and_checked(tmp_path, monkeypatch):
    streams = [saved(Image.new("RGB", (32, 32), (25 * i,) * 3), "JPEG").getvalue() for i in range(10)]
    with zipfile.ZipFile(tmp_path / "up.zip", "w") as archive:
        for split in ("train", "test"):
            for kind, stream in zip(image_sets.CIFAR, streams, strict=True):
                archive.writestr(f"repo/{split}/{kind}/0000.jpg", stream)
    digest = hashlib.sha256(b"".join(streams) + np.cumsum([0, *map(len, streams)]).tobytes() + bytes(range(10)))
    monkeypatch.setattr(image_sets, "CIFAR_SUBSET", dict.fromkeys(["train", "test"], (1, digest.hexdigest())))
    upstream(monkeypatch, tmp_path / "up.zip")
    image_sets.load_objects("cifar10_subset")
    (tmp_path / "up.zip").unlink()
    train, _ = image_sets.load_objects("cifar10_subset")
    torch.testing.assert_close(255 * train.images.mean((1, 2, 3)), 25.0 * train.labels, atol=1, rtol=0)
    (tmp_path / "cache/data/cifar10_subset/train.npz").write_bytes(b"rot")
    with pytest.raises(InputError, match="corrupt"):
        image_sets.load_objects("cifar10_subset")


def test_cifars_binary_format(tmp_path, monkeypatch):
    with tarfile.open(tmp_path / "up.tar.gz", "w:gz") as archive:
        for label, name in enumerate(["data_batch_1.bin", "test_batch.bin", "data_batch_2.bin", "readme.html"]):
            (tmp_path / name).write_bytes(bytes([label] + [255] * 1024 + [0] * 2048))
            archive.add(tmp_path / name, f"cifar-10-batches-bin/{name}")
    upstream(monkeypatch, tmp_path / "up.tar.gz")
    train, test = image_sets.load_objects("cifar10")
    assert (train.labels.tolist(), test.labels.tolist()) == ([0, 2], [1])
    assert train.images.mean((0, 2, 3)).tolist() == [1, 0, 0]


@pytest.mark.parametrize("name", ["imagenet_photos", "nips17"])
def test_the_competitions_classes_count_from_one(tmp_path, monkeypatch, name):
    with zipfile.ZipFile(tmp_path / "up.zip", "w") as archive:
        table = "ImageId,TrueLabel,TargetClass,OriginalLandingURL,Author,,\r\nab,1,1000,page,Zoë,,\r\n"
        archive.writestr("repo/dataset/images.csv", table)
        archive.writestr("repo/dataset/images/ab.png", saved(Image.new("RGB", (299, 299), "white")).getvalue())
    upstream(monkeypatch, tmp_path / "up.zip")
    monkeypatch.setattr(image_sets, "PHOTO_ROWS", "0")
    photos = image_sets.load_photos(name, 8)
    assert (photos.labels.item(), photos.targets.item(), photos.credits) == (0, 999, ["Zoë, page, CC BY 2.0"])
    assert photos.images.min() == 1


def test_shapes3d_keeps_each_image_with_its_factors(tmp_path, monkeypatch):
    import h5py

    with h5py.File(tmp_path / "up.h5", "w") as file:
        file.create_dataset(
            "images", data=np.arange(30, dtype=np.uint8).repeat(192).reshape(30, 8, 8, 3), chunks=(7, 4, 4, 1)
        )
        file["labels"] = np.arange(30.0).repeat(6).reshape(30, 6)
    upstream(monkeypatch, tmp_path / "up.h5")
    images, factors = image_sets.load_shapes3d(12, side=4)
    torch.testing.assert_close(255 * images.mean((1, 2, 3)), factors[:, 0].float())
    assert len(factors.unique()) == 12


def test_embeddings_may_have_names_for_labels(tmp_path):
    np.savez(tmp_path / "z.npz", Z=np.eye(3), batch=np.array([["a"], ["b"], ["a"]]), other=[1])
    assert {k: v.tolist() for k, v in read_embeddings(tmp_path / "z.npz").items()} == {
        "z": np.eye(3).tolist(),
        "batch": list("aba"),
    }
    np.savez(tmp_path / "z.npz", z=np.eye(3), z2=np.ones(3))
    with pytest.raises(InputError, match="z2 must have the shape"):
        read_embeddings(tmp_path / "z.npz")


def test_a_misnamed_array_is_not_passed_over(tmp_path):
    np.savez(tmp_path / "z.npz", z=np.eye(3), labels=[0, 1, 0])
    with pytest.raises(InputError, match="Name it 'label'"):
        read_embeddings(tmp_path / "z.npz")


def test_sentence_pairs(tmp_path):
    path = tmp_path / "pairs.csv"
    path.write_bytes('\ufeffScore; Sentence1 ;sentence2\r\n1.5;"a; b";NA\r\n;;\r\n0;é;null\r\n'.encode())
    assert vars(read_pairs(path)) == {"pairs": [("a; b", "NA"), ("é", "null")], "scores": [1.5, 0]}
    for row, message in [
        ("a;b;3,5", "line 2 has the score '3,5'"),
        ("a;;1", "no sentence2"),
        ("a;b;nan", "score"),
        ("a;b;1", "two"),
    ]:
        path.write_text(f"sentence1;sentence2;score\n{row}\n")
        with pytest.raises(InputError, match=message):
            read_pairs(path)


@pytest.mark.models
def test_the_real_sets():
    train, test = image_sets.load_objects("cifar10_subset")
    assert (train.labels.bincount().tolist(), len(test)) == ([1200] * 10, 2000)
    torch.testing.assert_close(train.images.mean((0, 2, 3)), torch.tensor([0.493, 0.483, 0.447]), atol=1e-3, rtol=0)
    assert image_sets.load_fashion().labels.bincount().tolist() == [1000] * 10
    wells = load_bbbc021()
    assert (wells.features.shape, len(set(wells.batch)), len(set(wells.mechanism))) == ((632, 516), 10, 13)
