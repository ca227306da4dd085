"""Measures the inputs of batch norm layers while a model runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from neurofault.neurons import ops

Site = tuple[str, str]  # the names of a layer's stored mean and variance


class FirstMeasured(BaseException):
    """Ends a pass early. It is no Exception, so that no model catches it."""


class Moments(TorchFunctionMode):
    """One pass. `found` gets the mean and variance of each layer's input, per channel, in the order of the calls.

    The layers in `live` normalise with those, as in training, instead of with their stored statistics. With
    `first_only`, the pass ends at the first layer.
    """

    def __init__(self, stored: Mapping[str, Tensor], live: Sequence[Site] = (), first_only: bool = False) -> None:
        super().__init__()
        self.names = {id(tensor): (name, tensor) for name, tensor in stored.items() if tensor.ndim == 1}
        self.live, self.first_only = {name for site in live for name in site}, first_only
        self.found: dict[Site, tuple[Tensor, Tensor]] = {}
        self.centred: tuple[str, Tensor, Tensor] | None = None

    def _name(self, value: Any) -> str:
        return self.names.get(id(value), ("",))[0]

    def _note(self, site: Site, mean: Tensor, variance: Tensor) -> None:
        self.found.setdefault(site, (mean.flatten(), variance.flatten()))
        if self.first_only:
            raise FirstMeasured

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        args, kwargs = ops.positional(args, kwargs)
        name, swaps = ops.name_of(func), {}
        if name in ops.BATCH_NORMS:
            given = [*args[1 if func is nn.functional.batch_norm else 3 :][:2], None, None]
            mean, variance = kwargs.get("running_mean", given[0]), kwargs.get("running_var", given[1])
            if self._name(mean) and self._name(variance):
                own = _moments(args[0], [axis for axis in range(args[0].ndim) if axis != 1])
                self._note((self._name(mean), self._name(variance)), *own)
                swaps = {id(mean): own[0].flatten(), id(variance): own[1].flatten()}
        # Keras spells the layer out, as (x - mean.reshape(...)) * (variance.reshape(...) + epsilon) ** -0.5.
        elif name == "subtract" and self._name(args[1]) and args[1].ndim == args[0].ndim:
            own = _moments(args[0], [axis for axis in range(args[0].ndim) if args[1].shape[axis] == 1])
            self.centred, swaps = (self._name(args[1]), *own), {id(args[1]): own[0]}
        elif name == "add" and self.centred and self._name(args[0]) and isinstance(args[1], float):
            (centre, *own), self.centred = self.centred, None  # type: ignore[assignment]
            self._note((centre, self._name(args[0])), *own)
            swaps = {id(args[0]): own[1]}
        if swaps := {key: value for key, value in swaps.items() if self.names[key][0] in self.live}:
            args, kwargs = ops.swap((tuple(args), kwargs), lambda a: swaps[id(a)].to(a.dtype) if id(a) in swaps else a)
        result = func(*args, **kwargs)
        if name == "reshape" and self._name(args[0]):
            self.names[id(result)] = (self._name(args[0]), result)
        return result


def _moments(x: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    mean = x.float().mean(axes, keepdim=True)
    return mean, (x - mean).square().mean(axes, keepdim=True)
