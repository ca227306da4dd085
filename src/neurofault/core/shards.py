"""Work cut into shards of rows, which can run anywhere, in any order, and be kept."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from neurofault.core.batch import Arrays, Batch
from neurofault.core.devices import speed
from neurofault.core.network import Network

SHARD_ELEMENTS = 2**22  # the inputs or scores that a shard may hold on a CPU
MOST_MEMORY_FACTOR = 16  # a faster device may hold more, but at most this many times as much
SHARD_WORK = 2**38  # multiply-adds
SHARD_ROWS = 4096

Job = Callable[[Network, Batch], Arrays]
Load = Callable[[np.ndarray], Batch]
# Gives the job's result for each shard, in order. The first argument names the stage of the run.
Runner = Callable[[str, Network, Job, Load, Sequence[np.ndarray]], Iterator[Arrays]]


def here(stage: str, network: Network, job: Job, load: Load, shards: Sequence[np.ndarray]) -> Iterator[Arrays]:
    """The runner that does all work in this process. It loads the next shard while the model runs."""
    if not shards:
        return
    batch = load(shards[0])
    with ThreadPoolExecutor(1) as loader:
        for rows in shards[1:]:
            following = loader.submit(load, rows)
            yield job(network, batch)
            batch = following.result()
    yield job(network, batch)


def cut(rows: np.ndarray, network: Network, passes: int, copies: int = 1) -> list[np.ndarray]:
    """Shards of a few seconds' work and bounded memory, when each row takes `passes` and is held `copies` times.

    The cut depends on the model and the type of device alone, so every runner forms the same batches.
    """
    elements = SHARD_ELEMENTS * min(speed(network.device), MOST_MEMORY_FACTOR)
    elements_per_row = max(int(np.prod(network.space.shape)), network.task.count)
    by_memory = elements // (elements_per_row * copies)
    by_time = SHARD_WORK // (network.cost * passes)
    most_rows = max(min(by_memory, by_time, SHARD_ROWS), 1)
    size = 2 ** int(np.log2(most_rows))
    return [rows[start : start + size] for start in range(0, len(rows), size)]
