"""class-bias: a class is answered far too seldom, though the model can tell it from the others."""

from neurofault.core import near_chance
from neurofault.diagnoses.case import P_VALUE, Case, Effect, Proof
from neurofault.repairs import rebalance

LEAST_RECALL = 0.15  # that the shift must add


def test(case: Case) -> Proof | None:
    subject, network = case.subject, case.subject.network
    classes = rebalance.seldom(subject.evaluation[case.choose], network.task.count)
    if not len(classes):
        return None
    case.afford(200)
    rows, held = (
        case.rows(side, min(case.passes / 2, rebalance.ROWS, 2**25 / network.task.count))
        for side in (case.choose, case.held)
    )
    (x, y), (held_x, held_y) = subject.tensors(rows), subject.tensors(held)
    shifts = rebalance.shifts(network.logits(x), y, classes)
    cured = (network.logits(held_x) + shifts.to(x.device)).argmax(1) == held_y
    effect, label = Effect(subject.evaluation.passed[held], cured.cpu().numpy()), int(classes[0])
    own = Effect(*(right[subject.y[held] == label] for right in (effect.without, effect.cured)))
    # A class that is only hard is seldom answered too. Shifting it then wins no more rows than it loses.
    if not (len(own.cured) and own.gain >= LEAST_RECALL and own.p_value < P_VALUE and effect.gain > 0):
        return None
    if near_chance(subject.y[held], effect.cured, network.task.count):  # then it can tell no class from another
        return None
    name, count = subject.names[label], int((subject.y == label).sum())
    summary = f"The class {name} is answered far too seldom"
    evidence = (
        f"It is the label of {count:,} rows, and the answer for "
        f"{(subject.evaluation.predicted == label).sum():,}. With "
        f"{float(shifts[label]):.2g} added to its score, {own.after:.0%} of its rows are right instead of "
        f"{own.before:.0%}, and {effect}."
    )
    weights = rebalance.shifted(network, shifts)
    advice = "" if weights else "The output layer has no bias to shift. Train with more rows of that class."
    return Proof("class-bias", summary, evidence, effect, {"class": label}, weights=weights, advice=advice)
