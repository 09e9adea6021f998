"""The `telemetry:` section of a plan. The host's own counters need no settings."""

import re
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from seatrial.errors import BadInput
from seatrial.plan.values import Name, OneOrMany, Seconds, Section, Text, check_url, is_loopback

_NODES_AT_FULL_RATE = 16


def _address(text: str) -> str:
    try:
        check_url(re.sub("^https:", "http:", text))
    except BadInput:
        raise BadInput(
            "this must be an http or https address with no login or query, "
            "such as http://127.0.0.1:9400/metrics."
        ) from None
    return text


class Endpoint(Section):
    url: Annotated[str, AfterValidator(_address)]
    certificate: Text | None = None
    """A PEM file to trust, for a server that signs its own."""

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value


class Exporter(Endpoint):
    keep: Annotated[
        list[Annotated[str, Field(pattern=r"^[a-zA-Z_][a-zA-Z0-9_:]*$")]],
        Field(max_length=100),
        OneOrMany,
    ] = []
    """Metrics to record under their own names, beside those that Seatrial knows."""


class Power(Section):
    ipmi: bool = False
    redfish: Endpoint | None = None
    command: Text | None = None
    """Prints watts, as from a PDU."""
    covers: Text | None = None
    """What that command meters, for the report to say."""

    @model_validator(mode="after")
    def _says_what_it_covers(self) -> Self:
        if bool(self.command) != bool(self.covers):
            raise BadInput('"command" and "covers" go together, as in covers: server and array.')
        if self.redfish and urlsplit(self.redfish.url).path in ("", "/"):
            raise BadInput("give the whole Redfish path, such as /redfish/v1/Chassis/1/Power.")
        return self


class Telemetry(Section):
    interval: Annotated[Seconds, Field(ge=0.05, le=600)] = 1
    prometheus: Annotated[dict[Name, Exporter], Field(max_length=64)] = {}
    power: Power = Power()
    serve: Annotated[int, Field(gt=0, lt=1 << 16)] | None = None
    """The loopback port of Seatrial's own /metrics."""

    def divided(self, nodes: int) -> tuple["Telemetry", "Telemetry"]:
        """What a cluster's driver samples, and what each node does: its BMC and its loopback."""
        own = {name: it for name, it in self.prometheus.items() if is_loopback(it.url)}
        others = {name: it for name, it in self.prometheus.items() if name not in own}
        power = self.power.model_copy(update={"ipmi": False})
        interval = self.interval * max(1, nodes / _NODES_AT_FULL_RATE)
        return self.model_copy(update={"prometheus": others, "power": power}), self.model_copy(
            update={
                "interval": min(interval, 600),
                "prometheus": own,
                "power": Power(ipmi=self.power.ipmi),
                "serve": None,
            }
        )
