import json
import shutil

import numpy as np
import pytest
import torch
from cli import tool
from support import accuracy, small, unseen

import neurofault as nf
from neurofault.cli.main import main
from neurofault.diagnosis.planted import KINDS, plant
from neurofault.io.fitting.attach import attach


@pytest.mark.parametrize("kind", KINDS)
def test_a_fault_changes_the_neurons_that_it_names_and_costs_a_point(kind):
    with attach(nf.Model(small()), unseen()) as subject:
        fault = plant(subject, kind, np.random.default_rng(0))
    sound, damaged = small().state_dict(), fault.model.module.state_dict()
    differing = {
        (name.split(".")[0], index)
        for name, rows in sound.items()
        for index, row in enumerate(rows)
        if not torch.equal(row, damaged[name][index])
    }
    assert differing == set(fault.neurons)
    assert len(fault.neurons) in {"swapped": (2,), "several": (2, 3)}.get(kind, (1,))
    assert fault.cost == pytest.approx(accuracy(small()) - accuracy(fault.model.module))
    assert fault.cost >= 0.01


def test_the_demo_finds_its_faults_and_its_commands_reach_the_promised_score(
    demo_folder, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo_folder, "demo")
    result = json.loads((demo_folder / "result.json").read_text())
    planted, repair = result["planted"], result["repair"]
    assert result["localize"]["suspect"] == {"layer": planted["layer"], "index": planted["index"]}
    assert repair["before"] - result["accuracy"] > 0.8 * (planted["accuracy"] - result["accuracy"])  # the neuron's
    assert repair["after"] > planted["accuracy"] + 0.02  # the rare class's, which the model lacked before the damage
    assert nf.inspect("demo/faulty.safetensors", "demo/digits.npz").accuracy == result["accuracy"]
    assert nf.inspect("demo/repaired.safetensors", "demo/digits.npz").accuracy > result["accuracy"]
    assert main(["demo", "--out", "demo"]) == 2

    commands = [finding["command"] for finding in result["findings"]]
    for command in commands:
        assert tool.run(command.removeprefix("neurofault "), capsys).code == 0
    last_model = commands[-1].split()[-1]
    assert len(commands) == 2
    assert nf.inspect(last_model, "demo/digits.npz").accuracy > result["findings"][-1]["after"] - 0.02
