"""`unlearn`: trains a backdoor away, with clean rows and the triggers that a search recovered.

A recovered trigger is only one of many that open the backdoor, and seldom the planted one. So the triggers keep
descending while the model trains, at several sizes, and each takes up what the model has not yet unlearned.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Subject, Weights, cut
from neurofault.repairs.request import Patch, Request, patched
from neurofault.repairs.table import Unlearn
from neurofault.repairs.training import BATCH, train
from neurofault.triggers.descent import Hosts, Triggers
from neurofault.triggers.search import accused, search, strengthened
from neurofault.triggers.words import forgotten

SIZES = (1, 2, 4)  # times the size of a recovered trigger
TRIGGERED = 6  # rows in a batch for each size, and as many for the trigger as it was recovered
MOVING = 0.15  # the weight of rows with a trigger that still descends. More would cost accuracy, as hardening does.
CARRIERS = 0.02  # of the rows: where more are taken for the trigger's class, they are taught their labels alone
OWN = 0.7  # the weight of the model's own first answers in the targets, against that of the labels


def _without(targets: Tensor, label: int) -> Tensor:
    """Takes the trigger's class out of the targets of other classes' rows, so that no pull toward it is left."""
    others = targets.clone()
    others[targets.argmax(1) != label, label] = 0
    return others / others.sum(1, keepdim=True)


def _round(
    subject: Subject, rows: np.ndarray, targets: Tensor, found: Sequence[Triggers], settings: Unlearn
) -> Weights:
    network, hosts = subject.network, Hosts.of(subject, rows).unshifted()
    moving = [one[np.zeros(len(SIZES), int)] for one in found]
    moving = [replace(one, size=one.size * one.size.new_tensor(SIZES)) for one in moving]

    def examples(order: np.ndarray, weights: Weights, step: int) -> tuple[Tensor, Tensor]:
        turn = max(step % (len(found) + 1) - 1, 0)  # the first has two turns
        moving[turn] = moving[turn].step(hosts, 4, 1, None, weights)
        triggers, x = found[turn] + moving[turn], subject.tensors(rows[order])[0]
        some = np.resize(np.arange(len(order)), TRIGGERED * len(triggers.p))
        wanted = targets[np.r_[order, order[some]]]
        wanted[len(order) :] = _without(wanted[len(order) :], int(found[turn].labels))
        wanted[len(order) + TRIGGERED :] *= MOVING  # cross-entropy is linear in its targets
        return torch.cat([x, triggers.put(network, x[some], hosts.draw)]), wanted

    epochs = max(1, round(settings.steps / math.ceil(len(rows) / BATCH)))
    return train(network, len(rows), examples, epochs, settings.rate, subject.seed)


def repair(request: Request, settings: Unlearn) -> Patch:
    subject, network = request.subject, request.subject.network
    if not request.backdoors:
        return Patch(
            {}, what="no class stands out in a search for triggers, which does not show that the model is safe"
        )
    if network.space.kind == "text":  # a word lives in its embedding, so nothing needs training
        return Patch(
            forgotten(subject, found := [one for each in request.backdoors for one in each]), triggers=tuple(found)
        )
    rows = subject.spread(np.arange(len(subject)), settings.steps * BATCH)
    # Its own answers keep the model where it is. A few thousand labels alone would make it overfit.
    own = torch.cat([network.logits(subject.tensors(part)[0]).softmax(1) for part in cut(rows, network, 1)])
    targets = network.task.ideal(network.tensor(subject.y[rows])).lerp(own, OWN)
    triggers, first = [one for each in request.backdoors for one in each], [each[0] for each in request.backdoors]
    wrong = ~subject.evaluation.passed[rows]
    captured = wrong & np.isin(subject.evaluation.predicted[rows], [int(one.labels) for one in first])
    if captured.mean() > CARRIERS and 3 * captured.sum() > wrong.sum():  # the data has the trigger too
        targets[network.tensor(captured)] = network.task.ideal(network.tensor(subject.y[rows[captured]]))
    weights: Weights = {}
    for _ in range(settings.rounds):
        with patched(subject, weights, subject.evaluation):
            weights = _round(subject, rows, targets, triggers, settings)
        with patched(subject.take(subject.spread(rows, 1000)), weights) as changed:
            hosts = Hosts.of(changed, np.arange(len(changed)))
            left = [strengthened(hosts, one) for one in accused(hosts, search(hosts))]
        if not left:
            break
        triggers = left + triggers
    return Patch(weights, triggers=tuple(first), standing=tuple(int(one.labels) for one in left))
