"""`repair`: a copy of the model with other weights, scored on rows that the repair never saw."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from neurofault.api.advice import with_steps
from neurofault.api.methods import REPAIRS
from neurofault.api.plan import HEAVY
from neurofault.api.run import ClassLike, DataLike, ModelLike, Run, RunOptions, open_data, opened
from neurofault.core import Budget, Finding, Model, Subject, Weights, with_weights
from neurofault.core.errors import InputError
from neurofault.core.options import configure, share
from neurofault.core.result import Json, Result, Summary
from neurofault.core.statistics import interval, ratio
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.catalogue import CAUSES
from neurofault.diagnosis.effort import FULL, QUICK, Effort
from neurofault.diagnosis.examination import Background, diagnose
from neurofault.diagnosis.localizers import suspect
from neurofault.diagnosis.localizers.ranking import Focus, Neuron, Ranking, numbers
from neurofault.diagnosis.repairs.assessment import Assessment, assess
from neurofault.diagnosis.repairs.harm import MAX_DROP
from neurofault.diagnosis.repairs.request import Request
from neurofault.diagnosis.repairs.sides import apart, sides
from neurofault.diagnosis.survey import Gathering
from neurofault.io.fitting.attach import beside
from neurofault.io.models.load import save_model
from neurofault.report.runs.inputs import files_of, guarded
from neurofault.runtime.foreign import Foreign

DISTINCT = 0.8  # of the rows. With fewer distinct inputs, an input does not tell one row from another.


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Repair(Result):
    """All shares are of held-out rows, and `intervals` has their 95% intervals by name.

    before, after: accuracy. repair_rate: of the failures in question, the share fixed. break_rate: of the passes, the
    share broken. robust_before, robust_after: accuracy under a fresh search, for `retrain` and `harden`.
    trigger_before, trigger_after: the share that the recovered trigger sends to its class, for `unlearn`.
    neurons: the (layer, index) that `neurons` changed. model: the repaired copy, or None if it was no better.
    findings: what was diagnosed before the repair.
    """

    before: float
    after: float
    repair_rate: float
    break_rate: float
    robust_before: float | None = None
    robust_after: float | None = None
    trigger_before: float | None = None
    trigger_after: float | None = None
    intervals: dict[str, tuple[float, float]]
    held_out: int
    neurons: tuple[tuple[str, int], ...]
    improved: bool
    findings: tuple[Finding, ...] = ()
    verdict: str
    model: Model | None = None

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        """Write the repaired model in the format that it came in."""
        if self.model is None:
            raise InputError(f"There is no repaired model to save. {self.verdict}")
        save_model(guarded(self.model, files_of(self)), Path(path), force)

    @property
    def _shares(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in self.intervals}

    def _fields(self) -> Json:
        return {
            **self._shares,
            "intervals": self.intervals,
            "held_out": self.held_out,
            "improved": self.improved,
            "verdict": self.verdict,
            "neurons": [{"layer": layer, "index": index} for layer, index in self.neurons],
            "findings": [finding.to_dict() for finding in self.findings],
        }

    def summary(self) -> Summary:
        shares = self._shares
        rows = [
            {"held out": name, "share": shares[name], "from": low, "to": high}
            for name, (low, high) in self.intervals.items()
        ]
        return Summary([self.verdict], rows, "share of held-out inputs", shares)


@dataclass(frozen=True)
class Attempt:
    """A repair whose weights are not yet in a copy of the model."""

    result: Repair
    fit: Subject  # the rows that it worked on
    weights: Weights

    def with_model(self) -> Repair:
        """Call this once the model is back in the user's hands, so that the copy has its modes and device.

        The copy remembers the rows that it was repaired on, so that no later check takes them for fresh ones.
        """
        if not self.result.improved:
            return self.result
        fit = self.fit
        model = with_weights(fit.network.model, self.weights)
        # Where inputs repeat by nature, as in a table of few distinct rows, a fresh sample has the same ones.
        repeats = len(np.unique(fit.groups.exact)) < DISTINCT * len(fit)
        keys = fit.keys(in_this_data=repeats).ravel().tolist()
        return replace(self.result, model=replace(model, trained_on=model.trained_on.union(keys)))


def repair(
    model: ModelLike,
    data: DataLike,
    *,
    method: str | None = None,
    holdout: DataLike | None = None,
    distance: float | None = None,
    only_class: ClassLike | None = None,
    confusion: str | tuple[ClassLike, ClassLike] | None = None,
    max_drop: float = MAX_DROP,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
    **options: Any,
) -> Repair:
    """Repair a copy of a model, and score it on rows that the repair never saw.

    While the data is fed wrongly, no weight is changed, and the verdict says which options to give. No repair is kept
    whose cost cannot be seen because the rows lack some of the model's classes.

    Args:
        model: A torch module, a `Model`, or the name of a model's file.
        data: A `Data`, a pair `(x, y)`, a Dataset, a DataLoader, or the name of a file or folder.
        method: The repair. The default is the fix for the first finding that has one, or else neurons.
        holdout: The data to score on. The default is a third of `data`.
        distance: The size of the changes that retrain and harden train on. For the other methods, it adds generated
            failures to the data.
        only_class: Use only the rows with this label, by name or number.
        confusion: Use only the mistakes of one kind, such as "cat:dog" for cats that are predicted as dogs.
        max_drop: The most accuracy that the repair may cost.
        seed: The random seed.
        device: Where to run, such as "cpu" or "cuda:1". The default is CUDA if there is a GPU.
        batch_size: The inputs per forward pass. The default depends on the model.
        **options: The method's own settings, named as its flags are.

    Returns:
        The scores `before` and `after`, and the repaired `model` if it is better.

    Examples:
        >>> fix = nf.repair("demo/faulty.safetensors", "demo/digits.npz", method="neurons", ranking="conv1[4]")
        >>> fix.after > fix.before
        True
        >>> fix.save("fixed.safetensors")
    """
    # A class, a confusion, a distance or an option of its own asks for `neurons`.
    is_specific = bool(options) or any(given is not None for given in (distance, only_class, confusion))
    if method is None and is_specific:
        method = "neurons"
    repairer = configure(REPAIRS, method or "neurons", options)
    share("max_drop", max_drop)

    with opened(model, data, RunOptions(seed, device, batch_size)) as run:
        subject = run.subject
        budget = run.budget(distance)
        _require_weights(subject.network.model)
        focus = Focus.of(subject, only_class, confusion)
        holdout_data = None if holdout is None else open_data(holdout, subject.network.model)
        fit, held = sides(subject) if holdout_data is None else apart(*beside(subject, holdout_data))

        findings = diagnosed_for_repair(fit, method)
        if method is None:
            method = _method_for(findings)
            repairer = REPAIRS[method]()
        run.settings = {
            "method": method,
            "distance": budget.distance if repairer.against_perturbation else distance,
            "class": only_class,
            "confusion": confusion,
            "max_drop": max_drop,
            "holdout": holdout_data,
            "options": repairer,
        }
        add_failures = distance is not None and not repairer.against_perturbation
        assessment = assess(Request(fit, focus, budget, max_drop), held, repairer, findings, add_failures)
        result = replace(_result_of(assessment, held), findings=with_steps(subject, findings, Background()))
        attempt = Attempt(run.stamp(result), fit, assessment.patch.weights)
    return attempt.with_model()


def default_repair(run: Run, budget: Budget) -> Attempt:
    """The repair of `check --repair`. The rows that it works on alone choose the method."""
    started = time.perf_counter()
    fit, held = sides(run.subject)
    findings = diagnosed_for_repair(fit, None)
    method = _method_for(findings)
    repairer = REPAIRS[method]()
    assessment = assess(Request(fit, Focus(), budget, MAX_DROP), held, repairer, findings)
    result = run.stamp_part(_result_of(assessment, held), {"method": method, "options": repairer}, started)
    return Attempt(result, fit, assessment.patch.weights)


def diagnosed_for_repair(subject: Subject, method: str | None) -> list[Finding]:
    """The findings that choose the method or, if the user has chosen one, that would forbid it."""
    gathering = Gathering.of(subject)
    findings = _curable_findings(gathering, only_feeding=method is not None)
    if any(CAUSES[finding.cause].feeding for finding in findings):
        return findings
    needs_triggers = method == "unlearn" or (method is None and not findings)
    if not needs_triggers:
        return findings

    effort = Effort(QUICK, triggers=math.inf if method else FULL)
    examination = diagnose(gathering, ["backdoor"], _rank, Background(), effort)
    if method and examination.not_tested:
        raise InputError(f"No trigger can be searched for: {examination.not_tested['backdoor']}.")
    return examination.findings + findings


def _curable_findings(gathering: Gathering, only_feeding: bool) -> list[Finding]:
    """Neurons take long to test, so they are tested only to see whether they explain another finding."""
    curable = [name for name, cause in CAUSES.items() if not cause.of_data and name not in ("neuron", "backdoor")]
    first = [name for name in curable if CAUSES[name].feeding] if only_feeding else curable
    without_neurons = Effort(QUICK, left_out={"neuron": "it would take long"})
    findings = diagnose(gathering, first, _rank, Background(), without_neurons).findings
    if not findings or gathering.subject.network.cost > HEAVY:
        return findings
    return diagnose(gathering, [*curable, "neuron"], _rank, Background(), Effort(QUICK)).findings


def _rank(case: Case) -> Ranking:
    return suspect.rank_on(case.subject, case.choose, case.held, effort=1.0, focus=Focus(), top=2)


def _method_for(findings: Sequence[Finding]) -> str:
    """The repair for the first finding that has one."""
    for finding in findings:
        method = CAUSES[finding.cause].repair
        if method and not finding.advice:
            return method
    return "neurons"


def _require_weights(model: Model) -> None:
    if isinstance(model.module, Foreign):
        raise InputError(
            f"The model {model.module.why}, so its weights cannot be changed. "
            "Repair the model that it was made from, and export that again."
        )


def _result_of(assessment: Assessment, held: Subject) -> Repair:
    shares: Json = {name: ratio(*count) for name, count in assessment.counts.items()}
    intervals = {name: interval(*count) for name, count in assessment.counts.items()}
    if assessment.scores:  # the interval is that of their difference
        scores = {"before": assessment.scores.before, "after": assessment.scores.after}
        margin = 1.96 * assessment.scores.error
        shares |= scores
        intervals |= {name: (max(score - margin, 0), min(score + margin, 1)) for name, score in scores.items()}
    return Repair(
        **shares,
        intervals=intervals,
        held_out=assessment.held_out,
        neurons=_changed_neurons(held, assessment.patch.neurons),
        improved=assessment.improved,
        verdict=assessment.verdict,
    )


def _changed_neurons(subject: Subject, refitted: Sequence[Neuron]) -> tuple[tuple[str, int], ...]:
    """Refitting an attention head changes all the neurons that it consists of."""
    anatomy = subject.network.anatomy
    members = [member for number in numbers(anatomy, refitted) for member in anatomy.members(number)]
    located = [anatomy.locate(member) for member in dict.fromkeys(members)]
    return tuple((layer.name, index) for layer, index in located)
