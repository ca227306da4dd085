"""The verbs that measure: inspect, coverage, robustness, compare and shapley."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import torch

from neurofault.base.errors import InputError, choose
from neurofault.base.options import at_least, names_in
from neurofault.core import Data, generator_for
from neurofault.formats.data.load import load_data
from neurofault.formats.models.load import as_model
from neurofault.generators import attacks
from neurofault.generators.judge import Generator
from neurofault.generators.table import CRITERIA, GENERATORS
from neurofault.metrics import coverage as criteria
from neurofault.metrics import shapley as game
from neurofault.metrics.coverage import Coverage
from neurofault.metrics.shapley import ShapleyValues
from neurofault.reading.attach import beside
from neurofault.results import comparison as comparing
from neurofault.results import inspection
from neurofault.results import robustness as measures
from neurofault.results.arrays import predictions
from neurofault.results.comparison import Comparison
from neurofault.results.inspection import Inspection
from neurofault.results.plan import affordable_rows
from neurofault.results.robustness import Robustness
from neurofault.results.suite import Suite
from neurofault.verbs.methods import generator_of
from neurofault.verbs.run import DataLike, File, ModelLike, RunOptions, open_data, opened


def inspect(
    model: ModelLike,
    data: DataLike | None = None,
    *,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Inspection:
    """How the model was understood; with data, also its accuracy and any doubt about scaling or labels."""
    if data is None:
        read = as_model(model)
        return replace(inspection.without_data(read, device), settings={"model": read.origin.name})
    with opened(model, data, RunOptions(seed, device, batch_size)) as run:
        rows = affordable_rows(run.subject)
        if rows < len(run.subject):
            run.subject.notes.append(f"To save time with this model, only {rows:,} rows were used.")
            run.subject = run.subject.take(run.subject.spread(np.arange(len(run.subject)), rows))
        run.subject.notes.extend(inspection.hints(run.subject))
        return run.stamp(inspection.of_network(run.subject.network, run.subject.data.origin.guesses))


def coverage(
    model: ModelLike,
    data: DataLike,
    *,
    criterion: str | Sequence[str] | None = None,
    profile: DataLike | None = None,
    threshold: float = 0.0,
    scaled: bool = False,
    sections: int = 100,
    top: int = 1,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Coverage:
    """Neuron coverage of the data. KMNC, NBC and SNAC need a `profile`: training data; a path means its train split.

    `threshold` and `scaled` are NC's, `sections` is KMNC's, and `top` that of TKNC and TKNP.
    """
    possible = [name for name in CRITERIA if profile is not None or name not in criteria.PROFILED]
    names = possible if criterion is None else names_in(criterion, CRITERIA, "criterion")
    if missing := [name for name in names if name not in possible]:
        raise InputError(
            f"{missing[0]} compares neurons with their range in training. Give the training data with --profile."
        )
    at_least("sections", sections, 1)
    at_least("top", top, 1)
    at_least("threshold", threshold, -1e30)
    profile = load_data(profile, split="train") if isinstance(profile, str | PathLike) else profile
    with opened(model, data, RunOptions(seed, device, batch_size)) as run:
        run.subject, training = (
            (run.subject, None)
            if profile is None
            else beside(run.subject, open_data(profile, run.subject.network.model))
        )
        own = {"criterion": names, "profile": training and training.data.origin.name, "threshold": threshold}
        run.begin(own | {"scaled": scaled, "sections": sections, "top": top})
        ranges = None if training is None else criteria.Profile.of(criteria.stream(training, np.arange(len(training))))
        sizes = run.subject.network.anatomy.sizes
        chosen = [criteria.Criterion(name, sizes, ranges, threshold, scaled, sections, top) for name in names]
        return run.stamp(criteria.measure(run.subject, chosen))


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
    """Attack success at one `distance` or several, CLEVER scores, or accuracy under everyday changes.

    The default is `everyday` for images and audio, and else `pgd`. `against` is a second model, measured on the seeds
    that both get right. `norm`, `radius`, `batches` and `samples` are CLEVER's.
    """
    sampling, data = measures.Sampling(norm=norm, radius=radius, batches=batches, samples=samples), open_data(data)
    names = names_in(metric, measures.METRICS, "metric") if metric else []
    at_least("seeds", seeds, 1)
    with opened(model, data, RunOptions(seed, device, batch_size)) as run:
        names = names or ["everyday" if run.subject.network.space.kind in ("image", "audio") else "pgd"]
        distances = [run.budget(one).distance for one in ([None] if distance is None else np.ravel(distance).tolist())]
        run.subject.network.require_numbers("`robustness`")
        if not run.subject.network.task.has_classes and names != ["everyday"]:
            why = (
                "these rows have several labels"
                if run.subject.network.model.multi_label
                else "--tolerance makes this a regression"
            )
            raise InputError(
                f"Attacks and CLEVER need classes, and {why}. "
                "Use `generate`, which gives the share of seeds that small changes break."
            )
        second = None if against is None else as_model(against)
        run.begin({"metric": names, "distance": distances, "seeds": seeds, "against": second, **vars(sampling)})
        subjects = [run.subject]
        if second is not None:
            subjects.append(run.stack.enter_context(opened(second, data, RunOptions(seed, device, batch_size))).subject)
            if subjects[1].network.task.count != run.subject.network.task.count:
                raise InputError(f"{second} has other classes than the model. Give --against one for the same task.")
        rows = np.flatnonzero(np.all([subject.evaluation.passed for subject in subjects], 0))
        rows = rows[: seeds or (20 if "clever" in names else 100)]
        first, *other = (
            measures.measure(subject, names, rows, seeds or measures.ROWS, distances, sampling) for subject in subjects
        )
        second_model = other[0] | {"accuracy": subjects[1].evaluation.accuracy} if other else None
        return run.stamp(Robustness(seeds=len(rows), metrics=first, against=second_model))


def compare(
    model: ModelLike,
    data: DataLike,
    *,
    methods: str | Sequence[str | Generator] | None = None,
    distance: float | None = None,
    norm: str = "linf",
    queries: int = 600,
    seeds: int = 50,
    repeats: int = 5,
    overlap: str | Sequence[str] | None = None,
    out: File | None = None,
    force: bool = False,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Comparison:
    """Run generators (by default all that suit the data) and `noise`, each with the same distance and query budget.

    `overlap` also compares their excitable neurons: "generators" alone, or with the attacks that it names.
    """
    at_least("repeats", repeats, 1)
    at_least("seeds", seeds, 1)
    shared = None if overlap is None else names_in(overlap, ("generators", *attacks.ATTACKS), "--overlap")
    with opened(model, data, RunOptions(seed, device, batch_size, out, force)) as run:
        network, budget = run.subject.network, run.budget(distance, norm, queries)
        suited = [
            n
            for n, row in GENERATORS.items()
            if network.space.kind in row.kinds
            and network.task.has_classes >= row.needs_classes
            and network.has_gradients >= row.needs_gradients
        ]
        given = suited if methods is None else methods.split(",") if isinstance(methods, str) else methods or [""]
        named = [one.strip().lower() if isinstance(one, str) and ":" not in one else one for one in given]
        chosen = [generator_of(one, {}) for one in dict.fromkeys(named)]
        own = {
            "methods": [method.name for method in chosen],
            **vars(budget),
            "seeds": seeds,
            "repeats": repeats,
            "overlap": shared,
        }
        subject = run.begin(own, resume=False)  # shards kept from a stopped run would falsify the times
        with_attacks = None if shared is None else [name for name in shared if name != "generators"]
        result = run.stamp(comparing.compare(subject, chosen, budget, seeds, repeats, with_attacks))
        if run.out:
            run.out.write(result.to_dict(), {"predictions": predictions(subject)})
        return result


def shapley(
    model: ModelLike,
    data: DataLike,
    perturbed: Any,
    *,
    estimator: str = "auto",
    samples: int | None = None,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> ShapleyValues:
    """Each neuron's Shapley value for the change in loss from each row of `data` to that row of `perturbed`.

    `perturbed` is an array like the data's. A `Suite` is paired with its own seeds in `data`.
    `estimator` is auto, coalitions, path, permutations or exact, and `samples` its gradients or permutations per pair.
    """
    choose(dict.fromkeys(game.ESTIMATORS), estimator, "estimator")
    at_least("samples", samples, 1)
    with opened(model, data, RunOptions(seed, device, batch_size)) as run:
        subject, network = run.subject, run.subject.network
        network.require_numbers("`shapley`")
        rows, changed = getattr(perturbed, "source", np.arange(len(subject))), getattr(perturbed, "x", perturbed)
        other = Data(changed, np.zeros(len(changed)))
        stored = np.asarray(
            open_data(other, None if isinstance(perturbed, Suite) else network.model).x[np.arange(len(other))]
        )
        if (
            stored.shape != (len(rows), *network.space.shape)
            or not len(rows)
            or (network.space.max_value and stored.dtype.kind == "f")
        ):
            raise InputError(
                f"The perturbed inputs are {stored.dtype} {stored.shape}. Give one for each of the {len(rows)} seeds, "
                f"stored as they are: {subject.data.x.dtype} {network.space.shape}."
            )
        network.space.validate(stored, rows)
        run.begin({"estimator": game.resolve(network, estimator), "samples": samples})
        x, y = subject.tensors(rows)
        pairs, streams = torch.stack([x, network.decode(stored)], 1), [generator_for(seed, row) for row in rows]
        return run.stamp(game.estimate(network, pairs, y, estimator, samples, streams))
