"""Whether a classifier is as sure as it is right."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from neurofault.core.evaluation import CALIBRATION_ROWS, Evaluation

BINS = 15  # of equal width, as in Guo et al. (2017)
TEMPERATURES = 1.05 ** np.arange(-80, 81)


@dataclass(frozen=True)
class Calibration:
    ece: float  # the expected calibration error
    temperature: float  # the divisor of the logits that lowers it most
    tempered_ece: float  # with that temperature

    @classmethod
    def of(cls, evaluation: Evaluation, class_count: int) -> Calibration:
        confidence = evaluation.confidence
        passed = evaluation.passed
        step = max(len(passed) // CALIBRATION_ROWS, 1)
        sample = evaluation[np.arange(0, len(passed), step)]
        leads, counts = _leads(sample, class_count)
        errors = [_ece(1 / (np.exp(leads / temperature) @ counts), sample.passed) for temperature in TEMPERATURES]
        best = np.lexsort((abs(np.log(TEMPERATURES)), errors))[0]  # of equal ones, the nearest to 1
        return cls(_ece(confidence, passed), float(TEMPERATURES[best]), errors[best])


def reliability(evaluation: Evaluation) -> np.ndarray:
    """(bins that have rows, 3): their mean confidence, their accuracy, and their number of rows."""
    bins = _bins(evaluation.confidence)
    sizes = np.bincount(bins)
    sums = np.c_[np.bincount(bins, evaluation.confidence), np.bincount(bins, evaluation.passed)]
    return np.c_[sums / sizes[:, None].clip(1), sizes][sizes > 0]


def _bins(confidence: np.ndarray) -> np.ndarray:
    return np.minimum(confidence * BINS, BINS - 1).astype(int)


def _leads(evaluation: Evaluation, class_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's logits less its highest, and the number of classes that each column stands for.

    An evaluation keeps only the highest logits. The other classes are taken to share what probability is left.
    """
    scores = evaluation.scores.astype(float).clip(-1e30)
    leads = scores - scores[:, :1]
    kept = leads.shape[1]
    others = class_count - kept
    if not others:
        return leads, np.ones(kept)
    left = 1 / evaluation.confidence.clip(1e-30) - np.exp(leads).sum(1)
    lead_of_others = np.minimum(np.log(left.clip(1e-300) / others), leads[:, -1])
    return np.c_[leads, lead_of_others], np.r_[np.ones(kept), others]


def _ece(confidence: np.ndarray, passed: np.ndarray) -> float:
    return float(abs(np.bincount(_bins(confidence), confidence - passed)).sum() / len(passed))
