"""Runs a few rows in batches of several sizes, and measures how much the model's answers to them vary."""

from contextlib import suppress
from functools import cached_property

import torch
from torch import Tensor

from neurofault.core import Network
from neurofault.core.errors import InputError
from neurofault.core.skipped import Skipped
from neurofault.runtime.neurons.discovery import COSTLY

ROWS = 8
COSTLY_ROWS = 3  # for a costly model
# The difference that rounding explains, as a share of the largest output. Float32 kernels differ from each other by up
# to about 1e-5 in deep networks, and those of 16 bits by a few units of their rounding.
TOLERANCE = 1e-4
ROUNDING_UNITS = 10
MARGIN = 4  # a difference counts only if it is more than this many times as large as a harmless one


class BatchTrial:
    """Our answers to some rows, in batches of several sizes and with different companions."""

    def __init__(self, network: Network, x: Tensor) -> None:
        self.network = network
        self.anatomy = network.anatomy
        count = min(len(x), rows_to_try(network))
        self.x = network.preprocess(x[:count])
        self.rounding = _rounding(network, x)
        self.largest_output = 0.0
        self.errors: list[str] = []  # of the batches that the model could not run

        # These have one entry for each batch that has run.
        self.batches: list[list[int]] = []  # its rows of `x`
        self.raw_outputs: list[Tensor] = []
        self.answers: list[Tensor] = []
        for rows in _batches(count, least=min(network.batch_size, 2)):
            try:
                with suppress(torch.OutOfMemoryError):  # the run itself then takes smaller batches
                    self.raw_outputs.append(self._raw_output(self.x[rows]))
                    self.answers.append(self._answer(self.raw_outputs[-1]))
                    self.batches.append(rows)
            except InputError as error:
                self.errors.append(str(error))
        self.tolerance = relative_tolerance(self.rounding) * self.largest_output

    def _raw_output(self, x: Tensor) -> Tensor:
        """The output of a pass that reads every layer."""
        with torch.no_grad():
            out, _ = self.network.backend.run(x, range(len(self.anatomy.layers)))
        return out

    def _answer(self, raw_output: Tensor) -> Tensor:
        """The output with the skipped softmax put back. This also keeps `largest_output` up to date."""
        largest_raw = 0 if self.network.decoder else largest_finite(raw_output)
        answer = self.comparable(Skipped(self.anatomy.closing).applied(raw_output))
        self.largest_output = max(self.largest_output, largest_raw, largest_finite(answer))
        return answer

    def comparable(self, out: Tensor) -> Tensor:
        """Turns logarithms back into probabilities, since they underflow sooner in one precision than in another."""
        closing = self.anatomy.closing
        if self.network.decoder:
            out = self.network.decoder.steady(out)
        if closing and closing[-1] in ("log", "log_softmax"):
            out = out.exp()
        return out.cpu()

    def _gap_to_first_batch(self, x: Tensor) -> float:
        return largest_gap(self._answer(self._raw_output(x)), self.answers[0])

    @cached_property
    def gap_between_runs(self) -> float:
        """How much the answers change when the same batch is run again."""
        return self._gap_to_first_batch(self.x[self.batches[0]])

    @cached_property
    def gap_from_rounding(self) -> float:
        """How much the answers change when the inputs are rounded otherwise. A sound model may amplify that."""
        if self.network.preprocess.feed:  # tokens and categories cannot be rounded otherwise
            return 0.0
        x = self.x[self.batches[0]]
        signs = torch.randn(x.shape, generator=torch.Generator().manual_seed(0)).sign().to(x.device)
        try:
            gap = self._gap_to_first_batch(x * (1 + self.rounding * signs))
        except InputError:
            return 0.0
        return min(gap, self.largest_output / 20)

    @cached_property
    def gap_between_batches(self) -> float:
        """How much one row's answer differs between the batches."""
        first_answers: dict[int, Tensor] = {}
        gaps = []
        for rows, answers in zip(self.batches, self.answers, strict=True):
            for row, answer in zip(rows, answers, strict=True):
                first = first_answers.setdefault(row, answer)
                gaps.append(largest_gap(first, answer))
        return max(gaps, default=0.0)

    def matters(self, gap: float) -> bool:
        """Whether a difference between answers is more than rounding explains."""
        return gap > self.tolerance and gap > MARGIN * self.gap_from_rounding

    @property
    def depends_on_batch(self) -> bool:
        gap = self.gap_between_batches
        return self.matters(gap) and gap > MARGIN * self.gap_between_runs


def rows_to_try(network: Network) -> int:
    return COSTLY_ROWS if network.anatomy.cost > COSTLY else ROWS


def _batches(count: int, least: int) -> list[list[int]]:
    """Batches of at least `least` of `count` rows, in which the first row has different companions and places."""
    last = count - 1
    if count > COSTLY_ROWS:
        return [list(range(count)), [0] * least, [last] * least, [last, 0, count // 2]]
    if count == 1:
        return [[0, 0, 0], [0] * least]
    return [[0, 1], [0] * least, [last, 0, 0]]


def _rounding(network: Network, x: Tensor) -> float:
    """The epsilon of the coarsest type of number that a pass computes in."""
    rounding = max(network.anatomy.rounding, torch.finfo(network.backend.dtype).eps)
    if x.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32":
        return max(rounding, torch.finfo(torch.float16).eps)
    return rounding


def relative_tolerance(epsilon: float) -> float:
    """The difference that rounding with this epsilon explains, as a share of the largest output."""
    return max(TOLERANCE, ROUNDING_UNITS * epsilon)


def largest_finite(out: Tensor) -> float:
    """The largest absolute value among the finite ones."""
    return float(out.nan_to_num(0, 0, 0).abs().max())


def largest_gap(a: Tensor, b: Tensor) -> float:
    """The largest absolute difference. It is infinite where only one of the two is a number."""
    same = (a == b) | (a.isnan() & b.isnan())
    gaps = (a - b).abs().nan_to_num(torch.inf, torch.inf)
    return float(gaps.masked_fill(same, 0).max())
