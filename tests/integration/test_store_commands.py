import errno
import json
import os

import pytest
from support.blocks import SIZE, chain, eventually, flip, get, put
from typer.testing import CliRunner

from seatrial.cli import kv
from seatrial.errors import BadInput
from seatrial.kv import Store, news, upkeep

KEYS = chain("a", 10)


def run(*arguments, **options):
    done = CliRunner().invoke(
        kv.app, [*map(str, arguments), "--json"], catch_exceptions=False, **options
    )
    return done.exit_code, json.loads(done.stdout)["metrics"]


def test_status_check_and_clear_beside_a_live_store(memory):
    with Store(tiers := f"{memory}=9MB", SIZE) as store:
        put(store, KEYS)
        (memory / "notes.seg").write_text("mine")
        status = run("status", env={"SEATRIAL_KV_TIERS": f"ram=1GB,{tiers}"})[1]
        assert (status["kv.blocks"], status["kv.held_bytes"]) == (10, 10 * SIZE)
        assert run("check", memory) == (0, {"kv.blocks": 10, "kv.bad_blocks": 0})
        flip(next(memory.glob("*-*.seg")), 7 * SIZE)
        assert run("check", memory) == (1, {"kv.blocks": 10, "kv.bad_blocks": 1})
        eventually(lambda: store.lookup(KEYS) == 7)
        next(memory.glob("*-*.seg")).unlink()
        assert run("check", memory) == (1, {"kv.blocks": 9, "kv.bad_blocks": 9})
        assert run("clear", memory)[1]["kv.segments"] == 1
        assert run("status", memory)[1]["kv.used_bytes"] == 0
        assert put(store, KEYS) == get(store, KEYS) == 10
        assert (memory / "notes.seg").read_text() == "mine"


def test_one_folder_that_is_no_store_stops_the_whole_clear(memory):
    with Store(f"{memory}/kv=9MB", SIZE) as store:
        put(store, KEYS)
    (lookalike := memory / "0123456789abcdef-4096.seg").write_text("mine")
    with pytest.raises(BadInput, match="is not a Seatrial KV store"):
        run("clear", memory / "kv", memory)
    assert sorted(memory.iterdir()) == [lookalike, memory / "kv"]
    assert run("status", memory / "kv")[1]["kv.blocks"] == 10
    for arguments, message in ([], "Name a tier"), (["ram=1GB"], "inside its engine"):
        with pytest.raises(BadInput, match=message):
            run("status", *arguments)


def test_clear_takes_a_folders_name_as_it_is(memory):
    for name in "run", "run=2", "缓存 a,b":
        with Store([f"{memory}/{name}=9MB"], SIZE) as store:
            put(store, KEYS)
    (stray := memory / "run=2/0123456789abcdef-9999999999.seg").write_text("mine")
    assert run("clear", memory / "run=2", memory / "缓存 a,b")[1]["kv.segments"] == 2
    assert (run("status", memory / "run")[1]["kv.blocks"], stray.exists()) == (10, True)


def test_check_shows_progress_and_judges_a_store_it_cannot_write(memory, monkeypatch, capfd):
    def refuse(path, _):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), path)

    with Store(f"{memory}=9MB", SIZE) as store:
        put(store, KEYS)
    flip(next(memory.glob("*.seg")), 0)
    monkeypatch.setattr(news, "private", refuse)
    monkeypatch.setattr(upkeep, "_PROGRESS_SECONDS", 0)
    assert run("check", memory) == (1, {"kv.blocks": 10, "kv.bad_blocks": 1})
    said = capfd.readouterr().err
    assert "of 1 segments done" in said
    assert "1 damaged, and not struck out" in said
