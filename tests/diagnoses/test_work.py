"""What a diagnosis costs, counted in rows that go through the model, and how a stopped one goes on."""

import io
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from rich.console import Console
from support import digits, small

import neurofault as nf
from neurofault.cli.main import main
from neurofault.core import Cure, Network, progress
from neurofault.diagnosis import examination
from neurofault.diagnosis.causes.slices.search import SliceSearch
from neurofault.diagnosis.effort import QUICK, Effort
from neurofault.diagnosis.localizers.ranking import Focus
from neurofault.diagnosis.repairs import rebalance
from neurofault.diagnosis.survey import Gathering
from neurofault.io.fitting.attach import attach
from neurofault.papers.methods import Ochiai

X, Y = digits()[0][:400], digits()[1][:400]


def counted(module):
    rows = []
    module.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    return module, rows


@pytest.fixture
def large(monkeypatch):
    """Every model counts as costly as a ResNet-50."""
    monkeypatch.setattr(Network, "cost", 4e9)


@contextmanager
def first_case(module):
    with attach(nf.Model(module), nf.Data(X, Y)) as subject:
        yield examination._first_case(Gathering.of(subject), None, None, Effort(QUICK))


def test_no_row_of_a_cured_model_is_run_twice():
    module, rows = counted(small())
    with first_case(module) as case:
        cure = Cure(options={"invert": True})
        rows.clear()
        some = case.cured(cure).subject.evaluate(np.array([7, 3, 200]))
        assert sum(rows) == 3
        cured = case.without([0, 1]).cured(cure)
        assert (cured.subject.evaluation.predicted[[7, 3, 200]] == some.predicted).all()
        assert len(cured.survey.embedding) == sum(rows) == len(X)
    assert (cured.subject.evaluation.predicted == module(1 - torch.tensor(X[:, None]) / 255).argmax(1).numpy()).all()


def test_other_labels_and_shifted_outputs_take_no_pass_and_give_what_a_pass_gives():
    module, rows = counted(small())
    with first_case(module) as case:
        shifts = torch.arange(10.0)
        weights = rebalance.shifted(case.subject.network, shifts)
        order = Cure(options={"classes": list("1234567890")})
        rows.clear()
        quick = case.cured(order).cured(Cure(weights=weights, shifts=shifts)).subject.evaluation
        assert not rows
        slow = case.cured(order).cured(Cure(weights=weights)).subject.evaluation
    assert (quick.label == (Y - 1) % 10).all()
    assert (quick.predicted == slow.predicted).all()
    assert quick.loss == pytest.approx(slow.loss, abs=1e-4)


def test_the_first_pass_ranks_neurons_as_a_pass_of_their_own_does():
    checked = nf.check(small(), (X, Y), localizer="ochiai", seeds=1, skip="backdoor,shortcut").localize
    with attach(nf.Model(small()), nf.Data(X, Y)) as subject:
        assert checked.neurons == Ochiai().rank(subject, Focus(), 10).neurons


@pytest.mark.parametrize(("x", "flags"), [(X, []), (255 - X, [["--invert"]])])
def test_a_large_model_is_checked_in_a_few_passes(large, x, flags):
    module, rows = counted(small())
    result = nf.check(module, (x, Y))
    assert [finding.details["flags"] for finding in result.findings] == flags
    assert {"preprocessing", "class-order"} <= set(result.tested)
    assert "--effort" in result.not_tested["dead-neurons"]
    assert sum(rows) < 5 * len(X)


def test_effort_buys_tests_and_seeds_and_a_gate_keeps_its_own(large):
    low, usual, high = (nf.check(small(), (X, Y), effort=effort) for effort in (0.1, 1, 8))
    assert set(low.tested) < set(usual.tested) < set(high.tested)
    assert low.generate.seeds < usual.generate.seeds < high.generate.seeds
    gated = nf.check(small(), (X, Y), effort=0.1, fail_on="preprocessing", max_broken=1)
    assert "preprocessing" in set(gated.tested) - set(low.tested)
    assert gated.generate.seeds == 25


def interrupt(*_):
    raise KeyboardInterrupt


def test_a_finding_beyond_doubt_is_told_before_the_last_causes_are_tested(monkeypatch):
    answers = []
    whole = nf.diagnose(small(), (255 - X, Y), skip="backdoor,neuron")
    monkeypatch.setattr(SliceSearch, "of", interrupt)
    with pytest.raises(KeyboardInterrupt):
        nf.diagnose(small(), (255 - X, Y), skip="backdoor,neuron", on_answer=answers.append)
    assert answers == [whole.verdict[0], *whole.findings]


def test_a_stopped_diagnosis_says_what_it_saw_and_goes_on_to_the_same_result(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    module = small()
    module.conv.weight.data[1] *= -6
    torch.save(module, "m.pt")
    np.savez("d.npz", x=X, y=Y)
    with monkeypatch.context() as patch:
        patch.setattr(SliceSearch, "of", interrupt)
        assert main(["diagnose", "m.pt", "d.npz", "--trust", "--effort", "0.3", "--out", "run"]) == 130
    assert "not yet compared with the other causes: Neuron conv[1]" in capsys.readouterr().err

    def diagnosed(out):
        model = nf.load_model("m.pt", trust=True)
        _, rows = counted(model.module)
        result = nf.diagnose(model, "d.npz", effort=0.3, out=out).to_dict()
        del result["seconds"], result["localize"]["seconds"]
        return result, sum(rows)

    (resumed, few_rows), (unbroken, all_rows) = diagnosed("run"), diagnosed("unbroken")
    assert resumed == unbroken
    assert few_rows < all_rows / 4
    assert not list(tmp_path.glob("run/.*"))


def test_a_private_run_that_is_stopped_quotes_nothing_and_other_training_data_is_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    torch.save(small(), "m.pt")
    np.savez("d.npz", x=X, y=Y)
    np.savez("train.npz", x=X[:200], y=Y[:200])
    monkeypatch.setattr(SliceSearch, "of", interrupt)
    words = ["check", "m.pt", "d.npz", "--trust", "--train", "train.npz", "--skip", "backdoor,neuron,shortcut"]
    assert main(words) == 130
    assert "Found so far" in capsys.readouterr().err
    assert main([*words, "--private", "--out", "run"]) == 130
    assert "Found so far" not in capsys.readouterr().err
    np.savez("train.npz", x=X[:200, ::-1], y=Y[:200])
    assert main([*words, "--out", "run"]) == 2
    assert "differs in: train" in capsys.readouterr().err


def test_a_terminal_shows_the_stage_as_text_with_the_bar_of_its_outermost_loop(monkeypatch):
    screen = io.StringIO()
    monkeypatch.setattr(progress, "Console", lambda **_: Console(file=screen, force_terminal=True, width=100))
    with progress.stage("testing [bold]"):
        for _ in progress.track([1, 2], "outer"):
            for _ in progress.track([1, 2], "inner"):
                pass
    assert all(word in screen.getvalue() for word in ("testing [bold]", "outer"))
    assert "inner" not in screen.getvalue()
