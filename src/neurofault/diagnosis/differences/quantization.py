"""What 8 bits do to a blamed layer, and which nodes to keep in floating point."""

from collections.abc import Iterable

from torch import Tensor

from neurofault.diagnosis.differences.site import Explanation, Site, WeightPair
from neurofault.runtime.trace import Grid, TraceStep

LEVELS = 256
LEVELS_EACH_SIDE = 127  # of zero, in a weight
FEW_WEIGHT_LEVELS = 16  # on each side of zero
FEW_RESULT_STEPS = 4  # A usual value with fewer steps has lost them to an outlier.
MOST_OF_DIFFERENCE = 0.5


def stored_result(site: Site) -> Explanation | None:
    grid = site.candidate_steps[-1].grid
    if grid is None or not _storing_explains(site, grid):
        return None
    low, high = grid.ends
    stored = f"{site.candidate.name} stores its result in steps of {grid.step:.3g}, from {low:.3g} to {high:.3g}"

    if _has_few_steps(site, grid):
        sizes = _sizes(site)
        outlier_is_here = sizes.max() > max(high, -low) / 4
        where = "in a few of its values" if outlier_is_here else "in the calibration data"
        usual = float(sizes.median())
        sentence = (
            f"An outlier {where} makes the quantization too coarse: {stored}, but half of the values are below "
            f"{usual:.3g}."
        )
        return Explanation("outlier", sentence)

    if site.explained(site.expected.clamp(low, high)) > MOST_OF_DIFFERENCE:
        least = float(site.expected.min())
        most = float(site.expected.max())
        sentence = f"Its quantization range is too narrow: {stored}, but the values run from {least:.3g} to {most:.3g}."
        return Explanation("clipping", sentence + _shared_scale(site, grid))
    return Explanation("rounding", f"Rounding explains it: {stored}.")


def _shared_scale(site: Site, grid: Grid) -> str:
    """A concatenation has one scale for all its inputs, as for a detector's boxes and scores."""
    steps = site.candidate.steps
    reached = {site.segments.candidate[-1]}
    for number, step in enumerate(steps):
        if reached.isdisjoint(step.inputs) or step.grid != grid or step.weight is not None:
            continue
        if "concat" in step.operation and len(step.inputs) > 1:
            return (
                f" It shares that scale with the other inputs of the concatenation {step.name}. Export those as "
                "outputs of their own, or keep the concatenation in floating point."
            )
        reached.add(number)
    return ""


def _storing_explains(site: Site, grid: Grid) -> bool:
    """Whether storing the reference's result as the candidate does makes most of the difference."""
    stored = grid.real(grid.whole(site.expected))
    return site.explained(stored) > MOST_OF_DIFFERENCE


def _has_few_steps(site: Site, grid: Grid) -> bool:
    """Whether a usual value of the result has only a few steps."""
    return float(_sizes(site).median()) < FEW_RESULT_STEPS * grid.step


def _sizes(site: Site) -> Tensor:
    """The absolute values in the reference's result that are not 0."""
    return site.expected[site.expected != 0].abs()


def stored_weight(site: Site) -> Explanation | None:
    weights = site.weights
    if not site.candidate.quantized or weights is None or weights.reference.shape != weights.candidate.shape:
        return None
    name = site.candidate.name
    return _outlier_in_weight(weights.candidate, name) or _lost_input_channels(weights, name)


def _outlier_in_weight(weight: Tensor, name: str) -> Explanation | None:
    largest = weight.flatten(1).abs().amax(1)  # of each output channel
    has_one_scale = len(weight.unique()) <= LEVELS
    if not has_one_scale:
        return None
    typical_share = float((largest.median() / largest.max()).nan_to_num(1))
    typical_levels = round(typical_share * LEVELS_EACH_SIDE)
    if typical_levels >= FEW_WEIGHT_LEVELS:
        return None
    sentence = (
        f"An outlier in its weight makes the quantization too coarse: {name} has one scale for all channels, which "
        f"leaves a typical "
        f"channel {2 * typical_levels + 1} of 255 levels. Quantize it with a scale for each channel."
    )
    return Explanation("outlier", sentence)


def _lost_input_channels(weights: WeightPair, name: str) -> Explanation | None:
    before = _nonzero_shares(weights.reference)
    after = _nonzero_shares(weights.candidate)
    lost = int((after < before / 4).sum())
    if not lost:
        return None
    sentence = f"{name} rounds to 0 most of the weights that read {lost} of its {len(before)} input channels."
    return Explanation("rounding", sentence)


def _nonzero_shares(weight: Tensor) -> Tensor:
    """For each input channel, the share of its weights that are not 0."""
    return weight.transpose(0, 1).flatten(1).ne(0).float().mean(1)


def readers(site: Site) -> list[TraceStep]:
    """The steps from a result that is stored too coarsely up to the next weights.

    The result would stay as coarse for their sake, if they were not kept in floating point too.
    """
    grid = site.candidate_steps[-1].grid
    if grid is None:
        return []
    has_outlier = _has_few_steps(site, grid)
    if not has_outlier and not _storing_explains(site, grid):
        return []
    found = []
    coarse = {site.segments.candidate[-1]}
    for number, step in enumerate(site.candidate.steps):
        if coarse.isdisjoint(step.inputs):
            continue
        found.append(step)
        if _stays_coarse(step, grid, has_outlier):
            coarse.add(number)
    return found


def _stays_coarse(step: TraceStep, grid: Grid, has_outlier: bool) -> bool:
    """Whether a step that reads a result on this coarse grid passes its coarseness on."""
    if step.weight is not None:
        return False
    if step.grid is None or len(step.inputs) == 1:
        return True
    # An outlier also goes on through a sum with another branch.
    return has_outlier and step.grid.step > grid.step / 3


def nodes_of(steps: Iterable[TraceStep]) -> tuple[str, ...]:
    nodes = [step.node for step in steps if step.node and step.operation != "quantize"]
    return tuple(dict.fromkeys(nodes))
