"""Runs a parsed command: loads the inputs, calls one verb, writes the files asked for, and prints."""

from __future__ import annotations

import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import neurofault as nf
from neurofault.cli import flags, terminal
from neurofault.core.files import vacant, write_text
from neurofault.core.result import SCHEMA, Result
from neurofault.formats.models import check_destination
from neurofault.report import junit, markdown
from neurofault.runs.folder import REPORT
from neurofault.runs.suite import exportable

Options = dict[str, Any]
FOR_CI = {"junit": junit.render, "markdown": markdown.render}


def taken(options: Options, names: tuple[str, ...]) -> Options:
    return {name: options.pop(name) for name in names if name in options}


def _inputs(options: Options) -> tuple[nf.Model, nf.Data | None]:
    """Loads the model and the data, and any second one with the same flags."""
    of_model, of_data = taken(options, flags.MODEL_OPTIONS), taken(options, flags.DATA_OPTIONS)
    name, source = options.pop("model"), options.pop("data", None)
    model, data = nf.load_model(name, **of_model), None if source is None else nf.load_data(source, **of_data)
    if data is not None:
        data._flags = flags.as_typed(of_model | of_data)
    if "against" in options or "against_weights" in options:
        options["against"] = nf.load_model(
            options.get("against", name), **of_model | {"weights": options.pop("against_weights", None)}
        )
    if "peers" in options:
        options["peers"] = [nf.load_model(peer, **of_model | {"weights": None}) for peer in options["peers"]]
    alike = {key: value for key, value in of_data.items() if key not in ("split", "limit", "labels")}
    if "holdout" in options:
        options["holdout"] = nf.load_data(options["holdout"], **alike)
    split = options.pop("profile_split", None)
    if "profile" in options:
        try:
            options["profile"] = nf.load_data(options["profile"], split=split or "train", **alike)
        except nf.InputError:
            if split:
                raise
            options["profile"] = nf.load_data(options["profile"], **alike)
    return model, data


def _work(command: str, options: Options) -> tuple[Result, list[str]]:
    """The result, and lines that say what was written."""
    force, extras = options.get("force", False), taken(options, ("junit", "markdown", "export"))
    if "export" in extras:
        vacant(Path(extras["export"]), force)
    if command == "demo":
        options.setdefault("out", tempfile.mkdtemp(prefix="neurofault-demo-"))
        return nf.demo(**options), [f"Report: {Path(options['out'], REPORT)}"]
    model, data = _inputs(options)
    if "export" in extras and data is not None:
        exportable(data._kind, data.x.dtype, model.tolerance is not None)
    targets = {name: _for_ci(Path(extras[name]), force) for name in FOR_CI if name in extras}
    saved = Path(options.pop("out")) if command == "repair" and "out" in options else None
    if command in ("repair", "replay"):
        options.pop("force", None)
    if saved:
        check_destination(model, saved, force)

    result = getattr(nf, command)(model, data, **options)
    written = [f"Report: {Path(options['out'], REPORT)}"] if "out" in options else []
    if command == "repair" and result.improved:
        written = [f"Repaired model: {saved}" if saved else "No model was written: --out FILE saves it."]
        if saved:
            result.save(saved, force=force)
    if "export" in extras:
        getattr(result, "generate", result).export(extras["export"], force=force)
    for name, path in targets.items():
        write_text(path, FOR_CI[name](result.to_dict()))
    return result, written


def _for_ci(path: Path, force: bool) -> Path:
    """CI systems make their summary file beforehand, so an empty one may be replaced."""
    return path if path.is_file() and not path.stat().st_size else vacant(path, force)


def show(result: Result, written: list[str]) -> None:
    terminal.say(result._opening(), "bold")
    terminal.say(result.notes, "yellow", error=True)
    sentences, rows = result._sentences(), result._rows()
    if isinstance(result, nf.Check | nf.Ranking):
        rows = [
            {"neuron": f"{row['layer']}[{row['index']}]", "score": row["score"], "evidence": row["evidence"]}
            for row in rows
        ]
        rows = [row | {"evidence": row["evidence"].removeprefix("refitting this neuron alone ")} for row in rows]
    if isinstance(result, nf.Check):
        terminal.say(sentences[:-1])
        terminal.table(rows[:3])
        terminal.say([*written, sentences[-1]])
        return
    terminal.say(sentences)
    terminal.table(rows, 10 if isinstance(result, nf.Suite | nf.Replay) else None)
    terminal.say(written)


def run(command: str, options: Options) -> int:
    as_json = options.pop("json", False)
    if command == "report":
        path = nf.rebuild_report(**options)
        terminal.as_json({"schema": SCHEMA, "report": str(path)}) if as_json else terminal.say([f"Report: {path}"])
        return 0
    with redirect_stdout(sys.stderr):  # whatever the user's model or a library prints
        result, written = _work(command, options)
    if as_json:
        terminal.say(result.notes, "yellow", error=True)
        terminal.as_json(result.to_dict())
    else:
        show(result, written)
    return 0 if getattr(result, "passed", True) and getattr(result, "improved", True) else 1
