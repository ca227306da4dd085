"""Runs DeepFault's grid of measures, values of k and classes on a network. One pass gives the spectra for all of it."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from neurofault.core import Arrays, Budget, Data, Subject
from neurofault.core.result import Json
from neurofault.diagnosis.localizers.ranking import Focus
from neurofault.papers.deepfault.random import draw
from neurofault.papers.deepfault.spectrum import MEASURES, spectra
from neurofault.papers.deepfault.synthesis import prepared
from neurofault.papers.experiments import published, specimens
from neurofault.papers.experiments.bench import Bench, Loaded
from neurofault.papers.experiments.errors import Unavailable
from neurofault.papers.methods import DeepFault
from neurofault.search import driver

NETWORKS = (
    specimens.MNIST_1,
    specimens.MNIST_2,
    specimens.MNIST_3,
    specimens.CIFAR_1,
    specimens.CIFAR_2,
    specimens.CIFAR_3,
)
# These settings are from section 5.1.
TOPS = {"mnist": (1, 2, 3, 5, 10), "cifar10": (10, 20, 30, 40, 50)}  # the values of k
STEP = {"mnist": 1.0, "cifar10": 10.0}
# A step multiplies a gradient, whose scale is each network's own, and the authors' CIFAR networks are not public. So
# on ours the step is the one that gives the paper's mean L1 distance at its least k.
DISTANCE_TO_MATCH = {"cifar10": published.DISTANCES["cifar10"][10][0]}
STEP_ROUNDS = 4
DISTANCE = 0.1
RANDOM_RUNS = 5
STAR = 3.0
WHITE = {"mnist": 1.0, "cifar10": 255.0}  # the greatest value of a pixel, as the networks take it
NORMS = ("l1", "l2", "linf")


@dataclass(frozen=True)
class Plan:
    """The trials on one network."""

    tops: Sequence[int]
    steps: Sequence[float]
    per_class: int  # seeds
    repeats: int = 1  # Each draws its own seeds and random neurons.
    l1: float | None = None  # in grey levels. If it is given, the step is changed until it gives this distance.


@dataclass(frozen=True)
class _Seeds:
    """What all trials on one network start from."""

    rows: np.ndarray
    classes: list[int]  # those with failures, which alone have suspicious neurons
    activations: np.ndarray  # (seeds, neurons)


def inputs(bench: Bench, data: str, steps: Sequence[float] = ()) -> pd.DataFrame:
    """One row per synthesized input. `change` is its L1 distance as a share of the greatest possible."""
    frames = []
    for network, cell in _cells(bench, data, steps).items():
        shares_raised = [name for name in cell if name.startswith("top ")]
        columns = {
            **{name: cell[name] for name in ("loss", "raised", *shares_raised, "depth", "seconds")},
            **{norm: cell[norm] * WHITE[data] for norm in NORMS},
            "accuracy": cell["correct"].astype(float),
            "change": cell["l1"] / cell["seed"].size,
            **{name: cell[name][:, None] for name in ("repeat", "step", "k", "measure")},
            "class": cell["class"],
        }
        trials_by_seeds = cell["loss"].shape
        flat = {name: np.broadcast_to(column, trials_by_seeds).ravel() for name, column in columns.items()}
        frames.append(pd.DataFrame({"network": network} | flat))
    return pd.concat(frames, ignore_index=True)


def with_steps(steps: Sequence[float], bench: Bench, data: str) -> pd.DataFrame:
    """The inputs at the least k, with the step that the other experiments use, and with these."""
    usual = inputs(bench, data)
    first_repeat = usual[(usual.k == TOPS[data][0]) & (usual.repeat == 0)]
    return pd.concat([first_repeat, inputs(bench, data, steps)], ignore_index=True)


def layers(bench: Bench, data: str) -> pd.DataFrame:
    """Each hidden layer's share of the suspicious neurons of all classes, at the greatest k."""
    rows = []
    for network, cell in _cells(bench, data).items():
        trials = zip(cell["repeat"], cell["k"], cell["measure"], cell["layers"], strict=True)
        for repeat, k, measure, counts in trials:
            if k != TOPS[data][-1] or measure == "random":
                continue
            trial = {"network": network, "repeat": repeat, "k": k, "measure": measure}
            for layer, (kind, count) in enumerate(zip(cell["kinds"], counts, strict=True), 1):
                rows.append(trial | {"layer": layer, "kind": kind, "share": count / counts.sum()})
    return pd.DataFrame(rows)


def examples(bench: Bench, data: str) -> pd.DataFrame:
    """The first seed of the last network, and what each measure makes of it at the greatest k."""
    network, cell = _cells(bench, data).popitem()
    images = {"seed": cell["seed"]}
    for measure, example in zip(cell["measure"], cell["example"], strict=True):
        images[measure] = example  # The last repeat stays, and its greatest k.
    return pd.DataFrame(
        {"network": network, "method": method, "image": image / WHITE[data]} for method, image in images.items()
    )


def _cells(bench: Bench, data: str, steps: Sequence[float] = ()) -> dict[str, Arrays]:
    """Each network's results on the paper's grid, or in one repeat at its least k with other `steps`."""
    cells = {}
    for loaded in bench.each(NETWORKS, data, "per_class"):
        size = loaded.size
        plan = Plan(TOPS[data], (STEP[data],), size.per_class, size.repeats, DISTANCE_TO_MATCH.get(data))
        if steps:
            plan = Plan(TOPS[data][:1], steps, size.per_class)
        settings = {"work": "grid", "distance": DISTANCE, "runs": RANDOM_RUNS, **asdict(plan)}
        cells[loaded.specimen.name] = bench.cell(loaded, settings, partial(_sweep_network, bench, loaded, plan))
    return cells


def _sweep_network(bench: Bench, loaded: Loaded, plan: Plan) -> Json:
    # The authors' synthesized inputs are not rounded to grey levels, so the seeds are given as real numbers.
    stored = np.asarray(loaded.test.x)
    stored_white = 255 if stored.dtype.kind in "iu" else 1
    white = WHITE[loaded.specimen.data]
    real = stored.astype(np.float32) * np.float32(white) / stored_white
    with bench.attach(loaded.model, Data(real, loaded.test.y)) as subject:
        return _sweep(subject, plan, white)


def _sweep(subject: Subject, plan: Plan, white: float) -> Json:
    """Arrays over (trials, seeds). A trial is a repeat, a step and a k, with a measure or with one random run."""
    anatomy = subject.network.anatomy
    by_class = spectra(subject, [Focus(label) for label in range(subject.network.task.count)])
    classes = [label for label, spectrum in enumerate(by_class) if spectrum.has_failures]
    rng = np.random.default_rng(subject.seed)
    rankings = {
        measure: np.stack([anatomy.best(spectrum.scores(measure, STAR), plan.tops[-1]) for spectrum in by_class])
        for measure in MEASURES
    }
    steps = plan.steps
    if plan.l1:
        own_seeds = _draw_seeds(subject, classes, plan.per_class, rng)
        steps = [_step_for(plan.l1 / white, subject, own_seeds, plan, list(rankings.values()))]

    measures = list(MEASURES) + ["random"] * RANDOM_RUNS
    trials: list[Json] = []
    for repeat in range(plan.repeats):
        seeds = _draw_seeds(subject, classes, plan.per_class, rng)
        for step, k, measure in product(steps, plan.tops, measures):
            if measure == "random":
                rankings[measure] = np.stack([draw(anatomy, spectrum, k, STAR, rng) for spectrum in by_class])
            measured = _trial(subject, seeds, DeepFault(top=k, step=step), rankings[measure], plan.tops)
            trials.append(measured | {"repeat": repeat, "step": step, "k": k, "measure": measure})

    stacked = {name: np.stack([trial[name] for trial in trials]) for name in trials[0]}
    return stacked | {
        "class": subject.y[seeds.rows],
        "seed": subject.batch(seeds.rows[:1]).stored[0],
        "kinds": [layer.kind for layer in anatomy.layers],
    }


def _step_for(l1: float, subject: Subject, seeds: _Seeds, plan: Plan, rankings: Sequence[np.ndarray]) -> float:
    """The step that gives this mean distance, which is nearly in proportion to it."""
    step = plan.steps[0]
    for _ in range(STEP_ROUNDS):
        method = DeepFault(top=plan.tops[0], step=step)
        reached = np.mean([_trial(subject, seeds, method, ranking, plan.tops)["l1"] for ranking in rankings])
        if reached > 0:
            step = float(f"{step * l1 / reached:.3g}")
    return step


def _draw_seeds(subject: Subject, classes: list[int], per_class: int, rng: np.random.Generator) -> _Seeds:
    drawn = [rng.permutation(subject.seeds(None, label))[:per_class] for label in classes]
    if not any(len(rows) for rows in drawn):
        raise Unavailable("no class has both passes and failures in the test data")
    rows = np.concatenate(drawn)
    x, _ = subject.tensors(rows)
    return _Seeds(rows, classes, subject.network.values(x).cpu().numpy())


def _trial(subject: Subject, seeds: _Seeds, method: DeepFault, rankings: np.ndarray, tops: Sequence[int]) -> Json:
    """Synthesizes an input from each seed. `rankings` is (classes, neurons), with the most suspicious first."""
    network = subject.network
    anatomy = network.anatomy
    suspicious = rankings[:, : method.top]
    generator = prepared(method, suspicious)
    started = time.perf_counter()
    per_seed = driver.find(subject, generator, Budget(distance=DISTANCE), seeds.rows, finals=True).per_seed
    seconds_per_seed = (time.perf_counter() - started) / len(seeds.rows)

    labels = subject.y[seeds.rows]
    activations = network.values(network.decode(per_seed["final"])).cpu().numpy()
    has_risen = np.take_along_axis(activations > seeds.activations, rankings[labels], 1)
    return {
        **{name: per_seed[name] for name in ("loss", "correct", *NORMS, "raised")},
        **{f"top {most}": has_risen[:, :most].mean(1) for most in tops},
        "depth": anatomy.depth[suspicious[labels]].mean(1) + 1,
        "seconds": np.full(len(seeds.rows), seconds_per_seed),
        "layers": np.bincount(anatomy.depth[suspicious[seeds.classes]].ravel(), minlength=len(anatomy.layers)),
        "example": per_seed["final"][0],
    }
