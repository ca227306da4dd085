"""Runs a torch module, with gradients, gates and changed weights."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import fields, replace
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from neurofault.core import Feed, Network, Reading, Weights, devices, own_imports
from neurofault.core.anatomy import Anatomy
from neurofault.core.errors import InputError, brief
from neurofault.core.network import WITHOUT_GRADIENTS
from neurofault.core.task import Head
from neurofault.runtime.borrowing import SHORTCUTS, borrowed
from neurofault.runtime.foreign import Foreign, Layers
from neurofault.runtime.neurons import outputs
from neurofault.runtime.neurons.attention import HeadFinder
from neurofault.runtime.neurons.discovery import COSTLY, discover
from neurofault.runtime.neurons.tap import Tap
from neurofault.runtime.state import State
from neurofault.runtime.trace import Trace
from neurofault.runtime.watching import Watcher

T = TypeVar("T")
MOST_CHANNELS = 4  # an input of three axes is taken for an image if its first axis is no longer than this
MOST_RANDOMNESS = 0.02  # two answers to one input may differ by this share of the largest output


def call(
    module: nn.Module, x: Tensor, feed: Feed | None, channels_last: bool = False, dtype: torch.dtype | None = None
) -> Any:
    """What the module returns. It gets a copy of the inputs, which it may overwrite."""
    if feed:
        return feed(module, x)
    order = torch.channels_last if channels_last else torch.contiguous_format
    return module(x.to(dtype or input_dtype_of(module), memory_format=order, copy=True))


def dtype_of(module: nn.Module) -> torch.dtype:
    """The dtype of the first floating-point parameter, or float32 if there is none."""
    for tensor in module.parameters():
        if tensor.is_floating_point():
            return tensor.dtype
    return torch.float32


def input_dtype_of(module: nn.Module) -> torch.dtype:
    """The dtype of the weights, unless the file declares another. A model in 16 bits may take inputs in 32."""
    return getattr(module, "declared_input_dtype", None) or dtype_of(module)


class Torch:
    """The back end for a borrowed module. Making it watches a few passes, to find the layers."""

    def __init__(self, reading: Reading, state: State, trainable: list[str], batch_size: int | None) -> None:
        self.in_training: list[nn.Module] = []  # the parts that came in training mode
        self.model = reading.model
        self.module = reading.model.module
        self.output = reading.output
        self.pooling = reading.model.pooling
        self.feed = reading.preprocess.feed
        self.decoder = reading.decoder
        self.state = state
        self.trainable = trainable
        self.parameters: dict[str, Tensor] = dict(self.module.named_parameters())
        self.buffers: dict[str, Tensor] = dict(self.module.named_buffers())
        self.dtype = dtype_of(self.module)
        self.input_dtype = input_dtype_of(self.module)
        self.output_dtype = self.dtype  # until a pass shows it
        self.lone_probability = False  # whether the module's only output is the probability of the second class

        shape = reading.preprocess.layout.shape
        self.channels_last = len(shape) == 3 and shape[0] <= MOST_CHANNELS
        self.users_kernels: list[tuple[Tensor, Tensor]] = []  # each convolution's weight, and its data as it came
        if self.channels_last:
            self.users_kernels = [(tensor, tensor.data) for tensor in self.parameters.values() if tensor.ndim == 4]

        self.has_run_out = False
        self.batch_size = batch_size or 2  # until the layers are known
        self.anatomy, self.example = self._discover_in_fastest_layout(reading)
        self._require_repeatable(reading)
        if reading.task_type.keeps_closing(self.anatomy.closing):
            self.anatomy = replace(self.anatomy, squashes=frozenset(), closing=())
        elif self._gives_a_probability(reading):
            self.anatomy = replace(self.anatomy, closing=("sigmoid",))
            self.lone_probability = True
        self.anatomy = self._with_attention_heads(reading)
        self.batch_size = batch_size or devices.batch_size(self.anatomy, reading.device)
        self.users_precision: Callable[[], AbstractContextManager[Any]] = nullcontext

    def _discover_in_fastest_layout(self, reading: Reading) -> tuple[Anatomy, Tensor]:
        """Convolutions and pooling are faster with channels last, but a model that calls `.view` on them refuses it."""
        for tensor, data in self.users_kernels:
            tensor.data = data.to(memory_format=torch.channels_last)
        try:
            return discover(reading, self._raw, self.parameters, self.state)
        except InputError:
            _assign_data(self.users_kernels)
            self.channels_last = False
            return discover(reading, self._raw, self.parameters, self.state)

    def _require_repeatable(self, reading: Reading) -> None:
        """The example is for a batch (a, b, b). Its last two answers also differ if the rows affect each other."""
        if not _differ(self.example[1], self.example[2]):
            return
        x = _preprocessed(reading, reading.sample[[0, 1, 1]])
        if _differ(self._raw(x), self._raw(x)):
            raise InputError(
                "The model gives different answers to one input, even in eval mode. Turn its randomness off: "
                "F.dropout needs training=self.training."
            )

    def _gives_a_probability(self, reading: Reading) -> bool:
        """Whether a lone output comes from a sigmoid that is spelled out, scripted or averaged.

        It then stays between 0 and 1 even for inputs far outside the bounds, where a logit or a tanh would not.
        """
        anatomy = self.anatomy
        out = self.example
        if out.shape[1] > 1 or anatomy.squashes or anatomy.linear_output or anatomy.stray_axis == "one unit":
            return False
        if self.feed:  # tokens and categories cannot be replaced by noise
            return False
        x = _preprocessed(reading, reading.sample)
        rows = 2 if anatomy.cost > COSTLY else 16
        noise = torch.randn(rows, *x.shape[1:], generator=torch.Generator().manual_seed(0))
        far = noise.to(x.device) * 10 * (x.abs().max() + 1e-3)
        with suppress(InputError, torch.OutOfMemoryError):  # a model may refuse such inputs
            far_out, _ = self.run(torch.cat([x, far, -far]))
            out = torch.cat([out, far_out])
        return not ((out < 0) | (out > 1)).any()

    def _with_attention_heads(self, reading: Reading) -> Anatomy:
        """Looking for the heads takes another pass, so that is done only where the model may have tokens."""
        dense_layers = [layer for layer in self.anatomy.layers if layer.kind == "dense"]
        has_token_axis = any(layer.read_axes.features != 1 for layer in dense_layers)
        if not (has_token_axis or self.feed):
            return self.anatomy
        with HeadFinder(self.anatomy) as finder:
            Torch.run(self, _preprocessed(reading, reading.sample[:1]), observe=finder.observe)
        return replace(self.anatomy, attention=tuple(finder.heads.values()))

    def _raw(self, x: Tensor) -> Tensor:
        """The module's prediction for preprocessed inputs, as (rows, width)."""
        try:
            with own_imports(self.model):
                result = call(self.module, x, self.feed, self.channels_last, self.input_dtype)
        except (InputError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # the user's own code, which can raise anything
            raise InputError(
                f"The model failed on a batch of shape {tuple(x.shape)}: {brief(error)}. "
                "It must take batches of any size."
            ) from error
        if not self.decoder:
            self.output_dtype = outputs.chosen(result, self.output).dtype
        present = self.feed.present(x) if self.feed and self.pooling else None
        return self.prediction(result, x, present)

    def trace(self, x: Tensor, names: Mapping[str, str]) -> Trace:
        """The steps of a pass over `x`, which is one preprocessed row."""

        def forward(row: Tensor) -> Tensor:
            self.state.rewind()
            return self._raw(row)

        return Trace(Watcher(self.module, forward, names), x)

    def prediction(self, result: Any, x: Tensor, present: Tensor | None = None) -> Tensor:
        """The prediction (rows, width) in what the module returns for `x`. `present` marks the real tokens."""
        if self.decoder:
            return self.decoder.packed(result, x)
        out = outputs.pooled(outputs.chosen(result, self.output), self.pooling, present)
        return out.reshape(len(x), -1).float()

    def with_reading(self, reading: Reading) -> "Torch":
        changed = copy.copy(self)
        changed.output = reading.output
        changed.pooling = reading.model.pooling
        changed.feed = reading.preprocess.feed
        changed.decoder = reading.decoder
        return changed

    def unwatched(self, work: Callable[[], T]) -> T:
        """Does `work` with the module as the user runs it: after its `eval()`, with its own kernels and attention."""
        our_kernels = [(tensor, tensor.data) for tensor, _ in self.users_kernels]
        try:
            _assign_data(self.users_kernels)
            self.state.rewind()
            with own_imports(self.model):
                with suppress(NotImplementedError):  # an exported graph has no modes
                    self.module.eval()
                with SHORTCUTS.users_attention():
                    return work()
        finally:
            self.state.undo()
            _assign_data(our_kernels)

    @contextmanager
    def as_it_came(self) -> Iterator[None]:
        """With the parts in training mode that came so. What that changes, such as running statistics, is undone."""
        try:
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                torch.manual_seed(0)
                for part in self.in_training:
                    part.training = True
                yield
        finally:
            self.state.undo()

    def run(
        self, x: Tensor, read: Collection[int] = (), *, weights: Weights | None = None, **changes: Any
    ) -> tuple[Tensor, Tensor]:
        groups = self.feed.passes(x) if self.feed else None
        if groups is None:
            return self._pass(x, read, weights, **changes)

        # The feed has split the batch into groups of rows, each of which takes a pass of its own.
        gates = changes.pop("gates", None)
        outs = []
        values = []
        for rows in groups:
            group_gates = None if gates is None else gates[rows]
            group_out, group_values = self._pass(x[rows], read, weights, gates=group_gates, **changes)
            outs.append(group_out)
            values.append(group_values)
        order = torch.cat(groups).argsort()
        return torch.cat(outs)[order], torch.cat(values)[order]

    def _pass(self, x: Tensor, read: Collection[int], weights: Weights | None, **changes: Any) -> tuple[Tensor, Tensor]:
        if len(x) == 1 and self.batch_size > 1 and not (self.decoder or isinstance(self.module, Foreign)):
            return self._pass_of_lone_row(x, read, weights, **changes)
        replacements = {}
        if weights:
            originals = self.parameters | self.buffers
            for name, tensor in weights.items():
                replacements[id(originals[name])] = tensor.to(originals[name].dtype)
        present = self.feed.present(x) if self.feed and len(read) else None
        tap = Tap(self.anatomy, len(x), read=read, weights=replacements, present=present, **changes)

        self.state.rewind()
        with tap if tap.needed else nullcontext():
            out = self._raw(x)
        if self.state.drifting and not out.requires_grad:  # a backward pass still needs what this one left
            self.state.rewind()
        if self.lone_probability and not self.anatomy.squashes:
            out = out.logit(1e-7)
        values = tap.values(out) if len(read) else out[:, :0]
        return out, values

    def _pass_of_lone_row(
        self, x: Tensor, read: Collection[int], weights: Weights | None, gates: Tensor | None = None, **changes: Any
    ) -> tuple[Tensor, Tensor]:
        """The row is run twice, since a bare `squeeze()` would drop the batch axis of one row."""
        twice = None if gates is None else torch.cat([gates, gates])
        out, values = self._pass(torch.cat([x, x]), read, weights, gates=twice, **changes)
        return out[:1], values[:1]


def _preprocessed(reading: Reading, stored: np.ndarray) -> Tensor:
    return reading.preprocess(reading.space.decode(stored, reading.device))


def _assign_data(pairs: list[tuple[Tensor, Tensor]]) -> None:
    for tensor, data in pairs:
        tensor.data = data


def _differ(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).abs().max() > MOST_RANDOMNESS * first.abs().max())


class Outside(Torch):
    """The back end for a module that only calls another runtime. Its layers are read through a trace."""

    def __init__(self, reading: Reading, state: State, trainable: list[str], batch_size: int | None) -> None:
        super().__init__(reading, state, trainable, batch_size)
        module = cast(Foreign, self.module)
        self.layers: Layers | None = None
        x = _preprocessed(reading, reading.sample[:1])
        self.walker = None if self.feed else module.walker(lambda outputs: self.prediction(module.packed(outputs), x))
        with suppress(InputError):  # the model still runs, but as one without layers
            self.layers = Layers(self.trace(x, {}), x, module.channels)
            self.anatomy = self.layers.anatomy(self.anatomy)
        self.batch_size = batch_size or int(np.clip(devices.CACHED // self.anatomy.widest, 4, 256))

    def trace(self, x: Tensor, names: Mapping[str, str]) -> Trace:
        if self.walker is None:
            raise InputError("a model of text or of several inputs is run in its own runtime only as a whole")
        return Trace(self.walker, x)

    def run(
        self, x: Tensor, read: Collection[int] = (), *, weights: Weights | None = None, **changes: Any
    ) -> tuple[Tensor, Tensor]:
        if weights or changes.get("gates") is not None:
            raise InputError(f"The model {self.module.why}. {WITHOUT_GRADIENTS}")
        out, no_values = super().run(x)
        if self.layers and len(read):
            return out, self.layers.values(x, read)
        return out, no_values


@contextmanager
def running(reading: Reading, batch_size: int | None = None) -> Iterator[Network]:
    """The network, for as long as the module is borrowed."""
    model = reading.model
    trainable = [name for name, tensor in model.module.named_parameters() if tensor.requires_grad]
    backend_type = Outside if isinstance(model.module, Foreign) else Torch
    in_training = [part for part in model.module.modules() if part.training]
    with ExitStack() as stack:
        state = stack.enter_context(borrowed(model.module, reading.device))
        backend = backend_type(reading, state, trainable, batch_size)
        backend.in_training = in_training
        anatomy = backend.anatomy
        if reading.device.type == "cuda":
            # cuDNN has no backward pass for recurrent layers in eval mode.
            use_cudnn = all(layer.kind != "recurrent" for layer in anatomy.layers + anatomy.heads)
            backend.users_precision = stack.enter_context(devices.exact_cuda(use_cudnn))
        head = Head(
            backend.example,
            anatomy,
            backend.output_dtype,
            hidden=isinstance(backend, Outside),
            lone_probability=backend.lone_probability,
            decoder=reading.decoder,
        )
        task = reading.task_type.of(model, head)
        reading_fields = [getattr(reading, field.name) for field in fields(Reading)]
        yield Network(*reading_fields, backend=backend, task=task)
