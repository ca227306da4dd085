"""`robustness`: attacks, CLEVER and everyday changes, for one model or two side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurofault.api.run import DataLike, ModelLike, Run, RunOptions, open_data, opened
from neurofault.core import Data, Model, Need, Network, Subject
from neurofault.core.errors import InputError
from neurofault.core.options import Settings, at_least, names_in, option
from neurofault.core.result import Json, Result, Summary
from neurofault.io.models.load import as_model
from neurofault.papers.measures.clever import clever
from neurofault.search import attacks
from neurofault.search.attack_success import attack_success
from neurofault.search.everyday import everyday

METRICS = (*attacks.ATTACKS, "clever", "everyday")
# How many rows each kind of metric takes by default.
EVERYDAY_ROWS = 1000
ATTACK_SEEDS = 100
CLEVER_SEEDS = 20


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
            which = " that both models get right" if self.against else ""
            lines.append(f"Measured on {self.seeds:,} seeds{which}.")
        if self.metrics.keys() & attacks.ATTACKS:
            lines.append("An attack's value is the share of seeds that it breaks.")
        if "clever" in self.metrics:
            lines += _about_clever(self.metrics["clever"])
        if "everyday" in self.metrics:
            rows = min(self.settings["seeds"] or EVERYDAY_ROWS, self.settings["rows"])
            lines.append(f"An everyday change's value is the accuracy after it, on the first {rows:,} rows.")
        if self.metrics.keys() - {"clever"}:
            lines.append("The columns `from` and `to` give a 95% confidence interval.")
        if not self.metrics:
            where = " in both models" if self.against else ""
            lines.append(f"No input is right{where}, so there are no seeds.")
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
            other_rows = _table({name: self.against[name] for name in self.metrics})
            for row, other in zip(rows, other_rows, strict=True):
                row["second_model"] = other["value"]
                row["difference"] = other["value"] - row["value"]
        return rows


def _about_clever(estimate: Json) -> list[str]:
    lines = [
        f"CLEVER is an estimate, not a certificate. {estimate['good_fits']:.0%} of its Weibull fits are good, "
        f"and {estimate['capped']:.0%} of its scores are capped by the radius."
    ]
    if estimate["capped"]:
        lines.append(
            f"A capped score is only the search radius, {estimate['radius']:g}, and no estimate of the "
            "distance, so the mean is too low. Give a larger --radius."
        )
    return lines


def _table(metrics: dict[str, Json]) -> Iterator[Json]:
    for name, figures in metrics.items():
        if name == "clever":
            yield _row(name, f"mean {figures['norm']}", figures["mean"])
        elif name == "everyday":
            yield from _everyday_rows(figures)
        else:
            yield from _attack_rows(name, figures)


def _everyday_rows(curves: Json) -> Iterator[Json]:
    any_curve = next(iter(curves.values()))
    yield _row("no change", "", any_curve["accuracy"][0], any_curve["intervals"][0])
    for change, curve in curves.items():
        for level, strength in enumerate(curve["strengths"][1:], 1):
            yield _row(change, f"{strength:g} ({curve['unit']})", curve["accuracy"][level], curve["intervals"][level])


def _attack_rows(name: str, figures: Json) -> Iterator[Json]:
    for point in figures["curve"]:
        yield _row(name, f"distance {point['distance']:.4g}", point["success"], point["interval"])
    if "unbounded" in figures:
        yield _row(name, "any distance", figures["unbounded"]["success"], figures["unbounded"]["interval"])


def _row(metric: str, at: str, value: float, ends: Sequence[float | None] = (None, None)) -> Json:
    return {"metric": metric, "at": at, "value": value, "from": ends[0], "to": ends[1]}


def robustness(
    model: ModelLike,
    data: DataLike,
    *,
    metric: str | Sequence[str] | None = None,
    distance: float | Sequence[float] | None = None,
    seeds: int | None = None,
    against: ModelLike | None = None,
    norm: str = "l2",
    radius: float | None = None,
    batches: int = 20,
    samples: int = 64,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Robustness:
    """Measure the attack success rate, CLEVER scores, or the accuracy under everyday changes.

    Args:
        model: A torch module, a `Model`, or the name of a model's file.
        data: A `Data`, a pair `(x, y)`, a Dataset, a DataLoader, or the name of a file or folder.
        metric: One or more of fgsm, pgd, deepfool, jsma, autoattack, clever and everyday. The default is everyday for
            images and audio, or else pgd.
        distance: The attacks' largest change. Several values give a curve.
        seeds: How many rows to measure on. The default is 100, or 20 for clever and 1,000 for everyday.
        against: A second model, which is measured on the rows that both get right.
        norm: For clever, "l1", "l2" or "linf".
        radius: For clever, the radius to sample in, which caps the scores.
        batches: For clever, how many maxima to fit.
        samples: For clever, the points in each batch.
        seed: The random seed.
        device: Where to run, such as "cpu" or "cuda:1". The default is CUDA if there is a GPU.
        batch_size: The inputs per forward pass. The default depends on the model.

    Returns:
        The `metrics` by name.

    Examples:
        >>> data = nf.load_data("demo/digits.npz", limit=300)
        >>> result = nf.robustness("demo/faulty.safetensors", data, metric="clever", seeds=2, batches=5)
        >>> len(result.metrics["clever"]["scores"])
        2
    """
    sampling = Sampling(norm=norm, radius=radius, batches=batches, samples=samples)
    data = open_data(data)
    names = names_in(metric, METRICS, "metric") if metric else []
    at_least("seeds", seeds, 1)
    with opened(model, data, RunOptions(seed, device, batch_size)) as run:
        network = run.subject.network
        if not names:
            names = ["everyday" if network.offers(Need.SIGNALS) else "pgd"]
        given_distances = [None] if distance is None else np.ravel(distance).tolist()
        distances = [run.budget(given).distance for given in given_distances]
        _require_measurable(network, names)
        second_model = None if against is None else as_model(against)
        settings = {"metric": names, "distance": distances, "seeds": seeds, "against": second_model}
        first = run.begin(settings | vars(sampling))
        second = None if second_model is None else _attach_second(run, second_model, data)

        right = first.evaluation.passed
        if second is not None:
            right = right & second.evaluation.passed
        usual_seeds = CLEVER_SEEDS if "clever" in names else ATTACK_SEEDS
        seed_rows = np.flatnonzero(right)[: seeds or usual_seeds]
        measurement = _Measurement(names, seed_rows, seeds or EVERYDAY_ROWS, distances, sampling)

        result = Robustness(seeds=len(seed_rows), metrics=measurement.of(first))
        if second is not None:
            result = replace(result, against=measurement.of(second) | {"accuracy": second.evaluation.accuracy})
        return run.stamp(result)


def _require_measurable(network: Network, metrics: list[str]) -> None:
    network.require_numbers("`robustness`")
    network.require(Need.ONE_ANSWER, "`robustness`", "Use `diagnose` or `check`.")
    if metrics != ["everyday"]:
        advice = "Use `generate`, which gives the share of seeds that small changes break."
        network.require(Need.CLASS_SCORES, "An attack, or CLEVER,", advice)


def _attach_second(run: Run, model: Model, data: Data) -> Subject:
    second = run.stack.enter_context(opened(model, data, run.options)).subject
    if second.task.count != run.subject.task.count:
        raise InputError(f"{model} has other classes than the model. Give --against one for the same task.")
    return second


@dataclass(frozen=True)
class _Measurement:
    """What is measured on each model. `everyday` is an accuracy, so it takes the first rows, right or wrong."""

    metrics: Sequence[str]
    seeds: np.ndarray
    everyday_rows: int
    distances: Sequence[float]
    sampling: Sampling

    def of(self, subject: Subject) -> dict[str, Json]:
        sampling = self.sampling
        figures = {}
        for name in self.metrics:
            if name == "everyday":
                figures[name] = everyday(subject, np.arange(min(self.everyday_rows, len(subject))))
            elif not len(self.seeds):
                continue
            elif name == "clever":
                figures[name] = clever(
                    subject, self.seeds, sampling.norm, sampling.radius, sampling.batches, sampling.samples
                )
            else:
                figures[name] = attack_success(subject, name, self.seeds, self.distances)
        return figures
