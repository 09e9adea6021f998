"""The commands in the tutorial and the CI page run as written."""

import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page):
    return re.findall(r"```sh\n(.*?)```", (DOCS / page).read_text(), re.S)


def bash(script, folder):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", script],
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert "Traceback" not in done.stdout, done.stdout
    return done


def test_the_tutorial(disk):
    script = "".join(blocks("tutorial.md"))
    said = bash(f"trap 'echo \"exited $?: $BASH_COMMAND\"' ERR\n{script}", disk).stdout
    print(said)
    failed = [(command, status) for status, command in re.findall(r"(?m)^exited (\d+): (.*)", said)]
    if "The results disagree" in said:  # Two honest 90% intervals sometimes miss each other.
        assert failed.pop()[0].startswith("seatrial reproduce")
    assert failed == re.findall(r"(?m)^(.*?) +# exits (\d)", script)
    assert re.findall(r"(?m)^([A-Z]+) \(emulated accelerator\): tutorial", said) == [
        *["PASS"] * 3,
        "FAIL",
        *["PASS"] * 3,
    ]
    sized = re.search(r"```\n(Model .*?)```", (DOCS / "tutorial.md").read_text(), re.S)[1]
    for text in [*sized.splitlines(), 'undoing arm "disk"', "verdict.json has been changed"]:
        assert text in said
    assert len(set(re.findall(r"Added the signature of (\w{64})", said))) == 2


@pytest.mark.parametrize(("change", "status"), [(10, 0), (90, 1)])
def test_the_ci_page(disk, change, status):
    job, comparison = blocks("ci.md")
    (disk / "ci-regression.yaml").write_text(f"""
name: ci
arms: {{main: {{}}, change: {{apply: touch changed, revert: rm changed}}}}
gates:
  - name: No regression
    kind: compare
    probes:
      own:
        kind: command
        command: >-
          test -e changed && echo '{{"wait": {change}}}' || echo '{{"wait": 20}}'
        metrics: {{wait: {{unit: s, better: lower}}}}
    require: [own.wait worsens <= 5%]
""")
    (disk / "runs.csv").write_text(
        "arm,ttft.p50\n" + "".join(f"main,2{it}\nchange,{change + it}\n" for it in range(4))
    )
    for script in (job, comparison):
        done = bash(f"set -e\n{script}", disk)
        assert done.returncode == status, done.stdout
        assert bool(ElementTree.parse(disk / "junit.xml").findall(".//failure")) == bool(status)
        for name in ("junit.xml", "summary.md"):
            (disk / name).unlink()
