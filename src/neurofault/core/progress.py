"""Progress bars, on standard error and only where a person is watching."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from operator import length_hint
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

T = TypeVar("T")
_display: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def _displayed() -> Iterator[Progress | None]:
    """The display that is open, or else a new one. There is none outside a terminal."""
    console = Console(stderr=True)
    if _display.get() or not console.is_terminal:
        yield _display.get()
        return
    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console, transient=True, refresh_per_second=4) as display:
        _display.set(display)
        try:
            yield display
        finally:
            _display.set(None)


@contextmanager
def stage(label: str) -> Iterator[None]:
    """Shows what is being done, and for how long. Loops inside it add their own bars, with the time left."""
    with _displayed() as display:
        if display is None:
            yield
            return
        line = display.add_task(label, total=None)
        try:
            yield
        finally:
            display.remove_task(line)


def track(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Yields the items while it shows a bar. Only the outermost loop gets one."""
    with _displayed() as display:
        if display is None or any(line.total is not None for line in display.tasks):
            yield from items
            return
        bar = display.add_task(label, total=total or length_hint(items) or None)
        try:
            for item in items:
                yield item
                display.advance(bar)
        finally:
            display.remove_task(bar)
