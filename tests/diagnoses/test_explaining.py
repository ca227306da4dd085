"""A cause must explain the loss. Where none does, the result says so, and tells what was seen without advice."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from blobs import blobs, trained
from PIL import Image, ImageFilter
from scipy.special import softmax
from sklearn.datasets import load_digits, load_iris
from support import digits, fitted, small, unseen
from torch import nn

import neurofault as nf
from neurofault.cli.main import main
from neurofault.core import Units
from neurofault.diagnosis.catalogue import CAUSES
from neurofault.diagnosis.effect import scale_free_loss

X, Y = (part[:600] for part in digits())
TRAIN = tuple(part[2000:2600] for part in digits())
FOUR = [1] * 4


def diagnosed(model, data, **options):
    return nf.diagnose(model, data, **{"skip": "backdoor"} | options)


def causes(result):
    return [finding.cause for finding in result.findings]


def with_scrambled_head():
    module = small()
    module.out.weight.data = module.out.weight.data[:, torch.randperm(24)]
    return module


def test_a_scrambled_head_is_unexplained_in_the_first_lines_of_every_output(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    torch.save(with_scrambled_head(), "model.pt")
    np.savez("data.npz", x=X, y=Y)
    outputs = ["--out", "run", "--junit", "j.xml", "--markdown", "m.md"]
    assert main(["check", "model.pt", "data.npz", "--trust", "--seeds", "2", *outputs]) == 0
    result = json.loads(Path("run/result.json").read_text())
    assert (result["findings"], result["unexplained"]) == ([], True)
    assert any("linear probe" in symptom for symptom in result["symptoms"])
    assert not any("Check " in note for note in result["notes"])
    for words in ("Ruled out: ", "--train"):
        assert words in result["verdict"][1]
    assert capsys.readouterr().out.splitlines()[1].startswith("Unexplained")
    assert Path("m.md").read_text().split("\n\n")[3].startswith("Unexplained")
    assert "\nUnexplained" in Path("j.xml").read_text()
    assert "<h1>Unexplained" in Path("run/report.html").read_text(encoding="utf-8")


def test_the_expected_score_decides_whether_a_model_is_far_below():
    module, data = trained(FOUR, apart=0.5), blobs(1000, FOUR, apart=0.5)
    score = nf.inspect(module, data).score
    assert not diagnosed(module, data, expect=score + 0.01).unexplained
    result = diagnosed(module, data, expect=0.99)
    assert (score < 0.9, result.unexplained, result.findings) == (True, True, ())
    with pytest.raises(nf.InputError, match="--expect"):
        nf.diagnose(module, data, expect=95)


def test_a_finding_stays_beside_an_expectation_that_its_cure_does_not_meet():
    result = diagnosed(small(), (255 - X, Y), expect=1)
    assert (causes(result), result.unexplained) == (["preprocessing"], True)
    assert "with the fixes below" in result.verdict[1]


def test_the_checkpoint_of_other_classes_is_not_taken_for_a_class_order():
    x, y = (torch.tensor(part) for part in blobs(4000, FOUR, apart=1.5))
    centres = torch.stack([x[y == label].mean(0) for label in range(4)])
    other = torch.tensor([2, 3, 1, 0])[(y + ((x - centres[y])[:, 0] > 0.1)) % 4]  # each is half of two of ours
    module = fitted(nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 4)), x, other, 300)
    result = diagnosed(module, blobs(600, FOUR, 1, 1.5))
    assert (result.findings, result.unexplained) == ((), True)


def test_targets_in_other_units_are_not_blamed_on_the_images():
    x = torch.tensor(digits()[0][:, None] / 255).float()
    ink = x.mean((1, 2, 3))[:, None]
    layers = nn.Flatten(), nn.Linear(784, 8), nn.ReLU(), nn.Linear(8, 1)
    module = fitted(nn.Sequential(*layers), x, (ink - ink.mean()) / ink.std(), 300, nn.MSELoss())
    result = diagnosed(nf.Model(module, tolerance=1), (x[:400], 100 * ink[:400]))
    assert (result.findings, result.unexplained) == ((), True)


def test_noise_on_all_weights_is_not_blamed_on_one_neuron():
    module = small()
    for layer in (module.conv, module.fc, module.out):
        layer.weight.data += 0.7 * layer.weight.std().item() * torch.randn_like(layer.weight)
    result = diagnosed(module, unseen(1000), expect=0.92)
    assert result.score < 0.8
    assert (result.findings, result.unexplained) == ((), True)


def test_neurons_that_were_always_dead_are_not_blamed_for_another_fault():
    x, y = (torch.tensor(part) for part in blobs(3000, FOUR, apart=1.5))
    module = nn.Sequential(nn.Linear(12, 64), nn.ReLU(), nn.Linear(64, 4))
    module[0].bias.data[24:] = -100
    module = fitted(module, x, y)
    x, y = blobs(1000, FOUR, 1, 1.5)
    result = diagnosed(module, (x, np.array([1, 0, 2, 3])[y]), skip="backdoor,class-order,preprocessing,labels,slice")
    assert not result.findings
    assert "living neurons" in result.not_tested["dead-neurons"]


def test_blurred_data_is_not_taken_for_overfitting():
    blurred = np.stack([Image.fromarray(row).filter(ImageFilter.GaussianBlur(2.5)) for row in X])
    layers = nn.Flatten(), nn.Linear(784, 32), nn.ReLU(), nn.Linear(32, 10)
    module = fitted(nn.Sequential(*layers), torch.tensor(TRAIN[0] / 255).float(), torch.tensor(TRAIN[1]), 200)
    result = diagnosed(module, (blurred, Y), train=TRAIN, cause="overfit")
    assert (result.findings, result.unexplained) == ((), True)
    assert any("differs from the training data" in symptom for symptom in result.symptoms)


def test_shuffled_labels_are_named_and_a_broken_model_is_not_taken_for_them():
    shuffled = diagnosed(small(), (X, np.random.default_rng(0).permutation(Y)), train=TRAIN)
    assert (causes(shuffled), shuffled.unexplained) == (["labels"], False)
    assert "do not match their inputs" in shuffled.findings[0].summary
    scrambled = X.reshape(len(X), -1)[:, np.random.default_rng(0).permutation(784)].reshape(X.shape)
    assert "labels" not in causes(diagnosed(small(), (scrambled, Y), cause="labels"))


def test_a_cause_that_was_not_asked_for_is_not_replaced_by_the_nearest_one():
    x, y = (torch.tensor(part) for part in blobs(3000, FOUR, apart=1.5))
    layers = nn.Linear(12, 24), nn.BatchNorm1d(24), nn.ReLU(), nn.Linear(24, 4)
    module = fitted(nn.Sequential(*layers), (x - x.mean(0)) / x.std(0), y)
    data = 5 * x[:600].numpy() + 20, y[:600]
    (finding,) = diagnosed(module, data).findings
    assert (finding.cause, "batch-norm" in finding.alternatives) == ("preprocessing", True)
    assert "--columns" not in finding.details["flags"]
    result = nf.diagnose(module, data, cause="batch-norm")
    assert not result.findings
    assert any("preprocessing" in symptom for symptom in result.symptoms)


def test_a_fall_from_99_to_97_percent_is_found_on_1500_rows():
    """Two columns are exchanged that the model reads with small weights of opposite sign."""
    weights = np.array([1, 1, 1, 1, 0.06, -0.06], np.float32)
    module = nn.Linear(6, 2, bias=False)
    module.weight.data = torch.tensor(np.stack([-weights, weights]) * 5)
    found = 0
    for seed in range(5):
        draw = np.random.default_rng(seed)
        x = draw.normal(size=(1500, 6)).astype(np.float32)
        y = (x @ weights + 0.05 * draw.normal(size=1500) > 0).astype(int)
        columns = {name: x[:, place] for name, place in zip("abcdef", [0, 1, 2, 3, 5, 4], strict=True)}
        found += causes(diagnosed(module, table(columns, y))) == ["preprocessing"]
    assert found >= 4


def table(columns, y):
    pd.DataFrame(columns).assign(label=y).to_csv("table.csv", index=False)
    return "table.csv"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("factor", [0.05, 8])
def test_logits_of_another_size_are_no_finding_and_the_temperature_undoes_them(factor):
    module, data = trained(FOUR), blobs(2000, FOUR)
    usual = diagnosed(module, data).calibration
    module[2].weight.data *= factor
    module[2].bias.data *= factor
    result = diagnosed(module, data)
    assert (result.findings, result.unexplained) == ((), False)
    assert result.calibration["temperature"] == pytest.approx(factor * usual["temperature"], rel=0.25)

    probabilities = softmax(module(torch.tensor(data[0])).detach().numpy(), 1)
    confidence, right = probabilities.max(1), probabilities.argmax(1) == data[1]
    bins = np.digitize(confidence, np.linspace(0, 1, 16)[1:-1])
    ece = sum((bins == n).mean() * abs((confidence - right)[bins == n].mean()) for n in np.unique(bins))
    assert result.calibration["ece"] == pytest.approx(ece, abs=1e-3)


def test_the_loss_ignores_the_size_of_the_margins_and_follows_their_order():
    margin = np.random.default_rng(0).normal(-2, 2, 100)
    rows = np.arange(100)
    losses = [scale_free_loss(Units(rows, rows, rows, margin < 0, margin, size * margin), 4) for size in (1, 50)]
    np.testing.assert_allclose(*losses)
    assert ((losses[0] > 0.5) == (margin > 0)).all()
    assert (np.argsort(losses[0]) == np.argsort(margin)).all()


@pytest.mark.parametrize("then", [nn.Identity(), nn.Softmax(1)])
def test_a_relu_on_the_logits(then):
    module = trained(FOUR)
    module[2].bias.data -= 6
    (finding,) = diagnosed(nn.Sequential(module, nn.ReLU(), then), blobs(500, FOUR)).findings
    assert (finding.cause, "ReLU" in finding.summary) == ("output", True)
    assert finding.after == pytest.approx(nf.inspect(module, blobs(500, FOUR)).score)


def test_a_class_that_was_never_learnt_is_not_blamed_on_its_labels():
    x, y = (torch.tensor(part) for part in blobs(3000, FOUR, apart=2))
    module = fitted(nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 4)), x, y.where(y != 3, 2))
    assert "labels" not in causes(diagnosed(module, blobs(800, FOUR, 1, 2), cause="labels"))


@pytest.mark.parametrize("seed", range(3))
def test_clean_labels_of_imbalanced_classes_are_not_accused(seed):
    assert not diagnosed(trained(FOUR, seed, 0.5), blobs(3000, [60, 8, 2, 1], seed, 0.5), cause="labels").findings


@pytest.mark.parametrize("seed", range(3))
def test_the_petals_of_iris_are_no_shortcut(seed):
    x, y = load_iris(return_X_y=True)
    order = np.random.default_rng(seed).permutation(150)
    inputs = torch.tensor(x[order]).float()
    module = fitted(nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3)), inputs, torch.tensor(y[order]), 400)
    assert not nf.diagnose(module, table(dict(zip("abcd", x.T, strict=True)), y), cause="shortcut").findings


def test_a_tenth_of_the_images_being_grainy_shows_on_300_rows():
    tenth = np.arange(300) % 100 < 10
    grainy = np.random.default_rng(0).normal(X[:300], 250).clip(0, 255).astype(np.uint8)
    (finding,) = diagnosed(small(), (np.where(tenth[:, None, None], grainy, X[:300]), Y[:300]), cause="slice").findings
    assert tenth[finding.details["rows"]].mean() > 0.9


@pytest.mark.parametrize("turns", [(1,), (3,), (1, 3)])
def test_images_that_are_sideways(turns):
    x = X[:300].copy()
    sideways = np.flatnonzero(np.arange(300) % 5 < 2)
    for number, row in enumerate(sideways):
        x[row] = np.rot90(x[row], turns[number % len(turns)])
    result = diagnosed(small(), (x, Y[:300]), cause="slice,labels")
    assert [finding.details.get("description") for finding in result.findings] == ["images that are sideways"]
    assert np.isin(result.findings[0].details["rows"], sideways).mean() > 0.9


def smooth_pictures(count, seed):
    coarse = torch.tensor(np.random.default_rng(seed).random((count, 3, 6, 6)))
    return (nn.functional.interpolate(coarse, 32, mode="bicubic").clamp(0, 1) * 255).byte().permute(0, 2, 3, 1).numpy()


EDITS = {
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "cropped": lambda image: image.crop((4, 1, 31, 28)).resize((32, 32)),
}


@pytest.mark.parametrize("edit", EDITS)
def test_mirrored_and_cropped_copies_of_training_rows(edit):
    train, x = smooth_pictures(400, 0), smooth_pictures(200, 1)
    module = nn.Sequential(nn.Flatten(), nn.Linear(3072, 2))
    options = {"train": (train, np.arange(400) % 2), "cause": "leakage"}
    assert not nf.diagnose(module, (x, np.arange(200) % 2), **options).findings
    x[:40] = [EDITS[edit](Image.fromarray(row)) for row in train[:40]]
    (finding,) = nf.diagnose(module, (x, np.arange(200) % 2), **options).findings
    assert len(finding.details["rows"]) >= 36
    assert max(finding.details["rows"]) < 40


@pytest.mark.parametrize("name", CAUSES)
def test_a_cause_imports_no_other(name):
    folder = Path(nf.__file__).parent / "diagnosis" / "causes"

    def home(cause):
        """Each cause of the training, or of boxes and masks alone, is one file in a common folder."""
        return cause.module if cause.module.startswith(("training.", "regions.")) else cause.module.partition(".")[0]

    own = home(CAUSES[name])
    others = {home(cause) for cause in CAUSES.values()} - {own}
    for file in [*folder.glob(f"{own.replace('.', '/')}.py"), *folder.glob(f"{own}/*.py")]:
        text = file.read_text(encoding="utf-8")
        assert not [other for other in others if f"causes.{other}" in text or f"causes import {other}" in text]


def test_shifting_most_classes_does_not_hide_stale_batch_norm():
    """Wrong statistics just before the output silence most classes, and shifting all their biases cures that too."""
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    x, y = np.float32(x[order] / 16), y[order]
    module = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.BatchNorm1d(64), nn.Linear(64, 10))
    fitted(module, torch.tensor(x[800:]), torch.tensor(y[800:])).eval()
    module[2].running_mean += 12 * module[2].running_var.sqrt() * torch.randn(64)
    module[3].bias.data[5] -= 30
    assert len(module(torch.tensor(x[:800])).argmax(1).unique()) <= 5

    findings = nf.diagnose(module, (x[:800], y[:800]), cause=["batch-norm", "class-bias"]).findings
    assert [(one.cause, one.details.get("class")) for one in findings] == [("batch-norm", None), ("class-bias", 5)]
