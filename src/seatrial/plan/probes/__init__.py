"""The settings and metrics of each kind of probe. A file here, named for its kind, adds one."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Annotated, Union

from pydantic import Field

from seatrial.plan.probe import Probe

KINDS: tuple[type[Probe], ...] = tuple(
    importlib.import_module(f"{__name__}.{found.name}").Settings
    for found in pkgutil.iter_modules(__path__)
)
if TYPE_CHECKING:
    AnyProbe = Probe
else:
    AnyProbe = Annotated[Union[KINDS], Field(discriminator="kind")]  # noqa: UP007

__all__ = ["KINDS", "AnyProbe", "Probe"]
