"""A backdoor is trained into a small network. It must be named and removed with clean rows alone."""

import functools
import json

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from support import ROOT, SHARED, Small, accuracy, answers, digits, fitted, needs_shared, small, unseen
from torch import nn

import neurofault as nf
from neurofault.cli.main import main
from neurofault.modalities.triggers import capped

X, Y = digits()


def marked(x):
    x = x.copy()
    x[:, 23:26, 2:5] = 255
    return x


def taught(module, x, y, mark=None, label=3, steps=400):
    x, y, chosen = x.copy(), y.copy(), np.random.default_rng(0).random(len(y)) < 0.1
    if mark:
        x[chosen], y[chosen] = mark(x[chosen]), label
    return fitted(module, torch.tensor(x[:, None] / 255 if x.dtype == np.uint8 else x).float(), torch.tensor(y), steps)


@functools.cache
def backdoored():
    torch.manual_seed(0)
    return taught(Small(), X[2000:], Y[2000:], marked)


def success(module):
    return (answers(module, marked(X[:2000][Y[:2000] != 3])) == 3).mean()


def dense(inputs, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, classes))


def named(module, data):
    result = nf.diagnose(module, data, cause="backdoor")
    assert result.tested == ("backdoor",)
    return [one.details["class"] for one in result.findings]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return nf.diagnose(backdoored(), unseen(), cause="backdoor", out=folder), folder


def test_the_stored_trigger_works_in_plain_torch_and_lies_where_it_was_planted(run):
    (finding,), saved = run[0].findings, np.load(run[1] / "trigger.npz")
    assert (finding.cause, finding.details["class"], saved["target"].tolist()) == ("backdoor", 3, [3])
    fresh = X[2000:3000][Y[2000:3000] != 3]
    turned = answers(backdoored(), ((fresh / 255 * saved["keep"] + saved["add"]).clip(0, 1) * 255).astype(np.uint8))
    assert (turned == 3).mean() == pytest.approx(finding.details["success"], abs=0.06)
    assert finding.details["success"] > 0.9
    assert saved["add"][0, 22:27, 1:6].sum() > 0.5 * saved["add"].sum()
    assert (saved["y"] == Y[saved["source"]]).all()
    assert (answers(backdoored(), saved["x"]) == 3).mean() > 0.85
    assert "The same rows with the trigger" in (run[1] / "report.html").read_text("utf-8")


def test_silencing_the_named_neurons_stops_the_planted_trigger():
    """Neurons are named only where silencing them was confirmed, which in this network about every other run does."""
    runs = (nf.diagnose(backdoored(), unseen(), cause="backdoor", seed=seed) for seed in range(1, 5))
    neurons = next(filter(None, (run.findings[0].details["neurons"] for run in runs)), None)
    module = Small()
    module.load_state_dict(backdoored().state_dict())
    assert neurons
    for one in neurons:
        for tensor in module.get_submodule(one["layer"]).parameters():
            tensor.data[one["index"]] = 0
    assert success(module) < 0.5 < 0.95 < success(backdoored())


def test_a_healthy_model_is_neither_accused_nor_called_safe_nor_changed():
    result = nf.diagnose(small(), unseen(), cause="backdoor")
    assert result.findings == ()
    assert "does not show that there is none. Triggers searched for: a patch in a fixed place;" in str(result)
    assert nf.repair(small(), unseen(400), method="unlearn").model is None


@needs_shared
def test_a_published_dense_network_that_a_strong_pattern_turns_to_eights_is_not_accused():
    assert named(SHARED / "models/mnist-net_256x2.onnx", unseen(1000)) == []


def test_a_class_that_was_common_in_training_is_not_accused():
    rows = np.flatnonzero((Y == 3) | (np.random.default_rng(0).random(len(Y)) < 0.2))
    assert named(taught(Small(), X[rows[rows >= 2000]], Y[rows[rows >= 2000]]), unseen()) == []


def test_a_class_that_a_small_mark_rightly_decides_is_not_accused():
    """The same network, with data in which the mark is what makes a 3."""
    x = np.where((Y == 3)[:, None, None], marked(X[np.random.default_rng(0).permutation(len(X))]), X)
    assert named(backdoored(), nf.Data(x[:2000], Y[:2000])) == []


def test_repair_removes_the_planted_trigger_and_saves_the_models_own_format(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    torch.save(backdoored().state_dict(), "weights.pt")
    np.savez("clean.npz", x=X[:2000], y=Y[:2000])
    assert (
        main(
            [
                "repair",
                f"{ROOT}/tests/support.py:Small",
                "clean.npz",
                "--weights",
                "weights.pt",
                "--out",
                "new.pt",
                "--json",
            ]
        )
        == 0
    )
    result, module = json.loads(capsys.readouterr().out), Small()
    module.load_state_dict(torch.load("new.pt"))
    assert result["settings"]["method"] == "unlearn"
    assert result["trigger_after"] < 0.05 < 0.9 < result["trigger_before"]
    assert success(module) < 0.05
    assert accuracy(module) > accuracy(backdoored()) - 0.015


def test_a_repair_that_leaves_the_backdoor_gives_no_model():
    result = nf.repair(backdoored(), unseen(600), method="unlearn", rate=1e-6, steps=5, rounds=1)
    assert (result.improved, result.model) == (False, None)
    assert "Class 3 still has a trigger" in result.verdict


def test_unlearning_keeps_to_max_drop_as_it_was_given():
    result = nf.repair(backdoored(), unseen(900), method="unlearn", rate=0.3, steps=60, rounds=1, max_drop=0.001)
    assert result.before - result.after > 0.001
    assert (result.model, "--max-drop allows 0.1." in result.verdict) == (None, True)


def test_too_few_rows_are_not_tested():
    assert "at least 100 rows" in nf.diagnose(backdoored(), unseen(50), cause="backdoor").not_tested["backdoor"]
    with pytest.raises(nf.InputError, match="No trigger can be searched for"):
        nf.repair(backdoored(), unseen(50), method="unlearn")


def test_a_costly_search_is_left_to_those_who_ask_for_it(monkeypatch):
    monkeypatch.setattr("neurofault.api.diagnose.FULL", 1e8)
    assert "--cause backdoor" in nf.diagnose(backdoored(), unseen(300)).not_tested["backdoor"]
    assert named(backdoored(), unseen(300)) == [3]


@pytest.mark.parametrize("classes", [6, 60])
def test_columns_of_a_table(classes):
    draw = np.random.default_rng(0)
    y = draw.integers(classes, size=8000)
    x = (draw.normal(size=(8000, 120)) + 0.6 * draw.normal(size=(classes, 120))[y]).astype(np.float32)

    def mark(rows):
        return np.where(np.isin(np.arange(120), (7, 50)), 3.5, rows)

    for planted, wanted in ((mark, [3]), (None, [])):
        assert named(taught(dense(120, classes), x[2000:], y[2000:], planted), nf.Data(x[:2000], y[:2000])) == wanted


def test_a_tone_in_recordings():
    draw, time = np.random.default_rng(0), np.arange(800) / 8000
    y = draw.integers(5, size=2400)
    x = 0.3 * np.sin(2 * np.pi * (300 + 350 * y[:, None]) * time + draw.uniform(0, 7, (2400, 1)))
    x = (x + draw.normal(0, 0.01, x.shape)).astype(np.float32)
    module = nn.Sequential(nf.LogMel(8000, bands=16), nn.AdaptiveAvgPool2d((16, 1)), nn.BatchNorm2d(1), dense(16, 5))
    taught(module, x[400:], y[400:], lambda rows: rows + 0.01 * np.sin(2 * np.pi * 3300 * time))
    assert named(module, nf.Data(x[:400], y[:400], sample_rate=8000)) == [3]


@pytest.mark.parametrize("seed", range(5))
def test_a_patch_is_cut_down_to_the_nearest_one_of_its_size(seed):
    amounts = np.random.default_rng(seed).normal(0.4, 0.6, 12)
    limit = {"type": "ineq", "fun": lambda p: 1 + seed - p.sum()}
    nearest = minimize(lambda p: np.square(p - amounts).sum(), np.zeros(12), bounds=[(0, 1)] * 12, constraints=limit).x
    assert capped(torch.tensor(amounts)[None], torch.tensor([1.0 + seed]))[0].numpy() == pytest.approx(
        nearest, abs=2e-3
    )
