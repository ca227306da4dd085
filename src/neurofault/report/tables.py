"""A run's result and exhibits, as the rows that the page's templates lay out."""

import difflib
import re
from typing import Any

import numpy as np

from neurofault.base.result import Json
from neurofault.core import Arrays
from neurofault.report import media

LISTED = 200  # the most rows of a table, and the most layers of the map
SHADES = 8


def part(result: Json, kind: str) -> Json | None:
    """The run's ranking or suite."""
    return result if result["kind"] == kind else result.get({"ranking": "localize", "suite": "generate"}[kind])


def number(value: Any, digits: int = 4) -> str:
    if value is None or isinstance(value, str):
        return value or "n/a"
    if abs(float(value)) > 1e300:
        return "∞" if value > 0 else "-∞"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.{digits}g}"


def neuron_name(neuron: Json) -> str:
    head = neuron.get("head")
    return f"{neuron['layer']}[{neuron['index']}]" if head is None else f"head {head} of {neuron['layer']}"


def classes(exhibits: Arrays) -> list[Json]:
    """Those in the data, the least accurate first."""
    inputs, right = exhibits["class_inputs"], exhibits["class_right"]
    seeds, broken = (exhibits.get(key, 0 * inputs) for key in ("class_seeds", "class_broken"))
    present = sorted(np.flatnonzero(inputs), key=lambda c: (right[c] / inputs[c], -broken[c]))
    return [
        {"name": str(exhibits["names"][c]), "inputs": inputs[c], "accuracy": right[c] / inputs[c]}
        | {"label": int(c), "seeds": seeds[c], "broken": broken[c]}
        for c in present
    ]


def _shades(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """From 1 to SHADES, and 0 for NaN."""
    scaled = (values.clip(low, high) - low) / (high - low) if high > low else np.sign(abs(values))
    return np.nan_to_num(1 + np.rint(scaled * (SHADES - 1))).astype(int)


def matrix(exhibits: Arrays) -> Json | None:
    counts, names = exhibits["matrix"], exhibits["names"][exhibits["matrix_classes"]].tolist()
    if not names or exhibits["regression"]:
        return None
    labels, partial = exhibits["matrix_classes"].tolist(), len(names) < len(exhibits["names"])
    counts = counts if partial else counts[:, :-1]
    wrong = np.where((np.eye(*counts.shape) == 1) | (counts == 0), np.nan, counts)
    shades = _shades(wrong, 0, max(np.nan_to_num(wrong).max(), 2))
    rows = [
        {"name": name, "label": label, "cells": list(zip(own, shade, strict=True))}
        for name, label, own, shade in zip(names, labels, counts, shades, strict=True)
        if own.any()
    ]
    return {"names": names, "labels": labels, "rows": rows, "partial": partial, "upright": max(map(len, names)) > 3}


def layers(ranking: Json, exhibits: Arrays) -> list[Json]:
    """Each with the shades of its `cells`, how many neurons it has `ranked`, and a mark for each cell with one."""
    cells = exhibits["layer_cells"]
    finite = cells[np.isfinite(cells)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
    if ranking["settings"]["method"] == "refit":  # a share of the loss, so a sound model can stay pale
        low, high = 0, max(high, 0.5)
    shades = _shades(cells, low, high)
    found = {
        name: {"name": name, "size": size, "cells": own[:size].tolist(), "ranked": 0, "marks": {}}
        for name, size, own in zip(exhibits["layer_names"].tolist(), exhibits["layer_sizes"], shades, strict=True)
    }
    for rank, neuron in enumerate(ranking["neurons"], 1):
        layer = found[neuron["layer"]]
        cell = neuron["index"] * len(layer["cells"]) // layer["size"]
        layer["marks"].setdefault(cell, f"{neuron_name(neuron)}, rank {rank}")
        layer["ranked"] += 1
    return list(found.values())


def _pieces(before: str, after: str) -> list[tuple[str, str]]:
    """Runs of words as they were and as they are. The two are equal where nothing changed."""
    old, new = (re.findall(r"\S+|\s+", text) for text in (before, after))
    runs = difflib.SequenceMatcher(str.isspace, old, new, autojunk=False).get_opcodes()
    return [("".join(old[a:b]), "".join(new[c:d])) for _, a, b, c, d in runs]


def inputs(exhibits: Arrays, group: str) -> list[Json]:
    """The shown inputs of a group: its arrays row by row, with pictures and sounds made ready to embed."""
    own = {key.removeprefix(f"{group}_"): value for key, value in exhibits.items() if key.startswith(f"{group}_")}
    colours = media.HEAT if exhibits.get("form") in ("audio", "grid") else ()
    signed = {"audio": media.HEAT, "line": ()}.get(str(exhibits.get("form")), media.SIGNED)
    items = []
    for place in range(len(own.get("answer", ()))):
        item: Json = {key: values[place] for key, values in own.items() if values.ndim}
        if "picture" in item:
            item["picture"] = media.picture(item["picture"], colours)
        if "change" in item:
            item["change"] = media.picture(item["change"], signed)
        if "sound" in item:
            item["sound"] = media.sound(item["sound"], int(exhibits["sample_rate"]))
        if "before" in item and "text" in item:
            item["pieces"] = _pieces(str(item["before"]), str(item["text"]))
        if "columns" in item:
            item["columns"] = [name[:100] for name in exhibits["column_names"][item["columns"]].tolist()]
        items.append(item)
    return items


def strips(exhibits: Arrays) -> list[Json]:
    """The findings' examples."""
    pairs = zip(exhibits.get("strip_findings", ()), exhibits.get("strip_captions", ()), strict=True)
    return [
        {"finding": finding, "caption": caption, "inputs": inputs(exhibits, f"strip{number}")}
        for number, (finding, caption) in enumerate(pairs)
    ]


def _setting(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_setting, value[:8])) + f" and {len(value) - 8:,} more" * (len(value) > 8)
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def settings(result: Json) -> dict[str, str]:
    """Those that were set, with each method's own options after the common ones."""
    own = dict(result["settings"])
    for source in (result, *(result.get(key) for key in ("localize", "generate", "repair"))):
        if source and "options" in source["settings"]:
            method, options = source["settings"]["method"], source["settings"]["options"]
            own |= {f"{method}: {name}": value for name, value in options.items()}
    return {
        name.replace("_", " "): _setting(value)
        for name, value in own.items()
        if name not in ("options", "versions") and value not in (None, "", [])
    }
