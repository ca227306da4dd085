"""Causes in detectors and segmenters.

Each fault is planted in the labels, the feeding or the weights of a published model, and `diagnose` gets 66 to 100
photos. A fault counts if it costs at least 2 points of AP or mean IoU. The thresholds were set on YOLOX-nano and the
half-width DeepLab, and the other three models are held out. DETR gets images of 320 pixels on their shorter side, and
since it is slow, only five of the faults, which were chosen beforehand. The control takes the kind of error that costs
the most by TIDE, and names the likeliest cause of that kind. It cannot say that a model is sound, and is not for
segmenters.
"""

import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import neurofault as nf
from benchmarks.figures import Figure, Table
from benchmarks.regions.cases import of_detector, of_segmenter
from benchmarks.regions.models import DETECTORS, DEVELOPED_ON, SEGMENTERS

LEAST_COST = 0.02
FOR_DETR = "^sound$|sound, persons|ids from 0|corners for sizes|boxes spoilt|pixels from"
# In the order of the report's kinds: missed, wrong class, misplaced, both, duplicate, on the background.
BY_TIDE = ("preprocessing", "class-order", "label-format", "label-format", "preprocessing", "labels")


def diagnosed(name: str, only: str = "") -> Iterator[dict]:
    scores = {}
    with tempfile.TemporaryDirectory() as folder:
        for case in (of_detector if name in DETECTORS else of_segmenter)(name, Path(folder)):
            if not re.search(only, case.fault):
                continue
            result = nf.diagnose(case.model, case.data)
            scores[case.fault] = result.score
            causes = [finding.cause for finding in result.findings]
            errors = result._exhibits.get("errors")  # noqa: SLF001
            row = {
                "model": name,
                "fault": case.fault,
                "cause": case.cause,
                "cost": scores.get(case.sound, 1) - result.score,
                "found": causes,
                "control": None if errors is None else BY_TIDE[errors[:, 1].argmax()],
            }
            print(
                row,
                f"{result.seconds:.0f} s",
                *(f"  {one.summary} {one.evidence} {one.details.get('flags', '')}"[:400] for one in result.findings),
                sep="\n",
                file=sys.stderr,
            )
            yield row


def figures(cases: pd.DataFrame) -> Iterator[Figure | Table]:
    cases["first"] = [causes[:1] == [cause] for causes, cause in zip(cases.found, cases.cause, strict=True)]
    cases["false"] = [bool(set(causes) - {cause}) for causes, cause in zip(cases.found, cases.cause, strict=True)]
    sound = cases[cases.cause.isna()]
    faults = cases[cases.cause.notna()]
    counted = faults[faults.cost >= LEAST_COST]
    for what, part in (
        ("all five models", counted),
        ("the three held-out models", counted[~counted.model.isin(DEVELOPED_ON)]),
    ):
        share = part["first"].mean()
        yield Figure(
            f"the first finding is true, {what}",
            f"{part['first'].sum()} of {len(part)} ({share:.0%})",
            "",
            "≥ 90%",
            share >= 0.9,
        )
    boxes = counted[counted.control.notna()]
    yield Figure(
        "the same, detectors",
        f"{boxes['first'].sum()} of {len(boxes)}",
        f"by TIDE's kinds {(boxes.control == boxes.cause).sum()}",
    )
    yield Figure(
        "faults with a false cause among their findings, however small", f"{faults['false'].sum()} of {len(faults)}"
    )
    yield Figure(
        "sound pairs with a finding", f"{sound['false'].sum()} of {len(sound)}", "", "none", not sound["false"].any()
    )
    rows = [["cause", "faults", "found first", "missed"]]
    for cause, part in counted.groupby("cause"):
        missed = [f"{row.fault} ({row.model})" for row in part[~part["first"]].itertuples()]
        rows.append([f"`{cause}`", str(len(part)), str(part["first"].sum()), "; ".join(missed)])
    yield Table(rows)


def run() -> Iterator[Figure | Table]:
    rows = []
    for name in (*DETECTORS, *SEGMENTERS):
        rows += diagnosed(name, FOR_DETR if name == "DETR" else "")
    yield from figures(pd.DataFrame(rows))
