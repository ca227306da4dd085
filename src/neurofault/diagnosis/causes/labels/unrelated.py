"""Labels that have nothing to do with the rows, as after sorting or shuffling one without the other.

A broken model is at chance too. But then its answers look broken, or else the labels can still be told from the inputs.
"""

from collections.abc import Callable

import numpy as np
import torch

from neurofault.core import Examples, Finding, Subject, margin
from neurofault.core.groups import sketched
from neurofault.core.linear import standardised
from neurofault.diagnosis import probe
from neurofault.diagnosis.case import Case

SHUFFLES = 40
# Standard deviations by which outputs must suit their own labels better than shuffled ones. A probe's fit varies more
# than shuffles show, since each label has also shaped the answers for the other folds.
RELATED = 4
NEIGHBOURS = 5


def finding(case: Case) -> Finding | None:
    subject = case.subject
    rows = subject.spread(case.both_sides, probe.MOST_ROWS)
    if not probe.can_probe(subject, rows) or not subject.task.answers_look_sound(subject.evaluation, subject.y):
        return None
    some = subject.take(rows)
    _, sketches = sketched(
        subject.modality.sketcher(subject.network, subject.inputs, len(subject)), some.inputs, len(rows)
    )
    views = [features[rows] for features in probe.views(case.survey)]
    if any(_tells_labels(subject, rows, features) for features in (*views, sketches)):
        return None
    if any(_neighbours_agree(some, features) for features in (views[0], sketches)):
        return None

    evidence = (
        f"The model's predictions vary as a working model's do, but they are no better than chance. Neither a linear "
        f"model nor nearest neighbours can predict the {len(rows):,} labels from the inputs, or from the model's "
        f"layers, any better than they predict shuffled labels."
    )
    if case.train is not None:
        evidence += f" On its training data, the model's {subject.task.metric} is {case.on_train.accuracy:.1%}."
    return Finding(
        "labels",
        "The labels do not match their inputs, as if one of the two had been shuffled",
        evidence,
        details={"rows": [], "split": "test", "estimate": int((~subject.evaluation.passed).sum()), "swaps": []},
        advice="Look at a few inputs beside their labels, and check the code that sorts, shuffles or joins the two.",
        examples=(Examples("Rows with their labels", subject.take(subject.spread(rows, 10))),),
        accounts_for=1,
    )


def _tells_labels(subject: Subject, rows: np.ndarray, features: np.ndarray) -> bool:
    outputs = probe.cross_fitted(subject, rows, features, np.ones(len(rows)))
    if outputs is None:
        return True  # or at least that cannot be ruled out
    y = subject.y[rows]

    def fit(labels: np.ndarray) -> float:
        margins = margin(*subject.task.scores(torch.from_numpy(outputs), torch.from_numpy(labels)))
        return -float(margins.nan_to_num(0, 0, 0).mean())

    return _beats_shuffles(fit, y, subject.seed)


def _neighbours_agree(subject: Subject, features: np.ndarray) -> bool:
    """This sees what no linear model can. Copies of a row are left out, since they would agree in any case."""
    points = torch.from_numpy(standardised(features)).float()
    copies = torch.from_numpy(subject.groups.copies)
    distances = torch.cdist(points, points).masked_fill(copies[:, None] == copies, torch.inf)
    nearest = distances.topk(NEIGHBOURS, largest=False).indices.numpy()
    ideal = subject.task.ideal(torch.from_numpy(subject.y)).numpy()

    def fit(targets: np.ndarray) -> float:
        return -float(np.square(targets[nearest] - targets[:, None]).mean())

    return _beats_shuffles(fit, ideal, subject.seed)


def _beats_shuffles(fit: Callable[[np.ndarray], float], labels: np.ndarray, seed: int) -> bool:
    rng = np.random.default_rng(seed)
    by_chance = np.array([fit(rng.permutation(labels)) for _ in range(SHUFFLES)])
    return bool(fit(labels) > by_chance.mean() + RELATED * by_chance.std())
