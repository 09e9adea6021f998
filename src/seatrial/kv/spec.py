"""Tiers as users write them: ram=64GB, /nvme/kv=2TB:10TB/day or s3://bucket/kv=100TB."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from seatrial import units
from seatrial.errors import BadInput
from seatrial.kv.segment import Medium

RAM = "ram"
MAX_TIERS = 16
CREDENTIALS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"


class Spec(NamedTuple):
    place: str
    budget: int
    daily_writes: int | None = None


def parse(tiers: Iterable[str] | str, *, sized: bool = True) -> list[Spec]:
    """Unless `sized`, a place alone will do, and has a budget of zero."""
    texts = tiers.split(",") if isinstance(tiers, str) else tiers
    specs = [_parse(text.strip(), sized) for text in texts if text.strip()]
    if not 0 < len(specs) <= MAX_TIERS:
        raise BadInput(
            f'A store needs a tier, such as "ram=64GB" or "/nvme/kv=2TB", and at most {MAX_TIERS}.'
        )
    places = [spec.place for spec in specs]
    if twice := [place for place in places if places.count(place) > 1]:
        raise BadInput(f"KV tier {twice[0]} is named twice. Give it once, with its whole budget.")
    return sorted(specs, key=lambda spec: spec.place != RAM)


def _parse(text: str, sized: bool) -> Spec:
    if re.match(r"\w+://([^/]*@|[^/]*:.*@)", text):  # A tier's name goes into logs and metrics.
        raise BadInput(f"A KV tier's address holds credentials. {CREDENTIALS}.")
    whole = text if sized or "=" in text else f"{text}=0"
    place, _, sizes = (part.strip() for part in whole.rpartition("="))
    if not place or (re.match(r"\w+://", place) and not re.match(r"s3://[^/]", place)):
        raise BadInput(
            f'KV tier "{text}" is neither ram=SIZE, FOLDER=SIZE nor s3://BUCKET/PREFIX=SIZE, '
            "as in /nvme/kv=2TB."
        )
    budget, limited, writes = (part.strip() for part in sizes.partition(":"))
    daily = re.fullmatch(r"(.+?)\s*/\s*day", writes, re.I)
    if place.lower() == RAM:
        place = RAM
    elif place.startswith("s3://"):
        place = place.rstrip("/")
    else:
        place = os.path.normpath(Path(place).expanduser().absolute())
    try:
        if limited and (place == RAM or not daily or not _size(daily[1])):
            raise BadInput("a write budget is for a folder or S3, as in /nvme/kv=2TB:10TB/day.")
        return Spec(place, _size(budget), _size(daily[1]) if daily else None)
    except BadInput as error:
        raise BadInput(f'KV tier "{text}": {error}') from None


def _size(text: str) -> int:
    return int(text) if text.isdecimal() else int(units.parse(text, units.Unit.BYTES))


def medium(place: str, deadline: float) -> Medium:
    if place.startswith("s3://"):
        from seatrial.kv.bucket import Bucket

        return Bucket(place, deadline)
    from seatrial.kv.folder import Folder

    return Folder(Path(place))
