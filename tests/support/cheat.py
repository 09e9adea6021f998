"""`seatrial serve --emulated`, broken in the way that $CHEAT names."""

import itertools
import os

from aiohttp import web

from seatrial.cli.app import main
from seatrial.engine import emulated, openai, server
from seatrial.kv import Store

Backend = emulated.EmulatedBackend
generate, calls = Backend.generate, itertools.count(1)


def keeps_ram():
    Store.drop_ram = lambda _: None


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


def cannot_reset():
    async def absent(*_):
        return web.Response(status=404)

    server._Routes.reset = absent


if __name__ == "__main__":
    if name := os.environ.get("CHEAT"):
        globals()[name]()
    main()
