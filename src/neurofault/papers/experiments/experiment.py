"""What an experiment is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from neurofault.papers.experiments.bench import Bench

ALL_DATA = ""  # A claim with this as its data set is judged on all that were run.


class Evidence(NamedTuple):
    """What some measurements say of a claim."""

    ours: str  # our figure, in words
    margins: pd.Series  # for each case of the claim, by its name: by how much it is met. It holds if all are above 0.
    unit: str = ""  # of the margins
    seeds: int | None = None  # how many there are in a case, if the margins are counts for each 100 seeds


Judge = Callable[[pd.DataFrame], Evidence]


@dataclass(frozen=True)
class Claim:
    """Something that a paper says of its results."""

    data: str  # the data set whose measurements `judge` gets, or ALL_DATA
    text: str
    paper: str  # the paper's figure, in words
    judge: Judge


@dataclass(frozen=True)
class Experiment:
    """`run` measures on one data set. `table` and `figure` get the measurements on all, with a column `data`."""

    name: str
    question: str
    title: str
    data: Sequence[str]
    run: Callable[[Bench, str], pd.DataFrame]
    draw: str = "repeat"  # the column that numbers the independent measurements: "repeat" or "seed"
    table: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    figure: Callable[[pd.DataFrame], Figure] | None = None
    claims: Sequence[Claim] = ()


def how_many(flags: pd.Series, what: str) -> str:
    return f"{int(flags.sum())} of {len(flags)} {what}"


def single(margin: float) -> pd.Series:
    """The margins of a claim that has one case."""
    return pd.Series({"": margin})


def listing(values: pd.Series, form: str = ".2f") -> str:
    return ", ".join(f"{name} {value:{form}}" for name, value in values.items())
