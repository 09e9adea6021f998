import base64
import csv as csv_reader
import io
import re
from html.parser import HTMLParser
from itertools import product
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support import plans
from support.evidence import crowded, gain, gate, judged
from support.trials import Trial, evenly

from seatrial.errors import BadInput
from seatrial.evidence import requests
from seatrial.evidence.host import Host
from seatrial.evidence.records import Environment, Evidence, Run, Server, Turn
from seatrial.evidence.telemetry import Sample
from seatrial.evidence.verdict import Check
from seatrial.judge import trial
from seatrial.judge.series import Series
from seatrial.plan.schema import Plan
from seatrial.report import csv, first_page, formats, html, junit, markdown, timeline
from seatrial.report.document import Report

HOSTILE = "=1+1 <script>x</script> $\\frac{$ | `a` *b* _c_ [d](e) {f} &amp; ]]> www.g.h i://j\x1b\x00\n# k"


def named(name):
    """A verdict with this in every place where a user's or a server's words go."""
    result = gain(name, "fail", arm=name, baseline=f"_{name}", detail=name, criterion="it <= 1")
    checks, notes = [Check("Complete", True, name, name)], [name]
    return Report(judged(gate([result], "fail", name, checks=checks, caveats=notes), name=name))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [name for name, _ in attributes]))

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_in_html_and_its_charts():
    page = html.render(named(HOSTILE))
    assert Page(page).tags == Page(html.render(named("plain"), with_charts=False)).tags
    assert HOSTILE[:60] in Page(page).text
    [chart] = re.findall(r'base64,([^"]*)', page)
    texts = list(ElementTree.fromstring(base64.b64decode(chart)).itertext())
    # Matplotlib would leave the first out of a legend.
    assert [it[:11] for it in texts if "…" in it] == [f"_{HOSTILE[:10]}", HOSTILE[:11]]


def test_a_chart_keeps_chinese_dollars_and_control_characters_as_text():
    report = Report(judged(gate([gain(arm="$x^$ 阵列\x07")])), language="zh")
    [chart] = re.findall(r'base64,([^"]*)', html.render(report))
    texts = set(ElementTree.fromstring(base64.b64decode(chart)).itertext())
    assert {"$x^$ 阵列\ufffd", "配对序号"} <= texts


def as_markdown(report):
    return Page(MarkdownIt("gfm-like", {"linkify": False}).render(markdown.render(report)))


@settings(max_examples=15)
@given(st.text("\\`*_[]()<>|&~$#!:=+-.1a \n", min_size=1, max_size=8).map(lambda it: f"{it}z"))
@example(HOSTILE.replace("\x1b\x00", ""))
@example("1. a")
@example("- a")
@example("a.warm_b (c)")
def test_names_stay_text_in_markdown(name):
    page = as_markdown(named(name))
    assert page.tags == as_markdown(named("plain")).tags
    assert page.text.count(" ".join(name.split())) >= 8


def test_markdown_calls_on_nobody_and_links_nowhere():
    text = markdown.render(named("@team #12 https://a.b www.c.d"))
    assert not re.search(r"@team|[^\\]#12|[^\\]://|www\.", text)


def table(report):
    return list(csv_reader.DictReader(io.StringIO(csv.render(report).removeprefix("\ufeff"))))


@pytest.mark.parametrize("name", [HOSTILE, "+a", "-a", "@a", "\ta", " =a", "\uff1da", "\r\n=a"])
def test_no_cell_is_a_formula_and_numbers_stay_numbers(name):
    rows = table(named(name))
    [result] = [row for row in rows if row["kind"] == "result"]
    assert [float(result[it]) for it in ("value", "change", "change_low")] == [1.4, -0.3, -0.35]
    assert {result[it][0] for it in ("gate", "name", "metric", "arm", "detail")} == {"'"}
    assert rows[0]["name"][0] == "'"


def cases(verdict):
    root = ElementTree.fromstring(junit.render(Report(verdict)).encode())
    marks = [case[0].tag for case in root.iter("testcase")]
    for count, tag in {"failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        assert int(root.get(count)) == marks.count(tag)
    return [mark.replace("system-out", "pass") for mark in marks]


def test_junit_is_well_formed_whatever_the_names():
    root = ElementTree.fromstring(junit.render(named(f"{HOSTILE}\ud800\uffff")).encode())
    assert root.get("name").startswith(HOSTILE[:60])


def test_in_junit_only_a_pass_looks_like_one():
    """Cases come as the trial's, then each gate's own, its results and its checks."""
    assert cases(judged(gate([gain()]))) == ["pass"] * 3
    assert cases(judged(gate([gain(verdict="fail")], "fail"))) == ["failure"] * 3
    undecided = gate([gain(verdict="inconclusive")], "inconclusive")
    assert cases(judged(undecided, gate([], None))) == ["error"] * 3 + ["skipped"]
    unsound = gate([gain()], "invalid", checks=[Check("Cold reads", False, "It was warm.")])
    assert cases(judged(unsound)) == ["error"] * 4
    assert cases(judged(gate([], "invalid"))) == ["error"] * 2
    assert cases(judged(gate([gain()]), verdict="invalid", problems=["No revert."]))[0] == "error"


def test_in_junit_what_has_no_say_is_skipped_and_no_two_cases_share_a_name():
    results = [gain(), gain(required=False), gain(verdict="fail")]
    verdict = judged(gate(results, rejected=["array"]))
    assert cases(verdict) == ["pass"] * 3 + ["skipped"] * 2
    suite = ElementTree.fromstring(junit.render(Report(verdict)).encode())[1]
    assert len({case.get("name") for case in suite}) == 4


def test_an_invalid_gain_passes_nowhere_and_gets_no_picture():
    checks = [Check("Cold reads", False, "It was warm.")]
    report = Report(judged(gate([gain()], "invalid", checks=checks, metrics={"ttft.p50": 1})))
    assert {row["verdict"] for row in table(report)} == {"invalid"}
    assert "Pass" not in markdown.render(report)
    page = html.render(report, with_charts=False)
    assert not re.search('class="(tiles|interval|word pass)', page)


def test_the_first_page_shows_failures_first_and_counts_what_gave_way():
    _, shown, rest = first_page.fit(Report(crowded(3))).gates[-1]
    assert ([it.verdict for it in shown].count("fail"), set(rest)) == (3, {"pass"})
    assert len(shown) + len(rest) == 103

    report = Report(crowded(50))
    _, shown, rest = first_page.fit(report).gates[-1]
    assert {it.verdict for it in shown} == {"fail"}
    first, others = html.render(report, with_charts=False).split("</article>")[:2]
    assert f'"rest fail">On the following pages: Fail × {50 - len(shown)}, Pass × 100' in first
    assert ("last.c49" in others, "Note 29" in others) == (True, True)


def test_a_large_figure_is_that_of_the_worst_level():
    levels = [gain(f"c{it}", criterion="ttft.p50 improves >= 25%") for it in range(3)]
    levels[1].change.value = -0.27
    assert first_page.fit(Report(judged(gate(levels)))).tiles == [levels[1]]


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize("verdict", ["pass", "fail", "inconclusive", "invalid"])
def test_the_title_states_the_verdict(verdict, language):
    page = html.render(Report(judged(gate([], verdict)), language=language))
    assert html.stated_verdict(page) == verdict


def recorded(content, runs, tables):
    environment = Environment(started="", seed=0, host=Host(), versions={})
    return Evidence(Plan.model_validate(content), environment, runs, tables)


def soak(cycles, size):
    """Ten seconds a cycle. In the eighth, one request is slow and one fails."""
    rows = [requests.Request(it, it / size, 0.1, 0.2, output_tokens=2) for it in range(size)]
    odd = [requests.Request(0, 0, 9.0, 9.1, output_tokens=2), requests.Request(1, 0, error="cut")]
    tables = dict.fromkeys(range(cycles), requests.table(rows)) | {7: requests.table(rows + odd)}
    same = {"workload": "chat", "level": "c2", "phase": "measure", "server": Server()}
    runs = [
        Run(at=10 * it + 10, turn=Turn("G4", "disk", it), number=it, planned=0, seconds=10, **same)
        for it in range(cycles)
    ]
    evidence = recorded(plans.plan(plans.soak("error_rate == 0")), runs, tables)
    series = Series(evidence, evidence.plan, "G4")
    return timeline.Timeline([(series, run) for run in runs])


@pytest.mark.parametrize("rows", [[], [requests.Request(0, 0, error="cut")]], ids=["none", "cut"])
def test_a_trial_in_which_no_request_succeeded_still_gets_its_report(rows):
    either = "error_rate <= 100%"
    soaked = plans.soak(either, workloads=["restore"])
    content = plans.plan(plans.compare("ttft.p50 improves >= 5%", either, pairs=1), soaked)
    content["workloads"]["restore"]["concurrency"] = [1, 2]
    turns = [Turn("G3", arm, 0, "disk") for arm in content["arms"]] + [Turn("G4", "disk")]
    same = {"workload": "restore", "planned": len(rows), "seconds": 0, "server": Server()}
    runs = [
        Run(turn=turn, level=level, phase=phase, number=0, **same)
        for turn, level, phase in product(turns, ["c1", "c2"], ["fill", "measure", "warm"])
    ]
    evidence = recorded(content, runs, {0: requests.table(rows)})
    verdict = trial.judge(evidence)
    verdict.gates[1].verdict = "fail"  # So that the soak is drawn too.
    assert html.render(Report(verdict, evidence)).count("<img") >= 8


def test_sampling_a_timeline_hides_neither_the_slowest_request_nor_a_failure():
    found = soak(30, 500).requests()
    assert 1000 <= len(found.dots["disk"]) <= 1200
    assert (np.nanmax(found.slowest), found.failures.round(-1).tolist()) == (9, [80])
    assert len(soak(10, 5).requests().dots["disk"]) == 51


def test_a_fleet_is_one_line_and_nothing_counts_twice():
    line = soak(10, 1)
    for node, use in [("a", 0.2), ("b", 0.6), ("", 1)]:
        values = {"disk.read_bandwidth": {"x": 1, "y": 2}, "accelerators.use": {"0": use}}
        for source in ("host", "prometheus.node"):
            line.add(Sample(50, source, 50, values, node=node))
    assert line.fleet("disk.read_bandwidth")[0] == 6
    assert line.fleet("accelerators.use")[0] == pytest.approx(0.4)
    assert np.isnan(line.fleet("disk.read_bandwidth")[-1])  # Not sampled, which is not idle.
    assert line.fleet("network.receive") is None


@pytest.mark.parametrize(
    ("names", "outs", "language", "said"),
    [
        (["makrdown"], [], None, 'Did you mean "markdown"'),
        ([], [], "fr", "Give en or zh"),
        ([], ["report.pdf"], None, "Give --format"),
        (["csv", "junit"], ["both.txt"], None, "an --out for each"),
        (["csv", "junit"], ["both.txt", "both.txt"], None, "an --out for each"),
    ],
)
def test_files_that_cannot_be_told_are_refused(tmp_path, names, outs, language, said):
    with pytest.raises(BadInput, match=said):
        formats.choose(names, [tmp_path / it for it in outs], language, tmp_path)


@pytest.mark.parametrize("watts", [None, 900])
def test_the_first_page_has_no_table_of_unknown_costs(watts):
    telemetry = {"power": {"command": "pdu", "covers": "the rack"}}
    made = Trial(plans.compare("error_rate == 0", pairs=1, workloads=["chat"]), telemetry=telemetry)
    read = [("nvml", "", "accelerators.power", 500), ("meter", "", "meter.power", watts)]
    for arm in made.plan.arms:
        made.run(arm, evenly(10, 100, 1), 100, read)
    page = first_page.fit(Report(made.judge(), made.evidence()))
    assert (bool(page.costs), '(chat on "disk")' in page.advice[0]) == (bool(watts), True)
