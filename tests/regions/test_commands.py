"""The gate, `diff`, searches and the command line, for detectors and segmenters."""

import json
import shlex

import numpy as np
import pytest
import rectangles
import torch
from rectangles import Detector, Segmenter

import neurofault as nf
from neurofault.cli.main import main


def without_blue():
    module = Detector()
    module.segmenter.head.bias.data[3] = -50
    return module


def test_the_gate_compares_objects_and_classes_with_the_baseline(folder, tmp_path):
    limits = {"baseline": tmp_path, "max_drop": 0.02, "max_class_drop": 0.1, "min_accuracy": 0.9}
    nf.check(Detector(), folder, seeds=1, out=tmp_path)
    assert nf.check(Detector(), folder, **limits).passed

    result = nf.check(without_blue(), folder, **limits).to_dict()
    messages = {one["name"]: one["message"] for one in result["conditions"] if not one["passed"]}
    blue = [any(label == 2 for label, *_ in objects) for _, objects in rectangles.scenes(40)]
    assert messages["min-accuracy"].startswith("AP is 66.67%")
    assert f"{sum(blue)} were lost" in messages["max-drop"]
    assert messages["max-class-drop"].startswith("For blue, AP went from 100.0% to 0.0%")
    assert result["baseline"]["newly_broken_rows"] == np.flatnonzero(blue).tolist()

    looser = nf.check(Detector(lambda boxes, _: boxes + 1), folder, baseline=tmp_path, max_drop=0.02)
    assert not looser.passed
    with pytest.raises(nf.InputError, match="other labels"):
        nf.check(
            Detector(), rectangles.rewritten(folder, "fewer.json", lambda coco: coco["annotations"].pop()), **limits
        )


@pytest.mark.parametrize("task", ["detection", "segmentation"])
def test_failures_lose_a_unit_change_no_padding_and_replay(folder, tmp_path, task):
    model = Detector() if task == "detection" else Segmenter()
    data = nf.load_data(folder, masks=folder / "masks" if task == "segmentation" else None)
    assert nf.generate(model, data, distance=0.02, seeds=3).failures == 0
    suite = nf.generate(model, data, distance=0.25, seeds=3, out=tmp_path)
    assert suite.failures == 3
    for x, source in zip(suite.x, suite.source, strict=True):
        pixels, _ = rectangles.scenes(40)[source]
        height, width, _ = pixels.shape
        assert 0 < abs(x[:height, :width].astype(int) - pixels).max() <= 64
        assert (x[height:-1, :-1] == 114).all()
    assert len(nf.replay(model, tmp_path).failing) == 3
    assert "data:image/jpeg" in (tmp_path / "report.html").read_text()


def test_localize_ranks_the_harmful_neuron_first(folder):
    module = Segmenter()
    module.hidden.weight.data[4] = 4 * torch.ones(3, 1, 1)
    data = nf.load_data(folder, masks=folder / "masks", size=64)
    suspect = nf.localize(module, data).suspect
    assert (suspect.layer, suspect.index) == ("hidden", 4)
    half_blind = Segmenter()
    half_blind.head.bias.data[3] = -50
    ranked = nf.localize(half_blind, data, method="ochiai", threshold=-0.15, top=2).neurons
    assert {neuron.index for neuron in ranked} == {2, 5}


def test_diff_blames_the_layer_and_names_the_class(folder):
    other = Segmenter()
    other.head.bias.data[3] -= 50
    data = nf.load_data(folder, masks=folder / "masks", size=64)
    assert nf.diff(Segmenter(), data, against=Segmenter(), seeds=1, max_disagree=0).passed
    result = nf.diff(Segmenter(), data, against=other, seeds=1, max_disagree=0.01)
    assert (result.passed, result.layers[0]["layer"], result.class_scores[0]["name"]) == (False, "head", "3")


def test_the_printed_command_cures_the_fault(folder, tmp_path, capsys):
    net = tmp_path / "net.py"
    net.write_text(
        "from rectangles import Dense\n"
        "model = Dense(lambda boxes, scores: (boxes.flatten(1), scores.flatten(1)))\n"
        "def decode(out):\n    return out[0].view(-1, 3, 4), out[1].view(-1, 3, 3)\n"
    )
    words = [
        f"{net}:model",
        str(folder / "data.yaml"),
        "--decode",
        f"{net}:decode",
        "--size",
        "96",
        "--box-format",
        "xyxy-shares",
    ]
    assert main(["diagnose", *words, "--json"]) == 0
    (finding,) = json.loads(capsys.readouterr().out)["findings"]
    assert main([*shlex.split(finding["command"])[1:], "--seeds", "1", "--json", "--min-accuracy", "0.85"]) == 0


def test_workers_judge_as_this_process_does(folder):
    data = nf.load_data(folder, masks=folder / "masks", limit=6)
    assert nf.generate(Segmenter(), data, distance=0.25, seeds=2, workers=1).failures == 2


def test_a_detector_and_a_segmenter_are_inspected_without_data():
    assert nf.inspect(nf.Model(Detector(), input_shape=(3, 48, 48))).metric == "AP"
    assert "logits for 4 classes" in nf.inspect(nf.Model(Segmenter(), input_shape=(3, 48, 48))).output
