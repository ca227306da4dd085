"""Sets up the experiments on a subject, and says which causes they covered."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from neurofault.core import Data, Finding, Need, Subject, here, revised, split
from neurofault.core.devices import speed
from neurofault.core.progress import stage
from neurofault.diagnosis.case import MOST_PASSES, Case
from neurofault.diagnosis.catalogue import CAUSES, TRAINING_CAUSES, Stage
from neurofault.diagnosis.effort import Effort
from neurofault.diagnosis.engine import Diagnoser
from neurofault.diagnosis.experiments import with_a_suite
from neurofault.diagnosis.journal import Journal
from neurofault.diagnosis.localizers.ranking import Ranking
from neurofault.diagnosis.outcome import Found, NotFound, NotTested, Outcome
from neurofault.diagnosis.survey import Gathering
from neurofault.diagnosis.symptoms import symptoms
from neurofault.diagnosis.training.investigation import Investigation
from neurofault.diagnosis.training.pytorch.program import Fit, Named
from neurofault.diagnosis.training.sources import Training
from neurofault.diagnosis.training.verdicts import Verdicts
from neurofault.io.fitting.attach import beside

TRIGGER_COST = 1000  # multiply-adds that take as long as fitting a trigger to one value of an input
COMPARED = 1 / 3  # of the side that chooses


@dataclass(frozen=True)
class Shortfall:
    """With the cures of its findings, the model has this `score`, and stays far below what it should reach."""

    score: float
    words: str  # they complete "Accuracy is 41%, ..."


@dataclass(frozen=True)
class Examination:
    """What a diagnosis found, and which causes it could test."""

    outcomes: dict[str, Outcome]  # of each cause that was asked for
    symptoms: list[str]
    headroom: list[str]
    shortfall: Shortfall | None  # it is there if the loss is unexplained

    @property
    def findings(self) -> list[Finding]:
        """The most important comes first."""
        found = [outcome for outcome in self.outcomes.values() if isinstance(outcome, Found)]
        findings = [finding for outcome in found for finding in outcome.findings]
        return sorted(findings, key=lambda one: (one.place is None, one.place or 0, CAUSES[one.cause].rank))

    @property
    def tested(self) -> list[str]:
        return [name for name, outcome in self.outcomes.items() if not isinstance(outcome, NotTested)]

    @property
    def not_tested(self) -> dict[str, str]:
        return {name: outcome.reason for name, outcome in self.outcomes.items() if isinstance(outcome, NotTested)}

    @property
    def caveats(self) -> dict[str, str]:
        """By cause, the limits of a test that did not find it."""
        not_found = {name: outcome for name, outcome in self.outcomes.items() if isinstance(outcome, NotFound)}
        return {name: outcome.caveat for name, outcome in not_found.items() if outcome.caveat}

    @property
    def doubt(self) -> np.ndarray | None:
        """How doubtful each row's label is, if a test has judged that."""
        tested = [outcome for outcome in self.outcomes.values() if not isinstance(outcome, NotTested)]
        return next((outcome.doubt for outcome in tested if outcome.doubt is not None), None)


@dataclass(frozen=True)
class Background:
    """What the user has told of the model, beyond its data."""

    train: Data | None = None
    expected: float | None = None  # the score that it should reach
    fit: Named | Fit | None = None  # the function that has trained it


def diagnose(
    gathering: Gathering,
    causes: Collection[str],
    rank: Callable[[Case], Ranking],
    background: Background,
    effort: Effort,
    journal: Journal | None = None,
    on_settled: Callable[[list[Finding]], None] = lambda _: None,
) -> Examination:
    """Tests those of the causes that can be tested. `rank` ranks the neurons, for the cause `neuron`.

    `on_settled` gets the first findings early, where no later test can change them.
    """
    with stage("splitting the rows"):
        case = replace(_first_case(gathering, rank, background.train, effort), journal=journal)
    subject = case.subject
    obstacles = {name: effort.left_out.get(name) or obstacle(name, case) for name in CAUSES}
    testable = [name for name in CAUSES if not obstacles[name]]
    wanted = [name for name in causes if name not in effort.left_out]
    rivals = [name for name in testable if name not in causes and CAUSES[name].stage in (Stage.FIRST, Stage.CURE)]
    investigate = _investigation(case, causes, background, effort)
    on_saved_model = [name for name in testable if name in causes]
    asks_for_cure = any(CAUSES[name].experiments.cures for name in on_saved_model)
    unasked = [name for name in rivals if CAUSES[name].always and asks_for_cure]
    rivals = [name for name in rivals if name not in unasked]
    on_saved_model += unasked
    diagnoser = Diagnoser([*wanted, *unasked], on_saved_model, rivals, effort.in_full, background.expected, investigate)
    diagnoser.on_settled = on_settled
    try:
        conclusion = diagnoser.diagnose(case)
    except KeyboardInterrupt as stop:
        for sentence in diagnoser.so_far():
            stop.add_note(sentence)
        raise

    outcomes = {}
    found_unasked = [name for name in unasked if isinstance(conclusion.outcomes.get(name), Found)]
    for name in sorted([*causes, *found_unasked], key=lambda name: CAUSES[name].rank):
        outcomes[name] = conclusion.outcomes.get(name) or NotTested(obstacles[name] or "")
    shortfall = Shortfall(conclusion.score, conclusion.missed.words) if conclusion.missed else None
    found = [one for outcome in outcomes.values() if isinstance(outcome, Found) for one in outcome.findings]
    is_proved = diagnoser.training is not None and diagnoser.training.proof is not None
    is_explained = subject.is_broken or is_proved or any(finding.explains_all for finding in found)
    of_drift = not isinstance(outcomes.get("shift"), Found)
    seen = [] if subject.data.seeds is not None or is_explained else symptoms(conclusion.case, of_drift)
    return Examination(outcomes, [*seen, *conclusion.symptoms], conclusion.headroom, shortfall)


def _investigation(
    case: Case, causes: Collection[str], background: Background, effort: Effort
) -> Callable[[Case], Verdicts] | None:
    """One bug of a training can make up for another, so all are tried, whichever was asked for."""
    suspected = [name for name in TRAINING_CAUSES if name not in effort.left_out]
    if (
        with_a_suite(case.subject)
        or case.subject.network.offers(Need.REGIONS)
        or not any(name in causes for name in suspected)
    ):
        return None
    labels = background.train.y if background.train else None
    is_numeric = labels is not None and labels.dtype.kind in "biuf"
    training = Training(background.fit, np.asarray(labels, float) if is_numeric else None, effort.fit_seconds)
    return lambda fed: Investigation(fed, suspected, training, background.expected).verdicts()


def with_train(subject: Subject, train: Data) -> tuple[Subject, tuple[str, ...]]:
    """Returns the training rows as a subject on the same network, and the names of their columns as they came.

    In that subject, the columns of a training table are put in the data's order.
    """
    train_columns = train.columns
    data_columns = subject.data.columns
    names = () if train_columns is None else tuple(train_columns.names.tolist())
    if train_columns and data_columns and sorted(names) == sorted(data_columns.names):
        order = np.array([names.index(name) for name in data_columns.names])
        train = revised(train, columns=train_columns[order])
        train.x = np.asarray(train.x)[:, order]
    _, train_subject = beside(subject, _with_class_numbers(train, subject))
    return train_subject, names


def _with_class_numbers(train: Data, subject: Subject) -> Data:
    """Labels that were scaled by mistake, as pixels are, still tell their classes by their order."""
    objective = subject.task.objective
    y = train.y
    if objective is None or y.dtype.kind != "f" or y.size != len(train) or (y == y.round()).all():
        return train
    values, numbers = np.unique(y, return_inverse=True)
    if len(values) != objective.classes:
        return train
    subject.notes.append("The training labels are not whole numbers, so they were read as classes by their order.")
    return revised(train, y=numbers.reshape(-1))


def _first_case(gathering: Gathering, rank: Callable[[Case], Ranking], train: Data | None, effort: Effort) -> Case:
    """Returns the case before any cure, with the rows split."""
    subject = gathering.subject
    train_subject = None
    train_columns: tuple[str, ...] = ()
    if train is not None:
        train_subject, train_columns = with_train(subject, train)
        train_subject = Gathering.of(train_subject).subject
    choose, held = split(subject, np.arange(len(subject)), 0.5)
    _, compare = split(subject, choose, COMPARED)
    return Case(
        subject=replace(subject.with_groups(), runner=here),  # what an experiment runs is no shard of the whole run
        gathering=gathering,
        choose=choose,
        held=held,
        passes=round(min(effort.experiment / subject.network.cost, MOST_PASSES)),
        rank=rank,
        train=train_subject,
        train_columns=train_columns,
        compare=compare,
        affordable_triggers=_trigger_passes(subject, effort),
    )


def _trigger_passes(subject: Subject, effort: Effort) -> float:
    """Returns how many inputs the search for triggers may run through the model."""
    network = subject.network
    fitting_cost = TRIGGER_COST * math.prod(network.space.shape) if network.offers(Need.NUMBERS) else 0
    cost_per_input = network.cost + fitting_cost / speed(network.device)
    budget = effort.triggers or effort.experiment
    return budget / cost_per_input


def obstacle(name: str, case: Case) -> str | None:
    """Says why the cause cannot be tested on this model and data, or returns None if it can."""
    cause = CAUSES[name]
    subject = case.subject
    if cause.only_for and not subject.network.offers(cause.only_for):
        return f"it needs {cause.only_for.value}"
    if cause.needs and not any(subject.network.offers(need) for need in cause.needs):
        return subject.task.wording.obstacle
    if cause.stage is Stage.TRAINING and subject.network.offers(Need.REGIONS):
        return subject.task.wording.obstacle
    if cause.needs_train and case.train is None:
        return "give the training data with --train"
    return cause.experiments.obstacle(subject)
