"""Moves blocks between the store and a device through torch alone. A CPU takes the same path."""

import itertools
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from queue import PriorityQueue, SimpleQueue
from threading import Lock
from typing import Any, Literal, NamedTuple

import torch

from seatrial import directio
from seatrial.kv import Store

Copy = Callable[[slice, torch.Tensor], None]
"""Given which blocks of a chain, and a row of bytes on the device for each, copies one way."""
Priority = Literal["high", "normal", "low"]

WINDOW_BYTES = 16 << 20
_LOAD_WINDOWS, _SAVE_WINDOWS = 8, 4
# A load can be overtaken by shorter ones for as long as it would take at this rate.
_PATIENCE = {"high": 400e6, "normal": 100e6, "low": 25e6}
_log = logging.getLogger(__name__)


class _Lane:
    """Rows on the device and a side stream, which windows take turns at.

    vLLM gives its cache all the memory that it finds free, so we must take little.
    """

    def __init__(self, host: torch.Tensor, device: torch.device) -> None:
        self.rows = host if _is_host(device) else torch.empty_like(host, device=device)
        self._device, self._torch = device, torch.get_device_module(device)
        self._stream, self._turn = self._torch.Stream(device), Lock()

    @contextmanager
    def after(self, ready: Any) -> Iterator[None]:
        """Work starts after the event `ready`, and has finished on leaving."""
        self._torch.set_device(self._device)
        ready.synchronize()  # On the stream, this wait would hold up every other window.
        done = self._torch.Event()
        try:
            with self._turn, self._torch.stream(self._stream), torch.inference_mode():
                try:
                    yield
                finally:
                    done.record(self._stream)
        finally:
            done.synchronize()


class _Window(NamedTuple):
    """Staging memory on the host. On a CPU it is the lane's too, and torch skips that copy."""

    host: torch.Tensor
    buffers: list[memoryview]
    lane: _Lane

    def upload(self, blocks: slice, place: Copy, ready: Any) -> None:
        rows = self.lane.rows[: blocks.stop - blocks.start]
        with self.lane.after(ready):
            rows.copy_(self.host[: len(rows)], non_blocking=True)
            place(blocks, rows[:, : len(self.buffers[0])])

    def download(self, blocks: slice, take: Copy, ready: Any) -> None:
        rows = self.lane.rows[: blocks.stop - blocks.start]
        with self.lane.after(ready):
            take(blocks, rows[:, : len(self.buffers[0])])
            self.host[: len(rows)].copy_(rows, non_blocking=True)


def _window(blocks: int, size: int, device: torch.device, beside: _Window | None) -> _Window:
    """On a device, it shares the lane of the window `beside` it."""
    memory = directio.allocate(blocks * directio.aligned(size))
    host = torch.frombuffer(memory, dtype=torch.uint8).zero_().view(blocks, -1)
    host = host if _is_host(device) else host.pin_memory()
    lane = beside.lane if beside and not _is_host(device) else _Lane(host, device)
    return _Window(host, [row[:size].data for row in host.numpy()], lane)


def _windows(count: int, blocks: int, size: int, device: torch.device) -> list[_Window]:
    first = _window(blocks, size, device, None)
    return [first, *(_window(blocks, size, device, first) for _ in range(count - 1))]


def _is_host(device: torch.device) -> bool:
    return device.type == "cpu"


@dataclass
class _Load:
    keys: Sequence[bytes]
    place: Copy
    priority: Priority
    ready: Any
    sound: int
    windows_left: int
    future: Future[int] = field(default_factory=Future)


class Mover:
    """Copies start after the work that the caller's stream already has, and end before their
    future does. A fault makes a load or a save shorter, and is never raised.
    """

    def __init__(self, store: Store, device: torch.device, backlog: int = 1 << 30) -> None:
        self.store, self._device, self._backlog = store, device, backlog
        self._step = max(1, WINDOW_BYTES // store.block_size)
        shape = self._step, store.block_size, device
        self._free: SimpleQueue[_Window] = SimpleQueue()
        for window in _windows(_LOAD_WINDOWS, *shape):
            self._free.put(window)
        self._ring = _windows(_SAVE_WINDOWS, *shape)
        self._waiting: PriorityQueue[tuple[float, int, int, _Load]] = PriorityQueue()
        self._loaders = ThreadPoolExecutor(_LOAD_WINDOWS, "seatrial-load")
        self._saver = ThreadPoolExecutor(1, "seatrial-save")
        self._serial, self._lock, self._unsaved = itertools.count(), Lock(), 0
        self._reset: Future[None] = self._saver.submit(lambda: None)

    def load(
        self, keys: Sequence[bytes], place: Copy, priority: Priority = "normal"
    ) -> Future[int]:
        """How many leading blocks were verified and placed.

        The store sees only windows, so it is here that the shortest load is put first.
        """
        starts = range(0, len(keys), self._step)
        load = _Load(keys, place, priority, self._ready(), len(keys), len(starts))
        if not keys:
            load.future.set_result(0)
        due = time.monotonic() + len(keys) * self.store.block_size / _PATIENCE[priority]
        for start in starts:
            self._waiting.put((due, next(self._serial), start, load))
            self._loaders.submit(self._load_next_window)
        return load.future

    def save(self, keys: Sequence[bytes], take: Copy, parent: bytes | None = None) -> Future[int]:
        """Stores the blocks that are new, and gives how many leading ones are then held.

        With over `backlog` bytes unsaved it sheds them all, since half a chain is worth little.
        """
        held = self.store.lookup(keys)
        size = (len(keys) - held) * self.store.block_size
        with self._lock:
            if size and (not self._unsaved or self._unsaved + size <= self._backlog):
                self._unsaved += size
                return self._saver.submit(self._save, keys, take, parent, self._ready(), size)
        self.store.count_shed(len(keys) - held)
        unchanged: Future[int] = Future()
        unchanged.set_result(held)
        return unchanged

    def prefetch(self, keys: Sequence[bytes]) -> None:
        self._reset.add_done_callback(lambda _: self.store.prefetch(keys))

    def make_cold(self) -> Future[None]:
        """Makes earlier saves durable, then empties the RAM tier. Later loads wait for it."""

        def reset() -> None:
            try:
                self.store.flush()
            finally:
                self.store.drop_ram()

        self._reset = self._saver.submit(reset)
        return self._reset

    def wait(self) -> None:
        """Returns when every earlier save has been handed to the store."""
        self._saver.submit(lambda: None).result()

    def close(self) -> None:
        self._loaders.shutdown()
        self._saver.shutdown()
        self.store.close()

    def _ready(self) -> Any:
        module = torch.get_device_module(self._device)
        event = module.Event()
        event.record(module.current_stream(self._device))
        return event

    def _load_next_window(self) -> None:
        """Goes on past a bad block, so that one load finds all that must be saved again."""
        self._reset.exception()
        *_, start, load = self._waiting.get()
        keys, window, count = load.keys[start : start + self._step], self._free.get(), 0
        try:
            read = self.store.get_into(keys, window.host.numpy(), load.priority).result()
            if read:
                window.upload(slice(start, start + read), load.place, load.ready)
            count = read
        except Exception:
            _log.exception("KV could not be loaded, and will be recomputed")
        self._free.put(window if count == len(keys) else self._in_place_of(window))
        with self._lock:
            if count < len(keys):
                load.sound = min(load.sound, start + count)
            load.windows_left -= 1
            finished = not load.windows_left
        if finished:
            load.future.set_result(load.sound)

    def _in_place_of(self, window: _Window) -> _Window:
        """A read that hung may yet land in this one."""
        return _window(self._step, self.store.block_size, self._device, window)

    def _save(
        self, keys: Sequence[bytes], take: Copy, parent: bytes | None, ready: Any, size: int
    ) -> int:
        puts: deque[Future[int]] = deque()
        try:
            starts = range(self.store.lookup(keys), len(keys), self._step)
            for start, window in zip(starts, itertools.cycle(self._ring)):
                if len(puts) == len(self._ring):
                    puts.popleft().result()
                some = keys[start : start + self._step]
                window.download(slice(start, start + len(some)), take, ready)
                before = keys[start - 1] if start else parent
                puts.append(self.store.put(some, window.buffers[: len(some)], parent=before))
        except Exception:
            _log.exception("KV could not be saved")
        for put in puts:
            put.exception()  # Waits, since the next save takes the same windows.
        with self._lock:
            self._unsaved -= size
        return self.store.lookup(keys)
