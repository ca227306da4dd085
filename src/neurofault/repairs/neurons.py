"""Refits a few neurons, in one of two ways; rows that neither was fitted on choose between them.

`restore` suits broken neurons: it takes the ranking's best, then the next best, for as long as that helps.
`realign` suits failures that are inputs of a kind of their own, as a backdoor's are.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from neurofault.core.progress import track
from neurofault.core.subject import Subject
from neurofault.localizers import refit
from neurofault.localizers.edits import Edit
from neurofault.localizers.ranking import Focus, Neuron, Ranking, neuron
from neurofault.localizers.sampling import split
from neurofault.localizers.table import LOCALIZERS
from neurofault.metrics.statistics import luck
from neurofault.repairs.fitting import Fit, Fitter
from neurofault.repairs.job import Job, Patch, patched
from neurofault.repairs.table import Neurons

MOST_BROKEN = 5  # the most neurons that `restore` takes
AIM = 0.4  # the share of the allowed drop to aim for: unseen rows lose more than those that were fitted


def mend(job: Job, settings: Neurons) -> Patch:
    subject, focus, outcome = job.subject, job.focus, job.subject.outcome
    anatomy, everything = subject.network.anatomy, np.arange(len(subject))
    anatomy.require_neurons()
    rows, check = split(subject, everything, focus.failures(outcome), 0.3)
    if not (focus.failures(outcome)[rows].any() and outcome.passed[rows].any() and len(check)):
        return Patch({})
    fitter, given = Fitter(subject, focus), _given(subject, settings, focus)
    if given is None:
        ranked = [trial.edit for trial in refit.trials(subject, focus, rows, check, 1, 1.0)]
    else:
        ranked = fitter.started(given[: min(settings.top, MOST_BROKEN)], rows)
    if not ranked:
        return Patch({})

    best = fitter.restore(ranked[:1], rows, outcome)
    for count in track(list(_counts(min(settings.top, MOST_BROKEN))), "repair"):
        # Localizing again keeps one fault from hiding another.
        pool = ranked if given is not None else _next(subject, focus, best, rows, check, count)
        fresh = [edit for edit in pool if edit.numbers[0] not in best.numbers][: count - len(best.edits)]
        if not fresh or not _helps(focus, best, more := fitter.restore(best.edits + fresh, rows, best.outcome), check):
            break
        best = more
    numbers = fitter.strongest(rows, settings.top) if given is None else given[: settings.top]
    if focus.label is None and _helps(focus, best, wide := fitter.realign(numbers, rows), check, 0.3):
        while len(numbers) > 1:
            fewer = fitter.realign(numbers[: len(numbers) // 2], rows)
            with_fewer, with_all = fitter.misalignments([fewer, wide], check)
            if with_fewer > 1.05 * with_all:
                break
            wide, numbers = fewer, fewer.numbers
        best = fitter.realign(numbers, everything)
    else:
        best = fitter.restore(best.edits, everything, best.outcome, 0.5)
    weights = best.weights() if focus.label is None else best.weights(_stretch(job, best))
    return Patch(weights, tuple(neuron(anatomy, number, 0.0, "") for number in best.numbers))


def _counts(most: int) -> Iterator[int]:
    return (count for count in range(2, most + 1) if count <= 3 or count == most)


def _given(subject: Subject, settings: Neurons, focus: Focus) -> list[int] | None:
    """A fixed ranking. The default localizer has none."""
    ranking = settings.ranking
    if ranking is None and settings.localizer == "refit":
        return None
    if ranking is None:
        method = LOCALIZERS[settings.localizer]()
        ranking = method.code().rank(subject, method, focus, settings.top)
    neurons = ranking.neurons if isinstance(ranking, Ranking) else ranking
    pairs = [(n.layer, n.index) if isinstance(n, Neuron) else n for n in neurons]
    return list(dict.fromkeys(subject.network.anatomy.number(*pair) for pair in pairs))


def _next(subject: Subject, focus: Focus, fit: Fit, rows: np.ndarray, check: np.ndarray, count: int) -> Sequence[Edit]:
    if not (focus.failures(fit.outcome)[rows].any() and fit.outcome.passed[rows].any()):
        return ()
    with patched(subject, fit.weights()) as now:
        now.known = fit.outcome
        return [trial.edit for trial in refit.trials(now, focus, rows, check, count, 0.25)]


def _helps(focus: Focus, fit: Fit, other: Fit, rows: np.ndarray, gain: float = 0.1) -> bool:
    """The other fit plainly fixes more of the rows than it breaks, or breaks no more and removes `gain` of the loss."""
    before, after = fit.outcome, other.outcome
    fixed, broken = ((a.passed & ~b.passed)[rows].sum() for a, b in ((after, before), (before, after)))
    if focus.label is not None and focus.failures(after)[rows].sum() < focus.failures(before)[rows].sum() - broken:
        return True
    lower = after.loss[rows].sum() < (1 - gain) * before.loss[rows].sum()
    return luck(fixed, broken) < 0.05 or (fixed > broken and lower)


def _stretch(job: Job, fit: Fit) -> float:
    """Fixing one kind of failure trades against the others. This is how far the allowed drop lets the change go."""
    subject, low, high = job.subject, 0.0, 4.0
    for _ in range(6):
        factor = 1.0 if high - low == 4 else (low + high) / 2
        after = subject.outcome_with(fit.weights(factor), np.arange(len(subject)))
        if subject.outcome.accuracy - after.accuracy > AIM * job.max_drop:
            high = factor
        elif job.focus.failures(after).any():
            low = factor
        else:
            return factor
    return low
