"""The table of causes. The command line reads this, so it imports no torch."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING

from neurofault.core import Need

if TYPE_CHECKING:
    from neurofault.diagnosis.experiments import Experiments


class Stage(Enum):
    """When a cause is tested."""

    FIRST = auto()  # it is seen directly, and could mislead the search for cures
    TRAINING = auto()  # it is shown by running the user's own training again, with one thing changed
    CURE = auto()  # it is shown by the mistakes that its cure puts right
    LAST = auto()  # it is seen in the model once that has its cures
    REST = auto()  # it is sought in what is left of the loss, once the cures that explain too little are taken back


@dataclass(frozen=True)
class Cause:
    words: str  # how a sentence names it
    module: str  # in `causes`. It has the cause's `EXPERIMENTS`.
    stage: Stage
    rank: int  # its place among the findings of a result
    repair: str | None = None  # the method of `repair` that cures it
    needs: tuple[Need, ...] = ()  # the task must offer one of these
    only_for: Need | None = None  # other tasks and modalities have no such thing, so it is not even mentioned
    always: bool = False  # it is named whenever any cure is asked for, since none can be judged beside it
    feeding: bool = False  # options cure it, and no weight may change until they have
    needs_train: bool = False  # it cannot be tested without the training data
    needs_no_weights: bool = False  # it can be tested even if they are spoilt, as long as the model answers
    of_data: bool = False  # it lies in the data, and no repair cures it
    only_describes: bool = False  # it says where the mistakes lie, and so is a symptom if others stay unexplained
    shows_in_model: bool = False  # it lies in the training, and can be ruled out without running that
    needs_whole_runs: bool = False  # a training that is cut short cannot show it
    hidden_by: tuple[str, ...] = ()  # it cannot be tested beside a finding of one of these
    for_regions: str | None = None  # the module in `causes.regions` that tests it in detectors and segmenters

    @cached_property
    def experiments(self) -> Experiments:
        usual = _experiments(self.module)
        return usual.or_for_regions(_experiments(f"regions.{self.for_regions}")) if self.for_regions else usual


def _experiments(module: str) -> Experiments:
    return import_module(f"neurofault.diagnosis.causes.{module}").EXPERIMENTS


SCORES = (Need.CLASS_SCORES,)
ROWS = (Need.LONE_ROWS,)
ONE_ANSWER = (Need.ONE_ANSWER,)

# Causes are tested in this order. For the cures, it is the order in which they act on a row, from its label to its
# output.
CAUSES = {
    "weights": Cause("bad weights", "weights.experiment", Stage.FIRST, 0, always=True),
    "tokenizer": Cause("a wrong tokenizer", "tokenizer.experiment", Stage.FIRST, 1, only_for=Need.WORDS, feeding=True),
    "leakage": Cause("leakage", "leakage", Stage.FIRST, 12, needs_train=True, needs_no_weights=True, of_data=True),
    "output": Cause("faulty output", "output.experiment", Stage.FIRST, 1, needs=SCORES),
    "shortcut": Cause("shortcuts", "shortcut", Stage.FIRST, 5, needs=SCORES, of_data=True),
    "label-format": Cause(
        "the labels' format", "regions.label_format", Stage.CURE, 2, only_for=Need.REGIONS, feeding=True
    ),
    "class-order": Cause(
        "class order",
        "class_order",
        Stage.CURE,
        2,
        needs=(*SCORES, Need.REGIONS),
        feeding=True,
        for_regions="class_order",
    ),
    "preprocessing": Cause(
        "preprocessing", "preprocessing.experiment", Stage.CURE, 3, feeding=True, for_regions="feeding"
    ),
    "batch-norm": Cause("stale batch norm", "batch_norm", Stage.CURE, 6, "batch-norm"),
    "dead-neurons": Cause("dead neurons", "dead_neurons", Stage.CURE, 7, "revive", ROWS),
    "neuron": Cause("faulty neurons", "neuron", Stage.CURE, 9, "neurons", ROWS, for_regions="neuron"),
    "class-bias": Cause("class bias", "class_bias", Stage.CURE, 11, "rebalance", (*SCORES, Need.THRESHOLDS)),
    "target-scale": Cause(
        "the targets' scale", "target_scale.experiment", Stage.CURE, 3, only_for=Need.QUANTITIES, feeding=True
    ),
    "backdoor": Cause("a backdoor", "backdoor", Stage.LAST, 4, "unlearn", SCORES, hidden_by=("shortcut",)),
    "slice": Cause(
        "weak slices", "slices.experiment", Stage.LAST, 14, of_data=True, only_describes=True, for_regions="slices"
    ),
    "labels": Cause(
        "wrong labels", "labels.experiment", Stage.LAST, 13, needs=ROWS, of_data=True, for_regions="labels"
    ),
    "overfit": Cause("overfitting", "overfit", Stage.LAST, 10, needs=ONE_ANSWER, needs_train=True),
    "shift": Cause("a shift in the data", "shift", Stage.REST, 10, needs=ONE_ANSWER, needs_train=True, of_data=True),
    "loss": Cause("the loss", "training.loss", Stage.TRAINING, 20),
    "batch-mixing": Cause("batch mixing", "training.batch_mixing", Stage.TRAINING, 21, shows_in_model=True),
    "training-loop": Cause("the training loop", "training.training_loop", Stage.TRAINING, 22),
    "input-scale": Cause("the inputs' scale", "training.input_scale", Stage.TRAINING, 24),
    "learning-rate": Cause("the learning rate", "training.learning_rate", Stage.TRAINING, 25),
    "initialization": Cause("the initialization", "training.initialization", Stage.TRAINING, 26),
    "activation": Cause("the activations", "training.activation", Stage.TRAINING, 27),
    "regularization": Cause("too much regularization", "training.regularization", Stage.TRAINING, 28),
    "underfit": Cause("underfitting", "training.underfit", Stage.TRAINING, 29, needs_whole_runs=True),
    "capacity": Cause("too few units", "training.capacity", Stage.TRAINING, 30),
}

# The causes that can show in the training. Of two with equal evidence whose changes do as well, the earlier is named.
TRAINING_CAUSES = (
    "labels", "output", "loss", "batch-mixing", "training-loop", "target-scale", "input-scale", "learning-rate",
    "initialization", "activation", "regularization", "underfit", "capacity", "overfit",
)  # fmt: skip
