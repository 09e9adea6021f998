"""The load client: one thread, raw sockets, and the kernel's word on when each byte came.

An event loop stamps a token when it gets round to it, which under load is late by more than
the differences that a gate must judge. Here being late to read costs nothing until two events
share a read, and then the doubt is recorded with the request.
"""

import heapq
import resource
import select
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count, islice

from msgspec.structs import replace

from seatrial.errors import BadInput
from seatrial.measure.load.calls import Call
from seatrial.measure.load.clock import StampClock
from seatrial.measure.load.connection import Connection, Read, resolve
from seatrial.measure.load.endpoint import Endpoint
from seatrial.measure.load.stream import Stream
from seatrial.plan.values import MAX_CONCURRENCY

_TICK = 0.002
_BATCH_FROM = 64  # With this many streams, waking once a tick beats waking for every chunk.
_LOOKAHEAD = 0.5  # Scheduled calls are written, and connected for, this long before they are due.
_CONNECT_PATIENCE = 5.0
_PULSE = 1.0
_RETRIED = (0, 429, 502, 503, 504)


class Client:
    """With `concurrency`, a conversation starts when another ends. Without, each when it is due."""

    def __init__(
        self,
        endpoints: Sequence[Endpoint],
        *,
        concurrency: int | None,
        timeout: float,
        retries: int = 0,
        finished: Callable[[Stream], None],
        pulse: Callable[[float], bool] = lambda _: False,
    ) -> None:
        """`pulse` hears once a second how long no token has come, and returns True to stop."""
        self._most_open = _allow_sockets((concurrency or 0) * len(endpoints))
        self._addresses = [resolve(endpoint) for endpoint in endpoints]
        self._concurrency, self._timeout, self._retries = concurrency, timeout, retries
        self._finished, self._pulse = finished, pulse
        self._poller, self._clock = select.epoll(), StampClock()
        self._open: dict[int, Connection] = {}
        self._idle: list[dict[Connection, None]] = [{} for _ in endpoints]
        self._busy: dict[Connection, tuple[Stream, Call, float]] = {}  # By deadline, the third.
        self._closes: set[int] = set()  # Endpoints whose connections are not to be used twice.
        self._ready: deque[Call] = deque()  # Written, and waiting for a vacancy.
        self._vacancies: deque[float] = deque()
        self._due: list[tuple[float, int, Call, float | None]] = []  # With when its clock started.
        self._order = count()
        self._horizon = self._began = self._last_end = self._last_token = 0.0
        self._last_look = time.monotonic()
        self.stall = 0.0
        """The longest time with requests in flight and no token on any."""
        self.stopped = False

    def prepare(self, calls: Iterator[Call]) -> None:
        """Writes and connects for the opening burst, before the clock starts."""
        self._calls, self._exhausted = calls, False
        for call in islice(calls, self._concurrency or MAX_CONCURRENCY):
            self._ready.append(call)
            self._connect_ahead(call.endpoint, -(-len(self._ready) // len(self._idle)))
            if (call.due or 0) > _LOOKAHEAD:
                break
        deadline = time.monotonic() + _CONNECT_PATIENCE
        while time.monotonic() < deadline and not all(it.established for it in self._open.values()):
            self._poll(_TICK)

    def run(self, began: float, elapsed: float = 0.0) -> float:
        """Starts at the moment `began`, `elapsed` into its run, and returns how long it took."""
        self._began, self._origin, self._last_end = began, began - elapsed, began
        if self._concurrency:
            self._vacancies.extend([began] * len(self._ready))
        next_pulse = began + _PULSE
        while not self.stopped:
            self._schedule()
            while self._due and self._due[0][0] <= time.monotonic():
                self._send(*heapq.heappop(self._due))
            self._write_ahead()
            if not (self._busy or self._due or self._ready):
                break
            look = time.monotonic()
            wait = min(_TICK, self._due[0][0] - look) if self._due else _TICK
            self._poll(0 if self._ready and self._vacancies else wait)
            if look >= next_pulse:
                next_pulse = look + _PULSE
                self.stopped = self._pulse(max(0, look - self._last_token) if self._busy else 0)
            self._expire()
            if len(self._busy) >= _BATCH_FROM and not (self._ready and self._vacancies):
                until = min(look + _TICK, self._due[0][0]) if self._due else look + _TICK
                time.sleep(max(0.0, until - time.monotonic()))
        return self._last_end - began

    def close(self) -> None:
        for connection in self._open.values():
            connection.close()
        self._poller.close()

    def _schedule(self) -> None:
        while self._ready and (self._vacancies or not self._concurrency):
            call = self._ready.popleft()
            if self._concurrency:
                self._push(self._vacancies.popleft(), call, None)
            else:
                self._horizon = self._began + (call.due or 0)
                self._push(self._horizon, call, self._horizon)

    def _push(self, due: float, call: Call, timed_from: float | None) -> None:
        heapq.heappush(self._due, (due, next(self._order), call, timed_from))

    def _write_ahead(self) -> None:
        """A tick's worth at most, so that writing long prompts does not keep replies waiting."""
        now = time.monotonic()
        while not self._exhausted and (not self._ready or time.monotonic() < now + _TICK / 2):
            if self._concurrency and len(self._ready) > len(self._vacancies):
                return
            if not self._concurrency and self._horizon > now + _LOOKAHEAD:
                return
            call = next(self._calls, None)
            self._exhausted = call is None
            if call:
                self._ready.append(call)
                if not self._concurrency:
                    self._horizon = self._began + (call.due or 0)
                    self._connect_ahead(call.endpoint, len(self._due) + len(self._ready))

    def _connect_ahead(self, endpoint: int, wanted: int) -> None:
        if len(self._idle[endpoint]) < wanted and len(self._open) < self._most_open // 2:
            self._idle[endpoint][self._connect(endpoint)] = None

    def _connect(self, endpoint: int) -> Connection:
        if len(self._open) >= self._most_open:
            raise BadInput(
                f"{len(self._open)} requests are in flight, which is all that ulimit -n allows."
            )
        connection = Connection(self._addresses[endpoint], endpoint, self._poller)
        self._open[connection.descriptor] = connection
        return connection

    def _send(self, due: float, _: int, call: Call, timed_from: float | None) -> None:
        """A scheduled request is timed from when it was due, so a slow sender hides nothing."""
        idle = self._idle[call.endpoint]
        connection = idle.popitem()[0] if idle else self._connect(call.endpoint)
        stream = Stream(replace(call.record, gaps=[]), 0.0, keep_text=call.follow is not None)
        now = time.monotonic()
        if not self._busy:
            self._last_token = now
        self._busy[connection] = stream, call, now + self._timeout
        stream.sent_at = timed_from or now
        stream.record.sent, stream.record.send_lag = stream.sent_at - self._origin, now - due
        stream.record.ttft_lag = now - due if timed_from else 0.0
        try:
            connection.send(call.message)
        except OSError as error:
            stream.fail(_cause(error))
            self._finish(connection, now)

    def _poll(self, wait: float) -> None:
        if 0 < wait < 1e-3:  # epoll rounds up to a millisecond.
            time.sleep(wait)
        look = time.monotonic()
        events = self._poller.poll(1e-3 * int(max(wait, 0) * 1e3), len(self._open) or 1)
        # Every read first, and then all the parsing: system calls leave the CPU's caches cold.
        ready = [self._open[descriptor] for descriptor, _ in events]
        reads = [connection.receive() for connection in ready]
        stamps = self._clock.arrivals([read[1] for read in reads])
        newest = 0.0
        for connection, read, stamp in zip(ready, reads, stamps, strict=True):
            if not (flight := self._busy.get(connection)):
                self._tend(connection, read)
            elif stamp and type(read[0]) is bytes and flight[0].take_token(read[0], stamp):
                newest = stamp
            else:
                # Whatever was waiting came after the socket was last seen empty.
                since = max(self._last_look, flight[2] - self._timeout)
                self._service(connection, flight[0], read, stamp, since)
        self._progressed(newest)
        self._last_look = look

    def _progressed(self, at: float) -> None:
        if at > self._last_token:
            self.stall, self._last_token = max(self.stall, at - self._last_token), at

    def _tend(self, connection: Connection, read: Read) -> None:
        """An idle connection is shaking hands, or has been closed by the server."""
        with suppress(OSError):
            while read[0] == b"" and read[2]:
                read = connection.receive()
            if read[0] == b"":
                connection.flush()
                return
        del self._idle[connection.endpoint][connection]
        self._drop(connection)

    def _service(
        self, connection: Connection, stream: Stream, read: Read, stamp: float, since: float
    ) -> None:
        while True:
            data, _, more = read
            stamped = stamp >= stream.sent_at
            arrived = stamp if stamped else time.monotonic()
            if isinstance(data, OSError):
                stream.fail(_cause(data))
            elif data is None:
                stream.closed()
            else:
                stream.feed(data, arrived, arrived - since, stamped and not more)
            if not more or stream.ended:
                break
            read = connection.receive()
            [stamp] = self._clock.arrivals([read[1]])
        self._progressed(stream.last_token or 0)
        if connection.unsent and not stream.ended:
            stream.record.ttft_lag += time.monotonic() - since
            try:
                connection.flush()
            except OSError as error:
                stream.fail(_cause(error))
        if stream.ended:
            self._finish(connection, arrived)

    def _expire(self) -> None:
        now = time.monotonic()
        while self._busy:
            connection, (stream, _, deadline) = next(iter(self._busy.items()))
            if now < deadline and not self.stopped:
                return
            late = f"timeout: no complete reply in {self._timeout:g} s"
            stream.fail("stopped: the run was ended early" if self.stopped else late)
            self._finish(connection, now)

    def _finish(self, connection: Connection, at: float) -> None:
        stream, call, _ = self._busy.pop(connection)
        # llama.cpp offers to keep a connection, and closes it. One such loss is retried for free.
        stale = connection.used and stream.lost_unanswered
        if stale:
            self._closes.add(connection.endpoint)
        if stream.reusable and not connection.unsent and connection.endpoint not in self._closes:
            connection.used = True
            self._idle[connection.endpoint][connection] = None
        else:
            self._drop(connection)
        self._last_end = max(self._last_end, at)
        if stream.record.error:
            self.stall = max(self.stall, at - self._last_token)
            if call.private:
                stream.record.error = stream.record.error.partition(":")[0]
            allowed = stream.status in _RETRIED and call.record.retries < self._retries
            if (stale or allowed) and not self.stopped:
                call.record.retries += 1
                self._push(at + 0.05 * 2**call.record.retries * (not stale), call, stream.sent_at)
                return
        self._finished(stream)
        if call.follow:
            turn = call.follow("".join(stream.text or []))
            due = at + (turn.due or 0)
            self._push(due, turn, None if self._concurrency else due)
        elif self._concurrency and (self._ready or not self._exhausted):
            self._vacancies.append(at)

    def _drop(self, connection: Connection) -> None:
        del self._open[connection.descriptor]
        connection.close()


def _cause(error: OSError) -> str:
    return f"connection: {error.strerror or error}"


def _allow_sockets(needed: int) -> int:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if needed > (allowed := hard - 256):
        raise BadInput(f"{needed} connections are more than ulimit -n allows, which is {hard}.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return allowed
