"""The limits that the user sets for a check, and the conditions that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass

from neurofault.core import Need, Subject
from neurofault.core.errors import InputError
from neurofault.core.options import share
from neurofault.diagnosis.catalogue import CAUSES
from neurofault.diagnosis.examination import Examination
from neurofault.report.gate import conditions, credit_drops, drops
from neurofault.report.gate.baseline import Baseline
from neurofault.report.gate.conditions import Condition
from neurofault.search.record import SearchRecord


@dataclass(frozen=True)
class Limits:
    """Each is named as its flag is. None sets no limit."""

    min_accuracy: float | None = None
    max_broken: float | None = None
    max_drop: float | None = None
    max_class_drop: float | None = None
    fail_on: Sequence[str] = ()

    def __post_init__(self) -> None:
        share("min_accuracy", self.min_accuracy)
        share("max_broken", self.max_broken)
        share("max_drop", self.max_drop)
        share("max_class_drop", self.max_class_drop)

    @property
    def has_drop(self) -> bool:
        return self.max_drop is not None or self.max_class_drop is not None

    @property
    def need_all_rows(self) -> bool:
        return self.min_accuracy is not None or self.has_drop or bool(self.fail_on)

    def require_inputs(self, has_baseline: bool, has_train: bool) -> None:
        """Refuses limits that need something which the user has not given."""
        if self.has_drop and not has_baseline:
            raise InputError("A drop is measured against an earlier run of `check`. Give its folder with --baseline.")
        for cause in self.fail_on:
            if CAUSES[cause].needs_train and not has_train:
                raise InputError(f"--fail-on {cause} needs the training data. Give it with --train.")

    def require_possible(self, subject: Subject) -> None:
        """Refuses limits that mean nothing for this task."""
        drops.require_possible(subject, self.max_class_drop)
        if self.max_broken is not None:
            subject.network.require(Need.LONE_ROWS, "--max-broken", "Leave it out.")

    def judge(
        self, subject: Subject, examination: Examination, search: SearchRecord, baseline: Baseline | None
    ) -> list[Condition]:
        judged = [conditions.answers(subject)] if subject.is_broken else []
        if self.min_accuracy is not None:
            judged.append(conditions.accuracy_of(subject, self.min_accuracy))
        if self.max_broken is not None:
            judged.append(conditions.max_broken(subject, search, self.max_broken))
        if baseline:
            of_drops = credit_drops if subject.network.offers(Need.REGIONS) else drops
            judged += of_drops.conditions(subject, baseline, self.max_drop, self.max_class_drop)
        if self.fail_on:
            judged.append(conditions.fail_on(self.fail_on, examination))
        return judged
