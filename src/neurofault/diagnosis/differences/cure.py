"""Tries the cure of a blamed layer: the candidate is run with that layer's results taken from the reference."""

import numpy as np
import torch
from torch import Tensor

from neurofault.diagnosis.differences.matcher import Matcher, Matches
from neurofault.diagnosis.differences.splicing import MeasuredLayer

# By cause: what to change in the export.
FIXES = {
    "input-scale": "Scale the inputs only once, either inside the export or outside it.",
    "layout": "Correct the transpose or the flattening in front of this layer.",
    "weight-order": "Undo that change to this layer's weight, in the file or in the code that converts it.",
    "padding": "Pad this layer's input explicitly, as the original does.",
    "epsilon": "Give this layer's normalization the original's epsilon.",
    "activation": "Give this layer the original's activation function.",
    "bias": "Copy this layer's bias again.",
    "statistics": "Copy the mean and the variance of this layer's batch norm again.",
    "clipping": "Calibrate on data like yours, or leave this layer in floating point.",
    "outlier": "Give each channel of this layer its own scale, or leave it in floating point.",
    "rounding": "Leave this layer in floating point.",
    "": "Compare this layer's weights and settings in the two files, and export it again.",
}


def tried(matcher: Matcher, matches: Matches, suspect: MeasuredLayer, rows: np.ndarray) -> str:
    """A sentence on what the cure did to the difference between the outputs.

    A result that the candidate stores as whole numbers is rounded again, which can undo the cure. The rest of the model
    is then computed by the reference too.
    """
    outputs = torch.stack([_outputs(matcher, matches, suspect, row) for row in rows]).double()
    before, alone, with_the_rest = (outputs[:, 1:] - outputs[:, :1]).square().sum((0, 2)).tolist()
    gain = 1 - alone / before
    what = "this layer alone"
    if not gain >= suspect.layer.share / 2 and with_the_rest < alone:
        gain = 1 - with_the_rest / before
        what = "this layer and those after it"
    # It is rounded down, so that 100% hides no second fault.
    effect = f"{np.floor(100 * gain + 1e-4):.0f}% of the difference goes" if gain > 0 else "the difference stays"
    return f"With {what} computed as in {matcher.reference.name}, {effect}."


def _outputs(matcher: Matcher, matches: Matches, suspect: MeasuredLayer, row: int) -> Tensor:
    """Those of the reference, of the candidate, with the layer cured, and with all layers from it on cured."""
    reference = matcher.reference
    candidate = matcher.candidate
    x = reference.input_of(row)
    _, expected = reference.trace.run(x, skip=True)
    candidate_values, actual = candidate.trace.run(candidate.input_of(row))

    ends = [end for end in suspect.ends if end is not None]
    first = min(ends, default=len(reference.steps))
    earlier = {step: partner for step, partner in matches.items() if step < first}
    values, spliced = reference.trace.run(x, matcher.replacements(earlier, candidate_values))
    cured = reference.features(spliced)
    if None not in suspect.ends:
        put = {matches[end].step: matches[end].in_place_of(values[end], candidate_values) for end in ends}
        cured = candidate.features(candidate.trace.run(candidate.input_of(row), put)[1])
    return torch.stack([reference.features(expected), candidate.features(actual), cured, reference.features(spliced)])
