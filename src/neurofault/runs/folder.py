"""The run folder: its lock and its files (docs/run-folder.md)."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from neurofault.base.errors import InputError, reading
from neurofault.base.files import SCRATCH, Ours, remove, staged, starting, vacant
from neurofault.base.limits import existing
from neurofault.base.result import SCHEMA, Json
from neurofault.core import Arrays
from neurofault.formats.data.arrays import holding, is_suite, read_npz, write_npz
from neurofault.report import page, spreadsheet
from neurofault.runs import shards

RESULT, REPORT, LOCK = "result.json", "report.html", ".neurofault-lock"
PREDICTIONS = "predictions.csv"


def _is_result(path: Path) -> bool:
    with suppress(ValueError, LookupError, TypeError):
        result = json.loads(path.read_bytes())
        return "schema" in result and "neurofault" in result["settings"]["versions"]
    return False


# Every file that a run may have, and how to tell ours from another's of that name.
FILES: dict[str, Ours] = {
    RESULT: _is_result,
    REPORT: starting(r"\s*<!doctype html>.*· neurofault</title>".encode()),
    "failures.npz": is_suite,
    "transformed.npz": is_suite,
    "rows.npz": holding("label", "passed", "seeds", "broken"),
    "trigger.npz": holding("target", "kind"),
    PREDICTIONS: starting(rb"row,label,predicted,confidence,loss\b"),
    "exhibits.npz": holding("advice_headline"),
}
RESERVED = (*FILES, LOCK, shards.SHARDS)


def files(run: Path) -> list[Path]:
    """Those that a run may have. It is named by its folder or by its result."""
    return [(run.parent if run.name == RESULT else run) / name for name in FILES]


def replaceable(path: Path, force: bool, inputs: Collection[Path] = ()) -> None:
    """Refuses a place where a run would replace what it may not."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. Give --out a folder.")
    for forced in sorted({True, force}, reverse=True):  # --force is suggested only where it would help
        for name, ours in FILES.items():
            vacant(path / name, forced, inputs, ours)


@dataclass(frozen=True)
class Folder:
    path: Path
    force: bool
    inputs: Collection[Path]

    def write(self, result: Json, arrays: Mapping[str, Arrays], texts: Mapping[str, str] | None = None) -> None:
        """`arrays` are named without their ending, and `texts` with it. result.json goes last: it marks the end."""
        texts = {REPORT: page.render(result, arrays.get("exhibits", {})), **(texts or {})}
        texts[RESULT] = json.dumps(result, indent=1, allow_nan=False)
        arrays = dict(arrays)
        if columns := arrays.pop("predictions", None):
            texts[PREDICTIONS] = spreadsheet.render(columns)
        with staged(self.path / RESULT) as scratch:
            for name, content in arrays.items():
                write_npz(scratch.with_name(f"{name}.npz"), content, compress=name == "exhibits")
            for name, text in texts.items():
                scratch.with_name(name).write_bytes(text.encode(errors="replace"))
            replaceable(self.path, self.force, self.inputs)
            for name in FILES:
                remove(self.path / name)
        shards.discard(self.path)


@contextmanager
def claim(path: Path, force: bool, inputs: Collection[Path] = (), identity: Json | None = None) -> Iterator[Folder]:
    """The folder, for this process alone. Bad input leaves nothing in it; an interruption leaves the shards.

    Only a run of the same `identity` goes on from those, and only without `force`.
    """
    replaceable(path, True, inputs)
    with _locked(path):
        before = shards.stopped(path, force)
        if before and (other := shards.differences(before, identity) if identity else ["command"]):
            raise InputError(
                f"{path} holds an unfinished run that differs in: {', '.join(other)}. "
                "Repeat that run's command, choose another --out, or pass --force to start over."
            )
        force = force or bool(before)  # the run that stopped had been allowed to replace what is here
        replaceable(path, force, inputs)
        if not before:
            shards.discard(path)
        for leftover in path.glob(f"{SCRATCH}{RESULT}-*"):
            remove(leftover)
        try:
            yield Folder(path, force, inputs)
        except InputError:
            if not before:
                shards.discard(path)
            raise


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    made = [folder for folder in (path, *path.parents) if not folder.exists()]
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing to {path}. Wait for it, or choose another --out.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot delete an open file
            (path / LOCK).unlink(missing_ok=True)
        lock.release()
        with suppress(OSError):  # at the first that is not empty
            for folder in made:
                folder.rmdir()


def read(path: Path, name: str) -> tuple[Json, Arrays]:
    """A finished run's result, and one of its files of arrays; that is empty if the run has none."""
    path = path.parent if path.name == RESULT else path
    if not (path / RESULT).exists():
        raise InputError(f"{path} is not a finished run: it has no {RESULT}. Give the folder that --out named.")
    with reading(path / RESULT, "a run's result"):
        result = json.loads(existing(path / RESULT).read_bytes())
        if result["schema"] > SCHEMA:
            raise InputError(
                f"{path} has format version {result['schema']}, and this neurofault reads up to {SCHEMA}. "
                "Upgrade neurofault."
            )
    file = path / f"{name}.npz"
    return result, read_npz(file) if file.exists() else {}
