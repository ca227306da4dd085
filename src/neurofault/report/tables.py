"""A run's result and exhibits, as the rows that the page's templates lay out."""

import difflib
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neurofault.core import Arrays, Task
from neurofault.core.limits import INFINITE
from neurofault.core.result import Json
from neurofault.core.thumbnails import Look
from neurofault.modalities.choice import LOOKS
from neurofault.report import media
from neurofault.tasks.choice import task_named

LISTED = 200  # the most rows of a table, and the most layers of the map
SHADES = 8
FEW_UNITS = 5  # a class with fewer objects is listed after the others, since its score is mostly chance
LISTED_VALUES = 8  # the most values that are shown of a setting that is a list
NAME_LENGTH = 100  # the characters that are shown of a column's name
PART_KEYS = {"ranking": "localize", "suite": "generate"}  # where a larger result holds one of that kind

# One input's entries in the arrays of its group. Which keys it has depends on the modality.
ShownInput = dict[str, Any]


@dataclass(frozen=True)
class ClassTableRow:
    name: str
    label: int
    inputs: int
    accuracy: float
    seeds: int
    broken: int


@dataclass(frozen=True)
class RegionClass:
    name: str
    label: int
    units: int
    found: float
    score: float
    curve: str  # the points of its precision against its recall, in a box of 100 by 40


@dataclass(frozen=True)
class ConfusionRow:
    name: str
    label: int
    cells: list[tuple[int, int]]  # a count and its shade


@dataclass(frozen=True)
class ConfusionMatrix:
    names: list[str]
    labels: list[int]
    rows: list[ConfusionRow]
    partial: bool  # it shows only some classes, and a last column counts the answers of any other
    upright: bool  # the names are too long to stand level over the columns


@dataclass
class MappedLayer:
    """A layer in the map of the network."""

    name: str
    size: int
    cells: list[int]  # their shades
    ranked: int = 0  # how many of its neurons are in the ranking
    marks: dict[int, str] = field(default_factory=dict)  # by cell, the best ranked neuron in it


@dataclass(frozen=True)
class ExampleStrip:
    finding: int  # its place among the findings
    caption: str
    inputs: list[ShownInput]


def part(result: Json, kind: str) -> Json | None:
    """The run's ranking or suite."""
    if result["kind"] == kind:
        return result
    return result.get(PART_KEYS[kind])


def task_of(exhibits: Arrays) -> type[Task]:
    return task_named(str(exhibits["task"]))


def look_of(exhibits: Arrays) -> Look:
    return LOOKS[str(exhibits["form"])]


def number(value: Any, digits: int = 4) -> str:
    if value is None or isinstance(value, str):
        return value or "n/a"
    if abs(float(value)) > INFINITE:
        return "∞" if value > 0 else "-∞"
    if 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


def neuron_name(neuron: Json) -> str:
    head = neuron.get("head")
    if head is None:
        return f"{neuron['layer']}[{neuron['index']}]"
    return f"head {head} of {neuron['layer']}"


def classes(exhibits: Arrays) -> list[ClassTableRow]:
    """The classes in the data, the least accurate first."""
    sizes = exhibits["class_inputs"]
    right = exhibits["class_right"]
    seeds = exhibits.get("class_seeds", np.zeros_like(sizes))
    broken = exhibits.get("class_broken", np.zeros_like(sizes))
    rows = [
        ClassTableRow(
            name=str(exhibits["names"][label]),
            label=label,
            inputs=sizes[label],
            accuracy=right[label] / sizes[label],
            seeds=seeds[label],
            broken=broken[label],
        )
        for label in np.flatnonzero(sizes).tolist()
    ]
    return sorted(rows, key=lambda row: (row.accuracy, -row.broken))


def region_classes(exhibits: Arrays) -> list[RegionClass]:
    """The classes of a detector or a segmenter that the data has, the worst first."""
    if "class_units" not in exhibits:
        return []
    units = exhibits["class_units"]
    names = exhibits["names"][-len(units) :]
    rows = []
    for label in np.flatnonzero(units).tolist():
        precisions = exhibits["class_curves"][label] if "class_curves" in exhibits else ()
        curve = " ".join(f"{place},{40 * (1 - float(value)):.0f}" for place, value in enumerate(precisions))
        found = exhibits["class_found"][label] / units[label]
        rows.append(RegionClass(str(names[label]), label, units[label], found, exhibits["class_scores"][label], curve))
    return sorted(rows, key=lambda row: (row.units < FEW_UNITS, row.score))


def _shades(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """A shade for each value, from 1 to SHADES, and 0 for NaN."""
    scaled = (values.clip(low, high) - low) / (high - low) if high > low else np.sign(abs(values))
    shades = 1 + np.rint(scaled * (SHADES - 1))
    return np.nan_to_num(shades).astype(int)


def matrix(exhibits: Arrays) -> ConfusionMatrix | None:
    labels = exhibits["matrix_classes"]
    names = exhibits["names"][labels].tolist()
    if not names or not task_of(exhibits).confuses_classes:
        return None
    partial = len(names) < len(exhibits["names"])
    counts = exhibits["matrix"] if partial else exhibits["matrix"][:, :-1]
    unshaded = (np.eye(*counts.shape) == 1) | (counts == 0)
    mistakes = np.where(unshaded, np.nan, counts)
    shades = _shades(mistakes, 0, max(np.nan_to_num(mistakes).max(), 2))
    rows = []
    for name, label, row_counts, row_shades in zip(names, labels.tolist(), counts, shades, strict=True):
        if row_counts.any():
            rows.append(ConfusionRow(name, label, list(zip(row_counts, row_shades, strict=True))))
    return ConfusionMatrix(names, labels.tolist(), rows, partial, upright=max(map(len, names)) > 3)


def _map_shades(scores: np.ndarray, method: str) -> np.ndarray:
    finite = scores[np.isfinite(scores)]
    low = finite.min() if len(finite) else 0
    high = finite.max() if len(finite) else 0
    if method == "refit":  # its score is a share of the loss, so a sound model can stay pale
        return _shades(scores, 0, max(high, 0.5))
    return _shades(scores, low, high)


def layers(ranking: Json, exhibits: Arrays) -> list[MappedLayer]:
    """The map of the network, with the ranked neurons marked in it."""
    shades = _map_shades(exhibits["layer_cells"], ranking["settings"]["method"])
    by_name = {}
    for name, size, cells in zip(exhibits["layer_names"].tolist(), exhibits["layer_sizes"], shades, strict=True):
        by_name[name] = MappedLayer(name, size, cells[:size].tolist())
    for rank, neuron in enumerate(ranking["neurons"], 1):
        layer = by_name[neuron["layer"]]
        cell = neuron["index"] * len(layer.cells) // layer.size
        layer.marks.setdefault(cell, f"{neuron_name(neuron)}, rank {rank}")
        layer.ranked += 1
    return list(by_name.values())


def _pieces(before: str, after: str) -> list[tuple[str, str]]:
    """Runs of words as they were and as they are. The two are equal where nothing changed."""
    old = re.findall(r"\S+|\s+", before)
    new = re.findall(r"\S+|\s+", after)
    runs = difflib.SequenceMatcher(str.isspace, old, new, autojunk=False).get_opcodes()
    return [
        ("".join(old[old_start:old_stop]), "".join(new[new_start:new_stop]))
        for _, old_start, old_stop, new_start, new_stop in runs
    ]


def arrays_of(exhibits: Arrays, group: str) -> Arrays:
    """The arrays whose names start with the group's, under the rest of their names."""
    prefix = f"{group}_"
    return {key.removeprefix(prefix): array for key, array in exhibits.items() if key.startswith(prefix)}


def inputs(exhibits: Arrays, group: str) -> list[ShownInput]:
    """The shown inputs of a group: its arrays, row by row."""
    arrays = arrays_of(exhibits, group)
    items = []
    for place in range(len(arrays.get("answer", ()))):
        item = {key: array[place] for key, array in arrays.items() if array.ndim}
        items.append(_ready_to_embed(item, exhibits))
    return items


def _ready_to_embed(stored: ShownInput, exhibits: Arrays) -> ShownInput:
    """The input with its pictures and sounds as data URIs, its changed words marked, and its columns named."""
    item = dict(stored)
    if "picture" in item:
        item["picture"] = media.picture(item["picture"], media.COLOURS[look_of(exhibits).colours])
    if "change" in item:
        item["change"] = media.picture(item["change"], media.COLOURS[look_of(exhibits).change_colours])
    if "sound" in item:
        item["sound"] = media.sound(item["sound"], int(exhibits["sample_rate"]))
    if "before" in item and "text" in item:
        item["pieces"] = _pieces(str(item["before"]), str(item["text"]))
    if "columns" in item:
        names = exhibits["column_names"][item["columns"]].tolist()
        item["columns"] = [name[:NAME_LENGTH] for name in names]
    return item


def strips(exhibits: Arrays) -> list[ExampleStrip]:
    """The findings' examples."""
    pairs = zip(exhibits.get("strip_findings", ()), exhibits.get("strip_captions", ()), strict=True)
    return [
        ExampleStrip(finding, caption, inputs(exhibits, f"strip{place}"))
        for place, (finding, caption) in enumerate(pairs)
    ]


def triggers(result: Json, exhibits: Arrays) -> dict[int, str]:
    """The picture of each backdoor's trigger, by its finding's place."""
    pictures = {}
    for number in range(len(result.get("findings", ()))):
        change = exhibits.get(f"trigger{number}_change")
        if change is not None:
            pictures[number] = media.picture(change, media.COLOURS[look_of(exhibits).change_colours])
    return pictures


def _setting(value: object) -> str:
    if isinstance(value, list):
        text = ", ".join(map(_setting, value[:LISTED_VALUES]))
        if len(value) > LISTED_VALUES:
            text += f" and {len(value) - LISTED_VALUES:,} more"
        return text
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def settings(result: Json) -> dict[str, str]:
    """The settings that have a value, with each method's own options after the common ones."""
    values = dict(result["settings"])
    for stage in (result, result.get("localize"), result.get("generate"), result.get("repair")):
        if stage and "options" in stage["settings"]:
            method = stage["settings"]["method"]
            for name, value in stage["settings"]["options"].items():
                values[f"{method}: {name}"] = value
    return {
        name.replace("_", " "): _setting(value)
        for name, value in values.items()
        if name not in ("options", "versions") and value not in (None, "", [])
    }
