"""DeepFault's evaluation (section 5 and the appendix): its tables, and the rule by which each claim is judged."""

from collections.abc import Sequence
from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd
from pandas import DataFrame

from neurofault.base.statistics import mann_whitney
from neurofault.lab.papers import figures, grid, published
from neurofault.lab.papers.experiment import Claim, Experiment, Verdict, listing, of_all
from neurofault.localizers.spectrum import MEASURES

SETTINGS = (
    f"The distance is {grid.DISTANCE} of the range, and the step 1 for MNIST and 10 grey levels for CIFAR-10. "
    f"Neurons are read before their activation function. Random neurons are drawn {grid.RANDOM_RUNS} times. Tests are "
    "two-sided Mann-Whitney tests over single inputs, at the 5% level, and claims use the one on the loss."
)
ALL = (*MEASURES, "random")
BOTH = ("mnist", "cifar10")
LEVEL = 0.05


def _guided(inputs: DataFrame) -> DataFrame:
    return inputs[inputs.measure != "random"]


def _tests(inputs: DataFrame, pairs: Sequence[tuple[str, ...]]) -> DataFrame:
    """A measure is better when its inputs have the higher loss, or the lower accuracy."""
    rows = []
    for (network, k), group in inputs.groupby(["network", "k"], sort=False):
        by_measure = dict(list(group.groupby("measure")))
        for first, second in pairs:
            row = {"network": network, "k": k, "measure": first, "against": second}
            for column, sign in (("loss", 1), ("accuracy", -1)):
                p, effect = mann_whitney(sign * by_measure[first][column], sign * by_measure[second][column])
                row |= {f"{column} p": p, f"{column} better": p < LEVEL and effect > 0.5}
            rows.append(row)
    return DataFrame(rows)


def _table3(inputs: DataFrame) -> DataFrame:
    keys = ["network", "k", "measure"]
    table = inputs.groupby(keys, sort=False).agg(
        inputs=("loss", "size"), loss=("loss", "mean"), accuracy=("accuracy", "mean")
    )
    table["paper's accuracy"] = [
        published.SYNTHESIZED.get((network, k), [None] * 4)[ALL.index(measure)] for network, k, measure in table.index
    ]
    tests = _tests(inputs, [(measure, "random") for measure in MEASURES])[[*keys, "loss p", "accuracy p"]]
    return table.reset_index().merge(tests, how="left")


def _table4(inputs: DataFrame) -> DataFrame:
    rows = []
    for data, own in inputs.groupby("data", sort=False):
        for key, group in [*_guided(own).groupby("k"), *own.groupby("measure", sort=False)]:
            row = {"data": data, "inputs": key if key in ALL else f"k = {key}"}
            for norm, theirs in zip(("l1", "l2", "linf"), published.DISTANCES[data][key], strict=True):
                row |= {norm: group[norm].mean(), f"paper's {norm}": float(theirs)}
            rows.append(row)
    return DataFrame(rows)


def _table5(inputs: DataFrame) -> DataFrame:
    table = _guided(inputs).groupby(["data", "k"], sort=False).raised.mean().reset_index()
    return table.assign(**{"paper's": [published.RAISED[data][k] for data, k in zip(table.data, table.k, strict=True)]})


def _table6(inputs: DataFrame) -> DataFrame:
    rows = []
    for (data, measure, k), group in _guided(inputs).groupby(["data", "measure", "k"]):
        tops = grid.TOPS[data]
        for most in tops[tops.index(k) :]:
            theirs = published.RAISED_OF_MOST[data, measure][tops.index(k)] if most == tops[-1] else None
            ours = group[f"top {most}"].mean()
            rows.append(
                {"data": data, "measure": measure, "k": k, "of the top": most, "raised": ours, "paper's": theirs}
            )
    return DataFrame(rows)


def _by_step(inputs: DataFrame) -> DataFrame:
    table = inputs.groupby(["step", "measure"], sort=False)[["loss", "accuracy", "l1", "linf"]].mean()
    pairs = [(measure, "random") for measure in MEASURES]
    wins = inputs.groupby("step").apply(lambda own: _tests(own, pairs).groupby("measure")["loss better"].sum())
    return table.join(wins.stack().rename("networks where it beats random")).reset_index()


def _times(inputs: DataFrame) -> DataFrame:
    return (1000 * _guided(inputs).groupby(["data", "k"], sort=False).seconds.mean()).reset_index(name="ms per input")


def _below_random(inputs: DataFrame) -> Verdict:
    means = inputs.groupby("measure", sort=False).accuracy.mean()
    return listing(means), bool((means.drop("random") < means["random"]).all())


def _wins(inputs: DataFrame, pairs: list[tuple[str, ...]]) -> pd.Series:
    return _tests(inputs, pairs)["loss better"]


def _beat_random(measures: tuple[str, ...], inputs: DataFrame) -> Verdict:
    return of_all(_wins(inputs, [(measure, "random") for measure in measures]), "cells")


def _dstar_like_random(inputs: DataFrame) -> Verdict:
    wins = _wins(inputs, [("dstar", "random")])
    others = _wins(inputs, [("tarantula", "random"), ("ochiai", "random")])
    return f"better in {wins.sum()} of {len(wins)} cells, the others in {others.sum()}", others.any() and not wins.any()


def _k_matters_little(inputs: DataFrame) -> Verdict:
    means = _guided(inputs).groupby("k").accuracy.mean()
    return f"{means.min():.2f} to {means.max():.2f}", bool(np.ptp(means) <= 0.1)


def _ochiai_best(inputs: DataFrame) -> Verdict:
    means = _guided(inputs[inputs.network != "MNIST_2"]).groupby("measure", sort=False).accuracy.mean()
    return listing(means), bool(means.idxmin() == "ochiai")


def _tarantula_best(inputs: DataFrame) -> Verdict:
    best = _wins(inputs, [("tarantula", "ochiai")]) & _wins(inputs, [("tarantula", "dstar")])
    return f"{best.sum()} of {len(best)} cells", bool(best.mean() > 0.5)


def _dstar_worst(inputs: DataFrame) -> Verdict:
    wins = _wins(inputs, [("tarantula", "dstar"), ("ochiai", "dstar")])
    return f"worse in {wins.sum()} of {len(wins)} tests", bool(wins.mean() > 0.5)


def _deep(layers: DataFrame) -> Verdict:
    shares = layers[(layers.network == "MNIST_3") & (layers.layer >= 4)].groupby("measure", sort=False).share.sum()
    return listing(shares, ".0%"), bool((shares > 0.5).all())


def _dstar_shallow(layers: DataFrame) -> Verdict:
    early = layers[(layers.network == "CIFAR_3") & (layers.kind == "convolution")]
    shares = early.groupby("measure", sort=False).share.sum()
    return listing(shares, ".0%"), bool(shares["dstar"] > 0.5 > shares["tarantula"])


def _deeper_is_stronger(inputs: DataFrame) -> Verdict:
    means = _guided(inputs).groupby(["network", "measure", "k", "class"])[["depth", "loss"]].mean()
    ranks = means.groupby("network").apply(lambda own: own.corr("spearman").loc["depth", "loss"])
    return "rank correlation: " + listing(ranks), bool((ranks > 0).all())


def _slight(most: float, inputs: DataFrame) -> Verdict:
    change = _guided(inputs).groupby("k").change.mean().max()
    return f"{100 * change:.3g}% at most", bool(change <= most)


def _as_far_as_random(inputs: DataFrame) -> Verdict:
    guided, random = _guided(inputs).l1.mean(), inputs[inputs.measure == "random"].l1.mean()
    return f"L1 {guided:.1f} and {random:.1f}", bool(abs(guided - random) <= 0.1 * random)


def _nearer_with_k(inputs: DataFrame) -> Verdict:
    means = _guided(inputs).groupby("k").l1.mean()
    return f"L1 {means.iloc[0]:,.0f} to {means.iloc[-1]:,.0f}", bool(means.is_monotonic_decreasing)


def _raised_up_to_five(inputs: DataFrame) -> Verdict:
    least = _guided(inputs[inputs.k <= 5]).groupby("k").raised.mean().min()
    return f"at least {least:.0%}", bool(round(least, 2) >= 0.97)


def _raised_on_average(inputs: DataFrame) -> Verdict:
    mean = _guided(inputs).raised.mean()
    return f"{mean:.0%}", bool(round(mean, 2) >= 0.9)


def _next_rise(measures: tuple[str, ...], inputs: DataFrame) -> Verdict:
    least = _table6(inputs[inputs.measure.isin(measures)]).raised.min()
    return f"at least {least:.0%}", bool(least > 0.5)


def _within(seconds: float, inputs: DataFrame) -> Verdict:
    mean = _guided(inputs).seconds.mean()
    return f"{1000 * mean:.2g} ms", bool(mean <= seconds)


EXPERIMENTS = (
    Experiment(
        "table3", "rq1", "Table 3: loss and accuracy on synthesized inputs, with p-values against random neurons",
        BOTH, grid.inputs, _table3, partial(figures.curves, "network", "k", "accuracy", "measure"),
        claims=(
            Claim("mnist", "Each measure leaves a lower accuracy than random neurons",
                  "tarantula 0.25, ochiai 0.18, dstar 0.24, random 0.68", _below_random),
            Claim("mnist", "Each measure beats random neurons significantly, for every network and k",
                  "45 of 45 cells", partial(_beat_random, MEASURES)),
            Claim("mnist", "k changes the accuracy little (by at most 0.1)", "0.20 to 0.25", _k_matters_little),
            Claim("cifar10", "Tarantula and Ochiai beat random neurons significantly, for every network and k",
                  "30 of 30 cells", partial(_beat_random, MEASURES[:2])),
            Claim("cifar10", "D*, unlike the other two, is no better than random neurons",
                  "better in 0 of 15 cells, the others in 30", _dstar_like_random),
        ),
    ),
    # The authors chose their step for their own CIFAR networks, which are not public, and gradients differ in scale.
    Experiment(
        "steps", "rq1", "Not in the paper: larger steps on the CIFAR networks, with k = 10", ("cifar10",),
        partial(grid.inputs, steps=(1e3, 1e4, 1e5)), _by_step,
    ),
    Experiment(
        "table8", "rq2", "Tables 8 and 9: pairwise tests between the measures",
        BOTH, grid.inputs, partial(_tests, pairs=list(permutations(MEASURES, 2))),
        claims=(
            Claim("mnist", "Ochiai leaves the lowest accuracy on MNIST_1 and MNIST_3",
                  "tarantula 0.21, ochiai 0.16, dstar 0.22", _ochiai_best),
            Claim("cifar10", "Tarantula is significantly the best measure for most k", "most cells", _tarantula_best),
            Claim("cifar10", "D* is significantly worse than the other two, in most tests", "worse", _dstar_worst),
        ),
    ),
    Experiment(
        "figure3", "rq3", "Figure 3: where the suspicious neurons lie, at the greatest k",
        BOTH, grid.layers, lambda layers: layers.drop(columns="data"),
        partial(figures.bars, "network", "layer", "share", "measure"),
        claims=(
            Claim("mnist", "Most of MNIST_3's suspicious neurons lie in layers 4 to 8",
                  "over 50% for each measure", _deep),
            Claim("cifar10", "Most of D*'s neurons lie in CIFAR_3's convolutions, and most of Tarantula's do not",
                  "dstar over 50%, tarantula under", _dstar_shallow),
        ),
    ),
    Experiment(
        "depth", "rq3", "The depth of the suspicious neurons, and the loss on the inputs that raise them",
        BOTH, grid.inputs,
        lambda inputs: inputs.groupby(["network", "measure"], sort=False)[["depth", "loss"]].mean().reset_index(),
        claims=[Claim(data, "Deeper neurons give a higher loss", "no figure", _deeper_is_stronger) for data in BOTH],
    ),
    Experiment(
        "table4", "rq4", "Table 4: distances from the seeds (CIFAR-10 in grey levels)", BOTH, grid.inputs, _table4,
        claims=(
            Claim("mnist", "The mean change is small, as a share of the greatest possible", "5.28% at most",
                  partial(_slight, 0.0528)),
            Claim("mnist", "Suspicious and random neurons change a seed about equally (within 10%)",
                  "L1 40.9 and 39.2", _as_far_as_random),
            Claim("cifar10", "The mean change is small, as a share of the greatest possible", "under 1%",
                  partial(_slight, 0.01), True),
            Claim("cifar10", "The distance falls as k grows", "L1 7,217 to 4,273", _nearer_with_k, True),
        ),
    ),
    Experiment("figure4", "rq4", "Figure 4: synthesized inputs", BOTH, grid.examples, figure=figures.gallery),
    Experiment(
        "table5", "rq5", "Table 5: the share of the suspicious neurons that rise", BOTH, grid.inputs, _table5,
        claims=(
            Claim("mnist", "Synthesis raises the suspicious neurons, for k up to 5",
                  "at least 97%", _raised_up_to_five),
            Claim("cifar10", "Synthesis raises the suspicious neurons, on average", "90%", _raised_on_average),
        ),
    ),
    Experiment(
        "table6", "rq5", "Tables 6 and 7: the share of a longer list that rises with the top k",
        BOTH, grid.inputs, _table6,
        claims=(
            Claim("mnist", "Most of the next suspicious neurons rise too", "at least 78%",
                  partial(_next_rise, MEASURES)),
            Claim("cifar10", "Most of Tarantula's and Ochiai's next neurons rise too", "at least 89%",
                  partial(_next_rise, MEASURES[:2])),
        ),
    ),
    Experiment(
        "table10", "rq6", "Table 10: time per synthesized input, in batches", BOTH, grid.inputs, _times,
        claims=(
            Claim("mnist", "An input takes no longer than this", "1 s", partial(_within, 1)),
            Claim("cifar10", "An input takes no longer than this", "24.3 s", partial(_within, 24.3)),
        ),
    ),
)  # fmt: skip
