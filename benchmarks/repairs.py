"""`neurons` on a natural confusion, and `harden` and `retrain` against an attacker.

The confusion is ResNet-20's commonest in the first 5,000 CIFAR-10 test images, which the repair gets. It is scored on
the other 5,000, beside the trade that moving the boundary itself offers there: answering the true class whenever it is
within a margin of the other. `harden` and `retrain` get the first 20,000 MNIST training images and the distance 0.1.
The attacker is ART's PGD, with 40 steps of 0.01 from a random start, on 1,000 test images. A repair that is no better
on its own held-out side writes no model, and then counts as the model it was given.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

import neurofault as nf
from benchmarks import peers, subjects
from benchmarks.figures import Figure, Table, timed


def with_controls(model: nf.Model, data: nf.Data, top: int = 16, **options: Any) -> dict[str, tuple[nf.Model, int]]:
    """The model after `neurons` and after its two controls, each with the number of neurons that it changed."""
    ours = nf.repair(model, data, top=top, **options)
    inspected = nf.inspect(model).to_dict()["layers"]
    everyone = [(layer["layer"], index) for layer in inspected for index in range(layer["neurons"])]
    drawn = [everyone[n] for n in np.random.default_rng(0).permutation(len(everyone))[: max(len(ours.neurons), 1)]]
    repairs = {
        "neurons": ours,
        "finetune": nf.repair(model, data, method="finetune", **options),
        "random neurons": nf.repair(model, data, ranking=drawn, **options),
    }
    return {name: (one.model or model, len(one.neurons)) for name, one in repairs.items()}


def confusion() -> Iterator[Figure | Table]:
    model, seen, unseen = subjects.model("ResNet-20"), *(subjects.data("ResNet-20", n + 5000, n) for n in (0, 5000))
    answers = subjects.predictions(model, seen.x)
    label, taken_for = divmod(int(np.bincount((10 * seen.y + answers)[answers != seen.y]).argmax()), 10)
    before = subjects.predictions(model, unseen.x)
    confused, found = (unseen.y == label) & (before == taken_for), {}
    versions = with_controls(model, seen, confusion=(label, taken_for))
    further = nf.repair(model, seen, confusion=(label, taken_for), max_drop=0.025)
    versions["neurons, `--max-drop 0.025`"] = further.model or model, len(further.neurons)
    for name, (version, count) in versions.items():
        right = subjects.predictions(version, unseen.x) == unseen.y
        found[name] = right[confused].mean(), 100 * ((before == unseen.y).mean() - right.mean()), count or "all"
    logits = subjects.logits(model, unseen.x)
    for margin in (4, 6):
        right = np.where((before == taken_for) & (logits.max(1) - logits[:, label] < margin), label, before) == unseen.y
        found[f"boundary moved by {margin}"] = (
            right[confused].mean(),
            100 * ((before == unseen.y).mean() - right.mean()),
            0,
        )
    fixed, lost, _ = found["neurons"]
    what = f"ResNet-20, class {label} taken for {taken_for}: share of {confused.sum()} unseen failures fixed"
    ours, control = f"{fixed:.0%}, for {lost:.2f} points", f"finetune {found['finetune'][0]:.0%}"
    yield Figure(what, ours, control, "≥ 60%, ≤ 0.5 points", fixed >= 0.6 and lost <= 0.5)
    rows = [[name, f"{fixed:.0%}", f"{lost:.2f}", str(count)] for name, (fixed, lost, count) in found.items()]
    yield Table([["repair of the confusion", "fixed", "points of accuracy lost", "neurons changed"], *rows])


def robustness() -> Iterator[Figure | Table]:
    model, train = subjects.model("LeNet-5"), subjects.data("LeNet-5", 20_000, split="train")
    test, own, found = subjects.data("LeNet-5"), subjects.data("LeNet-5", 20_500, 20_000, "train"), {}
    for name, options in {
        "none": None,
        "harden": {"method": "harden"},
        "retrain with pgd": {"method": "retrain", "generator": "pgd"},
        "retrain with rivals": {"method": "retrain", "generator": "rivals"},
        "finetune": {"method": "finetune"},
    }.items():
        repair, seconds = timed(lambda o=options: o and nf.repair(model, train, holdout=own, distance=0.1, **o))
        version = (repair and repair.model) or model
        attacked = peers.pgd(version, subjects.as_tensor(test.x[:1000]), test.y[:1000], 0.1, 40, targeted=False)
        found[name] = (
            (attacked == test.y[:1000]).mean(),
            (subjects.predictions(version, test.x) == test.y).mean(),
            seconds,
        )
    robust, lost = found["harden"][0], 100 * (found["none"][1] - found["harden"][1])
    ours, before = f"{robust:.1%}, for {lost:.2f} points", f"before {found['none'][0]:.1%}"
    yield Figure(
        "LeNet-5 under PGD at 0.1 after `harden`", ours, before, "≥ 85%, ≤ 1 point", robust >= 0.85 and lost <= 1
    )
    rows = [
        [name, f"{robust:.1%}", f"{clean:.2%}", f"{seconds:.0f}"] for name, (robust, clean, seconds) in found.items()
    ]
    yield Table([["repair of LeNet-5", "accuracy under PGD", "clean accuracy", "seconds"], *rows])


def run() -> Iterator[Figure | Table]:
    yield from confusion()
    yield from robustness()
