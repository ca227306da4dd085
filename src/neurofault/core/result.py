"""What all results have in common."""

from __future__ import annotations

import html
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from neurofault.core.errors import capitalised
from neurofault.core.escapes import visible

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

SCHEMA = 1
Json = dict[str, Any]


def strict(value: Any) -> Any:
    """Plain JSON values. NaN becomes null, and infinity the largest float, so that it still sorts."""
    if isinstance(value, Mapping):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else math.copysign(sys.float_info.max, value)
    return str(value) if isinstance(value, Path) else value


@dataclass(frozen=True)
class Summary:
    """A result for people: its sentences, the rows of its table, and the bars of a chart of one `quantity`."""

    sentences: Sequence[str]
    rows: Sequence[Json]
    quantity: str
    bars: Mapping[str, float]
    opening: str | None = None  # the line before the notes, where that is not the accuracy


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result:
    """What every command returns.

    metric: the task's own, such as "accuracy" or "recall@1". score: the model's on the data, from 0 to 1.
    accuracy: the share of the rows that are right. settings: all that is needed to repeat the work.
    seconds: its duration.
    """

    metric: str = "accuracy"
    score: float = math.nan
    accuracy: float = math.nan
    settings: Mapping[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    notes: tuple[str, ...] = ()

    tests_causes: ClassVar[bool] = False

    def _fields(self) -> Json:
        raise NotImplementedError

    def summary(self) -> Summary:
        raise NotImplementedError

    def _summary_in_python(self) -> Summary:
        """With calls in the place of commands."""
        return self.summary()

    def to_dict(self) -> Json:
        """What `--json` prints."""
        common = {
            "schema": SCHEMA,
            "kind": type(self).__name__.lower(),
            "metric": self.metric,
            "score": self.score,
            "accuracy": self.accuracy,
            "seconds": self.seconds,
            "notes": self.notes,
        }
        return strict(common | self._fields() | {"settings": self.settings})

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(list(self.summary().rows))

    def figure(self) -> Figure:
        """The result's main quantity as a bar chart."""
        from neurofault.core import charts

        summary = self.summary()
        return charts.bars(summary.quantity, summary.bars)

    def __repr__(self) -> str:
        summary = self._summary_in_python()
        lines = [*opening(self, summary), *self.notes, *summary.sentences]
        return "\n".join(map(visible, lines))

    def _repr_html_(self) -> str:
        lines = "".join(f"<p>{html.escape(line)}</p>" for line in repr(self).splitlines())
        table = self.to_frame().to_html(max_rows=20, index=False)
        # The classes keep a notebook from reading dollar signs in names as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{lines}{table}</div>'


def opening(result: Result, summary: Summary) -> list[str]:
    """The first line of a printed result, as a list that is empty if it has none."""
    if summary.opening is not None:
        return [summary.opening] if summary.opening else []
    if math.isnan(result.score):
        return []
    return [f"{capitalised(result.metric)} on the data: {result.score:.2%}."]
