"""Run folders of format version 1 must always open, so version1/ is never made again.

It came from these commands, where digits.npz holds the first 200 packaged digits and model.safetensors is a `lenet1`
from `neurofault train` on the last 3,000:

    neurofault check model.safetensors digits.npz --seeds 10 --localizer ochiai --out earlier
    neurofault check model.safetensors digits.npz --baseline earlier --min-accuracy 0.5 --repair --out run

trained.pt is a `lenet1` of half the width. table/ holds Fisher's iris measurements, two small networks, and these runs:

    neurofault check net.py:classifier iris.csv --weights classifier.safetensors --seeds 150 --distance 0.03
        --freeze a --out classified
    neurofault check net.py:regression iris.csv --weights regression.safetensors --label d --drop label
        --tolerance 0.3 --seeds 10 --out regressed
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import digits

from neurofault.cli.main import main


@pytest.fixture
def result(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "version1", tmp_path / "copy"))
    x, y = digits()
    np.savez("digits.npz", x=x[:200], y=y[:200])
    return json.loads(Path("run/result.json").read_text())


def test_its_report_is_rebuilt_whole(result):
    kept = Path("run/report.html").read_text(encoding="utf-8")
    assert main(["report", "run", "--out", "new.html"]) == 0
    new = Path("new.html").read_text(encoding="utf-8")
    assert set(re.findall(r'<section id="\w+"', new)) >= set(re.findall(r'<section id="\w+"', kept))
    assert new.count("<img") >= kept.count("<img") > 50
    assert all(neuron["evidence"] in new for neuron in result["localize"]["neurons"])


def test_its_failures_replay(result, capsys):
    assert main(["replay", "model.safetensors", "run", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["failing"] == result["generate"]["failures"] > 0


def test_it_serves_as_a_baseline(result, capsys):
    assert main(["check", "model.safetensors", "digits.npz", "--baseline", "run", "--localizer=ochiai", "--json"]) == 0
    new = json.loads(capsys.readouterr().out)
    assert new["baseline"]["accuracy"] == new["accuracy"] == result["accuracy"]
    assert new["baseline"]["seeds"] == new["generate"]["seeds"] == 10
    assert new["notes"] == []


@pytest.mark.parametrize("command", ["report run", "check model.safetensors digits.npz --baseline run"])
def test_a_newer_version_gets_a_clear_message(result, capsys, command):
    Path("run/result.json").write_text(json.dumps({"schema": 2}))
    assert main(command.split()) == 2
    assert "run has format version 2, and this neurofault reads up to 1. Upgrade" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["result.json", "exhibits.npz"])
def test_a_damaged_folder_keeps_its_report(result, capsys, name):
    kept = Path("run/report.html").read_bytes()
    Path("run", name).write_bytes(Path("run", name).read_bytes()[:500])
    assert main(["report", "run"]) == 2
    assert name in capsys.readouterr().err
    assert Path("run/report.html").read_bytes() == kept


def test_a_model_that_it_trained_gives_the_same_accuracy(result, capsys):
    assert main(["inspect", "trained.pt", "digits.npz", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == 0.86


TABLE_RUNS = {
    "classified": ("net.py:classifier --weights classifier.safetensors", "--freeze a"),
    "regressed": ("net.py:regression --weights regression.safetensors --tolerance 0.3", "--label d --drop label"),
}


@pytest.mark.parametrize("run", TABLE_RUNS)
def test_runs_on_a_table_open_whole(result, monkeypatch, capsys, run):
    monkeypatch.chdir("table")
    model, columns = TABLE_RUNS[run]
    then = json.loads(Path(run, "result.json").read_text())

    def printed(command):
        assert main([*command.split(), "--json"]) in (0, 1)
        return json.loads(capsys.readouterr().out)

    assert printed(f"replay {model} {run}")["failing"] == then["generate"]["failures"]
    changes = printed(f"check {model} iris.csv {columns} --baseline {run}")["baseline"]
    assert (changes["accuracy"], changes["newly_broken"], changes["newly_fixed"]) == (then["accuracy"], 0, 0)
    printed(f"report {run} --out new.html")
    old, new = (
        re.findall(r'<section id="\w+"', Path(page).read_text("utf-8")) for page in (f"{run}/report.html", "new.html")
    )
    assert set(old) <= set(new)
