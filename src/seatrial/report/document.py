"""What a report is made from, in any format."""

from collections.abc import Sequence
from dataclasses import dataclass

from seatrial.evidence.records import Evidence
from seatrial.evidence.verdict import TrialVerdict
from seatrial.report import language


@dataclass(frozen=True)
class Report:
    verdict: TrialVerdict
    evidence: Evidence | None = None
    """None for runs that were made elsewhere."""
    language: str = "en"
    signers: Sequence[str] = ()
    plan_signers: Sequence[str] = ()
    sealed: bool = False
    """It is the report in the run directory, which the signatures cover."""

    def say(self, text: object) -> str:
        return language.say(text, self.language)
