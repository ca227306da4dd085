"""`compare`: generators at equal distance and queries, over several random seeds."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from neurofault.base.progress import track
from neurofault.base.result import Json, Result, Summary
from neurofault.base.statistics import mann_whitney, ratio
from neurofault.core import Ball, Subject, cut, generator_for
from neurofault.generators import attacks, driver
from neurofault.generators.found import Found
from neurofault.generators.judge import Budget
from neurofault.generators.table import GeneratorMethod, Noise
from neurofault.metrics import shapley
from neurofault.metrics.coverage import Criterion, Tally

OVERLAP_SEEDS, OVERLAP_TOP = 100, 10  # DeepSensor, section 6.3.1


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison(Result):
    """`methods` has one row per generator, with means over the repeats. `p` and `effect` compare its failures with
    those of `noise`: the Mann-Whitney p-value, and the chance that one of its runs finds more than one of noise's.

    `overlap`, if asked for, has `methods`, and a `matrix` of how many of their ten most excitable neurons two share.
    """

    methods: tuple[Json, ...]
    overlap: Json | None = None

    def _fields(self) -> Json:
        return {"methods": self.methods, "overlap": self.overlap, "verdict": self.summary().sentences}

    def summary(self) -> Summary:
        most, settings = max(row["failures"] for row in self.methods), self.settings
        best = [row["method"] for row in self.methods if row["failures"] == most]
        finding = f"{' and '.join(best)} {'finds' if len(best) == 1 else 'find'} the most failures"
        lines = [
            f"At a distance of {settings['distance']:.4g} and at most {settings['queries']:,} queries a seed, "
            f"{finding if most else 'no method finds a failure'}. "
            f"Figures are means over the repeats ({settings['repeats']}); p and effect are against noise."
        ]
        if settings["repeats"] < 4:
            lines.append("So few runs cannot show a difference reliably. Give --repeats 5 or more.")
        if len({row["seeds"] for row in self.methods}) > 1:
            lines.append("deepfault has fewer seeds, and so no p: it needs a failure in the data for a seed's class.")
        rows = [{key: value for key, value in row.items() if key != "runs"} for row in self.methods]
        return Summary(lines, rows, "failures", {row["method"]: row["failures"] for row in rows})


def _once(subject: Subject, method: GeneratorMethod, budget: Budget, seeds: int) -> tuple[Json, Found]:
    network, first, start = subject.network, subject.seeds(seeds), time.perf_counter()
    generator = driver.prepare(subject, method)
    rows = np.intersect1d(first, driver.seeds_for(subject, generator, None))
    found = driver.find(subject, generator, budget, rows, finals=True)
    seconds, each = time.perf_counter() - start, found.per_seed
    tally = Tally(Criterion("nc", network.anatomy.sizes, threshold=0.75, scale=True))
    for x in (each.get("final", ()), found.failures["x"]):
        for piece in cut(np.arange(len(x) * bool(network.anatomy.layers)), network, 8):
            tally.add(network.values(network.decode(x[piece])))
    figures = {
        "seeds": len(rows),
        "broken": len(found.broken),
        "failures": len(found.failures["x"]),
        "categories": ratio(len(found.failures["x"]), len(rows)),
        "failing_iterations": found.total("failing_iterations"),
        "coverage": tally.value,
        "queries": found.total("queries"),
        "seconds": seconds,
    }
    return figures, found


def compare(
    subject: Subject,
    methods: Sequence[GeneratorMethod],
    budget: Budget,
    seeds: int,
    repeats: int,
    overlap: Sequence[str] | None,
) -> Comparison:
    """`overlap` names the attacks to set beside the generators."""
    by_name = {method.name: method for method in (*methods, Noise())}
    runs: dict[str, list[Json]] = {name: [] for name in by_name}
    for method in by_name.values():  # refuses a method that does not suit before any time is spent on the others
        driver.prepare(subject, method)
    first: dict[str, Found] = {}
    for name, repeat in track([(name, repeat) for name in runs for repeat in range(repeats)], "compare"):
        figures, found = _once(subject, by_name[name], replace(budget, seed=budget.seed + repeat), seeds)
        runs[name].append(figures)
        first.setdefault(name, found)
    rows = []
    for name, own in runs.items():
        p, effect = mann_whitney([run["failures"] for run in own], [run["failures"] for run in runs["noise"]])
        means = {key: float(np.mean([run[key] for run in own])) for key in own[0]}
        comparable = name != "noise" and means["seeds"] == runs["noise"][0]["seeds"]
        test = {"p": p, "effect": effect} if comparable else {"p": None, "effect": None}
        rows.append({"method": name, **means, **test, "runs": own})
    return Comparison(
        methods=tuple(rows), overlap=None if overlap is None else _overlap(subject, first, overlap, budget)
    )


def _overlap(subject: Subject, found: dict[str, Found], with_attacks: Sequence[str], budget: Budget) -> Json | None:
    network, rows = subject.network, found["noise"].rows[:OVERLAP_SEEDS]
    network.require_numbers("--overlap")
    found = {name: one for name, one in found.items() if len(one.rows)}
    for one in found.values():
        rows = np.intersect1d(rows, one.rows)
    if not len(rows):
        subject.notes.append("The methods share no seed, so there is no overlap to measure.")
        return None
    (x, y), limit = subject.tensors(rows), (budget.distance, budget.norm)
    finals = {name: network.decode(one.per_seed["final"][np.isin(one.rows, rows)]) for name, one in found.items()}
    for name in with_attacks:
        ball = Ball(network, subject.batch(rows).stored, *((1.0, "linf") if name in attacks.UNBOUNDED else limit))
        change = attacks.attack(network, name, x, y, budget.distance, budget.seed)
        finals[name] = ball.apply(ball.everyone, ball.project(ball.everyone, change))
    tops = []
    for final in track(finals.values(), "overlap"):
        streams = [generator_for(budget.seed, row) for row in rows]
        worth = shapley.by_gradient(
            network, torch.stack([x, final], 1), y, shapley.resolve(network, "auto"), 16, streams
        )
        tops.append(worth.topk(min(OVERLAP_TOP, worth.shape[1])).indices)
    matrix = [[float((a[:, :, None] == b[:, None]).sum()) / len(rows) for b in tops] for a in tops]
    return {"methods": list(finals), "matrix": matrix, "top": tops[0].shape[1], "seeds": len(rows)}
