"""Classification: the model gives a score for each class, and its answer is the class with the highest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from neurofault.core import Arrays, Data, Evaluation, Model, Need, Paired, Subject, near_chance
from neurofault.core.anatomy import Anatomy
from neurofault.core.calibration import Calibration, reliability
from neurofault.core.evaluation import chance, hardly_above
from neurofault.core.linear import discriminant
from neurofault.core.objective import BINARY_CROSS_ENTROPY, CROSS_ENTROPY, Marks, Objective
from neurofault.core.shares import BEYOND_SHARES, EXPONENTS, FEW, answers_among, equal_weights
from neurofault.core.skipped import Skipped
from neurofault.core.strings import compact
from neurofault.core.task import Head, Targets, TrialLoss, Wording
from neurofault.tasks import class_labels
from neurofault.tasks.one_class import OneClass, has_own_names

LEADING = 64  # classes in a tempered loss, whose work and memory would else be classes times temperatures
LEAST_SCALE = 0.01  # of the logits behind probabilities
SOUND_SHARES = 0.1  # the total variation between the shares of a working model's answers and of the labels
NEVER = 30  # how far the logit of a class without an output lies below all others
FLOOR = 0.01  # added to probabilities before their logarithm, so that classes far behind do not count in `diff`


@dataclass(frozen=True)
class Classification(OneClass):
    """The outputs are logits. A `width` of 1 is a single logit for two classes."""

    probabilities: bool = False  # the module gives those, from no softmax or sigmoid that can be skipped
    logit_size: float = 1.0  # less than 1 where all the logits are
    skipped: Skipped | None = None  # a closing activation that can make outputs equal
    may_be_a_value: bool = False  # its one output has no closing activation, and so may be a regression's
    lacking: int = 0  # classes of the data that the model has no output for

    name = "classification"
    offers = frozenset({Need.CLASSES, Need.CLASS_SCORES, Need.LONE_ROWS, Need.ONE_ANSWER})
    wording = Wording(
        heading="Accuracy",
        nature="this is a classification",
        obstacle="the task is classification",
        about_mistakes="Mistakes that crowd into one class or one pair often point to too little training data, or to "
        "wrong labels.",
    )
    # Inputs that are far too large drown a network's biases, and so seem to cure any fault in those. The logits give
    # that away: the standard deviation of a trained classifier's is seldom over 20.
    widest_spread = 60

    @classmethod
    def suggested_by(cls, model: Model, data: Data, out: Tensor | None) -> bool:
        return True

    @classmethod
    def keeps_closing(cls, closing: Sequence[str]) -> bool:
        return False

    @classmethod
    def of(cls, model: Model, head: Head) -> Classification:
        out = head.example
        anatomy = head.anatomy
        sums_to_one = bool(out.shape[1] > 1 and (out >= 0).all() and (out.sum(1) - 1).abs().max() < 1e-4)
        probabilities = sums_to_one and not (anatomy.squashes or anatomy.stray_softmax)
        size = _logit_size(out, anatomy.closing, sums_to_one)
        may_be_a_value = out.shape[1] == 1 and not (anatomy.closing or anatomy.stray_softmax)
        return cls(out.shape[1], probabilities, size, _rounding(head, size), may_be_a_value)

    def targets(self, data: Data, model: Model) -> Targets:
        return class_labels.matched(data, self.count, model)

    def describe(self, anatomy: Anatomy) -> str:
        closing = "+".join(sorted(name for name, _ in anatomy.squashes))
        classes = f"{self.count} classes from one output" if self.width == 1 else f"{self.count} classes"
        if closing:
            return f"{classes}, ending in {closing}"
        return f"{classes}, as {'probabilities' if self.probabilities else 'logits'}"

    @property
    def count(self) -> int:
        return max(self.width, 2) + self.lacking

    @property
    def scale(self) -> float:
        return self.logit_size

    def outputs(self, raw: Tensor) -> Tensor:
        logits = self._logits(raw)
        if not self.lacking:
            return logits
        never = logits.amin(1, keepdim=True) - NEVER
        return torch.cat([logits, never.expand(-1, self.lacking)], 1)

    def _logits(self, raw: Tensor) -> Tensor:
        if self.probabilities:
            return raw.clamp_min(1e-37).log()
        if self.skipped:
            return self.skipped.with_ties_broken(raw)
        return F.pad(raw, (1, 0)) if self.width == 1 else raw

    def answered(self, out: Tensor) -> Tensor:
        return out.amax(1).isfinite()  # NaN spreads to the maximum, and -inf may mask a class

    def scores(self, out: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return out, y

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(out, y, reduction="none")

    def tempered_loss(self, out: Tensor, y: Tensor, temperatures: Tensor) -> Tensor:
        """Of many classes, only the right one and each row's leading wrong ones count."""
        own = y.expand(out.shape[:-1])[..., None]
        if self.count > LEADING:
            top = out.detach().topk(LEADING).indices
            rivals = top[..., :-1].where(top[..., :-1] != own, top[..., -1:])
            out = out.gather(-1, torch.cat([own, rivals], -1))
            own = torch.zeros_like(own)
        leads = (out - out.gather(-1, own)).clamp_min(-1e30)
        tempered = leads.transpose(-1, -2)[..., None, :, :] / temperatures[:, None, None]
        return tempered.logsumexp(-2)

    def trial_loss(self, out: Tensor, y: Tensor) -> TrialLoss:
        if self.count > LEADING:  # only the right class and its strongest rivals matter
            rivals = out.scatter(1, y[:, None], -torch.inf).topk(LEADING - 1).values
            out = torch.cat([out.gather(1, y[:, None]), rivals], 1)
            y = torch.zeros_like(y)
        return super().trial_loss(out, y)

    def answer(self, out: Tensor, outcome: Tensor) -> Tensor:
        """The class is -1 where the output is not a number."""
        return outcome.where(self.answered(out), -1)

    def ideal(self, y: Tensor) -> Tensor:
        return F.one_hot(y, self.count).float()

    def magnitude(self, out: Tensor) -> Tensor:
        return out.amax(1).abs() * (self.scale if self.probabilities else 1) + self.scale

    def near_chance(self, evaluation: Evaluation, y: np.ndarray) -> float | None:
        if near_chance(evaluation.label, evaluation.passed, self.count):
            return chance(evaluation.label, self.count)
        return None

    def calibration(self, evaluation: Evaluation) -> Calibration:
        return Calibration.of(evaluation, self.count)

    def exhibits(self, subject: Subject) -> Arrays:
        return {} if subject.is_broken else {"reliability": reliability(subject.evaluation)}

    def probe(self, features: np.ndarray, y: np.ndarray, weights: np.ndarray, others: np.ndarray) -> np.ndarray:
        scores = discriminant(features, y, weights, others)
        return np.pad(scores, [(0, 0), (0, self.count - scores.shape[1])], constant_values=-np.inf)

    def overconfidence(self, evaluation: Evaluation, y: np.ndarray) -> float:
        return float(evaluation.confidence.mean()) - evaluation.accuracy

    def answers_look_sound(self, evaluation: Evaluation, y: np.ndarray) -> bool:
        """A working model is fairly sure, and gives each class about as often as the labels do."""
        present = len(np.unique(y))
        is_sure = not hardly_above(float(evaluation.confidence.mean()), 1 / present)
        apart = self.distances([evaluation.predicted, y], np.r_[evaluation.predicted, y])[0, 1]
        by_chance = np.sqrt(present / len(y)) / 2
        return is_sure and bool(apart <= SOUND_SHARES + by_chance)

    @property
    def objective(self) -> Objective:
        if self.width == 1 and not self.lacking:
            return Objective(1, "sigmoid", BINARY_CROSS_ENTROPY, "two classes", 2)
        return Objective(self.count, "softmax", CROSS_ENTROPY, f"{self.count} classes", self.count)

    def marks(self, out: Tensor, y: np.ndarray, probabilities: bool) -> Marks:
        threshold = 0.5 if probabilities else 0
        answers = out[:, 0] > threshold if out.shape[1] == 1 else out.argmax(1)
        passed = (answers.numpy() == y) & ~out.isnan().any(1).numpy()
        return Marks.above(chance(y, self.count), passed)

    def with_room_for(self, data: Data, model: Model) -> Classification:
        if model.classes is not None or self.may_be_a_value:
            return self
        return replace(self, lacking=max(class_labels.count_of(data) - self.count, 0))

    def advice_near_chance(self, subject: Subject) -> str:
        return f"Check {subject.modality.feeding_options} and the label order (--classes)."

    def other_task(self, subject: Subject) -> str:
        if subject.network.model.classes is None and self.count > len(np.unique(subject.y)):
            return f"If the model's {self.count:,} outputs are features and not classes, give --task embedding."
        return ""

    def neutral_weights(self, subject: Subject) -> np.ndarray:
        """The shares are sought between equal ones and the data's own.

        So a class that is rare both in the data and for the model stays rare, and a model that was trained on equal
        shares keeps those.
        """
        from scipy.special import softmax

        if self.is_even(subject):
            return np.ones(len(subject))
        labels = subject.y
        evaluation = subject.evaluation
        probabilities = softmax(evaluation.scores.clip(-1e30) / evaluation.temperature, 1)

        def mismatch(weights: np.ndarray) -> float:
            """The divergence of the model's mean probabilities from the classes' shares."""
            shares = np.bincount(labels, weights, self.count) / len(labels)
            weighted = probabilities * weights[:, None]
            expected = np.bincount(evaluation.top.ravel(), weighted.ravel(), self.count) / len(labels)
            occurs = shares > 0
            return float(shares[occurs] @ np.log(shares[occurs] / expected[occurs].clip(1e-12)))

        sizes = np.bincount(labels)[labels] + float(FEW)
        candidates = [sizes**-exponent / np.mean(sizes**-exponent) for exponent in EXPONENTS]
        return min(candidates, key=mismatch)

    def gains_beyond_shares(self, subject: Subject, rows: np.ndarray, after: Evaluation) -> bool:
        """Classes that the rows lack are taken out of both answers."""
        labels = subject.y[rows]
        without = answers_among(subject.evaluation[rows], labels) == labels
        changed = answers_among(after, labels) == labels
        effect = Paired.of(subject, rows, without, changed).weighted(self.neutral_weights(subject)[rows])
        return effect.gain > BEYOND_SHARES * effect.error

    def even_scores(self, subject: Subject, effect: Paired) -> dict[str, Paired]:
        if self.is_even(subject):
            return {}
        return {"accuracy with equal shares of the classes": effect.weighted(equal_weights(subject.y))}

    def gaps(self, first: Evaluation, second: Evaluation) -> np.ndarray:
        """The probability that the two do not give to the same classes."""
        from scipy.special import softmax

        shared = np.minimum(softmax(first.scores, 1)[:, :, None], softmax(second.scores, 1)[:, None])
        return 1 - (shared * first.same_outcome(second)).sum((1, 2))

    def features(self, prediction: Tensor, anatomy: Anatomy) -> Tensor:
        """Logarithms of the probabilities. The prediction has been through the model's closing softmax."""
        if not anatomy.closing:
            probabilities = self.outputs(prediction).softmax(1)
        elif anatomy.closing[-1] in ("log", "log_softmax"):
            probabilities = prediction.exp()
        else:
            probabilities = prediction
        if probabilities.shape[1] == 1:
            probabilities = torch.cat([1 - probabilities, probabilities], 1)
        return (probabilities[0].nan_to_num(0) + FLOOR).log()

    def written(self, subject: Subject) -> list[str]:
        return class_labels.label_texts(subject)

    def suite_description(self, subject: Subject) -> Arrays:
        if subject.network.model.classes or has_own_names(subject):
            return {"classes": compact(subject.names)}
        return {}


def _logit_size(out: Tensor, closing: Sequence[str], sums_to_one: bool) -> float:
    """The size of the logits behind some outputs, up to 1. Probabilities cannot show the lead of very small ones."""
    if not (closing or sums_to_one):
        return float(out.nan_to_num(1).abs().max().clamp(1e-30, 1))
    logits = out
    if not (out < 0).any():
        logits = out.log() if sums_to_one else out.logit()
    if out.shape[1] > 1:
        logits = logits - logits.amax(1, keepdim=True)
    return float(logits.nan_to_num(1).abs().max().clamp(LEAST_SCALE, 1))


def _rounding(head: Head, logit_size: float) -> Skipped | None:
    """The skipped activation, if it can round different logits to one number.

    A sigmoid does, as it saturates. A softmax does so only in 16 bits, or for logits that hardly differ.
    """
    closing = head.anatomy.closing
    if not closing or head.example.shape[1] == 1:
        return None
    coarse = torch.finfo(head.dtype).bits < 32
    if "sigmoid" in closing or coarse or logit_size <= LEAST_SCALE:
        return Skipped(closing, head.dtype)
    return None
