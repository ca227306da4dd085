"""Runs a generator over seeds, shard by shard, and joins what the judge lets through.

A generator's module has `search(search, settings, plan) -> Tensor`, which returns each seed's final change. It may
have `prepare(subject, settings) -> plan` for what it needs from the whole data, and `guided(plan)` if only the
seeds of some classes can be used.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from neurofault.base.errors import InputError
from neurofault.base.options import at_least
from neurofault.core import Arrays, Network, Shard, Subject, cut
from neurofault.generators.judge import Reach, Search
from neurofault.generators.shrink import shrink
from neurofault.generators.table import Generator

FAILURE_KEYS = ("x", "y", "predicted", "source", "distance")


@dataclass(frozen=True)
class Found:
    rows: np.ndarray  # of the seeds
    failures: Arrays  # FAILURE_KEYS, one row per failure
    transformed: Arrays  # the same, for failures that are not held to the distance
    per_seed: Arrays  # queries and failing_iterations; the final input's loss, correct, l1, l2 and linf; any extras

    @property
    def broken(self) -> np.ndarray:
        return np.unique(self.failures["source"])


def prepare(subject: Subject, settings: Generator) -> Any:
    """Refuses what the generator cannot do, and makes its plan."""
    name, network = type(settings).__name__.lower(), subject.network
    if settings.needs_classes:
        network.require_classes(f"The generator {name}")
    if network.space.kind not in settings.kinds:
        raise InputError(
            f"The generator {name} changes {' and '.join(settings.kinds)} data, and this is {network.space.kind} data "
            f"of shape {network.space.shape}. Use rivals."
        )
    code = settings.code()
    return code.prepare(subject, settings) if hasattr(code, "prepare") else None


def seeds_for(
    subject: Subject, settings: Generator, plan: Any, count: int | None, only_class: int | None
) -> np.ndarray:
    """The first seeds that the generator can work on."""
    at_least("seeds", count, 1)
    rows, code = subject.seeds(None, only_class), settings.code()
    return (rows[np.isin(subject.y[rows], code.guided(plan))] if hasattr(code, "guided") else rows)[:count]


def _work(settings: Generator, reach: Reach, plan: Any, finals: bool, network: Network, shard: Shard) -> Arrays:
    search = Search(network, shard, reach)
    final = search.storable(search.project(search.everyone, settings.code().search(search, settings, plan)))
    if reach.shrink:
        shrink(search)
    seen, flat = search.look(search.everyone, final), final.flatten(1)
    per_seed = search.extras | {
        "queries": search.spent,
        "failing_iterations": search.failing_iterations,
        "loss": seen.loss,
        "correct": seen.scores.argmax(1) == search.label,
        **{name: flat.norm(order, 1) for name, order in (("l1", 1), ("l2", 2), ("linf", torch.inf))},
    }
    found = search.verdict() | {f"seed_{name}": value.cpu().numpy() for name, value in per_seed.items()}
    return found | {"seed_final": network.space.encode(shard.stored, final)} if finals else found


def find(
    subject: Subject, settings: Generator, reach: Reach, rows: np.ndarray, plan: Any, *, finals: bool = False
) -> Found:
    """`finals` keeps each seed's final input, failing or not, as `per_seed["final"]`."""
    network, (queries, copies) = subject.network, settings.load
    pieces = cut(rows, network, queries, copies)
    parts = list(subject.map(type(settings).__name__.lower(), partial(_work, settings, reach, plan, finals), pieces))
    if not parts:
        none = np.zeros(0, np.int64)
        parts = [Search(network, Shard(none, network.sample[:0], subject.y[:0]), Reach()).verdict()]
    joined = {key: np.concatenate([part.pop(key) for part in parts]) for key in list(parts[0])}
    beyond = joined["beyond"]
    return Found(
        rows,
        {key: joined[key][~beyond] if beyond.any() else joined[key] for key in FAILURE_KEYS},
        {key: joined[key][beyond] for key in FAILURE_KEYS},
        {key.removeprefix("seed_"): value for key, value in joined.items() if key.startswith("seed_")},
    )
