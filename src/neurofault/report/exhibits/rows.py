"""The rows that the report can list, and the choice of those that it pictures."""

from collections.abc import Iterable

import numpy as np

from neurofault.core import Arrays, Need, Subject, turns
from neurofault.core.strings import compact
from neurofault.core.thumbnails import Thumbnails
from neurofault.report import media
from neurofault.report.exhibits import regions
from neurofault.report.exhibits.inputs import Exhibits, prefixed, shown

OF_FINDING = "finding"  # begins the name of the set of a finding's rows
SEEDS = "seeds"  # the set of the rows that a search started from
LISTED = 100_000  # the most rows
TEXT_LENGTH = 120  # the characters that are kept of a text, and of the end of a file's name
RIGHT_DELAY = 20  # right answers take their turns this many times more slowly than mistakes
FIRST_ROWS = 60  # So many of the most telling rows come before those that the findings name.
MOST_PICTURED = 5000
PICTURED_AT_ONCE = 128
SET_PACE = 4  # the rows that a set puts forward in each turn


def listed_rows(subject: Subject, thumbnails: Thumbnails, places: Arrays, doubt: np.ndarray | None) -> Exhibits:
    """The table of rows, with thumbnails for the first. `places` has sets of rows by name, as places in the data."""
    sets = {name: np.searchsorted(subject.index, members) for name, members in places.items()}
    named = [members for name, members in sets.items() if name.startswith(OF_FINDING)]
    rows = _by_interest(subject, [members for name, members in sets.items() if name != SEEDS])
    is_first = np.isin(rows, np.concatenate([rows[:FIRST_ROWS], *named]))
    rows = rows[np.argsort(~is_first, kind="stable")][:LISTED]
    pictured = _pictured(subject, thumbnails, rows, int(is_first.sum()))
    exhibits = prefixed("table", _columns(subject, rows, sets, doubt))
    if sets:
        exhibits["set_names"] = list(sets)
    if subject.data.groups:
        exhibits["group_names"] = list(subject.data.groups)
    return exhibits | pictured


def _pictured(subject: Subject, thumbnails: Thumbnails, rows: np.ndarray, needed: int) -> Exhibits:
    """The first rows, and at least so many as are `needed`. The more those are, the smaller are their pictures."""
    has_regions = subject.network.offers(Need.REGIONS)
    usual_count = regions.MOST if has_regions else thumbnails.most
    count = min(max(usual_count, needed), MOST_PICTURED)
    share = usual_count / count
    thumbnails = thumbnails.for_lists().enlarged(share)
    look = thumbnails.look
    parts = []
    for start in range(0, min(count, len(rows)), PICTURED_AT_ONCE):
        part = shown(subject, thumbnails, "pictured", rows[:count][start : start + PICTURED_AT_ONCE], share=share)
        if look.photographic and not thumbnails.small and not has_regions:
            pictures = np.asarray(part["pictured_picture"])
            part["pictured_picture"] = media.compressed(pictures, media.COLOURS[look.colours])
        parts.append(part)
    return {key: np.concatenate([np.asarray(part[key]) for part in parts]) for key in parts[0]}


def _class_lists(subject: Subject, answers: np.ndarray) -> list[str]:
    """For each row, the numbers of the classes that it has, with spaces between them."""
    member_rows, classes = subject.task.members(answers)
    by_row = np.split(classes, np.searchsorted(member_rows, np.arange(1, len(answers))))
    return [" ".join(map(str, own)) for own in by_row]


def _by_interest(subject: Subject, sets: Iterable[np.ndarray]) -> np.ndarray:
    """All rows. Each cell of the confusion matrix and each set takes turns, and right answers come last."""
    evaluation = subject.evaluation
    worst_first = np.argsort(-evaluation.margin, kind="stable")
    cell = evaluation.label * len(subject.names) + evaluation.predicted
    turn = np.zeros(len(subject))
    turn[worst_first] = turns(cell[worst_first])
    turn[evaluation.passed] = RIGHT_DELAY * (1 + turn[evaluation.passed])
    for rows in sets:
        turn[rows] = np.minimum(turn[rows], np.arange(len(rows)) / SET_PACE)
    return np.argsort(turn, kind="stable")


def _set_bits(rows: np.ndarray, sets: Iterable[np.ndarray]) -> np.ndarray:
    """For each row, a number with one bit for each set that the row is in."""
    bits = np.zeros_like(rows)
    for bit, members in enumerate(sets):
        bits += np.isin(rows, members) << bit
    return bits


def _columns(subject: Subject, rows: np.ndarray, sets: Arrays, doubt: np.ndarray | None) -> Exhibits:
    """The columns of the table, with an entry for each of the rows."""
    evaluation = subject.evaluation[rows]
    places = subject.index[rows]
    columns: Exhibits = {
        "row": places,
        "label": evaluation.label,
        "predicted": evaluation.predicted,
        "sets": _set_bits(rows, sets.values()),
    }
    for name, column in subject.task.listed(evaluation, subject.y[rows], subject.names).items():
        columns[name] = [text[:TEXT_LENGTH] for text in column] if isinstance(column, list) else column
    if subject.network.offers(Need.REGIONS) or subject.network.offers(Need.THRESHOLDS):
        columns["classes"] = _class_lists(subject, subject.y[rows])
    if subject.network.offers(Need.THRESHOLDS):
        columns["given"] = _class_lists(subject, evaluation.answer)
    files = subject.data.paths
    if files:
        columns["file"] = [str(files[place])[-TEXT_LENGTH:].encode(errors="replace") for place in places]
    if doubt is not None:
        columns["doubt"] = doubt[rows].clip(0, 1e4).astype(np.float16)
    if subject.data.groups:
        groups = [values[places].astype(object) for values in subject.data.groups.values()]
        columns["groups"] = compact(np.stack(groups, 1))
    return columns
