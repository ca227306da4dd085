"""ONNX operators in torch, opsets 8 and up. Each takes the node's attributes, then its inputs."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from neurofault.base.limits import within
from neurofault.formats.models import rebatch

Attributes = dict[str, Any]
Operator = Callable[..., Any]
DTYPES = {1: torch.float32, 2: torch.uint8, 3: torch.int8, 6: torch.int32, 7: torch.int64, 9: torch.bool}
DTYPES |= {10: torch.float16, 11: torch.float64, 16: torch.bfloat16}


def _setting(a: Attributes, name: str, given: Tensor | None, default: Any = None) -> Any:
    """Later opsets moved many attributes to inputs."""
    return a.get(name, default) if given is None else given.tolist()


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Operator:
    def apply(x: Tensor, y: Tensor) -> Tensor:
        if x.device != y.device:  # a shape, which is on the CPU, meets a tensor that is not
            x, y = (x.to(y.device), y) if x.is_cpu else (x, y.to(x.device))
        return function(x, y)

    return lambda a, *inputs: functools.reduce(apply, inputs)


def _unary(function: Callable[[Tensor], Tensor]) -> Operator:
    return lambda a, x: function(x)


def _padding(a: Attributes, x: Tensor, kernel: Sequence[int]) -> tuple[list[int], list[int]]:
    """Before and after, for each spatial axis."""
    rank, mode = len(kernel), a.get("auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        pads = a.get("pads", [0] * 2 * rank)
        within("IMAGE_PIXELS", math.prod(1 + 2 * pad for pad in pads[:rank]) + max(pads), "A padding")
        return pads[:rank], pads[rank:]
    steps = zip(x.shape[2:], kernel, a.get("strides", [1] * rank), a.get("dilations", [1] * rank), strict=True)
    totals = [max((-(-size // stride) - 1) * stride + (k - 1) * gap + 1 - size, 0) for size, k, stride, gap in steps]
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (small, large) if mode == "SAME_UPPER" else (large, small)


def _pad(x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0.0) -> Tensor:
    return F.pad(x, [side for pair in reversed(list(zip(before, after, strict=True))) for side in pair], value=value)


def _conv(a: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    before, after = _padding(a, x, weight.shape[2:])
    if before != after:
        x, before = _pad(x, before, after), [0] * len(before)
    convolve = getattr(F, f"conv{weight.ndim - 2}d")
    return convolve(x, weight, bias, a.get("strides", 1), before, a.get("dilations", 1), a.get("group", 1))


def _conv_transpose(a: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if "output_shape" in a or a.get("auto_pad", "").startswith("SAME"):
        raise ValueError("ConvTranspose is supported only with explicit pads")
    before, after = _padding(a, x, weight.shape[2:])
    settings = a.get("strides", 1), before if before == after else 0, a.get("output_padding", 0), a.get("group", 1)
    out = getattr(F, f"conv_transpose{weight.ndim - 2}d")(x, weight, bias, *settings, a.get("dilations", 1))
    return out if before == after else _pad(out, [-side for side in before], [-side for side in after])


def _max_pool(a: Attributes, x: Tensor) -> Tensor:
    kernel = a["kernel_shape"]
    before, after = _padding(a, x, kernel)
    if before != after:
        x, before = _pad(x, before, after, -math.inf), [0] * len(before)
    pool = getattr(F, f"max_pool{len(kernel)}d")
    return pool(x, kernel, a.get("strides", 1), before, a.get("dilations", 1), bool(a.get("ceil_mode")))


def _average_pool(a: Attributes, x: Tensor) -> Tensor:
    kernel, counted = a["kernel_shape"], bool(a.get("count_include_pad"))
    before, after = _padding(a, x, kernel)
    pool = functools.partial(
        getattr(F, f"avg_pool{len(kernel)}d"), stride=a.get("strides", 1), ceil_mode=bool(a.get("ceil_mode"))
    )
    if before == after:
        return pool(x, kernel, padding=before, count_include_pad=counted)
    out = pool(_pad(x, before, after), kernel)
    return out if counted else out / pool(_pad(torch.ones_like(x[:1, :1]), before, after), kernel)


def _gemm(a: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    x, weight = x.t() if a.get("transA") else x, weight if a.get("transB") else weight.t()
    if a.get("alpha", 1) == a.get("beta", 1) == 1:
        return F.linear(x, weight, bias)
    return F.linear(x * a.get("alpha", 1), weight, None if bias is None else bias * a.get("beta", 1))


def _softmax(function: Callable[..., Tensor]) -> Operator:
    def apply(a: Attributes, x: Tensor) -> Tensor:
        if a["opset"] >= 13:
            return function(x, a.get("axis", -1))
        return function(x.flatten(a.get("axis", 1)), -1).reshape(x.shape)

    return apply


def _reduce(function: Callable[..., Tensor]) -> Operator:
    def apply(a: Attributes, x: Tensor, axes: Tensor | None = None) -> Tensor:
        chosen = _setting(a, "axes", axes)
        if not chosen and a.get("noop_with_empty_axes"):
            return x
        return function(x, dim=chosen or list(range(x.ndim)), keepdim=bool(a.get("keepdims", 1)))

    return apply


def target_shape(a: Attributes, shape: Sequence[int], target: Tensor) -> list[int]:
    return [shape[axis] if n == 0 and not a.get("allowzero") else n for axis, n in enumerate(target.tolist())]


def _squeeze(a: Attributes, x: Tensor, axes: Tensor | None = None) -> Tensor:
    chosen = _setting(a, "axes", axes)
    return x.squeeze(chosen) if chosen else x.squeeze()


def _unsqueeze(a: Attributes, x: Tensor, axes: Tensor | None = None) -> Tensor:
    chosen = _setting(a, "axes", axes)
    chosen = [chosen] if isinstance(chosen, int) else chosen
    return functools.reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(chosen)) for axis in chosen), x)


def _slice(a: Attributes, x: Tensor, *given: Tensor | None) -> Tensor:
    names = ("starts", "ends", "axes", "steps")
    starts, ends, axes, steps = (
        _setting(a, name, value) for name, value in zip(names, (*given, *[None] * 4), strict=False)
    )
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        taken = range(x.shape[axis])[start:end:step]
        index = slice(taken.start, taken.stop, step) if step > 0 else list(taken)
        x = x[(slice(None),) * (axis % x.ndim) + (index,)]
    return x


def _gather(a: Attributes, x: Tensor, indices: Tensor) -> Tensor:
    axis = a.get("axis", 0) % x.ndim
    return x.select(axis, int(indices)) if indices.ndim == 0 else x[(slice(None),) * axis + (indices,)]


def _split(a: Attributes, x: Tensor, sizes: Tensor | None = None) -> tuple[Tensor, ...]:
    chosen = _setting(a, "split", sizes)
    return tuple(x.split(chosen, a.get("axis", 0)) if chosen else x.chunk(a["outputs"], a.get("axis", 0)))


def _pad_operator(a: Attributes, x: Tensor, pads: Any = None, value: Any = None, axes: Any = None) -> Tensor:
    amounts, chosen = _setting(a, "pads", pads), _setting(a, "axes", axes) or range(x.ndim)
    before, after = [0] * x.ndim, [0] * x.ndim
    for place, axis in enumerate(chosen):
        before[axis], after[axis] = amounts[place], amounts[place + len(chosen)]
    if a.get("mode", "constant") == "constant":
        return _pad(x, before, after, a.get("value", 0.0) if value is None else float(value))
    sides = [side for axis in range(x.ndim - 1, 1, -1) for side in (before[axis], after[axis])]
    return F.pad(x, sides, {"edge": "replicate", "wrap": "circular", "reflect": "reflect"}[a["mode"]])


def _clip(a: Attributes, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    least, most = a.get("min") if low is None else low.item(), a.get("max") if high is None else high.item()
    return x if least is None and most is None else x.clamp(least, most)


def _layer_norm(a: Attributes, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.layer_norm(x, x.shape[a.get("axis", -1) :], scale, bias, a.get("epsilon", 1e-5))


def _filled(a: Attributes, shape: Tensor) -> Tensor:
    value = a.get("value", torch.zeros(1))
    within("DECODED_BYTES", 4 * math.prod(shape.tolist()), "A constant")
    return torch.full(shape.tolist(), value.item(), dtype=value.dtype)


def _recurrent(order: list[int]) -> Operator:
    """`order` lists ONNX's gates in torch's order."""

    def apply(
        a: Attributes, x: Tensor, w: Tensor, r: Tensor, bias: Any = None, lengths: Any = None, *state: Any
    ) -> Any:
        lstm, directions, units = len(order) == 4, len(w), a["hidden_size"]
        odd = (
            a.keys() & {"activations", "clip"}
            or a.get("layout")
            or a.get("input_forget")
            or a.get("direction") == "reverse"
        )
        if odd or lengths is not None or len(state) > 2 or not (lstm or a.get("linear_before_reset")):
            raise ValueError("this form of LSTM or GRU is not supported, only those that PyTorch exports")
        rows = torch.arange(len(order) * units).view(-1, units)[order].flatten()
        parts = [[w[d], r[d], *(() if bias is None else bias[d].chunk(2))] for d in range(directions)]
        given = [*state, None, None][: 1 + lstm]
        start = [
            x.new_zeros(directions, x.shape[1], units) if s is None else rebatch.fit(s, {1: x.shape[1]}).to(x.device)
            for s in given
        ]
        run: Any = torch.lstm if lstm else torch.gru
        weights = [part[rows] for direction in parts for part in direction]
        out, *last = run(
            x, start if lstm else start[0], weights, bias is not None, 1, 0.0, False, directions == 2, False
        )
        return out.unflatten(2, (directions, units)).transpose(1, 2), *last

    return apply


OPERATORS: dict[str, Operator] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": _gemm,
    "LSTM": _recurrent([0, 2, 3, 1]),
    "GRU": _recurrent([1, 0, 2]),
    "Einsum": lambda a, *inputs: torch.einsum(a["equation"], *inputs),
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalAveragePool": lambda a, x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda a, x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "BatchNormalization": lambda a, x, scale, bias, mean, var: F.batch_norm(
        x, mean, var, scale, bias, eps=a.get("epsilon", 1e-5)
    ),
    "InstanceNormalization": lambda a, x, scale, bias: F.instance_norm(
        x, weight=scale, bias=bias, eps=a.get("epsilon", 1e-5)
    ),
    "LayerNormalization": _layer_norm,
    "LRN": lambda a, x: F.local_response_norm(
        x, a["size"], a.get("alpha", 1e-4), a.get("beta", 0.75), a.get("bias", 1.0)
    ),
    "Softmax": _softmax(torch.softmax),
    "LogSoftmax": _softmax(torch.log_softmax),
    "LeakyRelu": lambda a, x: F.leaky_relu(x, a.get("alpha", 0.01)),
    "PRelu": lambda a, x, slope: torch.where(x < 0, x * slope, x),
    "Elu": lambda a, x: F.elu(x, a.get("alpha", 1.0)),
    "Gelu": lambda a, x: F.gelu(x, approximate=a.get("approximate", "none")),
    "HardSigmoid": lambda a, x: (x * a.get("alpha", 0.2) + a.get("beta", 0.5)).clamp(0, 1),
    "Clip": _clip,
    "Dropout": lambda a, x, *_: x,
    "Identity": lambda a, x: x,
    "Cast": lambda a, x: x.to(DTYPES[a["to"]]),
    "CastLike": lambda a, x, like: x.to(like.dtype),
    "Constant": lambda a: torch.tensor(next(value for key, value in a.items() if key.startswith("value_"))),
    "ConstantOfShape": _filled,
    "Range": lambda a, *ends: torch.arange(*(end.item() for end in ends)),
    "Shape": lambda a, x: torch.tensor(x.shape[a.get("start", 0) : a.get("end")], dtype=torch.int64),
    "Reshape": lambda a, x, target: x.reshape(target_shape(a, x.shape, target)),
    "Flatten": lambda a, x: x.reshape(math.prod(x.shape[: a.get("axis", 1)]), -1),
    "Transpose": lambda a, x: x.permute(a.get("perm") or list(reversed(range(x.ndim)))),
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Concat": lambda a, *parts: rebatch.concatenate(parts, a["axis"]),
    "Expand": lambda a, x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Tile": lambda a, x, counts: x.repeat(counts.tolist()),
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "Pad": _pad_operator,
    "Where": lambda a, condition, x, y: torch.where(condition.to(x.device), x, y),
    "ArgMax": lambda a, x: x.argmax(a.get("axis", 0), keepdim=bool(a.get("keepdims", 1))),
    "Div": _binary(lambda x, y: torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc")),
    "Mod": lambda a, x, y: torch.fmod(x, y) if a.get("fmod") else torch.remainder(x, y),
}
_BINARY: dict[str, Any] = {
    "MatMul": torch.matmul, "Add": torch.add, "Sum": torch.add, "Sub": torch.sub, "Mul": torch.mul, "Pow": torch.pow,
    "Max": torch.maximum, "Min": torch.minimum, "Equal": torch.eq, "Greater": torch.gt, "GreaterOrEqual": torch.ge,
    "Less": torch.lt, "LessOrEqual": torch.le, "And": torch.logical_and, "Or": torch.logical_or,
}  # fmt: skip
_UNARY: dict[str, Any] = {
    "Relu": torch.relu, "Selu": torch.selu, "Sigmoid": torch.sigmoid, "Tanh": torch.tanh, "Softplus": F.softplus,
    "HardSwish": F.hardswish, "Mish": F.mish, "Erf": torch.erf, "Sqrt": torch.sqrt, "Exp": torch.exp, "Log": torch.log,
    "Neg": torch.neg, "Abs": torch.abs, "Reciprocal": torch.reciprocal, "Floor": torch.floor, "Ceil": torch.ceil,
    "Sin": torch.sin, "Cos": torch.cos, "Not": torch.logical_not, "IsNaN": torch.isnan, "Softsign": F.softsign,
}  # fmt: skip
_REDUCTIONS: dict[str, Any] = {
    "Mean": torch.mean, "Sum": torch.sum, "Max": torch.amax, "Min": torch.amin, "L2": torch.linalg.vector_norm,
}  # fmt: skip
OPERATORS |= {name: _binary(function) for name, function in _BINARY.items()}
OPERATORS |= {name: _unary(function) for name, function in _UNARY.items()}
OPERATORS |= {f"Reduce{name}": _reduce(function) for name, function in _REDUCTIONS.items()}
