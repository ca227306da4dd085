"""overfit: the model has memorised its training rows."""

from collections.abc import Iterator

from neurofault.core import Finding
from neurofault.core.errors import listing
from neurofault.core.statistics import share_test
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.experiments import Experiments
from neurofault.diagnosis.matching import matching
from neurofault.diagnosis.outcome import P_VALUE, Found, NotFound, NotTested, Outcome
from neurofault.diagnosis.training.change import Change
from neurofault.diagnosis.training.facts import Facts
from neurofault.diagnosis.training.suspect import Evidence, Suspect

LEAST_GAP = 0.15  # in accuracy, between the training rows and the others
MEMORISED = 0.2  # the highest error rate on training rows, as a share of the error rate on others
DROPOUT = 0.5
WEIGHT_DECAY = 0.01
SUMMARY = "The model is overfitted: it does far better on its training data than on other data"


def observe(case: Case) -> Outcome:
    if case.all_explained:
        return NotTested("nearly all rows are training rows, or belong to another finding; give others")
    seen = case.on_train.passed
    unseen = case.passed
    gap = float(seen.mean() - unseen.mean())
    memorised = 1 - seen.mean() <= MEMORISED * (1 - unseen.mean())
    if not memorised or gap < LEAST_GAP:
        return NotFound()
    if share_test(int(seen.sum()), len(seen), int(unseen.sum()), len(unseen)) >= P_VALUE:
        return NotTested("the gap between the training rows and the data could be chance; give more rows")
    if case.subject.near_chance:
        return NotTested("the model is no better than chance on the data, and one that is only overfitted would be")
    if _confuses_whole_classes(case, gap):
        return NotTested("some classes are mostly predicted as one other class, which overfitting does not explain")
    if case.drift:
        return NotTested("the data differs from the training data, which gives the same gap; give rows of its kind")

    evidence = (
        f"Accuracy is {seen.mean():.1%} on {len(seen):,} training rows, and {unseen.mean():.1%} on {len(unseen):,} "
        "others, whose inputs are of the same kind."
    )
    return Found([Finding("overfit", SUMMARY, evidence, accounts_for=gap)])


def _confuses_whole_classes(case: Case, gap: float) -> bool:
    subject = case.subject
    if not subject.task.confuses_classes:
        return False
    y = subject.y[case.both_sides]
    predicted = subject.evaluation.predicted[case.both_sides]
    if_matched = matching(y, predicted, subject.task.count)[y] == predicted
    return bool(if_matched.mean() - case.passed.mean() > gap / 2)


def suspects(facts: Facts) -> Iterator[Suspect]:
    """The usual remedies, for a model that knows its training rows nearly by heart."""
    seen = facts.train_score
    course = facts.course
    if seen is None or course is None or course.is_cut_short:
        return
    if seen - facts.score < LEAST_GAP or 1 - seen > MEMORISED * (1 - facts.score):
        return

    def remedy(change: Change, treated: str, advice: str) -> Suspect:
        evidence = f"The score is {seen:.1%} on the training rows, and {facts.score:.1%} on the data."
        return Suspect("overfit", Evidence.SIGN, change, SUMMARY, treated, advice, seen=evidence)

    bare = [layer for layer in facts.hidden if layer.kind == "dense" and layer.dropout < DROPOUT]
    if bare:
        change = Change(dropouts=tuple((layer.name, DROPOUT) for layer in bare))
        titles = listing([layer.title for layer in bare], 20)
        yield remedy(change, f"With a dropout of {DROPOUT}", f"put a dropout of {DROPOUT} after {titles}")
    if course.best_share < 0.5:
        steps = round(course.best_share * course.steps)
        advice = f"stop after about {course.best_share:.0%} of the epochs, as early stopping would"
        yield remedy(Change(length=course.best_share), f"Stopped after {steps:,} of its {course.steps:,} steps", advice)
    optimizer = facts.optimizer
    if optimizer and not optimizer.weight_decay and not optimizer.is_decoupled:
        advice = f"give {optimizer.name} weight_decay={WEIGHT_DECAY}"
        yield remedy(Change(weight_decay=WEIGHT_DECAY), f"With a weight decay of {WEIGHT_DECAY}", advice)


EXPERIMENTS = Experiments(observe=observe, suspects=suspects)
