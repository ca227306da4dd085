"""Naming the cause.

`python -m benchmarks causes` downloads the public data, trains the networks, plants the faults and diagnoses each case.
It takes about 25 minutes on two cores. [causes.csv](../benchmarks/causes.csv) has every case with its truth, our
answer and the control's. The networks are small, and cover images, tables, audio and text, and all four tasks.
Thresholds were set on other networks and rows (`benchmarks/diagnosis`), and the figures are of a fourth set alone.

A *listed* fault is one that a cause tests for. An *unlisted* one has no cause, such as pruning, another task's
checkpoint or blur without `--train`, or its cause is left out with `--skip`. A fault counts if it costs 3 points,
or 8 if it is unlisted; a slice must cost 1.5, and a leak nothing. A third of the cases have 400 rows and the others up
to 1,000, and a third come with `--train`. Half of the unlisted ones have `--expect`. Healthy models are also given with
60 rows, repeated rows in groups, imbalanced classes and only some classes. Triggers are searched for in one healthy
case of each network, and have a benchmark of their own.

The control tries the same cures, each alone, and names the one that gains the most held-out accuracy, if that is 2
points with p < 0.01. It knows only the causes that have a cure. A slice only says where the mistakes lie, so it is
counted apart where it is no true answer.

An underfitted model also comes with `--fit`. If it counts as sound, the answer is headroom, which is a miss here.
"""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks import fetch
from benchmarks.diagnosis.running import Selection, results
from benchmarks.figures import Figure, Table
from benchmarks.subjects import SHARED
from neurofault.diagnosis.catalogue import CAUSES, Stage

REPORT_SET = 3
CASES = Path(__file__).with_name("causes.csv")
COSTLY = 0.15


def count(marks: pd.Series) -> str:
    return f"{marks.sum()} of {len(marks)}, {marks.mean():.0%}"


def scored(cases: pd.DataFrame) -> pd.DataFrame:
    truth = cases.truth.str.split()
    findings = cases.findings.str.split()
    pairs = list(zip(truth, findings, strict=True))
    return cases.assign(
        first_right=[bool(found) and found[0] in true for true, found in pairs],
        all_named=[set(true) <= set(found) for true, found in pairs],
        false_cause=[bool(set(found) - {*true, "slice"}) for true, found in pairs],
        false_slice=["slice" in found and "slice" not in true for true, found in pairs],
        has_cure=[all(CAUSES[cause].stage is Stage.CURE for cause in true) for true in truth],
    )


def _listed(cases: pd.DataFrame) -> Iterator[Figure]:
    listed = cases[cases.group == "listed"]
    cured = listed[listed.has_cure]
    two = cases[cases.group == "two faults"]
    right = listed.first_right
    yield Figure("Listed faults: the first finding is true", count(right), "", "≥ 95%", right.mean() >= 0.95)
    yield Figure(
        "of those that have a cure", count(cured.first_right), f"control {count(cured.control == cured.truth)}"
    )
    yield Figure("with a false cause among their findings", count(listed.false_cause))
    yield Figure("with no finding", count(listed.findings == ""))
    named = listed[listed.first_right & (listed.truth == "weights")]
    yield Figure(
        "that name exactly the unloaded layers, of those that are `weights`", count(named.layers == named.spoiled)
    )
    yield Figure("Two faults: both are named", count(two.all_named), "", "≥ 85%", two.all_named.mean() >= 0.85)


def _unlisted(cases: pd.DataFrame) -> Iterator[Figure]:
    unlisted = cases[cases.group.isin(["unlisted", "left out"])]
    false = unlisted.false_cause
    control = f"control {count(unlisted.control != '')}"
    yield Figure("Unlisted faults that get a false cause", count(false), control, "≤ 5%", false.mean() <= 0.05)
    yield Figure("that get a slice", count(unlisted.false_slice))
    costly = unlisted[unlisted.cost >= COSTLY]
    is_told = costly.train | costly.expect.notna()
    what = f"that cost {100 * COSTLY:.0f} points or more, and are unexplained"
    yield Figure(f"{what}: with `--train` or `--expect`", count(costly.unexplained[is_told]))
    yield Figure("the same, with neither", count(costly.unexplained[~is_told]))


def _healthy(cases: pd.DataFrame) -> Iterator[Figure]:
    healthy = cases[cases.group == "healthy"]
    accused = healthy.false_cause
    control = f"control {count(healthy.control != '')}"
    yield Figure("Healthy cases that are accused", count(accused), control, "≤ 1", accused.sum() <= 1)
    yield Figure("that get a slice", count(healthy.false_slice))
    yield Figure("that are unexplained", count(healthy.unexplained), "", "≤ 1", healthy.unexplained.sum() <= 1)


def summary(cases: pd.DataFrame) -> Iterator[Figure | Table]:
    cases = scored(cases)
    yield from _listed(cases)
    yield from _unlisted(cases)
    yield from _healthy(cases)
    listed = cases[cases.group == "listed"]
    table = [["listed faults", "first finding true"]]
    for column in ("truth", "task", "modality"):
        table += [[name, f"{marks.sum()} of {len(marks)}"] for name, marks in listed.groupby(column).first_right]
    yield Table(table)


def run() -> Iterator[Figure | Table]:
    if not all((SHARED / name).exists() for name in ("data/mnist", "data/cifar10", "data/speech", "models")):
        fetch.main()
    cases = results(REPORT_SET, Selection())
    cases.drop(columns="seconds").to_csv(CASES, index=False)
    yield from summary(cases)
