"""underfit: training stopped early, so more of the same training helps on other rows too."""

import numpy as np

from neurofault.diagnoses.case import Case, NotTested, Proof
from neurofault.repairs.training import train as descend

STEPS, BATCH, RATE = 700, 32, 0.03
WIDEST_GAP = 0.1  # a model that is much better on its training rows has learned them, and is not tried
LEAST_GAIN = 0.04  # sound models gain up to a few points from a fresh schedule that ends at a low rate


def test(case: Case) -> Proof | None:
    subject, train, network = case.subject, case.train, case.subject.network
    assert train is not None
    seen = case.on_train.accuracy
    if min(1 - seen, 1 - subject.evaluation.accuracy) < LEAST_GAIN or seen - subject.evaluation.accuracy > WIDEST_GAP:
        return None
    if not network.has_gradients:
        raise NotTested("the model gives no gradients")
    case.afford(2 * STEPS * BATCH)
    rows = train.spread(np.arange(len(train)), STEPS * BATCH)
    epochs = max(STEPS * BATCH // max(len(rows), BATCH), 1)
    weights = descend(
        train.network, len(rows), lambda order, *_: train.tensors(rows[order]), epochs, RATE, subject.seed, BATCH
    )
    effect = case.effect(subject, weights)
    if not effect.helps or effect.gain < LEAST_GAIN:
        return None
    summary = "The model is underfitted: it has not yet learned its own training data"
    evidence = f"Accuracy on the training rows is only {seen:.1%}. After about {STEPS} more steps on them, {effect}."
    return Proof("underfit", summary, evidence, effect, weights=weights, advice="Train it for longer.")
