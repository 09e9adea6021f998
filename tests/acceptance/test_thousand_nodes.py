import resource
from itertools import product

from support import fleet, plans
from support.cli import with_peak_memory

from seatrial.evidence import telemetry
from seatrial.evidence.records import Finished, Gauged, Soaked, Step, Turn
from seatrial.evidence.rundir import REPORT, RunDirectory

COUNT, HOURS = 1000, 72


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def test_a_thousand_nodes_are_judged_and_reported_in_a_minute(disk):
    nodes = fleet.names(COUNT)
    content = fleet.plan(
        COUNT,
        plans.inspect("accelerators.count == 8", "total.accelerators.count == 8000"),
        fleet.probe("total.read_bandwidth >= 9 GB/s", "fairness >= 50%", "bandwidth >= 20 GB/s"),
        plans.compare("ttft.p50 improves >= 25%", workloads=["chat"], pairs=6),
        plans.soak("ttft.p99 <= 2 s", "throughput drifts <= 5%", duration=f"{HOURS}h"),
    )
    made = fleet.evidence(content, nodes)
    directory = RunDirectory(disk / "run", made.plan)
    directory.begin(made.environment)
    inspections = fleet.inspections(nodes)
    for record in inspections[7::50]:
        record.host.drives[2].firmware = "A0"
    directory.record(*inspections, Finished("G1"))
    directory.record(
        *fleet.storage(nodes, lambda node, size: (7e9 if node == nodes[412] else 1e10) / size)
    )
    directory.record(
        *fleet.network(nodes, lambda node, _: 25e9 if node == nodes[777] else 50e9), Finished("G2")
    )
    for number, (pair, arm) in enumerate(product(range(6), ["recompute", "disk"])):
        directory.record(Step("apply", arm, "mount /pool", 0, nodes=nodes))
        ttft = 0.1 if arm == "disk" else 0.2
        directory._began -= 60
        directory.record_run(
            *fleet.chat(
                Turn("G3", arm, pair, "disk"), number, COUNT, lambda _, ttft=ttft: ttft, each=20
            )
        )
    directory.record(Finished("G3"))
    run, table = fleet.chat(
        Turn("G4", "disk"), 0, COUNT, lambda sender: 0.3 if sender == 99 else 0.1, each=20
    )
    for cycle in range(HOURS * 6):
        directory._began -= 600
        run.turn, run.number, run.seconds = Turn("G4", "disk", cycle), 100 + cycle, 600
        directory.record_run(run, table)
        directory.record(Gauged(run.turn, {"memory.used": 1e13}))
    directory.record(Soaked(run.turn, HOURS * 3600, kernel_log_read=True), Finished("G4"))
    (folder := disk / "run" / telemetry.FOLDER).mkdir()
    period = made.plan.telemetry.divided(COUNT)[1].interval
    values = {
        "accelerators.use": dict.fromkeys("01234567", 0.9),
        "accelerators.power": dict.fromkeys("01234567", 500.0),
        "disk.read_bandwidth": {"nvme0n1": 1e7},
    }
    for tick in range(1, int((HOURS * 3600 + 720) / period)):
        telemetry.append(
            folder,
            [telemetry.Sample(tick * period, "cards", period, values, node=node) for node in nodes],
        )

    began = cpu_seconds()
    said, peak = with_peak_memory("report", disk / "run")
    took, size = cpu_seconds() - began, (disk / "run" / REPORT).stat().st_size
    print(f"\n{said}\n{took:.0f} s of CPU, {peak / 1e9:.2f} GB, a report of {size / 1e6:.1f} MB")
    assert ("PASS" in said, took < 60, peak < 2e9, size < 5e6) == (True, True, True, True)
    assert len(said.splitlines()) < 100
    assert all(nodes[it] in said for it in (7, 99, 412, 777))
