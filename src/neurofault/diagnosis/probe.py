"""What a linear model can read from a network's own layers. A sound network does about as well as that, or better."""

import numpy as np
import torch

from neurofault.core import Need, Paired, Subject, split
from neurofault.core.linear import standardised
from neurofault.core.shares import answers_among
from neurofault.diagnosis.survey import Survey

MOST_ROWS = 3000
LEAST_ROWS = 60
LEAST_ROWS_PER_CLASS = 5
HALVINGS = 2  # of the rows, which gives four folds


def can_probe(subject: Subject, rows: np.ndarray) -> bool:
    classes = len(np.unique(subject.classes[rows]))
    enough = min(len(rows), MOST_ROWS) >= max(LEAST_ROWS, LEAST_ROWS_PER_CLASS * classes)
    return enough and subject.network.offers(Need.ONE_ANSWER)


def views(survey: Survey) -> list[np.ndarray]:
    """The last layers alone, which few rows suffice for, and with the earlier ones."""
    late = np.c_[survey.outputs, survey.embedding.clip(0)]
    return [late, np.c_[late, survey.middle.clip(0), survey.first]]


def cross_fitted(subject: Subject, rows: np.ndarray, features: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """The probe's outputs for the rows, each from a fit to other rows. None if the rows cannot be split.

    `features` and `weights` have an entry for each of the rows, which are in ascending order.
    """
    features = standardised(features)
    y = subject.y[rows]
    outputs = None
    folds = _folds(subject, rows)
    for fold in np.unique(folds):
        inside = folds == fold
        if (~inside).sum() < LEAST_ROWS / 2:
            return None
        predicted = subject.task.probe(features[~inside], y[~inside], weights[~inside], features[inside])
        if outputs is None:
            outputs = np.zeros((len(rows), predicted.shape[1]), np.float32)
        outputs[inside] = predicted
    return outputs


def against_model(subject: Subject, survey: Survey, rows: np.ndarray) -> Paired | None:
    """The model's own answers, and those of the best probe. Neither gains from the classes' shares in these rows."""
    if not can_probe(subject, rows):
        return None
    rows = subject.spread(rows, MOST_ROWS)
    weights = subject.task.neutral_weights(subject)[rows]
    own = _right_among_present_classes(subject, rows)
    comparisons = []
    for features in views(survey):
        outputs = cross_fitted(subject, rows, features[rows], weights)
        if outputs is None:
            return None
        scores, right = subject.task.scores(torch.from_numpy(outputs), torch.from_numpy(subject.y[rows]))
        comparisons.append(Paired.of(subject, rows, own, (scores.argmax(1) == right).numpy()).weighted(weights))
    return max(comparisons, key=lambda comparison: comparison.gain)


def _right_among_present_classes(subject: Subject, rows: np.ndarray) -> np.ndarray:
    """A probe never gives a class that the rows lack, so the model is spared those too."""
    evaluation = subject.evaluation[rows]
    if not subject.network.offers(Need.CLASS_SCORES):
        return evaluation.passed
    return answers_among(evaluation, np.unique(subject.y[rows])) == subject.y[rows]


def _folds(subject: Subject, rows: np.ndarray) -> np.ndarray:
    """A number for each row, from halving the rows again and again."""
    folds = np.zeros(len(rows), int)
    for halving in range(HALVINGS):
        for fold in np.unique(folds):
            inside = folds == fold
            kept, _ = split(subject, rows[inside], 0.5)
            folds[inside & ~np.isin(rows, kept)] += 2**halving
    return folds
