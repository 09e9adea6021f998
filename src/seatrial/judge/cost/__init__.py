"""From a trial's evidence and the plan's prices to what each arm costs."""

from collections.abc import Iterator

from seatrial.evidence.cost import Account, Row
from seatrial.evidence.records import Evidence, Run
from seatrial.evidence.verdict import EMULATED, TrialVerdict
from seatrial.judge import measured, readings, samples
from seatrial.judge.cost import gains
from seatrial.judge.cost.figures import figure
from seatrial.judge.criteria import POWER_NEEDED
from seatrial.metrics.cost import COST, MONEY, PLATFORM
from seatrial.phrase import Phrase, term
from seatrial.plan.cost import Cost
from seatrial.units import Unit, show


def account(evidence: Evidence, verdict: TrialVerdict) -> Account:
    """An invalid gate has no rows, and only an arm that passed is credited with a gain."""
    cost, found = evidence.plan.cost, Account(currency=evidence.plan.cost.currency)
    rows: dict[tuple[str, str, str], Row] = {}
    for step in measured.steps(evidence, verdict):
        wholes = {(source, arm): load for source, arm, load in step.wholes()}
        for (source, arm), load in wholes.items() if step.judged.verdict != "invalid" else []:
            figures = [
                figure(it.name, term(it.meaning), it.unit, samples.value(it, load), cost.currency)
                for it in COST
            ]
            row = Row(gate=step.series.gate, arm=arm, subject=source.label(), figures=figures)
            rows.setdefault((row.gate, row.subject, arm), row)
        credited = step.passed and len(step.arms) == 2 and cost != Cost()
        for source in step.sources if credited else []:
            if source.scope == "probe":
                found.card_hours += gains.card_hours(step, source)
            elif cost.arms and all((source, arm) in wholes for arm in step.arms):
                before, after = (wholes[source, arm] for arm in step.arms)
                found.gains.append(gains.as_cards(step, source, before, after))
    known = any(it.value is not None for row in rows.values() for it in row.figures)
    if rows and (known or cost.arms):
        found.rows = list(rows.values())
        found.notes = list(_notes(evidence, verdict, found))
    return found


def metrics(found: Account) -> dict[str, float]:
    """Those of the rows are their gates' own already."""
    return {
        f"{row.arm}.{row.subject}.{it.metric}": it.value
        for row in reversed(found.gains + found.card_hours)
        for it in row.figures
        if it.value is not None
    }


def qualify(evidence: Evidence, verdict: TrialVerdict) -> None:
    """A gate that rests on power says, beside its verdict, what that power covers."""
    plan = evidence.plan
    paid = plan.cost.pays_for_power(plan.cost.items(list(plan.arms)))
    names = tuple(f".{it.name}" for it in [*PLATFORM, *(MONEY if paid else [])])
    for gate in verdict.gates:
        judged = (it.metric for it in gate.results if ".accelerators." not in it.metric)
        if any(name.endswith(names) for name in judged):
            gate.caveats += _coverage(evidence)


def _coverage(evidence: Evidence) -> Iterator[Phrase]:
    plan = evidence.plan
    meters = readings.meters(plan, evidence.environment.nodes)
    if "meter" in meters:
        yield Phrase(
            "Power is by a meter that covers: {covers}.", covers=plan.telemetry.power.covers
        )
    elif meters:
        yield Phrase("Power is by the servers' BMCs, which see no array or switch.")
    else:
        yield Phrase(
            'The platform\'s power is unknown: "telemetry.power" has no meter for all of it. '
            "The cards' own readings are only a part, and never stand in for it."
        )
    if any(readings.DOUBTED in readings.during(evidence, run) for run in evidence.of(Run)):
        yield Phrase(
            "In a run, the cards alone drew more than the meter read, so its power is unknown. "
            "The meter must cover every server, and give watts."
        )
    if len(meters) > 1:
        yield Phrase("The meters overlap, so the highest stands and none is added to another.")
    for arm, items in plan.cost.arms.items() if meters else []:
        if watts := sum(item.count * (item.power or 0) for item in items):
            yield Phrase(
                'Arm "{arm}" adds {watts} that the plan declares and no meter read.',
                arm=arm,
                watts=show(watts, Unit.WATTS),
            )


def _notes(evidence: Evidence, verdict: TrialVerdict, found: Account) -> Iterator[Phrase]:
    plan, cost = evidence.plan, evidence.plan.cost
    paid = cost.pays_for_power(cost.items(list(plan.arms)))
    if EMULATED in verdict.labels:
        yield Phrase("The accelerator is emulated, so these figures price no real one.")
    if cost.arms:
        yield Phrase(
            "Prices are the plan's, for a platform that works {share} of the time. Requests and "
            "tokens count only if they succeeded, and met the SLO where there is one.",
            share=show(cost.utilisation, Unit.FRACTION),
        )
    for arm in cost.unpriced(list(plan.arms)):
        yield Phrase('Arm "{arm}" has no prices, so its cost is unknown.', arm=arm)
    if paid and cost.electricity is None:
        yield Phrase('The cost of what is owned is unknown without "cost.electricity".')
    yield from _coverage(evidence)
    power = (it for row in found.rows for it in row.figures if it.metric == "power.mean")
    metered = readings.meters(plan, evidence.environment.nodes)
    if metered and any(it.value is None for it in power):
        yield POWER_NEEDED
    if (found.gains or found.card_hours) and not cost.cards and gains.cards(evidence) > 0:
        yield Phrase(
            'The engine is taken to use all {count} cards found. If not, set "cost.cards".',
            count=gains.cards(evidence),
        )
    if found.gains:
        yield Phrase(
            "Cards are taken to add throughput in proportion to their number, and to be sold in "
            "any fraction. A gain whose 90% interval includes zero counts as none."
        )
