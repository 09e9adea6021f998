import base64
import json
import os
import random
import re
import shutil
import stat
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey
from support.cli import COMMAND, seatrial, trial
from support.plans import CHEAT, compare, inspect, plan, soak

from seatrial.evidence import keys, rundir, signature
from seatrial.trial.verify import predicate, verify

NAME = "<script>alert(1)</script> [bold]$x^$ 验收"
SECRET = "hunter2-hunter2"


@pytest.fixture(scope="module")
def signed(new_disk_folder):
    folder = new_disk_folder()
    content = plan(
        compare(name=NAME),
        soak("error_rate == 0"),
        name=NAME,
        env={"HF_TOKEN": SECRET},
        engine={"start": f"echo using $HF_TOKEN; {CHEAT}"},
        candidate={"apply": f"echo --password {SECRET} $HF_TOKEN"},
    )
    assert trial(folder, content).returncode == 0
    return folder / "run"


@pytest.fixture
def copy(signed, tmp_path):
    return shutil.copytree(signed, tmp_path / "copy")


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def resign(folder):
    signature.seal(folder, keys.own(), predicate(rundir.load_verdict(folder)))


def test_intact_evidence_verifies_anywhere(copy):
    done = seatrial("verify", copy)
    assert done.returncode == 0
    assert f"PASS (emulated accelerator): {NAME}" in done.stdout
    assert "Only integrity was checked" in done.stdout
    assert all("Verifying" in line for line in done.stderr.splitlines())


def test_one_changed_byte_in_any_file_is_named(copy):
    chance = random.Random(0)
    assert len(files(copy)) > 15
    for path in files(copy):
        sound = path.read_bytes()
        for offset in [0, chance.randrange(len(sound)), len(sound) - 1]:
            path.write_bytes(sound[:offset] + bytes([sound[offset] ^ 1]) + sound[offset + 1 :])
            [fault] = verify(copy).faults
            assert fault.startswith(f"{path.relative_to(copy)} has been changed")
        path.write_bytes(sound)


def test_no_byte_of_the_manifest_is_spare(copy):
    path = copy / signature.MANIFEST
    sound = path.read_bytes()
    for offset in [*range(80), *range(len(sound) - 220, len(sound))]:
        for bit in (0x01, 0x02, 0x20):
            path.write_bytes(sound[:offset] + bytes([sound[offset] ^ bit]) + sound[offset + 1 :])
            assert signature.check(copy).faults[0].startswith(signature.MANIFEST)


def test_added_missing_and_linked_files(copy, signed):
    (copy / "requests/extra").write_text("")
    (copy / "journal.jsonl").unlink()
    (copy / "plan.json").unlink()
    (copy / "plan.json").symlink_to(signed / "plan.json")
    done = seatrial("verify", copy)
    assert done.returncode == 1
    for fault in [
        "requests/extra was added",
        "journal.jsonl is missing",
        "plan.json has been changed",
    ]:
        assert fault in done.stderr
    assert seatrial("sign", copy).returncode == seatrial("report", copy).returncode == 1


def slow_down_the_candidate(folder):
    path = folder / "requests/000005.parquet"
    table = pq.read_table(path)
    column = table.column_names.index("ttft")
    pq.write_table(table.set_column(column, "ttft", pa.array([9.0, 9.0])), path)


def drop_a_request(folder):
    path = folder / "requests/000005.parquet"
    pq.write_table(pq.read_table(path).slice(0, 1), path)


def drop_from_the_journal(mark):
    def drop(folder):
        lines = (folder / "journal.jsonl").read_text().splitlines(keepends=True)
        (folder / "journal.jsonl").write_text("".join(line for line in lines if mark not in line))

    return drop


@pytest.mark.parametrize(
    "forge",
    [
        slow_down_the_candidate,
        drop_a_request,
        drop_from_the_journal('"round":2,"candidate":"disk"'),
        drop_from_the_journal('"soaked"'),
        drop_from_the_journal('"phase":"fill"'),
    ],
    ids=["a slow run", "a request", "a pair", "the soak's end", "the fills"],
)
def test_a_signed_verdict_that_the_records_do_not_give(copy, forge):
    forge(copy)
    resign(copy)
    fault = verify(copy).faults[0]
    assert fault.startswith("verdict.json does not follow from the records: verdict is 'pass'")


def test_a_signer_cannot_pass_off_a_doctored_report(copy):
    page = (copy / "report.html").read_text()
    (copy / "report.html").write_text(page.replace("was not ruled out", "was ruled out"))
    resign(copy)
    assert "report.html is not what this Seatrial draws" in seatrial("sign", copy).stderr
    (copy / "report.html").write_text(page.replace("<title>PASS", "<title>FAIL"))
    resign(copy)
    assert verify(copy).faults[0].startswith("report.html does not follow")


def test_a_trial_can_be_judged_again_by_other_criteria(signed):
    done = seatrial("compare", signed, "--require", "restore.ttft.p50 improves >= 99.9%", "--json")
    assert (done.returncode, done.json["labels"]) == (
        1,
        ["statistics only", "emulated accelerator"],
    )


def test_a_secret_in_a_command_needs_the_original_plan_to_reproduce(signed):
    done = seatrial("reproduce", signed, "--yes")
    assert (done.returncode, "--plan" in done.stderr) == (2, True)


def test_a_later_format_is_refused_by_name(copy):
    (copy / "environment.json").write_text('{"format": 99}')
    resign(copy)
    done = seatrial("verify", copy)
    assert (done.returncode, "format 99" in done.stderr) == (2, True)


def test_a_second_party_signs_and_a_reader_chooses_whom_to_trust(copy, tmp_path):
    theirs = Ed25519PrivateKey.generate()
    private, public = tmp_path / "key.pem", tmp_path / "key.pub"
    private.write_bytes(
        theirs.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    )
    public.write_bytes(
        theirs.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    )
    both = ["verify", copy, "--signer", public, "--signer", keys.identify(keys.own())]
    assert seatrial(*both).returncode == 1
    assert seatrial("sign", copy, "--key", private).returncode == 0
    assert seatrial(*both).returncode == 0


def test_the_envelope_verifies_with_securesystemslib(signed):
    envelope = Envelope.from_dict(json.loads((signed / signature.MANIFEST).read_text()))
    signer = keys.identify(keys.own())
    assert list(
        envelope.verify([SSlibKey(signer, "ed25519", "ed25519", {"public": signer})], 1)
    ) == [signer]
    statement = json.loads(envelope.payload)
    assert statement["_type"] == "https://in-toto.io/Statement/v1"
    assert len(statement["subject"]) == len(files(signed)) - 1


def test_the_key_is_made_once_and_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert keys.identify(keys.own()) == keys.identify(keys.own())
    assert [stat.S_IMODE(path.stat().st_mode) for path in files(tmp_path)] == [0o600]


def test_secrets_stay_out(signed):
    assert "using [redacted]" in (signed / "logs/engine.log").read_text()
    assert not [path for path in files(signed) if SECRET.encode() in path.read_bytes()]


def test_the_report_stands_alone_and_names_stay_text(signed):
    page = (signed / "report.html").read_text()
    assert ("<script" not in page, "&lt;script&gt;" in page) == (True, True)
    assert "emulated accelerator" in page
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page)
    )
    charts = [base64.b64decode(image) for image in re.findall(r'base64,([^"]*)', page)]
    assert len(charts) >= 4
    assert any(b">recompute<" in chart for chart in charts)


def test_no_format_or_language_breaks_a_signature(copy, tmp_path):
    (tmp_path / "link").symlink_to(copy / "requests")
    assert seatrial("report", copy, "--out", tmp_path / "link/again.csv").returncode == 2
    every = [f"--format={it}" for it in ("html", "markdown", "junit", "csv")]
    done = seatrial("report", ".", *every, "--lang", "zh", "--json", cwd=copy)
    paths = [tmp_path / f"copy-report.zh.{it}" for it in ("html", "md", "xml", "csv")]
    assert done.json["reports"] == list(map(str, paths))
    assert all("所有关卡均达到验收标准" in path.read_text() for path in paths)
    assert all(said in paths[0].read_text() for said in ["本副本未签名", keys.identify(keys.own())])
    assert not signature.check(copy).faults


def test_a_plan_may_ask_for_its_report_in_chinese(disk):
    assert trial(disk, plan(inspect(), language="zh")).returncode == 0
    assert "<title>通过: test" in (disk / "run/report.html").read_text()
    assert verify(disk / "run").report_checked


def test_a_comparison_writes_files_for_ci_and_spares_its_own(tmp_path):
    (runs := tmp_path / "runs.csv").write_text(before := "arm,ttft.p50\nold,2\nnew,1\n")
    command = ["compare", runs, "--require", "ttft.p50 improves >= 25%"]
    assert (seatrial(*command, "--out", runs).returncode, runs.read_text()) == (2, before)
    assert seatrial(*command, "--format", "junit", cwd=tmp_path).returncode == 3
    assert '<error message="Inconclusive' in (tmp_path / "comparison-report.xml").read_text()


def test_a_reader_that_has_gone_costs_neither_the_signature_nor_the_status(copy, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(copy.parent / "theirs"))
    gone, pipe = os.pipe()
    os.close(gone)
    with os.fdopen(pipe) as stdout:
        assert subprocess.run([*COMMAND, "sign", copy], stdout=stdout).returncode == 0
    assert signature.check(copy).signers[1:] == seatrial("key").stdout.split()
