import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance
from scipy import ndimage

from iclr26lib import InputError
from iclr26lib.conventions import generator
from iclr26lib.papers.igsa import disturbances as disturb

BYTES = torch.randint(256, (2, 3, 14, 20), generator=generator(0), dtype=torch.uint8)
X = BYTES / 255
PICTURE = Image.fromarray(BYTES[0].permute(1, 2, 0).numpy())


def near(found, picture, levels):
    return np.abs(255 * found[0].permute(1, 2, 0).numpy() - np.asarray(picture)).max() <= levels


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "neutral"),
    {"noise": 0, "blur": 0, "brightness": 1, "contrast": 1, "resize": 1, "rotate": 0, "perspective": 0}.items(),
)
def test_neutral_settings_change_nothing(name, neutral, channels):
    torch.testing.assert_close(getattr(disturb, name)(neutral)(X[:, :channels]), X[:, :channels])
    with pytest.raises(InputError, match="must be from"):
        getattr(disturb, name)(-1000)


def test_against_pillow():
    PICTURE.save(file := io.BytesIO(), "JPEG", quality=40)
    assert near(disturb.jpeg(40)(X), Image.open(file), 1e-3)
    assert near(disturb.brightness(0.3)(X), ImageEnhance.Brightness(PICTURE).enhance(0.3), 1)
    assert near(disturb.contrast(0.3)(X), ImageEnhance.Contrast(PICTURE).enhance(0.3), 1.5)
    assert near(disturb.resize(2)(X), PICTURE.resize((40, 28), Image.BILINEAR).crop((10, 7, 30, 21)), 1.01)
    assert near(disturb.resize(0.5)(X), PICTURE.resize((10, 7), Image.BILINEAR).crop((-5, -3, 15, 11)), 1.01)


def test_against_scipy():
    blurred = ndimage.gaussian_filter(X, (0, 0, 1, 1), mode="mirror", truncate=2)
    np.testing.assert_allclose(disturb.blur(1)(X), blurred, atol=1e-5)
    turned = ndimage.rotate(X, 20, axes=(2, 3), reshape=False, order=1, mode="grid-constant")
    np.testing.assert_allclose(disturb.rotate(20)(X), turned, atol=1e-5)


def test_perspective_leaves_the_quadrilateral_of_the_moved_corners():
    x, y = (torch.tensor([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (1 - 0.5 * torch.rand(4, 2, generator=generator(3)))).T
    area = (x * y.roll(-1) - y * x.roll(-1)).sum().item() / 2
    assert disturb.perspective(0.5, 3)(torch.ones(1, 1, 200, 200)).mean().item() == pytest.approx(area / 4, abs=0.005)


def test_combined_keeps_its_order():
    assert disturb.combined(disturb.brightness(4), disturb.brightness(0.25))(X).max() == 0.25
