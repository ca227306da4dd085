"""Runs a repair on one side of the data, and scores it on the other."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurofault.core import Budget, Evaluation, Finding, Need, Paired, Subject
from neurofault.core.options import as_typed
from neurofault.core.statistics import ratio
from neurofault.diagnosis.catalogue import CAUSES
from neurofault.diagnosis.effect import Answers, Effect
from neurofault.diagnosis.localizers.ranking import Focus
from neurofault.diagnosis.repairs import harm
from neurofault.diagnosis.repairs.methods import RepairMethod
from neurofault.diagnosis.repairs.request import Patch, Request
from neurofault.diagnosis.repairs.sides import SEARCHED, with_failures
from neurofault.diagnosis.triggers.descent import others
from neurofault.search import driver
from neurofault.search.methods import Rivals

P_VALUE = 0.1  # a repair is better only if chance would do as well less often than this

Counts = dict[str, tuple[int, int]]  # by the name of a share: how many rows, and of how many


@dataclass(frozen=True)
class Assessment:
    """A repair's weights, and what they do on held-out rows."""

    patch: Patch
    counts: Counts
    held_out: int
    improved: bool
    verdict: str
    scores: Paired | None = None  # before and after, where the metric is no share of the rows


@dataclass(frozen=True)
class Gain:
    """What a repair wins: whether that is shown, the same in words, and the counts behind the result's shares."""

    shown: bool
    words: str
    counts: Counts


def assess(
    request: Request, held: Subject, method: RepairMethod, findings: Sequence[Finding], add_failures: bool = False
) -> Assessment:
    """With `add_failures`, both sides get generated failures. What the repair costs is still judged without those."""
    refusal = _refusal(held, findings)
    if refusal:
        unchanged = _on_mistakes(held, held.evaluation, request.focus, chosen=False)
        scores = _of_regions(held, Patch({})).scores if held.network.offers(Need.REGIONS) else None
        return Assessment(Patch({}), _counts(held, held.evaluation, unchanged), len(held), False, refusal, scores)

    for need in method.requires:
        held.network.require(need, f"The repair {method.name}", "Use `diagnose` to see what would help.")
    request = replace(request, backdoors=[finding.cure.triggers for finding in findings if finding.cure.triggers])
    scored = held
    if add_failures:
        held.network.require(Need.ONE_ANSWER, "A repair with --distance", "Leave that out.")
        request = replace(request, subject=with_failures(request.subject, request.budget))
        scored = with_failures(held, request.budget)
    patch = request.subject.network.retrying(lambda: method.repair(request))
    if held.network.offers(Need.REGIONS):
        return _of_regions(held, patch)

    after = scored.with_weights(patch.weights).evaluation
    if method.against_perturbation:
        gain = _under_search(held, patch, request)
    else:
        gain = _on_mistakes(scored, after, patch.focus or request.focus, chosen=patch.focus is not None)
    if patch.triggers:
        gain = _against_triggers(held, patch, gain)
    objection = harm.objection(held, after[np.arange(len(held))], request.max_drop)
    verdict = _verdict(scored, patch, gain, after, objection) if patch.weights else _nothing_to_repair(patch)
    improved = bool(patch.weights and gain.shown and not objection)
    return Assessment(patch, _counts(scored, after, gain), len(scored), improved, verdict)


def _of_regions(held: Subject, patch: Patch) -> Assessment:
    """The rates count objects, or the classes in masks."""
    without, patched = (
        Answers.of(subject, np.arange(len(held))) for subject in (held, held.with_weights(patch.weights))
    )
    effect = Effect.of(without, patched)
    before, after = without.units.passed, patched.units.passed
    counts = {
        "repair_rate": ((after & ~before).sum(), (~before).sum()),
        "break_rate": ((before & ~after).sum(), before.sum()),
    }
    improved = bool(patch.weights and effect.answers.gain > 0 and effect.p_value < P_VALUE)
    verdict = f"{_what_was_done(held, patch)} {'helps' if improved else 'is no better'}: {effect.answers}."
    return Assessment(
        patch, counts, len(held), improved, verdict if patch.weights else _nothing_to_repair(patch), effect.answers
    )


def _counts(held: Subject, after: Evaluation, gain: Gain) -> Counts:
    right_before = held.evaluation.passed
    return {
        "before": (right_before.sum(), len(held)),
        "after": (after.passed.sum(), len(held)),
        **gain.counts,
        "break_rate": ((right_before & ~after.passed).sum(), right_before.sum()),
    }


def _survivors(subject: Subject, budget: Budget) -> np.ndarray:
    """Which rows are right, and stay right under the default search."""
    broken = driver.generate(subject, Rivals(), budget, None).broken
    return subject.evaluation.passed & ~np.isin(np.arange(len(subject)), broken)


def _trigger_successes(held: Subject, patch: Patch) -> Counts:
    """How many held-out rows the unlearned triggers send to their classes, without the patch and with it."""
    patched = held.with_weights(patch.weights)
    before: list[bool] = []
    after: list[bool] = []
    for trigger in patch.triggers:
        rows = others(held, np.arange(len(held)), int(trigger.labels), 2 * SEARCHED)
        if len(rows):
            before.extend(trigger.turns(held, rows))
            after.extend(trigger.turns(patched, rows))
    return {"trigger_before": (sum(before), len(before)), "trigger_after": (sum(after), len(after))}


def _fixed(held: Subject, wrong: np.ndarray, right: np.ndarray, wrong_now: np.ndarray) -> Paired:
    """Of the failures in question: those that were `wrong`, and those that are. `right` marks the right answers."""
    return Paired.of(held, np.arange(len(held)), ~wrong, np.where(wrong, right, ~wrong_now))


def _on_mistakes(held: Subject, after: Evaluation, focus: Focus, chosen: bool) -> Gain:
    """`chosen` says that the repair chose the class in focus itself."""
    before = held.evaluation
    wrong = focus.failures(before)
    paired = _fixed(held, wrong, after.passed, focus.failures(after))
    added = (before.passed & ~after.passed).sum()
    words = f"it fixes {paired.fixed} of {wrong.sum()} mistakes and makes {added} new ones"
    if chosen:
        name = held.names[focus.label or 0]
        words = f"it fixes {paired.fixed} of {wrong.sum()} mistakes in class {name} and makes {added} new ones"
    return Gain(paired.p_value < P_VALUE, words, {"repair_rate": (paired.fixed, wrong.sum())})


def _under_search(held: Subject, patch: Patch, request: Request) -> Gain:
    part = held.take(held.spread(np.flatnonzero(request.focus.inputs(held.evaluation)), SEARCHED))
    wrong = ~_survivors(part, request.budget)
    right = _survivors(part.with_weights(patch.weights), request.budget) if patch.weights else ~wrong
    paired = _fixed(part, wrong, right, ~right)
    counts = {
        "robust_before": ((~wrong).sum(), len(part)),
        "robust_after": (right.sum(), len(part)),
        "repair_rate": (paired.fixed, wrong.sum()),
    }
    words = (
        f"it fixes {paired.fixed} of {wrong.sum()} failures and adds {paired.broken}, so that accuracy under a fresh "
        f"search goes from {ratio(*counts['robust_before']):.1%} to {ratio(*counts['robust_after']):.1%}"
    )
    return Gain(paired.p_value < P_VALUE, words, counts)


def _against_triggers(held: Subject, patch: Patch, on_mistakes: Gain) -> Gain:
    """A backdoor spoils no clean row, so its repair is judged by the trigger."""
    counts = _trigger_successes(held, patch)
    before = ratio(*counts["trigger_before"])
    after = ratio(*counts["trigger_after"])
    words = f"the trigger's attack success rate goes from {before:.1%} to {after:.1%}"
    return Gain(after < before / 4 and not patch.standing, words, on_mistakes.counts | counts)


def _what_is_left(held: Subject, patch: Patch) -> str:
    if patch.standing:
        left = ", ".join(held.names[label] for label in patch.standing)
        return f"Class {left} still has a trigger in a new search; try more --rounds, more --steps or more data."
    if held.network.offers(Need.WORDS):
        return "Only the word's embedding was changed."
    return "A new search finds no trigger, which does not show that no backdoor is left."


def _verdict(held: Subject, patch: Patch, gain: Gain, after: Evaluation, objection: str | None) -> str:
    sentences = [
        f"{_what_was_done(held, patch)} {_outcome(patch, gain, objection)}: on {len(held):,} held-out rows "
        f"{gain.words}, and {held.task.metric} goes from {held.evaluation.accuracy:.2%} to {after.accuracy:.2%}."
    ]
    if patch.triggers:
        sentences.append(_what_is_left(held, patch))
    worst_class = harm.worst_class(held, after)
    if gain.shown and worst_class:
        sentences.append(worst_class)
    if gain.shown and objection:
        sentences.append(f"{objection} Give more data, or a larger --max-drop to accept the cost.")
    return " ".join(sentences)


def _what_was_done(held: Subject, patch: Patch) -> str:
    if patch.triggers:
        classes = ", ".join(held.names[int(trigger.labels)] for trigger in patch.triggers)
        return f"Unlearning the trigger of class {classes}"
    if patch.neurons:
        return f"Refitting {', '.join(str(neuron) for neuron in patch.neurons)}"
    return patch.what


def _outcome(patch: Patch, gain: Gain, objection: str | None) -> str:
    if gain.shown:
        return "is not kept" if objection else "helps"
    return "falls short" if patch.triggers else "is no better"


def _nothing_to_repair(patch: Patch) -> str:
    why = (
        "the data has too few mistakes, or too few right answers, to train on"
        if patch.what == Patch.what
        else patch.what
    )
    return f"There is nothing to repair: {why}."


def _refusal(held: Subject, findings: Sequence[Finding]) -> str | None:
    """Why no weight may be changed."""
    feeding = [finding for finding in findings if CAUSES[finding.cause].feeding]
    if feeding:
        flags = shlex.join(word for finding in feeding for word in as_typed(finding.cure.options))
        claims = " ".join(f"{finding.summary}. {finding.evidence}" for finding in feeding)
        return f"No weight was changed, because the data is fed wrongly. {claims} Add: {flags}"
    why = harm.unjudgeable(held)
    return f"No weight was changed, because {why}." if why else None
