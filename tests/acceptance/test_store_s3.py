"""The S3 tier against SeaweedFS on loopback. SEATRIAL_WEED names its `weed` command."""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from itertools import count as numbers

import pytest
from support.blocks import SIZE, chain, count, eventually, get, put

from seatrial.errors import BadInput
from seatrial.kv import Store, upkeep

boto3 = pytest.importorskip("boto3")
pytestmark = pytest.mark.skipif("SEATRIAL_WEED" not in os.environ, reason="needs SEATRIAL_WEED")
KEYS, PREFIXES = chain("a", 10), numbers()
PORTS = [
    f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]


class Server:
    def __init__(self, folder):
        with ExitStack() as held:
            ports = {
                it: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                for it in PORTS
            }
        user = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": "secret"}]}
        identities = [user | {"actions": ["Admin", "Read", "Write", "List"]}]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        options = "-ip=127.0.0.1 -master.telemetry=false -s3 -s3.config=s3.json -s3.port.iceberg=0"
        options += " -dir=. -filer.localSocket=filer.sock -s3.localSocket=s3.sock"
        options += " -master.volumeSizeLimitMB=256 -volume.max=32"
        self.command = [os.environ["SEATRIAL_WEED"], "server", *options.split()]
        self.command += [f"-{name}={port}" for name, port in ports.items()]
        self.folder, self.url = folder, f"http://127.0.0.1:{ports['s3.port']}"

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.command, cwd=self.folder, stdout=log, stderr=log)
        self.client = boto3.Session().client("s3", endpoint_url=self.url)
        eventually(self.ready, 180)

    def ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        time.sleep(0.5)
        with suppress(Exception):
            self.client.create_bucket(Bucket="bucket")
        with suppress(Exception):  # After its first object, it pauses while it adds volumes.
            return [
                self.client.put_object(Bucket="bucket", Key=f"ready/{n}", Body=bytes(SIZE))
                for n in range(20)
            ]

    def stop(self):
        self.process.kill()
        self.process.wait()

    def objects(self, tier):
        prefix = tier.removeprefix("s3://bucket/") + "/"
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket="bucket", Prefix=prefix
        )
        return {it["Key"]: it["Size"] for page in pages for it in page.get("Contents", [])}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    it = Server(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        own = {"ENDPOINT_URL": it.url, "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "secret"}
        own |= dict.fromkeys(["CONFIG_FILE", "SHARED_CREDENTIALS_FILE"], os.devnull)
        for name, value in (own | {"EC2_METADATA_DISABLED": "true"}).items():
            patch.setenv(f"AWS_{name}", value)
        try:
            it.start()
            yield it
        finally:
            it.stop()


@pytest.fixture
def tier(server):
    return f"s3://bucket/试验 {next(PREFIXES)}/kv"


@pytest.mark.parametrize("size", [1000, 1 << 20])
def test_stores_find_each_others_blocks_live_and_after_a_restart(tier, size):
    with Store(f"{tier}=1GB", size) as one, Store(f"{tier}=1GB", size) as other:
        assert put(one, KEYS[:3]) + put(one, KEYS[3:], parent=KEYS[2]) == 10
        eventually(lambda: other.lookup(KEYS) == 10)
        assert (get(other, KEYS), get(other, KEYS[2:7])) == (10, 5)
    with Store(f"{tier}=1GB", size) as store:
        assert store.lookup(KEYS) == get(store, KEYS) == 10


@pytest.mark.parametrize("damage", ["flipped", "truncated", "missing"])
def test_damage_is_a_miss_for_everyone_and_heals(server, tier, damage):
    with Store(f"{tier}=1GB", SIZE) as store:
        put(store, KEYS)
    [key] = [it for it in server.objects(tier) if "/data/" in it]
    data = bytearray(server.client.get_object(Bucket="bucket", Key=key)["Body"].read())
    data[4 * SIZE] ^= 1
    if damage == "missing":
        server.client.delete_object(Bucket="bucket", Key=key)
    else:
        server.client.put_object(
            Bucket="bucket", Key=key, Body=data[: 4 * SIZE + 9] if damage == "truncated" else data
        )
    left = 0 if damage == "missing" else 4
    with Store(f"{tier}=1GB", SIZE) as one, Store(f"{tier}=1GB", SIZE) as other:
        assert get(one, KEYS) == one.lookup(KEYS) == left
        assert count(one, tier, "bad_blocks") > 0
        eventually(lambda: other.lookup(KEYS) == left)
        assert put(other, KEYS) == get(other, KEYS) == 10


def test_the_budget_holds_between_stores_and_restarts(server, tier):
    for round in range(3):
        with Store(f"{tier}=1MB", SIZE) as one, Store(f"{tier}=1MB", SIZE) as other:
            for n in range(8):
                store, keys = (one, other)[n % 2], chain(f"{round}.{n}", 10)
                assert put(store, keys) == get(store, keys) == 10
                assert sum(server.objects(tier).values()) <= 10**6
    assert sum(server.objects(tier).values()) > 0.8 * 10**6
    server.client.put_object(Bucket="bucket", Key=(mine := tier[12:] + "/index/mine"), Body=b"x")
    [place] = upkeep.places([tier])
    assert place.check()["blocks"] == place.status()["blocks"] > 90
    place.clear()
    assert set(server.objects(tier)) == {mine, tier[12:] + "/seatrial-kv.json"}
    with pytest.raises(BadInput, match="not a Seatrial KV store"):
        upkeep.places(["s3://bucket"])


@pytest.mark.parametrize("outage", ["hung", "killed"])
def test_an_outage_is_a_quick_miss_and_loses_nothing(server, tier, disk, outage):
    with Store(f"{tier}=1GB", SIZE) as store:
        put(store, KEYS)
    with Store(f"{disk}/kv=1GB,{tier}=1GB", SIZE, deadline=2) as store:
        server.process.send_signal(signal.SIGSTOP) if outage == "hung" else server.stop()
        try:
            began = time.monotonic()
            assert get(store, KEYS) == store.lookup(KEYS) == 0
            assert put(store, chain("b", 3)) == 0
            assert get(store, chain("b", 3)) == 3
            with Store(f"{tier}=1GB", SIZE, deadline=2) as late:
                assert late.lookup(KEYS) == 0
            assert time.monotonic() - began < 20
            assert count(store, tier, "timeouts") + count(store, tier, "read_errors") > 0
        finally:
            server.process.send_signal(signal.SIGCONT) if outage == "hung" else server.start()
        eventually(lambda: get(store, KEYS) == 10, 60)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("AWS_ENDPOINT_URL", "", "Set AWS_ENDPOINT_URL"),
        ("AWS_ENDPOINT_URL", "127.0.0.1", "Check AWS_ENDPOINT_URL"),
        ("AWS_ENDPOINT_URL", "http://me:secret@127.0.0.1:1", "holds credentials"),
        ("AWS_ACCESS_KEY_ID", "", "No credentials"),
        ("AWS_SECRET_ACCESS_KEY", "wrong", "Check AWS_SECRET_ACCESS_KEY"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tier, monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises((BadInput, PermissionError), match=message):
        Store(f"{tier}=1GB", SIZE)


def test_a_missing_bucket_is_named(server):
    with pytest.raises(PermissionError, match="Create the bucket"):
        Store("s3://absent/kv=1GB", SIZE)


@pytest.mark.parametrize("allowed", [False, True])
def test_a_metadata_service_is_asked_only_if_allowed(tier, monkeypatch, allowed):
    """The service is a socket of this test's, which never answers."""
    with socket.create_server(("127.0.0.1", 0)) as service:
        service.setblocking(False)
        monkeypatch.setenv(
            "AWS_EC2_METADATA_SERVICE_ENDPOINT", f"http://127.0.0.1:{service.getsockname()[1]}"
        )
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
        if allowed:
            monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
        with pytest.raises(PermissionError, match="No credentials"):
            Store(f"{tier}=1GB", SIZE)
        asked = False
        with suppress(BlockingIOError), service.accept()[0]:
            asked = True
        assert asked == allowed
