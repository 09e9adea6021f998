"""An inventory and its telemetry in words, for a terminal and for the report."""

from collections import Counter
from collections.abc import Iterable, Iterator

from seatrial.evidence.host import Accelerator, Host, PcieLink
from seatrial.evidence.telemetry import Sample
from seatrial.judge import audit, telemetry
from seatrial.judge.audit import accelerators
from seatrial.metrics.telemetry import signal
from seatrial.units import Unit, show

_WORDS = {"fail": "Failed", "warn": "Warning", "unchecked": "Not checked"}


def page(host: Host, samples: Iterable[Sample], meter_covers: str | None) -> dict[str, object]:
    """What host.html.jinja needs."""
    summary = telemetry.summarise(samples)
    energy = [
        (
            source,
            meter_covers if name == "meter.power" else signal(name).meaning,
            joules,
            min(summary.figures[source, name].seconds / summary.seconds, 1),
        )
        for (source, name), joules in summary.energy().items()
    ]
    return {"sections": sections(host), "telemetry": summary, "energy": energy, "signal": signal}


def sections(host: Host) -> dict[str, list[str]]:
    """Headings and their lines. What was not read, or is not there, has none."""
    found: dict[str, Iterable[str]] = {
        "Host": _machine(host),
        "Accelerators": map(_card, host.accelerators or []),
        "Between cards": _between(host),
        "PCIe": map(_link, host.links or []),
        "Network": (
            _line(it.name, _state(it.up), _bits(it.speed), _if(it.mtu, "MTU {}"), it.address)
            + _if(it.pfc, ", PFC on {}")
            for it in host.nics or []
        ),
        "RDMA": (
            _line(it.name, _state(it.up), _bits(it.speed), it.link_layer, it.nic)
            + _if(it.firmware, ", firmware {}")
            for it in host.rdma or []
        ),
        "NVMe": (
            _line(it.name, it.model, _amount(it.capacity, Unit.BYTES), it.transport, it.address)
            + _if(it.state, ", {}")
            + _if(it.firmware, ", firmware {}")
            + _if(it.wear, ", {:.0%} worn")
            for it in host.drives or []
        ),
        "RAID and multipath": (
            _line(it.name, it.raid, *it.members) for it in host.disks or [] if it.members
        ),
        "GPUDirect Storage": [_line("Drivers", *host.gds.supported)] if host.gds else [],
        "Paths": (_line(path, backing) for path, backing in host.paths.items()),
        "Versions": [", ".join(map(" ".join, host.versions.items()))] if host.versions else [],
        "Audit": _findings(host),
    }
    return {heading: lines for heading, each in found.items() if (lines := list(each))}


def _machine(host: Host) -> Iterator[str]:
    if host.name:
        cores = f"{host.cpu_count} cores of {host.cpu_model}"
        yield _line(host.name, cores, f"{show(host.memory, Unit.BYTES)} of memory", host.system)
    for node, cores in (host.numa or {}).items():
        yield f"NUMA node {node}: cores {cores}"


def _card(card: Accelerator) -> str:
    memory = f"{show(card.memory, Unit.BYTES)} {card.memory_type or 'memory'}"
    return _line(
        f"{card.vendor} {card.id}",
        card.model or "unknown model",
        memory,
        card.address,
        _if(card.driver, "driver {}"),
        _if(card.firmware, "firmware {}"),
        _if(card.health, "health {}"),
        _if(card.use, "{:.0%} busy"),
        _amount(card.power, Unit.WATTS),
        _amount(card.temperature, Unit.CELSIUS),
    )


def _between(host: Host) -> Iterator[str]:
    for card, row in (host.topology or {}).items():
        if row:
            yield _line(card, *(f"{n} by {kind}" for kind, n in Counter(row.values()).items()))
    for card, count in accelerators.working_links(host).items():
        yield f"{card}: {count} links up"


def _link(link: PcieLink) -> str:
    return _line(
        link.address,
        link.role,
        _if(link.width, f"x{{}} of {link.max_width}"),
        _if(link.speed, f"{{:g}} GT/s of {link.max_speed or 0:g}") if link.max_speed else None,
        _if(link.numa, "NUMA node {}"),
        _if(" > ".join(link.above) or None, "under {}"),
    )


def _findings(host: Host) -> Iterator[str]:
    rules: dict[tuple[str, str, str], list[str]] = {}
    for it in audit.findings(host):
        rules.setdefault((it.status, it.evidence, it.fix), []).append(it.rule)
    for (status, evidence, fix), names in rules.items():
        yield f"{_WORDS[status]} ({', '.join(names)}): {evidence} {fix}".strip()


def _line(name: str, *facts: str | None) -> str:
    return f"{name}: {', '.join(filter(None, facts))}"


def _if(value: object, form: str) -> str:
    return "" if value is None else form.format(value)


def _amount(value: float | None, unit: Unit) -> str | None:
    return None if value is None else show(value, unit)


def _bits(speed: float | None) -> str | None:
    return f"{speed * 8 / 1e9:g} Gbit/s" if speed else None


def _state(up: bool | None) -> str | None:
    return None if up is None else "up" if up else "down"
