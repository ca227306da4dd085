"""Runs a torch module, with gradients, gates and changed weights."""

import itertools
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neurofault.base.errors import InputError, brief
from neurofault.core import Classification, Network, Reading, Regression, Task, Weights, as_tensor
from neurofault.neurons import outputs
from neurofault.neurons.layers import Anatomy
from neurofault.neurons.probe import examine
from neurofault.neurons.tap import Tap

BATCH_ELEMENTS = {"cpu": 2**20, "cuda": 2**26}  # in a batch's largest tensor; on a CPU, about what the cache holds


@contextmanager
def borrowed(module: nn.Module, device: torch.device) -> Iterator[None]:
    """The module in eval mode on `device`, with no weight gradients. It is given back exactly as it came."""
    modes = [(part, part.training) for part in module.modules()]
    held = [(t, t.data, t.requires_grad) for t in itertools.chain(module.parameters(), module.buffers())]
    try:
        with torch.inference_mode(False), torch.no_grad():
            for part, _ in modes:
                part.training = False
            for tensor, data, _ in held:
                tensor.requires_grad_(False)
                if data.device != device:
                    tensor.data = data.to(device)
            yield
    finally:
        for part, training in modes:
            part.training = training
        for tensor, data, requires_grad in held:
            tensor.data = data
            tensor.requires_grad_(requires_grad)


def call(module: nn.Module, x: Tensor, channels_last: bool = False, dtype: torch.dtype | None = None) -> Any:
    """What the module returns. It gets a copy of the inputs, which it may overwrite."""
    order = torch.channels_last if channels_last else torch.contiguous_format
    return module(x.to(dtype or _dtype(module), memory_format=order, copy=True))


def _dtype(module: nn.Module) -> torch.dtype:
    return next((tensor.dtype for tensor in module.parameters() if tensor.is_floating_point()), torch.float32)


class Torch:
    """The back end for a borrowed module. Making it watches a few passes, to find the layers."""

    def __init__(self, reading: Reading, trainable: list[str], batch_size: int | None) -> None:
        self.module, self.output, self.trainable = reading.model.module, reading.output, trainable
        self.parameters: dict[str, Tensor] = dict(self.module.named_parameters())
        self.dtype, shape = _dtype(self.module), reading.preprocess.layout.shape
        # Convolutions and pooling are faster with channels last, but a model that calls `.view` on them refuses it.
        self.channels_last = len(shape) == 3 and shape[0] <= 4
        kernels = [(t, t.data) for t in self.parameters.values() if t.ndim == 4 and self.channels_last]
        for tensor, data in kernels:
            tensor.data = data.to(memory_format=torch.channels_last)
        try:
            self.anatomy, self.example = self._probe(reading)
        except InputError:
            for tensor, data in kernels:
                tensor.data = data
            self.channels_last = False
            self.anatomy, self.example = self._probe(reading)
        if (self.example[1] - self.example[2]).abs().max() > 0.02 * self.example.abs().max():
            raise InputError(
                "The model gives different answers to one input, even in eval mode. Turn its randomness off: "
                "F.dropout needs training=self.training."
            )
        fitting = BATCH_ELEMENTS.get(reading.device.type, BATCH_ELEMENTS["cuda"]) // self.anatomy.widest
        self.batch_size = batch_size or int(np.clip(2 ** round(np.log2(max(fitting, 1))), 4, 2048))

    def _probe(self, reading: Reading) -> tuple[Anatomy, Tensor]:
        """The anatomy, and the module's outputs for a batch of the form (a, b, b)."""
        space, names = reading.space, reading.model.origin.layer_names
        x = space.decode(reading.sample, reading.device)
        low, span = as_tensor(space.low, x.device), as_tensor(space.span, x.device)
        noise = low + span * torch.rand(x.shape, generator=torch.Generator().manual_seed(0)).to(x.device)

        def forward(batch: Tensor) -> Tensor:
            return self._raw(reading.preprocess(batch))

        pairs = [(noise[0], x[0])]
        anatomy, out = examine(forward, pairs, self.parameters, names)
        used = {slot.parameter for layer in anatomy.layers + anatomy.heads for slot in layer.slots}
        if anatomy.cost < 1e9 and any(t.ndim > 1 and name not in used for name, t in self.parameters.items()):
            # Weights that took no part may lie on a branch that other inputs take.
            pairs += [(x[0], x[-1]), (noise[0], noise[-1])]
            pairs += [(end.lerp(noise[0], 0.1), end.expand_as(x[0])) for end in (low, low + span)]
            anatomy = examine(forward, pairs, self.parameters, names)[0]
        return anatomy, out

    def _raw(self, x: Tensor) -> Tensor:
        try:
            result = call(self.module, x, self.channels_last, self.dtype)
        except (InputError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # the user's own code, which can raise anything
            raise InputError(
                f"The model failed on a batch of shape {tuple(x.shape)}: {brief(error)}. "
                "It must take batches of any size."
            ) from error
        return (result if self.output is None else outputs.parts(result)[self.output]).reshape(len(x), -1).float()

    def run(
        self, x: Tensor, read: Collection[int] = (), *, weights: Weights | None = None, **changes: Any
    ) -> tuple[Tensor, Tensor]:
        own = self.parameters
        swaps = {id(own[name]): tensor.to(own[name].dtype) for name, tensor in (weights or {}).items()}
        tap = Tap(self.anatomy, len(x), read=read, weights=swaps, **changes)
        with tap if tap.needed else nullcontext():
            out = self._raw(x)
        return out, tap.values(out) if len(read) else out[:, :0]


@contextmanager
def running(reading: Reading, batch_size: int | None = None) -> Iterator[Network]:
    """The network, for as long as the module is borrowed."""
    model = reading.model
    trainable = [name for name, tensor in model.module.named_parameters() if tensor.requires_grad]
    with ExitStack() as stack:
        stack.enter_context(borrowed(model.module, reading.device))
        backend = Torch(reading, trainable, batch_size)
        anatomy, out = backend.anatomy, backend.example
        if reading.device.type == "cuda":
            # cuDNN has no backward pass for recurrent layers in eval mode, and TF32 would blur the judge's margin.
            usable = all(layer.kind != "recurrent" for layer in anatomy.layers + anatomy.heads)
            stack.enter_context(torch.backends.cudnn.flags(enabled=usable, deterministic=True, allow_tf32=False))
        sums_to_one = bool(out.shape[1] > 1 and (out >= 0).all() and (out.sum(1) - 1).abs().max() < 1e-4)
        task: Task = Classification(out.shape[1], sums_to_one and not anatomy.squashes)
        if model.tolerance is not None:  # a closing sigmoid is then part of the answer
            task, backend.anatomy = Regression(out.shape[1], model.tolerance), replace(anatomy, squashes=frozenset())
        yield Network(*(getattr(reading, item.name) for item in fields(Reading)), backend=backend, task=task)
