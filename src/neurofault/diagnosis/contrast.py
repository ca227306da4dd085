"""Says in words how the data's inputs differ from the training data's."""

import numpy as np

from neurofault.core import Arrays, Subject
from neurofault.core.modality import IS
from neurofault.core.statistics import mann_whitney
from neurofault.diagnosis.outcome import P_VALUE

MOST_NAMED = 3
NAMED_BESIDE = 0.8  # of the largest difference, which another must reach to be named too
LEAST_SHARE = 0.05  # of the rows of one of the two, that must have a word


def contrast(data: Subject, traits: Arrays, train: Subject, train_traits: Arrays) -> str:
    """The clearest differences, as clauses. It is "" if no one trait, column or word differs."""
    ours = _columns(data, traits)
    theirs = _columns(train, train_traits)
    names = list(ours | theirs)
    differences: dict[str, float] = {}
    for name in names:
        values = ours.get(name, np.zeros(len(data), bool))
        train_values = theirs.get(name, np.zeros(len(train), bool))
        for clause, (p_value, auc) in _tests(data, name, values, train_values).items():
            if p_value < P_VALUE / len(names):
                differences[clause] = max(abs(auc - 0.5), differences.get(clause, 0))
    largest = max(differences.values(), default=0)
    clearest = sorted(differences, key=lambda clause: -differences[clause])[:MOST_NAMED]
    return "; ".join(clause for clause in clearest if differences[clause] >= NAMED_BESIDE * largest)


def _columns(subject: Subject, traits: Arrays) -> Arrays:
    modality = subject.network.space.main.modality
    columns = {name: values for name, values in traits.items() if name in modality.trait_words}
    columns |= subject.modality.descriptors(subject, traits).cells
    for phrase, rows in modality.keywords(subject).items():
        if len(rows) >= LEAST_SHARE * len(subject):
            columns[phrase] = np.isin(np.arange(len(subject)), rows)
    return columns


def _tests(subject: Subject, name: str, values: np.ndarray, train_values: np.ndarray) -> dict[str, tuple[float, float]]:
    """By the clause that would say it: the p-value and the area under the ROC curve of each kind of difference."""
    modality = subject.network.space.main.modality
    test = mann_whitney(values.astype(float), train_values.astype(float))
    is_higher = test[1] > 0.5
    if name in modality.trait_words:
        return {f"its {modality.noun} are more often {modality.trait_words[name][is_higher]}": test}
    if values.dtype == bool:
        which = f"where {name.replace(IS, ' is ')}" if IS in name else name
        return {f"it has {'more' if is_higher else 'fewer'} {modality.noun} {which}": test}

    median = np.median(values)
    train_median = np.median(train_values)
    of_spread = mann_whitney(abs(values - median), abs(train_values - train_median))
    spread = "more" if of_spread[1] > 0.5 else "less"
    return {
        f"{name} is {'higher' if is_higher else 'lower'} (median {median:.3g}, against {train_median:.3g})": test,
        f"{name} varies {spread} (standard deviation {values.std():.3g}, against {train_values.std():.3g})": of_spread,
    }
