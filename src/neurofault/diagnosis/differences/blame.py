"""Chooses the layers to blame by their shares of the difference, and gives the evidence against each."""

from dataclasses import dataclass, replace

import numpy as np

from neurofault.diagnosis.differences import cure, quantization
from neurofault.diagnosis.differences.calibration import WrongScale, wrong_input_scale
from neurofault.diagnosis.differences.explain import explain
from neurofault.diagnosis.differences.matcher import EXACT, NEAR, NEGLIGIBLE, Matcher, Matches
from neurofault.diagnosis.differences.matching import Matching, match_steps
from neurofault.diagnosis.differences.site import Explanation, Site
from neurofault.diagnosis.differences.splicing import LayerShare, MeasuredLayer, measure_layers
from neurofault.diagnosis.differences.versions import Version

MATCHED_ROWS = 6
MATCHED_ROWS_IF_LARGE = 4
LARGE_MODEL = 1e9  # multiply-adds for one row

# These limit the work of the splices.
MOST_MULTIPLY_ADDS = 1.6e12
MOST_OPERATIONS = 2e5  # that are run from Python
FEWEST_ROWS = 6
MOST_ROWS = 48
CURED_ROWS = 8
OTHER_PASSES = 4  # that a row is taken to cost, apart from its splices

LEAST_SHARE = 0.03
MOST_BLAMED = 10
FAR_FROM_ROUNDING = 20  # times the epsilon of the coarsest type of number
RELATED_SHARE = 0.25  # In related models, a larger share of the layers with weights is recognised.


@dataclass(frozen=True)
class Blame:
    profile: list[LayerShare]  # all layers, in the reference's order
    blamed: list[LayerShare]  # the worst first
    unrelated: bool = False  # The layers compute different things, so none is blamed.


def blame(reference: Version, candidate: Version, worst_rows: np.ndarray, beyond_rounding: bool) -> Blame:
    """`worst_rows` has the rows on which the two differ most first. No layer is blamed for mere rounding."""
    cost = max(reference.cost, candidate.cost)
    matched_rows = MATCHED_ROWS_IF_LARGE if cost > LARGE_MODEL else MATCHED_ROWS
    matcher = Matcher(reference, candidate, worst_rows[:matched_rows])
    matching = match_steps(matcher)
    matches = matching.matches
    if not beyond_rounding:
        measured = measure_layers(matcher, matches, cuts=[], rows=worst_rows[:FEWEST_ROWS])
        return Blame([replace(one.layer, share=0.0) for one in measured], blamed=[])

    cuts = [step for step in matches if matching.errors[step] >= NEGLIGIBLE]
    rows = worst_rows[: _affordable_rows(cost, len(reference.steps), len(cuts))]
    measured = measure_layers(matcher, matches, cuts, rows)
    profile = [one.layer for one in measured]

    wrong_scale = wrong_input_scale(reference, candidate, rows)
    if wrong_scale is not None:
        return _blame_input(profile, wrong_scale)

    suspects = _suspects(reference, candidate, measured)
    explained = [_with_evidence(matcher, matches, suspect, len(rows)) for suspect in suspects]
    blamed = [layer for layer in explained if layer.share >= LEAST_SHARE or layer.cause]
    has_cause = any(layer.cause for layer in blamed)
    if not has_cause and _look_unrelated(matcher, matching):
        return Blame(profile, blamed=[], unrelated=True)
    if blamed:
        worst = suspects[explained.index(blamed[0])]
        trial = cure.tried(matcher, matches, worst, rows[:CURED_ROWS])
        blamed[0] = replace(blamed[0], fix=f"{cure.FIXES[blamed[0].cause]} {trial}")
    return Blame(profile, blamed)


def _blame_input(profile: list[LayerShare], wrong: WrongScale) -> Blame:
    """What later layers add comes of the input too, since it goes with the fix. So they keep no share."""
    first = replace(profile[0], share=wrong.share)
    later = [replace(layer, share=0.0) for layer in profile[1:]]
    blamed = replace(first, cause="input-scale", evidence=wrong.evidence, fix=wrong.fix, input_factor=wrong.factor)
    return Blame([first, *later], [blamed])


def _affordable_rows(cost: float, step_count: int, cut_count: int) -> int:
    passes = min(MOST_MULTIPLY_ADDS / cost, MOST_OPERATIONS / step_count)
    # A splice skips the steps before its cut, and so takes half a pass on average.
    passes_per_row = cut_count / 2 + OTHER_PASSES
    return int(np.clip(passes / passes_per_row, FEWEST_ROWS, MOST_ROWS))


def _suspects(reference: Version, candidate: Version, measured: list[MeasuredLayer]) -> list[MeasuredLayer]:
    """The layers that are worth an explanation, the largest share first.

    A grave fault hides the share of a lesser one. So a layer whose own error is far from rounding is a suspect too, and
    is blamed if it has a cause.
    """
    if candidate.quantized:
        allowed_error = np.inf
    else:
        rounding = max(reference.rounding, candidate.rounding)
        allowed_error = max(EXACT, FAR_FROM_ROUNDING * rounding)
    suspects = [one for one in measured if one.layer.share >= LEAST_SHARE or one.layer.error > allowed_error]
    suspects.sort(key=lambda one: -one.layer.share)
    return suspects[:MOST_BLAMED]


def _with_evidence(matcher: Matcher, matches: Matches, suspect: MeasuredLayer, row_count: int) -> LayerShare:
    candidate = matcher.candidate
    end = suspect.worst_end
    segments = matcher.segments(matches, end)
    site = None if end is None else Site(matcher, matches, end)
    explanation = None if site is None else explain(site)
    if explanation is None:
        explanation = _unexplained(matcher.weighted_count(matches, end))

    nodes: tuple[str, ...] = ()
    candidate_steps = candidate.steps_of(segments.candidate)
    if candidate.quantized and any(step.node for step in candidate_steps):
        reference_steps = matcher.reference.steps_of(segments.reference)
        readers = [] if site is None else quantization.readers(site)
        nodes = quantization.nodes_of([*candidate_steps, *reference_steps, *readers])

    share = np.clip(suspect.layer.share, 0, 1)
    evidence = (
        f"{explanation.sentence} This layer causes {share:.0%} of the difference in the outputs, measured on the "
        f"{row_count} rows with the largest difference."
    )
    other_name = candidate.layer_name(segments.candidate)
    return replace(suspect.layer, other_name=other_name, cause=explanation.cause, evidence=evidence, nodes=nodes)


def _unexplained(weighted_count: int) -> Explanation:
    if weighted_count > 1:
        sentence = (
            f"It is the first of {weighted_count} layers that could not be told apart, and any of them may differ."
        )
    else:
        sentence = "None of the known causes explains how it differs."
    return Explanation(cause="", sentence=sentence)


def _look_unrelated(matcher: Matcher, matching: Matching) -> bool:
    """Whether no layer with weights is the same in both models, and few are even recognised."""
    weighted = 0
    recognised = 0
    for end, error in matching.errors.items():
        count = matcher.weighted_count(matching.matches, end)
        if count and error < EXACT:
            return False
        weighted += count
        if count == 1 and error < NEAR:
            recognised += 1
    return weighted > 1 and recognised <= RELATED_SHARE * weighted
