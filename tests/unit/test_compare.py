import json

import pytest

from seatrial.errors import BadInput
from seatrial.trial.compare import compare

QUARTER = ["ttft.p50 improves >= 25%"]
CLEAN = "arm,ttft.p50\nold,1.0\nnew,0.5\nnew,0.52\nold,1.02\nold,0.99\nnew,0.49\n"


@pytest.fixture
def judge(tmp_path):
    def judge(text, require=QUARTER, arms=()):
        (tmp_path / "runs.csv").write_text(text, encoding="utf-8")
        return compare([str(tmp_path / "runs.csv")], require, list(arms))

    return judge


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "Results\n\nNotes;Arm;TTFT p50 (ms)\n;old;1000\n;Old;1020\n;old;990\n;;\nx;new;500\n;new;520\n;new;490",
        "arm\tttft_p50_s\tttft.p50 sd\nold\t1,0\t9\nold\t1020 ms\t9\nold\t0,99\t9\nnew\t0,5\t9\nnew\t0,52\t9\nnew\t0,49\t9",
    ],
    ids=["clean", "spreadsheet", "tabs"],
)
def test_one_table_however_it_is_saved(judge, text):
    found = judge(text)
    assert (found.verdict, found.labels) == ("pass", ["statistics only"])
    assert found.gates[0].results[0].baseline_runs == [1.0, 1.02, 0.99]
    assert found.gates[0].caveats[0].startswith("Not checked")


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("arm,ttft.p50\nold,100\nnew,1", "inconclusive"),
        (CLEAN + "new,0.5", "invalid"),
        (CLEAN.replace("0.52", ""), "invalid"),
        (
            "arm,ttft.p50,error_rate\n" + "old,1,20%\nnew,0.5,0\n" * 3,
            "invalid",
        ),
        ("arm,ttft.p50,error_rate\n" + "old,1,0\nnew,0.5,5%\n" * 3, "fail"),
        ("arm,ttft.p50 (秒),error_rate\uff08%\uff09\n" + "old,1,0\nnew,0.5,5\n" * 3, "fail"),
    ],
    ids=["one run an arm", "unpaired", "a blank", "baseline fails", "candidate fails", "Chinese"],
)
def test_what_does_not_pass(judge, text, verdict):
    assert judge(text).verdict == verdict


def test_arms_can_be_chosen_and_ordered(judge):
    assert judge(CLEAN, arms=["new", "old"]).verdict == "fail"


def test_a_third_arm_shows_the_total(judge):
    found = judge(CLEAN + "newer,0.25\nnewer,0.26\nnewer,0.25\n")
    assert found.gates[0].results[1].total.value == pytest.approx(-0.75, abs=0.01)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "new,fast", r'runs.csv:8: "fast" is not a number'),
        (CLEAN + ",0.5", "runs.csv:8: this row names no arm"),
        (CLEAN + "new,2 GB", "runs.csv:8: .* is not a time"),
        ("arm,ttft.p50\nold,1", "a comparison needs two"),
        (CLEAN + "#N/A,#DIV/0!", "runs.csv:8: "),
        ("run,arm,ttft.p50\n1,old,1\nMean,old,1", 'marked "mean" is not a run'),
        ("arm,ttft.p50,error_rate\nold,1,0\nold,1,0\nnew,1,40%\nnew,1,", "and some do not"),
        ("arm,ttft.p50,requests.failed\nold,1,0\nnew,1,400", 'Give "requests.ok"'),
        ("a,b\n1,2", 'a header with a column "arm"'),
        ('{"hello": 1}', "is not a result of"),
        ('{"aiperf_version": 1}', "not laid out as"),
        ('{"metrics": {"throughput": 1' + "0" * 400 + "}}", "not laid out as"),
        ('{"metrics": {}, "verdict": "invalid"}', "was invalid"),
    ],
    ids=lambda value: value[-18:],
)
def test_bad_files_are_named(judge, text, message):
    with pytest.raises(BadInput, match=message):
        judge(text)


def vllm(path, ttft, failed=0, **more):
    path.parent.mkdir(exist_ok=True)
    summary = {"num_prompts": 100, "completed": 100 - failed, "failed": failed, "duration": 9}
    summary |= {"output_throughput": 50, "request_throughput": 5}
    summary |= {"total_input_tokens": 9000, "total_output_tokens": 900} | more
    path.write_text(json.dumps(summary | {"median_ttft_ms": ttft, "p99_ttft_ms": ttft}))
    return str(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ttfts": [-0.5]}, "ttft cannot be -0.5 s"),
        ({"itls": [[0.25, -0.5]]}, "itl cannot be -0.5 s"),
        ({"ttfts": [1e300]}, "ttft cannot be 1e"),
        ({"duration": 0}, "cannot have lasted 0 s"),
        ({"output_lens": [10**30]}, "not laid out as"),
        ({"max_concurrency": 10**400}, "not laid out as"),
    ],
)
def test_impossible_records_are_refused(tmp_path, change, message):
    detail = {"ttfts": [1], "itls": [[1]], "input_lens": [5], "output_lens": [2], "errors": [""]}
    files = [vllm(tmp_path / "a", 1, **detail), vllm(tmp_path / "b", 1, **detail | change)]
    with pytest.raises(BadInput, match=message):
        compare(files, QUARTER, [])


def test_files_group_by_folder_and_failures_reach_the_tail(tmp_path):
    old = [vllm(tmp_path / f"old/{n}.json", 900 + n) for n in range(3)]
    new = [vllm(tmp_path / f"new/{n}.json", 300 + n, failed=2) for n in range(3)]
    require = [*QUARTER, "ttft.p99 improves >= 25%", "error_rate <= 5%"]
    results = compare(old + new, require, []).gates[0].results
    assert [result.verdict for result in results] == ["pass", "fail", "pass"]
    with pytest.raises(BadInput, match="given twice"):
        compare([f"a={old[0]}", f"a={old[0]}", f"b={new[0]}"], QUARTER, [])


def test_runs_at_other_levels_or_sizes_do_not_pair_up(tmp_path):
    def verdict(old, new):
        files = [vllm(tmp_path / f"old/{n}.json", 900 + n, **old(n)) for n in range(3)]
        return compare(
            files + [vllm(tmp_path / f"new/{n}.json", 9, **new(n)) for n in range(3)], QUARTER, []
        ).verdict

    def sweep(n):
        return {"max_concurrency": 2**n}

    assert verdict(sweep, sweep) == "inconclusive"
    assert verdict(lambda _: sweep(6), lambda _: sweep(0)) == "invalid"
    with pytest.raises(BadInput, match="unequal work"):
        verdict(sweep, lambda n: sweep(n) | {"total_input_tokens": 90})


@pytest.mark.parametrize(
    ("metric", "rows", "criterion", "verdict"),
    [
        ("ttft.max", ["1", "1", "3.5"], "ttft.max <= 2 s", "fail"),
        ("ttft.p99,requests.ok", ["1,5"] * 3, "ttft.p99 <= 2 s", "inconclusive"),
        ("ttft.p50,requests.ok", ["0,0"] * 3, "ttft.p50 <= 2 s", "invalid"),
    ],
)
def test_summaries_are_held_to_the_same_rules(judge, metric, rows, criterion, verdict):
    text = f"arm,{metric}\n" + "".join(f"old,{row}\nnew,{row}\n" for row in rows)
    assert judge(text, [criterion]).verdict == verdict


def test_the_published_480b_table_decides_nothing(samples):
    table = str(samples / "results/mingxin_480b_tp8.csv")
    found = compare([table], QUARTER, ["local_nvme", "fx100"])
    gains = [-result.change.value for result in found.gates[0].results]
    assert (found.verdict, gains) == (
        "inconclusive",
        pytest.approx([0.26, 0.315, 0.263], abs=0.001),
    )
    assert found.metrics["c16.throughput"] == 74.9


def test_real_result_files_agree_with_their_own_summaries(samples):
    names = {"v": "vllm-0.32.0_bench_serve.json", "r": "aiperf-0.13.0_profile_export.jsonl"}
    names["s"] = "aiperf-0.13.0_profile_export_aiperf.json"
    given = [f"{arm}={samples}/results/{name}" for arm, name in names.items()]
    with pytest.raises(BadInput, match="unequal work"):
        compare(given, ["error_rate == 0"], [])
    found = compare(given[1:], ["error_rate == 0"], []).metrics
    found |= compare([given[0], f"w{given[0][1:]}"], ["error_rate == 0"], []).metrics
    assert (found["v.ttft.p50"], found["v.throughput"]) == pytest.approx((0.2049496, 46.26547))
    for name in ["ttft.p50", "itl.p99", "tpot.p50", "latency.p90", "requests.ok"]:
        assert found[f"r.{name}"] == pytest.approx(found[f"s.{name}"], rel=1e-4)
