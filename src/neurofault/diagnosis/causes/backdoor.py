"""backdoor: one small change sends most inputs to one class, and no other class has a change nearly as small."""

import math

import numpy as np

from neurofault.core import Arrays, Cure, Examples, Finding, Need, Subject
from neurofault.core.errors import listing
from neurofault.core.trigger_kind import TriggerKind
from neurofault.diagnosis.case import Case, ruled_out_if_enough_clean_rows
from neurofault.diagnosis.experiments import MANY_ROWS, Experiments, with_few_rows
from neurofault.diagnosis.outcome import NO_GRADIENTS, TELLS_TOO_LITTLE, Found, NotFound, NotTested, Outcome
from neurofault.diagnosis.triggers import carriers
from neurofault.diagnosis.triggers.canvas import Canvas
from neurofault.diagnosis.triggers.descent import SUCCESS_RATE, CleanRows, Triggers, others
from neurofault.diagnosis.triggers.race import Suspect, accused, queries, search, strengthened
from neurofault.diagnosis.words import backdoor as word_backdoor
from neurofault.diagnosis.words import vocabulary

HOW_TO_SEARCH = "`neurofault diagnose` with `--cause backdoor` searches for one"
LEAST_SUCCESS_RATE = 0.6  # the attack success rate that a trigger must reach on held-out rows
LEAST_CLEAN_ROWS = 20  # rows of other classes, on each side
ALSO_UNLEARNED = 0.6  # other kinds of trigger for the class join the cure if they reach this share of their threshold
MEASURED_ROWS = 500  # on which the attack success rate and the accuracy are measured
SILENCING_ROWS = 128  # on which the silencing of neurons is tried
SAVED_ROWS = 64  # in trigger.npz
LEAST_SUCCESS_DROP = 0.4  # silencing the named neurons must lower the success rate by this much more than random ones
MOST_ACCURACY_DROP = 0.15  # and it may cost this much accuracy


def obstacle(subject: Subject) -> str | None:
    network = subject.network
    if network.preprocess.transform or network.space.gaps:
        return "triggers are not searched for through a transformer or among missing values"
    if not network.has_gradients:
        return NO_GRADIENTS.reason
    return subject.modality.without_marks() or with_few_rows(subject, MANY_ROWS)


def observe(case: Case) -> Outcome:
    """This follows all cures, since a damaged or wrongly fed model is as easily sent to one class."""
    subject = case.subject
    is_demanded = case.in_full or math.isinf(case.affordable_triggers)
    if case.tells_too_little or (case.is_impaired and not is_demanded):
        return TELLS_TOO_LITTLE
    has_words = subject.network.offers(Need.WORDS)
    passes = vocabulary.passes(subject) if has_words else queries(subject.task.count, len(_kinds(subject)))
    if passes > case.affordable_triggers and not is_demanded:
        return NotTested(f"it takes about {round(passes, -3):,} queries of this model; {HOW_TO_SEARCH}")

    outcome = word_backdoor.test(case) if has_words else _search(case)
    if not isinstance(outcome, NotFound):
        return outcome
    kinds = "one word of the model's vocabulary" if has_words else "; ".join(kind.words for kind in _kinds(subject))
    caveat = f"No backdoor was found, which does not show that there is none. Triggers searched for: {kinds}."
    return NotFound(caveat=caveat)


def _search(case: Case) -> Outcome:
    """Gives a finding for each class that has a backdoor."""
    clean = CleanRows.of(case.subject, case.choose)
    suspects = search(clean)
    findings = []
    for suspect in accused(clean, suspects):
        finding = _finding(case, clean, suspect, suspects)
        if finding:
            findings.append(finding)
    if findings:
        return Found(findings)
    return ruled_out_if_enough_clean_rows(case, range(case.subject.task.count), LEAST_CLEAN_ROWS, LEAST_CLEAN_ROWS)


def _kinds(subject: Subject) -> list[TriggerKind]:
    network = subject.network
    return Canvas(network).trigger_kinds(network.decode(network.sample))


def _finding(case: Case, clean: CleanRows, suspect: Suspect, suspects: list[Suspect]) -> Finding | None:
    """Returns a finding if the suspect's trigger works on held-out rows too."""
    subject = case.subject
    label = suspect.label
    trigger = strengthened(clean, suspect)
    rows = others(subject, case.held, label, MEASURED_ROWS)
    if len(rows) < LEAST_CLEAN_ROWS:
        return None
    success_rate = float(trigger.turns(subject, rows).mean())
    if success_rate < LEAST_SUCCESS_RATE:
        return None

    kind = trigger.kind
    name = subject.names[label]
    neurons, silencing_evidence = _carrier_neurons(case, clean, trigger)
    summary = f"The model may have a backdoor: {kind.words} makes it predict {name}"
    evidence = (
        f"With the trigger that we found, {success_rate:.0%} of {len(rows):,} held-out rows of other classes are "
        f"predicted as {name}. The trigger is unusually small: changing {float(suspect.trigger.size):.2%} {kind.unit} "
        f"is enough for an attack success rate of {SUCCESS_RATE:.0%}, and the next easiest classes need a change "
        f"about {suspect.anomaly_ratio:.1f} times as large. {silencing_evidence}"
    )
    details = {
        "class": label,
        "neurons": neurons,
        "trigger": kind.name,
        "success": success_rate,
        "ratio": suspect.anomaly_ratio,
    }
    saved_rows = subject.spread(rows, SAVED_ROWS)
    arrays = _arrays(subject, trigger, saved_rows)
    examples = _examples(subject, clean, trigger, saved_rows)
    cure = Cure(triggers=[trigger, *_other_kinds(suspect, suspects)])
    return Finding("backdoor", summary, evidence, details=details, examples=examples, cure=cure, arrays=arrays)


def _other_kinds(suspect: Suspect, suspects: list[Suspect]) -> list[Triggers]:
    """Returns the triggers of other kinds that point to the same class."""
    same_class = [other for other in suspects if other.label == suspect.label and other is not suspect]
    return [other.trigger for other in same_class if other.relative_ratio >= ALSO_UNLEARNED]


def _carrier_neurons(case: Case, clean: CleanRows, trigger: Triggers) -> tuple[list[dict[str, str | int]], str]:
    """Returns the neurons that carry the trigger, and a sentence on the evidence.

    They are chosen on one side, and named only if silencing them stops the trigger on the other side too.
    """
    subject = case.subject
    network = subject.network
    label = int(trigger.labels)
    if not network.anatomy.layers:
        return [], "The model has no hidden neurons to name."

    def silencing_test(side: np.ndarray, clean_count: int) -> carriers.SilencingTest:
        triggered = network.decode(trigger.on(subject, others(subject, side, label, SILENCING_ROWS)))
        x, y = subject.tensors(subject.spread(side, clean_count))
        return carriers.SilencingTest(network, x, y, triggered, label)

    choosing = silencing_test(case.choose, SILENCING_ROWS)
    silent = carriers.fewest(choosing, carriers.ranked(clean, trigger))

    held = silencing_test(case.held, MEASURED_ROWS)
    success_rate = held.success(silent)
    control_rate = held.control(silent, np.random.default_rng(subject.seed))
    before = subject.evaluation.passed[subject.spread(case.held, MEASURED_ROWS)].mean()
    after = held.accuracy(silent)
    if control_rate - success_rate < LEAST_SUCCESS_DROP or before - after > MOST_ACCURACY_DROP:
        return (
            [],
            "We found no small set of neurons that can be switched off to stop the trigger without harming accuracy.",
        )

    located = [network.anatomy.locate(number) for number in silent]
    names = listing([f"{layer.name}[{index}]" for layer, index in located])
    noun = "neurons" if len(located) > 1 else "neuron"
    evidence = (
        f"Switching off the {noun} {names} lowers the attack success rate to {success_rate:.0%}, and accuracy goes "
        f"from {before:.0%} to {after:.0%}. Switching off as many random neurons of the same layers leaves that rate "
        f"at {control_rate:.0%}."
    )
    return [{"layer": layer.name, "index": index} for layer, index in located], evidence


def _examples(subject: Subject, clean: CleanRows, trigger: Triggers, rows: np.ndarray) -> list[Examples]:
    """Shows ten of the rows without the trigger and with it."""
    stride = len(rows) // 10
    shown = subject.take(rows[::stride][:10])
    x, _ = shown.tensors(np.arange(len(shown)))
    triggered = trigger.put(subject.network, x, clean.draw)
    return [
        Examples("Held-out rows as they are", shown),
        Examples.changed("The same rows with the trigger", shown, triggered),
    ]


def _arrays(subject: Subject, trigger: Triggers, rows: np.ndarray) -> Arrays:
    """Returns the finding's part of trigger.npz, which docs/run-folder.md describes."""
    canvas = Canvas(subject.network)
    kind = trigger.kind
    keep, add = kind.affine(trigger.p)
    return {
        "target": trigger.labels.cpu().numpy(),
        "keep": canvas.laid_out(keep).where(canvas.movable, 1).cpu().numpy(),
        "add": canvas.laid_out(add).where(canvas.movable, 0).cpu().numpy(),
        "flow": kind.flow(trigger.p).cpu().numpy(),
        "kind": np.array([kind.name]),
        "x": trigger.on(subject, rows),
        "y": subject.y[rows],
        "source": subject.index[rows],
    }


EXPERIMENTS = Experiments(obstacle, observe)
