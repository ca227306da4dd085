"""A model that is ready to run: how it reads its inputs, the back end that runs it, and its task."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from neurofault.core.anatomy import Anatomy
from neurofault.core.devices import speed
from neurofault.core.errors import InputError, brief
from neurofault.core.model import Weights
from neurofault.core.needs import OF_TASKS, Need
from neurofault.core.reading import Reading
from neurofault.core.space import as_tensor
from neurofault.core.task import Task

T = TypeVar("T")
WITHOUT_GRADIENTS = (
    "These work without gradients: inspect, check, diagnose, diff, replay, coverage, the generators noise and "
    "deephunter, the spectrum localizers, and the robustness metric everyday. For the rest, give a floating-point "
    "model that torch can differentiate."
)


class Backend(Protocol):
    """A runtime with a model in it.

    One that cannot change weights has no `parameters`. One that has no gradients returns tensors without them, which
    `gradient` explains to the user.
    """

    anatomy: Anatomy
    parameters: dict[str, Tensor]
    buffers: dict[str, Tensor]
    trainable: list[str]
    dtype: torch.dtype
    batch_size: int
    has_run_out: bool  # of memory, so that no pass may take more rows than `batch_size`
    users_precision: Callable[[], AbstractContextManager[Any]]  # in which it computes as in the user's own program

    def run(self, x: Tensor, read: Collection[int] = (), **changes: Any) -> tuple[Tensor, Tensor]:
        """For preprocessed inputs: the outputs (rows, width), and the values (rows, neurons) of the layers in `read`.

        `changes` are the gates, weights, leak and observer of `runtime.neurons.tap.Tap`.
        """

    def with_reading(self, reading: Reading) -> "Backend":
        """The same model, called in another way, or with its prediction taken or pooled in another way."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Network(Reading):
    """Maps batches in the data's own layout, scaled to the bounds, to the task's outputs."""

    backend: Backend
    task: Task
    weights: Weights = field(default_factory=dict)  # that take the place of the model's own in every pass
    offsets: Tensor | None = None  # added to the outputs, where the output layer has no bias that could be changed
    broken_layers: tuple[str, ...] = ()  # their weights make outputs that are no numbers, which then count as mistakes

    def with_weights(self, weights: Weights) -> "Network":
        """The network with some parameters or buffers changed. This is the one way to try other weights.

        The user's tensors are never written to, and gradients reach the given ones.
        """
        originals = {**self.backend.parameters, **self.backend.buffers}
        changed = {name: _like(originals[name], tensor) for name, tensor in weights.items() if name in originals}
        # A model of another runtime has no weights here, and its back end says so to the user.
        unknown = {name: tensor for name, tensor in weights.items() if name not in originals}
        return replace(self, weights={**self.weights, **changed, **unknown})

    @property
    def anatomy(self) -> Anatomy:
        return self.backend.anatomy

    @property
    def parameters(self) -> Mapping[str, Tensor]:
        return self._changed(self.backend.parameters)

    @property
    def buffers(self) -> Mapping[str, Tensor]:
        return self._changed(self.backend.buffers)

    def _changed(self, originals: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        if not self.weights:
            return originals
        return {name: self.weights.get(name, tensor) for name, tensor in originals.items()}

    def layer_of(self, name: str) -> str:
        """The name by which the user knows the layer of a parameter or a buffer."""
        return self.model.source.layer_names.get(name) or name.rpartition(".")[0] or name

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
        model = replace(self.model, source=replace(self.model.source, write=None))
        reading = Reading(*(getattr(self, item.name) for item in fields(Reading)))
        return replace(reading, model=model)

    @cached_property
    def has_gradients(self) -> bool:
        if not self.offers(Need.NUMBERS):  # then the weights can have gradients, though the inputs have none
            return not self.anatomy.quantized
        with torch.enable_grad():
            x = self.decode(self.sample).requires_grad_()
            out = self.run(x)[0]
            with suppress(InputError):
                return bool(gradient(out.sum(), [x]))
        return False

    def offers(self, need: Need) -> bool:
        return need in self.task.offers or need in self.space.modality.offers

    def require(self, need: Need, what: str, advice: str = "Choose another method.") -> None:
        """Refuses a method that needs what the task or the modality does not offer."""
        if need in OF_TASKS:
            self.task.require(need, what, advice)
        else:
            self.space.modality.require(need, self.space, what, advice)

    def require_numbers(self, what: str) -> None:
        """Refuses a method that moves freely through the inputs' range, unless the inputs are plain numbers."""
        advice = "Use `generate` or `check`."
        self.require(Need.NUMBERS, what, advice)
        if self.space.gaps or self.preprocess.transform:
            raise InputError(
                f"{what} needs {Need.NUMBERS.value}, and this is a table with a transformer or missing values. {advice}"
            )

    def tensor(self, array: np.ndarray) -> Tensor:
        return as_tensor(array, self.device)

    def decode(self, stored: np.ndarray) -> Tensor:
        return self.space.decode(stored, self.device)

    def run(self, x: Tensor, *, read: Collection[int] = (), **changes: Any) -> tuple[Tensor, Tensor]:
        """One pass, as `Backend.run` describes it. A classifier's outputs are logits."""
        raw, values = self.backend.run(self.preprocess(x), read, weights=self.weights, **changes)
        out = self.task.outputs(raw)
        if self.offsets is not None:
            out = out + self.offsets.to(out)
        return out, values

    def logits(self, x: Tensor) -> Tensor:
        return self.by_rows(x, lambda rows: self.run(rows)[0])

    def values(self, x: Tensor, layers: Collection[int] | None = None) -> Tensor:
        """(rows, neurons) of the given hidden layers, or of all."""
        read = self.all_layers if layers is None else layers
        return self.by_rows(x, lambda rows: self.run(rows, read=read)[1])

    def by_length(self, x: Tensor) -> Tensor | None:
        """The order in which texts of about one length share a batch, which saves padding. None for other rows."""
        feed = self.preprocess.feed
        if not feed or len(x) <= self.batch_size:
            return None
        present = feed.present(x)
        if present is None:
            return None
        return present.sum(1).argsort(stable=True)

    def by_rows(self, x: Tensor, work: Callable[[Tensor], Tensor]) -> Tensor:
        """Does `work` on batches of the rows, and joins the results in the order of the rows."""
        order = self.by_length(x)
        if order is None:
            return torch.cat(self.in_batches(len(x), lambda part: work(x[part])))
        results = self.in_batches(len(x), lambda part: work(x[order[part]]))
        return torch.cat(results)[order.argsort()]

    def embedding(self, x: Tensor) -> Tensor:
        """The last hidden layer's values, or the outputs of a model that has none."""
        return self.values(x, self.all_layers[-1:]) if self.anatomy.layers else self.logits(x)

    def slopes(self, x: Tensor, objective: Callable[[Tensor, slice], Tensor]) -> Tensor:
        """The gradient of an objective by each input. It gets the outputs of a slice of the rows, and that slice."""

        @torch.enable_grad()
        def batch(part: slice) -> Tensor:
            inputs = x[part].requires_grad_()
            outputs, _ = self.run(inputs)
            total = objective(outputs, part).sum()
            return gradient(total, [inputs])[0]

        return torch.cat(self.in_batches(len(x), batch))

    def in_batches(self, rows: int, work: Callable[[slice], T]) -> list[T]:
        """Does `work` on each batch of rows. The batch size is halved for good when the device runs out of memory."""
        results = []
        start = 0
        while start < rows:
            stop = min(start + self.batch_size, rows)
            try:
                results.append(work(slice(start, stop)))
                start = stop
            except torch.OutOfMemoryError:
                self._back_off(stop - start)
        return results

    def retrying(self, work: Callable[[], T]) -> T:
        """For work that forms its own batches. It starts again with smaller ones if the device runs out of memory."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError:
                self._back_off(self.batch_size)

    def fitting(self, rows: int) -> int:
        """So many rows for one pass, or fewer if the device has run out of memory."""
        return min(rows, self.batch_size) if self.backend.has_run_out else rows

    def _back_off(self, refused: int) -> None:
        if refused == 1:
            raise InputError(f"One input does not fit in the memory of {self.device}. Use --device cpu.") from None
        self.backend.batch_size = refused // 2
        self.backend.has_run_out = True


def _like(original: Tensor, tensor: Tensor) -> Tensor:
    """The tensor with the device, dtype and memory layout of the one that it replaces."""
    channels_last = tensor.ndim == 4 and not original.is_contiguous()
    layout = torch.channels_last if channels_last else torch.preserve_format
    return tensor.to(original.device, original.dtype, memory_format=layout)


def gradient(total: Tensor, wrt: list[Tensor]) -> list[Tensor]:
    """The gradient of `total` by each tensor. It is zero for a tensor that took no part, and an error if none did."""
    cause = "its forward pass detaches, casts to whole numbers, or runs under no_grad or outside torch"
    grads: Sequence[Tensor | None] = ()
    try:
        if total.requires_grad:
            grads = torch.autograd.grad(total, wrt, allow_unused=True)
    except RuntimeError as error:
        if not re.search("not implemented|inplace operation", str(error)):
            raise
        cause = f"torch cannot go back through one of its operations ({brief(error)})"
    if all(grad is None for grad in grads):
        raise InputError(f"The model gives no gradient: {cause}. {WITHOUT_GRADIENTS}")
    return [torch.zeros_like(tensor) if grad is None else grad for tensor, grad in zip(wrt, grads, strict=True)]
