"""Safetensors to torch tensors."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing

import torch

from seatrial.weights import reading, shards
from seatrial.weights.cache import Cache
from seatrial.weights.parts import part
from seatrial.weights.shards import Location

Select = Callable[[str, tuple[int, ...]], bool | slice | tuple[slice, ...]]
"""From a tensor's name and shape: True for all of it, False for none, or the slices to read."""


def load(
    source: Location | Sequence[Location],
    device: torch.device | str | int = "cpu",
    *,
    cache: Location | None = None,
    select: Select | None = None,
    direct: bool = True,
) -> dict[str, torch.Tensor]:
    """Reads a file, a list of files, a folder or a hub id.

    `cache` is FOLDER or "FOLDER=SIZE", for a local copy. `direct=False` reads through the page
    cache, which is better when several processes on one host want the same bytes.
    """
    return dict(stream(source, device, cache=cache, select=select, direct=direct))


def stream(
    source: Location | Sequence[Location],
    device: torch.device | str | int = "cpu",
    *,
    cache: Location | None = None,
    select: Select | None = None,
    direct: bool = True,
    window: int = reading.WINDOW,
) -> Generator[tuple[str, torch.Tensor], None, None]:
    """As `load`, a tensor at a time, reading at most `window` bytes ahead. Each may be kept."""
    where = torch.device(device)
    parts = []
    for shard in shards.find(source):
        for entry in shard.entries:
            chosen = select(entry.name, entry.shape) if select else True
            if chosen is True:
                parts.append(part(shard, entry))
            elif chosen is not False:
                parts.append(part(shard, entry, chosen if isinstance(chosen, tuple) else [chosen]))
    copies = Cache(cache, list(dict.fromkeys(it.shard for it in parts))) if cache else None
    on_host = where.type == "cpu"
    with closing(reading.read(parts, copies, window=window, direct=direct)) as tensors:
        for it, tensor in zip(parts, tensors, strict=True):
            # The copy blocks this thread alone, so it overlaps the reads and outlives no buffer.
            yield it.entry.name, tensor if on_host else tensor.to(where)
