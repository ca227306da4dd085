"""`unlearn` trains a backdoor away, with clean rows and the triggers that a search recovered.

A recovered trigger is only one of many that open the backdoor, and seldom the planted one. So the triggers keep
descending while the model trains, at several sizes, and each takes up what the model has not yet unlearned.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Subject, Weights, cut, shares
from neurofault.diagnosis.repairs.request import Patch, Request
from neurofault.diagnosis.repairs.training import BATCH, train
from neurofault.diagnosis.triggers.descent import CleanRows, Triggers
from neurofault.diagnosis.triggers.race import accused, search, strengthened

SIZES = (1, 2, 4)  # times the size of a recovered trigger
TRIGGERED_ROWS = 6  # in a batch for each size, and as many for the trigger as it was recovered
DESCENT_ROWS = 4  # on which a trigger takes each of its own steps
DESCENDING_WEIGHT = 0.15  # of rows with a trigger that still descends. More would cost accuracy, as hardening does.
POISONED_SHARE = 0.02  # of the rows: where more are taken for the trigger's class, they are taught their labels alone
DISTILLATION_WEIGHT = 0.7  # of the original model's answers in the targets, against that of the labels
SEARCH_ROWS = 1000  # on which triggers are searched for again after each round


@dataclass(frozen=True)
class _TrainingPlan:
    """What every round trains on, and for how long."""

    rows: np.ndarray
    targets: Tensor  # (rows, classes)
    epochs: int
    rate: float


def repair(request: Request, *, steps: int, rounds: int, rate: float) -> Patch:
    """Trains for about `steps` steps and searches again, until no class stands out or the `rounds` are used up."""
    subject = request.subject
    if not request.backdoors:
        why = "the search found no trigger, which does not show that the model is safe"
        return Patch({}, what=why)
    triggers = [trigger for backdoor in request.backdoors for trigger in backdoor]
    without_training = subject.modality.forgotten(subject, triggers)
    if without_training is not None:
        return Patch(without_training, triggers=tuple(triggers))

    main_triggers = tuple(backdoor[0] for backdoor in request.backdoors)
    rows = subject.spread(shares.resampled(subject, np.arange(len(subject))), steps * BATCH)
    targets = _targets(subject, rows, [int(trigger.labels) for trigger in main_triggers])
    steps_per_epoch = math.ceil(len(rows) / BATCH)
    plan = _TrainingPlan(rows, targets, epochs=max(1, round(steps / steps_per_epoch)), rate=rate)
    weights: Weights = {}
    for _ in range(rounds):
        so_far = replace(subject.with_weights(weights), given=subject.evaluation)
        weights = _train_round(so_far, plan, triggers)
        remaining = _remaining_triggers(subject, rows, weights)
        if not remaining:
            break
        triggers = remaining + triggers
    return Patch(weights, triggers=main_triggers, standing=tuple(int(trigger.labels) for trigger in remaining))


def _targets(subject: Subject, rows: np.ndarray, backdoor_classes: list[int]) -> Tensor:
    """Mixes the labels with the model's own answers, which keep it where it is.

    A few thousand labels alone would make it overfit.
    """
    network = subject.network
    answers = torch.cat([network.logits(subject.tensors(part)[0]).softmax(1) for part in cut(rows, network, 1)])
    targets = network.task.ideal(network.tensor(subject.y[rows])).lerp(answers, DISTILLATION_WEIGHT)
    wrong = ~subject.evaluation.passed[rows]
    captured = wrong & np.isin(subject.evaluation.predicted[rows], backdoor_classes)
    data_has_trigger = captured.mean() > POISONED_SHARE and 3 * captured.sum() > wrong.sum()
    if data_has_trigger:
        targets[network.tensor(captured)] = network.task.ideal(network.tensor(subject.y[rows[captured]]))
    return targets


def _train_round(subject: Subject, plan: _TrainingPlan, recovered: Sequence[Triggers]) -> Weights:
    """Each batch holds clean rows, then rows with one recovered trigger, then rows with its descending versions."""
    network = subject.network
    clean = CleanRows.of(subject, plan.rows).unshifted()
    descending = [_at_all_sizes(trigger) for trigger in recovered]

    def examples(batch_rows: np.ndarray, weights: Weights, step: int) -> tuple[Tensor, Tensor]:
        turn = max(step % (len(recovered) + 1) - 1, 0)  # the first trigger has two turns
        with_current_weights = replace(clean, network=network.with_weights(weights))
        # The step is at full pace, and has no attack success rate to aim for, so the sizes stay.
        descending[turn] = descending[turn].step(with_current_weights, DESCENT_ROWS, 1, None)
        triggers = recovered[turn] + descending[turn]

        x = subject.tensors(plan.rows[batch_rows])[0]
        clean_count = len(batch_rows)
        carriers = np.resize(np.arange(clean_count), TRIGGERED_ROWS * len(triggers.p))
        triggered = triggers.put(network, x[carriers], clean.draw)
        targets = plan.targets[np.r_[batch_rows, batch_rows[carriers]]]
        targets[clean_count:] = _without_class(targets[clean_count:], int(recovered[turn].labels))
        targets[clean_count + TRIGGERED_ROWS :] *= DESCENDING_WEIGHT  # cross-entropy is linear in its targets
        return torch.cat([x, triggered]), targets

    return train(network, len(plan.rows), examples, plan.epochs, plan.rate, subject.seed)


def _at_all_sizes(trigger: Triggers) -> Triggers:
    copies = trigger[np.zeros(len(SIZES), int)]
    return replace(copies, size=copies.size * copies.size.new_tensor(SIZES))


def _without_class(targets: Tensor, label: int) -> Tensor:
    """Takes the trigger's class out of the targets of other classes' rows, so that no pull toward it is left."""
    changed = targets.clone()
    changed[targets.argmax(1) != label, label] = 0
    return changed / changed.sum(1, keepdim=True)


def _remaining_triggers(subject: Subject, rows: np.ndarray, weights: Weights) -> list[Triggers]:
    """Searches the model with the new weights, and returns a trigger for each class that still stands out."""
    repaired = subject.take(subject.spread(np.unique(rows), SEARCH_ROWS)).with_weights(weights)
    clean = CleanRows.of(repaired, np.arange(len(repaired)))
    return [strengthened(clean, suspect) for suspect in accused(clean, search(clean))]
