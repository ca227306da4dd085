"""The protocol of a task: what a model is asked to do, and how its answers are judged. `tasks` has one file for each.

`out` is (rows, outputs), and `y` holds the targets. Every task sorts a row's answer into one of several outcomes, of
which one is right. Methods climb the outcomes' scores, and count a failure once for each wrong outcome.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from neurofault.core.anatomy import Anatomy
from neurofault.core.batch import Arrays
from neurofault.core.calibration import Calibration
from neurofault.core.errors import InputError
from neurofault.core.evaluation import KEPT, Evaluation
from neurofault.core.guess import Guess
from neurofault.core.linear import ridge
from neurofault.core.needs import Need
from neurofault.core.objective import Marks, Objective
from neurofault.core.options import Options
from neurofault.core.sampling import in_proportion
from neurofault.core.scores import margin

if TYPE_CHECKING:
    from neurofault.core.data import Data
    from neurofault.core.model import Model
    from neurofault.core.paired import Paired
    from neurofault.core.reading import Decoder, Reading
    from neurofault.core.subject import Subject

NO_ANSWER = "not a number"
TEMPERATURES = np.geomspace(0.05, 50, 16)  # in standard deviations of the scores


@dataclass(frozen=True)
class Units:
    """What is scored: a row, a label of a row, an object, or a class in a mask. Every array has one entry per unit."""

    row: np.ndarray
    label: np.ndarray  # its class, as a place among `Task.class_names`
    member: np.ndarray  # whether the row belongs to that class, and so counts toward the class's recall
    passed: np.ndarray
    loss: np.ndarray
    margin: np.ndarray  # how far it is from being right, which is above 0 where it is wrong
    credit: np.ndarray | None = None  # what it adds to the metric, from 0 to 1, where a unit can be partly right

    def by_row(self, values: np.ndarray, rows: int) -> np.ndarray:
        """The mean over each row's units, or 0 for a row that has none."""
        return np.bincount(self.row, values, rows) / np.bincount(self.row, minlength=rows).clip(1)


@dataclass(frozen=True)
class Targets:
    """The data's labels, in the form that the task compares outputs with."""

    y: np.ndarray
    names: tuple[str, ...]  # of the task's outcomes
    guesses: tuple[Guess, ...] = ()


@dataclass(frozen=True)
class Head:
    """What the runtime has seen of the model's last step."""

    example: Tensor  # (rows, width): the module's own outputs for a few rows
    anatomy: Anatomy
    dtype: torch.dtype  # in which the module gives them
    hidden: bool  # another runtime computes them, so no activation can be seen or skipped
    lone_probability: bool  # its one output is a probability, which the runtime turns into a logit
    decoder: Decoder | None = None


@dataclass(frozen=True)
class Wording:
    """The words with which results speak of a task."""

    heading: str  # over the score in the report
    nature: str  # says why a method that needs something else is refused: "..., and --tolerance makes this ..."
    obstacle: str  # says why a cause that needs something else is not tested
    about_mistakes: str  # opens the report's section on them. It may name the run's settings, as in {tolerance}.
    kinds_of_mistake: str = "The commonest confusions"
    wrong_outcome: str = "True class"  # over the choice among failures
    class_noun: str = "class"
    classes_noun: str = "classes"


@dataclass(frozen=True)
class TrialLoss:
    """A loss that ignores how sure the model is, and the standard deviation of the scores behind it."""

    loss: float
    spread: float


@dataclass(frozen=True)
class Rejudged:
    """A baseline's answers on some rows, judged by the labels that those rows have today.

    passed: for each row, whether it is right. units_passed: the same for each unit.
    relabelled: for each row, whether its label has changed.
    classes: for each class of the baseline, today's number of it, or -1.
    """

    passed: np.ndarray
    units_passed: np.ndarray
    relabelled: np.ndarray
    classes: np.ndarray


@dataclass(frozen=True)
class Task(ABC):
    """A new task writes the abstract methods. The others suit a task with one unit for each row."""

    width: int  # of the model's output

    name: ClassVar[str]  # as --task takes it
    flag: ClassVar[str] = ""  # another flag that asks for it
    metric: ClassVar[str] = "accuracy"
    offers: ClassVar[frozenset[Need]]
    wording: ClassVar[Wording]
    # Its outcomes are the classes, so that a mistake is one class taken for another. Else they are kinds of error.
    confuses_classes: ClassVar[bool] = False
    keeps_outputs: ClassVar[bool] = False  # in `Evaluation.outputs`
    widest_spread: ClassVar[float] = np.inf  # of a trained model's scores

    # Making the task.

    @classmethod
    def asked_by(cls, model: Model) -> bool:
        """Whether the user gave its `flag`."""
        return False

    @classmethod
    def require_labels(cls, data: Data) -> None:
        """Refuses data whose labels are of another kind."""
        if data.annotations is not None:
            raise InputError(
                f"The task is {cls.name}, and the data has labels for {data.annotations.task}. Give a model for that, "
                "without --task, or data with one label for each image."
            )

    @classmethod
    def prepared(cls, model: Model) -> Model:
        """The model, with what this task needs of its options. It is called before the model first runs."""
        return model

    @classmethod
    def suggested_by(cls, model: Model, data: Data, out: Tensor | None) -> bool:
        """Whether the model and the data show that this is their task. `out` has a few outputs, once it has run."""
        return False

    @classmethod
    def keeps_closing(cls, closing: Sequence[str]) -> bool:
        """Whether the answers come after the softmax or sigmoid that the model ends in. It is else skipped."""
        return True

    @classmethod
    @abstractmethod
    def of(cls, model: Model, head: Head) -> Task: ...

    @classmethod
    def decoder(cls, reading: Reading, data: Data, result: Any, x: Tensor) -> Decoder | None:
        """For a task whose model returns more than one vector for each row. `result` is what it returned for `x`."""
        return None

    def with_options(self, reading: Reading, data: Data) -> Task:
        """The task of the same module, with other options or for other data."""
        return self

    @abstractmethod
    def targets(self, data: Data, model: Model) -> Targets: ...

    @abstractmethod
    def describe(self, anatomy: Anatomy) -> str:
        """What the model returns, for `inspect`."""

    def require(self, need: Need, what: str, advice: str = "Choose another method.") -> None:
        if need not in self.offers:
            raise self._refusal(need, what, advice)

    def _refusal(self, need: Need, what: str = "This", advice: str = "Choose another method.") -> InputError:
        return InputError(f"{what} needs {need.value}, and {self.wording.nature}. {advice}")

    # From outputs to units, and from those to the score.

    def outputs(self, raw: Tensor) -> Tensor:
        """The module's outputs in the form that all other methods take."""
        return raw

    def answered(self, out: Tensor) -> Tensor:
        """Marks the rows whose outputs are numbers."""
        return out.isfinite().all(1)

    def observe(self, out: Tensor, y: Tensor) -> dict[str, Tensor]:
        """What is kept of a batch's outputs, under names of `Evaluation`. It is all that `judge` gets."""
        scores, label = self.scores(out, y)
        any_wrong = (label + 1) % self.count
        predicted = scores.argmax(1).where(self.answered(out), any_wrong)
        best = scores.topk(min(KEPT, self.count))
        return {
            "label": label,
            "predicted": predicted,
            "answer": self.answer(out, predicted),
            "margin": margin(scores, label),
            "loss": self.loss(out, y),
            "top": best.indices.int(),
            "scores": best.values,
            "outputs": out if self.keeps_outputs else out[:, :0],
        }

    def judge(self, observed: Arrays, y: np.ndarray) -> Evaluation:
        """From what was observed of all the rows."""
        return Evaluation(**observed)

    def context(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Of `count` rows, those that must be run for these to be judged: these alone, or else all."""
        return rows

    def units(self, evaluation: Evaluation, y: np.ndarray) -> Units:
        member = np.full(len(y), Need.CLASSES in self.offers)
        rows = np.arange(len(y))
        return Units(rows, self.row_classes(y), member, evaluation.passed, evaluation.loss, evaluation.margin)

    def score(self, evaluation: Evaluation, y: np.ndarray) -> float:
        """The metric: here, the share of the rows that are right."""
        return evaluation.accuracy

    def row_scores(self, evaluation: Evaluation, y: np.ndarray) -> np.ndarray:
        """What each row adds to the metric. Their spread says how sure the score is."""
        return evaluation.passed

    def near_chance(self, evaluation: Evaluation, y: np.ndarray) -> float | None:
        """The score that chance would get, if the model does hardly better."""
        return None

    def calibration(self, evaluation: Evaluation) -> Calibration | None:
        """How well the model knows when it is right, if it gives one probability for each answer."""
        return None

    # Judging one row alone, as searches and training do. These are for tasks that offer `Need.LONE_ROWS`.

    @property
    def count(self) -> int:
        """The number of outcomes."""
        return self.width

    @property
    def output_size(self) -> int:
        """The numbers that `outputs` and `scores` give for a row, at most."""
        return max(self.width, self.count)

    def seeds(self, evaluation: Evaluation, y: np.ndarray) -> np.ndarray:
        """Marks the rows that a search can start from."""
        return evaluation.passed

    def aims(self, y: np.ndarray, run: Callable[[], Tensor]) -> np.ndarray:
        """The targets that a search holds its seeds to. `run` gives the seeds' own outputs."""
        return y

    def changeable(self, y: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
        """Marks the values of each input that a search may change, unless it may change all."""
        return None

    @property
    def scale(self) -> float:
        """The size of a score that matters."""
        return 1.0

    def right(self, y: Tensor) -> Tensor:
        """The right outcome."""
        return y.new_zeros(len(y), dtype=torch.long)

    def scores(self, out: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """One score for each outcome, and the right outcome."""
        raise self._refusal(Need.LONE_ROWS)

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        raise self._refusal(Need.LONE_ROWS)

    def tempered_loss(self, out: Tensor, y: Tensor, temperatures: Tensor) -> Tensor:
        """(..., temperatures, rows): the loss of outputs (..., rows, outputs) when divided by each temperature."""
        return self.loss(out, y)[..., None, :]

    def answer(self, out: Tensor, outcome: Tensor) -> Tensor:
        """What the model said, in the form of the targets."""
        return out

    def ideal(self, y: Tensor) -> Tensor:
        """The targets in the shape of the outputs."""
        return y

    def magnitude(self, out: Tensor) -> Tensor:
        """For each row, the size of the numbers whose rounding could change the outcome."""
        return out.abs().amax(1)

    def filed_under(self, answers: np.ndarray, y: np.ndarray) -> np.ndarray:
        """For failures with these answers, the outcome under which the report lists each."""
        return self.scores(torch.tensor(answers), torch.tensor(y))[0].argmax(1).numpy()

    def probe(self, features: np.ndarray, y: np.ndarray, weights: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Fits a linear model to weighted features and their targets, and returns its outputs for the `others`."""
        return ridge(features, y, weights, others)

    def overconfidence(self, evaluation: Evaluation, y: np.ndarray) -> float:
        """How much bolder the answers are than they should be. A model that has only learned too little has none.

        Here it is the share of the squared error that would go if the answers were moved or drawn toward their mean.
        """
        answers = evaluation.answer - evaluation.answer.mean(0)
        targets = y - y.mean(0)
        slopes = ((answers * targets).mean(0) / answers.var(0).clip(1e-30)).clip(0, 1)
        left = np.square(targets - slopes * answers).mean()
        return float(1 - left / max(np.square(evaluation.answer - y).mean(), 1e-30))

    def answers_look_sound(self, evaluation: Evaluation, y: np.ndarray) -> bool:
        """Whether the answers, taken all together, are spread as those of a working model would be."""
        answers = evaluation.answer
        spread = y.std(0)
        is_centred = abs(answers.mean(0) - y.mean(0)) <= spread / 2
        is_as_wide = abs(answers.std(0) - spread) <= spread / 2
        return bool((is_centred & is_as_wide).mean() > 0.5)

    # Training the model again.

    @property
    def objective(self) -> Objective | None:
        """None if there is no one usual way to train for the task."""
        return None

    def marks(self, out: Tensor, y: np.ndarray, probabilities: bool) -> Marks:
        """Judges a module's own outputs. It may be another module than the task was made for, of another width."""
        observed = self.observe(out.nan_to_num(0, 0, 0), torch.from_numpy(y))
        evaluation = self.judge({name: value.numpy() for name, value in observed.items()}, y)
        return Marks(evaluation.passed, evaluation.accuracy)

    def with_room_for(self, data: Data, model: Model) -> Task:
        """The task with a place for each of the data's classes, even for those that the model has no output for."""
        return self

    # Trying one way to feed the model against another.

    def feedings(self, model: Model) -> list[Options]:
        """Other ways to take the answer from the model, as options. They are tried beside the modality's feedings."""
        return []

    def trial_order(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A random order of the rows, in which any start can be judged by itself."""
        return rng.permutation(len(y))

    def trial_loss(self, out: Tensor, y: Tensor) -> TrialLoss:
        """The mean loss at the best temperature, since a wrong scale also makes a model more or less sure."""
        finite = out.where(out.isfinite(), out.amax(1, keepdim=True))
        spread = (finite - finite.mean(1, keepdim=True)).std().clamp_min(1e-20)
        temperatures = spread * torch.tensor(TEMPERATURES, dtype=torch.float32, device=out.device)
        losses = self.tempered_loss(out, y, temperatures).mean(-1)
        return TrialLoss(float(losses.min()), float(spread))

    # Classes.

    def class_names(self, names: Sequence[str]) -> Sequence[str]:
        """The names of the units' classes, from those of the outcomes."""
        return ()

    def written(self, subject: Subject) -> list[str]:
        """For each class, its label as the data writes it."""
        return list(subject.class_names)

    def row_classes(self, y: np.ndarray) -> np.ndarray:
        """One class for each row. Where rows have none or several, all are of class 0."""
        return np.zeros(len(y), int)

    def members(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a row and a class that it belongs to."""
        return np.zeros(0, int), np.zeros(0, int)

    def missing_classes(self, subject: Subject) -> np.ndarray:
        """The model's classes that no row has, as places in `subject.class_names`."""
        _, classes = self.members(subject.y)
        return np.setdiff1d(np.arange(len(subject.class_names)), classes)

    def spread(self, y: np.ndarray) -> np.ndarray:
        """An order of the rows in which any start stands for them all: here, by tenths of the first target."""
        ranks = np.argsort(np.argsort(y[:, 0], kind="stable"))
        return in_proportion(ranks * 10 // max(len(y), 1))

    def partners(self, y: np.ndarray) -> np.ndarray:
        """Numbers the rows alike that can only be judged together, and so stay on one side of a split."""
        return np.arange(len(y))

    def distances(self, parts: Sequence[np.ndarray], y: np.ndarray) -> np.ndarray:
        """How far apart the targets of each two parts of the rows lie, from 0 to 1. `y` has those of all rows."""
        ranges = np.ptp(y, 0)
        means = np.stack([part.mean(0) for part in parts]) / np.where(ranges > 0, ranges, 1)
        return abs(means - means[:, None]).max(2)

    # The shares that the classes happen to have in the data. `core.shares` says why they matter.

    def is_even(self, subject: Subject) -> bool:
        """Whether no change can gain from what is common in these rows."""
        return True

    def neutral_weights(self, subject: Subject) -> np.ndarray:
        """Weights of rows, with a mean of 1, under which the classes have the shares that the model expects."""
        return np.ones(len(subject))

    def gains_beyond_shares(self, subject: Subject, rows: np.ndarray, after: Evaluation) -> bool:
        """Whether a change does more than favour what is common. `after` is the rows' evaluation with the change."""
        return self.is_even(subject)

    def blind_spot(self, subject: Subject) -> str | None:
        """What the rows leave out, apart from whole classes, so that harm to it could not be seen."""
        return None

    def even_scores(self, subject: Subject, effect: Paired) -> dict[str, Paired]:
        """By name, the same effect as it would be if the classes had equal shares."""
        return {}

    def class_effects(self, subject: Subject, rows: np.ndarray, after: Evaluation) -> list[Paired]:
        """For each class that has an output of its own, how a change affects that output. Empty if none has."""
        return []

    # Comparing two models.

    @abstractmethod
    def differ(self, first: Evaluation, second: Evaluation, y: np.ndarray) -> np.ndarray:
        """For each row, whether the two give another answer."""

    @abstractmethod
    def gaps(self, first: Evaluation, second: Evaluation) -> np.ndarray:
        """For each row, how far the two outputs lie apart, where 1 is wholly."""

    def features(self, prediction: Tensor, anatomy: Anatomy) -> Tensor:
        """What two models' outputs are compared by, from the module's own output (1, width) for one row."""
        return prediction[0]

    def record(self, subject: Subject) -> Arrays:
        """What a later run needs of the answers, to take this run as its baseline."""
        return {"answer": subject.evaluation.answer}

    def require_comparable(self, recorded: Arrays, subject: Subject, baseline: str) -> None:  # noqa: B027
        """Refuses a baseline whose answers were judged in another way."""

    @abstractmethod
    def rejudged(self, recorded: Arrays, then: np.ndarray, subject: Subject, now: np.ndarray) -> Rejudged:
        """`then` has the places of the shared rows in the baseline's record, and `now` their places in the subject.

        A baseline that kept no answers counts as right wherever a label has changed, so that no fall is hidden.
        """

    # Telling the user.

    def summary(self, evaluation: Evaluation, y: np.ndarray) -> str:
        """The score, as the first sentence of a result."""
        rows = len(evaluation.label)
        wrong = int((~evaluation.passed).sum())
        inputs = "1 input" if rows == 1 else f"{rows:,} inputs"
        mistakes = "1 mistake" if wrong == 1 else f"{wrong:,} mistakes"
        return f"Accuracy is {evaluation.accuracy:.2%} on {inputs}, with {mistakes}."

    def advice_near_chance(self, subject: Subject) -> str:
        """What to check when the model does no better than chance."""
        return f"Check {subject.modality.feeding_options}."

    def other_task(self, subject: Subject) -> str:
        """A sentence, if a model that does no better than chance may have another task."""
        return ""

    def sole_answer(self, subject: Subject) -> str | None:
        """If the model gives one answer although the labels differ: a clause that follows "but"."""
        if np.ptp(subject.y, 0).any() and not np.ptp(subject.evaluation.answer, 0).any():
            return "the model gives the same answer for every row"
        return None

    @abstractmethod
    def texts(self, answers: np.ndarray, names: Sequence[str]) -> list[str]:
        """Answers or targets, as a person reads them."""

    def cells(self, answers: np.ndarray, names: Sequence[str]) -> list[object]:
        """Answers or targets, as the cells of a table."""
        return (answers[:, 0] if answers.shape[1] == 1 else answers).tolist()

    @abstractmethod
    def predictions(self, subject: Subject) -> Arrays:
        """The task's columns of predictions.csv, which start with `label`, `predicted`, `confidence` and `loss`."""

    def listed(self, evaluation: Evaluation, y: np.ndarray, names: Sequence[str]) -> dict[str, list[str] | np.ndarray]:
        """The task's columns in the report's lists of rows."""
        return {"truth": self.texts(y, names), "answer": self.texts(evaluation.answer, names)}

    def exhibits(self, subject: Subject) -> Arrays:
        """The arrays behind the task's own charts in the report."""
        return {}

    def by_label(self, subject: Subject) -> list[LabelScore]:
        """The scores of the labels that have an output of their own, the worst first."""
        return []

    def suite_description(self, subject: Subject) -> Arrays:
        """What a saved suite needs beside its targets, for them to be read back in the same way."""
        return {}


@dataclass(frozen=True)
class LabelScore:
    label: str
    rows: int
    accuracy: float
    precision: float
    recall: float
    f1: float
