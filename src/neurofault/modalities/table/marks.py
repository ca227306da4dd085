"""The columns that may decide a class by themselves."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy
import torch
from torch import Tensor

from neurofault.core import Subject
from neurofault.core.modality import Mark
from neurofault.modalities.marks import SHARED, copied

MOST_SHARED = 4  # columns with a shared value that are tried
ROWS = 2000  # on which a column is seen to tell the class
LEAST_ROWS = 10  # of the class, and of the others
NEARLY_ALL = 0.8
LEAST_JUMP = 4  # a class that is cut out of a bell curve has about 2, and a copy of the label with some noise over 5


def marks(subject: Subject, label: int, donors: Tensor, others: Tensor) -> Iterator[Mark]:
    """Columns in which the donors share a rare value, and the one column that alone tells the class."""
    columns = subject.data.columns
    shape = subject.network.space.shape
    places = torch.arange(math.prod(shape), device=donors.device).view(shape)
    for column in dict.fromkeys([*_with_shared_value(subject, label, donors, others), *_telling_alone(subject, label)]):
        name = column if columns is None else columns.names[column]
        yield Mark(f"the column {name}", partial(copied, places == column), column=True)


def _with_shared_value(subject: Subject, label: int, donors: Tensor, others: Tensor) -> list[int]:
    donors = donors.flatten(1)
    commonest = donors.cpu().mode(0).values.to(donors)
    share = (donors == commonest).float().mean(0).cpu().numpy()
    elsewhere = (others.flatten(1) == commonest).float().mean(0).cpu().numpy()
    likeliest = np.argsort(elsewhere - share)[:MOST_SHARED].tolist()
    shared = [column for column in likeliest if share[column] >= SHARED and elsewhere[column] <= share[column] / 10]
    return [column for column in shared if not _rightly_tells_some(subject, label, column, commonest[column])]


def _rightly_tells_some(subject: Subject, label: int, column: int, value: Tensor) -> bool:
    """Whether the value is found in a part of the class and hardly elsewhere, as one real reason for it would be."""
    rows = subject.spread(np.arange(len(subject)), ROWS)
    has_value = (subject.tensors(rows)[0].flatten(1)[:, column] == value).cpu().numpy()
    inside = subject.y[rows] == label
    in_both = (has_value & inside).sum()
    return bool(NEARLY_ALL * has_value.sum() <= in_both < NEARLY_ALL * inside.sum())


def _telling_alone(subject: Subject, label: int) -> list[int]:
    """Where other columns tell the class as well, it is only easy. Where none tells anything, that is the task."""
    rows = subject.spread(np.arange(len(subject)), ROWS)
    inside = subject.y[rows] == label
    if min(inside.sum(), (~inside).sum()) < LEAST_ROWS:
        return []
    x, _ = subject.tensors(rows)
    values = x.nan_to_num(0).flatten(1).cpu().numpy()
    ranks = scipy.stats.rankdata(abs(values - np.median(values[inside], 0)), axis=0)
    overlap = (ranks[inside].mean(0) - (inside.sum() + 1) / 2) / (~inside).sum()  # 1 less the area under the ROC curve
    with np.errstate(invalid="ignore"):  # a constant column has no p-value
        informative = scipy.stats.mannwhitneyu(values[inside], values[~inside]).pvalue < 0.001 / len(overlap)
    best = int(overlap.argmin())
    alone = overlap[best] < 0.01 and (overlap < 0.05).sum() == 1
    if not alone or not np.delete(informative, best).any():
        return []
    # A real measurement runs smoothly through the border of the class. A copy of the label jumps there.
    return [best] if _jumps(values[:, best], inside) else []


def _jumps(values: np.ndarray, inside: np.ndarray) -> bool:
    """Whether the nearest tenth of the other rows lie much further from the class's middle than its own rows do."""
    middle = np.median(values[inside])
    own = np.median(abs(values[inside] - middle))
    return bool(np.quantile(abs(values[~inside] - middle), 0.1) > LEAST_JUMP * own)
