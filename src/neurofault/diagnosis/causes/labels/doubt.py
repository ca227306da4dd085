"""How doubtful each label is, by the model's loss and by the labels of the row's neighbours in its embedding."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional as F

from neurofault.core import Evaluation
from neurofault.core.evaluation import KEPT

REFERENCE_ROWS = 10_000  # neighbours are sought among so many, so that the work does not grow with the rows' square
NEIGHBOURS = 20
BATCH = 1024  # rows whose neighbours are sought at once
ROWS_PER_CLASS = 20  # that a linear probe needs
ROWS_PER_FEATURE = 5  # with which it cannot memorise
# These weigh the neighbours and the probe beside the loss. On rows that the model has not been trained on, the loss is
# the better judge, and the neighbours only order rows of about equal loss.
WEIGHT_ON_TRAIN = 0.5
WEIGHT_ON_UNSEEN = 0.05


@dataclass(frozen=True)
class Opinion:
    """A classifier's `top` classes for each row, the best first, their `scores`, and its `loss` on the row's label."""

    top: np.ndarray
    scores: np.ndarray
    loss: np.ndarray

    @property
    def predicted(self) -> np.ndarray:
        return self.top[:, 0]

    @property
    def margin(self) -> np.ndarray:
        """How far the best score is ahead of the second, which says how sure the classifier is."""
        return self.scores[:, 0] - self.scores[:, 1]

    def score(self, label: int | np.ndarray) -> np.ndarray:
        """Returns each row's score for a class. One that is not among its top classes gets the lowest of theirs."""
        is_label = self.top == np.reshape(label, (-1, 1))
        return np.where(is_label, self.scores, self.scores[:, -1:]).max(1)


def of_model(evaluation: Evaluation) -> Opinion:
    return Opinion(evaluation.top, evaluation.scores.clip(-1e30), evaluation.loss.clip(0, 1e30))


def of_probe(
    fit_features: np.ndarray, fit_labels: np.ndarray, features: np.ndarray, labels: np.ndarray, accuracy: float
) -> Opinion | None:
    """Returns the opinion of a linear classifier that is fitted to other rows, and so cannot have memorised these.

    There is none if it falls clearly short of the model's `accuracy` on those, since its mistakes would accuse labels.
    """
    from scipy.special import log_softmax
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    classes, sizes = np.unique(fit_labels, return_counts=True)
    if len(classes) < 2 or sizes.min() < 2 or sizes.mean() < ROWS_PER_CLASS or not np.isin(labels, classes).all():
        return None
    probe = LinearDiscriminantAnalysis("lsqr", "auto").fit(fit_features.astype(float), fit_labels)
    probe_error = 1 - probe.score(fit_features, fit_labels)
    tolerated_error = 1.3 * (1 - accuracy) + 0.005
    # A probe that is better than a weak model on few rows has memorised them, and is sure and wrong on others.
    has_memorised = len(fit_labels) < ROWS_PER_FEATURE * fit_features.shape[1] and probe_error < 1 - accuracy - 0.1
    if probe_error > tolerated_error or has_memorised:
        return None

    logits = probe.decision_function(features)
    if logits.ndim == 1:  # of two classes, only the second gets a score
        logits = np.stack([np.zeros_like(logits), logits], 1)
    scores = log_softmax(logits, 1)
    top = np.argsort(-scores)[:, :KEPT]
    label_scores = scores[np.arange(len(labels)), np.searchsorted(classes, labels)]
    return Opinion(classes[top], np.take_along_axis(scores, top, 1), -label_scores)


def neighbour_labels(embedding: np.ndarray, labels: np.ndarray, groups: np.ndarray, rows: int) -> np.ndarray:
    """Returns (rows, neighbours): for each of the first `rows`, the labels of the rows that are nearest by angle.

    More neighbours than a class has rows would outvote it.
    """
    rows_per_class = min(len(embedding), REFERENCE_ROWS) / len(np.unique(labels))
    return labels[neighbours(embedding, groups, rows, int(np.clip(rows_per_class / 4, 1, NEIGHBOURS)))]


def neighbours(embedding: np.ndarray, groups: np.ndarray, rows: int, count: int) -> np.ndarray:
    """Rows of one group are copies, so they do not count as each other's neighbours."""
    standardised = (embedding - embedding.mean(0)) / (embedding.std(0) + 1e-6)
    points = F.normalize(torch.from_numpy(standardised).float())
    reference = np.sort(np.random.default_rng(0).permutation(len(points))[:REFERENCE_ROWS])
    reference_points = points[reference].T

    batches = []
    for start in range(0, rows, BATCH):
        batch = slice(start, min(start + BATCH, rows))
        cosines = points[batch] @ reference_points
        is_copy = torch.from_numpy(groups[batch, None] == groups[reference])
        nearest = cosines.masked_fill_(is_copy, -2).topk(count).indices.numpy()
        batches.append(reference[nearest])
    return np.concatenate(batches)


def doubt(loss: np.ndarray, neighbours: np.ndarray, labels: np.ndarray, weight: float) -> np.ndarray:
    """Returns the loss, and more where few `neighbours` have the row's label. It is 0 where all are sure of it."""
    agreement = (neighbours == labels[:, None]).mean(1)
    return loss - weight * np.log((agreement + 0.2) / 1.2)
