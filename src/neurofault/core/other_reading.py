"""Some rows as the user's own code may read them, where that differs from how we do."""

from dataclasses import dataclass

import numpy as np

MOST_ROWS = 1000


@dataclass(frozen=True)
class OtherReading:
    """`sentence` has the fields {ours} and {theirs}, for the two scores."""

    places: np.ndarray  # of the rows in the data, in ascending order
    x: np.ndarray  # their inputs, stored as the data's are
    sentence: str
