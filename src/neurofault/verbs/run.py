"""What every verb does before and after its own work."""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from torch import nn
from torch.utils.data import DataLoader, Dataset

from neurofault.base.errors import InputError, choose
from neurofault.base.options import at_least, share
from neurofault.base.result import Result
from neurofault.core import Data, Model, Subject
from neurofault.formats.data import images
from neurofault.formats.data.load import as_data
from neurofault.formats.models.load import as_model
from neurofault.generators.judge import Budget
from neurofault.reading.attach import attach
from neurofault.results.suite import Suite
from neurofault.runs import folder, identity, shards
from neurofault.runs.inputs import files_of

File: TypeAlias = str | PathLike[str]
ModelLike: TypeAlias = Model | nn.Module | File
DataLike: TypeAlias = Data | Suite | Dataset | DataLoader | tuple[Any, Any] | File
R = TypeVar("R", bound=Result)
log = logging.getLogger("neurofault")


def open_data(data: DataLike, model: Model | None = None) -> Data:
    """With a model, images go through its own processor."""
    data = data.to_data() if isinstance(data, Suite) else as_data(data)
    return data if model is None else images.fitted(data, model)


@dataclass(frozen=True)
class RunOptions:
    """The options that all verbs share."""

    seed: int = 0
    device: str | None = None
    batch_size: int | None = None
    out: File | None = None
    force: bool = False
    workers: int | None = None
    scheduler: str | None = None


@dataclass
class Run:
    subject: Subject
    options: RunOptions
    stack: ExitStack
    started: float
    settings: Mapping[str, Any]
    out: folder.Folder | None = None

    def budget(
        self, distance: float | None, norm: str = "linf", queries: int | None = None, shrink: bool = False
    ) -> Budget:
        space = self.subject.network.space
        if space.kind == "text" and norm not in ("linf", "words"):
            raise InputError("The distance of a text is the share of its words that change. Leave out --norm.")
        choose(dict.fromkeys(("linf", "l2")), "linf" if space.kind == "text" else norm, "--norm")
        if distance is None:  # for L2, half the way to a corner of the usual box
            distance = space.usual_distance * (math.prod(space.main.shape) ** 0.5 / 2 if norm == "l2" else 1)
        if space.kind == "text":
            norm = "words"
            share("distance", distance)
        if norm == "linf" and distance > 1:
            raise InputError(
                f"--distance is {distance:g}, but it is a share of the input range, from 0 to 1. "
                "For 8 grey levels, give 8/255."
            )
        return Budget(distance=distance, norm=norm, queries=queries, shrink=shrink, seed=self.subject.seed)

    def begin(self, settings: Mapping[str, Any], resume: bool = True) -> Subject:
        """Fix the settings, take the run folder, and connect to the cluster. Returns the subject that uses them.

        Without `resume` no shard is kept. That is for a user's own generator, whose code may change between runs.
        """
        subject, options, runner, self.settings = self.subject, self.options, self.subject.runner, settings
        at_least("workers", options.workers, 1)
        if options.workers and options.scheduler is not None:
            raise InputError("--workers starts a cluster and --scheduler joins one. Give one of them.")
        known = identity.identity(subject, settings) if options.out is not None and resume else None
        if options.out is not None:
            inputs = files_of(subject.network.model, subject.data, settings)
            self.out = self.stack.enter_context(folder.claim(Path(options.out), options.force, inputs, known))
        if options.workers or options.scheduler is not None:
            from neurofault.runs.cluster import on_dask

            runner = self.stack.enter_context(on_dask(subject.network, options.workers, options.scheduler))
        if self.out and known:
            runner = shards.keeping(runner, self.out.path, known)
        self.subject, self.started = replace(subject, runner=runner), time.perf_counter()
        return self.subject

    def stamp(self, result: R, settings: Mapping[str, Any] | None = None, started: float | None = None) -> R:
        """With `settings` and `started`, the result is one part of the run."""
        notes = tuple(self.subject.doubts())
        for note in notes if settings is None else ():
            log.warning("%s", note)
        return replace(
            result,
            accuracy=self.subject.evaluation.accuracy,
            notes=notes,
            settings=identity.settings(self.subject, self.settings if settings is None else settings),
            seconds=time.perf_counter() - (started or self.started),
        )


@contextmanager
def opened(model: ModelLike, data: DataLike, options: RunOptions) -> Iterator[Run]:
    with ExitStack() as stack:
        model = as_model(model)
        subject = attach(
            model, open_data(data, model), seed=options.seed, device=options.device, batch_size=options.batch_size
        )
        yield Run(stack.enter_context(subject), options, stack, time.perf_counter(), {})
