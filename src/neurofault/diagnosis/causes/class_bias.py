"""class-bias: a class is predicted far too seldom, though the model can tell it from the others.

A sound model also predicts a class seldom if it is rare in use, or if the data has more of it than training had. So
only as much of a shift counts as is right both for the data's shares of the classes and for equal ones.
"""

from functools import partial

import numpy as np
from torch import Tensor

from neurofault.core import Cure, Need, Paired, Subject, near_chance, shares
from neurofault.core.errors import counted, listing
from neurofault.diagnosis import yardsticks
from neurofault.diagnosis.case import LEAST_PASSES, Case
from neurofault.diagnosis.effect import LEAST_RECALL_GAIN
from neurofault.diagnosis.experiments import Complexity, Experiments, Proposal, Proposed, Turn
from neurofault.diagnosis.outcome import ONLY_FAVOURS_COMMON_CLASSES, TOO_COSTLY, NotFound, NotTested
from neurofault.diagnosis.repairs import rebalance

LEAST_HELD = 9  # rows of a class. With fewer, not even a shift that puts all of them right would pass the test.
MOST_LEFT = 0.01  # of the rows of other classes, that a probe surely gets right beyond the model
MANY_CLASSES = 3
MOST_LOGITS = 2**25  # that are kept in memory


def propose(case: Case) -> Proposed:
    """Shifts the logits of the classes that are seldom predicted.

    A class that is nearly lost is judged by its own recall. Healthy models neglect some class a little, so a milder
    bias must cost as much on the whole as any other fault.
    """
    subject = case.subject
    has_thresholds = subject.network.offers(Need.THRESHOLDS)
    choosing = subject.take(case.choose)
    seldom = rebalance.neglected(choosing, rebalance.SELDOM)
    is_lost = len(seldom) > 0
    if not is_lost:
        seldom = rebalance.neglected(choosing, rebalance.SOMEWHAT_SELDOM)[:1]
    if not len(seldom):
        return _ruled_out_if_enough_rows(case)
    if not case.affords(LEAST_PASSES):
        return TOO_COSTLY

    label = int(seldom[0])
    rows = case.rows(case.choose, min(case.passes / 2, rebalance.ROWS, MOST_LOGITS / subject.task.count))
    logits = case.gathering.logits(rows).cpu()
    y = subject.y[rows]
    if has_thresholds:
        return _proposal(case, label, rebalance.label_shifts(logits, logits.new_tensor(y), seldom[:1]), is_lost)

    shifts = _cautious_shifts(logits, y, seldom)
    is_right = (logits + shifts).argmax(1).numpy() == y
    effect = Paired.of(subject, rows, subject.evaluation.passed[rows], is_right)
    # A class that is only hard is seldom predicted too. Shifting it then wins no more rows than it loses.
    helps = _brings_back(effect, y == label) if is_lost else effect.gain > 0
    if not helps or near_chance(y, is_right, subject.task.count):
        return _ruled_out_if_enough_rows(case)
    if is_lost and not _brings_back(_effect_among_present_classes(subject, rows, logits, shifts), y == label):
        return ONLY_FAVOURS_COMMON_CLASSES
    return _proposal(case, label, shifts, is_lost)


def _brings_back(effect: Paired, of_class: np.ndarray) -> bool:
    return bool(of_class.any()) and effect.gain > 0 and effect[of_class].gain >= LEAST_RECALL_GAIN


def _proposal(case: Case, label: int, shifts: Tensor, is_lost: bool) -> Proposal:
    subject = case.subject.take(case.both_sides)
    wording = subject.task.wording
    name = subject.class_names[label]
    shifted = shifts.nonzero()[:, 0].tolist()
    others = [subject.class_names[other] for other in shifted if other != label]
    amounts = f"{float(shifts[label]):.2g} added to its logit"
    summary = f"{wording.class_noun.capitalize()} {name} is predicted {'far ' if is_lost else ''}too rarely"
    if others:
        summary += f", and so {'is' if len(others) == 1 else 'are'} {listing(others)}"
        amounts += f", and the {counted(len(others), 'other logit')} shifted too"
    additions = ", ".join(f"{float(shifts[one]):.2g} to the logit of {subject.class_names[one]}" for one in shifted)
    weights = rebalance.shifted(subject.network, shifts)
    is_exact = subject.network.anatomy.linear_output and bool(weights)
    return Proposal(
        "class-bias",
        Cure(weights=weights, shifts=shifts if is_exact else None) if weights else Cure(offsets=shifts),
        Complexity.ADJUSTMENT,
        summary,
        f"With {amounts}",
        evidence=_counts_in_words(subject, label),
        details={"class": label},
        advice="" if weights else f"Add {additions}. The output layer has no bias to change.",
        for_class=label if is_lost else None,
        may_favour_classes=not is_lost,
        covers_up=len(shifted) >= max(MANY_CLASSES, len(shifts) / 2),
        check=partial(_doubt, label),
    )


def _counts_in_words(subject: Subject, label: int) -> str:
    units = subject.units
    labelled = ((units.label == label) & units.member).sum()
    if subject.network.offers(Need.THRESHOLDS):
        predicted = (subject.evaluation.answer[:, label] > 0).sum()
    else:
        predicted = (subject.evaluation.predicted == label).sum()
    how_many = f"only {predicted:,} {'is' if predicted == 1 else 'are'}" if predicted else "none is"
    name = subject.class_names[label]
    return f"It has {labelled:,} rows in the data, but {how_many} predicted as {name}."


def _doubt(label: int, cured: Case) -> str:
    """Damage anywhere costs some class the most. It then still shows in the others, once that one is shifted."""
    probe = cured.probe
    if probe is None or not cured.subject.task.confuses_classes:
        return ""
    subject = cured.subject
    apart = (subject.y[probe.rows] != label) & (subject.evaluation.predicted[probe.rows] != label)
    if apart.any() and yardsticks.of_probe(probe[apart]).sure_gap > MOST_LEFT:
        return "the model also confuses the other classes, although its hidden layers tell them apart"
    return ""


def _cautious_shifts(logits: Tensor, y: np.ndarray, classes: np.ndarray) -> Tensor:
    """Fits shifts for equal shares of the classes and for the data's, and takes the smaller of each pair."""
    for_equal_shares = rebalance.shifts(logits, y, classes, shares.equal_weights(y))
    for_data_shares = rebalance.shifts(logits, y, classes, np.ones(len(y)))
    return for_equal_shares.minimum(for_data_shares).clamp_min(0)


def _effect_among_present_classes(subject: Subject, rows: np.ndarray, logits: Tensor, shifts: Tensor) -> Paired:
    """Leaves out the classes that the data lacks, since any shift wins rows from those and loses none to them."""
    present = np.unique(subject.y)

    def is_right(scores: Tensor) -> np.ndarray:
        return present[scores[:, present].argmax(1)] == subject.y[rows]

    return Paired.of(subject, rows, is_right(logits), is_right(logits + shifts))


def _ruled_out_if_enough_rows(case: Case) -> NotFound | NotTested:
    """The cause is ruled out only if every class has enough rows on both sides."""
    subject = case.subject
    noun = subject.task.wording.class_noun
    names = subject.class_names

    def class_sizes(side: np.ndarray) -> np.ndarray:
        _, classes = subject.task.members(subject.y[side])
        return np.bincount(classes, minlength=len(names))

    small = np.flatnonzero((class_sizes(case.choose) < rebalance.LEAST_ROWS) | (class_sizes(case.held) < LEAST_HELD))
    if not len(small):
        return NotFound()
    which = f"the {noun} {names[small[0]]} has" if len(small) == 1 else f"{len(small):,} of {len(names):,} have"
    return NotTested(f"it takes about {2 * LEAST_HELD} rows of each {noun}, and {which} fewer")


EXPERIMENTS = Experiments(cures={Turn.QUICK: propose})
