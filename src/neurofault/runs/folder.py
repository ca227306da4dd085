"""The run folder: its lock, the shards that let a stopped run go on, and its files (docs/run-folder.md)."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from neurofault.base.errors import InputError, reading
from neurofault.base.files import SCRATCH, remove, staged, vacant, write_text
from neurofault.base.limits import existing
from neurofault.base.result import SCHEMA, Json
from neurofault.core import Arrays, Job, Load, Network, Runner
from neurofault.formats.data.arrays import read_npz, write_npz
from neurofault.report import page

RESULT, REPORT, SHARDS, LOCK = "result.json", "report.html", ".shards", ".lock"
ARRAYS = ("failures", "transformed", "rows", "exhibits")
OURS = (RESULT, REPORT, *(f"{name}.npz" for name in ARRAYS))


@dataclass(frozen=True)
class Folder:
    path: Path
    force: bool

    def resuming(self, runner: Runner, identity: Mapping[str, str]) -> Runner:
        """A runner that keeps each finished shard here, and runs only those that are not here yet."""
        shards, calls = self.path / SHARDS, 0
        record = shards / "identity.json"
        if record.exists():
            with reading(record, "JSON"):
                before = json.loads(record.read_bytes())
            other = [part for part in identity if before.get(part) != identity[part]]
            if other and not self.force:
                raise InputError(
                    f"{self.path} holds an unfinished run that differs in: {', '.join(other)}. "
                    "Repeat that run's command, choose another --out, or pass --force to start over."
                )
            if other:
                remove(shards)
        write_text(record, json.dumps(identity))

        def run(stage: str, network: Network, job: Job, load: Load, pieces: Sequence[np.ndarray]) -> Iterator[Arrays]:
            nonlocal calls
            calls += 1
            files = [
                shards / f"{calls}-{stage}-{hashlib.sha256(rows.tobytes()).hexdigest()[:16]}.npz" for rows in pieces
            ]
            kept = [file.exists() for file in files]
            fresh = runner(
                stage, network, job, load, [rows for rows, there in zip(pieces, kept, strict=True) if not there]
            )
            for file, there in zip(files, kept, strict=True):
                result = read_npz(file) if there else next(fresh)
                if not there:
                    with staged(file) as scratch:
                        write_npz(scratch, result)
                yield result

        return run

    def write(self, result: Json, arrays: Mapping[str, Arrays]) -> None:
        """result.json goes last: a folder that has it is complete."""
        with staged(self.path / RESULT) as scratch:
            for name, content in arrays.items():
                write_npz(scratch.with_name(f"{name}.npz"), content, compress=name == "exhibits")
            scratch.with_name(REPORT).write_bytes(
                page.render(result, arrays.get("exhibits", {})).encode(errors="replace")
            )
            scratch.write_text(json.dumps(result, indent=1, allow_nan=False), encoding="utf-8")
            for name in OURS:
                remove(self.path / name)
        remove(self.path / SHARDS)


@contextmanager
def claim(path: Path, force: bool, inputs: Sequence[Path] = ()) -> Iterator[Folder]:
    """The folder, for this process alone. Bad input leaves nothing in it; an interruption leaves the shards."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. Give --out a folder.")
    made = [folder for folder in (path, *path.parents) if not folder.exists()]
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing to {path}. Wait for it, or choose another --out.") from None
    resumed = (path / SHARDS).exists()
    try:
        for name in OURS:
            vacant(path / name, force or (resumed and not (path / RESULT).exists()), inputs)
        for leftover in path.glob(f"{SCRATCH}*"):
            remove(leftover)
        yield Folder(path, force)
    except InputError:
        if not resumed:
            remove(path / SHARDS)
        raise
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
