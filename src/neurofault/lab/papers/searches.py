"""DeepSensor's runners: count what a search finds, retrain on its examples, and see which neurons they excite."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from neurofault.base.result import Json
from neurofault.core import Arrays, Ball, Data, Model, Subject, cut, with_weights
from neurofault.generators import attacks, driver
from neurofault.generators.judge import WITH_GRADIENT, Budget
from neurofault.generators.table import GENERATORS
from neurofault.lab.papers.bench import Bench, Loaded, Unavailable
from neurofault.lab.papers.specimens import DISTANCE, Size, Specimen
from neurofault.reading.attach import attach
from neurofault.repairs import training
from neurofault.repairs.table import Retrain
from neurofault.verbs.measure import robustness, shapley
from neurofault.verbs.search import generate

BASELINES = ("deepxplore", "dlfuzz", "deephunter")
METHODS = (*BASELINES, "deepsensor", "noise", "rivals")
TARGET = {"mnist": 1, "cifar10": 2}  # Table 2: the digit 1, and bird
TOP = 10  # section 6.3.1


def _options(method: str, size: Size) -> dict[str, Any]:
    """The paper's methods get equal iterations; noise the swarm's number of tries, and rivals at most its queries."""
    tries = size.particles * size.iterations
    return {
        "deepxplore": {"iterations": size.iterations},
        "dlfuzz": {"iterations": size.iterations},
        "deephunter": {"iterations": size.iterations, "mutants": min(size.particles, 20)},
        "deepsensor": {"generations": size.iterations, "particles": size.particles},
        "noise": {"queries": tries},
        "rivals": {"queries": WITH_GRADIENT * (tries + 1)},
    }.get(method, {})


def _count(bench: Bench, on: Loaded, method: str, **changed: Any) -> Json:
    """Counts are per 1,000 seeds, as in the paper's tables."""
    data = on.specimen.data
    settings: Json = (
        {"method": method, "distance": DISTANCE[data], "seeds": on.size.seeds} | _options(method, on.size) | changed
    )

    def work() -> Json:
        suite = generate(on.model, on.test, **settings, **bench.running)
        own = {name: getattr(suite, name) for name in ("seeds", "broken", "queries", "seconds", "predicted")}
        return own | {"errors": suite.to_dict()["failing_iterations"]}

    cell = bench.cell(on, settings, work)
    seeds, into = int(cell["seeds"]), (cell["predicted"] == TARGET.get(data, -1)).sum()
    counts = {
        "errors": cell["errors"],
        "categories": len(cell["predicted"]),
        "broken": cell["broken"],
        "into target": into,
    }
    row: Json = {"model": on.specimen.label, "network": on.specimen.name, "fault": on.specimen.fault, "method": method}
    row |= {"seeds": seeds} | {name: 1000 * int(count) / max(seeds, 1) for name, count in counts.items()}
    return row | {"queries a seed": int(cell["queries"]) / max(seeds, 1), "seconds": float(cell["seconds"])}


def counts(specimens: Sequence[Specimen], bench: Bench, data: str) -> pd.DataFrame:
    return pd.DataFrame(_count(bench, on, method) for on in bench.each(specimens, data) for method in METHODS)


def sweep(specimens: Sequence[Specimen], option: str, tried: Sequence[Any], bench: Bench, data: str) -> pd.DataFrame:
    """DeepSensor alone, with each value of one option."""
    usual = getattr(GENERATORS["deepsensor"](), option)
    return pd.DataFrame(
        {option.replace("_", " "): value}
        | _count(
            bench, on, "deepsensor", seeds=on.size.swept, particles=on.size.swept_particles,
            **({} if value == usual else {option: value}),  # so that the sweeps share the cell of the defaults
        )
        for on in bench.each(specimens, data, "swept")
        for value in tried
    )  # fmt: skip


def _attacked(subject: Subject, name: str, rows: np.ndarray, distance: float) -> np.ndarray:
    network, made = subject.network, []
    for piece in cut(rows, network, 120):
        ball = Ball(network, subject.batch(piece).stored, 1.0 if name in attacks.UNBOUNDED else distance)
        change = attacks.attack(
            network, name, ball.x, network.tensor(subject.y[piece]), distance, subject.seed + int(piece[0])
        )
        made.append(ball.store(ball.everyone, ball.project(ball.everyone, change))[0])
    return np.concatenate(made)


def _examples(
    bench: Bench, on: Loaded, method: str, count: int, split: str = "test", label: int | None = None
) -> Arrays:
    """Seeds `x` with labels `y`, and the one example that a generator or attack ends on for each, as `final`."""
    distance, options = DISTANCE[on.specimen.data], _options(method, on.size)
    data = on.test if split == "test" else bench.rows(on.specimen, split, max(4 * count, 100))

    def work() -> Json:
        with attach(on.model, data, **bench.running) as subject:
            rows = subject.seeds(count, label)
            if not len(rows):
                raise Unavailable(f"{on.specimen.label} gets none of the inputs in question right")
            if method in attacks.ATTACKS:
                final = _attacked(subject, method, rows, distance)
            else:
                own = dict(options)
                budget = Budget(distance=distance, queries=own.pop("queries", None), seed=bench.seed)
                generator = driver.prepare(subject, GENERATORS[method](**own))
                final = driver.find(subject, generator, budget, rows, finals=True).per_seed["final"]
            return {"x": subject.batch(rows).stored, "y": subject.y[rows], "final": final}

    settings = {"work": "examples", "method": method, "seeds": count, "class": label, "distance": distance}
    return bench.cell(on, settings | options, work, data)


def _retrained(bench: Bench, on: Loaded, method: str) -> Loaded:
    """Section 6.2, as `repair --method retrain` does it, but kept whether or not it helps."""
    made, recipe = _examples(bench, on, method, on.size.retrained, "train"), Retrain()
    data = Data(np.concatenate([made["x"], made["final"]]), np.tile(made["y"], 2))

    def work() -> Json:
        with attach(on.model, data, **bench.running) as subject:
            weights = training.train(
                subject.network,
                len(data),
                lambda rows, *_: subject.tensors(rows),
                recipe.epochs,
                recipe.rate,
                bench.seed,
            )
        return {name: tensor.cpu().numpy() for name, tensor in weights.items()}

    cell = bench.cell(on, {"work": "retrain", "epochs": recipe.epochs, "rate": recipe.rate}, work, data)
    return on.changed(with_weights(on.model, {name: torch.from_numpy(array) for name, array in cell.items()}))


def _robustness(bench: Bench, on: Loaded, metric: str, distance: float) -> tuple[float, float]:
    """An attack's success, at any distance if it takes none, or the mean CLEVER score; and the accuracy."""
    seeds, batches, samples = on.size.clever
    settings: dict[str, Any] = {"metric": metric, "seeds": on.size.attacked, "distance": distance}
    settings |= {"seeds": seeds, "batches": batches, "samples": samples} if metric == "clever" else {}

    def work() -> Json:
        result = robustness(on.model, on.test, **settings, **bench.running)
        found = result.metrics.get(metric, {"mean": np.nan, "success": np.nan})
        value = found["mean"] if metric == "clever" else found.get("unbounded", found)["success"]
        return {"value": value, "accuracy": result.accuracy}

    cell = bench.cell(on, settings, work)
    return float(cell["value"]), float(cell["accuracy"])


def retraining(
    specimens: Sequence[Specimen], methods: Sequence[str], metrics: Sequence[tuple[str, float]], bench: Bench, data: str
) -> pd.DataFrame:
    """`metrics` come with a share of the distance. `gain` is the fall in attack success, or the rise in CLEVER."""
    rows = []
    for on in bench.each(specimens, data, "retrained"):
        for method in methods:
            mended = _retrained(bench, on, method)
            for metric, part in metrics:
                distance = DISTANCE[data] * part
                (before, accuracy), (after, kept) = (_robustness(bench, one, metric, distance) for one in (on, mended))
                name = f"{metric} at {distance:.2g}" if metric in ("pgd", "fgsm") else metric
                row = {"model": on.specimen.label, "method": method, "metric": name, "before": before, "after": after}
                row["gain"] = after - before if metric == "clever" else before - after
                rows.append(row | {"accuracy before": accuracy, "accuracy after": kept, "full": part == 1})
    return pd.DataFrame(rows)


def _excitable(bench: Bench, on: Loaded, method: str) -> np.ndarray:
    """(seeds, TOP): the neurons with the highest Shapley values."""
    made = _examples(bench, on, method, on.size.studied)

    def work() -> Json:
        found = shapley(on.model, Data(made["x"], made["y"]), made["final"], **bench.running)
        return {"top": np.argsort(-found.values, axis=1, kind="stable")[:, :TOP]}

    return bench.cell(on, {"work": "excitable", "top": TOP}, work, Data(made["final"], made["y"]))["top"]


def overlap(specimens: Sequence[Specimen], methods: Sequence[str], bench: Bench, data: str) -> pd.DataFrame:
    """How many of their most excitable neurons two methods' examples from one seed share, on average."""
    rows = []
    for on in bench.each(specimens, data, "studied"):
        tops = {method: _excitable(bench, on, method) for method in methods}
        for method, own in tops.items():
            shared = {name: (own[:, :, None] == other[:, None]).sum() / len(own) for name, other in tops.items()}
            rows.append({"model": on.specimen.label, "method": method} | shared)
    return pd.DataFrame(rows)


def _embed(bench: Bench, model: Model, test: Data, made: dict[str, np.ndarray], label: int, most: int) -> Json:
    from sklearn.manifold import TSNE
    from sklearn.metrics import silhouette_score

    with attach(model, test, **bench.running) as subject:
        network = subject.network
        confused = network.logits(network.decode(made["deepsensor"])).softmax(1).sum(0).cpu().numpy()
        confused[label] = -1
        benign = {"the seeds' class": label, "the likeliest wrong class": int(confused.argmax())}
        groups = {name: subject.batch(np.flatnonzero(subject.y == one)[:most]).stored for name, one in benign.items()}
        seen = {n: network.embedding(network.decode(x)).cpu().numpy() for n, x in (groups | made).items() if len(x)}
    names, points = np.concatenate([[name] * len(x) for name, x in seen.items()]), np.concatenate(list(seen.values()))
    if len(seen["the seeds' class"]) < 2:
        raise Unavailable("the test data has too few inputs of one class")
    flat = TSNE(perplexity=min(30, (len(points) - 1) / 3), random_state=bench.seed).fit_transform(points)
    apart = np.full(len(names), np.nan)
    for method in made:
        pair = np.isin(names, (method, "the seeds' class"))
        apart[names == method] = silhouette_score(points[pair], names[pair])
    return {"inputs": names, "x": flat[:, 0], "y": flat[:, 1], "silhouette": apart}


def embedding(specimens: Sequence[Specimen], methods: Sequence[str], bench: Bench, data: str) -> pd.DataFrame:
    """t-SNE of the last hidden layer, and there the `silhouette` of a method's examples against their seeds' class."""
    frames = []
    for on in bench.each(specimens, data, "studied"):
        label, count = int(_examples(bench, on, methods[0], on.size.studied)["y"][0]), on.size.studied
        made = {method: _examples(bench, on, method, count, label=label)["final"] for method in methods}
        joined = np.concatenate(list(made.values()))
        work = partial(_embed, bench, on.model, on.test, made, label, 3 * count)
        cell = bench.cell(on, {"work": "t-sne", "methods": methods}, work, Data(joined, np.zeros(len(joined))))
        frames.append(pd.DataFrame({"model": on.specimen.label} | cell))
    return pd.concat(frames, ignore_index=True)


def examples(specimens: Sequence[Specimen], methods: Sequence[str], bench: Bench, data: str) -> pd.DataFrame:
    """The first seed, and what each method makes of it."""
    rows = []
    for on in bench.each(specimens, data, "studied"):
        made = {method: _examples(bench, on, method, on.size.studied) for method in methods}
        images = {"seed": made[methods[0]]["x"][0]} | {method: one["final"][0] for method, one in made.items()}
        for method, image in images.items():
            unit = image / (1 if image.dtype.kind == "f" else 255)
            rows.append({"network": on.specimen.label, "method": method, "image": unit})
    return pd.DataFrame(rows)
