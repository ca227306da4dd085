"""Runs DeepSensor and its rivals on a network: counts the failures that each finds, and keeps its examples."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from neurofault.core import Arrays, Ball, Budget, Subject, cut
from neurofault.core.judging import WITH_GRADIENT
from neurofault.core.options import Options
from neurofault.core.result import Json
from neurofault.papers.experiments.bench import Bench, Loaded
from neurofault.papers.experiments.errors import Unavailable
from neurofault.papers.experiments.scales import Size
from neurofault.papers.experiments.specimens import DISTANCE, Specimen
from neurofault.papers.methods import DeepHunter, DeepSensor, DeepXplore, DLFuzz
from neurofault.search import attack_success, attacks, driver
from neurofault.search.methods import GeneratorMethod, Noise, Rivals

GENERATORS: dict[str, type[GeneratorMethod]] = {
    "deepxplore": DeepXplore,
    "dlfuzz": DLFuzz,
    "deephunter": DeepHunter,
    "deepsensor": DeepSensor,
    "noise": Noise,
    "rivals": Rivals,
}
METHODS = tuple(GENERATORS)
BASELINES = ("deepxplore", "dlfuzz", "deephunter")
TARGET = {"mnist": 1, "cifar10": 2}  # Table 2 pollutes the classes of the digit 1 and of birds.
COUNTS = ("errors", "categories", "broken", "into target")
PER_SEEDS = 1000  # The paper's tables count failures per this many seeds.
MAX_MUTANTS = 20  # of DeepHunter, in one iteration
# Seeds are the rows that a model gets right, so more training rows are read than there are seeds to find.
ROWS_PER_SEED = 4
LEAST_ROWS = 100


def counts(specimens: Sequence[Specimen], bench: Bench, data: str) -> pd.DataFrame:
    """One row for each model, method and seed."""
    frames = [count(bench, loaded, method) for loaded in bench.each(specimens, data) for method in METHODS]
    return pd.concat(frames, ignore_index=True)


def sweep(
    specimens: Sequence[Specimen], option: str, values: Sequence[float | str], bench: Bench, data: str
) -> pd.DataFrame:
    """Runs DeepSensor alone, with each value of one option."""
    frames = []
    for loaded in bench.each(specimens, data, "swept"):
        for value in values:
            changed = {"seeds": loaded.size.swept, "particles": loaded.size.swept_particles, option: value}
            frames.append(count(bench, loaded, "deepsensor", **changed).assign(**{column_name(option): value}))
    return pd.concat(frames, ignore_index=True)


def means(per_seed: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """One row for each value of the `keys`, with the number of its seeds."""
    groups = per_seed.groupby(list(keys), sort=False)
    table = groups[[*COUNTS, "queries a seed"]].mean()
    return table.assign(seeds=groups.size(), seconds=groups.seconds.sum()).reset_index()


def column_name(option: str) -> str:
    return option.replace("_", " ")


def examples(
    bench: Bench, loaded: Loaded, method: str, count: int, split: str = "test", label: int | None = None
) -> Arrays:
    """Seeds `x` with labels `y`, and the one example that a generator or attack ends on for each, as `final`."""
    distance = DISTANCE[loaded.specimen.data]
    options = _options(method, loaded.size)
    data = loaded.test
    if split != "test":
        data = bench.data_sets.rows(loaded.specimen, split, max(ROWS_PER_SEED * count, LEAST_ROWS))

    def work() -> Json:
        with bench.attach(loaded.model, data) as subject:
            rows = subject.seeds(count, label)
            if not len(rows):
                raise Unavailable(f"{loaded.specimen.label} gets none of the inputs in question right")
            if method in attacks.ATTACKS:
                final = _attacked(subject, method, rows, distance)
            else:
                final = _generated(subject, method, options, rows, distance)
            return {"x": subject.batch(rows).stored, "y": subject.y[rows], "final": final}

    settings = {"work": "examples", "seeds": count, "class": label, "distance": distance}
    return bench.cell(loaded, settings | _key(method, options), work, data)


def _options(method: str, size: Size) -> dict[str, int]:
    """The paper's methods get equal iterations. Noise gets the swarm's tries, and rivals at most its queries."""
    tries = size.particles * size.iterations
    by_method = {
        "deepxplore": {"iterations": size.iterations},
        "dlfuzz": {"iterations": size.iterations},
        "deephunter": {"iterations": size.iterations, "mutants": min(size.particles, MAX_MUTANTS)},
        "deepsensor": {"generations": size.iterations, "particles": size.particles},
        "noise": {"queries": tries},
        "rivals": {"queries": WITH_GRADIENT * (tries + 1)},
    }
    return by_method.get(method, {})


def _generator(method: str, options: Options) -> GeneratorMethod:
    """Among the options, `queries` belongs to the budget, and the others are the generator's own."""
    own = {name: value for name, value in options.items() if name != "queries"}
    return GENERATORS[method](**own)


def _budget(subject: Subject, distance: float, options: Options) -> Budget:
    return Budget(distance=distance, queries=options.get("queries"), seed=subject.seed)


def count(bench: Bench, loaded: Loaded, method: str, **changed: Any) -> pd.DataFrame:
    """One row for each seed. `changed` replaces the number of seeds, or options of the method.

    The counts are multiplied so that their means are the counts per 1,000 seeds.
    """
    specimen = loaded.specimen
    cell = _search(bench, loaded, method, changed)
    found = cell["found"]
    per_seed = {
        "errors": cell["errors"],
        "categories": found.sum(1),
        "broken": found.any(1),
        "into target": found[:, TARGET[specimen.data]] if specimen.data in TARGET else 0,
    }
    columns = {
        "model": specimen.label,
        "network": specimen.name,
        "fault": specimen.fault,
        "method": method,
        "seed": np.arange(len(found)),
        **{name: PER_SEEDS * values for name, values in per_seed.items()},
        "queries a seed": cell["queries"],
        "fitness": cell["fitness"],
        "seconds": cell["seconds"] / len(found),
    }
    return pd.DataFrame(columns)


def _search(bench: Bench, loaded: Loaded, method: str, changed: Options) -> Arrays:
    """The figures of each seed. `found` is (seeds, classes), and marks the wrong classes that were reached."""
    distance = DISTANCE[loaded.specimen.data]
    options = {**_options(method, loaded.size), **changed}
    seeds = options.pop("seeds", loaded.size.seeds)
    generator = _generator(method, options)

    def work() -> Json:
        with bench.attach_as_command(loaded.model, loaded.test) as subject:
            started = time.perf_counter()
            record = driver.generate(subject, generator, _budget(subject, distance, options), seeds)
            seconds = time.perf_counter() - started
        if not len(record.rows):
            raise Unavailable(f"{loaded.specimen.label} gets no input right")
        found = np.zeros((len(record.rows), subject.task.count), bool)
        found[pd.Index(record.rows).get_indexer(record.failures["source"]), record.failures["predicted"]] = True
        fitness = record.per_seed["fitness"][:, -1] if "fitness" in record.per_seed else np.nan
        per_seed = {"errors": record.per_seed["failing_iterations"], "queries": record.per_seed["queries"]}
        return per_seed | {"found": found, "fitness": fitness, "seconds": seconds}

    return bench.cell(loaded, {"work": "search", "distance": distance, "seeds": seeds} | _key(method, options), work)


def _key(method: str, options: Options) -> Json:
    """Names every option, so that runs that differ only in which defaults they leave unsaid share a cell."""
    if method in attacks.ATTACKS:
        return {"method": method}
    return {"method": method, "queries": options.get("queries"), "options": asdict(_generator(method, options))}


def _generated(subject: Subject, method: str, options: Options, rows: np.ndarray, distance: float) -> np.ndarray:
    generator = driver.prepare(subject, _generator(method, options))
    record = driver.find(subject, generator, _budget(subject, distance, options), rows, finals=True)
    return record.per_seed["final"]


def _attacked(subject: Subject, attack: str, rows: np.ndarray, distance: float) -> np.ndarray:
    network = subject.network
    radius = attack_success.WHOLE_RANGE if attack in attacks.UNBOUNDED else distance
    parts = []
    for shard in cut(rows, network, attack_success.PASSES):
        ball = Ball(network, subject.batch(shard).stored, radius)
        labels = network.tensor(subject.y[shard])
        change = attacks.attack(network, attack, ball.x, labels, distance, subject.seed + int(shard[0]))
        allowed_change = ball.project(ball.everyone, change)
        parts.append(ball.store(ball.everyone, allowed_change)[0])
    return np.concatenate(parts)
