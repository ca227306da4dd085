"""Blames layers by experiment: the guest computes up to a layer, the host does the rest, and the output is measured.

Moving that splice past one layer changes the output by what this layer's own difference adds. Its *share* is the part
of the whole difference between the two outputs that this change makes up. The shares add up to 1.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from neurofault.base.progress import track
from neurofault.differences import quantization
from neurofault.differences.explain import explanation
from neurofault.differences.matching import EXACT, NEAR, Matcher, Matches
from neurofault.differences.site import Site
from neurofault.differences.versions import Version

BUDGET, OPERATIONS = 1.6e12, 2e5  # of the splices: multiply-adds, and operations run from Python
FEWEST, MOST = 6, 48  # rows
LEAST_SHARE, LISTED = 0.03, 10


@dataclass(frozen=True)
class Layer:
    """`error` is its own, from equal inputs, and `drift` that of two plain runs. Both are shares of the values."""

    name: str
    guest_name: str
    share: float
    error: float
    drift: float
    cause: str = ""
    evidence: str = ""
    nodes: tuple[str, ...] = ()  # of an ONNX file, that must stay in floating point to cure it


def _relative(ours: Tensor, theirs: Tensor) -> float:
    return float(((ours - theirs).norm() / ours.norm().maximum(theirs.norm()).clamp_min(1e-30)).nan_to_num(1))


def _spliced(matcher: Matcher, matches: Matches, cuts: list[int], row: int) -> tuple[Tensor, list[list[float]]]:
    """The outputs of the host, of each splice and of the guest; and each match's error and drift."""
    host, guest, x = matcher.host, matcher.guest, matcher.host.row(row)
    theirs, last = guest.trace.run(guest.row(row))
    put = {step: one.laid(theirs, matcher.shapes[step]) for step, one in matches.items()}
    plain, first = host.trace.run(x)
    drifts = [_relative(plain[step], put[step]) for step in matches]
    own = host.trace.run(x, put)[0]
    known = [{n: put.get(n, own[n]) for n in range(cut + 1) if own[n].numel()} for cut in cuts]
    outs = [first, *(host.trace.run(x, before, skip=True)[1] for before in known)]
    features = torch.stack([*map(host.features, outs), guest.features(last)])
    return features, [[_relative(own[step], put[step]) for step in matches], drifts]


def _measured(
    matcher: Matcher, matches: Matches, cuts: list[int], rows: np.ndarray
) -> dict[int | None, tuple[Layer, int | None]]:
    """Each layer by its first match, with the match that adds most. A layer takes in its norm and its activation."""
    runs = [_spliced(matcher, matches, cuts, row) for row in track(rows, "layers")]
    outs, (errors, drifts) = torch.stack([one for one, _ in runs]).double(), np.mean([one for _, one in runs], 0)
    whole = outs[:, -1] - outs[:, 0]
    parts = (outs.diff(dim=1) * whole[:, None]).sum((0, 2)) / whole.square().sum()
    shares = defaultdict(
        float, zip([*cuts, None], parts.nan_to_num(0).tolist() if cuts or whole.any() else [0], strict=True)
    )
    last = _relative(outs[:, -2], outs[:, -1]), _relative(outs[:, 0], outs[:, -1])
    sizes = dict(zip([*matches, None], [*zip(errors.tolist(), drifts.tolist(), strict=True), last], strict=True))
    ends, found = defaultdict(list), {}
    for end in sizes:
        ends[matcher.host.layer(matcher.segments(matches, end)[0])].append(end)
    for name, some in ends.items():
        theirs, share = matcher.guest.layer(matcher.segments(matches, some[0])[1]), sum(shares[end] for end in some)
        layer = Layer(name, theirs, share, max(sizes[end][0] for end in some), sizes[some[-1]][1])
        found[some[0]] = layer, max(some, key=shares.__getitem__)
    return found


def _explained(matcher: Matcher, matches: Matches, layer: Layer, end: int | None, rows: int) -> Layer:
    host, guest, (own, other) = matcher.host, matcher.guest, matcher.segments(matches, end)
    cause, words = "", "None of the known causes explains how it differs."
    steps = [guest.steps[n] for n in other] + [host.steps[n] for n in own]
    if (several := len(host.weighted(own))) > 1:
        words = f"It is the first of {several} layers that could not be told apart, and any of them may differ."
    if end is not None:
        site = Site(matcher, matches, end)
        cause, words = explanation(site) or (cause, words)
        steps += quantization.readers(site) if guest.quantized else []
    nodes = quantization.nodes_of(steps) if guest.quantized and any(guest.steps[n].node for n in other) else ()
    evidence = (
        f"Computing it as {guest.name} does makes {np.clip(layer.share, 0, 1):.0%} of the difference in the "
        f"outputs, on the {rows} rows where those differ most. {words.format(host=host.name, guest=guest.name)}"
    )
    return replace(layer, guest_name=guest.layer(other), cause=cause, evidence=evidence, nodes=nodes)


def blame(host: Version, guest: Version, order: np.ndarray, matters: bool) -> tuple[list[Layer], list[Layer] | None]:
    """All layers in the host's order, and those to blame. The latter are None if the two models are unrelated.

    `order` has the rows on which the two differ most first. Unless that `matters`, no layer is blamed.
    """
    cost = max(one.subject.network.anatomy.cost for one in (host, guest))
    matcher = Matcher(host, guest, order[: 4 if cost > 1e9 else 6])
    matches, errors = matcher.matches()
    cuts = [step for step in matches if errors[step] >= EXACT / 10 and matters]
    passes = min(BUDGET / cost, OPERATIONS / len(host.steps)) * matters
    rows = order[: int(np.clip(passes / (len(cuts) / 2 + 4), FEWEST, MOST))]
    found = list(_measured(matcher, matches, cuts, rows).values())
    layers = [replace(layer, share=layer.share * matters) for layer, _ in found]
    if not matters:
        return layers, []
    if scale := quantization.input_scale(host, guest, rows):
        return layers, [replace(layers[0], share=scale[0], cause="input-scale", evidence=scale[1])]
    # A grave fault hides the share of a lesser one. That is still listed, if it is far from rounding and has a cause.
    beyond = np.inf if guest.quantized else max(EXACT, 20 * max(one.trace.walker.rounding for one in (host, guest)))
    worst = [pair for pair in found if pair[0].share >= LEAST_SHARE or pair[0].error > beyond]
    worst.sort(key=lambda pair: -pair[0].share)
    blamed = [_explained(matcher, matches, *pair, len(rows)) for pair in worst[:LISTED]]
    blamed = [one for one in blamed if one.share >= LEAST_SHARE or one.cause]
    weighted = {end: len(host.weighted(matcher.segments(matches, end)[0])) for end in errors}
    alike = sum(count == 1 and errors[end] < NEAR for end, count in weighted.items())
    same = any(count and errors[end] < EXACT for end, count in weighted.items())
    unrelated = 4 * alike <= sum(weighted.values()) > 1 and not same and not any(one.cause for one in blamed)
    return layers, None if unrelated else blamed
