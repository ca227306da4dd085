"""dead-neurons: most of a layer never fires, and the model is worse for it.

Sound networks have dead neurons too, so their share accuses nothing until reviving them has helped.
"""

import numpy as np

from neurofault.base.errors import listing
from neurofault.diagnoses.case import LEAST_GAIN, Case, NotTested, Proof
from neurofault.repairs import revive

MOST = 0.5  # of a layer's neurons


def test(case: Case) -> Proof | None:
    subject, anatomy = case.subject, case.subject.network.anatomy
    if 1 - subject.evaluation.accuracy < LEAST_GAIN or not anatomy.layers:
        return None
    if not subject.network.has_gradients:
        raise NotTested("the model gives no gradients")
    case.afford(6 * revive.ROWS)
    counts = np.bincount(anatomy.depth, revive.dead(subject, case.choose)).astype(int)
    layers = {
        layer.name: f"{count} of {layer.size} in {layer.name}"
        for layer, count in zip(anatomy.layers, counts, strict=True)
        if count > MOST * layer.size
    }
    if not layers:
        return None
    case.afford(3 * revive.EPOCHS * revive.ROWS)
    weights = revive.revived(subject, case.rows(case.choose, min(case.passes / 3 / revive.EPOCHS, 2000)))
    if not (effect := case.effect(subject, weights)).helps:
        return None
    summary = f"Most neurons of {listing(list(layers))} never fire"
    evidence = f"These are dead: {listing(list(layers.values()))}. Revived and briefly trained, {effect}."
    return Proof("dead-neurons", summary, evidence, effect, {"layers": list(layers)}, weights=weights)
