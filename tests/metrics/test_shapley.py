import itertools

import numpy as np
import pytest
import torch
from support import fitted, small, unseen
from torch import nn

import neurofault as nf


def game(first, second):
    x = torch.rand(300, 4)
    module = nn.Sequential(nn.Linear(4, first), nn.Tanh(), nn.Linear(first, second), nn.Tanh(), nn.Linear(second, 3))
    y = x[:, :3].argmax(1)
    fitted(module, x, y, 60)
    return module, (x[:4], y[:4]), (x[:4] + 0.3 * torch.randn(4, 4)).clamp(0, 1)


def test_exact_values_are_the_mean_contribution_over_every_order():
    module, (x, y), perturbed = game(3, 2)

    def worth(members):
        gates = torch.tensor([float(n in members) for n in range(5)])
        logits = module[4](module[2:4](module[:2](torch.stack([x[0], perturbed[0]])) * gates[:3]) * gates[3:])
        return float(nn.functional.cross_entropy(logits, y[0].repeat(2), reduction="none").diff().detach())

    expected = np.zeros(5)
    for order in itertools.permutations(range(5)):
        expected[list(order)] += np.diff([worth(order[:size]) for size in range(6)]) / 120
    found = nf.shapley(module, (x, y), perturbed, estimator="exact")
    np.testing.assert_allclose(found.values[0], expected, atol=1e-5)
    assert found.required[0] == pytest.approx(worth(range(5)), abs=1e-5)
    above = [found.neurons[n] for n in np.argsort(-expected) if expected[n] > np.median(expected) + 1e-4]
    assert found.excitable(np.median(expected) + 1e-4)[0] == above


def test_permutations_lie_within_their_standard_errors_of_the_exact_values():
    given = game(6, 4)
    exact, sampled = nf.shapley(*given, estimator="exact"), nf.shapley(*given, estimator="permutations", samples=200)
    assert 0.6 < np.std((sampled.values - exact.values) / sampled.errors) < 1.5
    assert sampled.gap.max() < 1e-3


@pytest.mark.parametrize(("estimator", "least"), [("coalitions", 0.95), ("path", 0.9)])
def test_gate_gradients_agree_with_the_exact_values(estimator, least):
    given = game(6, 4)
    exact, found = nf.shapley(*given, estimator="exact"), nf.shapley(*given, estimator=estimator, samples=1024)
    assert np.corrcoef(exact.values.ravel(), found.values.ravel())[0, 1] > least
    assert np.abs(found.values.sum(1) - exact.required).max() < 0.1 * np.abs(exact.required).max()


def test_a_suite_is_paired_with_its_own_seeds():
    module, data = small(), unseen(50)
    suite = nf.generate(module, data, distance=0.2, seeds=3)
    losses = [
        nn.functional.cross_entropy(module(torch.tensor(x[:, None]) / 255), torch.tensor(suite.y), reduction="none")
        for x in (data.x[suite.source], suite.x)
    ]
    found = nf.shapley(module, data, suite, estimator="path")
    np.testing.assert_allclose(found.values.sum(1), (losses[1] - losses[0]).detach(), rtol=0.05)


def test_too_many_neurons_for_exact_values_are_refused():
    with pytest.raises(nf.InputError, match="limit is 16"):
        nf.shapley(small(), unseen(2), unseen(2).x, estimator="exact")


def test_the_localizer_names_the_one_neuron_that_reaches_the_output():
    module, x = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 2)), torch.rand(50, 4)
    module[2].weight.data[:, [0, 1, 2, 4]] = 0
    first, second = nf.localize(module, (x, module(x).argmax(1)), method="shapley", top=2).neurons
    assert (first.index, second.score) == (3, 0)
    assert first.score > 0
