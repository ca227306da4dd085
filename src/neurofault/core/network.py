"""A model, fitted to a kind of input and ready to run."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from neurofault.base.errors import InputError, brief
from neurofault.core import outputs
from neurofault.core.layout import Layout
from neurofault.core.model import Model, Weights
from neurofault.core.space import Space
from neurofault.neurons import ops
from neurofault.neurons.layers import Anatomy
from neurofault.neurons.probe import examine
from neurofault.neurons.tap import Tap

T = TypeVar("T")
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


class Network:
    """Maps batches in the data's own layout, scaled to the bounds, to logits. Use it inside `running()`."""

    anatomy: Anatomy
    width: int  # of the module's output

    def __init__(
        self, model: Model, space: Space, layout: Layout, sample: np.ndarray, device: torch.device, output: str | None
    ) -> None:
        self.model, self.space, self.layout, self.sample = model, space, layout, sample
        self.device, self.output = device, output
        self.batch_size = 0
        self.channels_last = False
        self.parameters: dict[str, Tensor] = dict(model.module.named_parameters())
        self.trainable = [name for name, tensor in self.parameters.items() if tensor.requires_grad]
        self.dtype = next((t.dtype for t in self.parameters.values() if t.is_floating_point()), torch.float32)
        self.mean, self.std = self._per_channel("mean", model.mean), self._per_channel("std", model.std)
        self.probabilities = False  # that come from no softmax or sigmoid that we can see and skip

    def __reduce__(self) -> tuple[Any, ...]:
        """What the probe found is tied to this process, and is found again by `running()`."""
        model = replace(self.model, origin=replace(self.model.origin, write=None))
        return (
            Network,
            (model, self.space, self.layout, self.sample, self.device, self.output),
            {"batch_size": self.batch_size, "trainable": self.trainable},
        )

    def _per_channel(self, name: str, values: Any) -> Tensor | None:
        if values is None:
            return None
        tensor, shape = torch.tensor(np.ravel(values), dtype=torch.float32, device=self.device), self.layout.shape
        if len(tensor) in (1, shape[-1]) and len(tensor) != shape[0]:
            return tensor
        if len(tensor) == shape[0]:
            return tensor.reshape(-1, *[1] * (len(shape) - 1))
        raise InputError(
            f"--{name} has {len(tensor)} values for inputs of shape {shape}. Give one, or one per channel."
        )

    @contextmanager
    def running(self) -> Iterator[Network]:
        with ExitStack() as stack:
            stack.enter_context(borrowed(self.model.module, self.device))
            self._examine()
            if self.device.type == "cuda":
                # cuDNN has no backward pass for recurrent layers in eval mode, and TF32 would blur the judge's margin.
                usable = all(layer.kind != "recurrent" for layer in self.anatomy.layers + self.anatomy.heads)
                stack.enter_context(torch.backends.cudnn.flags(enabled=usable, deterministic=True, allow_tf32=False))
            yield self

    def _examine(self) -> None:
        # Convolutions and pooling are faster with channels last, but a model that calls `.view` on them refuses it.
        self.channels_last = len(self.layout.shape) == 3 and self.layout.shape[0] <= 4
        kernels = [(t, t.data) for t in self.parameters.values() if t.ndim == 4 and self.channels_last]
        for tensor, data in kernels:
            tensor.data = data.to(memory_format=torch.channels_last)
        try:
            out = self._probe()
        except InputError:
            for tensor, data in kernels:
                tensor.data = data
            self.channels_last = False
            out = self._probe()
        if (out[1] - out[2]).abs().max() > 0.02 * out.abs().max():
            raise InputError(
                "The model gives different answers to one input, even in eval mode. Turn its randomness off: "
                "F.dropout needs training=self.training."
            )
        self.width = out.shape[1]
        if self.regression:
            self.anatomy = replace(self.anatomy, squashes=frozenset())
        elif not self.anatomy.squashes and self.width > 1:
            self.probabilities = bool((out >= 0).all() and (out.sum(1) - 1).abs().max() < 1e-4)
        fitting = BATCH_ELEMENTS.get(self.device.type, BATCH_ELEMENTS["cuda"]) // self.anatomy.widest
        self.batch_size = self.batch_size or int(np.clip(2 ** round(np.log2(max(fitting, 1))), 4, 2048))

    def _probe(self) -> Tensor:
        """Sets the anatomy, and returns the module's outputs for a batch (a, b, b)."""
        x, names = self.decode(self.sample), self.model.origin.layer_names
        low, span = self.tensor(self.space.low), self.tensor(self.space.span)
        noise = low + span * torch.rand(x.shape, generator=torch.Generator().manual_seed(0)).to(x.device)
        pairs = [(noise[0], x[0])]
        self.anatomy, out = examine(self.raw, pairs, self.parameters, names)
        used = {slot.parameter for layer in self.anatomy.layers + self.anatomy.heads for slot in layer.slots}
        if self.anatomy.cost < 1e9 and any(t.ndim > 1 and name not in used for name, t in self.parameters.items()):
            # Weights that took no part may lie on a branch that other inputs take.
            pairs += [(x[0], x[-1]), (noise[0], noise[-1])]
            pairs += [(end.lerp(noise[0], 0.1), end.expand_as(x[0])) for end in (low, low + span)]
            self.anatomy = examine(self.raw, pairs, self.parameters, names)[0]
        return out

    @property
    def regression(self) -> bool:
        return self.model.tolerance is not None

    @property
    def classes(self) -> int:
        return 3 if self.regression else max(self.width, 2)

    def require_classes(self, what: str) -> None:
        if self.regression:
            raise InputError(f"{what} needs classes, and --tolerance makes this a regression. Choose another method.")

    def tensor(self, array: np.ndarray) -> Tensor:
        dtype = torch.float32 if array.dtype.kind == "f" else None
        return torch.tensor(array, dtype=dtype, device=self.device)

    def decode(self, stored: np.ndarray) -> Tensor:
        return self.space.decode(stored, self.device)

    def call(self, x: Tensor) -> Any:
        """What the module returns. It gets a copy, which it may overwrite."""
        x = self.layout.apply(x)
        size = self.model.origin.image_size
        if size is not None and x.ndim == 4 and self.model.input_shape == (3, None, None) and x.shape[2:] != size:
            x = nn.functional.interpolate(x, size, mode="bilinear", antialias=True)
        x = x if self.mean is None else x - self.mean
        x = x if self.std is None else x / self.std
        x = x.flip(1) if self.model.origin.blue_first else x
        order = torch.channels_last if self.channels_last else torch.contiguous_format
        return self.model.module(x.to(self.dtype, memory_format=order, copy=True))

    def raw(self, x: Tensor) -> Tensor:
        """(rows, width), as the module gives it."""
        try:
            result = self.call(x)
        except (InputError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # the user's own code, which can raise anything
            raise InputError(
                f"The model failed on a batch of shape {(len(x), *self.layout.shape)}: {brief(error)}. "
                "It must take batches of any size."
            ) from error
        return (result if self.output is None else outputs.parts(result)[self.output]).reshape(len(x), -1).float()

    def run(
        self,
        x: Tensor,
        *,
        read: Collection[int] = (),
        gates: Tensor | None = None,
        weights: Weights | None = None,
        leak: float = 0.0,
        observe: Callable[[int, ops.Operands], None] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Logits (rows, classes) or regression outputs, and the values (rows, neurons) of the layers in `read`."""
        own = self.parameters
        swaps = {id(own[name]): tensor.to(own[name].dtype) for name, tensor in (weights or {}).items()}
        tap = Tap(self.anatomy, len(x), read=read, gates=gates, weights=swaps, leak=leak, observe=observe)
        with ExitStack() as stack:
            if tap.needed:
                stack.enter_context(tap)
            out = self.raw(x)
        if self.probabilities:
            out = out.clamp_min(1e-37).log()
        elif self.width == 1 and not self.regression:
            out = nn.functional.pad(out, (1, 0))
        return out, tap.values(out) if len(read) else out[:, :0]

    def logits(self, x: Tensor, weights: Weights | None = None) -> Tensor:
        return torch.cat(self.in_batches(len(x), lambda part: self.run(x[part], weights=weights)[0]))

    @property
    def all_layers(self) -> range:
        self.anatomy.require_neurons()
        return range(len(self.anatomy.layers))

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
                self.batch_size = (stop - start) // 2
        return results

    def scores(self, out: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """One score per class, and the right class. A regression has three: within tolerance, too high, too low."""
        if self.model.tolerance is None:
            return out, y
        error = out - y
        excess = torch.stack([error.amax(1), -error.amin(1)], 1) - self.model.tolerance
        return nn.functional.pad(excess, (1, 0)), torch.zeros_like(y[:, 0], dtype=torch.long)

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        """Per input: cross-entropy, or the mean squared error of a regression."""
        return (out - y).square().mean(1) if self.regression else nn.functional.cross_entropy(out, y, reduction="none")


def gradient(total: Tensor, wrt: list[Tensor]) -> list[Tensor]:
    """Zero for a tensor that took no part, and an error if none did."""
    found = torch.autograd.grad(total, wrt, allow_unused=True) if total.requires_grad else [None] * len(wrt)
    if all(grad is None for grad in found):
        raise InputError(
            "The model gives no gradient: its forward pass detaches, or runs under no_grad or outside torch. "
            "Remove that, or use methods that need none: the generators noise and deephunter, and the spectrum "
            "localizers."
        )
    return [torch.zeros_like(tensor) if grad is None else grad for tensor, grad in zip(wrt, found, strict=True)]


def margin(scores: Tensor, label: Tensor) -> Tensor:
    """How far the best wrong class lies above the right one."""
    right = scores.gather(1, label[:, None])[:, 0]
    return scores.scatter(1, label[:, None], -torch.inf).amax(1) - right


def log_odds(scores: Tensor, label: Tensor) -> Tensor:
    """Of the class `label` against all others. Unlike its probability, this never saturates."""
    return scores.gather(1, label[:, None])[:, 0] - scores.scatter(1, label[:, None], -torch.inf).logsumexp(1)
