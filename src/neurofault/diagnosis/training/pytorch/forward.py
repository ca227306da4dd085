"""Watches the forward passes of a module, and makes the changes that lie in them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurofault.diagnosis.training.change import Change
from neurofault.diagnosis.training.facts import Activation, Facts, LearnedLayer, Spread, Start
from neurofault.diagnosis.training.pytorch import locations
from neurofault.diagnosis.training.pytorch.calls import Call, Handler, Trail, trail_of, with_trail

KINDS = {"linear": "dense", "conv1d": "convolution", "conv2d": "convolution", "conv3d": "convolution"}
RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
ACTIVATIONS = (
    "relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "prelu", "softplus", "hardtanh", "tanh",
    "sigmoid", "softmax", "log_softmax", "log",
)  # fmt: skip
REPLACEMENTS: dict[str, Callable[[Tensor], Tensor]] = {
    "": torch.clone,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
}
DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d")
NORMS = ("batch_norm", "layer_norm", "group_norm")
RESHAPING = {
    "view", "view_as", "reshape", "flatten", "squeeze", "unsqueeze", "contiguous", "permute", "transpose", "clone",
    "to", "float", "double", "cpu", "cuda",
}  # fmt: skip
CUTTING = ("detach", "data", "tensor")
MOST_INPUT_VALUES = 2**21


@dataclass
class Sighting:
    """A weight as it was when the training first used it."""

    weight: Tensor
    layer: LearnedLayer
    first_values: Tensor | None  # of its first units
    had_gradient: bool = False

    @property
    def has_moved(self) -> bool:
        assert self.first_values is not None
        return not torch.equal(self.first_values, sample_of(self.weight))


def sample_of(weight: Tensor) -> Tensor:
    """Numbers that change with any of the weights."""
    return weight.detach().flatten(1).cpu().double().sum(1)


class Forward:
    """`facts` are those of the unchanged training. Without them, this gathers its own."""

    def __init__(self, module: nn.Module, change: Change, facts: Facts | None) -> None:
        self.module = module
        self.change = change
        self.is_watching = facts is None
        self.first_layer = facts.layers[0].name if facts and facts.layers else None
        self.head = facts.head.name if facts and facts.head else None
        self.activations = dict(change.activations)
        self.dropouts = dict(change.dropouts)
        self.sightings: dict[int, Sighting] = {}
        self.called: dict[str, LearnedLayer] = {}  # in the order of their calls
        self.trails: dict[str, Trail] = {}  # by layer, as they were when they reached the next
        self.unregistered: list[str] = []
        self.first_inputs: list[Tensor] = []
        self.input_values = 0
        self.norm_in_eval_mode = ""

    def handlers(self) -> dict[str, Handler]:
        handlers: dict[str, Handler] = dict.fromkeys([*KINDS, *RECURRENT, "embedding"], self._layer)
        handlers |= dict.fromkeys(ACTIVATIONS, self._activation)
        handlers |= dict.fromkeys(DROPOUTS, self._dropout)
        return handlers | dict.fromkeys(NORMS, self._norm)

    def layers(self, output: Trail | None) -> tuple[LearnedLayer, ...]:
        """The layers that were called. The last is the one that the output comes from, if that is known."""
        trails = self.trails | ({output.layer: output} if output else {})
        layers = []
        for name, layer in self.called.items():
            trail = trails.get(name, Trail(name, is_plain=False))
            followed = {"is_plain": trail.is_plain, "has_norm": trail.has_norm, "dropout": trail.dropout or 0.0}
            layers.append(replace(layer, activations=trail.activations, **followed))  # type: ignore[arg-type]
        return tuple(sorted(layers, key=lambda layer: output is not None and layer.name == output.layer))

    def input_spread(self) -> Spread | None:
        return Spread.of(torch.cat(self.first_inputs)) if self.first_inputs else None

    # The handlers.

    def others(self, call: Call) -> Any:
        x = call.input
        trail = trail_of(x)
        if trail is None:
            return call.made()
        if self.change.reconnected and call.name in CUTTING and locations.here() == self.change.reconnected:
            return x
        out = call.made()
        if not isinstance(out, Tensor):
            return out
        if self.is_watching and x.requires_grad and torch.is_grad_enabled() and not out.requires_grad:
            trail = replace(trail, cut=locations.here())
        if trail.is_plain and call.name not in RESHAPING and call.name not in CUTTING:
            trail = replace(trail, is_plain=False)
        return with_trail(out, trail)

    def _layer(self, call: Call) -> Any:
        weight = _weight_of(call)
        sighting = self._sighting(weight, call.name) if isinstance(weight, nn.Parameter) else None
        if sighting is None:
            return self.others(call)
        layer = sighting.layer
        self.called.setdefault(layer.name, layer)
        if layer.name in self.change.trained:
            self.module.get_submodule(layer.name).requires_grad_(True)
        x = call.input
        if x.is_floating_point():
            x = self._as_first_input(self._as_hidden_input(x), layer)
        out = call.on(x)
        trail = Trail(layer.name, is_plain=call.name not in RECURRENT)
        for part in out if isinstance(out, tuple) else [out]:
            with_trail(part, trail)
        return out

    def _as_hidden_input(self, x: Tensor) -> Tensor:
        """Adds the activation or the dropout that the layer before should have, and has not."""
        trail = trail_of(x)
        if trail is None:
            return x
        if trail.cut or trail.layer not in self.trails:
            self.trails[trail.layer] = trail
        if trail.layer in self.activations and not trail.activations:
            x = REPLACEMENTS[self.activations[trail.layer]](x)
        if trail.layer in self.dropouts and trail.dropout is None:
            x = F.dropout(x, self.dropouts[trail.layer], training=torch.is_grad_enabled())
        return x

    def _as_first_input(self, x: Tensor, layer: LearnedLayer) -> Tensor:
        if layer.name != self.first_layer:
            return x
        axis = 1 if layer.kind == "convolution" else -1
        if self.is_watching and self.input_values < MOST_INPUT_VALUES:
            self.input_values += x.numel()
            self.first_inputs.append(x.detach().movedim(axis, -1).reshape(-1, x.shape[axis]).cpu().clone())
        return self.change.inputs.applied(x, axis) if self.change.inputs else x

    def _sighting(self, weight: nn.Parameter, function: str) -> Sighting | None:
        """None for a weight that is not the module's. The training may have put in new layers at any time."""
        if id(weight) in self.sightings:
            return self.sightings[id(weight)]
        path = next((path for path, own in self.module.named_parameters() if own is weight), None)
        if path is None:
            self.unregistered = list(dict.fromkeys([*self.unregistered, locations.of_operation()]))
            return None
        name = path.rpartition(".")[0]
        owner = self.module.get_submodule(name)
        if name in self.change.reinitialized and hasattr(owner, "reset_parameters"):
            owner.reset_parameters()  # type: ignore[operator]
        kind = KINDS.get(function, "other")
        layer = LearnedLayer(name, kind, math.prod(weight.shape[1:]), len(weight), locations.made_at(owner))
        if self.is_watching:
            layer = replace(layer, start=Start.of(weight))
        self.sightings[id(weight)] = Sighting(weight, layer, sample_of(weight) if self.is_watching else None)
        return self.sightings[id(weight)]

    def _activation(self, call: Call) -> Any:
        x = call.input
        trail = trail_of(x)
        if trail is None or not trail.is_plain:
            return self.others(call)
        if self.change.loss and trail.layer == self.head:
            return with_trail(x.clone(), trail.after(Activation("")))
        if trail.layer in self.activations and not trail.activations:
            name = self.activations[trail.layer]
            return with_trail(REPLACEMENTS[name](x), trail.after(Activation(name)))
        activation = Activation(call.name)
        if self.is_watching:
            over_batch = call.name.endswith("softmax") and x.ndim > 1 and call.argument(1, "dim") in (0, -x.ndim)
            activation = Activation(call.name, locations.of_operation(), over_batch)
        return with_trail(call.made(), trail.after(activation))

    def _dropout(self, call: Call) -> Any:
        trail = trail_of(call.input)
        if trail is None or "p" not in call.kwargs:
            return self.others(call)
        rate = self.dropouts.get(trail.layer, call.kwargs["p"])
        return with_trail(call.on(call.input, p=rate), replace(trail, dropout=rate))

    def _norm(self, call: Call) -> Any:
        trail = trail_of(call.input)
        changed = {}
        if call.name == "batch_norm" and call.kwargs.get("training") is False and torch.is_grad_enabled():
            if self.change.norm_in_train_mode:
                changed["training"] = True
            elif self.is_watching and not self.norm_in_eval_mode and not call.args[1].any():
                self.norm_in_eval_mode = locations.of_operation()
        out = call.on(call.input, **changed)
        return with_trail(out, replace(trail, has_norm=True)) if trail else out


def _weight_of(call: Call) -> Any:
    if call.name in RECURRENT:
        return next((part[0] for part in call.args[2:4] if isinstance(part, list | tuple) and len(part) > 1), None)
    return call.argument(1, "weight")
