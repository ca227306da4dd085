"""The way from stored inputs to the numbers that a model takes, and back.

Methods work on *changes*: shares of each element's range, added to a seed. This module alone knows about dtypes.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurofault.base.errors import InputError


@dataclass(frozen=True)
class Space:
    """Arrays are scalars, or have one entry per column of a table."""

    kind: str  # image, audio, table, text or array
    shape: tuple[int, ...]
    low: np.ndarray
    high: np.ndarray
    whole: np.ndarray  # stored values are whole numbers
    frozen: np.ndarray
    max_value: int | None  # for integer images, the stored value that stands for `high`
    gaps: bool = False  # values may be missing

    @property
    def main(self) -> "Space":
        """Of the input that searches change and reports show, where a row has several."""
        return self

    def main_of(self, stored: np.ndarray) -> np.ndarray:
        return stored

    def main_tensor(self, x: Tensor) -> Tensor:
        return x

    def noise(self, x: Tensor) -> Tensor:
        """Other inputs that the model can take, as many as `x` has."""
        low, span = as_tensor(self.low, x.device), as_tensor(self.span, x.device)
        return low + span * torch.rand(x.shape, generator=torch.Generator().manual_seed(0)).to(x.device)

    @property
    def span(self) -> np.ndarray:
        return self.high - self.low

    @property
    def units(self) -> np.ndarray:
        """The range, in stored units."""
        return self.span if self.max_value is None else np.asarray(float(self.max_value))

    @property
    def channel_axis(self) -> int | None:
        """Of one image."""
        return None if len(self.shape) != 3 else 2 if self.shape[2] in (1, 3) else 0

    @property
    def colour(self) -> bool:
        return self.kind == "image" and self.channel_axis is not None and self.shape[self.channel_axis] == 3

    @property
    def usual_distance(self) -> float:
        return 2 / 255 if self.colour else {"audio": 0.0005, "table": 0.05}.get(self.kind, 0.1)

    def decode(self, stored: np.ndarray, device: torch.device) -> Tensor:
        x = torch.from_numpy(stored.astype(np.float32)).to(device)
        if self.max_value is not None:
            x /= self.max_value / float(self.span)
            if self.low:
                x += float(self.low)
        return x

    def encode(self, seeds: np.ndarray, change: Tensor) -> np.ndarray:
        """Seeds plus changes, in the seeds' dtype. Rounding never makes a change of a real number larger."""
        step = change.detach().cpu().numpy().astype(np.float64) * self.units
        exact = seeds + np.where(self.whole, np.rint(step), step)
        exact = exact.clip(0, self.max_value) if self.max_value else exact.clip(self.low, self.high)
        if seeds.dtype.kind in "iu":  # the bounds may reach beyond the type
            exact = exact.clip(np.iinfo(seeds.dtype).min, np.iinfo(seeds.dtype).max)
        stored = np.where(step == 0, seeds, exact.astype(seeds.dtype))
        if stored.dtype.kind == "f":
            outward = np.abs(stored.astype(np.float64) - seeds) > np.abs(exact - seeds)
            stored = np.where(outward, np.nextafter(stored, seeds), stored)
        return stored

    def change(self, seeds: np.ndarray, stored: np.ndarray) -> np.ndarray:
        return np.nan_to_num(stored.astype(np.float64) - seeds) / np.where(self.units > 0, self.units, 1)

    def validate(self, stored: np.ndarray, rows: np.ndarray) -> None:
        if (
            self.max_value is not None
            and stored.dtype.kind in "ub"
            and np.iinfo(f"u{stored.itemsize}").max <= self.max_value
        ):
            return
        low, high = (0, self.max_value) if self.max_value else (self.low, self.high)
        slack = 1e-6 * self.units  # bounds typed in decimal, or data rounded to float32
        inside = (stored >= low - slack) & (stored <= high + slack) | (self.gaps and np.isnan(stored))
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
