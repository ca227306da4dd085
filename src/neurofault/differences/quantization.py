"""What 8 bits do to a blamed layer, and which nodes to keep in floating point."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from neurofault.backends.trace import Step
from neurofault.differences.site import Site
from neurofault.differences.versions import Version

FEW = 16  # levels, of 256


def _rounded(site: Site) -> bool:
    """Whether storing the host's result as the guest does makes most of the difference."""
    grid = site.steps[1][-1].grid
    return grid is not None and site.explained(grid.real(grid.whole(site.ours))) > 0.5


def input_scale(host: Version, guest: Version, rows: np.ndarray) -> tuple[float, str] | None:
    """The share of the difference that goes once the inputs fill the range that the guest was calibrated for.

    With inputs of another scale every layer's range is wrong, so no single layer would be blamed for it.
    """
    if (grid := guest.steps[0].grid) is None:
        return None
    x, (low, high) = torch.cat([guest.row(row) for row in rows]), grid.ends
    factor = max(high, -low) / max(float(x.abs().max()), 1e-30)
    if 1 / 4 < factor < 4:
        return None

    def differences(scale: float) -> tuple[float, int]:
        runs = (
            [one.features(one.trace.run(one.row(row) * scale, skip=True)[1]) for row in rows] for one in (host, guest)
        )
        ours, theirs = map(torch.stack, runs)
        return float((ours - theirs).square().sum()), int((ours.argmax(1) != theirs.argmax(1)).sum())

    (before, wrong), (after, left) = differences(1), differences(factor)
    return None if after > before / 2 else (1 - after / before, (
        f"The input scale is wrong: {guest.name} stores its input in steps of {grid.step:.3g}, from {low:.3g} to "
        f"{high:.3g}, but gets values from {float(x.min()):.3g} to {float(x.max()):.3g}. With inputs "
        f"{factor:.3g} times as large, "
        f"{1 - after / before:.0%} of the difference in the outputs goes, and of the {len(rows)} rows where "
        f"those differ most, {left} are answered differently instead of {wrong}. Feed it that range, with --bounds or "
        "with --mean and --std, or calibrate it again on inputs like yours."
    ))  # fmt: skip


def stored_result(site: Site) -> Iterator[tuple[str, str]]:
    if not (grid := site.steps[1][-1].grid) or not _rounded(site):
        return
    (low, high), sizes = grid.ends, site.ours[site.ours != 0].abs()
    usual, least, most = float(sizes.median()), float(site.ours.min()), float(site.ours.max())
    stored = f"{{guest}} stores its result in steps of {grid.step:.3g}, from {low:.3g} to {high:.3g}"
    if _swallowed(site):
        where = "in a few of its values" if sizes.max() > max(high, -low) / 4 else "in the calibration data"
        yield (
            "outlier",
            f"An outlier {where} swallows the steps: {stored}, but half of the values are below {usual:.3g}.",
        )
    if site.explained(site.ours.clamp(low, high)) > 0.5:
        yield "clipping", f"Its range clips: {stored}, but the values run from {least:.3g} to {most:.3g}."
    yield "rounding", f"Rounding explains it: {stored}."


def stored_weight(site: Site) -> Iterator[tuple[str, str]]:
    if not site.guest.quantized or not site.weights or site.weights[0].shape != site.weights[1].shape:
        return
    ours, theirs = site.weights
    reach, opening = theirs.flatten(1).abs().amax(1), "An outlier in its weight swallows the steps: {guest}"
    if (
        len(theirs.unique()) <= 256
        and (typical := round(float((reach.median() / reach.max()).nan_to_num(1)) * 127)) < FEW
    ):
        yield "outlier", (
            f"{opening} has one scale for all channels, which leaves a typical channel {2 * typical + 1} of 255 "
            "levels. Quantize it with a scale for each channel."
        )  # fmt: skip
    own, left = (one.transpose(0, 1).flatten(1).ne(0).float().mean(1) for one in (ours, theirs))
    if lost := int((left < own / 4).sum()):
        yield (
            "rounding",
            f"{{guest}} rounds to 0 most of the weights that read {lost} of its {len(own)} input channels.",
        )


def _swallowed(site: Site) -> bool:
    """Whether a usual value of the result has only a few steps."""
    grid = site.steps[1][-1].grid
    return grid is not None and float(site.ours[site.ours != 0].abs().median()) < FEW / 4 * grid.step


def readers(site: Site) -> list[Step]:
    """If the result is stored too coarsely: the steps up to the next weights, for which it would else stay so."""
    steps, found, reached = site.guest.steps, [], {site.other[-1]}
    own, swallowed = steps[site.other[-1]].grid, _swallowed(site)
    for number, step in enumerate(steps) if own and (swallowed or _rounded(site)) else ():
        if reached & set(step.inputs):
            found.append(step)
            # An outlier also goes on through a sum with another branch.
            carried = not (step.grid and own) or len(step.inputs) == 1 or (swallowed and step.grid.step > own.step / 3)
            reached |= {number} if step.weight is None and carried else set()
    return found


def nodes_of(steps: Iterable[Step]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(step.node for step in steps if step.node and step.operation != "quantize"))
