"""neuron: one neuron of a detector or a segmenter does harm, and the model is better with it rescaled."""

from neurofault.core import Cure
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.experiments import Complexity, Experiments, Proposal, Proposed, Turn, without_gradients
from neurofault.diagnosis.localizers import rescaling
from neurofault.diagnosis.localizers.ranking import numbers
from neurofault.diagnosis.outcome import NotFound


def propose(case: Case) -> Proposed:
    suspect = None if case.nothing_to_gain else case.rank(case).suspect
    if suspect is None:
        return NotFound()
    network = case.subject.network
    (number,) = numbers(network.anatomy, [suspect])
    factor = suspect.measures["factor"]
    return Proposal(
        "neuron",
        Cure(weights=rescaling.rescaled(network, number, factor)),
        Complexity.WEIGHTS,
        f"{suspect.title} causes many of the mistakes",
        "With it switched off" if factor == 0 else f"With its weights multiplied by {factor:g}",
        is_seen=True,
        details=suspect.address,
        mends_damage=True,
    )


EXPERIMENTS = Experiments(without_gradients, cures={Turn.SLOW: propose})
