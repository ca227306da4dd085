"""Unloaded layers, wrong tokenizers, targets in other units, shifted data, and wrong labels among several."""

import copy
import functools
import shlex

import numpy as np
import pytest
import reviews
import torch
import transformers
from scipy.ndimage import gaussian_filter
from support import Small, digits, fitted, small, unseen
from torch import nn

import neurofault as nf
from neurofault.cli.main import main
from neurofault.diagnosis.causes.weights.initial import _is_as_drawn

SLOW = "backdoor,neuron,shortcut"


def causes(result):
    return [finding.cause for finding in result.findings]


def training_digits(rows=500):
    return nf.Data(*(part[2000 : 2000 + rows] for part in digits()))


# Layers that were never loaded.


def zero_bias(initializer):
    def initialize(layer):
        initializer(layer.weight)
        nn.init.zeros_(layer.bias)

    return initialize


@pytest.mark.parametrize(
    ("name", "initialize"),
    [
        ("conv", lambda layer: layer.reset_parameters()),
        ("out", lambda layer: layer.reset_parameters()),
        ("fc", lambda layer: nn.init.xavier_uniform_(layer.weight)),
        ("fc", zero_bias(nn.init.kaiming_normal_)),
        ("out", zero_bias(functools.partial(nn.init.trunc_normal_, std=0.02))),
    ],
)
def test_a_layer_at_its_initial_values_is_named_and_nothing_else(name, initialize):
    module = small()
    initialize(getattr(module, name))
    (finding,) = nf.diagnose(module, unseen(300), skip=SLOW).findings
    assert (finding.cause, finding.details["layers"]) == ("weights", [name])


def test_a_small_layer_is_as_drawn_until_its_weights_are_rounded():
    for seed in range(100):
        torch.manual_seed(seed)
        layer = nn.Linear(32, 1).requires_grad_(False)
        step = layer.weight.abs().max() / 4
        assert _is_as_drawn(layer.weight, layer.bias, 1)
        assert not _is_as_drawn((layer.weight / step).round() * step, layer.bias, 1)


def test_a_small_keras_layer_that_was_never_loaded_is_named():
    import keras

    keras.utils.set_random_seed(0)  # torch's seed does not reach its initializers
    layers = [keras.layers.Dense(24, "relu", name="hidden"), keras.layers.Dense(10, name="head")]
    model = keras.Sequential([keras.Input((28, 28)), keras.layers.Flatten(), *layers])
    x, y = digits()
    fresh = layers[1].get_weights()
    fitted(model, torch.tensor(x[2000:] / 255).float(), torch.tensor(y[2000:]), 40)
    layers[1].set_weights(fresh)
    (finding,) = nf.diagnose(model, unseen(200), cause="weights").findings
    assert finding.details["layers"] == ["head"]


@functools.cache
def on_frozen_random_layers():
    x, y = digits()
    module = nn.Sequential(nn.Flatten(), nn.Linear(784, 128).requires_grad_(False), nn.ReLU(), nn.Linear(128, 10))
    return fitted(module, torch.tensor(x[2000:] / 255).float(), torch.tensor(y[2000:]))


def test_a_frozen_random_backbone_is_not_accused():
    result = nf.diagnose(on_frozen_random_layers(), unseen(300), cause="weights")
    assert (result.findings, result.tested) == ((), ("weights",))


def test_a_frozen_random_backbone_is_not_accused_of_what_the_feeding_does():
    x, y = digits()
    result = nf.diagnose(on_frozen_random_layers(), (255 - x[:300], y[:300]), skip=SLOW)
    assert causes(result) == ["preprocessing"]


def test_a_branch_that_ends_in_zeros_is_not_accused():
    class Adapted(nn.Module):
        def __init__(self):
            super().__init__()
            self.base, self.down, self.up = small(), nn.Linear(784, 4, bias=False), nn.Linear(4, 10, bias=False)
            nn.init.zeros_(self.up.weight)

        def forward(self, x):
            return self.base(x) + self.up(self.down(x.flatten(1)))

    x, y = digits()
    at_chance = (x[:300], np.random.default_rng(0).permutation(y[:300]))
    assert not nf.diagnose(Adapted(), at_chance, cause="weights").findings


@pytest.mark.parametrize("seed", range(8))
def test_a_small_trained_head_is_not_taken_for_a_new_one(seed):
    torch.manual_seed(seed)
    x = torch.randn(600, 6)
    y = (x[:, :3].sum(1) + 0.3 * torch.randn(600) > 0).long()
    module = fitted(nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 2)), x[:300], y[:300], 30)
    assert not nf.diagnose(module, (x[300:], y[300:]), cause="weights").findings


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda state: {key.replace("out.", "head."): one for key, one in state.items()}, "has head.bias for which"),
        (lambda state: state | {"out.weight": torch.zeros(5, 24), "out.bias": torch.zeros(5)}, "(5, 24) for (10, 24)"),
    ],
)
def test_diagnose_takes_a_checkpoint_that_does_not_fit_and_says_why(tmp_path, capsys, change, why):
    (tmp_path / "net.py").write_text("from support import Small")
    torch.save(change(small().state_dict()), tmp_path / "w.pt")
    np.savez(tmp_path / "d.npz", x=unseen(200).x, y=unseen(200).y)
    inputs = [f"{tmp_path}/net.py:Small", f"{tmp_path}/d.npz", "--weights", f"{tmp_path}/w.pt"]
    assert main(["check", *inputs]) == 2
    assert main(["diagnose", *inputs]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "1. The weights of the layer out were never trained" in printed
    assert why in printed


def test_a_prefix_that_the_users_own_code_trips_over_is_named(tmp_path):
    torch.save(nn.DataParallel(small()).state_dict(), tmp_path / "w.pt")
    load = f"net = Small()\nnet.load_state_dict(torch.load({str(tmp_path / 'w.pt')!r}), strict=False)"
    (tmp_path / "net.py").write_text(f"import torch\nfrom support import Small\n{load}")
    (finding,) = nf.diagnose(f"{tmp_path}/net.py:net", unseen(200), cause="class-order").findings
    assert finding.details["layers"] == [name for name, _ in Small().named_children()]
    assert "the checkpoint's keys start with 'module.'" in finding.evidence


# Tokenizers.


def renumbered(tokenizer, more):
    known = sorted(tokenizer.get_vocab(), key=tokenizer.get_vocab().get)
    words = [*known[5 : len(known) + min(more, 0)], *(f"word{number}" for number in range(more))]
    tokens = [*known[:5], *words[::-1]]
    return transformers.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)})


@pytest.mark.parametrize("more", [-10, 30])
def test_a_tokenizer_of_another_size_is_named(more):
    model = reviews.bert()
    wrong = nf.load_model(model, tokenizer=renumbered(model.tokenizer, more))
    assert causes(nf.diagnose(wrong, reviews.reviews(200, 0))) == ["tokenizer"]


def test_other_commands_refuse_tokens_that_the_model_lacks():
    model = reviews.bert()
    with pytest.raises(nf.InputError, match="so it is another model's"):
        nf.inspect(nf.load_model(model, tokenizer=renumbered(model.tokenizer, 30)), reviews.reviews(20, 0))


def test_spare_embeddings_do_not_accuse_the_tokenizer_of_what_the_class_order_does():
    model = reviews.bert()
    model.module.resize_token_embeddings(400, mean_resizing=False)
    texts, y = reviews.reviews(200, 0)
    assert causes(nf.diagnose(model, (texts, 1 - y), skip=SLOW)) == ["class-order"]


def test_the_right_tokenizer_is_found_in_the_cache_and_cures_the_model(tmp_path, monkeypatch):
    model = reviews.bert()
    model.tokenizer.save_pretrained(tmp_path)
    monkeypatch.setattr("neurofault.diagnosis.causes.tokenizer.candidates.in_cache", lambda _: [str(tmp_path)])
    wrong = nf.load_model(model, tokenizer=renumbered(model.tokenizer, -10))
    data = reviews.reviews(200, 0)
    (finding,) = nf.diagnose(wrong, data, skip=SLOW).findings
    assert finding.details["flags"] == ["--tokenizer", str(tmp_path)]
    assert nf.inspect(nf.load_model(wrong, tokenizer=tmp_path), data).score == nf.inspect(model, data).score


# Targets in other units.


@functools.cache
def regression():
    torch.manual_seed(0)
    x = torch.randn(2400, 4)
    y = torch.stack([x[:, 0] + x[:, 1].abs() - 1, x[:, 2] - x[:, 3] / 2], 1)
    module = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 2))
    return fitted(module, x[400:], y[400:], 300, nn.functional.mse_loss), x[:400], y[:400]


@pytest.mark.parametrize(
    ("scale", "offset", "transform", "tolerance"),
    [([12, 10], [70, -5], None, 3), ([1, 1], [273, 273], None, 0.3), ([0.8, 0.8], [2, 3], "log", 8)],
)
def test_targets_in_other_units_get_their_map_and_the_pasted_cure_works(scale, offset, transform, tolerance):
    module, x, y = regression()
    y = y * torch.tensor(scale) + torch.tensor(offset)
    data = (x, y.exp() if transform else y)
    (finding,) = nf.diagnose(nf.Model(module, tolerance=tolerance), data, skip="slice").findings
    assert (finding.cause, finding.details["transform"]) == ("target-scale", transform)
    assert finding.details["scale"] == pytest.approx(scale, rel=0.05)
    assert finding.details["offset"] == pytest.approx(offset, abs=0.4)
    cured = eval(finding.step.call.replace("check", "inspect"), {"nf": nf, "module": module, "data": data})
    assert cured.score == pytest.approx(finding.after, abs=0.02)
    assert cured.score > 0.95


def test_the_flags_of_the_targets_units_give_the_users_own_formula(tmp_path, capsys):
    module, x, y = regression()
    torch.save(module, tmp_path / "m.pt")
    np.savez(tmp_path / "d.npz", x=x, y=np.expm1(y.numpy() / 2 + 3))
    flags = "--trust --tolerance 1 --target-mean 3 --target-std 0.5 --target-transform log1p"
    assert main(["inspect", f"{tmp_path}/m.pt", f"{tmp_path}/d.npz", *shlex.split(flags)]) == 0
    right = ((torch.expm1(module(x) / 2 + 3) - torch.expm1(y / 2 + 3)).abs() <= 1).all(1)
    assert f"{right.float().mean():.2%}" in capsys.readouterr().out


def test_a_timid_regression_is_not_in_other_units():
    module, x, y = regression()
    module = copy.deepcopy(module)
    module[2].weight.data *= 0.8
    assert not nf.diagnose(nf.Model(module, tolerance=0.2), (x, y), cause="target-scale").findings


# A shift in the data.


def test_blurred_data_is_a_shift_that_is_described_and_imitated(tmp_path):
    x, y = digits()
    data = (gaussian_filter(x[:400], (0, 3, 3)), y[:400])
    result = nf.diagnose(small(), data, train=training_digits(), cause="shift,overfit", out=tmp_path / "run")
    (finding,) = result.findings
    assert (finding.cause, result.unexplained) == ("shift", False)
    assert "changed by blur" in finding.evidence
    assert "its images are more often" in finding.details["description"]
    assert "Training rows, changed by blur" in (tmp_path / "run/report.html").read_text()


@functools.cache
def on_three_columns():
    torch.manual_seed(0)
    x = torch.randn(1000, 4)
    y = (x[:, :3].sum(1) > 0).long()
    module = fitted(nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2)), x[500:], y[500:])
    module[0].weight.data[:, 3] = 0
    return module, x, y


def test_a_column_that_has_moved_is_named():
    module, x, y = on_three_columns()
    data = (x[:500] + torch.tensor([0, 2.0, 0, 0]), y[:500])
    (finding,) = nf.diagnose(module, data, train=(x[500:], y[500:]), cause="shift", skip="preprocessing").findings
    assert finding.details["description"].startswith("column 1 is higher")


def test_a_difference_that_does_no_harm_is_no_finding():
    torch.manual_seed(0)
    x = torch.randn(900, 30)
    y = (x[:, 0] + torch.randn(900) > 0).long()
    module = fitted(nn.Sequential(nn.Linear(30, 64), nn.ReLU(), nn.Linear(64, 2)), x[:400], y[:400], 300)
    module[0].weight.data[:, -1] *= 0.2
    x[400:, -1] += 3
    result = nf.diagnose(module, (x[400:], y[400:]), train=(x[:400], y[:400]), cause="shift")
    assert not result.findings
    assert any("column 29 is higher" in symptom for symptom in result.symptoms)


# Several labels to a row.


@functools.cache
def tagger():
    torch.manual_seed(0)
    y = (torch.rand(3000, 5) < 0.3).float()
    x = y @ torch.randn(5, 16) + 0.6 * torch.randn(3000, 16)
    module = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 5))
    loss = nn.functional.binary_cross_entropy_with_logits
    return fitted(module, x[800:], y[800:], 300, loss), x[:800], y[:800].numpy().astype(int)


@pytest.mark.parametrize(("kind", "was"), [("spare", 0), ("missing", 1)])
def test_wrong_tags_are_counted_and_ranked(kind, was):
    module, x, y = tagger()
    y = y.copy()
    rows = np.flatnonzero((y == was).any(1))[:80]
    tags = (np.random.default_rng(0).random((80, 5)) * (y[rows] == was)).argmax(1)
    y[rows, tags] = 1 - was
    (finding,) = nf.diagnose(module, (x, y), cause="labels").findings
    assert kind in finding.summary
    assert finding.details["estimate"] == pytest.approx(80, rel=0.25)
    first = set(zip(finding.details["rows"][:50], finding.details["labels"], strict=False))
    assert len(first & set(zip(rows, tags, strict=True))) >= 48


def test_right_tags_are_not_accused():
    module, x, y = tagger()
    result = nf.diagnose(module, (x, y), cause="labels")
    assert (result.findings, result.tested) == ((), ("labels",))
