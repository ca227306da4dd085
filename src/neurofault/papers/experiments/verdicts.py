"""Decides a claim by a confidence interval.

The seeds or repeats are dealt into independent parts, and each part gives its own margin for each case of the claim.
Student's t over the parts then gives each case an interval.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import norm
from scipy.stats import t as student

from neurofault.papers.experiments.experiment import Evidence, Judge
from neurofault.papers.experiments.reproduction import FAILS, HOLDS, UNDECIDED

ERROR_RATE = 0.05
LEAST_PARTS = 3
MOST_PARTS = 20
LEAST_GROWTH = 2  # A run that is hardly larger is not worth naming.
# These are for margins that count seeds, per 100 of them.
NEGLIGIBLE_LEAD = 1.0  # A claim to lead fails if the lead is surely less, since no run could show an exact tie.
RULE_OF_THREE = 3  # What never happened to n seeds may still happen to 3 in n.


@dataclass(frozen=True)
class Decision:
    ours: str
    margin: str  # of the case that decides, with its interval
    verdict: str
    needs: str = ""  # for an undecided claim, the run that would decide it


def models_of(measured: pd.DataFrame) -> pd.Series:
    return measured.filter(["model", "network"]).iloc[:, 0]


def decide(judge: Judge, measured: pd.DataFrame, draw: str) -> Decision:
    """`draw` is the column that numbers each model's seeds or repeats, from 0."""
    evidence = judge(measured)
    draws = int(measured[draw].groupby(models_of(measured)).nunique().min())
    parts = measured.groupby(measured[draw] % min(draws, MOST_PARTS))
    margins = pd.concat([judge(part).margins for _, part in parts], axis=1).astype(float)
    if margins.empty or margins.count(axis=1).min() < LEAST_PARTS:
        return Decision(evidence.ours, "", UNDECIDED, f"more {draw}s")

    centre = margins.mean(axis=1)
    width = _half_widths(margins, evidence, ERROR_RATE)
    if (centre > width).all():
        return Decision(evidence.ours, _in_words(centre, width, centre - width, evidence), HOLDS)

    # Any one case can refute the claim, so the cases share the error rate (Bonferroni).
    strict_width = _half_widths(margins, evidence, ERROR_RATE / len(margins))
    negligible = NEGLIGIBLE_LEAD if evidence.seeds else 0
    is_refuted = (centre + strict_width <= negligible) & (centre <= width)
    if is_refuted.any():
        highest = (centre + strict_width)[is_refuted]
        return Decision(evidence.ours, _in_words(centre, width, highest, evidence), FAILS)

    to_hold = _growth(margins, evidence, centre, ERROR_RATE).max()
    to_fail = _growth(margins, evidence, negligible - centre, ERROR_RATE / len(margins)).min()
    needs = _size_in_words(draws * max(min(to_hold, to_fail), LEAST_GROWTH), draw)
    return Decision(evidence.ours, _in_words(centre, width, centre, evidence), UNDECIDED, needs)


def _half_widths(margins: pd.DataFrame, evidence: Evidence, error_rate: float) -> pd.Series:
    widths = student.isf(error_rate / 2, margins.count(axis=1) - 1) * margins.sem(axis=1)
    return widths.clip(lower=_least_width(evidence))


def _least_width(evidence: Evidence) -> float:
    return 100 * RULE_OF_THREE / evidence.seeds if evidence.seeds else 0


def _growth(margins: pd.DataFrame, evidence: Evidence, gaps: pd.Series, error_rate: float) -> pd.Series:
    """For each case, how many times larger a run would have an interval that is narrower than its gap."""
    for_spread = (norm.isf(error_rate / 2) * margins.sem(axis=1) / gaps) ** 2
    for_rare_events = _least_width(evidence) / gaps
    return for_spread.clip(lower=for_rare_events).where(gaps > 0, np.inf)


def _in_words(centre: pd.Series, width: pd.Series, order: pd.Series, evidence: Evidence) -> str:
    """The interval of the case that is least in `order`."""
    case = order.idxmin()
    low = centre[case] - width[case]
    high = centre[case] + width[case]
    words = f"{_signed(centre[case])} ({_signed(low)} to {_signed(high)}) {evidence.unit}".strip()
    name = ", ".join(map(str, case)) if isinstance(case, tuple) else case
    return f"{words}, for {name}" if name else words


def _signed(value: float) -> str:
    return f"{value:+,.0f}" if abs(value) >= 10 else f"{value:+.2g}"


def _size_in_words(size: float, draw: str) -> str:
    if not math.isfinite(size):
        return f"far more {draw}s"
    step = 10 ** max(math.floor(math.log10(size)) - 1, 0)
    return f"about {math.ceil(size / step) * step:,} {draw}s"
