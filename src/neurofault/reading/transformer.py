"""A fitted scikit-learn transformer as a model's first step, from a table's own columns to the network's inputs."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurofault.base.errors import InputError, brief, counted, listing
from neurofault.core import Columns, Data, Guess, Model, revised
from neurofault.core.columns import MISSING, recoded

STEP = 1e-3  # of a column's range, for the transformer's slopes


@dataclass(frozen=True)
class Transform:
    """`taken` has the place of each column that the transformer takes, and `values` its categories as it knows them."""

    transformer: Any
    columns: Columns
    taken: dict[str, int]
    values: dict[str, np.ndarray]

    def _run(self, x: np.ndarray) -> np.ndarray:
        import pandas as pd

        cells = {name: x[:, place] for name, place in self.taken.items()}
        for name, values in self.values.items():  # the last of them stands for a missing one
            cells[name] = values[np.nan_to_num(cells[name], nan=-1).round().astype(int)]
        frame = pd.DataFrame(cells)
        try:
            with warnings.catch_warnings(action="ignore"):
                out = self.transformer.transform(frame)
            return np.asarray(out.toarray() if hasattr(out, "toarray") else out, np.float64).reshape(len(x), -1)
        except Exception as error:  # the user's own code, which can raise anything
            raise InputError(
                f"The transformer failed on the data: {brief(error)}. Give the columns and categories that it was "
                "fitted on."
            ) from error

    def __call__(self, x: Tensor) -> Tensor:
        """It has no gradients of its own, so its slopes along the columns of numbers are measured."""
        rows = x.detach().cpu().numpy().astype(np.float64)
        steps = STEP * (self.columns.high - self.columns.low) * ~self.columns.frozen * x.requires_grad
        moving = np.flatnonzero(steps)
        trials = np.tile(rows, (1 + len(moving), 1, 1))
        trials[1 + np.arange(len(moving)), :, moving] += steps[moving, None]
        out = self._run(trials.reshape(-1, rows.shape[1])).reshape(len(trials), len(rows), -1)
        found = x.new_tensor(out[0])
        if not len(moving):
            return found + 0 * x.nan_to_num().sum() if x.requires_grad else found
        slopes = x.new_tensor(np.nan_to_num((out[1:] - out[0]) / steps[moving, None, None]))
        return found + torch.einsum("rc,cro->ro", (x - x.detach())[:, moving].nan_to_num(), slopes)


def _encoded(step: Any, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray | None]]:
    """The columns that a step encodes, with their categories; and with None, those that it drops."""
    if isinstance(step, str):
        yield from ((name, None) for name in names if step == "drop")
    elif len(getattr(step, "categories_", ())) == len(names):
        yield from zip(names, step.categories_, strict=True)
    elif hasattr(step, "transformers_"):
        found: list[tuple[str, np.ndarray | None]] = []
        used = set()
        for _, inner, chosen in step.transformers_:
            listed = np.atleast_1d(np.array(names)[chosen] if isinstance(chosen, slice) else chosen)
            own = (listed if listed.dtype.kind in "UO" or not len(listed) else np.array(names)[listed]).tolist()
            found += _encoded(inner, own)
            used |= set() if isinstance(inner, str) and inner == "drop" else set(own)
        yield from ((name, own) for name, own in found if own is not None or name not in used)
    else:
        for _, inner in getattr(step, "steps", ()):
            yield from _encoded(inner, names)
            # Beyond any other step than an imputer, the values are no longer the user's.
            if not hasattr(inner, "statistics_"):
                break


def _spelled(value: Any, numbers: bool) -> str:
    """A category, as the table's reader gives its cell."""
    if numbers:
        with suppress(ValueError, TypeError):
            return repr(float(value)).removesuffix(".0")
    return str(value).strip()


def _names(model: Model, columns: Columns) -> dict[str, str]:
    """For each name under which the transformer takes a column, the data's."""
    own, wanted = columns.names.tolist(), [*map(str, getattr(model.transformer, "feature_names_in_", ()))]
    if not wanted or own == list(map(str, range(len(wanted)))):
        given = list(model.columns or own)
        count = getattr(model.transformer, "n_features_in_", len(given))
        if count != len(given) or not set(given) <= set(own):
            raise InputError(
                f"The transformer takes {count} columns by place, and the data has {listing(own, 30)}. "
                "Name them in its order with --columns."
            )
        return dict(zip(wanted or given, given, strict=True))
    return {name: name.strip() for name in wanted}


def read(model: Model, data: Data) -> tuple[Transform, Data]:
    """The data comes back with the transformer's categories, and with all columns frozen that a ball cannot change."""
    transformer, columns, guesses = model.transformer, data.origin.columns, []
    if columns is None:
        raise InputError(f"A transformer takes a table, and the inputs have shape {data.x.shape[1:]}. Leave it out.")
    if not hasattr(transformer, "transform") and len(getattr(transformer, "steps", ())) > 1:
        sentence = f"The pipeline's last step, {transformer.steps[-1][0]}, is left out: the model takes its place."
        transformer, guesses = transformer[:-1], [Guess("layout", sentence, "--transformer", doubtful=True)]
    if not hasattr(transformer, "transform"):
        raise InputError(f"A {type(transformer).__name__} is no transformer. Give one that scikit-learn has fitted.")
    names, places = _names(model, columns), {name: place for place, name in enumerate(columns.names.tolist())}
    encoded = dict(_encoded(transformer, list(names)))
    dropped = {name for name, own in encoded.items() if own is None}
    if lacking := [name for name, ours in names.items() if ours not in places and name not in dropped]:
        raise InputError(f"The transformer takes the columns {listing(lacking, 30)}, which the data lacks. Add them.")
    names = {name: ours for name, ours in names.items() if name not in dropped or ours in places}
    known = {
        names[name]: {_spelled(one, names[name] not in columns.categories): one for one in own if one == one}
        for name, own in encoded.items()
        if own is not None
    }
    fresh = {name: list(own) for name, own in known.items() if name not in columns.categories}
    x, columns = recoded(np.asarray(data.x), columns, fresh)
    values = {}
    for name, ours in names.items():
        if ours in columns.categories:
            own, cells = known.get(ours, {}), columns.categories[ours]
            given = [own.get(cell, np.nan if cell in MISSING else _typed(cell, own)) for cell in cells]
            values[name] = np.array([*given, np.nan], float if _numbers(own) else object)
            if ours in known and (unknown := [cell for cell in cells if cell not in own and cell not in MISSING]):
                sentence = f"The transformer was not fitted on these categories of {ours}: {listing(unknown)}."
                guesses.append(Guess("layout", sentence, "--transformer", doubtful=True))
    unused = [name for name in places if name not in {ours for theirs, ours in names.items() if theirs not in dropped}]
    if unused:
        sentence = f"{counted(len(unused), 'column')} not used by the transformer: {listing(unused, 30)}."
        guesses.append(Guess("layout", sentence, "--transformer"))
    columns = replace(columns, frozen=columns.frozen | np.isin(columns.names, unused))
    data = revised(data, columns=columns, guesses=(*data.origin.guesses, *guesses))
    data.x, still = x, replace(columns, frozen=columns.frozen | columns.categorical)
    return Transform(transformer, still, {name: places[ours] for name, ours in names.items()}, values), data


def _numbers(known: dict[str, Any]) -> bool:
    return bool(known) and not any(isinstance(one, str) or one is None for one in known.values())


def _typed(cell: str, known: dict[str, Any]) -> Any:
    """A category that the transformer does not know, in the type of those that it does."""
    with suppress(ValueError):
        return float(cell) if _numbers(known) else cell
    return np.nan
