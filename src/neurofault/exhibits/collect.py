"""What the report shows beyond result.json: a bounded choice of plain arrays. docs/run-folder.md lists them."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import asdict

import numpy as np
import torch

from neurofault.base.result import Json
from neurofault.core import Arrays, Subject, cut, margin
from neurofault.exhibits.thumbnails import COLUMNS, Portrayer
from neurofault.localizers.ranking import Ranking
from neurofault.results.advice import advise
from neurofault.results.suite import Suite

BUDGET = 1e11  # multiply-adds for each extra pass of the model
MATRIX, CONFUSIONS, NEURONS, CELLS, POINTS = 16, 6, 6, 64, 200


def collect(subject: Subject, ranking: Ranking | None, suite: Suite | None, baseline: Json | None = None) -> Arrays:
    network, columns = subject.network, subject.data.origin.columns
    portrayer = Portrayer.of(network.space, network.layout.shape, subject.data.sample_rate)
    found: Json = {f"advice_{key}": text for key, text in asdict(advise(subject, ranking, suite)).items()}
    found |= {"form": portrayer.form, "regression": network.regression, "names": _names(subject)}
    found |= {"small": portrayer.small, "sample_rate": portrayer.rate}
    found |= {"clip_seconds": max(network.space.shape) / portrayer.sample_rate}
    if portrayer.form == "columns":
        found["column_names"] = [f"[{n}]" for n in range(portrayer.shape[0])] if columns is None else columns.names
    found |= _accuracy(subject, portrayer)
    if ranking and ranking.neurons:
        found |= _map(subject, ranking) | _exciting(subject, portrayer, ranking)
    if suite:
        found |= _search(subject, suite)
    if suite and suite.failures:
        found |= _gallery(subject, portrayer, suite) | _embedding(subject, suite)
    if baseline:
        for group in ("newly_broken", "newly_fixed"):
            found |= _shown(subject, portrayer, group, baseline[f"{group}_rows"][: 2 * portrayer.abreast])
    return {key: np.asarray(value) for key, value in found.items()}


def _affordable(subject: Subject, most: int) -> int:
    """How many inputs an extra pass may take."""
    network = subject.network
    return int(min(max(min(BUDGET / network.anatomy.cost, 2**26 / math.prod(network.space.shape)), 24), most))


def _names(subject: Subject) -> list[str]:
    """Hub models name a class by its synonyms, "tench, Tinca tinca". The first will do where it tells them apart."""
    first = [name.split(", ")[0] for name in subject.names]
    count = Counter(first)
    return [(short if count[short] == 1 else whole)[:100] for short, whole in zip(first, subject.names, strict=True)]


def _texts(subject: Subject, answers: np.ndarray) -> list[str]:
    if not subject.network.regression:
        return np.array(_names(subject))[answers].tolist()
    return [", ".join(f"{value:.4g}" for value in row[:3]) + ", …" * (len(row) > 3) for row in answers]


def _shown(subject: Subject, portrayer: Portrayer, group: str, rows: np.ndarray) -> Json:
    """Rows of the data, with their labels and the model's answers."""
    if not len(rows):
        return {}
    network, stored, files = subject.network, subject.shard(rows).stored, getattr(subject.data.x, "files", None)
    answers = subject.outcome.predicted[rows]
    if network.regression:
        answers = network.logits(network.decode(stored)).cpu().numpy()
    found: Json = {"row": rows, "truth": _texts(subject, subject.y[rows]), "answer": _texts(subject, answers)}
    found["passed"] = subject.outcome.passed[rows]
    if files is not None:
        found["file"] = ["/".join(files[row].parts[-2:]) for row in subject.index[rows]]
    if portrayer.form == "columns":  # a row is told by its most unusual values
        usual = subject.shard(np.arange(min(len(subject), 256))).stored.reshape(-1, *portrayer.shape).astype(float)
        flat = stored.reshape(len(rows), -1)
        odd = np.argsort(-abs(flat - usual.mean(0)) / (usual.std(0) + 1e-12), kind="stable")[:, :3]
        found |= {"columns": odd, "values": np.take_along_axis(flat, odd, 1)}
    else:
        found |= portrayer.inputs(stored)
    return {f"{group}_{key}": value for key, value in found.items()}


def _accuracy(subject: Subject, portrayer: Portrayer) -> Json:
    outcome, count = subject.outcome, len(subject.names)
    label, predicted, wrong = outcome.label, outcome.predicted, np.flatnonzero(~outcome.passed)
    codes, times = np.unique(label[wrong] * count + predicted[wrong], return_counts=True)
    order = np.argsort(-times, kind="stable")
    pairs = np.stack([*np.divmod(codes[order], count), times[order]], 1)
    chosen = np.arange(count)
    if count > MATRIX:  # those of the commonest confusions
        chosen = np.array(list(dict.fromkeys(pairs[:, :2].ravel().tolist()))[:MATRIX], int)
    place = np.full(count, len(chosen))
    place[chosen] = np.arange(len(chosen))
    matrix = np.zeros((len(chosen) + 1,) * 2, int)
    np.add.at(matrix, (place[label], place[predicted]), 1)

    worst = wrong[np.argsort(-outcome.margin[wrong], kind="stable")]
    each = portrayer.abreast
    examples = [worst[(label[worst] == a) & (predicted[worst] == b)][:each] for a, b, _ in pairs[:CONFUSIONS]]
    found = {
        "class_inputs": np.bincount(label, minlength=count),
        "class_right": np.bincount(label[outcome.passed], minlength=count),
        "matrix": matrix[:-1],
        "matrix_classes": chosen,
        "confusions": pairs[:CONFUSIONS],
        "confusion_kinds": len(pairs),
        "mistake_of": np.repeat(np.arange(len(examples)), list(map(len, examples))),
    } | _shown(subject, portrayer, "mistake", np.concatenate([wrong[:0], *examples]))
    if subject.network.regression:
        x, y = subject.batch(np.arange(min(len(subject), _affordable(subject, 500))))
        found["fit"] = torch.stack([y[:, 0], subject.network.logits(x)[:, 0]], 1).cpu().numpy()
    return found


def _map(subject: Subject, ranking: Ranking) -> Json:
    """Each layer in at most CELLS cells. A cell has the highest score among its neurons."""
    anatomy = subject.network.anatomy
    scores = np.full(anatomy.neurons, np.nan) if ranking._scores is None else ranking._scores
    cells = np.full((len(anatomy.layers), CELLS), np.nan)
    for row, own in zip(cells, np.split(scores, anatomy.starts[1:-1]), strict=True):
        np.fmax.at(row, np.arange(len(own)) * min(len(own), CELLS) // len(own), own)
    layers = anatomy.layers
    return {"layer_names": [layer.name for layer in layers], "layer_sizes": anatomy.sizes, "layer_cells": cells}


def _values(subject: Subject, stored: np.ndarray, places: list[int]) -> np.ndarray:
    """(rows, neurons of these layers), or the outputs if there are none."""
    network, x = subject.network, subject.network.decode(stored)
    parts = network.in_batches(len(x), lambda part: network.run(x[part], read=places)[bool(places)])
    return torch.cat(parts).nan_to_num(0, 0, 0).cpu().numpy()


def _exciting(subject: Subject, portrayer: Portrayer, ranking: Ranking) -> Json:
    network, anatomy = subject.network, subject.network.anatomy
    numbers = [anatomy.number(neuron.layer, neuron.index) for neuron in ranking.neurons[:NEURONS]]
    places = np.unique(anatomy.depth[numbers]).tolist()
    own = np.searchsorted(np.flatnonzero(np.isin(anatomy.depth, places)), numbers)
    rows = np.arange(min(len(subject), _affordable(subject, 5000)))
    values = np.concatenate([_values(subject, subject.shard(p).stored, places)[:, own] for p in cut(rows, network, 8)])
    best = np.argsort(-values.T, kind="stable")[:, : portrayer.abreast]
    found = {"exciting_among": len(rows), "exciting_of": np.repeat(np.arange(len(best)), best.shape[1])}
    return found | _shown(subject, portrayer, "exciting", best.ravel())


def _search(subject: Subject, suite: Suite) -> Json:
    label, count, found = subject.outcome.label, len(subject.names), suite._found
    tallies: Json = {
        "class_seeds": np.bincount(label[found.rows], minlength=count),
        "class_broken": np.bincount(label[found.broken], minlength=count),
        "search_verdict": suite._sentences(),
    }
    if suite._reach.shrink and suite.failures:
        order = np.argsort(suite.distance, kind="stable")
        tallies["least_distances"] = suite.distance[order][_turns(suite.source[order]) == 0]
    return tallies


def _turns(groups: np.ndarray) -> np.ndarray:
    """For each entry, how many earlier ones are of its group."""
    order, turns = np.argsort(groups, kind="stable"), np.empty(len(groups), int)
    turns[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return turns


def _spread(subject: Subject, suite: Suite, most: int) -> np.ndarray:
    """Failures of as many seeds and classes as there is room for, the nearest first."""
    order = np.argsort(suite.distance, kind="stable")
    order = order[np.argsort(_turns(suite.source[order]), kind="stable")]
    repeat = _turns(suite.source[order])
    return order[np.lexsort((_turns(subject.outcome.label[suite.source[order]]), repeat))][:most]


def _gallery(subject: Subject, portrayer: Portrayer, suite: Suite) -> Json:
    chosen = _spread(subject, suite, 60 if portrayer.small else 24)
    rows, stored, predicted = suite.source[chosen], suite.x[chosen], suite.predicted[chosen]
    seeds, classes = subject.shard(rows).stored, subject.outcome.label[rows]
    if subject.network.regression:
        error = predicted - suite.y[chosen]
        classes = np.where(error.max(1) >= -error.min(1), 1, 2)
    found: Json = {"answer": _texts(subject, predicted), "class": classes, "distance": suite.distance[chosen]}
    if portrayer.form == "columns":
        found |= _changed_columns(subject, rows, seeds, stored)
    else:
        found |= portrayer.inputs(stored) | {"change": portrayer.changes(seeds, stored)}
    return {f"failure_{key}": value for key, value in found.items()} | _shown(subject, portrayer, "seed", rows)


def _changed_columns(subject: Subject, rows: np.ndarray, seeds: np.ndarray, stored: np.ndarray) -> Json:
    """Changed columns first, by how much the model's answer recovers when one alone is put back."""
    network, shape = subject.network, seeds.shape[1:]
    moved = abs(network.space.change(seeds, stored)).reshape(len(rows), -1)
    seeds, stored = seeds.reshape(moved.shape), stored.reshape(moved.shape)
    orders = np.argsort(-moved, kind="stable")[:, :COLUMNS]
    for row, seed, failure, order in zip(rows, seeds, stored, orders, strict=True):
        undone = np.tile(failure, (len(order), 1))
        undone[np.arange(len(order)), order] = seed[order]
        out = network.logits(network.decode(undone.reshape(-1, *shape)))
        wrongness = margin(*network.scores(out, network.tensor(subject.y[[row] * len(order)]))).cpu().numpy()
        order[:] = order[np.lexsort((wrongness, seed[order] == failure[order]))]
    before, after = (np.take_along_axis(values, orders, 1) for values in (seeds, stored))
    return {"columns": orders, "before": before, "values": after, "changed": (moved > 0).sum(1)}


def _embedding(subject: Subject, suite: Suite) -> Json:
    """The last hidden layer's values for some seeds and failures, along their main axes."""
    half = _affordable(subject, POINTS) // 2
    chosen, places = _spread(subject, suite, half), list(range(len(subject.network.anatomy.layers)))[-1:]
    seeds = np.array(list(dict.fromkeys([*suite.source[chosen], *suite._found.rows[: 2 * half]]))[:half])
    values = np.concatenate([_values(subject, x, places) for x in (subject.shard(seeds).stored, suite.x[chosen])])
    axes, lengths, _ = np.linalg.svd(values - values.mean(0, dtype=np.float64), full_matrices=False)
    return {
        "embedding": (axes * lengths)[:, :16].astype(np.float32),
        "embedding_class": subject.outcome.label[np.concatenate([seeds, suite.source[chosen]])],
        "embedding_seeds": len(seeds),
    }
