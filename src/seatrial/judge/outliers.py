"""Which node, card, link or drive is unlike its peers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from statistics import median_high, median_low

from seatrial.evidence.host import Host
from seatrial.judge.audit import storage
from seatrial.metrics import Catalogue
from seatrial.phrase import Phrase, some
from seatrial.units import Unit, show

FAR = 1.25
"""A figure this many times worse than the median node's is an outlier."""

Oddities = dict[str, list[str]]
_Facts = dict[str, dict[str, str]]
"""By what is described, such as "accelerators.model", then by the part's name."""

_ALIKE: dict[str, dict[str, Unit]] = {
    "accelerators": {
        "model": Unit.TEXT,
        "memory": Unit.BYTES,
        "driver": Unit.TEXT,
        "firmware": Unit.TEXT,
        "power_limit": Unit.WATTS,
    },
    # An idle link slows down to save power, so its speed now says nothing.
    "links": {"width": Unit.COUNT, "max_speed": Unit.LANE_SPEED},
    "nics": {"speed": Unit.BANDWIDTH, "mtu": Unit.COUNT},
    "rdma": {"speed": Unit.BANDWIDTH, "firmware": Unit.TEXT},
    "drives": {"model": Unit.TEXT, "firmware": Unit.TEXT, "capacity": Unit.BYTES},
}
_SAME_MEMORY = 0.02  # Firmware keeps a little more on one machine than on the next.


def of_figures(catalogue: Catalogue, nodes: Mapping[str, Mapping[str, float]]) -> Oddities:
    found: Oddities = defaultdict(list)
    for metric in catalogue.usual:
        # A slow pair does not say which of the two is at fault, and a count has no usual size.
        if metric.counted or (metric.name == "bandwidth" and catalogue.find("link_bandwidth")):
            continue
        values = {node: it[metric.name] for node, it in nodes.items() if metric.name in it}
        lower = metric.better == "lower"
        usual = (median_low if lower else median_high)(list(values.values()) or [0])
        for node, value in values.items():
            if value > FAR * usual if lower else FAR * value < usual:
                own, theirs = show(value, metric.unit), show(usual, metric.unit)
                found[node].append(_unlike(metric.name, own, theirs))
    return dict(found)


def of_hosts(hosts: Mapping[str, Host]) -> Oddities:
    """Parts are compared as sets, since nodes that are alike may number them differently."""
    memory = median_high([host.memory or 0 for host in hosts.values()])
    facts = {node: _facts(host, memory) for node, host in hosts.items()}
    found: Oddities = defaultdict(list)
    for name in dict.fromkeys(name for each in facts.values() for name in each):
        own = {node: tuple(sorted(each.get(name, {}).values())) for node, each in facts.items()}
        [(usual, _)] = Counter(own.values()).most_common(1)
        for node, values in own.items():
            if values != usual and len(values) == len(usual):  # Or their count is what differs.
                found[node] += _differences(name, facts[node][name], Counter(usual))
    return dict(found)


def _differences(name: str, parts: dict[str, str], usual: Counter[str]) -> Iterator[str]:
    own = Counter(parts.values())
    theirs = ", ".join(usual - own)
    for value in own - usual:
        odd = some([part for part, it in parts.items() if it == value])
        yield _unlike(
            Phrase("{name} ({parts})", name=name, parts=odd) if odd else name, value, theirs
        )


def _unlike(what: str, own: str, theirs: str) -> str:
    return Phrase("{what} is {own}, and usually {theirs}.", what=what, own=own, theirs=theirs)


def _facts(host: Host, usual_memory: int) -> _Facts:
    memory = host.memory or 0
    memory = usual_memory if abs(memory - usual_memory) <= _SAME_MEMORY * usual_memory else memory
    facts: _Facts = {
        "cpu.model": {"": _shown(host.cpu_model, Unit.TEXT)},
        "cpu.count": {"": _shown(host.cpu_count, Unit.COUNT)},
        "memory.total": {"": _shown(memory, Unit.BYTES)},
        "kernel.version": {"": _shown(host.versions.get("kernel"), Unit.TEXT)},
    }
    parts: dict[str, dict[str, object]] = {
        "accelerators": {it.id or str(n): it for n, it in enumerate(host.accelerators or [])},
        "links": {f"{it.role} {it.address}": it for it in host.links or []},
        "nics": {it.name: it for it in host.nics or [] if it.up},
        "rdma": {it.name: it for it in host.rdma or [] if it.up},
        "drives": {it.name: it for it in storage.local(host)},
    }
    for kind, fields in _ALIKE.items():
        facts[f"{kind}.count"] = {"": str(len(parts[kind]))}
        for field, unit in fields.items():
            facts[f"{kind}.{field}"] = {
                name: _shown(getattr(part, field), unit) for name, part in parts[kind].items()
            }
    return facts


def _shown(value: str | float | None, unit: Unit) -> str:
    return value if isinstance(value, str) else show(value, unit)
