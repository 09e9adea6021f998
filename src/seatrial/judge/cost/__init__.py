"""From a trial's evidence and the plan's prices to what each arm costs."""

from seatrial.evidence.cost import Account
from seatrial.evidence.records import Evidence
from seatrial.evidence.verdict import TrialVerdict


def account(evidence: Evidence, verdict: TrialVerdict) -> Account:
    return Account()
