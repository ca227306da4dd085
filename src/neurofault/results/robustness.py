"""`robustness`: attacks, CLEVER and everyday changes, for one model or two side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from neurofault.base.options import Settings, option
from neurofault.base.progress import track
from neurofault.base.result import Json, Result, Summary
from neurofault.base.statistics import interval
from neurofault.core import Subject, cut
from neurofault.generators import attacks
from neurofault.generators.judge import Budget, Search
from neurofault.metrics.clever import clever
from neurofault.metrics.everyday import everyday

METRICS = (*attacks.ATTACKS, "clever", "everyday")
ROWS = 1000  # that `everyday` takes by default


@dataclass(frozen=True, kw_only=True)
class Sampling(Settings):
    """CLEVER's. DeepSensor has 500 batches of 1,024 samples."""

    norm: str = option("l2", "", choices=("l1", "l2", "linf"))
    radius: float | None = option(None, "", least=1e-12)
    batches: int = option(20, "", least=3)
    samples: int = option(64, "", least=1)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Robustness(Result):
    """`metrics` has each metric's figures by its name. `against` has a second model's, and its `accuracy`."""

    seeds: int
    metrics: dict[str, Json]
    against: Json | None = None

    def _fields(self) -> Json:
        scores = {"scores": self.metrics["clever"]["scores"]} if "clever" in self.metrics else {}
        return {"seeds": self.seeds, **self.metrics, **scores, "against": self.against, "table": self._rows()}

    def summary(self) -> Summary:
        lines = []
        if self.metrics.keys() - {"everyday"}:
            lines.append(f"Measured on {self.seeds:,} seeds{' that both models get right' * bool(self.against)}.")
        if self.metrics.keys() & attacks.ATTACKS:
            lines.append("An attack's value is the share of seeds that it breaks.")
        if estimate := self.metrics.get("clever"):
            lines.append(
                f"CLEVER is an estimate, not a certificate. {estimate['good_fits']:.0%} of its Weibull fits are good, "
                f"and {estimate['capped']:.0%} of its scores are capped by the radius."
            )
            if estimate["capped"]:
                lines.append(
                    f"A capped score is only the search radius, {estimate['radius']:g}, and no estimate of the "
                    "distance, so the mean is too low. Give a larger --radius."
                )
        if "everyday" in self.metrics:
            rows = min(self.settings["seeds"] or ROWS, self.settings["rows"])
            lines.append(f"An everyday change's value is the accuracy after it, on the first {rows:,} rows.")
        if self.metrics.keys() - {"clever"}:
            lines.append("From and to are a 95% interval.")
        if not self.metrics:
            lines.append(f"No input is right{' in both models' * bool(self.against)}, so there are no seeds.")
        elif self.against:
            lines.append(
                f"The second model's accuracy is {self.against['accuracy']:.2%}. "
                "The difference is its value minus the first model's."
            )
        rows = self._rows()
        return Summary(lines, rows, "value", {f"{row['metric']} {row['at']}": row["value"] for row in rows})

    def _rows(self) -> list[Json]:
        rows = list(_table(self.metrics))
        if self.against:
            for row, other in zip(rows, _table({name: self.against[name] for name in self.metrics}), strict=True):
                row |= {"second_model": other["value"], "difference": other["value"] - row["value"]}
        return rows


def _table(metrics: dict[str, Json]) -> Iterator[Json]:
    def row(metric: str, at: str, value: float, ends: Sequence[float | None] = (None, None)) -> Json:
        return {"metric": metric, "at": at, "value": value, "from": ends[0], "to": ends[1]}

    for name, found in metrics.items():
        if name == "clever":
            yield row(name, f"mean {found['norm']}", found["mean"])
        elif name == "everyday":
            any_curve = next(iter(found.values()))
            yield row("no change", "", any_curve["accuracy"][0], any_curve["intervals"][0])
            for change, curve in found.items():
                for level, strength in enumerate(curve["strengths"][1:], 1):
                    yield row(
                        change, f"{strength:g} ({curve['unit']})", curve["accuracy"][level], curve["intervals"][level]
                    )
        else:
            yield from (
                row(name, f"distance {point['distance']:.4g}", point["success"], point["interval"])
                for point in found["curve"]
            )
            if "unbounded" in found:
                yield row(name, "any distance", found["unbounded"]["success"], found["unbounded"]["interval"])


def _attack(subject: Subject, name: str, rows: np.ndarray, distances: Sequence[float]) -> Json:
    """ART proposes, and our judge decides, as for any generator."""
    network, unbounded = subject.network, name in attacks.UNBOUNDED
    levels = [*distances, *[1.0] * unbounded]
    broken = np.zeros(len(levels), int)
    for piece in track(cut(rows, network, 120), name):
        batch, change = subject.batch(piece), None
        for level, distance in enumerate(levels):
            search = Search(network, batch, Budget(distance=distance))
            if change is None or not unbounded:
                # ART gets the distance that the dtype can hold, such as 25/255 for 0.1, so that no step is wasted.
                storable = float(search.ball.high.maximum(-search.ball.low).max())
                change = attacks.attack(network, name, search.x, search.y, storable, subject.seed + int(piece[0]))
            broken[level] += int((search.evaluate(search.everyone, change).scores.argmax(1) != search.label).sum())
    points = [{"success": count / len(rows), "interval": interval(count, len(rows))} for count in broken]
    curve = [{"distance": distance} | point for distance, point in zip(distances, points, strict=False)]
    return curve[-1] | {"curve": curve} | ({"unbounded": points[-1]} if unbounded else {})


def measure(
    subject: Subject,
    metrics: Sequence[str],
    seeds: np.ndarray,
    rows: int,
    distances: Sequence[float],
    sampling: Sampling,
) -> dict[str, Json]:
    """`everyday` is an accuracy, so it takes the first `rows`, right or wrong. The others take the seeds."""
    found = {}
    for name in metrics:
        if name == "everyday":
            found[name] = everyday(subject, np.arange(min(rows, len(subject))))
        elif len(seeds) and name == "clever":
            found[name] = clever(subject, seeds, sampling.norm, sampling.radius, sampling.batches, sampling.samples)
        elif len(seeds):
            found[name] = _attack(subject, name, seeds, distances)
    return found
