"""Loading an image classifier from the Hugging Face Hub or a folder: safetensors only, no remote code."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from iclr26lib.conventions import fastest_dtype, pick_device, seeded
from iclr26lib.errors import InputError
from iclr26lib.models.convnets import RESNETS, Classifier, ResNet, channels_last, fold_batchnorm
from iclr26lib.models.hub import load_whole, model_folder, reading


def _settings(name: str | Path, file: str) -> dict[str, Any]:
    with reading(name):
        return dict(json.loads((model_folder(name, weights=False) / file).read_bytes()))


def class_names(name: str | Path) -> list[str]:
    """The names of a transformers classifier's outputs, from its settings alone. Empty if it gives none."""
    named = _settings(name, "config.json").get("id2label", {})
    return [str(named[key]).split(",")[0] for key in sorted(named, key=int)]


def _from_timm(name: str | Path, config: dict[str, Any]) -> Classifier:
    if config["architecture"] not in RESNETS:
        raise InputError(
            f"{str(name)!r} is a timm {config['architecture']}. Of timm's models only {', '.join(RESNETS)} can be "
            "loaded. Use a transformers checkpoint, or pass your own module to the library."
        )
    with seeded(0), reading(name):
        network = ResNet(config["num_classes"], *RESNETS[config["architecture"]])
        try:
            network.load_state_dict(load_file(model_folder(name) / "model.safetensors"))
        except RuntimeError as error:
            raise InputError(f"The weights of {str(name)!r} are not those of a {config['architecture']}") from error
    inputs = config["pretrained_cfg"]
    return Classifier(network, inputs["mean"], inputs["std"], classes=config.get("label_names", ()))


def _from_transformers(name: str | Path) -> Classifier:
    from transformers import AutoModelForImageClassification

    inputs = _settings(name, "preprocessor_config.json")
    network = load_whole(AutoModelForImageClassification, name, dtype=torch.float32)
    mean, std = [0.0], [1.0]
    if inputs.get("do_normalize", True):
        if "image_mean" not in inputs or "image_std" not in inputs:
            raise InputError(f"The preprocessor_config.json of {str(name)!r} lacks image_mean or image_std")
        mean, std = inputs["image_mean"], inputs["image_std"]
    # The processor multiplies bytes by this factor, where our pixels are bytes over 255.
    scale = 255 * (inputs.get("rescale_factor", 1 / 255) if inputs.get("do_rescale", True) else 1)
    mean, std = (torch.tensor(values).flatten().div(scale).expand(3).tolist() for values in (mean, std))
    return Classifier(network, mean, std, getattr(network.config, "image_size", None), class_names(name))


def load_classifier(
    name: str | Path, *, dtype: torch.dtype | None = None, fold: bool = True, device: str | torch.device = "auto"
) -> Classifier:
    """A frozen classifier of images in [0, 1]: a timm ResNet or a transformers model.

    `dtype` defaults to `fastest_dtype`. `fold` speeds a timm ResNet up by merging its BatchNorm layers away; a
    teacher for distillation needs `fold=False, dtype=torch.float32`.
    """
    target, config = pick_device(device), _settings(name, "config.json")
    model = _from_timm(name, config) if "pretrained_cfg" in config else _from_transformers(name)
    if fold and isinstance(model.network, ResNet):
        fold_batchnorm(model.network)
    model.network.to(dtype or fastest_dtype(target))
    return channels_last(model).to(target).eval().requires_grad_(False)
