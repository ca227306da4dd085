"""What 8 bits do to a blamed layer, and which nodes to keep in floating point."""

from collections.abc import Iterator

import torch

from neurofault.differences.site import Site

FEW = 16  # levels, of 256


def _rounded(site: Site) -> bool:
    """Whether storing the host's result as the guest does makes most of the difference."""
    grid = site.steps[1][-1].grid
    return grid is not None and site.explained(grid.real(grid.whole(site.ours))) > 0.5


def causes(site: Site) -> Iterator[tuple[str, str]]:
    if (grid := site.steps[1][-1].grid) and _rounded(site):
        (low, high), sizes = grid.ends, site.ours[site.ours != 0].abs()
        usual, most = float(sizes.median()), float(sizes.max())
        stored = f"{{guest}} stores it in steps of {grid.step:.3g}, from {low:.3g} to {high:.3g}"
        reach = f"run from {float(site.ours.min()):.3g} to {float(site.ours.max()):.3g}"
        if site.explained(site.ours.clamp(low, high)) > 0.5:
            cause = "input-scale" if site.end == 0 and most > 8 * max(high, -low) else "clipping"
            yield (
                cause,
                f"Its range clips: {stored}, but the values {reach}. Calibrate on data like this, scaled as this is.",
            )
        if site.end == 0 and most < FEW * grid.step:
            yield "input-scale", (
                f"The input scale is wrong: {stored}, but your inputs {reach}, so nearly all detail is rounded away. "
                f"Feed it inputs of that range, as with --bounds {low:.3g} {high:.3g}, or calibrate it on inputs like yours."
            )  # fmt: skip
        if usual < FEW / 4 * grid.step:
            where = "in a few of its values" if most > max(high, -low) / 4 else "in the calibration data"
            yield (
                "outlier",
                f"An outlier {where} swallows the steps: {stored}, but half of the values are below {usual:.3g}.",
            )
        yield "rounding", f"Its result is rounded: {stored}."
    if site.guest.quantized and site.weights and site.weights[1].flatten(1).shape[1] > 1:
        theirs = site.weights[1].flatten(1)
        reach, levels = theirs.abs().amax(1), theirs.unique()
        if len(levels) <= 256 and (typical := float(reach.median() / reach.max()) * 127) < FEW:
            yield "outlier", (
                "An outlier in its weight swallows the steps: {guest} has one scale for all channels, which leaves a "
                f"typical channel {2 * round(typical) + 1} of 255 levels. Quantize it with a scale for each channel."
            )  # fmt: skip
        if (
            len(levels) <= 256 * len(theirs)
            and (theirs == 0).float().mean() > 0.3 + (site.weights[0] == 0).float().mean()
        ):
            share = float(torch.mean((theirs == 0).float()))
            yield (
                "outlier",
                f"An outlier in its weight swallows the steps: {{guest}} rounds {share:.0%} of the weight to 0.",
            )


def nodes_to_exclude(site: Site) -> tuple[str, ...]:
    """The layer's own nodes. If its result is stored too coarsely, also those that read it, or it would stay so."""
    steps, found, reached = site.guest.steps, [*site.steps[1], *site.steps[0]], {site.other[-1]}
    for number, step in enumerate(steps) if _rounded(site) else ():
        if reached & set(step.inputs):
            found.append(step)
            if step.weight is None and step.grid in (None, steps[site.other[-1]].grid):
                reached.add(number)
    return tuple(dict.fromkeys(step.node for step in found if step.node and step.operation != "quantize"))
