"""An inventory with no plan around it."""

from seatrial.judge import inventory
from seatrial.measure import host
from seatrial.metrics import HOST
from seatrial.trial.single import Reading


def inspect() -> Reading:
    found = host.inspect()
    return Reading(HOST, inventory.tally(found).values, notes=list(inventory.caveats(found)))
