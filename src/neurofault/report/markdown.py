"""A summary of a check or a replay for a pull request, in GitHub's Markdown."""

import re
from collections.abc import Sequence

from neurofault.base.result import Json
from neurofault.report.junit import still_failing
from neurofault.report.tables import neuron_name

SHOWN = 10
_ACTIVE = re.compile(r"[\\`*_\[\]<>&|~$]|:(?=\S)|(?<=www)\.")


def _text(value: object) -> str:
    """Escaped. GitHub finds mentions and issue numbers after unescaping, so a word joiner breaks those up."""
    line = "".join(char if char.isprintable() else " " for char in str(value))
    return re.sub("[@#]", "\\g<0>\u2060", _ACTIVE.sub(r"\\\g<0>", line))


def _table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(map(_text, row)) + " |" for row in (head, ["---"] * len(head), *rows[:SHOWN])]
    return "\n".join(lines) + (f"\n\nAnd {len(rows) - SHOWN:,} more." if len(rows) > SHOWN else "")


def _fenced(command: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
    return f"{fence}\n{command}\n{fence}"


def _against(result: Json, baseline: Json) -> list[str]:
    runs = [baseline, result["generate"]]
    rows = [
        ["Accuracy", *(f"{run['accuracy']:.2%}" for run in runs)],
        ["Seeds broken", *(f"{run['broken']:,} of {run['seeds']:,}" for run in runs)],
    ]
    listed = ", ".join(map(str, baseline["newly_broken_rows"][:20])) + ", ..." * (baseline["newly_broken"] > 20)
    return [_table(["", "Baseline", "This run"], rows), f"Newly broken rows of the data: {listed or 'none'}."]


def render(result: Json) -> str:
    state = "no conditions set" if not result["conditions"] else "passed" if result["passed"] else "failed"
    blocks = [f"### neurofault {result['kind']}: {state}"]
    if settings := result["settings"]:
        blocks.append(f"Model {_text(settings['model'])} on {_text(settings['data'])}.")
    for number, finding in enumerate(result.get("findings", ()), 1):
        blocks.append(
            f"**{number}\\. {_text(finding['summary'])}** {_text(finding['evidence'])} {_text(finding['advice'])}"
        )
        blocks.append(_fenced(finding["command"]))
    blocks.append("\n".join(f"- {_text(line)}" for line in result["verdict"]))
    blocks += [f"> {_text(note)}" for note in result["notes"]]
    if baseline := result.get("baseline"):
        blocks += _against(result, baseline)
    if neurons := result.get("localize", {}).get("neurons"):
        rows = [[neuron_name(n), n["evidence"]] for n in neurons[:3]]
        blocks += [_table(["Most suspicious neurons", "Evidence"], rows)] * bool(result["localize"]["suspect"])
    if classes := still_failing(result):
        blocks.append(
            _table(["Class", "Still failing", "Saved"], [[c["class"], c["failing"], c["inputs"]] for c in classes])
        )
    if result.get("next_command") and not result.get("findings"):
        blocks += ["Next:", _fenced(result["next_command"])]
    return "\n\n".join(blocks) + "\n"
