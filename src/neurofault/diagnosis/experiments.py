"""What the file of a cause gives the engine."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import IntEnum, auto
from typing import TYPE_CHECKING, Any

import numpy as np

from neurofault.core import Cure, Need, Subject
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.outcome import NO_GRADIENTS, NotFound, NotTested, Outcome

if TYPE_CHECKING:
    from neurofault.diagnosis.training.facts import Facts
    from neurofault.diagnosis.training.suspect import Suspect

LEAST_ROWS = 20
MANY_ROWS = 100


class Complexity(IntEnum):
    """How much else a cure could make up for. Of two cures that do as well, the simpler is taken."""

    REARRANGEMENT = auto()  # it moves classes, channels or columns, which helps only where they were misplaced
    ADJUSTMENT = auto()  # it sets a few numbers, such as a scale, a crop or one bias
    STATISTICS = auto()  # it sets many numbers, and reads no label
    WEIGHTS = auto()  # it fits some weights to the labels
    TRAINING = auto()  # it trains all weights, which helps whatever is wrong


class Turn(IntEnum):
    """When a cure is asked for."""

    QUICK = auto()  # in every round
    SLOW = auto()  # unless a quick cure is beyond doubt
    LAST = auto()  # only if no other cure helps


@dataclass(frozen=True, eq=False)
class Proposal:
    """A cure, and the words for the finding that it becomes if the engine chooses and confirms it.

    A cure that fits weights to labels uses only the rows `case.fit`, and any other all of `case.choose`.
    """

    cause: str
    cure: Cure
    complexity: Complexity
    summary: str  # what is wrong
    treated: str  # opens the sentence on its effect, as in "Fed that way"
    _: KW_ONLY
    evidence: str = ""  # what was seen directly
    is_seen: bool = False  # that evidence shows the fault itself
    is_large: bool = False  # the cause's own test has shown that the gain is large enough to matter
    is_fitted: bool = False  # its numbers were fitted to the labels, so no gain is too large for it to be making up
    details: Mapping[str, Any] = field(default_factory=dict)
    advice: str = ""
    for_class: int | None = None  # it is meant to bring this class back, and is judged by its recall
    mends_damage: bool = False  # the fault must harm the training rows too, and so the cure must help them
    may_favour_classes: bool = False  # it could gain by favouring the answers that the data has most of
    covers_up: bool = False  # it fits so many numbers to the labels that it could hide a fault in an earlier layer
    needs_partner: bool = False  # it gains nothing until another cure is added
    showing_all: Cure | None = None  # if the cure cuts a part off each input, which may hide a mark: one without that
    # Given the model with all its cures, this says why the cure shows no cause although it helps, or else returns "".
    check: Callable[[Case], str] | None = None


Proposed = Proposal | NotFound | NotTested


def with_few_rows(subject: Subject, least: int = LEAST_ROWS) -> str | None:
    """The obstacle of most causes."""
    if subject.data.seeds is not None:
        return "the data is a suite of failures; give ordinary data"
    if len(np.unique(subject.groups.copies)) < least:
        return f"it takes at least {least} rows that are not copies of each other"
    return None


def with_a_suite(subject: Subject) -> str | None:
    """The obstacle of a cause that can be seen in any number of ordinary rows."""
    return with_few_rows(subject, least=0)


def without_gradients(subject: Subject) -> str | None:
    """The obstacle of a cause whose cure fits hidden neurons."""
    if not subject.network.has_gradients:
        return NO_GRADIENTS.reason
    if not subject.network.anatomy.layers:
        return "the model has no hidden layer"
    return with_few_rows(subject)


@dataclass(frozen=True)
class Experiments:
    """A cause observes, proposes cures, or names suspects in the training. It knows of no other cause."""

    obstacle: Callable[[Subject], str | None] = with_few_rows  # why it cannot be tested on this model and data
    observe: Callable[[Case], Outcome] | None = None
    cures: Mapping[Turn, Callable[[Case], Proposed]] = field(default_factory=dict)
    suspects: Callable[[Facts], Iterable[Suspect]] | None = None  # in the training
    depends_on_cures: bool = False  # it is observed again once the model has its cures

    def or_for_regions(self, other: Experiments) -> Experiments:
        """These, or the `other` for a model of boxes or masks. Both observe, or both propose in the same turns."""

        def of(subject: Subject) -> Any:
            return other if subject.network.offers(Need.REGIONS) else self

        def proposing(turn: Turn) -> Callable[[Case], Proposed]:
            return lambda case: of(case.subject).cures[turn](case)

        return replace(
            self,
            obstacle=lambda subject: of(subject).obstacle(subject),
            observe=(lambda case: of(case.subject).observe(case)) if self.observe else None,
            cures={turn: proposing(turn) for turn in self.cures},
        )
