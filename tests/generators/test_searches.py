"""DeepFault, `rivals` and shrinking, against golden values and closed forms."""

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from support import SHARED, answers, needs_shared, small, unseen
from torch import nn

import neurofault as nf
from neurofault.core import Budget
from neurofault.io.fitting.attach import attach
from neurofault.papers.deepfault import synthesis as deepfault
from neurofault.papers.methods import DeepFault
from neurofault.search.judge import Search


def synthesized(model, data, rows, **options):
    settings = DeepFault(**options)
    with attach(model, nf.Data(np.float32(data.x) / 255, data.y)) as subject:  # floats, so that nothing is rounded
        search = Search(subject.network, subject.batch(rows), Budget(distance=0.1))
        change = deepfault.search(search, settings, deepfault.suspicious(subject, settings))
        return (search.x + search.project(search.everyone, change)).numpy()


@needs_shared
@pytest.mark.parametrize("name", ["mnist_test_model_5_30_leaky_relu", "mnist_test_model_8_20_leaky_relu"])
@pytest.mark.parametrize("label", [3, 8])
def test_deepfault_synthesizes_what_the_authors_code_does(name, label):
    with np.load(SHARED / f"golden/{name}.npz") as saved:
        golden = {key.partition("/")[2]: saved[key] for key in saved if key.startswith(f"class{label}/")}
    neurons = list(zip(golden["top5_tarantula_layer_names"], golden["top5_tarantula_neurons"], strict=True))
    model, data = nf.load_model(SHARED / f"models/keras/{name}.json"), nf.load_data(SHARED / "data/mnist")
    ours = synthesized(model, data, golden["synth_test_indices"], neurons=neurons)
    np.testing.assert_allclose(ours, golden["synth_inputs"].reshape(ours.shape), atol=1e-5, rtol=0)


def test_deepfault_is_algorithm_2_run_neuron_by_neuron_with_each_seeds_own_class():
    module, data = small(), unseen(600)
    rows = np.flatnonzero(np.isin(data.y, data.y[answers(module, data.x) != data.y]))[:6]
    for row, ours in zip(
        rows, synthesized(nf.Model(module), data, rows, measure="tarantula", top=3, step=2), strict=True
    ):
        x = (torch.tensor(data.x[row]) / 255).requires_grad_()
        maps = module.conv(x[None, None])
        values = {"conv": maps.mean((0, 2, 3)), "fc": module.fc(nn.functional.max_pool2d(maps.relu(), 2).flatten())}
        neurons = nf.localize(module, data, method="tarantula", top=3, only_class=int(data.y[row])).neurons
        slopes = [torch.autograd.grad(values[n.layer][n.index], x, retain_graph=True)[0] for n in neurons]
        expected = (x + (2 * sum(slopes) / 3).clamp(-0.1, 0.1)).clamp(0, 1)
        np.testing.assert_allclose(ours, expected.detach(), atol=1e-5)


def linear(classes):
    module, x = nn.Linear(20, classes), 0.3 + 0.4 * torch.rand(40, 20)
    module.bias.data -= module(x).mean(0).detach()
    return module.requires_grad_(False), x, module(x).argmax(1)


def test_rivals_finds_the_classes_that_a_linear_program_can_reach():
    module, x, y = linear(5)
    weight, logits, reachable = module.weight.numpy(), module(x).numpy(), {}
    for row, rival in np.ndindex(40, 5):
        others = np.arange(5) != rival  # maximise the rival's least lead over them
        rows = np.c_[weight[others] - weight[rival], np.ones(4)]
        room = logits[row, rival] - logits[row, others]
        lead = -linprog([0] * 20 + [-1], rows, room, bounds=[(-0.05, 0.05)] * 20 + [(None, None)]).fun
        reachable |= {(row, rival): lead} if rival != y[row] and lead > 0 else {}
    suite = nf.generate(module, (x, y), distance=0.05)
    found = set(zip(suite.source.tolist(), suite.predicted.tolist(), strict=True))
    assert 40 < len(reachable) < 160
    assert {pair for pair, lead in reachable.items() if lead > 0.03} <= found <= set(reachable)


@pytest.mark.parametrize(("norm", "dual", "distance"), [("linf", 1, 0.25), ("l2", 2, 0.6)])
def test_shrinking_reaches_the_decision_plane(norm, dual, distance):
    module, x, y = linear(2)
    exact = module(x).diff()[:, 0].abs() / module.weight.diff(dim=0).norm(dual)
    suite = nf.generate(module, (x, y), distance=distance, norm=norm, shrink=True)
    assert suite.failures == 40
    assert (suite.distance >= exact.numpy()).all()
    np.testing.assert_allclose(suite.distance, exact, atol=distance / 100)
