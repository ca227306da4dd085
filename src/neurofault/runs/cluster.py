"""Shards on Dask. Nothing imports this module, or Dask, unless workers or a scheduler are asked for."""

from __future__ import annotations

import logging
import sys
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from neurofault.core.errors import InputError, brief, require
from neurofault.core.network import Network
from neurofault.core.shards import Arrays, Runner, Shard, Work
from neurofault.formats.source import PREFIX

distributed = require("distributed", "dask")
cloudpickle = require("cloudpickle", "dask")
_loading = threading.Lock()


class Delivery(distributed.WorkerPlugin):  # type: ignore[name-defined]
    """Brings the model to each worker once, including workers that join or restart later."""

    def __init__(self, pickled: bytes) -> None:
        self.pickled = pickled
        self.network: Network | None = None
        self.stack = ExitStack()

    def teardown(self, worker: Any) -> None:
        self.stack.close()


def _run(name: str, work: Work, shard: Shard) -> Arrays:
    delivery = distributed.get_worker().plugins[name]
    with _loading:
        if delivery.network is None:
            delivery.network = delivery.stack.enter_context(cloudpickle.loads(delivery.pickled).running())
    with torch.no_grad():  # grad mode belongs to the thread
        return work(delivery.network, shard)


def _pickled(network: Network) -> bytes:
    """The code of `file.py:name` travels with the model, since workers cannot import it."""
    for name, module in list(sys.modules.items()):
        if name.startswith(PREFIX):
            cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(network)
    except Exception as error:  # whatever the user's module holds
        raise InputError(f"The model cannot be sent to workers ({brief(error)}). Run without --workers.") from error


@contextmanager
def on_dask(network: Network, workers: int | None, scheduler: str | None) -> Iterator[Runner]:
    with ExitStack() as stack:
        target: Any = scheduler
        if scheduler is None:
            cluster = distributed.LocalCluster(
                n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False}, silence_logs=logging.CRITICAL, memory_limit=0,
            )  # fmt: skip
            target = stack.enter_context(cluster)
        try:
            client = stack.enter_context(distributed.Client(target, timeout=15, set_as_default=False))
            client.wait_for_workers(1, timeout=60)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler with workers answers at {scheduler} ({brief(error)}). Check --scheduler."
            ) from error
        name = f"neurofault-{uuid.uuid4().hex}"
        client.register_plugin(Delivery(_pickled(network)), name=name)
        stack.callback(client.unregister_worker_plugin, name)

        def run(
            stage: str, network: Network, work: Work, load: Callable[[np.ndarray], Shard], pieces: Sequence[np.ndarray]
        ) -> Iterator[Arrays]:
            ahead = 4 * max(sum(client.nthreads().values()), 1)  # bounds the decoded rows in flight
            waiting: deque[Any] = deque()
            for rows in pieces:
                waiting.append(client.submit(_run, name, work, load(rows), key=f"{stage}-{uuid.uuid4().hex}"))
                if len(waiting) > ahead:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

        yield run
