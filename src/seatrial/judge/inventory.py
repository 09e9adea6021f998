"""From an inventory to its metrics."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from seatrial.evidence.host import Host, Nic, RdmaPort, over_all
from seatrial.judge import audit
from seatrial.judge.audit import accelerators, storage
from seatrial.judge.samples import Tally
from seatrial.metrics.host import AUDITED, PORT_SPEEDS
from seatrial.phrase import Phrase, sentences

_Values = dict[str, float | None]


def tally(host: Host) -> Tally:
    cards, drives = host.accelerators or [], storage.local(host)
    values: _Values = {
        "cpu.count": host.cpu_count,
        "numa.count": len(host.numa) if host.numa else None,
        "memory.total": host.memory,
        **_cards(host),
        **_ports("nics", host.nics),
        **_ports("rdma", host.rdma),
        **_drives(host),
        **_audit(host),
    }
    texts: dict[str, list[str | None]] = {
        "cpu.model": [host.cpu_model],
        "kernel.version": [host.versions.get("kernel")],
        "rdma.firmware": [port.firmware for port in host.rdma or []],
        "drives.model": [drive.model for drive in drives],
        "drives.firmware": [drive.firmware for drive in drives],
    }
    for fact in ["model", "vendor", "memory_type", "driver", "firmware", "health"]:
        texts[f"accelerators.{fact}"] = [getattr(card, fact) for card in cards]
    return Tally(
        {name: value for name, value in values.items() if value is not None},
        {name: list(filter(None, it)) for name, it in texts.items() if it and all(it)},
    )


def _cards(host: Host) -> _Values:
    cards, links = host.accelerators or [], {link.address: link for link in host.links or []}
    addresses = [card.address for card in cards] or [
        link.address for link in links.values() if link.role == "accelerator"
    ]
    own = [links.get(address or "") for address in addresses]
    on_the_way = own + [links[it] for link in own if link for it in link.above if it in links]
    working = list(accelerators.working_links(host).values())
    peers = [len(accelerators.peers(row)) for row in (host.topology or {}).values()]
    matrix_is_whole = len(peers) >= len(cards) and not accelerators.unknown_links(host)
    found: _Values = {
        "count": None if host.accelerators is None else len(cards),
        "memory": over_all(min, [card.memory or None for card in cards]),
        "temperature": over_all(max, [card.temperature for card in cards]),
        "ecc_uncorrected": over_all(sum, [card.ecc_uncorrected for card in cards]),
        "power_limit": over_all(min, [card.power_limit for card in cards]),
        "pcie_width": over_all(min, [link.width if link else None for link in on_the_way]),
        "pcie_speed": over_all(min, [link.speed if link else None for link in on_the_way]),
        "peers": over_all(min, peers) if matrix_is_whole else None,
        "links": over_all(min, working) if len(working) >= len(cards) else None,
        "link_bandwidth": over_all(min, [it.bandwidth for it in host.card_links or [] if it.up]),
    }
    return {f"accelerators.{name}": value for name, value in found.items()}


def _ports(kind: str, ports: Sequence[Nic | RdmaPort] | None) -> _Values:
    if ports is None or any(port.up is None for port in ports):
        return {}
    speeds = [port.speed for port in ports if port.up]
    found: _Values = {f"{kind}.count": len(speeds), f"{kind}.speed": over_all(min, speeds)}
    for least in PORT_SPEEDS if any(speeds) else []:
        found[f"{kind}.{least}g.count"] = sum((it or 0) * 8 >= least * 1e9 for it in speeds)
    return found


def _drives(host: Host) -> _Values:
    drives = storage.local(host)
    live = [
        len({path.address for path in paths if path.state == "live"})
        if all(path.state for path in paths)
        else None
        for paths in storage.subsystems(host).values()
    ]
    # A smart-log does not say whose it is, so unless its file does, it may repeat another drive.
    may_repeat = len(drives) > 1 and not all(re.fullmatch(r"nvme\d+", it.name) for it in drives)
    return {
        "drives.count": None if host.drives is None or may_repeat else len(drives),
        "drives.capacity": over_all(sum, [drive.capacity for drive in drives]),
        "drives.wear": over_all(max, [drive.wear for drive in drives]),
        "nvmeof.paths": over_all(min, live),
    }


def _audit(host: Host) -> _Values:
    found = audit.findings(host)
    totals = Counter(finding.status for finding in found)
    # An audit that never saw the cards has not shown that nothing is wrong.
    blind = host.accelerators is None
    values: _Values = {
        "audit.failures": totals["fail"] or (None if blind else 0),
        "audit.warnings": totals["warn"] or (None if blind else 0),
        "audit.unchecked": totals["unchecked"],
    }
    for rule in AUDITED:
        statuses = [finding.status for finding in found if finding.rule == rule]
        wrong = len(statuses) - statuses.count("unchecked")
        values[f"audit.{rule}"] = wrong or (None if statuses else 0)
    return values


def gaps(host: Host) -> Iterator[str]:
    for name, cause in host.unread.items():
        yield Phrase('"{tool}" was not read in full: {cause}.', tool=name, cause=cause)
    if host.accelerators is None and any(it.role == "accelerator" for it in host.links or []):
        yield Phrase("Accelerators are present, but no vendor's tool describes them all.")


def caveats(host: Host, *, unchecked: bool = True) -> Iterator[str]:
    """A rule that could not run qualifies a verdict only if that rests on the audit."""
    yield from gaps(host)
    for finding in audit.findings(host):
        said = sentences(finding.evidence, finding.fix)
        if finding.status != "unchecked":
            yield said
        elif unchecked:
            yield Phrase("Not checked ({rule}): {finding}", rule=finding.rule, finding=said)
