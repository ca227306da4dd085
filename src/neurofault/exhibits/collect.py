"""What the report shows beyond result.json: a bounded choice of plain arrays. docs/run-folder.md lists them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from neurofault.base.result import Json
from neurofault.core import Arrays, Subject, cut
from neurofault.diagnoses.case import Examples, Proof
from neurofault.diagnoses.diagnose import Diagnosed
from neurofault.exhibits import rows as listing
from neurofault.exhibits.failures import embedding, gallery, tallies
from neurofault.exhibits.inputs import affordable, short_names, shown, thumbnails_of
from neurofault.exhibits.thumbnails import Thumbnails
from neurofault.generators.found import Found
from neurofault.localizers.ranking import Ranking

MATRIX, CONFUSIONS, NEURONS, CELLS = 16, 6, 6, 64


def collect(
    subject: Subject,
    ranking: Ranking | None,
    search: Found | None,
    changed: Arrays,
    diagnosed: Diagnosed | None,
    smallest: Arrays | None,
) -> Arrays:
    proofs = diagnosed.proofs if diagnosed else ()
    network, columns, thumbnails = subject.network, subject.data.origin.columns, thumbnails_of(subject)
    found: Json = {"form": thumbnails.form, "regression": not network.task.has_classes, "names": short_names(subject)}
    found["multi_label"] = network.model.multi_label
    found |= {"small": thumbnails.small, "sample_rate": thumbnails.rate}
    found |= {"clip_seconds": max(network.space.main.shape) / thumbnails.sample_rate}
    if thumbnails.form == "columns":
        found["column_names"] = [f"[{n}]" for n in range(thumbnails.shape[0])] if columns is None else columns.names
    found |= _accuracy(subject, thumbnails) | _examples(subject, proofs)
    if ranking and ranking.neurons:
        found |= _map(subject, ranking) | _exciting(subject, thumbnails, ranking)
    if search:
        found |= tallies(subject, search)
    if search and len(search.broken):
        found |= gallery(subject, thumbnails, smallest or search.failures) | embedding(subject, search)
        found["shrunk"] = smallest is not None or search.budget.shrink
    for group, rows in changed.items():
        found |= shown(subject, thumbnails, group, np.searchsorted(subject.index, rows[: 2 * thumbnails.abreast]))
    sets = {
        f"finding{number}": np.array(one.details["rows"], int)
        for number, one in enumerate(proofs)
        if one.details.get("rows") and one.details.get("split") != "train"
    }
    sets |= changed | ({"broken": subject.index[search.broken]} if search else {})
    found |= _listed(subject, thumbnails, sets, diagnosed.doubt if diagnosed else None)
    return {key: np.asarray(value) for key, value in found.items()}


def _listed(subject: Subject, thumbnails: Thumbnails, places: Arrays, doubt: np.ndarray | None) -> Json:
    """`places` has sets of rows by name, as places in the data."""
    sets = {name: np.searchsorted(subject.index, own) for name, own in places.items()}
    rows = listing.by_interest(subject, list(sets.values()))
    pictured = shown(subject, replace(thumbnails, sounds=False), "pictured", rows[: listing.pictured(thumbnails)])
    return listing.table(subject, rows, sets, doubt) | pictured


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
        thumbnails = thumbnails_of(one.subject)
        rows = np.arange(min(len(one.subject), 2 * thumbnails.abreast if thumbnails.form == "image" else 4))
        found |= shown(one.subject, thumbnails, f"strip{strip}", rows, one.stored, subject)
    return found if pairs else {}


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
    } | shown(subject, thumbnails, "mistake", np.concatenate([wrong[:0], *examples]))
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
    rows = np.arange(min(len(subject), affordable(subject, 5000)))
    values = torch.cat([network.values(subject.tensors(p)[0], places)[:, own] for p in cut(rows, network, 8)])
    best = np.argsort(-values.nan_to_num(0, 0, 0).cpu().numpy().T, kind="stable")[:, : thumbnails.abreast]
    found = {"exciting_among": len(rows), "exciting_of": np.repeat(np.arange(len(best)), best.shape[1])}
    return found | shown(subject, thumbnails, "exciting", best.ravel())
