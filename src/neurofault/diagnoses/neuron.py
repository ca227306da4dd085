"""neuron: one neuron or attention head is broken. The experiment is the localizer `refit`."""

import numpy as np

from neurofault.diagnoses import batch_norm
from neurofault.diagnoses.case import Case, NotTested, Proof
from neurofault.localizers.ranking import Focus, numbers
from neurofault.repairs.fitting import Fitter


def test(case: Case) -> Proof | None:
    subject, anatomy = case.subject, case.subject.network.anatomy
    if not anatomy.layers or not (suspect := case.rank(subject).suspect):
        return None
    # The ranking keeps no weights, so the neuron is refitted once more, on the rows that the other cures are chosen on.
    some = subject.take(case.rows(case.choose, min(case.passes / 4, 2500)))
    fitter, rows = Fitter(some, Focus()), np.arange(len(some))
    if some.evaluation.passed.all() or not some.evaluation.passed.any():
        return None
    weights = fitter.restore(fitter.started(numbers(anatomy, [suspect]), rows), rows, some.evaluation).weights()
    effect = case.effect(subject, weights)
    if batch_norm.outdoes(case, weights, effect):
        raise NotTested("recomputing batch norm gains about as much; try `neurofault repair --method batch-norm`")
    evidence = f"{suspect.evidence[0].upper()}{suspect.evidence[1:]}. With it refitted, {effect}."
    return Proof(
        "neuron", f"{suspect.title} is behind many of the mistakes", evidence, effect, suspect.address, weights=weights
    )
