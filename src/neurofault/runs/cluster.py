"""Shards on Dask. Nothing imports this module, or Dask, unless workers or a scheduler are asked for."""

import logging
import sys
import threading
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from neurofault.backends.pytorch import running
from neurofault.base.errors import InputError, brief, require
from neurofault.core import Arrays, Batch, Job, Load, Network, Runner
from neurofault.formats.models.source import PREFIX

distributed, dask, cloudpickle = (require(name, "dask") for name in ("distributed", "dask", "cloudpickle"))
LOOPBACK = "127.0.0.1"
_one_at_a_time = threading.Lock()  # a worker's threads would share one model


class Delivery(distributed.WorkerPlugin):  # type: ignore[name-defined]
    """Brings the model to each worker once, including workers that join or restart later."""

    def __init__(self, pickled: bytes, is_local: bool) -> None:
        self.pickled, self.is_local = pickled, is_local
        self.network: Network | None = None
        self.stack = ExitStack()

    def teardown(self, worker: Any) -> None:
        self.stack.close()


def _run(name: str, work: bytes, shard: Batch) -> Arrays:
    delivery = distributed.get_worker().plugins[name]
    if delivery.is_local:  # Dask sets OMP_NUM_THREADS to 1 only if the user has not set it
        torch.set_num_threads(1)
    # Grad mode belongs to the thread. A local worker shares our standard output, which may be JSON.
    with _one_at_a_time, torch.no_grad(), redirect_stdout(sys.stderr):
        try:
            if delivery.network is None:
                delivery.network = delivery.stack.enter_context(running(*cloudpickle.loads(delivery.pickled)))
            job = cloudpickle.loads(work)
        except ImportError as error:
            raise InputError(f"A worker cannot load the model ({brief(error)}). Install that on the workers.") from None
        return job(delivery.network, shard)


@contextmanager
def _sending_code(network: Network) -> Iterator[None]:
    """Code from beside the model's file or from the current folder travels with it: workers cannot import that."""
    folders, local = {Path.cwd(), *(file.resolve().parent for file in network.model.origin.files)}, []
    for name, module in list(sys.modules.items()):
        if "." in name or name in ("neurofault", "__main__", "__mp_main__"):
            continue
        about = getattr(module, "__dict__", {})
        places = about.get("__path__") or [about.get("__file__")]
        if name.startswith(PREFIX) or any(place and Path(place).parent in folders for place in places):
            local.append(module)
    with ExitStack() as stack:
        for module in {
            module for module in local if module.__name__ not in cloudpickle.list_registry_pickle_by_value()
        }:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _pickled(thing: object) -> bytes:
    try:
        return cloudpickle.dumps(thing)
    except Exception as error:  # whatever the user's module holds
        raise InputError(f"The model cannot be sent to workers ({brief(error)}). Run without --workers.") from error


def _connect(stack: ExitStack, workers: int | None, scheduler: str | None) -> Any:
    if scheduler is None:
        cluster = distributed.LocalCluster(
            n_workers=workers, threads_per_worker=1, memory_limit=0, silence_logs=logging.CRITICAL,
            host=LOOPBACK, dashboard_address=f"{LOOPBACK}:0", scheduler_kwargs={"dashboard": False},
        )  # fmt: skip
        return stack.enter_context(distributed.Client(stack.enter_context(cluster), set_as_default=False))
    if not scheduler.rpartition("//")[2].partition(":")[0]:  # Dask would choose a host of its own
        raise InputError(f"--scheduler is {scheduler!r}. Give a host and port, such as tcp://{LOOPBACK}:8786.")
    try:
        client = stack.enter_context(distributed.Client(scheduler, timeout=15, set_as_default=False))
        client.wait_for_workers(1, timeout=60)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler with workers answers at {scheduler} ({brief(error)}). Check --scheduler."
        ) from error
    return client


@contextmanager
def on_dask(network: Network, workers: int | None, scheduler: str | None) -> Iterator[Runner]:
    with ExitStack() as stack:
        stack.enter_context(_sending_code(network))
        # Shards go as arguments, not scattered, so that the scheduler can run one again when its worker dies.
        stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 GB"}))
        delivery = Delivery(_pickled((network.portable(), network.batch_size)), is_local=scheduler is None)
        client, name = _connect(stack, workers, scheduler), f"neurofault-{uuid.uuid4().hex}"
        client.register_plugin(delivery, name=name)

        def run(stage: str, network: Network, job: Job, load: Load, pieces: Sequence[np.ndarray]) -> Iterator[Arrays]:
            ahead = 4 * max(len(client.nthreads()), 1)  # bounds the decoded rows in flight
            work = _pickled(job)
            waiting: deque[Any] = deque()
            for rows in pieces:
                waiting.append(client.submit(_run, name, work, load(rows), key=f"{stage}-{uuid.uuid4().hex}"))
                if len(waiting) > ahead:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

        try:
            yield run
        except (distributed.KilledWorker, CancelledError) as error:  # not bad input, so finished shards are kept
            raise ConnectionError(
                f"The cluster lost its scheduler, or its workers keep dying: {brief(error)}"
            ) from error
        finally:
            if client.status == "running":
                with suppress(OSError):
                    client.unregister_worker_plugin(name)
