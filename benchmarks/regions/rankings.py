"""Ranks the images by how doubtful their labels are, as we do and as cleanlab does, from the same answers."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from cleanlab.object_detection.rank import get_label_quality_scores as object_lab
from cleanlab.segmentation.rank import get_label_quality_scores as softmin
from sklearn.metrics import average_precision_score

import neurofault as nf
from benchmarks.regions import spoiling
from benchmarks.regions.cases import COCO, PERSONS, PETS, pet_masks
from benchmarks.regions.models import DETECTORS, SEGMENTERS
from neurofault.core import Subject, boxes, masks
from neurofault.core.subject import answers
from neurofault.diagnosis.survey import logits_of
from neurofault.io.fitting.attach import attach

SHARE = 0.1
DRAWS = 10
LEAST_SCORES = (0.05, 0.25, 0.5)  # of the detections that cleanlab is given. It is credited with the best.


def _relabelled(subject: Subject, out: object, data: nf.Data) -> Subject:
    """The same outputs, judged by other labels."""
    data.x = subject.data.x
    network = replace(subject.network, task=subject.task.with_options(subject.network, data))
    changed = replace(subject, network=network, data=data, y=network.task.targets(data, network.model).y)
    observed = answers(network, out, changed.batch(np.arange(len(changed))))
    return replace(changed, given=changed.judge([observed], changed.y))


def _precisions(doubt: np.ndarray, spoilt: set[int]) -> list[float]:
    """The precision among as many images as are spoilt, and the average precision."""
    is_spoilt = np.isin(np.arange(len(doubt)), list(spoilt))
    return [
        is_spoilt[np.argsort(-doubt, kind="stable")[: len(spoilt)]].mean(),
        average_precision_score(is_spoilt, doubt),
    ]


def _by_object_lab(subject: Subject, least: float) -> np.ndarray:
    objects = boxes.Objects.of(subject.y)
    labels = [
        {"bboxes": objects.boxes[objects.row == row], "labels": objects.label[objects.row == row]}
        for row in range(len(subject))
    ]
    predictions = []
    for found in subject.evaluation.answer:
        classes = subject.task.places_of(found[:, 5])
        by_class = np.empty(len(subject.class_names), object)
        by_class[:] = [found[(classes == one) & (found[:, 4] >= least), :5] for one in range(len(by_class))]
        predictions.append(by_class)
    return 1 - object_lab(labels, predictions, verbose=False)


def of_detector(name: str) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    published = DETECTORS[name]
    for source in (COCO, PERSONS):
        ours, theirs = [], []
        kinds = spoiling.KINDS if source is COCO else spoiling.KINDS[:3]
        with attach(published.model(), nf.load_data(source, **published.data_options), with_parity=False) as subject:
            out = logits_of(subject, np.arange(len(subject)))
            for seed in range(DRAWS):
                spoil = partial(spoiling.spoil_boxes, share=SHARE, kinds=kinds, seed=seed)
                spoilt = spoil(json.loads((source / "instances.json").read_text("utf-8")))
                with tempfile.TemporaryDirectory() as folder:
                    changed = _relabelled(
                        subject, out, nf.load_data(spoiling.rewritten(source, Path(folder, "set"), spoil))
                    )
                ours.append(_precisions(changed.task.doubts(changed).by_row, spoilt))
                theirs.append([_precisions(_by_object_lab(changed, least), spoilt) for least in LEAST_SCORES])
        yield source.name, np.mean(ours, 0), np.mean(theirs, 0).max(0)


def _by_softmin(subject: Subject) -> np.ndarray:
    """These models give classes and no probabilities. A pixel that is not judged counts as agreeing."""
    task = subject.task
    count = len(task.classes.names) + 1  # the last stands for the model's other classes
    given = task.places_of(subject.evaluation.answer) % count
    truth = np.stack(
        [masks.on_canvas(one, task.canvas, given.shape[1:]).numpy() for one in subject.network.tensor(subject.y)]
    )
    probabilities = np.eye(count, dtype=np.float32)[given].transpose(0, 3, 1, 2)
    scores, _ = softmin(np.where(truth < 0, given, truth), probabilities, verbose=False)
    return 1 - scores


def of_segmenter(name: str) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for source in (COCO, PERSONS, PETS):
        ours, theirs = [], []
        with tempfile.TemporaryDirectory() as folder:
            sound = pet_masks(Path(folder, "sound")) if source is PETS else source / "masks"
            with attach(SEGMENTERS[name].model(), nf.load_data(source, masks=sound), with_parity=False) as subject:
                out = logits_of(subject, np.arange(len(subject)))
                for seed in range(DRAWS):
                    copied = spoiling.masks_as(sound, Path(folder, str(seed)), np.copy)
                    spoilt = spoiling.swap_masks(copied, SHARE, seed)
                    changed = _relabelled(subject, out, nf.load_data(source, masks=copied))
                    ours.append(_precisions(changed.task.doubts(changed).by_row, spoilt))
                    theirs.append(_precisions(_by_softmin(changed), spoilt))
        yield source.name, np.mean(ours, 0), np.mean(theirs, 0)
