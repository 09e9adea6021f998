"""A gate's verdict as it is being filled in."""

from collections.abc import Callable, Iterable, Iterator

from seatrial.evidence.records import Fault
from seatrial.evidence.verdict import Check, GateVerdict, NodeTable, Result, Verdict, worst
from seatrial.judge import caveats, criteria, load_validity, samples
from seatrial.judge.samples import Load, Sample
from seatrial.judge.series import Series
from seatrial.metrics import LOAD
from seatrial.phrase import Phrase
from seatrial.plan import criteria as grammar
from seatrial.plan.targets import Source, Target, among
from seatrial.units import Unit

DEFAULT_ERROR_RATE = 0.01


class Sheet:
    def __init__(self, sources: list[Source], require: list[str], observe: list[str]) -> None:
        self.sources = sources
        self.required, self.observed = (
            [target for text in texts for target in among(sources, grammar.parse(text))]
            for texts in (require, observe)
        )
        self.results: list[Result] = []
        self.caveats: dict[str, None] = {}
        self.metrics: dict[str, float] = {}
        self.nodes = NodeTable()
        self._checks: dict[tuple[str, str | None], Check] = {}

    @property
    def sound(self) -> bool:
        return all(check.holds for check in self._checks.values())

    def verdict(self) -> Verdict:
        judged = (result.verdict for result in self.results if result.required)
        return worst(judged) if self.sound else "invalid"

    def add_to(self, gate: GateVerdict) -> None:
        gate.results += self.results
        gate.checks += [check for check in self._checks.values() if check not in gate.checks]
        gate.caveats += [caveat for caveat in self.caveats if caveat not in gate.caveats]
        gate.metrics |= self.metrics
        gate.nodes = self.nodes if self.nodes.rows else gate.nodes

    def check(self, checks: Iterable[Check]) -> None:
        """Keeps one of a kind: the first that fails, or else the first for each arm."""
        for check in checks:
            earlier = self._checks.get(kind := (check.name, check.arm))
            if earlier is None or earlier.holds > check.holds:
                self._checks[kind] = check

    def incomplete(self, detail: str) -> None:
        """A trial stops at the first broken check, and that one is the cause to report."""
        if self.sound:
            self.check([Check("Complete", False, detail)])

    def note(self, found: Iterable[str]) -> None:
        self.caveats |= dict.fromkeys(found)

    def examine(self, series: Series) -> None:
        self.check(series.checks())
        self.check(series.kv_checks())
        self.note(caveats.of_series(series))

    def judge(self, rule: Callable[[Target], Result], arm: str | None = None) -> None:
        for required, group in [(True, self.required), (False, self.observed)]:
            for target in group:
                result = rule(target)
                result.required, result.arm = required, arm
                self.results.append(result)

    def report(self, source: Source, found: list[Sample], prefixes: Iterable[str] = ("",)) -> None:
        asked = [it.metric for it in self.required + self.observed if it.source == source]
        for name, value in samples.summary(samples.pool(found), asked).items() if found else []:
            self.metrics |= {prefix + source.label(name): value for prefix in prefixes}

    def kept_up(self, source: Source, loads: list[Load], arm: str) -> None:
        """A warm wake is often just shown, and then its lag misleads no verdict."""
        judged = [target.metric for target in self.required if target.source == source]
        if source.level and (judged or source.phase == "measure"):
            who = Phrase('For "{load}" on arm "{arm}", the client', load=source.label(), arm=arm)
            self.check([load_validity.client_kept_up(who, loads, source.level, judged)])

    def unread(self, series: Series, arm: str) -> Iterator[Check]:
        """Criteria that even the rounds so far give no value for."""
        for target in self.required:
            found = series.samples(target.source, arm)[:1]
            if found and (target.source.scope != "load" or LOAD.find(target.metric.name)):
                result = criteria.as_it_stands(target, found[0])
                if result.verdict == "invalid":
                    yield Check("Every value was read", False, result.detail)

    def limit_errors(self, source: Source, found: list[Sample], arm: str) -> None:
        """An engine that drops its hardest requests can have a fine median."""
        whole, name = samples.pool(found), "error_rate"
        if not samples.value(LOAD[name], whole) > 0 or any(
            (target.source, target.criterion.verb) == (source, "is")
            and target.metric.name in (name, "requests.failed")
            for target in self.required
        ):
            return
        usual = grammar.parse(f"{source.label(name)} <= {DEFAULT_ERROR_RATE:.0%}")
        result = criteria.as_it_stands(among([source], usual)[0], whole)
        result.arm, result.detail = (
            arm,
            Phrase("The limit unless one is set.") + commonest_error(whole),
        )
        self.results.append(result)

    def fail_for(self, fault: Fault) -> None:
        """Fails the gate whatever its criteria say."""
        metric = {"engine exit": "engine.exits", "live limit": "limits.tripped"}.get(
            fault.kind, "faults"
        )
        self.results.append(
            Result(
                criterion=f"{metric} == 0",
                metric=metric,
                unit=Unit.COUNT,
                verdict="fail",
                detail=fault.detail,
                arm=fault.turn.arm,
                value=1,
            )
        )


def commonest_error(sample: Sample) -> str:
    errors = sample.errors.most_common(1) if isinstance(sample, Load) else []
    return Phrase(" The commonest error: {error}", error=errors[0][0]) if errors else ""
