"""DeepSensor's tables, with the paper's figures beside ours."""

from collections.abc import Sequence

from pandas import DataFrame

from neurofault.papers.experiments import published, searches
from neurofault.papers.experiments.specimens import Specimen


def papers_counts(column: str, models: Sequence[Specimen]) -> DataFrame:
    """One of the paper's counts for those of the models that it reports, in the form of `searches.counts`."""
    rows = []
    for model in models:
        for method, count in _papers_row(column, model.label).items():
            row = {"model": model.label, "network": model.name, "fault": model.fault, "method": method, column: count}
            rows.append(row)
    return DataFrame(rows)


def counts_beside_papers(columns: Sequence[str], per_seed: DataFrame) -> DataFrame:
    counts = searches.means(per_seed, ["model", "method"])
    table = counts[["model", "method", "seeds"]].copy()
    for column in columns:
        table[column] = counts[column].round().astype(int)
        table[f"paper's {column}"] = [_papers_row(column, row.model).get(row.method) for row in counts.itertuples()]
    return table.join(counts[["queries a seed", "seconds"]])


def _papers_row(column: str, model: str) -> dict[str, int]:
    """The count of each method, or nothing if the paper does not report the model."""
    if model not in published.COUNTS[column]:
        return {}
    return dict(zip(published.METHODS, published.COUNTS[column][model], strict=True))


def silhouettes(points: DataFrame) -> DataFrame:
    """One row for each model and method. Benign inputs have no silhouette, and are left out."""
    by_method = points.dropna().groupby(["model", "inputs"], sort=False)
    return by_method.silhouette.mean().reset_index()


def by_value(column: str, per_seed: DataFrame) -> DataFrame:
    """The counts for each value of one option."""
    counts = searches.means(per_seed, ["model", column])
    return counts[["model", column, "seeds", "broken", "categories", "queries a seed"]]


def mean_gains(gains: DataFrame) -> DataFrame:
    groups = gains.groupby(["model", "method", "metric"], sort=False)
    return groups[["before", "after", "gain", "accuracy before", "accuracy after"]].mean().reset_index()


def mean_overlaps(overlap: DataFrame) -> DataFrame:
    by_method = overlap.drop(columns=["data", "seed"]).groupby(["model", "method"], sort=False)
    return by_method.mean().reset_index()
