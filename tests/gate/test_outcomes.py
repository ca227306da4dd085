"""--fail-on passes only where a cause could have been found in all the rows, and was not."""

import numpy as np
import pytest
from blobs import blobs, trained
from torch import nn

import neurofault as nf
from neurofault.api import plan
from neurofault.diagnosis.causes import leakage

FOUR = [1] * 4


def gate(module, data, cause, **options):
    return nf.check(module, data, fail_on=cause, seeds=1, **options)


def silenced():
    module = trained(FOUR)
    module[2].bias.data[0] -= 20
    return module


@pytest.mark.parametrize(
    ("cause", "module", "rows", "shares", "reason"),
    [
        ("batch-norm", lambda: trained(FOUR), 300, FOUR, "has no batch norm"),
        ("dead-neurons", lambda: nn.Linear(12, 4), 300, FOUR, "no hidden layer"),
        ("neuron", lambda: nn.Linear(12, 4), 300, FOUR, "no hidden layer"),
        ("class-bias", silenced, 30, FOUR, "rows of each class"),
        ("class-bias", silenced, 300, [0, 1, 1, 1], "the class 0 has fewer"),
        ("preprocessing", silenced, 30, FOUR, "too few rows"),
        ("backdoor", lambda: trained(FOUR, apart=3), 200, [30, 1, 1, 1], "outside the class 0"),
        ("output", lambda: trained(FOUR, apart=3), 100, [1, 0, 0, 0], "rows of another class"),
    ],
)
def test_a_cause_that_could_not_have_been_found_fails_and_is_not_listed_as_tested(cause, module, rows, shares, reason):
    result = gate(module(), blobs(rows, shares, apart=3 if cause in ("backdoor", "output") else 0.8), cause)
    assert (result.passed, cause in result.tested) == (False, False)
    assert reason in result.not_tested[cause]


@pytest.mark.parametrize("cause", ["class-order", "preprocessing", "class-bias", "neuron", "labels", "output"])
def test_a_sound_model_passes_on_enough_rows(cause):
    assert gate(trained(FOUR), blobs(1000, FOUR), cause).passed


def test_every_row_is_tested_however_costly_the_model(monkeypatch):
    monkeypatch.setattr(plan, "STAGE", 1)  # only 100 rows are affordable
    monkeypatch.setattr(leakage, "ROWS", 100)
    monkeypatch.setattr(leakage, "TRAIN_ROWS", 100)
    x, y = blobs(2000, FOUR)
    x[900:1000], y[900:1000] = x[1900:] + np.float32(0.01), y[1900:]
    result = gate(trained(FOUR), (x[:1000], y[:1000]), "leakage", train=(x[1000:], y[1000:]))
    assert not result.passed
    assert [one.details["rows"] for one in result.findings if one.cause == "leakage"] == [list(range(900, 1000))]


def test_overfitting_is_not_tested_on_the_training_rows_themselves():
    data = blobs(200, FOUR)
    assert "training rows" in gate(trained(FOUR), data, "overfit", train=data).not_tested["overfit"]


def test_a_model_that_never_gives_a_label_does_not_pass_on_rare_labels():
    module, x = nn.Linear(12, 3), blobs(300, FOUR)[0]
    module.bias.data -= 100
    result = nf.check(module, (x, (x[:, :3] > np.quantile(x[:, :3], 0.97, 0)).astype(int)), min_accuracy=0.8, seeds=1)
    assert (result.accuracy > 0.8, result.passed) == (True, False)
