"""What torch's operations mean to us, by name. Eager functions, tensor methods and ATen operators share names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from torch import Tensor

CONVOLUTIONS = {f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)} | {"convolution"}
RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
CELLS = {f"{name}_cell" for name in RECURRENT}
ATTENTION = "multi_head_attention_forward"
WEIGHTED = CONVOLUTIONS | RECURRENT | CELLS | {"linear", "matmul", "mm", "addmm", "einsum", ATTENTION}
BATCH_NORMS = {"batch_norm", "native_batch_norm", "native_batch_norm_legit_no_training"}
ARITHMETIC = {"add", "radd", "iadd", "sub", "subtract", "isub", "mul", "rmul", "imul", "multiply", "div", "truediv"}
ACTIVATIONS = {
    "relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "celu", "gelu", "silu", "mish", "sigmoid", "tanh",
    "hardtanh", "hardswish", "hardsigmoid", "softplus", "softsign", "clamp", "clip", "clamp_min",
}  # fmt: skip
# Exporters and users spell activations out: GELU with erf, SiLU as x * sigmoid(x).
CURVES = ACTIVATIONS | {"erf", "exp", "log", "log1p", "abs", "pow", "where", "maximum", "minimum"}
ELEMENTWISE = CURVES | ARITHMETIC | {"neg", "rsub", "lt", "gt", "le", "ge"}
UNCHANGED = {
    "contiguous", "clone", "to", "float", "double", "half", "type", "type_as", "as_tensor", "alias", "dropout",
    "dropout1d", "dropout2d", "dropout3d", "feature_dropout",
}  # fmt: skip
PERMUTATIONS = {"permute", "transpose", "movedim", "moveaxis", "swapaxes", "t", "T", "mT", "numpy_T"}
RESHAPES = {"view", "reshape", "flatten", "squeeze", "unsqueeze", "unflatten"}
SELECTIONS = {"getitem", "select", "slice", "narrow", "index_select", "chunk", "split", "split_with_sizes", "unbind"}
SCATTERS = {"setitem", "index_add", "index_copy", "index_put", "scatter", "scatter_add", "masked_scatter"}
SQUASHES = {"softmax", "log_softmax", "sigmoid"}


@lru_cache(maxsize=4096)
def name_of(func: Callable[..., Any]) -> str:
    """`torch.relu`, `Tensor.relu_` and `aten.relu.default` are all "relu"."""
    name = getattr(func, "__name__", "")
    if name == "__get__":  # a property, such as `.T`
        name = getattr(getattr(func, "__self__", None), "__name__", "")
    return name.split(".")[0].strip("_")


def in_place(func: Callable[..., Any]) -> bool:
    name = getattr(func, "__name__", "").split(".")[0]
    return name in ("__iadd__", "__imul__", "__isub__", "__setitem__") or (name[-1:] == "_" and name[-2:] != "__")


def tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors(item)


def positional(args: Sequence[Any], kwargs: dict[str, Any] | None) -> tuple[Sequence[Any], dict[str, Any]]:
    """A call's arguments, with `input=x` moved to the first place."""
    if args or not kwargs or "input" not in kwargs:
        return args, kwargs or {}
    return (kwargs["input"],), {key: value for key, value in kwargs.items() if key != "input"}


def swap(value: Any, replace: Callable[[Any], Any]) -> Any:
    """Nested arguments, with `replace` applied to each leaf."""
    if type(value) in (tuple, list):
        return type(value)(swap(item, replace) for item in value)
    if type(value) is dict:
        return {key: swap(item, replace) for key, item in value.items()}
    return replace(value)


@dataclass(frozen=True)
class Operands:
    """The parts of a weighted call."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None = None
    axis: int = 0  # of the weight: runs over the output's features
    features: int = -1  # of the output


def operands(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Operands | None:
    """None for a form of the call that has no neurons of ours."""
    if name in CONVOLUTIONS or name == "linear":
        named = dict(zip(("input", "weight", "bias"), args, strict=False)) | dict(kwargs)
        transposed = "transpose" in name or (name == "convolution" and args[6])
        return Operands(
            named["input"], named["weight"], named.get("bias"), int(transposed), -1 if name == "linear" else 1
        )
    if name in ("matmul", "mm") and len(args) == 2 and args[1].ndim == 2:
        return Operands(args[0], args[1], axis=1)
    if name == "addmm" and len(args) == 3:
        return Operands(args[1], args[2], args[0], axis=1)
    if name == "einsum":
        return _einsum(args[0], list(tensors(args[1:])))
    if name == ATTENTION:  # its neurons are those of the output projection
        return Operands(args[0], args[11], args[12])
    if name in RECURRENT and not isinstance(args[3], list | tuple):  # else the sequences are packed
        return Operands(args[0], args[2][0])
    return Operands(args[0], args[2]) if name in CELLS else None


def _einsum(equation: Any, parts: list[Tensor]) -> Operands | None:
    if not isinstance(equation, str) or len(parts) != 2 or "->" not in equation:
        return None
    inputs, out = equation.replace(" ", "").split("->")
    first, second = inputs.split(",")
    new = [letter for letter in second if letter not in first]
    return Operands(parts[0], parts[1], axis=second.index(new[0])) if new == [out[-1:]] else None
