"""Detectors and segmenters: scores, exports, wrong labels and time.

YOLOX-nano runs on 66 COCO photos. For wrong labels, a tenth of the boxes is removed, added, moved or renamed, or a
tenth of the masks is given to other images, in ten draws. We and cleanlab rank the images from the same answers, and
cleanlab is credited with the best of three score thresholds. A ranking's precision is that among as many images as were
spoilt. Our scores were set on YOLOX-nano and the half-width DeepLab.
"""

import contextlib
import io
import json
from collections.abc import Iterator

import numpy as np
from pycocotools.coco import COCO as Truth
from pycocotools.cocoeval import COCOeval

import neurofault as nf
from benchmarks.commands import command
from benchmarks.figures import Figure, Table
from benchmarks.regions import rankings
from benchmarks.regions.cases import COCO
from benchmarks.regions.models import DETECTION, DETECTORS, SEGMENTERS
from neurofault.core import boxes
from neurofault.io.fitting.attach import attach
from neurofault.tasks.regions.vocabularies import COCO_IDS

YOLOX = DETECTION / "yolox_nano.onnx"
LABELS = COCO / "instances.json"
FLAGS = ("--channels", "bgr", "--bounds", "0", "255")


def against_pycocotools() -> Figure:
    ids = [image["id"] for image in json.loads(LABELS.read_text("utf-8"))["images"]]
    results = []
    with attach(DETECTORS["YOLOX-nano"].model(), nf.load_data(LABELS)) as subject:
        for image, found, targets in zip(ids, subject.evaluation.answer, subject.y, strict=True):
            for one in found[found[:, 4] > 0]:
                corners = boxes.in_file(one, targets[0])
                box = np.r_[corners[:2], corners[2:] - corners[:2]].tolist()
                results.append(
                    {"image_id": image, "category_id": COCO_IDS[int(one[5])], "bbox": box, "score": float(one[4])}
                )
    with contextlib.redirect_stdout(io.StringIO()):
        truth = Truth(LABELS)
        scoring = COCOeval(truth, truth.loadRes(results), "bbox")
        scoring.evaluate()
        scoring.accumulate()
        scoring.summarize()
    theirs = scoring.stats[0]
    return Figure(
        "AP of YOLOX-nano",
        f"{subject.score:.4f}",
        f"pycocotools {theirs:.4f}",
        "within 0.001",
        abs(subject.score - theirs) < 1e-3,
    )


def exports() -> Iterator[Figure]:
    for kind in ("int8", "dynamic_range"):
        result = command(
            "diff", YOLOX, LABELS, *FLAGS, "--against", DETECTION / f"yolox_nano_{kind}_quantize.tflite"
        ).result
        blamed = ", ".join(f"{layer['layer']} ({layer['cause']})" for layer in result["layers"] if layer["cause"])
        yield Figure(
            f"`diff` with the {kind.replace('_', '-')} file: blamed",
            blamed or "no layer",
            f"AP {result['against_accuracy']:.1%}",
        )


def label_rankings() -> Table:
    rows = [["wrong labels", "data", "precision", "cleanlab's", "average precision", "cleanlab's"]]
    for name in (*DETECTORS, *SEGMENTERS):
        for data, ours, theirs in (rankings.of_detector if name in DETECTORS else rankings.of_segmenter)(name):
            rows.append([name, data, *(f"{share:.0%}" for pair in zip(ours, theirs, strict=True) for share in pair)])
    return Table(rows)


def run() -> Iterator[Figure | Table]:
    for what, flags in (("", FLAGS), (", without the flags that it needs", ())):
        ran = command("check", YOLOX, LABELS, *flags)
        is_met = ran.seconds <= 60 and ran.peak <= 1.5
        yield Figure(f"`check`{what}", f"{ran.seconds:.0f} s, {ran.peak:.2f} GB", "", "≤ 60 s, 1.5 GB", is_met)
    flags = command("diagnose", YOLOX, LABELS).result["findings"][0]["flags"]
    score = command("inspect", YOLOX, LABELS, *flags).result["score"]
    yield Figure(
        "AP with the flags that `diagnose` finds", f"{score:.1%}", f"`{' '.join(flags)}`", "≥ 28%", score >= 0.28
    )
    yield against_pycocotools()
    yield from exports()
    yield label_rankings()
