"""Matches the steps of two models by the values that they compute, since names, layouts and fusions differ.

After a faulty layer no values agree. So the *host* is run with the *guest's* values in place of every step that is
matched so far. Each step then gets the same inputs in both models, and differs only if it is at fault itself. A step
that differs too much to be recognised is matched by trial: the right partner is the one that makes later steps agree.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from neurofault.differences.versions import Version

EXACT, NEAR, SUSPECT = 1e-3, 0.5, 0.05  # errors, as shares of how much a value varies from row to row
SAMPLED, PASSES, TRIALS = 512, 24, 12  # elements of a value that are compared; and the most rounds of each kind
CAREFUL = 3  # passes that add only one inexact match, in case it is the only fault


@dataclass(frozen=True)
class Partner:
    """A step of the guest, and the order in which its axes lie in the host."""

    step: int
    order: tuple[int, ...]

    def laid(self, values: list[Tensor], shape: torch.Size) -> Tensor:
        return values[self.step].squeeze().permute(self.order).reshape(shape)


Matches = Mapping[int, Partner]  # by the host's step


@lru_cache(maxsize=4096)
def _places(shape: tuple[int, ...], order: tuple[int, ...]) -> Tensor:
    """The same elements of every value of one size, as places in a tensor whose axes are to be put in `order`."""
    count = math.prod(shape)
    chosen = np.random.default_rng(0).choice(count, min(count, SAMPLED), replace=False)
    return torch.arange(count).view(shape).permute(order).flatten()[chosen]


def _sketch(value: Tensor, order: tuple[int, ...] | None = None) -> Tensor:
    value = value.squeeze()
    return value.flatten()[_places(tuple(value.shape), tuple(range(value.ndim)) if order is None else order)]


def _errors(ours: Tensor, theirs: Tensor) -> Tensor:
    """Between every two of the values (values, rows, elements)."""
    ours, theirs = ours.nan_to_num(0, 0, 0).double(), theirs.nan_to_num(0, 0, 0).double()
    spreads = [(one - one.mean(1, keepdim=True)).flatten(1).norm(dim=1) for one in (ours, theirs)]
    return (torch.cdist(ours.flatten(1), theirs.flatten(1)) / spreads[0][:, None].maximum(spreads[1])).nan_to_num(9, 9)


@dataclass(frozen=True)
class Look:
    """The host's run under some matches: their own errors, that of the output under None, and new matches."""

    errors: dict[int | None, float]
    new: dict[int, tuple[Partner, float]]

    def quality(self, apart_from: int) -> float:
        errors = [error for step, error in self.errors.items() if step != apart_from]
        errors += [error for _, error in self.new.values()]
        return sum(-math.log(min(max(error, EXACT / 10), NEAR) / NEAR) for error in errors)


class Matcher:
    def __init__(self, host: Version, guest: Version, rows: np.ndarray) -> None:
        self.host, self.guest, self.x = host, guest, [host.row(row) for row in rows]
        runs = [guest.trace.run(guest.row(row)) for row in rows]
        self.theirs, self.out = [values for values, _ in runs], torch.stack([guest.features(out) for _, out in runs])
        self.shapes = [value.shape for value in host.trace.run(self.x[0])[0]]
        self.partners: dict[int, list[Partner]] = defaultdict(list)  # by the size of their values
        for step, value in enumerate(self.theirs[0]):
            if size := value.numel():
                shape, wanted = value.squeeze().shape, {_squeezed(one) for one in self.shapes}
                orders = itertools.permutations(range(len(shape))) if len(shape) < 6 else [tuple(range(len(shape)))]
                self.partners[size] += [
                    Partner(step, order)
                    for n, order in enumerate(orders)
                    if not n or len(shape) < 4 or tuple(shape[axis] for axis in order) in wanted
                ]
        self.sketches = {
            size: torch.stack([torch.stack([_sketch(row[one.step], one.order) for row in self.theirs]) for one in some])
            for size, some in self.partners.items()
        }

    def segments(self, matches: Matches, end: int | None) -> tuple[list[int], list[int]]:
        """Of the host and of the guest."""
        theirs = {one.step for one in matches.values()}
        other = self.guest.segment(None if end is None else matches[end].step, theirs)
        return self.host.segment(end, set(matches)), other

    def look(self, matches: Matches) -> Look:
        sketches, outs = [], []
        for x, theirs in zip(self.x, self.theirs, strict=True):
            put = {step: one.laid(theirs, self.shapes[step]) for step, one in matches.items()}
            values, out = self.host.trace.run(x, put)
            sketches.append([_sketch(value) if value.numel() else value for value in values])
            outs.append(self.host.features(out))
        errors: dict[int | None, float] = {None: float(_errors(torch.stack(outs)[None], self.out[None]))}
        new, taken = {}, {one.step for one in matches.values()}
        for size, partners in self.partners.items():
            if not (steps := [step for step, shape in enumerate(self.shapes) if shape.numel() == size]):
                continue
            ours = torch.stack([torch.stack([row[step] for row in sketches]) for step in steps])
            table = _errors(ours, self.sketches[size])
            errors |= {s: float(table[n, partners.index(matches[s])]) for n, s in enumerate(steps) if s in matches}
            for place, best in enumerate(table.argmin(1).tolist()):
                partner, error = partners[best], float(table[place, best])
                mutual = error <= table[:, [n for n, one in enumerate(partners) if one.step == partner.step]].min()
                if mutual and error < NEAR and steps[place] not in matches and partner.step not in taken:
                    new[steps[place]] = partner, error
                    taken.add(partner.step)
        # A new match must lie between the same two matches in both models.
        both = [tuple(map(set, self.segments(matches, end))) for end in (*matches, None)]
        return Look(errors, {s: one for s, one in new.items() if any(s in a and one[0].step in b for a, b in both)})

    def trials(self, matches: Matches, end: int | None) -> Iterator[tuple[int, Partner]]:
        """The first steps of a segment, each with those that lie about as deep in the guest's."""
        segments = [part if end is None else part[:-1] for part in self.segments(matches, end)]
        ours, theirs = _depths(self.host, segments[0]), _depths(self.guest, segments[1])
        usual = Counter(one.order for one in matches.values())
        for step in [n for n in ours if ours[n] < 2][:8] + [n for n in ours if ours[n] == 2][:2]:
            sized = self.partners.get(self.shapes[step].numel(), [])
            fitting = [other for other in theirs if any(one.step == other for one in sized)]
            # Attention is one step with weights in torch, and two in a file.
            depths = {0: ((0, 3),), 1: ((1, 3), (2, 2)), 2: ((1, 1),)}[ours[step]]
            wanted = [other for depth, most in depths for other in [n for n in fitting if theirs[n] == depth][:most]]
            # The guest may have left the step out.
            wanted += [matches[one].step for one in self.host.steps[step].inputs if one in matches and not ours[step]]
            for other in wanted:  # in the two orders of axes that the shape and the other matches make likeliest
                orders = [one for one in sized if one.step == other]
                orders = [one for one in orders if self._shape(one) == _squeezed(self.shapes[step])] or orders
                yield from ((step, one) for one in sorted(orders, key=lambda one: -usual[one.order])[:2])

    def _shape(self, partner: Partner) -> tuple[int, ...]:
        return tuple(self.theirs[0][partner.step].squeeze().permute(partner.order).shape)

    def matches(self) -> tuple[Matches, dict[int | None, float]]:
        """In the host's order, and the error of each."""
        matches, tried = dict[int, Partner](), set[int | None]()
        if inputs := [one for one in self.partners.get(self.shapes[0].numel(), ()) if one.step == 0]:
            ours = torch.stack([_sketch(x.cpu().float()) for x in self.x])[None]
            errors = _errors(ours, self.sketches[self.shapes[0].numel()][: len(inputs)])
            matches[0] = inputs[int(errors.argmin())]
        for number in itertools.count():
            look = self.look(matches)
            if number == PASSES + TRIALS:
                break
            inexact = sorted(step for step, (_, error) in look.new.items() if error >= EXACT)
            later = inexact[1:] if number < CAREFUL else []
            if look.new:
                matches |= {step: partner for step, (partner, _) in look.new.items() if step not in later}
            elif found := self._by_trial(matches, look, tried):
                matches |= found
            else:
                break
        return dict(sorted(matches.items())), look.errors

    def _by_trial(self, matches: Matches, look: Look, tried: set[int | None]) -> Matches:
        for end in sorted(look.errors.keys() - tried, key=lambda step: -look.errors[step]):
            several = len(self.host.weighted(self.segments(matches, end)[0])) > 1
            if look.errors[end] < (EXACT if several else SUSPECT) or len(tried) == TRIALS:
                continue
            trials = list(self.trials(matches, end))
            gains = [self.look({**matches, step: one}).quality(step) - look.quality(step) for step, one in trials]
            if trials and max(gains) > 1:
                return dict([trials[int(np.argmax(np.array(gains) > max(gains) - 0.1))]])
            tried |= {end} if trials else set()
        return {}


def _squeezed(shape: torch.Size) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def _depths(version: Version, segment: list[int]) -> dict[int, int]:
    """How many steps with weights lie on the way to each step of a segment, itself included."""
    found: dict[int, int] = {}
    for number in segment:
        step = version.steps[number]
        found[number] = max((found.get(one, 0) for one in step.inputs), default=0) + (step.weight is not None)
    return found
