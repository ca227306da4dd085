"""The bench gives an experiment its models and data, and keeps its finished cells.

A cell is one piece of work on one model. It is saved as soon as it is done, so that a stopped run can go on.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from neurofault.core import Arrays, Data, Model, Subject
from neurofault.core.escapes import visible
from neurofault.core.files import staged
from neurofault.core.result import Json
from neurofault.io.data import images
from neurofault.io.data.npz import read_npz, write_npz
from neurofault.io.fitting.attach import attach
from neurofault.io.models.load import as_model
from neurofault.papers.experiments.datasets import DataSets
from neurofault.papers.experiments.errors import Unavailable
from neurofault.papers.experiments.keys import cache_key, data_digest
from neurofault.papers.experiments.models import Models
from neurofault.papers.experiments.scales import SCALES, Size
from neurofault.papers.experiments.specimens import DATA, Specimen
from neurofault.report.runs.digests import model_digest

CELLS = "cells"  # the subfolder that holds them
SeedCount = Literal["seeds", "per_class", "swept", "studied", "retrained", "ablated"]  # a field of `Size`
log = logging.getLogger("neurofault")


@dataclass(frozen=True)
class Loaded:
    """A specimen, ready to be worked on."""

    specimen: Specimen
    size: Size
    model: Model
    test: Data
    model_digest: str
    test_digest: str

    def with_model(self, model: Model) -> Loaded:
        return replace(self, model=model, model_digest=model_digest(model))

    def part(self, repeat: int) -> Loaded:
        """With the share of the test data that belongs to one of the repeats."""
        rows = np.arange(repeat, len(self.test), self.size.repeats)
        test = Data(self.test.x[rows], self.test.y[rows], classes=self.test.classes, sample_rate=self.test.sample_rate)
        return replace(self, test=test, test_digest=data_digest(test))


@dataclass
class Bench:
    scale: str
    out: Path
    data_folder: Path | None
    model_folder: Path | None
    wanted: Collection[str]  # the data sets to work on
    seed: int
    device: str
    batch_size: int | None
    models: dict[str, Json] = field(default_factory=dict)  # the rows of the table of models, by label
    stand_ins: set[str] = field(default_factory=set)  # the labels of those whose work is smaller than the paper's
    _loaded: dict[str, Loaded | Unavailable] = field(default_factory=dict)

    @cached_property
    def data_sets(self) -> DataSets:
        return DataSets(self.scale, self.data_folder)

    def attach(self, model: Model, data: Data) -> AbstractContextManager[Subject]:
        return attach(model, data, seed=self.seed, device=self.device, batch_size=self.batch_size)

    @contextmanager
    def attach_as_command(self, model: Model, data: Data) -> Iterator[Subject]:
        """Treats the model and the data as a command does, so that a figure is the one that the command would give.

        Images go through the model's own processor, and any doubts about the result are logged at the end.
        """
        model = as_model(model)
        with self.attach(model, images.fitted(data, model)) as subject:
            yield subject
            for doubt in subject.doubts():
                log.warning("%s", visible(doubt))

    def cell(self, loaded: Loaded, settings: Json, work: Callable[[], Json], data: Data | None = None) -> Arrays:
        """The work's result, kept under all that it depends on. `data` is what it reads besides the test data."""
        other_digest = None if data is None else data_digest(data)
        key = cache_key((loaded.model_digest, loaded.test_digest), settings, other_digest, self.seed, self.device)
        path = self.out / CELLS / f"{key}.npz"
        if not path.exists():
            arrays = {name: np.asarray(value) for name, value in work().items()}
            with staged(path) as scratch:
                write_npz(scratch, arrays)
        return read_npz(path)

    def each(self, specimens: Iterable[Specimen], data: str, count: SeedCount = "seeds") -> Iterator[Loaded]:
        """Yields the specimens of one data set that can be had, and for which the scale's `count` is not 0."""
        if data not in self.wanted:
            raise Unavailable(f"--only leaves out {DATA[data]}")
        reason = f"on {DATA[data]} it needs --scale paper, and a GPU"
        found_any = False
        for specimen in specimens:
            if specimen.data != data or not getattr(self._size(specimen), count):
                continue
            if specimen.label not in self._loaded:
                self._loaded[specimen.label] = self._load(specimen)
            loaded = self._loaded[specimen.label]
            if isinstance(loaded, Unavailable):
                reason = str(loaded)
            else:
                found_any = True
                yield loaded
        if not found_any:
            raise Unavailable(reason)

    def _size(self, specimen: Specimen) -> Size:
        return SCALES[self.scale][specimen.architecture]

    def _load(self, specimen: Specimen) -> Loaded | Unavailable:
        """Also adds the specimen to the table of models, whether or not it can be had."""
        row: Json = {
            "model": specimen.label,
            "source": None,
            "parameters": None,
            "test rows": None,
            "accuracy": None,
            "paper's accuracy": specimen.accuracy,
        }
        self.models[specimen.label] = row
        size = self._size(specimen)
        try:
            test = self.data_sets.rows(specimen, "test", size.tests)
            obtained = Models(self.model_folder, self.data_sets, self.seed, self.device).obtain(specimen, size)
        except Unavailable as reason:
            row["source"] = f"not run: {reason}"
            return reason

        model = obtained.model
        if size.is_stand_in:
            self.stand_ins.add(specimen.label)
        loaded = Loaded(specimen, size, model, test, model_digest(model), data_digest(test))
        row["source"] = obtained.source
        row["parameters"] = sum(tensor.numel() for tensor in model.module.parameters())
        row["test rows"] = len(test)
        row["accuracy"] = self._accuracy(loaded)
        return loaded

    def _accuracy(self, loaded: Loaded) -> float:
        def work() -> Json:
            with self.attach(loaded.model, loaded.test) as subject:
                return {"accuracy": subject.evaluation.accuracy}

        return float(self.cell(loaded, {"work": "accuracy"}, work)["accuracy"])
