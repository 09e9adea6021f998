"""Reads the language model's part of a config.json, and remembers which keys were asked for."""

import copy
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from seatrial.errors import BadInput

_MAX_BYTES, _MAX_NUMBER = 16 << 20, 1 << 31
_NESTS = ["thinker_config", "text_config", "llm_config", "language_config"]
_INHERITED = ["dtype", "torch_dtype", "quantization_config", "is_encoder_decoder", "vocab_size"]
_GEMMA = {"head_dim": 256, "num_attention_heads": 8, "num_key_value_heads": 4}
_GEMMA |= {"sliding_window": 4096}
# What a family's code assumes where its config is silent.
_IMPLIED: dict[str, dict[str, Any]] = {
    "cohere2": {"sliding_window": 4096, "sliding_window_pattern": 4},
    "gemma": {"head_dim": 256, "num_key_value_heads": 16},
    "gemma2": _GEMMA | {"sliding_window_pattern": 2},
    "gemma3": _GEMMA | {"sliding_window_pattern": 6, "max_position_embeddings": 131072},
    "gemma3n": {"head_dim": 256, "num_key_value_heads": 2, "num_kv_shared_layers": 15},
    "gpt_oss": {"head_dim": 64, "sliding_window": 128, "sliding_window_pattern": 2},
    "llama4": {"head_dim": 128, "attention_chunk_size": 8192, "no_rope_layer_interval": 4},
    "mistral": {"num_key_value_heads": 8, "sliding_window": 4096},
    "olmo3": {"sliding_window": 4096, "sliding_window_pattern": 4},
    "qwen3": {"head_dim": 128},
    "qwen3_next": {"head_dim": 256, "full_attention_interval": 4},
}


class Config:
    def __init__(self, fields: dict[str, Any]) -> None:
        whole = fields
        for nest in _NESTS:
            if (inner := fields.get(nest)) is not None:
                outer = {key: fields[key] for key in _INHERITED if key in fields}
                fields = outer | {key: it for key, it in inner.items() if it or not outer.get(key)}
        self.family = str(fields.get("model_type") or "").removesuffix("_text")
        self._fields = _IMPLIED.get(self.family, {}) | fields
        self._asked: set[str] = set()
        self.abridged = fields is not whole and self.family not in ("", "llama")
        """A nested config may leave out whatever equals its family's defaults."""

    def get(self, *names: str) -> Any:
        """The first of several spellings that is there."""
        self._asked.update(names)
        return next((it for name in names if (it := self._fields.get(name)) is not None), None)

    def number(self, *names: str, default: int | None = None, least: int = 1) -> int:
        value = self.get(*names)
        if value is None and default is None:
            raise BadInput(f'"{names[0]}" is missing')
        if value is None or value == default:
            return default or 0
        if type(value) not in (int, float) or value % 1 or not least <= value < _MAX_NUMBER:
            raise BadInput(f'"{names[0]}" must be a positive whole number, not {value!r:.40}')
        return int(value)

    def allow(self, *names: str) -> None:
        """These are known, and add nothing to what has been read."""
        self._asked.update(names)

    def changed(self, fields: dict[str, Any]) -> Self:
        other = copy.copy(self)
        other._fields = self._fields | fields
        return other

    def unread(self) -> list[str]:
        return [key for key, it in self._fields.items() if it and key not in self._asked]


def unknown(cause: str) -> BadInput:
    return BadInput(f"{cause}, and Seatrial will not guess the size of such a cache")


@contextmanager
def opened(path: Path) -> Iterator[Config]:
    """Names the file in whatever goes wrong with it."""
    try:
        with path.open("rb") as file:
            if len(text := file.read(_MAX_BYTES + 1)) > _MAX_BYTES:
                raise BadInput("this is over 16 MiB, and so not a model's config")
        yield Config(json.loads(text))
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"{path}: this is not JSON: {error}.") from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        cause = error if isinstance(error, BadInput) else "this is not a model's config"
        raise BadInput(f"{path}: {cause}.") from error
