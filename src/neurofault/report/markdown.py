"""A summary of a check or a replay for a pull request, in GitHub's Markdown."""

import re
from collections.abc import Sequence

from neurofault.base.result import Json
from neurofault.report.junit import still_failing

SHOWN = 10
_ACTIVE = re.compile(r"[\\`*_\[\]<>&|~$]|:(?=\S)|(?<=www)\.")


def _text(value: object) -> str:
    """Escaped. GitHub finds mentions and issue numbers after unescaping, so a word joiner breaks those up."""
    line = "".join(char if char.isprintable() else " " for char in str(value))
    return re.sub("[@#]", "\\g<0>\u2060", _ACTIVE.sub(r"\\\g<0>", line))


def _table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(map(_text, row)) + " |" for row in (head, ["---"] * len(head), *rows[:SHOWN])]
    return "\n".join(lines) + (f"\n\nAnd {len(rows) - SHOWN:,} more." if len(rows) > SHOWN else "")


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
    blocks.append("\n".join(f"- {_text(line)}" for line in result["verdict"]))
    blocks += [f"> {_text(note)}" for note in result["notes"]]
    if baseline := result.get("baseline"):
        blocks += _against(result, baseline)
    if neurons := result.get("localize", {}).get("neurons"):
        rows = [[f"{n['layer']}[{n['index']}]", n["evidence"]] for n in neurons[:3]]
        blocks.append(_table(["Most suspicious neurons", "Evidence"], rows))
    if classes := still_failing(result):
        blocks.append(
            _table(["Class", "Still failing", "Saved"], [[c["class"], c["failing"], c["inputs"]] for c in classes])
        )
    if command := result.get("next_command"):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
        blocks.append(f"Next:\n\n{fence}\n{command}\n{fence}")
    return "\n\n".join(blocks) + "\n"
