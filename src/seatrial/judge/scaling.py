"""From one probe's results on many nodes to the figures of the cluster."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from seatrial.evidence.records import Probed
from seatrial.judge import outliers
from seatrial.judge.samples import Tally
from seatrial.metrics import Catalogue
from seatrial.metrics.cluster import COUNT, FAIRNESS, OUTLIERS, Across

ByNode = dict[str, dict[str, float]]


def by_node(records: Sequence[Probed]) -> ByNode:
    """With as many at work as ever were. A node is as slow as the slowest pair that it was in."""
    most = max((record.together for record in records), default=0)
    found: ByNode = {it.node: it.result.values for it in records if it.together == most}
    sent, received = defaultdict(list), defaultdict(list)
    for record in records:
        if record.peer:
            sent[record.node].append(record.result.values)
            received[record.peer].append(record.result.values)
    for node in sent.keys() & received.keys():
        ways = [[it["bandwidth"] for it in way[node]] for way in (sent, received)]
        found[node] = {"link_bandwidth": min(map(max, ways)), "bandwidth": min(map(min, ways))}
        if all("retransmits" in it for it in sent[node]):
            found[node]["retransmits"] = sum(it["retransmits"] for it in sent[node])
    return found


def worst(catalogue: Catalogue, nodes: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """Unknown unless every node gave a value."""
    return {
        metric.name: (max if metric.better == "lower" else min)(
            values[metric.name] for values in nodes.values()
        )
        for metric in catalogue.usual
        if nodes and all(metric.name in values for values in nodes.values())
    }


def tally(catalogue: Across, records: Sequence[Probed]) -> Tally:
    nodes, sizes = by_node(records), defaultdict(list)
    for record in records:
        sizes[record.together].append(record)
    if not sizes or len(nodes) != max(sizes):
        return Tally({})
    odd = outliers.of_figures(catalogue.each, nodes)
    values = worst(catalogue.each, nodes) | {COUNT.name: len(nodes), OUTLIERS.name: len(odd)}
    for size, group in sorted(sizes.items()):
        for name, value in _together(catalogue, group) if len(group) == size else []:
            values[f"n{size}.{name}"] = value
            values |= {name: value} if size == len(nodes) else {}
    return Tally({name: value for name, value in values.items() if catalogue.find(name)})


def _together(catalogue: Across, records: Sequence[Probed]) -> Iterator[tuple[str, float]]:
    """All the work over all the time. A sum of rates would credit nodes that took turns."""
    results = [record.result for record in records]
    doubt = 2 * max(record.clock_error for record in records) * (len(records) > 1)
    for name in (metric.name for metric in catalogue.summed):
        if all(name in it.values and name in it.spans for it in results):
            spans = [it.spans[name] for it in results]
            work = sum(
                it.values[name] * (end - start)
                for it, (start, end) in zip(results, spans, strict=True)
            )
            starts, ends = zip(*spans, strict=True)
            yield f"total.{name}", work / (max(ends) - min(starts) + doubt)
    if sum(rates := [it.values.get("read_bandwidth", 0) for it in results]):
        yield FAIRNESS.name, min(rates) * len(rates) / sum(rates)
