import os
import subprocess
import sys

import pytest
import typer
from support.cli import COMMAND, seatrial, serving, wait_for
from support.plans import SERVE
from support.wire import event, reply, scripted

from seatrial.cli import output
from seatrial.cli.app import app
from seatrial.measure.load import endpoint

SMALL = ["--input-tokens", 50, "--output-tokens", 3, "--concurrency", 2, "--requests", 6, "--json"]


def test_the_emulated_demo_passes_verifies_and_cleans_up(tmp_path):
    done = seatrial("demo", "--emulated", "--out", tmp_path / "demo")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("Too short to judge") == 2
    assert done.stdout.endswith(f"Report: {tmp_path}/demo/report.html\n")
    assert seatrial("verify", tmp_path / "demo", "--json").json["verdict"] == "pass"
    assert [path.name for path in tmp_path.iterdir()] == ["demo"]


def test_without_the_model_the_demo_points_to_emulated(tmp_path):
    done = seatrial("demo", cwd=tmp_path, env=os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub")})
    assert done.returncode == 2
    assert "Could not download" in done.stderr
    assert "seatrial demo --emulated" in done.stderr


@pytest.mark.parametrize("path", ["", "/v1/chat/completions"])
def test_load(disk, path):
    with serving(*SERVE.split(), cwd=disk) as (url, _):
        done = seatrial("load", url + path, "--model", "tiny", *SMALL)
    assert done.json["labels"] == ["emulated accelerator"]
    assert (done.json["metrics"]["requests.ok"], done.json["notes"]) == (6, [])


def test_a_load_curve_and_a_trace(disk):
    (disk / "t.csv").write_text("time_ms,isl,osl\n0,30,2\n100,40,3\n")
    with serving(*SERVE.split(), cwd=disk) as (url, _):
        curve = seatrial(
            "load", url, "--model", "tiny", *SMALL, "--concurrency", "1,3", "--slo", "ttft=9s"
        )
        trace = seatrial("load", url, url, "--model", "tiny", "--trace", disk / "t.csv", "--json")
    assert [curve.json["metrics"][name] for name in ("c3.slo_rate", "highest_within_slo")] == [1, 3]
    assert (trace.json["metrics"]["requests.ok"], trace.json["notes"]) == (2, [])


def test_load_does_without_ignore_eos_where_the_server_refuses_it():
    refusal = b"HTTP/1.1 422 No\r\nContent-Length: 10\r\n\r\nignore_eos"
    with scripted(
        lambda sock, _, body: sock.sendall(
            refusal if b"ignore_eos" in body else reply(event("a", "stop"))
        )
    ) as where:
        done = seatrial("load", where, "--model", "m", "--tokenizer", "words", *SMALL)
    assert (done.json["metrics"]["requests.ok"], "refuses ignore_eos" in done.stderr) == (6, True)


def test_load_counts_broken_streams_as_failures():
    with scripted(lambda sock, *_: sock.sendall(reply(event("a")))) as where:
        done = seatrial("load", where, "--model", "m", "--tokenizer", "words", *SMALL)
    assert (done.returncode, done.json["metrics"]["error_rate"]) == (1, 1)
    assert "ttft.p50" not in done.json["metrics"]


def test_probe_storage(disk, memory):
    options = ["--size", "8MB", "--duration", "0.1s", "--json"]
    done = seatrial("probe", "storage", disk, *options)
    assert (done.returncode, set(done.json["metrics"])) == (
        0,
        {"read_bandwidth", "write_bandwidth"},
    )
    assert [path.name for path in disk.iterdir()] == ["tiny.json"]
    done = seatrial("probe", "storage", memory, *options)
    assert (done.returncode, done.json["verdict"]) == (3, "invalid")


def test_inspect():
    assert seatrial("inspect", "--json").json["metrics"]["cpu.count"] == len(
        os.sched_getaffinity(0)
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.yaml"], "absent.yaml: No such file"),
        (["load", "http://127.0.0.1:1", "--model", "m", "--speed", "2"], "--speed does not go"),
        (["size", "--model", "~nobody-at-all/x"], 'begins with "~"'),
        (["verify", "."], "not a run directory"),
        (["probe", "storage", "absent"], "absent is not a folder"),
        (["probe", "storage", ".", "--size", "big"], '--size: "big" is not a size'),
        (["load", f"http://127.0.0.1:{endpoint.free_port()}", "--model", "m"], "Cannot reach"),
        (["load", "http://127.0.0.1:1", "--model", "m", "--requests", "0"], "--requests should be"),
        (
            ["serve", "--emulated", "--model", "absent.json", "--port", "0"],
            "absent.json does not exist",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(tmp_path, arguments, message):
    done = seatrial(*arguments, cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("seatrial.cli.app", "numpy"),
        ("seatrial.trial.runner", "torch"),
        ("seatrial.engine.emulated", "torch"),
    ],
)
def test_imports_stay_light(module, heavy):
    code = f"import sys, {module}; sys.exit({heavy!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_option_is_explained_and_no_summary_is_cut_short():
    commands = [typer.main.get_command(app)]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        assert all(it.help for it in command.params), command.name
        if hasattr(command, "commands"):
            listing = command.get_help(typer.Context(command, terminal_width=78))
            assert "..." not in listing.partition("Commands:")[2]


def test_long_work_says_so_and_short_work_does_not(monkeypatch):
    monkeypatch.setattr(output, "say", (said := []).append)
    output.progress("Begun")
    with output.working("Short", quiet=50):
        pass
    with output.working("Long", quiet=0.01):
        wait_for(lambda: said[1:])
    assert said[1].endswith("Long …")


@pytest.mark.parametrize(
    ("redirection", "status", "message"),
    [("> /dev/full", 2, "stdout: No space left on device.\n"), (">&- 2>&-", 0, "")],
)
def test_a_stdout_that_takes_nothing(redirection, status, message):
    command = ["sh", "-c", f'"$@" --version {redirection}', "-", *COMMAND]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (status, message)
