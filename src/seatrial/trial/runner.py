"""A trial, from the plan file to signed evidence."""

import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from seatrial.errors import BadInput, explain
from seatrial.evidence import keys, rundir, signature
from seatrial.evidence.records import FORMAT, Environment, Halted
from seatrial.evidence.rundir import RunDirectory
from seatrial.evidence.verdict import TrialVerdict
from seatrial.judge import gates as judging
from seatrial.judge import trial
from seatrial.measure import host, scratch
from seatrial.nodes import Node
from seatrial.plan.reader import PlanFile
from seatrial.plan.schema import Gate
from seatrial.report import html
from seatrial.trial import gates, preflight
from seatrial.trial.context import Context, Invalid, Progress
from seatrial.trial.rig import EngineDied, Rig
from seatrial.trial.signals import Interrupted, interruptible

_EVIDENCE_SPACE = 16 << 20


@dataclass(frozen=True)
class Ending:
    verdict: TrialVerdict
    bad_input: bool
    """The trial was cut short by something for the user to put right."""


def run(source: PlanFile, out: Path, node: Node, progress: Progress, *, keep: bool) -> Ending:
    model, key = preflight.check(source, node), keys.own()
    scratch.require_space(next(it for it in [out, *out.parents] if it.exists()), _EVIDENCE_SPACE)
    directory = RunDirectory(out, source.plan, _environment(node))
    context = Context(source.plan, source.folder, node, directory, progress)
    rig = Rig(context, model)

    halts: list[Halted] = []
    passed = bad_input = False
    with interruptible() as shield:
        gate = source.plan.gates[0]
        try:
            for gate in source.plan.gates:
                if not _passes(rig, gate):
                    break
            else:
                passed = True
        except (BadInput, OSError, Invalid, Interrupted) as error:
            shield()
            bad_input = isinstance(error, BadInput | OSError)
            halts.append(Halted(gate.name, _reason(error)))
        finally:
            shield()
            if not passed:
                _collect_diagnostics(context)
            for failure in rig.restore(keep=keep and passed):
                progress(failure)
                halts.append(Halted(None, failure))

        for halt in halts:
            directory.record(halt)
        # From the files and not from memory, so that this is the verdict that `verify` will find.
        evidence = rundir.load(out)
        verdict = trial.judge(evidence)
        directory.write_json(rundir.VERDICT, verdict)
        directory.write(rundir.REPORT, html.render(evidence, verdict, keys.identify(key)).encode())
        summary = {"name": verdict.name, "verdict": verdict.verdict, "labels": verdict.labels}
        signature.seal(out, key, {**summary, "format": FORMAT, "rules": verdict.rules})
    return Ending(verdict, bad_input)


def _passes(rig: Rig, gate: Gate) -> bool:
    rig.context.progress(gate.name)
    with suppress(EngineDied):
        gates.run(rig, gate)
    verdict = judging.judge(rig.context.rundir.evidence, gate).verdict
    rig.context.progress(f"{gate.name}: {verdict}")
    return verdict == "pass"


def _reason(error: BadInput | OSError | Invalid | Interrupted) -> str:
    if isinstance(error, Interrupted):
        return f"The trial was stopped by {error}."
    return str(error) if isinstance(error, Invalid) else explain(error)


def _collect_diagnostics(context: Context) -> None:
    """Before the revert, which may destroy what they would show."""
    with suppress(OSError):
        for name, text in context.node.call(host.snapshot).items():
            context.rundir.append_text(f"diagnostics/{name}.txt", text)


def _environment(node: Node) -> Environment:
    return Environment(
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        seed=secrets.randbits(53),  # Never the same twice, or an earlier trial would warm this one.
        host=node.call(host.inspect),
        versions=node.call(host.versions),
    )
