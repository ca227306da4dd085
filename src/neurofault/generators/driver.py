"""Runs a generator over seeds, shard by shard, and joins what the judge lets through."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from neurofault.base.errors import InputError, counted
from neurofault.base.options import at_least
from neurofault.base.result import Json
from neurofault.base.statistics import ratio
from neurofault.core import Arrays, Batch, Job, Network, Subject, cut
from neurofault.generators import categories, noise, restarts, words
from neurofault.generators.categories import Distances
from neurofault.generators.judge import Budget, Search
from neurofault.generators.shrink import shrink
from neurofault.generators.table import GeneratorMethod, Prepared, Rivals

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


def prepare(subject: Subject, method: GeneratorMethod) -> Prepared:
    """Refuses a generator that does not suit the task or the data."""
    space = subject.network.space
    if method.needs_classes:
        subject.network.task.require_classes(f"The generator {method.name}")
    if space.kind not in method.kinds:
        raise InputError(
            f"The generator {method.name} changes {' and '.join(method.kinds)} data, and this is {space.kind} data"
            + f" of shape {space.shape}" * (space.kind != "text")
            + ". Use rivals."
        )
    return method.prepare(subject)


def seeds_for(subject: Subject, generator: Prepared, count: int | None, only_class: int | None = None) -> np.ndarray:
    """The first seeds that the generator can work on."""
    at_least("seeds", count, 1)
    rows = subject.seeds(None, only_class)
    return (rows if generator.classes is None else rows[np.isin(subject.y[rows], generator.classes)])[:count]


def _merged(failures: Arrays, more: Arrays) -> Arrays:
    """Both, in the order of their seeds."""
    order = np.argsort(np.r_[failures["source"], more["source"]], kind="stable")
    return {key: np.concatenate([one, more[key]])[order] for key, one in failures.items()}


def _job(prepared: Prepared, budget: Budget, finals: bool, apart: Distances, network: Network, seeds: Batch) -> Arrays:
    search, generator, goes_on = Search(network, seeds, budget), prepared.search, prepared.method.goes_on
    final = search.ball.storable(search.project(search.everyone, generator(search)))
    fixed = ~(search.ball.high - search.ball.low).flatten(1).any(1)
    flat = (search.steepest == 0) & ~search.known[0].any(1) & ~fixed
    if goes_on and len(who := search.everyone[flat]):
        noise.scatter(search, who, budget.queries - int(search.spent[who].max()) if budget.queries else noise.QUERIES)
    if budget.shrink:
        shrink(search)
    exchanges = categories.exchanged(search, final, apart) if apart else {}
    fixed &= not apart
    seen = search.look(search.everyone, final)
    per_seed = search.extras | {
        "queries": search.spent,
        "failing_iterations": search.failing_iterations,
        "flat": flat,
        "tied": search.tied,
        "fixed": fixed,
        "loss": seen.loss,
        "correct": (seen.scores.argmax(1) == search.label) & (seen.failing < 0),
        **{name: final.flatten(1).norm(order, 1) for name, order in (("l1", 1), ("l2", 2), ("linf", torch.inf))},
    }
    found = _merged(search.verdict(), exchanges) if exchanges else search.verdict()
    found |= {f"seed_{name}": value.cpu().numpy() for name, value in per_seed.items()}
    return found | {"seed_final": network.space.encode(seeds.stored, final)} if finals else found


def find(subject: Subject, generator: Prepared, budget: Budget, rows: np.ndarray, *, finals: bool = False) -> Found:
    """`finals` keeps each seed's final input, failing or not, as `per_seed["final"]`."""
    network, method = subject.network, generator.method
    text, nobody = network.space.kind == "text", Batch(rows[:0], {"x": network.sample[:0]}, subject.y[:0])
    job: Job = partial(_job, generator, budget, finals, categories.distances(subject))
    shards = cut(rows, network, *method.load)
    if text:  # a seed asks for few rows at a time, so a shard needs many to fill a batch
        job, shards = partial(words.job, method.needs_gradients, budget, finals), cut(rows, network, 2)
    effort = method.effort if isinstance(method, Rivals) else 1
    if effort > 1 and (text or budget.queries):
        raise InputError(
            f"--effort cannot be used with {'text' if text else '--queries'}. Give more --queries instead."
        )
    parts = list(subject.map(method.name.rpartition(":")[2], job, shards))
    if not parts:
        parts = [job(network, nobody) if text else Search(network, nobody, Budget()).verdict()]
    found = _joined(method, budget, rows, parts)
    return _persisted(subject, generator, found, effort) if effort > 1 and len(rows) else found


def _persisted(subject: Subject, generator: Prepared, found: Found, effort: int) -> Found:
    """With the failures of restarts. One that succeeds ends early, so a step of effort may take several rounds."""

    def counts(step: int) -> Json:
        sizes = {"broken": len(found.broken), "failures": len(found.failures["x"])}
        return {"effort": step, **sizes, "queries": found.total("queries")}

    growth, tries = [counts(1)], np.zeros(found.per_seed["leads"].shape, int)
    for step in range(2, effort + 1):
        for turn in range(3):
            if (left := growth[0]["queries"] * step - found.total("queries")) > growth[0]["queries"] / 4:
                allotted = restarts.allot(found.per_seed["leads"], tries, np.isin(found.rows, found.broken), int(left))
                found, tries = _restarted(subject, generator, found, allotted, 3 * step + turn), tries + allotted
        growth.append(counts(step))
    return replace(found, growth=tuple(growth))


def _restarted(subject: Subject, generator: Prepared, found: Found, allotted: np.ndarray, number: int) -> Found:
    own = np.flatnonzero(allotted.sum(1))
    if not len(own := own[np.argsort(found.rows[own])]):  # every rival of every seed has been found
        return found
    rows, each = found.rows[own], -(-int(allotted.sum()) // len(own))
    search = restarts.Round(rows, found.per_seed["rivals"][own], allotted[own], np.isin(rows, found.broken))
    budget = replace(found.budget, seed=found.budget.seed + number * 2**20)
    job = partial(_job, replace(generator, search=search), budget, False, {})
    shards = cut(rows, subject.network, each * restarts.STEPS, each)
    more = _joined(generator.method, budget, rows, list(subject.map(f"restarts-{number}", job, shards)))
    leads, queries = found.per_seed["leads"].copy(), found.per_seed["queries"].copy()
    leads[own], queries[own] = np.maximum(leads[own], more.per_seed["leads"]), queries[own] + more.per_seed["queries"]
    failures = _merged(found.failures, more.failures)
    return replace(found, failures=failures, per_seed=found.per_seed | {"leads": leads, "queries": queries})


def _joined(method: GeneratorMethod, budget: Budget, rows: np.ndarray, parts: list[Arrays]) -> Found:
    joined = {key: np.concatenate([part.pop(key) for part in parts]) for key in list(parts[0])}
    beyond = joined["beyond"]
    failures = {key: joined[key][~beyond] if beyond.any() else joined[key] for key in FAILURE_KEYS}
    per_seed = {key.removeprefix("seed_"): value for key, value in joined.items() if key.startswith("seed_")}
    return Found(method.name, budget, rows, failures, {key: joined[key][beyond] for key in FAILURE_KEYS}, per_seed)


def generate(
    subject: Subject,
    method: GeneratorMethod,
    budget: Budget,
    seeds: int | None,
    only_class: int | None = None,
    *,
    spread: bool = False,
) -> Found:
    """Searches around the first seeds, or around seeds that are `spread` over the classes."""
    generator = prepare(subject, method)
    usable = seeds_for(subject, generator, None if spread else seeds, only_class)
    rows = subject.spread(usable, seeds or len(usable)) if spread else usable
    if len(skipped := np.setdiff1d(subject.seeds(None if spread else seeds, only_class), usable)):
        names = ", ".join(subject.names[label] for label in np.unique(subject.y[skipped])[:8])
        subject.notes.append(
            f"Classes with no failure in the data have no suspicious neurons, and their seeds were left out: {names}."
        )
    found = find(subject, generator, budget, rows)
    subject.notes.extend(_notes(subject.network, method, found))
    return found


def _notes(network: Network, method: GeneratorMethod, found: Found) -> Iterator[str]:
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
