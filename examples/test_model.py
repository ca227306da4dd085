"""A model's gate as pytest tests. Copy this into your tests, and change the paths and the limits.

The files are those of docs/tutorial.md. `baseline` is the run folder of an earlier `neurofault check --out baseline`.
"""

import pytest

import neurofault as nf


@pytest.fixture(scope="module")
def model():
    return nf.load_model("model.py:Net", weights="weights.pt")


def test_the_model_is_accurate_and_hard_to_break(model):
    result = nf.check(model, "test.npz", baseline="baseline", min_accuracy=0.9, max_broken=0.45)
    assert result.passed, str(result)


def test_known_failures_stay_fixed(model):
    result = nf.replay(model, "baseline/failures.npz", min_accuracy=0.5)
    assert result.passed, str(result)
