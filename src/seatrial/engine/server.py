"""The HTTP server in front of a back end."""

import asyncio
import errno
import logging
import socket
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import asdict

import msgspec
from aiohttp import web

from seatrial import __version__
from seatrial.engine import openai
from seatrial.engine.backend import Backend, Job, Token
from seatrial.engine.exporter import Exporter
from seatrial.errors import BadInput, explain

MAX_REQUEST_BYTES = 64 << 20
_log = logging.getLogger(__name__)


def bind(host: str, port: int) -> socket.socket:
    """Takes the port before the model loads, so that a busy one is reported at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        way_out = " Stop what is using it, or choose another --port."
        raise BadInput(
            f"Cannot listen on {host} port {port}: {explain(error)}"
            + way_out * (error.errno == errno.EADDRINUSE)
        ) from error
    return listener


def serve(backend: Backend, model: str, listener: socket.socket) -> None:
    """Runs until SIGINT or SIGTERM, then makes the store durable."""
    routes = _Routes(backend, model)
    app = web.Application(client_max_size=MAX_REQUEST_BYTES)
    app.router.add_post("/v1/completions", routes.complete)
    app.router.add_post("/v1/chat/completions", routes.complete)
    app.router.add_get("/v1/models", routes.models)
    app.router.add_get("/health", routes.health)
    app.router.add_get("/metrics", routes.metrics)
    app.router.add_post("/reset_prefix_cache", routes.reset)
    app.on_cleanup.append(routes.close)
    web.run_app(
        app,
        sock=listener,
        backlog=4096,
        print=None,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=2,
    )


class _Routes:
    def __init__(self, backend: Backend, model: str) -> None:
        self._backend, self._model = backend, model
        self._exporter = Exporter(backend, model)
        label = " (emulated accelerator)" if backend.card.emulated else ""
        self._fingerprint = f"seatrial-{__version__}{label}"

    async def complete(self, http: web.Request) -> web.StreamResponse:
        chat = "chat" in http.path
        try:
            request = openai.parse(await http.read())
            if request.model not in (None, self._model):
                return _error(f'This server has "{self._model}", not "{request.model}".', 404)
            job = openai.job(request, self._backend, chat)
        except BadInput as error:
            return _error(str(error), 400)
        reply = openai.Reply(request, chat, self._model, self._fingerprint)
        async with aclosing(self._generate(job)) as steps:
            if request.stream:
                usage = bool(request.stream_options and request.stream_options.include_usage)
                return await _stream(http, steps, reply, job, usage)
            done = [step async for step in steps]
        whole = reply.tokens([token for token, _ in done], finish=done[-1][1])
        return _json(reply.usage(job, len(done)) | whole)

    async def _generate(self, job: Job) -> "_Steps":
        started, count, outcome = time.monotonic(), 0, "aborted"
        self._exporter.running.inc()
        try:
            async with aclosing(self._backend.generate(job)) as tokens:
                async for token in tokens:
                    if (count := count + 1) == 1:
                        self._exporter.ttft.observe(time.monotonic() - started)
                    last = "length" if count == job.max_tokens else None
                    yield token, "stop" if token.ends else last
            outcome = "ok"
        finally:
            self._exporter.running.dec()
            self._exporter.requests.labels(outcome).inc()
            totals = {"prompt": len(job.prompt), "cached": job.cached_tokens, "output": count}
            for kind, total in totals.items():
                self._exporter.tokens.labels(kind).inc(total)

    async def models(self, _: web.Request) -> web.Response:
        card = self._backend.card
        model = {"id": self._model, "object": "model", "owned_by": "seatrial"}
        details = {"max_model_len": card.max_length, "seatrial": asdict(card)}
        return _json({"object": "list", "data": [model | details]})

    async def health(self, _: web.Request) -> web.Response:
        return web.Response()

    async def metrics(self, _: web.Request) -> web.Response:
        return web.Response(body=self._exporter.text(), content_type="text/plain", charset="utf-8")

    async def reset(self, _: web.Request) -> web.Response:
        """Leaves KV on the persistent tiers alone. The path and the reply are vLLM's."""
        await self._backend.finish_saves()
        if store := self._backend.store:
            try:
                await asyncio.to_thread(store.flush)
            except OSError as error:
                return _error(f"KV could not be saved: {explain(error)}", 507)
            store.drop_ram()
        return _json({"success": True})

    async def close(self, _: web.Application) -> None:
        await self._backend.finish_saves()
        if self._backend.store:
            self._backend.store.close()


_Steps = AsyncGenerator[tuple[Token, str | None], None]  # Each token, and the finish reason.


async def _stream(
    http: web.Request, steps: _Steps, reply: openai.Reply, job: Job, usage: bool
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(http)
    count = 0
    try:
        async for token, finish in steps:
            await response.write(_event(reply.tokens([token], finish, first=not count)))
            count += 1
        ending = (_event(reply.usage(job, count)) if usage else b"") + b"data: [DONE]\n\n"
    except ConnectionError:
        return response
    except Exception as error:  # The status has gone out, so the stream must carry the failure.
        _log.exception("A request failed")
        ending = _event(openai.error(str(error), 500))
    await response.write_eof(ending)
    return response


def _event(body: openai.Json) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(body)


def _json(body: openai.Json, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(body), status=status, content_type="application/json"
    )


def _error(message: str, status: int) -> web.Response:
    return _json(openai.error(message, status), status)
