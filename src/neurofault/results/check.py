"""`check`: accuracy, localization, generation and the gate in one run, with the work scaled to the model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from neurofault.base.result import Json, Result
from neurofault.core import Arrays, Shard, Subject, cut
from neurofault.gate import conditions as gate
from neurofault.generators.judge import Reach, Search
from neurofault.generators.shrink import shrink
from neurofault.localizers.ranking import Ranking
from neurofault.repairs.scoring import Repair
from neurofault.report import page
from neurofault.results import comparison as compare
from neurofault.results.suite import Suite
from neurofault.runs import folder

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STAGE = 4e12  # multiply-adds that one stage may take by default: about a minute and a half on two cores
HEAVY = 5e8  # multiply-adds per input, above which the default methods are swapped for cheaper ones
SEEDS = 200


@dataclass(frozen=True)
class Plan:
    """The defaults that suit a model's cost."""

    heavy: bool
    rows: int
    seeds: int

    @classmethod
    def of(cls, cost: int, queries: int) -> Plan:
        """`queries` is what the generator spends on a seed."""
        return cls(cost > HEAVY, max(int(STAGE / cost), 100), int(np.clip(STAGE / (cost * queries), 4, SEEDS)))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Check(Result):
    """`passed` says whether every condition held. `verdict` is the finding in plain sentences."""

    localize: Ranking
    generate: Suite
    repair: Repair | None = None
    passed: bool
    verdict: tuple[str, ...]
    _details: Json  # conditions, next_command, baseline, curve and overlap
    _arrays: dict[str, Arrays]

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        """Write the run folder, with its report."""
        with folder.claim(Path(path), force) as claimed:
            claimed.write(self.to_dict(), self._arrays)

    def figures(self) -> dict[str, Figure]:
        """The report's charts, by name. Each is there when the run has the data for it."""
        from neurofault.report import figures

        return figures.figures(self.to_dict(), self._arrays["exhibits"])

    def _fields(self) -> Json:
        parts = {"localize": self.localize, "generate": self.generate, "repair": self.repair}
        return (
            {"passed": self.passed, "verdict": self.verdict}
            | {n: p and p.to_dict() for n, p in parts.items()}
            | self._details
        )

    def _opening(self) -> list[str]:
        return list(self.verdict[:1])

    def _sentences(self) -> list[str]:
        top = ", ".join(f"{neuron} ({neuron.score:.2g})" for neuron in self.localize.neurons[:3])
        # Long names would push the summary off the screen, and the verdict has the first of them.
        ranked = [f"Top neurons by {self.localize.settings['method']}: {top}."] if 0 < len(top) < 130 else []
        return [*self.verdict[1:], *ranked, f"Next: {self._details['next_command']}"]

    def __repr__(self) -> str:
        step = f"Next: {self._arrays['exhibits']['advice_call']}"
        return "\n".join([*self._opening(), *self.notes, *self._sentences()[:-1], step])

    def _rows(self) -> list[Json]:
        return self.localize._rows()

    def _bars(self) -> tuple[str, dict[str, float]]:
        return self.localize._bars()

    def _repr_html_(self) -> str:
        return page.framed(self.to_dict(), self._arrays["exhibits"])


def curve(subject: Subject, suite: Suite) -> Json | None:
    """For the first seeds, the least distance found to break each, by shrinking its likeliest failure."""
    network, rows, reach = subject.network, suite._found.rows[:SEEDS], suite._reach
    sources = np.intersect1d(suite.source, rows)
    if network.anatomy.cost * len(sources) * 100 > STAGE / 2 or suite._method in ("noise", "deephunter"):
        return None
    distances: list[float] = []
    for piece in cut(sources, network, 100):
        shard = subject.shard(piece)
        search = Search(network, Shard(piece, shard.stored, shard.y), Reach(distance=reach.distance, norm=reach.norm))
        scores = search.look(search.everyone, search.x * 0).scores.cpu().numpy()
        own = [np.flatnonzero(suite.source == row) for row in piece]
        if not network.regression:
            own = [mine[np.argsort(-score[suite.predicted[mine]])] for mine, score in zip(own, scores, strict=True)]
        search.evaluate(
            search.everyone, network.tensor(network.space.change(shard.stored, suite.x[[mine[0] for mine in own]]))
        )
        shrink(search, 6)
        distances += search.verdict()["distance"].tolist()
    return {"seeds": len(rows), "distances": sorted(distances)}


def overlap(subject: Subject, suite: Suite) -> Json | None:
    """For DeepSensor: the excitable neurons that a small swarm shares with `rivals` and `noise`, on a few seeds."""
    queries = 600
    seeds = min(suite.seeds, 20, int(STAGE / 4 / (subject.network.anatomy.cost * 4 * queries)))
    if suite._method != "deepsensor" or not seeds:
        return None
    reach = replace(suite._reach, queries=queries)
    return compare.compare(subject, ["deepsensor", "rivals"], reach, seeds, 1, ()).overlap


def verdict(subject: Subject, ranking: Ranking, suite: Suite, repair: Repair | None, details: Json) -> tuple[str, ...]:
    outcome, space = subject.outcome, subject.network.space
    right = "are within tolerance" if subject.network.regression else "are right"
    wrong = int((~outcome.passed).sum())
    rest = f"; {wrong:,} {'is' if wrong == 1 else 'are'} not" if wrong else ""
    lines = [
        f"{outcome.accuracy:.2%} of the model's answers on {len(subject):,} inputs {right}{rest}.",
        ranking.verdict,
    ]
    distance = suite._reach.distance
    limit = f"no {'pixel' if space.kind == 'image' else 'value'} by more than {100 * distance:.3g}% of its range"
    if suite.broken:
        lines.append(
            f"Small changes ({limit}) make it fail on {suite.broken:,} of {suite.seeds:,} inputs that it had right "
            f"({suite.broken / suite.seeds:.0%}), giving {suite.failures:,} failure{'s' * (suite.failures > 1)} "
            "to test against."
        )
    elif suite.seeds:
        lines.append(
            f"No small change ({limit}) was found that breaks any of {suite.seeds:,} inputs that it has right."
        )
    if baseline := details["baseline"]:
        lines.append(
            "Inputs since the baseline: {newly_broken:,} newly broken, {newly_fixed:,} newly fixed.".format(**baseline)
        )
    lines += [repair.verdict] if repair else []
    return (*lines, *gate.stated(details["conditions"]))
