import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.wire import END, HEAD, chunk, event, reply

from seatrial.evidence.requests import Request
from seatrial.measure.load.stream import MAX_EVENT_BYTES, Stream

DONE = b"data: [DONE]\n\n"
USAGE = b'data: {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 2}}\n\n'
ROLE = b'data: {"choices": [{"delta": {"role": "assistant", "content": ""}}]}\n\n'
THOUGHT = b'data: {"choices": [{"delta": {"reasoning_content": "hm"}}]}\n\n'


def read(*pieces):
    """Piece n arrives at second n + 1."""
    stream = Stream(Request(0, 0.0), sent_at=0.0)
    for at, piece in enumerate(pieces, 1):
        if not (stream.ended or stream.take_token(piece, at)):
            stream.feed(piece, at, doubt=0.5)
    stream.closed()
    return stream.record


def test_the_first_token_is_the_first_with_text_reasoning_included():
    pieces = map(chunk, [ROLE, THOUGHT, event("a", "length"), USAGE])
    record = read(HEAD, *pieces, END)
    assert (record.error, record.ttft, record.latency, record.gaps) == (None, 3, 4, [1])
    assert (record.input_tokens, record.output_tokens, record.cached_tokens) == (5, 2, None)
    assert record.ttft_lag == record.read_lag == 0


def test_the_first_answer_token_follows_the_reasoning():
    assert read(HEAD, chunk(THOUGHT), chunk(event("a", "stop")), END).answer_ttft == 3


def test_latency_runs_to_the_finish_even_if_the_last_tokens_have_no_text():
    assert read(HEAD, *map(chunk, [event("a"), event(""), event("", "length")]), END).latency == 4


@pytest.mark.parametrize("odd", [event("b").replace(b"[", b"[\n"), event("b", object="error")])
def test_the_short_cut_takes_no_event_that_the_parser_refuses(odd):
    assert read(HEAD, *map(chunk, [event("a"), odd, event("c", "stop")]), END).error


@given(st.lists(st.sampled_from(["a", "é", "", "usage", "error", "two", "half"]), max_size=8))
def test_the_short_cut_gives_what_the_parser_gives(kinds):
    special = {"usage": [USAGE], "error": [event("a", error="x")], "two": [event("a") + event("b")]}
    special["half"] = [event("a")[:9], event("a")[9:]]
    events = [it for kind in kinds for it in special.get(kind, [event(kind)])]
    pieces = [HEAD, *map(chunk, [*events, event("z", "stop")]), END]
    plain = Stream(Request(0, 0.0), sent_at=0.0)
    for at, piece in enumerate(pieces, 1):
        if not plain.ended:
            plain.feed(piece, at, doubt=0.5)
    plain.closed()
    assert read(*pieces) == plain.record


def test_a_chunk_whose_end_comes_with_the_next_is_left_to_the_parser():
    token = chunk(event("a"))
    assert read(HEAD, token[:-2], b"\r\n" + token, chunk(event("", "stop")), END).error is None


def test_tokens_that_share_a_read_carry_the_doubt():
    record = read(HEAD, chunk(event("a") + event("b")), chunk(event("c", "stop")), END)
    assert (record.ttft_lag, record.read_lag) == (0.5, 0.5)


@given(st.data(), st.sampled_from([b"\n", b"\r\n"]))
def test_a_stream_may_be_split_at_any_byte(data, newline):
    body = (b": ping\n\n" + event("你好") + event("é", "stop") + USAGE + DONE).replace(
        b"\n", newline
    )

    def split(whole):
        cuts = sorted(data.draw(st.sets(st.integers(1, len(whole) - 1), max_size=12)))
        return [whole[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]

    record = read(*split(reply(*split(body))))
    assert (record.error, len(record.gaps), record.output_tokens) == (None, 1, 2)


@given(st.binary(max_size=60), st.sampled_from([b"", HEAD]))
def test_rubbish_is_a_failed_request(rubbish, head):
    assert read(head + rubbish).error
    assert read(reply(b"data: " + rubbish)).error


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (reply(event("a"), b'data: {"error": {"message": "OOM"}}\n\n', DONE), "error event: OOM"),
        (
            reply(event("a", "stop"), b'data: {"object": "error", "message": "x"}\n\n'),
            "error event: x",
        ),
        (reply(event("a"), b"event: error\ndata: {}\n\n", DONE), "error event"),
        (reply(event("a", "abort"), DONE), "error event"),
        (reply(event("a")), "cut"),
        (HEAD + chunk(event("a")), "cut"),
        (reply(ROLE, DONE), "empty"),
        (reply(event("a"), b"data: {oops\n\n", DONE), "protocol"),
        (HEAD + chunk(b"x" * (MAX_EVENT_BYTES + 1)), "protocol: an event is over"),
        (b"HTTP/1.1 200 OK\r\nA: " + b"x" * MAX_EVENT_BYTES, "protocol: the headers"),
        (b'HTTP/1.1 503 No\r\nContent-Length: 17\r\n\r\n{"error": "busy"}', "HTTP 503: busy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_failures_have_a_cause(raw, cause):
    assert read(raw).error.startswith(cause)


@pytest.mark.parametrize("ending", [event("", "stop"), DONE, DONE.strip()])
def test_either_ending_will_do(ending):
    assert read(reply(event("a"), ending)).error is None
    assert read(b"HTTP/1.0 200 OK\r\n\r\n" + event("a") + ending).error is None


def test_replies_saved_from_real_engines(samples):
    saved = list(samples.glob("engines/*/*_stream*.http"))
    assert len(saved) >= 12
    for path in saved:
        record = read(path.read_bytes())
        assert (record.error, record.output_tokens > 0) == (None, True), path
    assert (
        read((samples / "engines/vllm-0.32.0/chat_stream_warm.http").read_bytes()).cached_tokens
        == 256
    )
    for path in samples.glob("engines/*/*_too_long.http"):
        assert read(path.read_bytes()).error, path
    for path in samples.glob("engines/sse/*.sse"):
        assert bool(read(reply(path.read_bytes())).error) == ("error" in path.name), path
