"""Elementwise operators, activations, matrix products and reductions."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from neurofault.core.devices import precise
from neurofault.io.models.onnx.operators.values import Numbers, Operator, UnsupportedError, numbers, on_one_device


def _folded(function: Callable[[Tensor, Tensor], Tensor]) -> Operator:
    """An operator that applies a function of two tensors to any number of them, from left to right."""
    return lambda *inputs: functools.reduce(function, on_one_device(*inputs))


def _unary(function: Callable[[Tensor], Tensor]) -> Operator:
    """Gives one of torch's functions a signature that says it takes one input and no attributes."""
    return lambda x: function(x)


def _gemm(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Tensor:
    if transA and x.ndim > 1:
        x = x.transpose(-1, -2)
    if not transB:
        weight = weight.t()
    if alpha == beta == 1:
        return F.linear(x, weight, bias)
    x = x * alpha
    scaled_bias = None if bias is None or beta == 0 else bias * beta
    return F.linear(x, weight, scaled_bias)


def _power(x: Tensor, exponent: Tensor) -> Tensor:
    out = torch.pow(x, exponent)
    return out if x.dtype == exponent.dtype else out.to(x.dtype)


def _divide(x: Tensor, y: Tensor) -> Tensor:
    return torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc")


def _modulo(x: Tensor, y: Tensor, *, fmod: int) -> Tensor:
    x, y = on_one_device(x, y)
    return torch.fmod(x, y) if fmod else torch.remainder(x, y)


def _clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    lower = min.item() if isinstance(min, Tensor) else min
    upper = max.item() if isinstance(max, Tensor) else max
    if lower is None and upper is None:
        return x
    return x.clamp(lower, upper)


def _gelu(x: Tensor, *, approximate: Literal["none", "tanh"]) -> Tensor:
    return F.gelu(x, approximate=approximate)


def _dropout(x: Tensor, ratio: Tensor | float | None = None, training_mode: Tensor | None = None) -> Tensor:
    if training_mode and (ratio is None or ratio > 0):
        raise UnsupportedError("training_mode switched on, as in a model that was exported without model.eval()")
    return x


def _softmax(function: Callable[..., Tensor]) -> Operator:
    def apply(x: Tensor, *, axis: int, opset: int) -> Tensor:
        if opset >= 13:
            return function(x, axis)
        # Earlier opsets normalise over all axes from this one on.
        return function(x.flatten(axis), -1).reshape(x.shape)

    return apply


def _reduce(function: Callable[..., Tensor], needs_entries: bool = False) -> Operator:
    def apply(x: Tensor, axes: Numbers = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Tensor:
        chosen = numbers(axes)
        if not chosen and not noop_with_empty_axes:
            chosen = list(range(x.ndim))
        if not chosen:  # Each entry is reduced on its own, which still squares it in ReduceSumSquare.
            x = x.unsqueeze(0)
            chosen = [0]
            keepdims = 0
        if needs_entries and any(x.shape[axis] == 0 for axis in chosen):
            raise UnsupportedError("an empty axis to reduce")
        out = function(x, dim=chosen, keepdim=bool(keepdims))
        return out if out.dtype == x.dtype else out.to(x.dtype)

    return apply


def _widened(x: Tensor) -> Tensor:
    """Converts to a type that has fractions, and in which a long sum does not overflow."""
    if x.is_floating_point():
        return x.to(torch.promote_types(x.dtype, torch.float32))
    return precise(x)


def _product(x: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    for axis in dim:
        x = x.prod(axis, keepdim=True)
    return x if keepdim else x.squeeze(dim)


def _index_of_extreme(function: Callable[..., Tensor]) -> Operator:
    def apply(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            from_end = function(x.flip(axis), axis, bool(keepdims))
            return x.shape[axis] - 1 - from_end
        return function(x, axis, bool(keepdims))

    return apply


def _cumulative_sum(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    dim = int(axis)
    if reverse:
        x = x.flip(dim)
    if exclusive:
        zeros = torch.zeros_like(x.narrow(dim, 0, 1))
        all_but_last = x.narrow(dim, 0, x.shape[dim] - 1)
        x = torch.cat([zeros, all_but_last], dim)
    out = x.cumsum(dim, dtype=x.dtype)
    return out.flip(dim) if reverse else out


_FOLDED: dict[str, Any] = {
    "MatMul": torch.matmul,
    "Add": torch.add,
    "Sum": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Pow": _power,
    "Max": torch.maximum,
    "Min": torch.minimum,
    "Equal": torch.eq,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "And": torch.logical_and,
    "Or": torch.logical_or,
    "Xor": torch.logical_xor,
    "Div": _divide,
}
_UNARY: dict[str, Any] = {
    "Relu": torch.relu,
    "Sigmoid": torch.sigmoid,
    "Tanh": torch.tanh,
    "Softplus": F.softplus,
    "Softsign": F.softsign,
    "HardSwish": F.hardswish,
    "Mish": F.mish,
    "Erf": torch.erf,
    "Sqrt": torch.sqrt,
    "Exp": torch.exp,
    "Log": torch.log,
    "Neg": torch.neg,
    "Abs": torch.abs,
    "Reciprocal": torch.reciprocal,
    "Floor": torch.floor,
    "Ceil": torch.ceil,
    "Round": torch.round,
    "Sign": torch.sign,
    "Sin": torch.sin,
    "Cos": torch.cos,
    "Not": torch.logical_not,
    "IsNaN": torch.isnan,
    "IsInf": torch.isinf,
}
OPERATORS: dict[str, Operator] = {
    **{name: _folded(function) for name, function in _FOLDED.items()},
    **{name: _unary(function) for name, function in _UNARY.items()},
    "Gemm": _gemm,
    "Einsum": lambda *inputs, equation: torch.einsum(equation, *on_one_device(*inputs)),
    "Mean": lambda *inputs: functools.reduce(torch.add, on_one_device(*inputs)) / len(inputs),
    "Mod": _modulo,
    "Where": lambda condition, x, y: torch.where(*on_one_device(condition, x, y)),
    "Clip": _clip,
    "Dropout": _dropout,
    "LeakyRelu": lambda x, *, alpha: F.leaky_relu(x, alpha),
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Elu": lambda x, *, alpha: F.elu(x, alpha),
    "Celu": lambda x, *, alpha: F.celu(x, alpha),
    "Selu": lambda x, *, alpha, gamma: F.elu(x, alpha) * gamma,
    "Gelu": _gelu,
    "Swish": lambda x, *, alpha: F.silu(x) if alpha == 1 else x * torch.sigmoid(x * alpha),
    "HardSigmoid": lambda x, *, alpha, beta: (x * alpha + beta).clamp(0, 1),
    "Softmax": _softmax(torch.softmax),
    "LogSoftmax": _softmax(torch.log_softmax),
    "ArgMax": _index_of_extreme(torch.argmax),
    "ArgMin": _index_of_extreme(torch.argmin),
    "CumSum": _cumulative_sum,
    "ReduceSum": _reduce(torch.sum),
    "ReduceProd": _reduce(_product),
    "ReduceMax": _reduce(torch.amax, needs_entries=True),
    "ReduceMin": _reduce(torch.amin, needs_entries=True),
    "ReduceMean": _reduce(lambda x, **options: _widened(x).mean(**options)),
    "ReduceL1": _reduce(lambda x, **options: x.abs().sum(**options)),
    "ReduceL2": _reduce(lambda x, **options: torch.linalg.vector_norm(_widened(x), **options)),
    "ReduceSumSquare": _reduce(lambda x, **options: x.square().sum(**options)),
    "ReduceLogSumExp": _reduce(lambda x, **options: _widened(x).logsumexp(**options)),
}
