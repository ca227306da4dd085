"""What the tests of the training have shown."""

from dataclasses import dataclass, field, replace

from neurofault.core import Finding
from neurofault.core.evaluation import NEAR_CHANCE
from neurofault.diagnosis.outcome import Found, Outcome
from neurofault.diagnosis.training.proof import Proof
from neurofault.diagnosis.yardsticks import FAR, Level, Yardstick, of_expectation


@dataclass
class Verdicts:
    outcomes: dict[str, Outcome]
    findings: list[Finding] = field(default_factory=list)  # the most important first
    symptoms: list[str] = field(default_factory=list)
    headroom: list[str] = field(default_factory=list)
    headroom_gain: float = 0.0
    proof: Proof | None = None  # of all the findings' changes together

    def add_finding(self, finding: Finding) -> None:
        self.findings.append(replace(finding, place=len(self.findings)))
        self.outcomes[finding.cause] = Found([one for one in self.findings if one.cause == finding.cause])

    def add_symptom(self, sentence: str) -> None:
        if sentence and sentence not in self.symptoms:
            self.symptoms.append(sentence)

    def add_headroom(self, sentence: str, gain: float) -> None:
        self.headroom.append(sentence)
        self.headroom_gain = gain

    def yardsticks(self, expected: float | None) -> list[Yardstick]:
        """What the cured training should reach. One that was cut short need not have come so far."""
        proof = self.proof
        if proof is None or proof.lab.is_shortened:
            return []
        known = [] if expected is None else [of_expectation(Level.of_rows(proof.effect.changed), expected)]
        if proof.skill <= NEAR_CHANCE:
            known.append(Yardstick(1.0, 0.0, FAR, "which is not clearly better than chance"))
        return known
