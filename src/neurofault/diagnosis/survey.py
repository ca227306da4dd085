"""What the causes need to know of each row. One pass of the model gathers all of it, and no row is run twice."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Arrays, Batch, Evaluation, Need, Network, Subject, answers, cut
from neurofault.core.evaluation import FIELDS
from neurofault.core.sketches import narrowed

WIDTH = 128  # values kept of a layer, so that memory grows with the rows alone
MOST_LOGITS = 2**24  # of all rows together, that are kept whole
MOST_NARROWED = 2**18  # of wider outputs, such as a map of pixels, only a sample goes into those values
ACTIVITY = "activity"  # the one array of a shard that is a total, and has no entry for each row

Run = Callable[[list[np.ndarray]], Iterator[Arrays]]  # gives the arrays of each shard of rows


@dataclass(frozen=True)
class Survey:
    """For each row: the values of the first, a middle and the last hidden layer, and the outputs."""

    first: np.ndarray
    middle: np.ndarray
    embedding: np.ndarray
    outputs: np.ndarray


class Gathering:
    """One model's answers and layers. Rows are run when they are first asked for."""

    def __init__(self, subject: Subject, run: Run) -> None:
        self.activity = np.zeros((2, 1), int)  # for each neuron, how often it was active in passes and in failures
        self._subject = subject
        self._run = run
        self._places = np.full(len(subject), -1)  # of each row in the arrays
        self._arrays: Arrays = {}

    @classmethod
    def of(cls, subject: Subject, threshold: float | None = None) -> Gathering:
        """With a `threshold`, above which a neuron counts as active, it also counts their `activity`."""
        job = partial(_survey_batch, _keeps_logits(subject), threshold)
        return cls(subject, partial(subject.map, "scoring", job))

    def rejudged(self, subject: Subject, shifts: Tensor | None) -> Gathering:
        """For the same model with other labels, or with `shifts` added to its outputs. It need not run again."""
        if not _keeps_logits(subject):
            return Gathering.of(subject)

        def rejudge(rows: np.ndarray) -> Arrays:
            logits = self.logits(rows)
            if shifts is not None:
                logits = logits + shifts.to(logits)
            batch = Batch(rows, {}, subject.y[rows], {"place": subject.index[rows]})
            layers = self._gathered(rows, ("first", "middle", "embedding"))
            return layers | _of_outputs(True, subject.network, logits, batch)

        return Gathering(subject, partial(map, rejudge))

    @cached_property
    def subject(self) -> Subject:
        """The subject, which takes its evaluation from here."""
        return replace(self._subject, given=self)

    def __getitem__(self, rows: np.ndarray) -> Evaluation:
        subject = self._subject
        if len(subject.task.context(rows, len(subject))) > len(rows):
            return self._evaluation[rows]
        return subject.task.judge(self._gathered(rows, FIELDS), subject.y[rows])

    @cached_property
    def _evaluation(self) -> Evaluation:
        return self[np.arange(len(self._subject))]

    @cached_property
    def survey(self) -> Survey:
        arrays = self._gathered(np.arange(len(self._subject)), ("first", "middle", "embedding", "last"))
        return Survey(*map(np.nan_to_num, arrays.values()))

    def logits(self, rows: np.ndarray) -> Tensor:
        subject = self._subject
        if _keeps_logits(subject):
            return subject.network.tensor(self._gathered(rows, ("logits",))["logits"])
        return logits_of(subject, rows)

    def _gathered(self, rows: np.ndarray, names: tuple[str, ...]) -> Arrays:
        missing = np.unique(rows[self._places[rows] < 0])
        if len(missing):
            self._add(missing)
        elif not self._arrays:  # no rows were asked for, and one shows the arrays' shapes
            self._add(np.zeros(1, int))
        return {name: self._arrays[name][self._places[rows]] for name in names if name in self._arrays}

    def _add(self, rows: np.ndarray) -> None:
        parts = [self._arrays] if self._arrays else []
        for part in self._run(cut(rows, self._subject.network, 1)):
            self.activity = self.activity + part.pop(ACTIVITY, 0)
            parts.append(part)
        self._places[rows] = self._places.max() + 1 + np.arange(len(rows))
        self._arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def logits_of(subject: Subject, rows: np.ndarray) -> Tensor:
    return torch.cat([subject.network.logits(subject.inputs(part)) for part in cut(rows, subject.network, 1)])


def traits_of(subject: Subject) -> Arrays:
    """Numbers that describe each row, such as a photo's brightness. They take no pass of the model."""
    shards = list(subject.map("describing the rows", _traits, cut(np.arange(len(subject)), subject.network, 1)))
    return {name: np.nan_to_num(np.concatenate([shard[name] for shard in shards])) for name in shards[0]}


def _traits(network: Network, batch: Batch) -> Arrays:
    return _as_arrays(network.space.modality.traits(network.space, batch.stored, network.decode(batch.stored)))


def _keeps_logits(subject: Subject) -> bool:
    return len(subject) * subject.task.output_size <= MOST_LOGITS


def _survey_batch(keeps_logits: bool, threshold: float | None, network: Network, batch: Batch) -> Arrays:
    layer_count = len(network.anatomy.sizes)
    depths = {"first": 0, "middle": layer_count // 2, "embedding": layer_count - 1}
    surveyed = () if network.offers(Need.REGIONS) else depths.values()  # no cause of theirs reads a layer
    read = [depth for depth in range(layer_count) if threshold is not None or depth in surveyed]
    logits, layers = _logits_and_layers(network, network.decode(batch.stored), read)

    # The logits stand in where the model has no hidden layer.
    values = {name: _narrowed(layers.get(depth, logits)) for name, depth in depths.items()}
    arrays = _of_outputs(keeps_logits, network, logits, batch) | _as_arrays(values)
    if threshold is not None and layers:
        active = (torch.cat(list(layers.values()), 1) > threshold).cpu().numpy()
        passed = network.task.judge({name: arrays[name] for name in FIELDS if name in arrays}, batch.y).passed
        arrays[ACTIVITY] = np.stack([active[passed].sum(0), active[~passed].sum(0)])
    return arrays


def _of_outputs(keeps_logits: bool, network: Network, logits: Tensor, batch: Batch) -> Arrays:
    tensors = {"last": _narrowed(logits.nan_to_num(0, 0, 0))}
    if keeps_logits:
        tensors["logits"] = logits
    return answers(network, logits, batch) | _as_arrays(tensors)


def _narrowed(values: Tensor) -> Tensor:
    return narrowed(values[:, :: values.shape[1] // MOST_NARROWED + 1].float(), WIDTH)


def _as_arrays(tensors: dict[str, Tensor]) -> Arrays:
    return {name: values.cpu().numpy().copy() for name, values in tensors.items()}


def _logits_and_layers(network: Network, x: Tensor, depths: list[int]) -> tuple[Tensor, dict[int, Tensor]]:
    """Runs the network once, and returns its logits and the values of the hidden layers at these depths."""
    side_by_side = network.by_rows(x, lambda rows: torch.cat(network.run(rows, read=depths), 1))
    widths = [network.anatomy.sizes[depth] for depth in depths]
    logit_count = side_by_side.shape[1] - sum(widths)
    logits, *layers = side_by_side.split([logit_count, *widths], 1)
    return logits, dict(zip(depths, layers, strict=True))
