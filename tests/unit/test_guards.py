"""Guards that a whole trial would be slow to reach, on made-up records."""

from itertools import product

import pytest
from msgspec.structs import replace
from support import fleet, plans

from seatrial.errors import BadInput
from seatrial.evidence import requests, signature
from seatrial.evidence.keys import own
from seatrial.evidence.records import Fault, Finished, Gauged, Soaked, Turn
from seatrial.evidence.rundir import REPORT, VERDICT, RunDirectory, load
from seatrial.judge.series import Series
from seatrial.judge.trial import judge
from seatrial.measure import gauges
from seatrial.plan import reader
from seatrial.plan.targets import sources
from seatrial.report import html
from seatrial.trial import compare, preflight, resume, verify
from seatrial.trial.station import stations

TURN = Turn("G3", "disk", 0, "disk")


def one_machine(*gates, **more):
    content = plans.plan(*gates, **more)
    content["workloads"]["chat"] |= {"concurrency": 1}
    return content


def made(content, *runs, more=()):
    found = fleet.evidence(
        content,
        ["n"],
        *(run for run, _ in runs),
        *more,
        tables={run.number: it for run, it in runs},
    )
    found.environment.nodes = []
    return found


def written(path, evidence):
    directory = RunDirectory(path, evidence.plan)
    directory.begin(evidence.environment)
    for record in evidence.journal:
        table = evidence.requests.get(getattr(record, "number", None))
        directory.record(record) if table is None else directory.record_run(record, table)
    return directory


@pytest.mark.parametrize(
    ("tally", "holds"), [([200, 1], True), ([0, 0], False), ([50, 1], False), (None, False)]
)
def test_a_background_that_got_no_answers_was_no_background(tally, holds):
    content = one_machine(plans.compare("ttft.p50 <= 1 s", workloads=["chat"]))
    content["workloads"] |= {"noise": content["workloads"]["chat"].copy()}
    content["workloads"]["chat"]["background"] = "noise"
    evidence = made(content, fleet.chat(TURN, 0, 1, background=tally))
    checks = Series(evidence, evidence.plan, "G3", "disk").checks()
    assert [it.holds for it in checks if it.name == "The background ran"] == [holds]


def test_a_failed_fill_is_an_error_though_its_wake_succeeded():
    run, table = fleet.chat(TURN, 0, 2, each=1)
    wake = replace(run, workload="restore")
    lost = requests.table([requests.Request(0, 0, error="cut")])
    evidence = made(plans.plan(), (replace(wake, phase="fill", number=1), lost), (wake, table))
    source = sources(evidence.plan, evidence.plan.gates[0])[0]
    [found] = Series(evidence, evidence.plan, "G3", "disk").loads(source, "disk")
    assert (found.totals["ok"], found.totals["failed"]) == (2, 1)


def test_a_rejected_arm_gets_no_second_chance_by_a_resume(tmp_path):
    content = one_machine(
        plans.compare("ttft.p50 improves >= 25%", workloads=["chat"], on_failure="continue")
    )
    content["arms"]["third"] = {}
    rounds = enumerate(product(range(3), ["recompute", "disk"]))
    evidence = made(
        content, *(fleet.chat(Turn("G3", arm, pair, "disk"), n, 1) for n, (pair, arm) in rounds)
    )
    with pytest.raises(BadInput, match="has its verdict"):
        resume.reopen(written(tmp_path, evidence), evidence.plan, evidence.environment)


def test_a_resume_needs_the_same_nodes(tmp_path):
    evidence = fleet.evidence(fleet.plan(2, plans.inspect()), ["a", "b"])
    with pytest.raises(BadInput, match="the same nodes"):
        resume.reopen(
            written(tmp_path, evidence),
            evidence.plan,
            replace(evidence.environment, nodes=["a", "c"]),
        )


def probed_on_two_nodes():
    gate = plans.compare(
        "read_bandwidth worsens <= 5%", workloads=[], pairs=2, probes={"pool": fleet.PROBES["pool"]}
    )
    turns = (
        Turn("G3", arm, pair, "disk") for pair, arm in product(range(2), ["recompute", "disk"])
    )
    return fleet.evidence(
        fleet.plan(2, gate),
        ["a", "b"],
        *(it for turn in turns for it in fleet.storage(["a", "b"], turn=turn)),
    )


def crashed():
    return made(
        one_machine(plans.compare("ttft.p50 <= 1 s", workloads=["chat"])),
        more=[Fault(TURN, "engine exit", "It died.")],
    )


@pytest.mark.parametrize(
    ("trial", "cause"), [(crashed, "failed on a fault"), (probed_on_two_nodes, "node by node")]
)
def test_a_trial_is_not_compared_again_on_figures_that_leave_something_out(tmp_path, trial, cause):
    directory = written(tmp_path, trial())
    directory.record(Finished("G3"))
    directory.write_json(VERDICT, verdict := judge(evidence := load(tmp_path)))
    directory.write(
        REPORT, html.render(verify.sealed(evidence, verdict, "", []), with_charts=False).encode()
    )
    signature.seal(tmp_path, own(), verify.predicate(verdict))
    with pytest.raises(BadInput, match=cause):
        list(compare._of_trial(tmp_path, True))


def test_a_temperature_limit_that_nothing_could_trip_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(gauges, "read", lambda _: {})
    source = reader.read(
        plans.write(tmp_path, plans.plan(limits=["accelerators.temperature <= 90 C"]))
    )
    with (
        stations(source.plan, tmp_path) as nodes,
        pytest.raises(BadInput, match="could never trip"),
    ):
        preflight.check(source, nodes)


@pytest.mark.parametrize("counted", [True, False])
def test_a_soak_says_if_the_cards_count_no_ecc_errors(counted):
    turn = Turn("G4", "recompute")
    gauged = Gauged(turn, {"accelerators.ecc_uncorrected": 0} if counted else {})
    evidence = made(
        one_machine(plans.soak("faults == 0")),
        fleet.chat(turn, 0, 1),
        more=[gauged, Soaked(turn, 2, True)],
    )
    assert any("no ECC count" in it for it in judge(evidence).gates[0].caveats) != counted
