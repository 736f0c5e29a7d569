"""Finding a model's files, in a folder or on the Hugging Face Hub: settings and safetensors, and nothing else."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from safetensors import SafetensorError

from iclr26lib.errors import InputError

SETTINGS = ["*.json", "*.txt", "*.jinja", "*.model"]
WEIGHTS = ["model*.safetensors", "adapter_model.safetensors"]


@contextmanager
def reading(name: str | Path) -> Iterator[None]:
    """Report a missing or damaged model file as bad input, by the model's name."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"Could not read the model {str(name)!r}: {str(error).strip().splitlines()[0]}") from error


@cache
def _snapshot(name: str, weights: bool) -> Path:
    """Asked of the Hub once a process, so that a model and its directions come from one revision."""
    return Path(snapshot_download(name, allow_patterns=SETTINGS + (WEIGHTS if weights else [])))


def model_folder(name: str | Path, weights: bool = True) -> Path:
    """The folder that holds `name`, downloaded first if it is a Hub id. `weights=False` fetches only the settings."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    try:
        return _snapshot(str(name), weights)
    except (OSError, ValueError) as error:
        raise InputError(
            f"The model {str(name)!r} is not a folder, and could not be fetched from huggingface.co "
            f"({type(error).__name__}). Check the name and the network; a gated model needs `hf auth login`."
        ) from error


def load_whole(kind: Any, name: str | Path, **options: Any) -> Any:
    """`kind.from_pretrained`, for a transformers class, refusing a checkpoint that lacks some of its weights."""
    with reading(name):
        model, loaded = kind.from_pretrained(
            model_folder(name), use_safetensors=True, trust_remote_code=False, output_loading_info=True, **options
        )
    if missing := sorted(loaded["missing_keys"]):  # transformers would fill them with random numbers
        raise InputError(f"{str(name)!r} lacks {len(missing)} of its weights, such as {missing[0]}")
    return model
