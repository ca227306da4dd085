"""`diagnose`: why a model is worse than it should be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from neurofault.api.advice import advise
from neurofault.api.examine import examine
from neurofault.api.findings import (
    Findings,
    common_fields,
    fit_of,
    fit_settings,
    skipped_causes,
)
from neurofault.api.run import DataLike, File, ModelLike, OnAnswer, RunOptions, open_training_data, opened
from neurofault.api.run_files import Work, run_files
from neurofault.core import Arrays
from neurofault.core.options import at_least, names_in, share
from neurofault.core.result import Json, Summary
from neurofault.diagnosis.catalogue import CAUSES
from neurofault.diagnosis.effort import FULL, Effort
from neurofault.diagnosis.examination import Background
from neurofault.diagnosis.localizers.methods import Refit
from neurofault.diagnosis.localizers.ranking import Ranking
from neurofault.diagnosis.training.pytorch.program import Fit
from neurofault.io.models.load import as_model
from neurofault.report import page

RANKED_NEURONS = 10
FIT_SECONDS = 420


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Diagnosis(Findings):
    """The result of `diagnose`. `localize` is the ranking of neurons, where they were tested."""

    localize: Ranking | None = None
    _exhibits: Arrays

    def _fields(self) -> Json:
        return super()._fields() | {"localize": self.localize.to_dict() if self.localize else None}

    def summary(self) -> Summary:
        rows = []
        bars = {"as it is": self.score}
        for finding in self.findings:
            row = {"cause": finding.cause, "summary": finding.summary, "before": finding.before, "after": finding.after}
            rows.append(row)
            if finding.after:
                bars[f"{finding.cause} cured"] = finding.after
        return Summary(self._sentences(), rows, self.metric, bars, opening=self.verdict[0])

    def _repr_html_(self) -> str:
        return page.framed(self.to_dict(), self._exhibits)


def diagnose(
    model: ModelLike,
    data: DataLike,
    *,
    cause: str | Sequence[str] | None = None,
    train: DataLike | None = None,
    fit: str | Fit | None = None,
    fit_seconds: float = FIT_SECONDS,
    expect: float | None = None,
    skip: str | Sequence[str] | None = None,
    effort: float = 1.0,
    on_answer: OnAnswer | None = None,
    out: File | None = None,
    force: bool = False,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Diagnosis:
    """Find why a model is worse than it should be.

    Args:
        model: A torch module, a `Model`, or the name of a model's file.
        data: A `Data`, a pair `(x, y)`, a Dataset, a DataLoader, or the name of a file or folder.
        cause: The causes to test in full. The default is all that apply.
        train: The training data, to test for leakage, overfitting and shift, and to rerun a Keras training. A path
            means its train split.
        fit: Your function that trains a fresh module in place, or "file.py:function". It is rerun in another process,
            with one thing changed at a time.
        fit_seconds: The time limit for all reruns of the training.
        expect: The score that the model should reach. One that stays far below it is `unexplained`.
        skip: Causes to leave out.
        effort: Multiplies the work that is spent on the causes. It is at least 0.01.
        on_answer: Is called with each answer as soon as it is known: the sentence on the score, each `Finding`, and the
            sentence on an unexplained loss.
        out: A folder for the result and its report. A run that was stopped goes on from it.
        force: Replace an earlier output of the same name.
        seed: The random seed.
        device: Where to run, such as "cpu" or "cuda:1". The default is CUDA if there is a GPU.
        batch_size: The inputs per forward pass. The default depends on the model.

    Returns:
        The `findings`, and the causes that were `tested` and `not_tested`.

    Examples:
        >>> data = nf.load_data("demo/digits.npz", limit=300)
        >>> model = nf.load_model("demo/repaired.safetensors", invert=True)
        >>> result = nf.diagnose(model, data, cause="preprocessing")
        >>> result.findings[0].details["flags"]
        ['--no-invert']
    """
    named = [] if cause is None else names_in(cause, CAUSES, "cause")
    causes = named or list(CAUSES)
    skipped = skipped_causes(skip, named, "--cause")
    share("expect", expect)
    at_least("fit_seconds", fit_seconds, 1)
    refit = Refit(effort=effort)
    # A search for triggers that the user asks for by name is never too long.
    allowance = Effort(effort * FULL, triggers=math.inf if named else None, fit_seconds=fit_seconds, left_out=skipped)

    model = as_model(model, strict=False)
    with opened(
        model, data, RunOptions(seed, device, batch_size, out, force, on_answer=on_answer), to_examine=True
    ) as run:
        run.leave_out_trained_on()
        train_data = open_training_data(train, run.subject.network.model)
        settings = {"cause": causes, "train": train_data, "expect": expect, "skip": list(skipped) or None}
        background = Background(train_data, expect, fit_of(fit, run.subject))
        run.begin(settings | fit_settings(fit, fit_seconds) | {"effort": effort})

        examined = examine(run, _with_rivals(causes), background, allowance, refit, RANKED_NEURONS)
        subject = run.subject
        examination = examined.examination
        advice = advise(subject, examined.findings, unexplained=examination.shortfall is not None)
        files = run_files(subject, advice, Work(examination, examined.ranking))
        result = Diagnosis(
            **common_fields(subject, examination),
            findings=examined.findings,
            verdict=tuple(examined.verdict),
            localize=examined.ranking,
            _advice=advice,
            _exhibits=files["exhibits"],
        )
        result = run.stamp(result)
        if run.out:
            run.out.write(result.to_dict(), files)
        return result


def _with_rivals(causes: Sequence[str]) -> list[str]:
    """A neuron makes up for other faults in part, so it is never blamed without those being tested."""
    if "neuron" not in causes:
        return [name for name in CAUSES if name in causes]
    return [name for name in CAUSES if name in causes or name != "backdoor"]
