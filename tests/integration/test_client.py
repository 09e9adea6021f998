import json
import threading
import time

import pytest
from support.wire import END, HEAD, chunk, event, reply, scripted
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

from seatrial.errors import BadInput
from seatrial.measure.load import client, clock, endpoint, prompts, workloads
from seatrial.plan.workloads import Restore, Synthetic

WORDS = prompts.vocabulary(prompts.WORDS)
ANSWER = reply(event("a", "length"))


def send(*where, requests=1, level=1, **settings):
    workload = Synthetic(
        **{"requests": requests, "input_tokens": 20, "output_tokens": 1} | settings
    )
    audience = workloads.Audience(where, "m", WORDS)
    return workloads.synthetic(audience, workload, level, [0]).requests.to_pylist()


def test_a_token_is_timed_by_the_kernel_and_not_by_when_it_was_read():
    """The client is held up while the second reply arrives, and still times it right."""
    held, sent, moments = threading.Event(), threading.Event(), {}

    def answer(sock, _, body):
        if body == b"slow":
            held.wait()
            sock.sendall(HEAD + chunk(event("a", "length")))
            moments["sent"] = time.monotonic()
            sent.set()
            time.sleep(0.3)
            sock.sendall(END)
        else:
            time.sleep(0.05)  # The kernel takes a moment to switch stamping on.
            sock.sendall(ANSWER)

    def finished(stream):
        if stream.record.index == 0:
            held.set()
            sent.wait()
            time.sleep(0.05)
        else:
            moments["timed"] = stream.sent_at + stream.record.ttft

    with scripted(answer) as where:
        calls = [
            client.Call(n, 0, client.message(where, "/", it)) for n, it in enumerate([b"", b"slow"])
        ]
        client.drive([where], iter(calls), 2, 10, finished)
    assert moments["timed"] <= moments["sent"]


def test_a_step_of_the_wall_clock_voids_stamps(monkeypatch):
    stamps, wall = clock.StampClock(), time.time_ns
    stamp = [(0, 0, clock._TIMESPEC.pack(*divmod(wall() - 10**6, 10**9)))]
    stamps.tick()
    assert stamps.arrival(stamp, 0) is not None
    monkeypatch.setattr(time, "time_ns", lambda: wall() + 10**7)
    stamps.tick()
    assert stamps.arrival(stamp, 0) is None


@pytest.mark.parametrize("level", [3, 80])
def test_concurrency_is_held_on_reused_connections(level):
    together, sockets = threading.Barrier(level, timeout=20), set()

    def answer(sock, *_):
        sockets.add(sock)
        together.wait()
        sock.sendall(ANSWER)

    with scripted(answer) as where:
        rows = send(where, requests=4 * level, level=level)
    assert [(row["index"], row["error"]) for row in rows] == [(n, None) for n in range(4 * level)]
    assert len(sockets) == level


def test_a_server_that_closes_each_connection():
    def answer(sock, *_):
        sock.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + event("a", "stop"))
        return False

    with scripted(answer) as where:
        assert [row["error"] for row in send(where, requests=3)] == [None] * 3


def test_a_prompt_larger_than_the_socket_buffer_and_an_api_key(monkeypatch):
    monkeypatch.setenv("SEATRIAL_API_KEY", "sesame")
    seen = []

    def answer(sock, headers, body):
        seen.append((headers["Authorization"], len(json.loads(body)["prompt"].split())))
        sock.sendall(ANSWER)

    with scripted(answer) as where:
        send(where, input_tokens=2_000_000)
    assert seen == [("Bearer sesame", 2_000_000)]


def test_every_failure_leaves_a_row():
    with scripted(lambda *_: None) as silent, scripted(lambda *_: False) as rude:
        absent = endpoint.Endpoint("127.0.0.1", endpoint.free_port())
        rows = send(silent, rude, absent, requests=6, level=3, timeout=0.3)
    assert [row["error"].split(":")[0] for row in rows] == ["timeout", "cut", "connection"] * 2


def test_a_wake_repeats_the_filled_prompts_in_whole_waves():
    seen = []

    def answer(sock, _, body):
        seen.append(json.loads(body)["prompt"])
        sock.sendall(ANSWER)

    workload = Restore(conversations=5, concurrency=[1, 2], input_tokens=20, output_tokens=1)
    with scripted(answer) as where:
        audience = workloads.Audience([where], "m", WORDS)
        workloads.fill(audience, workload, [1])
        workloads.wake(audience, workload, 2, [1])
        workloads.fill(audience, workload, [2])
    assert (set(seen[5:7]), set(seen[7:9])) == (set(seen[:2]), set(seen[2:4]))
    assert len(set(seen)) == 10


@pytest.mark.parametrize("url", ["http://h:1/x", "http://h:1/x/v1/", "http://h:1/x/v1/completions"])
def test_an_address_may_be_given_at_any_depth(url):
    assert endpoint.Endpoint.of(url) == endpoint.Endpoint("h", 1, "/x")


@pytest.mark.parametrize("splitter", [pre_tokenizers.ByteLevel(), pre_tokenizers.Metaspace()])
def test_prompts_are_exact_in_length(tmp_path, splitter):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = splitter
    trainer = trainers.BpeTrainer(special_tokens=["<s>"], show_progress=False)
    tokenizer.train_from_iterator(["".join(WORDS.words)], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert len(tokenizer.encode(prompts.vocabulary(str(tmp_path)).prompt(777, [0])).ids) == 777


def test_a_broken_tokenizer_is_named(tmp_path):
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(BadInput, match=r"tokenizer\.json is not a tokenizer"):
        prompts.vocabulary(str(tmp_path))
