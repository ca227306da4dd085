"""What the report shows beyond result.json: a bounded choice of plain arrays. docs/run-folder.md lists them."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from neurofault.base.result import Json
from neurofault.core import Arrays, Subject, cut, margin, parts_of, turns
from neurofault.diagnoses.case import Examples, Proof
from neurofault.diagnoses.diagnose import Diagnosed
from neurofault.exhibits import rows as listing
from neurofault.exhibits.texts import BETWEEN, excerpts, shortened
from neurofault.exhibits.thumbnails import COLUMNS, Thumbnails
from neurofault.generators.driver import Found
from neurofault.localizers.ranking import Ranking

BUDGET = 1e11  # multiply-adds for each extra pass of the model
MATRIX, CONFUSIONS, NEURONS, CELLS, POINTS = 16, 6, 6, 64, 200


def collect(
    subject: Subject,
    ranking: Ranking | None,
    search: Found | None,
    changed: Arrays,
    diagnosed: Diagnosed | None,
    smallest: Arrays | None,
) -> Arrays:
    proofs = diagnosed.proofs if diagnosed else ()
    network, columns, thumbnails = subject.network, subject.data.origin.columns, _thumbnails(subject)
    found: Json = {"form": thumbnails.form, "regression": not network.task.has_classes, "names": _names(subject)}
    found["multi_label"] = network.model.multi_label
    found |= {"small": thumbnails.small, "sample_rate": thumbnails.rate}
    found |= {"clip_seconds": max(network.space.main.shape) / thumbnails.sample_rate}
    if thumbnails.form == "columns":
        found["column_names"] = [f"[{n}]" for n in range(thumbnails.shape[0])] if columns is None else columns.names
    found |= _accuracy(subject, thumbnails) | _examples(subject, proofs)
    if ranking and ranking.neurons:
        found |= _map(subject, ranking) | _exciting(subject, thumbnails, ranking)
    if search:
        found |= _search(subject, search)
    if search and len(search.broken):
        found |= _gallery(subject, thumbnails, smallest or search.failures) | _embedding(subject, search)
        found["shrunk"] = smallest is not None or search.budget.shrink
    for group, rows in changed.items():
        found |= _shown(subject, thumbnails, group, np.searchsorted(subject.index, rows[: 2 * thumbnails.abreast]))
    sets = {
        f"finding{number}": np.array(one.details["rows"], int)
        for number, one in enumerate(proofs)
        if one.details.get("rows") and one.details.get("split") != "train"
    }
    sets |= changed | ({"broken": subject.index[search.broken]} if search else {})
    found |= _listed(subject, thumbnails, sets, diagnosed.doubt if diagnosed else None)
    return {key: np.asarray(value) for key, value in found.items()}


def _thumbnails(subject: Subject) -> Thumbnails:
    return Thumbnails.of(subject.network.space.main, subject.network.preprocess.layout.shape, subject.data.sample_rate)


def _listed(subject: Subject, thumbnails: Thumbnails, places: Arrays, doubt: np.ndarray | None) -> Json:
    """`places` has sets of rows by name, as places in the data."""
    sets = {name: np.searchsorted(subject.index, own) for name, own in places.items()}
    rows = listing.by_interest(subject, list(sets.values()))
    shown = _shown(subject, thumbnails, "pictured", rows[: listing.pictured(thumbnails)])
    return listing.table(subject, rows, sets, doubt) | {
        key: one for key, one in shown.items() if key != "pictured_sound"
    }


def _concerned(subject: Subject, proof: Proof) -> list[Examples]:
    """For a finding that brings no examples of its own."""
    evaluation, effect = subject.evaluation, proof.effect
    if proof.cause == "leakage":
        caption, rows = "Rows that are in the training data too", np.searchsorted(subject.index, proof.details["rows"])
    elif effect and effect.rows is not None:
        caption, rows = "Mistakes that the cure puts right", effect.rows[effect.cured & ~effect.without]
        rows = rows[~evaluation.passed[rows]]
    else:
        caption, rows = "The model's surest mistakes", np.argsort(-evaluation.margin)[: (~evaluation.passed).sum()]
    return [Examples(caption, subject.take(rows[:10]))] if len(rows) else []


def _examples(subject: Subject, proofs: Sequence[Proof]) -> Json:
    """A finding's rows are shown as the model got them, with the findings above it cured."""
    pairs = [(n, one) for n, proof in enumerate(proofs) for one in proof.examples or _concerned(subject, proof)]
    found: Json = {
        "strip_findings": [number for number, _ in pairs],
        "strip_captions": [one.caption for _, one in pairs],
    }
    for strip, (_, one) in enumerate(pairs):
        thumbnails = _thumbnails(one.subject)
        rows = np.arange(min(len(one.subject), 2 * thumbnails.abreast if thumbnails.form == "image" else 4))
        found |= _shown(one.subject, thumbnails, f"strip{strip}", rows, one.stored, subject)
    return found if pairs else {}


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
    return subject.network.task.texts(answers, _names(subject))


def _shown(
    subject: Subject,
    thumbnails: Thumbnails,
    group: str,
    rows: np.ndarray,
    changed: np.ndarray | None = None,
    whole: Subject | None = None,
) -> Json:
    """Rows with their labels and the model's answers. `changed` replaces their inputs, and `whole` has usual rows."""
    if not len(rows):
        return {}
    batch, evaluation = subject.batch(rows), subject.evaluation[rows]
    found: Json = {
        "row": subject.index[rows],
        "truth": _texts(subject, batch.y),
        "answer": _texts(subject, evaluation.answer),
    }
    found |= {"passed": evaluation.passed, **{key: value for key, value in batch.columns.items() if key == "file"}}
    stored, whole = batch.stored if changed is None else changed[rows], whole or subject
    space = subject.network.space
    stored = space.main_of(stored)
    if thumbnails.form == "text":
        found["text"] = [shortened(BETWEEN.join(parts)) for parts in parts_of(stored)]
    elif thumbnails.form == "columns":  # a row is told by its most unusual values
        usual = space.main_of(whole.batch(np.arange(min(len(whole), 256))).stored).reshape(-1, *thumbnails.shape)
        flat, known = stored.reshape(len(rows), -1), np.ma.masked_invalid(usual.astype(float))
        oddness = np.nan_to_num(abs(flat - known.mean(0).filled(0)) / (known.std(0).filled(0) + 1e-12), nan=2)
        if columns := subject.data.origin.columns:  # a category is as unusual as it is rare, unless nearly all are
            rarity = np.sqrt(len(usual) / ((usual == flat[:, None]).sum(1) + 1) - 0.99)
            few = [len(columns.categories.get(name, ())) <= len(usual) / 4 for name in columns.names]
            oddness = np.where(columns.categorical, rarity.clip(max=3) * few, oddness)
        odd = np.argsort(-oddness, kind="stable")[:, :3]
        found |= {"columns": odd, "values": _cells(subject, flat, odd)}
    else:
        found |= thumbnails.inputs(stored)
    return {f"{group}_{key}": value for key, value in found.items()}


def _cells(subject: Subject, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Some values of each row. Where a table has categories or missing values, all are text."""
    columns, values = subject.data.origin.columns, np.take_along_axis(rows, places, 1)
    if not (columns and (columns.categories or subject.network.space.gaps)):
        return values
    return np.array(
        [
            [
                (columns.cell(n, value) or "missing")[:100]
                if columns.categorical[n] or value != value
                else f"{value:.7g}"
                for n, value in zip(*row, strict=True)
            ]
            for row in zip(places, values, strict=True)
        ]
    )


def _accuracy(subject: Subject, thumbnails: Thumbnails) -> Json:
    evaluation, count = subject.evaluation, len(subject.names)
    label, predicted, wrong = evaluation.label, evaluation.predicted, np.flatnonzero(~evaluation.passed)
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

    worst = wrong[np.argsort(-evaluation.margin[wrong], kind="stable")]
    each = thumbnails.abreast
    examples = [worst[(label[worst] == a) & (predicted[worst] == b)][:each] for a, b, _ in pairs[:CONFUSIONS]]
    found = {
        "class_inputs": np.bincount(label, minlength=count),
        "class_right": np.bincount(label[evaluation.passed], minlength=count),
        "matrix": matrix[:-1],
        "matrix_classes": chosen,
        "confusions": pairs[:CONFUSIONS],
        "confusion_kinds": len(pairs),
        "mistake_of": np.repeat(np.arange(len(examples)), list(map(len, examples))),
    } | _shown(subject, thumbnails, "mistake", np.concatenate([wrong[:0], *examples]))
    if subject.network.model.multi_label:
        true, given = subject.y > 0, evaluation.answer > 0
        found["label_counts"] = np.stack([(true & given).sum(0), (true & ~given).sum(0), (~true & given).sum(0)], 1)
    elif subject.y.ndim > 1:  # targets that are numbers can be plotted against the answers
        found["fit"] = np.stack([subject.y[:500, 0], evaluation.answer[:500, 0]], 1)
    return found


def _map(subject: Subject, ranking: Ranking) -> Json:
    """Each layer in at most CELLS cells. A cell has the highest score among its neurons."""
    anatomy = subject.network.anatomy
    scores = np.full(anatomy.neurons, np.nan) if ranking.scores is None else ranking.scores
    cells = np.full((len(anatomy.layers), CELLS), np.nan)
    for row, own in zip(cells, np.split(scores, anatomy.starts[1:-1]), strict=True):
        np.fmax.at(row, np.arange(len(own)) * min(len(own), CELLS) // len(own), own)
    layers = anatomy.layers
    return {"layer_names": [layer.name for layer in layers], "layer_sizes": anatomy.sizes, "layer_cells": cells}


def _exciting(subject: Subject, thumbnails: Thumbnails, ranking: Ranking) -> Json:
    network, anatomy = subject.network, subject.network.anatomy
    best_ranked = [anatomy.number(one.layer, one.index) for one in ranking.neurons[:NEURONS]]
    places = np.unique(anatomy.depth[best_ranked]).tolist()
    own = np.searchsorted(np.flatnonzero(np.isin(anatomy.depth, places)), best_ranked)
    rows = np.arange(min(len(subject), _affordable(subject, 5000)))
    values = torch.cat([network.values(subject.tensors(p)[0], places)[:, own] for p in cut(rows, network, 8)])
    best = np.argsort(-values.nan_to_num(0, 0, 0).cpu().numpy().T, kind="stable")[:, : thumbnails.abreast]
    found = {"exciting_among": len(rows), "exciting_of": np.repeat(np.arange(len(best)), best.shape[1])}
    return found | _shown(subject, thumbnails, "exciting", best.ravel())


def _search(subject: Subject, found: Found) -> Json:
    label, count, distance = subject.evaluation.label, len(subject.names), found.failures["distance"]
    tallies: Json = {
        "class_seeds": np.bincount(label[found.rows], minlength=count),
        "class_broken": np.bincount(label[found.broken], minlength=count),
    }
    if found.budget.shrink and len(distance):
        order = np.argsort(distance, kind="stable")
        tallies["least_distances"] = distance[order][turns(found.failures["source"][order]) == 0]
    return tallies


def _spread(subject: Subject, failures: Arrays, most: int) -> np.ndarray:
    """Failures of as many seeds and classes as there is room for, the nearest first."""
    source, order = failures["source"], np.argsort(failures["distance"], kind="stable")
    order = order[np.argsort(turns(source[order]), kind="stable")]
    repeat = turns(source[order])
    return order[np.lexsort((turns(subject.evaluation.label[source[order]]), repeat))][:most]


def _gallery(subject: Subject, thumbnails: Thumbnails, failures: Arrays) -> Json:
    chosen = _spread(subject, failures, 60 if thumbnails.small else 24)
    rows, stored, predicted = (failures[key][chosen] for key in ("source", "x", "predicted"))
    seeds, classes = subject.batch(rows).stored, subject.evaluation.label[rows]
    if predicted.ndim > 1:  # the gallery files numbers by whether they are too high or too low
        out = torch.tensor(predicted - 0.5 * subject.network.model.multi_label)
        classes = subject.network.task.scores(out, torch.tensor(subject.y[rows]))[0].argmax(1)
    found: Json = {"answer": _texts(subject, predicted), "class": classes, "distance": failures["distance"][chosen]}
    if thumbnails.form == "columns":
        found |= _changed_columns(subject, rows, seeds, stored)
    elif thumbnails.form == "text":
        pairs = zip(*(map(BETWEEN.join, parts_of(one)) for one in (seeds, stored)), strict=True)
        found["before"], found["text"] = zip(*(excerpts(*pair) for pair in pairs), strict=True)
    else:
        seeds, stored = map(subject.network.space.main_of, (seeds, stored))
        found |= thumbnails.inputs(stored) | {"change": thumbnails.changes(seeds, stored)}
    return {f"failure_{key}": value for key, value in found.items()} | _shown(subject, thumbnails, "seed", rows)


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
    before, after = (_cells(subject, values, orders) for values in (seeds, stored))
    return {"columns": orders, "before": before, "values": after, "changed": (moved > 0).sum(1)}


def _embedding(subject: Subject, found: Found) -> Json:
    """The last hidden layer's values for some seeds and failures, along their main axes."""
    network, half = subject.network, _affordable(subject, POINTS) // 2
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
