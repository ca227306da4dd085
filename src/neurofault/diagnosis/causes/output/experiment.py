"""What is seen of a wrong last step in the saved model itself."""

import copy
from dataclasses import replace

import numpy as np

from neurofault.core import Cure, Finding, Paired, Subject
from neurofault.core.errors import listing
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.causes.output import closing
from neurofault.diagnosis.effect import LEAST_GAIN, LEAST_SHARE
from neurofault.diagnosis.experiments import Experiments, with_a_suite
from neurofault.diagnosis.outcome import P_VALUE, Found, NotFound, NotTested, Outcome
from neurofault.diagnosis.repairs import rebalance
from neurofault.diagnosis.symptoms import one_answer

MOST_ROWS = 2000


def observe(case: Case) -> Outcome:
    subject = case.subject
    rows = case.sample(case.both_sides, min(case.passes / 4, MOST_ROWS))
    anatomy = subject.network.anatomy
    objective = subject.task.objective
    if objective and objective.width > subject.task.width:
        return Found([_too_few_outputs(subject, objective.classes)])
    if anatomy.stray_softmax is not None and anatomy.stray_softmax not in anatomy.squashes:
        return Found([_stray_softmax(subject, rows)])
    if _ends_in_relu(case):
        return _relu(case, rows)
    if one_answer(subject):
        return NotTested("the model gives one answer, and nothing in its last step shows why")
    if not np.ptp(subject.y):
        return NotTested("it takes rows of another class, to see that the model does not give one answer")
    return NotFound()


def _too_few_outputs(subject: Subject, classes: int) -> Finding:
    width = subject.task.width
    lacking = subject.y >= max(width, 2)
    names = [subject.names[label] for label in np.unique(subject.y[lacking])]
    return Finding(
        "output",
        f"The model has {'one output' if width == 1 else f'{width} outputs'}, and the labels have {classes} classes",
        f"It can never predict {listing(names)}, which {lacking.mean():.0%} of the rows have as their label.",
        alternatives=("labels",),
        accounts_for=1,
        spoils_weights=True,
    )


def _stray_softmax(subject: Subject, rows: np.ndarray) -> Finding:
    """Leaves out a closing softmax that does not run over the classes of one row."""
    network = subject.network
    anatomy = network.anatomy
    assert anatomy.stray_softmax is not None
    backend = copy.copy(network.backend)
    backend.anatomy = replace(anatomy, squashes=anatomy.squashes | {anatomy.stray_softmax})
    cured = replace(network, backend=backend)
    effect = _effect(subject, replace(subject, network=cured, given=None), rows)

    if anatomy.stray_axis == "batch":
        summary = "The model ends in a softmax over the batch, so each answer depends on the other rows"
        advice = "Take the softmax over the classes, with dim=1, or leave it out."
    else:
        summary = "The model ends in a softmax over one unit, which is always 1"
        advice = "End the model in a sigmoid, or in nothing."
    return _finding(summary, f"Without that softmax, {effect}.", effect, Cure(network=cured), advice)


def _ends_in_relu(case: Case) -> bool:
    """No logit is negative, and some are exactly 0. That also shows a ReLU in front of a closing softmax."""
    subject = case.subject
    scores = subject.evaluation.scores
    may_be_features = subject.network.model.classes is None and subject.task.count > 2 * (subject.y.max() + 1)
    if subject.task.width == 1 or may_be_features or (scores < 0).any():
        return False
    logits = case.gathering.logits(subject.spread(np.arange(len(subject)), 32))
    return bool((logits >= 0).all() and (logits == 0).any())


def _relu(case: Case, rows: np.ndarray) -> Outcome:
    """A ReLU does harm where all logits tie at 0, and where it has cut a class off from all gradients."""
    subject = case.subject
    logits = case.gathering.logits(rows).cpu().numpy()
    y = subject.y[rows]
    is_clipped = logits[np.arange(len(rows)), y] == 0
    clipped_share = np.bincount(y, is_clipped) / np.bincount(y).clip(1)
    silent = np.flatnonzero(clipped_share > 0.5)
    all_zero = ~logits.any(1)
    wrong = ~subject.evaluation.passed[rows]
    harmed = wrong & is_clipped & (all_zero | np.isin(y, silent))

    seen = f"No logit is negative, and {(logits == 0).mean():.0%} of them are exactly 0."
    weights = rebalance.lifted(subject.network, 100 * max(float(logits.max()), 1))
    is_relu = not weights or bool((subject.with_weights(weights).network.logits(subject.inputs(rows[:32])) > 0).all())
    if not is_relu:
        return NotFound()
    if not harmed.any() or harmed.mean() < min(LEAST_GAIN, LEAST_SHARE * wrong.mean()):
        return NotFound(symptom=f"The model ends in a ReLU, which explains few of its mistakes. {seen}")

    sentences = [seen]
    if len(silent):
        sentences.append(
            f"The logit of {listing([subject.names[label] for label in silent])} is 0 on most of its rows."
        )
    if all_zero.any():
        sentences.append(f"In {all_zero.mean():.0%} of the rows all logits are 0, so the first class wins the tie.")
    effect = _effect(subject, subject.with_weights(weights), rows) if weights else None
    if effect:
        sentences.append(f"Without that ReLU, {effect}.")
    summary = "The model ends in a ReLU, which cuts off its negative logits"
    return Found([_finding(summary, " ".join(sentences), effect, Cure(weights=weights), "Leave that ReLU out.")])


def _effect(subject: Subject, cured: Subject, rows: np.ndarray) -> Paired:
    """This cure is chosen on no row, so any row can judge it."""
    return Paired.of(subject, rows, subject.evaluation.passed[rows], cured.evaluate(rows).passed)


def _finding(summary: str, evidence: str, effect: Paired | None, cure: Cure, advice: str) -> Finding:
    if effect is None or effect.gain <= 0 or effect.p_value >= P_VALUE:
        advice = ""
        evidence += " A model that was trained with it cannot be cured by leaving it out."
    return Finding("output", summary, evidence, effect, cure=cure, advice=advice, accounts_for=1, spoils_weights=True)


EXPERIMENTS = Experiments(with_a_suite, observe, suspects=closing.suspects)
