"""The verbs that find what is wrong: localize, generate, check, replay and report."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from neurofault.base.errors import InputError, reading
from neurofault.base.files import vacant, write_text
from neurofault.base.options import at_least, configure, share
from neurofault.core import Arrays
from neurofault.exhibits import collect as exhibits
from neurofault.formats.models.load import as_model
from neurofault.gate import conditions as gate
from neurofault.gate.conditions import Replay
from neurofault.generators.table import GENERATORS, DeepXplore, Generator
from neurofault.localizers.ranking import Focus, Ranking
from neurofault.localizers.table import LOCALIZERS
from neurofault.repairs import scoring
from neurofault.repairs.job import Job
from neurofault.repairs.table import Neurons
from neurofault.report import page
from neurofault.results import check as checking
from neurofault.results import suite
from neurofault.results.check import Check
from neurofault.results.suite import Suite
from neurofault.runs import folder
from neurofault.verbs.context import DataLike, File, ModelLike, open_data, opened

Class = int | str


def localize(
    model: ModelLike,
    data: DataLike,
    *,
    method: str = "refit",
    top: int = 10,
    only_class: Class | None = None,
    confusion: str | tuple[Class, Class] | None = None,
    out: File | None = None,
    force: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
    **options: Any,
) -> Ranking:
    """Rank the model's hidden neurons by suspicion. `options` are the method's own.

    `only_class` narrows the failures to one true class, and `confusion` to one class taken for another.
    """
    settings = configure(LOCALIZERS, method, options)
    at_least("top", top, 1)
    with opened(model, data, seed, device, batch_size) as run:
        focus = Focus.of(run.subject, only_class, confusion)
        own = {"method": method, "top": top, "class": only_class, "confusion": confusion, "options": settings}
        run.begin(own, out, force, workers, scheduler)
        ranking = run.stamp(settings.code().rank(run.subject, settings, focus, top))
        if run.out:
            run.out.write(ranking.to_dict(), {"exhibits": exhibits.collect(run.subject, ranking, None)})
        return ranking


def _generator(method: str, options: dict[str, Any]) -> Generator:
    settings = configure(GENERATORS, method, options)
    return (
        replace(settings, peers=tuple(map(as_model, settings.peers))) if isinstance(settings, DeepXplore) else settings
    )


def _failure_files(found: Suite) -> dict[str, Arrays]:
    transformed = {"transformed": found._arrays(found._found.transformed)} if len(found._found.transformed["x"]) else {}
    return {"failures": found._arrays(found._found.failures)} | transformed


def generate(
    model: ModelLike,
    data: DataLike,
    *,
    method: str = "rivals",
    distance: float | None = None,
    norm: str = "linf",
    seeds: int | None = 100,
    only_class: Class | None = None,
    queries: int | None = None,
    shrink: bool = False,
    out: File | None = None,
    force: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
    **options: Any,
) -> Suite:
    """Find inputs within `distance` of the first `seeds` (None is all) that the model gets wrong.

    `queries` is the budget for each seed. `shrink` takes each failure as near to its seed as it still fails.
    `options` are the method's own.
    """
    settings = _generator(method, options)
    with opened(model, data, seed, device, batch_size) as run:
        reach, label = run.reach(distance, norm, queries, shrink), run.subject.class_number(only_class)
        own = {"method": method, **vars(reach), "seeds": seeds, "class": only_class, "options": settings}
        run.begin(own, out, force, workers, scheduler)
        found = run.stamp(suite.generate(run.subject, settings, reach, seeds, label))
        if run.out:
            run.out.write(
                found.to_dict(), _failure_files(found) | {"exhibits": exhibits.collect(run.subject, None, found)}
            )
        return found


def check(
    model: ModelLike,
    data: DataLike,
    *,
    distance: float | None = None,
    seeds: int | None = None,
    localizer: str | None = None,
    generator: str | None = None,
    top: int = 10,
    repair: bool = False,
    min_accuracy: float | None = None,
    max_broken: float | None = None,
    baseline: File | None = None,
    out: File | None = None,
    force: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Check:
    """Localize, generate and gate, with defaults scaled to the model; `notes` says what that left out.

    `max_broken` is a share of the seeds. `baseline` is an earlier run's folder, whose distance, seeds and generator
    become the defaults. `repair` also tries `neurons`.
    """
    share("min_accuracy", min_accuracy)
    share("max_broken", max_broken)
    at_least("top", top, 1)
    at_least("seeds", seeds, 1)
    before = None if baseline is None else gate.Baseline.read(Path(baseline))
    if before:
        distance, seeds = before.distance if distance is None else distance, seeds or before.wanted
    generator = generator or (before.generator if before else "rivals")
    with opened(model, data, seed, device, batch_size) as run:
        subject, anatomy, reach = run.subject, run.subject.network.anatomy, run.reach(distance)
        light = generator == "rivals" and anatomy.cost > checking.HEAVY
        searcher = _generator(generator, {"rivals": 2, "steps": 10} if light else {})
        plan = checking.Plan.of(anatomy.cost, max(searcher.load[0], 40))
        name = localizer or ("ochiai" if plan.heavy else "refit")
        ranker = configure(LOCALIZERS, name, {})
        left_out = [
            (light, "the search tried each seed's 2 likeliest wrong classes for 10 steps (`generate` does more)"),
            (
                plan.heavy and not localizer,
                "neurons were ranked by ochiai, without trial refits (--localizer refit runs them)",
            ),
            (seeds is None and plan.seeds < checking.SEEDS, f"{plan.seeds} seeds were searched (--seeds sets more)"),
        ]
        if plan.rows < len(subject) and min_accuracy is None:
            left_out.append(
                (True, f"only the first {plan.rows:,} of {len(subject):,} rows were used (--min-accuracy uses all)")
            )
            subject = run.subject = subject.take(np.arange(plan.rows))
        if reasons := [text for applies, text in left_out if applies]:
            subject.notes.append(f"To save time with this model, {'; '.join(reasons)}.")
        if before:
            before.require_same(subject, reach.distance, generator)
        ranking_settings = {"method": name, "top": top, "options": ranker}
        search_settings = {"method": generator, **vars(reach), "seeds": seeds or plan.seeds, "options": searcher}
        own = {
            "localizer": name,
            "generator": generator,
            "distance": reach.distance,
            "seeds": seeds or plan.seeds,
            "top": top,
        }
        run.begin(
            own | {"repair": repair, "min_accuracy": min_accuracy, "max_broken": max_broken},
            out,
            force,
            workers,
            scheduler,
        )

        ranking = Ranking(verdict="The model has no hidden layer, so there are no neurons to rank.")
        if anatomy.layers or localizer:
            ranking = ranker.code().rank(subject, ranker, Focus(), top)
        ranking, started = run.stamp(ranking, ranking_settings, run.started), time.perf_counter()
        found = run.stamp(suite.generate(subject, searcher, reach, seeds or plan.seeds, None), search_settings, started)
        mended, patch, started = None, None, time.perf_counter()
        if repair:
            fit, held = scoring.sides(subject, Focus())
            mended, patch = scoring.run(Job(fit, Focus(), reach, 0.0), held, Neurons())
            mended = run.stamp(mended, {"method": "neurons", "options": Neurons()}, started)

        conditions = [] if min_accuracy is None else [gate.accuracy_condition(subject.outcome.passed, min_accuracy)]
        conditions += [] if max_broken is None else [gate.broken_condition(found.broken, found.seeds, max_broken)]
        rows = gate.record(subject, found)
        changes = before.changes(rows) if before else None
        shown = exhibits.collect(subject, ranking, found, changes)
        details = {
            "conditions": conditions,
            "baseline": changes,
            "curve": checking.curve(subject, found),
            "overlap": checking.overlap(subject, found),
            "next_command": str(shown["advice_command"]),
        }
        result = Check(
            localize=ranking, generate=found, repair=mended, passed=all(held["passed"] for held in conditions),
            verdict=checking.verdict(subject, ranking, found, mended, details), _details=details,
            _arrays=_failure_files(found) | {"rows": rows, "exhibits": shown},
        )  # fmt: skip
        result = run.stamp(result)
        if run.out:
            run.out.write(result.to_dict(), result._arrays)
    return (
        replace(result, repair=scoring.with_model(mended, subject.network.model, patch)) if mended and patch else result
    )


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
    data = open_data(failures)
    if not len(data):
        return gate.empty_replay()
    with opened(model, data, seed, device, batch_size) as run:
        run.begin({"min_accuracy": min_accuracy})
        return run.stamp(gate.replay(run.subject, min_accuracy))


def rebuild_report(run: File, *, out: File | None = None, force: bool = False) -> Path:
    """Write a run's report again from its folder alone, to `out` or over its own report.html. Returns the path."""
    result, shown = folder.read(Path(run), "exhibits")
    if not Path(run).is_dir():
        raise InputError(f"{run} is a file. Give the run's folder.")
    if not shown and result.get("kind") != "comparison":
        raise InputError(f"{run} has no exhibits.npz, which the report is made from. Copy the whole run folder.")
    target = Path(run, folder.REPORT) if out is None else vacant(Path(out), force)
    with reading(run, "a run folder"):
        html = page.render(result, shown)
    write_text(target, html)
    return target
