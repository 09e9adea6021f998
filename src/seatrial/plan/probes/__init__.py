"""The settings and metrics of each kind of probe. A file here, named for its kind, adds one."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Annotated, Union

from pydantic import Field

from seatrial.plan.probe import Probe

if TYPE_CHECKING:
    AnyProbe = Probe
else:
    _modules = (f"{__name__}.{found.name}" for found in pkgutil.iter_modules(__path__))
    _kinds = tuple(importlib.import_module(name).Settings for name in _modules)
    AnyProbe = Annotated[Union[_kinds], Field(discriminator="kind")]  # noqa: UP007

__all__ = ["AnyProbe", "Probe"]
