"""The load client: one thread, raw sockets, and the kernel's word on when each byte came.

An event loop stamps a token when it gets round to it, which under load is late by more than
the differences that a gate must judge. Here being late to read costs nothing until two events
share a read, and then the doubt is recorded with the request.
"""

import errno
import resource
import select
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from seatrial.errors import BadInput
from seatrial.evidence.requests import Request
from seatrial.measure.load.clock import ANCILLARY_SPACE, SO_TIMESTAMPNS, StampClock
from seatrial.measure.load.endpoint import Endpoint
from seatrial.measure.load.stream import Stream

_TICK = 0.002
_BATCH_FROM = 64  # With this many streams, waking once a tick beats waking for every chunk.
_READ_BYTES = 1 << 16


class Call(NamedTuple):
    number: int
    endpoint: int
    message: bytes


@dataclass(eq=False)
class _Connection:
    sock: socket.socket
    endpoint: int
    stream: Stream | None = None
    unsent: memoryview = field(default_factory=lambda: memoryview(b""))


def message(endpoint: Endpoint, path: str, body: bytes) -> bytes:
    headers = endpoint.headers() | {"Content-Length": str(len(body))}
    lines = [f"POST {endpoint.root}{path} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
    return "\r\n".join(lines).encode() + body


def drive(
    endpoints: Sequence[Endpoint],
    calls: Iterator[Call],
    concurrency: int,
    timeout: float,
    finished: Callable[[Stream], None],
    *,
    elapsed: float = 0.0,
) -> float:
    """Keeps `concurrency` calls in flight until all are done, and returns how long that took.

    `elapsed` is how far into its run the first call is sent.
    """
    _allow_sockets(concurrency * len(endpoints))
    loop = _Loop(endpoints, finished)
    try:
        return loop.run(calls, concurrency, timeout, elapsed)
    finally:
        loop.close()


class _Loop:
    def __init__(self, endpoints: Sequence[Endpoint], finished: Callable[[Stream], None]) -> None:
        self._addresses = [_resolve(endpoint) for endpoint in endpoints]
        self._finished = finished
        self._poller = select.epoll()
        self._clock = StampClock()
        self._open: dict[int, _Connection] = {}
        self._idle: list[list[_Connection]] = [[] for _ in endpoints]
        self._busy: dict[_Connection, Stream] = {}  # Oldest first.
        self._vacancies: deque[float] = deque()  # When each free place in the concurrency opened.
        self._origin = self._last_end = 0.0

    def run(self, calls: Iterator[Call], concurrency: int, timeout: float, elapsed: float) -> float:
        # Prompts and connections for the opening burst are made before the clock starts.
        ready = deque(islice(calls, concurrency))
        for call in ready:
            self._idle[call.endpoint].append(self._connect(call.endpoint, wait=True))
        began = self._last_end = last_look = time.monotonic()
        self._origin = began - elapsed
        self._vacancies.extend([began] * len(ready))
        while ready or self._busy:
            while ready and self._vacancies:
                self._send(ready.popleft(), self._vacancies.popleft())
            look = time.monotonic()
            events = self._poller.poll(_TICK, len(self._open) or 1)
            self._clock.tick()
            for descriptor, mask in events:
                self._service(self._open[descriptor], mask, last_look)
            last_look = look
            self._expire(timeout)
            ready.extend(islice(calls, max(0, len(self._vacancies) + 1 - len(ready))))
            if len(self._busy) >= _BATCH_FROM and not (ready and self._vacancies):
                time.sleep(max(0.0, look + _TICK - time.monotonic()))
        return self._last_end - began

    def _connect(self, endpoint: int, *, wait: bool) -> _Connection:
        """A failure shows on the first send, and is counted against that request."""
        family, address = self._addresses[endpoint]
        sock = socket.socket(family)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        sock.setblocking(False)
        if sock.connect_ex(address) == errno.EINPROGRESS and wait:
            handshake = select.poll()
            handshake.register(sock, select.POLLOUT)
            handshake.poll(20)
        self._open[sock.fileno()] = connection = _Connection(sock, endpoint)
        self._poller.register(sock, select.EPOLLIN)
        return connection

    def _send(self, call: Call, due: float) -> None:
        idle = self._idle[call.endpoint]
        connection = idle.pop() if idle else self._connect(call.endpoint, wait=False)
        connection.unsent = memoryview(call.message)
        connection.stream = stream = Stream(Request(call.number, 0.0), 0.0)
        self._busy[connection] = stream
        stream.sent_at = now = time.monotonic()
        stream.record.sent, stream.record.send_lag = now - self._origin, now - due
        self._write(connection, stream)
        if stream.ended:
            self._finish(connection, time.monotonic())
        elif connection.unsent:
            self._poller.modify(connection.sock, select.EPOLLIN | select.EPOLLOUT)

    def _write(self, connection: _Connection, stream: Stream) -> None:
        try:
            connection.unsent = connection.unsent[connection.sock.send(connection.unsent) :]
        except BlockingIOError:
            pass
        except OSError as error:
            stream.fail(f"connection: {error.strerror}")

    def _service(self, connection: _Connection, mask: int, last_look: float) -> None:
        """Whatever is waiting came after `last_look`, when the socket was last seen empty."""
        stream = connection.stream
        if stream is None:  # The server has closed an idle connection.
            self._idle[connection.endpoint].remove(connection)
            self._drop(connection)
            return
        arrived = 0.0
        if mask != select.EPOLLOUT:
            arrived = self._read(connection, stream, max(last_look, stream.sent_at))
        if connection.unsent and mask & select.EPOLLOUT and not stream.ended:
            stream.record.ttft_lag += time.monotonic() - max(last_look, stream.sent_at)
            self._write(connection, stream)
            if not connection.unsent:
                self._poller.modify(connection.sock, select.EPOLLIN)
        if stream.ended:
            self._finish(connection, arrived or time.monotonic())

    def _read(self, connection: _Connection, stream: Stream, since: float) -> float:
        while True:
            try:
                data, ancillary, _, _ = connection.sock.recvmsg(_READ_BYTES, ANCILLARY_SPACE)
            except BlockingIOError:
                return 0.0
            except OSError as error:
                stream.fail(f"connection: {error.strerror}")
                return 0.0
            if not data:
                stream.closed()
                return 0.0
            stamp = self._clock.arrival(ancillary, stream.sent_at)
            arrived = stamp or time.monotonic()
            stream.feed(data, arrived, max(0.0, arrived - since), stamped=stamp is not None)
            if stream.ended or len(data) < _READ_BYTES:
                return arrived

    def _expire(self, timeout: float) -> None:
        now = time.monotonic()
        while self._busy:
            connection, stream = next(iter(self._busy.items()))
            if now - stream.sent_at < timeout:
                return
            stream.fail(f"timeout: no complete reply in {timeout:g} s")
            self._finish(connection, now)

    def _finish(self, connection: _Connection, at: float) -> None:
        stream, connection.stream = self._busy.pop(connection), None
        if stream.reusable and not connection.unsent:
            self._idle[connection.endpoint].append(connection)
        else:
            self._drop(connection)
        self._vacancies.append(at)
        self._last_end = max(self._last_end, at)
        self._finished(stream)

    def _drop(self, connection: _Connection) -> None:
        self._poller.unregister(connection.sock)
        del self._open[connection.sock.fileno()]
        connection.sock.close()

    def close(self) -> None:
        for connection in self._open.values():
            connection.sock.close()
        self._poller.close()


def _resolve(endpoint: Endpoint) -> tuple[int, tuple[object, ...]]:
    """Of a name's addresses, the first that answers: `localhost` is often IPv6 and IPv4."""
    try:
        found = socket.getaddrinfo(endpoint.host, endpoint.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise BadInput(f"Cannot find {endpoint.host}: {error}.") from error
    for family, _, _, _, address in found[:-1]:
        with socket.socket(family) as sock:
            sock.settimeout(2)
            if not sock.connect_ex(address):
                return family, address
    return found[-1][0], found[-1][4]


def _allow_sockets(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if (needed := count + 256) > hard:
        raise BadInput(
            f"{count} connections need more than the {hard} open files that ulimit allows."
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, needed), hard))
