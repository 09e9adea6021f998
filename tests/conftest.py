import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from support.plans import TINY_MODEL

from seatrial.measure import devices

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_settings(tmp_path_factory):
    """No test touches the user's key or the network."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin in every command run.
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.delenv("SEATRIAL_API_KEY", raising=False)
        patch.delenv("SEATRIAL_KV_TIERS", raising=False)
        yield


@pytest.fixture(autouse=True)
def _own_state(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture(scope="session")
def new_disk_folder(tmp_path_factory):
    """Makes folders on a real device, since /tmp is often in memory."""
    base = tmp_path_factory.getbasetemp()
    if devices.backing(base).counters == "none":
        base = Path("/var/tmp")
    root = Path(tempfile.mkdtemp(prefix="seatrial-test-", dir=base))

    def make():
        folder = Path(tempfile.mkdtemp(prefix="试验 ", dir=root))
        (folder / "tiny.json").write_text(json.dumps(TINY_MODEL))
        return folder

    yield make
    shutil.rmtree(root)


@pytest.fixture
def disk(new_disk_folder):
    return new_disk_folder()


@pytest.fixture
def memory():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.fixture
def samples():
    if not (folder := os.environ.get("SEATRIAL_SAMPLES")):
        pytest.skip("SEATRIAL_SAMPLES does not name a folder of real tool output")
    return Path(folder)
