"""The conditions that a run can be held to."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from neurofault.core import Subject
from neurofault.diagnoses.diagnose import Diagnosed
from neurofault.generators.found import OBSTACLES, Found

LISTED = 1000  # rows of a list in a result; its count is always whole


@dataclass(frozen=True)
class Condition:
    name: str
    passed: bool
    message: str

    def __str__(self) -> str:
        return f"{'Passed' if self.passed else 'Failed'}: {self.message}"


def min_accuracy(passed: np.ndarray, least: float) -> Condition:
    right, total = int(passed.sum()), len(passed)
    held = right / total >= least
    found = f"Accuracy is {right / total:.2%} ({right:,} of {total:,})"
    return Condition("min-accuracy", held, f"{found}, {'at least' if held else 'below'} the required {100 * least:g}%.")


def max_disagree(differ: np.ndarray, most: float) -> Condition:
    held = bool(differ.mean() <= most)
    found = f"The two answer {differ.mean():.2%} of the inputs differently ({differ.sum():,} of {len(differ):,})"
    return Condition("max-disagree", held, f"{found}, {'within' if held else 'over'} the allowed {100 * most:g}%.")


def max_broken(subject: Subject, found: Found, most: float) -> Condition:
    """It holds only if it would also hold with every seed broken that the search could not test."""
    seeds, broken, untested = len(found.rows), len(found.broken), found.untested
    if not seeds:
        return Condition("max-broken", False, "There were no seeds to test, so the share of broken seeds is unknown.")
    share, allowed = f"{broken / seeds:.1%} of seeds broke ({broken:,} of {seeds:,})", f"the allowed {100 * most:g}%"
    if broken / seeds > most:
        return Condition("max-broken", False, f"{share}, over {allowed}.")
    if (broken + untested) / seeds > most:
        why = OBSTACLES[max(OBSTACLES, key=lambda name: found.stuck(name).sum())]
        return Condition(
            "max-broken",
            False,
            f"{share}, but {untested:,} more could not be tested, as {why}. That may be over {allowed}.",
        )
    if most < 1 and subject.network.task.has_classes and len(only := np.unique(subject.y[found.rows])) == 1:
        cause = f"all are of the class {subject.names[only[0]]}, which says nothing about the others"
        return Condition("max-broken", False, f"{share}, but {cause}. The seeds must be of at least two classes.")
    return Condition("max-broken", True, f"{share}, within {allowed}.")


def fail_on(causes: Collection[str], diagnosed: Diagnosed) -> Condition:
    """A cause that could not be tested is not ruled out, so it fails too."""
    if found := [one for one in diagnosed.proofs if one.cause in causes]:
        return Condition("fail-on", False, " ".join(f"Found {one.cause}. {one.summary}." for one in found))
    if untested := [
        f"{name} could not be tested: {why}." for name, why in diagnosed.not_tested.items() if name in causes
    ]:
        return Condition("fail-on", False, "The cause " + " The cause ".join(untested))
    return Condition("fail-on", True, f"None of these causes was found: {', '.join(causes)}.")


def accuracy_of(subject: Subject, least: float) -> Condition:
    """As `min_accuracy`, which a model cannot meet by giving the commonest class for every row."""
    evaluation, held = subject.evaluation, min_accuracy(subject.evaluation.passed, least)
    if held.passed and least > 0 and np.ptp(evaluation.label) and not np.ptp(evaluation.predicted):
        answer = subject.names[evaluation.predicted[0]]
        message = f"Accuracy is {evaluation.accuracy:.2%}, but only because the model answers {answer} for every row."
        return Condition(held.name, False, message)
    return held
