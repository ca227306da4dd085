"""What is wrong with a model, and what to do about it. The terminal, JSON and the reports all draw from these."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from torch import Tensor

from neurofault.core.batch import Arrays
from neurofault.core.command import Step
from neurofault.core.examples import Examples
from neurofault.core.model import Weights
from neurofault.core.network import Network
from neurofault.core.options import Options, as_typed
from neurofault.core.paired import Paired
from neurofault.core.result import Json


@dataclass(frozen=True)
class Cure:
    """What puts a cause right: options to feed the model with, other weights, offsets to its outputs, or a network.

    For a backdoor, it is the `triggers` to unlearn: the one that the finding describes, and then other kinds.
    """

    options: Options = field(default_factory=dict)
    weights: Weights = field(default_factory=dict)
    offsets: Tensor | None = None
    shifts: Tensor | None = None  # what the weights add to the outputs, if that is all that they do
    network: Network | None = None
    triggers: Sequence[Any] = ()


@dataclass(frozen=True)
class Finding:
    """One cause, shown for this model by an experiment.

    summary: what is wrong. evidence: how that is known. details: the cause's own keys, such as `flags`.
    before, after: the score on held-out rows without its cure and with all cures, or None if it has none.
    alternatives: the causes that the rows cannot tell from it. location: of a bug in the code, as `file.py:line`.
    command: what to run next.
    """

    cause: str
    summary: str
    evidence: str
    effect: Paired | None = field(default=None, repr=False, compare=False)
    details: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    cure: Cure = field(default_factory=Cure, repr=False, compare=False)
    alternatives: tuple[str, ...] = ()
    location: str = ""
    place: int | None = field(default=None, repr=False, compare=False)  # among the first findings, if not by its cause
    advice: str = ""  # what to do, where no command of ours cures it. It names no cure that was not tried.
    # A finding without a cure explains mistakes in one of two ways.
    set_aside: Sequence[int] = field(default=(), repr=False, compare=False)  # the places of the rows that it explains
    accounts_for: float = field(default=0.0, repr=False, compare=False)  # or so much of the score
    spoils_weights: bool = field(default=False, repr=False, compare=False)  # the model was trained around the fault
    examples: Sequence[Examples] = field(default=(), repr=False, compare=False)
    arrays: Arrays = field(default_factory=dict, repr=False, compare=False)  # its part of trigger.npz
    step: Step | None = field(default=None, repr=False)  # once it is in a result

    @property
    def before(self) -> float | None:
        return self.effect.before if self.effect else None

    @property
    def after(self) -> float | None:
        return self.effect.after if self.effect else None

    @property
    def explains_all(self) -> bool:
        """Whether the model cannot work at all while this stands."""
        return self.spoils_weights and self.accounts_for >= 1

    @property
    def command(self) -> str:
        return self.step.command if self.step else ""

    def for_result(self, step: Step) -> Finding:
        """With what to do next, and without the weights and rows that a result should not keep in memory."""
        details = dict(self.details)
        if self.cure.options:
            details["flags"] = as_typed(self.cure.options)
        summary = f"{self.summary}."
        return replace(
            self, summary=summary, details=details, step=step, cure=Cure(self.cure.options), examples=(), arrays={}
        )

    def to_dict(self) -> Json:
        return {
            "cause": self.cause,
            "summary": self.summary,
            "evidence": self.evidence,
            "before": self.before,
            "after": self.after,
            "alternatives": self.alternatives,
            **({"location": self.location} if self.location else {}),
            "command": self.command,
            "advice": self.step.purpose if self.step else self.advice,
            "call": self.step.call if self.step else "",
            **self.details,
        }
