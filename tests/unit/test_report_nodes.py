import re
from html import unescape

import pytest
from support import fleet, plans
from support.evidence import gate

from seatrial.evidence.verdict import NodeTable
from seatrial.judge import trial
from seatrial.report import html, nodes
from seatrial.report.document import Report
from seatrial.units import Unit


def rows(names, language="en"):
    """Of the tables of nodes, where the last node is too slow and the one before it only odd."""
    count, rates = len(names), {names[-1]: 0.2e9, names[-2]: 0.7e9}
    content = fleet.plan(count, fleet.probe("read_bandwidth >= 500 MB/s", only=["pool"]))
    records = fleet.storage(names, lambda node, _: rates.get(node, 1e9))
    evidence = fleet.evidence(content, names, *records)
    page = html.render(Report(trial.judge(evidence), evidence, language))
    tables = "".join(re.findall(r'<table class="numbers.*?</table>', page, re.S))
    return [
        [unescape(re.sub("<.*?>", "", it)) for it in re.findall(r"<td.*?>(.*?)</td>", row)]
        for row in re.findall(r"<tr.*?</tr>", tables)
        if "<td" in row
    ]


def test_a_node_that_falls_short_comes_first_and_says_so():
    found = rows(["a", "b", "c", "<i>odd</i>", "slow"])
    assert found[3] == ["5", "3.9 GB/s", "3.9 GB/s", "25.6%"]
    assert [it[:2] for it in found[4:7]] == [
        ["Lowest", "200 MB/s"],
        ["Median", "1 GB/s"],
        ["Highest", "1 GB/s"],
    ]
    assert [it[0] for it in found[7:]] == ["slow", "", "<i>odd</i>", "", "a", "b", "c"]
    assert ["falls short" in found[it][1] for it in (8, 10)] == [True, False]


def test_of_many_nodes_only_those_that_stand_out_are_listed():
    assert [it[0] for it in rows(fleet.names(40)) if it[0].startswith("gpu")] == [
        "gpu-0039",
        "gpu-0038",
    ]


def test_the_tables_of_nodes_are_in_chinese():
    text = str(rows(list("abcde"), "zh"))
    assert set(re.findall(r"[A-Za-z_]{3,}", text)) == {"pool", "read_bandwidth", "write_bandwidth"}


def test_a_wide_table_is_split_and_loses_no_column():
    columns = dict.fromkeys("abcdefghijklm", Unit.COUNT)
    parts = nodes.parts(gate([], nodes=NodeTable(columns)))
    assert ["".join(it.columns) for it in parts] == ["abcdef", "ghijkl", "m"]


@pytest.mark.parametrize("criterion", ["accelerators.model == X300", "cpu.count >= 1"])
def test_a_figure_that_a_node_lacks_is_unknown_and_never_zero(criterion):
    names = fleet.names(2)
    records = fleet.inspections(names)
    records[1].host.accelerators = None
    evidence = fleet.evidence(fleet.plan(2, plans.inspect(criterion)), names, *records)
    table = trial.judge(evidence).gates[0].nodes
    cells = {it.name: it.cells[0] for it in nodes.by_node(table) + nodes.spread(table)}
    assert (cells["gpu-0001"], cells["Lowest"]) == ("unknown", "8")
