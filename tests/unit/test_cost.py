"""Each expected figure is worked out here, in numbers, and owes nothing to the code."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import plans
from support.trials import Trial, evenly

from seatrial.errors import BadInput
from seatrial.evidence.host import Accelerator
from seatrial.evidence.telemetry import Sample
from seatrial.judge import telemetry
from seatrial.plan import reader
from seatrial.trial import metering

approx = pytest.approx
METER = {"power": {"command": "pdu", "covers": "the rack"}}
OWNED = {
    "currency": "CNY",
    "electricity": 0.8,
    "pue": 1.25,
    "arms": {
        "recompute": {"price": 700_800, "years": 4, "count": 2},
        "disk": {"price": 219_000, "years": 5},
    },
    "card": {"price": 105_120, "years": 4, "power": "500 W"},
    "cards": 16,
}
ENERGY = "energy.per_request <= 1 kWh"


def meter(watts, source="meter", node=""):
    signal = {"meter": "meter", "ipmi": "server", "redfish": "server"}.get(source, "accelerators")
    return source, node, f"{signal}.power", watts


def compared(*require, before=(), after=None, seconds=100, rows=None, **top):
    """In 100 s, the baseline serves 200 requests with a TTFT of 0.9 s, and the disk 300 at 0.4 s."""
    gate = plans.compare(*require or ["error_rate == 0"], pairs=2, workloads=["chat"])
    trial = Trial(gate, **top)
    for pair in range(2):
        trial.run("recompute", evenly(200, seconds, 0.9), seconds, before, pair)
        served = rows or evenly(300, seconds, 0.4)
        trial.run("disk", served, seconds, before if after is None else after, pair)
    return trial


def test_owned_hardware_with_measured_energy():
    found = compared(
        "chat.cost.per_million_tokens improves >= 20%",
        before=[meter(8000)],
        after=[meter(9000)],
        cost=OWNED,
        telemetry=METER,
    ).judge()
    # Two servers: 1,401,600 over 35,040 h is 40 an hour, and 8 kW x 1.25 x 0.8 is 8.
    # The array: 219,000 over 43,800 h is 5 more, and 9 kW costs 9.
    # In an hour the baseline serves 7,200 requests, and the array 10,800, of 100 tokens each.
    expected = {
        "recompute.chat.cost.per_hour": 48,
        "disk.chat.cost.per_hour": 54,
        "recompute.chat.cost.per_million_requests": 48 / 7200 * 1e6,
        "disk.chat.cost.per_million_requests": 5000,
        "disk.chat.cost.per_million_tokens": 50,
        "recompute.chat.energy.per_request": 4000,
        "disk.chat.energy.per_request": 3000,
        "disk.chat.energy.per_token": 30,
        # 6 an hour more saves 500 ms.
        "disk.chat.ttft.saved": 0.5,
        "disk.chat.cost.per_ms_saved": 0.012,
        # Half as much again is 8 more cards, each 105,120 / 35,040 = 3 an hour and 0.5 of power.
        "disk.chat.cards.equivalent": 8,
        "disk.chat.cards.price": 840_960,
        "disk.chat.cards.per_hour": 28,
        # Each hour avoids 28 and burns 1 more of electricity: 219,000 / 27 = 8,111 h.
        "disk.chat.payback": 219_000 / 27 * 3600,
    }
    assert {name: found.metrics[name] for name in expected} == approx(expected)
    assert (found.verdict, found.gates[0].results[0].change.value) == ("pass", approx(-0.25))
    assert found.cost.gains[0].summary == (
        'Arm "disk" adds 6 CNY an hour. If all traffic is like this, the same throughput from 8 '
        "more cards would add 28 CNY, so it pays back in 338 days."
    )
    assert "Power is by a meter that covers: the rack." in found.gates[0].caveats


def test_cloud_rates_need_no_meter_and_a_commitment_is_paid_while_idle():
    arms = {
        "recompute": [{"committed": 30, "price": 87_600, "years": 1}, {"on_demand": 50}],
        "disk": {"on_demand": 2, "count": 3},
    }
    cost = {"currency": "USD", "utilisation": "50%", "arms": arms}
    cost |= {"card": {"on_demand": 1}, "cards": 8}
    found = compared("cost.per_hour <= 135", cost=cost).judge()
    # (30 + 10) / 0.5 + 50 = 130, and 6 more. Four cards would cost 4.
    hourly = [found.metrics[f"{arm}.chat.cost.per_hour"] for arm in arms]
    assert (hourly, found.verdict, found.cost.gains) == (approx([130, 136]), "fail", [])
    assert "does not pay back" in compared(cost=cost).judge().cost.gains[0].summary


def test_only_what_met_the_slo_is_paid_for():
    cost = {"currency": "EUR", "arms": {"recompute": {"on_demand": 36}, "disk": []}}
    rows = evenly(50, 100, 0.4) + evenly(149, 100, 2) + evenly(1, 100, 0.1, error="cut")
    found = compared("error_rate <= 1%", rows=rows, cost=cost, chat={"slo": {"ttft": 1}}).judge()
    # 100 s cost 1, and 50 requests met the SLO.
    assert found.metrics["disk.chat.cost.per_million_requests"] == approx(20_000)
    assert found.metrics["disk.chat.cost.per_million_tokens"] == approx(200)
    none = compared("cost.per_million_tokens <= 1e9", cost=cost, chat={"slo": {"ttft": 0.1}})
    [result] = none.judge().gates[0].results
    assert (result.verdict, result.detail) == ("fail", "No request succeeded within the SLO.")


def test_what_no_meter_sees_is_added_and_said():
    arms = OWNED["arms"] | {"disk": {"price": 219_000, "years": 5, "power": "1 kW"}}
    found = compared(
        ENERGY,
        before=[meter(8000, "ipmi")],
        cost=OWNED | {"arms": arms},
        telemetry={"power": {"ipmi": True}},
    ).judge()
    assert found.metrics["disk.chat.cost.per_hour"] == approx(54)
    assert found.metrics["disk.chat.energy.per_request"] == approx(3000)
    assert "1,000 W that the plan declares" in " ".join(found.gates[0].caveats)


@pytest.mark.parametrize(
    "missing",
    [
        {"arms": {"recompute": OWNED["arms"]["recompute"]}},
        {"arms": {"disk": OWNED["arms"]["disk"]}},
        {"electricity": None},
    ],
)
def test_a_missing_price_is_unknown(missing):
    found = compared(before=[meter(8000)], cost=OWNED | missing, telemetry=METER).judge()
    assert not {"disk.chat.cost.per_hour", "disk.chat.payback"} & found.metrics.keys()
    assert found.cost.rows[1].figures[0].shown == "unknown"
    assert "is unknown" in " ".join(found.cost.notes)


BOTH = {"power": METER["power"] | {"ipmi": True}}
REDFISH = {"power": {"redfish": "https://127.0.0.1/redfish/v1/Chassis/1/Power"}}


def at(*hosts):
    return {"url": [f"http://{host}:8000" for host in hosts]}


@pytest.mark.parametrize(
    "how",
    [
        {"before": []},
        {"before": [meter(0)]},
        {"before": [meter(500, "nvml")]},
        {"before": [meter(lambda at: None if 20 < at < 40 else 500)]},
        {"before": [meter(500)], "seconds": 10},
        {
            "before": [meter(900), meter(500, "ipmi")],
            "after": [meter(500, "ipmi")],
            "telemetry": BOTH,
        },
        {
            "before": [meter(500, "ipmi", "a"), meter(500, "ipmi")],
            "nodes": ["a", "b"],
            "telemetry": {"power": {"ipmi": True}},
        },
        {"before": [meter(8.2), meter(3000, "nvml")]},
        {"before": [meter(200, "ipmi")], "telemetry": {"power": {"ipmi": True}}, "engine": at("a")},
        {"before": [meter(500, "redfish")], "telemetry": REDFISH, "engine": at("a", "b")},
    ],
    ids=["none", "zero", "cards", "gap", "short", "narrower", "node", "kW", "client", "chassis"],
)
@pytest.mark.parametrize("criterion", [ENERGY, "cost.per_hour <= 1000"])
def test_unknown_power_never_passes(criterion, how):
    assert (
        compared(criterion, cost=OWNED, **{"telemetry": METER} | how).judge().verdict == "invalid"
    )


@pytest.mark.parametrize(
    ("read", "top", "watts"),
    [
        ([meter(900), meter(600, "ipmi"), meter(300, "nvml")], {"telemetry": BOTH}, 900),
        ([meter(lambda at: 900 if at <= 100 else 1)], {"telemetry": METER}, 900),
        ([meter(lambda at: None if at == 52 else 900)], {"telemetry": METER}, 900),
        (
            [meter(600, "ipmi", "a"), meter(300, "ipmi", "b"), meter(600, "ipmi")],
            {"nodes": ["a", "b"], "telemetry": {"power": {"ipmi": True}}},
            900,
        ),
        (
            [meter(100), meter(600, "ipmi", "a"), meter(300, "ipmi", "b")],
            {"nodes": ["a", "b"], "telemetry": BOTH},
            900,
        ),
        (
            [meter(900, "redfish"), meter(50, "nvml")],
            {"telemetry": REDFISH, "engine": at("a")},
            900,
        ),
    ],
    ids=["overlap", "idle after", "short gap", "nodes", "a narrow meter", "one server"],
)
def test_each_watt_of_the_run_counts_once(read, top, watts):
    found = compared(ENERGY, before=read, **top).judge()
    assert (found.verdict, found.metrics["chat.power.mean"]) == ("pass", approx(watts))


@pytest.mark.parametrize(
    ("read", "joules"),
    [
        ([meter({"0": 400, "1": 500}, "nvml"), meter(900, "prometheus.dcgm")], approx(300)),
        ([meter(lambda at: {"0": 400} | ({"1": 500} if at < 50 else {}), "nvml")], None),
        ([meter(900, "prometheus.a"), meter(900, "prometheus.b")], None),
    ],
    ids=["overlap", "a silent card", "two exporters"],
)
def test_the_cards_energy_has_a_name_of_its_own(read, joules):
    found = compared(before=read).judge().metrics
    assert found.get("chat.accelerators.energy.per_request") == joules
    assert "chat.energy.per_request" not in found


@pytest.mark.parametrize(("source", "hosts"), [("nvml", "a"), ("prometheus.dcgm", "ab")])
def test_cards_that_are_not_all_of_the_engines_give_no_energy(source, hosts):
    found = compared(before=[meter(900, source)], engine=at(*hosts)).judge().metrics
    assert "chat.accelerators.energy.per_request" not in found


def test_a_meter_that_reads_less_than_the_cards_is_named():
    found = compared(ENERGY, before=[meter(8.2), meter(3000, "nvml")], telemetry=METER).judge()
    assert "the cards alone drew more" in " ".join(found.gates[0].caveats)


@pytest.mark.parametrize(("engine", "cards"), [({}, approx(2)), (at("a"), None)])
def test_the_inventory_gives_the_cards_only_where_the_engine_runs(engine, cards):
    trial = compared(cost=OWNED | {"cards": None, "electricity": 0}, engine=engine)
    trial.environment.host.accelerators = [Accelerator("X300", 10**9, "1", "Acme")] * 4
    found = trial.judge()
    assert found.metrics.get("disk.chat.cards.equivalent") == cards
    assert ("all 4 cards" in " ".join(found.cost.notes)) == (not engine)


@given(st.lists(st.none() | st.floats(1, 1e4), min_size=22, max_size=22))
def test_what_is_read_after_a_run_cannot_change_its_value(watts):
    trial = compared(
        ENERGY, before=[meter(lambda at: watts[at // 5])], rows=evenly(4, 100, 1), telemetry=METER
    )
    at_the_end = trial.judge().gates
    trial.samples = [it for it in trial.samples if it.at <= trial.journal[-1].ended]
    assert trial.judge().gates == at_the_end


def test_card_hours_from_faster_loads_and_saves():
    probes = {"load": {"kind": "weights", "path": "."}, "save": {"kind": "checkpoint", "path": "."}}
    gate = plans.compare("load.load_time improves >= 10%", pairs=2, workloads=[], probes=probes)
    trial = Trial(gate, cost=OWNED | {"loads_a_day": 10})
    for pair in range(2):
        for arm, seconds in {"recompute": 300, "disk": 120}.items():
            trial.probe(trial.turn(arm, pair), "load", load_time=seconds)
            trial.probe(trial.turn(arm, pair), "save", stall_time=seconds / 10)
    found = trial.judge()
    # 3 minutes, 10 times, on 16 cards is 8 card-hours, at 3.5 each. Nothing says how often it saves.
    names = ["load.card_hours.per_day", "load.card_hours.worth_per_day", "save.time_saved"]
    assert [found.metrics[f"disk.{name}"] for name in names] == approx([8, 28, 18])
    assert "disk.save.card_hours.per_day" not in found.metrics


def test_a_gain_within_the_noise_buys_no_cards():
    trial = Trial(plans.compare("error_rate == 0", pairs=2, workloads=["chat"]), cost=OWNED)
    for pair, count in enumerate([195, 240]):
        trial.run("recompute", evenly(200, 100, 0.9), 100, pair=pair)
        trial.run("disk", evenly(count, 100, 0.9), 100, pair=pair)
    assert trial.judge().metrics["disk.chat.cards.equivalent"] == 0


def test_a_summary_joins_nodes_by_each_signals_rule():
    values = {"a": (100, 0.2, 60), "b": (300, 0.6, 80)}
    names = ["accelerators.power", "accelerators.use", "accelerators.temperature"]
    samples = [
        Sample(10, "nvml", 10, {n: {"0": it} for n, it in zip(names, each, strict=True)}, node=node)
        for node, each in values.items()
    ]
    found = telemetry.summarise(samples, nodes=["a", "b"])
    assert [found.figures["nvml", name].mean for name in names] == approx([400, 0.4, 80])
    assert list(found.energy().values()) == [4000]
    assert list(telemetry.summarise(samples, nodes=["a", "b", "c"]).energy().values()) == [None]


def test_one_chassis_is_refused_as_a_clusters_meter():
    trial = Trial(plans.soak(ENERGY), nodes=["a", "b"], telemetry=REDFISH)
    with pytest.raises(BadInput, match="needs the power of every server"):
        metering.require(trial)


def priced(**item):
    return {"cost": OWNED | {"arms": {"recompute": item, "disk": []}}}


@pytest.mark.parametrize(
    ("criterion", "top", "message"),
    [
        ("cost.per_hour <= 9", {}, 'needs the prices of arm "recompute"'),
        ("cost.per_hour <= 9", {"cost": OWNED}, "needs the whole platform's power"),
        ("cost.per_hour <= 9", {"cost": OWNED | {"electricity": None}}, "the price of a kWh"),
        ("cost.per_hour <= 9 USD", priced(on_demand=1), "in the plan's currency"),
        (ENERGY, {}, "needs the whole platform's power"),
        (None, {"cost": OWNED | {"currency": None}}, 'need a "currency"'),
        (None, {"cost": OWNED | {"arms": {"dsik": []}}}, 'Did you mean "disk"'),
        (None, {"cost": OWNED | {"arms": {"recompute": []}}}, "the baseline is not free"),
        (None, {"cost": OWNED | {"card": {"price": 1, "years": 1}}}, 'needs its "power"'),
        (None, {"cost": OWNED | {"card": {"on_demand": 1, "count": 8}}}, "prices one card"),
        (None, priced(name="server"), 'give a "price"'),
        (None, priced(price=5), "go together"),
        (None, priced(price="1,200", years=1), "no comma or sign"),
        (None, priced(on_demand="$3"), "no comma or sign"),
        (None, priced(on_demand=1, committed=1), "list two items"),
        (None, priced(on_demand=1, power="1 kW"), "includes the electricity"),
        (None, {"advice": {"low_hit_rate": "95%"}}, "cannot be above"),
    ],
)
def test_a_plan_that_could_give_no_cost_is_refused(tmp_path, criterion, top, message):
    gate = plans.compare(criterion or "error_rate == 0", workloads=["chat"])
    with pytest.raises(BadInput, match=rf"plan.yaml:\d+: .*{message}"):
        reader.read(plans.write(tmp_path, plans.plan(gate, **top)))
