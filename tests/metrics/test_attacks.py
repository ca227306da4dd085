import sys

import numpy as np
import pandas as pd
import pytest
import torch
from support import digits, small
from torch import nn

import neurofault as nf

WEIGHT = np.array([1, -2, 3, -1, 2, -3], np.float32)


def plane(shift=0.0):
    module = nn.Linear(6, 1)
    module.weight.data, module.bias.data = torch.tensor(WEIGHT[None]), torch.tensor([shift])
    return module


@pytest.fixture
def points():
    """Far from the bounds, so that a row breaks exactly when |w.x| < distance * |w|_1."""
    x = np.random.default_rng(0).uniform(0.3, 0.7, (40, 6)).astype(np.float32)
    return nf.Data(x, (x @ WEIGHT > 0).astype(int))


@pytest.mark.parametrize("attack", ["fgsm", "pgd", "autoattack"])
def test_on_a_linear_model_an_attack_breaks_exactly_the_seeds_in_reach(attack, points):
    distances = [0.03] if attack == "autoattack" else [0, 0.03, 0.2]
    curve = nf.robustness(plane(), points, metric=attack, distance=distances).metrics[attack]["curve"]
    assert [point["success"] for point in curve] == [np.mean(abs(points.x @ WEIGHT) < 12 * d) for d in distances]


def test_the_interval_is_wilsons(points):
    found = nf.robustness(plane(), points, metric="fgsm", distance=0).metrics["fgsm"]
    assert found["interval"] == pytest.approx((0, 1.96**2 / (40 + 1.96**2)), abs=1e-4)


@pytest.mark.parametrize("attack", ["deepfool", "jsma"])
def test_an_attack_without_a_distance_is_reported_within_it_and_beyond(attack):
    data = tuple(part[:4] for part in digits())
    found = nf.robustness(small(), data, metric=attack, distance=1 / 255).metrics[attack]
    assert found["success"] == 0
    assert found["unbounded"]["success"] >= 0.75


def test_attacks_leave_frozen_columns_alone(tmp_path, points):
    table = pd.DataFrame(np.vstack([points.x, np.zeros(6), np.ones(6)]), columns=list("abcdef"))
    table.assign(label=[*points.y, 0, 0]).to_csv(tmp_path / "t.csv", index=False)
    data = nf.load_data(tmp_path / "t.csv", freeze=["c", "f"], limit=40)
    found = nf.robustness(plane(), data, distance=0.06)
    assert found.metrics["pgd"]["success"] == np.mean(abs(points.x @ WEIGHT) < 6 * 0.06)


def test_two_models_are_measured_on_the_seeds_that_both_get_right(points):
    found = nf.robustness(plane(), points, metric="fgsm", distance=0.03, against=plane(0.2))
    margins = [(points.x @ WEIGHT + shift) * (2 * points.y - 1) for shift in (0, 0.2)]
    both = margins[1] > 0
    first, second = (np.mean(margin[both] < 0.36) for margin in margins)
    (row,) = found.to_dict()["table"]
    assert found.seeds == both.sum() < 40
    assert (row["value"], row["second_model"], row["difference"]) == (first, second, second - first)
    assert found.against["accuracy"] == both.mean()


def test_an_attack_leaves_the_global_random_state_as_it_was(points):
    module = plane()
    before = np.random.get_state()[1].copy(), torch.get_rng_state()
    nf.robustness(module, points, metric="pgd")
    assert np.array_equal(before[0], np.random.get_state()[1])
    assert before[1].equal(torch.get_rng_state())


def test_without_the_extra_the_error_gives_the_install_command(points, monkeypatch):
    monkeypatch.setitem(sys.modules, "art.estimators.classification", None)
    with pytest.raises(nf.InputError, match=r"pip install .*\[attacks\]"):
        nf.robustness(plane(), points, metric="fgsm")
