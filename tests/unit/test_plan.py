import json
import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import plans
from support.evidence import target

from seatrial.errors import BadInput
from seatrial.plan import reader
from seatrial.plan.schema import Plan
from seatrial.plan.targets import targets
from seatrial.trial.demo import PLANS

PLAN = """\
name: array-acceptance
model: some/model
engine:
  url: http://127.0.0.1:8000
  start: ./serve.sh
arms:
  local:
    env: {TIERS: /srv/kv=2TB, FLAG: no, WIDTH: 010}
    storage: [/srv/kv]
  array:
    apply: mount /mnt/array
    revert: umount /mnt/array
    env: {TIERS: /mnt/array/kv=14TB}
    storage: [{path: /mnt/array/kv, transport: rdma, device_cache: 256GB}]
  tuned:
workloads:
  restore: {kind: restore, conversations: 34, concurrency: [8, 16], input_tokens: 300, output_tokens: 4}
gates:
  - name: G2
    kind: probe
    probes:
      array: {kind: storage, path: /mnt/array, arm: array}
    require:
      - array.read_bandwidth >= 90% of 11 GB/s
  - name: G3
    kind: compare
    workloads: [restore]
    pairs: 6
    require:
      - restore.c16.ttft.p50 improves >= 25%
      - restore.throughput improves >= 29%
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, encoding="utf-8"):
        Path("plan.yaml").write_bytes(text.encode(encoding))
        return reader.read(Path("plan.yaml")).plan

    return read


def test_arms_inherit_env_and_storage_and_values_stay_as_typed(read):
    plan = read(PLAN)
    assert plan.env("tuned") == {"TIERS": "/mnt/array/kv=14TB", "FLAG": "no", "WIDTH": "010"}
    assert [(it.path, it.device_cache) for it in plan.storage("tuned")] == [
        ("/mnt/array/kv", 256e9)
    ]


def test_a_criterion_without_a_level_holds_at_every_level(read):
    plan = read(PLAN)
    named = [
        [it.name for it in targets(plan, plan.gates[1], text)] for text in plan.gates[1].require
    ]
    assert named == [["restore.c16.ttft.p50"], ["restore.c8.throughput", "restore.c16.throughput"]]


def test_a_share_of_a_quantity(read):
    plan = read(PLAN)
    [found] = targets(plan, plan.gates[0], plan.gates[0].require[0])
    assert found.limit.amount == pytest.approx(9.9e9)


def test_the_copy_in_the_evidence_is_the_same_plan(read):
    assert Plan.model_validate_json(read(PLAN).model_dump_json()) == read(PLAN)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(read, encoding):
    assert read(PLAN.replace("\n", "\r\n"), encoding) == read(PLAN)


def test_extra_body_fields_keep_their_types(read):
    body = "{k: 5, s: '5', x: null, on: True, p: 1e-3, bias: {7: -010}, t: [1:30, 2024-13-45, =]}"
    plan = read(PLAN.replace("output_tokens: 4", f"output_tokens: 4, body: {body}"))
    assert json.dumps(plan.workloads["restore"].body) == (
        '{"k": 5, "s": "5", "x": null, "on": true, "p": 0.001, "bias": {"7": -10}, '
        '"t": ["1:30", "2024-13-45", "="]}'
    )


def test_an_unknown_role_of_a_column(tmp_path):
    trace = {"kind": "trace", "file": "t.csv", "columns": {"inptu": "isl"}}
    with pytest.raises(BadInput, match=r'"inptu" is no role of a column\. Did you mean "input"'):
        reader.read(plans.write(tmp_path, plans.plan(workloads={"chat": trace})))


@pytest.mark.parametrize(
    ("gate", "chat", "message"),
    [
        (plans.soak("tpot.p50 <= 1 s"), {"output_tokens": 1}, "two tokens or more"),
        (plans.soak("itl.p50 <= 1 s"), {"stream": False}, "streamed answers"),
        (plans.soak("faults == 0"), {"concurrency": 64}, "cannot reach a concurrency of 64"),
        (plans.soak("faults == 0"), {"stream": False, "slo": {"tpot": "1s"}}, "not streamed"),
        (plans.soak("faults == 0"), {"rate": 5}, "only one of"),
        (plans.soak("faults == 0"), {"burst": 5}, 'shape a "rate"'),
        (plans.soak("faults == 0"), {"mix": [{"weight": 2}]}, "belongs in each of its parts"),
        (plans.soak("faults == 0"), {"input_tokens": "9-1"}, "is not a length"),
        (plans.soak("recovery.time <= 1 s"), {}, 'needs "disruptions"'),
        (
            plans.soak("faults == 0", disruptions={"a": {"every": "9s", "apply": "true"}}),
            {},
            "would end before",
        ),
        (plans.soak("faults == 0", disruptions={"a": {"every": "0.1s"}}), {}, "give either"),
        (
            plans.soak("memory.leak <= 0", disruptions={"a": {"every": "0.1s", "restart": True}}),
            {},
            "hide a leak",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_soak_that_could_not_be_judged_is_refused(tmp_path, gate, chat, message):
    content = plans.plan(gate)
    content["workloads"]["chat"] |= chat
    with pytest.raises(BadInput, match=message):
        reader.read(plans.write(tmp_path, content))


def test_only_the_first_comparison_may_drop_an_arm(tmp_path):
    content = plans.plan(plans.compare(), plans.compare(name="again", on_failure="continue"))
    with pytest.raises(BadInput, match="may rest on an arm"):
        reader.read(plans.write(tmp_path, content))


def test_a_plan_pins_its_trace(tmp_path):
    (tmp_path / "t.csv").write_text("isl,osl\n30000,1\n")
    content = plans.plan(
        plans.soak("faults == 0"), workloads={"chat": {"kind": "trace", "file": "t.csv"}}
    )
    content["workloads"]["chat"]["sha256"] = (
        reader.read(plans.write(tmp_path, content)).plan.workloads["chat"].sha256
    )
    (tmp_path / "t.csv").write_text("isl,osl\n20,1\n")
    with pytest.raises(BadInput, match="is not the trace"):
        reader.read(plans.write(tmp_path, content))


def test_the_plan_in_the_manual(read):
    manual = (Path(__file__).parents[2] / "docs/plan.md").read_text(encoding="utf-8")
    assert len(read(manual.split("```")[1].removeprefix("yaml")).gates) == 4


def test_anchors_and_merges(read):
    text = PLAN.replace("  restore: {", "  restore: &base {")
    plan = read(text.replace("gates:", "  long: {<<: *base, input_tokens: 9000}\ngates:"))
    assert (plan.workloads["long"].input_tokens, plan.workloads["long"].conversations) == (9000, 34)


@pytest.mark.parametrize("path", sorted(PLANS.glob("*.yaml")), ids=lambda path: path.name)
def test_shipped_plans_have_all_four_gates(path):
    kinds = [gate.kind for gate in reader.read(path).plan.gates]
    assert kinds == ["inspect", "probe", "compare", "soak"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "c16.ttft",
            "tfft",
            '30: unknown metric "restore.tfft.p50". Did you mean "restore.ttft.p50"?',
        ),
        ("c16", "c17", '30: unknown metric "restore.c17.ttft.p50". Did you mean "restore.c16.'),
        ("pairs:", "pair:", '28: unknown key "pair". Did you mean "pairs"?'),
        ("conversations", "convos", '17: unknown key "convos".'),
        ("transport", "trasport", '14: unknown key "trasport". Did you mean "transport"?'),
        ("  start:", "  strat:", '5: unknown key "strat". Did you mean "start"?'),
        ("kind: compare", "kind: compar", '26: unknown kind "compar". Did you mean "compare"?'),
        ("    kind: compare\n", "", '25: "kind" is missing.'),
        ("[restore]", "[restor]", '27: unknown workload "restor". Did you mean "restore"?'),
        ("[restore]", "[restore, restore]", '27: "restore" is listed twice'),
        ("[restore]", "[]", '25: a comparison needs "workloads" or "probes"'),
        ("arm: array", "arm: aray", '22: unknown arm "aray". Did you mean "array"?'),
        ("pairs: 6", "pairs: six", '28: "pairs" should be a valid integer'),
        ("pairs: 6", "pairs: 0", '28: "pairs" should be greater than 0'),
        ("pairs: 6", "pairs:", '28: "pairs" has no value'),
        ("pairs: 6", "pairs: 6\n    pairs: 2", '29: "pairs" appears twice'),
        ("    revert: umount /mnt/array\n", "", '10: "apply" and "revert" go together'),
        ("  start: ./serve.sh\n", "", '7: "env" cannot reach a server that is already up'),
        ("model: some/model\n", "", '24: this gate sends requests, so the plan needs "model"'),
        ("256GB", "256", '14: "256" is not a size'),
        ("11 GB/s", "11 GB", '24: "11 GB" is not a bandwidth'),
        (">= 90% of 11 GB/s", "improves >= 5%", '24: "improves" needs a gate of kind compare'),
        ("[8, 16]", "[8, 64]", "17: 64 of 34 conversations cannot wake"),
        ("[8, 16]", "[8, 8]", "17: a level is listed twice"),
        ("input_tokens: 300", "input_tokens: 3", "17: a prompt needs at least 16 tokens"),
        (", arm: array", "", '22: /mnt/array may not be mounted until "array" is'),
        ("output_tokens: 4", "output_tokens: 4, background: x", '17: unknown workload "x"'),
        ("output_tokens: 4", "output_tokens: 4, wake_on: 'http://h:1'", "17: http://h:1 is not in"),
        ("output_tokens: 4", "output_tokens: 4, body: {n: 2}", '17: "n" is set by the workload'),
        ("throughput improves", "goodput improves", '31: "goodput" needs an "slo"'),
        ("pairs: 6", "require_for: {local: [error_rate == 0]}", '28: unknown arm on trial "local"'),
        ("arms:", "limits: [error_rate >= 1%]\narms:", "6: a live limit is a ceiling"),
        ("pairs: 6", "pairs:\u00a06", "28: there is a non-breaking space"),
        ("name: G3", "name: G2", '25: another gate is already named "G2"'),
        ("  tuned:", "  tun.ed:", '15: the name "tun.ed" may have only'),
        ("http://127", "127", '4: "127.0.0.1:8000" is not an HTTP address'),
        ("http://127", "http://me:pw@127", "4: the URL must not carry a login"),
        ("256GB", r'"\ud800"', r"14: a \u escape here is half"),
        ("256GB", r'"\Uffffffff"', r" a \U escape names no character"),
        ("some/model", "~models/a", '2: "~models" is no user\'s home. Did you mean "~/models/a"?'),
        ("  start", "\tstart", "5: while scanning"),
        ("./serve.sh", "!!python/name:os.system x: y", "5: "),
        ("mount /mnt/array\n    rev", "! mountpoint /mnt\n    rev", '11: YAML reads a leading "!"'),
        ("  tuned:", "  tuned: &loop {env: *loop}", "15: a plan may nest"),
    ],
)
def test_a_fault_is_named_with_its_line(read, old, new, message):
    assert old in PLAN
    with pytest.raises(BadInput, match=re.escape(f"plan.yaml:{message}")):
        read(PLAN.replace(old, new, 1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a plan is a YAML mapping"),
        ("a: " + "[" * 5000, "nest"),
        ("#" * (2 << 20), "at most 1 MiB"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "values",
        ),
    ],
    ids=["empty", "deep", "large", "alias bomb"],
)
def test_limits(read, text, message):
    with pytest.raises(BadInput, match=message):
        read(text)


def test_another_encoding_is_refused(read):
    with pytest.raises(BadInput, match="UTF-8"):
        read(PLAN.replace("array-acceptance", "阵列验收"), "gbk")


@pytest.mark.parametrize(
    ("text", "amount", "relative"),
    [
        ("chat.ttft.p50 improves >= 25%", 0.25, True),
        ("chat.ttft.p50 improves >= 5x", 0.8, True),
        ("chat.throughput improves ≥ 2×", 1.0, True),
        ("Chat.TTFT.p99.9 Worsens<=50ms", 0.05, False),
        ("chat.error_rate worsens <= 1%", 0.01, False),
        ("chat.throughput drifts <= 5%", 0.05, True),
    ],
)
def test_limits_of_criteria(text, amount, relative):
    limit = target(text).limit
    assert (limit.amount, limit.relative) == (pytest.approx(amount), relative)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("chat.ttft.p50 improves <= 25%", "no useful limit"),
        ("chat.ttft.p50 improves >= 25", "is not a time"),
        ("chat.throughput improves >= 25", 'write "25%"'),
        ("chat.ttft.p50 improves >= 100%", "cannot fall"),
        ("chat.ttft.p50 improves >= 0.5x", "not a gain"),
        ("chat.ttft.p50 improve >= 25%", 'Did you mean "improves"'),
        ("chat.ttft.p50 == 1 s", "never equals"),
        ("chat.ttft.p50 drifts <= 1 s", "drift is a share"),
        ("chat.error_rate <= 1", "ambiguous"),
        ("__import__('os').system('true')", "cannot read"),
        ("chat.ttft.p50 improves >= 1e30x", "not a gain"),
        ("chat.throughput >= 10³", "is not a rate"),
        ("x" * 400, "at most 300"),
    ],
)
def test_criteria_that_would_mislead_are_refused(text, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        target(text)


PIECES = ["chat.ttft.p50", "error_rate", "throughput", "improves", "worsens", ">=", "<=", "=="]


@given(st.lists(st.sampled_from([*PIECES, "5", "%", "x", "of", "s", "0", "."]), max_size=6))
def test_any_criterion_is_read_or_refused(pieces):
    with suppress(BadInput):
        assert target(" ".join(pieces)).limit.amount >= 0
