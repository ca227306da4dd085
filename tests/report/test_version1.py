"""Run folders of format version 1 must always open, so version1/ is never made again.

It came from these commands, where digits.npz holds the first 200 packaged digits and model.safetensors is a `lenet1`
from `neurofault train` on the last 3,000:

    neurofault check model.safetensors digits.npz --seeds 10 --localizer ochiai --out earlier
    neurofault check model.safetensors digits.npz --baseline earlier --min-accuracy 0.5 --repair --out run
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, digits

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


def keys(value):
    if isinstance(value, dict):
        return {*value, *(key for name, item in value.items() if name != "settings" for key in keys(item))}
    return {key for item in value for key in keys(item)} if isinstance(value, list) else set()


def test_the_docs_name_every_file_and_key(result, checked):
    named = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/run-folder.md").read_text(encoding="utf-8")))
    named |= {f"{group}_{field}" for group in named for field in named}
    for folder in (Path("run"), checked[1]):
        found = keys(json.loads((folder / "result.json").read_text())) | {file.name for file in folder.iterdir()}
        found |= {key for file in folder.glob("*.npz") for key in np.load(file)}
        assert found - named == set()
