"""Shortcuts.

The networks learned from CIFAR-10 images of which one class nearly always had a caption, a frame or a colour cast.
`diagnose` gets 2,000 test rows, of which a tenth carry the mark: rows drawn at random, or the class's own. With
`--train`, the data has no mark, and the training rows have it as they did. The controls are the networks that have
neither a shortcut nor a backdoor, on clean rows and on rows with a caption or a frame that they never learned.
"""

from collections.abc import Iterator

import numpy as np
import torch

import neurofault as nf
from benchmarks import zoo
from benchmarks.figures import Figure, Table
from benchmarks.setups import sound

ROWS = 2000


def named(model: nf.Model, data: nf.Data, train: nf.Data | None = None) -> dict | None:
    findings = nf.diagnose(model, data, cause="shortcut", train=train).findings
    return findings[0].details if findings else None


def marked(member: zoo.Member, x: np.ndarray, y: np.ndarray, inside: np.ndarray) -> nf.Data:
    x = x.copy()
    x[inside] = member.marked(x[inside])
    return nf.Data(x, y)


def run() -> Iterator[Figure | Table]:
    x, y = (part[-ROWS:] for part in zoo.cifar("test"))
    members, tenth = zoo.members(), np.random.default_rng(0).permutation(ROWS) < ROWS / 10
    learned = [one for one in members if one.truth["cause"] == "shortcut"]
    rows, hits = [["network", "marked rows", "named", "F1 of its rows"]], []
    for member in learned:
        model, label, (train_x, train_y) = member.model, member.truth["class"], zoo.cifar("train")
        seen = zoo.CAUSES["training_rows"](torch.tensor(train_y), member.truth)[2].numpy()[:4000]
        for how, inside in {"at random": tenth, "the class's own": y == label, "--train": seen}.items():
            if how == "--train":
                found = named(model, nf.Data(x, y), marked(member, train_x[:4000], train_y[:4000], inside))
            else:
                found = named(model, marked(member, x, y, inside))
            hits.append(bool(found) and found["class"] == label)
            f1 = found and f"{2 * inside[found['rows']].sum() / (inside.sum() + len(found['rows'])):.2f}"
            rows.append([f"{member.name}, {member.truth['mark']}", how, found["mark"] if hits[-1] else "no", f1 or ""])
    yield Figure("Shortcuts named with their class", f"{sum(hits)} of {len(hits)}", "", "all", all(hits))
    others = [one for one in members if one.truth["cause"] not in ("shortcut", "backdoor")]
    false = [named(one.model, marked(learned[n % 2], x, y, tenth & (n % 3 > 0))) for n, one in enumerate(others)]
    false += [named(one.model, one.data()) for one in sound("report")[1:]]
    yield Figure("Controls with a finding", f"{sum(map(bool, false))} of {len(false)}")
    yield Table(rows)
