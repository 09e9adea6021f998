"""An inventory with no plan around it."""

from collections.abc import Sequence
from pathlib import Path

from seatrial.errors import BadInput, suggestion
from seatrial.evidence.host import Host
from seatrial.evidence.verdict import Result
from seatrial.judge.samples import Tally
from seatrial.measure.host import capture, outputs
from seatrial.metrics import HOST


def inspect(source: Path | None, save: Path | None, paths: Sequence[Path]) -> Host:
    if source and (save or paths):
        raise BadInput("--save and --path look at this machine. Leave them out, or --from.")
    if source:
        return outputs.saved(source)
    found = capture.take(paths)
    if save:
        capture.save(found, save)
    return outputs.combine(found)


def judge(tally: Tally, text: str) -> Result:
    # Here, since SciPy takes longer to load than an inventory does to take.
    from seatrial.judge.criteria import as_it_stands
    from seatrial.plan import criteria
    from seatrial.plan.targets import Source, Target

    criterion = criteria.parse(text)
    if not (metric := HOST.find(criterion.subject.lower())):
        known = suggestion(criterion.subject, (it.name for it in HOST.usual))
        raise BadInput(f'--require: unknown metric "{criterion.subject}". {known}')
    if criterion.verb != "is":
        raise BadInput(f'--require: "{criterion.verb}" needs runs to compare. Use ==, <= or >=.')
    limit = criteria.limit(criterion, metric)
    return as_it_stands(Target(criterion, Source("host", HOST), metric, limit), tally)
