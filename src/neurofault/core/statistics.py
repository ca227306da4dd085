"""Intervals and tests, from SciPy."""

import math
from collections.abc import Sequence

import numpy as np


def interval(hits: int, total: int) -> tuple[float, float]:
    """Wilson's 95% interval of a share."""
    from scipy.stats import binomtest

    if not total:
        return math.nan, math.nan
    low, high = binomtest(int(hits), int(total)).proportion_ci(method="wilson")
    return float(low), float(high)


def ratio(hits: float, total: float) -> float:
    return float(hits / total) if total else math.nan


def sign_test(fixed: float, broken: float) -> float:
    """The chance of so good a balance if a change were as likely to break an answer as to fix one (the sign test)."""
    from scipy.special import betainc

    return float(betainc(fixed, broken + 1, 0.5)) if fixed else 1.0


def mean_test(values: np.ndarray, rows_per_unit: float = 1.0) -> float:
    """The chance of so high a mean if the true one were 0 (Student's t test), where so many rows are worth one."""
    from scipy.special import stdtr

    count = len(values) / rows_per_unit
    if count < 2 or not values.any():
        return 1.0
    error = max(float(values.std(ddof=1)) / math.sqrt(count), 1e-300)
    return float(stdtr(count - 1, -values.mean() / error))


def design_effect(values: np.ndarray, groups: np.ndarray) -> float:
    """How many rows are worth one independent row, in the mean of values that vary together within groups (Kish)."""
    _, member, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) == len(values) or not np.ptp(values):
        return 1.0
    deviations = values - values.mean()
    group_sums = np.bincount(member, deviations)
    between = np.square(group_sums).sum() * len(sizes) / max(len(sizes) - 1, 1)
    return max(float(between / np.square(deviations).sum()), 1.0)


def mann_whitney(
    first: Sequence[float] | np.ndarray, second: Sequence[float] | np.ndarray, alternative: str = "two-sided"
) -> tuple[float, float]:
    """The p-value, and Vargha and Delaney's A: the chance that a draw of `first` is above one of `second`."""
    from scipy.stats import mannwhitneyu

    with np.errstate(invalid="ignore"):  # where all values are equal
        test = mannwhitneyu(first, second, alternative=alternative)
    p_value = 1.0 if math.isnan(test.pvalue) else float(test.pvalue)
    effect = float(test.statistic) / (len(first) * len(second))
    return p_value, effect


def share_test(hits: int, total: int, other_hits: int, other_total: int) -> float:
    """The chance that the first share would be so far above the other if both were alike (Fisher's exact test)."""
    from scipy.stats import hypergeom

    return float(hypergeom.sf(hits - 1, total + other_total, hits + other_hits, total))
