"""Embeddings: the model returns features, and a row is right if the nearest other row has its label.

That is recall@1, by cosine similarity and leaving each row out. A row's answer depends on all the other rows, so
nothing that changes one row at a time applies, such as a search for failures.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from neurofault.core import Arrays, Data, Evaluation, Guess, Model, Need, Subject, all_labels, margin
from neurofault.core.anatomy import Anatomy
from neurofault.core.devices import precise
from neurofault.core.errors import InputError, counted
from neurofault.core.evaluation import KEPT, NEAR_CHANCE
from neurofault.core.options import POOLINGS, Options
from neurofault.core.sampling import in_proportion
from neurofault.core.task import TEMPERATURES, Head, Targets, TrialLoss, Wording
from neurofault.tasks import class_labels
from neurofault.tasks.one_class import OneClass

SIMILARITIES = 2**24  # that are held at once
TEMPERATURE = 0.05  # of cosine similarities, in a row's loss. Contrastive training commonly has 0.05 to 0.1.
LEAST_WIDTH = 8  # of outputs that are taken for an embedding because they have length 1
NO_ROW = -2.0  # stands for the similarity to a class that has no other row. It is below every cosine.


@dataclass(frozen=True)
class Embedding(OneClass):
    """A class's score is a row's similarity to the nearest other row of that class."""

    normalised: bool = False  # the module itself gives them length 1

    name = "embedding"
    metric = "recall@1"
    offers = frozenset({Need.CLASSES})
    keeps_outputs = True
    widest_spread = 60  # as for logits: inputs that are far too large drown the biases, and hide any fault in those
    wording = Wording(
        heading="Recall@1",
        nature="an embedding is judged against all the other rows",
        obstacle="the model gives embeddings",
        about_mistakes="A row counts as right when the nearest other row, by the cosine of their embeddings, has its "
        "label. The label of that row is the model's answer, and the cosine is its confidence.",
    )

    @classmethod
    def suggested_by(cls, model: Model, data: Data, out: Tensor | None) -> bool:
        """By --pooling, by a model of transformers that has no head, or by many outputs that have length 1."""
        if model.pooling is not None or getattr(model.module, "base_model", None) is model.module:
            return True
        if out is None or model.classes is not None:
            return False
        y = all_labels(data)
        classes = y.shape[1] if y.size > len(y) else len(set(y.ravel().tolist()))
        are_probabilities = bool(((out.abs().sum(1) - 1).abs() < 0.1).all())  # sure ones have length 1 too
        return out.shape[1] >= max(LEAST_WIDTH, classes + 1) and _has_length_1(out) and not are_probabilities

    @classmethod
    def prepared(cls, model: Model) -> Model:
        """The pooler of a text encoder is seldom trained for similarity, so its tokens are averaged instead."""
        if model.tokenizer is None or model.pooling is not None or model.output is not None:
            return model
        guess = Guess(
            "output", "Where the model gives a vector for each token, the embedding is their mean.", "--pooling"
        )
        return replace(model, pooling="mean", guesses=(*model.guesses, guess))

    @classmethod
    def of(cls, model: Model, head: Head) -> Embedding:
        return cls(head.example.shape[1], _has_length_1(head.example))

    def targets(self, data: Data, model: Model) -> Targets:
        values, y = np.unique(class_labels.one_per_row(all_labels(data)), return_inverse=True)
        y = y[: len(data)]
        alone = int((np.bincount(y) == 1).sum())
        if alone == len(y) or len(np.unique(y)) < 2:
            found = "no two rows have the same label" if alone == len(y) else "all rows have the same label"
            raise InputError(
                f"An embedding is scored by whether the nearest other row has the same label, but {found}. "
                "Give at least two classes, with two rows or more of each."
            )
        names = tuple(class_labels.as_written(data, values))
        if not alone:
            return Targets(y, names)
        sentence = f"{counted(alone, 'row')} counted as wrong, since no other row has the same label."
        return Targets(y, names, (Guess("labels", sentence, "--label", doubtful=True),))

    def describe(self, anatomy: Anatomy) -> str:
        return f"an embedding of {self.width} values{', of length 1' if self.normalised else ''}"

    def observe(self, out: Tensor, y: Tensor) -> dict[str, Tensor]:
        return {"outputs": out}

    def context(self, rows: np.ndarray, count: int) -> np.ndarray:
        return np.arange(count)

    def judge(self, observed: Arrays, y: np.ndarray) -> Evaluation:
        points = F.normalize(torch.from_numpy(observed["outputs"]).double()).float()
        labels = torch.from_numpy(y)
        blocks = torch.arange(len(y)).split(max(SIMILARITIES // len(y), 1))
        parts = [_judged(points, labels, rows) for rows in blocks]
        judged = {name: torch.cat([part[name] for part in parts]).numpy() for name in parts[0]}
        return Evaluation(label=y, answer=judged["predicted"], outputs=points.numpy(), **judged)

    def near_chance(self, evaluation: Evaluation, y: np.ndarray) -> float | None:
        """By chance, the nearest row is any other."""
        sizes = np.bincount(evaluation.label)
        by_chance = float((sizes * (sizes - 1)).sum() / (sizes.sum() * (sizes.sum() - 1)))
        hardly_above = evaluation.accuracy <= min(by_chance + NEAR_CHANCE * (1 - by_chance), 3 * by_chance)
        return by_chance if hardly_above else None

    def feedings(self, model: Model) -> list[Options]:
        if model.pooling is None:
            return []
        return [{"pooling": pooling} for pooling in POOLINGS if pooling != model.pooling]

    def spread(self, y: np.ndarray) -> np.ndarray:
        """Two rows of a class at a time, since one alone has no neighbour to find."""
        return in_proportion(y, together=2)

    def partners(self, y: np.ndarray) -> np.ndarray:
        """A class of two or three rows would have a row alone on one side."""
        small = np.bincount(y)[y] < 4
        return np.where(small, y, y.max() + 1 + np.arange(len(y)))

    def trial_order(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        shuffled = rng.permutation(len(y))
        return shuffled[self.spread(y[shuffled])]

    def trial_loss(self, out: Tensor, y: Tensor) -> TrialLoss:
        """The loss of neighbourhood components analysis (Goldberger et al., 2004), at its best temperature."""
        points = F.normalize(precise(out))
        others = ~torch.eye(len(y), dtype=torch.bool, device=out.device)
        same = (y == y[:, None]) & others
        similarities = points @ points.T
        spread = similarities[others].std().nan_to_num(0).clamp_min(1e-20)
        losses = [_loss(similarities.where(others, -torch.inf) / (spread * one), same) for one in TEMPERATURES]
        has_partner = same.any(1)
        best = min(float(loss[has_partner].sum()) for loss in losses) / max(int(has_partner.sum()), 1)
        return TrialLoss(best, float(out.std()))

    def missing_classes(self, subject: Subject) -> np.ndarray:
        """The model has no classes of its own."""
        return np.zeros(0, int)

    def is_even(self, subject: Subject) -> bool:
        return True

    def gaps(self, first: Evaluation, second: Evaluation) -> np.ndarray:
        return np.linalg.norm(first.outputs - second.outputs, axis=1) / 2

    def features(self, prediction: Tensor, anatomy: Anatomy) -> Tensor:
        return F.normalize(prediction)[0]

    def require_comparable(self, recorded: Arrays, subject: Subject, baseline: str) -> None:
        """A row's answer depends on every other row and label, and the baseline keeps no embedding to judge anew."""
        everyone = np.arange(len(subject))
        same_rows = np.array_equal(recorded["rows"], subject.index)
        if not same_rows or self.rejudged(recorded, everyone, subject, everyone).relabelled.any():
            raise InputError(
                f"The baseline {baseline} has other {'labels' if same_rows else 'rows'}, and recall@1 depends on them "
                "all. Give the same data, or make a new baseline with the earlier model on this data."
            )

    def advice_near_chance(self, subject: Subject) -> str:
        return f"Check {subject.modality.feeding_options}, and the output that is the embedding (--output, --pooling)."

    def confidence(self, evaluation: Evaluation) -> np.ndarray:
        return evaluation.scores[:, 0].clip(0, 1)

    def summary(self, evaluation: Evaluation, y: np.ndarray) -> str:
        wrong = int((~evaluation.passed).sum())
        return (
            f"Recall@1 is {evaluation.accuracy:.2%} on {len(evaluation.label):,} inputs: for {wrong:,} of them, the "
            "nearest other input has another label."
        )


def _has_length_1(out: Tensor) -> bool:
    return bool(((out.norm(dim=1) - 1).abs() < 2e-3).all())


def _loss(scores: Tensor, same: Tensor) -> Tensor:
    """For each row, minus the log of the softmax's share that falls on rows of its own class."""
    return scores.logsumexp(1) - scores.where(same, -torch.inf).logsumexp(1)


def _judged(points: Tensor, labels: Tensor, rows: Tensor) -> dict[str, Tensor]:
    """Some rows' part of an `Evaluation`. `points` have length 1."""
    similarities = (points[rows] @ points.T).scatter_(1, rows[:, None], NO_ROW)
    own = labels[rows]
    by_class = similarities.new_full((len(rows), int(labels.max()) + 1), NO_ROW)
    by_class.scatter_reduce_(1, labels.expand_as(similarities), similarities, "amax")
    best = by_class.topk(min(KEPT, by_class.shape[1]))
    return {
        "predicted": labels[similarities.argmax(1)],
        "margin": margin(by_class, own),
        "loss": _loss(similarities / TEMPERATURE, labels == own[:, None]),
        "top": best.indices.int(),
        "scores": best.values,
    }
