"""What is wrong with a model, and what to do about it. The terminal, JSON and the reports all draw from these."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    """What to do next: in words, as a command for the shell, and as a call in Python."""

    purpose: str
    command: str
    call: str


@dataclass(frozen=True)
class Finding:
    """One cause, shown for this model by an experiment, and the step that cures it."""

    cause: str
    summary: str
    evidence: str
    step: Step
