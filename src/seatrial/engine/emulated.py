"""An emulated accelerator: compute is a timed wait, while KV of the real size really moves."""

import asyncio
import math
import random
import zlib
from collections.abc import AsyncGenerator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from xxhash import xxh3_64_intdigest

from seatrial import directio
from seatrial.engine.backend import Card, Job, Token
from seatrial.geometry import DTYPE_BYTES, Dtype, Geometry
from seatrial.kv import Store, prefix_keys

BLOCK_TOKENS = 16
_WINDOW_BYTES = 16 << 20  # KV passes through one window a thread, whatever the prompt's length.
_RESTORERS, _SAVERS = 8, 4
_UNSAVED_REQUESTS = 8  # Past this, prefill waits for storage, as when a card's memory is full.
_VOCABULARY = 32


class EmulatedBackend:
    """A word is a token. Prefills take turns; decodes share a step that grows with their KV."""

    def __init__(
        self,
        geometry: Geometry,
        tiers: str | None,
        *,
        flops: float,
        memory_bandwidth: float,
        dtype: Dtype | None = None,
    ) -> None:
        self._geometry, self._flops, self._bandwidth = geometry, flops, memory_bandwidth
        self._token_bytes = geometry.kv_bytes_per_token(dtype)
        block_size = BLOCK_TOKENS * self._token_bytes
        rates = f"{flops / 1e12:g} TFLOPS, {memory_bandwidth / 1e9:g} GB/s"
        self.card = Card(
            emulated=True,
            device=f"emulated accelerator ({rates})",
            dtype=dtype or geometry.dtype,
            kv_bytes_per_token=self._token_bytes,
            max_length=geometry.max_length,
        )
        self.store = Store(tiers, block_size=block_size) if tiers else None
        self._noise = directio.Noise(block_size, seed=0)
        self._window_blocks = max(1, _WINDOW_BYTES // block_size)
        self._windows: list[list[memoryview]] = []
        for _ in range(_RESTORERS + _SAVERS if tiers else 0):
            self._windows.append(directio.blocks(self._window_blocks, block_size))
            for buffer in self._windows[-1]:  # Or the first restore would time page faults.
                self._noise.fill(buffer, 0)
        self._restorers = ThreadPoolExecutor(_RESTORERS)
        self._savers = ThreadPoolExecutor(_SAVERS)
        self._saves: set[asyncio.Future[list[None]]] = set()
        self._prefilling = asyncio.Lock()
        self._decoding_tokens = 0

    def encode(self, prompt: str | list[int]) -> list[int]:
        if isinstance(prompt, str):
            return list(map(zlib.crc32, prompt.encode().split()))
        return prompt

    def encode_chat(self, messages: list[dict[str, str]]) -> list[int]:
        return self.encode(" ".join(message["content"] for message in messages))

    def prefill_time(self, cached: int, total: int) -> float:
        flops: int = self._geometry.prefill_flops(total) - self._geometry.prefill_flops(cached)
        return max(flops / self._flops, self.step_time(total))

    def step_time(self, context_tokens: int) -> float:
        weights = self._geometry.active_parameters * DTYPE_BYTES[self._geometry.dtype]
        return (weights + context_tokens * self._token_bytes) / self._bandwidth

    async def generate(self, job: Job) -> AsyncGenerator[Token, None]:
        keys = prefix_keys(job.prompt, BLOCK_TOKENS, "emulated", repr(self._geometry))
        keys = [key + (job.salt or "").encode() for key in keys]  # The content ignores the salt.
        sums = await self._restore(keys[: (len(job.prompt) - 1) // BLOCK_TOKENS])
        restored = len(sums)
        job.cached_tokens = restored * BLOCK_TOKENS
        async with self._prefilling:
            while len(self._saves) >= _UNSAVED_REQUESTS:
                await asyncio.wait(self._saves, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.sleep(self.prefill_time(job.cached_tokens, len(job.prompt)))
        self._save(keys, restored)

        # The answer follows from the bytes that came back, so wrong KV changes it.
        sums += [self._noise.expected_sum(_tag(key)) for key in keys[restored:]]
        state = np.array(sums + job.prompt, np.uint64)
        sampler = random.Random(xxh3_64_intdigest(state.tobytes()))
        loop = asyncio.get_running_loop()
        due = loop.time()
        self._decoding_tokens += len(job.prompt)
        try:
            for _ in range(job.max_tokens):
                await asyncio.sleep(due - loop.time())
                yield _token(sampler, job.top_logprobs)
                due += self.step_time(self._decoding_tokens)
        finally:
            self._decoding_tokens -= len(job.prompt)

    async def finish_saves(self) -> None:
        await asyncio.gather(*self._saves)

    async def _restore(self, keys: list[bytes]) -> list[int]:
        """The sum of each leading block that the store gave back."""
        if not self.store:
            return []
        held, step = keys[: self.store.lookup(keys)], self._window_blocks
        loop = asyncio.get_running_loop()
        reads = [
            loop.run_in_executor(
                self._restorers, self._read, self.store, held[start : start + step]
            )
            for start in range(0, len(held), step)
        ]
        sums: list[int] = []
        for window in await asyncio.gather(*reads):
            sums += window
            if len(window) < step:
                break
        return sums

    def _read(self, store: Store, keys: list[bytes]) -> list[int]:
        with self._window(len(keys)) as buffers:
            return list(map(self._noise.sum, buffers[: store.get(keys, buffers).result()]))

    def _save(self, keys: list[bytes], restored: int) -> None:
        if not self.store or restored == len(keys):
            return
        loop = asyncio.get_running_loop()
        writes = [
            loop.run_in_executor(self._savers, self._write, self.store, keys, start)
            for start in range(restored, len(keys), self._window_blocks)
        ]
        self._saves.add(saving := asyncio.gather(*writes))
        saving.add_done_callback(self._saves.discard)

    def _write(self, store: Store, chain: list[bytes], start: int) -> None:
        keys = chain[start : start + self._window_blocks]
        with self._window(len(keys)) as buffers:
            for key, buffer in zip(keys, buffers, strict=True):
                self._noise.fill(buffer, _tag(key))
            store.put(keys, buffers, parent=chain[start - 1] if start else None).result()

    @contextmanager
    def _window(self, count: int) -> Iterator[list[memoryview]]:
        window = self._windows.pop()
        try:
            yield window[:count]
        finally:
            self._windows.append(window)


def _tag(key: bytes) -> int:
    return int.from_bytes(key[:8])


def _token(sampler: random.Random, top: int) -> Token:
    """The likeliest word has 30% to 90%, and each next one that share of what is left."""
    first, share = sampler.randrange(_VOCABULARY), sampler.uniform(0.3, 0.9)
    ranked = {
        f" word{(first + rank) % _VOCABULARY}": math.log(share) + rank * math.log1p(-share)
        for rank in range(max(top, 1))
    }
    name, logprob = next(iter(ranked.items()))
    return Token(name, name, logprob, ranked if top else {})
