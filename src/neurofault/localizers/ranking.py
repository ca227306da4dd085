"""The question that a localizer is asked, and its answer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neurofault.base.errors import InputError
from neurofault.base.result import Json, Result, Summary
from neurofault.core import Evaluation, Subject
from neurofault.neurons.layers import Anatomy


@dataclass(frozen=True)
class Focus:
    """The failures in question: all, those of one true class, or those of one class that are taken for another."""

    label: int | None = None
    predicted: int | None = None

    @classmethod
    def of(
        cls, subject: Subject, only_class: int | str | None, confusion: str | tuple[int | str, int | str] | None
    ) -> Focus:
        if confusion is None:
            return cls(subject.class_number(only_class))
        pair = confusion.split(":") if isinstance(confusion, str) else confusion
        if len(pair) != 2 or only_class is not None or subject.class_number(pair[0]) == subject.class_number(pair[1]):
            raise InputError(
                f"--confusion is {confusion!r}. Give two different classes as TRUE:PREDICTED, without --class."
            )
        return cls(subject.class_number(pair[0]), subject.class_number(pair[1]))

    def inputs(self, evaluation: Evaluation) -> np.ndarray:
        return np.full(len(evaluation.label), True) if self.label is None else evaluation.label == self.label

    def failures(self, evaluation: Evaluation) -> np.ndarray:
        return self.inputs(evaluation) & (
            ~evaluation.passed if self.predicted is None else evaluation.predicted == self.predicted
        )

    def describe(self, names: tuple[str, ...]) -> str:
        if self.label is None:
            return "inputs"
        return f"inputs of class {names[self.label]}" + (
            "" if self.predicted is None else f" as {names[self.predicted]}"
        )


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
        return f"{self.layer}[{self.index}]" if self.head is None else f"head {self.head} of {self.layer}"

    @property
    def title(self) -> str:
        return f"{'Neuron' if self.head is None else 'Attention'} {self}"

    @property
    def address(self) -> Json:
        return {"layer": self.layer, "index": self.index} | ({} if self.head is None else {"head": self.head})


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Ranking(Result):
    """`neurons` are best first. `suspect` is the first of them if the evidence singles it out, and else None."""

    verdict: str
    neurons: tuple[Neuron, ...] = ()
    suspect: Neuron | None = None
    scores: np.ndarray | None = None  # of all neurons; NaN for those that the method did not score

    def _fields(self) -> Json:
        suspect = self.suspect and self.suspect.address
        return {"neurons": self.summary().rows, "suspect": suspect, "verdict": self.verdict}

    def summary(self) -> Summary:
        heads = any(n.head is not None for n in self.neurons)
        rows = [
            n.address | ({"head": n.head} if heads else {}) | {"score": n.score, **n.measures, "evidence": n.evidence}
            for n in self.neurons
        ]
        return Summary([self.verdict], rows, "score", {str(neuron): neuron.score for neuron in self.neurons})


def numbers(anatomy: Anatomy, neurons: Ranking | Sequence[Any]) -> list[int]:
    """The numbers of neurons that a user gave as a ranking, as `Neuron` objects or as (layer, index) pairs."""
    listed = neurons.neurons if isinstance(neurons, Ranking) else neurons
    return [anatomy.number(*((n.layer, n.index, n.head is not None) if isinstance(n, Neuron) else n)) for n in listed]


def neuron(anatomy: Anatomy, number: int, score: float, evidence: str, **measures: float) -> Neuron:
    layer, index = anatomy.locate(number)
    head = anatomy.attention[number - anatomy.neurons].number if number >= anatomy.neurons else None
    return Neuron(layer.name, index, float(score), evidence, measures, head)


def nothing_to_rank(subject: Subject, focus: Focus, passes: np.ndarray) -> Ranking | None:
    """A plain statement, where there are no failures or none of the passes that a method compares them with."""
    what = focus.describe(subject.names)
    if not focus.inputs(subject.evaluation).any():
        return Ranking(verdict=f"The data has no {what}, so there is nothing to rank neurons by.")
    if not focus.failures(subject.evaluation).any():
        return Ranking(verdict=f"The model gets no {what} wrong, so there are no failures to rank neurons by.")
    if not passes.any():
        return Ranking(verdict="There are no passing inputs to compare the failures with, so neurons cannot be ranked.")
    return None
