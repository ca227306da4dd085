"""Ranks the neurons of a detector or a segmenter. Each candidate's weights are rescaled, and a few images are run.

A trial refit takes hundreds of passes, which such large inputs do not allow. But among thousands of neurons, one that
costs a part of the score does too much, so scaling it down or turning it round shows it.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Network, Subject, Weights, cut, gradient
from neurofault.core.progress import track
from neurofault.diagnosis.effect import Answers, Effect
from neurofault.diagnosis.localizers.edits import entries
from neurofault.diagnosis.localizers.ranking import Ranking, neuron
from neurofault.diagnosis.outcome import P_VALUE

SCREENED_ROWS = 6
CANDIDATES = 6  # by each sign
FIRST_ROWS = 3
FINALISTS = 2
FINAL_ROWS = 10
MOST_HELD_ROWS = 100
FACTORS = (0.0, 0.1, 0.3, -1.0)  # of a neuron's weights. With 0, its bias goes too.


def rescaled(network: Network, number: int, factor: float) -> Weights:
    layer, index = network.anatomy.locate(number)
    weights: dict[str, Tensor] = {}
    for slot, (positions, present) in zip(layer.slots, entries(network, layer, [index]), strict=True):
        is_changed = slot.role == "weight" or (factor == 0 and slot.role != "scale")
        if is_changed and present.all():
            changed = weights.get(slot.parameter, network.parameters[slot.parameter]).detach().flatten().clone()
            changed[positions[0]] *= factor
            weights[slot.parameter] = changed.view(network.parameters[slot.parameter].shape)
    return weights


def rank_on(subject: Subject, fit: np.ndarray, held: np.ndarray, effort: float, top: int) -> Ranking:
    """Chooses on the rows `fit`, and judges the first neuron on the rows `held`."""
    anatomy = subject.network.anatomy
    if not (len(fit) and len(held)):
        return Ranking(verdict="There are too few images. Give more data.", undecided="there are too few images")
    units = np.bincount(Answers.of(subject, fit).units.row, minlength=len(fit))
    rows = fit[np.argsort(-units.clip(max=6), kind="stable")]
    numbers = _candidates(subject, rows[:SCREENED_ROWS], max(round(CANDIDATES * effort), 1))

    def gain(number: int, factor: float, count: int) -> float:
        return _effect(subject, number, factor, rows[:count]).gain

    gains = {number: gain(number, 0.0, FIRST_ROWS) for number in track(numbers, "silencing neurons")}
    order = sorted(gains, key=lambda number: -gains[number])
    finals = {(number, factor): gain(number, factor, FINAL_ROWS) for number in order[:FINALISTS] for factor in FACTORS}
    best, factor = max(finals, key=finals.__getitem__)
    effect = _effect(subject, best, factor, subject.spread(held, MOST_HELD_ROWS))

    action = "silencing this neuron" if factor == 0 else f"multiplying this neuron's weights by {factor:g}"
    first = neuron(anatomy, best, finals[best, factor], f"after {action}, {effect.answers}", factor=factor)
    others = [
        neuron(
            anatomy,
            number,
            min(gains[number], first.score),
            f"silencing it gains {100 * gains[number]:.1f} points on {FIRST_ROWS} images",
            factor=0,
        )
        for number in order
        if number != best
    ]
    scores = np.full(anatomy.neurons, np.nan)
    scores[order] = [gains[number] for number in order]
    ranking = Ranking(
        verdict=f"No neuron stands out. The best trial is of {first}: {first.evidence}.",
        neurons=(first, *others)[:top],
        scores=scores,
    )
    if effect.matters and effect.p_value < P_VALUE:
        return replace(ranking, verdict=f"{first.title} stands out: {first.evidence}.", suspect=first)
    return ranking


def _effect(subject: Subject, number: int, factor: float, rows: np.ndarray) -> Effect:
    changed = subject.with_weights(rescaled(subject.network, number, factor))
    changed = replace(changed, network=replace(changed.network, broken_layers=("a trial",)))
    return Effect.of(Answers.of(subject, rows), Answers.of(changed, rows))


def _candidates(subject: Subject, rows: np.ndarray, count: int) -> list[int]:
    """The best by each of three signs: turning it down would lower the loss, or its values or weights are far out."""
    network = subject.network
    anatomy = network.anatomy
    harm = torch.zeros(anatomy.neurons, device=network.device)
    means = torch.zeros_like(harm)
    for part in (part for shard in cut(rows, network, 3) for part in np.array_split(shard, max(len(shard) // 2, 1))):
        x, y = subject.tensors(part)
        gates = torch.ones(len(x), anatomy.neurons, device=network.device, requires_grad=True)
        with torch.enable_grad():
            out, values = network.run(x, read=network.all_layers, gates=gates)
            harm += gradient(network.task.loss(out, y).sum(), [gates])[0].sum(0)
        means += values.detach().sum(0)

    sizes = torch.zeros_like(harm)
    loudness = torch.zeros_like(harm)
    can_change = np.zeros(anatomy.neurons, bool)
    for start, layer in zip(anatomy.starts, anatomy.layers, strict=False):
        own = slice(start, start + layer.size)
        norms = (
            layer.slots[0].rows(network.parameters[layer.slots[0].parameter]).float().norm(dim=1)
            if layer.slots
            else None
        )
        if norms is not None and len(norms) == layer.size > 1:
            can_change[own] = True
            sizes[own] = _over_next(norms)
            loudness[own] = _over_next(means[own].clamp_min(0) + means[own].std() / 10)
    chosen = [anatomy.best(np.where(can_change, sign.cpu().numpy(), np.nan), count) for sign in (sizes, loudness, harm)]
    return [number for number in dict.fromkeys(np.concatenate(chosen).tolist()) if can_change[number]]


def _over_next(values: Tensor) -> Tensor:
    """How many times the second largest each is."""
    return values / values.topk(2).values[1].clamp_min(1e-12)
