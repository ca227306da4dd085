"""Tests whether a quantized model gets inputs of another scale than it was calibrated for.

Every layer's range is then wrong, so no single layer would be blamed for it.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurofault.diagnosis.differences.versions import Version

HARMLESS_FACTOR = 4  # Inputs within this factor of the calibrated range are not tested.


@dataclass(frozen=True)
class WrongScale:
    share: float  # of the difference, that goes once the inputs fill the calibrated range
    evidence: str
    fix: str
    factor: float  # by which the inputs must grow


@dataclass(frozen=True)
class _Difference:
    squared: float  # the sum of the squared differences between the outputs
    answers: int  # the number of rows that are answered differently


def wrong_input_scale(reference: Version, candidate: Version, rows: np.ndarray) -> WrongScale | None:
    """The finding, if most of the difference goes once the inputs fill the range that the candidate stores them in."""
    grid = candidate.steps[0].grid
    if grid is None:
        return None
    x = torch.cat([candidate.input_of(row) for row in rows])
    low, high = grid.ends
    factor = max(high, -low) / max(float(x.abs().max()), 1e-30)
    if 1 / HARMLESS_FACTOR < factor < HARMLESS_FACTOR:
        return None

    before = _difference(reference, candidate, rows, factor=1)
    after = _difference(reference, candidate, rows, factor)
    if after.squared >= before.squared / 2:
        return None
    share = 1 - after.squared / before.squared
    evidence = (
        f"The input scale is wrong: {candidate.name} stores its input in steps of {grid.step:.3g}, from {low:.3g} to "
        f"{high:.3g}, but gets values from {float(x.min()):.3g} to {float(x.max()):.3g}."
    )
    fix = (
        f"Feed it inputs {factor:.3g} times as large, or calibrate it again on inputs like yours. With such inputs, "
        f"{share:.0%} of the difference goes. Of the {len(rows)} rows where the outputs differ most, {after.answers} "
        f"are then answered differently, instead of {before.answers}."
    )
    return WrongScale(share, evidence, fix, float(f"{factor:.3g}"))


def _difference(reference: Version, candidate: Version, rows: np.ndarray, factor: float) -> _Difference:
    expected = _features(reference, rows, factor)
    actual = _features(candidate, rows, factor)
    squared = (expected - actual).square().sum()
    answers = (expected.argmax(1) != actual.argmax(1)).sum()
    return _Difference(float(squared), int(answers))


def _features(version: Version, rows: np.ndarray, factor: float) -> Tensor:
    """The outputs for inputs that are multiplied by the factor."""
    features = []
    for row in rows:
        _, prediction = version.trace.run(version.input_of(row) * factor, skip=True)
        features.append(version.features(prediction))
    return torch.stack(features)
