"""One of the two models, as the comparison of layers sees it."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor

from neurofault.backends.pytorch import Torch
from neurofault.backends.trace import Step, Trace
from neurofault.core import Subject

FLOOR = 0.01  # added to probabilities before their logarithm, so that classes far behind do not count


@dataclass(frozen=True, eq=False)
class Version:
    subject: Subject
    name: str
    first: int = 0  # the row that is traced

    @cached_property
    def trace(self) -> Trace:
        network = self.subject.network
        return cast(Torch, network.backend).trace(self.row(self.first), network.model.origin.layer_names)

    @property
    def steps(self) -> list[Step]:
        return self.trace.steps

    @property
    def quantized(self) -> bool:
        return self.trace.walker.rounding >= 2.0**-8 or any(step.grid for step in self.steps)

    def row(self, row: int) -> Tensor:
        return self.subject.network.preprocess(self.subject.tensors(np.array([row]))[0])

    def features(self, prediction: Tensor) -> Tensor:
        """What outputs are compared by, from the prediction of a trace. That has the model's closing softmax."""
        network = self.subject.network
        if not network.task.has_classes:
            return prediction[0]
        if closing := network.anatomy.closing:
            chances = prediction.exp() if closing[-1] in ("log", "log_softmax") else prediction
            chances = torch.cat([1 - chances, chances], 1) if chances.shape[1] == 1 else chances
        else:
            chances = network.task.outputs(prediction).softmax(1)
        return (chances[0].nan_to_num(0) + FLOOR).log()

    def segment(self, end: int | None, matched: set[int]) -> list[int]:
        """The steps since the last matched ones that lead to `end`, and `end` itself. None stands for the output."""
        if end is None:
            return list(range(max(matched, default=0) + 1, len(self.steps)))
        found, open_ = {end}, [end]
        while open_:
            earlier = set(self.steps[open_.pop()].inputs) - matched - found
            found |= earlier
            open_ += earlier
        return sorted(found)

    def weighted(self, segment: list[int]) -> list[int]:
        return [number for number in segment if self.steps[number].weight is not None]

    def layer(self, segment: list[int]) -> str:
        return self.steps[(self.weighted(segment) or segment[-1:])[0]].name if segment else "output"
