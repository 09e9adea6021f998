import json
import ssl
import threading
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec
from support.wire import END, HEAD, chunk, event, reply, scripted
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

from seatrial.errors import BadInput
from seatrial.evidence.requests import Request
from seatrial.measure.load import calls, clock, crew, endpoint, prompts, workloads
from seatrial.measure.load.client import Client
from seatrial.plan.workloads import Level, Restore, Synthetic, Trace

WORDS = prompts.vocabulary(prompts.WORDS)
ANSWER = reply(event("a", "length"))


def job(*where, **settings):
    workload = Synthetic(**{"requests": 1, "input_tokens": 20, "output_tokens": 1} | settings)
    return workloads.Job(calls.Audience(where, "m", WORDS), workload, workload.levels[0], salt=0)


def run(job):
    rows = []
    outcome = crew.run(job, lambda table, _: bool(rows.extend(table.to_pylist())))
    assert outcome.planned == len(rows)
    return sorted(rows, key=lambda row: (row["index"], row["sent"]))


def send(*where, level=(), **settings):
    return run(job(*where, concurrency=level or [], **settings))


def recording(seen, answer=ANSWER):
    return scripted(
        lambda sock, headers, body: seen.append(json.loads(body) | headers) or sock.sendall(answer)
    )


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
        bodies = [calls.message(calls.head(where, "/"), body) for body in (b"", b"slow")]
        with closing(Client([where], concurrency=2, timeout=10, finished=finished)) as client:
            client.prepare(calls.Call(Request(n, 0), 0, body) for n, body in enumerate(bodies))
            client.run(time.monotonic())
    assert moments["timed"] <= moments["sent"]


def test_a_step_of_the_wall_clock_voids_stamps(monkeypatch):
    stamps, wall = clock.StampClock(), time.time_ns
    stamp = [(0, 0, clock._TIMESPEC.pack(*divmod(wall() - 10**6, 10**9)))]
    assert stamps.arrivals([stamp, []]) == [pytest.approx(time.monotonic(), abs=1), 0]
    monkeypatch.setattr(time, "time_ns", lambda: wall() + 10**7)
    assert stamps.arrivals([stamp]) == [0]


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


def test_a_server_that_hangs_up_on_a_kept_connection_costs_one_counted_retry():
    served = set()

    def answer(sock, *_):
        if sock in served:
            return False
        served.add(sock)
        return sock.sendall(ANSWER)

    with scripted(answer) as where:
        rows = send(where, requests=4)
    assert [(row["error"], row["retries"]) for row in rows] == [
        (None, 0),
        (None, 1),
        (None, 0),
        (None, 0),
    ]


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
    workload, seen = (
        Restore(conversations=5, concurrency=[1, 2], input_tokens=20, output_tokens=1),
        [],
    )
    with recording(seen) as where:
        wake = replace(job(where), workload=workload, level=Level("c", 2))
        run(replace(wake, phase="fill", level=Level("c", 1)))
        run(wake)
    said = [body["prompt"] for body in seen]
    assert (set(said[5:7]), set(said[7:])) == (set(said[:2]), set(said[2:4]))


def test_a_slow_server_does_not_slow_the_sender():
    """Nothing is answered until every request has come, which a closed loop would never reach."""
    together = threading.Barrier(30, timeout=20)
    with scripted(lambda sock, *_: (together.wait(), sock.sendall(ANSWER))) as where:
        rows = send(where, requests=30, rate=100, burstiness=1000)
    assert [row["sent"] for row in rows] == pytest.approx([n / 100 for n in range(30)], abs=0.01)
    assert all(row["sent"] + row["ttft"] >= rows[-1]["sent"] for row in rows)


def test_a_late_sender_is_timed_from_the_schedule_and_owns_up():
    rows = []

    def stall(table, _):
        rows.extend(table.to_pylist())
        time.sleep(0.3)
        return False

    with recording([]) as where:
        workloads.run(job(where, requests=200, rate=500), stall)
    late = max(rows, key=lambda row: row["ttft_lag"])
    assert min(late["ttft"], late["ttft_lag"]) > 0.2


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_a_later_turn_carries_the_conversation_after_a_pause(api):
    with recording(seen := [], reply(event(" real"), event(" reply", "stop"))) as where:
        rows = send(where, turns=3, think_time="50ms", api=api)
    said = [
        body.get("prompt") or "".join(it["content"] for it in body["messages"]) for body in seen
    ]
    assert said[2].startswith(said[1] + " real reply")
    assert [(row["asked_input"], row["reusable"]) for row in rows] == [(20, 0), (40, 21), (60, 42)]
    assert rows[2]["sent"] > sum(row["latency"] for row in rows[:2])


def test_an_answer_that_is_not_streamed():
    body = b'{"choices": [{"message": {"content": "a"}, "finish_reason": "stop"}],\n"usage": {"completion_tokens": 1}}'
    whole = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    with recording(seen := [], whole) as where:
        [row] = send(
            replace(where, extra_headers={"x-team": "a"}),
            stream=False,
            body={"top_k": 5, "ignore_eos": None},
        )
    assert (row["error"], row["output_tokens"], row["ttft"]) == (None, 1, row["latency"])
    assert (seen[0]["top_k"], seen[0]["X-Team"], seen[0]["stream"]) == (5, "a", False)
    assert not {"ignore_eos", "stream_options"} & seen[0].keys()


@pytest.mark.parametrize(("status", "retries", "error"), [(503, 2, None), (400, 0, "HTTP 400:")])
def test_retries_are_counted_and_timed_from_the_first_try(status, retries, error):
    replies = iter([b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % status] * 2 + [ANSWER])
    with scripted(lambda sock, *_: sock.sendall(next(replies))) as where:
        [row] = send(where, retries=3)
    assert (row["retries"], row["error"]) == (retries, error)
    assert error or row["ttft"] > 0.3


def test_an_error_does_not_quote_a_real_persons_words(tmp_path):
    said = [{"from": "human", "value": "my secret"}, {"from": "gpt", "value": "ok"}]
    (tmp_path / "t.json").write_text(json.dumps([{"conversations": said}]))
    with recording([], b"HTTP/1.1 400 No\r\nContent-Length: 9\r\n\r\nmy secret") as where:
        [row] = run(
            replace(job(where), workload=Trace(file=str(tmp_path / "t.json"), concurrency=1))
        )
    assert row["error"] == "HTTP 400"


def test_several_processes_share_one_workload():
    together, seen = threading.Barrier(5, timeout=20), []

    def answer(sock, _, body):
        seen.append(body)
        if len(seen) <= 5:
            together.wait()
        sock.sendall(ANSWER)

    with scripted(answer) as where:
        rows = send(where, requests=21, level=5, processes=2)
    assert ([(row["index"], row["error"]) for row in rows], len(set(seen))) == (
        [(n, None) for n in range(21)],
        21,
    )


def test_https_with_a_private_ca(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1)
    )
    signed = builder.add_extension(
        x509.SubjectAlternativeName([x509.DNSName("localhost")]), False
    ).sign(key, hashes.SHA256())
    secret = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    (both := tmp_path / "both.pem").write_bytes(signed.public_bytes(pem.Encoding.PEM) + secret)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(both)

    with scripted(lambda sock, *_: sock.sendall(ANSWER), tls) as plain:
        stranger = replace(plain, host="localhost", tls=True)
        trusted = replace(stranger, ca_file=str(both))
        assert {
            row["error"] for row in send(trusted, requests=6, level=2, input_tokens=100_000)
        } == {None}
        assert {row["error"] for row in send(trusted, requests=6, rate=200)} == {None}
        assert "CERTIFICATE_VERIFY_FAILED" in send(stranger)[0]["error"]
        with pytest.raises(BadInput, match="--ca-file"):
            endpoint.describe(stranger, "m")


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
    assert len(tokenizer.encode(prompts.vocabulary(str(tmp_path)).text([0], [776], 0)).ids) == 777
    assert prompts.vocabulary(str(tmp_path)).overhead == 1


def test_a_broken_tokenizer_is_named(tmp_path):
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(BadInput, match=r"tokenizer\.json is not a tokenizer"):
        prompts.vocabulary(str(tmp_path))
