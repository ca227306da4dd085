"""Several labels to a row: each output is a label of its own, which is given where its logit is above 0."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from neurofault.core import Arrays, Data, Evaluation, Guess, Model, Need, Paired, Subject, Task, Units, all_labels
from neurofault.core.anatomy import Anatomy
from neurofault.core.errors import InputError, listing
from neurofault.core.evaluation import hardly_above
from neurofault.core.objective import BINARY_CROSS_ENTROPY, Marks, Objective
from neurofault.core.shares import BEYOND_SHARES, EXPONENTS, FEW, equal_weights
from neurofault.core.statistics import ratio
from neurofault.core.task import Head, LabelScore, Rejudged, Targets, Wording
from neurofault.tasks import class_names

RAKINGS = 3  # rounds over the labels, in the search for neutral weights
HEAVIEST = 20  # the most that one row may then weigh


@dataclass(frozen=True)
class MultiLabel(Task):
    """A row is right on all labels, or wrong on one. A wrong label's score is how far its logit is off.

    A unit is one label of one row.
    """

    probabilities: bool = False  # the module gives those, from no sigmoid that can be skipped

    name = "multi-label"
    flag = "--multi-label"
    keeps_outputs = True
    offers = frozenset({Need.CLASSES, Need.THRESHOLDS, Need.LONE_ROWS, Need.ONE_ANSWER})
    wording = Wording(
        heading="All labels right",
        nature="these rows have several labels",
        obstacle="the rows have several labels",
        about_mistakes="A row counts as right only when every one of its labels is.",
        kinds_of_mistake="The labels that are most often the furthest off",
        wrong_outcome="Wrong label",
        class_noun="label",
        classes_noun="labels",
    )

    @classmethod
    def asked_by(cls, model: Model) -> bool:
        return model.multi_label

    @classmethod
    def suggested_by(cls, model: Model, data: Data, out: Tensor | None) -> bool:
        """Rows of 0 and 1 that are not one-hot have several labels."""
        y = all_labels(data)
        marks = y.ndim == 2 and y.shape[1] > 1 and y.dtype.kind in "buif" and np.isin(y, (0, 1)).all()
        return bool(data.multi_label or (marks and (y.sum(1) != 1).any()))

    @classmethod
    def keeps_closing(cls, closing: Sequence[str]) -> bool:
        """After a softmax, a label is given where that is above one half."""
        return bool(closing) and closing[0] != "sigmoid"

    @classmethod
    def of(cls, model: Model, head: Head) -> MultiLabel:
        out = head.example
        between_0_and_1 = bool(((out >= 0) & (out <= 1)).all())
        may_be_squashed = head.hidden or not head.anatomy.linear_output
        gives_logits = head.anatomy.squashes or head.lone_probability
        return cls(out.shape[1], between_0_and_1 and may_be_squashed and not gives_logits)

    def targets(self, data: Data, model: Model) -> Targets:
        y = data.y.reshape(len(data), -1)
        own = data.classes
        known = model.classes
        if known is not None and len(known) != self.width:
            raise InputError(
                f"There are {len(known)} class names for the model's {self.width} labels. Correct --classes."
            )
        places = None
        if own and len(own) == y.shape[1]:
            places = class_names.by_name(own, known or class_names.numbered(own, self.width, ("LABEL_", "")))
        if (places is None and y.shape[1] != self.width) or y.dtype.kind == "U" or not np.isin(y, (0, 1)).all():
            raise InputError(
                f"The model has {self.width} labels, so each row needs {self.width} values of 0 or 1, and the labels "
                f"have shape {data.y.shape}. Name a table's columns of labels as --label a,b,c, or the model's with "
                "--classes."
            )
        marks = np.zeros((len(y), self.width), np.float32)
        marks[:, slice(None) if places is None else places] = y
        how = f"by place ({listing(own)})" if own else "by place"
        if places is not None:
            how = "by name"
        sentence = f"Each row has several labels, which were matched with the model's outputs {how}."
        guess = Guess("labels", sentence, "--classes", doubtful=places is None and bool(own and known))
        return Targets(marks, ("all labels right", *map(str, known or own or range(self.width))), (guess,))

    def describe(self, anatomy: Anatomy) -> str:
        return f"{self.width} labels, each given or not"

    @property
    def count(self) -> int:
        return self.width + 1

    @property
    def objective(self) -> Objective:
        return Objective(self.width, "sigmoid", BINARY_CROSS_ENTROPY, "several labels to a row")

    def marks(self, out: Tensor, y: np.ndarray, probabilities: bool) -> Marks:
        given = out > (0.5 if probabilities else 0)
        _, sizes = np.unique(y, axis=0, return_counts=True)
        return Marks.above(sizes.max() / len(y), (given.numpy() == y).all(1))

    def outputs(self, raw: Tensor) -> Tensor:
        return raw.logit(1e-7) if self.probabilities else raw

    def units(self, evaluation: Evaluation, y: np.ndarray) -> Units:
        row, label = np.indices(y.shape).reshape(2, -1)
        member = (y > 0).ravel()
        given = (evaluation.answer > 0).ravel()
        margin = (evaluation.outputs * (1 - 2 * y)).ravel()
        return Units(row, label, member, given == member, np.logaddexp(0, margin), margin)

    def near_chance(self, evaluation: Evaluation, y: np.ndarray) -> float | None:
        """Chance gives every row the commonest set of labels. It gives a label as often with it as without."""
        has = y > 0
        given = evaluation.answer > 0
        varies = has.any(0) & ~has.all(0)
        if not varies.any():
            return None
        recall = (given & has).sum(0)[varies] / has.sum(0)[varies]
        specificity = (~given & ~has).sum(0)[varies] / (~has).sum(0)[varies]
        by_chance = np.unique(has, axis=0, return_counts=True)[1].max() / len(has)
        tells_nothing = hardly_above((recall + specificity).mean() / 2, 0.5)
        return float(by_chance) if tells_nothing and hardly_above(evaluation.accuracy, by_chance) else None

    def overconfidence(self, evaluation: Evaluation, y: np.ndarray) -> float:
        from scipy.special import expit

        return float(expit(abs(evaluation.outputs)).mean() - ((evaluation.answer > 0) == (y > 0)).mean())

    def probe(self, features: np.ndarray, y: np.ndarray, weights: np.ndarray, others: np.ndarray) -> np.ndarray:
        return super().probe(features, y, weights, others) - 0.5

    def scores(self, out: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return F.pad(out * (1 - 2 * y), (1, 0)), self.right(y)

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return F.softplus(out * (1 - 2 * y)).sum(-1)

    def tempered_loss(self, out: Tensor, y: Tensor, temperatures: Tensor) -> Tensor:
        return self.loss(out[..., None, :, :] / temperatures[:, None, None], y)

    def magnitude(self, out: Tensor) -> Tensor:
        return out.abs().amax(1) + 1

    def answer(self, out: Tensor, outcome: Tensor) -> Tensor:
        return (out > 0).to(out.dtype).where(out.isfinite(), torch.nan)

    def filed_under(self, answers: np.ndarray, y: np.ndarray) -> np.ndarray:
        return super().filed_under(answers - 0.5, y)

    def class_names(self, names: Sequence[str]) -> Sequence[str]:
        return names[1:]

    def members(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, labels = np.nonzero(y > 0)
        return rows, labels

    def is_even(self, subject: Subject) -> bool:
        return False

    def neutral_weights(self, subject: Subject) -> np.ndarray:
        """Each label gets a share between a half and its own, by raking."""
        from scipy.special import expit, logit

        has = subject.y > 0
        given = subject.evaluation.answer > 0
        counts = has.sum(0)
        own = (counts + 0.5) / (len(has) + 1)
        recall = ((given & has).sum(0) + 0.5) / (counts + 1)
        false_alarms = ((given & ~has).sum(0) + 0.5) / (len(has) - counts + 1)
        candidates = expit(np.outer(1 - np.array(EXPONENTS), logit(own)))
        answered = candidates * recall + (1 - candidates) * false_alarms
        mismatch = abs(logit(answered) - logit(candidates))
        wanted = candidates[mismatch.argmin(0), np.arange(len(own))]
        weights = np.ones(len(has))
        moving = np.flatnonzero(~np.isclose(wanted, own) & (counts > FEW) & (counts < len(has) - FEW))
        for label in np.tile(moving, RAKINGS):
            share = weights[has[:, label]].sum() / weights.sum()
            weights *= np.where(has[:, label], wanted[label] / share, (1 - wanted[label]) / (1 - share))
            weights = (weights / weights.mean()).clip(1 / HEAVIEST, HEAVIEST)
        return weights / weights.mean()

    def class_effects(self, subject: Subject, rows: np.ndarray, after: Evaluation) -> list[Paired]:
        """The rows that have a label weigh as much as the others."""
        unchanged = Paired.of(subject, rows, after.passed, after.passed)
        before = subject.evaluation.answer[rows]
        effects = []
        for has, then, now in zip(subject.y[rows].T > 0, before.T, after.answer.T, strict=True):
            effect = replace(unchanged, without=(then > 0) == has, changed=(now > 0) == has)
            effects.append(effect.weighted(equal_weights(has.astype(int))))
        return effects

    def gains_beyond_shares(self, subject: Subject, rows: np.ndarray, after: Evaluation) -> bool:
        effects = self.class_effects(subject, rows, after)
        gain = sum(effect.gain for effect in effects)
        error = math.hypot(*(effect.error for effect in effects))
        return gain > BEYOND_SHARES * error

    def differ(self, first: Evaluation, second: Evaluation, y: np.ndarray) -> np.ndarray:
        return (first.answer != second.answer).any(1)

    def gaps(self, first: Evaluation, second: Evaluation) -> np.ndarray:
        """The most that any label's probability moves."""
        from scipy.special import expit

        return abs(expit(first.outputs) - expit(second.outputs)).max(1)

    def record(self, subject: Subject) -> Arrays:
        return {"given": subject.evaluation.answer > 0}

    def rejudged(self, recorded: Arrays, then: np.ndarray, subject: Subject, now: np.ndarray) -> Rejudged:
        """The baseline's labels are matched with today's one to one, so that the most marks agree."""
        from scipy.optimize import linear_sum_assignment

        before = recorded["label"][then]
        y = subject.y[now]
        agreeing = (before > 0).T.astype(np.float32) @ (y > 0).astype(np.float32)
        staying = np.eye(self.width) / (2 * self.width)  # which breaks ties
        _, classes = linear_sum_assignment(agreeing + staying, maximize=True)
        order = np.argsort(classes)
        right = recorded["given"][then][:, order] == (y > 0)
        return Rejudged(right.all(1), right.ravel(), (before[:, order] != y).any(1), classes)

    def summary(self, evaluation: Evaluation, y: np.ndarray) -> str:
        return f"{super().summary(evaluation, y)} A row counts as right only if all of its labels are."

    def texts(self, answers: np.ndarray, names: Sequence[str]) -> list[str]:
        labels = self.class_names(names)
        return [" + ".join(labels[n] for n in np.flatnonzero(row > 0).tolist()) or "no label" for row in answers]

    def predictions(self, subject: Subject) -> Arrays:
        evaluation = subject.evaluation
        return {
            "label": np.array(self.texts(subject.y, subject.names)),
            "predicted": np.array(self.texts(evaluation.answer, subject.names)),
            "confidence": 1 / (1 + np.exp(-abs(evaluation.margin))),
            "loss": evaluation.loss,
        }

    def exhibits(self, subject: Subject) -> Arrays:
        has = subject.y > 0
        given = subject.evaluation.answer > 0
        counts = [(has & given).sum(0), (has & ~given).sum(0), (~has & given).sum(0)]
        return {"label_counts": np.stack(counts, 1)}

    def by_label(self, subject: Subject) -> list[LabelScore]:
        scores = []
        for name, has, given in zip(subject.class_names, subject.y.T > 0, subject.evaluation.answer.T > 0, strict=True):
            found = int((has & given).sum())
            rows = int(has.sum())
            answered = int(given.sum())
            accuracy = float((has == given).mean())
            f1 = ratio(2 * found, rows + answered)
            scores.append(LabelScore(name, rows, accuracy, ratio(found, answered), ratio(found, rows), f1))
        return sorted(scores, key=lambda score: (not score.rows, np.nan_to_num(score.f1)))

    def suite_description(self, subject: Subject) -> Arrays:
        return {"multi_label": np.array(True), "classes": np.array(subject.class_names)}
