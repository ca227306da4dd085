"""Runs the reference with the candidate's values in place of the matched steps, and sees which steps then agree."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurofault.diagnosis.differences.sketches import pairwise_errors, sketch
from neurofault.diagnosis.differences.versions import Version

# Errors are shares of how much a value varies from row to row.
EXACT = 1e-3  # Below this, two steps compute the same.
NEGLIGIBLE = EXACT / 10
NEAR = 0.5  # Below this, two steps are recognised as partners.

MOST_AXES_IN_ANY_ORDER = 3
MOST_AXES_REORDERED = 5


@dataclass(frozen=True)
class Partner:
    """A step of the candidate, and the order in which its axes lie in the reference."""

    step: int
    order: tuple[int, ...]

    def value_in(self, values: list[Tensor]) -> Tensor:
        """Its value among those of one run of the candidate, with the axes in the reference's order."""
        return values[self.step].squeeze().permute(self.order)

    def in_place_of(self, value: Tensor, values: list[Tensor]) -> Tensor:
        """A value of the reference, with its axes as this step has them among the candidate's `values`."""
        return value.reshape(self.value_in(values).shape).permute(np.argsort(self.order).tolist())


Matches = Mapping[int, Partner]  # by the reference's step
MatchErrors = dict[int | None, float]  # by the reference's step, and under None that of the output


@dataclass(frozen=True)
class NewMatch:
    partner: Partner
    error: float


@dataclass(frozen=True)
class MatchedRun:
    """The reference's run under some matches: the errors of those, and the further matches that it shows."""

    errors: MatchErrors
    new: dict[int, NewMatch]  # by the reference's step


@dataclass(frozen=True)
class Segments:
    """The steps of each model that lead from earlier matches to one match, or to the output."""

    reference: list[int]
    candidate: list[int]


class Matcher:
    """Holds the candidate's values for a few rows, with which each run of the reference is compared."""

    def __init__(self, reference: Version, candidate: Version, rows: np.ndarray) -> None:
        self.reference = reference
        self.candidate = candidate
        self.inputs = [reference.input_of(row) for row in rows]

        runs = [candidate.trace.run(candidate.input_of(row)) for row in rows]
        self.candidate_values = [values for values, _ in runs]  # for each row, the value of each step
        self.candidate_features = torch.stack([candidate.features(prediction) for _, prediction in runs])

        reference_values, _ = reference.trace.run(self.inputs[0])
        self.shapes = [value.shape for value in reference_values]  # of the reference's steps
        self._partners = _partners_by_size(self.candidate_values[0], self.shapes)
        self._sketches = {size: self._sketches_of(partners) for size, partners in self._partners.items()}

    def _sketches_of(self, partners: list[Partner]) -> Tensor:
        """(partners, rows, elements)."""
        sketches = []
        for partner in partners:
            of_rows = [sketch(values[partner.step], partner.order) for values in self.candidate_values]
            sketches.append(torch.stack(of_rows))
        return torch.stack(sketches)

    def possible_partners(self, step: int) -> list[Partner]:
        """The candidate's steps whose values are as large as those of this step of the reference."""
        return self._partners.get(self.shapes[step].numel(), [])

    def has_shape_of(self, partner: Partner, step: int) -> bool:
        value = partner.value_in(self.candidate_values[0])
        return tuple(value.shape) == _squeezed(self.shapes[step])

    def input_partner(self) -> Partner | None:
        """The candidate's input in the order of axes that suits the reference's best, if they are of one size."""
        partners = [partner for partner in self.possible_partners(0) if partner.step == 0]
        if not partners:
            return None
        reference_sketches = torch.stack([sketch(x.cpu().float()) for x in self.inputs])
        # The input is the first step, so its partners come first among those of their size.
        candidate_sketches = self._sketches[self.shapes[0].numel()][: len(partners)]
        errors = pairwise_errors(reference_sketches[None], candidate_sketches)
        return partners[int(errors.argmin())]

    def segments(self, matches: Matches, end: int | None) -> Segments:
        """`end` is a matched step of the reference, or None for the output."""
        candidate_end = None if end is None else matches[end].step
        candidate_matched = {partner.step for partner in matches.values()}
        return Segments(
            reference=self.reference.segment(end, set(matches)),
            candidate=self.candidate.segment(candidate_end, candidate_matched),
        )

    def weighted_count(self, matches: Matches, end: int | None) -> int:
        """How many steps with a weight the reference has in the segment up to `end`."""
        segment = self.segments(matches, end).reference
        return len(self.reference.weighted(segment))

    def replacements(self, matches: Matches, candidate_values: list[Tensor]) -> dict[int, Tensor]:
        """For each matched step of the reference, its partner's value in the step's own shape."""
        return {
            step: partner.value_in(candidate_values).reshape(self.shapes[step]) for step, partner in matches.items()
        }

    def run(self, matches: Matches) -> MatchedRun:
        sketches, features = self._run_reference(matches)
        output_error = pairwise_errors(features[None], self.candidate_features[None])
        errors: MatchErrors = {None: float(output_error)}
        new: dict[int, NewMatch] = {}
        for size, partners in self._partners.items():
            steps = [step for step, shape in enumerate(self.shapes) if shape.numel() == size]
            if not steps:
                continue
            of_steps = [torch.stack([of_row[step] for of_row in sketches]) for step in steps]
            table = pairwise_errors(torch.stack(of_steps), self._sketches[size])
            for place, step in enumerate(steps):
                if step in matches:
                    errors[step] = float(table[place, partners.index(matches[step])])
            new |= _mutually_nearest(table, steps, partners, matches)
        return MatchedRun(errors, self._in_common_segments(new, matches))

    def _run_reference(self, matches: Matches) -> tuple[list[list[Tensor]], Tensor]:
        """For each row, the sketches of all steps and the features of the output."""
        sketches = []
        features = []
        for x, candidate_values in zip(self.inputs, self.candidate_values, strict=True):
            values, prediction = self.reference.trace.run(x, self.replacements(matches, candidate_values))
            sketches.append([sketch(value) if value.numel() else value for value in values])
            features.append(self.reference.features(prediction))
        return sketches, torch.stack(features)

    def _in_common_segments(self, new: dict[int, NewMatch], matches: Matches) -> dict[int, NewMatch]:
        """A new match must lie between the same two matches in both models."""
        allowed = set()
        for end in (*matches, None):
            segments = self.segments(matches, end)
            candidate_steps = set(segments.candidate)
            for step in segments.reference:
                if step in new and new[step].partner.step in candidate_steps:
                    allowed.add(step)
        return {step: match for step, match in new.items() if step in allowed}


def _mutually_nearest(
    table: Tensor, steps: list[int], partners: list[Partner], matches: Matches
) -> dict[int, NewMatch]:
    """The unmatched steps and partners that are each other's nearest. `table` has the errors, as (steps, partners)."""
    new = {}
    taken = {partner.step for partner in matches.values()}
    for place, nearest in enumerate(table.argmin(1).tolist()):
        step = steps[place]
        partner = partners[nearest]
        if step in matches or partner.step in taken:
            continue
        error = float(table[place, nearest])
        in_any_order = [column for column, other in enumerate(partners) if other.step == partner.step]
        is_mutual = error <= table[:, in_any_order].min()
        if is_mutual and error < NEAR:
            new[step] = NewMatch(partner, error)
            taken.add(partner.step)
    return new


def _partners_by_size(candidate_values: list[Tensor], reference_shapes: list[torch.Size]) -> dict[int, list[Partner]]:
    """Each step of the candidate in each order of axes that is worth a try, by the number of its elements."""
    wanted_shapes = {_squeezed(shape) for shape in reference_shapes}
    partners: dict[int, list[Partner]] = {}
    for step, value in enumerate(candidate_values):
        if not value.numel():
            continue
        orders = _axis_orders(_squeezed(value.shape), wanted_shapes)
        of_size = partners.setdefault(value.numel(), [])
        of_size.extend(Partner(step, order) for order in orders)
    return partners


def _axis_orders(shape: tuple[int, ...], wanted_shapes: Collection[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """The unchanged order comes first. Many axes have too many orders, so only those that give a wanted shape count."""
    axes = tuple(range(len(shape)))
    if len(shape) > MOST_AXES_REORDERED:
        return [axes]
    orders = list(itertools.permutations(axes))
    if len(shape) <= MOST_AXES_IN_ANY_ORDER:
        return orders
    fitting = [order for order in orders[1:] if tuple(shape[axis] for axis in order) in wanted_shapes]
    return [axes, *fitting]


def _squeezed(shape: torch.Size) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)
