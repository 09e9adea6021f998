"""A socket that never blocks. TLS runs in memory, so that reads keep the kernel's timestamps."""

import select
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass

from seatrial.errors import BadInput
from seatrial.measure.load.clock import ANCILLARY_SPACE, SO_TIMESTAMPNS, Ancillary
from seatrial.measure.load.endpoint import Endpoint

_READ_BYTES = 1 << 12
Read = tuple[bytes | OSError | None, Ancillary, bool]
"""What came (None at the end), its timestamp, and whether more may be waiting."""


@dataclass(frozen=True)
class Address:
    family: int
    where: tuple[object, ...]
    endpoint: Endpoint


def resolve(endpoint: Endpoint) -> Address:
    """Of a name's addresses, the first that answers: `localhost` is often IPv6 and IPv4."""
    try:
        found = socket.getaddrinfo(endpoint.host, endpoint.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise BadInput(f"Cannot find {endpoint.host}: {error}.") from error
    for family, _, _, _, where in found[:-1]:
        with suppress(OSError), socket.socket(family) as sock:
            sock.settimeout(2)
            sock.connect(where)
            return Address(family, where, endpoint)
    return Address(found[-1][0], found[-1][4], endpoint)


class Connection:
    """`send` and `flush` raise OSError when the connection is lost."""

    def __init__(self, address: Address, endpoint: int, poller: select.epoll) -> None:
        self.endpoint = endpoint
        self.established = self.used = False
        self.unsent = memoryview(b"")
        self._sock = socket.socket(address.family)
        self._sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sock.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        self._sock.setblocking(False)
        self._sock.connect_ex(address.where)
        self.descriptor = self._sock.fileno()
        self._poller, self._interest = poller, select.EPOLLIN | select.EPOLLOUT
        poller.register(self.descriptor, self._interest)
        self._tls, self._awaiting_tls = None, b""
        if trust := address.endpoint.trust():
            self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
            name = address.endpoint.host
            self._tls = trust.wrap_bio(self._incoming, self._outgoing, server_hostname=name)

    def send(self, message: bytes) -> None:
        if self._tls:
            self._awaiting_tls = message
        else:
            self.unsent = memoryview(message)
        self.flush()

    def flush(self) -> None:
        if self._tls:
            with suppress(ssl.SSLWantReadError):
                self._tls.do_handshake()
                self.established = True
                if self._awaiting_tls:
                    self._tls.write(self._awaiting_tls)
                    self._awaiting_tls = b""
            if self._outgoing.pending:
                self.unsent = memoryview(bytes(self.unsent) + self._outgoing.read())
        with suppress(BlockingIOError):
            self.unsent = self.unsent[self._sock.send(self.unsent) :]
            self.established |= not self._tls
        interest = select.EPOLLIN | (select.EPOLLOUT if self.unsent else 0)
        if interest != self._interest:
            self._interest = interest
            self._poller.modify(self.descriptor, interest)

    def receive(self) -> Read:
        """Never raises, so that many sockets can be read in one go."""
        try:
            data, ancillary, _, _ = self._sock.recvmsg(_READ_BYTES, ANCILLARY_SPACE)
            if not data:
                return None, ancillary, False
            more = len(data) == _READ_BYTES
            return self._decrypt(self._tls, data) if self._tls else data, ancillary, more
        except BlockingIOError:
            return b"", [], False
        except OSError as error:
            return error, [], False

    def _decrypt(self, tls: ssl.SSLObject, data: bytes) -> bytes:
        self._incoming.write(data)
        if not self.established:
            self.flush()
        pieces = []
        with suppress(ssl.SSLWantReadError, ssl.SSLZeroReturnError):
            while piece := tls.read(1 << 16):
                pieces.append(piece)
        return b"".join(pieces)

    def close(self) -> None:
        self._poller.unregister(self.descriptor)
        self._sock.close()
