"""What of a result may leave the machine, in a summary for a CI system or in its log. It quotes no input.

Findings and notes are free text, and some name a cell, a word or a file. So only what is known not to is let through.
"""

from neurofault.core.errors import counted
from neurofault.core.result import Json
from neurofault.diagnosis.catalogue import CAUSES

# Their findings speak of the model, of classes and columns, and of counts. A cause that is not here is only named.
WITHOUT_INPUTS = {
    "output",
    "class-order",
    "label-format",
    "preprocessing",
    "batch-norm",
    "dead-neurons",
    "class-bias",
    "leakage",
    "overfit",
    "underfit",
    "weights",
    "tokenizer",
    "loss",
    "batch-mixing",
    "training-loop",
    "learning-rate",
    "initialization",
    "activation",
    "regularization",
    "capacity",
    "neuron",
    "labels",
}
ELSEWHERE = "The terminal and the report have the details, which can quote your data."


def published(result: Json) -> Json:
    """The result with the `findings`, `verdict`, `conditions` and `notes` that a summary shows."""
    findings = result.get("findings", [])
    withheld = [finding for finding in findings if finding["cause"] not in WITHOUT_INPUTS]
    conditions = [
        condition | {"message": _without(withheld, condition["message"])} for condition in result["conditions"]
    ]
    symptoms = [f"Symptom: {symptom}" for symptom in result.get("symptoms", ())]
    return result | {
        "findings": [_named(finding) if finding in withheld else finding for finding in findings],
        "verdict": [_without(withheld, line) for line in result["verdict"] if line not in symptoms],
        "conditions": conditions,
        "notes": [*_symptoms_counted(symptoms), *_counted(result["notes"])],
    }


def _named(finding: Json) -> Json:
    """The finding, with nothing but the name of its cause and the command to run."""
    summary = f"The tests found {CAUSES[finding['cause']].words}."
    return {"summary": summary, "evidence": ELSEWHERE, "advice": "", "command": finding["command"]}


def _without(findings: list[Json], line: str) -> str:
    """The line without the findings' summaries, which the condition of --fail-on repeats."""
    summaries = [finding["summary"].removesuffix(".") for finding in findings]
    # The longest goes first, since one can begin as another does.
    for summary in sorted(summaries, key=len, reverse=True):
        line = line.replace(summary, "Its description is in the report")
    return line


def _symptoms_counted(symptoms: list[str]) -> list[str]:
    return [f"{counted(len(symptoms), 'symptom')} seen. {ELSEWHERE}"] if symptoms else []


def _counted(notes: list[str]) -> list[str]:
    if not notes:
        return []
    count = "1 note" if len(notes) == 1 else f"{len(notes):,} notes"
    return [f"The run has {count} on what was assumed or left out. {ELSEWHERE}"]


def lines(result: Json) -> list[str]:
    """A published result as plain text."""
    findings = []
    for finding in result["findings"]:
        parts = ["Finding:", finding["summary"], finding["evidence"], finding["advice"], "Run:", finding["command"]]
        findings.append(" ".join(part for part in parts if part))
    first, rest = unexplained_first(result)
    return [*first, *findings, *rest, *result["notes"]]


def unexplained_first(result: Json) -> tuple[list[str], list[str]]:
    """The lines of the verdict that stand before the findings, and the others."""
    opening = 2 if result.get("unexplained") else 0
    return result["verdict"][:opening], result["verdict"][opening:]
