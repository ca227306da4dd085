"""batch-mixing: the rows of one batch affect each other, as after a `view` that stands for a `permute`."""

from collections.abc import Iterator

from neurofault.diagnosis.experiments import Experiments
from neurofault.diagnosis.training.change import Change
from neurofault.diagnosis.training.facts import (
    Facts,
    Mixing,
)
from neurofault.diagnosis.training.suspect import Evidence, Suspect

SUMMARY = "The rows of a batch affect each other"


def suspects(facts: Facts) -> Iterator[Suspect]:
    closing = facts.head.activations if facts.head else ()
    if not facts.mixes_rows or any(activation.over_batch for activation in closing):
        return
    seen = "The model's answer for a row changes with the rows beside it."
    if facts.mixing is None:
        yield Suspect("batch-mixing", Evidence.SIGN, None, SUMMARY, "", "", seen=seen, in_model=True)
        return
    what, treated, advice = _in_words(facts.mixing)
    yield Suspect(
        "batch-mixing",
        Evidence.SEEN,
        Change(unmixed=True),
        f"{SUMMARY}, since {what}",
        treated,
        advice,
        seen=seen,
        locations=(facts.mixing.location,),
        is_harmful=True,
        in_model=True,
    )


def _in_words(mixing: Mixing) -> tuple[str, str, str]:
    if mixing.operation == "sequence":
        what = "a sequence layer takes the batch axis for the time axis"
        return what, "With batch_first=True", "make that layer with batch_first=True"
    if mixing.operation == "softmax":
        return "a softmax runs over them", "With it over the last axis", "give that softmax dim=-1"
    before, after = ("(" + ", ".join(map(str, shape)).replace("-1", "batch") + ")" for shape in mixing.shapes)
    what = f"a view or reshape turns {before} into {after}, which does not transpose the values"
    return what, "With the axes moved", "move the batch's axis with permute or transpose"


EXPERIMENTS = Experiments(suspects=suspects)
