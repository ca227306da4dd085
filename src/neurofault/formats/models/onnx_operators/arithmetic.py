"""Elementwise operators, activations, matrix products and reductions."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from neurofault.formats.models.onnx_operators.values import Numbers, Operator, UnsupportedError, numbers, together


def _folded(function: Callable[[Tensor, Tensor], Tensor]) -> Operator:
    return lambda *inputs: functools.reduce(function, together(*inputs))


def _unary(function: Callable[[Tensor], Tensor]) -> Operator:
    return lambda x: function(x)


def _gemm(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Tensor:
    x, weight = x.transpose(-1, -2) if transA and x.ndim > 1 else x, weight if transB else weight.t()
    if alpha == beta == 1:
        return F.linear(x, weight, bias)
    return F.linear(x * alpha, weight, None if bias is None or not beta else bias * beta)


def _power(x: Tensor, exponent: Tensor) -> Tensor:
    return torch.pow(x, exponent) if x.dtype == exponent.dtype else torch.pow(x, exponent).to(x.dtype)


def _clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    least, most = (end.item() if isinstance(end, Tensor) else end for end in (min, max))
    return x if least is None and most is None else x.clamp(least, most)


def _gelu(x: Tensor, *, approximate: Literal["none", "tanh"]) -> Tensor:
    return F.gelu(x, approximate=approximate)


def _dropout(x: Tensor, ratio: Tensor | float | None = None, training_mode: Tensor | None = None) -> Tensor:
    if training_mode and (ratio is None or ratio > 0):
        raise UnsupportedError("training_mode switched on, as in a model that was exported without model.eval()")
    return x


def _softmax(function: Callable[..., Tensor]) -> Operator:
    def apply(x: Tensor, *, axis: int, opset: int) -> Tensor:
        return function(x, axis) if opset >= 13 else function(x.flatten(axis), -1).reshape(x.shape)

    return apply


def _reduce(function: Callable[..., Tensor], needs_entries: bool = False) -> Operator:
    def apply(x: Tensor, axes: Numbers = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Tensor:
        chosen = numbers(axes) or ([] if noop_with_empty_axes else list(range(x.ndim)))
        if not chosen:  # each entry is reduced on its own, which still squares it in ReduceSumSquare
            x, chosen, keepdims = x.unsqueeze(0), [0], 0
        if needs_entries and any(x.shape[axis] == 0 for axis in chosen):
            raise UnsupportedError("an empty axis to reduce")
        out = function(x, dim=chosen, keepdim=bool(keepdims))
        return out if out.dtype == x.dtype else out.to(x.dtype)

    return apply


def _real(x: Tensor) -> Tensor:
    """In a type that has fractions, and in which a long sum does not overflow."""
    return x.to(torch.promote_types(x.dtype, torch.float32)) if x.is_floating_point() else x.double()


def _product(x: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    for axis in dim:
        x = x.prod(axis, keepdim=True)
    return x if keepdim else x.squeeze(dim)


def _extreme(function: Callable[..., Tensor]) -> Operator:
    def apply(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - function(x.flip(axis), axis, bool(keepdims))
        return function(x, axis, bool(keepdims))

    return apply


def _running_sum(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    along = int(axis)
    x = x.flip(along) if reverse else x
    if exclusive:
        x = torch.cat([torch.zeros_like(x.narrow(along, 0, 1)), x.narrow(along, 0, x.shape[along] - 1)], along)
    out = x.cumsum(along, dtype=x.dtype)
    return out.flip(along) if reverse else out


_FOLDED: dict[str, Any] = {
    "MatMul": torch.matmul, "Add": torch.add, "Sum": torch.add, "Sub": torch.sub, "Mul": torch.mul, "Pow": _power,
    "Max": torch.maximum, "Min": torch.minimum, "Equal": torch.eq, "Greater": torch.gt, "GreaterOrEqual": torch.ge,
    "Less": torch.lt, "LessOrEqual": torch.le, "And": torch.logical_and, "Or": torch.logical_or,
    "Xor": torch.logical_xor,
    "Div": lambda x, y: torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc"),
}  # fmt: skip
_UNARY: dict[str, Any] = {
    "Relu": torch.relu, "Sigmoid": torch.sigmoid, "Tanh": torch.tanh, "Softplus": F.softplus, "Softsign": F.softsign,
    "HardSwish": F.hardswish, "Mish": F.mish, "Erf": torch.erf, "Sqrt": torch.sqrt, "Exp": torch.exp, "Log": torch.log,
    "Neg": torch.neg, "Abs": torch.abs, "Reciprocal": torch.reciprocal, "Floor": torch.floor, "Ceil": torch.ceil,
    "Round": torch.round, "Sign": torch.sign, "Sin": torch.sin, "Cos": torch.cos, "Not": torch.logical_not,
    "IsNaN": torch.isnan, "IsInf": torch.isinf,
}  # fmt: skip
OPERATORS: dict[str, Operator] = {
    **{name: _folded(function) for name, function in _FOLDED.items()},
    **{name: _unary(function) for name, function in _UNARY.items()},
    "Gemm": _gemm,
    "Einsum": lambda *inputs, equation: torch.einsum(equation, *together(*inputs)),
    "Mean": lambda *inputs: functools.reduce(torch.add, together(*inputs)) / len(inputs),
    "Mod": lambda x, y, *, fmod: (torch.fmod if fmod else torch.remainder)(*together(x, y)),
    "Where": lambda condition, x, y: torch.where(*together(condition, x, y)),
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
    "ArgMax": _extreme(torch.argmax),
    "ArgMin": _extreme(torch.argmin),
    "CumSum": _running_sum,
    "ReduceSum": _reduce(torch.sum),
    "ReduceProd": _reduce(_product),
    "ReduceMax": _reduce(torch.amax, needs_entries=True),
    "ReduceMin": _reduce(torch.amin, needs_entries=True),
    "ReduceMean": _reduce(lambda x, **over: _real(x).mean(**over)),
    "ReduceL1": _reduce(lambda x, **over: x.abs().sum(**over)),
    "ReduceL2": _reduce(lambda x, **over: torch.linalg.vector_norm(_real(x), **over)),
    "ReduceSumSquare": _reduce(lambda x, **over: x.square().sum(**over)),
    "ReduceLogSumExp": _reduce(lambda x, **over: _real(x).logsumexp(**over)),
}
