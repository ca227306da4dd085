"""The protocol of a modality: all that depends on whether inputs are images, audio, tables or text.

`modalities` has one file or folder for each. Unless it says otherwise, a method takes a batch in the data's own layout:
`stored` as the data holds it, and `x` as the network takes it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
from torch import Tensor

from neurofault.core.batch import Arrays, Batch
from neurofault.core.errors import InputError
from neurofault.core.needs import Need
from neurofault.core.options import Options

if TYPE_CHECKING:
    from neurofault.core.model import Weights
    from neurofault.core.network import Network
    from neurofault.core.perturbation import Budget
    from neurofault.core.reading import Reading
    from neurofault.core.sketches import Inputs, Sketcher
    from neurofault.core.space import Space
    from neurofault.core.subject import Subject
    from neurofault.core.thumbnails import Thumbnails
    from neurofault.core.trigger_kind import TriggerKind

IS = "\0"  # stands between a column and a value, in the name of a column that says whether a row has that value
Categories = dict[int, tuple[np.ndarray, np.ndarray]]  # by column: some categories, and the distance between each two


@dataclass(frozen=True)
class Change:
    """An everyday change.

    `function` takes inputs with the channels first, and one strength for each, where 0 changes nothing.
    """

    function: Callable[[Tensor, Tensor], Tensor] | None  # None adds noise
    unit: str
    strengths: tuple[float, ...]
    either_way: bool = False  # each row gets a random sign


@dataclass(frozen=True)
class Mutation:
    """A change that a fuzzer draws at random, up to its greatest strength of either sign."""

    function: Callable[[Tensor, Tensor], Tensor]
    strongest: float
    geometric: bool = False  # it moves the content, and so leaves any distance


@dataclass(frozen=True)
class Mark:
    """A part of an input where a shortcut may lie. `move(rows, donors)` gives the rows with the donors' part."""

    words: str
    move: Callable[[Tensor, Tensor], Tensor]
    central: bool = False  # it may be the class's real content
    column: bool = False  # it is one of the features, and may rightly predict the class


@dataclass(frozen=True)
class FeedingSample:
    """What the candidates for a model's preprocessing are made from."""

    x: Tensor  # some of the subject's inputs
    fitted: Sequence[Options] = ()  # scalings that the model's own statistics suggest
    train: Tensor | None = None  # inputs of the training data, where their scale is worth trying
    train_columns: Sequence[str] = ()  # in the training table's own order


@dataclass(frozen=True)
class Descriptors:
    """Columns with a number for each row, of which the rules for weak slices are made.

    traits: those that are always used. cells: the data's own, of which the most telling are used.
    """

    traits: Arrays = field(default_factory=dict)
    cells: Arrays = field(default_factory=dict)
    of_files: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class Misorientation:
    """A way in which some inputs may be stored wrongly, although no trait shows it."""

    description: str  # of such inputs
    corrected: str  # what the `corrections` do, in words
    corrections: Sequence[Callable[[Tensor], Tensor]]
    controlled: str  # likewise
    control: Callable[[Tensor], Tensor]  # a change of the same kind that corrects nothing


class Edits(Protocol):
    """The search of a modality whose inputs change by edits, and not by steps through a range."""

    def search(self, guided: bool, budget: Budget, finals: bool, network: Network, batch: Batch, /) -> Arrays:
        """The failures, each as small as it can be, and what is known of each seed."""

    def at_random(self, network: Network, batch: Batch, budget: Budget, /) -> np.ndarray:
        """The rows with random edits."""


@dataclass(frozen=True)
class Modality(ABC):
    """A new modality of numbers starts from `modalities.numeric.Numeric`, and changes what differs."""

    name: ClassVar[str]  # as --kind takes it, and as suites store it
    offers: ClassVar[frozenset[Need]]
    noun: ClassVar[str] = "rows"
    feeding_options: ClassVar[str]  # what a user should check when the model seems to be fed wrongly

    def require(self, need: Need, space: Space, what: str, advice: str) -> None:
        if need not in self.offers:
            raise InputError(f"{what} needs {need.value}, and this is {self.describe(space)}. {advice}")

    def describe(self, space: Space) -> str:
        return f"{self.name} data of shape {space.shape}"

    def input_shape(self, network: Network) -> tuple[int, ...]:
        """The shape of one input as the model gets it, for `inspect`."""
        return network.preprocess.layout.shape

    def hints(self, subject: Subject) -> list[str]:
        """Notes for `inspect` on common mistakes in feeding a model."""
        return []

    # Where the model's own library runs one row at a time, this names it, and `one_by_one` runs it so.
    reference: ClassVar[str] = ""

    def one_by_one(self, reading: Reading, stored: np.ndarray) -> list[Any]:
        """What the module returns for each row alone. Neither our packing of inputs nor our batching takes part."""
        raise NotImplementedError

    # The layout.

    signal_axes: ClassVar[tuple[int, ...]] = ()  # of space or time, with the channels first

    def channels_first(self, x: Tensor, space: Space) -> Tensor:
        return x

    def as_data(self, x: Tensor, space: Space) -> Tensor:
        """Undoes `channels_first`."""
        return x

    def signal_range(self, space: Space) -> tuple[float, float]:
        """What is subtracted from inputs, and what they are then divided by, before a `Change` or a `Mutation`."""
        return 0.0, 1.0

    def planes(self, x: Tensor, space: Space) -> Tensor:
        """(rows, channels, height, width), as triggers take their inputs."""
        return x.reshape(len(x), 1, 1, -1)

    def from_planes(self, planes: Tensor, space: Space) -> Tensor:
        return planes.reshape(-1, *space.shape)

    def colour_axis(self, space: Space) -> int | None:
        """The axis of one input that holds red, green and blue, if it has one."""
        return None

    def picture_shape(self, space: Space) -> tuple[int, ...] | None:
        """The shape of an input as a picture, if it can be taken for one."""
        return None

    # Searching for failures.

    edits: ClassVar[Edits | None] = None
    changes: ClassVar[Mapping[str, Change]] = {}
    mutations: ClassVar[Sequence[Mutation]] = ()

    @abstractmethod
    def usual_distance(self, space: Space) -> float: ...

    @abstractmethod
    def limit(self, space: Space, distance: float | None, norm: str) -> tuple[float, str]:
        """The distance and the norm of a search, from those that the user gave."""

    @abstractmethod
    def limit_in_words(self, subject: Subject, distance: float) -> str: ...

    @abstractmethod
    def search_notes(self, space: Space, distance: float, fixed: int, seeds: int) -> list[str]:
        """What a search could not change. `fixed` of the seeds could not change at all."""

    def categories(self, subject: Subject) -> Categories:
        """The categories that a search may exchange."""
        return {}

    # Telling copies of a row.

    @abstractmethod
    def sketcher(self, network: Network, inputs: Inputs, count: int) -> Sketcher:
        """For `count` rows, and for others like them."""

    def accidents(self, points: Tensor) -> np.ndarray | None:
        """For each sketch, the chance that another row is the same by accident. None if only other rows can tell."""
        return None

    # Preprocessing.

    feeds_by_column: ClassVar[bool] = False  # each column can be fed wrongly, so there are very many candidates

    def fixed_feeding(self, network: Network) -> str | None:
        """Why no option changes how the model is fed."""
        return None

    def feedings(self, subject: Subject, sample: FeedingSample) -> list[Options]:
        """The options that would put right the common ways to feed such data wrongly, the likeliest first."""
        return []

    def swaps(self, network: Network) -> list[Options]:
        """The options that exchange two of the module's inputs, where it has several of one shape."""
        return []

    def by_channel(self, network: Network, x: Tensor) -> Tensor:
        """(values, channels): the model's inputs before the mean and standard deviation."""
        raise NotImplementedError

    # Weak slices.

    trait_words: ClassVar[Mapping[str, tuple[str, str]]] = {}  # for inputs with little of a trait, and with much
    describes_clusters: ClassVar[bool] = True  # a cluster of rows can be told in words
    clusters_in_layers: ClassVar[bool] = False  # a model's early layers group inputs as a person would

    @abstractmethod
    def traits(self, space: Space, stored: np.ndarray, x: Tensor) -> dict[str, Tensor]:
        """Numbers that describe each input in words that a person knows, such as its brightness."""

    def descriptors(self, subject: Subject, traits: Arrays) -> Descriptors:
        """`traits` has those of all the rows."""
        return Descriptors(traits)

    def keywords(self, subject: Subject) -> dict[str, np.ndarray]:
        """By a phrase such as "with the word 'not'", the rows that it is true of."""
        return {}

    def misorientation(self, space: Space) -> Misorientation | None:
        return None

    def traced_rows(self, subject: Subject, order: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """Of the rows in this order, those on which `diff` can compare layers. `gaps` is how much each differs."""
        return order

    # A shift in the data.

    def imitations(self, space: Space, x: Tensor, like: Tensor) -> Iterable[tuple[str, Tensor]]:
        """The inputs `x`, changed in ways that make them look like the others. Each comes with what was done."""
        return ()

    # Shortcuts and backdoors.

    def without_marks(self) -> str | None:
        """Why marks and triggers are not searched for."""
        return None

    def marks(self, subject: Subject, label: int, donors: Tensor, others: Tensor) -> Iterable[Mark]:
        """`donors` are inputs that the model surely takes for the class, and `others` inputs that it does not."""
        return ()

    def as_mark(self, blame: Tensor, space: Space) -> Tensor:
        """Each value's share in an answer, evened out over the values that a mark would cover together."""
        return blame

    def trigger_kinds(self, planes: Tensor) -> list[TriggerKind]:
        """What is faint depends on how much the inputs, given as `planes` from 0 to 1, vary."""
        return []

    def forgotten(self, subject: Subject, triggers: Sequence[Any]) -> Weights | None:
        """Weights under which the triggers mean nothing, where that takes no training."""
        return None

    # The report.

    @abstractmethod
    def thumbnails(self, subject: Subject) -> Thumbnails: ...
