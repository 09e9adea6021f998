import json
from contextlib import ExitStack, suppress

import pytest
import safetensors
from hypothesis import given
from hypothesis import strategies as st

from seatrial.errors import BadInput
from seatrial.weights import header, lanes


def file(table, data):
    text = table if isinstance(table, bytes) else json.dumps(table).encode()
    return len(text).to_bytes(8, "little") + text + bytes(data)


def parse(content):
    return header.parse(content[: header.length(content, len(content))], len(content))


def tensor(start, end, shape=None, dtype="U8"):
    return {"dtype": dtype, "shape": shape or [end - start], "data_offsets": [start, end]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "inside its header"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b"PK\x03\x04" * 9, "not safetensors"),
        (file({"a": tensor(0, 4)}, 4)[:20], "inside its header"),
        (file(b"{nope", 0), "cannot be read"),
        (file(b'{"\xff": 1}', 0), "cannot be read"),
        (file(b'{"a":' + b"[" * 100_000, 0), "cannot be read"),
        (file({"a": tensor(0, 4, [-4])}, 4), "cannot be read"),
        (file({"a": tensor(0, 4)}, 3), "its header describes"),
        (file({"a": tensor(0, 4)}, 5), "its header describes"),
        (file({"a": tensor(0, 4, [5])}, 4), "cannot be 4 bytes"),
        (file({"a": tensor(0, 0, [0, 2**62, 4])}, 0), "cannot be 0 bytes"),
        (file({"a": tensor(0, 4), "b": tensor(2, 6)}, 6), '"b" overlaps'),
        (file({"a": tensor(0, 4), "b": tensor(5, 6)}, 6), '"b" follows a gap'),
        (file({"a": tensor(0, 3, [4], "F6_E2M3")}, 3), "this torch lacks"),
        (file({"a": tensor(0, 3, [2, 3], "F4")}, 3), "not whole bytes"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_lying_header_is_refused(content, cause):
    with pytest.raises(BadInput, match=cause):
        parse(content)


@given(st.lists(st.tuples(st.integers(0, 150), st.sampled_from(b'0124 ,"[}-e\0')), max_size=2))
def test_a_changed_header_is_read_as_safetensors_reads_it(changes):
    content = bytearray(file({"a": tensor(0, 8, [2, 2], "F16"), "b": tensor(8, 20)}, 20))
    for at, byte in changes:
        content[at] = byte
    ours = theirs = None
    with suppress(BadInput):
        ours = {it.name: (it.shape, content[it.start : it.end]) for it in parse(bytes(content))}
    with suppress(safetensors.SafetensorError):
        found = safetensors.deserialize(bytes(content))
        theirs = {name: (tuple(it["shape"]), it["data"]) for name, it in found}
    assert ours == theirs


@pytest.mark.parametrize(("source_seconds", "to_source"), [(1, 6), (3, 3), (50, 0)])
def test_reads_are_shared_in_proportion_to_speed(monkeypatch, source_seconds, to_source):
    """On an emulated clock, where the copy takes a second for a read."""
    now = [0]
    monkeypatch.setattr(lanes, "monotonic", lambda: now[0])
    shared = lanes.Lanes()
    with ExitStack() as source:
        with shared.take(1) as first:
            assert (first, source.enter_context(shared.take(1))) == (False, True)
            now[0] = 1
        now[0] = source_seconds
    with ExitStack() as queued:
        assert sum(queued.enter_context(shared.take(1)) for _ in range(12)) == to_source
