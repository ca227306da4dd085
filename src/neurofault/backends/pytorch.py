"""Runs a torch module, with gradients, gates and changed weights."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import fields, replace
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from neurofault.backends.borrowing import SHORTCUTS, borrowed
from neurofault.backends.foreign import Foreign, Layers
from neurofault.backends.state import State
from neurofault.backends.trace import Trace
from neurofault.backends.watching import Watcher
from neurofault.base.errors import InputError, brief
from neurofault.core import (
    Classification,
    Feed,
    MultiLabel,
    Network,
    Reading,
    Regression,
    Task,
    Weights,
    as_tensor,
    devices,
)
from neurofault.core.network import WITHOUT_GRADIENTS
from neurofault.neurons import outputs
from neurofault.neurons.attention import HeadFinder
from neurofault.neurons.layers import Anatomy
from neurofault.neurons.probe import examine
from neurofault.neurons.tap import Tap
from neurofault.neurons.unassigned import unassigned

T = TypeVar("T")


def call(
    module: nn.Module, x: Tensor, feed: Feed | None, channels_last: bool = False, dtype: torch.dtype | None = None
) -> Any:
    """What the module returns. It gets a copy of the inputs, which it may overwrite."""
    if feed:
        return feed(module, x)
    order = torch.channels_last if channels_last else torch.contiguous_format
    return module(x.to(dtype or dtype_of(module), memory_format=order, copy=True))


def dtype_of(module: nn.Module) -> torch.dtype:
    return next((tensor.dtype for tensor in module.parameters() if tensor.is_floating_point()), torch.float32)


class Torch:
    """The back end for a borrowed module. Making it watches a few passes, to find the layers."""

    def __init__(self, reading: Reading, state: State, trainable: list[str], batch_size: int | None) -> None:
        self.module, self.output, self.trainable = reading.model.module, reading.output, trainable
        self.state, self.lone_probability, self.feed = state, False, reading.preprocess.feed
        self.parameters: dict[str, Tensor] = dict(self.module.named_parameters())
        self.dtype, shape = dtype_of(self.module), reading.preprocess.layout.shape
        # Convolutions and pooling are faster with channels last, but a model that calls `.view` on them refuses it.
        self.channels_last = len(shape) == 3 and shape[0] <= 4
        self.kernels = [(t, t.data) for t in self.parameters.values() if t.ndim == 4 and self.channels_last]
        for tensor, data in self.kernels:
            tensor.data = data.to(memory_format=torch.channels_last)
        try:
            self.anatomy, self.example = self._probe(reading)
        except InputError:
            for tensor, data in self.kernels:
                tensor.data = data
            self.channels_last = False
            self.anatomy, self.example = self._probe(reading)
        if (self.example[1] - self.example[2]).abs().max() > 0.02 * self.example.abs().max():
            raise InputError(
                "The model gives different answers to one input, even in eval mode. Turn its randomness off: "
                "F.dropout needs training=self.training."
            )
        if reading.model.tolerance is not None:  # a closing sigmoid is then part of the answer
            self.anatomy = replace(self.anatomy, squashes=frozenset(), closing=())
        elif self._gives_a_probability(reading):
            self.anatomy, self.lone_probability = replace(self.anatomy, closing=("sigmoid",)), True
        if any(layer.kind == "dense" and layer.read_axes.features != 1 for layer in self.anatomy.layers) or self.feed:
            with HeadFinder(self.anatomy) as finder:
                x = reading.preprocess(reading.space.decode(reading.sample[:1], reading.device))
                Torch.run(self, x, observe=finder.observe)
            self.anatomy = replace(self.anatomy, attention=tuple(finder.heads.values()))
        self.batch_size = batch_size or devices.batch_size(self.anatomy, reading.device)
        self.users_precision: Callable[[], AbstractContextManager[Any]] = nullcontext

    def _probe(self, reading: Reading) -> tuple[Anatomy, Tensor]:
        """The anatomy, and the module's outputs for a batch of the form (a, b, b)."""
        space, names = reading.space, reading.model.origin.layer_names
        x = space.decode(reading.sample, reading.device)
        low, span = as_tensor(space.low, x.device), as_tensor(space.span, x.device)
        noise, plain = space.noise(x), not (self.feed or reading.preprocess.transform)
        noise = (
            noise if reading.preprocess.transform is None else noise.where(~as_tensor(space.frozen, x.device), x[-1])
        )

        def forward(batch: Tensor) -> Tensor:
            return self._raw(reading.preprocess(batch))

        def look(pairs: list[tuple[Tensor, Tensor]]) -> tuple[Anatomy, Tensor]:
            anatomy, out = examine(forward, pairs, self.parameters, names, lambda: self.state.undo(learn=True))
            return replace(anatomy, unassigned=unassigned(self.module, anatomy)), out

        pairs = [(noise[0], x[0])]
        anatomy, out = look(pairs)
        if plain and anatomy.cost < 1e9 and any(name in self.parameters for name in anatomy.unassigned):
            # Weights that took no part may lie on a branch that other inputs take.
            pairs += [(x[0], x[-1]), (noise[0], noise[-1])]
            pairs += [(end.lerp(noise[0], 0.1), end.expand_as(x[0])) for end in (low, low + span)]
            anatomy = look(pairs)[0]
        return anatomy, out

    def _gives_a_probability(self, reading: Reading) -> bool:
        """Whether a lone output comes from a sigmoid that is spelled out, scripted or averaged.

        It then stays between 0 and 1 even for inputs far outside the bounds, where a logit or a tanh would not.
        """
        anatomy, out = self.anatomy, self.example
        if out.shape[1] > 1 or anatomy.squashes or anatomy.linear_output or anatomy.stray_axis == "one unit":
            return False
        if self.feed:  # which takes no noise
            return False
        x = reading.preprocess(reading.space.decode(reading.sample, reading.device))
        noise = torch.randn(2 if anatomy.cost > 1e9 else 16, *x.shape[1:], generator=torch.Generator().manual_seed(0))
        far = noise.to(x.device) * 10 * (x.abs().max() + 1e-3)
        with suppress(InputError, torch.OutOfMemoryError):  # a model may refuse such inputs
            out = torch.cat([out, self.run(torch.cat([x, far, -far]))[0]])
        return not ((out < 0) | (out > 1)).any()

    def _raw(self, x: Tensor) -> Tensor:
        try:
            result = call(self.module, x, self.feed, self.channels_last, self.dtype)
        except (InputError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # the user's own code, which can raise anything
            raise InputError(
                f"The model failed on a batch of shape {tuple(x.shape)}: {brief(error)}. "
                "It must take batches of any size."
            ) from error
        return self.prediction(result, len(x))

    def trace(self, x: Tensor, names: Mapping[str, str]) -> Trace:
        """`x` is one preprocessed row."""

        def forward(row: Tensor) -> Tensor:
            self.state.rewind()
            return self._raw(row)

        return Trace(Watcher(self.module, forward, names), x)

    def prediction(self, result: Any, rows: int) -> Tensor:
        """(rows, width), from what the module returns."""
        return (result if self.output is None else outputs.parts(result)[self.output]).reshape(rows, -1).float()

    def unwatched(self, work: Callable[[], T]) -> T:
        """`work`, with the module as the user runs it: after its own `eval()`, with its own kernels and attention."""
        ours = [(tensor, tensor.data) for tensor, _ in self.kernels]
        try:
            for tensor, data in self.kernels:
                tensor.data = data
            self.state.rewind()
            with suppress(NotImplementedError):  # an exported graph has no modes
                self.module.eval()
            with SHORTCUTS.users_attention():
                return work()
        finally:
            self.state.undo()
            for tensor, data in ours:
                tensor.data = data

    def run(
        self, x: Tensor, read: Collection[int] = (), *, weights: Weights | None = None, **changes: Any
    ) -> tuple[Tensor, Tensor]:
        own = self.parameters
        swaps = {id(own[name]): tensor.to(own[name].dtype) for name, tensor in (weights or {}).items()}
        present = self.feed.present(x) if self.feed and len(read) else None
        tap = Tap(self.anatomy, len(x), read=read, weights=swaps, present=present, **changes)
        self.state.rewind()
        with tap if tap.needed else nullcontext():
            out = self._raw(x)
        if self.state.drifting and not out.requires_grad:  # a backward pass still needs what this one left
            self.state.rewind()
        if self.lone_probability and not self.anatomy.squashes:
            out = out.logit(1e-7)
        return out, tap.values(out) if len(read) else out[:, :0]


class Outside(Torch):
    """The back end for a module that only calls another runtime. Its layers are read through a trace."""

    def __init__(self, reading: Reading, state: State, trainable: list[str], batch_size: int | None) -> None:
        super().__init__(reading, state, trainable, batch_size)
        module, self.layers = cast(Foreign, self.module), None
        self.walker = module.walker(lambda outputs: self.prediction(module.packed(outputs), 1))
        x = reading.preprocess(reading.space.decode(reading.sample[:1], reading.device))
        with suppress(InputError):  # the model still runs, but as one without layers
            self.layers = Layers(self.trace(x, {}), x, module.channels)
            self.anatomy = self.layers.anatomy(self.anatomy)
        self.batch_size = batch_size or int(np.clip(devices.CACHED // self.anatomy.widest, 4, 256))

    def trace(self, x: Tensor, names: Mapping[str, str]) -> Trace:
        return Trace(self.walker, x)

    def run(
        self, x: Tensor, read: Collection[int] = (), *, weights: Weights | None = None, **changes: Any
    ) -> tuple[Tensor, Tensor]:
        if weights or changes.get("gates") is not None:
            raise InputError(f"The model {self.module.why}. {WITHOUT_GRADIENTS}")
        out = super().run(x)[0]
        return out, self.layers.values(x, read) if self.layers and len(read) else out[:, :0]


def _scale(out: Tensor, closing: Collection[str], sums_to_one: bool) -> float:
    """The size of the logits behind some outputs, up to 1. Probabilities cannot show the lead of very small ones."""
    if not (closing or sums_to_one):
        return float(out.nan_to_num(1).abs().max().clamp(1e-30, 1))
    logits = out if (out < 0).any() else out.log() if sums_to_one else out.logit()
    logits = logits - logits.amax(1, keepdim=True) if out.shape[1] > 1 else logits
    return float(logits.nan_to_num(1).abs().max().clamp(0.01, 1))


@contextmanager
def running(reading: Reading, batch_size: int | None = None) -> Iterator[Network]:
    """The network, for as long as the module is borrowed."""
    model = reading.model
    trainable = [name for name, tensor in model.module.named_parameters() if tensor.requires_grad]
    with ExitStack() as stack:
        state = stack.enter_context(borrowed(model.module, reading.device))
        backend = (Outside if isinstance(model.module, Foreign) else Torch)(reading, state, trainable, batch_size)
        anatomy, out = backend.anatomy, backend.example
        if reading.device.type == "cuda":
            # cuDNN has no backward pass for recurrent layers in eval mode.
            usable = all(layer.kind != "recurrent" for layer in anatomy.layers + anatomy.heads)
            backend.users_precision = stack.enter_context(devices.exact_cudnn(usable))
        sums_to_one = bool(out.shape[1] > 1 and (out >= 0).all() and (out.sum(1) - 1).abs().max() < 1e-4)
        probabilities = sums_to_one and not (anatomy.squashes or anatomy.stray_softmax)
        task: Task = Classification(out.shape[1], probabilities, _scale(out, anatomy.closing, sums_to_one))
        if model.tolerance is not None:
            task = Regression(out.shape[1], model.tolerance)
        elif model.multi_label:
            shares = bool(((out >= 0) & (out <= 1)).all()) and (
                isinstance(backend, Outside) or not anatomy.linear_output
            )
            task = MultiLabel(out.shape[1], shares and not (anatomy.squashes or backend.lone_probability))
        yield Network(*(getattr(reading, item.name) for item in fields(Reading)), backend=backend, task=task)
