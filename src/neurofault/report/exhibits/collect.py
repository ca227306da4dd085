"""What the report shows beyond result.json: a bounded choice of plain arrays. docs/run-folder.md lists them."""

from collections.abc import Sequence

import numpy as np

from neurofault.core import Arrays, Finding, Need, Subject
from neurofault.core.thumbnails import Thumbnails
from neurofault.diagnosis.examination import Examination
from neurofault.diagnosis.localizers.ranking import Ranking
from neurofault.report.exhibits.failures import embedding, gallery, tallies
from neurofault.report.exhibits.findings import example_strips, triggers
from neurofault.report.exhibits.inputs import Exhibits, short_names, shown, thumbnails_of
from neurofault.report.exhibits.mistakes import mistakes, of_classes
from neurofault.report.exhibits.neurons import exciting_inputs, network_map
from neurofault.report.exhibits.rows import OF_FINDING, SEEDS, listed_rows
from neurofault.search.record import SearchRecord


def collect(
    subject: Subject,
    ranking: Ranking | None,
    search: SearchRecord | None,
    changed: Arrays,
    diagnosed: Examination | None,
    smallest: Arrays | None,
) -> Arrays:
    """`changed` has the rows that differ from a baseline, and `smallest` shrunk failures to show in place of others."""
    findings = diagnosed.findings if diagnosed else ()
    thumbnails = thumbnails_of(subject)
    exhibits = _description(subject, thumbnails)
    exhibits |= mistakes(subject, thumbnails)
    exhibits |= subject.task.exhibits(subject)
    exhibits |= of_classes(subject)
    exhibits |= example_strips(subject, findings)
    exhibits |= triggers(subject, findings)
    if ranking and ranking.neurons:
        exhibits |= network_map(subject, ranking)
        exhibits |= exciting_inputs(subject, thumbnails, ranking)
    if search:
        exhibits |= tallies(subject, search)
    if search and len(search.broken):
        exhibits |= gallery(subject, thumbnails, smallest or search.failures)
        exhibits |= embedding(subject, search)
        exhibits["shrunk"] = smallest is not None or search.budget.shrink
    for group, places in changed.items():
        rows = np.searchsorted(subject.index, places[: 2 * thumbnails.abreast])
        exhibits |= shown(subject, thumbnails, group, rows)

    sets = _rows_of_findings(findings) | changed
    if search:
        sets["broken"] = subject.index[search.broken]
        sets[SEEDS] = subject.index[search.rows]
    doubt = diagnosed.doubt if diagnosed else None
    exhibits |= listed_rows(subject, thumbnails, sets, doubt)
    return {key: np.asarray(value) for key, value in exhibits.items()}


def _description(subject: Subject, thumbnails: Thumbnails) -> Exhibits:
    """What the page needs to know to read the other arrays."""
    return {
        "task": subject.task.name,
        "regression": not subject.task.confuses_classes,
        "multi_label": subject.network.offers(Need.THRESHOLDS),
        "names": short_names(subject),
        "form": thumbnails.look.form,
        "small": thumbnails.small,
        **thumbnails.description(),
    }


def _rows_of_findings(findings: Sequence[Finding]) -> Arrays:
    """The rows that each finding names, as places in the data. Rows of the training data cannot be listed."""
    sets = {}
    for number, finding in enumerate(findings):
        rows = finding.details.get("rows")
        if rows and finding.details.get("split") != "train":
            sets[f"{OF_FINDING}{number}"] = np.array(rows, int)
    return sets
