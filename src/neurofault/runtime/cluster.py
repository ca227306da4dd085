"""Runs shards on Dask. Nothing imports this module, or Dask, unless workers or a scheduler are asked for."""

import logging
import os
import sys
import threading
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from neurofault.core import Arrays, Batch, Job, Load, Network, Runner, own_imports
from neurofault.core.errors import InputError, brief, require
from neurofault.core.imports import PREFIX
from neurofault.runtime.pytorch import running

distributed = require("distributed", "dask")
dask = require("dask", "dask")
cloudpickle = require("cloudpickle", "dask")

LOOPBACK = "127.0.0.1"
SHARDS_PER_WORKER = 4  # that are submitted ahead, which bounds the decoded rows in flight
_one_at_a_time = threading.Lock()  # a worker's threads would share one model


class Delivery(distributed.WorkerPlugin):  # type: ignore[name-defined]
    """Brings the model to each worker once, including workers that join or restart later."""

    def __init__(self, pickled: bytes, is_local: bool, gpus: Sequence[str]) -> None:
        self.pickled = pickled  # a `Reading` and the batch size
        self.is_local = is_local
        self.gpus = gpus  # one for each local worker, if the run uses them
        self.network: Network | None = None
        self.stack = ExitStack()

    def setup(self, worker: Any) -> None:
        """A local worker's name is its number. It has not used CUDA yet, so it sees only the GPU that it gets here."""
        if self.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = self.gpus[int(worker.name) % len(self.gpus)]

    def teardown(self, worker: Any) -> None:
        self.stack.close()


def _run(plugin_name: str, pickled_job: bytes, shard: Batch) -> Arrays:
    """Runs on a worker. Its first shard also loads the model."""
    delivery = distributed.get_worker().plugins[plugin_name]
    if delivery.is_local:  # Dask sets OMP_NUM_THREADS to 1 only if the user has not set it
        torch.set_num_threads(1)
    # Grad mode belongs to the thread. A local worker shares our standard output, which may be JSON.
    with _one_at_a_time, torch.no_grad(), redirect_stdout(sys.stderr):
        try:
            if delivery.network is None:
                reading, task, batch_size = cloudpickle.loads(delivery.pickled)
                delivery.network = replace(delivery.stack.enter_context(running(reading, batch_size)), task=task)
            job = cloudpickle.loads(pickled_job)
        except ImportError as error:
            raise InputError(f"A worker cannot load the model ({brief(error)}). Install that on the workers.") from None
        return job(delivery.network, shard)


def _local_modules(network: Network) -> list[ModuleType]:
    """The top-level modules that were imported from beside the model's files, or from the current folder."""
    folders = {Path.cwd(), *(file.resolve().parent for file in network.model.source.files)}
    local = []
    for name, module in list(sys.modules.items()):
        if "." in name or name in ("neurofault", "__main__", "__mp_main__"):
            continue
        attributes = getattr(module, "__dict__", {})
        paths = attributes.get("__path__") or [attributes.get("__file__")]
        if name.startswith(PREFIX) or any(Path(path).parent in folders for path in paths if path):
            local.append(module)
    return local


@contextmanager
def _sending_code(network: Network) -> Iterator[None]:
    """Has the code of local modules pickled together with the model, since workers cannot import it."""
    registered = cloudpickle.list_registry_pickle_by_value()
    unregistered = {module for module in _local_modules(network) if module.__name__ not in registered}
    with ExitStack() as stack:
        for module in unregistered:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _pickled(thing: object) -> bytes:
    try:
        return cloudpickle.dumps(thing)
    except Exception as error:  # whatever the user's module holds
        raise InputError(f"The model cannot be sent to workers ({brief(error)}). Run without --workers.") from error


def _gpus(device: torch.device) -> list[str]:
    """The GPUs that local workers may take, as CUDA_VISIBLE_DEVICES names them. Each is then its worker's first."""
    if device != torch.device("cuda", 0):
        return []
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    return visible.split(",")[:count]


def _connect(stack: ExitStack, workers: int | None, scheduler: str | None) -> Any:
    """A Dask client for the scheduler, or for a new local cluster. It is closed with the `stack`."""
    if scheduler is None:
        cluster = distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
        )
        stack.enter_context(cluster)
        return stack.enter_context(distributed.Client(cluster, set_as_default=False))

    address = scheduler.rpartition("//")[2]
    host = address.partition(":")[0]
    if not host:  # Dask would choose a host of its own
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
    """A runner that sends its shards to the workers, for as long as the context is open."""
    with ExitStack() as stack:
        # Shards go as arguments, not scattered, so that the scheduler can run one again when its worker dies.
        stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 GB"}))
        # Without the model's own imports, a module of the user's could be sent in place of one of the same name.
        with own_imports(network.model):
            stack.enter_context(_sending_code(network))
            pickled_model = _pickled((network.portable(), network.task, network.batch_size))
        gpus = _gpus(network.device) if workers else []
        if workers and network.device.type != "cpu":  # copies on one GPU would only share its memory and its time
            workers = min(workers, max(len(gpus), 1))
        client = _connect(stack, workers, scheduler)
        plugin_name = f"neurofault-{uuid.uuid4().hex}"
        client.register_plugin(Delivery(pickled_model, is_local=scheduler is None, gpus=gpus), name=plugin_name)

        def run(stage: str, network: Network, job: Job, load: Load, shards: Sequence[np.ndarray]) -> Iterator[Arrays]:
            most_waiting = SHARDS_PER_WORKER * max(len(client.nthreads()), 1)
            pickled_job = _pickled(job)
            waiting: deque[Any] = deque()
            for rows in shards:
                key = f"{stage}-{uuid.uuid4().hex}"
                waiting.append(client.submit(_run, plugin_name, pickled_job, load(rows), key=key))
                if len(waiting) > most_waiting:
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
                    client.unregister_worker_plugin(plugin_name)
