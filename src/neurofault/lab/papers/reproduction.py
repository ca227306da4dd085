"""A reproduction's result, and the folder that it is written to."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from neurofault.base.files import staged, write_text
from neurofault.base.result import Json, Result, Summary
from neurofault.lab.papers.experiment import Experiment

HOLDS, FAILS, INCONCLUSIVE, NOT_RUN = "holds", "does not hold", "inconclusive", "not run"
SUMMARY = "results.md"


@dataclass(frozen=True)
class Section:
    """One experiment's part of the summary. `missing` says why data sets were not run."""

    name: str
    title: str
    table: pd.DataFrame | None
    figure: Figure | None
    missing: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Reproduction(Result):
    """`claims` has a row for each of the paper's claims: its figure, ours, and a verdict.

    That is holds, does not hold, inconclusive or not run. A claim that fails on small stand-ins is inconclusive.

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
        count = {
            one: sum(claim["verdict"] == one for claim in self.claims) for one in (HOLDS, FAILS, INCONCLUSIVE, NOT_RUN)
        }
        line = (
            f"Claims of {self.settings['paper']} at scale {self.settings['scale']}: {count[HOLDS]} hold, "
            f"{count[FAILS]} do not, {count[INCONCLUSIVE]} are inconclusive, and {count[NOT_RUN]} were not run."
        )
        return Summary([line], self.claims, "claims", count, opening="")


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return re.sub(r"([\\|*<\[])", r"\\\1", str(value))


def _markdown(table: pd.DataFrame) -> str:
    rows = [table.columns, ["---"] * len(table.columns), *table.itertuples(index=False)]
    return "\n".join("| " + " | ".join(map(_cell, row)) + " |" for row in rows)


def file_names(experiments: Sequence[Experiment]) -> list[str]:
    """All that `write` may write."""
    tables, figures = [one.name for one in experiments if one.table], [one.name for one in experiments if one.figure]
    names = [f"{name}.csv" for name in ("claims", "models", *tables)] + [f"{name}.png" for name in figures]
    return [SUMMARY, "result.json", *names]


def write(result: Reproduction, method: str, sections: Sequence[Section], out: Path) -> None:
    claims, models = pd.DataFrame(result.claims), pd.DataFrame(result.models)
    parts = [f"# Reproduction of {result.settings['paper']}", *result.summary().sentences, method]
    parts += ["## Claims", _markdown(claims)] if len(claims) else []
    parts += ["## Models and stand-ins", *result.notes, _markdown(models)]
    for section in sections:
        parts += [f"## {section.title}", *section.missing]
        if section.figure is not None:
            with staged(out / f"{section.name}.png") as scratch:
                section.figure.savefig(scratch, dpi=120)
            parts.append(f"![{section.title}]({section.name}.png)")
        parts += [] if section.table is None else [_markdown(section.table)]
    for name, table in {"claims": claims, "models": models, **result.tables}.items():
        write_text(out / f"{name}.csv", table.to_csv(index=False))
    write_text(out / "result.json", json.dumps(result.to_dict(), indent=1, allow_nan=False))
    write_text(out / SUMMARY, "\n\n".join(parts) + "\n")
