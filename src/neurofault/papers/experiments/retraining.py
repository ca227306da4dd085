"""DeepSensor, section 6.2: retrains a network on a method's examples, and measures its robustness before and after."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import product

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from neurofault.core import Data, Need, Subject, Weights, with_weights
from neurofault.core.result import Json
from neurofault.diagnosis.repairs import training
from neurofault.papers.experiments import searches
from neurofault.papers.experiments.bench import Bench, Loaded
from neurofault.papers.experiments.scales import Size
from neurofault.papers.experiments.specimens import DISTANCE, Specimen
from neurofault.papers.measures.clever import clever
from neurofault.papers.methods import RETRAINING_EPOCHS, RETRAINING_RATE
from neurofault.search.attack_success import attack_success

CLEVER = "clever"
BOUNDED_ATTACKS = ("pgd", "fgsm")


@dataclass(frozen=True)
class Metric:
    name: str  # an attack, or CLEVER
    share: float = 1  # of the data set's distance


@dataclass(frozen=True)
class _Measured:
    value: float  # an attack's success rate, or the mean CLEVER score
    accuracy: float
    seeds: int


def gains(
    specimens: Sequence[Specimen], methods: Sequence[str], metrics: Sequence[Metric], bench: Bench, data: str
) -> pd.DataFrame:
    """One row for each model, method, repeat and metric.

    `gain` is the fall in an attack's success, or the rise in CLEVER. The repeats train on the same examples in another
    order, and each is measured on its own share of the test data.
    """
    rows = []
    for original in bench.each(specimens, data, "retrained"):
        for method, repeat in product(methods, range(original.size.repeats)):
            retrained = _retrained(bench, original, method, repeat)
            row = {"model": original.specimen.label, "method": method, "repeat": repeat}
            for metric in metrics:
                rows.append(row | _compared(bench, original.part(repeat), retrained.part(repeat), metric))
    return pd.DataFrame(rows)


def _compared(bench: Bench, original: Loaded, retrained: Loaded, metric: Metric) -> Json:
    distance = DISTANCE[original.specimen.data] * metric.share
    before = _measured(bench, original, metric.name, distance)
    after = _measured(bench, retrained, metric.name, distance)
    return {
        "metric": f"{metric.name} at {distance:.2g}" if metric.name in BOUNDED_ATTACKS else metric.name,
        "before": before.value,
        "after": after.value,
        "gain": after.value - before.value if metric.name == CLEVER else before.value - after.value,
        "accuracy before": before.accuracy,
        "accuracy after": after.accuracy,
        "seeds": before.seeds,
        "full": metric.share == 1,
    }


def _retrained(bench: Bench, loaded: Loaded, method: str, repeat: int) -> Loaded:
    """Retrains as `repair --method retrain` does, but keeps the weights whether or not they help."""
    examples = searches.examples(bench, loaded, method, loaded.size.retrained, "train")
    data = Data(np.concatenate([examples["x"], examples["final"]]), np.tile(examples["y"], 2))
    seed = bench.seed + repeat

    def work() -> Json:
        with bench.attach(loaded.model, data) as subject:

            def batch(rows: np.ndarray, weights: Weights, step: int) -> tuple[Tensor, Tensor]:
                return subject.tensors(rows)

            trained = training.train(subject.network, len(data), batch, RETRAINING_EPOCHS, RETRAINING_RATE, seed)
        return {name: tensor.cpu().numpy() for name, tensor in trained.items()}

    settings = {"work": "retrain", "epochs": RETRAINING_EPOCHS, "rate": RETRAINING_RATE, "repeat": repeat}
    cell = bench.cell(loaded, settings, work, data)
    weights = {name: torch.from_numpy(array) for name, array in cell.items()}
    return loaded.with_model(with_weights(loaded.model, weights))


def _measured(bench: Bench, loaded: Loaded, metric: str, distance: float) -> _Measured:
    size = loaded.size
    seeds = (size.clever.seeds if metric == CLEVER else size.attacked) // size.repeats
    settings = {"metric": metric, "count": seeds, "distance": distance}
    if metric == CLEVER:
        settings |= asdict(size.clever)

    def work() -> Json:
        with bench.attach_as_command(loaded.model, loaded.test) as subject:
            value = _robustness(subject, subject.seeds(seeds), metric, distance, size)
            return {"value": value, "accuracy": subject.evaluation.accuracy}

    cell = bench.cell(loaded, settings, work)
    return _Measured(float(cell["value"]), float(cell["accuracy"]), seeds)


def _robustness(subject: Subject, rows: np.ndarray, metric: str, distance: float, size: Size) -> float:
    """The mean CLEVER score, or an attack's success rate. An attack that takes no distance is judged without one."""
    advice = "Use `generate`, which gives the share of seeds that small changes break."
    subject.network.require(Need.CLASS_SCORES, "An attack, or CLEVER,", advice)
    if not len(rows):
        return np.nan
    if metric == CLEVER:
        scores = clever(subject, rows, norm="l2", radius=None, batches=size.clever.batches, samples=size.clever.samples)
        return scores["mean"]
    rates = attack_success(subject, metric, rows, [distance])
    return rates.get("unbounded", rates)["success"]
