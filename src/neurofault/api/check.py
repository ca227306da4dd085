"""`check`: the diagnosis, a search for failures and the gate in one run, with the work scaled to the model."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from neurofault.api.advice import advise
from neurofault.api.choosing import generator_of, localizer_of
from neurofault.api.diagnose import FIT_SECONDS
from neurofault.api.examine import Examined, examine
from neurofault.api.findings import (
    Findings,
    common_fields,
    fit_of,
    fit_settings,
    skipped_causes,
)
from neurofault.api.generate import Suite, suite_of
from neurofault.api.methods import GENERATORS
from neurofault.api.plan import Plan
from neurofault.api.repair import Attempt, Repair, default_repair
from neurofault.api.run import DataLike, File, ModelLike, OnAnswer, Run, RunOptions, open_training_data, opened
from neurofault.api.run_files import RunFiles, Work, run_files
from neurofault.api.search_figures import curve, nearest_failures, overlap
from neurofault.core import Budget, Data, Need
from neurofault.core.options import at_least, names_in, share
from neurofault.core.result import Json, Summary
from neurofault.diagnosis.catalogue import CAUSES, TRAINING_CAUSES
from neurofault.diagnosis.effort import FULL, QUICK, Effort, scaled
from neurofault.diagnosis.examination import Background, Examination
from neurofault.diagnosis.localizers.methods import LocalizerMethod, Refit
from neurofault.diagnosis.localizers.own import Localizer
from neurofault.diagnosis.localizers.ranking import Ranking
from neurofault.diagnosis.training.pytorch.program import Fit
from neurofault.report import page
from neurofault.report.gate import baseline as baselines
from neurofault.report.gate.baseline import Baseline
from neurofault.report.gate.conditions import Condition
from neurofault.report.gate.limits import Limits
from neurofault.report.runs import folder
from neurofault.report.runs.inputs import files_of
from neurofault.search import driver
from neurofault.search.judge import Generator
from neurofault.search.methods import GeneratorMethod
from neurofault.search.own import OwnGenerator
from neurofault.search.record import SearchRecord
from neurofault.search.verdict import in_brief

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KERAS_SECONDS = 60  # for running a training again that the user has not asked for


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Check(Findings):
    """The result of `check`. `passed` says whether every condition held."""

    localize: Ranking
    generate: Suite
    repair: Repair | None = None
    passed: bool
    _conditions: list[Condition]
    _baseline: Json | None
    _curve: Json | None
    _overlap: Json | None
    _files: RunFiles
    _planted: Json | None = None  # by the demo

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        """Write the run folder, with its report."""
        with folder.claim(Path(path), force, files_of(self)) as claimed:
            claimed.write(self.to_dict(), self._files)

    def figures(self) -> dict[str, Figure]:
        """The report's charts, by name. Each is there when the run has the data for it."""
        from neurofault.report import figures

        return figures.figures(self.to_dict(), self._files["exhibits"])

    def _fields(self) -> Json:
        fields = super()._fields() | {
            "passed": self.passed,
            "localize": self.localize.to_dict(),
            "generate": self.generate.to_dict(),
            "repair": self.repair.to_dict() if self.repair else None,
            "conditions": [asdict(condition) for condition in self._conditions],
            "baseline": self._baseline,
            "curve": self._curve,
            "overlap": self._overlap,
        }
        if self._planted:
            fields["planted"] = self._planted
        return fields

    def summary(self) -> Summary:
        return replace(self.localize.summary(), sentences=self._sentences(), opening=self.verdict[0])

    def __repr__(self) -> str:
        return f"{super().__repr__()}\nNext: {self._advice.step.call}"

    def _repr_html_(self) -> str:
        return page.framed(self.to_dict(), self._files["exhibits"])


@dataclass(frozen=True)
class Order:
    """What the user asks of a check, once it is validated. None leaves the choice to the `Plan`."""

    limits: Limits
    baseline: Baseline | None
    distance: float | None
    seeds: int | None
    localizer: LocalizerMethod | None
    generator: GeneratorMethod | None
    top: int
    repair: bool
    expected: float | None
    fit: str | Fit | None
    fit_seconds: float
    skipped: dict[str, str]
    effort: float

    @property
    def refit(self) -> Refit:
        """A low effort never weakens a test that the gate depends on."""
        return Refit(effort=max(self.effort, 1) if "neuron" in self.limits.fail_on else self.effort)


def check(
    model: ModelLike,
    data: DataLike,
    *,
    distance: float | None = None,
    seeds: int | None = None,
    localizer: str | Localizer | None = None,
    generator: str | Generator | None = None,
    top: int = 10,
    repair: bool = False,
    min_accuracy: float | None = None,
    max_broken: float | None = None,
    baseline: File | None = None,
    max_drop: float | None = None,
    max_class_drop: float | None = None,
    fail_on: str | Sequence[str] | None = None,
    train: DataLike | None = None,
    fit: str | Fit | None = None,
    fit_seconds: float | None = None,
    expect: float | None = None,
    skip: str | Sequence[str] | None = None,
    effort: float = 1.0,
    on_answer: OnAnswer | None = None,
    out: File | None = None,
    force: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Check:
    """Find the causes of a model's mistakes, search for failures, and apply the gate.

    The defaults are scaled to the model, and the result's `notes` say what that left out.

    Args:
        model: A torch module, a `Model`, or the name of a model's file.
        data: A `Data`, a pair `(x, y)`, a Dataset, a DataLoader, or the name of a file or folder.
        distance: The largest change to search for, as a share of the input range. The default depends on the data.
        seeds: How many rows to search around. The default is 200, or fewer for a large model.
        localizer: How to rank neurons. The default is refit, or ochiai for a large model.
        generator: How to search for failures. The default is rivals.
        top: How many neurons to rank.
        repair: Also try the default repair.
        min_accuracy: Fail if the score is below this.
        max_broken: Fail if small changes break more than this share of the seeds.
        baseline: The folder of an earlier check. Its distance, seeds and generator become the defaults.
        max_drop: Fail if the score fell by more than this since the baseline. A fall that may be chance passes.
        max_class_drop: The same for each class and group. A class that collapses always fails.
        fail_on: Fail if one of these causes is found or cannot be tested. They are tested on all rows, whatever the
            `effort`.
        train: The training data, to test for leakage, overfitting and shift, and to rerun a Keras training. A path
            means its train split.
        fit: Your function that trains a fresh module in place, or "file.py:function". It is rerun in another process,
            with one thing changed at a time.
        fit_seconds: The time limit for all reruns of the training. The default is 420, or 60 for a Keras model.
        expect: The score that the model should reach. One that stays far below it is `unexplained`.
        skip: Causes to leave out.
        effort: Multiplies the work that is spent on the causes. It is at least 0.01.
        on_answer: Is called with each answer as soon as it is known: the sentence on the score, each `Finding`, and the
            sentence on an unexplained loss.
        out: A folder for the result and its report. A run that was stopped goes on from it.
        force: Replace an earlier output of the same name.
        workers: Spread the work over so many local Dask workers.
        scheduler: The address of an existing Dask cluster.
        seed: The random seed.
        device: Where to run, such as "cpu" or "cuda:1". The default is CUDA if there is a GPU.
        batch_size: The inputs per forward pass. The default depends on the model.

    Returns:
        The findings, the failures, and whether the gate has `passed`.

    Examples:
        >>> data = nf.load_data("demo/digits.npz", limit=300)
        >>> result = nf.check("demo/faulty.safetensors", data, seeds=5, effort=0.05, min_accuracy=0.99)
        >>> result.passed
        False
    """
    fatal = [] if fail_on is None else names_in(fail_on, CAUSES, "fail_on")
    limits = Limits(min_accuracy, max_broken, max_drop, max_class_drop, fatal)
    limits.require_inputs(has_baseline=baseline is not None, has_train=train is not None)
    skipped = skipped_causes(skip, fatal, "--fail-on")
    Refit(effort=effort)  # refuses an effort that is out of range
    share("expect", expect)
    at_least("fit_seconds", fit_seconds, 1)
    at_least("top", top, 1)
    at_least("seeds", seeds, 1)

    earlier = None if baseline is None else Baseline.read(Path(baseline))
    if earlier:
        distance = earlier.distance if distance is None else distance
        seeds = seeds or earlier.wanted
        # A run folder may name a user's own generator, but it never makes us run a file.
        if not generator and earlier.generator in GENERATORS:
            generator = earlier.generator
    order = Order(
        limits=limits,
        baseline=earlier,
        distance=distance,
        seeds=seeds,
        generator=generator_of(generator, {}) if generator else None,
        localizer=None if localizer is None else localizer_of(localizer, {}),
        top=top,
        repair=repair,
        expected=expect,
        fit=fit,
        fit_seconds=fit_seconds or (FIT_SECONDS if fit or set(fatal) & set(TRAINING_CAUSES) else KERAS_SECONDS),
        skipped=skipped,
        effort=effort,
    )
    with opened(
        model, data, RunOptions(seed, device, batch_size, out, force, workers, scheduler, on_answer), to_examine=True
    ) as run:
        result, attempt = _check(run, order, train)
    return replace(result, repair=attempt.with_model()) if attempt else result


def _check(run: Run, order: Order, train: DataLike | None) -> tuple[Check, Attempt | None]:
    run.leave_out_trained_on()
    order.limits.require_possible(run.subject)
    plan = _plan(run, order)
    budget = run.budget(order.distance)
    if order.baseline:
        order.baseline.require_same(run.subject, budget.distance, plan.generator.name)
    train_data = open_training_data(train, run.subject.network.model)
    resume = not isinstance(order.generator, OwnGenerator)
    background = Background(train_data, order.expected, fit_of(order.fit, run.subject))
    run.begin(_settings(order, plan, budget, train_data), resume)

    examined = _diagnose(run, order, plan, background)
    subject = run.subject
    examination = examined.examination
    findings = examined.findings
    ranking = examined.ranking or _no_ranking(run, order, plan, examination)
    search, suite = _search(run, plan, budget)
    attempt = default_repair(run, budget) if order.repair and not subject.is_broken else None
    conditions = order.limits.judge(subject, examination, search, order.baseline)

    rows = baselines.record(subject, search, plan.seeds)
    changed = order.baseline.changed(subject, rows) if order.baseline else {}
    changes = order.baseline.described(changed) if order.baseline else None
    nearest = nearest_failures(subject, search, plan.work)
    advice = advise(subject, findings, search, unexplained=examination.shortfall is not None)
    files = run_files(subject, advice, Work(examination, ranking, search, nearest, changed)) | {"rows": rows}

    lines = examined.verdict + _top_neurons(examination, ranking)
    lines += in_brief(subject, search)
    if changes:
        lines.append(
            f"Inputs since the baseline: {changes['newly_broken']:,} newly broken, "
            f"{changes['newly_fixed']:,} newly fixed."
        )
    if attempt:
        lines.append(attempt.result.verdict)
    lines += [str(condition) for condition in conditions]

    result = Check(
        **common_fields(subject, examination),
        findings=findings,
        verdict=tuple(lines),
        localize=ranking,
        generate=suite,
        repair=attempt.result if attempt else None,
        passed=all(condition.passed for condition in conditions),
        _advice=advice,
        _conditions=conditions,
        _baseline=changes,
        _curve=curve(search, nearest),
        _overlap=overlap(subject, search, plan.work),
        _files=files,
    )
    result = run.stamp(result)
    if run.out:
        run.out.write(result.to_dict(), files)
    return result, attempt


def _plan(run: Run, order: Order) -> Plan:
    """Also cuts the run's subject down to the rows that the plan affords."""
    localizer = order.localizer
    if not localizer and "neuron" in order.limits.fail_on and run.subject.network.offers(Need.LONE_ROWS):
        localizer = Refit()
    plan = Plan.of(run.subject, localizer, order.generator, order.seeds, order.limits, order.effort)
    if isinstance(plan.localizer, Refit):
        plan = replace(plan, localizer=order.refit)
    run.subject = run.subject.sample(plan.rows)
    if plan.savings:
        run.subject.notes.append(f"To save time with this model, {'; '.join(plan.savings)}.")
    return plan


def _settings(order: Order, plan: Plan, budget: Budget, train: Data | None) -> Json:
    settings: Json = {"localizer": plan.localizer.name, "generator": plan.generator.name, "distance": budget.distance}
    if order.baseline:
        settings["baseline"] = order.baseline.path
    if train is not None:
        settings["train"] = train
    settings |= {"seeds": plan.seeds, "top": order.top, "repair": order.repair, **asdict(order.limits)}
    settings |= {"fail_on": order.limits.fail_on or None, "expect": order.expected}
    if order.fit:
        settings |= fit_settings(order.fit, order.fit_seconds)
    return settings | {"skip": list(order.skipped) or None, "effort": order.effort}


def _diagnose(run: Run, order: Order, plan: Plan, background: Background) -> Examined:
    if order.localizer:
        run.subject.network.anatomy.require_neurons()
    fatal = order.limits.fail_on
    quick = order.effort * scaled(QUICK, run.subject)
    effort = Effort(
        order.effort * FULL if fatal else quick,
        triggers=quick,
        in_full=fatal,
        fit_seconds=order.fit_seconds,
        left_out=order.skipped,
    )
    return examine(run, CAUSES, background, effort, plan.localizer, order.top)


def _no_ranking(run: Run, order: Order, plan: Plan, examination: Examination) -> Ranking:
    reason = examination.not_tested.get("neuron", "the model makes too few mistakes")
    empty = Ranking(verdict=f"No neurons were ranked: {reason}.")
    return run.stamp_part(empty, {"method": plan.localizer.name, "top": order.top, "options": plan.localizer})


def _search(run: Run, plan: Plan, budget: Budget) -> tuple[SearchRecord, Suite]:
    started = time.perf_counter()
    if plan.seeds:
        search = driver.generate(run.subject, plan.generator, budget, plan.seeds, spread=True)
    else:
        search = SearchRecord.nothing(run.subject, plan.generator.name, budget)
    settings = {"method": search.method, **vars(budget), "seeds": plan.seeds, "options": plan.generator}
    return search, run.stamp_part(suite_of(run.subject, search), settings, started)


def _top_neurons(examination: Examination, ranking: Ranking) -> list[str]:
    """Where neurons were not tested, no finding speaks for the ranking."""
    if "neuron" not in examination.not_tested or not ranking.neurons:
        return []
    top = ", ".join(f"{neuron} ({neuron.score:.2g})" for neuron in ranking.neurons[:3])
    return [f"Top neurons by {ranking.settings['method']}: {top}."]
