"""Each cause is planted in a sound model. It must be named, alone, and its cure must work through the command line."""

import copy
import functools
import io
import json
import shlex
from contextlib import redirect_stdout
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits
from support import digits, fitted, small, unseen
from torch import nn

import neurofault as nf
from neurofault.cli.main import main

X, Y = torch.tensor(load_digits().data / 16).float(), torch.tensor(load_digits().target)
TRAIN, TEST = (X[::2], Y[::2]), (X[1::2], Y[1::2])
CHEAP = "output,class-order,preprocessing,batch-norm,class-bias"


def dense(norm=False):
    return nn.Sequential(nn.Linear(64, 32), nn.BatchNorm1d(32) if norm else nn.Identity(), nn.ReLU(), nn.Linear(32, 10))


@functools.cache
def _trained(norm):
    torch.manual_seed(0)
    return fitted(dense(norm), *TRAIN, 200)


def sound(norm=False):
    return copy.deepcopy(_trained(norm))


def right(module, x=TEST[0], y=TEST[1]):
    return float((module(torch.as_tensor(x)).argmax(1) == torch.as_tensor(y)).float().mean())


def causes(result):
    return [finding.cause for finding in result.findings]


def printed(*words):
    with redirect_stdout(io.StringIO()) as out:
        code = main([*map(str, words), "--json"])
    return code, json.loads(out.getvalue())


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(module):
    torch.save(module, "model.pt")
    return "model.pt", "--trust"


@pytest.mark.parametrize("norm", [False, True])
def test_a_sound_model_gets_no_finding(norm):
    result = nf.diagnose(sound(norm), TEST, train=TRAIN)
    assert result.findings == ()
    untested = {cause for cause, why in result.not_tested.items() if "--fit" not in why}
    assert untested == {"tokenizer", "target-scale", "label-format"} | (set() if norm else {"batch-norm"})
    assert "tokenizer" not in repr(result)
    assert len(result.tested) + len(result.not_tested) == 28
    assert "Nothing found" in repr(result)


def test_what_was_not_tested_says_how_to_test_it():
    result = nf.check(sound(), TEST, seeds=2, localizer="ochiai")
    assert all("--train" in result.not_tested[cause] for cause in ("overfit", "leakage"))
    assert "diagnose" in result.not_tested["neuron"]
    assert not set(result.tested) & set(result.not_tested)


def framed(x):
    for row, (image, label) in enumerate(zip(x, digits()[1], strict=False)):
        Path(f"data/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.pad(image, 14)).save(f"data/{label}/{row}.png")


FEEDS = {
    "inverted": (lambda x: 255 - x, []),
    "transposed": (lambda x: x.swapaxes(1, 2), []),
    "inverted twice": (lambda x: x, ["--invert"]),
    "from -1 to 1": (lambda x: x, ["--bounds", -1, 1]),
    "another mean": (lambda x: x, ["--mean", 0.8, "--std", 0.3]),
    "inverted and transposed": (lambda x: 255 - x.swapaxes(1, 2), []),
    "with a margin": (framed, ["--size", 28]),
}


@pytest.mark.parametrize("name", FEEDS)
def test_the_flags_cure_wrongly_fed_images(name):
    (change, flags), data = FEEDS[name], unseen(400)
    if (x := change(data.x)) is not None:
        np.savez("data.npz", x=x, y=data.y)
    words = [*saved(small()), "data" if x is None else "data.npz", *flags]
    (finding,) = printed("diagnose", *words, "--cause", CHEAP)[1]["findings"]
    assert finding["cause"] == "preprocessing"
    assert (
        printed("inspect", *words, *finding["flags"])[1]["accuracy"]
        >= right(small(), data.x[:, None] / np.float32(255), data.y) - 0.0101
    )


def test_blue_first_is_named_and_not_the_batch_norm_that_would_hide_a_wrong_scale():
    tint = torch.tensor([1.0, 0.3, -0.8])[:, None, None]
    x = 0.5 + 0.5 * tint * X.view(-1, 1, 8, 8)
    net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 10))
    net = fitted(net, (x[::2] - 0.7) / 0.11, Y[::2])
    blue = nf.diagnose(nf.Model(net, mean=0.7, std=0.11), (x[1::2].flip(1), Y[1::2]), cause=CHEAP)
    assert (causes(blue), blue.findings[0].after > 0.9) == (["preprocessing"], True)
    unscaled = nf.diagnose(net, (x[1::2], Y[1::2]), cause=CHEAP)
    assert (causes(unscaled), unscaled.findings[0].after > 0.9) == (["preprocessing"], True)


@pytest.mark.parametrize("fault", ["unscaled", "two columns exchanged"])
def test_the_flags_cure_a_table(fault):
    raw = np.random.default_rng(0).normal(size=(1200, 5)) * [1, 10, 100, 1, 5] + [0, 50, 300, 1, 0]
    mean, std = raw.mean(0), raw.std(0)
    x = torch.tensor((raw - mean) / std).float()
    y = (x @ torch.tensor([1.0, 0.2, 0.5, -1, 0]) > 0).long()
    net = fitted(nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 2)), x, y)
    table = pd.DataFrame(raw if fault == "unscaled" else x, columns=list("vwxzy"))
    table[list("vwxzy" if fault == "unscaled" else "zwxvy")].assign(label=y).to_csv("t.csv", index=False)
    (finding,) = printed("diagnose", *saved(net), "t.csv", "--skip", "backdoor")[1]["findings"]
    assert printed("inspect", *saved(net), "t.csv", *finding["flags"])[1]["accuracy"] >= right(net, x, y) - 0.01


def test_recordings_at_another_rate():
    def tones(rate, pitch):
        return np.sin(2 * np.pi * pitch[:, None] * np.arange(rate // 4) / rate).astype(np.float32) / 2

    y = np.arange(200) % 4
    pitch = 500 + 600 * y + np.random.default_rng(0).uniform(-50, 50, 200)
    head = nn.AdaptiveAvgPool2d((40, 1)), nn.Flatten(), nn.Linear(40, 4)
    net = fitted(nn.Sequential(nf.LogMel(8000), *head), torch.tensor(tones(8000, pitch)), torch.tensor(y), 40)
    np.savez("d.npz", x=tones(16000, pitch), y=y, sample_rate=16000)
    (finding,) = printed("diagnose", *saved(net), "d.npz", "--skip", "backdoor")[1]["findings"]
    assert finding["flags"] == ["--sample-rate", "8000"]
    assert printed("inspect", *saved(net), "d.npz", *finding["flags"])[1]["accuracy"] == 1


WORDS = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])


@pytest.mark.parametrize("labels", [WORDS, np.array([0, 1, 2, 5, 4, 3, 6, 7, 8, 9]), np.roll(np.arange(1, 11), 3)])
def test_the_flags_cure_labels_in_another_order_and_repair_changes_nothing_until_then(labels):
    np.savez("d.npz", x=TEST[0], y=labels[TEST[1]])
    words = [*saved(sound()), "d.npz"]
    (finding,) = printed("diagnose", *words, "--skip", "backdoor")[1]["findings"]
    assert (finding["cause"], finding["flags"]) == ("class-order", ["--classes", ",".join(map(str, labels))])
    assert printed("inspect", *words, *finding["flags"])[1]["accuracy"] == pytest.approx(right(sound()))
    for method in ([], ["--method", "finetune"]):
        code, result = printed("repair", *words, *method, "--out", "r.pt")
        assert (code, Path("r.pt").exists(), shlex.join(finding["flags"]) in result["verdict"]) == (1, False, True)


def test_a_softmax_over_one_unit_or_the_batch():
    binary = fitted(nn.Sequential(nn.Linear(64, 1), nn.Flatten(0)), X, (Y < 5).float(), loss=nn.BCEWithLogitsLoss())
    one_unit = nf.diagnose(nn.Sequential(binary[0], nn.Softmax(1)), (X, Y < 5))
    assert causes(one_unit) == ["output"]
    assert one_unit.findings[0].before == pytest.approx(float((Y < 5).float().mean()))
    assert one_unit.findings[0].after == pytest.approx(float(((binary(X) > 0) == (Y < 5)).float().mean()))
    assert causes(nf.diagnose(nn.Sequential(sound(), nn.Softmax(0)), TEST)) == ["output"]


def test_one_constant_answer_is_a_symptom_and_does_not_pass_the_gate():
    net = sound()
    nn.init.zeros_(net[0].weight)
    result = nf.check(net, TEST, fail_on="output", seeds=1)
    assert (result.findings, result.unexplained, result.passed) == ((), True, False)
    assert "gives one answer" in result.symptoms[0]
    assert "learning rate" not in repr(result)


@pytest.mark.parametrize("seed", range(4))
def test_stale_statistics_are_recomputed_as_torch_would(seed):
    net = sound(norm=True)
    torch.manual_seed(seed)
    net[1].running_mean += torch.randn(32) * 2 * net[1].running_var.sqrt()
    before = copy.deepcopy(net.state_dict())
    (finding,) = nf.diagnose(net, TEST, skip="backdoor").findings
    assert (finding.cause, finding.details) == ("batch-norm", {"layers": ["1"]})
    fix = nf.repair(net, TRAIN, holdout=TEST)
    inputs, after = net[0](TRAIN[0]), fix.model.module.state_dict()
    torch.testing.assert_close(after["1.running_mean"], inputs.mean(0), atol=1e-3, rtol=0)
    torch.testing.assert_close(after["1.running_var"], inputs.var(0), atol=0, rtol=0.01)
    assert [key for key in before if not torch.equal(before[key], after[key])] == ["1.running_mean", "1.running_var"]
    assert all(torch.equal(before[key], value) for key, value in net.state_dict().items())


def test_stale_statistics_in_a_keras_file():
    import keras

    source = sound(norm=True)
    net = keras.Sequential([keras.Input((64,)), keras.layers.Dense(32), keras.layers.BatchNormalization(name="norm")])
    net.add(keras.layers.ReLU())
    net.add(keras.layers.Dense(10))
    weights = [value.numpy().T.copy() for value in source.state_dict().values() if value.ndim]
    weights[4] += np.random.default_rng(0).normal(size=32) * 2 * np.sqrt(weights[5])
    net.set_weights(weights)
    net.save("m.keras")
    (finding,) = nf.diagnose("m.keras", TEST, cause=CHEAP).findings
    assert finding.details == {"layers": ["norm"]}
    nf.repair("m.keras", TEST).save("r.keras")
    answers = keras.saving.load_model("r.keras").predict(TEST[0].numpy(), verbose=0).argmax(1)
    assert (answers == TEST[1].numpy()).mean() >= right(source) - 0.01


@pytest.mark.parametrize("norm", [False, True])
def test_a_broken_neuron_is_not_taken_for_stale_statistics_or_a_silent_class(norm):
    net = sound(norm)
    busiest = int(net[:3](TEST[0]).mean(0).argmax())
    net[0].weight.data[busiest] *= 16 if norm else 8
    assert right(net) < right(sound(norm)) - 0.03  # a fault that costs under two points is no finding
    result = nf.check(net, TEST, seeds=2, skip="backdoor")
    assert [(one.cause, one.details) for one in result.findings] == [("neuron", {"layer": "0", "index": busiest})]
    assert result.localize.suspect.index == busiest


def test_no_neuron_is_blamed_for_statistics_that_are_a_little_stale():
    results = []
    for seed in (0, 3, 10, 12, 16, 19):
        net = sound(norm=True)
        torch.manual_seed(seed)
        net[1].running_mean += torch.randn(32) * 0.5 * net[1].running_var.sqrt()
        results.append(nf.diagnose(net, TEST, cause="neuron"))
    assert not any("neuron" in causes(result) for result in results)
    assert any(causes(result) == ["batch-norm"] for result in results)


@pytest.mark.parametrize("index", [0, 4])
def test_a_broken_neuron_is_named_where_another_scale_and_fresh_statistics_together_make_up_for_it(index):
    net = sound(norm=True)
    torch.manual_seed(index)
    net[0].weight.data[index] += torch.randn(64) * 30 * net[0].weight.std()
    (finding,) = nf.diagnose(net, TEST, cause="neuron").findings
    assert (finding.cause, finding.details) == ("neuron", {"layer": "0", "index": index})


def test_rebalance_changes_the_output_bias_alone_and_brings_the_class_back():
    net = sound()
    net[3].bias.data[3] -= 12
    (finding,) = nf.diagnose(net, TEST, skip="backdoor").findings
    assert (finding.cause, finding.details) == ("class-bias", {"class": 3})
    fix = nf.repair(net, TEST)
    assert fix.settings["method"] == "rebalance"
    assert right(fix.model.module) >= right(sound()) - 0.01
    changed = [key for key, value in fix.model.module.state_dict().items() if not value.equal(net.state_dict()[key])]
    assert changed == ["3.bias"]


def test_a_broken_neuron_comes_before_a_class_bias_even_if_the_shift_gains_as_much():
    net = sound()
    busiest = int(net[:3](TEST[0]).mean(0).argmax())
    net[0].weight.data[busiest] *= 4
    net[3].bias.data[3] -= 12
    first, second = nf.diagnose(net, TEST, cause="neuron").findings
    assert (first.details, second.details) == ({"layer": "0", "index": busiest}, {"class": 3})
    assert second.after == first.after
    assert max(first.before, second.before) < first.after - 0.02
    assert second.after >= right(sound()) - 0.04


def test_rebalance_of_a_single_scaled_logit():
    net = fitted(nn.Sequential(nn.Linear(64, 1), nn.Flatten(0)), X, (Y < 5).float(), loss=nn.BCEWithLogitsLoss())
    net[0].bias.data += 4
    net[0].register_forward_hook(lambda _, __, out: out * 5)
    fix = nf.repair(net, (X, Y < 5), method="rebalance")
    assert fix.after > 0.85
    assert (net[0].bias - fix.model.module[0].bias).item() == pytest.approx(4, abs=0.5)


def test_dead_neurons():
    net = sound()
    net[0].bias.data[:27] -= 50
    result = nf.check(net, TEST, seeds=2, skip="backdoor")
    assert [(one.cause, one.details) for one in result.findings] == [("dead-neurons", {"layers": ["0"]})]
    assert result.localize.suspect is None
    assert nf.repair(net, TEST).after > 0.85


def test_overfitting_is_seen_and_underfitting_is_not_tested_without_the_users_training():
    overfitted, underfitted = fitted(dense(), X[:60:2], Y[:60:2], 200), fitted(dense(), *TRAIN, 6)
    assert causes(nf.diagnose(overfitted, TEST, train=(X[:60:2], Y[:60:2]), cause="overfit,underfit")) == ["overfit"]
    assert "--fit" in nf.diagnose(underfitted, TEST, train=TRAIN, cause="underfit").not_tested["underfit"]


def test_leakage_gives_the_rows_even_of_noisy_and_shifted_copies():
    x, y = digits()
    copies = x[2000:2060].astype(int) + np.random.default_rng(0).integers(-8, 9, (60, 28, 28))
    copies = np.concatenate([x[2060:2080], copies[:30].clip(0, 255), np.roll(x[2030:2060], 1, 2)]).astype(np.uint8)
    data = np.concatenate([x[:300], copies]), np.concatenate([y[:300], y[2060:2080], y[2000:2060]])
    (finding,) = nf.diagnose(small(), data, train=(x[2000:], y[2000:]), cause="leakage").findings
    assert finding.details["rows"][-80:] == list(range(300, 380))
    assert len(finding.details["rows"]) <= 83  # some ones are nearly alike by nature


def test_a_table_of_few_distinct_rows_has_no_leak():
    x = np.random.default_rng(0).integers(3, size=(1500, 4))
    y = x.sum(1) % 2
    net = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2))
    assert nf.diagnose(net, (x[:500], y[:500]), train=(x[500:], y[500:]), cause="leakage").findings == ()


def test_two_faults_are_both_named_in_every_output_and_each_command_runs(capsys):
    net = sound()
    net[3].bias.data[3] -= 12
    np.savez("d.npz", x=1 - TEST[0], y=TEST[1])
    words = ["check", *saved(net), "d.npz", "--seeds", "2", "--out", "run", "--junit", "j.xml", "--markdown", "m.md"]
    assert main(words) == 0
    terminal, result = capsys.readouterr().out, json.loads(Path("run/result.json").read_text())
    assert [one["cause"] for one in result["findings"]] == ["preprocessing", "class-bias"]
    assert result["localize"]["suspect"] is None
    junit = "".join(ElementTree.parse("j.xml").getroot().itertext())
    for finding in result["findings"]:
        for text in (terminal, junit, Path("m.md").read_text(), Path("run/report.html").read_text(encoding="utf-8")):
            assert finding["summary"] in text
        assert main(shlex.split(finding["command"])[1:]) == 0
    assert right(torch.load("repaired.pt", weights_only=False)) >= right(sound()) - 0.01


def test_a_regression_with_unscaled_inputs():
    raw = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32) * 10 + 50
    x = torch.tensor((raw - raw.mean(0)) / raw.std(0))
    net = fitted(nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 1)), x, x.sum(1, True), 300, nn.MSELoss())
    result = nf.diagnose(nf.Model(net, tolerance=0.3), (raw, x.sum(1)), out="run")
    assert (causes(result), result.findings[0].after > 0.95) == (["preprocessing"], True)
    assert "class-order" in result.not_tested
    assert nf.rebuild_report("run").is_file()
