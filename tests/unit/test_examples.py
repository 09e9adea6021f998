import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from seatrial.plan import reader
from seatrial.plan.editors import json_schema
from seatrial.trial.demo import PLANS

ROOT = Path(__file__).parents[2]
PUBLISHED = json.loads((ROOT / "docs/plan.schema.json").read_text())
EDITOR = jsonschema.Draft202012Validator(PUBLISHED)
EXAMPLES = sorted([*ROOT.glob("examples/**/*.yaml"), *PLANS.glob("*.yaml")])


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_is_a_plan_to_seatrial_and_to_an_editor(path):
    assert reader.read(path).plan.gates
    EDITOR.validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("pairs:", "pears:"), ("kind: soak", "kind: sock"), ("pairs: 6", "pairs: six")],
)
def test_an_editor_sees_a_mistake(right, wrong):
    text = (ROOT / "examples/array-vs-local-nvme.yaml").read_text()
    assert not EDITOR.is_valid(yaml.safe_load(text.replace(right, wrong)))


def test_the_published_schema_is_current():
    assert json_schema() == PUBLISHED, "Run: seatrial schema > docs/plan.schema.json"


def test_every_link_in_the_docs_leads_somewhere():
    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            titles = (
                re.findall(r"^#+ (.*)", target.read_text(), re.M)
                if anchor and target.exists()
                else []
            )
            anchors = ["", *(re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in titles)]
            broken += [f"{page.name}: {name}#{anchor}"] * (
                not target.exists() or anchor not in anchors
            )
    assert not broken


def test_every_whole_plan_in_the_docs_can_be_read(tmp_path):
    pages = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    whole = re.findall(r"```yaml\n(name: .*?\ngates:.*?)```", pages, re.S)
    assert len(whole) >= 2
    for text in whole:
        (tmp_path / "plan.yaml").write_text(text)
        reader.read(tmp_path / "plan.yaml")
