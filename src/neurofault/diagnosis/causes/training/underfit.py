"""underfit: the training has too few steps, and nothing else is wrong."""

from collections.abc import Iterator

from neurofault.diagnosis.experiments import Experiments
from neurofault.diagnosis.training.change import Change
from neurofault.diagnosis.training.facts import (
    Facts,
)
from neurofault.diagnosis.training.suspect import Evidence, Suspect

FEW_STEPS = 150
LONGER = 4
FAR_LONGER = 16  # it is tried only after few steps
USUAL_RATES = {True: 5e-4, False: 5e-3}  # the least, by whether the optimizer is adaptive


def suspects(facts: Facts) -> Iterator[Suspect]:
    course = facts.course
    if course is None or course.is_cut_short or course.diverged:
        return
    optimizer = facts.optimizer
    has_usual_rate = optimizer is None or optimizer.rate >= USUAL_RATES[optimizer.is_adaptive]
    has_few_steps = course.steps <= FEW_STEPS
    for factor in (LONGER, FAR_LONGER) if has_few_steps else (LONGER,):
        yield Suspect(
            "underfit",
            Evidence.HINT if has_few_steps and has_usual_rate else Evidence.NONE,
            Change(length=factor),
            f"The model is underfitted: its training ends after {course.steps:,} steps, before it has learned",
            f"With {factor} times as many steps",
            f"take {factor} times as many epochs",
            joins_others=factor == LONGER,
        )


EXPERIMENTS = Experiments(suspects=suspects)
