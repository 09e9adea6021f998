"""kill -9 at random moments of a trial."""

import random
import time

from support.cli import journal, processes_in, running, seatrial, wait_for
from support.plans import compare, plan, soak

# Slow enough to be killed halfway, with the two halves undone in the other order.
ARM = {
    "check": "test -f second",
    "apply": "touch first; sleep 0.3; touch second",
    "revert": "rm -f second; sleep 0.3; rm -f first",
}


def test_fifty_kills_all_end_reverted_with_no_record_lost(new_disk_folder):
    chance, caught = random.Random(0), 0
    gates = compare("error_rate == 0", workloads=["chat"], pairs=1000), soak("error_rate == 0")
    for _ in range(50):
        folder = new_disk_folder()
        with running(folder, plan(*gates, candidate=ARM)) as process:
            wait_for(lambda folder=folder: journal(folder, "step"))
            time.sleep(chance.uniform(0, 4.5))
            written = (folder / "run/journal.jsonl").read_bytes()
            process.kill()
        caught += (folder / "first").exists()
        assert seatrial("recover").returncode == 0
        wait_for(lambda folder=folder: not processes_in(folder), 10)
        assert not (folder / "first").exists()
        assert not (folder / "second").exists()
        assert (folder / "run/journal.jsonl").read_bytes().startswith(written)
        # This reads the table of every run in the journal.
        assert seatrial("report", folder / "run", "--json").json["verdict"] == "invalid"
    print(f"\n{caught} of 50 kills left the change applied, and all were undone")
    assert caught >= 10
