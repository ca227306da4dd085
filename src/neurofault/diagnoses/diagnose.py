"""Sets up the experiments on a subject, and says which causes they covered."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from neurofault.core import Data, SeveralSpace, Subject, revised
from neurofault.core.devices import speed
from neurofault.diagnoses.case import LEAST_ROWS, Case, Proof
from neurofault.diagnoses.search import Diagnoser
from neurofault.diagnoses.survey import Survey
from neurofault.diagnoses.table import CAUSES
from neurofault.localizers.ranking import Ranking
from neurofault.localizers.sampling import split
from neurofault.reading.attach import beside

QUICK, FULL = 1.2e12, 2e13  # multiply-adds for one experiment: about 15 seconds and 4 minutes on two cores, at most
PUTTING = 1000  # multiply-adds that take as long as fitting a trigger to one value of an input
MOST_PASSES = 200_000
SURVEYED = {"labels", "slice"}
ROWS_TO_SURVEY = 100


@dataclass(frozen=True)
class Diagnosed:
    proofs: list[Proof]
    tested: list[str]
    not_tested: dict[str, str]
    doubt: np.ndarray | None = None  # of each row's label
    searched: tuple[str, ...] = ()  # the kinds of trigger, in words


def with_train(subject: Subject, train: Data) -> tuple[Subject, tuple[str, ...]]:
    """The training rows on the subject's network, and a table's own order of columns. They are put in the data's."""
    theirs, ours = train.origin.columns, subject.data.origin.columns
    names = () if theirs is None else tuple(theirs.names.tolist())
    if theirs and ours and sorted(names) == sorted(ours.names):
        order = np.array([names.index(name) for name in ours.names])
        train = revised(train, columns=theirs[order])
        train.x = np.asarray(train.x)[:, order]
    return beside(subject, train)[1], names


def _obstacle(name: str, subject: Subject, has_train: bool) -> str | None:
    cause = CAUSES[name]
    if cause.needs_train and not has_train:
        return "give the training data with --train"
    if name == "neuron":
        return None
    if subject.data.origin.seeds is not None:
        return "the data is a suite of failures; give ordinary data"
    network = subject.network
    if (
        cause.needs_classes
        and not network.task.has_classes
        and not (name == "class-bias" and network.model.multi_label)
    ):
        return "the rows have several labels" if network.model.multi_label else "the task has no classes"
    if name == "preprocessing" and network.space.kind == "text":
        return "the tokenizer does it"
    if name == "preprocessing" and (network.preprocess.transform or network.space.gaps):
        return f"the {'transformer' if network.preprocess.transform else 'model'} does it"
    if name == "backdoor" and (network.preprocess.transform or network.space.gaps):
        return "triggers are not searched for through a transformer or among missing values"
    if name in ("backdoor", "shortcut") and isinstance(network.space, SeveralSpace):
        return "marks and triggers are not searched for in several inputs"
    least = ROWS_TO_SURVEY if name in (*SURVEYED, "backdoor") else LEAST_ROWS
    few = name != "output" and len(np.unique(subject.groups)) < least
    return f"it takes at least {least} distinct rows" if few else None


def diagnose(
    subject: Subject,
    causes: Collection[str],
    rank: Callable[[Subject], Ranking],
    train: Data | None,
    budget: float,
    for_triggers: float | None = None,
) -> Diagnosed:
    """The search for triggers cannot be cut short, so it may be given a budget of its own."""
    obstacles = {name: why for name in causes if (why := _obstacle(name, subject, train is not None))}
    known, columns = (None, ()) if train is None else with_train(subject, train)
    wanted = [name for name in causes if name not in obstacles]
    survey = Survey.of(subject) if SURVEYED & set(wanted) else None  # first, since its pass gives the evaluation too
    choose, held = split(subject, np.arange(len(subject)), subject.evaluation.label, 0.5)
    passes = int(min(budget / subject.network.cost, MOST_PASSES))
    putting = PUTTING * math.prod(subject.network.space.shape) * (subject.network.space.kind != "text")
    diagnoser = Diagnoser(
        wanted,
        (for_triggers or budget) / (subject.network.cost + putting / speed(subject.network.device)),
        can_find_marks=not _obstacle("shortcut", subject, False),
    )
    proofs = diagnoser.causes(Case(subject, choose, held, passes, rank, known, columns, surveyed=survey))
    skipped = {
        name: why
        for name, why in (obstacles | diagnoser.not_tested).items()
        if name not in [one.cause for one in proofs]
    }
    not_tested = {name: skipped[name] for name in CAUSES if name in skipped}
    tested = [name for name in CAUSES if name in causes and name not in not_tested]
    return Diagnosed(proofs, tested, not_tested, diagnoser.doubt, diagnoser.searched)
