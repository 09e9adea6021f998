"""An OpenAI-compatible server's address, and the untimed calls made to it."""

import http.client
import os
import socket
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

import msgspec

from seatrial.errors import BadInput
from seatrial.evidence.records import Server

_MAX_REPLY = 1 << 20


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    root: str = ""
    """The path before /v1."""

    @classmethod
    def of(cls, url: str) -> Self:
        """Takes a server's address, with or without /v1 and what follows it."""
        parts = urlsplit(url)
        root = f"{parts.path}/".partition("/v1/")[0].rstrip("/")
        return cls(parts.hostname or "", 80 if parts.port is None else parts.port, root)

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"http://{self.authority}{self.root}"

    def headers(self) -> dict[str, str]:
        headers = {"Host": self.authority, "Content-Type": "application/json"}
        if key := os.environ.get("SEATRIAL_API_KEY", "").strip():
            if not (key.isascii() and key.isprintable()):
                raise BadInput("SEATRIAL_API_KEY holds characters that a header cannot carry.")
            headers["Authorization"] = f"Bearer {key}"
        return headers


def call(endpoint: Endpoint, method: str, path: str, timeout: float) -> tuple[int, bytes]:
    """Status 0 means no answer, and the body then says why. No proxy, and no redirects."""
    try:
        with closing(http.client.HTTPConnection(endpoint.host, endpoint.port, timeout)) as link:
            link.request(method, endpoint.root + path, headers=endpoint.headers())
            reply = link.getresponse()
            return reply.status, reply.read(_MAX_REPLY)
    except (OSError, UnicodeError, http.client.HTTPException) as error:
        return 0, str(getattr(error, "strerror", None) or error).encode()


def is_up(endpoint: Endpoint, timeout: float = 5) -> bool:
    """A server that is still loading answers 503, and one without /health answers 404."""
    return 0 < call(endpoint, "GET", "/health", timeout)[0] < 500


def is_listening(endpoint: Endpoint) -> bool:
    with (
        suppress(OSError, UnicodeError),
        socket.create_connection((endpoint.host, endpoint.port), 2),
    ):
        return True
    return False


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class _Model(msgspec.Struct):
    id: str = ""
    max_model_len: int | None = None
    seatrial: Server | None = None


class _Models(msgspec.Struct):
    data: list[_Model]


def describe(endpoint: Endpoint, model: str) -> Server:
    """What the server says of a model. Only `seatrial serve` says more than its length."""
    status, body = call(endpoint, "GET", "/v1/models", 30)
    if not status:
        raise BadInput(f"Cannot reach {endpoint}: {body.decode()}. Is the server up?")
    try:
        listed = msgspec.json.decode(body, type=_Models).data
    except (msgspec.DecodeError, UnicodeDecodeError):
        return Server()
    found = next((each for each in listed if each.id == model), None)
    if found is None:
        return Server(emulated=any(each.seatrial and each.seatrial.emulated for each in listed))
    return found.seatrial or Server(max_length=found.max_model_len)
