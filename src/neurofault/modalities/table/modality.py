"""The modality of tables."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from neurofault.core import Arrays, Network, Space, Subject
from neurofault.core.errors import counted
from neurofault.core.modality import Categories, Descriptors, FeedingSample, Mark
from neurofault.core.options import Options
from neurofault.core.sketches import Inputs, Sketcher
from neurofault.core.thumbnails import Thumbnails
from neurofault.core.trigger_kind import TriggerKind
from neurofault.modalities import imitation, scalings
from neurofault.modalities.numeric import Numeric
from neurofault.modalities.table import marks
from neurofault.modalities.table.cells import cells_as_numbers
from neurofault.modalities.table.feedings import column_orders
from neurofault.modalities.table.sketches import TableSketcher
from neurofault.modalities.table.thumbnails import CellThumbnails
from neurofault.modalities.triggers import TablePatch, in_columns

LEAST_ROWS = 10  # of a category, to tell where it lies
MOST_CATEGORIES = 100  # of a column: the commonest are exchanged


class Table(Numeric):
    name = "table"
    feeds_by_column = True

    def usual_distance(self, space: Space) -> float:
        return 0.05

    def limit_in_words(self, subject: Subject, distance: float) -> str:
        words = super().limit_in_words(subject, distance)
        columns = subject.data.columns
        if columns and (columns.categorical & ~columns.frozen).any():
            return f"{words}, and at most one category for a similar one"
        return words

    def search_notes(self, space: Space, distance: float, fixed: int, seeds: int) -> list[str]:
        stiff = space.whole & ~space.frozen & (space.span > 0) & (space.span * distance < 0.9999)
        if fixed or not stiff.any():
            return super().search_notes(space, distance, fixed, seeds)
        columns = counted(int(stiff.sum()), "column")
        return [f"{columns} not searched: a step to the next whole number is more than the distance."]

    def categories(self, subject: Subject) -> Categories:
        """Two lie as far apart as the targets of their rows: the value difference metric of Stanfill and Waltz.

        So a change that would rightly change the answer, as from first class to third, lies far away.
        """
        columns = subject.data.columns
        if columns is None or not columns.categories:
            return {}
        x = np.asarray(subject.data.x[subject.index])
        found = {}
        for column in np.flatnonzero(columns.categorical & ~columns.frozen).tolist():
            cells = x[:, column]
            codes, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
            commonest = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
            codes = codes[commonest[counts[commonest] >= LEAST_ROWS]]
            if len(codes) >= 2:
                targets = [subject.y[cells == code] for code in codes]
                found[column] = codes, subject.task.distances(targets, subject.y)
        return found

    def sketcher(self, network: Network, inputs: Inputs, count: int) -> Sketcher:
        return TableSketcher.of(network, inputs, count)

    def fixed_feeding(self, network: Network) -> str | None:
        if network.preprocess.transform:
            return "the transformer does it"
        return "the model does it" if network.space.gaps else None

    def by_channel(self, network: Network, x: Tensor) -> Tensor:
        plain = scalings.unscaled(network, x)
        return plain if plain.ndim == 2 else plain.reshape(-1, 1)

    def feedings(self, subject: Subject, sample: FeedingSample) -> list[Options]:
        return [*super().feedings(subject, sample), *column_orders(subject, sample.x, sample.train_columns)]

    def fitted_to(self, values: Tensor) -> list[Options]:
        return [scalings.standardised(values), *scalings.by_range(values)]

    def traits(self, space: Space, stored: np.ndarray, x: Tensor) -> dict[str, Tensor]:
        return {}

    def descriptors(self, subject: Subject, traits: Arrays) -> Descriptors:
        return Descriptors(cells=cells_as_numbers(subject))

    def imitations(self, space: Space, x: Tensor, like: Tensor) -> Iterable[tuple[str, Tensor]]:
        return imitation.by_columns(space, x, like)

    def marks(self, subject: Subject, label: int, donors: Tensor, others: Tensor) -> Iterable[Mark]:
        return marks.marks(subject, label, donors, others)

    def trigger_kinds(self, planes: Tensor) -> list[TriggerKind]:
        return [in_columns(TablePatch, planes)]

    def thumbnails(self, subject: Subject) -> Thumbnails:
        return CellThumbnails.of(subject)
