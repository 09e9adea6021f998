"""The verdict on one gate."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

from seatrial import metrics
from seatrial.evidence.records import Evidence, Halted, Inspected, Soaked
from seatrial.evidence.verdict import Check, GateVerdict, Result, Verdict, worst
from seatrial.judge import caveats, criteria, inventory, load_validity, samples
from seatrial.judge.samples import Load, Tally
from seatrial.judge.series import Series
from seatrial.plan.schema import CompareGate, Gate, InspectGate, ProbeGate, SoakGate
from seatrial.plan.targets import Source, Target, sources, targets
from seatrial.units import Unit, show

DEFAULT_ERROR_RATE = 0.01


def judge(evidence: Evidence, gate: Gate, *, up_to: str | None = None) -> GateVerdict:
    """`up_to` judges a comparison as far as that arm only."""
    sheet = _Sheet(evidence, gate)
    for halted in evidence.of(Halted):
        if halted.gate == gate.name:
            sheet.check([Check("Complete", False, halted.reason)])
    match gate:
        case InspectGate():
            _inspect(sheet)
        case ProbeGate():
            _probe(sheet, gate)
        case SoakGate():
            _soak(sheet, gate)
        case CompareGate():
            for baseline, candidate in pairwise(evidence.plan.arms):
                _compare(sheet, gate, baseline, candidate)
                if candidate == up_to or sheet.verdict() != "pass":
                    break
    sheet.found.verdict = sheet.verdict()
    return sheet.found


class _Sheet:
    """A gate's verdict as it is being filled in."""

    def __init__(self, evidence: Evidence, gate: Gate) -> None:
        self.evidence, self.gate = evidence, gate
        self.found = GateVerdict(name=gate.name, kind=gate.kind, verdict=None)
        self.sources = sources(evidence.plan, gate)
        self.required, self.observed = (
            [target for text in texts for target in targets(evidence.plan, gate, text)]
            for texts in (gate.require, gate.observe)
        )

    @property
    def sound(self) -> bool:
        return all(check.holds for check in self.found.checks)

    def verdict(self) -> Verdict:
        if not self.sound:
            return "invalid"
        return worst(result.verdict for result in self.found.results if result.required)

    def check(self, checks: Iterable[Check]) -> None:
        """Keeps one of a kind: the first that fails, or else the first for each arm."""
        kept = {_kind(check): check for check in self.found.checks}
        for check in checks:
            if (earlier := kept.get(_kind(check))) is None or earlier.holds > check.holds:
                kept[_kind(check)] = check
        self.found.checks = list(kept.values())

    def incomplete(self, detail: str) -> None:
        """A trial stops at the first broken check, and that one is the cause to report."""
        if self.sound:
            self.check([Check("Complete", False, detail)])

    def note(self, found: Iterable[str]) -> None:
        self.found.caveats = list(dict.fromkeys([*self.found.caveats, *found]))

    def judge(self, rule: Callable[[Target], Result], arm: str | None = None) -> None:
        for required, group in [(True, self.required), (False, self.observed)]:
            for target in group:
                result = rule(target)
                result.required, result.arm = required, result.arm or arm
                self.found.results.append(result)

    def judged(self, source: Source) -> list[metrics.Metric]:
        return [target.metric for target in self.required if target.source == source]

    def report(self, series: Series, arm: str, prefixes: Iterable[str] = ("",)) -> None:
        for source in self.sources:
            if found := series.samples(source, arm):
                asked = [it.metric for it in self.required + self.observed if it.source == source]
                for name, value in samples.summary(samples.pool(found), asked).items():
                    self.found.metrics |= {it + source.label(name): value for it in prefixes}


def _kind(check: Check) -> tuple[str, str | None]:
    return check.name, check.arm


def _inspect(sheet: _Sheet) -> None:
    hosts = [it.host for it in sheet.evidence.of(Inspected) if it.gate == sheet.gate.name]
    if not hosts:
        sheet.incomplete("No inventory was taken.")
        return
    found = inventory.tally(hosts[0])
    sheet.found.metrics = found.values
    sheet.note(inventory.caveats(hosts[0]))
    sheet.judge(lambda target: criteria.as_it_stands(target, found))


def _probe(sheet: _Sheet, gate: ProbeGate) -> None:
    series = Series(sheet.evidence, gate.name)
    sheet.check(series.checks())
    sheet.note(caveats.of_series(series))
    results = {probe.name: Tally(probe.result.values) for probe in series.probes}
    if missing := [name for name in gate.probes if name not in results]:
        sheet.incomplete(f'Probe "{missing[0]}" did not run.')
        return
    for arm in sheet.evidence.plan.arms:
        sheet.report(series, arm)
    sheet.judge(lambda target: criteria.as_it_stands(target, results[target.source.name]))


def _compare(sheet: _Sheet, gate: CompareGate, baseline: str, candidate: str) -> None:
    series = Series(sheet.evidence, gate.name, candidate)
    if any(fault.turn.arm == candidate for fault in series.faults):
        sheet.found.results.append(_exited(series, candidate))
        return
    sheet.check(Check("A healthy baseline", False, fault.detail) for fault in series.faults)
    sheet.check(series.checks())
    sheet.note(caveats.of_series(series))
    sheet.report(series, baseline, [f"{baseline}."])
    sheet.report(series, candidate, [f"{candidate}.", ""])
    counts = [len(series.samples(it, arm)) for it in sheet.sources for arm in (baseline, candidate)]
    if set(counts) != {gate.pairs}:
        sheet.incomplete(f'Arm "{candidate}" has {min(counts)} of the {gate.pairs} planned pairs.')
        return
    for arm in (baseline, candidate):
        sheet.check(_kept_up(sheet, series, arm))
    sheet.check(_healthy_baseline(sheet, series, baseline))

    def rule(target: Target) -> Result:
        before, after = (series.samples(target.source, arm) for arm in (baseline, candidate))
        if target.criterion.verb != "is":
            result = criteria.between_arms(target, before, after)
            result.baseline = baseline
            return result
        result = criteria.against_limit(target, after, continuous=False)
        if gate.pairs == 1 and not target.metric.counted and result.verdict != "invalid":
            result.verdict, result.detail = "inconclusive", "One pair says nothing of the noise."
        return result

    sheet.judge(rule, candidate)
    sheet.found.results += _default_error_limits(sheet, series, candidate)


def _soak(sheet: _Sheet, gate: SoakGate) -> None:
    series, arm = Series(sheet.evidence, gate.name), sheet.evidence.plan.soak_arm(gate)
    soaked = next((it for it in sheet.evidence.of(Soaked) if it.gate == gate.name), None)
    exits = sum(fault.kind == "engine exit" for fault in series.faults)
    tally = Tally({"engine.exits": exits})
    if soaked and soaked.kernel_log_read:
        tally.values["faults"] = len(series.faults)
    sheet.found.metrics |= tally.values
    sheet.report(series, arm)
    if exits:
        sheet.found.results.append(_exited(series, arm))
        return
    sheet.check(series.checks())
    sheet.note(caveats.of_series(series))
    seconds = soaked.seconds if soaked else 0
    cycles = {
        len(series.samples(source, arm)) for source in sheet.sources if source.scope == "load"
    }
    length = f"{show(seconds, Unit.SECONDS)}, with {show(gate.duration, Unit.SECONDS)} planned"
    if seconds < gate.duration or len(cycles) > 1 or 0 in cycles:
        sheet.incomplete(f"The soak ran whole cycles for {length}.")
        return
    sheet.check([Check("Complete", True, f'Arm "{arm}" ran {min(cycles):,} cycles in {length}.')])
    sheet.check(_kept_up(sheet, series, arm))
    if gate.rehearsal:
        brief = show(seconds, Unit.SECONDS)
        sheet.note([f'"{gate.name}" is a rehearsal of {brief}, not proof of stability.'])
    if not gate.arm and arm != list(sheet.evidence.plan.arms)[-1]:
        sheet.note([f'"{gate.name}" soaked the baseline, "{arm}", since no other arm had passed.'])

    def rule(target: Target) -> Result:
        if target.source.scope == "soak":
            result = criteria.as_it_stands(target, tally)
            if target.metric.name == "faults" and series.faults:
                result.detail = f"The first: {series.faults[0].detail}"
            return result
        found = series.samples(target.source, arm)
        if target.criterion.verb == "drifts":
            result = criteria.drift(target, found)
        else:
            result = criteria.against_limit(target, found, continuous=True)
        if gate.rehearsal and not target.metric.counted and result.verdict != "invalid":
            result.verdict, result.change = "inconclusive", None
            result.detail = f"{criteria.TOO_SHORT}: this is a rehearsal."
        return result

    sheet.judge(rule, arm)
    sheet.found.results += _default_error_limits(sheet, series, arm)


def _loads(sheet: _Sheet, series: Series, arm: str) -> Iterator[tuple[Source, list[Load]]]:
    for source in sheet.sources:
        if source.scope == "load":
            yield source, [it for it in series.samples(source, arm) if isinstance(it, Load)]


def _kept_up(sheet: _Sheet, series: Series, arm: str) -> Iterator[Check]:
    for source, loads in _loads(sheet, series, arm):
        who = f'For "{source.label()}" on arm "{arm}", the client'
        yield load_validity.client_kept_up(who, loads, source.level or 1, sheet.judged(source))


def _healthy_baseline(sheet: _Sheet, series: Series, arm: str) -> Iterator[Check]:
    """Failures make a baseline look slow, and so make any candidate look good."""
    for source, loads in _loads(sheet, series, arm):
        for load in loads:
            if (rate := samples.value(metrics.LOAD["error_rate"], load)) > DEFAULT_ERROR_RATE:
                detail = (
                    f'{show(rate, Unit.FRACTION)} of a run of "{source.label()}" failed on the '
                    f'baseline, "{arm}". The first: {_first_error(load)}'
                )
                yield Check("A healthy baseline", False, detail)


def _default_error_limits(sheet: _Sheet, series: Series, arm: str) -> Iterator[Result]:
    """An engine that drops its hardest requests can have a fine median."""
    for source, loads in _loads(sheet, series, arm):
        if any(
            (target.source, target.criterion.verb) == (source, "is")
            and target.metric.name in ("error_rate", "requests.failed")
            for target in sheet.required
        ):
            continue
        text = f"{source.label('error_rate')} <= {DEFAULT_ERROR_RATE:.0%}"
        whole = samples.pool(loads)
        result = criteria.as_it_stands(targets(sheet.evidence.plan, sheet.gate, text)[0], whole)
        if result.value and isinstance(whole, Load):
            result.arm = arm
            result.detail = f"The limit unless the gate sets one. The first: {_first_error(whole)}"
            yield result


def _first_error(load: Load) -> str:
    return str(load.requests["error"].drop_null()[0])


def _exited(series: Series, arm: str) -> Result:
    """Fails the gate whatever its criteria say."""
    exits = [fault for fault in series.faults if fault.kind == "engine exit"]
    return Result(
        criterion="engine.exits == 0",
        metric="engine.exits",
        unit=Unit.COUNT,
        verdict="fail",
        detail=exits[0].detail,
        arm=arm,
        value=len(exits),
    )
