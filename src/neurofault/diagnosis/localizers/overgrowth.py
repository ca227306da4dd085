"""Finds a neuron whose weights are far larger than all others in its layer.

Where one neuron adds a large error, refitting any of several others can cancel it, and a ranking cannot tell which.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from neurofault.core import Network, Subject, Weights
from neurofault.diagnosis.effect import Answers, Effect
from neurofault.diagnosis.localizers.edits import entries

OVERGROWN = 1.75  # times the norm of the next largest weights in its layer
LEAST_PEERS = 5
MOST_TRIED = 3


@dataclass(frozen=True)
class Overgrown:
    number: int
    ratio: float  # of its weights' norm to the next largest
    shrunk: Weights  # with which it has the median norm of its layer

    @property
    def evidence(self) -> str:
        return f"Its weights are {self.ratio:.1f} times as large as the next largest in its layer."


def worst(subject: Subject, rows: np.ndarray) -> Overgrown | None:
    """Sound networks have such neurons too, and need them. So shrinking it must lower the loss on the rows."""
    candidates = sorted(_overgrown(subject.network), key=lambda one: -one.ratio)[:MOST_TRIED]
    shrunk = [subject.with_weights(one.shrunk) for one in candidates]
    effects = [Effect.of(Answers.of(subject, rows), Answers.of(changed, rows)) for changed in shrunk]
    helpful = [(effect.loss_gain, place) for place, effect in enumerate(effects) if effect.lowers_loss]
    return candidates[max(helpful)[1]] if helpful else None


def _overgrown(network: Network) -> Iterator[Overgrown]:
    anatomy = network.anatomy
    for start, layer in zip(anatomy.starts, anatomy.layers, strict=False):
        if not layer.slots or layer.size < LEAST_PEERS or layer.kind == "recurrent":
            continue
        slot = layer.slots[0]
        weight = network.parameters[slot.parameter]
        norms = slot.rows(weight).flatten(1).float().norm(dim=1)
        if len(norms) != layer.size:
            continue
        (largest, following), (index, _) = (values.tolist() for values in norms.topk(2))
        if largest >= OVERGROWN * following > 0:
            shrunk = weight.detach().flatten().clone()
            shrunk[entries(network, layer, [index])[0].positions[0]] *= norms.median() / largest
            yield Overgrown(int(start + index), largest / following, {slot.parameter: shrunk.view(weight.shape)})
