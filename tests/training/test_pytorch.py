"""Bugs in a user's own loop. Each expected cause is the bug that the test has switched on."""

import inspect

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from loops import TEST, TRAIN, Fit, Net, trained
from torch import nn

import neurofault as nf

pytestmark = pytest.mark.usefixtures("in_this_process")
OTHERS = "preprocessing,shortcut,leakage,backdoor,neuron,slice,class-bias,dead-neurons"


def diagnosed(fit, model=None, data=TEST, **options):
    return nf.diagnose(model or trained(fit), data, **({"fit": fit, "train": TRAIN, "skip": OTHERS} | options))


def line_with(text, code=Fit):
    lines, first = inspect.getsourcelines(code)
    return f"loops.py:{first + next(place for place, line in enumerate(lines) if text in line)}"


@pytest.mark.parametrize(
    ("bug", "cause", "words", "line"),
    [
        ("no backward", "training-loop", "backward() is never called", "optimizer.step()"),
        ("no step", "training-loop", "never takes a step", "loss.backward()"),
        ("cleared early", "training-loop", "cleared before the optimizer", "loss.backward()"),
        ("detached", "training-loop", "detached before the loss", "out.detach()"),
        ("copied loss", "training-loop", "not connected", "loss.backward()"),
        ("parted", "training-loop", "labels are out of step", "loss = F.cross_entropy"),
        ("nll", "loss", "takes log-probabilities", "F.nll_loss"),
        ("sign", "loss", "wrong sign", "loss = F.cross_entropy"),
        ("ignored", "loss", "ignore_index=0", "loss = F.cross_entropy"),
        ("decay", "regularization", "weight decay of 3", "torch.optim.SGD"),
    ],
)
def test_a_bug_in_the_loop_is_named_with_its_line(bug, cause, words, line):
    result = diagnosed(Fit(bug))
    (finding,) = result.findings
    assert (finding.cause, finding.location) == (cause, line_with(line))
    assert words in finding.summary
    assert finding.to_dict()["location"] == finding.location
    assert not result.unexplained
    healthy = nf.inspect(trained(Fit()), TEST).score
    assert finding.after == pytest.approx(healthy, abs=0.07)


@pytest.mark.parametrize(
    ("fit", "cause", "words"),
    [
        (Fit("uncleared", 0.05, 12), "training-loop", "not cleared"),
        (Fit("sorted", 0.05, 1), "training-loop", "sorted by their labels"),
        (Fit("frozen"), "training-loop", "they are frozen"),
        (Fit("schedule", 0.001), "learning-rate", "steps after each batch"),
        (Fit(rate=1e-6), "learning-rate", "too low"),
        (Fit(rate=3), "learning-rate", "too high"),
        (Fit("view"), "batch-mixing", "view or reshape"),
        (Fit("batch first"), "batch-mixing", "takes the batch axis for the time axis"),
    ],
    ids=lambda value: getattr(value, "bug", ""),
)
def test_the_first_finding_is_the_bug(fit, cause, words):
    finding = diagnosed(fit).findings[0]
    assert finding.cause == cause
    assert words in finding.summary
    assert finding.after > finding.before


def test_a_sound_training_has_no_finding_and_every_cause_of_it_is_ruled_out():
    result = diagnosed(Fit())
    assert not result.findings
    assert {"loss", "training-loop", "learning-rate", "underfit", "capacity"} <= set(result.tested)


def test_a_gain_from_tuning_a_sound_training_is_headroom_unless_the_user_expects_it():
    fit = Fit(rate=0.0004, epochs=3)
    result = diagnosed(fit)
    assert not result.findings
    assert "in place of" in result.headroom[0]
    assert diagnosed(fit, expect=0.97).findings[0].cause in ("learning-rate", "underfit")


def test_nothing_is_claimed_from_a_training_that_is_not_the_models():
    result = diagnosed(Fit("nll"), trained(Fit(rate=0.0005, epochs=3)))
    assert not result.findings
    assert "another model" in result.not_tested["loss"]
    assert any("nothing is concluded" in note for note in result.notes)


def test_a_softmax_in_front_of_the_loss_outranks_the_higher_rate_that_makes_up_for_it():
    def make():
        return nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 4), nn.Softmax(1))

    fit = Fit(rate=0.0007)
    with_higher_rate = nf.inspect(trained(Fit(rate=0.007), make), TEST).score
    finding = diagnosed(fit, trained(fit, make)).findings[0]
    assert with_higher_rate > finding.before + 0.05
    assert (finding.cause, finding.alternatives) == ("output", ("loss",))


@pytest.mark.parametrize(
    ("loss", "scale", "cause"),
    [
        (F.mse_loss, 1, "loss"),
        (lambda out, y: ((out - y) ** 2).mean(), 1, "loss"),
        (lambda out, y: F.mse_loss(out, y[:, None]), 1e5, "target-scale"),
    ],
)
@pytest.mark.filterwarnings("ignore:Using a target size")
def test_regressions(loss, scale, cause):
    def fit(model):
        x = torch.tensor(TRAIN[0])
        optimizer = torch.optim.Adam(model.parameters(), 0.02)
        for _ in range(60):
            optimizer.zero_grad()
            loss(model(x), scale * x[:, 0]).backward()
            optimizer.step()

    module = trained(fit, lambda: nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 1)))
    model = nf.Model(module, tolerance=0.4 * scale)
    finding = diagnosed(fit, model, (TEST[0], scale * TEST[0][:, 0]), train=None).findings[0]
    assert finding.cause == cause
    assert finding.after > 0.9


def test_nan_in_the_training_rows_is_named_before_the_weights_that_it_spoils():
    def fit(model):
        x, y = map(torch.tensor, TRAIN)
        x[7, 3] = torch.nan
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        F.cross_entropy(model(x), y).backward()
        optimizer.step()

    findings = diagnosed(fit).findings
    assert [finding.cause for finding in findings] == ["input-scale", "weights"]
    assert "columns or channels 3," in findings[0].evidence


def test_the_users_module_and_generators_are_left_as_they_came():
    model = trained(Fit("nll"))
    before = {name: value.clone() for name, value in model.state_dict().items()}
    state = torch.get_rng_state()
    diagnosed(Fit("nll"), model)
    assert all(torch.equal(before[name], value) for name, value in model.state_dict().items())
    assert torch.equal(state, torch.get_rng_state())


def test_a_training_that_outlasts_its_budget_is_cut_short_and_says_so():
    result = diagnosed(Fit("no step", epochs=10**6), Net().eval(), fit_seconds=5)
    assert any("the unchanged training was stopped" in note for note in result.notes)
    assert "--fit-seconds" in result.not_tested["underfit"]


@pytest.mark.parametrize(
    ("fit", "message"),
    [("train.py", "as train.py:fit"), ("absent.py:fit", "no file"), (lambda model, loader: None, "its only argument")],
)
def test_what_is_no_training_function_is_refused(fit, message):
    with pytest.raises(nf.InputError, match=message):
        diagnosed(fit, Net().eval())


def test_the_report_has_the_learning_curves(tmp_path):
    result = diagnosed(Fit("nll"), out=tmp_path / "run")
    curves = result.findings[0].details["curves"]
    assert [curve[-1][0] for curve in curves["cured"]] == [50] * 3  # 5 epochs of 10 batches
    assert np.median([curve[-1][1] for curve in curves["cured"]]) == pytest.approx(result.findings[0].after, abs=1e-3)
    assert "Learning curves" in (tmp_path / "run/report.html").read_text("utf-8")
