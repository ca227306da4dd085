"""What torch's operations mean to us, by name. Eager functions, tensor methods and ATen operators share names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from string import ascii_letters
from typing import Any

from torch import Tensor

CONVOLUTIONS = {f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)} | {"convolution"}
RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
CELLS = {f"{name}_cell" for name in RECURRENT}
ATTENTION = "multi_head_attention_forward"
PRODUCTS = {"matmul", "mm", "addmm", "inner", "tensordot", "einsum"}  # either factor may be the weight
WEIGHTED = CONVOLUTIONS | RECURRENT | CELLS | PRODUCTS | {"linear", "bilinear", ATTENTION}
OTHER_PRODUCTS = {"bmm", "baddbmm", "mv", "addmv", "cdist"}  # no layers, but what feeds one with a weight is hidden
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
RESHAPES = {"view", "view_as", "reshape", "reshape_as", "flatten", "squeeze", "unsqueeze", "unflatten"}
SELECTIONS = {"getitem", "select", "slice", "narrow", "index_select", "chunk", "split", "split_with_sizes", "unbind"}
SCATTERS = {"setitem", "index_add", "index_copy", "index_put", "scatter", "scatter_add", "masked_scatter"}
STEPS = {"round", "floor", "ceil", "trunc", "sign", "fix"}  # their gradient is 0 everywhere
SQUASHES = {"softmax", "log_softmax", "sigmoid"}
CLOSING = SQUASHES | {"log", "exp"}


@lru_cache(maxsize=4096)
def name_of(func: Callable[..., Any]) -> str:
    """`torch.relu`, `Tensor.relu_` and `aten.relu.default` are all "relu"."""
    name = getattr(func, "__name__", "")
    if name == "__get__":  # a property, such as `.T`
        name = getattr(getattr(func, "__self__", None), "__name__", "")
    name = name.split(".")[0].strip("_").removeprefix("special_").removeprefix("linalg_")
    return "sigmoid" if name == "expit" else name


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


def swap(value: Any, change: Callable[[Any], Any]) -> Any:
    """Nested arguments, with `change` applied to each leaf."""
    if type(value) in (tuple, list):
        return type(value)(swap(item, change) for item in value)
    if type(value) is dict:
        return {key: swap(item, change) for key, item in value.items()}
    return change(value)


@dataclass(frozen=True)
class Operands:
    """The parts of a weighted call."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None = None
    axes: tuple[int, ...] = (0,)  # of the weight: these run over the output's features, such as (heads, width)
    features: int = -1  # of the output: the first of those axes
    summed: tuple[int, ...] = ()  # of x: what a product sums over, in the weight's order

    def with_inputs_last(self) -> "Operands":
        """With x arranged as `linear` would take it."""
        count = len(self.summed)
        if not count:
            return self
        return replace(self, x=self.x.movedim(self.summed, tuple(range(-count, 0))).flatten(-count), summed=(-1,))


_ARGUMENTS = {
    "linear": ("input", "weight", "bias"),
    "bilinear": ("input1", "input2", "weight", "bias"),
    "matmul": ("input", "other"),
    "inner": ("input", "other"),
    "mm": ("input", "mat2"),
    "addmm": ("input", "mat1", "mat2"),
    "tensordot": ("a", "b", "dims", "dims_other"),
} | dict.fromkeys(CONVOLUTIONS, ("input", "weight", "bias", "stride", "padding", "dilation", "transposed"))


def operands(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], weight_first: bool = False) -> Operands | None:
    """None for a form of the call that has no neurons of ours. `weight_first` reads a product as in `W @ x`."""
    if name in _ARGUMENTS and (kwargs or len(args) < len(_ARGUMENTS[name])):
        args = [*args, *map(kwargs.get, _ARGUMENTS[name][len(args) :])]
    if name in PRODUCTS:
        return _product(name, args, weight_first)
    if name == "linear":
        return Operands(*args[:3])
    if name in CONVOLUTIONS:
        transposed = "transpose" in name or (name == "convolution" and args[6])
        return Operands(args[0], args[1], args[2], (int(transposed),), 1)
    if name == "bilinear":
        return Operands(args[0], args[2], args[3])
    if name == ATTENTION:  # its neurons are those of the output projection
        return Operands(args[0], args[11], args[12])
    if name in RECURRENT and not isinstance(args[3], list | tuple):  # else the sequences are packed
        return Operands(args[0], args[2][0])
    return Operands(args[0], args[2]) if name in CELLS else None


def _product(name: str, args: Sequence[Any], weight_first: bool) -> Operands | None:
    """Every product is read as the einsum that it equals."""
    factors = list(tensors(args[1:])) if name == "einsum" else args[1:3] if name == "addmm" else args[:2]
    if len(factors) != 2 or not (isinstance(factors[0], Tensor) and isinstance(factors[1], Tensor)):
        return None
    x, weight = factors[::-1] if weight_first else factors
    if name == "einsum":
        equation = args[0]
    elif name == "tensordot":
        equation = _tensordot(factors[0].ndim, factors[1].ndim, args[2] if args[3] is None else args[2:4])
    elif weight.ndim != 2:
        return None
    elif name == "inner":
        equation = "oi,...i->o..." if weight_first else "...i,oi->...o"
    else:
        equation = "oi,...it->...ot" if weight_first else "...i,io->...o"
    found = _einsum(equation, weight_first) if isinstance(equation, str) else None
    return found and Operands(x, weight, args[0] if name == "addmm" else None, *found)


def _tensordot(first: int, second: int, dims: Any) -> str:
    dims = dims.tolist() if isinstance(dims, Tensor) else 2 if dims is None else dims
    dims = dims[0] if not isinstance(dims, int) and len(dims) == 1 else dims
    a, b = list(ascii_letters[:first]), list(ascii_letters[first : first + second])
    for own, other in zip(*((range(-dims, 0), range(dims)) if isinstance(dims, int) else dims), strict=False):
        b[other] = a[own]
    return f"{''.join(a)},{''.join(b)}"


@lru_cache(maxsize=256)
def _einsum(equation: str, weight_first: bool) -> tuple[tuple[int, ...], int, tuple[int, ...]] | None:
    """The `axes`, `features` and `summed` of `Operands`. The features are the axes that only the weight brings."""
    inputs, arrow, out = equation.replace(" ", "").replace("...", ".").partition("->")
    x, weight = inputs.split(",")[:: -1 if weight_first else 1]
    if not arrow:
        out = "." * ("." in inputs) + "".join(sorted(a for a in inputs if a.isalpha() and inputs.count(a) == 1))
    new = "".join(letter for letter in out if letter in weight and letter not in x)
    if not new or new not in out or "." in weight:
        return None

    def place(letter: str, term: str) -> int:
        return term.index(letter) - len(term) * ("." in term[: term.index(letter)])

    summed = tuple(place(letter, x) for letter in weight if letter in x and letter not in out)
    return tuple(map(weight.index, new)), place(new[0], out), summed
