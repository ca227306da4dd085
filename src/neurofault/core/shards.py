"""Work cut into shards of rows, which can run anywhere, in any order, and be kept."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from neurofault.core.batch import Arrays, Batch
from neurofault.core.devices import speed
from neurofault.core.network import Network

Job = Callable[[Network, Batch], Arrays]
Load = Callable[[np.ndarray], Batch]
# Gives the job's result for each shard, in order. The first argument names the stage of the run.
Runner = Callable[[str, Network, Job, Load, Sequence[np.ndarray]], Iterator[Arrays]]


def here(stage: str, network: Network, job: Job, load: Load, shards: Sequence[np.ndarray]) -> Iterator[Arrays]:
    return (job(network, load(rows)) for rows in shards)


def cut(rows: np.ndarray, network: Network, passes: int, copies: int = 1) -> list[np.ndarray]:
    """Shards of a few seconds' work and bounded memory, when each row takes `passes` and is held `copies` times.

    The cut depends on the model and the type of device alone, so every runner forms the same batches.
    """
    by_memory = (
        2**22 * min(speed(network.device), 16) // (max(int(np.prod(network.space.shape)), network.task.count) * copies)
    )
    by_time = 2**38 // (network.cost * passes)
    size = 2 ** int(np.log2(max(min(by_memory, by_time, 4096), 1)))
    return [rows[start : start + size] for start in range(0, len(rows), size)]
