"""How the report shows single inputs. Each modality has its own way."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from neurofault.core.batch import Arrays

if TYPE_CHECKING:
    from neurofault.core.subject import Subject

Colours = Literal["plain", "heat", "signed"]


@dataclass(frozen=True)
class Look:
    """What the page needs to know to show the thumbnails that a run has stored."""

    form: str  # the name under which a run stores it
    colours: Colours = "plain"  # of a picture
    change_colours: Colours = "signed"  # of the picture of a change
    element: str = "value"  # one number of an input, in words
    drawn: bool = True  # an input is a picture. Else it is written out, and takes half of the page's width.
    photographic: bool = False  # JPEG suits its pictures
    about_rows: str = ""  # says how a row is shown
    about_failures: str = (
        "Each shows the original input, the change magnified, and the changed input, with the model's predictions."
    )


class Thumbnails(ABC):
    """Turns inputs, in the data's own layout and dtype, into small arrays. docs/run-folder.md lists those."""

    look: ClassVar[Look]

    @property
    def small(self) -> bool:
        """Whether an input takes little of a page's room and bytes."""
        return False

    @property
    def abreast(self) -> int:
        """How many examples make a row."""
        return 5 if self.small else 3

    @property
    def for_a_finding(self) -> int:
        """How many examples go with a finding."""
        return 4

    @property
    def most(self) -> int:
        """How many of the rows in the report's lists are shown, unless the findings name more."""
        return 1500 if self.small else 250

    def description(self) -> Arrays:
        """What the page needs beside the thumbnails themselves."""
        return {}

    def enlarged(self, share: float = 1) -> Thumbnails:
        """The same, large enough to look at one alone. With a `share` under 1, each takes that much of the room."""
        return self

    def of_trigger(self, change: np.ndarray) -> Arrays:
        """The picture of one change to an input, in shares of the range, if such a picture can be drawn."""
        return {}

    def for_lists(self) -> Thumbnails:
        """The same, with only what is small enough to keep for hundreds of rows."""
        return self

    @abstractmethod
    def of_rows(self, stored: np.ndarray, usual: Subject) -> Arrays:
        """`usual` has ordinary rows, against which these can be told."""

    @abstractmethod
    def of_failures(self, subject: Subject, rows: np.ndarray, stored: np.ndarray) -> Arrays:
        """Failures, each with what tells it from its seed. `rows` are the seeds."""
