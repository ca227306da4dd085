"""Work cut into pieces that can run anywhere, in any order, and be kept."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from neurofault.core.network import Network

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Shard:
    rows: np.ndarray
    stored: np.ndarray
    y: np.ndarray


Work = Callable[[Network, Shard], Arrays]


class Runner(Protocol):
    def __call__(
        self,
        stage: str,
        network: Network,
        work: Work,
        load: Callable[[np.ndarray], Shard],
        pieces: Sequence[np.ndarray],
    ) -> Iterator[Arrays]:
        """The result of each piece of rows, in order. `stage` names the job within a run."""


def here(
    stage: str, network: Network, work: Work, load: Callable[[np.ndarray], Shard], pieces: Sequence[np.ndarray]
) -> Iterator[Arrays]:
    for rows in pieces:
        yield work(network, load(rows))


def cut(rows: np.ndarray, network: Network, passes: int, copies: int = 1) -> list[np.ndarray]:
    """Pieces of a few seconds' work and bounded memory, when each row takes `passes` and is held `copies` times.

    The cut depends on the model alone, never on the machine, so every runner forms the same batches.
    """
    by_memory = 2**22 // (int(np.prod(network.space.shape)) * copies)
    by_time = 2**38 // (network.anatomy.cost * passes)
    size = 2 ** int(np.log2(max(min(by_memory, by_time, 4096), 1)))
    return [rows[start : start + size] for start in range(0, len(rows), size)]
