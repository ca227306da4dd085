"""class-bias: a class is answered far too seldom, though the model can tell it from the others."""

from neurofault.core import MultiLabel, near_chance
from neurofault.diagnoses.case import P_VALUE, Case, Effect, Proof
from neurofault.repairs import rebalance

LEAST_RECALL = 0.15  # that the shift must add


def _of_labels(case: Case) -> Proof | None:
    """The same for a label of a multi-label model, which is judged on that label alone."""
    subject, network = case.subject, case.subject.network
    if not len(labels := rebalance.seldom_labels(subject.take(case.choose))):
        return None
    case.afford(200)
    rows, held = (case.rows(side, min(case.passes / 2, rebalance.ROWS)) for side in (case.choose, case.held))
    (x, y), (held_x, held_y), label = subject.tensors(rows), subject.tensors(held), int(labels[0])
    shifts, out = rebalance.label_shifts(network.logits(x), y, labels[:1]), network.logits(held_x)
    before, after = (((out + by) > 0).eq(held_y > 0).cpu().numpy() for by in (0, shifts))
    own, has = Effect(before[:, label], after[:, label]), subject.y[held, label] > 0
    found = Effect(own.without[has], own.cured[has])
    if not (has.any() and found.gain >= LEAST_RECALL and own.p_value < P_VALUE):
        return None
    effect, weights = Effect(before.min(1), after.min(1), held), rebalance.shifted(network, shifts)
    evidence = (
        f"With {float(shifts[label]):.2g} added to its score, it is found in {found.after:.0%} of its rows instead of "
        f"{found.before:.0%}, and is right in {own.after:.1%} of all instead of {own.before:.1%}. "
        f"Over all labels, {effect}."
    )
    advice = "" if weights else "The output layer has no bias to shift. Lower the threshold of that label."
    summary = f"The label {subject.names[1 + label]} is given far too seldom"
    return Proof("class-bias", summary, evidence, effect, {"class": label}, weights=weights, advice=advice)


def test(case: Case) -> Proof | None:
    subject, network = case.subject, case.subject.network
    if isinstance(network.task, MultiLabel):
        return _of_labels(case)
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
    effect, label = Effect(subject.evaluation.passed[held], cured.cpu().numpy(), held), int(classes[0])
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
