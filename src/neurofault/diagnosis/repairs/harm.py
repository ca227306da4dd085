"""What a repair may cost. Every method is held to this, on held-out rows as the user gave them."""

import numpy as np

from neurofault.core import Evaluation, Paired, Subject
from neurofault.core.collapse import Answers, collapsed
from neurofault.core.errors import listing

MAX_DROP = 0.01  # the accuracy that a repair may cost, unless the user gives another limit
STANDARD_ERRORS = 1.64  # from a measured drop to its one-sided bound at 95% confidence
UNPROVEN_DROP = 0.03  # the rows must rule out that the drop in accuracy passes the limit by more than this
# The verdict mentions a class whose recall falls by this much, if it also loses this many right answers.
NOTED_FALL = 0.1
NOTED_ROWS = 5


def unjudgeable(held: Subject) -> str | None:
    """Why these rows could not show what a repair costs, and what would let them."""
    missing = held.missing_classes
    if len(missing):
        noun = held.task.wording.classes_noun
        names = listing([held.class_names[number] for number in missing])
        return (
            f"the held-out rows lack {len(missing):,} of the model's {noun} "
            f"({names}), so harm to those could not be seen. "
            f"Give rows of all its {noun}, in the data or with --holdout"
        )
    blind_spot = held.task.blind_spot(held)
    if blind_spot:
        return blind_spot
    if held.data.seeds is not None:
        return "the data is a suite of failures, so harm to ordinary inputs could not be seen. Give some with --holdout"
    return None


def objection(held: Subject, after: Evaluation, max_drop: float) -> str | None:
    """A sentence on why the repair costs too much, if it does or may. `after` is the repaired model's evaluation."""
    overall = Paired.of(held, np.arange(len(held)), held.evaluation.passed, after.passed)
    measures = {held.task.metric: overall, **held.task.even_scores(held, overall)}
    allowed = f"--max-drop allows {100 * max_drop:g}"

    for name, effect in measures.items():
        drop = -effect.gain
        if drop > max_drop + 1e-9:
            return f"That costs {100 * drop:.2f} points of {name}, and {allowed}."

    class_effects = held.task.class_effects(held, overall.rows, after)
    for name, effect in zip(held.class_names, class_effects, strict=False):
        drop = -effect.gain
        least_drop = drop - STANDARD_ERRORS * effect.error
        if least_drop > max_drop:
            cost = f"That costs the label {name} {100 * drop:.1f} points of accuracy"
            return f"{cost} where half of the rows have it, and {allowed}."

    lost_classes = _collapsed(held, after)
    if lost_classes:
        return f"It loses nearly all right answers for {listing(lost_classes)}."

    for name, effect in measures.items():
        most_drop = STANDARD_ERRORS * effect.error - effect.gain
        if most_drop > max_drop + UNPROVEN_DROP:
            bound = f"it costs at most {100 * most_drop:.1f} points of {name}"
            return f"With so few rows, we only know that {bound}, and {allowed}."
    return None


def worst_class(held: Subject, after: Evaluation) -> str | None:
    """A sentence on the class that pays most for the repair, if it clearly pays."""
    if not held.task.confuses_classes:
        return None
    rows = np.bincount(held.classes)
    right_before = np.bincount(held.classes, held.evaluation.passed)
    right_after = np.bincount(held.classes, after.passed)
    lost = right_before - right_after
    fall = np.where(lost >= NOTED_ROWS, lost / rows.clip(1), 0)
    worst = int(fall.argmax())
    if fall[worst] < NOTED_FALL:
        return None
    recall_before = right_before[worst] / rows[worst]
    recall_after = right_after[worst] / rows[worst]
    return f"The recall of class {held.names[worst]} falls from {recall_before:.0%} to {recall_after:.0%}."


def _collapsed(held: Subject, after: Evaluation) -> list[str]:
    """Names the classes that lose nearly all their right answers."""
    answers = Answers.of_classes(held.units.passed, held.task.units(after, held.y), after.margin)
    return [f"the {held.task.wording.class_noun} {held.class_names[number]}" for number in collapsed(answers)]
