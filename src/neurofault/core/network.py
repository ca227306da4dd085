"""A model that is ready to run: how it reads its inputs, the back end that runs it, and its task."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from neurofault.base.errors import InputError, brief
from neurofault.core.devices import speed
from neurofault.core.model import Weights
from neurofault.core.reading import Reading
from neurofault.core.space import as_tensor
from neurofault.core.task import Task
from neurofault.neurons.layers import Anatomy

T = TypeVar("T")
WITHOUT_GRADIENTS = (
    "These work without gradients: inspect, check, diagnose, diff, replay, coverage, the generators noise and "
    "deephunter, the spectrum localizers, and the robustness metric everyday. For the rest, give a floating-point "
    "model that torch can differentiate."
)


class Backend(Protocol):
    """A runtime with a model in it. One that cannot change weights has no `parameters`, and one that has no gradients
    returns tensors without them, which `gradient` explains to the user."""

    anatomy: Anatomy
    parameters: dict[str, Tensor]
    trainable: list[str]
    dtype: torch.dtype
    batch_size: int
    users_precision: Callable[[], AbstractContextManager[Any]]  # in which it computes as in the user's own program

    def run(self, x: Tensor, read: Collection[int] = (), **changes: Any) -> tuple[Tensor, Tensor]:
        """For preprocessed inputs: the outputs (rows, width), and the values (rows, neurons) of the layers in `read`.

        `changes` are the gates, weights, leak and observer of `neurons.tap.Tap`.
        """


@dataclass(frozen=True, eq=False, kw_only=True)
class Network(Reading):
    """Maps batches in the data's own layout, scaled to the bounds, to the task's outputs."""

    backend: Backend
    task: Task

    @property
    def anatomy(self) -> Anatomy:
        return self.backend.anatomy

    @property
    def parameters(self) -> Mapping[str, Tensor]:
        return self.backend.parameters

    @property
    def batch_size(self) -> int:
        return self.backend.batch_size

    @property
    def cost(self) -> float:
        """The multiply-adds that take two cores as long as one input takes on this device."""
        return self.anatomy.cost / speed(self.device)

    @property
    def all_layers(self) -> range:
        self.anatomy.require_neurons()
        return range(len(self.anatomy.layers))

    def portable(self) -> Reading:
        """What another process needs. It finds the layers again, since they are tied to this process's tensors."""
        model = replace(self.model, origin=replace(self.model.origin, write=None))
        return Reading(model, self.space, self.preprocess, self.output, self.sample, self.device)

    @cached_property
    def has_gradients(self) -> bool:
        if self.space.kind == "text":  # by the weights and the embeddings, since tokens have none
            return not self.anatomy.quantized
        with torch.enable_grad():
            x = self.decode(self.sample).requires_grad_()
            out = self.run(x)[0]
            with suppress(InputError):
                return bool(gradient(out.sum(), [x]))
        return False

    def require_numbers(self, what: str) -> None:
        """For methods that move freely through the inputs' range."""
        if self.space.kind == "text" or self.space.gaps or self.preprocess.transform:
            data = "text" if self.space.kind == "text" else "a table with a transformer or missing values"
            raise InputError(
                f"{what} needs inputs that are plain numbers, and this is {data}. Use `generate` or `check`."
            )

    def tensor(self, array: np.ndarray) -> Tensor:
        return as_tensor(array, self.device)

    def decode(self, stored: np.ndarray) -> Tensor:
        return self.space.decode(stored, self.device)

    def run(self, x: Tensor, *, read: Collection[int] = (), **changes: Any) -> tuple[Tensor, Tensor]:
        """One pass, as `Backend.run` describes it. A classifier's outputs are logits."""
        raw, values = self.backend.run(self.preprocess(x), read, **changes)
        return self.task.outputs(raw), values

    def logits(self, x: Tensor, weights: Weights | None = None) -> Tensor:
        return self.by_rows(x, lambda rows: self.run(rows, weights=weights)[0])

    def values(self, x: Tensor, layers: Collection[int] | None = None) -> Tensor:
        """(rows, neurons) of the given hidden layers, or of all."""
        read = self.all_layers if layers is None else layers
        return self.by_rows(x, lambda rows: self.run(rows, read=read)[1])

    def by_length(self, x: Tensor) -> Tensor | None:
        """The order in which texts of about one length share a batch, which saves padding. None for other rows."""
        present = self.preprocess.feed.present(x) if self.preprocess.feed and len(x) > self.batch_size else None
        return None if present is None else present.sum(1).argsort(stable=True)

    def by_rows(self, x: Tensor, work: Callable[[Tensor], Tensor]) -> Tensor:
        """`work` on batches of the rows."""
        if (order := self.by_length(x)) is None:
            return torch.cat(self.in_batches(len(x), lambda part: work(x[part])))
        return torch.cat(self.in_batches(len(x), lambda part: work(x[order[part]])))[order.argsort()]

    def embedding(self, x: Tensor) -> Tensor:
        """The last hidden layer's values, or the outputs of a model that has none."""
        return self.values(x, self.all_layers[-1:]) if self.anatomy.layers else self.logits(x)

    def slopes(self, x: Tensor, objective: Callable[[Tensor, slice], Tensor]) -> Tensor:
        """The gradient of an objective by each input. It gets the outputs of a slice of the rows, and that slice."""

        @torch.enable_grad()
        def batch(part: slice) -> Tensor:
            inputs = x[part].requires_grad_()
            return gradient(objective(self.run(inputs)[0], part).sum(), [inputs])[0]

        return torch.cat(self.in_batches(len(x), batch))

    def in_batches(self, rows: int, work: Callable[[slice], T]) -> list[T]:
        """`work` on each batch of the rows. The batch size is halved for good when the device runs out of memory."""
        results, start = [], 0
        while start < rows:
            stop = min(start + self.batch_size, rows)
            try:
                results.append(work(slice(start, stop)))
                start = stop
            except torch.OutOfMemoryError:
                if stop - start == 1:
                    raise InputError(
                        f"One input does not fit in the memory of {self.device}. Use --device cpu."
                    ) from None
                self.backend.batch_size = (stop - start) // 2
        return results


def gradient(total: Tensor, wrt: list[Tensor]) -> list[Tensor]:
    """Zero for a tensor that took no part, and an error if none did."""
    cause = "its forward pass detaches, casts to whole numbers, or runs under no_grad or outside torch"
    found: Sequence[Tensor | None] = ()
    try:
        found = torch.autograd.grad(total, wrt, allow_unused=True) if total.requires_grad else ()
    except RuntimeError as error:
        if not re.search("not implemented|inplace operation", str(error)):
            raise
        cause = f"torch cannot go back through one of its operations ({brief(error)})"
    if all(grad is None for grad in found):
        raise InputError(f"The model gives no gradient: {cause}. {WITHOUT_GRADIENTS}")
    return [torch.zeros_like(tensor) if grad is None else grad for tensor, grad in zip(wrt, found, strict=True)]
