import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import SHARED, needs_shared

import neurofault as nf
from neurofault.cli.main import main
from neurofault.papers.experiments import deepfault, deepsensor, grid, published, scales, searches, specimens
from neurofault.papers.experiments.bench import Bench
from neurofault.papers.experiments.deepfault_tables import WITH_RANDOM
from neurofault.papers.experiments.deepsensor_tables import papers_counts

VERDICTS = {"holds", "undecided", "not run"}  # the tiny scale refutes nothing


def claims(paper, experiment):
    return next(one for one in paper.EXPERIMENTS if one.name == experiment).claims


def judged(claim, measured):
    evidence = claim.judge(measured)
    return evidence.ours, (evidence.margins > 0).all()


def cells(out):
    return {file.name: file.stat().st_mtime_ns for file in (out / "cells").glob("*.npz")}


@pytest.mark.parametrize(("paper", "module"), [("deepfault", deepfault), ("deepsensor", deepsensor)])
def test_the_tiny_scale_runs_every_experiment(paper, module, sets, tmp_path, capsys):
    assert main(["reproduce", paper, "--scale", "tiny", "--data", str(sets), "--out", str(tmp_path), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result == json.loads((tmp_path / "result.json").read_text())
    assert {"schema", "settings", "accuracy", "seconds"} <= result.keys()
    assert len(result["claims"]) == sum(len(one.claims) for one in module.EXPERIMENTS)
    for claim in result["claims"]:
        left_out = claim["data"] == "ImageNet" or (paper, claim["question"], claim["data"]) == (
            "deepsensor",
            "RQ2",
            "CIFAR-10",
        )
        assert claim["verdict"] in ({"not run"} if left_out else VERDICTS - {"not run"}), claim
    summary = (tmp_path / "results.md").read_text()
    for one in module.EXPERIMENTS:
        assert f"## {one.title}" in summary
        assert not one.table or len(pd.read_csv(tmp_path / f"{one.name}.csv"))
        assert not one.figure or np.ptp(Image.open(tmp_path / f"{one.name}.png"))
    assert ("from 3 speakers" in summary) == (paper == "deepsensor")


def test_the_papers_data_keeps_its_own_size(sets, tmp_path):
    bench = Bench("tiny", tmp_path, sets, None, ["mnist"], 0, "cpu", None)
    assert bench.data_sets.rows(specimens.LENET_5, "test", 2).x.shape == (2, 28, 28)


def test_a_stopped_run_goes_on_and_changed_data_is_not_mistaken_for_it(sets, tmp_path, monkeypatch):
    options = {"scale": "tiny", "only": "table5,mnist", "data": sets, "out": tmp_path / "out"}
    sweep, calls = grid._sweep, []

    def stopping(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return sweep(*arguments)

    monkeypatch.setattr(grid, "_sweep", stopping)
    with pytest.raises(KeyboardInterrupt):
        nf.reproduce("deepfault", **options)
    kept = cells(options["out"])
    first = nf.reproduce("deepfault", **options)
    assert len(calls) == 4  # three networks, and the one that was stopped
    assert kept.items() < cells(options["out"]).items()
    assert list(first.tables) == ["table5"]
    assert [claim["ours"] for claim in first.claims][1] == "--only leaves out CIFAR-10"
    assert nf.reproduce("deepfault", **options).claims == first.claims
    assert len(calls) == 4

    (tmp_path / "mnist").mkdir()
    with np.load(sets / "mnist" / "train.npz") as saved:
        np.savez(tmp_path / "mnist" / "train.npz", **saved)
        np.savez(tmp_path / "mnist" / "test.npz", **saved)
    nf.reproduce("deepfault", **options | {"data": tmp_path})
    assert len(calls) == 7


def test_the_grid_agrees_with_the_public_verb(sets, tmp_path):
    bench = Bench("tiny", tmp_path, sets, None, ["mnist"], 0, "cpu", None)
    on = next(bench.each(grid.NETWORKS, "mnist"))
    data = nf.Data(on.test.x.astype(np.float32) / 255, on.test.y)
    with bench.attach(on.model, data) as subject:
        swept = grid._sweep(subject, grid.Plan(grid.TOPS["mnist"], [1.0], len(data)), 1)
    for measure, k in (("tarantula", 1), ("ochiai", 5), ("dstar", 10)):
        suite = nf.generate(on.model, data, method="deepfault", measure=measure, top=k, seeds=None, distance=0.1)
        (trial,) = np.flatnonzero((swept["measure"] == measure) & (swept["k"] == k))
        for ours, theirs in (("loss", "loss"), ("correct", "accuracy"), ("l1", "l1"), (f"top {k}", "raised")):
            assert swept[ours][trial].mean() == pytest.approx(suite.synthesized[theirs], rel=0.005)
    assert (swept["measure"] == "random").sum() == 5 * 5


def test_deepfaults_claims_hold_on_its_own_table_and_fail_on_its_mirror_image():
    table = pd.DataFrame(
        {"network": network, "k": k, "measure": measure, "accuracy": accuracy}
        for (network, k), row in published.SYNTHESIZED.items()
        for measure, accuracy in zip(WITH_RANDOM, row, strict=True)
        if network.startswith("MNIST")
    )
    below, _, steady = claims(deepfault, "table3")[:3]
    ochiai = claims(deepfault, "table8")[0]
    for claim in (below, steady, ochiai):
        assert judged(claim, table) == (claim.paper, True)
    for claim in (below, ochiai):
        assert not judged(claim, table.assign(accuracy=1 - table.accuracy))[1]


def test_a_measure_must_beat_random_neurons_in_the_right_direction():
    def inputs(shift):
        losses = {measure: np.arange(20.0) + shift * (measure != "random") for measure in WITH_RANDOM}
        return pd.DataFrame(losses).melt(var_name="measure", value_name="loss").assign(network="N", k=1, repeat=0)

    claim = claims(deepfault, "table3")[1]
    assert judged(claim, inputs(15)) == ("3 of 3 cells", True)
    # Many repeats do not make a small difference significant, since each is tested at the paper's size.
    small = pd.concat(inputs(1).assign(repeat=repeat) for repeat in range(50))
    assert judged(claim, small) == judged(claim, inputs(-15)) == ("0 of 3 cells", False)


def test_deepsensors_claims_hold_on_its_own_tables_and_a_tie_is_no_lead():
    polluted = papers_counts("into target", deepsensor.POLLUTED)
    # The sums of Table 4's columns are 561, 1,087, 1,140 and 5,813.
    assert judged(claims(deepsensor, "table4")[-1], polluted) == (f"x{5813 / ((561 + 1087 + 1140) / 3):.2f}", True)
    incomplete = papers_counts("broken", (*deepsensor.INCOMPLETE, specimens.RESNET_50))
    for claim in claims(deepsensor, "table5"):
        assert judged(claim, incomplete)[1]
        assert not judged(claim, incomplete.assign(broken=1000))[1]


def test_counts_are_those_of_generate_per_thousand_seeds(sets, tmp_path):
    bench = Bench("tiny", tmp_path, sets, None, ["mnist"], 0, "cpu", None)
    on = next(bench.each([specimens.LENET_5], "mnist"))
    row = searches.means(searches.count(bench, on, "rivals", seeds=8, queries=300), ["model"]).iloc[0]
    suite = nf.generate(on.model, on.test, distance=0.3, seeds=8, queries=300)
    assert suite.failures > suite.broken > 0
    assert (row["broken"], row["categories"]) == (125 * suite.broken, 125 * suite.failures)
    assert row["into target"] == 125 * (suite.predicted == 1).sum()


def test_the_step_on_cifar_gives_the_papers_distance(sets, tmp_path):
    inputs = grid.inputs(Bench("tiny", tmp_path, sets, None, ["cifar10"], 0, "cpu", None), "cifar10")
    at_least_k = inputs[(inputs.k == 10) & (inputs.measure != "random")]
    assert at_least_k.l1.mean() == pytest.approx(7216.6, rel=0.15)  # Table 4


def test_every_scale_sizes_every_network():
    used = {one.architecture for one in (*grid.NETWORKS, *deepsensor.WELL, *deepsensor.SPEAKERS)}
    assert all(sizes.keys() == used for sizes in scales.SCALES.values())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("deepthought", "deepfault, deepsensor"),
        ("deepfault --scale huge", "quick, cpu, paper, tiny"),
        ("deepfault --only table99", "table3"),
        ("deepfault --models nowhere", "not a folder"),
        ("deepsensor --only rq4,mnist", "No experiment matches"),
        ("deepsensor --only rq4", "give --data"),
        ("deepfault --data .", "no folder named mnist"),
    ],
)
def test_bad_input_is_one_message(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["reproduce", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


def test_a_folder_of_other_files_is_left_alone(sets, tmp_path):
    (tmp_path / "results.md").write_text("mine")
    with pytest.raises(nf.InputError, match="--force"):
        nf.reproduce("deepfault", scale="tiny", data=sets, out=tmp_path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("results.md", "mine")]


def test_help_needs_no_torch():
    code = "import sys, neurofault.cli.parser as p; p.build().format_help(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@needs_shared
def test_the_authors_networks_have_the_accuracies_of_their_table(tmp_path):
    bench = Bench("quick", tmp_path, SHARED / "data", SHARED / "models", ["mnist"], 0, "cpu", None)
    assert len(list(bench.each(grid.NETWORKS, "mnist"))) == 3
    for row in bench.models.values():
        assert row["source"].endswith(".json")
        assert row["accuracy"] == pytest.approx(row["paper's accuracy"], abs=0.001)
