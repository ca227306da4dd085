"""The sentences of a diagnosis that are no findings: what is unexplained, what was seen, and what was tested."""

from collections.abc import Sequence

from neurofault.api.breakdown import breakdown_lines
from neurofault.core import Subject
from neurofault.diagnosis.catalogue import CAUSES, Stage
from neurofault.diagnosis.examination import Background, Examination
from neurofault.diagnosis.experiments import MANY_ROWS
from neurofault.diagnosis.outcome import NO_BATCH_NORM
from neurofault.diagnosis.training.sources import NO_FIT

PLAINLY_GOOD = 0.9
NOTED_MISCALIBRATION = 0.1  # between how sure a model is and how often it is right


def verdict(subject: Subject, examination: Examination, background: Background) -> list[str]:
    """The score comes first. If the loss is unexplained, that comes second."""
    lines = [subject.task.summary(subject.evaluation, subject.y)]
    if examination.shortfall:
        lines.append(_unexplained(subject, examination, background))
    lines += [f"Symptom: {symptom}" for symptom in examination.symptoms]
    lines += [f"Headroom: {sentence}" for sentence in examination.headroom]
    if not examination.shortfall:
        lines += _ruled_out(examination)
    lines += examination.caveats.values()
    lines += _not_tested(subject, examination)
    if not examination.shortfall and not examination.findings:
        lines += _miscalibration(subject)
        lines += _without_a_yardstick(subject, background)
    return lines + breakdown_lines(subject)


def _unexplained(subject: Subject, examination: Examination, background: Background) -> str:
    shortfall = examination.shortfall
    assert shortfall is not None
    has_cures = any(finding.effect for finding in examination.findings)
    when = "with the fixes below, " if has_cures else ""
    sentences = [
        f"Unexplained: {when}{subject.task.metric} is {shortfall.score:.1%}, {shortfall.words}.",
        "No cause that was tested explains that.",
    ]
    ruled_out = _not_found(examination)
    if ruled_out:
        sentences.append(f"Ruled out: {', '.join(ruled_out)}.")
    sentences.append(f"To go further, {', or '.join(_ways_further(subject, examination, background))}.")
    return " ".join(sentences)


def _ways_further(subject: Subject, examination: Examination, background: Background) -> list[str]:
    ways = []
    if background.train is None:
        ways.append("give the training data with --train")
    if NO_FIT in examination.not_tested.values():
        ways.append(NO_FIT)
    if len(subject) < 5 * MANY_ROWS:
        ways.append("give more rows")
    if len(examination.outcomes) < len(CAUSES):
        ways.append("leave out --cause")
    ways.append("give `neurofault diff` a version of the model that works")
    return ways


def _not_found(examination: Examination) -> list[str]:
    """In words, the causes that were looked for in vain, apart from those that cannot be ruled out."""
    found = {finding.cause for finding in examination.findings}
    names = [name for name in examination.tested if name not in found and name not in examination.caveats]
    return _in_words(names, examination)


def _in_words(names: Sequence[str], examination: Examination) -> list[str]:
    """Where all causes that take runs of the training are among them, those are named together."""
    of_runs = [name for name, cause in CAUSES.items() if cause.stage is Stage.TRAINING and not cause.shows_in_model]
    found = [finding.cause for finding in examination.findings if finding.place is not None]
    if not set(of_runs) <= {*names, *found}:
        return [CAUSES[name].words for name in names]
    others = [CAUSES[name].words for name in names if name not in of_runs]
    return [*others, "other training bugs" if found else "training bugs"]


def _ruled_out(examination: Examination) -> list[str]:
    names = _not_found(examination)
    opening = "Tested and not found" if examination.findings else "Nothing found. Tested"
    return [f"{opening}: {', '.join(names)}."] if names else []


def _not_tested(subject: Subject, examination: Examination) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in examination.not_tested.items():
        only_for = CAUSES[name].only_for
        can_apply = only_for is None or subject.network.offers(only_for)
        if can_apply and reason != NO_BATCH_NORM:
            by_reason.setdefault(reason, []).append(name)
    clauses = [f"{', '.join(_in_words(names, examination))} ({reason})" for reason, names in by_reason.items()]
    return [f"Not tested: {'; '.join(clauses)}."] if clauses else []


def _without_a_yardstick(subject: Subject, background: Background) -> list[str]:
    if background.train is not None or background.expected is not None or subject.score >= PLAINLY_GOOD:
        return []
    return ["We cannot tell whether this score is as it should be. Give --expect with the one that you expect."]


def _miscalibration(subject: Subject) -> list[str]:
    calibration = subject.task.calibration(subject.evaluation)
    if calibration is None or len(subject) < MANY_ROWS:
        return []
    confidence = float(subject.evaluation.confidence.mean())
    if abs(confidence - subject.evaluation.accuracy) < NOTED_MISCALIBRATION:
        return []
    return [
        f"Calibration: the model's mean confidence is {confidence:.0%}. Dividing its logits by a "
        f"temperature of {calibration.temperature:.2g} takes the expected calibration error from "
        f"{calibration.ece:.2f} to {calibration.tempered_ece:.2f}, and changes no answer."
    ]
