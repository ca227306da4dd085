"""The record of a search: its failures, and what is known of each seed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from neurofault.base.errors import counted
from neurofault.base.result import Json
from neurofault.base.statistics import ratio
from neurofault.core import Arrays, Network
from neurofault.generators.judge import Budget
from neurofault.generators.table import GeneratorMethod

FAILURE_KEYS = ("x", "y", "predicted", "source", "distance")
MEANS = {"loss": "loss", "correct": "accuracy", "l1": "l1", "l2": "l2", "linf": "linf", "raised": "raised"}
OBSTACLES = {
    "fixed": "nothing in them can change within the distance",
    "flat": "every gradient there was 0",
    "tied": "a wrong answer led there by no more than rounding can change",
}


@dataclass(frozen=True)
class Found:
    """The whole record of a search. Users see it as a `Suite`."""

    method: str
    budget: Budget
    rows: np.ndarray  # of the seeds
    failures: Arrays  # FAILURE_KEYS, one row per failure
    transformed: Arrays  # the same, for failures that are not held to the distance
    per_seed: Arrays  # queries and failing_iterations; the final input's loss, correct, l1, l2 and linf; any extras
    growth: tuple[Json, ...] = ()  # with more effort: the counts after each round

    @property
    def broken(self) -> np.ndarray:
        return np.unique(self.failures["source"])

    @property
    def synthesized(self) -> dict[str, float]:
        return {name: ratio(self.total(key), len(self.rows)) for key, name in MEANS.items() if key in self.per_seed}

    @property
    def untested(self) -> int:
        """The unbroken seeds that the search could not decide, for any of the causes in `OBSTACLES`."""
        return int(self.stuck(*OBSTACLES).sum())

    def stuck(self, *obstacles: str) -> np.ndarray:
        met = np.any([self.per_seed.get(name, np.zeros(len(self.rows), bool)) for name in obstacles], 0)
        return met & ~np.isin(self.rows, self.broken)

    def total(self, key: str) -> float:
        return np.sum(self.per_seed.get(key, 0)).item()


def merged(failures: Arrays, more: Arrays) -> Arrays:
    """Both, in the order of their seeds."""
    order = np.argsort(np.r_[failures["source"], more["source"]], kind="stable")
    return {key: np.concatenate([one, more[key]])[order] for key, one in failures.items()}


def joined(method: GeneratorMethod, budget: Budget, rows: np.ndarray, parts: list[Arrays]) -> Found:
    whole = {key: np.concatenate([part.pop(key) for part in parts]) for key in list(parts[0])}
    beyond = whole["beyond"]
    failures = {key: whole[key][~beyond] if beyond.any() else whole[key] for key in FAILURE_KEYS}
    per_seed = {key.removeprefix("seed_"): value for key, value in whole.items() if key.startswith("seed_")}
    return Found(method.name, budget, rows, failures, {key: whole[key][beyond] for key in FAILURE_KEYS}, per_seed)


def notes(network: Network, method: GeneratorMethod, found: Found) -> Iterator[str]:
    """What kept the search from testing some seeds in full."""
    space, seeds, distance = network.space, len(found.rows), found.budget.distance
    if network.anatomy.steps and method.needs_gradients:
        yield (
            "The model rounds some values, which gives them no gradient, so the search took gradients straight through."
        )
    if (fixed := int(found.total("fixed"))) and space.kind == "text":
        yield f"{fixed:,} of {seeds:,} seeds have no word that may be edited."
    elif fixed:
        yield (
            f"Nothing in {fixed:,} of {seeds:,} seeds can change within a distance of {distance:g}. Give a "
            "larger --distance."
        )
    elif space.kind == "table" and (
        stiff := int((space.whole & ~space.frozen & (space.span > 0) & (space.span * distance < 0.9999)).sum())
    ):
        yield f"{counted(stiff, 'column')} not searched: a step to the next whole number is more than the distance."
    if flat := int(found.total("flat")):
        then = "random changes were tried there, which find less" if method.goes_on else "they could not be tested"
        yield f"Every gradient was 0 around {flat:,} of {seeds:,} seeds, so {then}."
    if tied := int(found.stuck("tied").sum()):
        yield f"{tied:,} of {seeds:,} seeds count as untested, since {OBSTACLES['tied']}."
    said = found.failures["predicted"]
    if unanswered := int((said < 0 if said.ndim == 1 else ~np.isfinite(said).all(1)).sum()):
        yield f"In {unanswered:,} of the failures, the model's output is not a number."
