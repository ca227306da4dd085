"""Rows of several named inputs, each packed into one vector. Searches change the main input, which comes first."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Arrays, Data, Files, Model, Network, Subject, revised
from neurofault.core.modality import Descriptors, FeedingSample
from neurofault.core.options import Options
from neurofault.core.reading import Preprocessing
from neurofault.core.space import Space
from neurofault.core.thumbnails import Thumbnails
from neurofault.modalities.array import MOST_COLUMNS
from neurofault.modalities.numeric import Numeric


@dataclass(frozen=True)
class Part:
    name: str  # in the data
    shape: tuple[int, ...]
    dtype: np.dtype


def _split(x: Any, parts: Sequence[Part]) -> list[Any]:
    """The inputs that an array or a tensor of packed rows holds."""
    inputs = []
    start = 0
    for part in parts:
        stop = start + math.prod(part.shape)
        inputs.append(x[:, start:stop].reshape(len(x), *part.shape))
        start = stop
    return inputs


@dataclass(frozen=True, kw_only=True)
class SeveralSpace(Space):
    """The vector holds stored values, so `low` and `high` are in those units, with one entry per element."""

    inner: Space
    parts: tuple[Part, ...]

    @property
    def main(self) -> Space:
        return self.inner

    def unpacked(self, stored: np.ndarray) -> dict[str, np.ndarray]:
        pairs = zip(self.parts, _split(stored, self.parts), strict=True)
        return {part.name: values.astype(part.dtype) for part, values in pairs}

    def main_of(self, stored: np.ndarray) -> np.ndarray:
        return _split(stored, self.parts[:1])[0].astype(self.parts[0].dtype)

    def main_tensor(self, x: Tensor) -> Tensor:
        x = _split(x, self.parts[:1])[0]
        inner = self.inner
        return x / (inner.max_value / float(inner.span)) + float(inner.low) if inner.max_value else x

    def widened(self, other: Space) -> Space:
        return Space.widened(replace(self, inner=self.inner.widened(other.main)), other)

    def validate(self, stored: np.ndarray, rows: np.ndarray) -> None:
        self.inner.validate(self.main_of(stored), rows)


@dataclass(frozen=True)
class SeveralFeed:
    """`arguments` has the place of the part for each of the model's arguments, in order. Those in `keywords` follow."""

    space: SeveralSpace
    preprocess: Preprocessing  # of the main input
    arguments: tuple[int, ...]
    keywords: Mapping[str, int]
    dtype: torch.dtype
    as_codes: bool = False  # the main input is given as it is stored too

    def present(self, x: Tensor) -> None:
        return None

    def passes(self, x: Tensor) -> None:
        return None

    def __call__(self, module: Callable[..., Any], x: Tensor) -> Any:
        parts = self.space.parts
        inputs = [_in_own_type(values, part) for part, values in zip(parts, _split(x, parts), strict=True)]
        if not self.as_codes:
            inputs[0] = self.preprocess(self.space.main_tensor(x))
        inputs = [values.to(self.dtype) if values.is_floating_point() else values for values in inputs]
        inputs = [values.contiguous().clone() for values in inputs]
        arguments = [inputs[place] for place in self.arguments]
        keywords = {name: inputs[place] for name, place in self.keywords.items()}
        return module(*arguments, **keywords)


def _in_own_type(values: Tensor, part: Part) -> Tensor:
    if part.dtype.kind in "iu":
        return values.round().long()
    return values > 0.5 if part.dtype == bool else values


@dataclass(frozen=True)
class Packed(Files):
    """Rows of the main input, each followed by the values of the `others`."""

    main: np.ndarray | Files
    others: tuple[np.ndarray, ...]

    def __post_init__(self) -> None:
        parts = (self.main, *self.others)
        width = sum(math.prod(part.shape[1:]) for part in parts)
        dtype = np.result_type(np.float32, *(part.dtype for part in parts))
        vars(self).update(shape=(self.main.shape[0], width), dtype=dtype)

    @property
    def paths(self) -> Sequence[Path]:
        return self.main.paths if isinstance(self.main, Files) else ()

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        parts = [np.asarray(part[np.atleast_1d(rows)]) for part in (self.main, *self.others)]
        flat = np.concatenate([part.reshape(len(part), np.prod(part.shape[1:], dtype=int)) for part in parts], 1)
        return flat.astype(self.dtype).reshape(*np.shape(rows), self.shape[1])

    def forms(self, model: Model) -> Sequence[Files]:
        return [self]

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for part in (self.main, *self.others):
            digest.update(part.fingerprint().encode() if isinstance(part, Files) else np.ascontiguousarray(part).data)
        return digest.hexdigest()


def unpacked(data: Data) -> Data:
    """The data as it was before its inputs were packed."""
    return revised(data, x=data.x.main) if isinstance(data.x, Packed) else data


class Several(Numeric):
    """What concerns one input is left to the modality of the main one."""

    name = "several"

    def describe(self, space: Space) -> str:
        return "data of several inputs"

    def input_shape(self, network: Network) -> tuple[int, ...]:
        return network.space.main.shape

    def usual_distance(self, space: Space) -> float:
        return space.main.usual_distance

    def limit_in_words(self, subject: Subject, distance: float) -> str:
        return subject.network.space.main.modality.limit_in_words(subject, distance)

    def feedings(self, subject: Subject, sample: FeedingSample) -> list[Options]:
        """Only the main input is arranged and scaled."""
        main = _main(subject)
        assert isinstance(main.modality, Numeric)
        inputs = FeedingSample(subject.network.space.main_tensor(sample.x))
        return [*main.modality.arrangements(main), *main.modality.scalings(main, inputs)]

    def traits(self, space: Space, stored: np.ndarray, x: Tensor) -> dict[str, Tensor]:
        return space.main.modality.traits(space.main, space.main_of(stored), space.main_tensor(x))

    def descriptors(self, subject: Subject, traits: Arrays) -> Descriptors:
        """The values of the other inputs are columns too."""
        space = subject.network.space
        assert isinstance(space, SeveralSpace)
        main = _main(subject)
        own = main.modality.descriptors(main, traits)
        cells = dict(own.cells)
        for part in space.parts[1:]:
            values = np.asarray(subject.data.inputs[part.name])[subject.index].reshape(len(subject), -1)
            for place, column in enumerate(values.T[:MOST_COLUMNS]):
                cells[f"{part.name}[{place}]" if values.shape[1] > 1 else part.name] = column
        return Descriptors(own.traits, cells)

    def without_marks(self) -> str | None:
        return "marks and triggers are not searched for in several inputs"

    def thumbnails(self, subject: Subject) -> Thumbnails:
        return subject.network.space.main.modality.thumbnails(subject)


def _main(subject: Subject) -> Subject:
    """The subject with its main input alone. It can be described, but not run."""
    feed = subject.network.preprocess.feed
    assert isinstance(feed, SeveralFeed)
    network = replace(subject.network, space=feed.space.main, preprocess=feed.preprocess)
    return replace(subject, network=network, data=unpacked(subject.data))
