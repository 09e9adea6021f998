"""An inventory and its telemetry in words, for a terminal and for the report."""

from collections import Counter
from collections.abc import Iterable, Iterator

from seatrial.evidence.host import Accelerator, Host, PcieLink
from seatrial.evidence.records import Environment
from seatrial.evidence.telemetry import Sample
from seatrial.judge import audit, telemetry
from seatrial.judge.audit import accelerators
from seatrial.metrics.telemetry import signal
from seatrial.phrase import Phrase, listed, sentences, term
from seatrial.units import Unit, show

_WORDS = {"fail": Phrase("Failed"), "warn": Phrase("Warning"), "unchecked": Phrase("Not checked")}


def page(
    environment: Environment, samples: Iterable[Sample], meter_covers: str | None
) -> dict[str, object]:
    """What the sections on hardware and telemetry need."""
    host, summary = environment.host, telemetry.summarise(samples, nodes=environment.nodes)
    energy = [
        (
            source,
            meter_covers if name == "meter.power" else term(signal(name).meaning),
            joules,
            min(summary.figures[source, name].seconds / summary.seconds, 1),
        )
        for (source, name), joules in summary.energy().items()
    ]
    return {
        "sections": _inventory(host),
        "findings": list(_findings(host)),
        "telemetry": summary,
        "energy": energy,
        "signal": signal,
    }


def sections(host: Host) -> dict[str, list[str]]:
    """Headings and their lines. What was not read, or is not there, has none."""
    findings = [f"{word} ({rules}): {said}" for _, word, rules, said in _findings(host)]
    return _inventory(host) | ({"Audit": findings} if findings else {})


def _inventory(host: Host) -> dict[str, list[str]]:
    found: dict[str, Iterable[str]] = {
        Phrase("Host"): _machine(host),
        Phrase("Accelerators"): map(_card, host.accelerators or []),
        Phrase("Between cards"): _between(host),
        "PCIe": map(_link, host.links or []),
        Phrase("Network"): (
            _line(
                it.name,
                _state(it.up),
                _bits(it.speed),
                _if(it.mtu, "MTU {}"),
                it.address,
                _known(Phrase("PFC on {it}", it=it.pfc)),
            )
            for it in host.nics or []
        ),
        "RDMA": (
            _line(
                it.name,
                _state(it.up),
                _bits(it.speed),
                it.link_layer,
                it.nic,
                _firmware(it.firmware),
            )
            for it in host.rdma or []
        ),
        "NVMe": (
            _line(
                it.name,
                it.model,
                _amount(it.capacity, Unit.BYTES),
                it.transport,
                it.address,
                it.state,
                _firmware(it.firmware),
                _known(Phrase("{it} worn", it=_if(it.wear, "{:.0%}"))),
            )
            for it in host.drives or []
        ),
        Phrase("RAID and multipath"): (
            _line(it.name, it.raid, *it.members) for it in host.disks or [] if it.members
        ),
        "GPUDirect Storage": [_line(Phrase("Drivers"), *host.gds.supported)] if host.gds else [],
        Phrase("Paths"): (_line(path, backing) for path, backing in host.paths.items()),
        Phrase("Versions"): [", ".join(map(" ".join, host.versions.items()))]
        if host.versions
        else [],
    }
    return {heading: lines for heading, each in found.items() if (lines := list(each))}


def _machine(host: Host) -> Iterator[str]:
    if host.name:
        cores = Phrase("{count} cores of {model}", count=host.cpu_count, model=host.cpu_model)
        yield _line(
            host.name,
            cores,
            Phrase("{size} of memory", size=show(host.memory, Unit.BYTES)),
            host.system,
        )
    for node, own in (host.numa or {}).items():
        yield Phrase("NUMA node {node}: cores {cores}", node=node, cores=own)


def _card(card: Accelerator) -> str:
    memory = Phrase(
        "{size} {kind}",
        size=show(card.memory, Unit.BYTES),
        kind=card.memory_type or Phrase("memory"),
    )
    return _line(
        f"{card.vendor} {card.id}",
        card.model or Phrase("unknown model"),
        memory,
        card.address,
        _known(Phrase("driver {it}", it=card.driver)),
        _firmware(card.firmware),
        _known(Phrase("health {it}", it=card.health)),
        _known(Phrase("{it} busy", it=_if(card.use, "{:.0%}"))),
        _amount(card.power, Unit.WATTS),
        _amount(card.temperature, Unit.CELSIUS),
    )


def _between(host: Host) -> Iterator[str]:
    for card, row in (host.topology or {}).items():
        if row:
            yield _line(
                card,
                *(
                    Phrase("{count} by {kind}", count=n, kind=kind)
                    for kind, n in Counter(row.values()).items()
                ),
            )
    for card, count in accelerators.working_links(host).items():
        yield Phrase("{card}: {count} links up", card=card, count=count)


def _link(link: PcieLink) -> str:
    return _line(
        link.address,
        term(link.role),
        _known(Phrase("x{it} of {most}", it=link.width, most=link.max_width)),
        _known(
            Phrase(
                "{it} GT/s of {most}", it=_if(link.speed, "{:g}"), most=_if(link.max_speed, "{:g}")
            )
        ),
        _known(Phrase("NUMA node {it}", it=link.numa)),
        _known(Phrase("under {it}", it=" > ".join(link.above) or None)),
    )


def _findings(host: Host) -> Iterator[tuple[str, str, str, str]]:
    rules: dict[tuple[str, str, str], list[str]] = {}
    for it in audit.findings(host):
        rules.setdefault((it.status, it.evidence, it.fix), []).append(it.rule)
    for (status, evidence, fix), names in rules.items():
        yield status, _WORDS[status], ", ".join(names), sentences(evidence, fix)


def _line(name: str, *facts: str | None) -> str:
    return Phrase(": ").join([name, listed(filter(None, facts))])


def _known(fact: Phrase) -> str | None:
    return None if None in fact.values.values() else fact


def _firmware(version: str | None) -> str | None:
    return _known(Phrase("firmware {it}", it=version))


def _if(value: object, form: str) -> str | None:
    return None if value is None else form.format(value)


def _amount(value: float | None, unit: Unit) -> str | None:
    return None if value is None else show(value, unit)


def _bits(speed: float | None) -> str | None:
    return f"{speed * 8 / 1e9:g} Gbit/s" if speed else None


def _state(up: bool | None) -> str | None:
    return None if up is None else Phrase("up") if up else Phrase("down")
