"""Measures each layer's share of the difference by experiment.

In a *splice*, the candidate computes up to a layer, the reference does the rest, and the output is measured. Moving the
splice past one layer changes the output by what this layer's own difference adds. Its *share* is the part of the whole
difference between the two outputs that this change makes up. The shares add up to 1.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from neurofault.core.progress import track
from neurofault.diagnosis.differences.matcher import Matcher, Matches


@dataclass(frozen=True)
class LayerShare:
    """`error` is the layer's own, from equal inputs, and `drift` that of two plain runs. Both are shares of the values.

    `name` is the layer's name in the reference and `other_name` that in the candidate, unless they were `swapped`.
    """

    name: str
    other_name: str
    share: float
    error: float
    drift: float
    cause: str = ""
    evidence: str = ""
    nodes: tuple[str, ...] = ()  # of an ONNX file, that must stay in floating point to cure it
    fix: str = ""  # what to do, and what a trial of it gave
    input_factor: float | None = None  # if the fix is to multiply the inputs

    def swapped(self) -> "LayerShare":
        return replace(self, name=self.other_name, other_name=self.name)


@dataclass(frozen=True)
class MeasuredLayer:
    layer: LayerShare
    worst_end: int | None  # the layer's match that adds most to the difference. None stands for the output.
    ends: tuple[int | None, ...]  # all of its matches


@dataclass(frozen=True)
class _SplicedRow:
    outputs: Tensor  # of the reference, of each splice, and of the candidate
    errors: list[float]  # of each match
    drifts: list[float]


@dataclass(frozen=True)
class _MatchShare:
    share: float
    error: float
    drift: float


def measure_layers(matcher: Matcher, matches: Matches, cuts: list[int], rows: np.ndarray) -> list[MeasuredLayer]:
    """All layers in the reference's order, with a splice at each match in `cuts`.

    A layer can have several matches, since it takes in its norm and its activation.
    """
    by_end = _measure_matches(matcher, matches, cuts, rows)
    ends_by_layer = defaultdict(list)
    for end in by_end:
        segment = matcher.segments(matches, end).reference
        ends_by_layer[matcher.reference.layer_name(segment)].append(end)

    measured = []
    for name, ends in ends_by_layer.items():
        first_segment = matcher.segments(matches, ends[0]).candidate
        layer = LayerShare(
            name=name,
            other_name=matcher.candidate.layer_name(first_segment),
            share=sum(by_end[end].share for end in ends),
            error=max(by_end[end].error for end in ends),
            drift=by_end[ends[-1]].drift,
        )
        worst_end = max(ends, key=lambda end: by_end[end].share)
        measured.append(MeasuredLayer(layer, worst_end, tuple(ends)))
    return measured


def _measure_matches(
    matcher: Matcher, matches: Matches, cuts: list[int], rows: np.ndarray
) -> dict[int | None, _MatchShare]:
    """By the reference's step, and under None for the steps after the last match."""
    spliced = [_splice_row(matcher, matches, cuts, row) for row in track(rows, "layers")]
    outputs = torch.stack([row.outputs for row in spliced]).double()
    errors, drifts = np.mean([[row.errors, row.drifts] for row in spliced], axis=0).tolist()
    shares = dict(zip([*cuts, None], _shares(outputs), strict=True))

    by_end: dict[int | None, _MatchShare] = {}
    for step, error, drift in zip(matches, errors, drifts, strict=True):
        by_end[step] = _MatchShare(shares.get(step, 0.0), error, drift)
    output_error = _relative_error(outputs[:, -2], outputs[:, -1])
    output_drift = _relative_error(outputs[:, 0], outputs[:, -1])
    by_end[None] = _MatchShare(shares[None], output_error, output_drift)
    return by_end


def _shares(outputs: Tensor) -> list[float]:
    """Projects each change between two outputs onto the whole difference. `outputs` is (rows, outputs, features)."""
    whole = outputs[:, -1] - outputs[:, 0]
    changes = outputs.diff(dim=1)
    shares = (changes * whole[:, None]).sum((0, 2)) / whole.square().sum()
    return shares.nan_to_num(0).tolist()


def _splice_row(matcher: Matcher, matches: Matches, cuts: list[int], row: int) -> _SplicedRow:
    reference = matcher.reference
    candidate = matcher.candidate
    x = reference.input_of(row)
    candidate_values, candidate_prediction = candidate.trace.run(candidate.input_of(row))
    replacements = matcher.replacements(matches, candidate_values)

    plain_values, plain_prediction = reference.trace.run(x)
    drifts = [_relative_error(plain_values[step], replacements[step]) for step in matches]
    own_values, _ = reference.trace.run(x, replacements)
    errors = [_relative_error(own_values[step], replacements[step]) for step in matches]

    outputs = [reference.features(plain_prediction)]
    for cut in cuts:
        steps_before = [step for step in range(cut + 1) if own_values[step].numel()]
        known = {step: replacements.get(step, own_values[step]) for step in steps_before}
        _, prediction = reference.trace.run(x, known, skip=True)
        outputs.append(reference.features(prediction))
    outputs.append(candidate.features(candidate_prediction))
    return _SplicedRow(torch.stack(outputs), errors, drifts)


def _relative_error(expected: Tensor, actual: Tensor) -> float:
    size = torch.maximum(expected.norm(), actual.norm()).clamp_min(1e-30)
    error = (expected - actual).norm() / size
    return float(error.nan_to_num(1))
