"""`diff`: how two versions of a model differ, and which layers are to blame."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

import numpy as np
from scipy.special import softmax

from neurofault.base.errors import InputError
from neurofault.base.result import Json, Result, Summary
from neurofault.base.statistics import sign_test
from neurofault.core import TextSpace
from neurofault.differences.blame import Layer, blame
from neurofault.differences.overflow import Measured, overflow
from neurofault.differences.versions import Version
from neurofault.gate.conditions import LISTED, Condition, max_disagree
from neurofault.results.suite import Suite

FLOAT32, FLOAT16 = 2e-3, 0.05  # the most probability that rounding moves in one row
DISAGREE, DROP = 0.05, 0.01  # shares of the rows, beyond which 8 bits do more than round
Exact = Callable[[Version], Version]  # gives the same model with 8-bit sums that cannot overflow


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Diff(Result):
    """`disagree` is the share of rows that the two answer differently. `layers` are those to blame, the worst first.

    Each has `layer`, `against_layer`, `share`, `cause` and `evidence`. `generate` has the inputs that were found to be
    right in the first model and wrong in the other.
    """

    against_accuracy: float
    disagree: float
    layers: list[Json]
    nodes_to_exclude: list[str]
    generate: Suite
    passed: bool
    verdict: list[str]
    _rows: np.ndarray
    _profile: list[Json]
    _conditions: list[Condition]

    def _fields(self) -> Json:
        own = ("against_accuracy", "disagree", "layers", "nodes_to_exclude", "passed", "verdict")
        return {name: getattr(self, name) for name in own} | {
            "disagree_rows": self._rows[:LISTED],
            "profile": self._profile,
            "conditions": list(map(asdict, self._conditions)),
            "generate": self.generate.to_dict(),
        }

    def summary(self) -> Summary:
        shares = {one["layer"]: one["share"] for one in self.layers}
        return Summary(self.verdict, self.layers, "share of the difference", shares, opening="")


def measured(first: Version, second: Version) -> Measured:
    """For each row, whether the answers differ, and how much probability moves between the two."""
    ours, theirs = (one.subject.evaluation for one in (first, second))
    if (tolerance := first.subject.network.model.tolerance) is not None:
        gaps = abs(ours.answer - theirs.answer).max(1)
        return gaps > tolerance, gaps / (10 * tolerance or 1)
    own, other = (softmax(one.scores, 1) for one in (ours, theirs))
    shared = np.minimum(own[:, :, None], other[:, None]) * (ours.top[:, :, None] == theirs.top[:, None])
    return ours.predicted != theirs.predicted, 1 - shared.sum((1, 2))


def _matters(first: Version, second: Version, differ: np.ndarray, gaps: np.ndarray) -> bool:
    """Whether the two differ by more than the rounding of their numbers."""
    if first.quantized or second.quantized:
        ours, theirs = (one.subject.evaluation.passed for one in (first, second))
        fewer, more = sorted(int(one.sum()) for one in (ours & ~theirs, theirs & ~ours))
        return differ.mean() > DISAGREE or (more - fewer > DROP * len(differ) and sign_test(more, fewer) < 0.01)
    return gaps.max() > (FLOAT16 if max(one.trace.walker.rounding for one in (first, second)) > 1e-6 else FLOAT32)


def _described(layer: Layer, swapped: bool, *keys: str) -> Json:
    ours, theirs = (layer.guest_name, layer.name) if swapped else (layer.name, layer.guest_name)
    own = {key: None if (value := getattr(layer, key)) == "" else value for key in keys}
    return {"layer": ours, "against_layer": theirs} | own


def _of_one_length(version: Version, gaps: np.ndarray) -> np.ndarray:
    """Rows by falling difference. Layers are matched by their shapes, so of texts only those of one length count."""
    order, space = np.argsort(-gaps, kind="stable"), version.subject.network.space
    if not isinstance(space, TextSpace):
        return order
    order = order[:2000]
    lengths = np.array(list(map(len, space.tokenize(version.subject.batch(order).stored)["input_ids"])))
    return order[lengths == np.bincount(lengths, gaps[order] + 1e-12).argmax()]


def _blamed(
    first: Version, second: Version, usual: Measured, exact: Exact
) -> tuple[list[Json], list[Json], list[str], list[str]]:
    """The layers to blame, all layers, the nodes to exclude, and the same in words."""
    gaps, general = usual[1], None
    if matters := _matters(first, second, *usual):
        twins = exact(first), exact(second)
        left = measured(*twins)
        if general := overflow(usual, left):
            first, second = twins
            gaps, matters = left[1], _matters(first, second, *left)
    swapped = first.quantized and not second.quantized
    host, guest = (second, first) if swapped else (first, second)  # the host computes best in floating point
    order = _of_one_length(host, gaps)
    host, guest = (replace(one, first=order[0]) if len(order) < len(gaps) else one for one in (host, guest))
    every, blamed = blame(host, guest, order, matters)
    layers = [_described(one, swapped, "share", "cause", "evidence") for one in (general, *(blamed or ())) if one]
    lines = [_listed(number, one) for number, one in enumerate(layers, 1)]
    if general:
        lines.insert(1, "The layers were then compared without that overflow.")
    if not blamed:
        lines.append(_why_none(blamed is None, matters, guest.quantized))
    if nodes := list(dict.fromkeys(node for one in (blamed or [])[:3] for node in one.nodes)):
        lines.append(f"To quantize again without the worst layers, give onnxruntime nodes_to_exclude={nodes}.")
    return layers, [_described(one, swapped, "share", "error", "drift") for one in every], nodes, lines


def compared(first: Version, second: Version, suite: Suite, most: float | None, exact: Exact) -> Diff:
    differ, gaps = measured(first, second)
    rows, accuracies = len(differ), [one.subject.evaluation.accuracy for one in (first, second)]
    lines = [
        f"On {rows:,} inputs, accuracy is {accuracies[0]:.2%} for {first.name} and {accuracies[1]:.2%} for "
        f"{second.name}. They answer {differ.sum():,} of them differently ({differ.mean():.2%})."
    ]
    try:
        layers, profile, nodes, words = _blamed(first, second, (differ, gaps), exact)
    except InputError as error:
        layers, profile, nodes, words = [], [], [], [f"Their layers were not compared, since {str(error).rstrip('.')}."]
    lines += words
    lines.append(
        f"A search around {suite.seeds:,} inputs that both get right found {suite.failures:,} changed inputs that only "
        f"{second.name} gets wrong."
    )
    conditions = [] if most is None else [max_disagree(differ, most)]
    return Diff(
        against_accuracy=accuracies[1], disagree=float(differ.mean()), layers=layers, nodes_to_exclude=nodes,
        generate=suite, passed=all(one.passed for one in conditions), verdict=[*lines, *map(str, conditions)],
        _rows=first.subject.index[differ], _profile=profile, _conditions=conditions,
    )  # fmt: skip


def _listed(number: int, layer: Json) -> str:
    other = f" ({layer['against_layer']} in the other model)" * (layer["against_layer"] != layer["layer"])
    return f"{number}. {layer['layer']}{other}. {layer['evidence']}"


def _why_none(unrelated: bool, matters: bool, quantized: bool) -> str:
    if not matters:
        return f"No layer is to blame: the two agree up to {'what 8 bits usually cost' if quantized else 'rounding'}."
    if unrelated:
        return "No layer can be blamed: their layers compute different things, as those of two separate trainings do."
    return "No layer stands out: the difference is spread over many."
