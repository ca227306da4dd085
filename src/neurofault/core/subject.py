"""The model under test together with its labelled data: what every method receives."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from neurofault.base.errors import InputError
from neurofault.base.options import at_least
from neurofault.base.progress import track
from neurofault.core.batch import Arrays, Batch
from neurofault.core.data import Data, checksums
from neurofault.core.evaluation import Evaluation, chance, evaluate, near_chance
from neurofault.core.model import Weights
from neurofault.core.network import Network
from neurofault.core.shards import Job, Runner, cut, here


@dataclass(frozen=True, eq=False)
class Subject:
    network: Network
    data: Data
    y: np.ndarray  # class numbers (rows,), or regression targets (rows, outputs)
    names: tuple[str, ...]  # of the task's outcomes
    index: np.ndarray  # the rows' places in the data
    seed: int = 0
    notes: list[str] = field(default_factory=list)  # for the user, on what was assumed or left out
    runner: Runner = here
    given: Evaluation | None = None  # where the subject is made from one that has it

    def __len__(self) -> int:
        return len(self.y)

    def batch(self, rows: np.ndarray) -> Batch:
        places, files = self.index[rows], getattr(self.data.x, "files", None)
        stored = np.asarray(self.data.x[places])
        stored = stored.astype(str) if stored.dtype == object else stored
        self.network.space.validate(stored, places)
        columns = {} if files is None else {"file": np.array(["/".join(files[place].parts[-2:]) for place in places])}
        columns["place"] = places
        if self.data.origin.seeds is not None:
            columns["seed"] = self.data.origin.seeds[places]
        return Batch(rows, {"x": stored}, self.y[rows], columns)

    def tensors(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """Inputs and targets, as the network takes them."""
        return self.network.decode(np.asarray(self.data.x[self.index[rows]])), self.network.tensor(self.y[rows])

    def map(self, stage: str, job: Job, shards: list[np.ndarray]) -> Iterator[Arrays]:
        return track(self.runner(stage, self.network, job, self.batch, shards), stage, len(shards))

    def scan(self, stage: str, job: Job) -> Iterator[Arrays]:
        """One pass over all rows. The job returns `answers` among its arrays, which saves a pass for the evaluation."""
        parts = []
        for part in self.map(stage, job, cut(np.arange(len(self)), self.network, 1)):
            yield part
            parts.append({item.name: part[item.name] for item in fields(Evaluation)})
        vars(self).setdefault("evaluation", self.given or Evaluation.join(parts))

    @cached_property
    def evaluation(self) -> Evaluation:
        return self.given or Evaluation.join(list(self.scan("accuracy", partial(evaluate, None))))

    def evaluate_with(self, weights: Weights, rows: np.ndarray) -> Evaluation:
        shards = track(cut(rows, self.network, 1), "accuracy")
        return Evaluation.join([evaluate(weights, self.network, self.batch(shard)) for shard in shards])

    def take(self, rows: np.ndarray) -> Subject:
        """Some of the rows, numbered anew, as a subject."""
        known = vars(self).get("evaluation", self.given)
        return replace(self, index=self.index[rows], y=self.y[rows], given=known and known[rows])

    @cached_property
    def checksums(self) -> np.ndarray:
        return checksums(self.data, self.index)

    @cached_property
    def groups(self) -> np.ndarray:
        """Rows that came from one seed share a number, and so do copies of one input."""
        if self.data.origin.seeds is not None:
            return self.data.origin.seeds[self.index]
        _, first, member = np.unique(self.checksums, return_index=True, return_inverse=True)
        return self.index[first][member]

    def spread(self, rows: np.ndarray, count: int) -> np.ndarray:
        """`count` of the rows: the first of each class, in proportion to its size, and of every class if possible."""
        y = self.y[rows]
        strata = y if y.ndim == 1 else np.argsort(np.argsort(y[:, 0], kind="stable")) * 10 // max(len(y), 1)
        _, member, sizes = np.unique(strata, return_inverse=True, return_counts=True)
        ties = np.random.default_rng(0).permutation(len(sizes))[member]
        return np.sort(rows[np.lexsort((ties, turns(member) / sizes[member]))[:count]])

    def class_number(self, name: int | str | None) -> int | None:
        """A class as the user names it: by name, or else by number."""
        if name is None:
            return None
        self.network.task.require_classes("Choosing a class")
        text = str(name)
        if self.names.count(text) > 1:
            raise InputError(f"Several classes are named {text!r}. Give the number of the one that you mean.")
        if text in self.names:
            return self.names.index(text)
        if text.isdecimal() and int(text) < len(self.names):
            return int(text)
        raise InputError(f"There is no class {text!r}. Give a name, or a number from 0 to {len(self.names) - 1}.")

    def seeds(self, count: int | None, only_class: int | None = None) -> np.ndarray:
        """The first rows that the model gets right."""
        at_least("seeds", count, 1)
        passed = self.evaluation.passed
        return np.flatnonzero(passed if only_class is None else passed & (self.evaluation.label == only_class))[:count]

    @property
    def near_chance(self) -> bool:
        usable = self.network.task.has_classes and self.data.origin.seeds is None and len(self) >= 10
        return usable and near_chance(self.y, self.evaluation.passed, self.network.task.count)

    def doubts(self) -> list[str]:
        """What the user should know before trusting a result."""
        feeding = "the scaling of the inputs (--bounds), --mean and --std, the channel order (--channels)"
        feeding = "the column of text (--text)" if self.network.space.kind == "text" else feeding
        warning = (
            f"Accuracy is {self.evaluation.accuracy:.1%}, near chance "
            f"({chance(self.evaluation.label, self.network.task.count):.1%}). "
            f"Check {feeding} and the label order (--classes)."
        )
        return list(dict.fromkeys([warning] * self.near_chance + self.notes))


def turns(groups: np.ndarray) -> np.ndarray:
    """For each entry, how many earlier ones are of its group."""
    order, found = np.argsort(groups, kind="stable"), np.empty(len(groups), int)
    found[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return found


def generator_for(*key: int | np.integer) -> torch.Generator:
    """A random stream of its own for each key, such as (seed, row). It is on the CPU, to be the same on any device."""
    return torch.Generator().manual_seed(int(np.random.SeedSequence([int(part) for part in key]).generate_state(1)[0]))
