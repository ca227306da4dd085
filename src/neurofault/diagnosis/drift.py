"""Whether the data's inputs are of another kind than the training data's. The model takes no part in this."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy
import torch
from torch import Tensor

from neurofault.core import Arrays, Subject
from neurofault.core.groups import WIDTH
from neurofault.core.linear import standardised, told_apart
from neurofault.core.sketches import Sketcher, narrowed
from neurofault.diagnosis.contrast import contrast
from neurofault.diagnosis.outcome import P_VALUE

MOST_ROWS = 500  # of each
LEAST_ROWS = 20
LEAST_AUC = 0.7  # of a classifier that tells the two apart

Description = tuple[Tensor, dict[str, Tensor]]  # of some rows: their sketches, and their traits by name


@dataclass(frozen=True)
class Drift:
    auc: float
    description: str  # a clause such as "its images are more often blurred", or "" if no one trait tells the two apart
    rows: np.ndarray  # of the data, that were compared
    train_rows: np.ndarray  # likewise
    points: np.ndarray  # the sketches of both, standardised

    @property
    def summary(self) -> str:
        return f"The data differs from the training data{f': {self.description}' if self.description else ''}"

    @property
    def evidence(self) -> str:
        return f"A linear classifier tells their inputs apart, with an area under the ROC curve of {self.auc:.2f}."


def drift(subject: Subject, rows: np.ndarray, train: Subject, fed_apart: bool) -> Drift | None:
    """A classifier two-sample test (Lopez-Paz and Oquab, 2017), on as many rows of each class from both.

    With `fed_apart`, the two are stored in different ways, so they are compared as the model gets them.
    """
    rows, train_rows = _matched(subject, rows, train)
    if len(rows) < LEAST_ROWS:
        return None
    sketcher = subject.modality.sketcher(subject.network, subject.inputs, len(subject))
    describe = _as_fed if fed_apart else _as_stored
    sketches, traits = _described(subject, sketcher.parts(rows), partial(describe, sketcher))
    train_sketches, train_traits = _described(train, sketcher.parts(train_rows), partial(describe, sketcher))
    if sketches.shape != train_sketches.shape:
        return None
    points = standardised(np.r_[sketches, train_sketches])
    # The size of a sketch shows inputs that are only more spread out, such as noisy ones.
    plain = np.c_[abs(points).mean(1), _oddness(points), *(np.r_[traits[name], train_traits[name]] for name in traits)]
    is_data = np.repeat([True, False], len(rows))
    tests = [told_apart(features, is_data) for features in (scipy.stats.rankdata(plain, axis=0), points)]
    p_value, auc = max(tests, key=lambda test: test[1])
    if auc < LEAST_AUC or p_value >= P_VALUE:
        return None
    description = contrast(subject.take(rows), traits, train.take(train_rows), train_traits)
    return Drift(auc, description, rows, train_rows, points)


def _oddness(points: np.ndarray) -> np.ndarray:
    """The Mahalanobis distance, which shows inputs whose values no longer go together as they did."""
    precision = np.linalg.inv(points.T @ points / len(points) + 0.01 * np.eye(points.shape[1]))
    return (points @ precision * points).sum(1)


def _matched(subject: Subject, rows: np.ndarray, train: Subject) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(subject.seed)
    rows = rng.permutation(rows)[:MOST_ROWS]
    ours = []
    theirs = []
    for label in np.unique(subject.classes[rows]):
        own = rows[subject.classes[rows] == label]
        of_train = rng.permutation(np.flatnonzero(train.classes == label))
        count = min(len(own), len(of_train))
        ours.append(own[:count])
        theirs.append(of_train[:count])
    return np.concatenate(ours), np.concatenate(theirs)


def _described(
    subject: Subject, parts: Iterable[np.ndarray], describe: Callable[[Subject, np.ndarray], Description]
) -> tuple[np.ndarray, Arrays]:
    descriptions = [describe(subject, subject.batch(part).stored) for part in parts]
    sketches = torch.cat([narrowed(sketch, WIDTH).cpu() for sketch, _ in descriptions])
    traits = {}
    for name in descriptions[0][1]:
        traits[name] = torch.cat([own[name].cpu() for _, own in descriptions]).nan_to_num(0).numpy()
    return sketches.numpy(), traits


def _as_stored(sketcher: Sketcher, subject: Subject, stored: np.ndarray) -> Description:
    x = subject.network.decode(stored)
    return sketcher.views(x)[:, 0], subject.modality.traits(subject.network.space, stored, x)


def _as_fed(_: Sketcher, subject: Subject, stored: np.ndarray) -> Description:
    network = subject.network
    values = network.preprocess(network.decode(stored)).flatten(1).float().nan_to_num(0)
    return values, {"size": values.abs().mean(1), "steps": values.diff().abs().sum(1)}
