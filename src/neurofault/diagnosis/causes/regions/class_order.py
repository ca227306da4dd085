"""class-order: the model's classes are numbered in another way than the data's ids or mask values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from neurofault.core import Cure, Subject
from neurofault.core.errors import capitalised, listing
from neurofault.core.options import Options
from neurofault.core.region_task import NO_CLASS, UNNAMED, Numbering, RegionTask
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.causes.regions.trials import task_of
from neurofault.diagnosis.experiments import Complexity, Experiments, Proposal, Proposed, Turn
from neurofault.diagnosis.outcome import NotFound

LEAST_OBJECTS = 3  # for an output to be moved to their class
CLEAR_MAJORITY = 0.7  # of an output's objects that must be of one class
LEAST_SHARE = 0.05  # of that class's objects
LEFT_BEHIND = 0.15  # the most that an output may keep of its present class, or that class of any output
NEARLY_AS_MANY = 0.9  # A usual numbering also fits the classes that these rows lack, so it may explain fewer.
MOST_IGNORED = 3  # values of masks
MOST_ROWS = 500


def propose(case: Case) -> Proposed:
    if case.nothing_to_gain:
        return NotFound()
    subject = case.subject
    task = task_of(subject)
    rows = case.rows(case.choose, MOST_ROWS)
    evaluation = subject.evaluate(rows)
    confusion = task.confusion(evaluation, subject.y[rows])
    numbering = _best_numbering(task, confusion)
    places = numbering.places if numbering else task.places
    ignored = task.unjudged(evaluation, subject.y[rows], places)
    options = _options(subject, numbering, ignored if len(ignored) <= MOST_IGNORED else [])
    if not options or not confusion.any():
        return NotFound()

    sentences = []
    if numbering:
        sentences.append(f"The model numbers its classes {numbering.words}")
    if "ignore" in options:
        values = listing([task.classes.written[label] for label in ignored])
        sentences.append(f"The masks have a value that is no class of the model, and should not be judged ({values})")
    return Proposal(
        "class-order",
        Cure(options=options),
        Complexity.REARRANGEMENT,
        ". ".join(sentences),
        "Matched that way",
        evidence=_examples(task, confusion, places),
        advice="In your own pipeline, map the model's classes onto the data's in that way.",
    )


def _padded(places: Sequence[int], width: int) -> np.ndarray:
    return np.array([*places, *[NO_CLASS] * width])[:width]


def _explained(confusion: np.ndarray, places: Sequence[int]) -> float:
    """How much the outputs get right. A class counts by the root of its size, or the background would decide alone."""
    classes = _padded(places, confusion.shape[1])
    weighted = confusion / np.sqrt(confusion.sum(1, keepdims=True)).clip(1)
    return float(weighted[classes, np.arange(len(classes))][classes != NO_CLASS].sum())


def _best_numbering(task: RegionTask, confusion: np.ndarray) -> Numbering | None:
    """None if the present one is as good."""
    usual = max(task.numberings(), key=lambda numbering: _explained(confusion, numbering.places))
    present = _explained(confusion, task.places)
    start = usual.places if NEARLY_AS_MANY * _explained(confusion, usual.places) > present else task.places
    matched = _matched(confusion, start, task.output_count)
    if _explained(confusion, start) < NEARLY_AS_MANY * _explained(confusion, matched):
        return Numbering(matched, "in another way than the data")
    if start is not task.places:
        return usual
    is_moved = _explained(confusion, matched) > present
    return Numbering(matched, "in another way than the data") if is_moved else None


def _matched(confusion: np.ndarray, start: Sequence[int], count: int | None) -> tuple[int, ...]:
    """Moves each output to the class that nearly all its objects have, if that class has no other output to speak of.

    So several outputs may stand for one class, as cat and dog do for a pet.
    """
    width = max(confusion.shape[1], len(start))
    confusion = np.pad(confusion, ((0, 0), (0, width - confusion.shape[1])))
    present = _padded(start, width)
    is_served = np.array([row[present == label].sum() > LEFT_BEHIND * row.sum() for label, row in enumerate(confusion)])
    places = present.copy()
    for output, counts in enumerate(confusion.T):
        label = counts.argmax()
        is_clear = counts[label] >= max(
            LEAST_OBJECTS, CLEAR_MAJORITY * counts.sum(), LEAST_SHARE * confusion[label].sum()
        )
        if is_clear and not is_served[label]:
            places[output] = label
    # An output whose class another has taken gets one that is left over, as in an exchange.
    moved = np.flatnonzero(places != present)
    displaced = [output for output in np.flatnonzero(np.isin(present, places[moved])) if output not in moved]
    left_over = [label for label in present[moved] if label not in places]
    is_exchange = len(displaced) == len(left_over) == 1
    places[displaced] = left_over[0] if is_exchange else NO_CLASS
    return tuple(places[:count].tolist())


def _options(subject: Subject, numbering: Numbering | None, ignored: list[int]) -> Options:
    task = task_of(subject)
    written = task.classes.written
    options: dict[str, Any] = {}
    if numbering:
        options["classes"] = [
            UNNAMED if place in (NO_CLASS, *ignored) else written[place] for place in numbering.places
        ]
    while task.output_count is None and options.get("classes", [""])[-1] == UNNAMED:
        options["classes"].pop()
    if ignored:
        annotations: Any = subject.data.annotations
        already = np.intersect1d(annotations.ignored, annotations.values).tolist()
        options["ignore"] = sorted([*already, *((task.classes.ids or ())[label] for label in ignored)])
    return options


def _examples(task: RegionTask, confusion: np.ndarray, places: Sequence[int]) -> str:
    new, old = (_padded(one, confusion.shape[1]) for one in (places, task.places))
    moved = np.flatnonzero((new != old) & (new != NO_CLASS))
    moved = moved[np.argsort(-confusion[new[moved], moved], kind="stable")]
    pairs = [
        f"{_output_in_words(task, output)} fits the label {task.classes.names[new[output]]}"
        for output in moved.tolist()
        if confusion[new[output], output]
    ]
    return f"{capitalised('; '.join(pairs[:3]))}." if pairs else ""


def _output_in_words(task: RegionTask, output: int) -> str:
    name = task.output_name(output)
    return f"output {output}" if name.endswith(str(output)) else f"output {output}, which was taken for {name},"


EXPERIMENTS = Experiments(cures={Turn.QUICK: propose})
