"""Shifts the biases of classes that the model answers too seldom."""

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Evaluation, Need, Network, Subject, Weights, shares
from neurofault.core.anatomy import Slot
from neurofault.core.errors import InputError, listing
from neurofault.diagnosis.localizers.ranking import Focus
from neurofault.diagnosis.repairs.request import Patch, Request
from neurofault.diagnosis.survey import logits_of

SELDOM = 0.6  # a class is seldom answered if it is given less often than this share of the times that it is right
SOMEWHAT_SELDOM = 0.85  # likewise
LEAST_ROWS = 8  # that a class needs, to tell how often it is answered
MOST_CLASSES = 32  # that are shifted at once
ROWS = 4000  # the most that the shifts are fitted on


def neglected(subject: Subject, share: float) -> np.ndarray:
    """The classes or labels that are answered less often than this share of the times that they should be."""
    if subject.network.offers(Need.THRESHOLDS):
        return _seldom_labels(subject, share)
    return _seldom_classes(subject.evaluation, subject.task.count, share)


def _seldom_classes(evaluation: Evaluation, count: int, share: float) -> np.ndarray:
    """The classes that would be answered far too seldom if all were equally common, the most neglected first."""
    labels = evaluation.label
    if not len(labels):
        return labels
    weights = shares.equal_weights(labels)
    labelled = np.bincount(labels, weights, count)
    answered = np.bincount(shares.answers_among(evaluation, labels), weights, count)
    has_enough_rows = np.bincount(labels, minlength=count) >= LEAST_ROWS
    classes = np.flatnonzero(has_enough_rows & (answered < share * labelled))
    return classes[np.argsort(answered[classes], kind="stable")][:MOST_CLASSES]


def shifts(logits: Tensor, labels: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> Tensor:
    """What to add to each class's logit to make the weighted labels likeliest, with only these classes moving.

    A temperature is fitted with them, since too sure a model would else be shifted too far. Classes that no row has
    take no part, or all others would be shifted away from them.
    """
    present, y = map(torch.from_numpy, np.unique(labels, return_inverse=True))
    moving = torch.isin(present, torch.from_numpy(classes))
    present_logits = logits.cpu().double().clamp_min(-1e4)[:, present]
    centred = present_logits - present_logits.mean(1, keepdim=True)
    standard_deviation = float(centred.std()) or 1.0
    # The first parameter is the logarithm of the inverse temperature, and the others are the classes' shifts.
    parameters = torch.zeros(1 + len(present), dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([parameters], max_iter=60, line_search_fn="strong_wolfe")

    def inverse_temperature() -> Tensor:
        return parameters[0].clamp(-6, 6).exp() / standard_deviation

    @torch.enable_grad()
    def loss() -> Tensor:
        optimizer.zero_grad()
        calibrated = present_logits * inverse_temperature() + parameters[1:] * moving
        losses = torch.nn.functional.cross_entropy(calibrated, y, reduction="none")
        mean_loss = (losses * torch.from_numpy(weights)).mean()
        mean_loss.backward()
        return mean_loss

    optimizer.step(loss)
    fitted = parameters[1:] * moving / inverse_temperature()
    by_class = torch.zeros(logits.shape[1])
    by_class[present] = fitted.detach().nan_to_num(0, 0, 0).float()
    return by_class


def _seldom_labels(subject: Subject, share: float) -> np.ndarray:
    """The labels of a multi-label model that are given far less often than they occur, those that miss most first."""
    occurring = subject.y.sum(0)
    given = (subject.evaluation.answer > 0).sum(0)
    labels = np.flatnonzero((occurring >= LEAST_ROWS) & (given < share * occurring))
    surplus = (given - occurring)[labels]
    return labels[np.argsort(surplus, kind="stable")]


def label_shifts(logits: Tensor, y: Tensor, labels: np.ndarray) -> Tensor:
    """What to add to these labels' logits, for each to be given as often as it occurs.

    No label is shifted further than if half of the rows had it, since that would only suit the data's own share of it.
    """
    by_label = logits.new_zeros(logits.shape[1])
    for label in labels.tolist():
        falling_logits, order = logits[:, label].sort(descending=True)
        has_label = y[order, label].cpu().numpy().astype(int)
        at_equal_shares = np.searchsorted(np.cumsum(shares.equal_weights(has_label)), len(has_label) / 2)
        times_given = min(has_label.sum(), at_equal_shares, len(has_label) - 1)
        by_label[label] = -falling_logits[times_given]
    return by_label


def _output_bias(network: Network) -> Slot | None:
    """The last bias of the last output layer that is as wide as the task's outputs."""
    layers = [layer for layer in network.anatomy.heads if layer.size == network.task.width]
    if not layers:
        return None
    biases = [slot for slot in layers[-1].slots if slot.role in ("bias", "shift")]
    return biases[-1] if biases else None


def _with_added(network: Network, slot: Slot, step: Tensor) -> Weights:
    bias = network.parameters[slot.parameter]
    positions = slot.rows(torch.arange(bias.numel(), device=bias.device).view(bias.shape))[:, 0]
    return {slot.parameter: bias.flatten().index_add(0, positions, step.to(bias)).view(bias.shape)}


def lifted(network: Network, by: float) -> Weights:
    """The output layer's bias, with one number added to all of it. Empty if there is none."""
    slot = _output_bias(network)
    return {} if slot is None else _with_added(network, slot, torch.full((network.task.width,), by))


def shifted(network: Network, by: Tensor) -> Weights:
    """The output layer's bias, changed so that the logits move by these amounts. Empty if it has none that does."""
    slot = _output_bias(network)
    if slot is None:
        return {}

    def effective(shift: Tensor) -> Tensor:
        """Among classes, only differences of logits count."""
        return shift - shift.mean() if network.offers(Need.CLASS_SCORES) else shift

    x = network.decode(network.sample)
    wanted = effective(by).to(x.device)
    step = wanted if len(wanted) == network.task.width else wanted.diff()
    # The model may scale its logits after the bias, so the effect of the step is measured.
    change = network.with_weights(_with_added(network, slot, step)).logits(x) - network.logits(x)
    moved = effective(change.nan_to_num(0, 0, 0).mean(0))
    gain = float(moved @ wanted / (wanted @ wanted).clamp_min(1e-30))
    return _with_added(network, slot, step / gain) if gain > 1e-6 else {}


def _affordable(subject: Subject, rows: np.ndarray, logits: Tensor, by: Tensor, drop: float) -> Tensor:
    """As much of the shift as lowers the accuracy on the rows by no more than `drop`."""
    y = subject.network.tensor(subject.y[rows])

    def accuracy(factor: float) -> float:
        scores, right = subject.task.scores(logits + factor * by.to(logits), y)
        return float((scores.argmax(1) == right).float().mean())

    least_accuracy = accuracy(0) - drop
    for factor in np.linspace(1, 0, 21).tolist():
        if accuracy(factor) >= least_accuracy:
            break
    return by * factor


def _classes_to_shift(request: Request) -> np.ndarray:
    subject = request.subject
    network = subject.network
    if not network.offers(Need.THRESHOLDS):
        if request.focus.label is not None:
            return np.array([request.focus.label])
        network.require(Need.CLASS_SCORES, "The repair rebalance")
    classes = neglected(subject, SELDOM)
    return classes if len(classes) else neglected(subject, SOMEWHAT_SELDOM)


def repair(request: Request) -> Patch:
    subject = request.subject
    network = subject.network
    classes = _classes_to_shift(request)
    if not len(classes):
        return Patch({}, what="no class is predicted far less often than it occurs. To shift one anyway, give --class")

    rows = subject.spread(np.arange(len(subject)), ROWS)
    logits = logits_of(subject, rows)
    y = subject.y[rows]
    has_thresholds = network.offers(Need.THRESHOLDS)
    if has_thresholds:
        by = label_shifts(logits, network.tensor(y), classes)
    else:
        by = shifts(logits, y, classes, shares.equal_weights(y))
    by = _affordable(subject, rows, logits, by, request.aim)
    if not by.any():
        return Patch({}, what="any shift costs more accuracy than --max-drop allows")
    weights = shifted(network, by)
    if not weights:
        raise InputError("The model's output layer has no bias that moves its scores. Use --method finetune.")

    names = listing([subject.class_names[number] for number in classes])
    if has_thresholds:
        noun = "labels" if len(classes) > 1 else "label"
        return Patch(weights, what=f"Shifting the bias of the {noun} {names}")
    noun = "classes" if len(classes) > 1 else "class"
    return Patch(weights, what=f"Shifting the bias of {noun} {names}", focus=Focus(int(classes[0])))
