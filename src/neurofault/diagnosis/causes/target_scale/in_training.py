"""Targets whose size keeps the model from learning them."""

from collections.abc import Iterator

from neurofault.core.objective import SQUARED_ERROR
from neurofault.diagnosis.training.change import Change, Scaling
from neurofault.diagnosis.training.facts import (
    Facts,
)
from neurofault.diagnosis.training.suspect import Evidence, Suspect

# Of the targets' root mean square. A fresh model's outputs have a size of about 1.
LARGE = 100
SOMEWHAT_LARGE = 10
SMALL = 0.01  # of their standard deviation


def suspects(facts: Facts) -> Iterator[Suspect]:
    loss = facts.loss
    if loss is None or loss.family != SQUARED_ERROR or facts.objective is None or facts.objective.closing:
        return
    targets = loss.targets
    is_small = 0 < targets.std.max() < SMALL
    if not is_small and targets.size < SOMEWHAT_LARGE:
        return
    yield Suspect(
        "target-scale",
        Evidence.SIGN if is_small or targets.size > LARGE else Evidence.NONE,
        Change(targets=Scaling.standardising(targets)),
        f"The targets {'vary too little' if is_small else 'are too large'} for the model to learn them",
        "With them standardised",
        "train on (targets - mean) / std, and turn the model's outputs back with outputs * std + mean",
        seen=f"The targets run {targets}.",
        locations=(loss.location,),
        in_model=True,
    )
