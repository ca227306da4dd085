"""Every command on every kind of model and data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from cli.cases import CASES

import neurofault as nf


def accuracy(case, file):
    """By the format's own library."""
    out = torch.as_tensor(case.answers(file)).detach().numpy()
    return np.mean(abs(out - case.y) <= 0.1 if case.kind == "regression" else out.argmax(1) == case.y)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_every_command_works(name, nf_run):
    case = CASES[name]()
    original, repaired = f"m{case.ending}", f"new{case.ending}"
    before, distance = accuracy(case, original), 0.01 if case.kind == "audio" else 0.3

    def run(command, options="", model=original, data=case.data):
        return nf_run(f"{command} {case.model.format(model)} {data} {case.flags} {options} --json").json

    inspected = run("inspect")
    layers = {layer["layer"]: layer["neurons"] for layer in inspected["layers"]}
    assert 0.3 < inspected["accuracy"] == before < 0.97

    for method in ("ochiai", "shapley --seeds 3"):
        neurons = run("localize", f"--method {method} --top 3")["neurons"]
        assert [neuron["index"] < layers[neuron["layer"]] for neuron in neurons] == [True] * 3

    checked = run("check", f"--seeds 8 --distance {distance} --localizer ochiai --skip backdoor --effort 0.1 --out run")
    replayed = run("replay", data="run")
    assert replayed["failing"] == replayed["rows"] == checked["generate"]["failures"] > 0
    assert Path("run/report.html").stat().st_size > 1000

    export = "--export files" * (case.kind in ("pictures", "audio"))
    generated = run("generate", f"--seeds 8 --distance {distance} {export} --out first")
    with np.load("run/rows.npz") as rows, np.load("run/failures.npz") as ours, np.load("first/failures.npz") as first:
        both = np.intersect1d(rows["seeds"], np.flatnonzero(rows["passed"])[:8])  # `check` spreads its seeds
        assert len(both)
        assert [(ours["source"] == row).sum() for row in both] == [(first["source"] == row).sum() for row in both]
    if export:
        replayed = run("replay", data="files")
        assert replayed["failing"] == replayed["rows"] == generated["failures"]
    if case.kind == "table":
        with np.load("run/failures.npz") as saved:
            change = saved["x"] - pd.read_csv("d.csv", float_precision="round_trip").to_numpy()[saved["source"], :6]
        assert change.any(0).astype(bool).tolist() == [False, True, True, False, True, True]
        assert not (change[:, 1] % 1).any()

    assert run("coverage", "--criterion tknc --top 999")["tknc"] == 1
    robustness = f"--seeds 8 --distance {distance} --metric fgsm,clever --batches 3 --samples 4"
    if case.kind == "regression":
        refusal = nf_run(f"robustness {case.model.format(original)} {case.data} {case.flags} {robustness}")
        assert "`generate`" in refusal.err
    else:
        assert 0 < run("robustness", robustness)["fgsm"]["success"] <= generated["broken"] / 8

    (neuron,) = run("repair", "--top 1")["neurons"]
    assert neuron["index"] < layers[neuron["layer"]]
    assert run("repair", f"--method finetune --rate 0.1 --epochs 25 --out {repaired}")["improved"]
    assert run("inspect", model=repaired)["accuracy"] == accuracy(case, repaired) > before
    assert accuracy(case, original) == before


def test_an_export_replaces_an_earlier_one_and_keeps_classes_named_by_numbers(tmp_path):
    module, x = torch.nn.Linear(16, 3), torch.randint(256, (9, 4, 4), dtype=torch.uint8)
    names = np.array(["2", "0", "1"])
    model, data = nf.Model(module, classes=names.tolist()), nf.Data(x, names[module(x.flatten(1) / 255).argmax(1)])
    nf.generate(model, data, distance=1).export(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    suite = nf.generate(model, data, distance=1, seeds=2)
    with pytest.raises(nf.InputError, match="--force"):
        suite.export(tmp_path)
    suite.export(tmp_path, force=True)
    assert len(nf.replay(model, tmp_path).failing) == len(list(tmp_path.glob("*/*"))) == suite.failures > 0
    assert sorted(file.parent.name for file in tmp_path.glob("*/*")) == sorted(suite.to_frame()["label"])
    assert (tmp_path / "notes.txt").exists()
