"""`diagnose`: the findings, and what was and was not tested."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neurofault.base.options import as_typed
from neurofault.base.result import Json, Result, Summary
from neurofault.base.statistics import ratio
from neurofault.core import Arrays, Data, Finding, MultiLabel, Subject
from neurofault.diagnoses.case import Proof
from neurofault.diagnoses.diagnose import Diagnosed
from neurofault.diagnoses.table import CAUSES
from neurofault.localizers.ranking import Ranking
from neurofault.report import page
from neurofault.results.advice import step_of

CURES = {
    "batch-norm": "Recompute the statistics in a copy of the model.",
    "rebalance": "Shift the class's bias in a copy of the model.",
    "revive": (
        "Revive the neurons in a copy of the model. Training again with a lower learning rate is the better cure."
    ),
    "unlearn": "Unlearn the trigger in a copy of the model. A model from a source that you trust is the better cure.",
    "neurons": "Refit the neuron in a copy of the model, and score the result on inputs that the repair never saw.",
}


def findings_of(subject: Subject, proofs: Sequence[Proof], train: Data | None = None) -> tuple[Finding, ...]:
    """Each command has the options that cure the findings up to its own."""
    findings, feeding = list[Finding](), dict[str, Any]()
    again = {"train": train.origin.name} if train and train.origin.name != "arrays" else {}
    for proof in proofs:
        feeding, method, details = feeding | dict(proof.options), CAUSES[proof.cause].repair, dict(proof.details)
        if proof.options:
            details["flags"] = as_typed(proof.options)
            step = step_of(
                subject, "Feed the model with these options, here and wherever you use it.", "check", feeding, **again
            )
        elif method and not proof.advice:
            earlier = sum(one.command.startswith("neurofault repair") for one in findings)
            purpose = CURES[method] + " To keep the repair above, give its result as the model." * bool(earlier)
            step = step_of(subject, purpose, "repair", feeding, earlier, method=method)
        else:
            step = step_of(subject, f"{proof.advice} Then check again.", "check", feeding, **again)
        before, after = (proof.effect.before, proof.effect.after) if proof.effect else (None, None)
        findings.append(Finding(proof.cause, f"{proof.summary}.", proof.evidence, before, after, details, step))
    return tuple(findings)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Findings(Result):
    """`findings` has the most important first. Each was measured with those before it cured.

    `tested` lists the causes that were looked for, and `not_tested` gives the reason for each that was not.
    `groups` has the `column`, `value`, `rows` and `accuracy` of each of the data's groups, the worst of a column first.
    `labels` has, for a multi-label model, each `label` with its `rows`, `accuracy`, `precision`, `recall` and `f1`.
    """

    findings: tuple[Finding, ...] = ()
    tested: tuple[str, ...] = ()
    not_tested: Mapping[str, str] = field(default_factory=dict)
    groups: tuple[Json, ...] = ()
    labels: tuple[Json, ...] = ()

    def _fields(self) -> Json:
        return {
            "findings": [one.to_dict() for one in self.findings],
            "tested": self.tested,
            "not_tested": self.not_tested,
            "groups": self.groups,
            "labels": self.labels,
        }


def stated(findings: Sequence[Finding]) -> list[str]:
    """For the terminal: each finding, and under it what to do."""
    lines = []
    for number, one in enumerate(findings, 1):
        flags = one.details.get("flags")
        cure = f"Add: {shlex.join(flags)}" if flags else one.step.purpose
        command = f"Run: {one.command}" if one.command.startswith("neurofault repair") else cure
        lines += [f"{number}. {one.summary} {one.evidence}", f"   {command}"]
    return lines


def coverage_of(found: Diagnosed) -> list[str]:
    """What was looked for in vain, and what was not looked for."""
    unfound = [name for name in found.tested if name not in [one.cause for one in found.proofs]]
    clear = [CAUSES[name].words for name in unfound if name != "backdoor"]
    lines = (
        [f"{'Tested and not found' if found.proofs else 'Nothing found. Tested'}: {', '.join(clear)}."] if clear else []
    )
    if "backdoor" in unfound:
        kinds = "; ".join(found.searched)
        lines.append(f"No backdoor was found, which does not show that there is none. Triggers searched for: {kinds}.")
    reasons = {
        why: [CAUSES[name].words for name, own in found.not_tested.items() if own == why]
        for why in found.not_tested.values()
    }
    return lines + [f"Not tested: {', '.join(names)} ({why})." for why, names in reasons.items()]


def groups_of(subject: Subject) -> tuple[Json, ...]:
    found = []
    for column, values in subject.data.origin.groups.items():
        names, member, rows = np.unique(values[subject.index], return_inverse=True, return_counts=True)
        shares = np.bincount(member, subject.evaluation.passed) / rows
        found += [
            {"column": column, "value": str(names[n]), "rows": int(rows[n]), "accuracy": float(shares[n])}
            for n in np.argsort(shares, kind="stable")
        ]
    return tuple(found)


def group_lines(groups: Sequence[Json]) -> list[str]:
    lines = []
    for column in dict.fromkeys(one["column"] for one in groups):
        own = [f"{one['value']} {one['accuracy']:.1%} of {one['rows']:,}" for one in groups if one["column"] == column]
        rest = f"; and {len(own) - 6:,} more" * (len(own) > 6)
        lines.append(f"Accuracy by {column}, the worst first: {'; '.join(own[:6])}{rest}.")
    return lines


def labels_of(subject: Subject) -> tuple[Json, ...]:
    """The worst first."""
    if not isinstance(subject.network.task, MultiLabel):
        return ()
    found: list[Json] = []
    for name, true, given in zip(subject.names[1:], subject.y.T > 0, subject.evaluation.answer.T > 0, strict=True):
        both, rows, answers = int((true & given).sum()), int(true.sum()), int(given.sum())
        shares = {"precision": ratio(both, answers), "recall": ratio(both, rows), "f1": ratio(2 * both, rows + answers)}
        found.append({"label": name, "rows": rows, "accuracy": float((true == given).mean()), **shares})
    return tuple(sorted(found, key=lambda one: (not one["rows"], np.nan_to_num(one["f1"]))))


def label_lines(labels: Sequence[Json]) -> list[str]:
    own = [
        f"{one['label']} {one['accuracy']:.1%} (it finds {one['recall']:.0%} of {one['rows']:,})"
        for one in labels
        if one["rows"]
    ]
    rest = f"; and {len(own) - 6:,} more" * (len(own) > 6)
    return [f"Accuracy by label, the worst found first: {'; '.join(own[:6])}{rest}."] * bool(own)


def accuracy_line(subject: Subject) -> str:
    evaluation, right = subject.evaluation, subject.network.task.when_right
    wrong = int((~evaluation.passed).sum())
    rest = f"; {wrong:,} {'is' if wrong == 1 else 'are'} not" if wrong else ""
    inputs = f"{len(subject):,} input{'s' * (len(subject) > 1)}"
    return f"{evaluation.accuracy:.2%} of the model's answers on {inputs} are {right}{rest}."


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Diagnosis(Findings):
    """The result of `diagnose`. `localize` is the ranking of neurons, where they were tested."""

    verdict: tuple[str, ...]
    localize: Ranking | None = None
    _exhibits: Arrays

    def _fields(self) -> Json:
        own = {"verdict": self.verdict, "next_command": str(self._exhibits["advice_command"])}
        return super()._fields() | own | {"localize": self.localize and self.localize.to_dict()}

    def summary(self) -> Summary:
        rows = [{key: one.to_dict()[key] for key in ("cause", "summary", "before", "after")} for one in self.findings]
        bars = {"as it is": self.accuracy} | {f"{one.cause} cured": one.after for one in self.findings if one.after}
        return Summary([*stated(self.findings), *self.verdict[1:]], rows, "accuracy", bars, self.verdict[0])

    def _repr_html_(self) -> str:
        return page.framed(self.to_dict(), self._exhibits)
