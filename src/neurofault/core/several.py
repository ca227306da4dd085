"""Rows of several named inputs, each packed into one vector. Searches change the main input, which comes first."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurofault.core.reading import Preprocessing
from neurofault.core.space import Space


@dataclass(frozen=True)
class Part:
    name: str  # in the data
    shape: tuple[int, ...]
    dtype: np.dtype


def _split(x: Any, parts: Sequence[Part]) -> list[Any]:
    ends = np.cumsum([math.prod(part.shape) for part in parts]).tolist()
    return [x[:, a:b].reshape(len(x), *part.shape) for part, a, b in zip(parts, [0, *ends], ends, strict=False)]


@dataclass(frozen=True, kw_only=True)
class SeveralSpace(Space):
    """The vector holds stored values, so `low` and `high` are in those units, with one entry per element."""

    inner: Space
    parts: tuple[Part, ...]

    @property
    def main(self) -> Space:
        return self.inner

    @property
    def usual_distance(self) -> float:
        return self.inner.usual_distance

    def unpacked(self, stored: np.ndarray) -> dict[str, np.ndarray]:
        pairs = zip(self.parts, _split(stored, self.parts), strict=True)
        return {part.name: values.astype(part.dtype) for part, values in pairs}

    def main_of(self, stored: np.ndarray) -> np.ndarray:
        return _split(stored, self.parts[:1])[0].astype(self.parts[0].dtype)

    def main_tensor(self, x: Tensor) -> Tensor:
        x, inner = _split(x, self.parts[:1])[0], self.inner
        return x / (inner.max_value / float(inner.span)) + float(inner.low) if inner.max_value else x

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

    def present(self, x: Tensor) -> None:
        return None

    def __call__(self, module: Callable[..., Any], x: Tensor) -> Any:
        parts = self.space.parts
        inputs = [
            values.round().long() if part.dtype.kind in "iu" else values > 0.5 if part.dtype == bool else values
            for part, values in zip(parts, _split(x, parts), strict=True)
        ]
        inputs[0] = self.preprocess(self.space.main_tensor(x))
        inputs = [(one.to(self.dtype) if one.is_floating_point() else one).contiguous().clone() for one in inputs]
        return module(*(inputs[n] for n in self.arguments), **{name: inputs[n] for name, n in self.keywords.items()})
