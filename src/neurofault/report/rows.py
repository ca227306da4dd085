"""The rows behind the page's counts, packed so that the page opens fast and stays small. Its script unpacks them."""

import base64
import gzip
import json

import numpy as np

from neurofault.base.result import Json
from neurofault.core import Arrays
from neurofault.report import tables

LEAST = 1000  # rows that are kept whatever their size


def _column(values: np.ndarray) -> list:
    if values.dtype.kind == "S":
        return [name.decode(errors="replace") for name in values.tolist()]
    return (np.nan_to_num(values.astype(float)).round(3) if values.dtype.kind == "f" else values).tolist()


def _shown(item: Json) -> Json:
    if "picture" in item:
        return {"picture": item["picture"]}
    if "text" in item:
        return {"text": str(item["text"])}
    cells = zip(item["columns"], item["values"], strict=True)
    return {"text": ", ".join(f"{name} {tables.number(value)}" for name, value in cells)}


def packed(exhibits: Arrays, room: int) -> str:
    """Gzipped JSON in base64, of at most `room` bytes. The rows come in order of interest, so the last are left out."""
    columns = {key.removeprefix("table_"): one for key, one in exhibits.items() if key.startswith("table_")}
    shown, count = list(map(_shown, tables.inputs(exhibits, "pictured"))), len(columns["row"])
    names = {key: exhibits[key].tolist() for key in ("names", "set_names", "group_names") if key in exhibits}
    while True:
        whole = {"columns": {key: _column(one[:count]) for key, one in columns.items()}, "shown": shown} | names
        text = base64.b64encode(gzip.compress(json.dumps(whole, separators=(",", ":")).encode(), 6, mtime=0)).decode()
        if len(text) <= room or (count <= LEAST and not shown):
            return text
        share = 0.9 * room / len(text)
        count, shown = max(int(count * share), LEAST), shown[: max(int(len(shown) * share), 0)]
