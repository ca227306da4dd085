"""What a model is asked to do: its loss, when an answer is wrong, and how two wrong answers differ.

`out` is (rows, outputs), and `y` holds the targets. Every task sorts an answer into one of `count` outcomes, of which
one is right. Methods climb the outcomes' scores, and count a failure once for each wrong outcome.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from neurofault.base.errors import InputError

NO_ANSWER = "not a number"
LEADING = 64  # classes in a tempered loss, whose work and memory would else be classes times temperatures


@dataclass(frozen=True)
class Classification:
    """The outcomes are the classes, and their scores the logits."""

    width: int  # of the model's output: 1 for a single logit of two classes
    probabilities: bool = False  # that come from no softmax or sigmoid that can be skipped
    scale: float = 1.0  # of the logits, where all of them are smaller than 1
    has_classes: ClassVar[bool] = True
    when_right: ClassVar[str] = "right"

    @property
    def count(self) -> int:
        return max(self.width, 2)

    def require_classes(self, what: str) -> None:
        pass

    def outputs(self, raw: Tensor) -> Tensor:
        if self.probabilities:
            return raw.clamp_min(1e-37).log()
        return F.pad(raw, (1, 0)) if self.width == 1 else raw

    def right(self, y: Tensor) -> Tensor:
        return y

    def scores(self, out: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """One score per outcome, and the right outcome."""
        return out, y

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(out, y, reduction="none")

    def tempered_loss(self, out: Tensor, y: Tensor, temperatures: Tensor) -> Tensor:
        """(..., temperatures, rows): the loss of outputs (..., rows, outputs) when divided by each temperature.

        Of many classes, only the right one and each row's leading wrong ones count.
        """
        kept = y.expand(out.shape[:-1])[..., None]
        if self.count > LEADING:
            top = out.detach().topk(LEADING).indices
            out = out.gather(-1, torch.cat([kept, top[..., :-1].where(top[..., :-1] != kept, top[..., -1:])], -1))
            kept = torch.zeros_like(kept)
        right = out.gather(-1, kept)
        lead = (out - right).clamp_min(-1e30).transpose(-1, -2)[..., None, :, :] / temperatures[:, None, None]
        return lead.logsumexp(-2)

    def ideal(self, y: Tensor) -> Tensor:
        """The targets in the shape of the outputs."""
        return F.one_hot(y, self.count).float()

    def magnitude(self, out: Tensor) -> Tensor:
        """Per row, the size of the numbers whose rounding could change the outcome."""
        return out.amax(1).abs() * (self.scale if self.probabilities else 1) + self.scale

    def answer(self, out: Tensor, outcome: Tensor) -> Tensor:
        """What the model said, in the form of the targets. The class is -1 where its output is not a number."""
        return outcome.where(self.answered(out), -1)

    def answered(self, out: Tensor) -> Tensor:
        return out.amax(1).isfinite()  # NaN spreads to the maximum; -inf may mask a class

    def texts(self, answers: np.ndarray, names: Sequence[str]) -> list[str]:
        return [names[answer] if answer >= 0 else NO_ANSWER for answer in answers]


@dataclass(frozen=True)
class Regression:
    """An answer is within the tolerance, too high or too low. A wrong outcome's score is the error beyond it."""

    width: int
    tolerance: float
    count: ClassVar[int] = 3
    has_classes: ClassVar[bool] = False
    when_right: ClassVar[str] = "within tolerance"

    def require_classes(self, what: str) -> None:
        raise InputError(f"{what} needs classes, and --tolerance makes this a regression. Choose another method.")

    def outputs(self, raw: Tensor) -> Tensor:
        return raw

    def right(self, y: Tensor) -> Tensor:
        return y.new_zeros(len(y), dtype=torch.long)

    def scores(self, out: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        error = out - y
        return F.pad(torch.stack([error.amax(1), -error.amin(1)], 1) - self.tolerance, (1, 0)), self.right(y)

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return (out - y).square().mean(-1)

    def tempered_loss(self, out: Tensor, y: Tensor, temperatures: Tensor) -> Tensor:
        return self.loss(out, y)[..., None, :]

    def ideal(self, y: Tensor) -> Tensor:
        return y

    def magnitude(self, out: Tensor) -> Tensor:
        return out.abs().amax(1)

    def answer(self, out: Tensor, outcome: Tensor) -> Tensor:
        return out

    def answered(self, out: Tensor) -> Tensor:
        return out.isfinite().all(1)

    def texts(self, answers: np.ndarray, names: Sequence[str]) -> list[str]:
        return [", ".join(f"{value:.4g}" for value in row[:3]) + ", …" * (len(row) > 3) for row in answers]


@dataclass(frozen=True)
class MultiLabel:
    """An answer is right on all labels, or wrong on one. A wrong label's score is how far its logit is off."""

    width: int
    probabilities: bool = False  # that come from no sigmoid that can be skipped
    has_classes: ClassVar[bool] = False
    when_right: ClassVar[str] = "right on every label"

    @property
    def count(self) -> int:
        return self.width + 1

    def require_classes(self, what: str) -> None:
        raise InputError(f"{what} needs one class for each row, and these have several labels. Choose another method.")

    def outputs(self, raw: Tensor) -> Tensor:
        return raw.logit(1e-7) if self.probabilities else raw

    def right(self, y: Tensor) -> Tensor:
        return y.new_zeros(len(y), dtype=torch.long)

    def scores(self, out: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return F.pad(out * (1 - 2 * y), (1, 0)), self.right(y)

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return F.softplus(out * (1 - 2 * y)).sum(-1)

    def tempered_loss(self, out: Tensor, y: Tensor, temperatures: Tensor) -> Tensor:
        return self.loss(out[..., None, :, :] / temperatures[:, None, None], y)

    def ideal(self, y: Tensor) -> Tensor:
        return y

    def magnitude(self, out: Tensor) -> Tensor:
        return out.abs().amax(1) + 1

    def answer(self, out: Tensor, outcome: Tensor) -> Tensor:
        return (out > 0).to(out.dtype).where(out.isfinite(), torch.nan)

    def answered(self, out: Tensor) -> Tensor:
        return out.isfinite().all(1)

    def texts(self, answers: np.ndarray, names: Sequence[str]) -> list[str]:
        return [
            " + ".join(names[1 + label] for label in np.flatnonzero(row > 0).tolist()) or "no label" for row in answers
        ]


Task = Classification | Regression | MultiLabel


def margin(scores: Tensor, label: Tensor) -> Tensor:
    """How far the best wrong outcome lies above the right one."""
    return scores.scatter(1, label[:, None], -torch.inf).amax(1) - scores.gather(1, label[:, None])[:, 0]


def log_odds(scores: Tensor, label: Tensor) -> Tensor:
    """Of the outcome `label` against all others. Unlike its probability, this never saturates."""
    return scores.gather(1, label[:, None])[:, 0] - scores.scatter(1, label[:, None], -torch.inf).logsumexp(1)
