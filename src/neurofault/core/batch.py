"""Some rows of the data, as the user stored them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Batch:
    """Every array has one entry per row. The model never gets `columns`, which only describe rows, as "file" does."""

    rows: np.ndarray
    inputs: Mapping[str, np.ndarray]  # by name
    y: np.ndarray
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def stored(self) -> np.ndarray:
        """The first input, which is the one that searches change."""
        return next(iter(self.inputs.values()))
