"""Compares the layers of two versions: it tests for overflow, chooses the reference, and says what is to blame."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from neurofault.core.errors import InputError
from neurofault.diagnosis.differences.answers import AnswerGaps, answer_gaps, exceeds_rounding
from neurofault.diagnosis.differences.blame import Blame, blame
from neurofault.diagnosis.differences.overflow import blame_overflow
from neurofault.diagnosis.differences.splicing import LayerShare
from neurofault.diagnosis.differences.versions import Version

LAYERS_EXCLUDED = 3  # The nodes of so many of the worst layers are named for the quantizer.

Exact = Callable[[Version], Version]  # gives the same model with 8-bit sums that cannot overflow


@dataclass(frozen=True)
class LayerComparison:
    """A layer's `name` is that in the first version, and its `other_name` that in the second."""

    blamed: list[LayerShare]  # the worst first
    profile: list[LayerShare]  # all layers
    nodes_to_exclude: list[str]
    sentences: list[str]


def compare_layers(first: Version, second: Version, answers: AnswerGaps, exact: Exact) -> LayerComparison:
    """Where the layers cannot be compared, the result has only a sentence that says why."""
    try:
        return _compare(first, second, answers, exact)
    except InputError as error:
        reason = str(error).rstrip(".")
        sentence = f"Their layers were not compared, since {reason}."
        return LayerComparison(blamed=[], profile=[], nodes_to_exclude=[], sentences=[sentence])


def _compare(first: Version, second: Version, answers: AnswerGaps, exact: Exact) -> LayerComparison:
    if not exceeds_rounding(first, second, answers):
        return _blame_layers(first, second, answers, beyond_rounding=False)
    exact_first = exact(first)
    exact_second = exact(second)
    exact_answers = answer_gaps(exact_first, exact_second)
    overflow = blame_overflow(answers, exact_answers)
    if overflow is None:
        return _blame_layers(first, second, answers, beyond_rounding=True)
    beyond_rounding = exceeds_rounding(exact_first, exact_second, exact_answers)
    return _blame_layers(exact_first, exact_second, exact_answers, beyond_rounding, overflow)


def _blame_layers(
    first: Version, second: Version, answers: AnswerGaps, beyond_rounding: bool, overflow: LayerShare | None = None
) -> LayerComparison:
    # The reference computes on from the candidate's values, which it does best in floating point.
    swapped = first.quantized and not second.quantized
    reference = second if swapped else first
    candidate = first if swapped else second

    worst_rows = np.argsort(-answers.gaps, kind="stable")
    worst_rows = reference.subject.modality.traced_rows(reference.subject, worst_rows, answers.gaps)
    if len(worst_rows) < len(answers.gaps):
        reference = replace(reference, traced_row=worst_rows[0])
        candidate = replace(candidate, traced_row=worst_rows[0])
    found = blame(reference, candidate, worst_rows, beyond_rounding)
    if swapped:
        found = _with_swapped_names(found)

    blamed = found.blamed if overflow is None else [overflow, *found.blamed]
    sentences = []
    for number, layer in enumerate(blamed, 1):
        sentences.append(_listed(number, layer))
        if layer.fix:
            sentences.append(f"   Fix: {layer.fix}")
        if layer is overflow:
            sentences.append("The layers were then compared without that overflow.")
    if not found.blamed:
        sentences.append(_why_none(found, beyond_rounding, candidate))
    nodes = _nodes_to_exclude(found.blamed)
    if nodes:
        sentences.append(f"To quantize again without the worst layers, give onnxruntime nodes_to_exclude={nodes}.")
    return LayerComparison(blamed, found.profile, nodes, sentences)


def _with_swapped_names(found: Blame) -> Blame:
    profile = [layer.swapped() for layer in found.profile]
    blamed = [layer.swapped() for layer in found.blamed]
    return replace(found, profile=profile, blamed=blamed)


def _nodes_to_exclude(blamed: list[LayerShare]) -> list[str]:
    nodes = [node for layer in blamed[:LAYERS_EXCLUDED] for node in layer.nodes]
    return list(dict.fromkeys(nodes))


def _listed(number: int, layer: LayerShare) -> str:
    name = layer.name
    if layer.other_name != layer.name:
        name += f" ({layer.other_name} in the other model)"
    return f"{number}. {name}. {layer.evidence}"


def _why_none(found: Blame, beyond_rounding: bool, candidate: Version) -> str:
    if not beyond_rounding:
        limit = "what 8 bits usually cost" if candidate.quantized else "rounding"
        return f"No layer is to blame: the two agree up to {limit}."
    if found.unrelated:
        return "No layer can be blamed: their layers compute different things, as those of two separate trainings do."
    return "No layer stands out: the difference is spread over many."
