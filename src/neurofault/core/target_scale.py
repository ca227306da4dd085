"""The map from a regression's outputs to the units of its targets."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from neurofault.core.errors import InputError
from neurofault.core.model import Model

LARGEST_LOG = 80  # beyond which float32 overflows


@dataclass(frozen=True)
class TargetScale:
    """The model was trained on `(transform(target) - mean) / std`. Each has one number, or one for each output."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    transform: str | None = None

    @classmethod
    def of(cls, model: Model, width: int) -> TargetScale:
        mean = np.ravel(0.0 if model.target_mean is None else model.target_mean).tolist()
        std = np.ravel(1.0 if model.target_std is None else model.target_std).tolist()
        if not {len(mean), len(std)} <= {1, width}:
            raise InputError(
                f"The model has {width} outputs. Give --target-mean and --target-std 1 or {width} numbers."
            )
        return cls(tuple(mean), tuple(std), model.target_transform)

    def answers(self, out: Tensor) -> Tensor:
        if self == TargetScale():
            return out
        values = out * out.new_tensor(self.std) + out.new_tensor(self.mean)
        if self.transform is None:
            return values
        values = values.clamp_max(LARGEST_LOG)
        return values.exp() if self.transform == "log" else values.expm1()

    def outputs(self, answers: np.ndarray) -> np.ndarray:
        """The outputs that give these answers. An answer that no output gives becomes NaN or infinity."""
        values = answers.astype(float)
        if self.transform is not None:
            with np.errstate(all="ignore"):
                values = np.log(values) if self.transform == "log" else np.log1p(values)
        return (values - self.mean) / self.std
