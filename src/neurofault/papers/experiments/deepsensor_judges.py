"""The rule by which each of DeepSensor's claims is judged."""

from functools import partial
from itertools import permutations

import numpy as np
from pandas import DataFrame, Series

from neurofault.papers.experiments.errors import Unavailable
from neurofault.papers.experiments.experiment import Evidence, Judge, how_many, listing, single
from neurofault.papers.experiments.retraining import CLEVER
from neurofault.papers.experiments.searches import BASELINES, PER_SEEDS

ATTACKS = ("pgd", "jsma", "deepfool")  # whose excitable neurons are compared with DeepSensor's
NO_FAULT = ""
LITTLE = 1  # point of accuracy, of an attack's success, or of the seeds


def on_faulty_models(judge: Judge) -> Judge:
    return partial(_on_rows, f"fault != {NO_FAULT!r}", judge)


def at_full_distance(judge: Judge) -> Judge:
    return partial(_on_rows, "full", judge)


def _on_rows(query: str, judge: Judge, measured: DataFrame) -> Evidence:
    rows = measured.query(query)
    if not len(rows):
        raise Unavailable("none of its networks was run")
    return judge(rows)


def _by_method(measured: DataFrame, column: str) -> DataFrame:
    """A row for each model, and a column for each method."""
    return measured.pivot_table(column, "model", "method", dropna=False)


def _factor_in_words(by_method: DataFrame) -> str:
    """DeepSensor's total over the mean total of the baselines. Where that would mean nothing, both means."""
    deepsensor = by_method.deepsensor.mean()
    baselines = by_method[list(BASELINES)].mean().mean()
    return f"x{deepsensor / baselines:.2f}" if baselines > 0 else f"{deepsensor:.2g} against {baselines:.2g}"


def _evidence(ours: str, margins: Series, measured: DataFrame, column: str) -> Evidence:
    """Margins in the units of a column. Counts and attacks' success rates become counts for each 100 seeds."""
    if column == "gain" and (measured.metric == CLEVER).all():
        return Evidence(ours, margins, "of CLEVER")
    if column == "gain":
        seeds = measured.groupby(["model", "method", "metric"]).seeds.sum().min()
        return Evidence(ours, 100 * margins, "points", int(seeds))
    # The paper's own tables have no rows for single seeds.
    seeds = measured.groupby("model").seed.nunique().min() if "seed" in measured else PER_SEEDS
    return Evidence(ours, 100 * margins / PER_SEEDS, "in 100 seeds", int(seeds))


def leads(column: str, measured: DataFrame) -> Evidence:
    """DeepSensor must be above every baseline, and above 0, on each model."""
    by_method = _by_method(measured, column)
    others = by_method[list(BASELINES)].assign(nothing=0).add_prefix("against ")
    margins = others.rsub(by_method.deepsensor, axis=0)
    first = how_many((margins > 0).all(axis=1), "models")
    return _evidence(f"first on {first}, {_factor_in_words(by_method)}", margins.stack(), measured, column)


def reaches_factor(column: str, least: float, measured: DataFrame) -> Evidence:
    """DeepSensor's mean must be above 0, and so many times the baselines'."""
    by_method = _by_method(measured, column)
    deepsensor = by_method.deepsensor.mean()
    baselines = by_method[list(BASELINES)].mean().mean()
    margins = Series({"the factor": deepsensor - least * baselines, "its own figure": deepsensor})
    return _evidence(_factor_in_words(by_method), margins, measured, column)


def faulty_models_break_more(counts: DataFrame) -> Evidence:
    by_fault = counts[counts.method == "deepsensor"].pivot_table("broken", "network", "fault")
    margins = by_fault.drop(columns=NO_FAULT).sub(by_fault[NO_FAULT], axis=0).stack()
    return _evidence(how_many(margins > 0, "faulty models"), margins, counts, "broken")


def no_worse_than_pgd(gains: DataFrame) -> Evidence:
    points = 100 * gains.pivot_table("gain", ["model", "metric"], "method")
    margins = points.deepsensor - points.pgd + LITTLE
    means = f"a mean fall of {points.deepsensor.mean():.0f} against {points.pgd.mean():.0f} points"
    return Evidence(f"{how_many(margins > 0, 'attacks and models')}; {means}", margins, "points")


def every_gain_over(least: float, gains: DataFrame) -> Evidence:
    own = gains[gains.method == "deepsensor"].groupby(["model", "metric"]).gain.mean()
    return _evidence(f"{100 * own.min():.0f} to {100 * own.max():.0f} points", own - least, gains, "gain")


def accuracy_kept(gains: DataFrame) -> Evidence:
    own = gains[gains.method == "deepsensor"]
    lost = 100 * (own["accuracy before"] - own["accuracy after"]).groupby(own.model).mean()
    return Evidence(f"{lost.max():.1f} points lost", LITTLE - lost, "points")


def shares_with_each_attack(least: int, overlap: DataFrame) -> Evidence:
    shared = overlap[overlap.method == "deepsensor"][list(ATTACKS)].mean()
    return Evidence(listing(shared, ".1f"), shared - least, "neurons")


def attacks_share_less(overlap: DataFrame) -> Evidence:
    means = overlap.groupby("method")[list(ATTACKS)].mean()
    among_attacks = np.mean([means.loc[first, second] for first, second in permutations(ATTACKS, 2)])
    with_deepsensor = means.loc["deepsensor"].mean()
    ours = f"{among_attacks:.1f} against {with_deepsensor:.1f}"
    return Evidence(ours, single(with_deepsensor - among_attacks), "neurons")


def further_than_deephunter(points: DataFrame) -> Evidence:
    by_method = points.pivot_table("silhouette", "model", "inputs")
    ours = f"silhouette {by_method.deepsensor.mean():.2f} against {by_method.deephunter.mean():.2f}"
    return Evidence(ours, by_method.deepsensor - by_method.deephunter)


def broken_seeds_rise(column: str, counts: DataFrame) -> Evidence:
    """As the option in `column` grows, the count must end above its start, and never fall by more than a little."""
    means = counts.groupby(column).broken.mean()
    steps = means.diff().iloc[1:].rename(lambda value: f"no fall at {value:g}") + LITTLE * PER_SEEDS / 100
    margins = Series({"the whole rise": means.iloc[-1] - means.iloc[0], **steps})
    ours = "; ".join(f"{count:.0f} at {value:g}" for value, count in means.items())
    return _evidence(ours, margins, counts, "broken")


def random_start_breaks_more(counts: DataFrame) -> Evidence:
    by_start = counts.pivot_table("broken", "model", "start")
    margins = by_start["random"] - by_start["fixed"]
    return _evidence(f"{how_many(margins > 0, 'models')}; {listing(by_start.mean(), '.0f')}", margins, counts, "broken")
