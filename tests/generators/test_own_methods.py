"""A researcher's own generator and localizer are held to the same rules as ours."""

import numpy as np
import pytest
import torch
from support import answers, small, unseen

import neurofault as nf


def too_far(search):
    """One gradient step of ten times the distance."""
    start = torch.zeros_like(search.x)
    own = search.evaluate(search.everyone, start, lambda scores, _, rows: -scores.gather(1, search.label[rows, None]))
    return 10 * search.budget.distance * own.gradient.sign()


def test_the_judge_keeps_a_generator_to_the_distance_and_counts_its_queries():
    data = unseen(100)
    suite = nf.generate(small(), data, method=too_far, distance=0.2, seeds=30)
    assert suite.failures > 5
    assert np.abs(suite.x.astype(int) - data.x[suite.source]).max() == 51
    assert (answers(small(), suite.x) == suite.predicted).all()
    assert (suite.predicted != suite.y).all()
    assert suite.queries == 30 * 4
    assert suite.to_dict()["method"] == "too_far"


def test_it_is_compared_with_ours_and_with_noise():
    result = nf.compare(small(), unseen(50), methods=[too_far, "rivals"], seeds=5, queries=30, repeats=1)
    assert [row["method"] for row in result.methods] == ["too_far", "rivals", "noise"]


@pytest.mark.parametrize(
    ("generator", "queries", "message"),
    [
        (too_far, 2, "spent 3 queries on a seed, and --queries allows 2"),
        (lambda search: search.x[:1], None, r"finite changes of shape \(3, 28, 28\)"),
        (lambda search: search.x * torch.nan, None, "finite changes"),
        (3, None, "must be a function"),
    ],
)
def test_a_generator_that_breaks_the_rules_is_refused(generator, queries, message):
    with pytest.raises(nf.InputError, match=message):
        nf.generate(small(), unseen(20), method=generator, seeds=3, queries=queries)


def test_a_localizer_that_computes_ochiai_ranks_as_ours_does():
    def cosine(activations):
        failing, passing = ((activations.values(rows) > 0).sum(0) for rows in (activations.failed, activations.passed))
        return failing / np.sqrt(activations.failed.sum() * np.maximum(failing + passing, 1))

    own, ours = (nf.localize(small(), unseen(500), method=method).neurons for method in (cosine, "ochiai"))
    assert [(str(n), pytest.approx(n.score)) for n in ours] == [(str(n), n.score) for n in own]


def test_a_localizer_gets_the_gradients_that_autograd_gives():
    data, module = unseen(200), small()
    failed = answers(module, data.x) != data.y
    factor = torch.ones(24, requires_grad=True)
    with module.fc.register_forward_hook(lambda _, __, out: out * factor):
        out = module(torch.tensor(data.x[failed, None]) / 255)
    torch.nn.functional.cross_entropy(out, torch.tensor(data.y[failed]), reduction="sum").backward()
    ranking = nf.localize(small(), data, method=lambda given: given.gradients(given.failed).sum(0))
    np.testing.assert_allclose(ranking.scores[4:], factor.grad, atol=1e-3)


def test_a_baseline_never_makes_check_run_the_file_that_it_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text("def still(search):\n    return search.x * 0\n")
    nf.check(small(), unseen(50), localizer="ochiai", generator="own.py:still", seeds=2, out="run")
    with pytest.raises(nf.InputError, match=r"--generator own\.py:still"):
        nf.check(small(), unseen(50), localizer="ochiai", baseline="run")
