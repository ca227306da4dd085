"""A blamed layer, with all that an explanation may measure there."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from neurofault.backends.trace import Step
from neurofault.differences.matching import Matcher, Matches

ROWS = 3


class Site:
    """`ours` and `theirs` are the layer's results from equal inputs, in the host and in the guest.

    Values are (rows, ...) in the host's layout, without axes of length 1.
    """

    def __init__(self, matcher: Matcher, matches: Matches, end: int) -> None:
        self.matcher, self.matches, self.end, self.host, self.guest = matcher, matches, end, matcher.host, matcher.guest
        self.own, self.other = matcher.segments(matches, end)
        self.enough = 0.9 if self.guest.quantized else 0.995  # of the difference, that an explanation must explain
        self.puts = [
            {step: one.laid(theirs, matcher.shapes[step]) for step, one in matches.items()}
            for theirs in matcher.theirs[:ROWS]
        ]
        self.sources = sorted({one for step in self.own for one in self.host.steps[step].inputs if one in matches})
        runs = (self.host.trace.run(x, put)[0] for x, put in zip(matcher.x, self.puts, strict=False))
        kept = [{step: values[step].squeeze() for step in self.own} for values in runs]
        self.values = {step: torch.stack([row[step] for row in kept]) for step in self.own}
        self.values |= {step: self._given(step) for step in self.sources}
        self.ours, self.theirs = self.values[end], self._given(end)

    def _given(self, step: int) -> Tensor:
        return torch.stack([put[step].squeeze() for put in self.puts])

    @cached_property
    def steps(self) -> tuple[list[Step], list[Step]]:
        """Of the host, and of the guest."""
        return [self.host.steps[n] for n in self.own], [self.guest.steps[n] for n in self.other]

    @cached_property
    def weights(self) -> tuple[Tensor, Tensor] | None:
        """Where each has one weight, and those are of one size."""
        ours, theirs = ([step.weight for step in some if step.weight is not None] for some in self.steps)
        return (ours[0], theirs[0]) if len(ours) == len(theirs) == 1 and ours[0].numel() == theirs[0].numel() else None

    def rerun(self, change: Callable[[Tensor], Tensor]) -> Tensor:
        """The host's result when the layer's first input is changed, row by row. The model's input is its own."""
        if not self.sources:
            return torch.stack([change(row) for row in self.ours])
        source = self.sources[0]
        puts = [put | {source: change(put[source].squeeze())} for put in self.puts]
        runs = (self.host.trace.run(x, put)[0] for x, put in zip(self.matcher.x, puts, strict=False))
        return torch.stack([values[self.end].squeeze() for values in runs])

    def explained(self, supposed: Tensor) -> float:
        """The share of the squared difference that is gone if the host's result is as supposed."""
        left, whole = ((one - self.theirs).double().square().sum() for one in (supposed, self.ours))
        return float((1 - left / whole).nan_to_num(0))
