"""Verdicts from intervals, against SciPy's test and simulated runs."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_1samp

from neurofault.papers.experiments import ablation, deepsensor_judges
from neurofault.papers.experiments.experiment import Evidence
from neurofault.papers.experiments.verdicts import decide


def above_zero(measured):
    return Evidence("", measured.groupby("model").value.mean())


def repeats(**values):
    frames = [pd.DataFrame({"model": name, "repeat": range(len(own)), "value": own}) for name, own in values.items()]
    return pd.concat(frames, ignore_index=True)


def test_the_interval_is_students():
    values = [1.2, 0.4, 2.5, 1.9, 0.8]
    low, high = ttest_1samp(values, 0).confidence_interval()
    decision = decide(above_zero, repeats(net=values), "repeat")
    assert (decision.verdict, decision.margin) == ("holds", f"+1.4 ({low:+.2g} to {high:+.2g}), for net")
    assert decide(above_zero, repeats(net=-np.array(values)), "repeat").verdict == "does not hold"


def test_one_case_refutes_a_claim_about_all_and_is_named():
    decision = decide(above_zero, repeats(good=[5, 6, 7, 6], bad=[-2, -2.1, -1.9, -2]), "repeat")
    assert decision.verdict == "does not hold"
    assert decision.margin.endswith("for bad")


def test_a_margin_of_zero_is_seldom_decided():
    rng = np.random.default_rng(0)
    verdicts = [decide(above_zero, repeats(net=rng.normal(size=5)), "repeat").verdict for _ in range(100)]
    assert verdicts.count("undecided") >= 90


def test_an_undecided_claim_names_the_run_that_would_decide_it():
    decision = decide(above_zero, repeats(net=[1.2, -0.8] * 5), "repeat")
    # The standard deviation is 1.054, and (1.96 * 1.054 / 0.2) ** 2 is 107.
    assert (decision.verdict, decision.needs) == ("undecided", "about 110 repeats")
    assert decide(above_zero, repeats(net=[1, 1]), "repeat").needs == "more repeats"


@pytest.mark.parametrize(("seeds", "verdict"), [(20, "undecided"), (1000, "does not hold")])
def test_a_tie_refutes_a_lead_only_with_many_seeds(seeds, verdict):
    methods = ("deepsensor", "deepxplore", "dlfuzz", "deephunter")
    tied = pd.concat(pd.DataFrame({"method": name, "seed": range(seeds)}) for name in methods)
    tied = tied.assign(model="net", broken=1000).reset_index()
    assert decide(lambda part: deepsensor_judges.leads("broken", part), tied, "seed").verdict == verdict


def test_the_ablation_pairs_each_guidance_with_its_controls_by_seed():
    seeds = np.arange(100)
    broken = {variant.name: seeds < 20 for variant in ablation.VARIANTS} | {"fitness": seeds < 30}
    frames = [pd.DataFrame({"guidance": name, "seed": seeds, "broken": 1000 * own}) for name, own in broken.items()]
    per_seed = pd.concat(frames).assign(model="net", fitness=0.0, **{"queries a seed": 1})
    row = ablation.table(per_seed).set_index(["model", "guidance"]).loc["net", "fitness"]
    low, high = ttest_1samp([100] * 10 + [0] * 90, 0).confidence_interval()
    assert row["more than no guidance"] == f"+10.0 ({low:+.1f} to {high:+.1f})"
    assert row["broken in 100"] == "30.0 (21.9 to 39.6)"  # Wilson's interval


@pytest.mark.parametrize(
    ("broken", "verdict"),
    [((50, 50, 500), "holds"), ((50, 50, 50), "does not hold"), ((50, 500, 200), "does not hold")],
)
def test_a_count_rises_if_it_ends_higher_and_never_falls(broken, verdict):
    seeds = np.arange(1000)
    frames = [pd.DataFrame({"value": n, "seed": seeds, "broken": 1000 * (seeds < own)}) for n, own in enumerate(broken)]
    counts = pd.concat(frames, ignore_index=True).assign(model="net")
    assert decide(lambda part: deepsensor_judges.broken_seeds_rise("value", part), counts, "seed").verdict == verdict
