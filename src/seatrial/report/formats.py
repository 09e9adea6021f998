"""Which files a report is written to. Each format is the module of its name, with a `render`."""

import importlib
from collections.abc import Sequence
from pathlib import Path

from seatrial.errors import BadInput, suggestion
from seatrial.evidence.signature import MANIFEST
from seatrial.report.document import Report
from seatrial.report.language import LANGUAGES

SUFFIXES = {"html": ".html", "markdown": ".md", "junit": ".xml", "csv": ".csv"}


def choose(
    formats: Sequence[str], outs: Sequence[Path], language: str | None, stem: Path
) -> dict[Path, str]:
    """Each file with its format. Without `outs`, their names begin with `stem`."""
    if language not in (None, *LANGUAGES):
        raise BadInput(f'--lang: no language is called "{language}". Give en or zh.')
    for name in formats:
        if name not in SUFFIXES:
            raise BadInput(f'--format: no format is called "{name}". {suggestion(name, SUFFIXES)}')
    if not outs:
        base = f"{stem}-report.{language}" if language else f"{stem}-report"
        return {Path(base + SUFFIXES[it]): it for it in formats or ["html"] * bool(language)}
    if formats and not len(formats) == len(outs) == len(set(outs)):
        raise BadInput("A file holds one format. Give an --out for each --format.")
    return dict(zip(outs, formats or map(_by_suffix, outs), strict=True))


def _by_suffix(path: Path) -> str:
    for name, suffix in SUFFIXES.items():
        if path.suffix.lower() == suffix:
            return name
    raise BadInput(f"{path} does not end in {', '.join(SUFFIXES.values())}. Give --format.")


def spare(outs: Sequence[Path], sources: Sequence[Path]) -> None:
    """Refuses to write over what is judged, or into anyone's signed evidence."""
    for out in outs:
        real = out.resolve()
        if any((folder / MANIFEST).exists() for folder in real.parents):
            raise BadInput(
                f"{out} is inside signed evidence, and would break its signature. Change --out."
            )
        if real.exists() and any(real.is_relative_to(it.resolve()) for it in sources):
            raise BadInput(f"{out} is among the files being judged. Change --out.")


def write(report: Report, files: dict[Path, str]) -> None:
    for path, name in files.items():
        text: str = importlib.import_module(f"seatrial.report.{name}").render(report)
        path.write_bytes(text.encode())
