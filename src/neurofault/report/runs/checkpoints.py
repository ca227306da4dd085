"""The finished shards of a run that has not ended, from which it goes on."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurofault.core import Arrays, Job, Load, Network, Runner
from neurofault.core.errors import reading
from neurofault.core.files import SCRATCH, remove, staged, starting, vacant, write_text
from neurofault.core.result import Json
from neurofault.io.data.npz import read_npz, write_npz

SHARDS = ".shards"
IDENTITY = "identity.json"
SHARD = re.compile(rf"\d+-.+-[0-9a-f]{{16}}\.npz|{re.escape(SCRATCH)}.+")


def stopped(run: Path, force: bool) -> Json | None:
    """The identity of the unfinished run in a folder. `force` starts over, so it finds none."""
    record = vacant(run / SHARDS / IDENTITY, force=True, ours=starting(rb'\{"model": "[0-9a-f]{64}'))
    if force or not record.exists():
        return None
    with reading(record, "JSON"):
        return json.loads(record.read_bytes())


def differences(before: Json, now: Json) -> list[str]:
    """The parts in which two identities differ."""
    parts = [part for part in now | before if part != "answers" and before.get(part) != now.get(part)]
    if parts:
        return parts
    old = np.array(before.get("answers", ()))
    new = np.array(now.get("answers", ()))
    # Another number of threads may round the model's answers otherwise.
    if old.shape == new.shape and np.allclose(old, new, rtol=1e-5, atol=0):
        return []
    return ["model"]


def discard(run: Path) -> None:
    """Removes the shards, and leaves others' files. The identity goes last, so that no shard is ever without it."""
    shards = run / SHARDS
    for file in list(shards.glob("*")):
        if SHARD.fullmatch(file.name):
            remove(file)
    remove(shards / IDENTITY)
    with suppress(OSError):
        shards.rmdir()


def _digest(rows: np.ndarray) -> str:
    return hashlib.sha256(rows.tobytes()).hexdigest()[:16]


@dataclass(frozen=True)
class JournalFiles:
    """The journal of a diagnosis. Its entries lie among the shards, and are discarded with them."""

    run: Path

    def read(self, name: str, digest: str) -> Arrays | None:
        file = self._file(name, digest)
        return read_npz(file) if file.exists() else None

    def write(self, name: str, digest: str, arrays: Arrays) -> None:
        with staged(self._file(name, digest)) as scratch:
            write_npz(scratch, arrays)

    def _file(self, name: str, digest: str) -> Path:
        return self.run / SHARDS / f"0-{name}-{digest[:16]}.npz"


def keeping(runner: Runner, run: Path, identity: Json) -> Runner:
    """A runner that keeps each finished shard in the folder, and runs only those that are not there yet."""
    shards = run / SHARDS
    calls: Counter[str] = Counter()
    write_text(shards / IDENTITY, json.dumps(identity))

    def work(stage: str, network: Network, job: Job, load: Load, pieces: Sequence[np.ndarray]) -> Iterator[Arrays]:
        calls[stage] += 1
        files = [shards / f"{calls[stage]}-{stage}-{_digest(rows)}.npz" for rows in pieces]
        finished = [file.exists() for file in files]
        remaining = [rows for rows, is_finished in zip(pieces, finished, strict=True) if not is_finished]
        new_results = runner(stage, network, job, load, remaining)
        for file, is_finished in zip(files, finished, strict=True):
            if is_finished:
                result = read_npz(file)
            else:
                result = next(new_results)
                with staged(file) as scratch:
                    write_npz(scratch, result)
            yield result

    return work
