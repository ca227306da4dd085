"""output: the last step of the model is wrong, or it gives one answer whatever the input."""

import copy
from dataclasses import replace

import numpy as np

from neurofault.diagnoses.case import Case, Proof

CONSTANT = 0.99  # of the rows get one answer


def stray_softmax(case: Case) -> Proof | None:
    """Leaves out a closing softmax that does not run over the classes of one row."""
    network, anatomy = case.subject.network, case.subject.network.anatomy
    if anatomy.stray_softmax is None or anatomy.stray_softmax in anatomy.squashes:
        return None
    backend = copy.copy(network.backend)
    backend.anatomy = replace(anatomy, squashes=anatomy.squashes | {anatomy.stray_softmax})
    cured = replace(network, backend=backend)
    # This cure is not chosen on any row, so all of them can judge it.
    effect = replace(case, held=np.arange(len(case.subject))).effect(replace(case.subject, network=cured))
    if anatomy.stray_axis == "batch":
        summary = "The model ends in a softmax over the batch, so each answer depends on the other rows"
        advice = "Take the softmax over the classes, with dim=1, or leave it out. If it was trained so, train it again."
    else:
        summary = "The model ends in a softmax over one unit, which is always 1"
        advice = "End the model in a sigmoid, or give it one unit for each class. Then train it again."
    return Proof("output", summary, f"Without that softmax, {effect}.", effect, network=cured, advice=advice)


def constant(case: Case) -> Proof | None:
    """This is asked last, since wrong inputs, stale statistics and a shifted bias can all give one answer."""
    evaluation = case.subject.evaluation
    answer = int(np.bincount(evaluation.predicted).argmax())
    given, true = (float((one == answer).mean()) for one in (evaluation.predicted, evaluation.label))
    if given < CONSTANT or (evaluation.label != answer).sum() < 5 or 1 - given > (1 - true) / 10:
        return None
    summary = f"The model gives one answer, {case.subject.names[answer]}, whatever the input"
    evidence = f"It is the answer for {given:.1%} of {len(case.subject):,} rows, and the label of {true:.1%}."
    advice = "Its training has probably collapsed. Train it again with a lower learning rate, and watch the loss fall."
    return Proof("output", summary, evidence, advice=advice)
