"""predictions.csv, and accuracy by the user's own groups."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import answers, small, unseen
from torch import nn

import neurofault as nf
from neurofault.cli.main import main

RUNS = {
    "check": {"seeds": 2, "localizer": "ochiai"},
    "diagnose": {"cause": "output"},
    "localize": {"method": "ochiai"},
    "generate": {"seeds": 2},
    "compare": {"seeds": 2, "queries": 20, "repeats": 1, "methods": ["noise"]},
}


@pytest.mark.parametrize("verb", RUNS)
def test_every_run_has_a_line_for_each_row(verb, tmp_path):
    data = unseen(120)
    getattr(nf, verb)(small(), data, out=tmp_path, **RUNS[verb])
    found, out = pd.read_csv(tmp_path / "predictions.csv"), small()(torch.tensor(data.x[:, None]) / 255).detach()
    assert list(found) == ["row", "label", "predicted", "confidence", "loss", *["doubt"] * (verb == "check")]
    assert (found.row.tolist(), found.label.tolist()) == (list(range(120)), data.y.tolist())
    assert found.predicted.tolist() == out.argmax(1).tolist()
    np.testing.assert_allclose(found.confidence, out.softmax(1).amax(1), atol=1e-4)
    losses = nn.functional.cross_entropy(out, torch.tensor(data.y), reduction="none")
    np.testing.assert_allclose(found.loss, losses, atol=1e-4)


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    names = ["=1+1", "+cmd", "-2", "@sum", "\tx", ' =a,"b"', "a;=b", "two\nlines", "Übung", "plain"]
    nf.diagnose(nf.Model(small(), classes=names), unseen(200), cause="output", out=tmp_path)
    with (tmp_path / "predictions.csv").open(encoding="utf-8", newline="") as file:
        found = {int(row["label"]): row["label_name"] for row in csv.DictReader(file)}
    assert [found[n] for n in range(10)] == [*(f"'{name}" for name in names[:6]), "a;'=b", *names[7:]]


def test_anothers_predictions_are_never_replaced(tmp_path):
    (tmp_path / "predictions.csv").write_text("id,answer\n1,cat\n")
    with pytest.raises(nf.InputError, match=r"predictions\.csv"):
        nf.diagnose(small(), unseen(50), cause="output", out=tmp_path, force=True)
    assert (tmp_path / "predictions.csv").read_text() == "id,answer\n1,cat\n"


def test_a_regression_gives_numbers_and_no_confidence(tmp_path):
    module, x = nn.Linear(3, 1), np.random.default_rng(0).random((30, 3), np.float32)
    nf.diagnose(nf.Model(module, tolerance=0.1), (x, x[:, 0]), cause="slice", out=tmp_path)
    found = pd.read_csv(tmp_path / "predictions.csv")
    np.testing.assert_allclose(found[["label", "predicted"]].T, [x[:, 0], module(torch.tensor(x)).detach()[:, 0]], 1e-5)
    assert found.confidence.isna().all()


def test_groups_of_a_list_of_files_follow_their_rows(tmp_path):
    data = unseen(60)
    for row, pixels in enumerate(data.x):
        Image.fromarray(pixels).save(tmp_path / f"{row}.png")
    site = np.where(answers(small(), data.x) == data.y, "good", "bad")
    listed = pd.DataFrame({"file": [f"{row}.png" for row in range(60)], "label": data.y, "site": site})
    listed.to_csv(tmp_path / "list.csv", index=False)
    result = nf.diagnose(
        small(), nf.load_data(tmp_path / "list.csv", group="site"), cause="output", out=tmp_path / "run"
    )
    assert [(one["value"], one["accuracy"]) for one in result.groups] == [("bad", 0), ("good", 1)]
    found = pd.read_csv(tmp_path / "run/predictions.csv")
    assert found.label.tolist() == [data.y[int(name.split("/")[-1][:-4])] for name in found.file]


def test_a_group_is_no_input_of_a_table_and_is_named_where_it_is_weak(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    module, draw = nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 2, bias=False)), np.random.default_rng(0)
    module[0].weight.data, module[0].bias.data = torch.tensor([[1.0, 0], [-1, 0], [0, 1], [0, -1]]), torch.zeros(4)
    module[2].weight.data = torch.eye(2, 4).flip(0)
    torch.save(module, "model.pt")
    frame = pd.DataFrame(draw.normal(size=(900, 2)), columns=["a", "b"])
    frame = frame.assign(site=draw.choice(["north", "south", "east"], 900), age=draw.integers(18, 90, 900))
    frame["label"] = ((frame.a > 0) ^ ((frame.site == "east") & (draw.random(900) < 0.4))).astype(int)
    frame.to_csv("rows.csv", index=False)
    frame.drop(columns=["site", "age"]).assign(a=frame.a + 1e-2).to_csv("train.csv", index=False)
    words = ["model.pt", "rows.csv", "--trust", "--group", "site,age", "--train", "train.csv", "--cause", "slice"]
    assert main(["diagnose", *words, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [one["description"] for one in result["findings"]] == ["rows where site is east"]
    east = frame[frame.site == "east"]
    assert result["groups"][0] == {
        "column": "site", "value": "east", "rows": len(east), "accuracy": ((east.a > 0) == east.label).mean(),
    }  # fmt: skip
    assert len(result["groups"]) == 3 + 5
    assert "--group site,age" in result["findings"][0]["command"]


def test_groups_of_arrays_and_their_faults(tmp_path):
    data = unseen(40)
    np.savez(tmp_path / "rows.npz", x=data.x, y=data.y, site=np.arange(40) % 2, short=[1])
    assert len(nf.diagnose(small(), nf.load_data(tmp_path / "rows.npz", group=["site"]), cause="output").groups) == 2
    with pytest.raises(nf.InputError, match="no column or array 'town'"):
        nf.load_data(tmp_path / "rows.npz", group=["town"])
    with pytest.raises(nf.InputError, match="40 rows, but the groups of short"):
        nf.load_data(tmp_path / "rows.npz", group=["short"])
