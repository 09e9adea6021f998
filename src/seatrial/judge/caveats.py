"""What a sound result still does not show. These go on the report's first page."""

from collections import Counter
from collections.abc import Iterator

from seatrial.evidence.records import Attempt, Evidence, Probed, Resumed, Step
from seatrial.judge.series import Series
from seatrial.phrase import Phrase, listed, term


def of_series(series: Series) -> Iterator[str]:
    plan, wakes = series.plan, [(run.turn.arm, run.wake) for run in series.runs if run.wake]
    paths_by_device: dict[str, dict[str, str]] = {}
    cache_unknown = any(not it.device_cache for arm, _ in wakes for it in plan.storage(arm))
    for arm, wake in wakes:
        for path, device in wake.reads.devices.items():
            paths_by_device.setdefault(device.id, {})[path] = arm
        if wake.reads.by_engine is None:
            yield Phrase("Reads were counted at the device, so they may include another program's.")
    for probe in (probes := series.of(Probed)):
        yield from (
            Phrase('Probe "{probe}": {note}', probe=probe.name, note=note)
            for note in probe.result.notes
        )
        if cold := probe.result.cold:
            cache_unknown |= not probe.device_cache
            for device in cold.reads.devices.values():
                paths_by_device.setdefault(device.id, {})[cold.path] = probe.turn.arm

    if cache_unknown:
        yield Phrase(
            "A cache inside the storage device, or in a virtual machine's host, was not ruled "
            'out: no "device_cache" was declared.'
        )
    for paths in paths_by_device.values():
        if len(set(paths.values())) > 1:
            yield Phrase(
                "{paths} are on the same device, so the arms share their storage.",
                paths=Phrase(" and ").join(paths),
            )
    if retries := sum(series.load(run).totals["retried"] for run in series.runs):
        yield Phrase(
            '"{gate}" needed {count:,.0f} retries, which do not count as failures.',
            gate=series.gate,
            count=retries,
        )
    for name in dict.fromkeys(run.workload for run in series.runs):
        if not getattr(plan.workloads[name], "fresh", True):
            yield Phrase(
                'Workload "{workload}" repeated its prompts, as the plan asked, '
                "so caches were warm.",
                workload=name,
            )
    if not (candidate := series.candidate):
        return
    if plan.arms[candidate].storage and not (probes or wakes):
        yield Phrase(
            'Nothing in "{gate}" reads the storage of arm "{arm}".', gate=series.gate, arm=candidate
        )
    if any(
        (it.action, it.arm) == ("already in place", candidate) for it in series.evidence.of(Step)
    ):
        yield Phrase(
            'The change of arm "{arm}" was already in place, so its baseline had it too.',
            arm=candidate,
        )


def of_history(evidence: Evidence) -> Iterator[str]:
    """One trial in twenty passes by luck on the limit, so a reader must know of the others."""
    if earlier := evidence.of(Attempt):
        counts = Counter(attempt.verdict for attempt in earlier)
        changed = sum(not attempt.same_plan for attempt in earlier)
        before = listed(
            Phrase("{count} {verdict}", count=count, verdict=term(it))
            for it, count in counts.items()
        )
        if changed:
            before += Phrase(" ({count} with a different plan)", count=changed)
        yield Phrase(
            "This is attempt {number} under this name. Before it: {before}.",
            number=len(earlier) + 1,
            before=before,
        )
    for gate, count in Counter(it.gate for it in evidence.of(Resumed) if it.gate).items():
        times = Phrase("once") if count == 1 else Phrase("{count} times", count=count)
        yield Phrase(
            '"{gate}" was interrupted {times} and begun afresh. Only its last run is judged.',
            gate=gate,
            times=times,
        )
