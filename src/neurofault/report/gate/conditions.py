"""The conditions that a run can be held to."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from neurofault.core import Need, Subject
from neurofault.core.errors import capitalised, listing
from neurofault.core.statistics import interval
from neurofault.diagnosis.examination import Examination
from neurofault.diagnosis.outcome import Found, NotTested
from neurofault.search.record import OBSTACLES, SearchRecord

LISTED = 1000  # the most rows that a result lists. It still counts all of them.


@dataclass(frozen=True)
class Condition:
    name: str
    passed: bool
    message: str

    def __str__(self) -> str:
        return f"{'Passed' if self.passed else 'Failed'}: {self.message}"


def min_accuracy(passed: np.ndarray, least: float, metric: str) -> Condition:
    right = int(passed.sum())
    total = len(passed)
    held = right / total >= least
    measured = f"{capitalised(metric)} is {right / total:.2%} ({right:,} of {total:,})"
    relation = "at least" if held else "below"
    return Condition("min-accuracy", held, f"{measured}, {relation} the required {100 * least:g}%.")


def answers(subject: Subject) -> Condition:
    """No one has to ask for this condition. It is there only where it fails."""
    why = (
        "its outputs are NaN or infinite"
        if subject.network.broken_layers
        else "it has no output for some of the classes"
    )
    return Condition("answers", False, f"The model cannot answer, since {why}.")


def max_disagree(changed: int, total: int, noun: str, most: float) -> Condition:
    share = changed / max(total, 1)
    held = share <= most
    measured = f"The two answer {share:.2%} of the {noun} differently ({changed:,} of {total:,})"
    relation = "within" if held else "over"
    return Condition("max-disagree", held, f"{measured}, {relation} the allowed {100 * most:g}%.")


def max_broken(subject: Subject, search: SearchRecord, most: float) -> Condition:
    """It holds only if it would also hold with every seed broken that the search could not test."""
    seeds = len(search.rows)
    broken = len(search.broken)
    untested = search.untested
    if not seeds:
        return Condition("max-broken", False, "There were no seeds to test, so the share of broken seeds is unknown.")
    measured = f"{broken / seeds:.1%} of seeds broke ({broken:,} of {seeds:,})"
    allowed = f"the allowed {100 * most:g}%"
    if broken / seeds > most:
        return Condition("max-broken", False, f"{measured}, over {allowed}.")
    if (broken + untested) / seeds > most:
        commonest = max(OBSTACLES, key=lambda name: search.stuck(name).sum())
        cause = f"{untested:,} more could not be tested, as {OBSTACLES[commonest]}"
        return Condition("max-broken", False, f"{measured}, but {cause}. That may be over {allowed}.")
    if most < 1 and subject.task.confuses_classes:
        classes = np.unique(subject.y[search.rows])
        if len(classes) == 1:
            cause = f"all are of the class {subject.names[classes[0]]}, which says nothing about the others"
            message = f"{measured}, but {cause}. The seeds must be of at least two classes."
            return Condition("max-broken", False, message)
    message = f"{measured}, within {allowed}."
    _, high = interval(broken + untested, seeds)
    if high > most:
        message += f" For other seeds like them, these show only that at most {high:.1%} would break."
    return Condition("max-broken", True, message)


def fail_on(causes: Collection[str], diagnosed: Examination) -> Condition:
    """It holds only if every cause was not found. One that could not be tested is not ruled out."""
    sentences = []
    for name in causes:
        match diagnosed.outcomes[name]:
            case Found(findings):
                sentences += [f"Found {name}. {finding.summary}." for finding in findings]
            case NotTested(reason):
                sentences.append(f"The cause {name} could not be tested: {reason}.")
    if sentences:
        return Condition("fail-on", False, " ".join(sentences))
    return Condition("fail-on", True, f"None of these causes was found: {', '.join(causes)}.")


def accuracy_of(subject: Subject, least: float) -> Condition:
    """The condition `min_accuracy`, made so that a model cannot meet it by giving the commonest class for every row."""
    evaluation = subject.evaluation
    if subject.network.offers(Need.REGIONS):
        held = subject.score >= least
        measured = f"{capitalised(subject.task.metric)} is {subject.score:.2%} on {len(subject):,} images"
        return Condition(
            "min-accuracy", held, f"{measured}, {'at least' if held else 'below'} the required {100 * least:g}%."
        )
    condition = min_accuracy(evaluation.passed, least, subject.task.metric)
    if not condition.passed or least == 0:
        return condition
    sole_answer = subject.task.sole_answer(subject)
    if sole_answer:
        message = f"{capitalised(subject.task.metric)} is {subject.score:.2%}, but {sole_answer}."
        return Condition(condition.name, False, message)
    message = condition.message
    low, _ = interval(evaluation.passed.sum(), len(subject))
    if low < least:
        message += f" For other rows like them, these show only that it is at least {low:.1%}."
    missing = [subject.class_names[number] for number in subject.missing_classes]
    if missing:
        message += f" They show nothing about {listing(missing)}, which no row has."
    return Condition(condition.name, True, message)
