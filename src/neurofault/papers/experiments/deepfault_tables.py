"""DeepFault's tables, with the paper's figures beside ours. `inputs` is what `grid.inputs` returns."""

from collections.abc import Iterable, Sequence
from itertools import permutations

from pandas import DataFrame, Series
from scipy.stats import norm

from neurofault.core.statistics import mann_whitney
from neurofault.papers.deepfault.spectrum import MEASURES
from neurofault.papers.experiments import grid, published

WITH_RANDOM = (*MEASURES, "random")
SIGNIFICANT_Z = float(norm.isf(0.05 / 2))
LEAST_P_VALUE = 1e-300

Pair = tuple[str, ...]  # a measure, and the one that it is tested against


def guided(inputs: DataFrame) -> DataFrame:
    """The inputs that were made from suspicious neurons, and not from random ones."""
    return inputs[inputs.measure != "random"]


def against_random(measures: Iterable[str]) -> list[Pair]:
    return [(measure, "random") for measure in measures]


def z_scores(inputs: DataFrame, pairs: Sequence[Pair], column: str = "loss") -> Series:
    """Mann and Whitney's test for each network, k and pair, as a z-score, on average over the repeats.

    Each repeat is tested alone, so that a test has the paper's size. The score is above 0 where the first measure has
    the higher values.
    """
    samples = {key: values.to_numpy() for key, values in inputs.groupby(["network", "k", "repeat", "measure"])[column]}
    scores = {}
    for (network, k, repeat, measure), sample in samples.items():
        for against in (second for first, second in pairs if first == measure):
            p_value, effect = mann_whitney(sample, samples[network, k, repeat, against])
            z = norm.isf(max(p_value, LEAST_P_VALUE) / 2)
            scores[network, k, measure, against, repeat] = z if effect > 0.5 else -z
    keys = ["network", "k", "measure", "against"]
    return Series(scores).rename_axis([*keys, "repeat"]).groupby(keys).mean()


def significance_tests(inputs: DataFrame, pairs: Sequence[Pair]) -> DataFrame:
    """One row for each network, k and pair. The better measure has the higher loss, or the lower accuracy."""
    columns = {}
    for column, sign in (("loss", 1), ("accuracy", -1)):
        scores = sign * z_scores(inputs, pairs, column)
        columns[f"{column} p"] = 2 * norm.sf(scores.abs())
        columns[f"{column} better"] = scores > SIGNIFICANT_Z
    return DataFrame(columns).reset_index()


def loss_and_accuracy(inputs: DataFrame) -> DataFrame:
    """Table 3."""
    keys = ["network", "k", "measure"]
    groups = inputs.groupby(keys, sort=False)
    table = groups.agg(inputs=("loss", "size"), loss=("loss", "mean"), accuracy=("accuracy", "mean"))
    table["paper's accuracy"] = [_papers_accuracy(network, k, measure) for network, k, measure in table.index]
    tests = significance_tests(inputs, against_random(MEASURES))
    return table.reset_index().merge(tests[[*keys, "loss p", "accuracy p"]], how="left")


def _papers_accuracy(network: str, k: int, measure: str) -> float | None:
    accuracies = published.SYNTHESIZED.get((network, k))
    return None if accuracies is None else accuracies[WITH_RANDOM.index(measure)]


def distances(inputs: DataFrame) -> DataFrame:
    """Table 4."""
    rows = []
    for data, of_data in inputs.groupby("data", sort=False):
        papers = published.DISTANCES[data]
        for k, group in guided(of_data).groupby("k"):
            rows.append({"data": data, "inputs": f"k = {k}"} | _mean_distances(group, papers[k]))
        for measure, group in of_data.groupby("measure", sort=False):
            rows.append({"data": data, "inputs": measure} | _mean_distances(group, papers[measure]))
    return DataFrame(rows)


def _mean_distances(inputs: DataFrame, papers: Sequence[float]) -> dict[str, float]:
    means = {}
    for name, theirs in zip(grid.NORMS, papers, strict=True):
        means[name] = inputs[name].mean()
        means[f"paper's {name}"] = float(theirs)
    return means


def raised(inputs: DataFrame) -> DataFrame:
    """Table 5."""
    table = guided(inputs).groupby(["data", "k"], sort=False).raised.mean().reset_index()
    table["paper's"] = [published.RAISED[data][k] for data, k in zip(table.data, table.k, strict=True)]
    return table


def raised_of_longer_lists(inputs: DataFrame) -> DataFrame:
    """Tables 6 and 7. The paper's figure is given for the longest list alone."""
    rows = []
    for (data, measure, k), group in guided(inputs).groupby(["data", "measure", "k"]):
        tops = grid.TOPS[data]
        place = tops.index(k)
        for most in tops[place:]:
            row = {"data": data, "measure": measure, "k": k, "of the top": most}
            row["raised"] = group[f"top {most}"].mean()
            row["paper's"] = published.RAISED_OF_MOST[data, measure][place] if most == tops[-1] else None
            rows.append(row)
    return DataFrame(rows)


def between_measures(inputs: DataFrame) -> DataFrame:
    """Tables 8 and 9."""
    return significance_tests(inputs, list(permutations(MEASURES, 2)))


def times(inputs: DataFrame) -> DataFrame:
    """Table 10."""
    seconds = guided(inputs).groupby(["data", "k"], sort=False).seconds.mean()
    return (1000 * seconds).reset_index(name="ms per input")


def by_step(inputs: DataFrame) -> DataFrame:
    means = inputs.groupby(["network", "step", "measure"])[["loss", "accuracy", "l1", "linf"]].mean().reset_index()
    by_steps = inputs.assign(k=inputs.step)  # so that each step is tested apart
    scores = z_scores(by_steps, against_random(MEASURES)).droplevel("against").rename_axis(index={"k": "step"})
    return means.merge((scores > SIGNIFICANT_Z).reset_index(name="beats random"), how="left")


def layer_shares(layers: DataFrame) -> DataFrame:
    """The repeats all have the same suspicious neurons."""
    return layers[layers.repeat == 0].drop(columns=["data", "repeat"])


def depths(inputs: DataFrame) -> DataFrame:
    return inputs.groupby(["network", "measure"], sort=False)[["depth", "loss"]].mean().reset_index()
