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


def sign_test(fixed: int, broken: int) -> float:
    """The chance of so good a balance if a change were as likely to break an answer as to fix one (the sign test)."""
    from scipy.special import bdtr

    return float(bdtr(int(broken), int(fixed + broken), 0.5))


def mann_whitney(
    first: Sequence[float] | np.ndarray, second: Sequence[float] | np.ndarray, alternative: str = "two-sided"
) -> tuple[float, float]:
    """The p-value, and Vargha and Delaney's A: the chance that a draw of `first` is above one of `second`."""
    from scipy.stats import mannwhitneyu

    test = mannwhitneyu(first, second, alternative=alternative)
    return 1.0 if math.isnan(test.pvalue) else float(test.pvalue), float(test.statistic) / (len(first) * len(second))


def share_test(hits: int, total: int, other_hits: int, other_total: int) -> float:
    """The chance that the first share would be so far above the other if both were alike (Fisher's exact test)."""
    from scipy.stats import hypergeom

    return float(hypergeom.sf(hits - 1, total + other_total, hits + other_hits, total))
