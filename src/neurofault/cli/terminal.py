"""Printing. Names come from users' files, so nothing is read as markup and control characters are shown, not sent."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def safe(value: object, style: str = "") -> Text:
    return Text("".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(value)), style)


def say(lines: Iterable[str], style: str = "", *, error: bool = False) -> None:
    """Lines are left for the terminal to wrap, so that a command or a path can be copied whole."""
    for line in lines:
        Console(stderr=error).print(safe(line, style), soft_wrap=True)


def _cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
    return str(value)


def table(rows: Sequence[Mapping[str, Any]], most: int | None = None) -> None:
    if not rows:
        return
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    names = [name for name in rows[0] if any(_cell(row.get(name)) for row in rows[:most])]
    for name in names:
        text = isinstance(rows[0][name], str)
        shown.add_column(safe(name.replace("_", " ")), justify="left" if text else "right", overflow="fold")
    for row in rows[:most]:
        shown.add_row(*(safe(_cell(row.get(name))) for name in names))
    console = Console()
    if not console.is_terminal:  # a log has no width
        console.width = 200
    console.print(shown)
    say([f"... and {len(rows) - most:,} more rows."] if most is not None and len(rows) > most else [])


def as_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, allow_nan=False))
