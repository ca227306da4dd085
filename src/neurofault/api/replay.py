"""`replay`: saved failures, run again."""

from dataclasses import asdict, dataclass
from os import PathLike

import numpy as np

from neurofault.api.run import DataLike, ModelLike, RunOptions, open_data, opened
from neurofault.core import Subject
from neurofault.core.options import share
from neurofault.core.result import Json, Result, Summary
from neurofault.io.data.suites import load_suite
from neurofault.io.models.load import as_model
from neurofault.report.gate import conditions
from neurofault.report.gate.conditions import LISTED, Condition
from neurofault.report.runs.settings import names


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Replay(Result):
    """`failing` has the rows of the suite that the model still gets wrong."""

    passed: bool
    failing: np.ndarray
    _rows: int
    _condition: Condition
    _classes: list[Json]

    def _fields(self) -> Json:
        return {
            "rows": self._rows,
            "failing": len(self.failing),
            "failing_rows": self.failing[:LISTED],
            "passed": self.passed,
            "conditions": [asdict(self._condition)],
            "classes": self._classes,
            "verdict": self.summary().sentences,
        }

    def summary(self) -> Summary:
        if self._rows:
            lines = [f"{len(self.failing):,} of {self._rows:,} saved inputs still fail.", str(self._condition)]
        else:
            lines = ["The suite holds no failures, so there is nothing to fail."]
        failing = {row["class"]: row["failing"] for row in self._classes}
        return Summary(lines, self._classes, "inputs that still fail", failing)


def replay(
    model: ModelLike,
    failures: DataLike,
    *,
    min_accuracy: float = 1.0,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Replay:
    """Run saved failures again, as a regression test.

    Args:
        model: A torch module, a `Model`, or the name of a model's file.
        failures: A `Suite`, a run's folder, or its failures.npz.
        min_accuracy: Fail if a smaller share of them is now right. By default all must be.
        seed: The random seed.
        device: Where to run, such as "cpu" or "cuda:1". The default is CUDA if there is a GPU.
        batch_size: The inputs per forward pass. The default depends on the model.

    Returns:
        Whether the test has `passed`, and the rows that are still `failing`.

    Examples:
        >>> nf.replay("demo/faulty.safetensors", "demo").passed
        False
    """
    share("min_accuracy", min_accuracy)
    data = load_suite(failures) if isinstance(failures, str | PathLike) else open_data(failures)
    if not len(data):
        return _of_empty_suite(names(as_model(model), data))
    with opened(model, data, RunOptions(seed, device, batch_size)) as run:
        subject = run.begin({"min_accuracy": min_accuracy})
        passed = subject.evaluation.passed
        condition = conditions.min_accuracy(passed, min_accuracy, subject.task.metric)
        result = Replay(
            passed=condition.passed,
            failing=np.flatnonzero(~passed),
            _rows=len(subject),
            _condition=condition,
            _classes=_by_class(subject),
        )
        return run.stamp(result)


def _of_empty_suite(settings: Json) -> Replay:
    return Replay(
        score=1.0,
        accuracy=1.0,
        settings=settings,
        passed=True,
        failing=np.zeros(0, int),
        _rows=0,
        _condition=Condition("min-accuracy", True, "The suite is empty."),
        _classes=[],
    )


def _by_class(subject: Subject) -> list[Json]:
    evaluation = subject.evaluation
    count = len(subject.names)
    inputs = np.bincount(evaluation.label, minlength=count).tolist()
    failing = np.bincount(evaluation.label[~evaluation.passed], minlength=count).tolist()
    return [
        {"class": subject.names[label], "inputs": inputs[label], "failing": failing[label]}
        for label in np.flatnonzero(inputs)
    ]
