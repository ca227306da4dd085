"""Class names, as they reach the model and as they are kept with a suite."""

import unicodedata

import numpy as np
import pytest
import torch
from torch import nn

import neurofault as nf

X = np.eye(3, dtype=np.float32)


def named(*classes, order=(0, 1, 2)):
    """Its output `n` is the input `order[n]`."""
    module = nn.Linear(3, 3, bias=False)
    module.weight.data = torch.eye(3)[list(order)]
    return nf.Model(module, classes=classes or None)


@pytest.mark.parametrize(
    ("classes", "rows", "labels"),
    [
        (("1", "2", "3"), [0, 1], [1, 2]),
        (("1", "2", "3"), [0, 1], ["01", "02"]),
        (("1", "10", "2"), [0, 1, 2], [1, 10, 2]),
        (("1", "10", "2"), [0, 2], [1.0, 2.0]),
        (("a", "A", "b"), [0, 1, 2], ["a", "A", "B"]),
        (("crane", "crane", "owl"), [0, 1, 2], [0, 1, 2]),
        (("crane", "crane", "owl"), [2], ["owl"]),
        (("café", "thé", "lait"), [0, 1], [unicodedata.normalize("NFD", name) for name in ("café", "Thé")]),
    ],
)
def test_labels_find_their_classes(classes, rows, labels):
    assert nf.inspect(named(*classes), (X[rows], labels)).accuracy == 1


@pytest.mark.parametrize(("classes", "label"), [(("crane", "crane", "owl"), "crane"), (("ab", "AB", "c"), "Ab")])
def test_a_label_that_could_mean_two_classes_is_refused(classes, label):
    with pytest.raises(nf.InputError, match="could mean any of the model's classes 0, 1"):
        nf.inspect(named(*classes), (X[:1], [label]))


def test_numbers_that_could_be_names_or_places_are_never_silent():
    assert "matched by name" in nf.inspect(named("1", "2", "3"), (X[:2], [1, 2])).notes[0]


@pytest.mark.parametrize("classes", [("cat", "dog", "owl"), ("1", "2", "0"), ("0", "1", "2"), ("a", "A", "b")])
def test_replay_follows_a_suites_class_names_into_another_order(classes):
    suite = nf.generate(named(*classes), (X, classes), distance=0.6, out="run")
    turned = named(*np.array(classes)[[1, 2, 0]].tolist(), order=(1, 2, 0))
    assert len(nf.replay(turned, "run").failing) == suite.failures == 6
    saved = dict(np.load("run/failures.npz"))
    np.savez("seeds.npz", **saved | {"x": X[saved["source"]]})
    for model in (turned, named(*classes), named()):
        assert nf.replay(model, "seeds.npz").accuracy == 1


def test_a_suite_of_other_classes_is_not_replayed_silently():
    nf.generate(named("cat", "dog", "owl"), (X, [0, 1, 2]), distance=0.6, out="run")
    assert "matched by position" in nf.replay(named("cat", "dog", "hen"), "run").notes[0]


def test_a_suite_with_two_classes_of_one_name_is_replayed():
    model = named("crane", "crane", "owl")
    assert len(nf.replay(model, nf.generate(model, (X, [0, 1, 2]), distance=0.6)).failing) == 6
