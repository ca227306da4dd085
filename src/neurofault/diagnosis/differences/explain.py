"""Says what differs in a blamed layer.

Each explanation is supposed of the reference, which must then give the candidate's values. It is a function of a `Site`
that returns an `Explanation`, or None where it does not hold. The first in `EXPLANATIONS` that holds is reported.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from neurofault.core.errors import InputError
from neurofault.diagnosis.differences import quantization
from neurofault.diagnosis.differences.activations import activation
from neurofault.diagnosis.differences.channels import bias_or_statistics, epsilon
from neurofault.diagnosis.differences.site import Change, Explanation, Site

ALIKE_COSINE = 0.98  # that a typical output's weights must exceed, for two weights to count as the same
USUAL_KERNEL = 3  # the window that is assumed of a layer without a weight
BORDER_ONLY = 1e-3  # With a smaller share of the difference inside the border, the inside agrees.
AXIS_ORDERS_TRIED = 5  # These are all the other orders of three axes.
COLOURS = 3
SAME_VALUES = 0.01  # With a smaller share of the difference left after sorting, the values are the same.

# The factor and the shift between the usual ranges of pixels: 0 to 1, 0 to 255, and -1 to 1.
USUAL_SCALES = ((255, 0), (1 / 255, 0), (2, -1), (0.5, 0.5), (1 / 127.5, -1), (127.5, 127.5))
ENOUGH_FOR_SCALE = 0.9999  # of the difference, that a scale must explain
LEAST_SHIFT = 1e-3  # as a share of the factor. A smaller shift is not mentioned.


def weight_order(site: Site) -> Explanation | None:
    weights = site.weights
    if weights is None or _alike(weights.reference, weights.candidate):
        return None
    weight = weights.reference
    kernel = tuple(range(2, weight.ndim))
    reordered = {
        "transposed": weight.transpose(0, 1),
        "transposed in height and width": weight.permute(0, 1, *kernel[::-1]),
        "mirrored, as in a true convolution": weight.flip(kernel),
        "in the reverse order of input channels": weight.flip(1),
        "reshaped from a layout with the outputs last, rather than transposed": weight.permute(*kernel, 1, 0),
    }
    for how, supposed in reordered.items():
        if _alike(supposed, weights.candidate):
            return Explanation("weight-order", f"In {site.candidate.name} its weight is {how}.")
    return None


def _alike(supposed: Tensor, actual: Tensor) -> bool:
    """Whether two weights agree up to a factor for each output, which a folded batch norm leaves."""
    supposed_rows = supposed.reshape(len(actual), -1)
    actual_rows = actual.flatten(1)
    if actual_rows.shape[1] <= 1:
        return False
    cosines = F.cosine_similarity(supposed_rows, actual_rows)
    return float(cosines.abs().median()) > ALIKE_COSINE


def padding(site: Site) -> Explanation | None:
    spatial_count = site.expected.ndim - 2  # The other two axes are the rows and the channels.
    if spatial_count < 1 or not site.sources or site.values[site.sources[0]].ndim <= spatial_count:
        return None
    kernel = site.weights.reference.shape[2:] if site.weights else ()
    border = max(kernel, default=USUAL_KERNEL) // 2
    without_border = [slice(border, -border)] * spatial_count

    last_axes = tuple(range(-spatial_count, 0))
    with_channels_first = _padding_along(site, last_axes, (..., *without_border), border)
    if with_channels_first:
        return with_channels_first
    first_axes = tuple(range(spatial_count))
    return _padding_along(site, first_axes, (..., *without_border, slice(None)), border)


def _padding_along(site: Site, axes: tuple[int, ...], inside: Any, border: int) -> Explanation | None:
    """`axes` are the spatial axes of one row, and `inside` is the index that cuts the border off them."""
    name = site.candidate.name
    difference = (site.expected - site.actual).square()
    if not difference[inside].numel():
        return None
    difference_inside = difference[inside].sum()
    if difference_inside < BORDER_ONLY * difference.sum():
        sentence = f"Only the border of its result differs, so {name} pads its input with other values."
        return Explanation("padding", sentence)
    for offset in range(1, border + 1):
        for shift, side in ((-offset, "after"), (offset, "before")):
            shifted = site.rerun(partial(torch.roll, shifts=[shift] * len(axes), dims=axes))
            left = (shifted - site.actual)[inside].square().sum()
            if left < (1 - site.enough) * difference_inside:
                sentence = f"Its window is off by {offset} in {name}, which pads more {side} the input."
                return Explanation("padding", sentence)
    return None


def input_layout(site: Site) -> Explanation | None:
    source = site.sources[0] if site.sources else site.end
    shape = tuple(site.values[source].shape[1:])
    for how, change in _layout_changes(shape):
        if site.is_explained_by(site.rerun(change)):
            sentence = f"In {site.candidate.name} it reads its input {how}, or its weight is ordered for that."
            return Explanation("layout", sentence)
    return None


def _layout_changes(shape: tuple[int, ...]) -> Iterator[tuple[str, Change]]:
    """The ways to misread an input of this shape, each in words and as a function."""
    for axis, length in enumerate(shape):
        if length == COLOURS:
            yield "with the colours in reverse order", partial(torch.flip, dims=[axis])
    orders = itertools.permutations(range(len(shape)))
    for order in itertools.islice(orders, 1, 1 + AXIS_ORDERS_TRIED):
        keeps_shape = tuple(shape[axis] for axis in order) == shape
        if keeps_shape:
            how = "with height and width exchanged"
        else:
            how = "in another layout, as when channels first and channels last are mixed up"
        yield how, partial(_stored_in_order, order=order)
        yield how, partial(_read_in_order, order=order)


def _stored_in_order(x: Tensor, order: tuple[int, ...]) -> Tensor:
    """The input with its axes put in another order, and then read as if they had not been."""
    return x.permute(order).reshape(x.shape)


def _read_in_order(x: Tensor, order: tuple[int, ...]) -> Tensor:
    """The input as it is read by a layer that takes its axes to be in another order."""
    supposed_shape = [x.shape[axis] for axis in order]
    inverse_order = [order.index(axis) for axis in range(x.ndim)]
    return x.reshape(supposed_shape).permute(inverse_order)


def input_scale(site: Site) -> Explanation | None:
    for factor, shift in (*USUAL_SCALES, _fitted_scale(site)):
        supposed = site.rerun(partial(_scaled, factor=factor, shift=shift))
        if site.explained(supposed) > ENOUGH_FOR_SCALE:
            how = f"multiplied by {factor:.3g}"
            if abs(shift) > LEAST_SHIFT * abs(factor):
                how += f" and shifted by {shift:.3g}"
            sentence = f"In {site.candidate.name} the input scale differs: it acts as if {how}."
            return Explanation("input-scale", sentence)
    return None


def _scaled(x: Tensor, factor: float, shift: float) -> Tensor:
    return x * factor + shift


def _fitted_scale(site: Site) -> tuple[float, float]:
    """The factor and the shift of the input that fit best, by least squares, if the layer f is affine.

    Then f(factor * x + shift) - f(0) = factor * (f(x) - f(0)) + shift * (f(1) - f(0)).
    """
    at_zero = site.rerun(torch.zeros_like)
    at_one = site.rerun(torch.ones_like)
    terms = torch.stack([site.expected - at_zero, at_one - at_zero], -1).flatten(0, -2)
    target = (site.actual - at_zero).flatten()
    active = (site.expected.flatten() != 0) & (site.actual.flatten() != 0)
    usable = active & target.isfinite() & terms.isfinite().all(1)
    fit = torch.linalg.lstsq(terms[usable].double(), target[usable, None].double(), driver="gelsd")
    factor, shift = fit.solution[:, 0].tolist()
    return factor, shift


def clipping(site: Site) -> Explanation | None:
    low = float(site.actual.min())
    high = float(site.actual.max())
    if not site.is_explained_by(site.expected.clamp(low, high)):
        return None
    unclipped = f"{float(site.expected.min()):.3g} to {float(site.expected.max()):.3g}"
    sentence = (
        f"{site.candidate.name} clips its result to {low:.3g} to {high:.3g}, where it would run from {unclipped}."
    )
    return Explanation("clipping", sentence)


def result_order(site: Site) -> Explanation | None:
    sorted_expected = site.expected.reshape(len(site.expected), -1).sort().values
    sorted_actual = site.actual.reshape(len(site.actual), -1).sort().values
    left = (sorted_expected - sorted_actual).norm()
    if left < SAME_VALUES * (site.expected - site.actual).norm():
        sentence = f"Both compute the same values, but {site.candidate.name} has them in another order."
        return Explanation("weight-order", sentence)
    return None


EXPLANATIONS: tuple[Callable[[Site], Explanation | None], ...] = (
    quantization.stored_result,
    quantization.stored_weight,
    weight_order,
    epsilon,
    activation,
    padding,
    input_layout,
    input_scale,
    clipping,
    result_order,
    bias_or_statistics,
)


def explain(site: Site) -> Explanation | None:
    for test in EXPLANATIONS:
        try:
            explanation = test(site)
        except InputError:  # the model refuses the changed values, as it does tokens in the place of segments
            continue
        if explanation is not None:
            return explanation
    return None
