"""report.html: one file that needs no network, made from a run's result and exhibits alone."""

import functools
import html
import shlex
from dataclasses import dataclass
from typing import Any

import jinja2

from neurofault.core import Arrays, Need
from neurofault.core.errors import capitalised
from neurofault.core.result import Json
from neurofault.core.thumbnails import Look
from neurofault.report import rows, tables

PAGE_BYTES = 9_800_000  # the size up to which the list of its rows may fill a page
# The groups of inputs that the templates show. Each is the prefix of some arrays in the exhibits.
GROUPS = ("mistake", "exciting", "seed", "failure", "newly_broken", "newly_fixed", "disagree")


@dataclass(frozen=True)
class PageAdvice:
    """The page's headline, and the next step: its purpose, and how to take it in the shell and in Python."""

    headline: str
    purpose: str
    command: str
    call: str


def _apart(before: Any, after: Any) -> tuple[str, str]:
    """Two numbers with enough digits to tell them apart."""
    if isinstance(before, str):
        return before, after
    usual = (tables.number(before), tables.number(after))
    longer = [(f"{before:.{digits}g}", f"{after:.{digits}g}") for digits in (6, 9)]
    for old, new in (usual, *longer):
        if old != new:
            return old, new
    return usual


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
        "capitalised": capitalised,
        "number": tables.number,
        "percent": _percent,
        "whole": "{:,}".format,
        "neuron": tables.neuron_name,
    }
    environment.globals |= {"zip": zip, "apart": _apart, "LISTED": tables.LISTED, "SHADES": tables.SHADES}
    return environment.get_template("page.html")


def _advice(result: Json, exhibits: Arrays) -> PageAdvice:
    if result["kind"] == "comparison":
        return _advice_after_comparison(result)
    return PageAdvice(
        headline=str(exhibits["advice_headline"]),
        purpose=str(exhibits["advice_purpose"]),
        command=str(exhibits["advice_command"]),
        call=str(exhibits["advice_call"]),
    )


def _advice_after_comparison(result: Json) -> PageAdvice:
    settings = result["settings"]
    best = max(result["methods"], key=lambda row: row["failures"])
    method = best["method"]
    distance = f"{settings['distance']:.7g}"
    norm = settings["norm"]
    inputs = [settings["model"], settings["data"], *shlex.split(settings["flags"])]
    options = ["--method", method, "--distance", distance, "--norm", norm, "--out", "failures"]
    return PageAdvice(
        headline=f"{method} finds the most failures" if best["failures"] else "No generator found a failure",
        purpose="Run the generator on more seeds, and look at its failures.",
        command=shlex.join(["neurofault", "generate", *inputs, *options]),
        call=f"nf.generate(model, data, method={method!r}, distance={distance}, norm={norm!r})",
    )


def _verdict(result: Json, exhibits: Arrays) -> list[str]:
    """The sentences of the verdict. The result of a search has none, so they are among its exhibits."""
    verdict = result.get("verdict", exhibits.get("search_verdict", ()))
    return [verdict] if isinstance(verdict, str) else list(verdict)


def render(result: Json, exhibits: Arrays, *, in_frame: bool = False) -> str:
    page = _without_rows(result, exhibits, in_frame)
    if "table_row" not in exhibits:
        return page.lstrip()
    room = PAGE_BYTES - len(page.encode(errors="replace"))
    packed = rows.packed(exhibits, room)
    return page.lstrip().replace("<!--rows-->", f'<div id="rows-data" hidden data-gzip="{packed}"></div>')


def _without_rows(result: Json, exhibits: Arrays, in_frame: bool) -> str:
    """The filled template, with a mark where the packed rows go."""
    from neurofault.report import figures

    ranking = tables.part(result, "ranking")
    advice = _advice(result, exhibits)
    task = tables.task_of(exhibits) if exhibits else None
    return _template().render(
        result=result,
        exhibits=exhibits,
        in_frame=in_frame,
        listed="table_row" in exhibits,
        task=task,
        searchable=task is None or Need.LONE_ROWS in task.offers,
        regions=tables.region_classes(exhibits),
        look=tables.look_of(exhibits) if exhibits else Look(""),
        ranking=ranking,
        suite=tables.part(result, "suite"),
        verdict=_verdict(result, exhibits),
        advice=advice,
        # A model or data that was only ever in memory has no name for the shell.
        in_python=result["settings"]["data"] == "arrays" or " MODEL DATA" in advice.command,
        classes=tables.classes(exhibits) if exhibits else [],
        matrix=tables.matrix(exhibits) if exhibits else None,
        layers=tables.layers(ranking, exhibits) if ranking and ranking["neurons"] else [],
        shown={group: tables.inputs(exhibits, group) for group in GROUPS},
        strips=tables.strips(exhibits),
        triggers=tables.triggers(result, exhibits),
        plots=figures.embedded(result, exhibits),
        settings=tables.settings(result),
    )


def framed(result: Json, exhibits: Arrays) -> str:
    """The page for a notebook, in a frame that keeps their styles and scripts apart."""
    page = html.escape(render(result, exhibits, in_frame=True))
    style = "width:100%;height:720px;border:1px solid #dfe3ec;border-radius:8px"
    return f'<iframe title="neurofault report" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
