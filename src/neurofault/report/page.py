"""report.html: one file that needs no network, made from a run's result and exhibits alone."""

import functools
import html
import shlex
from typing import Any

import jinja2

from neurofault.base.result import Json
from neurofault.core import Arrays
from neurofault.report import rows, tables

LARGEST = 9_800_000  # bytes of a page, which the list of its rows may fill up
GROUPS = ("mistake", "exciting", "seed", "failure", "newly_broken", "newly_fixed")


def _apart(before: Any, after: Any) -> tuple[str, str]:
    """Two numbers with enough digits to tell them apart."""
    if isinstance(before, str):
        return before, after
    pairs = [(tables.number(before), tables.number(after)), *((f"{before:.{n}g}", f"{after:.{n}g}") for n in (6, 9))]
    return next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])


def _percent(share: float | None, decimals: int = 1) -> str:
    return "n/a" if share is None else f"{share:.{decimals}%}"


def _printable(value: Any) -> Any:
    """A control character in a name is shown as a mark."""
    if type(value).__name__ not in ("str", "str_") or value.isprintable():  # markup passes as it is
        return value
    return "".join(char if char.isprintable() or char.isspace() else "\ufffd" for char in value)


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("neurofault.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": tables.number,
        "percent": _percent,
        "whole": "{:,}".format,
        "neuron": tables.neuron_name,
    }
    environment.globals |= {"zip": zip, "apart": _apart, "LISTED": tables.LISTED, "SHADES": tables.SHADES}
    return environment.get_template("page.html")


def _advice(result: Json, exhibits: Arrays) -> Json:
    if result["kind"] != "comparison":
        return {key: str(exhibits[f"advice_{key}"]) for key in ("headline", "purpose", "command", "call")}
    own, best = result["settings"], max(result["methods"], key=lambda row: row["failures"])
    method, distance, norm = best["method"], f"{own['distance']:.7g}", own["norm"]
    words = [own["model"], own["data"], *shlex.split(own["flags"]), "--method", method, "--distance", distance]
    return {
        "headline": f"{method} finds the most failures" if best["failures"] else "No generator found a failure",
        "purpose": "Run the generator on more seeds, and look at its failures.",
        "command": shlex.join(["neurofault", "generate", *words, "--norm", norm, "--out", "failures"]),
        "call": f"nf.generate(model, data, method={method!r}, distance={distance}, norm={norm!r})",
    }


def render(result: Json, exhibits: Arrays, *, in_frame: bool = False) -> str:
    from neurofault.report import figures

    ranking, verdict = tables.part(result, "ranking"), result.get("verdict", exhibits.get("search_verdict", ()))
    advice = _advice(result, exhibits)
    page = _template().render(
        result=result,
        exhibits=exhibits,
        in_frame=in_frame,
        listed="table_row" in exhibits,
        form=str(exhibits.get("form", "")),
        ranking=ranking,
        suite=tables.part(result, "suite"),
        verdict=[verdict] if isinstance(verdict, str) else list(verdict),
        advice=advice,
        # A model or data that was only ever in memory has no name for the shell.
        in_python=result["settings"]["data"] == "arrays" or " MODEL DATA" in advice["command"],
        classes=tables.classes(exhibits) if exhibits else [],
        matrix=tables.matrix(exhibits) if exhibits else None,
        layers=tables.layers(ranking, exhibits) if ranking and ranking["neurons"] else [],
        shown={group: tables.inputs(exhibits, group) for group in GROUPS},
        strips=tables.strips(exhibits),
        plots=figures.embedded(result, exhibits),
        settings=tables.settings(result),
    )
    if "table_row" not in exhibits:
        return page.lstrip()
    packed = rows.packed(exhibits, LARGEST - len(page.encode(errors="replace")))
    return page.lstrip().replace("<!--rows-->", f'<div id="rows-data" hidden data-gzip="{packed}"></div>')


def framed(result: Json, exhibits: Arrays) -> str:
    """The page for a notebook, in a frame that keeps their styles and scripts apart."""
    page = html.escape(render(result, exhibits, in_frame=True))
    style = "width:100%;height:720px;border:1px solid #dfe3ec;border-radius:8px"
    return f'<iframe title="neurofault report" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
