"""The header of a safetensors file: its length in 8 bytes, then JSON that places each tensor."""

import math
from collections.abc import Mapping
from typing import Annotated, NamedTuple

import msgspec
import torch

from seatrial.errors import BadInput

PREFIX = 8
MAX_LENGTH = 100_000_000  # The safetensors library reads no more.
METADATA = "__metadata__"

_TORCH_NAMES = {
    "BOOL": "bool",
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn_x2",  # The file counts 4-bit values, and torch counts pairs of them.
}
DTYPES: dict[str, torch.dtype] = {
    code: getattr(torch, name) for code, name in _TORCH_NAMES.items() if hasattr(torch, name)
}
CODES = {dtype: code for code, dtype in DTYPES.items()}

_Count = Annotated[int, msgspec.Meta(ge=0)]


class _Described(msgspec.Struct):
    dtype: str
    shape: Annotated[tuple[_Count, ...], msgspec.Meta(max_length=64)]
    data_offsets: tuple[_Count, _Count]


_decode = msgspec.json.Decoder(_Described).decode


class Entry(NamedTuple):
    """A tensor, and where it lies from the start of its file."""

    start: int
    end: int
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]


def length(prefix: bytes, file_size: int) -> int:
    """Of the whole header, given the file's first bytes."""
    if prefix.startswith(b"version https://git-lfs"):
        raise BadInput("it is a Git LFS pointer, not the weights")
    claimed = int.from_bytes(prefix[:PREFIX], "little")
    if claimed > MAX_LENGTH:
        raise BadInput(f"it is not safetensors, since it claims a header of {claimed:,} bytes")
    if PREFIX + claimed > file_size:
        raise BadInput(f"it ends after {file_size:,} bytes, inside its header")
    return PREFIX + claimed


def parse(header: bytes, file_size: int) -> list[Entry]:
    """The tensors in file order. Together they must cover the rest of the file exactly."""
    try:
        table = msgspec.json.decode(header[PREFIX:], type=dict[str, msgspec.Raw])
        described = {name: _decode(raw) for name, raw in table.items() if name != METADATA}
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"its header cannot be read ({error})") from None
    entries = sorted(_entry(name, it, len(header)) for name, it in described.items())
    reached = len(header)
    for entry in entries:
        if entry.start != reached:
            fault = "overlaps another" if entry.start < reached else "follows a gap"
            raise BadInput(f'tensor "{entry.name}" {fault}')
        reached = entry.end
    if reached != file_size:
        raise BadInput(f"it has {file_size:,} bytes, and its header describes {reached:,}")
    return entries


def _entry(name: str, described: _Described, data_start: int) -> Entry:
    shape, (start, end) = described.shape, described.data_offsets
    if (dtype := DTYPES.get(described.dtype)) is None:
        raise BadInput(f'tensor "{name}" is of type "{described.dtype}", which this torch lacks')
    if described.dtype == "F4":
        if not shape or shape[-1] % 2:
            raise BadInput(f'the rows of 4-bit tensor "{name}" are not whole bytes')
        shape = (*shape[:-1], shape[-1] // 2)
    size = math.prod(shape) * dtype.itemsize
    if size != end - start or (not size and math.prod(filter(None, shape)) >= 2**60):
        raise BadInput(f'tensor "{name}" of shape {list(shape)} cannot be {end - start:,} bytes')
    return Entry(data_start + start, data_start + end, name, dtype, shape)


def build(tensors: Mapping[str, torch.Tensor]) -> bytes:
    """For tensors that follow in this order."""
    table: dict[str, object] = {METADATA: {"format": "pt"}}  # Transformers looks for this.
    reached = 0
    for name, tensor in tensors.items():
        code, shape = CODES[tensor.dtype], tuple(tensor.shape)
        if code == "F4":
            shape = (*shape[:-1], shape[-1] * 2)
        table[name] = _Described(code, shape, (reached, reached + tensor.nbytes))
        reached += tensor.nbytes
    text = msgspec.json.encode(table)
    text += b" " * (-(PREFIX + len(text)) % 64)  # So that the data starts on a cache line.
    if len(text) > MAX_LENGTH:
        raise BadInput(f"The names of {len(tensors):,} tensors overflow a header. Save fewer.")
    return len(text).to_bytes(PREFIX, "little") + text
