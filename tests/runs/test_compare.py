import json

import numpy as np
import pytest
import torch
from scipy.stats import mannwhitneyu
from support import digits, small
from torch import nn

import neurofault as nf
from neurofault.cli.main import main

BUDGET = {"distance": 0.15, "queries": 60, "seeds": 6}


def data():
    return tuple(part[:200] for part in digits())


def test_each_run_is_that_of_generate_and_is_tested_against_noise():
    rivals, noise = nf.compare(small(), data(), methods="rivals", repeats=4, seed=3, **BUDGET).methods
    for row in (rivals, noise):
        alone = nf.generate(small(), data(), method=row["method"], seed=4, **BUDGET)
        run = row["runs"][1]
        assert (run["broken"], run["failures"], run["queries"]) == (alone.broken, alone.failures, alone.queries)
        assert run["categories"] == alone.failures / 6
    failures = [[run["failures"] for run in row["runs"]] for row in (rivals, noise)]
    assert rivals["failures"] == np.mean(failures[0])
    assert rivals["p"] == mannwhitneyu(*failures).pvalue < 0.05
    assert (rivals["effect"], noise["effect"], noise["p"]) == (1, None, None)


def test_all_methods_keep_to_the_budget_and_their_overlap_is_symmetric(tmp_path):
    found = nf.compare(small(), data(), repeats=1, overlap="fgsm", out=tmp_path, **BUDGET)
    names = [row["method"] for row in found.methods]
    assert names == ["rivals", "deepfault", "deepsensor", "deepxplore", "dlfuzz", "deephunter", "noise"]
    assert all(0 < row["queries"] <= 60 * row["seeds"] for row in found.methods)
    matrix = np.array(found.overlap["matrix"])
    assert found.overlap["methods"] == [*names, "fgsm"]
    assert (matrix == matrix.T).all()
    assert (matrix.diagonal() == 10).all()
    assert matrix.min() < 10
    assert json.loads((tmp_path / "result.json").read_text()) == found.to_dict()


def test_the_overlap_is_printed(tmp_path, capsys):
    np.savez(tmp_path / "d.npz", *data())
    torch.save(small(), tmp_path / "m.pt")
    options = "--trust --methods rivals --repeats 1 --seeds 2 --queries 20 --overlap"
    assert main(["compare", str(tmp_path / "m.pt"), str(tmp_path / "d.npz"), *options.split()]) == 0
    table = capsys.readouterr().out.partition("excitable")[2]
    assert ["rivals", "10"] in [line.split()[:2] for line in table.splitlines()]


def test_methods_that_do_not_suit_are_left_out_unless_named():
    module, x = nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 1)), torch.rand(8, 5)
    model, rows = nf.Model(module, tolerance=10), (x, module(x).detach())
    found = nf.compare(model, rows, repeats=1, queries=30)
    assert [row["method"] for row in found.methods] == ["rivals", "deepsensor", "noise"]
    assert "no method finds a failure" in repr(found)
    with pytest.raises(nf.InputError, match="needs classes"):
        nf.compare(model, rows, methods=["rivals", "dlfuzz"])
