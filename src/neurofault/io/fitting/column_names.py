"""Matches the columns that a transformer takes with the data's, by name or by place."""

from collections.abc import Collection, Sequence
from typing import Any

from neurofault.core import Columns
from neurofault.core.columns import plain
from neurofault.core.errors import InputError, listing
from neurofault.io.fitting.calling import place_names


def match_columns(transformer: Any, columns: Columns, chosen: Sequence[str] | None) -> dict[str, str | None]:
    """For each name under which the transformer takes a column, the data's, or None if it has no such column.

    `chosen` is what the user gave as --columns.
    """
    names = columns.names.tolist()
    if len(set(names)) < len(names):
        raise InputError(f"Two of the data's columns have one name: {listing(names, 30)}. Rename one.")
    header = list(columns.header or names)
    wanted = [str(name) for name in getattr(transformer, "feature_names_in_", ())]
    if wanted and header != place_names(len(wanted)):
        return {name: matching_name(name, names, wanted) for name in wanted}

    in_order = list(chosen or header)
    count = getattr(transformer, "n_features_in_", len(in_order))
    if count != len(in_order) or not set(in_order) <= set(header):
        raise InputError(
            f"The transformer takes {count} columns by position, and the data has {listing(header, 30)}. "
            "Name them in its order with --columns."
        )
    pairs = zip(wanted or in_order, in_order, strict=True)
    return {wanted_name: name if name in names else None for wanted_name, name in pairs}


def matching_name(name: str, available: Sequence[str], wanted: Collection[str]) -> str | None:
    """The column of this name, or else the only one that differs from it in letter case or spaces and is not wanted."""
    if name in available:
        return name
    alike = [other for other in available if other not in wanted and plain(other) == plain(name)]
    rivals = [other for other in wanted if other not in available and plain(other) == plain(name)]
    if len(alike) == 1 and len(rivals) == 1:
        return alike[0]
    return None


def are_unnamed(columns: Columns) -> bool:
    """Whether they go by numbers, as those of an array do."""
    return all(name.isdecimal() for name in columns.names.tolist())
