"""Weak slices.

A tenth of the rows is changed: images are darkened, blurred, letterboxed, made grainy, tinted or turned, and recordings
made quiet, noisy, short or muffled. In a table, the rows inside a rule on one or two columns get another label with a
chance of 40%. A change counts as a case if it costs those rows 10 points of accuracy. A method finds the slice if one
of its top three has an F1 of at least 0.7. sliceline gets the same mistakes, and our traits or a table's columns, each
cut at its deciles. The ranking by loss is told the slice's true size. For shuffled mistakes, each row is labelled with
the model's answer, and then as many rows as were wrong, drawn at random, get another label.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from scipy import ndimage, signal

import neurofault as nf
from benchmarks.figures import Figure, Table
from benchmarks.setups import Sound, sound
from neurofault.diagnosis.survey import traits_of
from neurofault.io.fitting.attach import attach

rng = np.random.default_rng


def _letterboxed(x: np.ndarray) -> np.ndarray:
    small = ndimage.zoom(x, (1, 0.62, 1, 1)[: x.ndim], order=1)
    spare = x.shape[1] - small.shape[1]
    return np.pad(small, [(0, 0), (spare // 2, spare - spare // 2), (0, 0), (0, 0)][: x.ndim])


CHANGES = {
    "image": {
        "darkened": lambda x: x * 0.3,
        "blurred": lambda x: ndimage.gaussian_filter(x, (1.1 if x.ndim > 3 else 2.5), axes=(1, 2)),
        "letterboxed": _letterboxed,
        "grainy": lambda x: x + rng(0).normal(0, 20 if x.ndim > 3 else 90, x.shape),
        "washed out": lambda x: 150 + 0.35 * x,
        "tinted": lambda x: x * (1.25, 0.95, 0.55) if x.ndim > 3 else x,
        "turned": lambda x: ndimage.rotate(x, 40, (1, 2), reshape=False, order=1, mode="nearest"),
    },
    "audio": {
        "quiet": lambda x: x * 0.03,
        "noisy": lambda x: x + rng(0).normal(0, 0.01, x.shape),
        "short": lambda x: x * (np.arange(x.shape[1]) < 1200),
        "muffled": lambda x: signal.sosfilt(signal.butter(4, 0.12, output="sos"), x),
    },
}


def _other(y: np.ndarray, classes: int, seed: int) -> np.ndarray:
    return (y + rng(seed).integers(1, classes, len(y))) % classes


def planted(one: Sound, seed: int) -> Iterator[tuple[str, nf.Data, np.ndarray]]:
    draw = rng(seed)
    for name, change in CHANGES.get(one.kind, {}).items():
        inside, x = draw.permutation(len(one.y)) < len(one.y) / 10, np.array(one.x)
        x[inside] = change(x[inside].astype(float)).clip(*((0, 255) if one.kind == "image" else (-1, 1)))
        yield name, one.data(x), inside
    for count in (1, 2, 2) * (one.kind == "table"):
        values = one.x[:, draw.permutation(one.x.shape[1])[:count]] * draw.choice([-1, 1], count)
        lowest = values.argsort(0).argsort(0).max(1)
        inside = lowest <= np.quantile(lowest, 0.1)
        wrong = inside & (draw.random(len(inside)) < 0.4)
        y = np.where(wrong, _other(one.y, one.y.max() + 1, seed), one.y)
        yield f"rule on {count} column{'s' * (count > 1)}", one.data(y=y), inside


def f1(found: list[np.ndarray], inside: np.ndarray) -> float:
    return max((2 * inside[rows].sum() / (len(rows) + inside.sum()) for rows in found[:3]), default=0)


def ours(one: Sound, data: nf.Data) -> list[np.ndarray]:
    return [np.array(found.details["rows"]) for found in nf.diagnose(one.model, data, cause="slice").findings]


def by_sliceline(columns: np.ndarray, wrong: np.ndarray) -> list[np.ndarray]:
    from sliceline.slicefinder import Slicefinder

    bins = pd.DataFrame(columns).apply(lambda column: pd.qcut(column, 10, labels=False, duplicates="drop")).fillna(0)
    finder = Slicefinder(alpha=0.95, k=3, max_l=2, min_sup=len(wrong) // 50, verbose=False).fit(bins, wrong)
    return [np.flatnonzero(inside) for inside in finder.transform(bins).T] if len(finder.top_slices_) else []


def scored(half: str, seeds: int = 2) -> Iterator[dict]:
    for one in sound(half):
        with attach(one.model, one.data()) as subject:
            clean = subject.evaluation
        for name, data, inside in (case for seed in range(seeds) for case in planted(one, seed)):
            with attach(one.model, data) as subject:
                traits, evaluation = traits_of(subject), subject.evaluation
            if clean.passed[inside].mean() - evaluation.passed[inside].mean() >= 0.1:
                columns = np.stack(list(traits.values()), 1) if traits else data.x
                yield {
                    "kind": one.kind,
                    "change": name,
                    "neurofault": f1(ours(one, data), inside),
                    "sliceline": f1(by_sliceline(columns, (~evaluation.passed).astype(float)), inside),
                    "loss": f1([np.argsort(-evaluation.loss)[: inside.sum()]], inside),
                }


def shuffled(half: str, runs: int = 8) -> Iterator[bool]:
    for one in sound(half):
        with attach(one.model, one.data()) as subject:
            answer, wrong = subject.evaluation.predicted, ~subject.evaluation.passed
        for seed in range(runs):
            y = np.where(rng(seed).permutation(wrong), _other(answer, one.y.max() + 1, seed), answer)
            yield bool(ours(one, one.data(y=y)))


def run() -> Iterator[Figure | Table]:
    torch.manual_seed(0)
    found, methods = pd.DataFrame(scored("report")), ["neurofault", "sliceline", "loss"]
    hits = found[methods] >= 0.7
    counts = [f"{hits[name].sum()} of {len(hits)}, {hits[name].mean():.0%}" for name in methods]
    beside = f"sliceline: {counts[1]}; by loss: {counts[2]}"
    yield Figure("Planted slices found", counts[0], beside, "≥ 80%", hits.neurofault.mean() >= 0.8)
    false = list(shuffled("report"))
    yield Figure(
        "Runs with shuffled mistakes and a slice", f"{sum(false)} of {len(false)}", "", "≤ 5%", np.mean(false) <= 0.05
    )
    natural = [bool(ours(one, one.data())) for one in sound("report")]
    yield Figure("Sound models with a slice in their own test rows", f"{sum(natural)} of {len(natural)}")
    means = found.groupby(["kind", "change"])[methods].mean()
    rows = [[f"{kind}: {change}", *(f"{value:.2f}" for value in own)] for (kind, change), own in means.iterrows()]
    yield Table([["mean F1", *methods], *rows])
