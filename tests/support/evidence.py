"""Made-up records, for testing the judge."""

import re

from seatrial.evidence import requests
from seatrial.judge import samples
from seatrial.plan.schema import Plan
from seatrial.plan.targets import targets
from support import plans


def load(ttfts, *, seconds=1.0, at=0.0, **fields):
    """A request for each time to first token. None is one that failed."""
    usual = {"input_tokens": 160, "output_tokens": 3, "cached_tokens": 0, "gaps": [0.01, 0.01]}
    usual |= {"asked_input": 160, "asked_output": 3}
    rows = [
        requests.Request(index, 0.0, error="cut")
        if ttft is None
        else requests.Request(index, 0.0, ttft, ttft + 0.02, **usual | fields)
        for index, ttft in enumerate(ttfts)
    ]
    return samples.of_requests(requests.table(rows), seconds=seconds, at=at)


def runs(*medians):
    return [load([median]) for median in medians]


def target(text):
    gate = (
        plans.soak(text)
        if re.search("drifts|leak|fluct", text)
        else plans.compare(text, workloads=["chat"])
    )
    gate = plans.inspect(text) if text.startswith("accelerators") else gate
    plan = Plan.model_validate(plans.plan(gate))
    return targets(plan, plan.gates[0], text)[0]
