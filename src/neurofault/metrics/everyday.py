"""Accuracy as everyday changes grow."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from neurofault.base.errors import InputError
from neurofault.base.progress import track
from neurofault.base.result import Json
from neurofault.base.statistics import interval
from neurofault.core import Subject, cut, generator_for
from neurofault.metrics import transforms

# By kind of data: the function (None for noise), the unit of its strength, and the strengths.
Change = tuple[Callable[[Tensor, Tensor], Tensor] | None, str, tuple[float, ...]]
CHANGES: dict[str, dict[str, Change]] = {
    "image": {
        "rotation": (transforms.rotation, "degrees", (5, 10, 20, 30, 45)),
        "shift": (transforms.shift, "share of the side", (0.025, 0.05, 0.1, 0.15, 0.2)),
        "blur": (transforms.blur, "sigma in pixels", (0.5, 1, 1.5, 2, 3)),
        "brightness": (transforms.brightness, "share of the range", (0.1, 0.2, 0.3, 0.4, 0.5)),
        "contrast": (transforms.contrast, "share lost", (0.2, 0.4, 0.6, 0.8, 0.9)),
        "noise": (None, "sigma as a share of the range", (0.02, 0.05, 0.1, 0.2, 0.3)),
        "jpeg": (transforms.jpeg, "100 minus quality", (25, 50, 75, 90, 95)),
    },
    "audio": {
        "gain": (transforms.gain, "decibels", (3, 6, 12, 18, 24)),
        "noise": (None, "sigma as a share of the range", (0.0005, 0.001, 0.003, 0.01, 0.03)),
        "shift": (transforms.delay, "share of the clip", (0.02, 0.05, 0.1, 0.2, 0.3)),
    },
}
EITHER_WAY = ("rotation", "shift", "brightness", "gain")  # each row gets a random sign


def everyday(subject: Subject, rows: np.ndarray) -> Json:
    network, space = subject.network, subject.network.space
    if space.kind not in CHANGES:
        raise InputError(
            f"Everyday changes are defined for images and audio, and this is {space.kind} data. Use --metric pgd."
        )
    changes, low, span, image = CHANGES[space.kind], float(space.low), float(space.span), space.kind == "image"
    right = {name: np.zeros(len(strengths), int) for name, (_, _, strengths) in changes.items()}
    for piece in track(cut(rows, network, 35), "everyday"):
        x, y = subject.tensors(piece)
        clean = transforms.as_images((x - low) / span, space) if image else x
        streams = [generator_for(subject.seed, row) for row in piece]
        noise = torch.stack([torch.randn(clean.shape[1:], generator=stream) for stream in streams]).to(x.device)
        sign = noise.flatten(1)[:, 0].sign()
        for name, (function, _, strengths) in changes.items():
            for level, strength in enumerate(strengths):
                if function is None:
                    changed = clean + strength * (1 if image else span) * noise
                else:
                    changed = function(clean, strength * (sign if name in EITHER_WAY else sign.abs()))
                changed = low + span * transforms.as_data(changed, space) if image else changed
                scores, label = network.task.scores(network.logits(changed.clamp(low, low + span)), y)
                right[name][level] += int((scores.argmax(1) == label).sum())
    clean_right = int(subject.evaluation.passed[rows].sum())
    return {
        name: {
            "unit": unit,
            "strengths": [0, *strengths],
            "accuracy": [count / len(rows) for count in (clean_right, *right[name])],
            "intervals": [interval(count, len(rows)) for count in (clean_right, *right[name])],
        }
        for name, (_, unit, strengths) in changes.items()
    }
