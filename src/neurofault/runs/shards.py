"""The finished shards of a run that has not ended, from which it goes on."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from neurofault.base.errors import reading
from neurofault.base.files import SCRATCH, remove, staged, starting, vacant, write_text
from neurofault.base.result import Json
from neurofault.core import Arrays, Job, Load, Network, Runner
from neurofault.formats.data.arrays import read_npz, write_npz

SHARDS, IDENTITY = ".shards", "identity.json"
SHARD = re.compile(rf"\d+-.+-[0-9a-f]{{16}}\.npz|{re.escape(SCRATCH)}.+")


def stopped(run: Path, force: bool) -> Json | None:
    """The identity of the unfinished run in a folder. `force` starts over, so it finds none."""
    record = vacant(run / SHARDS / IDENTITY, True, ours=starting(rb'\{"model": "[0-9a-f]{64}'))
    if force or not record.exists():
        return None
    with reading(record, "JSON"):
        return json.loads(record.read_bytes())


def differences(before: Json, now: Json) -> list[str]:
    """The parts in which two identities differ. Another number of threads may round the model's answers otherwise."""
    parts = [part for part in now | before if part != "answers" and before.get(part) != now.get(part)]
    old, new = (np.array(one.get("answers", ())) for one in (before, now))
    return parts or ([] if old.shape == new.shape and np.allclose(old, new, rtol=1e-5, atol=0) else ["model"])


def discard(run: Path) -> None:
    """The identity goes last, so that no shard is ever there without it. Others' files stay."""
    shards = run / SHARDS
    for file in [*(file for file in shards.glob("*") if SHARD.fullmatch(file.name)), shards / IDENTITY]:
        remove(file)
    with suppress(OSError):
        shards.rmdir()


def keeping(runner: Runner, run: Path, identity: Json) -> Runner:
    """A runner that keeps each finished shard in the folder, and runs only those that are not there yet."""
    shards, calls = run / SHARDS, 0
    write_text(shards / IDENTITY, json.dumps(identity))

    def work(stage: str, network: Network, job: Job, load: Load, pieces: Sequence[np.ndarray]) -> Iterator[Arrays]:
        nonlocal calls
        calls += 1
        files = [shards / f"{calls}-{stage}-{hashlib.sha256(rows.tobytes()).hexdigest()[:16]}.npz" for rows in pieces]
        kept = [file.exists() for file in files]
        fresh = runner(stage, network, job, load, [rows for rows, there in zip(pieces, kept, strict=True) if not there])
        for file, there in zip(files, kept, strict=True):
            result = read_npz(file) if there else next(fresh)
            if not there:
                with staged(file) as scratch:
                    write_npz(scratch, result)
            yield result

    return work
