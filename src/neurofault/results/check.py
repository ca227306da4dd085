"""`check`: accuracy, localization, generation and the gate in one run, with the work scaled to the model."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from neurofault.base.result import Json, Summary
from neurofault.core import Arrays, Subject, cut
from neurofault.diagnoses.diagnose import Diagnosed
from neurofault.gate.conditions import Condition
from neurofault.generators.found import Found
from neurofault.generators.judge import Budget, Search
from neurofault.generators.shrink import shrink
from neurofault.generators.table import GENERATORS, DeepSensor, Noise, Rivals
from neurofault.localizers.ranking import Ranking
from neurofault.report import page
from neurofault.results import comparison as compare
from neurofault.results.diagnosis import (
    Findings,
    accuracy_line,
    coverage_of,
    group_lines,
    groups_of,
    label_lines,
    labels_of,
    stated,
)
from neurofault.results.plan import SEEDS, STAGE
from neurofault.results.repair import Repair
from neurofault.results.suite import Suite
from neurofault.runs import folder
from neurofault.runs.inputs import files_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Record:
    """What a check found, beyond the results of its parts."""

    conditions: list[Condition]
    baseline: Json | None
    curve: Json | None
    overlap: Json | None
    arrays: dict[str, Arrays]

    @property
    def exhibits(self) -> Arrays:
        return self.arrays["exhibits"]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Check(Findings):
    """`passed` says whether every condition held. `verdict` says in plain sentences what the `findings` do not."""

    localize: Ranking
    generate: Suite
    repair: Repair | None = None
    passed: bool
    verdict: tuple[str, ...]
    _record: Record
    _planted: Json | None = None  # by the demo

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        """Write the run folder, with its report."""
        with folder.claim(Path(path), force, files_of(self)) as claimed:
            claimed.write(self.to_dict(), self._record.arrays)

    def figures(self) -> dict[str, Figure]:
        """The report's charts, by name. Each is there when the run has the data for it."""
        from neurofault.report import figures

        return figures.figures(self.to_dict(), self._record.exhibits)

    def _fields(self) -> Json:
        record, parts = self._record, {"localize": self.localize, "generate": self.generate, "repair": self.repair}
        found = (
            super()._fields()
            | {"passed": self.passed, "verdict": self.verdict}
            | {n: p and p.to_dict() for n, p in parts.items()}
        )
        found |= {"conditions": list(map(asdict, record.conditions)), "baseline": record.baseline}
        found |= {
            "curve": record.curve,
            "overlap": record.overlap,
            "next_command": str(record.exhibits["advice_command"]),
        }
        return found | ({"planted": self._planted} if self._planted else {})

    def summary(self) -> Summary:
        sentences = [*stated(self.findings), *self.verdict[1:]]
        return replace(self.localize.summary(), sentences=sentences, opening=self.verdict[0])

    def __repr__(self) -> str:
        return f"{super().__repr__()}\nNext: {self._record.exhibits['advice_call']}"

    def _repr_html_(self) -> str:
        return page.framed(self.to_dict(), self._record.exhibits)


def smallest(subject: Subject, found: Found) -> Arrays | None:
    """The likeliest failure of each of the first seeds, shrunk. None where that cannot be done in good time."""
    network, failures = subject.network, found.failures
    sources = np.intersect1d(failures["source"], found.rows[:SEEDS])
    if network.space.kind == "text" or not len(sources):  # failures of text are shrunk already
        return {key: one[np.isin(failures["source"], sources)] for key, one in failures.items()}
    if network.cost * len(sources) * 100 > STAGE / 2 or not GENERATORS.get(found.method, Noise).needs_gradients:
        return None
    parts = []
    for shard in cut(sources, network, 100):
        search = Search(network, subject.batch(shard), Budget(distance=found.budget.distance, norm=found.budget.norm))
        scores = search.look(search.everyone, search.x * 0).scores.cpu().numpy()
        own = [np.flatnonzero(failures["source"] == row) for row in shard]
        if network.task.has_classes:
            own = [
                mine[np.argsort(-score[failures["predicted"][mine]])] for mine, score in zip(own, scores, strict=True)
            ]
        likeliest = np.array([mine[0] for mine in own])
        change = network.space.change(search.seeds.stored, failures["x"][likeliest])
        search.evaluate(search.everyone, network.tensor(change))
        shrink(search, 6)
        shrunk = search.verdict()  # a failure that needs another category is not among them
        parts += [shrunk, {key: one[likeliest[~np.isin(shard, shrunk["source"])]] for key, one in failures.items()}]
    return {key: np.concatenate([part[key] for part in parts]) for key in failures}


def curve(found: Found, smallest: Arrays | None) -> Json | None:
    """For the first seeds, the least distance found to break each."""
    return (
        None
        if smallest is None
        else {"seeds": len(found.rows[:SEEDS]), "distances": sorted(smallest["distance"].tolist())}
    )


def overlap(subject: Subject, found: Found) -> Json | None:
    """For DeepSensor: the excitable neurons that a small swarm shares with `rivals` and `noise`, on a few seeds."""
    queries = 600
    seeds = min(len(found.rows), 20, int(STAGE / 4 / (subject.network.cost * 4 * queries)))
    if found.method != "deepsensor" or not seeds:
        return None
    return compare.compare(
        subject, [DeepSensor(), Rivals()], replace(found.budget, queries=queries), seeds, 1, ()
    ).overlap


def verdict(
    subject: Subject, diagnosed: Diagnosed, ranking: Ranking, found: Found, repair: Repair | None, record: Record
) -> tuple[str, ...]:
    network, lines = subject.network, [accuracy_line(subject), *coverage_of(diagnosed)]
    lines += [*group_lines(groups_of(subject)), *label_lines(labels_of(subject))]
    if "neuron" in diagnosed.not_tested and ranking.neurons:  # then no finding speaks for the ranking
        top = ", ".join(f"{neuron} ({neuron.score:.2g})" for neuron in ranking.neurons[:3])
        lines.append(f"Top neurons by {ranking.settings['method']}: {top}.")
    element, columns = "pixel" if network.space.main.kind == "image" else "value", subject.data.origin.columns
    limit = f"no {element} by more than {100 * found.budget.distance:.3g}% of its range"
    limit += ", and at most one category for a similar one" * bool(
        columns and (columns.categorical & ~columns.frozen).any()
    )
    if network.space.kind == "text":
        limit = f"typing slips and other edits in up to {100 * found.budget.distance:.3g}% of the words"
    seeds, broken, failures = len(found.rows), len(found.broken), len(found.failures["x"])
    if broken:
        lines.append(
            f"Small changes ({limit}) make it fail on {broken:,} of {seeds:,} inputs that it had right "
            f"({broken / seeds:.0%}), giving {failures:,} failure{'s' * (failures > 1)} to test against."
        )
    elif seeds and found.untested == seeds:
        lines.append(f"None of the {seeds:,} inputs tried could be tested with small changes ({limit}).")
    elif seeds:
        lines.append(f"No small change ({limit}) was found that breaks any of {seeds:,} inputs that it has right.")
    if record.baseline:
        changes = "Inputs since the baseline: {newly_broken:,} newly broken, {newly_fixed:,} newly fixed."
        lines.append(changes.format(**record.baseline))
    return (*lines, *([repair.verdict] if repair else []), *map(str, record.conditions))
