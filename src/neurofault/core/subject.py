"""The model under test together with its labelled data: what every method receives."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from torch import Tensor

from neurofault.core.batch import Arrays, Batch
from neurofault.core.data import Data, checksums
from neurofault.core.errors import InputError, capitalised
from neurofault.core.evaluation import FIELDS, Answered, Evaluation, part_of
from neurofault.core.groups import Groups
from neurofault.core.modality import Modality
from neurofault.core.model import Weights
from neurofault.core.needs import Need
from neurofault.core.network import Network
from neurofault.core.options import at_least
from neurofault.core.progress import track
from neurofault.core.shards import Job, Runner, cut, here
from neurofault.core.task import Task, Units

LEAST_FOR_CHANCE = 10  # rows, to tell that a model does no better than chance


@dataclass(frozen=True, eq=False)
class Subject:
    network: Network
    data: Data
    y: np.ndarray  # the targets, in the task's form
    names: tuple[str, ...]  # of the task's outcomes
    index: np.ndarray  # the rows' places in the data
    seed: int = 0
    notes: list[str] = field(default_factory=list)  # for the user, on what was assumed or left out
    runner: Runner = here
    given: Answered | None = None  # where the subject is made from one that has it
    given_groups: Groups | None = None  # likewise

    def __len__(self) -> int:
        return len(self.y)

    @property
    def task(self) -> Task:
        return self.network.task

    @property
    def modality(self) -> Modality:
        return self.network.space.modality

    # The rows.

    def batch(self, rows: np.ndarray) -> Batch:
        places = self.index[rows]
        stored = np.asarray(self.data.x[places])
        self.network.space.validate(stored, places)
        columns = {}
        if self.data.paths:
            columns["file"] = np.array(["/".join(self.data.paths[place].parts[-2:]) for place in places])
        columns["place"] = places
        if self.data.seeds is not None:
            columns["seed"] = self.data.seeds[places]
        return Batch(rows, {"x": stored}, self.y[rows], columns)

    def inputs(self, rows: np.ndarray) -> Tensor:
        """The inputs, as the network takes them."""
        return self.network.decode(self.batch(rows).stored)

    def tensors(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """The inputs and the targets, as the network takes them."""
        stored = np.asarray(self.data.x[self.index[rows]])
        return self.network.decode(stored), self.network.tensor(self.y[rows])

    def take(self, rows: np.ndarray) -> Subject:
        """Some of the rows, numbered anew, as a subject."""
        evaluation = vars(self).get("evaluation", self.given)
        groups = vars(self).get("groups", self.given_groups)
        return replace(
            self,
            index=self.index[rows],
            y=self.y[rows],
            given=None if evaluation is None else part_of(evaluation, rows),
            given_groups=None if groups is None else groups[rows],
        )

    def apart(self, rows: np.ndarray) -> Subject:
        """As `take`, but the rows are judged as if the data had no others."""
        judged_alone = len(self.task.context(rows, len(self))) == len(rows)
        return self.take(rows) if judged_alone else replace(self, given=None).take(rows)

    def spread(self, rows: np.ndarray, count: int) -> np.ndarray:
        """`count` of the rows that stand for them all, such as the first of each class in proportion to its size."""
        order = self.task.spread(self.y[rows])
        return np.sort(rows[order[:count]])

    def sample(self, count: int) -> Subject:
        """About `count` rows that stand for them all, or more if the task cannot judge those alone."""
        rows = self.spread(np.arange(len(self)), count)
        return self.take(self.task.context(rows, len(self)))

    def seeds(self, count: int | None, only_class: int | None = None) -> np.ndarray:
        """The first rows that a search can start from, which are those that the model gets right."""
        at_least("seeds", count, 1)
        usable = self.task.seeds(self.evaluation, self.y)
        if only_class is not None:
            usable = usable & (self.evaluation.label == only_class)
        return np.flatnonzero(usable)[:count]

    # The model's answers.

    def map(self, stage: str, job: Job, shards: list[np.ndarray]) -> Iterator[Arrays]:
        results = self.runner(stage, self.network, job, self.batch, shards)
        return track(results, stage, len(shards))

    def scan(self, stage: str, job: Job) -> Iterator[Arrays]:
        """One pass over all rows. The job returns `answers` among its arrays, which saves a pass for the evaluation."""
        observed = []
        for part in self.map(stage, job, cut(np.arange(len(self)), self.network, 1)):
            yield part
            observed.append({name: part[name] for name in FIELDS if name in part})
        if "evaluation" not in vars(self) and self.given is None:
            vars(self)["evaluation"] = self.judge(observed, self.y)

    def judge(self, observed: Sequence[Arrays], y: np.ndarray) -> Evaluation:
        """From the `answers` of some batches, and the targets of all their rows."""
        joined = {name: np.concatenate([part[name] for part in observed]) for name in observed[0]}
        return self.task.judge(joined, y)

    @cached_property
    def evaluation(self) -> Evaluation:
        if self.given is not None:
            return self.given[np.arange(len(self))]
        shards = cut(np.arange(len(self)), self.network, 1)
        return self.judge(list(self.map("accuracy", _observe, shards)), self.y)

    def evaluate(self, rows: np.ndarray) -> Evaluation:
        """The evaluation of some rows, without running the others unless the task needs them."""
        if self.given is not None:
            return self.given[rows]
        if "evaluation" in vars(self) or len(self.task.context(rows, len(self))) > len(rows):
            return self.evaluation[rows]
        shards = track(cut(rows, self.network, 1), "accuracy")
        return self.judge([_observe(self.network, self.batch(shard)) for shard in shards], self.y[rows])

    def with_weights(self, weights: Weights) -> Subject:
        """The same rows for the model with these parameters and buffers changed. It runs here, and on no cluster."""
        if not weights:
            return self
        groups = vars(self).get("groups", self.given_groups)
        return replace(self, network=self.network.with_weights(weights), runner=here, given=None, given_groups=groups)

    @property
    def units(self) -> Units:
        return self.task.units(self.evaluation, self.y)

    @cached_property
    def score(self) -> float:
        """The model's score in the task's metric."""
        return self.task.score(self.evaluation, self.y)

    def score_on(self, rows: np.ndarray) -> float:
        return self.task.score(self.evaluate(rows), self.y[rows])

    @property
    def is_broken(self) -> bool:
        """Whether the model cannot answer: its outputs are NaN or infinite, or it has none for some of the classes."""
        objective = self.task.objective
        return bool(self.network.broken_layers) or (objective is not None and objective.width > self.task.width)

    @property
    def near_chance(self) -> bool:
        return self._chance is not None

    @property
    def _chance(self) -> float | None:
        if self.data.seeds is not None or len(self) < LEAST_FOR_CHANCE:
            return None
        return self.task.near_chance(self.evaluation, self.y)

    def doubts(self, with_advice: bool = True) -> list[str]:
        """What the user should know before trusting a result. A diagnosis has tried the advice, and leaves it out."""
        metric = self.task.metric
        doubts = []
        if self._chance is not None and not self.network.broken_layers:
            relation = "near chance" if self.score >= self._chance / 2 else "which is worse than chance"
            found = f"{capitalised(metric)} is {self.score:.1%}, {relation} ({self._chance:.1%})."
            advice = self.task.advice_near_chance(self) if with_advice else ""
            doubts.append(" ".join(filter(None, [found, advice, self.task.other_task(self)])))
        seen = self.trained_on.sum()
        if seen:
            doubts.append(
                f"A repair trained this model on {seen:,} of these rows, so its {metric} here is too optimistic."
            )
        return list(dict.fromkeys(doubts + self.notes))

    # Classes.

    @property
    def classes(self) -> np.ndarray:
        """Each row's class. Where rows have none or several, all are of class 0."""
        return self.task.row_classes(self.y)

    @property
    def class_names(self) -> Sequence[str]:
        """The names of the classes that units have."""
        return self.task.class_names(self.names)

    @property
    def missing_classes(self) -> np.ndarray:
        """The model's classes that no row has, as places in `class_names`."""
        return self.task.missing_classes(self)

    def class_number(self, name: int | str | None) -> int | None:
        """A class as the user names it: by name, or else by number."""
        if name is None:
            return None
        self.task.require(Need.CLASS_SCORES, "Choosing a class")
        text = str(name)
        if self.names.count(text) > 1:
            raise InputError(f"Several classes are named {text!r}. Give the number of the one that you mean.")
        if text in self.names:
            return self.names.index(text)
        if text.isdecimal() and int(text) < len(self.names):
            return int(text)
        raise InputError(f"There is no class {text!r}. Give a name, or a number from 0 to {len(self.names) - 1}.")

    # Rows that belong together.

    @cached_property
    def checksums(self) -> np.ndarray:
        return checksums(self.data, self.index)

    @cached_property
    def trained_on(self) -> np.ndarray:
        """Marks the rows that a repair of the model worked on, and the others of their groups."""
        known = np.array(list(self.network.model.trained_on), np.int64)
        if not len(known):
            return np.zeros(len(self), bool)
        keys = np.concatenate([self.keys(), self.keys(in_this_data=True)])
        seen = np.isin(keys, known).any(0)
        together, _ = self.groups.together(self.classes)
        return np.isin(together, together[seen])

    def keys(self, in_this_data: bool = False) -> np.ndarray:
        """(2, rows): numbers by which a row is known again, from its file and from what the model reads of it.

        With `in_this_data`, the same row has other numbers in other data.
        """
        keys = np.stack([self.checksums.astype(np.int64), self.groups.exact])
        if not in_this_data:
            return keys
        all_checksums = checksums(self.data, np.arange(len(self.data)))
        return keys ^ zlib.crc32(all_checksums.tobytes())

    @cached_property
    def groups(self) -> Groups:
        """Which rows belong together. Finding that reads every row."""
        if self.given_groups:
            return self.given_groups
        columns = self.data.group_numbers
        named = np.array([numbers[self.index] for numbers in columns.values()], int).reshape(-1, len(self)).T
        sketcher = self.modality.sketcher(self.network, self.inputs, len(self))
        found = Groups.of(sketcher, self.inputs, self.classes, named)
        if self.data.seeds is not None:
            return replace(found, copies=self.data.seeds[self.index])
        _, parted = found.together(self.classes)
        for column in parted:
            self.notes.append(
                f"Rows with one value of {list(columns)[column]} lie on both sides of the split into "
                "working rows and held-out rows, since each side would else show too little of the data."
            )
        return found

    def with_groups(self) -> Subject:
        """The subject, from which others can be made without evaluating it or finding its groups again."""
        return replace(self, given=self.evaluation, given_groups=self.groups)


def answers(network: Network, out: Tensor, batch: Batch) -> Arrays:
    """A batch's part of an `Evaluation`, from the network's outputs on it."""
    finite = network.task.answered(out)
    may_fail = network.broken_layers or "seed" in batch.columns  # for a saved failure, that is a way to fail
    if not finite.all() and not may_fail:
        row = batch.columns.get("place", batch.rows)[int(finite.byte().argmin())]
        raise InputError(
            f"The model's output is NaN or infinite for row {row}. Check --mean and --std. If its weights hold NaN, "
            "`neurofault diagnose` names their layers."
        )
    observed = network.task.observe(out, network.tensor(batch.y))
    # Copies, since small tensors that are kept can split the memory which the next shard's outputs would reuse.
    return {name: value.cpu().numpy().copy() for name, value in observed.items()}


def _observe(network: Network, batch: Batch) -> Arrays:
    return answers(network, network.logits(network.decode(batch.stored)), batch)
