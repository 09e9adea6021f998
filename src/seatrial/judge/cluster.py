"""The verdict on a gate, node by node."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from seatrial.evidence.records import Environment, Inspected, Probed, Run
from seatrial.evidence.verdict import Check, NodeTable, Result, worst
from seatrial.judge import criteria, inventory, outliers, scaling, senders
from seatrial.judge.samples import LAG_SECONDS, Tally
from seatrial.judge.series import Series
from seatrial.judge.sheet import Sheet
from seatrial.metrics import HOST, LOAD, Catalogue, Metric
from seatrial.metrics.cluster import COUNT, OUTLIERS, Across
from seatrial.phrase import Phrase, some
from seatrial.plan import criteria as grammar
from seatrial.plan.cluster import select
from seatrial.plan.schema import InspectGate, Plan, ProbeGate
from seatrial.plan.targets import Source, Target, among
from seatrial.units import Unit, show

MOST_SHOWN = 8
CLOCK_SHARE = 0.02
_ALWAYS_SHOWN = ["accelerators.count", "cpu.count", "memory.total", "audit.failures"]
_OF_SENDERS = Catalogue(LOAD["ttft.mean"], LOAD["requests.ok"], LOAD["requests.failed"])


def is_whole(plan: Plan, environment: Environment) -> bool:
    return not _shortfall(plan, environment)


def _shortfall(plan: Plan, environment: Environment) -> str:
    if not plan.cluster:
        return ""
    found, count = len(environment.nodes), plan.cluster.count
    if absent := plan.cluster.absent(environment.nodes):
        return Phrase("Ray has no node named {names}.", names=some(absent))
    if found != count:
        return Phrase(
            "Ray has {found} of the nodes, and {count} are due.", found=found, count=count
        )
    return ""


def presence(series: Series) -> Iterator[Check]:
    """For a gate other than an inspection, which a missing node fails."""
    if shortfall := _shortfall(series.plan, series.evidence.environment):
        yield Check("Every node", False, shortfall)


def caveats(environment: Environment) -> Iterator[str]:
    if environment.kernels < len(environment.nodes):
        yield Phrase(
            "The {nodes} nodes are containers or namespaces. Separate machines: {machines}.",
            nodes=len(environment.nodes),
            machines=environment.kernels,
        )


def inspection(sheet: Sheet, series: Series, gate: InspectGate) -> None:
    environment, [source] = series.evidence.environment, sheet.sources
    assert isinstance(source.catalogue, Across)
    hosts = {it.node: it.host for it in series.evidence.of(Inspected) if it.gate == gate.name}
    if shortfall := _shortfall(series.plan, environment):
        assert series.plan.cluster is not None
        [due] = among([source], grammar.parse(f"{COUNT.name} == {series.plan.cluster.count}"))
        sheet.results.append(criteria.unjudged(due, "fail", shortfall, len(environment.nodes)))
        if not hosts:
            return
    if not _all_took_part(sheet, select(gate.nodes, environment.nodes), hosts):
        return
    each = {node: inventory.tally(host) for node, host in hosts.items()}
    odd = outliers.of_hosts(hosts)
    values = scaling.worst(HOST, {node: tally.values for node, tally in each.items()})
    for name in (metric.name for metric in source.catalogue.summed if metric.name in values):
        values[f"total.{name}"] = sum(tally.values[name] for tally in each.values())
    sheet.metrics = values | {COUNT.name: len(hosts), OUTLIERS.name: len(odd)}
    _judge(sheet, {source: each}, {source: Tally(sheet.metrics)})
    _tabulate(sheet, source, each, [HOST[name] for name in _ALWAYS_SHOWN], odd)
    audited = any(target.name.startswith("audit.") for target in sheet.required)
    sheet.note(
        _grouped({node: inventory.caveats(it, unchecked=audited) for node, it in hosts.items()})
    )


def probes(sheet: Sheet, series: Series, gate: ProbeGate) -> None:
    each, whole, records = dict[Source, dict[str, Tally]](), {}, series.of(Probed)
    for source in sheet.sources:
        own = [record for record in records if record.name == source.name]
        if not isinstance(catalogue := source.catalogue, Across):
            whole[source] = Tally(own[0].result.values)
            continue
        nodes = scaling.by_node(own)
        due = select(gate.probes[source.name].nodes, series.evidence.environment.nodes)
        if not _all_took_part(sheet, due, nodes):
            return
        each[source] = {node: Tally(values) for node, values in nodes.items()}
        whole[source] = scaling.tally(catalogue, own)
        odd = outliers.of_figures(catalogue.each, nodes)
        _tabulate(sheet, source, each[source], catalogue.each.usual[:2], odd)
    for source, tally in whole.items():
        sheet.report(source, [tally])
    _judge(sheet, each, whole)


def load(sheet: Sheet, series: Series, arm: str) -> None:
    names = series.evidence.environment.nodes
    for source in sheet.sources:
        if source.scope != "load" or source.phase != "measure":
            continue
        runs = [it for it in series.runs if (it.workload, it.phase) == (source.name, "measure")]
        runs = [run for run in runs if run.level == str(source.level)]
        if runs:
            sheet.check([_one_schedule(runs)])
        tables = (series.evidence.requests[run.number] for run in runs if run.turn.arm == arm)
        nodes = senders.figures(tables, names)
        if nodes:
            _all_took_part(sheet, select(series.plan.senders, names), nodes)
        each = {node: Tally(values) for node, values in nodes.items()}
        odd = outliers.of_figures(_OF_SENDERS, nodes)
        _tabulate(sheet, source, each, _OF_SENDERS.usual, odd, asked=False)
        if bad := [node for node, it in nodes.items() if it["requests.failed"] > it["requests.ok"]]:
            [target] = among([source], grammar.parse(f"{source.label('error_rate')} <= 50%"))
            detail = Phrase("Most of the requests from {nodes} failed.", nodes=some(bad))
            sheet.results.append(criteria.unjudged(target, "fail", detail))
            sheet.results[-1].arm = arm
            sheet.nodes.failing += [node for node in bad if node not in sheet.nodes.failing]


def _one_schedule(runs: list[Run]) -> Check:
    """Senders that start apart do not load the cluster together."""
    apart = 2 * sum(run.clock_error for run in runs) / len(runs)
    seconds = sum(run.seconds for run in runs) / len(runs)
    holds = apart <= max(LAG_SECONDS, CLOCK_SHARE * seconds)
    detail = Phrase(
        "The senders' clocks agreed to within {apart}, in runs of {seconds}.",
        apart=show(apart, Unit.SECONDS),
        seconds=show(seconds, Unit.SECONDS),
    )
    way_out = Phrase("{detail} Lengthen the workload, or free the driver's cores.", detail=detail)
    return Check("One schedule", holds, detail if holds else way_out)


def _all_took_part(sheet: Sheet, due: list[str], found: Iterable[str]) -> bool:
    if missing := sorted(set(due) - set(found)):
        sheet.incomplete(Phrase("There is no record from {nodes}.", nodes=some(missing)))
    elif not due:
        sheet.incomplete(Phrase("None of the nodes that it names was found."))
    return bool(due) and not missing


def _judge(
    sheet: Sheet, each: Mapping[Source, Mapping[str, Tally]], whole: Mapping[Source, Tally]
) -> None:
    def rule(target: Target) -> Result:
        catalogue = target.source.catalogue
        if not (isinstance(catalogue, Across) and catalogue.each.find(target.metric.name)):
            return criteria.as_it_stands(target, whole[target.source])
        found = {
            node: criteria.as_it_stands(target, it) for node, it in each[target.source].items()
        }
        verdict = worst(result.verdict for result in found.values())
        nodes = [node for node, result in found.items() if result.verdict == verdict]
        pick = max if target.criterion.operator.startswith("<") else min
        result = pick((found[node] for node in nodes), key=lambda it: it.value or 0)
        if verdict == "pass":
            result.detail = Phrase("It holds on all {count} nodes.", count=len(nodes))
            return result
        result.detail = _on(nodes, result.detail or Phrase("This does not hold."))
        if target in sheet.required:
            short = (node for node, it in found.items() if it.verdict != "pass")
            sheet.nodes.failing = list(dict.fromkeys([*sheet.nodes.failing, *short]))
        return result

    sheet.judge(rule)


def _tabulate(
    sheet: Sheet,
    source: Source,
    each: Mapping[str, Tally],
    usual: Iterable[Metric],
    odd: outliers.Oddities,
    *,
    asked: bool = True,
) -> None:
    table: NodeTable = sheet.nodes
    targets = (it for it in sheet.required + sheet.observed if asked and it.source == source)
    for metric in [*usual, *(target.metric for target in targets)]:
        for node, tally in each.items():
            texts = ", ".join(dict.fromkeys(tally.texts.get(metric.name, [])))
            if (value := tally.values.get(metric.name, texts)) != "":
                table.columns[label := source.label(metric.name)] = metric.unit
                table.rows.setdefault(node, {})[label] = value
    for node, lines in odd.items():
        lead = source.label()
        named = [Phrase("{source}: {text}", source=lead, text=it) if lead else it for it in lines]
        table.outliers.setdefault(node, []).extend(named)
    unlike = {
        node: [Phrase("Unlike its peers: {text}", text=table.outliers[node][-len(lines)])]
        for node, lines in odd.items()
    }
    sheet.note(_grouped(unlike))


def _grouped(lines: Mapping[str, Iterable[str]]) -> Iterator[str]:
    """Each once, with its nodes, and no more than a reader will read."""
    nodes: dict[str, list[str]] = defaultdict(list)
    for node, own in lines.items():
        for line in own:
            nodes[line].append(node)
    for line in list(nodes)[:MOST_SHOWN]:
        yield _on(nodes[line], line)
    if (rest := len(nodes) - MOST_SHOWN) > 0:
        yield Phrase("There are {count} more such findings.", count=rest)


def _on(nodes: list[str], text: str) -> str:
    return Phrase("On {nodes}: {text}", nodes=some(nodes), text=text)
