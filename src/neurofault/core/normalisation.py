"""Images that the user's own pipeline has normalised already."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurofault.core.space import Space


@dataclass(frozen=True)
class Normalisation:
    """The stored values are `(pixels - mean) / std`, for pixels from 0 to 1. Each has one number for each channel.

    An empty one says that the values are to be taken as they are.
    """

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.mean)

    def __str__(self) -> str:
        return f"Normalize(mean={_rounded(self.mean)}, std={_rounded(self.std)})"

    def then(self, other: Normalisation) -> Normalisation:
        """The one normalisation that does this and then the other."""
        mean = np.add(self.mean, np.multiply(self.std, other.mean))
        return Normalisation(tuple(mean.tolist()), tuple(np.multiply(self.std, other.std).tolist()))

    def is_close(self, other: Normalisation) -> bool:
        return np.allclose(self.mean, other.mean, atol=2e-3) and np.allclose(self.std, other.std, rtol=2e-3)


def _rounded(values: tuple[float, ...]) -> list[float]:
    return [float(f"{value:.4g}") for value in np.round(values, 6) + 0.0]


@dataclass(frozen=True, kw_only=True)
class NormalisedSpace(Space):
    """Methods get pixels from 0 to 1, and distances are shares of that range. What is stored stays normalised."""

    normalisation: Normalisation
    along: tuple[int, ...]  # the shape in which a number for each channel broadcasts over one input

    @property
    def mean(self) -> np.ndarray:
        return np.reshape(self.normalisation.mean, self.along)

    @property
    def std(self) -> np.ndarray:
        return np.reshape(self.normalisation.std, self.along)

    @property
    def units(self) -> np.ndarray:
        return 1 / self.std

    @property
    def stored_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return -self.mean / self.std, (1 - self.mean) / self.std

    def shares(self, stored: np.ndarray) -> np.ndarray:
        return stored * self.std + self.mean

    def decode(self, stored: np.ndarray, device: torch.device) -> Tensor:
        x = super().decode(stored, device)
        return x * x.new_tensor(self.std) + x.new_tensor(self.mean)

    def normalised(self, x: Tensor) -> Tensor:
        return (x - x.new_tensor(self.mean)) / x.new_tensor(self.std)

    def widened(self, other: Space) -> Space:
        return self

    def validate(self, stored: np.ndarray, rows: np.ndarray) -> None:
        """Resampling can overshoot black and white, so any number will do."""
        if not np.isfinite(stored).all():
            super().validate(np.where(np.isfinite(stored), 0, np.nan), rows)
