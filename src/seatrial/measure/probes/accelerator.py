"""Times every card through torch, in a process of its own so that it leaves their memory free."""

import json
import re
import sys
from pathlib import Path
from statistics import median

from seatrial.errors import BadInput
from seatrial.evidence.probes import ProbeResult
from seatrial.measure import tools
from seatrial.measure.probes import Place
from seatrial.plan.probes.accelerator import Settings
from seatrial.units import show

_BEHIND = 0.9
_MOST_CARDS, _START = 64, 600
_HAS_TORCH = "import importlib.util as it, sys; sys.exit(not it.find_spec('torch'))"


def check(settings: Settings, place: Place) -> None:
    python = settings.python or sys.executable
    if failure := tools.run([python, "-c", _HAS_TORCH], 60, place.folder, place.env).failure:
        raise BadInput(
            f"torch was not found: {python} {failure}. Run: pip install torch, "
            'or set "python" to one that has your vendor\'s torch.'
        )


def run(settings: Settings, place: Place) -> ProbeResult:
    check(settings, place)
    script = Path(__file__).with_name("torch_script.py").read_text()
    command = [settings.python or sys.executable, "-c", script, json.dumps(settings.model_dump())]
    limit = _START + 3 * _MOST_CARDS * settings.duration
    printed = tools.run(command, limit, place.folder, place.env)
    way_out = 'Set "python" to one that has your vendor\'s torch, or stop what fills the cards.'
    if not (report := tools.json_in(printed.require("The probe", way_out))):
        raise BadInput(f"The probe printed no result. {way_out}")
    result = summarise(settings, report["cards"])
    result.tool, result.output = f"torch {report['torch']} on {report['kind']}", printed.out
    if report["kind"] == "cpu":
        result.notes.append("These are the CPU's figures, and say nothing of any accelerator.")
        result.values["devices"] = 0
    elif (count := len(report["cards"])) > 1:
        _collectives(result, count, place)
    return result


def summarise(settings: Settings, cards: list[dict[str, float]]) -> ProbeResult:
    """The slowest card stands for all. Each is held against the median of the others."""
    result, behind = ProbeResult("torch", {"devices": len(cards)}, notes=[]), set()
    for name in cards[0]:
        rates, unit = [card[name] for card in cards], settings.catalogue()[name].unit
        result.values[name] = min(rates)
        for index, rate in enumerate(rates if rates[1:] else []):
            if rate < _BEHIND * (usual := median(rates[:index] + rates[index + 1 :])):
                behind.add(index)
                figures = f"{show(rate, unit)}, and the others {show(usual, unit)}"
                result.notes.append(f"Card {index} has a {name} of {figures}.")
    result.values["outliers"] = len(behind)
    return result


def _collectives(result: ProbeResult, count: int, place: Place) -> None:
    if not (tool := tools.find("all_reduce_perf", place.env)):
        result.notes.append(
            "All-reduce was not measured. Run make in nccl-tests or rccl-tests, "
            "and put all_reduce_perf on the PATH."
        )
        return
    options = f"-b 64M -e 1G -f 4 -c 1 -g {count}"
    printed = tools.run([tool, *options.split()], _START, place.folder, place.env)
    result.output += printed.out
    result.values["all_reduce.bandwidth"] = all_reduce(printed.require("all_reduce_perf"))


def all_reduce(text: str) -> float:
    """The bus bandwidth at the largest size, out of place. Releases differ in their columns."""
    header = re.search(r"^#\s+(size\s+count\b.*\sbusbw(?!\S).*)", text, re.M)
    wrong = re.search(r"Out of bounds values\s*:\s*(\d{1,20})\b", text)
    names = header[1].split() if header else []
    rows = [it for it in map(str.split, text.splitlines()) if it and len(it) == len(names)]
    rows = [row for row in rows if re.fullmatch(r"\d{1,20}", row[0])]
    largest = max(rows, key=lambda row: int(row[0]), default=[])
    busbw = largest[names.index("busbw")] if largest else None
    if not (wrong and (bandwidth := tools.number(busbw, 1e9)) and bandwidth > 0):
        raise BadInput("all_reduce_perf printed no whole result that Seatrial can read.")
    if int(wrong[1]):
        raise BadInput(f"all_reduce_perf found {wrong[1]} wrong sums. Have the links checked.")
    return bandwidth
