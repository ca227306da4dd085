"""dead-neurons: most of a layer never fires, and the model is worse for it.

Sound networks have dead neurons too, so their share accuses nothing until reviving them has helped.
"""

import numpy as np

from neurofault.base.errors import listing
from neurofault.core import Weights
from neurofault.diagnoses.case import LEAST_GAIN, Case, NotTested, Proof
from neurofault.repairs import revive

MOST = 0.5  # of a layer's neurons. The sound networks of the `causes` benchmark have up to 0.44.
P_VALUE = 0.01  # the dead layer is evidence already


def _dead(case: Case) -> tuple[np.ndarray, dict[str, str]]:
    """The dead neurons of the layers in which most are dead, and a count in words for each such layer."""
    subject, anatomy = case.subject, case.subject.network.anatomy
    if 1 - subject.evaluation.accuracy < LEAST_GAIN or not anatomy.layers:
        return np.zeros(0, bool), {}
    if not subject.network.has_gradients:
        raise NotTested("the model gives no gradients")
    case.afford(6 * revive.ROWS)
    silent = revive.dead(subject, case.choose)
    counts = np.bincount(anatomy.depth, silent).astype(int)
    worst = counts > MOST * np.array(anatomy.sizes)
    layers = [(anatomy.layers[place], counts[place]) for place in np.flatnonzero(worst)]
    if layers:
        case.afford(4 * revive.STEPS * revive.BATCH)
    return silent & worst[anatomy.depth], {one.name: f"{count} of {one.size} in {one.name}" for one, count in layers}


def _proof(case: Case, layers: dict[str, str], weights: Weights, how: str) -> Proof | None:
    effect = case.effect(case.subject, weights)
    if effect.gain < LEAST_GAIN or effect.p_value > P_VALUE:
        return None
    summary = f"Most neurons of the layer{'s' * (len(layers) > 1)} {listing(list(layers))} never fire"
    evidence = f"These are dead: {listing(list(layers.values()))}. {how}, {effect}."
    return Proof("dead-neurons", summary, evidence, effect, {"layers": list(layers)}, weights=weights)


def by_biases(case: Case) -> Proof | None:
    silent, layers = _dead(case)
    if not layers:
        return None
    return _proof(case, layers, revive.rebiased(case.subject, case.choose, silent), "With only their biases refitted")


def by_training(case: Case) -> Proof | None:
    """Training helps whatever is wrong, so this is asked only after the causes with cures of their own."""
    silent, layers = _dead(case)
    if not layers:
        return None
    rows = case.rows(case.choose, min(case.passes / 3 / revive.EPOCHS, 2000))
    weights = revive.retrained(case.subject, rows, revive.rebiased(case.subject, rows, silent))
    return _proof(case, layers, weights, "With them revived and the model briefly trained")
