"""The generators and their settings. This module imports no torch, so that the command line starts quickly."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from neurofault.core import Need
from neurofault.core.options import Method, option

if TYPE_CHECKING:
    import numpy as np

    from neurofault.core import Subject
    from neurofault.search.judge import Generator


@dataclass(frozen=True, kw_only=True)
class GeneratorMethod(Method):
    """A generator's settings, and what the driver needs to know to run it."""

    requires: ClassVar[tuple[Need, ...]] = (Need.LONE_ROWS, Need.ONE_ANSWER, Need.NUMBERS)
    goes_on: ClassVar[bool] = True  # whether random changes are tried around a seed whose every gradient was 0
    needs_gradients: ClassVar[bool] = True

    @property
    def load(self) -> tuple[int, int]:
        """Roughly how many queries a seed takes, and how many of its candidates are held at once. This sizes shards."""
        return 60, 1

    def prepare(self, subject: Subject) -> Prepared:
        raise NotImplementedError


@dataclass(frozen=True)
class Prepared:
    """A generator, together with what it has learned from the whole data."""

    method: GeneratorMethod
    search: Generator
    classes: np.ndarray | None = None  # the classes whose seeds it can work on, or None for all


@dataclass(frozen=True, kw_only=True)
class Rivals(GeneratorMethod):
    """A gradient search for each seed and each wrong class, which stops early where it wins or cannot."""

    needs = "gradients"
    costs = "50 to 400 queries a seed"
    choose_for = "finding the most failures in the least time"
    requires = (Need.LONE_ROWS,)

    rivals: int = option(9, "how many of the likeliest wrong classes to try for each seed", least=1)
    steps: int = option(40, "the most steps of one search", least=1)
    effort: int = option(1, "search about this many times as long, on restarts for the nearest misses", least=1)

    @property
    def load(self) -> tuple[int, int]:
        return max(self.rivals * self.steps // 2, 1), self.rivals

    def prepare(self, subject: Subject) -> Prepared:
        from neurofault.search import rivals

        search = partial(rivals.search, most_rivals=self.rivals, most_steps=self.steps, report_leads=self.effort > 1)
        return Prepared(self, search)


@dataclass(frozen=True, kw_only=True)
class Noise(GeneratorMethod):
    """The control: random corners of the box around the seed, or random points of the L2 sphere."""

    needs = "nothing"
    costs = "--queries a seed, 2,000 by default"
    choose_for = "a baseline for every other; models without gradients"
    needs_gradients = False
    requires = (Need.LONE_ROWS,)

    @property
    def load(self) -> tuple[int, int]:
        return 2000, 100

    def prepare(self, subject: Subject) -> Prepared:
        from neurofault.search import noise

        return Prepared(self, noise.search)
