"""Runs a bundle's plan again, and sets the two results side by side."""

import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from seatrial.errors import BadInput
from seatrial.evidence import rundir
from seatrial.evidence.records import Environment
from seatrial.evidence.secrets import MASK, commands
from seatrial.evidence.verdict import Result, TrialVerdict
from seatrial.measure.load import prompts
from seatrial.plan import reader
from seatrial.plan.probe import PathProbe
from seatrial.plan.reader import PlanFile
from seatrial.plan.schema import Plan
from seatrial.report import wording
from seatrial.trial import forecast

_MOMENTARY = (".use", ".power", ".temperature", ".memory_used")


def plan_of(bundle: Path, own_copy: Path | None) -> PlanFile:
    """To run in the current folder. Masked variables are taken from the user's environment."""
    if own_copy:
        source = reader.read(own_copy)
        if rundir.plan_json(source.plan) != (bundle / rundir.PLAN).read_bytes():
            raise BadInput(f"{own_copy} is not the plan that {bundle} ran.")
        return source
    plan = rundir.load(bundle).plan
    for arm in plan.arms.values():
        arm.env.update(
            {name: os.environ.get(name, it) for name, it in arm.env.items() if it == MASK}
        )
    for name, text in commands(plan):
        if MASK in text:
            raise BadInput(
                f'The bundle hides a secret in "{name}". '
                "If that is a variable, set it. Otherwise give the original plan with --plan."
            )
    return reader.pin_traces(PlanFile(plan, Path.cwd() / bundle.absolute().name, {(): 1}))


def effects(plan: Plan) -> Iterator[str]:
    """All that the plan runs, contacts or writes to. Quoted, so that nothing can hide in it."""
    yield from (it.replace(repr(MASK), "from your environment") for it in forecast.settings(plan))
    if cluster := plan.cluster:
        yield f"does all of this on the nodes of the Ray cluster at {cluster.address!r}"
    if plan.engine:
        yield from (
            f"contacts {url!r}, with any key in ${plan.engine.api_key_env!r}"
            for url in plan.engine.url
        )
    sampled = [*plan.telemetry.prometheus.values(), plan.telemetry.power.redfish]
    yield from (f"contacts {it.url!r}" for it in sampled if it)
    if plan.telemetry.power.redfish:
        yield "sends $SEATRIAL_REDFISH_AUTH to the last of those"
    if plan.telemetry.power.ipmi:
        yield "runs ipmitool"
    if plan.telemetry.serve:
        yield f"listens on loopback port {plan.telemetry.serve}"
    named = [it for it in (plan.tokenizer, plan.model) if it and it != prompts.WORDS]
    yield from (f"may download {name!r}" for name in named)
    yield from (f"writes to {it.path!r}" for arm in plan.arms.values() for it in arm.storage or [])
    yield from (f"sends {it.file!r}" for it in plan.workloads.values() if it.kind == "trace")
    for gate in plan.gates:
        for probe in getattr(gate, "probes", {}).values():
            verb = "writes and probes" if isinstance(probe, PathProbe) else "probes"
            yield f"{verb} {probe.model_dump(exclude_defaults=True)!r}"


def environment_changes(before: Environment, after: Environment) -> list[str]:
    old, new = (
        dict(_flat(msgspec.to_builtins({**it.versions, "host": it.host}), ""))
        for it in (before, after)
    )
    names = [it for it in dict.fromkeys([*old, *new]) if not it.endswith(_MOMENTARY)]
    changed = (name for name in names if old.get(name) != new.get(name))
    return [
        f"{name}: {old.get(name, 'absent')} then, {new.get(name, 'absent')} now" for name in changed
    ]


def _flat(value: object, path: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flat(item, f"{path}.{key}")
    else:
        yield path[1:], value


def disagreements(before: TrialVerdict, after: TrialVerdict) -> Iterator[str]:
    for old, new in zip(before.gates, after.gates, strict=True):
        if old.verdict != new.verdict:
            yield f"{old.name}: {old.verdict or 'not run'} then, {new.verdict or 'not run'} now"
        again = {(it.criterion, it.metric, it.arm): it for it in new.results}
        for result in old.results:
            other = again.get((result.criterion, result.metric, result.arm))
            if (
                other
                and result.required
                and (result.verdict != other.verdict or _apart(result, other))
            ):
                then, now = (f"{wording.measured(it)} ({it.verdict})" for it in (result, other))
                yield f"{wording.criterion(result)}: {then} then, {now} now"


def _apart(one: Result, other: Result) -> bool:
    """Two intervals that do not overlap."""
    changes = [it.change for it in (one, other) if it.change]
    lows = [it.low for it in changes if it.low is not None]
    highs = [it.high for it in changes if it.high is not None]
    return len(lows) == len(highs) == 2 and max(lows) > min(highs)
