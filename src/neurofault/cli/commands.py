"""Runs a parsed command: loads the inputs, calls one verb, writes the files asked for, and prints."""

import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import neurofault as nf
from neurofault.base.files import vacant, write_text
from neurofault.base.result import SCHEMA, Result, opening
from neurofault.cli import flags, lab, terminal
from neurofault.core import revised
from neurofault.formats.models.load import check_destination
from neurofault.reading.scale import kind_of
from neurofault.report import junit, markdown
from neurofault.results.suite import export_folder, exportable
from neurofault.runs.folder import REPORT

Options = dict[str, Any]
FOR_CI = {"junit": junit.render, "markdown": markdown.render}


def _inputs(options: Options) -> tuple[nf.Model, nf.Data | None]:
    """Loads the model and the data, and any second one with the same flags."""
    of_model, of_data = flags.taken(options, flags.MODEL_OPTIONS), flags.taken(options, flags.DATA_OPTIONS)
    name, source = options.pop("model"), options.pop("data", None)
    model, data = nf.load_model(name, **of_model), None if source is None else nf.load_data(source, **of_data)
    if data is not None:
        data = revised(data, flags=tuple(flags.as_typed(of_model | of_data)))
    second: Options = of_model | {"weights": options.pop("against_weights", None)}
    if "against" in options or second["weights"]:
        options["against"] = nf.load_model(options.pop("against", name), **second)
    if "peers" in options:
        options["peers"] = [nf.load_model(peer, **second) for peer in options["peers"]]
    alike = {key: value for key, value in of_data.items() if key not in ("split", "limit", "labels")}
    if "holdout" in options:
        options["holdout"] = nf.load_data(options["holdout"], **alike)
    split = options.pop("profile_split", "train")
    if "profile" in options:
        options["profile"] = nf.load_data(options["profile"], split=split, **alike)
    return model, data


def _work(command: str, options: Options) -> tuple[Result, list[str]]:
    """The result, and lines that say what was written."""
    force, extras = options.get("force", False), flags.taken(options, ("junit", "markdown", "export"))
    if "export" in extras:
        export_folder(Path(extras["export"]), force)
    if command == "demo":
        options.setdefault("out", tempfile.mkdtemp(prefix="neurofault-demo-"))
        return nf.demo(**options), [f"Report: {Path(options['out'], REPORT)}"]
    model, data = _inputs(options)
    if "export" in extras and data is not None:
        exportable(kind_of(data), data.x.dtype, model.tolerance is not None)
    inputs = (*model.origin.files, *([] if data is None else [Path(data.origin.name)]))
    targets = {name: _for_ci(Path(extras[name]), force, inputs) for name in FOR_CI if name in extras}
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
        suite = getattr(result, "generate", result)
        suite.export(extras["export"], force=force)
        written.append(f"Failures as files: {extras['export']}" if suite.failures else "No failure to export.")
    for name, path in targets.items():
        write_text(path, FOR_CI[name](result.to_dict()))
    return result, written


def _for_ci(path: Path, force: bool, inputs: tuple[Path, ...]) -> Path:
    """CI systems make their summary file beforehand, so an empty one may be replaced."""
    if path.is_dir():
        raise nf.InputError(f"{path} is a folder. Give --junit and --markdown the name of a file.")
    return vacant(path, force or (path.is_file() and not path.stat().st_size), inputs)


def show(result: Result, written: list[str]) -> None:
    summary = result.summary()
    sentences, rows = summary.sentences, summary.rows
    terminal.say(opening(result, summary), "bold")
    terminal.say(result.notes, "yellow", error=True)
    if isinstance(result, nf.Check):
        terminal.say([*sentences, *written, f"Next: {result.to_dict()['next_command']}"])
        return
    if isinstance(result, nf.Ranking):
        rows = [
            {"neuron": f"{row['layer']}[{row['index']}]", "score": row["score"], "evidence": row["evidence"]}
            for row in rows
        ]
    terminal.say(sentences)
    terminal.table(rows, 10 if isinstance(result, nf.Suite | nf.Replay) else None)
    if isinstance(result, nf.Comparison) and (overlap := result.overlap):
        names = overlap["methods"]
        terminal.say([f"Of their {overlap['top']} most excitable neurons, two methods share on average:"])
        shared = zip(names, overlap["matrix"], strict=True)
        terminal.table([{"method": name} | dict(zip(names, row, strict=True)) for name, row in shared])
    terminal.say(written)


def run(command: str, options: Options) -> int:
    as_json = options.pop("json", False)
    if command == "report":
        path = nf.rebuild_report(**options)
        terminal.as_json({"schema": SCHEMA, "report": str(path)}) if as_json else terminal.say([f"Report: {path}"])
        return 0
    with redirect_stdout(sys.stderr):  # whatever the user's model or a library prints
        result, written = lab.COMMANDS[command](options) if command in lab.COMMANDS else _work(command, options)
    if as_json:
        terminal.say(result.notes, "yellow", error=True)
        terminal.as_json(result.to_dict())
    elif command in lab.COMMANDS:
        terminal.say(written)
    else:
        show(result, written)
    return 0 if getattr(result, "passed", True) and getattr(result, "improved", True) else 1
