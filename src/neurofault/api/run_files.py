"""The files of arrays in a run's folder, by name (docs/run-folder.md)."""

from dataclasses import dataclass, field

import numpy as np

from neurofault.api.advice import Advice
from neurofault.core import Arrays, Subject
from neurofault.core.progress import stage
from neurofault.diagnosis.examination import Examination
from neurofault.diagnosis.localizers.ranking import Ranking
from neurofault.io.data import arrays
from neurofault.report.exhibits.collect import collect
from neurofault.search.record import SearchRecord
from neurofault.search.verdict import sentences

RunFiles = dict[str, Arrays]


@dataclass(frozen=True)
class Work:
    """What a run has worked out. Each command fills the parts that it has."""

    examination: Examination | None = None
    ranking: Ranking | None = None
    search: SearchRecord | None = None
    smallest: Arrays | None = None  # shrunk failures, to show in place of the search's own
    changed: Arrays = field(default_factory=dict)  # the rows that differ from a baseline


def run_files(subject: Subject, advice: Advice, work: Work) -> RunFiles:
    examination = work.examination
    search = work.search
    files = {"predictions": predictions(subject, examination.doubt if examination else None)}
    if search:
        files["failures"] = stored_failures(subject, search.failures)
    if search and len(search.transformed["x"]):
        files["transformed"] = stored_failures(subject, search.transformed)
    triggers = _triggers(examination) if examination else {}
    if triggers:
        files["trigger"] = triggers

    with stage("choosing what the report shows"):
        exhibits = collect(subject, work.ranking, search, work.changed, examination, work.smallest)
    exhibits |= _advice_in_words(advice)
    if search:
        exhibits["search_verdict"] = np.asarray(sentences(search))
    files["exhibits"] = exhibits
    return files


def predictions(subject: Subject, doubt: np.ndarray | None = None) -> Arrays:
    """The columns of predictions.csv."""
    columns = {"row": subject.index, **subject.task.predictions(subject)}
    if subject.data.paths:
        columns["file"] = np.array([str(subject.data.paths[row]) for row in subject.index])
    if doubt is not None:
        columns["doubt"] = doubt.astype(np.float32)
    return columns


def stored_failures(subject: Subject, failures: Arrays) -> Arrays:
    """Failures as they are stored: with their seeds' places in the data, and all that is needed to read them back."""
    places = subject.index[failures["source"]]
    return failures | {"source": places} | arrays.description(subject, failures["x"])


def _triggers(examination: Examination) -> Arrays:
    parts = [finding.arrays for finding in examination.findings if finding.arrays]
    if not parts:
        return {}
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def _advice_in_words(advice: Advice) -> Arrays:
    """The report is made again from the folder alone, so the folder keeps the words that it prints."""
    return {
        "advice_headline": np.asarray(advice.headline),
        "advice_purpose": np.asarray(advice.step.purpose),
        "advice_command": np.asarray(advice.step.command),
        "advice_call": np.asarray(advice.step.call),
    }
