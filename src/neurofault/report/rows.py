"""The rows behind the page's counts, packed so that the page opens fast and stays small. Its script unpacks them."""

import base64
import gzip
import json

import numpy as np

from neurofault.core import Arrays
from neurofault.core.result import Json
from neurofault.report import tables

LEAST_ROWS = 1000  # so many are kept whatever their size


def _column(values: np.ndarray) -> list:
    if values.dtype.kind == "S":
        return [name.decode(errors="replace") for name in values.tolist()]
    if values.dtype.kind == "f":
        return np.nan_to_num(values.astype(float)).round(3).tolist()
    return values.tolist()


def _shown(item: tables.ShownInput) -> Json:
    if "picture" in item:
        return {"picture": item["picture"]}
    if "text" in item:
        return {"text": str(item["text"])}
    cells = zip(item["columns"], item["values"], strict=True)
    return {"text": ", ".join(f"{name} {tables.number(value)}" for name, value in cells)}


def _compressed(content: Json) -> str:
    text = json.dumps(content, separators=(",", ":"))
    zipped = gzip.compress(text.encode(), compresslevel=6, mtime=0)
    return base64.b64encode(zipped).decode()


def packed(exhibits: Arrays, room: int) -> str:
    """Gzipped JSON in base64, of at most `room` bytes. The rows come in order of interest, so the last are left out."""
    columns = tables.arrays_of(exhibits, "table")
    shown = [_shown(item) for item in tables.inputs(exhibits, "pictured")]
    count = len(columns["row"])
    names = {key: exhibits[key].tolist() for key in ("names", "set_names", "group_names") if key in exhibits}
    shown_size = len(_compressed({"shown": shown}))
    while True:
        kept = {key: _column(values[:count]) for key, values in columns.items()}
        text = _compressed({"columns": kept, "shown": shown} | names)
        nothing_to_drop = count <= LEAST_ROWS and not shown
        if len(text) <= room or nothing_to_drop:
            return text
        share = max(0.9 * room / len(text), 0)  # the room is negative if the page is too large already
        if shown and (2 * shown_size > len(text) or count <= LEAST_ROWS):  # the larger part gives way
            shown = shown[: int(len(shown) * share)]
            shown_size = int(shown_size * share)
        else:
            count = max(int(count * share), LEAST_ROWS)
