"""Refits a few neurons, in one of two ways; rows that neither was fitted on choose between them.

`restore` suits broken neurons: it takes the ranking's best, then the next best, for as long as that helps.
`realign` suits failures that carry a mark, as a backdoor's do: it makes the neurons blind to the mark. It also shifts
the boundary between two classes, where a sound model confuses them.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from neurofault.base.progress import track
from neurofault.base.statistics import sign_test
from neurofault.core import Subject
from neurofault.localizers import refit
from neurofault.localizers.edits import Edit
from neurofault.localizers.ranking import Focus, neuron, numbers
from neurofault.localizers.sampling import split
from neurofault.localizers.table import LOCALIZERS
from neurofault.repairs import marks
from neurofault.repairs.fitting import Fit, Fitter
from neurofault.repairs.request import Patch, Request, patched
from neurofault.repairs.table import Neurons

MOST_BROKEN = 5  # the most neurons that `restore` takes
SHIFTERS = 4  # the neurons that shift a boundary between classes; more gain nothing
AIM = 0.4  # the share of the allowed drop to aim for: unseen rows lose more than those that were fitted


def repair(request: Request, settings: Neurons) -> Patch:
    subject, focus, evaluation = request.subject, request.focus, request.subject.evaluation
    anatomy, everything = subject.network.anatomy, np.arange(len(subject))
    anatomy.require_neurons()
    rows, check = split(subject, everything, focus.failures(evaluation), 0.3)
    if not (focus.failures(evaluation)[rows].any() and evaluation.passed[rows].any() and len(check)):
        return Patch({})
    fitter, given = Fitter(subject, focus), _given(subject, settings, focus)
    if given is None:
        ranked = [trial.edit for trial in refit.trials(subject, focus, rows, check, 1, 1.0)]
    else:
        ranked = fitter.started(given[: min(settings.top, MOST_BROKEN)], rows)
    if not ranked:
        return Patch({})

    best = fitter.restore(ranked[:1], rows, evaluation)
    if focus.label is not None and not _plainly_better(evaluation.passed[check], best.evaluation.passed[check]):
        # No neuron is broken, so fixing these failures is a trade against others.
        count = min(settings.top, SHIFTERS)
        chosen = fitter.strongest(everything, count, last=True) if given is None else given[:count]
        best = fitter.realign(chosen, fitter.shifted(everything, AIM * request.max_drop), 0.1)
        return _patch(subject, best, _stretch(request, best))
    for count in track(list(_counts(min(settings.top, MOST_BROKEN))), "repair"):
        # Localizing again keeps one fault from hiding another.
        pool = ranked if given is not None else _next(subject, focus, best, rows, check, count)
        fresh = [edit for edit in pool if edit.numbers[0] not in best.numbers][: count - len(best.edits)]
        if not fresh or not _helps(best, more := fitter.restore(best.edits + fresh, rows, best.evaluation), check):
            break
        best = more
    unmarked = None if focus.label is not None else _unmarked(fitter, best, given, settings.top, rows, check)
    best = unmarked or fitter.restore(best.edits, everything, best.evaluation, 0.5)
    return _patch(subject, best)


def _patch(subject: Subject, fit: Fit, factor: float = 1.0) -> Patch:
    return Patch(fit.weights(factor), tuple(neuron(subject.network.anatomy, n, 0.0, "") for n in fit.numbers))


def _unmarked(
    fitter: Fitter, restored: Fit, given: list[int] | None, top: int, rows: np.ndarray, check: np.ndarray
) -> Fit | None:
    """The fit of `realign`, if the failures carry marks and it does better against them than `restore` did."""
    subject, network, passed = fitter.subject, fitter.network, fitter.subject.evaluation.passed

    def marks_in(rows: np.ndarray) -> marks.Marks | None:
        failures = fitter.rng.permutation(rows[~passed[rows]])[: max(fitter.sizes.rows // 4, 8)]
        return marks.find(subject, failures, rows[passed[rows]], fitter.rng)

    plain = not (network.preprocess.feed or network.preprocess.transform or network.space.gaps)  # inputs can be blended
    if not (plain and network.task.has_classes and passed[check].any()) or not (found := marks_in(rows)):
        return None
    examples, exam = fitter.pasted(found, rows), fitter.pasted(found, check)
    best = fitter.realign(fitter.strongest(rows, top) if given is None else given[:top], examples)
    before, after = (network.logits(exam.x, fit.weights()) for fit in (restored, best))
    right = [(out.argmax(1) == exam.y)[exam.marked].cpu().numpy() for out in (before, after)]
    # A broken neuron can make some strokes act as marks. Then `restore` fixes most failures, and more than this does.
    mended = 3 * (restored.evaluation.passed & ~passed)[check].sum() > 2 * (~passed[check]).sum()
    behind = _plainly_better(best.evaluation.passed[check], restored.evaluation.passed[check])
    if (mended and behind) or not _plainly_better(*right):
        return None
    while len(best.numbers) > 1:
        fewer = fitter.realign(best.numbers[: len(best.numbers) // 2], examples)
        if exam.loss(network.logits(exam.x, fewer.weights())) > 1.05 * exam.loss(after):
            break
        best = fewer
    everything = np.arange(len(subject))
    return fitter.realign(best.numbers, fitter.pasted(marks_in(everything) or found, everything))


def _plainly_better(before: np.ndarray, after: np.ndarray) -> bool:
    """By a sign test, on which inputs are right."""
    return sign_test((after & ~before).sum(), (before & ~after).sum()) < 0.05


def _counts(most: int) -> Iterator[int]:
    return (count for count in range(2, most + 1) if count <= 3 or count == most)


def _given(subject: Subject, settings: Neurons, focus: Focus) -> list[int] | None:
    """A fixed ranking. The default localizer has none."""
    ranking = settings.ranking
    if ranking is None and settings.localizer == "refit":
        return None
    if ranking is None:
        ranking = LOCALIZERS[settings.localizer]().rank(subject, focus, settings.top)
    return list(dict.fromkeys(numbers(subject.network.anatomy, ranking)))


def _next(subject: Subject, focus: Focus, fit: Fit, rows: np.ndarray, check: np.ndarray, count: int) -> Sequence[Edit]:
    if not (focus.failures(fit.evaluation)[rows].any() and fit.evaluation.passed[rows].any()):
        return ()
    with patched(subject, fit.weights(), fit.evaluation) as now:
        return [trial.edit for trial in refit.trials(now, focus, rows, check, count, 0.25)]


def _helps(fit: Fit, other: Fit, rows: np.ndarray) -> bool:
    """The other fit plainly fixes more rows than it breaks, or fixes more and removes a tenth of the loss."""
    before, after = fit.evaluation, other.evaluation
    fixed, broken = ((a.passed & ~b.passed)[rows].sum() for a, b in ((after, before), (before, after)))
    lower = after.loss[rows].sum() < 0.9 * before.loss[rows].sum()
    return _plainly_better(before.passed[rows], after.passed[rows]) or (fixed > broken and lower)


def _stretch(request: Request, fit: Fit) -> float:
    """Fixing one kind of failure trades against the others. This is how far the allowed drop lets the change go."""
    subject, low, high = request.subject, 0.0, 2.0
    for _ in range(5):
        factor = (low + high) / 2
        after = subject.evaluate_with(fit.weights(factor), np.arange(len(subject)))
        if subject.evaluation.accuracy - after.accuracy > AIM * request.max_drop:
            high = factor
        elif request.focus.failures(after).any():
            low = factor
        else:
            return factor
    return low
