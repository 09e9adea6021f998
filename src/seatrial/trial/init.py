"""Writes a first plan from what this host has."""

import math
import os
import secrets
from collections.abc import Sequence
from pathlib import Path

import jinja2
import psutil
import yaml

from seatrial.errors import BadInput, suggestion
from seatrial.evidence.host import Host
from seatrial.judge import inventory
from seatrial.measure import devices, scratch
from seatrial.measure.load import endpoint
from seatrial.measure.load.endpoint import Endpoint
from seatrial.plan.values import check_url
from seatrial.trial import inspection

_TEMPLATE = Path(__file__).with_name("init.yaml.jinja")
_SPACE = 10**9  # The size of the plan's KV tier, which is more than its probe writes.
_DISKS = ("ext", "xfs", "btrfs", "zfs", "nfs", "lustre", "gpfs", "beegfs", "ceph", "wekafs")


def write(plan: Path, paths: Sequence[Path], url: str | None, model: str | None) -> None:
    if os.path.lexists(plan):
        raise BadInput(f"{plan} already exists. Name another file.")
    if model and url is None:
        raise BadInput("--model names a model on a server. Give its --url too.")
    beside = plan.parent.absolute()
    folders = list(dict.fromkeys(it.absolute() for it in paths)) or [_nearby_disk(beside)]
    for folder in folders:
        _check(folder)
    if folders[0] != beside and "," in str(folders[0]):
        raise BadInput(f"{folders[0]} has a comma, which separates KV tiers. Use another folder.")
    server = _server(Endpoint.of(check_url(url)), model) if url is not None else None
    text = render(inspection.inspect(None, None, []), folders, server, beside)
    with plan.open("x", encoding="utf-8") as file:
        file.write(text)


def render(
    host: Host, folders: Sequence[Path], server: dict[str, object] | None, beside: Path
) -> str:
    tally = inventory.tally(host)
    disks = [
        {"path": "." if folder == beside else str(folder), "device": devices.backing(folder)}
        for folder in folders
    ]
    tested = {devices.backing(folder).source for folder in folders}
    others = {
        it.device: it
        for it in reversed(psutil.disk_partitions(all=True))
        if it.fstype.startswith(_DISKS) and "rw" in it.opts.split(",") and it.device not in tested
    }
    environment = jinja2.Environment(
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["quoted"] = _quoted
    return environment.from_string(_TEMPLATE.read_text("utf-8")).render(
        found=tally.values,
        cards=", ".join(dict.fromkeys(tally.texts.get("accelerators.model", []))),
        disks=disks,
        others=sorted(others.values(), key=lambda it: it.mountpoint),
        kv=f"{disks[0]['path']}/seatrial-kv-{secrets.token_hex(3)}",
        server=server,
    )


def _nearby_disk(beside: Path) -> Path:
    return Path("/var/tmp") if devices.backing(beside).counters == "none" else beside


def _check(folder: Path) -> None:
    scratch.require_space(folder, _SPACE)
    if devices.backing(folder).counters == "none":
        raise BadInput(f"{folder} is in memory. Give --path a folder on a disk.")


def _server(where: Endpoint, model: str | None) -> dict[str, object]:
    names = [it.id for it in endpoint.models(where) if it.id]
    if not (model or names):
        raise BadInput(f"{where} lists no model. Give --model, or set {where.api_key_env}.")
    if model and names and model not in names:
        raise BadInput(f'{where} does not serve "{model}". {suggestion(model, names)}')
    if not model and len(names) > 1:
        raise BadInput(f"{where} serves several models. Give --model. {suggestion('', names)}")
    model = model or names[0]
    return {"url": str(where), "model": model, "emulated": endpoint.describe(where, model).emulated}


def _quoted(text: str) -> str:
    """On one line, so that a name from a server or a mount stays text, even in a comment."""
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).strip()
