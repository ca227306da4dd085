"""Inputs that the report draws as small pictures."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from PIL import Image

from neurofault.core import Arrays, Space, Subject
from neurofault.core.thumbnails import Thumbnails

SIDE = 128  # the most pixels along a picture's side


def as_bytes(shares: np.ndarray) -> np.ndarray:
    return np.rint(shares.clip(0, 1) * 255).astype(np.uint8)


@dataclass(frozen=True)
class Pictures(Thumbnails):
    space: Space
    shape: tuple[int, ...]  # of one input, as it is drawn

    @abstractmethod
    def draw(self, shares: np.ndarray, resample: Image.Resampling) -> np.ndarray:
        """The bytes of one picture, from values between 0 and 1."""

    def shares(self, stored: np.ndarray) -> np.ndarray:
        """The inputs, from 0 to 1."""
        return self.space.shares(stored).reshape(-1, *self.shape)

    def of_rows(self, stored: np.ndarray, usual: Subject) -> Arrays:
        return {"picture": np.stack([self.draw(row, Image.Resampling.LANCZOS) for row in self.shares(stored)])}

    def of_failures(self, subject: Subject, rows: np.ndarray, stored: np.ndarray) -> Arrays:
        whole = subject.network.space
        seeds = whole.main_of(subject.batch(rows).stored)
        failures = whole.main_of(stored)
        changes = self.space.change(seeds, failures).reshape(-1, *self.shape)
        return self.of_rows(failures, subject) | {"change": np.stack([self.draw_change(one) for one in changes])}

    def of_trigger(self, change: np.ndarray) -> Arrays:
        return {"change": self.draw_change(change.reshape(self.shape))}

    def draw_change(self, change: np.ndarray) -> np.ndarray:
        """It is magnified to fill the range, and mid-grey is no change."""
        magnified = 0.5 + change / (2 * abs(change).max() or 1)
        return self.draw(magnified, Image.Resampling.NEAREST)  # averaging would cancel what differs pixel by pixel
