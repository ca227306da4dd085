"""Runs a parsed command: loads the inputs, calls its function, writes the files asked for, and prints."""

import math
import sys
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import neurofault as nf
from neurofault.cli import inputs, research, terminal
from neurofault.cli.early import EarlyAnswers
from neurofault.cli.flags import Arguments
from neurofault.cli.outputs import Outputs
from neurofault.core.paths import watching
from neurofault.core.progress import stage
from neurofault.core.result import SCHEMA, Json, Result, opening
from neurofault.io.models import trained_on
from neurofault.report.runs.folder import REPORT
from neurofault.report.runs.inputs import files_of
from neurofault.report.tables import neuron_name

LISTED_FAILURES = 10
REPAIR_FIGURES = {
    "before": "score before",
    "after": "score after",
    "repair_rate": "targeted mistakes that are fixed",
    "break_rate": "right answers that are spoiled",
    "robust_before": "accuracy under attack, before",
    "robust_after": "accuracy under attack, after",
    "trigger_before": "the trigger's success, before",
    "trigger_after": "the trigger's success, after",
}


def run(command: str, arguments: Arguments) -> int:
    """Returns the exit code."""
    as_json = arguments.pop("json", False)
    if command == "report":
        _rebuild_report(arguments, as_json)
        return 0
    early = EarlyAnswers()
    listening = {"on_answer": early} if command in ("check", "diagnose") and not as_json else {}
    with redirect_stdout(sys.stderr):  # whatever the user's model or a library prints
        result, written = _work(command, arguments | listening)

    if as_json:
        terminal.say(result.notes, "yellow", error=True)
        terminal.as_json(result.to_dict())
    elif command in research.COMMANDS:
        terminal.say(written)
    else:
        show(result, written, early.printed)
    succeeded = getattr(result, "passed", True) and getattr(result, "improved", True)
    return 0 if succeeded else 1


def _rebuild_report(arguments: Arguments, as_json: bool) -> None:
    path = nf.rebuild_report(**arguments)
    if as_json:
        terminal.as_json({"schema": SCHEMA, "report": str(path)})
    else:
        terminal.say([f"Report: {path}"])


def _work(command: str, arguments: Arguments) -> tuple[Result, list[str]]:
    """The result, and lines that say what was written."""
    if command in research.COMMANDS:
        return research.COMMANDS[command](arguments)
    if command == "demo":
        arguments["out"] = arguments.get("out") or tempfile.mkdtemp(prefix="neurofault-demo-")
        return nf.demo(**arguments), [f"Report: {Path(arguments['out'], REPORT)}"]

    with watching() as opened, stage("loading"):
        model, data = inputs.load(command, arguments)
    read = {file for file in opened if not file.name.endswith(trained_on.ENDING)}  # those of all models are read
    outputs = Outputs.taken(command, arguments, {*files_of(model, data, arguments), *read})
    outputs.check(model, data)
    result = getattr(nf, command)(model, data, **arguments)
    return result, outputs.write(result)


def show(result: Result, written: list[str], printed: Sequence[str] = ()) -> None:
    """Some lines have been `printed` already."""
    summary = result.summary()
    first = opening(result, summary)
    terminal.say([] if printed else first, "bold")
    terminal.say(result.notes, "yellow", error=True)
    terminal.say(line for line in summary.sentences if line not in printed)

    if isinstance(result, nf.Ranking):
        terminal.table([_neuron_row(row) for row in summary.rows])
    elif isinstance(result, nf.Repair):
        terminal.table([_repair_row(row) for row in summary.rows])
    elif isinstance(result, nf.Suite | nf.Replay):
        terminal.table(summary.rows, LISTED_FAILURES)
    elif not isinstance(result, nf.Check | nf.Diagnosis | nf.Diff):  # their sentences say it all
        terminal.table(summary.rows)
    if isinstance(result, nf.Comparison) and result.overlap:
        _show_overlap(result.overlap)

    terminal.say(written)
    if isinstance(result, nf.Check | nf.Diagnosis) and not result.findings:
        terminal.say([result.next_purpose, f"Next: {result.next_command}"])


def _neuron_row(row: Json) -> Json:
    return {"neuron": neuron_name(row), "score": row["score"], "evidence": row["evidence"]}


def _repair_row(row: Json) -> Json:
    interval = "" if math.isnan(row["share"]) else f"{row['from']:.1%} to {row['to']:.1%}"
    share = "" if math.isnan(row["share"]) else f"{row['share']:.1%}"
    return {"on held-out rows": REPAIR_FIGURES[row["held out"]], "value": share, "95% interval": interval}


def _show_overlap(overlap: Json) -> None:
    names = overlap["methods"]
    rows = []
    for name, shared in zip(names, overlap["matrix"], strict=True):
        rows.append({"method": name, **dict(zip(names, shared, strict=True))})
    terminal.say([f"Of their {overlap['top']} most excitable neurons, two methods share on average:"])
    terminal.table(rows)
