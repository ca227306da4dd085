"""What the modalities have in common whose inputs are numbers in a range."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor

from neurofault.core import Modality, Need, Network, Space, Subject
from neurofault.core.errors import InputError, choose
from neurofault.core.modality import FeedingSample
from neurofault.core.options import Options
from neurofault.core.sketches import Inputs, Sketcher
from neurofault.modalities import imitation, scalings

LARGE_SKETCH = 64  # features. No two images or recordings with so many are alike by accident.


@dataclass(frozen=True)
class Numeric(Modality):
    offers = frozenset({Need.NUMBERS})
    feeding_options = "the scaling of the inputs (--bounds), --mean and --std, the channel order (--channels)"
    element: ClassVar[str] = "value"  # one number of an input, in words

    def usual_distance(self, space: Space) -> float:
        return 0.1

    def limit(self, space: Space, distance: float | None, norm: str) -> tuple[float, str]:
        choose(dict.fromkeys(("linf", "l2")), norm, "--norm")
        if distance is None:
            distance = space.usual_distance
            if norm == "l2":  # half the way to a corner of the usual box
                distance *= math.prod(space.main.shape) ** 0.5 / 2
        if norm == "linf" and distance > 1:
            raise InputError(
                f"--distance is {distance:g}, but it is a share of the input range, from 0 to 1. "
                "For 8 grey levels, give 8/255."
            )
        return distance, norm

    def limit_in_words(self, subject: Subject, distance: float) -> str:
        return f"no {self.element} by more than {100 * distance:.3g}% of its range"

    def search_notes(self, space: Space, distance: float, fixed: int, seeds: int) -> list[str]:
        if not fixed:
            return []
        return [
            f"Nothing in {fixed:,} of {seeds:,} seeds can change within a distance of {distance:g}. Give a "
            "larger --distance."
        ]

    def sketcher(self, network: Network, inputs: Inputs, count: int) -> Sketcher:
        return Sketcher(network.space)

    def by_channel(self, network: Network, x: Tensor) -> Tensor:
        return scalings.unscaled(network, x).reshape(-1, 1)

    def feedings(self, subject: Subject, sample: FeedingSample) -> list[Options]:
        return [*self.arrangements(subject), *self.scalings(subject, sample), *sample.fitted, *self.decodings(subject)]

    def arrangements(self, subject: Subject) -> list[Options]:
        """The feedings that move or invert the values of an input."""
        model = subject.network.model
        if self.picture_shape(subject.network.space) is None:
            return []
        return [{"transpose": not model.transpose}, {"invert": not model.invert}]

    def scalings(self, subject: Subject, sample: FeedingSample) -> list[Options]:
        """The feedings that shift and scale it."""
        return [scalings.NONE, *scalings.of_pixels(subject, sample.x), *self._from_data(subject, sample)]

    def _from_data(self, subject: Subject, sample: FeedingSample) -> Iterator[Options]:
        """The training data's own scale comes first."""
        for x in (sample.train, sample.x):
            if x is not None:
                yield from self.fitted_to(self.by_channel(subject.network, x))

    def fitted_to(self, values: Tensor) -> list[Options]:
        """The scalings that are commonly fitted to data, for (values, channels)."""
        return [scalings.standardised(values)]

    def decodings(self, subject: Subject) -> list[Options]:
        """The feedings that read it from the user's data in another way."""
        return []

    def traits(self, space: Space, stored: np.ndarray, x: Tensor) -> dict[str, Tensor]:
        flat = x.flatten(1)
        return {"mean": flat.mean(1), "deviation": flat.std(1, correction=0), "roughness": flat.diff().abs().sum(1)}


class Signal(Numeric):
    """Images and recordings, whose neighbouring values belong together."""

    offers = Numeric.offers | {Need.SIGNALS}
    clusters_in_layers = True

    def imitations(self, space: Space, x: Tensor, like: Tensor) -> Iterable[tuple[str, Tensor]]:
        return imitation.by_everyday_changes(space, x, like)

    def accidents(self, points: Tensor) -> np.ndarray | None:
        return np.zeros(len(points)) if points.shape[1] >= LARGE_SKETCH else None


def shares_of(x: Tensor, space: Space) -> Tensor:
    """The inputs, from 0 to 1."""
    return (x - float(space.low.min())) / float(space.span.max())
