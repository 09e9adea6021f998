"""Finds a model's files, in a folder or on the hub that the user's settings name."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from seatrial.errors import BadInput

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

_EXAMPLE = Path(__file__).parent / "demo/example-8b.json"
_MODEL_FILES = ["*.safetensors", "*.json", "*.txt", "*.jinja", "tokenizer.model"]


def file(model: str, name: str, base: Path = Path()) -> Path:
    """`model` is that file, a folder that holds it, or a hub id. Paths start from `base`."""
    if local := _local(model, base):
        path = local / name if local.is_dir() else local
        if not path.is_file():
            raise BadInput(f"{local} has no {name}.")
        return path
    from huggingface_hub import hf_hub_download

    with _downloading(f'{name} of "{model}"'):
        return Path(hf_hub_download(model, name))


def config(model: str, base: Path = Path()) -> Path:
    return _EXAMPLE if model == _EXAMPLE.stem else file(model, "config.json", base)


def folder(model: str) -> Path:
    """The weights, config and tokenizer of a model."""
    if local := _local(model, Path()):
        return local
    from huggingface_hub import snapshot_download

    with _downloading(f'"{model}"'):
        found = Path(snapshot_download(model, allow_patterns=_MODEL_FILES, ignore_patterns=["*/*"]))
    if not any(found.glob("*.safetensors")):
        raise BadInput(f'Could not download "{model}": no safetensors weights were found.')
    return found


def _local(model: str, base: Path) -> Path | None:
    path = base / Path(model).expanduser()
    if path.exists():
        return path
    if model.startswith(("/", ".", "~")) or model.endswith(".json"):
        raise BadInput(f"{path} does not exist.")
    return None


@contextmanager
def _downloading(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub passes on whatever its HTTP library of the day raises.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise BadInput(
            f"Could not download {what}: {cause.rstrip('.')}. Or give a local path."
        ) from error
