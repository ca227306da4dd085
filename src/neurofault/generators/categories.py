"""Failures that also change one category of a table's row.

Two categories lie as far apart as the labels of their rows differ in the data: the value difference metric of Stanfill
and Waltz. So a change that would rightly change the answer, as from first class to third, lies far away.
"""

import numpy as np
from torch import Tensor

from neurofault.core import Arrays, Subject
from neurofault.generators.judge import Search, failing, rechecked

LEAST_ROWS = 10  # of a category, to tell where it lies
MOST_CATEGORIES, MOST_TRIED = 100, 50  # the commonest of a column, and the nearest for a seed
Distances = dict[int, tuple[np.ndarray, np.ndarray]]  # by column: some categories, and the distance between each two


def distances(subject: Subject) -> Distances:
    columns = subject.data.origin.columns
    if columns is None or not columns.categories or subject.network.space.kind != "table":
        return {}
    x, y, found = np.asarray(subject.data.x[subject.index]), subject.y, {}
    for column in np.flatnonzero(columns.categorical & ~columns.frozen).tolist():
        codes, counts = np.unique(x[~np.isnan(x[:, column]), column], return_counts=True)
        order = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
        if len(codes := codes[order[counts[order] >= LEAST_ROWS]]) < 2:
            continue
        own = [y[x[:, column] == code] for code in codes]
        if y.ndim == 1:  # the total variation between the classes' shares
            shares = np.stack([np.bincount(one, minlength=y.max() + 1) / len(one) for one in own])
            found[column] = codes, np.stack([abs(shares - one).sum(1) / 2 for one in shares])
        else:
            means = np.stack([one.mean(0) for one in own]) / np.where(np.ptp(y, 0) > 0, np.ptp(y, 0), 1)
            found[column] = codes, abs(means - means[:, None]).max(2)
    return found


def exchanged(search: Search, final: Tensor, apart: Distances) -> Arrays:
    """For each seed that is still unbroken, the nearest exchange that makes its final input fail."""
    network, seeds, budget = search.network, search.seeds, search.budget
    stored, sizes = search.ball.store(search.everyone, final)
    trials = []
    for seed in np.flatnonzero(~search.known[0].any(1).cpu().numpy()).tolist():
        near = sorted(
            (distance, seed, column, code)
            for column, (codes, table) in apart.items()
            for row in table[codes == stored[seed, column]]
            for code, distance in zip(codes, row, strict=True)
            if distance <= budget.distance and code != stored[seed, column]
        )
        trials += near[: min(MOST_TRIED, (budget.queries or 10**9) - int(search.spent[seed]))]
    if not trials:
        return {}
    distance, who, column, code = map(np.array, zip(*trials, strict=True))
    x, y = stored[who], search.y[network.tensor(who)]
    x[np.arange(len(x)), column] = code
    search.charge(network.tensor(who), 1)
    wrong = failing(network, out := rechecked(network, x), y)
    keep = np.flatnonzero((wrong >= 0).cpu().numpy())
    keep = keep[np.unique(who[keep], return_index=True)[1]]
    return {
        "x": x[keep],
        "y": seeds.y[who[keep]],
        "predicted": network.task.answer(out, wrong).cpu().numpy()[keep],
        "source": seeds.rows[who[keep]],
        "distance": np.maximum(distance, sizes[who])[keep],
        "beyond": np.zeros(len(keep), bool),
    }
