"""A pool as one safetensors file."""

import json
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import nn

from iclr26lib.errors import InputError
from iclr26lib.folders import replacing
from iclr26lib.papers.pclr.pool import RankPool

FORMAT = 1


def _shapes(pool: RankPool) -> list[list[object]]:
    return [list(layer) for layer in zip(pool.layers, pool.sizes[::2], pool.sizes[1::2], strict=True)]


def save(pool: RankPool, path: str | Path) -> None:
    """Write the experts, keys and settings. The model is not included, and nor is any training example."""
    about = {"format": FORMAT, "settings": pool.settings(), "layers": _shapes(pool)}
    about |= {"newest": pool.newest, "text_width": pool.text_width}
    with replacing(path) as draft:
        tensors = {name: buffer.cpu().contiguous() for name, buffer in pool.named_buffers()}
        save_file(tensors, draft, {"iclr26.pclr": json.dumps(about)})


def load(path: str | Path, model: nn.Module) -> RankPool:
    """A saved pool, on the model that it was trained on. It can answer, and go on learning."""
    try:
        with safe_open(Path(path).expanduser(), "pt") as file:
            about = json.loads((file.metadata() or {})["iclr26.pclr"])
            if about["format"] != FORMAT:
                raise InputError(
                    f"{path} has format {about['format']}, and this release reads {FORMAT}. Upgrade iclr26lib."
                )
            pool = RankPool(model, **about["settings"])
            if about["layers"] != _shapes(pool):
                raise InputError(f"{path} was trained on a model with other linear layers")
            for name, empty in list(pool.named_buffers()):
                setattr(pool, name, file.get_tensor(name).to(empty).clone())
            pool.newest, pool.text_width = about["newest"], about["text_width"]
    except InputError:
        raise
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a saved pool: {error!r}") from error
    return pool
