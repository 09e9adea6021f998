"""The Chinese catalogue against all that Seatrial can put in a report."""

import ast
import copy
import pickle
import re
from functools import cache
from pathlib import Path
from string import Formatter
from typing import get_args, get_type_hints

import jinja2
import msgspec
from jinja2.ext import extract_from_ast

import seatrial
from seatrial import metrics
from seatrial.evidence import verdict
from seatrial.evidence.records import Fault
from seatrial.measure.host import pci
from seatrial.metrics.cluster import Across
from seatrial.metrics.telemetry import SIGNALS
from seatrial.phrase import Phrase, listed, plain, sentences, term
from seatrial.plan.probes import storage
from seatrial.plan.targets import ANY
from seatrial.report.language import catalogue, say

SOURCE = Path(seatrial.__file__).parent
PUNCTUATION = {" ", ", ", ".", ":", ": "}


def in_python():
    for path in SOURCE.rglob("*.py"):
        text = path.read_text()
        if not re.search(r"\b(Phrase|Check|term)\(", text):
            continue
        for node in ast.walk(ast.parse(text)):
            called = getattr(node.func, "id", "") if isinstance(node, ast.Call) else ""
            if called in ("Phrase", "Check", "term"):
                first = node.args[0]
                literal = called == "term" or isinstance(first, ast.Constant)
                assert literal or path.name == "phrase.py", f"{path}:{node.lineno}"
                yield from [first.value] if isinstance(first, ast.Constant) else []


def in_templates():
    for path in SOURCE.rglob("*.jinja"):
        tree = jinja2.Environment().parse(path.read_text())
        yield from (
            it for _, _, it in extract_from_ast(tree, ["_"], babel_style=False) for it in it
        )


def kept_as_data():
    catalogues = [ANY, *(it for it in vars(metrics).values() if isinstance(it, metrics.Catalogue))]
    catalogues.append(storage.Settings.model_construct(kind="", model="any").catalogue())
    catalogues.append(Across(catalogues[-1], totals=True))
    for meaning in [it.meaning for each in catalogues for it in each.usual]:
        yield term(meaning).template
    yield from (signal.meaning for signal in SIGNALS.values())
    yield from [verdict.EMULATED, verdict.NOISE_ONLY, verdict.STATISTICS_ONLY]
    yield from [*get_args(verdict.Verdict), "unfinished"]
    yield from get_args(get_type_hints(Fault)["kind"])
    yield from [*pci._ROLES.values(), "switch"]


def placeholders(template):
    return sorted({(name, form) for _, name, form, _ in Formatter().parse(template) if name})


def has_words(template):
    return any(re.search("[A-Za-z]", text) for text, *_ in Formatter().parse(template))


@cache
def used():
    return {*in_python(), *in_templates(), *kept_as_data(), *PUNCTUATION}


def test_everything_has_its_chinese():
    assert sorted(filter(has_words, used() - catalogue("zh").keys())) == []


def test_no_entry_is_unused():
    assert sorted(catalogue("zh").keys() - used()) == []


def test_each_entry_has_the_placeholders_of_its_english():
    entries = catalogue("zh").items()
    assert [en for en, zh in entries if placeholders(en) != placeholders(zh)] == []


def test_phrases_are_translated_to_any_depth_and_names_never():
    inner = Phrase("{count} times", count=3)
    said = sentences("Pass {x}", "", "(" + listed([inner, Phrase("Pass")]) + ")")
    assert said == "Pass {x} (3 times, Pass)"
    assert say(said, "zh") == "Pass {x}(3 次、通过)"
    assert say(term("not {ours}"), "zh") == "not {ours}"


def test_a_phrase_survives_copying_and_is_stored_as_english():
    phrase = Phrase('Arm "{arm}": {detail}', arm="{a}", detail=Phrase("unknown"))
    for again in [pickle.loads(pickle.dumps(phrase)), copy.copy(phrase), copy.deepcopy(phrase)]:
        assert (again, say(again, "zh")) == (phrase, "方案“{a}”：未知")
    assert msgspec.json.encode(phrase, enc_hook=plain) == b'"Arm \\"{a}\\": unknown"'
