"""The pictures that the report shows with each finding."""

from collections.abc import Sequence

import numpy as np

from neurofault.core import Examples, Finding, Need, Subject
from neurofault.core.paired import PairedScores
from neurofault.diagnosis.variants import variant
from neurofault.report.exhibits.inputs import Exhibits, prefixed, shown, thumbnails_of

MOST_EXAMPLES = 10
GREY = 0.5


def example_strips(subject: Subject, findings: Sequence[Finding]) -> Exhibits:
    """A finding's rows are shown as the model got them, with the findings above it cured."""
    numbers = []
    strips = []
    for number, finding in enumerate(findings):
        for examples in finding.examples or _default_examples(subject, finding):
            numbers.append(number)
            strips.append(examples)
    if not strips:
        return {}
    exhibits: Exhibits = {"strip_findings": numbers, "strip_captions": [examples.caption for examples in strips]}
    for place, examples in enumerate(strips):
        thumbnails = thumbnails_of(examples.subject).enlarged()
        rows = np.arange(min(len(examples.subject), thumbnails.for_a_finding))
        exhibits |= shown(examples.subject, thumbnails, f"strip{place}", rows, changed=examples.stored, usual=subject)
    return exhibits


def triggers(subject: Subject, findings: Sequence[Finding]) -> Exhibits:
    """Each backdoor's trigger alone: what it changes in a grey input or, if it only moves things, in a real one."""
    thumbnails = thumbnails_of(subject).enlarged()
    space = subject.network.space
    exhibits: Exhibits = {}
    for number, finding in enumerate(findings):
        arrays = finding.arrays
        if "keep" not in arrays:
            continue
        change = GREY * arrays["keep"] + arrays["add"] - GREY
        if arrays["flow"].any():
            seed = subject.batch(np.searchsorted(subject.index, arrays["source"][:1])).stored
            change = space.change(seed, arrays["x"][:1])
        exhibits |= prefixed(f"trigger{number}", dict(thumbnails.of_trigger(space.main_of(change))))
    return exhibits


def _before_and_after(subject: Subject, finding: Finding) -> list[Examples]:
    """The images that gain the most from the cure."""
    if not isinstance(finding.effect, PairedScores):
        return []
    rows = finding.effect.rows[np.argsort(-finding.effect.row_gains)[:2]]
    cured = variant(subject, finding.cure.options).with_weights(finding.cure.weights)
    return [Examples("Without the fix", subject.take(rows)), Examples("With this fix alone", cured.take(rows))]


def _default_examples(subject: Subject, finding: Finding) -> list[Examples]:
    """The rows to show for a finding that brings no examples of its own."""
    evaluation = subject.evaluation
    effect = finding.effect
    if finding.spoils_weights and (finding.place is not None or subject.network.broken_layers):
        return []  # the fault lies in the training, and no row shows it better than another
    if finding.cause == "leakage":
        caption = "Rows that are in the training data too"
        rows = np.searchsorted(subject.index, finding.details["rows"])
    elif subject.network.offers(Need.REGIONS):
        return _before_and_after(subject, finding)
    elif effect and finding.cause != "class-order":
        caption = "Mistakes that the fix corrects"
        fixed = effect.rows[effect.changed & ~effect.without]
        rows = fixed[~evaluation.passed[fixed]]
    else:
        caption = "The model's most confident mistakes"
        wrong_count = (~evaluation.passed).sum()
        rows = np.argsort(-evaluation.margin)[:wrong_count]
    if not len(rows):
        return []
    return [Examples(caption, subject.take(rows[:MOST_EXAMPLES]))]
