"""Segments as objects in S3.

Objects cannot grow, so each write is an object under data/, and the segment's index under index/
is sent again whole. Only index/ is ever listed in full.
"""

import errno
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from threading import Lock
from typing import Any

from seatrial.errors import BadInput
from seatrial.kv import segment as segments
from seatrial.kv.segment import MARKER, RECORD, File, Segment
from seatrial.kv.spec import CREDENTIALS
from seatrial.kv.tier import Pace

try:
    import boto3
    import botocore.session
    from botocore.config import Config
    from botocore.exceptions import (
        BotoCoreError,
        ClientError,
        NoCredentialsError,
        ParamValidationError,
    )
except ImportError:
    raise BadInput("An s3:// tier needs Seatrial's `s3` extra. Install it.") from None

_MISTAKES = {
    "NoSuchBucket": "Create the bucket, or check AWS_ENDPOINT_URL",
    "AccessDenied": "Check the credentials and the bucket's policy",
    "InvalidAccessKeyId": "Check AWS_ACCESS_KEY_ID",
    "SignatureDoesNotMatch": "Check AWS_SECRET_ACCESS_KEY",
}


def _client(place: str, deadline: float, connections: int) -> Any:
    """Talks to the endpoint that the user named, and to no metadata service unless asked."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if not endpoint:
        raise BadInput(
            f"KV tier {place} has no server. Set AWS_ENDPOINT_URL, "
            "such as https://s3.us-east-1.amazonaws.com."
        )
    if "@" in endpoint:  # The client would repeat it in every error.
        raise BadInput(f"AWS_ENDPOINT_URL holds credentials. {CREDENTIALS}.")
    config = Config(
        connect_timeout=deadline,
        read_timeout=deadline,
        retries={"mode": "standard", "total_max_attempts": 2},
        max_pool_connections=connections,
        defaults_mode="legacy",  # "auto" asks the metadata service.
        s3={"addressing_style": "path"},
        # Blocks carry their own checksums, and many servers refuse the newer kinds.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    try:
        session = botocore.session.Session()
        if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
            session.get_component("credential_provider").remove("iam-role")
        return boto3.Session(botocore_session=session).client(
            "s3", endpoint_url=endpoint, config=config
        )
    except (BotoCoreError, ValueError) as error:
        raise BadInput(
            f"KV tier {place}: {error}. Check AWS_ENDPOINT_URL and AWS_PROFILE."
        ) from None


class Bucket:
    pace = Pace(readers=16, writers=8, speed=50e6, remote=True)

    def __init__(self, place: str, deadline: float) -> None:
        self.name = place
        self._bucket, _, prefix = place.removeprefix("s3://").partition("/")
        self._prefix = prefix and f"{prefix}/"
        self._s3 = _client(place, deadline, 2 * self.pace.readers + self.pace.writers)
        self._parts: dict[Segment, list[tuple[int, int]]] = {}  # Each object's offset and size.
        self._writers: dict[Segment, _Writer] = {}

    def claim(self, budget: int) -> int:
        try:
            segments.check_marker(self.name, self.load(MARKER))
        except FileNotFoundError:
            self.save(MARKER, segments.marker())
        return len(segments.marker())

    def load(self, name: str, **options: str) -> bytes:
        with self._errors():
            data: bytes = self._s3.get_object(**self._key(name), **options)["Body"].read()
            return data

    def save(self, name: str, data: bytes) -> None:
        with self._errors():
            self._s3.put_object(**self._key(name), Body=data)

    def locked(self) -> AbstractContextManager[bool]:
        return nullcontext(False)

    def files(self, folder: str = "index/") -> Iterator[File]:
        prefix, listing = self._prefix + folder, self._s3.get_paginator("list_objects_v2")
        with self._errors():
            for page in listing.paginate(Bucket=self._bucket, Prefix=prefix):
                for it in page.get("Contents", []):
                    changed = int(it["LastModified"].timestamp() * 1e9)
                    yield File(it["Key"].removeprefix(prefix), it["Size"], changed, it["ETag"])

    def changes(self) -> None:
        return None

    def records(self, segment: Segment, first: int = 0, count: int | None = None) -> bytes:
        data = self.load(_index(segment))[first * RECORD.itemsize :]
        return data if count is None else data[: count * RECORD.itemsize]

    def read(self, segment: Segment, slot: int, into: memoryview) -> int:
        done = 0
        while done < len(into) and (
            part := self._part(segment, at := slot * segment.stride + done)
        ):
            offset, size = part
            last = min(size, at - offset + len(into) - done) - 1
            try:
                data = self.load(f"{_data(segment)}{offset}", Range=f"bytes={at - offset}-{last}")
            except FileNotFoundError:
                break
            if len(data) != last + 1 - (at - offset):
                break
            into[done : done + len(data)] = data
            done += len(data)
        if not done and not self.exists(segment):
            raise FileNotFoundError(errno.ENOENT, "Evicted", self.name)
        return done

    def _part(self, segment: Segment, at: int) -> tuple[int, int] | None:
        for fresh in False, True:
            if fresh:
                if len(self._parts) > 256:
                    self._parts.clear()
                found = [it for it in self.files(_data(segment)) if it.name.isdecimal()]
                self._parts[segment] = parts = sorted((int(it.name), it.size) for it in found)
            else:
                parts = self._parts.get(segment, [])
            if (n := bisect_right(parts, at, key=lambda it: it[0])) and at < sum(parts[n - 1]):
                return parts[n - 1]
        return None

    def create(self, segment: Segment, slots: int) -> "_Writer":
        writer = _Writer(segment, slots, self.save, lambda: self._writers.pop(segment))
        self._writers[segment] = writer
        return writer

    def exists(self, segment: Segment) -> bool:
        with suppress(FileNotFoundError), self._errors():
            return bool(self._s3.head_object(**self._key(_index(segment))))
        return False

    def is_open(self, segment: Segment) -> bool:
        return segment in self._writers

    def touch(self, segment: Segment, when: int, hot: bool) -> None:
        if self.exists(segment):
            self.save(_index(segment, "hot" if hot else "used"), b"")

    def strike(self, segment: Segment, slots: Sequence[int]) -> None:
        writer = self._writers.get(segment)
        index = writer.index if writer else bytearray(self.load(_index(segment)))
        for end in ((slot + 1) * RECORD.itemsize for slot in slots):
            if end <= len(index):
                index[end - 8 : end] = bytes(8)
        if writer:
            writer.publish(0, b"")
        else:
            self.save(_index(segment), bytes(index))

    def delete(self, segment: Segment) -> None:
        """The index goes last, so that what a crash leaves is still counted and evicted."""
        names = [_data(segment) + it.name for it in self.files(_data(segment))]
        names += [_index(segment, suffix) for suffix in ("hot", "used", "idx")]
        for start in range(0, len(names), 1000):
            objects = [{"Key": self._prefix + name} for name in names[start : start + 1000]]
            with self._errors():
                request = {"Objects": objects, "Quiet": True}
                reply = self._s3.delete_objects(Bucket=self._bucket, Delete=request)
            if refused := reply.get("Errors"):
                raise OSError(errno.EIO, f"Cannot delete: {refused[0].get('Code')}", self.name)

    def sync(self, found: Iterable[Segment]) -> None:
        """An object is durable once it has been accepted."""

    def _key(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            if code in ("NoSuchKey", "404", "InvalidRange"):
                raise FileNotFoundError(errno.ENOENT, code, self.name) from None
            if code in _MISTAKES:
                raise OSError(errno.EACCES, f"{code}. {_MISTAKES[code]}", self.name) from None
            raise OSError(errno.EIO, str(error), self.name) from None
        except NoCredentialsError:
            raise OSError(errno.EACCES, f"No credentials. {CREDENTIALS}", self.name) from None
        except BotoCoreError as error:
            kind = errno.EINVAL if isinstance(error, ParamValidationError) else errno.EIO
            raise OSError(kind, str(error), self.name) from None


class _Writer:
    def __init__(
        self,
        segment: Segment,
        slots: int,
        save: Callable[[str, bytes], None],
        closed: Callable[[], object],
    ) -> None:
        self._segment, self._save, self._closed = segment, save, closed
        self.index = bytearray(slots * RECORD.itemsize)  # Its length reserves the room.
        self._sent, self._lock = b"", Lock()
        self.publish(0, b"")

    def write(self, slot: int, buffers: Sequence[memoryview]) -> int:
        padding = bytes(self._segment.stride - self._segment.block_size)
        data = padding.join([*buffers, b""])
        self._save(f"{_data(self._segment)}{slot * self._segment.stride}", data)
        return len(data)

    def publish(self, slot: int, records: bytes) -> int:
        self.index[slot * RECORD.itemsize : slot * RECORD.itemsize + len(records)] = records
        with self._lock:
            if (index := bytes(self.index)) == self._sent:  # Another thread's took ours along.
                return 0
            self._save(_index(self._segment), index)
            self._sent = index
            return len(index)

    def sync(self) -> None:
        """Each write was."""

    def close(self, used: int) -> None:
        self._closed()
        del self.index[used * RECORD.itemsize :]
        self.publish(0, b"")


def _index(segment: Segment, suffix: str = "idx") -> str:
    return f"index/{segment.file(suffix)}"


def _data(segment: Segment) -> str:
    return f"data/{segment.file('seg')}/"
