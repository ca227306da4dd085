"""Keeps what the long experiments gave, so that a diagnosis that was stopped can go on.

A diagnosis repeats itself exactly. So it goes on by starting again, and each experiment that has an entry is skipped.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

import numpy as np

from neurofault.core import Arrays
from neurofault.core.options import Options
from neurofault.diagnosis.localizers.ranking import Neuron, Ranking
from neurofault.diagnosis.outcome import Found, NotFound, NotTested, Outcome

if TYPE_CHECKING:
    from neurofault.diagnosis.case import Case

T = TypeVar("T")


class Journal(Protocol):
    def read(self, name: str, digest: str) -> Arrays | None: ...

    def write(self, name: str, digest: str, arrays: Arrays) -> None: ...


@dataclass(frozen=True)
class Form(Generic[T]):
    """How one kind of result becomes arrays, and back. `written` gives None for a result that cannot be kept."""

    written: Callable[[T], Arrays | None]
    read: Callable[[Arrays], T]


def recalled(case: Case, name: str, form: Form[T], work: Callable[[], T]) -> T:
    """The result of the work on this case, from the journal if it is there. So are the notes that the work made."""
    if case.journal is None:
        return work()
    notes = case.subject.notes
    digest = _digest(case)
    entry = case.journal.read(name, digest)
    if entry is not None:
        notes += entry["notes"].tolist()
        return form.read(entry)

    earlier = len(notes)
    result = work()
    entry = form.written(result)
    if entry is not None:
        case.journal.write(name, digest, entry | {"notes": np.array(notes[earlier:], str)})
    return result


def _digest(case: Case) -> str:
    """Of all in which two cases of one run can differ."""
    digest = hashlib.sha256()
    flags = (case.passes, case.in_full, case.weights_are_spoilt, case.all_explained, len(case.choose), len(case.held))
    digest.update(repr(flags).encode())
    arrays = [case.choose, case.held]
    for cure in case.cures:
        digest.update(repr((cure.options, list(cure.weights), cure.network is None)).encode())
        tensors = [*cure.weights.values(), *([] if cure.offsets is None else [cure.offsets])]
        arrays += [tensor.detach().float().cpu().numpy() for tensor in tensors]
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()


def _as_json(value: object) -> np.ndarray:
    return np.array(json.dumps(value, default=lambda number: number.tolist()))


def _options(entry: Arrays) -> Options:
    options = json.loads(entry["options"].item())
    return {name: tuple(value) if name == "bounds" else value for name, value in options.items()}


def _outcome_written(outcome: Outcome) -> Arrays | None:
    """A finding holds rows, weights and triggers, so its experiment is made again."""
    if isinstance(outcome, Found):
        return None
    if isinstance(outcome, NotTested):
        return {"not_tested": _as_json([outcome.reason, outcome.symptom])}
    doubt = {} if outcome.doubt is None else {"doubt": outcome.doubt}
    return {"not_found": _as_json([outcome.symptom, outcome.caveat]), **doubt}


def _outcome(entry: Arrays) -> Outcome:
    if "not_tested" in entry:
        return NotTested(*json.loads(entry["not_tested"].item()))
    symptom, caveat = json.loads(entry["not_found"].item())
    return NotFound(symptom, caveat, entry.get("doubt"))


def _ranking_written(ranking: Ranking) -> Arrays:
    neurons = [asdict(neuron) for neuron in ranking.neurons]
    scores = {} if ranking.scores is None else {"scores": ranking.scores}
    return {"ranking": _as_json([ranking.verdict, ranking.undecided, ranking.suspect is not None, neurons]), **scores}


def _ranking(entry: Arrays) -> Ranking:
    verdict, undecided, has_suspect, listed = json.loads(entry["ranking"].item())
    neurons = tuple(Neuron(**neuron) for neuron in listed)
    suspect = neurons[0] if has_suspect else None
    return Ranking(verdict=verdict, neurons=neurons, suspect=suspect, scores=entry.get("scores"), undecided=undecided)


OPTIONS = Form[Options](lambda options: {"options": _as_json(options)}, _options)
OUTCOME = Form[Outcome](_outcome_written, _outcome)
RANKING = Form[Ranking](_ranking_written, _ranking)
