"""What every task promises, and the options that all diagnoses share."""

import ast

import numpy as np
import pytest
import torch
from support import ROOT, small, unseen
from torch import nn

import neurofault as nf
from neurofault.core import Need
from neurofault.io.fitting.attach import attach
from neurofault.modalities.choice import MODALITIES
from neurofault.tasks.choice import TASKS, task_named

X = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
NOISY = X + np.random.default_rng(1).normal(size=X.shape).astype(np.float32) / 2
CLASSES = NOISY.argmax(1)


def recall():
    points = X / np.linalg.norm(X, axis=1, keepdims=True)
    nearest = (points @ points.T - 3 * np.eye(len(X))).argmax(1)
    return (CLASSES[nearest] == CLASSES).mean()


# By task: the model's options, the targets, the metric, and the score of a model that returns its input.
CASES = {
    "classification": ({}, CLASSES, "accuracy", (X.argmax(1) == CLASSES).mean()),
    "multi-label": ({}, (NOISY > 0).astype(int), "accuracy", ((X > 0) == (NOISY > 0)).all(1).mean()),
    "regression": ({"tolerance": 0.7}, NOISY, "accuracy", (abs(X - NOISY) <= 0.7).all(1).mean()),
    "embedding": ({}, CLASSES, "recall@1", recall()),
}


def identity():
    module = nn.Linear(3, 3, bias=False)
    module.weight.data = torch.eye(3)
    return module


@pytest.mark.parametrize("task", [name for name in TASKS if Need.REGIONS not in task_named(name).offers])
def test_every_task_sums_its_units_up_in_its_metric(task):
    options, y, metric, score = CASES[task]
    model = nf.Model(identity(), task=task, **options)
    with attach(model, nf.Data(X, y)) as subject:
        units = subject.units
        assert set(units.row) == set(range(len(X)))
        assert len({len(units.row), len(units.label), len(units.passed), len(units.loss)}) == 1
        assert units.loss[~units.passed].mean() > units.loss[units.passed].mean()
    result = nf.inspect(model, (X, y)).to_dict()
    assert (result["metric"], result["score"]) == (metric, pytest.approx(score))


def test_two_flags_that_ask_for_different_tasks_are_refused():
    with pytest.raises(nf.InputError, match="ask for different tasks"):
        nf.inspect(nf.Model(identity(), task="classification", tolerance=0.1), (X, CLASSES))


def test_an_unknown_task_is_refused_with_the_known_ones():
    with pytest.raises(nf.InputError, match="embedding"):
        nf.inspect(nf.Model(identity(), task="retrieval"), (X, CLASSES))


def test_a_skipped_cause_is_not_tested_and_cannot_be_gated_on():
    result = nf.diagnose(small(), unseen(200), skip="backdoor,neuron")
    assert result.not_tested["backdoor"] == result.not_tested["neuron"] == "--skip leaves it out"
    with pytest.raises(nf.InputError, match="--fail-on asks for backdoor"):
        nf.check(small(), unseen(200), skip="backdoor", fail_on="backdoor")


def test_only_tasks_modalities_and_readers_compare_anything_with_the_name_of_one():
    names = {*TASKS, *MODALITIES}
    source = ROOT / "src" / "neurofault"
    comparisons = []
    for file in source.rglob("*.py"):
        if file.relative_to(source).parts[0] in ("tasks", "modalities", "io"):
            continue
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            others = node.comparators if isinstance(node, ast.Compare) else ()
            parts = [part for other in others for part in getattr(other, "elts", [other])]
            if any(isinstance(part, ast.Constant) and part.value in names for part in parts):
                comparisons.append(file.name)
    # `Data` reads strings as text, and each of the papers' networks is built and polluted as images or as audio.
    assert sorted(comparisons) == ["building.py", "data.py", "train.py"]
