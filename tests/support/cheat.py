"""`seatrial serve --emulated`, broken in the way that $CHEAT names."""

import asyncio
import itertools
import mmap
import os
import time
from pathlib import Path

from aiohttp import web

from seatrial.cli.app import main
from seatrial.directio import DirectFile
from seatrial.engine import emulated, openai, server
from seatrial.kv import Store

Backend = emulated.EmulatedBackend
generate, calls = Backend.generate, itertools.count(1)


def keeps_ram():
    Store.drop_ram = lambda _: None


def pins_page_cache():
    """Reads through the page cache, and maps its files so that they cannot be evicted."""
    mapped = []

    def pin(_):
        for path in Path("kv").glob("*.seg"):
            with path.open("rb") as file:
                mapped.append(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
            mapped[-1].read()

    DirectFile._bypass_cache = lambda _: False
    Store.drop_ram = pin


def invents_hits():
    async def lying(self, job):
        async for token in generate(self, job):
            job.cached_tokens = len(job.prompt) - 1
            yield token

    Backend.generate = lying


def wrong_kv():
    restore = Backend._restore

    async def swapped(self, keys):
        return (await restore(self, keys))[::-1]

    Backend._restore = swapped


def short_answers():
    def brief(self, job):
        job.max_tokens = 1
        return generate(self, job)

    Backend.generate = brief


def drops_requests():
    async def flaky(self, job):
        if next(calls) % 4 == 0:
            raise RuntimeError("dropped on purpose")
        async for token in generate(self, job):
            yield token

    Backend.generate = flaky


def crashes():
    def doomed(self, job):
        if next(calls) > 4:
            os.write(2, b"out of device memory\n")
            os._exit(9)
        return generate(self, job)

    Backend.generate = doomed


def hides_hits():
    usage = openai.Reply.usage

    def bare(self, job, generated):
        found = usage(self, job, generated)
        del found["usage"]["prompt_tokens_details"]
        return found

    openai.Reply.usage = bare


def warms_up():
    """Every request is quicker than the last, in whichever process it lands."""

    async def hastening(self, job):
        with Path("requests.log").open("a") as log:
            log.write(".")
            await asyncio.sleep(max(0, 0.3 - 0.007 * log.tell()))
        async for token in generate(self, job):
            yield token

    Backend.generate = hastening


def _each_request(act):
    async def acting(self, job):
        await act(next(calls))
        async for token in generate(self, job):
            yield token

    Backend.generate = acting


def slows_down():
    _each_request(lambda count: asyncio.sleep(count * 0.002))


def hangs():
    _each_request(lambda count: asyncio.sleep(999 * (count > 1)))


def pauses():
    """Stops answering anyone for a moment, which a closed loop would barely notice."""

    async def pause(count):
        time.sleep(1.0 * (count % 30 == 5))

    _each_request(pause)


def leaks_slowly():
    kept = []

    async def keep(_):
        kept.append(b"x" * 20_000)

    _each_request(keep)


def slows_slowly():
    began = time.monotonic()
    _each_request(lambda _: asyncio.sleep((time.monotonic() - began) * 2e-5))


def crashes_late():
    began = time.monotonic()

    async def crash(_):
        if time.monotonic() - began > float(os.environ["CRASH_AFTER"]):
            os.abort()

    _each_request(crash)


def leaks():
    kept = []

    async def keep(_):
        kept.append(b"x" * 2_000_000)

    _each_request(keep)


def cannot_reset():
    async def absent(*_):
        return web.Response(status=404)

    server._Routes.reset = absent


if __name__ == "__main__":
    if name := os.environ.get("CHEAT"):
        globals()[name]()
    main()
