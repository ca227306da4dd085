"""The strips of example rows that the report shows with each finding."""

from collections.abc import Sequence

import numpy as np

from neurofault.core import Examples, Finding, Need, Subject
from neurofault.core.paired import PairedScores
from neurofault.diagnosis.variants import variant
from neurofault.report.exhibits.inputs import Exhibits, shown, thumbnails_of

MOST_EXAMPLES = 10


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
        thumbnails = thumbnails_of(examples.subject)
        rows = np.arange(min(len(examples.subject), thumbnails.for_a_finding))
        exhibits |= shown(examples.subject, thumbnails, f"strip{place}", rows, changed=examples.stored, usual=subject)
    return exhibits


def _before_and_after(subject: Subject, finding: Finding) -> list[Examples]:
    """The images that gain the most from the cure."""
    if not isinstance(finding.effect, PairedScores):
        return []
    rows = finding.effect.rows[np.argsort(-finding.effect.row_gains)[:2]]
    cured = variant(subject, finding.cure.options).with_weights(finding.cure.weights)
    return [Examples("Without the cure", subject.take(rows)), Examples("With this cure alone", cured.take(rows))]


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
        caption = "Mistakes that the cure puts right"
        fixed = effect.rows[effect.changed & ~effect.without]
        rows = fixed[~evaluation.passed[fixed]]
    else:
        caption = "The model's surest mistakes"
        wrong_count = (~evaluation.passed).sum()
        rows = np.argsort(-evaluation.margin)[:wrong_count]
    if not len(rows):
        return []
    return [Examples(caption, subject.take(rows[:MOST_EXAMPLES]))]
