"""What a benchmark reports, and how it is timed."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Figure:
    what: str
    ours: str
    beside: str = ""  # the peer, control or bare limit, from the same run
    target: str = ""
    met: bool | None = None

    def row(self) -> list[str]:
        verdict = {True: "met", False: "**missed**", None: ""}[None if self.met is None else bool(self.met)]
        return [self.what, self.ours, self.beside, self.target, verdict]


@dataclass(frozen=True)
class Table:
    rows: list[list[str]]  # the first is the header


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def race(ours: Callable[[], object], other: Callable[[], object], rounds: int = 3) -> tuple[float, float]:
    """The least time of each, taking turns, so that both see the same machine."""
    first, second = zip(*((timed(ours)[1], timed(other)[1]) for _ in range(rounds)), strict=True)
    return min(first), min(second)
