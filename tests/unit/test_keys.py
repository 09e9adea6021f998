import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial.kv import prefix_keys
from seatrial.kv.adapters import identity
from seatrial.kv.adapters.identity import fingerprint

TOKENS = st.lists(st.integers(0, 2), max_size=12)
SCOPES = st.lists(st.none() | st.text('a,"', max_size=2), max_size=3)
COMMIT = "0" * 40


@given(TOKENS, TOKENS)
def test_keys_are_shared_exactly_as_far_as_whole_blocks_of_tokens_are(one, other):
    shared = max(n for n in range(min(len(one), len(other)) + 1) if one[:n] == other[:n]) // 2
    assert len(set(prefix_keys(one, 2)) & set(prefix_keys(other, 2))) == shared


@given(SCOPES, SCOPES)
def test_only_the_same_scope_gives_the_same_key(one, other):
    assert (prefix_keys([1], 1, *one) == prefix_keys([1], 1, *other)) == (one == other)


def test_a_key_is_the_same_in_every_process():
    assert prefix_keys([1, 2], 2, "model", None)[0].hex()[:16] == "8e22c0d3051c4387"


@pytest.fixture
def restart(monkeypatch):
    """Makes it as if this process had started just now."""

    def restart():
        identity.unshared.cache_clear()
        monkeypatch.setattr(identity, "_process_start", time.time)

    return restart


def test_weights_that_changed_are_told_apart_even_with_the_same_size_and_time(tmp_path, restart):
    def after_writing(content, modified):
        time.sleep(0.011)  # A file's times move in ticks.
        (tmp_path / "model.safetensors").write_bytes(content)
        os.utime(tmp_path / "model.safetensors", (0, modified))
        restart()
        return fingerprint(str(tmp_path))

    first = after_writing(b"a" * 100, 0)
    assert after_writing(b"b" * 100, 0) != first != after_writing(b"a" * 100, 1)
    assert after_writing(b"a" * 100, 0) == first


def test_files_written_since_the_process_started_may_not_be_what_it_loaded(tmp_path, caplog):
    (tmp_path / "model.safetensors").write_bytes(b"new")
    mine = fingerprint(str(tmp_path))
    assert fingerprint(str(tmp_path)) == mine
    identity.unshared.cache_clear()
    assert fingerprint(str(tmp_path)) != mine
    assert "will not be reused after a restart" in caplog.text


@pytest.mark.parametrize("source", ["s3://bucket/model", "nobody/nothing"])
def test_weights_that_cannot_be_seen_are_shared_with_no_other_process(source, restart):
    mine = fingerprint(source)
    restart()
    assert fingerprint(source) != mine


def test_a_hub_model_is_its_commit_on_any_host(tmp_path, monkeypatch):
    def downloaded(host, commit):
        repository = tmp_path / host / "models--some--model"
        for folder in "blobs", "refs", f"snapshots/{commit}":
            (repository / folder).mkdir(parents=True)
        (repository / "refs/main").write_text(commit)
        (repository / "blobs/1234").write_text("{}")
        (repository / f"snapshots/{commit}/config.json").symlink_to("../../blobs/1234")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / host))
        identity.unshared.cache_clear()
        return fingerprint("some/model")

    assert downloaded("one", COMMIT) == downloaded("two", COMMIT) != downloaded("three", "1" * 40)
