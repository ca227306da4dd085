"""Shifts the biases of classes that the model answers too seldom."""

import numpy as np
import torch
from torch import Tensor

from neurofault.base.errors import InputError, listing
from neurofault.core import Evaluation, Network, Subject, Weights
from neurofault.localizers.ranking import Focus
from neurofault.repairs.request import Patch, Request

SELDOM = 0.6  # a class is seldom answered if it is given less often than this share of the times that it is right
LEAST_ROWS = 8  # of a class, to tell how often it is answered
ROWS = 4000


def seldom(evaluation: Evaluation, count: int) -> np.ndarray:
    """The classes that are answered far less often than they occur, those that miss the most answers first."""
    labelled, answered = (np.bincount(one, minlength=count) for one in (evaluation.label, evaluation.predicted))
    found = np.flatnonzero((labelled >= LEAST_ROWS) & (answered < SELDOM * labelled))
    return found[np.argsort((answered - labelled)[found], kind="stable")][:32]


def shifts(logits: Tensor, y: Tensor, classes: np.ndarray) -> Tensor:
    """What to add to each class's logit to make the labels likeliest, with only these classes moving.

    A temperature is fitted with them, since too sure a model would else be shifted too far.
    """
    logits = logits.cpu().double().clamp_min(-1e4)
    unit = float((logits - logits.mean(1, keepdim=True)).std()) or 1.0
    free = torch.zeros(len(classes) + 1, dtype=torch.float64, requires_grad=True)
    optimizer, chosen = torch.optim.LBFGS([free], max_iter=60, line_search_fn="strong_wolfe"), torch.tensor(classes)

    def moved() -> Tensor:
        return logits.new_zeros(logits.shape[1]).index_add(0, chosen, free[1:])

    @torch.enable_grad()
    def loss() -> Tensor:
        optimizer.zero_grad()
        total = torch.nn.functional.cross_entropy(logits / unit * free[0].clamp(-6, 6).exp() + moved(), y.cpu())
        total.backward()
        return total

    optimizer.step(loss)
    return (moved() * unit / free[0].clamp(-6, 6).exp()).detach().nan_to_num(0, 0, 0).float()


def seldom_labels(subject: Subject) -> np.ndarray:
    """As `seldom`, for a multi-label model."""
    labelled, given = subject.y.sum(0), (subject.evaluation.answer > 0).sum(0)
    found = np.flatnonzero((labelled >= LEAST_ROWS) & (given < SELDOM * labelled))
    return found[np.argsort((given - labelled)[found], kind="stable")]


def label_shifts(logits: Tensor, y: Tensor, labels: np.ndarray) -> Tensor:
    """What to add to these labels' logits, for each to be given as often as it occurs."""
    found = logits.new_zeros(logits.shape[1])
    for label in labels.tolist():
        found[label] = -logits[:, label].quantile(1 - y[:, label].mean())
    return found


def shifted(network: Network, by: Tensor) -> Weights:
    """The output layer's bias, changed so that the logits move by these amounts. Empty if it has none that does."""
    heads = [layer for layer in network.anatomy.heads if layer.size == network.task.width]
    slots = [slot for layer in heads[-1:] for slot in layer.slots if slot.role in ("bias", "shift")]
    if not slots:
        return {}
    name, bias, x = slots[-1].parameter, network.parameters[slots[-1].parameter], network.decode(network.sample)
    places = slots[-1].rows(torch.arange(bias.numel(), device=bias.device).view(bias.shape))[:, 0]

    def changed(step: Tensor) -> Weights:
        return {name: bias.flatten().index_add(0, places, step.to(bias)).view(bias.shape)}

    # The model may scale its logits after the bias, so the step is measured. Only differences of logits count.
    together = network.task.has_classes
    by = (by - by.mean() * together).to(x.device)
    step = by if len(by) == network.task.width else by.diff()
    moved = (network.logits(x, changed(step)) - network.logits(x)).nan_to_num(0, 0, 0).mean(0)
    gain = float((moved - moved.mean() * together) @ by / (by @ by).clamp_min(1e-30))
    return changed(step / gain) if gain > 1e-6 else {}


def repair(request: Request) -> Patch:
    subject, network, label = request.subject, request.subject.network, request.focus.label
    if several := network.model.multi_label:
        classes = seldom_labels(subject)
    else:
        network.task.require_classes("The repair rebalance")
        classes = seldom(subject.evaluation, network.task.count) if label is None else np.array([label])
    if not len(classes):
        return Patch({}, what="no class is answered far less often than it occurs. To shift one anyway, give --class")
    x, y = subject.tensors(subject.spread(np.arange(len(subject)), ROWS))
    if not (weights := shifted(network, (label_shifts if several else shifts)(network.logits(x), y, classes))):
        raise InputError("The model's output layer has no bias that moves its scores. Use --method finetune.")
    names = listing([subject.names[one + several] for one in classes])
    if several:
        return Patch(weights, what=f"Shifting the bias of the label{'s' * (len(classes) > 1)} {names}")
    what = f"Shifting the bias of class{'es' * (len(classes) > 1)} {names}"
    return Patch(weights, what=what, focus=Focus(int(classes[0])))
