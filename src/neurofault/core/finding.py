"""What is wrong with a model, and what to do about it. The terminal, JSON and the reports all draw from these."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from neurofault.base.result import Json


@dataclass(frozen=True)
class Step:
    """What to do next: in words, as a command for the shell, and as a call in Python."""

    purpose: str
    command: str
    call: str


@dataclass(frozen=True)
class Finding:
    """One cause, shown for this model by an experiment.

    before, after: held-out accuracy without and with the cure, or None. details: the cause's own keys, such as `flags`.
    step: what to do about it.
    """

    cause: str
    summary: str
    evidence: str
    before: float | None
    after: float | None
    details: Mapping[str, Any]
    step: Step

    @property
    def command(self) -> str:
        return self.step.command

    def to_dict(self) -> Json:
        own = {name: getattr(self, name) for name in ("cause", "summary", "evidence", "before", "after", "command")}
        return own | {"advice": self.step.purpose, "call": self.step.call, **self.details}
