"""`generate`: barely changed inputs that the model gets wrong, as a suite of failures."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from neurofault.api.advice import advise
from neurofault.api.choosing import generator_of
from neurofault.api.run import ClassLike, DataLike, File, ModelLike, RunOptions, opened
from neurofault.api.run_files import Work, run_files, stored_failures
from neurofault.core import Arrays, Data, Subject, Task, sourced
from neurofault.core.files import staged, vacant
from neurofault.core.result import Json, Result, Summary
from neurofault.core.statistics import interval
from neurofault.io.data import arrays, export, failures_csv, npz
from neurofault.report import spreadsheet
from neurofault.report.runs.inputs import files_of
from neurofault.search import driver
from neurofault.search.judge import Generator
from neurofault.search.own import OwnGenerator
from neurofault.search.record import SearchRecord
from neurofault.search.verdict import sentences


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Suite(Result):
    """One row per failure: `x` in the data's own layout and dtype, its true label `y`, what the model `predicted`, its
    seed's row as `source`, and its `distance` from that seed.

    `synthesized` has means over each seed's final input, failing or not. `fitness` is DeepSensor's mean curve.
    """

    x: np.ndarray
    y: np.ndarray
    predicted: np.ndarray
    source: np.ndarray
    distance: np.ndarray
    seeds: int
    queries: int
    synthesized: dict[str, float]
    fitness: tuple[float, ...] = ()
    _found: SearchRecord
    _saved: Arrays  # as `save` writes them
    _task: Task
    _names: tuple[str, ...]
    _folders: tuple[str, ...]  # what `export` calls each class

    @property
    def broken(self) -> int:
        """How many seeds have a failure."""
        return len(self._found.broken)

    @property
    def failures(self) -> int:
        return len(self.x)

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        """Write the failures as an NPZ file, which is itself valid data."""
        with staged(vacant(Path(path), force, files_of(self), arrays.is_suite)) as scratch:
            npz.write_npz(scratch, self._saved)

    def export(self, folder: str | PathLike[str], *, force: bool = False) -> None:
        """Write each failure as PNG or WAV, in a folder per true class; or all as failures.csv, for a table or text."""
        kind = str(self._saved["kind"])
        several = not self._task.confuses_classes or "input_names" in self._saved
        export.require_exportable(kind, self.x.dtype, several)
        with export.replacing(Path(folder), kind, force, files_of(self)) as scratch:
            if kind in export.AS_CSV:
                (scratch / failures_csv.NAME).write_text(spreadsheet.render(self._columns()), "utf-8", newline="")
            else:
                self._write_media(scratch, kind)

    def _write_media(self, folder: Path, kind: str) -> None:
        for x, y, predicted, source in zip(self.x, self.y, self.predicted, self.source, strict=True):
            file = folder / self._folders[y] / f"row{source}_as_{predicted}"
            file.parent.mkdir(exist_ok=True)
            export.write_media(file, kind, x, self._saved)

    def _columns(self) -> Arrays:
        """The inputs under the user's own names, and then what is known of each failure."""
        columns = self._input_columns()
        for name, values in self._added_columns().items():
            while name in columns:
                name += "_"
            columns[name] = values
        return columns

    def _input_columns(self) -> Arrays:
        x = self.x[:, None] if self.x.ndim == 1 else self.x
        text_names = np.array(["text", "text_pair"][: x.shape[1]])
        names = self._saved.get("column_names", text_names).tolist()
        columns = dict(zip(names, x.T, strict=True))
        for name, categorical in zip(names, self._saved.get("column_categorical", ()), strict=False):
            if not categorical:  # beside categories, numbers are stored as text too
                columns[name] = np.where(columns[name] == "", "nan", columns[name]).astype(float)
        return columns

    def _added_columns(self) -> Arrays:
        rows = self._rows()
        columns = {key: np.array([_cell(row[key]) for row in rows], object) for key in failures_csv.ADDED[:2]}
        columns["source"] = self.source
        columns["distance"] = self.distance
        # Labels that were counted from 1 would be read as counted from 0 wherever the last class has no failure.
        if self._folders != self._names and all(name.isdecimal() for name in self._names):
            columns[failures_csv.NUMBER] = self.y
        return columns

    def to_data(self) -> Data:
        """The failures as labelled data."""
        return sourced(arrays.described(self._saved, ["x"], "y"), name="failures")

    def _fields(self) -> Json:
        return {
            "method": self._found.method,
            "distance": self._found.budget.distance,
            "norm": self._found.budget.norm,
            "seeds": self.seeds,
            "broken": self.broken,
            "broken_interval": interval(self.broken, self.seeds),
            "failures": self.failures,
            "queries": self.queries,
            "untested": self._found.untested,
            "failing_iterations": self._found.total("failing_iterations"),
            "transformed_failures": len(self._found.transformed["x"]),
            "synthesized": self.synthesized,
            "fitness": self.fitness,
            "growth": self._found.growth,
        }

    def summary(self) -> Summary:
        classes, counts = np.unique(self._task.row_classes(self.y), return_counts=True)
        bars = {self._names[classes[n]]: counts[n] for n in np.argsort(-counts, kind="stable")}
        return Summary(sentences(self._found), self._rows(), "failures", bars)

    def _rows(self) -> list[Json]:
        labels = self._task.cells(self.y, self._names)
        answers = self._task.cells(self.predicted, self._names)
        columns = zip(self.source.tolist(), labels, answers, self.distance.tolist(), strict=True)
        return [
            {"source": source, "label": label, "predicted": answer, "distance": distance}
            for source, label, answer, distance in columns
        ]


def _cell(answer: object) -> object:
    """A target stays a number, so that its minus sign is not taken for the start of a formula."""
    return answer if isinstance(answer, float) else str(answer)


def generate(
    model: ModelLike,
    data: DataLike,
    *,
    method: str | Generator = "rivals",
    distance: float | None = None,
    norm: str = "linf",
    seeds: int | None = 100,
    only_class: ClassLike | None = None,
    queries: int | None = None,
    shrink: bool = False,
    out: File | None = None,
    force: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
    **options: Any,
) -> Suite:
    """Find small changes to inputs that make the model wrong.

    Args:
        model: A torch module, a `Model`, or the name of a model's file.
        data: A `Data`, a pair `(x, y)`, a Dataset, a DataLoader, or the name of a file or folder.
        method: The generator, by name or as your own function.
        distance: The largest change to search for, as a share of the input range. The default depends on the data.
        norm: The norm of the distance, "linf" or "l2".
        seeds: Search around so many of the first rows that the model gets right. None means all.
        only_class: Use only the rows with this label, by name or number.
        queries: The most queries to spend on each seed.
        shrink: Shrink each failure to the smallest change that still fails.
        out: A folder for the result and its report. A run that was stopped goes on from it.
        force: Replace an earlier output of the same name.
        workers: Spread the work over so many local Dask workers.
        scheduler: The address of an existing Dask cluster.
        seed: The random seed.
        device: Where to run, such as "cpu" or "cuda:1". The default is CUDA if there is a GPU.
        batch_size: The inputs per forward pass. The default depends on the model.
        **options: The method's own settings, named as its flags are.

    Returns:
        The failures, as a suite that can be saved and replayed.

    Examples:
        >>> data = nf.load_data("demo/digits.npz", limit=300)
        >>> suite = nf.generate("demo/faulty.safetensors", data, distance=0.2, seeds=5)
        >>> suite.broken
        5
    """
    generator = generator_of(method, options)
    with opened(model, data, RunOptions(seed, device, batch_size, out, force, workers, scheduler)) as run:
        budget = run.budget(distance, norm, queries, shrink)
        label = run.subject.class_number(only_class)
        settings = {"method": generator.name, **vars(budget), "seeds": seeds, "class": only_class, "options": generator}
        subject = run.begin(settings, resume=not isinstance(generator, OwnGenerator))
        search = driver.generate(subject, generator, budget, seeds, label)
        suite = run.stamp(suite_of(subject, search))
        if run.out:
            files = run_files(subject, advise(subject, search=search), Work(search=search))
            run.out.write(suite.to_dict(), files)
        return suite


def suite_of(subject: Subject, search: SearchRecord) -> Suite:
    stored = stored_failures(subject, search.failures)
    fitness = search.per_seed["fitness"].mean(0).tolist() if "fitness" in search.per_seed else ()
    return Suite(
        x=stored["x"],
        y=stored["y"],
        predicted=stored["predicted"],
        source=stored["source"],
        distance=stored["distance"],
        seeds=len(search.rows),
        queries=int(search.total("queries")),
        synthesized=search.synthesized,
        fitness=tuple(fitness),
        _found=search,
        _saved=stored,
        _task=subject.task,
        _names=subject.names,
        _folders=_folder_names(subject),
    )


def _folder_names(subject: Subject) -> tuple[str, ...]:
    """A folder named by a number is read as the class of that name, if the model has one, and else by its place."""
    known = subject.network.model.classes
    if known and all(str(name).isdecimal() for name in known):
        return subject.names
    return tuple(str(place) for place in range(len(subject.names)))
