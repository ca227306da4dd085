"""A reproduction's result."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure

from neurofault.core.result import Json, Result, Summary

HOLDS = "holds"
FAILS = "does not hold"
UNDECIDED = "undecided"
NOT_RUN = "not run"


@dataclass(frozen=True)
class Section:
    """What one experiment adds to the result."""

    name: str
    title: str
    table: pd.DataFrame | None
    figure: Figure | None
    claims: tuple[Json, ...]
    missing: tuple[str, ...]  # why data sets were not run


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Reproduction(Result):
    """`claims` has a row for each of the paper's claims: its figure, ours, a margin and a verdict.

    The `margin` says by how much the claim is met, with a 95% interval. The `verdict` is holds, does not hold,
    undecided or not run. For an undecided claim, `needs` names the run that would decide it.

    `models` says where each network came from, and `accuracy` is their mean. `notes` names the stand-ins for data.
    `tables` holds each experiment's measurements by its name.
    """

    claims: tuple[Json, ...]
    models: tuple[Json, ...]
    tables: Mapping[str, pd.DataFrame]

    def _fields(self) -> Json:
        tables = {name: table.to_dict("records") for name, table in self.tables.items()}
        return {"claims": self.claims, "models": self.models, "tables": tables}

    def summary(self) -> Summary:
        verdicts = [claim["verdict"] for claim in self.claims]
        count = {verdict: verdicts.count(verdict) for verdict in (HOLDS, FAILS, UNDECIDED, NOT_RUN)}
        line = (
            f"Claims of {self.settings['paper']} at scale {self.settings['scale']}: {count[HOLDS]} hold, "
            f"{count[FAILS]} do not, {count[UNDECIDED]} are undecided, and {count[NOT_RUN]} were not run."
        )
        return Summary([line], self.claims, "claims", count, opening="")
