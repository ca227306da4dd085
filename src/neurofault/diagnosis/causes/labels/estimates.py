"""Estimates how many labels are wrong, at random or by a swap of two classes."""

from dataclasses import dataclass, replace

import numpy as np

from neurofault.core import Examples, Finding, Subject
from neurofault.core.copies import joined
from neurofault.core.linear import told_apart
from neurofault.core.result import Json
from neurofault.core.statistics import interval
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.causes.labels import doubt, noise
from neurofault.diagnosis.causes.labels.doubt import Opinion
from neurofault.diagnosis.causes.labels.noise import Estimate
from neurofault.diagnosis.drift import LEAST_AUC
from neurofault.diagnosis.outcome import P_VALUE
from neurofault.diagnosis.survey import Gathering, Survey

LEAST_SHARE = 0.01  # clean public test sets have up to about so many wrong labels
LEAST_OF_MISTAKES = 0.05  # the estimate must also be this share of the mistakes, as no curve fits a weak model exactly
MOST_SUPPORT = 0.05  # the share of a wrong label's neighbours that may have it too, beyond what the noise explains
LEAST_SWAP = 0.15  # the share of a class that must have one other label, for a swap to be named
STRONG_SWAP = 0.2  # from this share on, it is named even if as many rows are labelled the other way round
LEAST_SWAPPED_ROWS = 10  # contradicted rows with one pair of predicted class and label, for that pair to be tested
MOST_PAIRS = 4  # that are tested for a swap
LEAST_SUREST_ROWS = 30  # a swap must also show among the surest quarter of the rows, or among so many


@dataclass(frozen=True)
class Judged:
    """What a classifier and the neighbours say of each row's label. The classifier is the model, or a linear probe."""

    subject: Subject
    opinion: Opinion
    doubt: np.ndarray
    contradicted: np.ndarray  # both the classifier and the neighbours prefer another class to the label
    support: np.ndarray  # the share of the neighbours that have the same label
    features: np.ndarray  # of the model's layers

    @classmethod
    def of(
        cls, subject: Subject, features: np.ndarray, opinion: Opinion, neighbours: np.ndarray, doubts: np.ndarray
    ) -> "Judged":
        """`neighbours` has the labels of each row's neighbours."""
        votes_for_prediction = (neighbours == opinion.predicted[:, None]).sum(1)
        votes_for_label = (neighbours == subject.y[:, None]).sum(1)
        contradicted = (opinion.predicted != subject.y) & (votes_for_prediction > votes_for_label / 3)
        support = votes_for_label / neighbours.shape[1]
        return cls(subject, opinion, doubts, contradicted, support, features)


@dataclass(frozen=True)
class LabelSwap:
    """A share of the rows of the class `true` has the label `given`."""

    true: int
    given: int
    estimate: Estimate


def of_data(case: Case) -> Judged:
    """Judges the labels of the data by the model."""
    subject = case.subject
    neighbours = doubt.neighbour_labels(case.survey.embedding, subject.y, subject.groups.copies, len(subject))
    opinion = doubt.of_model(subject.evaluation)
    doubts = doubt.doubt(opinion.loss, neighbours, subject.y, doubt.WEIGHT_ON_UNSEEN)
    return Judged.of(subject, _features(case.survey), opinion, neighbours, doubts)


def of_train(case: Case) -> Judged:
    """The model has learned the training labels in part, so a probe that is fitted to the data judges, if it can."""
    assert case.train is not None
    data = case.subject
    gathering = Gathering.of(case.train.take(case.train.spread(np.arange(len(case.train)), case.passes)))
    train = gathering.subject
    train_features = _features(gathering.survey)
    data_features = _features(case.survey)

    # The neighbours come from both sets. Each numbers its own groups of copies, so those of the data are made negative.
    exact_copies = np.r_[train.groups.exact, data.groups.exact]
    near_copies = np.r_[train.groups.copies, -1 - data.groups.copies]
    groups = joined(len(exact_copies), exact_copies, near_copies)
    features = np.concatenate([train_features, data_features])
    neighbours = doubt.neighbour_labels(features, np.concatenate([train.y, data.y]), groups, len(train))

    model = doubt.of_model(train.evaluation)
    probe = doubt.of_probe(data_features, data.y, train_features, train.y, data.evaluation.accuracy)
    loss = model.loss if probe is None else model.loss + doubt.WEIGHT_ON_TRAIN * probe.loss
    doubts = doubt.doubt(loss, neighbours, train.y, doubt.WEIGHT_ON_TRAIN)
    return Judged.of(train, train_features, probe or model, neighbours, doubts)


def in_train(case: Case) -> Finding | None:
    """Returns a finding if the training data has wrong labels."""
    judged = of_train(case)
    if judged.subject.near_chance:
        return None
    return finding_of(judged, "train", np.arange(len(judged.subject)))


def finding_of(judged: Judged, split: str, rows: np.ndarray) -> Finding | None:
    """Estimates the share of wrong labels on `rows`, which leave out those that another finding explains."""
    subject = judged.subject
    distinct = _without_copies(subject, rows)
    if not judged.contradicted[distinct].any():
        return None
    random_noise = _random_noise(judged, distinct)
    noise_share = random_noise.share if random_noise else 0.0
    swaps = _swaps(judged, distinct, LEAST_SWAP + noise_share)
    if random_noise is None and not swaps:
        return None

    swapped_count = sum(_swapped_count(swap, subject.y[rows]) for swap in swaps)
    count = round(max(noise_share * len(rows), swapped_count))
    claims = []
    ranges = []
    for swap in swaps:
        true = subject.names[swap.true]
        given = subject.names[swap.given]
        claims.append(f"{swap.estimate.share:.0%} of the rows of class {true} are labelled {given}")
        ranges.append(
            f"the share of {true} that is labelled {given} is {swap.estimate.low:.0%} to {swap.estimate.high:.0%}"
        )
    if count > 2 * swapped_count:
        claims.append(f"{count:,} labels are probably wrong")
    if random_noise:
        ranges.append(
            f"the share of wrong labels among {len(distinct):,} rows is {random_noise.low:.1%} to "
            f"{random_noise.high:.1%}"
        )

    where = "the training data" if split == "train" else "the data"
    summary = f"In {where}, about {', and about '.join(claims)}"
    evidence = (
        f"Both the model and the most similar rows disagree with these labels, even where the model is very "
        f"confident. The estimate comes from how often that happens. With 95% confidence, {', and '.join(ranges)}. "
        "Wrong labels on rows that are hard for the model are not counted."
    )
    doubtful = _by_doubt(judged, rows, swaps)[: max(count, 1)]
    details: Json = {
        "rows": subject.index[doubtful].tolist(),
        "split": split,
        "estimate": count,
        "swaps": [{"class": swap.true, "label": swap.given, "share": swap.estimate.share} for swap in swaps],
    }
    first = ", ".join(map(str, subject.index[doubtful[:5]]))
    advice = f"Look at the most doubtful rows of {where}, starting with {first}, and correct the labels that are wrong."
    examples = (Examples("The most doubtful labels", subject.take(doubtful[:10])),)
    finding = Finding("labels", summary, evidence, details=details, advice=advice, examples=examples)
    if split == "train":  # a model learns some wrong labels, and they spoil the rows around them too
        return replace(finding, accounts_for=2 * count / len(rows))
    return replace(finding, set_aside=details["rows"])


def _features(survey: Survey) -> np.ndarray:
    return np.c_[survey.embedding.clip(0), survey.middle, survey.first]


def _without_copies(subject: Subject, rows: np.ndarray) -> np.ndarray:
    """Copies of one row with one label are one piece of evidence, so only the first is kept."""
    group_and_label = np.c_[subject.groups.copies, subject.y][rows]
    _, first = np.unique(group_and_label, axis=0, return_index=True)
    return np.sort(rows[first])


def _random_noise(judged: Judged, rows: np.ndarray) -> Estimate | None:
    """Estimates the share of wrong labels over all classes. It returns None if that is not shown to be noise."""
    estimate = _estimate(judged, rows)
    if estimate is None:
        return None
    # The labels of a class that the model has not learnt look like noise. Real noise shows without that class too.
    y = judged.subject.y[rows]
    contradicted_by_class = np.bincount(y, judged.contradicted[rows]) / (np.bincount(y) + LEAST_SWAPPED_ROWS)
    others = rows[y != contradicted_by_class.argmax()]
    if len(np.unique(y)) > 2 and _estimate(judged, others) is None:
        return None
    # Where the rows most like them share the label, it is the model that is sure and wrong, as an overfitted one is.
    count = round(estimate.share * len(rows)) + 1
    most_doubtful = rows[np.argsort(-judged.doubt[rows])[:count]]
    if judged.support[most_doubtful].mean() > estimate.high + MOST_SUPPORT:
        return None
    return estimate


def _estimate(judged: Judged, rows: np.ndarray) -> Estimate | None:
    """The better supported of the two estimates, if that is clearly above what clean labels give."""
    subject = judged.subject
    opinion = judged.opinion
    contradicted = judged.contradicted[rows]
    estimate = noise.floor(opinion.margin[rows], contradicted)
    class_count = len(subject.names)
    has_all_scores = class_count <= opinion.scores.shape[1]
    if class_count > 2 and has_all_scores:
        scattered = noise.scattered(opinion.scores[rows], opinion.score(subject.y)[rows])
        if scattered.low > estimate.low:
            estimate = scattered
    return estimate if estimate.low >= max(LEAST_SHARE, LEAST_OF_MISTAKES * contradicted.mean()) else None


def _swaps(judged: Judged, rows: np.ndarray, least_share: float) -> list[LabelSwap]:
    """Finds the classes of which at least this share has one other label."""
    predicted = judged.opinion.predicted[rows]
    predicted_and_label = np.stack([predicted, judged.subject.y[rows]], 1)
    pairs, counts = np.unique(predicted_and_label[judged.contradicted[rows]], axis=0, return_counts=True)
    shares = counts / np.bincount(predicted)[pairs[:, 0]]
    is_frequent = counts >= LEAST_SWAPPED_ROWS
    by_share = np.argsort(np.where(is_frequent, -shares, 0))

    swaps = []
    for true, given in pairs[by_share[: min(MOST_PAIRS, is_frequent.sum())]].tolist():
        estimate = _swapped_share(judged, rows, true, given)
        reverse = _swapped_share(judged, rows, given, true)
        # Noise that is as strong in both directions is no swap, unless it is strong.
        is_one_sided = estimate.low >= min(2 * reverse.share, STRONG_SWAP)
        if estimate.low < least_share or not is_one_sided:
            continue
        if _share_among_surest(judged, rows, true, given) < estimate.share / 2:
            continue
        if not _is_the_models_fault(judged, rows, true, given):
            swaps.append(LabelSwap(true, given, estimate))
    return swaps


def _is_the_models_fault(judged: Judged, rows: np.ndarray, true: int, given: int) -> bool:
    """Whether the rows that are labelled `given` and predicted as `true` are better explained as mistakes."""
    y = judged.subject.y[rows]
    predicted = judged.opinion.predicted[rows]
    answers = predicted[y == given]
    # A common class makes up much of what is predicted as a rare one, even with an ordinary share of mistakes.
    is_ordinary = (answers == true).mean() < LEAST_SWAP / 2
    never_learnt = (answers == given).mean() < LEAST_SWAP
    if is_ordinary or never_learnt:
        return True
    # Rows that only have the wrong label look like the others of their true class.
    either = rows[(predicted == true) & np.isin(y, (true, given))]
    p_value, auc = told_apart(judged.features[either], judged.subject.y[either] == given)
    return auc >= LEAST_AUC and p_value < P_VALUE


def _swapped_share(judged: Judged, rows: np.ndarray, true: int, given: int) -> Estimate:
    """Among the rows with either label, estimates the share of `given` where the classifier surely prefers `true`."""
    y = judged.subject.y
    either = rows[np.isin(y[rows], (true, given))]
    preference = judged.opinion.score(true) - judged.opinion.score(given)
    return noise.floor(preference[either], y[either] == given)


def _share_among_surest(judged: Judged, rows: np.ndarray, true: int, given: int) -> float:
    """Returns a lower bound on the share of `given` among the rows that are most surely predicted as `true`.

    Where a rare class overlaps a common one, many of its predictions are wrong, but few of its surest ones are.
    """
    y = judged.subject.y
    predicted_as_true = rows[(judged.opinion.predicted[rows] == true) & np.isin(y[rows], (true, given))]
    count = max(len(predicted_as_true) // 4, LEAST_SUREST_ROWS)
    surest = predicted_as_true[np.argsort(-judged.opinion.margin[predicted_as_true])[:count]]
    low, _ = interval((y[surest] == given).sum(), len(surest))
    return low


def _swapped_count(swap: LabelSwap, labels: np.ndarray) -> float:
    """Estimates how many rows were swapped, from how many have kept the true label."""
    share = swap.estimate.share
    return share / (1 - share) * (labels == swap.true).sum()


def _by_doubt(judged: Judged, rows: np.ndarray, swaps: list[LabelSwap]) -> np.ndarray:
    """Sorts the rows with the most doubtful first.

    Rows of a swap come before all others. Their neighbours share the wrong label, so their doubt alone would hide them.
    """
    of_swap = np.zeros(len(judged.subject), bool)
    for swap in swaps:
        of_swap |= judged.contradicted & (judged.opinion.predicted == swap.true) & (judged.subject.y == swap.given)
    return rows[np.lexsort((-judged.doubt[rows], ~of_swap[rows]))]
