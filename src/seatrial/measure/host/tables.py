"""Vendors whose tool prints a table. Each is a TextFSM template, ours or the user's."""

import io
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import textfsm

from seatrial import home
from seatrial.errors import BadInput, suggestion
from seatrial.evidence.host import Accelerator, Host
from seatrial.measure.host import pci
from seatrial.measure.tools import number, whole, word

_TEXTS = ["MODEL", "DRIVER", "FIRMWARE", "HEALTH", "MEMORY_TYPE"]
_NUMBERS = ["MEMORY", "MEMORY_USED", "USE", "POWER", "POWER_LIMIT", "TEMPERATURE", "ECC"]
_VALUES = ["ID", "CHIP", "ADDRESS", *_TEXTS, *_NUMBERS]
_LONGEST_LINE = 1000


@dataclass(frozen=True)
class Template:
    name: str
    vendor: str
    command: str | None
    recognise: re.Pattern[str]
    source: str


def templates() -> list[Template]:
    """The user's come first, and replace ours of the same name."""
    config = home.find(home.CONFIG)
    paths: dict[str, Path] = {}
    for folder in filter(None, [config, Path(__file__).parent]):
        for path in sorted(folder.glob("vendors/*.textfsm")):
            paths.setdefault(path.stem, path)
    return [_template(path) for path in paths.values()]


def _template(path: Path) -> Template:
    source = path.read_text(encoding="utf-8-sig", errors="replace")
    header = dict(re.findall(r"^# (vendor|command|recognise): *(.*\S)", source, re.M))
    try:
        if missing := {"vendor", "recognise"} - header.keys():
            raise BadInput(f'it needs a line that starts "# {min(missing)}: "')
        values = textfsm.TextFSM(io.StringIO(source)).header
        for value in set(values) - set(_VALUES):
            raise BadInput(f'"{value}" is no value of a card. {suggestion(value, _VALUES)}')
        if "ID" not in values:
            raise BadInput('it needs "Value Required ID"')
        shlex.split(header.get("command", ""))
        recognise = re.compile(header["recognise"], re.M)
    except (ValueError, re.error, textfsm.TextFSMTemplateError) as error:
        raise BadInput(f"{path}: {str(error).rstrip('.')}.") from error
    return Template(path.stem, header["vendor"], header.get("command"), recognise, source)


def read(text: str) -> Host | None:
    text = "\n".join(line[:_LONGEST_LINE].strip() for line in text.splitlines())
    template = next((it for it in templates() if it.recognise.search(text)), None)
    if not template:
        return None
    try:
        rows = textfsm.TextFSM(io.StringIO(template.source)).ParseTextToDicts(text)
    except textfsm.TextFSMError as error:
        raise BadInput(f"the template for {template.vendor} refused it: {error}") from error
    cards = [_card(template.vendor, row) for row in rows]
    if not cards:
        raise BadInput(f"this is {template.vendor}'s tool, but no card could be read from it")
    # The row that a template skips is likely to be the broken card's.
    listed = {pci.address(it[0]) for it in pci.ADDRESS.finditer(text)}
    if "ADDRESS" in rows[0] and (lost := listed - {card.address for card in cards}):
        raise BadInput(f"the row of the {template.vendor} card at {lost.pop()} could not be read")
    return Host(accelerators=cards)


def _card(vendor: str, row: dict[str, str]) -> Accelerator:
    card = Accelerator(
        vendor=vendor,
        id=".".join(filter(None, [row["ID"], row.get("CHIP")])),
        address=pci.address(row.get("ADDRESS")),
        memory=whole(row.get("MEMORY"), 1 << 20) or None,
        memory_used=whole(row.get("MEMORY_USED"), 1 << 20),
        use=number(row.get("USE"), 0.01),
        power=number(row.get("POWER")),
        power_limit=number(row.get("POWER_LIMIT")),
        temperature=number(row.get("TEMPERATURE")),
        ecc_uncorrected=whole(row.get("ECC")),
    )
    for name in _TEXTS:
        setattr(card, name.lower(), word(row.get(name)))
    if row.get("HEALTH", "").lower().startswith("unknown"):  # Said of a card that does not answer.
        card.health = row["HEALTH"]
    return card
