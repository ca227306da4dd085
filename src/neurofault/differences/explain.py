"""Says what differs in a blamed layer. Each explanation is supposed of the host, and must then give the guest's values.

An explanation yields a word for the cause, and a sentence in which {guest} and {host} stand for the two models.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from neurofault.differences import quantization
from neurofault.differences.site import Site

Found = Iterator[tuple[str, str]]
CURVES: dict[str, Callable[[Tensor], Tensor]] = {
    "no activation": torch.clone, "ReLU": F.relu, "ReLU6": F.relu6, "ELU": F.elu, "SELU": F.selu, "GELU": F.gelu,
    "GELU's tanh form": partial(F.gelu, approximate="tanh"), "quick GELU": lambda x: x * (1.702 * x).sigmoid(),
    "SiLU": F.silu, "hard swish": F.hardswish, "tanh": torch.tanh, "a sigmoid": torch.sigmoid,
    "a hard sigmoid": F.hardsigmoid, "a hard sigmoid of slope 0.2": lambda x: (0.2 * x + 0.5).clamp(0, 1),
    "softplus": F.softplus, "Mish": F.mish,
}  # fmt: skip
SCALES = ((255, 0), (1 / 255, 0), (2, -1), (0.5, 0.5), (1 / 127.5, -1), (127.5, 127.5))  # factor and shift


def _alike(ours: Tensor, theirs: Tensor) -> bool:
    """Whether two weights agree up to a factor for each output, which a folded batch norm leaves."""
    rows = ours.reshape(len(theirs), -1), theirs.flatten(1)
    return rows[1].shape[1] > 1 and float(F.cosine_similarity(*rows).abs().median()) > 0.98


def weight_order(site: Site) -> Found:
    if site.weights is None or _alike(*site.weights):
        return
    ours, theirs = site.weights
    kernel = tuple(range(2, ours.ndim))
    orders = {
        "transposed": ours.transpose(0, 1),
        "transposed in height and width": ours.permute(0, 1, *kernel[::-1]),
        "mirrored, as in a true convolution": ours.flip(kernel),
        "in the reverse order of input channels": ours.flip(1),
        "reshaped from a layout with the outputs last, rather than transposed": ours.permute(*kernel, 1, 0),
    }
    how = next((words for words, weight in orders.items() if _alike(weight, theirs)), None)
    if how:
        yield "weight-order", f"In {{guest}} its weight is {how}."


def activation(site: Site) -> Found:
    """Some value inside the layer gives the host's result under one curve, and the guest's under another."""
    for before in (one for step, one in site.values.items() if step != site.end and one.shape == site.ours.shape):
        below, curves = before.clamp(max=0), dict(CURVES)
        for result in (site.ours, site.theirs):
            slope = float((result * below).sum() / below.square().sum().clamp_min(1e-30))
            if 1e-3 < slope < 0.9:
                curves[f"a leaky ReLU of slope {slope:.2g}"] = partial(F.leaky_relu, negative_slope=slope)
        ours = min(curves, key=lambda name: float((curves[name](before) - site.ours).norm()))
        theirs = max(curves, key=lambda name: site.explained(curves[name](before)))
        if (
            torch.allclose(curves[ours](before), site.ours, 1e-3, 1e-4)
            and site.explained(curves[theirs](before)) > site.enough
        ):
            yield "activation", f"{{guest}} applies {theirs} there, where {{host}} applies {ours}."
    for name, curve in CURVES.items():
        if site.explained(curve(site.ours)) > site.enough:
            yield "activation", f"{{guest}} applies {name} there, which {{host}} does not."


def _lines(site: Site) -> Iterator[tuple[Tensor, Tensor]]:
    """The slope and offset of each channel, if a line for each turns the host's result into the guest's."""
    # Weights in 8 bits can scale a channel too.
    for axis in (1, -1) if site.ours.ndim > 1 and not site.guest.quantized else ():
        ours, theirs = (one.movedim(axis, 0).flatten(1).double() for one in (site.ours, site.theirs))
        if ours.shape[1] < 8:  # a line through so few points shows nothing
            continue
        live = ((ours != 0) & (theirs != 0)).double()  # a ReLU hides the rest
        x, y = ((one * live).sum(1, keepdim=True) / live.sum(1, keepdim=True) for one in (ours, theirs))
        slope = ((ours - x) * (theirs - y) * live).sum(1) / ((ours - x).square() * live).sum(1)
        left, whole = (
            (one * live).nan_to_num(0).square().sum()
            for one in (slope[:, None] * (ours - x) + y - theirs, ours - theirs)
        )
        if left < (1 - site.enough) * whole:
            yield slope, y[:, 0] - slope * x[:, 0]


def epsilon(site: Site) -> Found:
    ours, theirs = ([step for step in some if step.epsilon is not None] for some in site.steps)
    if not ours or (own := ours[0].epsilon) is None:
        return
    found = theirs[0].epsilon if theirs else None
    for slope, _ in () if theirs else _lines(site):
        if (variance := ours[0].variance) is not None and len(slope) == len(variance):  # it is folded in the guest
            fitted = float(((variance + own) / slope.square() - variance).nanmedian())
            miss = (((variance + own) / (variance + fitted)).sqrt() - slope).abs().nanmean()
            found = fitted if miss < 0.1 * (slope - 1).abs().nanmean() else found
    if found is not None and abs(found - own) > 0.1 * own:
        yield "epsilon", f"The epsilon of {ours[0].name} is {own:.2g} in {{host}}, and {found:.2g} in {{guest}}."


def padding(site: Site) -> Found:
    if (count := site.ours.ndim - 2) < 1 or not site.sources or site.values[site.sources[0]].ndim <= count:
        return
    wrong, reach = (
        (site.ours - site.theirs).square(),
        max(site.weights[0].shape[2:] if site.weights else (), default=3) // 2,
    )
    for axes in (tuple(range(-count, 0)), tuple(range(count))):  # with the channels first, and last
        inner: Any = (..., *[slice(reach, -reach)] * count, *[slice(None)] * (axes[0] == 0))
        if not wrong[inner].numel():
            continue
        if (inside := wrong[inner].sum()) < 1e-3 * wrong.sum():
            yield "padding", "Only the border of its result differs, so {guest} pads its input with other values."
        for by in (n * sign for n in range(1, reach + 1) for sign in (-1, 1)):
            moved = site.rerun(partial(torch.roll, shifts=[by] * len(axes), dims=axes))
            if (moved - site.theirs)[inner].square().sum() < (1 - site.enough) * inside:
                side = "after" if by < 0 else "before"
                yield "padding", f"Its window is off by {abs(by)} in {{guest}}, which pads more {side} the input."


def input_layout(site: Site) -> Found:
    shape = site.values[site.sources[0] if site.sources else site.end].shape[1:]
    changes: list[tuple[str, Callable[[Tensor], Tensor]]] = [
        ("with the colours in reverse order", partial(torch.flip, dims=[axis]))
        for axis, length in enumerate(shape)
        if length == 3
    ]
    for order in list(itertools.permutations(range(len(shape))))[1:6]:
        turned, back = [shape[axis] for axis in order], [order.index(axis) for axis in range(len(shape))]
        how = "with height and width exchanged" if turned == list(shape) and len(set(shape)) < len(shape) else ""
        how = how or "in another layout, as when channels first and channels last are mixed up"
        changes.append((how, partial(lambda order, x: x.permute(order).reshape(shape), order)))
        changes.append((how, partial(lambda turned, back, x: x.reshape(turned).permute(back), turned, back)))
    for how, change in changes:
        if site.explained(site.rerun(change)) > site.enough:
            yield "layout", f"In {{guest}} it reads its input {how}, or its weight is ordered for that."


def input_scale(site: Site) -> Found:
    zero, one = site.rerun(torch.zeros_like), site.rerun(torch.ones_like)
    columns, wanted = torch.stack([site.ours - zero, one - zero], -1).flatten(0, -2), (site.theirs - zero).flatten()
    live = (site.ours.flatten() != 0) & (site.theirs.flatten() != 0) & wanted.isfinite() & columns.isfinite().all(1)
    fitted = torch.linalg.lstsq(columns[live].double(), wanted[live, None].double(), driver="gelsd").solution
    for factor, shift in (*SCALES, fitted[:, 0].tolist()):
        change = partial(lambda factor, shift, x: x * factor + shift, factor, shift)
        if site.explained(site.rerun(change)) > 0.9999:
            plus = f" and shifted by {shift:.3g}" * (abs(shift) > 1e-3 * abs(factor))
            yield (
                "input-scale",
                f"In {{guest}} the input scale differs: it acts as if multiplied by {factor:.3g}{plus}.",
            )


def values(site: Site) -> Found:
    """What the two results show of each other."""
    low, high = float(site.theirs.min()), float(site.theirs.max())
    if site.explained(site.ours.clamp(low, high)) > site.enough:
        reach = f"{float(site.ours.min()):.3g} to {float(site.ours.max()):.3g}"
        yield "clipping", f"{{guest}} clips its result to {low:.3g} to {high:.3g}, where it would run from {reach}."
    ours, theirs = (one.reshape(len(one), -1).sort().values for one in (site.ours, site.theirs))
    if (ours - theirs).norm() < 0.01 * (site.ours - site.theirs).norm():
        yield "weight-order", "Both compute the same values, but {guest} has them in another order."
    for slope, _ in _lines(site):
        if (slope - 1).abs().nanmean() < 1e-3:
            yield "bias", "Each channel is shifted by a constant in {guest}, so its bias differs or is missing."
        yield (
            "statistics",
            "Each channel is scaled and shifted in {guest}, so a batch norm's statistics or a scale differ.",
        )


def explanation(site: Site) -> tuple[str, str] | None:
    tests = (
        quantization.stored_result,
        quantization.stored_weight,
        weight_order,
        epsilon,
        activation,
        padding,
        input_layout,
        input_scale,
        values,
    )
    return next((found for test in tests for found in test(site)), None)
