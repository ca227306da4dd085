"""Blames layers by experiment: the guest computes up to a layer, the host does the rest, and the output is measured.

Moving that splice past one layer changes the output by what this layer's own difference adds. Its *share* is the part
of the whole difference between the two outputs that this change makes up. The shares add up to 1.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurofault.base.progress import track
from neurofault.differences.explain import explanation
from neurofault.differences.matching import EXACT, NEAR, Matcher, Matches
from neurofault.differences.quantization import nodes_to_exclude
from neurofault.differences.site import Site
from neurofault.differences.versions import Version

BUDGET, OPERATIONS = 1.6e12, 2e5  # of the splices: multiply-adds, and operations run from Python
FEWEST, MOST = 6, 48  # rows
LEAST_SHARE, LISTED = 0.03, 10


@dataclass(frozen=True)
class Layer:
    """`error` is its own, from equal inputs, and `drift` that of two plain runs. Both are shares of the values' size."""

    name: str
    guest_name: str
    share: float
    error: float
    drift: float
    cause: str = ""
    explanation: str = ""
    nodes: tuple[str, ...] = ()  # of an ONNX file, that must stay in floating point to cure it


@dataclass(frozen=True)
class Blame:
    layers: list[Layer]  # all that were matched, in the host's order
    blamed: list[Layer]
    rows: int
    unrelated: bool  # nearly no layer computes anything like its partner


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


def blame(host: Version, guest: Version, order: np.ndarray, matters: bool) -> Blame:
    """`order` has the rows on which the two differ most first. Unless that `matters`, no layer is blamed."""
    cost = max(one.subject.network.anatomy.cost for one in (host, guest))
    matcher = Matcher(host, guest, order[: 4 if cost > 1e9 else 6])
    matches, errors = matcher.matches()
    cuts = [step for step in matches if errors[step] >= EXACT / 10 and matters]
    passes = min(BUDGET / cost, OPERATIONS / len(host.steps))
    rows = order[: int(np.clip(passes / (len(cuts) / 2 + 4), FEWEST, MOST)) if matters else FEWEST]
    runs = [_spliced(matcher, matches, cuts, row) for row in track(rows, "layers")]
    outs, (own, drifts) = torch.stack([one for one, _ in runs]).double(), np.mean([one for _, one in runs], 0)
    whole = outs[:, -1] - outs[:, 0]
    parts = (outs.diff(dim=1) * whole[:, None]).sum((0, 2)) / whole.square().sum().clamp_min(1e-30)
    shares = dict(zip([*cuts, None], parts.nan_to_num(0).mul(matters).tolist(), strict=True))
    measured: dict[int | None, tuple[float, float]] = dict(zip(matches, zip(own, drifts, strict=True), strict=True))
    measured[None] = _relative(outs[:, -2], outs[:, -1]), _relative(outs[:, 0], outs[:, -1])
    ends: dict[str, list[int | None]] = defaultdict(list)
    for end in measured:
        ends[host.layer(matcher.segments(matches, end)[0])].append(end)
    totals = {name: sum(shares.get(end, 0) for end in some) for name, some in ends.items()}
    worst = [
        name for name in sorted(totals, key=totals.__getitem__, reverse=True)[:LISTED] if totals[name] >= LEAST_SHARE
    ]
    weighted = {end: len(host.weighted(matcher.segments(matches, end)[0])) for end in measured}
    near = sum(count for end, count in weighted.items() if errors[end] < NEAR and count == 1)
    unrelated = sum(weighted.values()) > 1 and near <= sum(weighted.values()) / 4
    layers, worst = {}, [] if unrelated else worst
    for name, some in ends.items():
        end = max(some, key=lambda one: shares.get(one, 0))
        found: Any = ()
        if name in worst and end is not None:
            site = Site(matcher, matches, end)
            found = (
                *explanation(site),
                nodes_to_exclude(site) if site.guest.quantized and any(step.node for step in site.steps[1]) else (),
            )
        elif name in worst and len(left := host.weighted(matcher.segments(matches, end)[0])) > 1:
            found = "", f"From here on, none of the {len(left)} layers could be matched, so any of them may differ too."
        error, drift = max(measured[one][0] for one in some), measured[some[-1]][1]
        theirs = guest.layer(matcher.segments(matches, end)[1])
        layers[name] = Layer(name, theirs, totals[name], float(error), float(drift), *found)
    return Blame(list(layers.values()), [layers[name] for name in worst], len(rows), unrelated)
