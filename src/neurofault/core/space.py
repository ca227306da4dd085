"""The way from stored inputs to the numbers that a model takes, and back.

Methods work on *changes*: shares of each element's range, added to a seed. This module alone knows about dtypes.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from neurofault.core.errors import InputError
from neurofault.core.modality import Modality


@dataclass(frozen=True)
class Space:
    """The values that an input may have. Each array is a scalar, or has one entry per column of a table."""

    modality: Modality
    shape: tuple[int, ...]
    low: np.ndarray
    high: np.ndarray
    whole: np.ndarray  # stored values are whole numbers
    frozen: np.ndarray
    max_value: int | None  # for integer images, the stored value that stands for `high`
    gaps: bool = False  # values may be missing
    exact: bool = field(default=False, kw_only=True)  # inputs are float64, for a transformer that takes them unrounded

    @property
    def main(self) -> Space:
        """The space of the input that searches change and reports show, where a row has several."""
        return self

    def main_of(self, stored: np.ndarray) -> np.ndarray:
        return stored

    def main_tensor(self, x: Tensor) -> Tensor:
        return x

    def widened(self, other: Space) -> Space:
        """This space, with bounds that hold the inputs of both."""
        low = np.asarray(np.minimum(self.low, other.low))
        high = np.asarray(np.maximum(self.high, other.high))
        return replace(self, low=low, high=high, gaps=self.gaps or other.gaps)

    def noise(self, x: Tensor) -> Tensor:
        """Other inputs that the model can take, as many as `x` has."""
        low = as_tensor(self.low, x.device)
        span = as_tensor(self.span, x.device)
        uniform = torch.rand(x.shape, generator=torch.Generator().manual_seed(0))
        return low + span * uniform.to(x.device)

    @property
    def span(self) -> np.ndarray:
        return self.high - self.low

    @property
    def units(self) -> np.ndarray:
        """The range, in stored units."""
        return self.span if self.max_value is None else np.asarray(float(self.max_value))

    @property
    def stored_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return (np.asarray(0), np.asarray(self.max_value)) if self.max_value else (self.low, self.high)

    def shares(self, stored: np.ndarray) -> np.ndarray:
        """Stored inputs, from 0 to 1."""
        return stored / self.max_value if self.max_value else (stored - self.low) / self.span

    @property
    def usual_distance(self) -> float:
        return self.modality.usual_distance(self)

    def of_other_lengths(self, row: np.ndarray) -> np.ndarray | None:
        """Rows like this one that the model gets in other shapes, where the shape depends on the row."""
        return None

    def decode(self, stored: np.ndarray, device: torch.device) -> Tensor:
        exact = self.exact and device.type != "mps"  # which has no float64
        x = torch.from_numpy(stored.astype(np.float64 if exact else np.float32)).to(device)
        if self.max_value is not None:
            x /= self.max_value / float(self.span)
            if self.low:
                x += float(self.low)
        return x

    def encode(self, seeds: np.ndarray, change: Tensor) -> np.ndarray:
        """Seeds plus changes, in the seeds' dtype. Rounding never makes a change of a real number larger."""
        step = change.detach().cpu().numpy().astype(np.float64) * self.units
        exact = seeds + np.where(self.whole, np.rint(step), step)
        low, high = self.stored_bounds
        exact = exact.clip(np.minimum(low, seeds), np.maximum(high, seeds))
        if seeds.dtype.kind in "iu":  # the bounds may reach beyond the type
            exact = exact.clip(np.iinfo(seeds.dtype).min, np.iinfo(seeds.dtype).max)
        stored = np.where(step == 0, seeds, exact.astype(seeds.dtype))
        if stored.dtype.kind == "f":
            outward = np.abs(stored.astype(np.float64) - seeds) > np.abs(exact - seeds)
            stored = np.where(outward, np.nextafter(stored, seeds), stored)
        return stored

    def change(self, seeds: np.ndarray, stored: np.ndarray) -> np.ndarray:
        """The change that leads from the seeds to the stored inputs."""
        difference = np.nan_to_num(stored.astype(np.float64) - seeds)
        return difference / np.where(self.units > 0, self.units, 1)

    def _holds_whole_type(self, dtype: np.dtype) -> bool:
        """Whether no value of that type can lie outside the bounds."""
        if self.max_value is None or dtype.kind not in "ub":
            return False
        return np.iinfo(f"u{dtype.itemsize}").max <= self.max_value

    def validate(self, stored: np.ndarray, rows: np.ndarray) -> None:
        """Refuses inputs that lie outside the bounds. `rows` are their places in the data."""
        if self._holds_whole_type(stored.dtype):
            return
        low = 0 if self.max_value else self.low
        high = self.max_value or self.high
        slack = 1e-6 * self.units  # bounds typed in decimal, or data rounded to float32
        inside = (stored >= low - slack) & (stored <= high + slack)
        if self.gaps:
            inside |= np.isnan(stored)
        inside = inside.reshape(len(stored), -1).all(1)
        if inside.all():
            return
        first = int(np.argmin(inside))
        if not np.isfinite(stored[first]).all():
            raise InputError(f"Row {rows[first]} of the data holds NaN or infinity. Remove the row or fill the value.")
        raise InputError(
            f"Row {rows[first]} of the data is outside the bounds {np.min(low):g} to {np.max(high):g}: values run from "
            f"{np.nanmin(stored):g} to {np.nanmax(stored):g}. Give the true range with --bounds LO HI, or give "
            "unscaled data with --mean and --std."
        )


def as_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.tensor(array, dtype=torch.float32 if array.dtype.kind == "f" else None, device=device)
