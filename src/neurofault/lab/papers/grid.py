"""DeepFault's runner: the whole grid of measures, values of k and classes on one network, from one pass for spectra."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from neurofault.base.result import Json
from neurofault.core import Arrays, Data, Subject
from neurofault.generators import driver
from neurofault.generators.deepfault import prepared
from neurofault.generators.judge import Budget
from neurofault.generators.table import DeepFault
from neurofault.lab.papers import specimens
from neurofault.lab.papers.bench import Bench, Loaded, Unavailable
from neurofault.localizers.random import draw
from neurofault.localizers.ranking import Focus
from neurofault.localizers.spectrum import MEASURES, spectra
from neurofault.reading.attach import attach

NETWORKS = (
    specimens.MNIST_1,
    specimens.MNIST_2,
    specimens.MNIST_3,
    specimens.CIFAR_1,
    specimens.CIFAR_2,
    specimens.CIFAR_3,
)
# Section 5.1.
TOPS = {"mnist": (1, 2, 3, 5, 10), "cifar10": (10, 20, 30, 40, 50)}
STEP = {"mnist": 1.0, "cifar10": 10.0}
DISTANCE, RANDOM_RUNS, STAR = 0.1, 5, 3.0
WHITE = {"mnist": 1.0, "cifar10": 255.0}


def _sweep(subject: Subject, tops: Sequence[int], steps: Sequence[float], per_class: int) -> Json:
    """Arrays over (trials, seeds), where a trial is a step and a k, with a measure or with one random run."""
    network, anatomy = subject.network, subject.network.anatomy
    by_class = spectra(subject, [Focus(label) for label in range(network.task.count)])
    rng = np.random.default_rng(subject.seed)
    ranked = [label for label, spectrum in enumerate(by_class) if spectrum.has_failures]
    drawn = [rng.permutation(subject.seeds(None, label))[:per_class] for label in ranked]
    if not sum(map(len, drawn)):
        raise Unavailable("no class has both passes and failures in the test data")
    rows = np.concatenate(drawn)
    before, trials = network.values(subject.tensors(rows)[0]).cpu().numpy(), []
    for step, k in product(steps, tops):
        for measure in (*MEASURES, *["random"] * RANDOM_RUNS):
            if measure == "random":
                order = np.stack([draw(anatomy, spectrum, k, STAR, rng) for spectrum in by_class])
            else:
                order = np.stack([anatomy.best(spectrum.scores(measure, STAR), tops[-1]) for spectrum in by_class])
            generator, started = prepared(DeepFault(top=k, step=step), order[:, :k]), time.perf_counter()
            each = driver.find(subject, generator, Budget(distance=DISTANCE), rows, finals=True).per_seed
            seconds, own = (time.perf_counter() - started) / len(rows), order[subject.y[rows]]
            rose = np.take_along_axis(network.values(network.decode(each["final"])).cpu().numpy() > before, own, 1)
            trial: Json = {name: each[name] for name in ("loss", "correct", "l1", "l2", "linf", "raised")}
            trial |= {f"top {most}": rose[:, :most].mean(1) for most in tops}
            trial |= {"depth": anatomy.depth[own[:, :k]].mean(1) + 1, "seconds": np.full(len(rows), seconds)}
            layers = np.bincount(anatomy.depth[order[ranked, :k]].ravel(), minlength=len(anatomy.layers))
            trial |= {"step": step, "k": k, "measure": measure, "layers": layers, "example": each["final"][0]}
            trials.append(trial)
    kinds = [layer.kind for layer in anatomy.layers]
    fixed = {"class": subject.y[rows], "seed": subject.batch(rows[:1]).stored[0], "kinds": kinds}
    return {name: np.stack([trial[name] for trial in trials]) for name in trials[0]} | fixed


def _work(bench: Bench, on: Loaded, tops: Sequence[int], steps: Sequence[float]) -> Json:
    x, white = np.asarray(on.test.x), WHITE[on.specimen.data]
    # The authors' synthesized inputs are not rounded to grey levels, so the seeds are given as real numbers.
    real = x.astype(np.float32) * np.float32(white) / (255 if x.dtype.kind in "iu" else 1)
    with attach(on.model, Data(real, on.test.y), **bench.running) as subject:
        return _sweep(subject, tops, steps, on.size.per_class)


def _cells(bench: Bench, data: str, steps: Sequence[float] = ()) -> dict[str, Arrays]:
    """The paper's grid, or its least k with other `steps`."""
    tops, steps = (TOPS[data][:1], steps) if steps else (TOPS[data], (STEP[data],))
    settings = {"work": "grid", "k": tops, "steps": steps, "distance": DISTANCE, "runs": RANDOM_RUNS}
    return {
        on.specimen.name: bench.cell(
            on, settings | {"seeds": on.size.per_class}, partial(_work, bench, on, tops, steps)
        )
        for on in bench.each(NETWORKS, data, "per_class")
    }


def inputs(bench: Bench, data: str, steps: Sequence[float] = ()) -> pd.DataFrame:
    """One row per synthesized input. `change` is its L1 distance as a share of the greatest possible."""
    frames = []
    for name, cell in _cells(bench, data, steps).items():
        shape = cell["loss"].shape
        columns = {key: cell[key] for key in cell if key in ("loss", "raised", "depth", "seconds") or "top" in key}
        columns |= {key: cell[key] * WHITE[data] for key in ("l1", "l2", "linf")}
        columns |= {"accuracy": cell["correct"].astype(float), "change": cell["l1"] / cell["seed"].size}
        columns |= {key: cell[key][:, None] for key in ("step", "k", "measure")} | {"class": cell["class"]}
        flat = {key: np.broadcast_to(column, shape).ravel() for key, column in columns.items()}
        frames.append(pd.DataFrame({"network": name} | flat))
    return pd.concat(frames, ignore_index=True)


def layers(bench: Bench, data: str) -> pd.DataFrame:
    """Each hidden layer's share of the suspicious neurons of all classes, at the greatest k."""
    return pd.DataFrame(
        {"network": name, "k": k, "measure": measure, "layer": place, "kind": kind, "share": count / counts.sum()}
        for name, cell in _cells(bench, data).items()
        for k, measure, counts in zip(cell["k"], cell["measure"], cell["layers"], strict=True)
        if k == TOPS[data][-1] and measure != "random"
        for place, (kind, count) in enumerate(zip(cell["kinds"], counts, strict=True), 1)
    )


def examples(bench: Bench, data: str) -> pd.DataFrame:
    """The first seed of the last network, and what each measure makes of it at the greatest k."""
    name, cell = _cells(bench, data).popitem()
    last = dict(zip(cell["measure"], cell["example"], strict=True))
    return pd.DataFrame(
        {"network": name, "method": method, "image": image / WHITE[data]}
        for method, image in ({"seed": cell["seed"]} | last).items()
    )
