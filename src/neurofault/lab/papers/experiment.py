"""What an experiment is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure

from neurofault.lab.papers.bench import Bench

Verdict = tuple[str, bool]  # our figure in words, and whether it bears the claim out


@dataclass(frozen=True)
class Claim:
    """`judge` gets the measurements on one data set, or with `data` empty those on all that were run.

    With `easy_when_small`, small stand-ins bear the claim out for a reason of their own.
    """

    data: str
    text: str
    paper: str
    judge: Callable[[pd.DataFrame], Verdict]
    easy_when_small: bool = False


@dataclass(frozen=True)
class Experiment:
    """`run` measures on one data set. `table` and `figure` get the measurements on all, with a column `data`."""

    name: str
    question: str
    title: str
    data: Sequence[str]
    run: Callable[[Bench, str], pd.DataFrame]
    table: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    figure: Callable[[pd.DataFrame], Figure] | None = None
    claims: Sequence[Claim] = ()


def of_all(flags: pd.Series, what: str) -> Verdict:
    return f"{int(flags.sum())} of {len(flags)} {what}", bool(len(flags) and flags.all())


def listing(values: pd.Series, form: str = ".2f") -> str:
    return ", ".join(f"{name} {value:{form}}" for name, value in values.items())
