"""A generator's result: a suite of failures."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from neurofault.base.errors import InputError, require
from neurofault.base.files import staged, vacant
from neurofault.base.result import Json, Result
from neurofault.base.statistics import interval, ratio
from neurofault.core import Arrays, Data, Space, Subject, revised
from neurofault.formats.data import arrays, images
from neurofault.generators import driver
from neurofault.generators.judge import Reach
from neurofault.generators.table import Generator

MEANS = {"loss": "loss", "correct": "accuracy", "l1": "l1", "l2": "l2", "linf": "linf", "raised": "raised"}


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
    _found: driver.Found
    _method: str
    _reach: Reach
    _space: Space
    _names: tuple[str, ...]
    _folders: tuple[str, ...]  # what `export` calls each class
    _like: Data  # the seeds' data, without its rows

    @property
    def broken(self) -> int:
        """How many seeds have a failure."""
        return len(self._found.broken)

    @property
    def failures(self) -> int:
        return len(self.x)

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        """Write the failures as an NPZ file, which is itself valid data."""
        with staged(Path(path), force=force) as scratch:
            arrays.write_npz(scratch, self._arrays(self._found.failures))

    def export(self, folder: str | PathLike[str], *, force: bool = False) -> None:
        """Write each failure as PNG or WAV, in a folder per true class, which is itself valid data."""
        exportable(self._space.kind, self.x.dtype, self.y.ndim > 1)
        target = export_folder(Path(folder), force)
        earlier = [file for ending in ("png", "wav") for file in target.glob(f"*/row*_as_*.{ending}")]
        with staged(target) as scratch:
            for x, y, predicted, source in zip(self.x, self.y, self.predicted, self.source, strict=True):
                file = scratch / self._folders[y] / f"row{source}_as_{predicted}"
                file.parent.mkdir(parents=True, exist_ok=True)
                if self._space.kind == "image":
                    images.picture(x).save(file.with_suffix(".png"))
                else:  # as floats: 16 bits could round a failure away
                    require("soundfile", "audio").write(file.with_suffix(".wav"), x, self._like.sample_rate, "FLOAT")
            for file in earlier:
                file.unlink()

    def _arrays(self, failures: Arrays) -> Arrays:
        return failures | arrays.description(self._like)

    def _data(self) -> Data:
        data = Data(self.x, self.y, sample_rate=self._like.sample_rate)
        return revised(data, seeds=self.source, name="failures", columns=self._like.origin.columns)

    def _fields(self) -> Json:
        return {
            "method": self._method,
            "distance": self._reach.distance,
            "norm": self._reach.norm,
            "seeds": self.seeds,
            "broken": self.broken,
            "broken_interval": interval(self.broken, self.seeds),
            "failures": self.failures,
            "queries": self.queries,
            "failing_iterations": int(np.sum(self._found.per_seed.get("failing_iterations", 0))),
            "transformed_failures": len(self._found.transformed["x"]),
            "synthesized": self.synthesized,
            "fitness": self.fitness,
        }

    def _sentences(self) -> list[str]:
        if not self.seeds:
            return ["There were no seeds to start from, so no failures were generated."]
        norm = "L2" if self._reach.norm == "l2" else "L-infinity"
        lines = [
            f"{self._method} broke {self.broken:,} of {self.seeds:,} seeds ({self.broken / self.seeds:.1%}) "
            f"within an {norm} distance of {self._reach.distance:.4g}: "
            f"{self.failures:,} failures from {self.queries:,} queries."
        ]
        if "raised" in self.synthesized:
            lines.append(
                "Over all synthesized inputs: accuracy {accuracy:.2f}, loss {loss:.2f}, L1 {l1:.1f}, L2 {l2:.2f}, "
                "L-infinity {linf:.3f}, suspicious neurons raised {raised:.0%}.".format(**self.synthesized)
            )
        if transformed := len(self._found.transformed["x"]):
            lines.append(
                f"Apart from those, {transformed:,} failures came from geometric changes, which leave the distance."
            )
        return lines

    def _rows(self) -> list[Json]:
        def named(values: np.ndarray) -> list[object]:
            if values.ndim == 1:
                return [self._names[value] for value in values]
            return (values[:, 0] if values.shape[1] == 1 else values).tolist()

        columns = {
            "source": self.source.tolist(),
            "label": named(self.y),
            "predicted": named(self.predicted),
            "distance": self.distance.tolist(),
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _bars(self) -> tuple[str, dict[str, float]]:
        labels, counts = np.unique(self.y if self.y.ndim == 1 else np.zeros(len(self.y), int), return_counts=True)
        return "failures", {self._names[labels[n]]: counts[n] for n in np.argsort(-counts, kind="stable")}


def export_folder(path: Path, force: bool) -> Path:
    if path.is_file():
        raise InputError(f"{path} is a file. Give --export a folder.")
    return vacant(path.resolve() if not path.name else path, force or (path.is_dir() and not any(path.iterdir())))


def exportable(kind: str, dtype: np.dtype, regression: bool) -> None:
    if regression or not ((kind == "image" and dtype == np.uint8) or (kind == "audio" and dtype.kind == "f")):
        raise InputError(
            f"Only classified 8-bit images and audio can be exported without changing them, and this is {dtype} "
            f"{kind} data. Leave out --export: failures.npz holds them exactly."
        )


def generate(subject: Subject, settings: Generator, reach: Reach, seeds: int | None, only_class: int | None) -> Suite:
    plan = driver.prepare(subject, settings)
    rows = driver.seeds_for(subject, settings, plan, seeds, only_class)
    skipped = np.setdiff1d(subject.seeds(seeds, only_class), rows)
    if len(skipped):
        names = ", ".join(subject.names[label] for label in np.unique(subject.y[skipped])[:8])
        subject.notes.append(
            f"Classes with no failure in the data have no suspicious neurons, and their seeds were left out: {names}."
        )
    found = driver.find(subject, settings, reach, rows, plan)
    each, like = found.per_seed, Data(subject.network.sample[:0], subject.y[:0], sample_rate=subject.data.sample_rate)
    like, failures = revised(like, columns=subject.data.origin.columns), found.failures
    # A folder named by a number is read as the class of that name, if the model has one, and else by its place.
    known = subject.network.model.classes
    numbered = known and all(str(name).isdecimal() for name in known)
    return Suite(
        x=failures["x"],
        y=failures["y"],
        predicted=failures["predicted"],
        source=failures["source"],
        distance=failures["distance"],
        seeds=len(rows),
        queries=int(np.sum(each.get("queries", 0))),
        synthesized={name: ratio(each[key].sum(), len(rows)) for key, name in MEANS.items() if key in each},
        fitness=tuple(each["fitness"].mean(0).tolist()) if "fitness" in each else (),
        _found=found,
        _method=type(settings).__name__.lower(),
        _reach=reach,
        _space=subject.network.space,
        _names=subject.names,
        _folders=subject.names if numbered else tuple(map(str, range(len(subject.names)))),
        _like=like,
    )
