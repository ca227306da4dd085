"""A repair that is kept costs no more than --max-drop on any class's fresh rows, and never scores its own rows."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from blobs import blobs, right, trained
from support import fitted, small, unseen

import neurofault as nf
from neurofault.api import repair as repairing
from neurofault.cli.main import main

SIX = [1] * 6
QUICK = {"seeds": 1, "localizer": "ochiai", "skip": "backdoor"}
FRESH = blobs(20_000, SIX, 99)
METHODS = {
    "neurons": {},
    "finetune": {"rate": 0.05},
    "rebalance": {"only_class": 0},
    "harden": {"distance": 0.05, "epochs": 2, "rate": 0.1},
    "retrain": {"distance": 0.05, "generator": "pgd", "epochs": 3, "rate": 0.1},
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def damaged(x=FRESH[0]):
    module = trained(SIX)
    busiest = int(module[:2](torch.tensor(x)).mean(0).argmax())
    module[0].weight.data[busiest] *= -4
    return module


@pytest.mark.parametrize("method", METHODS)
def test_a_repair_that_is_kept_loses_no_more_than_allowed_on_fresh_rows_of_all_classes(method):
    kept = 0
    for seed in range(4):
        draw = np.random.default_rng(seed)
        module, max_drop = damaged() if seed == 0 else trained(SIX), [0.01, 0, 0.01, 0.03][seed]
        module[2].bias.data[0] -= 3 * (seed == 1)
        data = blobs(1500, draw.dirichlet(np.full(6, [50, 50, 2, 4][seed])), seed)
        fix = nf.repair(module, data, method=method, max_drop=max_drop, seed=seed, **METHODS[method])
        if fix.improved:
            kept += 1
            assert fix.before - fix.after <= max_drop + 1e-9
            assert right(fix.model.module, *FRESH).mean() >= right(module, *FRESH).mean() - max_drop - 0.015
    assert kept


@pytest.mark.parametrize("method", [None, *METHODS])
def test_data_that_lacks_a_class_changes_no_weight(method):
    fix = nf.repair(damaged(), blobs(600, [1, 1, 1, 0, 0, 1]), method=method, **METHODS.get(method, {}))
    assert (fix.improved, fix.model) == (False, None)
    assert "lack 2 of the model's classes (3, 4)" in fix.verdict


def test_a_holdout_of_all_classes_lets_the_repair_be_judged():
    fix = nf.repair(damaged(), blobs(1500, [1, 1, 1, 0, 0, 0]), holdout=blobs(1500, SIX, 1), method="finetune", rate=1)
    assert (fix.improved, fix.after < fix.before) == (False, True)


def test_failures_alone_cannot_show_what_a_repair_costs():
    suite = nf.generate(small(), unseen(200), distance=0.25, seeds=100)
    fix = nf.repair(small(), suite, method="finetune")
    assert (fix.model, "suite of failures" in fix.verdict) == (None, True)


@pytest.mark.parametrize("shares", [[1, 1, 1, 0, 0, 0], [30, 8, 1, 1, 1, 1]])
def test_uneven_classes_accuse_no_sound_model(shares):
    findings = nf.diagnose(trained(SIX), blobs(3000, shares), cause="neuron").findings
    assert [one.cause for one in findings if one.cause != "slice"] == []


def test_uneven_classes_hide_no_broken_neuron():
    data = blobs(3000, [6, 3, 1, 1, 1, 1])
    broken = damaged(data[0])
    (changed,) = (broken[0].weight != trained(SIX)[0].weight).any(1).nonzero()[:, 0].tolist()
    findings = nf.diagnose(broken, data, cause="neuron").findings
    assert [one.details["index"] for one in findings if one.cause == "neuron"] == [changed]


def test_a_broken_neuron_is_not_ruled_out_where_rare_classes_leave_it_open():
    data = blobs(3000, [30, 8, 1, 1, 1, 1])
    result = nf.diagnose(damaged(data[0]), data, cause="neuron")
    assert "neuron" in [*result.not_tested, *(one.cause for one in result.findings)]


def test_a_sound_neuron_whose_refit_only_favours_the_classes_at_hand_is_not_blamed():
    """The damage costs under a point on these rows, and another neuron gains more by favouring three classes."""
    data = blobs(3000, [1, 1, 1, 0, 0, 0])
    result = nf.diagnose(damaged(data[0]), data, cause="neuron")
    assert "may only favour" in result.not_tested["neuron"]


@pytest.mark.parametrize("shares", [SIX, [6, 1, 1, 1, 1, 1], [1, 2, 2, 2, 2, 5]])
def test_rebalance_undoes_a_bias_whatever_the_shares_of_the_classes(shares):
    module = trained(SIX)
    module[2].bias.data[0] -= 6
    moved = nf.repair(module, blobs(6000, shares), method="rebalance").model.module[2].bias - module[2].bias
    assert (moved[0] - moved[1:].mean()).item() == pytest.approx(6, abs=0.6)


def test_finetune_does_not_learn_that_one_class_is_common():
    fix = nf.repair(damaged(), blobs(6000, [20, 1, 1, 1, 1, 1]), method="finetune", rate=0.05)
    answers = fix.model.module(torch.tensor(FRESH[0])).argmax(1).numpy()
    assert (answers == 0).mean() == pytest.approx(1 / 6, abs=0.03)


def test_a_class_that_is_rare_in_use_is_no_bias_and_its_labels_are_not_accused():
    shares = [9, 1]
    result = nf.diagnose(
        trained(shares, apart=0.4),
        blobs(1500, shares, 0, 0.4),
        train=blobs(5000, shares, 1000, 0.4),
        cause="class-bias,labels",
    )
    assert (result.findings, result.tested) == ((), ("class-bias", "labels"))


def test_robustness_that_costs_too_much_is_not_kept_unless_the_cost_is_accepted():
    options = {"method": "retrain", "generator": "pgd", "distance": 0.15, "seeds": 200, "rate": 0.03, "epochs": 8}
    refused = nf.repair(small(), unseen(600), **options)
    assert (refused.model, refused.before - refused.after > 0.01) == (None, True)
    assert "--max-drop allows 1." in refused.verdict
    assert nf.repair(small(), unseen(600), max_drop=0.5, **options).improved


def test_harden_goes_only_as_far_as_the_allowed_drop_lets_it():
    options = {"method": "harden", "distance": 0.22, "epochs": 2, "rate": 0.1}
    free, limited = (nf.repair(small(), unseen(1200), max_drop=most, **options) for most in (1, 0.05))
    assert free.before - free.after > 0.05 > limited.before - limited.after
    assert "of the change" in limited.verdict


def test_the_next_check_scores_only_rows_that_the_printed_repair_never_saw(capsys):
    x, y = blobs(900, SIX)
    np.savez("d.npz", x=x, y=y)
    torch.save(damaged(), "m.pt")
    found = nf.diagnose(nf.load_model("m.pt", trust=True), "d.npz", cause="neuron").findings[0]
    assert main([*shlex.split(found.command)[1:], "--trust"]) == 0
    assert main([*shlex.split(found.command)[1:], "--trust", "--force"]) == 0
    Path("repaired.pt").rename("shipped.pt")
    model = nf.load_model("shipped.pt", trust=True)
    first = eval(found.step.call, {"nf": nf, "model": nf.load_model("m.pt", trust=True), "data": "d.npz"})
    for repaired in (model, first.model):
        result = nf.check(repaired, "d.npz", **QUICK)
        assert (result.settings["rows"], result.accuracy) == (300, first.after)
    assert "too optimistic" in " ".join(nf.inspect(model, "d.npz").notes)
    second = nf.repair(model, "d.npz", method="finetune", seed=5)
    assert (second.held_out, second.before) == (300, first.after)
    assert nf.check(model, blobs(200, SIX, 1), **QUICK).settings["rows"] == 200
    torch.save(damaged(), "shipped.pt")
    assert not nf.inspect(nf.load_model("shipped.pt", trust=True), "d.npz").notes


def test_check_chooses_its_repair_on_the_rows_that_the_repair_may_see(monkeypatch):
    sizes, chosen = [], repairing.diagnosed_for_repair
    monkeypatch.setattr(repairing, "diagnosed_for_repair", lambda fit, _: sizes.append(len(fit)) or chosen(fit, _))
    module = trained(SIX)
    module[2].bias.data[0] -= 8
    fix = nf.check(module, blobs(900, SIX), repair=True, **QUICK).repair
    assert (sizes, fix.held_out, fix.settings["method"], fix.improved) == ([600], 300, "rebalance", True)


def test_a_findings_call_keeps_the_options_that_the_model_had():
    module, data = torch.nn.Sequential(small()), unseen(300)
    module.register_forward_pre_hook(lambda _, x: x[0] * 0.3 + 0.5)
    model, data = nf.Model(module, mean=0.5, std=0.3), nf.Data(data.x.swapaxes(1, 2), data.y)
    (finding,) = nf.diagnose(model, data, cause="preprocessing").findings
    cured = eval(finding.step.call.replace("nf.check", "nf.inspect"), {"nf": nf, "module": module, "data": data})
    assert cured.accuracy == nf.inspect(small(), unseen(300)).accuracy


def test_a_regression_is_not_repaired_on_one_end_of_its_targets():
    x = blobs(2000, SIX)[0]
    y = np.sort(x[:, 0] + np.random.default_rng(0).normal(size=2000).astype(np.float32))
    np.savez("d.npz", x=x[np.argsort(x[:, 0])], y=y)
    model = nf.Model(torch.nn.Linear(12, 1), tolerance=1)
    fix = nf.repair(model, nf.load_data("d.npz", limit=600), method="finetune", rate=0.3)
    assert (fix.model, "part of the targets' range" in fix.verdict) == (None, True)


def test_finetune_does_not_learn_that_one_label_is_common():
    def rows(count, shares, seed):
        draw = np.random.default_rng(seed)
        y = np.float32(draw.random((count, 2)) < shares)
        return np.float32(np.c_[1.5 * y, np.zeros(count)] + draw.normal(size=(count, 3))), y

    loss = torch.nn.functional.binary_cross_entropy_with_logits
    module = fitted(torch.nn.Linear(3, 2), *map(torch.tensor, rows(20_000, 0.5, 0)), 600, loss)
    module.weight.data[1] *= 0
    fix = nf.repair(module, rows(3000, [0.9, 0.5], 1), method="finetune", rate=0.1)
    assert fix.improved, fix.verdict
    given = fix.model.module(torch.tensor(rows(5000, 0.5, 2)[0])) > 0
    assert given.float().mean(0).tolist() == pytest.approx([0.5, 0.5], abs=0.08)


def test_other_rows_of_a_repaired_patient_are_not_fresh_and_a_new_sample_of_few_distinct_rows_is():
    def seen(model, data):
        return nf.check(model, data, **QUICK).settings["rows"]

    patients = np.arange(900) // 10
    x, y = blobs(900, SIX)
    first = nf.Data(x[:600:2], y[:600:2], groups={"patient": patients[:600:2]})
    model = nf.repair(damaged(), first, holdout=blobs(600, SIX, 1), method="neurons").model
    assert seen(model, nf.Data(x, y, groups={"patient": patients})) == 300
    drawn = [np.random.default_rng(seed).integers(200, size=1000) for seed in (0, 1)]
    model = nf.repair(damaged(), (x[drawn[0]], y[drawn[0]]), method="neurons").model
    assert seen(model, (x[drawn[0]], y[drawn[0]])) < 400
    assert seen(model, (x[drawn[1]], y[drawn[1]])) == 1000
