"""The rule by which each of DeepFault's claims is judged. `inputs` and `layers` are what `grid` returns."""

from collections.abc import Sequence
from itertools import permutations

from pandas import DataFrame, Series

from neurofault.papers.experiments.deepfault_tables import (
    SIGNIFICANT_Z,
    Pair,
    against_random,
    guided,
    raised_of_longer_lists,
    z_scores,
)
from neurofault.papers.experiments.experiment import Evidence, how_many, listing, single

MAJORITY = 0.5
# Each of these is stated in the text of its claim.
SMALL_CHANGE_IN_ACCURACY = 0.1
ABOUT_EQUAL = 0.1  # as a share of the distance with random neurons
FIRST_DEEP_LAYER = 4
GREATEST_SMALL_K = 5
RAISED_WITH_SMALL_K = 0.97
RAISED_ON_AVERAGE = 0.9
ROUNDING = 0.005  # The paper gives those two in whole percent.


def _significance(inputs: DataFrame, pairs: Sequence[Pair]) -> Series:
    """For each network, k and pair, how far the z-score for a higher loss is above what is significant."""
    return z_scores(inputs, pairs) - SIGNIFICANT_Z


def accuracy_below_random(inputs: DataFrame) -> Evidence:
    means = inputs.groupby("measure", sort=False).accuracy.mean()
    return Evidence(listing(means), means["random"] - means.drop("random"))


def beat_random(measures: Sequence[str], inputs: DataFrame) -> Evidence:
    margins = _significance(inputs, against_random(measures)).droplevel("against")
    return Evidence(how_many(margins > 0, "cells"), margins, "in z")


def dstar_like_random(inputs: DataFrame) -> Evidence:
    own = _significance(inputs, against_random(["dstar"])).droplevel("against")
    others = _significance(inputs, against_random(["tarantula", "ochiai"]))
    ours = f"better in {how_many(own > 0, 'cells')}, the others in {(others > 0).sum()}"
    margins = {f"{network}, {k}": -margin for (network, k, _), margin in own.items()}
    return Evidence(ours, Series(margins | {"the best cell of the others": others.max()}), "in z")


def k_matters_little(inputs: DataFrame) -> Evidence:
    means = guided(inputs).groupby("k").accuracy.mean()
    pairs = permutations(means.index, 2)
    gaps = {f"k = {first} against {second}": means[first] - means[second] for first, second in pairs}
    return Evidence(f"{means.min():.2f} to {means.max():.2f}", SMALL_CHANGE_IN_ACCURACY - Series(gaps))


def ochiai_best(inputs: DataFrame) -> Evidence:
    claimed = inputs[inputs.network != "MNIST_2"]
    means = guided(claimed).groupby("measure", sort=False).accuracy.mean()
    return Evidence(listing(means), means.drop("ochiai") - means["ochiai"])


def tarantula_best(inputs: DataFrame) -> Evidence:
    margins = _significance(inputs, [("tarantula", "ochiai"), ("tarantula", "dstar")])
    is_best = margins.groupby(["network", "k"]).min() > 0
    return Evidence(how_many(is_best, "cells"), single(is_best.mean() - MAJORITY))


def dstar_worst(inputs: DataFrame) -> Evidence:
    is_worse = _significance(inputs, [("tarantula", "dstar"), ("ochiai", "dstar")]) > 0
    return Evidence(f"worse in {how_many(is_worse, 'tests')}", single(is_worse.mean() - MAJORITY))


def _shares(layers: DataFrame) -> Series:
    """Each measure's share of suspicious neurons in these layers."""
    return layers.groupby("measure", sort=False).share.sum() / layers.repeat.nunique()


def neurons_lie_deep(layers: DataFrame) -> Evidence:
    shares = _shares(layers[(layers.network == "MNIST_3") & (layers.layer >= FIRST_DEEP_LAYER)])
    return Evidence(listing(shares, ".0%"), shares - MAJORITY)


def dstar_lies_shallow(layers: DataFrame) -> Evidence:
    shares = _shares(layers[(layers.network == "CIFAR_3") & (layers.kind == "convolution")])
    margins = Series({"dstar": shares["dstar"] - MAJORITY, "tarantula": MAJORITY - shares["tarantula"]})
    return Evidence(listing(shares, ".0%"), margins)


def deeper_is_stronger(inputs: DataFrame) -> Evidence:
    means = guided(inputs).groupby(["network", "repeat", "measure", "k", "class"])[["depth", "loss"]].mean()
    by_repeat = means.groupby(["network", "repeat"]).apply(lambda group: group.corr("spearman").loc["depth", "loss"])
    correlations = by_repeat.groupby("network").mean()
    return Evidence(f"rank correlation: {listing(correlations)}", correlations)


def _by_k(inputs: DataFrame, column: str) -> Series:
    return guided(inputs).groupby("k")[column].mean().rename(lambda k: f"k = {k}")


def change_at_most(most: float, inputs: DataFrame) -> Evidence:
    changes = _by_k(inputs, "change")
    return Evidence(f"{100 * changes.max():.3g}% at most", 100 * (most - changes), "points")


def as_far_as_random(inputs: DataFrame) -> Evidence:
    suspicious = guided(inputs).l1.mean()
    random = inputs[inputs.measure == "random"].l1.mean()
    margins = Series({"no further": random - suspicious, "no nearer": suspicious - random}) + ABOUT_EQUAL * random
    return Evidence(f"L1 {suspicious:.1f} and {random:.1f}", margins, "in L1")


def nearer_with_k(inputs: DataFrame) -> Evidence:
    means = _by_k(inputs, "l1")
    return Evidence(f"L1 {means.iloc[0]:,.0f} to {means.iloc[-1]:,.0f}", -means.diff().iloc[1:], "in L1")


def raised_with_small_k(inputs: DataFrame) -> Evidence:
    raised = _by_k(inputs[inputs.k <= GREATEST_SMALL_K], "raised")
    return Evidence(f"at least {raised.min():.0%}", 100 * (raised - RAISED_WITH_SMALL_K + ROUNDING), "points")


def raised_on_average(inputs: DataFrame) -> Evidence:
    mean = guided(inputs).raised.mean()
    return Evidence(f"{mean:.0%}", single(100 * (mean - RAISED_ON_AVERAGE + ROUNDING)), "points")


def next_neurons_rise(measures: Sequence[str], inputs: DataFrame) -> Evidence:
    table = raised_of_longer_lists(inputs[inputs.measure.isin(measures)])
    raised = table.set_index(["measure", "k", "of the top"]).raised
    return Evidence(f"at least {raised.min():.0%}", 100 * (raised - MAJORITY), "points")


def seconds_at_most(most: float, inputs: DataFrame) -> Evidence:
    mean = guided(inputs).seconds.mean()
    return Evidence(f"{1000 * mean:.2g} ms", single(most - mean), "seconds")
