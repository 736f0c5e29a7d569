import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch.nn.functional import interpolate

from iclr26lib import InputError
from iclr26lib.conventions import generator, seeded
from iclr26lib.models import augment
from iclr26lib.models.classifying import predict
from iclr26lib.models.convnets import RESNETS, Classifier, ResNet
from iclr26lib.models.pretrained_images import load_classifier

X = torch.rand(6, 3, 8, 12, generator=generator(0))


def test_a_crop_is_a_slice_a_flip_and_a_resize():
    torch.testing.assert_close(augment.crop(X, torch.tensor([[1.0, 0, -1, 1]] * 6)), X.flip(3))
    box = torch.tensor([[1 / 3, 0.25, 1 / 3, 0.5]] * 6)
    torch.testing.assert_close(augment.crop(X, box, 4), X[:, :, 2:6, 4:8])
    enlarged = interpolate(X[:, :, 2:6, 4:8], (8, 12), mode="bilinear")
    torch.testing.assert_close(augment.crop(X, box)[..., 1:-1, 1:-1], enlarged[..., 1:-1, 1:-1])


@given(st.floats(0.01, 1), st.integers(0, 1000))
def test_boxes_lie_inside_the_image(smallest, seed):
    left, top, width, height = augment.random_boxes(200, smallest, generator(seed)).T
    edges = torch.stack([left, top, left + width, top + height])
    assert -1e-6 <= edges.min() <= edges.max() <= 1 + 1e-6
    assert (width.abs() * height).min() >= smallest - 1e-6
    assert (width.abs() / height).log().abs().max() <= 0.2877
    assert 60 < (width < 0).sum() < 140


def test_roll_is_torchs():
    shifts = torch.randint(-20, 20, (6, 2), generator=generator(0))
    expected = torch.stack([x.roll(shift.tolist(), (1, 2)) for x, shift in zip(X, shifts, strict=True)])
    assert torch.equal(augment.roll(X, shifts), expected)


def test_shuffled_strips_are_whole_tiles():
    shuffled = augment.shuffle_strips(X, 2, generator(1))
    tiles = [
        x.unfold(2, 4, 4).unfold(3, 6, 6).permute(0, 2, 3, 1, 4, 5).flatten(1, 2).flatten(2) for x in (X, shuffled)
    ]
    assert all(sorted(a.tolist()) == sorted(b.tolist()) for a, b in zip(*tiles, strict=True))
    assert not torch.equal(X, shuffled)


@given(st.integers(0, 1000))
def test_cutmix_takes_its_share_from_a_partner_in_the_batch(seed):
    batches = torch.tensor([0, 0, 0, 0, 1, 1])
    mixed, partners, share = augment.cutmix(X, batches, generator(seed))
    assert torch.equal(batches[partners], batches)
    assert ((mixed == X) | (mixed == X[partners])).all()
    torch.testing.assert_close((mixed != X).float().mean((1, 2, 3)), share * (partners != torch.arange(6)))


@pytest.mark.parametrize(("name", "count"), [("resnet18", 11_689_512), ("resnet50", 25_557_032)])
def test_the_resnets_have_their_published_sizes(name, count):
    with torch.device("meta"):
        assert sum(p.numel() for p in ResNet(1000, *RESNETS[name]).parameters()) == count


def test_a_timm_folder_loads_and_folding_changes_nothing(tmp_path):
    with seeded(0):
        network = ResNet(5)
        network(torch.rand(4, 3, 40, 40))  # gives the BatchNorms statistics of their own
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    config = {"architecture": "resnet18", "num_classes": 5, "pretrained_cfg": {"mean": [0.1, 0.2, 0.3], "std": [2] * 3}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    loaded = load_classifier(tmp_path, dtype=torch.float32, device="cpu")
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in loaded.modules())
    torch.testing.assert_close(loaded(X), predict(Classifier(network, [0.1, 0.2, 0.3], [2] * 3), X))
    for architecture, message in [("resnet34", "not those of"), ("vgg19", "only resnet18")]:
        (tmp_path / "config.json").write_text(json.dumps(config | {"architecture": architecture}))
        with pytest.raises(InputError, match=message):
            load_classifier(tmp_path)


def test_a_transformers_folder_loads_with_its_own_normalisation_and_size(tmp_path):
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    network = ViTForImageClassification(ViTConfig(**sizes, image_size=8, patch_size=4, id2label={0: "a, b", 1: "c"}))
    network.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.1] * 3}))
    loaded = load_classifier(tmp_path, dtype=torch.float32, device="cpu")
    assert loaded.classes == ("a", "c")
    torch.testing.assert_close(loaded(X[..., :8]), network.eval()((X[..., :8] - 0.5) / 0.1).logits)
    assert loaded(X).shape == (6, 2)


@pytest.mark.models
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_pretrained_resnets_know_the_photos(name):
    from iclr26lib.data.image_sets import load_photos

    photos = load_photos("imagenet_photos", 224)
    assert (predict(load_classifier(name, device="cpu"), photos.images).argmax(1) == photos.labels).sum() >= 58
