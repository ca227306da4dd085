"""A trace's way into a torch module: a function mode that sees each operation on what depends on the input."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from neurofault.backends.trace import Grid, Step, Visit
from neurofault.neurons import ops
from neurofault.neurons.probe import layer_name

MOVES = ops.UNCHANGED | ops.PERMUTATIONS | ops.RESHAPES | {"dequantize", "detach", "data", "cpu"}
EPSILON_AT = {"batch_norm": 7, "layer_norm": 4, "group_norm": 4, "rms_norm": 3}  # in torch.nn.functional


class _Walk(TorchFunctionMode):
    """`describe` is given each call with the places of its inputs and its results. Those are none for constants."""

    def __init__(self, x: Tensor, visit: Visit, known: Mapping[int, Tensor], describe: Callable[..., None] | None):
        super().__init__()
        self.visit, self.known, self.describe = visit, known, describe
        self.places, self.count = {id(x): (0, x)}, 1  # the tensors are kept, so that their ids stay theirs

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        args, kwargs = ops.positional(args, kwargs)
        inputs = [self.places[id(one)][0] for one in ops.tensors((args, kwargs)) if id(one) in self.places]
        if inputs and self.count in self.known and ops.name_of(func) in ops.CONVOLUTIONS | {"linear"}:
            result = self.known[self.count].to(args[0])
        else:
            result = func(*args, **kwargs)
        if self.describe:
            self.describe(ops.name_of(func), args, kwargs, tuple(inputs), list(ops.tensors(result)))
        if not inputs or (isinstance(result, tuple) and type(result) is not tuple):  # such as the pair from `max`
            for tensor in ops.tensors(result) if inputs else ():
                self._passed(tensor, True)
            return result
        return ops.swap(result, lambda one: self._passed(one, any(one is arg for arg in args)))

    def _passed(self, result: Any, in_place: bool) -> Any:
        if not isinstance(result, Tensor):
            return result
        seen = result.dequantize() if result.is_quantized else result
        if (new := self.visit(self.count, seen)) is not seen:
            if result.is_quantized:
                new = torch.quantize_per_tensor(new, result.q_scale(), result.q_zero_point(), result.dtype)
            # The model's own `view` may rely on the order in memory.
            result = (result if in_place else torch.empty_like(result)).copy_(new) if not new.is_quantized else new
        self.places[id(result)], self.count = (self.count, result), self.count + 1
        return result


class Watcher:
    """`forward` gives the module's prediction. `names` are the layers' names by parameter, where those do not tell."""

    def __init__(self, module: nn.Module, forward: Callable[[Tensor], Tensor], names: Mapping[str, str]) -> None:
        self.module, self.forward, self.names, self.rounding = module, forward, names, 0.0

    def walk(
        self, x: Tensor, visit: Visit, known: Mapping[int, Tensor], describe: Callable[..., None] | None = None
    ) -> Tensor:
        x = visit(0, x)
        with torch.no_grad(), _Walk(x, visit, known, describe):
            return self.forward(x)

    def operations(self, x: Tensor) -> list[Step]:
        found, inside = [Step("input", "input")], list[tuple[str, nn.Module]]()
        tensors = (*self.module.named_parameters(), *self.module.named_buffers())
        owners = {id(tensor): (self._name(name), tensor) for name, tensor in tensors}

        def describe(name: str, args: Any, kwargs: Any, inputs: tuple[int, ...], results: list[Tensor]) -> None:
            owner = next((owners[id(one)][0] for one in ops.tensors((args, kwargs)) if id(one) in owners), "")
            if not inputs:
                owners.update({id(one): (owner, one) for one in results if owner and id(one) not in owners})
                return
            path, part = inside[-1] if inside else ("", self.module)
            packed = any(isinstance(arg, torch.ScriptObject) for arg in args)
            weight = _weight(name, args, kwargs, owners) if owner else None
            if packed and callable(getattr(part, "weight", None)):
                weight = part.weight().dequantize()  # type: ignore[operator]
                self.rounding = max(self.rounding, 2.0**-8)
            leaf = path if packed or not any(part.children()) else ""
            for out in results:
                self.rounding = max(self.rounding, torch.finfo(out.dtype).eps if out.is_floating_point() else 0)
                grid = Grid.of(out.q_scale(), out.q_zero_point(), out.dtype) if out.is_quantized else None
                operation = "move" if name in MOVES else "quantize" if name == "quantize_per_tensor" else name
                found.append(Step(owner or leaf, operation, inputs, weight, grid, *_normalisation(name, args, kwargs)))
                weight = None  # a recurrent layer's state is no layer of its own

        def leave(*_: Any) -> None:
            inside.pop()

        with ExitStack() as stack:
            for named in self.module.named_modules():
                with suppress(RuntimeError):  # a scripted module takes no hooks
                    stack.enter_context(named[1].register_forward_pre_hook(partial(_enter, inside, named)))
                    stack.enter_context(named[1].register_forward_hook(leave))
            self.walk(x, lambda _, result: result, {}, describe)
        return found

    def _name(self, tensor: str) -> str:
        return self.names.get(tensor) or (name if (name := layer_name(tensor)) != tensor else name.rsplit(".", 1)[0])


def _enter(inside: list[Any], named: Any, *_: Any) -> None:
    inside.append(named)


def _weight(name: str, args: Any, kwargs: Any, constants: Mapping[int, Any]) -> Tensor | None:
    parts = ops.operands(name, args, kwargs) if name in ops.WEIGHTED else None
    if parts is None or id(parts.weight) not in constants or parts.weight.ndim < 2:
        return None
    return parts.weight.detach().movedim(parts.axes[0], 0).float().cpu()


def _normalisation(name: str, args: Any, kwargs: Any) -> tuple[float | None, Tensor | None]:
    """A call's epsilon and stored variance."""
    if name not in EPSILON_AT:
        return None, None
    at = EPSILON_AT[name]
    native = name == "batch_norm" and len(args) == 9  # torch.batch_norm has the weight and the bias first
    variance = kwargs.get("running_var", args[4 if native else 2] if len(args) > 2 else None)
    stored = variance.float().cpu() if name == "batch_norm" and variance is not None else None
    return kwargs.get("eps", args[at] if len(args) > at else None), stored
