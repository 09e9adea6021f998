"""An OpenAI-compatible server's address, and the untimed calls made to it."""

import http.client
import os
import socket
import ssl
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import msgspec

from seatrial.errors import BadInput
from seatrial.evidence.records import Server
from seatrial.plan.values import is_loopback
from seatrial.plan.workloads import Access

_MAX_REPLY = 1 << 20
_RESET_PATIENCE = 60
_LISTENING = "0A"


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    root: str = ""
    """The path before /v1."""
    tls: bool = False
    ca_file: str | None = None
    api_key_env: str = "SEATRIAL_API_KEY"
    extra_headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, url: str, access: Access | None = None, folder: Path = Path()) -> Self:
        """Takes a server's address, with or without /v1 and what follows it."""
        parts, access = urlsplit(url), access or Access()
        tls = parts.scheme == "https"
        return cls(
            parts.hostname or "",
            (443 if tls else 80) if parts.port is None else parts.port,
            f"{parts.path}/".partition("/v1/")[0].rstrip("/"),
            tls,
            access.ca_file and str(folder / Path(access.ca_file).expanduser()),
            access.api_key_env,
            access.headers,
        )

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"http{'s' * self.tls}://{self.authority}{self.root}"

    def headers(self) -> dict[str, str]:
        headers = {"Host": self.authority, "Content-Type": "application/json"}
        if key := os.environ.get(self.api_key_env, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise BadInput(f"{self.api_key_env} holds characters that a header cannot carry.")
            headers["Authorization"] = f"Bearer {key}"
        return headers | {name.title(): value for name, value in self.extra_headers.items()}

    def trust(self) -> ssl.SSLContext | None:
        return _trust(self.ca_file) if self.tls else None


@cache
def _trust(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise BadInput(f"{ca_file} is not a file of PEM certificates: {error.strerror}.") from error


def call(endpoint: Endpoint, method: str, path: str, timeout: float) -> tuple[int, bytes]:
    """Status 0 means no answer, and the body then says why. No proxy, and no redirects."""
    link = http.client.HTTPConnection(endpoint.host, endpoint.port, timeout)
    if trust := endpoint.trust():
        link = http.client.HTTPSConnection(
            endpoint.host, endpoint.port, timeout=timeout, context=trust
        )
    try:
        with closing(link):
            link.request(method, endpoint.root + path, headers=endpoint.headers())
            reply = link.getresponse()
            return reply.status, reply.read(_MAX_REPLY)
    except ssl.SSLCertVerificationError as error:
        cause = f"The certificate of {endpoint} is not trusted: {error.verify_message}."
        raise BadInput(f'{cause} Name its CA with "ca_file" or --ca-file.') from error
    except (OSError, UnicodeError, http.client.HTTPException) as error:
        return 0, str(getattr(error, "strerror", None) or error).encode()


def is_up(endpoint: Endpoint, timeout: float = 5) -> bool:
    """A server that is still loading answers 503, and one without /health answers 404."""
    return 0 < call(endpoint, "GET", "/health", timeout)[0] < 500


def reset(endpoint: Endpoint, path: str, timeout: float, *, optional: bool) -> bool:
    """Has the server empty its caches. False if that was optional, and it knows no such path."""
    deadline = time.monotonic() + _RESET_PATIENCE
    while True:
        status, body = call(endpoint, "POST", path, timeout)
        if optional and status in (404, 405, 501):
            return False
        if status // 100 == 2 and not _declined(body):
            return True
        if status // 100 != 2 or time.monotonic() > deadline:
            answer = body[:300].decode(errors="replace")
            raise BadInput(f"The reset failed: POST {endpoint}{path} gave {status} {answer}")
        time.sleep(0.2)


def _declined(body: bytes) -> bool:
    """vLLM answers 200 with success false while requests still hold blocks."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(body, type=dict).get("success") is False
    return False


def is_listening(endpoint: Endpoint) -> bool:
    with (
        suppress(OSError, UnicodeError),
        socket.create_connection((endpoint.host, endpoint.port), 2),
    ):
        return True
    return False


def listeners(endpoint: Endpoint) -> set[str]:
    """The identities of the sockets behind a loopback address. A restart makes new ones."""
    if not is_loopback(str(endpoint)):
        return set()
    tables = (
        path.read_text() for path in map(Path, ["/proc/net/tcp", "/proc/net/tcp6"]) if path.exists()
    )
    rows = (line.split() for table in tables for line in table.splitlines())
    return {
        row[9] for row in rows if row[3] == _LISTENING and row[1].endswith(f":{endpoint.port:04X}")
    }


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class _Model(msgspec.Struct):
    id: str = ""
    max_model_len: int | None = None
    seatrial: Server | None = None


class _Models(msgspec.Struct):
    data: list[_Model]


def models(endpoint: Endpoint) -> list[_Model]:
    status, body = call(endpoint, "GET", "/v1/models", 30)
    if not status:
        raise BadInput(f"Cannot reach {endpoint}: {body.decode()}. Is the server up?")
    try:
        return msgspec.json.decode(body, type=_Models).data
    except (msgspec.DecodeError, UnicodeDecodeError):
        return []


def describe(endpoint: Endpoint, model: str) -> Server:
    """What the server says of a model. Only `seatrial serve` says more than its length."""
    listed = models(endpoint)
    found = next((each for each in listed if each.id == model), None)
    if found is None:
        return Server(emulated=any(each.seatrial and each.seatrial.emulated for each in listed))
    return found.seatrial or Server(max_length=found.max_model_len)
