"""From a trial's evidence to what to do next."""

from seatrial.evidence.advice import Advice
from seatrial.evidence.records import Evidence
from seatrial.evidence.verdict import TrialVerdict


def advise(evidence: Evidence, verdict: TrialVerdict) -> Advice:
    return Advice()
