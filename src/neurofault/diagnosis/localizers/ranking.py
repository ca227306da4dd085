"""The question that a localizer is asked, and its answer."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neurofault.core import Evaluation, Subject
from neurofault.core.anatomy import Anatomy
from neurofault.core.errors import InputError
from neurofault.core.result import Json, Result, Summary


@dataclass(frozen=True)
class Focus:
    """The failures in question: all, those of one true class, or those of one class that are taken for another."""

    label: int | None = None
    predicted: int | None = None

    @classmethod
    def of(
        cls, subject: Subject, only_class: int | str | None, confusion: str | tuple[int | str, int | str] | None
    ) -> Focus:
        """Reads the options --class and --confusion."""
        if confusion is None:
            return cls(subject.class_number(only_class))
        pair = confusion.split(":") if isinstance(confusion, str) else confusion
        if len(pair) == 2 and only_class is None:
            label = subject.class_number(pair[0])
            predicted = subject.class_number(pair[1])
            if label != predicted:
                return cls(label, predicted)
        raise InputError(
            f"--confusion is {confusion!r}. Give two different classes as TRUE:PREDICTED, without --class."
        )

    def inputs(self, evaluation: Evaluation) -> np.ndarray:
        """Marks the rows of the class in focus, or all rows if there is none."""
        if self.label is None:
            return np.full(len(evaluation.label), True)
        return evaluation.label == self.label

    def failures(self, evaluation: Evaluation) -> np.ndarray:
        """Marks the failures in focus."""
        if self.predicted is None:
            return self.inputs(evaluation) & ~evaluation.passed
        return self.inputs(evaluation) & (evaluation.predicted == self.predicted)

    def has_failures_and_passes(self, evaluation: Evaluation, rows: np.ndarray) -> bool:
        """Whether the rows include a failure in focus and a pass, as a refit needs."""
        return bool(self.failures(evaluation)[rows].any() and evaluation.passed[rows].any())

    def describe(self, names: tuple[str, ...]) -> str:
        if self.label is None:
            return "inputs"
        if self.predicted is None:
            return f"inputs of class {names[self.label]}"
        return f"inputs of class {names[self.label]} as {names[self.predicted]}"


@dataclass(frozen=True)
class Neuron:
    """`evidence` is a sentence for people, and `measures` holds the numbers behind it.

    With `head`, it is the attention head of that number, whose values are made by the neurons from `index` on.
    """

    layer: str
    index: int
    score: float
    evidence: str = ""
    measures: Mapping[str, float] = field(default_factory=dict)
    head: int | None = None

    def __str__(self) -> str:
        if self.head is None:
            return f"{self.layer}[{self.index}]"
        return f"head {self.head} of {self.layer}"

    @property
    def title(self) -> str:
        return f"Neuron {self}" if self.head is None else f"Attention {self}"

    @property
    def address(self) -> Json:
        """How result.json names the neuron."""
        address: Json = {"layer": self.layer, "index": self.index}
        if self.head is not None:
            address["head"] = self.head
        return address


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Ranking(Result):
    """`neurons` are best first. `suspect` is the first of them if the evidence singles it out, and else None."""

    verdict: str
    neurons: tuple[Neuron, ...] = ()
    suspect: Neuron | None = None
    scores: np.ndarray | None = None  # of all neurons; NaN for those that the method did not score
    undecided: str = ""  # why the rows could not show whether a neuron is broken, as a clause

    def _fields(self) -> Json:
        suspect = None if self.suspect is None else self.suspect.address
        return {"neurons": self.summary().rows, "suspect": suspect, "verdict": self.verdict}

    def summary(self) -> Summary:
        has_heads = any(ranked.head is not None for ranked in self.neurons)
        rows = []
        for ranked in self.neurons:
            row = ranked.address
            if has_heads:  # then every row has that column
                row["head"] = ranked.head
            rows.append({**row, "score": ranked.score, **ranked.measures, "evidence": ranked.evidence})
        scores = {str(ranked): ranked.score for ranked in self.neurons}
        return Summary([self.verdict], rows, "score", scores)


def numbers(anatomy: Anatomy, neurons: Ranking | Sequence[Any]) -> list[int]:
    """The numbers of neurons that a user gave as a ranking, `Neuron` objects, names or (layer, index) pairs."""
    if isinstance(neurons, str):
        return [_number(anatomy, neurons)]
    listed = neurons.neurons if isinstance(neurons, Ranking) else neurons
    return [_number(anatomy, given) for given in listed]


def _number(anatomy: Anatomy, given: Any) -> int:
    if isinstance(given, Neuron):
        is_head = given.head is not None
        return anatomy.number(given.layer, given.index, is_head)
    if not isinstance(given, str):
        return anatomy.number(*given)
    name = re.fullmatch(r"(.+)\[(\d+)\]", given, re.DOTALL)
    if name is None:
        raise InputError(f"{given} is not the name of a neuron. Give its layer and its index, such as 'conv1[4]'.")
    return anatomy.number(name[1], int(name[2]))


def neuron(anatomy: Anatomy, number: int, score: float, evidence: str, **measures: float) -> Neuron:
    """Describes the neuron, or the attention head, that has this number."""
    layer, index = anatomy.locate(number)
    head = None
    if number >= anatomy.neurons:
        head = anatomy.attention[number - anatomy.neurons].number
    return Neuron(layer.name, index, float(score), evidence, measures, head)


def nothing_to_rank(subject: Subject, focus: Focus, passes: np.ndarray) -> Ranking | None:
    """A ranking that only says why it is empty, if there are no failures or no `passes` to compare them with."""
    what = focus.describe(subject.names)
    if not focus.inputs(subject.evaluation).any():
        return Ranking(verdict=f"The data has no {what}, so there is nothing to rank neurons by.")
    if not focus.failures(subject.evaluation).any():
        return Ranking(verdict=f"The model gets no {what} wrong, so there are no mistakes to rank neurons by.")
    if not passes.any():
        return Ranking(verdict="The model gets no input right, so there is nothing to compare its mistakes with.")
    return None
