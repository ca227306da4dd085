"""Planted faults: damage with a known cause, to test localizers and repairs against."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from neurofault.base.errors import InputError, choose
from neurofault.core import Model, Subject, with_weights
from neurofault.localizers.edits import entries

Damage = Callable[[Tensor, np.random.Generator], Tensor]  # of one neuron's incoming weights
DAMAGE: dict[str, Damage] = {
    "amplified": lambda w, rng: w * rng.uniform(3, 8),
    "noised": lambda w, rng: w + w.new_tensor(rng.normal(size=len(w))) * w.std() * rng.uniform(1.5, 4),
    "flipped": lambda w, rng: -w,
    "shuffled": lambda w, rng: w[rng.permutation(len(w))],
    "zeroed": lambda w, rng: w * 0,
}
SINGLE = (*DAMAGE, "bias")
KINDS = (*SINGLE, "swapped", "several")
LEAST_COST = 0.01  # of accuracy, for damage to count as a fault


@dataclass(frozen=True)
class Fault:
    kind: str
    model: Model
    neurons: tuple[tuple[str, int], ...]
    cost: float  # in accuracy


def plant(subject: Subject, kind: str, rng: np.random.Generator, tries: int = 200, least: float = LEAST_COST) -> Fault:
    """A copy of the model with a fault that costs at least a point of accuracy on the subject's data.

    The layer is drawn first and then the neuron, so that wide layers do not crowd out the others.
    """
    choose(dict.fromkeys(KINDS), kind, "kind of fault")
    rows = np.arange(len(subject))
    for _ in range(tries):
        weights: dict[str, Tensor] = {}
        kinds = [str(one) for one in rng.choice(SINGLE, rng.integers(2, 4))] if kind == "several" else [kind]
        neurons = tuple(hit for one in kinds for hit in _damage(subject, one, weights, rng))
        glance = rows[:256]  # most damage does no harm, which a few rows show
        if not neurons or (subject.evaluate_with(weights, glance).passed >= subject.evaluation.passed[glance]).all():
            continue
        cost = subject.evaluation.accuracy - subject.evaluate_with(weights, rows).accuracy
        if cost >= least:
            return Fault(kind, with_weights(subject.network.model, weights), neurons, cost)
    raise InputError(
        f"No fault of the kind {kind} cost this model a point of accuracy in {tries} tries. Try another kind."
    )


def _damage(subject: Subject, kind: str, weights: dict[str, Tensor], rng: np.random.Generator) -> list[tuple[str, int]]:
    network = subject.network
    place = rng.integers(len(network.anatomy.layers))
    layer = network.anatomy.layers[place]
    indices = rng.choice(layer.size, 2 if kind == "swapped" else 1, replace=False).tolist()
    roles = ("bias", "shift") if kind == "bias" else ("weight",)
    for slot, (where, _) in zip(layer.slots, entries(network, layer, indices), strict=True):
        if slot.role in roles:
            original = weights.get(slot.parameter, network.parameters[slot.parameter])
            flat = original.flatten().clone()
            if kind == "bias":
                seen = network.values(subject.tensors(np.arange(min(len(subject), 64)))[0])
                spread = seen[:, network.tensor(network.anatomy.depth == place)].std()
                flat[where[0]] += spread * rng.uniform(2, 8) * rng.choice([-1, 1])
            else:
                flat[where] = flat[where.flip(0)] if kind == "swapped" else DAMAGE[kind](flat[where[0]], rng)
            weights[slot.parameter] = flat.view(original.shape)
            return [(layer.name, index) for index in indices]
    return []
