"""What every command does before and after its own work."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar, runtime_checkable

import numpy as np
from torch import nn
from torch.utils.data import DataLoader, Dataset

from neurofault.api import own_score
from neurofault.core import Budget, Data, Finding, Model, Subject
from neurofault.core.errors import InputError
from neurofault.core.escapes import visible
from neurofault.core.options import at_least
from neurofault.core.progress import stage
from neurofault.core.result import Result
from neurofault.io.data import images
from neurofault.io.data.load import as_data, load_data
from neurofault.io.fitting.attach import attach
from neurofault.io.models.load import as_model
from neurofault.report.runs import checkpoints, folder, identity
from neurofault.report.runs import settings as run_settings
from neurofault.report.runs.inputs import files_of


@runtime_checkable
class GivesData(Protocol):
    """A result that can stand for labelled data, as a `Suite` does."""

    def to_data(self) -> Data: ...


File: TypeAlias = str | PathLike[str]
ModelLike: TypeAlias = Model | nn.Module | File
DataLike: TypeAlias = Data | GivesData | Dataset | DataLoader | tuple[Any, Any] | File
ClassLike: TypeAlias = int | str  # a class, by number or by name
OnAnswer: TypeAlias = Callable[[str | Finding], None]
R = TypeVar("R", bound=Result)
log = logging.getLogger("neurofault")


def open_data(data: DataLike, model: Model | None = None) -> Data:
    """With a model, images go through its own processor."""
    data = data.to_data() if isinstance(data, GivesData) else as_data(data)
    return data if model is None else images.fitted(data, model)


def open_training_data(train: DataLike | None, model: Model) -> Data | None:
    """A path means its train split."""
    if train is None:
        return None
    if isinstance(train, str | PathLike):
        train = load_data(train, split="train")
    return open_data(train, model)


@dataclass(frozen=True)
class RunOptions:
    """The options that all commands share."""

    seed: int = 0
    device: str | None = None
    batch_size: int | None = None
    out: File | None = None
    force: bool = False
    workers: int | None = None
    scheduler: str | None = None
    on_answer: OnAnswer | None = None


@dataclass
class Run:
    """One command at work. `stack` closes the model, the folder and the cluster when the command ends."""

    subject: Subject
    options: RunOptions
    stack: ExitStack
    started: float
    settings: Mapping[str, Any]
    out: folder.Folder | None = None
    journal: checkpoints.JournalFiles | None = None

    def budget(
        self, distance: float | None, norm: str = "linf", queries: int | None = None, shrink: bool = False
    ) -> Budget:
        space = self.subject.network.space
        distance, norm = space.modality.limit(space, distance, norm)
        return Budget(distance=distance, norm=norm, queries=queries, shrink=shrink, seed=self.subject.seed)

    def tell(self, *answers: str | Finding) -> None:
        """Hands over parts of the result as soon as they are known."""
        if self.options.on_answer:
            for answer in answers:
                self.options.on_answer(answer)

    def leave_out_trained_on(self) -> None:
        """Rows that a repair trained the model on would flatter it."""
        seen = self.subject.trained_on
        if seen.all():
            raise InputError(
                "A repair trained this model on every row of the data, so the data cannot score it. "
                "Give rows that it has not seen, such as those of the repair's --holdout."
            )
        if seen.any():
            self.subject = self.subject.take(np.flatnonzero(~seen))
            self.subject.notes.append(
                f"A repair trained this model on {seen.sum():,} of the {len(seen):,} rows, so only the other "
                f"{len(self.subject):,} are used."
            )

    def begin(self, settings: Mapping[str, Any], resume: bool = True) -> Subject:
        """Fix the settings, take the run folder, and connect to the cluster. Returns the subject that uses them.

        Without `resume` no shard is kept. That is for a user's own generator, whose code may change between runs.
        """
        subject = self.subject
        options = self.options
        at_least("workers", options.workers, 1)
        if options.workers and options.scheduler is not None:
            raise InputError("--workers starts a cluster and --scheduler joins one. Give one of them.")

        run_identity = None
        if options.out is not None:
            run_identity = identity.identity(subject, settings) if resume else None
            inputs = files_of(subject.network.model, subject.data, settings)
            self.out = self.stack.enter_context(folder.claim(Path(options.out), options.force, inputs, run_identity))

        runner = subject.runner
        if options.workers or options.scheduler is not None:
            from neurofault.runtime.cluster import on_dask

            runner = self.stack.enter_context(on_dask(subject.network, options.workers, options.scheduler))
        if self.out and run_identity:
            runner = checkpoints.keeping(runner, self.out.path, run_identity)
            self.journal = checkpoints.JournalFiles(self.out.path)

        self.settings = settings
        self.subject = replace(subject, runner=runner)
        self.started = time.perf_counter()
        return self.subject

    def stamp(self, result: R) -> R:
        """Adds what every result has: the score, the notes, the settings and the time. The notes are logged too."""
        self.subject.notes.extend(own_score.notes(self.subject))
        result = self.stamp_part(result, self.settings, self.started)
        for note in result.notes:
            log.warning("%s", visible(note))
        return result

    def stamp_part(self, result: R, settings: Mapping[str, Any], started: float | None = None) -> R:
        """Does the same for one part of the run, such as the search of a check, and logs nothing."""
        subject = self.subject
        return replace(
            result,
            metric=subject.task.metric,
            score=subject.score,
            accuracy=subject.evaluation.accuracy,
            notes=tuple(subject.doubts(with_advice=not result.tests_causes)),
            settings=run_settings.settings(subject, settings),
            seconds=time.perf_counter() - (started or self.started),
        )


@contextmanager
def opened(model: ModelLike, data: DataLike, options: RunOptions, to_examine: bool = False) -> Iterator[Run]:
    """Joins the model and the data. The model is given back as it came when the block ends.

    A model that is opened `to_examine` may be broken, and its parity is checked only once the score is told.
    """
    with ExitStack() as stack:
        with stage("fitting the data to the model"):
            model = as_model(model)
            data = open_data(data, model)
            attached = attach(
                model,
                data,
                seed=options.seed,
                device=options.device,
                batch_size=options.batch_size,
                may_be_broken=to_examine,
                with_parity=not to_examine,
            )
            subject = stack.enter_context(attached)
        yield Run(subject, options, stack, time.perf_counter(), {})
