"""Estimates of the share of wrong labels. A model's own mistakes die out as it gets surer, and wrong labels do not."""

from dataclasses import dataclass

import numpy as np

SHARES = np.linspace(0, 0.84, 140) ** 2
BINS = 24


@dataclass(frozen=True)
class Estimate:
    """The likeliest share, and its 95% interval by the profile likelihood."""

    share: float
    low: float
    high: float

    @classmethod
    def of(cls, fits: list[float] | np.ndarray) -> "Estimate":
        """From the greatest log likelihood at each of the SHARES."""
        likely = np.flatnonzero(np.array(fits) >= max(fits) - 1.92)  # half of chi-square's 95th percentile
        places = [np.argmax(fits), likely[0] - 0.5, likely[-1] + 0.5]
        return cls(*np.interp(places, np.arange(len(SHARES)), SHARES).tolist())


def floor(sure: np.ndarray, contradicted: np.ndarray) -> Estimate:
    """The share of contradicted labels is fitted, against sureness, as a falling logistic curve on a floor."""
    bins = np.array_split(np.argsort(sure, kind="stable"), min(BINS, len(sure)))
    rows, hits = np.array([[len(one), contradicted[one].sum()] for one in bins]).T
    place = np.array([np.median(sure[one]) for one in bins])
    place = (place - place[0]) / (place[-1] - place[0] or 1)
    start = np.r_[np.linspace(-6, 2, 33), np.geomspace(2.2, 40, 32)][:, None, None]
    fall = np.r_[0, np.geomspace(0.5, 80, 48)][:, None]
    own = 1 / (1 + np.exp(fall * place - start).reshape(-1, len(bins)))
    if np.quantile(sure, 0.02) > np.median(sure) / 2:  # no row lies near a boundary, so the model hesitates over none
        own = own[:1] * 0 + 1e-9
    misses = np.log(1 - own + 1e-12) @ (rows - hits)
    fits = [(np.log(share + (1 - share) * own) @ hits + misses).max() for share in SHARES]
    return Estimate.of(fits + np.log1p(-SHARES) * (rows - hits).sum())


def scattered(scores: np.ndarray, own: np.ndarray) -> Estimate:
    """Each label is taken as drawn from the model's softmax at some temperature, or else from the other classes alike.

    That shows noise even where the model is seldom sure, but only noise that falls on classes which it never confuses.
    `scores` are those of all classes, the best first, and `own` those of the labels.
    """
    some = np.random.default_rng(0).permutation(len(own))[:10_000]
    behind, gap = (scores - scores[:, :1])[some].astype(float), (scores[:, 0] - own)[some].astype(float)
    temperatures = (np.median(-behind[:, 1]) or 1) * np.geomspace(0.02, 5, 48)
    chance = np.stack([np.exp(-gap / one) / np.exp(behind / one).sum(1) for one in temperatures]).astype(np.float32)
    other = (1 - chance) / (scores.shape[1] - 1) - chance
    return Estimate.of([np.log(chance + np.float32(share) * other + 1e-30).sum(1).max() for share in SHARES])
