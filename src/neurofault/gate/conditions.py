"""The conditions that a run can be held to."""

from dataclasses import dataclass

import numpy as np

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


def max_broken(broken: int, seeds: int, most: float) -> Condition:
    if not seeds:
        return Condition("max-broken", False, "There were no seeds to test, so the share of broken seeds is unknown.")
    held = broken / seeds <= most
    found = f"{broken / seeds:.1%} of seeds broke ({broken:,} of {seeds:,})"
    return Condition("max-broken", held, f"{found}, {'within' if held else 'over'} the allowed {100 * most:g}%.")
