"""The verb that names causes, and its part in `check` and `repair`."""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from os import PathLike

from neurofault.base.options import names_in
from neurofault.core import Data, Subject
from neurofault.diagnoses import diagnose as diagnosing
from neurofault.diagnoses.diagnose import FULL, Diagnosed
from neurofault.diagnoses.table import CAUSES
from neurofault.formats.data.load import load_data
from neurofault.localizers.ranking import Focus, Ranking
from neurofault.localizers.table import LocalizerMethod, Refit
from neurofault.results.arrays import run_arrays
from neurofault.results.diagnosis import (
    Diagnosis,
    accuracy_line,
    coverage_of,
    findings_of,
    group_lines,
    groups_of,
    label_lines,
    labels_of,
)
from neurofault.verbs.run import DataLike, File, ModelLike, Run, RunOptions, open_data, opened


def diagnose(
    model: ModelLike,
    data: DataLike,
    *,
    cause: str | Sequence[str] | None = None,
    train: DataLike | None = None,
    out: File | None = None,
    force: bool = False,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Diagnosis:
    """Find why the model is worse than it should be, by testing each `cause` in full, or else all that apply.

    `train` is the training data, which overfit, underfit and leakage need. A path means its train split.
    """
    causes = list(CAUSES) if cause is None else names_in(cause, CAUSES, "cause")
    with opened(model, data, RunOptions(seed, device, batch_size, out, force)) as run:
        known = training_data(train, run.subject)
        subject = run.begin({"cause": causes, "train": known}, resume=False)
        # A neuron makes up for other faults in part, so it is never blamed without those being tested.
        tested = [name for name in CAUSES if name in causes or ("neuron" in causes and name != "backdoor")]
        for_triggers = None if cause is None else math.inf  # who names the cause is ready to wait
        diagnosed, ranking = examine(run, tested, known, FULL, Refit(), 10, for_triggers)
        findings, groups = findings_of(subject, diagnosed.proofs, known), groups_of(subject)
        verdict = (
            accuracy_line(subject),
            *coverage_of(diagnosed),
            *group_lines(groups),
            *label_lines(labels_of(subject)),
        )
        arrays = run_arrays(subject, ranking, None, findings=findings, diagnosed=diagnosed)
        result = Diagnosis(
            findings=findings, tested=tuple(diagnosed.tested), not_tested=diagnosed.not_tested, verdict=verdict,
            groups=groups, labels=labels_of(subject), localize=ranking, _exhibits=arrays["exhibits"],
        )  # fmt: skip
        result = run.stamp(result)
        if run.out:
            run.out.write(result.to_dict(), arrays)
        return result


def training_data(train: DataLike | None, subject: Subject) -> Data | None:
    train = load_data(train, split="train") if isinstance(train, str | PathLike) else train
    return None if train is None else open_data(train, subject.network.model)


def examine(
    run: Run,
    causes: Collection[str],
    train: Data | None,
    budget: float,
    localizer: LocalizerMethod,
    top: int,
    for_triggers: float | None = None,
) -> tuple[Diagnosed, Ranking | None]:
    """The causes, and the ranking of neurons. That names a suspect only if the diagnosis kept it."""
    rankings: list[Ranking] = []

    def rank(subject: Subject) -> Ranking:
        started = time.perf_counter()
        rankings.append(
            run.stamp(
                localizer.rank(subject, Focus(), top),
                {"method": localizer.name, "top": top, "options": localizer},
                started,
            )
        )
        return rankings[-1]

    network, obstacle = run.subject.network, None
    if not network.anatomy.layers:
        obstacle = "the model has no hidden layer"
    elif not isinstance(localizer, Refit):
        rank(run.subject)  # before the evaluation, which a spectrum's own pass supplies
        obstacle = f"{localizer.name} only ranks neurons; `neurofault diagnose` tests them"
    if not network.has_gradients:
        obstacle = "the model gives no gradients"
    found = diagnosing.diagnose(
        run.subject, [name for name in causes if name != "neuron" or not obstacle], rank, train, budget, for_triggers
    )
    if obstacle and "neuron" in causes:
        found = replace(found, not_tested=found.not_tested | {"neuron": obstacle})
    blamed = [(one.details["layer"], one.details["index"]) for one in found.proofs if one.cause == "neuron"]
    kept = [one for one in rankings if one.suspect and (one.suspect.layer, one.suspect.index) in blamed]
    ranking = kept[-1] if kept else rankings[0] if rankings else None
    if ranking and ranking.suspect and not kept:
        ranking = replace(ranking, suspect=None, verdict="No neuron is blamed: another cause explains the mistakes.")
    return found, ranking
