"""A generator's result: a suite of failures."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from neurofault.base.errors import InputError, require
from neurofault.base.files import staged, vacant
from neurofault.base.inputs import folder_around, inode
from neurofault.base.result import Json, Result, Summary
from neurofault.base.statistics import interval
from neurofault.core import NO_ANSWER, Arrays, Data, Subject, revised
from neurofault.formats.data import arrays, images
from neurofault.generators.found import Found
from neurofault.report import spreadsheet
from neurofault.runs.inputs import files_of

EXPORTED = re.compile(r"row\d+_as_-?\d+\.(png|wav)")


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
    _found: Found
    _saved: Arrays  # as `save` writes them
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
            arrays.write_npz(scratch, self._saved)

    def export(self, folder: str | PathLike[str], *, force: bool = False) -> None:
        """Write each failure as PNG or WAV, in a folder per true class; or all as failures.csv, for a table or text."""
        exportable(kind := str(self._saved["kind"]), self.x.dtype, self.y.ndim > 1 or "input_names" in self._saved)
        target = export_folder(Path(folder), force, files_of(self))
        if kind in ("table", "text"):
            with staged(target) as scratch:
                scratch.mkdir(exist_ok=True)
                (scratch / "failures.csv").write_text(spreadsheet.render(self._columns()), "utf-8", newline="")
            return
        earlier = [file for file in target.glob("*/*") if EXPORTED.fullmatch(file.name)]
        with staged(target) as scratch:
            for x, y, predicted, source in zip(self.x, self.y, self.predicted, self.source, strict=True):
                file = scratch / self._folders[y] / f"row{source}_as_{predicted}"
                file.parent.mkdir(parents=True, exist_ok=True)
                if str(self._saved["kind"]) == "image":
                    images.picture(x).save(file.with_suffix(".png"))
                else:  # as floats: 16 bits could round a failure away
                    require("soundfile", "audio").write(
                        file.with_suffix(".wav"), x, int(self._saved["sample_rate"]), "FLOAT"
                    )
            stale = [file for file in earlier if not (scratch / file.relative_to(target)).exists()]
        for file in stale:
            file.unlink()

    def _columns(self) -> Arrays:
        """The inputs under the user's own names, and then what is known of each failure."""
        x, rows = self.x[:, None] if self.x.ndim == 1 else self.x, self.summary().rows
        names = self._saved.get("column_names", np.array(["text", "text_pair"][: x.shape[1]])).tolist()
        words = self._saved.get("column_categorical", np.full(len(names), x.dtype.kind == "U"))
        found = {
            name: cells if own or cells.dtype.kind != "U" else np.where(cells == "", "nan", cells).astype(float)
            for name, cells, own in zip(names, x.T, words, strict=True)
        }
        own = {key: np.array([str(row[key]) for row in rows], str) for key in ("label", "predicted")}
        own |= {"source": self.source, "distance": self.distance}
        return found | {key + "_" * (key in found): values for key, values in own.items()}

    def to_data(self) -> Data:
        """The failures as labelled data."""
        return revised(arrays.described(self._saved, ["x"], "y"), name="failures")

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
        def named(values: np.ndarray) -> list[object]:
            if values.ndim == 1:
                return [self._names[value] if value >= 0 else NO_ANSWER for value in values]
            return (values[:, 0] if values.shape[1] == 1 else values).tolist()

        columns = self.source.tolist(), named(self.y), named(self.predicted), self.distance.tolist()
        rows = [
            dict(zip(("source", "label", "predicted", "distance"), row, strict=True))
            for row in zip(*columns, strict=True)
        ]
        labels, counts = np.unique(self.y if self.y.ndim == 1 else np.zeros(len(self.y), int), return_counts=True)
        bars = {self._names[labels[n]]: counts[n] for n in np.argsort(-counts, kind="stable")}
        return Summary(sentences(self._found), rows, "failures", bars)


def sentences(found: Found) -> list[str]:
    seeds, broken, distance = len(found.rows), len(found.broken), found.budget.distance
    within = f"within an {'L2' if found.budget.norm == 'l2' else 'L-infinity'} distance of {distance:.4g}"
    within = f"by editing up to {100 * distance:.3g}% of their words" if found.budget.norm == "words" else within
    if not seeds:
        return ["There were no seeds to start from, so no failures were generated."]
    lines = [
        f"{found.method} broke {broken:,} of {seeds:,} seeds ({broken / seeds:.1%}) {within}: "
        f"{len(found.failures['x']):,} failures from {found.total('queries'):,} queries."
    ]
    if len(growth := found.growth) > 1:
        first, half, last = growth[0], growth[(len(growth) - 1) // 2], growth[-1]
        more = "more effort may break more" if last["broken"] > half["broken"] else "more is unlikely to break others"
        lines.append(
            f"Effort 1 broke {first['broken']:,} seeds, with {first['failures']:,} failures. After effort "
            f"{half['effort']}, {last['broken'] - half['broken']:,} more broke, so {more}."
        )
    if "raised" in found.synthesized:
        lines.append(
            "Over all synthesized inputs: accuracy {accuracy:.2f}, loss {loss:.2f}, L1 {l1:.1f}, L2 {l2:.2f}, "
            "L-infinity {linf:.3f}, suspicious neurons raised {raised:.0%}.".format(**found.synthesized)
        )
    if count := len(found.transformed["x"]):
        lines.append(f"Apart from those, {count:,} failures came from geometric changes, which leave the distance.")
    return lines


def export_folder(path: Path, force: bool, inputs: Collection[Path]) -> Path:
    """Failures that were exported among the data would be read as data the next time."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. Give --export a folder.")
    written = set(map(inode, (path, *path.glob("*")))) - {None}
    holders = (folder for folder in {file.parent for file in inputs} if inode(folder) in written)
    if shared := folder_around(path, inputs) or next(holders, None):
        raise InputError(
            f"Exporting to {path} would mix failures with the inputs in {shared}. Give --export a folder of its own."
        )
    return vacant(path, force or (path.is_dir() and not any(path.iterdir()))).resolve()


def exportable(kind: str, dtype: np.dtype, several: bool) -> None:
    """`several` says that a row has several inputs, or else no single class to name its folder."""
    if kind in ("table", "text"):
        return
    if several or not ((kind == "image" and dtype == np.uint8) or (kind == "audio" and dtype.kind == "f")):
        own = "these rows have several inputs, or no single class" if several else f"this is {dtype} {kind} data"
        raise InputError(
            "Only tables, text, and classified 8-bit images and audio of one input can be exported without changing "
            f"them, and {own}. Leave out --export: failures.npz holds them exactly."
        )


def saved(subject: Subject, failures: Arrays) -> Arrays:
    """Failures as they are stored: with their seeds' places in the data, and all that is needed to read them back."""
    return failures | {"source": subject.index[failures["source"]]} | arrays.description(subject, failures["x"])


def suite_of(subject: Subject, found: Found) -> Suite:
    # A folder named by a number is read as the class of that name, if the model has one, and else by its place.
    known = subject.network.model.classes
    numbered = known and all(str(name).isdecimal() for name in known)
    stored = saved(subject, found.failures)
    failures: Json = {key: stored[key] for key in found.failures}
    return Suite(
        **failures,
        seeds=len(found.rows),
        queries=int(found.total("queries")),
        synthesized=found.synthesized,
        fitness=tuple(found.per_seed["fitness"].mean(0).tolist()) if "fitness" in found.per_seed else (),
        _found=found,
        _saved=stored,
        _names=subject.names,
        _folders=subject.names if numbered else tuple(map(str, range(len(subject.names)))),
    )
