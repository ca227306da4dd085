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
    """Find why the model is worse than it should be, by testing each `cause` in full, or else all that apply.

    `train` is the training data, which overfit, leakage and a Keras model's training need. A path means its train
    split. `fit` is the function that trains a fresh torch module in place, or "file.py:function". It is run again in
    another process, with one thing changed at a time, for at most `fit_seconds` in all.
    `expect` is the score that the model should reach; one that stays far below it is `unexplained`.
    `skip` names causes to leave out. `effort` multiplies the budget of work, from 0.01 up.
    `on_answer` is called with each answer as soon as it is known: the sentence on the score, each `Finding`, and the
    sentence on an unexplained loss. With `out`, a diagnosis that was stopped goes on where it was.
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
