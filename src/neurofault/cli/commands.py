"""Runs a parsed command: loads the inputs, calls one verb, writes the files asked for, and prints."""

import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import neurofault as nf
from neurofault.base.errors import InputError
from neurofault.base.inputs import watching
from neurofault.base.options import as_typed
from neurofault.base.result import SCHEMA, Result, opening
from neurofault.cli import flags, lab, terminal
from neurofault.cli.outputs import Outputs
from neurofault.core import revised
from neurofault.formats.data.load import load_suite
from neurofault.report.tables import neuron_name
from neurofault.runs.folder import REPORT
from neurofault.runs.inputs import files_of

Options = dict[str, Any]


def _inputs(command: str, options: Options) -> tuple[nf.Model, nf.Data | None]:
    """Loads the model and the data, and puts any second one, loaded with the same flags, into the options."""
    of_model, of_data = flags.taken(options, flags.MODEL_OPTIONS), flags.taken(options, flags.DATA_OPTIONS)
    name, source = options.pop("model"), options.pop("data", None)
    load: Any = load_suite if command == "replay" else nf.load_data
    model, data = nf.load_model(name, **of_model), None if source is None else load(source, **of_data)
    if data is not None:
        data = revised(data, flags=tuple(as_typed(of_model | of_data)))
    second: Options = of_model | {"weights": options.pop("against_weights", None), "weights_key": None}
    if command == "diff":
        second.pop("input_shape", None)  # the other format may have another layout
        if "against" not in options and not second["weights"]:
            raise InputError("diff compares two models. Name the other one with --against.")
    if "against" in options or second["weights"]:
        options["against"] = nf.load_model(options.pop("against", name), **second)
    if "peers" in options:
        options["peers"] = [nf.load_model(peer, **second) for peer in options["peers"]]
    alike = {key: value for key, value in of_data.items() if key not in ("split", "limit", "labels")}
    splits = {"holdout": "test", "train": "train", "profile": options.pop("profile_split", "train")}
    for key in splits.keys() & options.keys():
        other = partial(nf.load_data, options[key], split=splits[key])
        try:
            options[key] = other(**alike)
        except InputError:  # only the data itself needs to have the columns of --group
            if not alike.get("group"):
                raise
            options[key] = other(**{name: value for name, value in alike.items() if name != "group"})
    if "baseline" in options:
        options["baseline"] = Path(options["baseline"])
    return model, data


def _work(command: str, options: Options) -> tuple[Result, list[str]]:
    """The result, and lines that say what was written."""
    if command == "demo":
        options["out"] = options.get("out") or tempfile.mkdtemp(prefix="neurofault-demo-")
        return nf.demo(**options), [f"Report: {Path(options['out'], REPORT)}"]
    with watching() as opened:
        model, data = _inputs(command, options)
    outputs = Outputs.taken(command, options, {*files_of(model, data, options), *opened})
    outputs.check(model, data)
    result = getattr(nf, command)(model, data, **options)
    return result, outputs.write(result)


def show(result: Result, written: list[str]) -> None:
    summary = result.summary()
    sentences, rows = summary.sentences, summary.rows
    terminal.say(opening(result, summary), "bold")
    terminal.say(result.notes, "yellow", error=True)
    if isinstance(result, nf.Diff):
        terminal.say([*sentences, *written])
        return
    if isinstance(result, nf.Check | nf.Diagnosis):
        terminal.say(
            [*sentences, *written, *([] if result.findings else [f"Next: {result.to_dict()['next_command']}"])]
        )
        return
    if isinstance(result, nf.Ranking):
        rows = [{"neuron": neuron_name(row), "score": row["score"], "evidence": row["evidence"]} for row in rows]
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
