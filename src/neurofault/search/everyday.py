"""How accuracy falls as everyday changes, such as noise or blur, grow stronger."""

import numpy as np
import torch

from neurofault.core import Need, Subject, cut, generator_for
from neurofault.core.modality import Change
from neurofault.core.progress import track
from neurofault.core.result import Json
from neurofault.core.statistics import interval
from neurofault.modalities.imitation import changed

PASSES = 35  # roughly how many changed copies of a row are run, which sizes the shards


def everyday(subject: Subject, rows: np.ndarray) -> Json:
    """For each of the modality's changes, the accuracy on these rows at each strength, from 0 on."""
    subject.network.require(Need.SIGNALS, "The metric everyday", "Use --metric pgd.")
    changes = subject.modality.changes
    correct = {name: np.zeros(len(change.strengths), int) for name, change in changes.items()}
    for shard in track(cut(rows, subject.network, PASSES), "everyday"):
        for name, shard_counts in _count_correct(subject, shard).items():
            correct[name] += shard_counts

    clean_correct = int(subject.evaluation.passed[rows].sum())
    curves = {}
    for name, change in changes.items():
        counts = [clean_correct, *correct[name]]
        curves[name] = {
            "unit": change.unit,
            "strengths": [0, *change.strengths],
            "accuracy": [count / len(rows) for count in counts],
            "intervals": [interval(count, len(rows)) for count in counts],
        }
    return curves


def _count_correct(subject: Subject, rows: np.ndarray) -> dict[str, list[int]]:
    """For each change and each of its strengths, how many of the rows the model gets right."""
    space = subject.network.space
    modality = subject.modality
    x, y = subject.tensors(rows)
    shape = modality.channels_first(x, space).shape[1:]
    streams = [generator_for(subject.seed, row) for row in rows]
    noise = torch.stack([torch.randn(shape, generator=stream) for stream in streams]).to(x.device)
    random_signs = noise.flatten(1)[:, 0].sign()

    def count(change: Change, strength: float) -> int:
        signs = random_signs if change.either_way else random_signs.abs()
        inputs = changed(space, x, change, strength * signs, noise)
        scores, label = subject.task.scores(subject.network.logits(inputs), y)
        return int((scores.argmax(1) == label).sum())

    counts = {}
    for name, change in modality.changes.items():
        counts[name] = [count(change, strength) for strength in change.strengths]
    return counts
