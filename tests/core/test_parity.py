"""What attaching says when the model that we run is not simply the user's, and that it is silent otherwise."""

import numpy as np
import pytest
import torch
from core import zoo
from core.checks import inputs, running
from core.zoo import Net
from torch import nn

from neurofault.core import Data, Model
from neurofault.io.fitting.attach import attach
from neurofault.runtime.parity import depends_on_batch

X = inputs((6,), 12)


def notes(module, x=X):
    with attach(Model(module), Data(x, np.arange(len(x)) % zoo.CLASSES), device="cpu") as subject:
        return subject.notes


def through(middle, last=lambda out: out):
    parts = {"first": nn.Linear(6, 5), "middle": middle, "out": nn.Linear(5, 4)}
    return Net(lambda m, x: last(m.out(m.middle(m.first(x)))), **parts)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("build", [zoo.conv, zoo.stacked_lstm_state, zoo.transformer, zoo.vit, zoo.hub_vit])
def test_a_healthy_model_gets_no_note(build, dtype):
    module, shape, _ = build()
    assert notes(module.to(dtype), inputs(shape, 12)) == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "last", [nn.Softmax(1), nn.LogSoftmax(1), nn.Sigmoid(), lambda out: (out - out.max()).softmax(1).log()]
)
def test_a_skipped_softmax_is_no_difference(last, dtype):
    assert notes(through(nn.ReLU(), lambda out: last(30 * out)).to(dtype)) == []


def test_a_model_that_lowers_its_own_precision_gets_no_note():
    body, shape, _ = zoo.residual()
    module = Net(torch.autocast("cpu", torch.bfloat16)(lambda m, x: m.body(x)), body=body)
    assert notes(module, inputs(shape, 12)) == []


@pytest.mark.parametrize(
    "build",
    [
        lambda: through(nn.BatchNorm1d(5, track_running_stats=False)),
        lambda: through(nn.Identity(), nn.Softmax(0)),
        lambda: through(lambda hidden: hidden - 0.01 * hidden.mean(0)),
    ],
)
def test_an_answer_that_depends_on_other_rows_is_noted(build):
    assert "depend on --batch-size" in notes(build())[0]
    with running(build(), X) as network:
        assert depends_on_batch(network, X)


def test_running_statistics_do_not_depend_on_the_batch():
    with running(through(zoo.norm(5, nn.BatchNorm1d)), X) as network:
        assert not depends_on_batch(network, X)


def test_slight_randomness_is_not_blamed_on_the_batch():
    found = notes(through(lambda hidden: hidden + 2e-3 * torch.randn_like(hidden)))
    assert "the same rows were run again" in found[0]
    assert not any("--batch-size" in note for note in found)


def test_an_eval_that_does_more_than_set_the_mode_is_a_difference_and_is_undone():
    class Merging(nn.Linear):
        def train(self, mode=True):
            self.bias.data += 0.25
            return super().train(mode)

    module = Merging(6, 4)
    before = module.bias.clone()
    (note,) = notes(module)
    assert "a plain call of the module in eval mode by up to 0.25," in note
    assert torch.equal(module.bias, before)


class Foreign(nn.Module):
    runtime = "fakeruntime"

    def __init__(self, change):
        super().__init__()
        self.body, self.change = nn.Linear(6, 4), change

    def forward(self, x):
        return {"logits": self.body(x).softmax(1)}

    def native(self, batches):
        return [{"logits": self.change(self.body(x).softmax(1)).numpy()} for x in batches]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda p: p + 0.01, "fakeruntime by up to 0.01, "),
        (lambda p: p + 0.01 * (len(p) == 2), "when 2 of your rows"),
        (lambda p: -p, "class differs in 15 of 15"),
        (lambda p: p * torch.nan, "finite"),
        (lambda p: p[:, :3], "shapes"),
        (lambda p: 1 / 0, "fakeruntime could not be made (division by zero)"),
    ],
)
def test_a_difference_from_the_models_own_runtime_is_noted(change, words):
    (note,) = notes(Foreign(change))
    assert words in note


def test_a_runtime_that_agrees_gets_no_note():
    assert notes(Foreign(lambda p: p + 1e-7)) == []


def test_parts_that_we_cannot_look_into_are_named():
    assert "quantized weights (5.weight)" in notes(torch.ao.quantization.quantize_dynamic(zoo.dense()[0], {"5"}))[-1]
    (note,) = notes(zoo.scripted_between()[0])
    assert "TorchScript submodules (1, 4)" in note
    centres = nn.Parameter(torch.randn(19, 6))
    module = Net(lambda m, x: m.out((x[:, None] - m.centres).norm(dim=2)), centres=centres, out=nn.Linear(19, 4))
    (note,) = notes(module)
    assert note.startswith("60% of the model's weights belong to no layer (centres)")
