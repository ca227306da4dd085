"""How doubtful each label is, by the model's loss and by the labels of the row's neighbours in its embedding."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional as F

from neurofault.core import Evaluation
from neurofault.core.evaluation import KEPT

REFERENCE = 10_000  # rows among which neighbours are sought, so that the work grows with the rows and not their square
NEIGHBOURS = 20
ROWS_PER_CLASS = 20  # that a linear probe needs
# The weights of neighbours and probe beside the loss. On rows that the model has not learned, the loss is the better
# judge, and the neighbours only order rows of about equal loss.
LEARNED, UNSEEN = 0.5, 0.05


@dataclass(frozen=True)
class Opinion:
    """A classifier's `top` classes for each row, the best first, their `scores`, and its `loss` on the row's label."""

    top: np.ndarray
    scores: np.ndarray
    loss: np.ndarray

    @property
    def answer(self) -> np.ndarray:
        return self.top[:, 0]

    @property
    def sure(self) -> np.ndarray:
        return self.scores[:, 0] - self.scores[:, 1]

    def score(self, label: int | np.ndarray) -> np.ndarray:
        """A class that is not among a row's top ones gets the lowest of their scores."""
        return np.where(self.top == np.reshape(label, (-1, 1)), self.scores, self.scores[:, -1:]).max(1)


def of_model(evaluation: Evaluation) -> Opinion:
    return Opinion(evaluation.top, evaluation.scores.clip(-1e30), evaluation.loss.clip(0, 1e30))


def of_probe(
    known: np.ndarray, known_labels: np.ndarray, points: np.ndarray, labels: np.ndarray, accuracy: float
) -> Opinion | None:
    """A linear classifier that is fitted to other rows, and so cannot have learned these by heart.

    There is none if it falls clearly short of the model's `accuracy` on those: its mistakes would accuse labels.
    """
    from scipy.special import log_softmax
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    classes, sizes = np.unique(known_labels, return_counts=True)
    if len(classes) < 2 or sizes.min() < 2 or sizes.mean() < ROWS_PER_CLASS or not np.isin(labels, classes).all():
        return None
    probe = LinearDiscriminantAnalysis("lsqr", "auto").fit(known.astype(float), known_labels)
    if 1 - probe.score(known, known_labels) > 1.3 * (1 - accuracy) + 0.005:
        return None
    scores = probe.decision_function(points)
    scores = log_softmax(np.stack([0 * scores, scores], 1) if scores.ndim == 1 else scores, 1)
    top, own = np.argsort(-scores)[:, :KEPT], scores[np.arange(len(labels)), np.searchsorted(classes, labels)]
    return Opinion(classes[top], np.take_along_axis(scores, top, 1), -own)


def neighbours(embedding: np.ndarray, labels: np.ndarray, groups: np.ndarray, asked: int) -> np.ndarray:
    """(asked, neighbours): for each of the first rows, the labels of the rows that are nearest by angle.

    Rows of one group are copies, and so no witnesses for each other.
    """
    points = F.normalize(torch.from_numpy((embedding - embedding.mean(0)) / (embedding.std(0) + 1e-6)).float())
    known = np.sort(np.random.default_rng(0).permutation(len(points))[:REFERENCE])
    # More neighbours than a class has rows would outvote it.
    count = int(np.clip(len(known) / len(np.unique(labels)) / 4, 1, NEIGHBOURS))
    found, library = [], points[known].T
    for start in range(0, asked, 1024):
        part = slice(start, min(start + 1024, asked))
        nearness = (points[part] @ library).masked_fill_(torch.from_numpy(groups[part, None] == groups[known]), -2)
        found.append(labels[known][nearness.topk(count).indices.numpy()])
    return np.concatenate(found)


def doubt(loss: np.ndarray, near: np.ndarray, labels: np.ndarray, weight: float) -> np.ndarray:
    """The loss, and more where few neighbours share the label. It is 0 for a label that all are sure of."""
    return loss - weight * np.log(((near == labels[:, None]).mean(1) + 0.2) / 1.2)
