"""The verbs of the gate: check, replay, and the report of a finished run."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from neurofault.base.errors import InputError, reading
from neurofault.base.files import writable_through, write_through
from neurofault.base.options import at_least, names_in, share
from neurofault.diagnoses.diagnose import FULL, QUICK, Diagnosed
from neurofault.diagnoses.table import CAUSES
from neurofault.formats.data.load import load_suite
from neurofault.formats.models.load import as_model
from neurofault.gate import baseline as baselines
from neurofault.gate import conditions, drops
from neurofault.gate.baseline import Baseline
from neurofault.generators import driver
from neurofault.generators.found import Found
from neurofault.generators.judge import Budget, Generator
from neurofault.generators.own import OwnGenerator
from neurofault.generators.table import GENERATORS
from neurofault.localizers.own import Localizer
from neurofault.localizers.ranking import Focus, Ranking
from neurofault.localizers.table import Refit
from neurofault.repairs.request import Patch, Request
from neurofault.repairs.table import REPAIRS
from neurofault.report import page
from neurofault.results import check as checking
from neurofault.results import repair as scoring
from neurofault.results.arrays import run_arrays
from neurofault.results.check import Check, Record
from neurofault.results.diagnosis import findings_of, groups_of, labels_of
from neurofault.results.plan import Plan
from neurofault.results.repair import Repair, cure_for
from neurofault.results.replay import Replay, empty_replay, replayed
from neurofault.results.suite import Suite, suite_of
from neurofault.runs import folder, identity
from neurofault.verbs.diagnose import examine, training_data
from neurofault.verbs.methods import generator_of, localizer_of
from neurofault.verbs.run import DataLike, File, ModelLike, Run, RunOptions, open_data, opened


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
    out: File | None = None,
    force: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Check:
    """Diagnose, generate and gate, with defaults scaled to the model; `notes` says what that left out.

    `max_broken` is a share of the seeds. `baseline` is an earlier run's folder, whose distance, seeds and generator
    become the defaults. `train` is the training data, as for `diagnose`. `repair` also tries the default repair.

    `max_drop` limits the fall in accuracy since the baseline, and `max_class_drop` that of each class and group. A fall
    that may be chance passes. The causes in `fail_on` are tested in full, and the check fails if one is found.
    """
    share("min_accuracy", min_accuracy)
    share("max_broken", max_broken)
    share("max_drop", max_drop)
    share("max_class_drop", max_class_drop)
    compared, fatal = (
        (max_drop, max_class_drop) != (None, None),
        [] if fail_on is None else names_in(fail_on, CAUSES, "fail_on"),
    )
    if compared and baseline is None:
        raise InputError("A drop is measured against an earlier run of `check`. Give its folder with --baseline.")
    if train is None and (needy := [name for name in fatal if CAUSES[name].needs_train]):
        raise InputError(f"--fail-on {needy[0]} needs the training data. Give it with --train.")
    at_least("top", top, 1)
    at_least("seeds", seeds, 1)
    before = None if baseline is None else Baseline.read(Path(baseline))
    if before:
        distance, seeds = before.distance if distance is None else distance, seeds or before.wanted
    # A run folder may name a user's own generator, but it never makes us run a file.
    generator = generator or (before.generator if before and before.generator in GENERATORS else None)
    searcher = None if generator is None else generator_of(generator, {})
    ranker = None if localizer is None else localizer_of(localizer, {})
    with opened(model, data, RunOptions(seed, device, batch_size, out, force, workers, scheduler)) as run:
        drops.require_possible(run.subject, max_class_drop)
        all_rows, wanted = min_accuracy is not None or compared, ranker or (Refit() if "neuron" in fatal else None)
        plan, budget = Plan.of(run.subject, wanted, searcher, seeds, all_rows), run.budget(distance)
        run.subject = run.subject.take(run.subject.spread(np.arange(len(run.subject)), plan.rows))
        if plan.savings:
            run.subject.notes.append(f"To save time with this model, {'; '.join(plan.savings)}.")
        if before:
            before.require_same(run.subject, budget.distance, plan.generator.name)
        own = {"localizer": plan.localizer.name, "generator": plan.generator.name, "distance": budget.distance}
        limits = {"repair": repair, "min_accuracy": min_accuracy, "max_broken": max_broken}
        asked = {"max_drop": max_drop, "max_class_drop": max_class_drop, "fail_on": fatal or None}
        known = training_data(train, run.subject)
        own |= ({"baseline": before.path} if before else {}) | ({} if known is None else {"train": known})
        subject = run.begin(
            own | {"seeds": plan.seeds, "top": top} | limits | asked, not isinstance(searcher, OwnGenerator)
        )
        if ranker:
            subject.network.anatomy.require_neurons()
        for_triggers = math.inf if "backdoor" in fatal else QUICK
        diagnosed, ranking = examine(run, CAUSES, known, FULL if fatal else QUICK, plan.localizer, top, for_triggers)
        if ranking is None:
            settings = {"method": plan.localizer.name, "top": top, "options": plan.localizer}
            ranking = run.stamp(Ranking(verdict=f"No neurons were ranked: {diagnosed.not_tested['neuron']}."), settings)
        findings, (found, suite) = findings_of(subject, diagnosed.proofs, known), _generate(run, plan, budget)
        mended, patch = _repair(run, budget, diagnosed) if repair else (None, None)

        held = [] if min_accuracy is None else [conditions.accuracy_of(subject, min_accuracy)]
        held += [] if max_broken is None else [conditions.max_broken(subject, found, max_broken)]
        held += drops.conditions(subject, before, max_drop, max_class_drop) if before else []
        held += [conditions.fail_on(fatal, diagnosed)] if fatal else []
        rows, smallest = baselines.record(subject, found), checking.smallest(subject, found)
        changed = before.changed(rows) if before else {}
        arrays = run_arrays(subject, ranking, found, changed, findings, diagnosed, smallest) | {"rows": rows}
        changes, curve = before.described(changed) if before else None, checking.curve(found, smallest)
        record = Record(held, changes, curve, checking.overlap(subject, found), arrays)
        verdict, passed = (
            checking.verdict(subject, diagnosed, ranking, found, mended, record),
            all(one.passed for one in held),
        )
        result = Check(localize=ranking, generate=suite, repair=mended, passed=passed, verdict=verdict, _record=record)
        result = replace(result, findings=findings, tested=tuple(diagnosed.tested), not_tested=diagnosed.not_tested)
        result = run.stamp(replace(result, groups=groups_of(subject), labels=labels_of(subject)))
        if run.out:
            run.out.write(result.to_dict(), arrays)
    if mended and patch:
        result = replace(result, repair=scoring.with_model(mended, subject.network.model, patch))
    return result


def _generate(run: Run, plan: Plan, budget: Budget) -> tuple[Found, Suite]:
    started, found = time.perf_counter(), driver.generate(run.subject, plan.generator, budget, plan.seeds, spread=True)
    settings = {"method": found.method, **vars(budget), "seeds": plan.seeds, "options": plan.generator}
    return found, run.stamp(suite_of(run.subject, found), settings, started)


def _repair(run: Run, budget: Budget, diagnosed: Diagnosed) -> tuple[Repair, Patch]:
    started, (fit, held) = time.perf_counter(), scoring.sides(run.subject, Focus())
    name = cure_for(diagnosed.proofs)
    mended, patch = scoring.run(Request(fit, Focus(), budget, 0.01), held, method := REPAIRS[name](), diagnosed.proofs)
    return run.stamp(mended, {"method": name, "options": method}, started), patch


def replay(
    model: ModelLike,
    failures: DataLike,
    *,
    min_accuracy: float = 1.0,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Replay:
    """Run saved failures again: a `Suite`, a run folder or its failures.npz. By default all must now be right."""
    share("min_accuracy", min_accuracy)
    data = load_suite(failures) if isinstance(failures, str | PathLike) else open_data(failures)
    if not len(data):
        return replace(empty_replay(), settings=identity.names(as_model(model), data))
    with opened(model, data, RunOptions(seed, device, batch_size)) as run:
        return run.stamp(replayed(run.begin({"min_accuracy": min_accuracy}), min_accuracy))


def rebuild_report(run: File, *, out: File | None = None, force: bool = False) -> Path:
    """Write a run's report again from its folder alone, to `out` or over its own report.html. Returns the path."""
    result, shown = folder.read(Path(run), "exhibits")
    if not Path(run).is_dir():
        raise InputError(f"{run} is a file. Give the run's folder.")
    if not shown and result.get("kind") != "comparison":
        raise InputError(f"{run} has no exhibits.npz, which the report is made from. Copy the whole run folder.")
    own = Path(run, folder.REPORT)
    target, inputs = own if out is None else Path(out), set(folder.files(Path(run))) - {own}
    writable_through(target, force or out is None, inputs, folder.FILES[folder.REPORT])
    with reading(run, "a run folder"):
        html = page.render(result, shown)
    write_through(target, html)
    return target
