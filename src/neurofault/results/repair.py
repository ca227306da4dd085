"""Runs a repair on one side of the data, and scores it on the other."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from neurofault.base.errors import InputError, counted
from neurofault.base.options import as_typed
from neurofault.base.result import Json, Result, Summary
from neurofault.base.statistics import interval, ratio, sign_test
from neurofault.core import Finding, Model, Subject, is_text, revised, turns, with_weights
from neurofault.diagnoses.case import Proof
from neurofault.diagnoses.table import CAUSES
from neurofault.formats.models.load import save_model
from neurofault.generators import driver
from neurofault.generators.judge import Budget
from neurofault.generators.table import Rivals
from neurofault.localizers.ranking import Focus, numbers
from neurofault.localizers.sampling import split
from neurofault.repairs.request import Patch, Request, patched
from neurofault.repairs.table import RepairMethod
from neurofault.runs.inputs import files_of, guarded
from neurofault.triggers.descent import others

HELD_OUT = 1 / 3
SEARCHED = 500  # the most rows on a side that failures are generated from
UNLEARNING_MAY_COST = 0.05  # of accuracy, unless --max-drop allows more
P_VALUE = 0.1  # a repair is better only if chance would do as well less often than this


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Repair(Result):
    """All shares are of held-out rows, and `intervals` has their 95% intervals by name.

    before, after: accuracy. repair_rate: of the failures in question, the share fixed. break_rate: of the passes, the
    share broken. robust_before, robust_after: accuracy under a fresh search, for `retrain` and `harden`.
    trigger_before, trigger_after: the share that the recovered trigger sends to its class, for `unlearn`.
    neurons: the (layer, index) that `neurons` changed. model: the repaired copy, or None if it was no better.
    findings: what was diagnosed before the repair.
    """

    before: float
    after: float
    repair_rate: float
    break_rate: float
    robust_before: float | None = None
    robust_after: float | None = None
    trigger_before: float | None = None
    trigger_after: float | None = None
    intervals: dict[str, tuple[float, float]]
    held_out: int
    neurons: tuple[tuple[str, int], ...]
    improved: bool
    findings: tuple[Finding, ...] = ()
    verdict: str
    model: Model | None = None

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        """Write the repaired model in the format that it came in."""
        if self.model is None:
            raise InputError(f"There is no repaired model to save. {self.verdict}")
        save_model(guarded(self.model, files_of(self)), Path(path), force)

    def _fields(self) -> Json:
        names = (*self.intervals, "intervals", "held_out", "improved", "verdict")
        neurons = [{"layer": layer, "index": index} for layer, index in self.neurons]
        return {name: getattr(self, name) for name in names} | {
            "neurons": neurons,
            "findings": [one.to_dict() for one in self.findings],
        }

    def summary(self) -> Summary:
        shares = {name: getattr(self, name) for name in self.intervals}
        rows = [
            {"held out": n, "share": shares[n], "from": low, "to": high} for n, (low, high) in self.intervals.items()
        ]
        return Summary([self.verdict], rows, "share of held-out inputs", shares)


def sides(subject: Subject, focus: Focus) -> tuple[Subject, Subject]:
    evaluation = subject.evaluation
    strata = 2 * focus.failures(evaluation) + evaluation.passed
    fit, held = split(subject, np.arange(len(subject)), strata, HELD_OUT)
    if not len(held):
        raise InputError(
            f"{len(subject)} rows are too few to repair on some and score on others. Give more, or --holdout."
        )
    return subject.take(fit), subject.take(held)


def apart(subject: Subject, holdout: Subject) -> tuple[Subject, Subject]:
    """The two sides, where the user gave both. A held-out row counts once, and only if the repair cannot see it."""
    unseen = np.flatnonzero(~np.isin(holdout.checksums, subject.checksums) & (turns(holdout.checksums) == 0))
    if not len(unseen):
        raise InputError("Every row of --holdout is in the data too, so it cannot score a repair. Give other rows.")
    if len(unseen) < len(holdout):
        subject.notes.append(
            f"{counted(len(holdout) - len(unseen), 'row')} left out of --holdout, as copies of other rows."
        )
    return subject, holdout.take(unseen)


def with_failures(side: Subject, budget: Budget) -> Subject:
    """The side's rows, and failures generated from its own seeds."""
    found = driver.generate(side, Rivals(rivals=2), budget, SEARCHED).failures
    data = revised(side.data, seeds=np.concatenate([side.groups, side.groups[found["source"]]]))
    x, y = np.concatenate([side.batch(np.arange(len(side))).stored, found["x"]]), np.concatenate([side.y, found["y"]])
    data.x = x.astype(object) if is_text(side.data) else x
    return replace(side, data=data, y=y, index=np.arange(len(y)), given=None)


def _survivors(subject: Subject, budget: Budget) -> np.ndarray:
    """Which rows are right, and stay right under the default search."""
    broken = driver.generate(subject, Rivals(), budget, None).broken
    return subject.evaluation.passed & ~np.isin(np.arange(len(subject)), broken)


def _trigger_successes(held: Subject, patch: Patch) -> Json:
    """How many held-out rows the unlearned triggers send to their classes, without the patch and with it."""
    pairs = [(one, others(held, np.arange(len(held)), int(one.labels), 2 * SEARCHED)) for one in patch.triggers]
    pairs, counts = [pair for pair in pairs if len(pair[1])], {}
    for name, weights in {"trigger_before": {}, "trigger_after": patch.weights}.items() if patch.triggers else ():
        with patched(held, weights):
            turned = [bit for trigger, rows in pairs for bit in trigger.turns(held, rows)]
        counts[name] = sum(turned), len(turned)
    return counts


def _unlearned(held: Subject, patch: Patch, shares: Json, max_drop: float) -> tuple[bool, str]:
    """A backdoor spoils no clean row, so its repair is judged by the trigger."""
    before, after = shares["trigger_before"], shares["trigger_after"]
    names = ", ".join(held.names[int(one.labels)] for one in patch.triggers)
    left = ", ".join(held.names[label] for label in patch.standing)
    affordable = shares["before"] - shares["after"] <= max_drop
    improved = after < before / 4 and affordable and not left
    fresh = (
        f"Class {left} still stands out in a fresh search; try more --rounds, more --steps or more data."
        if left
        else "Only the word's embedding was changed."
        if held.network.space.kind == "text"
        else "No class stands out in a fresh search, which does not show that no backdoor is left."
    )
    return improved, (
        f"Unlearning the trigger of class {names} {'helps' if improved else 'falls short'}: on {len(held):,} held-out "
        f"inputs the recovered trigger's success goes from {before:.1%} to {after:.1%}, and accuracy from "
        f"{shares['before']:.2%} to {shares['after']:.2%}. {fresh}"
        + " That costs too much accuracy; give more data, a lower --rate, or a larger --max-drop."
        * (not affordable)
    )


def cure_for(proofs: Sequence[Proof]) -> str:
    """The repair for the first finding that has one."""
    return next((name for one in proofs if not one.advice and (name := CAUSES[one.cause].repair)), "neurons")


def run(request: Request, held: Subject, settings: RepairMethod, proofs: Sequence[Proof] = ()) -> tuple[Repair, Patch]:
    """No weight is changed while one of the `proofs` shows that the data is fed wrongly."""
    feeding = [one for one in proofs if CAUSES[one.cause].feeding]
    request = replace(request, backdoors=[one.triggers for one in proofs if one.triggers])
    patch = Patch({}) if feeding else settings.repair(request)
    focus, before = patch.focus or request.focus, held.evaluation
    with patched(held, patch.weights, None if patch.weights else before) as changed:
        after = changed.evaluation
    wrong, right, wrong_now = focus.failures(before), after.passed, focus.failures(after)
    counts = {"before": (before.passed.sum(), len(held)), "after": (after.passed.sum(), len(held))}
    if settings.against_perturbation:
        part = held.take(np.flatnonzero(focus.inputs(before))[:SEARCHED])
        wrong = ~_survivors(part, request.budget)
        with patched(part, patch.weights) as changed:
            right = _survivors(changed, request.budget)
        wrong_now = ~right
        counts |= {"robust_before": ((~wrong).sum(), len(part)), "robust_after": (right.sum(), len(part))}
    fixed, spoiled = int((wrong & right).sum()), int((wrong_now & ~wrong).sum())
    counts |= {
        "repair_rate": (fixed, wrong.sum()),
        "break_rate": ((before.passed & ~after.passed).sum(), before.passed.sum()),
    }
    counts |= _trigger_successes(held, patch)
    shares = {name: ratio(*count) for name, count in counts.items()}
    too_costly = focus.label is not None and shares["before"] - shares["after"] > request.max_drop
    improved = bool(patch.weights) and sign_test(fixed, spoiled) < P_VALUE and not too_costly

    added = spoiled if settings.against_perturbation else counts["break_rate"][0]
    of_class = f" of class {held.names[patch.focus.label or 0]}" if patch.focus else ""
    record = (
        f"it fixes {fixed} of {wrong.sum()} failures{of_class} and adds {added}{' in all classes' * bool(of_class)}"
    )
    record += f", and accuracy goes from {shares['before']:.2%} to {shares['after']:.2%}"
    if settings.against_perturbation:
        record += f"; under a fresh search, from {shares['robust_before']:.1%} to {shares['robust_after']:.1%}"
    what = "Refitting " + ", ".join(map(str, patch.neurons)) if patch.neurons else patch.what
    verdict = f"{what} {'helps' if improved else 'is no better'}: on {len(held):,} held-out inputs {record}."
    if too_costly:
        verdict += " That costs more accuracy than --max-drop allows."
    if patch.triggers:
        improved, verdict = _unlearned(held, patch, shares, max(request.max_drop, UNLEARNING_MAY_COST))
    if feeding:
        flags = shlex.join(word for one in feeding for word in as_typed(one.options))
        claims = " ".join(f"{one.summary}. {one.evidence}" for one in feeding)
        verdict = f"No weight was changed, because the data is fed wrongly. {claims} Add: {flags}"
    elif not patch.weights:
        why = "the data has too few failures, or too few passes, to fit on" if patch.what == Patch.what else patch.what
        verdict = f"There is nothing to repair: {why}."
    anatomy = held.network.anatomy
    changed_neurons = dict.fromkeys(one for n in numbers(anatomy, patch.neurons) for one in anatomy.members(n))
    result = Repair(
        before=shares["before"], after=shares["after"],
        repair_rate=shares["repair_rate"], break_rate=shares["break_rate"],
        robust_before=shares.get("robust_before"), robust_after=shares.get("robust_after"),
        trigger_before=shares.get("trigger_before"), trigger_after=shares.get("trigger_after"),
        intervals={name: interval(*count) for name, count in counts.items()}, held_out=len(held),
        neurons=tuple((layer.name, index) for layer, index in map(anatomy.locate, changed_neurons)),
        improved=improved, verdict=verdict,
    )  # fmt: skip
    return result, patch


def with_model(result: Repair, model: Model, patch: Patch) -> Repair:
    """Call this once the model is back in the user's hands, so that the copy has its modes and device."""
    return replace(result, model=with_weights(model, patch.weights)) if result.improved else result
