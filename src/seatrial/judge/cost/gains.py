"""What an arm's gain is worth: beside the cards that would give as much, and in card-hours."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from seatrial.evidence.cost import Row
from seatrial.evidence.records import Evidence
from seatrial.judge import costing, readings, samples, statistics
from seatrial.judge.cost.figures import figure, shown
from seatrial.judge.measured import Step
from seatrial.judge.samples import Load, Sample
from seatrial.metrics import LOAD, Metric
from seatrial.phrase import Phrase
from seatrial.plan.cost import Cost
from seatrial.plan.targets import Source
from seatrial.units import Unit, show

# The time for which cards wait, and the setting that says how often.
_WAITS = {
    "load_time": "loads_a_day",
    "ready_time": "loads_a_day",
    "stall_time": "checkpoints_a_day",
}


def cards(evidence: Evidence) -> float:
    """The inventory is of one machine, so it speaks only for an engine that runs there."""
    plan, environment = evidence.plan, evidence.environment
    alone = not environment.nodes and readings.is_here(plan)
    return plan.cost.cards or (alone and len(environment.host.accelerators or [])) or math.nan


def as_cards(step: Step, source: Source, before: Load, after: Load) -> Row:
    cost, (baseline, arm) = step.series.plan.cost, step.arms
    old, new = (step.series.samples(source, it) for it in step.arms)
    added = samples.value(LOAD["cost.per_hour"], after) - samples.value(
        LOAD["cost.per_hour"], before
    )
    price = after.rates.price - before.rates.price
    saved, _ = _gain(LOAD["ttft.p50"], old, new)
    gained, share = _gain(LOAD["throughput"], old, new)
    count = cards(step.series.evidence) * share if gained else 0.0
    card = costing.of_items(cost, [cost.card]) if cost.card else costing.Rates()
    instead = count * card.hourly(card.unmetered_watts)
    # The price is won back by what the cards would have cost, less what the arm costs to run.
    margin = instead - (added - (after.rates.amortised - before.rates.amortised))
    payback = 3600 * max(price, 0) / margin / cost.utilisation if margin > 0 else math.inf
    payback = math.nan if math.isnan(margin) else payback
    per_ms = added / (1000 * saved) if saved else abs(added) + math.inf
    found = [
        ("ttft.saved", Phrase("median TTFT saved"), Unit.SECONDS, saved),
        (
            "cost.per_ms_saved",
            Phrase("cost an hour for each millisecond saved"),
            Unit.MONEY,
            per_ms,
        ),
        ("throughput.gained", Phrase("throughput gained"), Unit.FRACTION, share),
        ("cost.added_price", Phrase("added price"), Unit.MONEY, price),
        ("cost.added_per_hour", Phrase("added cost an hour"), Unit.MONEY, added),
        ("cards.equivalent", Phrase("cards for the same throughput"), Unit.COUNT, count),
        ("cards.price", Phrase("price of those cards"), Unit.MONEY, count * card.price),
        ("cards.per_hour", Phrase("cost an hour of those cards"), Unit.MONEY, instead),
        ("payback", Phrase("time to pay back against those cards"), Unit.SECONDS, payback),
    ]
    return Row(
        gate=step.series.gate,
        arm=arm,
        baseline=baseline,
        subject=source.label(),
        figures=[figure(*each, cost.currency) for each in found],
        summary=_summary(cost, arm, count, added, instead, payback),
    )


def _summary(
    cost: Cost, arm: str, count: float, added: float, instead: float, payback: float
) -> Phrase:
    if count == 0:
        return Phrase('Arm "{arm}" showed no gain in throughput, so it replaces no cards.', arm=arm)
    if math.isnan(payback):
        return Phrase(
            'To set arm "{arm}" beside more cards, its cost must be known, with "cost.card" and '
            '"cost.cards".',
            arm=arm,
        )
    values = {
        "arm": arm,
        "count": show(count, Unit.COUNT),
        "added": shown(added, Unit.MONEY, cost.currency),
        "instead": shown(instead, Unit.MONEY, cost.currency),
    }
    if added >= instead:
        return Phrase(
            'Arm "{arm}" adds {added} an hour. The same throughput from {count} more cards '
            "would add {instead}, so it does not pay back within its life.",
            **values,
        )
    if not payback:
        return Phrase(
            'Arm "{arm}" adds {added} an hour, with nothing up front. If all traffic is like this, '
            "the same throughput from {count} more cards would add {instead}.",
            **values,
        )
    return Phrase(
        'Arm "{arm}" adds {added} an hour. If all traffic is like this, the same throughput from '
        "{count} more cards would add {instead}, so it pays back in {payback}.",
        payback=shown(payback, Unit.SECONDS, None),
        **values,
    )


def card_hours(step: Step, source: Source) -> Iterator[Row]:
    """Every card waits while a model loads, and while a save stops the trainer."""
    cost, (baseline, arm) = step.series.plan.cost, step.arms
    old, new = (step.series.samples(source, it) for it in step.arms)
    for name, setting in _WAITS.items():
        if not (metric := source.catalogue.find(name)):
            continue
        saved, times = _gain(metric, old, new)[0], getattr(cost, setting)
        hours = saved * (math.nan if times is None else times) * cards(step.series.evidence) / 3600
        card = costing.of_items(cost, [cost.card]) if cost.card else costing.Rates()
        found = [
            ("time_saved", Phrase("time saved each time"), Unit.SECONDS, saved),
            ("card_hours.per_day", Phrase("card-hours won back a day"), Unit.COUNT, hours),
            (
                "card_hours.worth_per_day",
                Phrase("their worth a day"),
                Unit.MONEY,
                hours * card.hourly(card.unmetered_watts),
            ),
        ]
        if math.isnan(hours):
            summary = Phrase(
                'For card-hours, give "cost.{setting}" and "cost.cards".', setting=setting
            )
        else:
            summary = Phrase(
                'Arm "{arm}" wins back {hours} card-hours a day, for a model like the probe\'s.',
                arm=arm,
                hours=show(hours, Unit.COUNT),
            )
        yield Row(
            gate=step.series.gate,
            arm=arm,
            baseline=baseline,
            subject=source.label(),
            figures=[figure(*each, cost.currency) for each in found],
            summary=summary,
        )


def _gain(metric: Metric, before: Sequence[Sample], after: Sequence[Sample]) -> tuple[float, float]:
    """As an amount and as a share of the baseline. One that may be noise is given no worth."""
    old, new = (np.array([samples.value(metric, it) for it in runs]) for runs in (before, after))
    if not len(old) or len(old) != len(new) or not np.isfinite([old, new]).all() or not old.all():
        return math.nan, math.nan
    gain = statistics.mean(old - new if metric.better == "lower" else new - old)
    return (gain.value, gain.value / float(old.mean())) if gain.low > 0 else (0.0, 0.0)
