"""What the report shows of a search: counts by class, a gallery of failures, and the points for the t-SNE."""

import math

import numpy as np
import torch

from neurofault.base.result import Json
from neurofault.core import Arrays, Subject, margin, parts_of, turns
from neurofault.exhibits.inputs import affordable, answer_texts, cells_of, shown
from neurofault.exhibits.texts import BETWEEN, excerpts
from neurofault.exhibits.thumbnails import COLUMNS, Thumbnails
from neurofault.generators.found import Found

POINTS = 200


def tallies(subject: Subject, found: Found) -> Json:
    label, count, distance = subject.evaluation.label, len(subject.names), found.failures["distance"]
    counts: Json = {
        "class_seeds": np.bincount(label[found.rows], minlength=count),
        "class_broken": np.bincount(label[found.broken], minlength=count),
    }
    if found.budget.shrink and len(distance):
        order = np.argsort(distance, kind="stable")
        counts["least_distances"] = distance[order][turns(found.failures["source"][order]) == 0]
    return counts


def _spread(subject: Subject, failures: Arrays, most: int) -> np.ndarray:
    """Failures of as many seeds and classes as there is room for, the nearest first."""
    source, order = failures["source"], np.argsort(failures["distance"], kind="stable")
    order = order[np.argsort(turns(source[order]), kind="stable")]
    repeat = turns(source[order])
    return order[np.lexsort((turns(subject.evaluation.label[source[order]]), repeat))][:most]


def gallery(subject: Subject, thumbnails: Thumbnails, failures: Arrays) -> Json:
    chosen = _spread(subject, failures, 60 if thumbnails.small else 24)
    rows, stored, predicted = (failures[key][chosen] for key in ("source", "x", "predicted"))
    seeds, classes = subject.batch(rows).stored, subject.evaluation.label[rows]
    if predicted.ndim > 1:  # the gallery files numbers by whether they are too high or too low
        out = torch.tensor(predicted - 0.5 * subject.network.model.multi_label)
        classes = subject.network.task.scores(out, torch.tensor(subject.y[rows]))[0].argmax(1)
    found: Json = {
        "answer": answer_texts(subject, predicted),
        "class": classes,
        "distance": failures["distance"][chosen],
    }
    if thumbnails.form == "columns":
        found |= _changed_columns(subject, rows, seeds, stored)
    elif thumbnails.form == "text":
        pairs = zip(*(map(BETWEEN.join, parts_of(one)) for one in (seeds, stored)), strict=True)
        found["before"], found["text"] = zip(*(excerpts(*pair) for pair in pairs), strict=True)
    else:
        seeds, stored = map(subject.network.space.main_of, (seeds, stored))
        found |= thumbnails.inputs(stored) | {"change": thumbnails.changes(seeds, stored)}
    return {f"failure_{key}": value for key, value in found.items()} | shown(subject, thumbnails, "seed", rows)


def _changed_columns(subject: Subject, rows: np.ndarray, seeds: np.ndarray, stored: np.ndarray) -> Json:
    """Changed columns first, by how much the model's answer recovers when one alone is put back."""
    network, shape = subject.network, seeds.shape[1:]
    moved = abs(network.space.change(seeds, stored)).reshape(len(rows), -1)
    seeds, stored = seeds.reshape(moved.shape), stored.reshape(moved.shape)
    orders = np.argsort(-moved, kind="stable")[:, : min(COLUMNS, math.prod(network.space.main.shape))]
    for row, seed, failure, order in zip(rows, seeds, stored, orders, strict=True):
        undone = np.tile(failure, (len(order), 1))
        undone[np.arange(len(order)), order] = seed[order]
        out = network.logits(network.decode(undone.reshape(-1, *shape)))
        wrongness = margin(*network.task.scores(out, network.tensor(subject.y[[row] * len(order)]))).cpu().numpy()
        order[:] = order[np.lexsort((wrongness, (seed == failure)[order] | np.isnan(seed[order])))]
    before, after = (cells_of(subject, values, orders) for values in (seeds, stored))
    return {"columns": orders, "before": before, "values": after, "changed": (moved > 0).sum(1)}


def embedding(subject: Subject, found: Found) -> Json:
    """The last hidden layer's values for some seeds and failures, along their main axes."""
    network, half = subject.network, affordable(subject, POINTS) // 2
    chosen = _spread(subject, found.failures, half)
    sources = found.failures["source"][chosen]
    seeds = np.array(list(dict.fromkeys([*sources, *found.rows[: 2 * half]]))[:half])
    stored = np.concatenate([subject.batch(seeds).stored, found.failures["x"][chosen]])
    values = network.embedding(network.decode(stored)).nan_to_num(0, 0, 0).cpu().numpy()
    axes, lengths, _ = np.linalg.svd(values - values.mean(0, dtype=np.float64), full_matrices=False)
    return {
        "embedding": (axes * lengths)[:, :16].astype(np.float32),
        "embedding_class": subject.evaluation.label[np.concatenate([seeds, sources])],
        "embedding_seeds": len(seeds),
    }
