"""What a task adds whose answers are regions of an image: boxes or masks. Such a task offers `Need.REGIONS`.

A row's answer is kept in the canvas's pixels and by the model's own numbers of classes. Its units are its objects, or
the classes in its mask, and each can be partly right.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from neurofault.core.annotations import Classes
from neurofault.core.batch import Arrays
from neurofault.core.evaluation import Evaluation
from neurofault.core.needs import Need
from neurofault.core.options import Options
from neurofault.core.task import Task

if TYPE_CHECKING:
    from PIL.Image import Image

    from neurofault.core.model import Model
    from neurofault.core.subject import Subject

NO_CLASS = -1  # for an output that stands for none of the data's classes
UNNAMED = "-"  # how --classes writes that


@dataclass(frozen=True)
class DoubtedLabel:
    """A label that the model contradicts, or one that it lacks."""

    row: int
    kind: str  # in one or two words, such as "missing"
    doubt: float  # from 0 to 1
    details: dict[str, Any] = field(default_factory=dict)  # for result.json


@dataclass(frozen=True)
class Doubts:
    """`evidence` is a sentence if more labels are contradicted than a sound model contradicts, and else empty."""

    by_row: np.ndarray
    labels: list[DoubtedLabel]  # the most doubtful first
    summary: str
    evidence: str


@dataclass(frozen=True)
class Numbering:
    """A usual way to number classes. `places` has, for each output, its place among the data's classes."""

    places: tuple[int, ...]
    words: str  # they complete "The model numbers its classes ..."


@dataclass(frozen=True, kw_only=True)
class RegionTask(Task):
    classes: Classes = field(default_factory=lambda: Classes(()))  # the data's
    places: tuple[int, ...] = ()  # for each of the model's outputs, its place among those, or NO_CLASS
    output_names: tuple[str, ...] = ()  # as the user reads them

    offers = frozenset({Need.CLASSES, Need.LONE_ROWS, Need.REGIONS})
    outcomes: ClassVar[tuple[str, ...]]  # of a row. The first is right, and the second is what a search brings about.
    unit_noun: ClassVar[str]  # in the plural
    compared: ClassVar[str]  # what `disagreement` counts
    half_size: ClassVar[float]  # of the image's side, at which a unit usually gets half the credit of a large one
    usual_resize: ClassVar[str]
    usual_side: ClassVar[int]  # for a model that does not tell its size

    @property
    @abstractmethod
    def output_count(self) -> int | None:
        """The number of the model's classes, if its outputs show that."""

    def output_name(self, number: int) -> str:
        return self.output_names[number] if 0 <= number < len(self.output_names) else f"class {number}"

    @abstractmethod
    def frames(self, y: np.ndarray) -> np.ndarray:
        """(rows, 4): the left, top, width and height of each image on its canvas."""

    @abstractmethod
    def class_scores(self, evaluation: Evaluation, y: np.ndarray) -> np.ndarray:
        """The metric of each of the data's classes, or NaN for those that these rows lack."""

    @abstractmethod
    def confusion(self, evaluation: Evaluation, y: np.ndarray) -> np.ndarray:
        """(the data's classes, outputs): how many objects or pixels of each class the model gives each output."""

    @abstractmethod
    def blind_score(self, evaluation: Evaluation, y: np.ndarray) -> float:
        """How well the regions fit, from 0 to 1, whatever their classes are called."""

    @abstractmethod
    def numberings(self) -> list[Numbering]:
        """The ways in which the model's outputs are commonly meant to stand for the data's classes."""

    def unjudged(self, evaluation: Evaluation, y: np.ndarray, places: Sequence[int]) -> list[int]:
        """The classes that seem meant not to be judged, if the outputs stand for these `places`."""
        return []

    def decodings(self, model: Model) -> list[Options]:
        """Other ways to take the answer from the same outputs."""
        return []

    @abstractmethod
    def unit_traits(self, y: np.ndarray) -> Arrays:
        """For each unit: its `size` as a share of its image's side, its `aspect` ratio, and its `crowding`.

        They are NaN for a background.
        """

    @abstractmethod
    def doubts(self, subject: Subject) -> Doubts:
        """The labels that the model contradicts."""

    @abstractmethod
    def disagreement(self, first: Evaluation, second: Evaluation, y: np.ndarray) -> np.ndarray:
        """(2, rows): how many objects or pixels two models clearly differ on, and how many there are."""

    def symptoms(self, evaluation: Evaluation, y: np.ndarray) -> list[str]:
        return []

    @abstractmethod
    def draw_labels(self, picture: Image, targets: np.ndarray, scale: float) -> Image:
        """On a picture of the canvas, which has `scale` pixels for each of the canvas's."""

    @abstractmethod
    def draw_answer(self, picture: Image, answer: np.ndarray, targets: np.ndarray, scale: float) -> Image: ...
