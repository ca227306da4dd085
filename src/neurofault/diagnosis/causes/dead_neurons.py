"""dead-neurons: most of a layer never fires, and the model is worse for it.

Sound networks have dead neurons too, so their share accuses nothing. Neither does it that reviving them helps, since
any fitting helps a bad model. Either their own biases are seen to keep them silent, and the usual bias cures the model.
Or else fitting them must help clearly more than the same fitting of the neurons that are alive.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from neurofault.core import Cure, Weights
from neurofault.core.errors import listing
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.effect import Answers, Effect
from neurofault.diagnosis.experiments import Complexity, Experiments, Proposal, Proposed, Turn, without_gradients
from neurofault.diagnosis.outcome import P_VALUE, TOO_COSTLY, NotFound, NotTested
from neurofault.diagnosis.repairs import revive

MOST_DEAD = 0.5  # as a share of a layer's neurons.
MOST_TRAINED_ROWS = 2000


@dataclass(frozen=True)
class DeadLayers:
    """The layers in which most neurons are dead."""

    neurons: np.ndarray  # it marks their dead neurons, among all of the network's
    counts: dict[str, str]  # for each layer's name, how many are dead, in words


def by_biases(case: Case) -> Proposed:
    """Revives the dead neurons by their biases alone. One that is fitted to labels can make up for other faults too."""
    dead = _dead_layers(case)
    if not isinstance(dead, DeadLayers):
        return dead
    usual = revive.with_usual_biases(case.subject, case.choose, dead.neurons)
    if usual:
        proposal = _proposal(dead, usual, Complexity.STATISTICS, "With the usual bias of the others")
        return replace(proposal, evidence=f"{proposal.evidence} Their biases lie far below those of the others.")
    weights = revive.rebiased(case.subject, case.fit, dead.neurons)
    if not weights:
        return NotFound()
    proposal = _proposal(dead, weights, Complexity.WEIGHTS, "With only their biases refitted")
    control = partial(revive.rebiased, case.subject, case.fit, ~dead.neurons, from_usual=False)
    return replace(proposal, check=lambda _: _doubt(case, weights, control))


def by_training(case: Case) -> Proposed:
    """Revives neurons that died before they had learned anything."""
    dead = _dead_layers(case)
    if not isinstance(dead, DeadLayers):
        return dead
    rows = case.rows(case.fit, min(case.passes / 3 / revive.EPOCHS, MOST_TRAINED_ROWS))
    rebiased = revive.rebiased(case.subject, rows, dead.neurons)
    weights = revive.retrained(case.subject, rows, rebiased)
    proposal = _proposal(dead, weights, Complexity.TRAINING, "With them revived and the model briefly trained")
    control = partial(revive.retrained, case.subject, rows, {})
    return replace(proposal, check=lambda _: _doubt(case, weights, control))


def _doubt(case: Case, revived: Weights, control: Callable[[], Weights]) -> str:
    rows = case.rows(case.held, MOST_TRAINED_ROWS)
    subjects = [case.subject.with_weights(weights) for weights in (control(), revived)]
    without, with_them = (Answers.of(subject, rows) for subject in subjects)
    lead = Effect.of(without, with_them)
    if lead.matters and lead.p_value < P_VALUE:
        return ""
    return "fitting the living neurons in the same way helps about as much"


def _dead_layers(case: Case) -> DeadLayers | NotFound | NotTested:
    """Returns the layers to revive, or the test's outcome if there are none or reviving them cannot be tried."""
    subject = case.subject
    anatomy = subject.network.anatomy
    if case.nothing_to_gain:
        return NotFound()
    if not case.affords(6 * revive.ROWS):
        return TOO_COSTLY

    is_dead = revive.dead(subject, case.choose)
    dead_by_layer = np.bincount(anatomy.depth, is_dead).astype(int)
    mostly_dead = dead_by_layer > MOST_DEAD * np.array(anatomy.sizes)
    if not mostly_dead.any():
        return NotFound()
    if not case.affords(4 * revive.STEPS * revive.BATCH):
        return TOO_COSTLY
    counts = {}
    for depth in np.flatnonzero(mostly_dead):
        layer = anatomy.layers[depth]
        counts[layer.name] = f"{dead_by_layer[depth]} of {layer.size} in {layer.name}"
    return DeadLayers(is_dead & mostly_dead[anatomy.depth], counts)


def _proposal(dead: DeadLayers, weights: Weights, complexity: Complexity, treated: str) -> Proposal:
    layers = list(dead.counts)
    noun = "layers" if len(layers) > 1 else "layer"
    return Proposal(
        "dead-neurons",
        Cure(weights=weights),
        complexity,
        f"Most neurons of the {noun} {listing(layers)} never fire",
        treated,
        evidence=f"These are dead: {listing(list(dead.counts.values()))}.",
        is_seen=True,
        details={"layers": layers},
        mends_damage=True,
        may_favour_classes=True,
    )


EXPERIMENTS = Experiments(without_gradients, cures={Turn.QUICK: by_biases, Turn.LAST: by_training})
