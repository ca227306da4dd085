"""More effort, and the sizes of work that a GPU would get."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import SHARED, answers, needs_shared, small, unseen

import neurofault as nf
from neurofault.api.plan import Plan
from neurofault.core import cut, devices
from neurofault.io.fitting.attach import attach
from neurofault.report.gate.limits import Limits
from neurofault.search.restarts import allot


def pairs(suite):
    return list(zip(suite.source.tolist(), suite.predicted.tolist(), strict=True))


def test_effort_adds_true_failures_for_about_as_many_times_the_queries(tmp_path):
    hasty = {"seeds": 100, "distance": 0.06, "steps": 1}
    plain, more = (
        nf.generate(small(), unseen(), **hasty),
        nf.generate(small(), unseen(), effort=3, out=tmp_path, **hasty),
    )
    assert set(pairs(more)) > set(pairs(plain))
    assert len(set(pairs(more))) == more.failures
    assert more.broken > plain.broken
    assert (answers(small(), more.x) == more.predicted).all()
    assert abs(more.x.astype(int) - unseen().x[more.source]).max() <= 15
    assert 2 * plain.queries < more.queries <= 3 * plain.queries
    growth = more.to_dict()["growth"]
    assert [(one["effort"], one["failures"]) for one in growth[::2]] == [(1, plain.failures), (3, more.failures)]
    assert "What more effort found" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(nf.InputError, match="--queries"):
        nf.generate(small(), unseen(), effort=2, queries=100)


def test_restarts_go_to_the_nearest_misses_of_unbroken_seeds():
    leads = np.array([[-0.1, -9], [-0.1, np.inf], [-0.2, -5]])
    allotted = allot(leads, np.zeros((3, 2), int), np.array([False, True, False]), 8)
    assert allotted.tolist() == [[6, 0], [0, 0], [2, 0]]


def test_broken_seeds_leave_most_restarts_to_the_others():
    leads = np.array([[-1.0, -1.0], [-0.001, np.inf]])
    assert allot(leads, np.zeros((2, 2), int), np.array([False, True]), 8).tolist() == [[3, 3], [2, 0]]


def test_effort_finds_a_failure_behind_a_relu_that_is_off():
    """Class 1 wins where the mean of 200 inputs is above 0.59. No random start comes near, and no gradient leads on."""
    module = torch.nn.Sequential(torch.nn.Linear(200, 2), torch.nn.ReLU(), torch.nn.Linear(2, 2))
    module[0].weight.data = torch.stack([torch.full((200,), 1 / 200), torch.full((200,), -1e-6)])
    module[0].bias.data = torch.tensor([-0.58, 1])
    module[2].weight.data = torch.tensor([[0, 1.0], [100, 0]])
    module[2].bias.data = torch.ones(2)
    module[0].weight.data[1, ::2] *= -1
    data = nf.Data(np.full((40, 200), 0.5, np.float32), np.zeros(40, int))
    plain, more = (nf.generate(module, data, distance=0.1, effort=effort) for effort in (1, 3))
    assert plain.broken == 0 < more.broken
    assert (module(torch.tensor(more.x)).argmax(1) == 1).all()


@needs_shared
def test_effort_5_breaks_exactly_the_boxes_that_verifiers_found_unsafe():
    boxes = np.load(SHARED / "real/mnistfc_boxes.npz")
    pixels = np.asarray(nf.load_data(SHARED / "data/mnist", split="test").x)
    for distance in (0.03, 0.05):
        own = boxes["eps"] == distance
        data = nf.Data(pixels[boxes["shared_row"][own]].astype(np.float32) / 255, boxes["label"][own])
        suite = nf.generate(SHARED / "models/mnist-net_256x2.onnx", data, distance=distance, effort=5)
        assert set(suite.source.tolist()) == set(np.flatnonzero(boxes["verdict"][own] == "sat").tolist())


def test_a_search_that_seldom_waits_for_the_device_loses_no_failure(monkeypatch):
    eager = nf.generate(small(), unseen(), seeds=40)
    monkeypatch.setattr("neurofault.search.judge.steps_between_waits", lambda _: 4)
    lazy = nf.generate(small(), unseen(), seeds=40)
    assert set(pairs(lazy)) >= set(pairs(eager))
    assert (len(set(pairs(lazy))), lazy.queries > eager.queries) == (lazy.failures, True)


def test_a_gpu_gets_more_seeds_larger_shards_and_batches_that_suit_its_memory(monkeypatch):
    gpu = torch.device("cuda")
    with attach(nf.Model(small()), unseen(), device="cpu") as subject:
        backend = subject.network.backend
        backend.anatomy = replace(backend.anatomy, cost=4_000_000_000, widest=800_000)  # as ResNet-50
        both = [replace(subject, network=replace(subject.network, device=one)) for one in (subject.network.device, gpu)]
        vars(both[1].network)["has_gradients"] = True  # finding that out would need the GPU
        plans = [Plan.of(one, None, None, None, Limits(), 1) for one in both]
        assert [(plan.localizer.name, plan.seeds) for plan in plans] == [("ochiai", 25), ("refit", 200)]
        assert [len(cut(np.arange(200), one.network, 180, 9)[0]) for one in both] == [1, 16]
        sizes = []
        for total in (2**28, 2**32, 2**36):
            monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _, total=total: (2**20, total))
            sizes.append(devices.batch_size(backend.anatomy, gpu))
        assert sizes == [4, 64, 256]


def test_effort_finds_a_failure_that_lies_beside_the_peak_of_the_log_odds():
    """Class 1 leads near (1, 1) alone. Ten classes that rise with the second input draw the log-odds away."""
    module = torch.nn.Linear(2, 12)
    module.weight.data = torch.tensor([[0, 0], [30, 0.2], *[[0, 1.0]] * 10])
    module.bias.data = torch.tensor([0, -30.19, *[-1.3] * 10])
    data = nf.Data(np.full((40, 2), 0.5, np.float32), np.zeros(40, int))
    plain, more = (nf.generate(module, data, distance=0.5, rivals=11, effort=effort) for effort in (1, 2))
    assert plain.broken == 0
    assert set(more.predicted.tolist()) == {1}
