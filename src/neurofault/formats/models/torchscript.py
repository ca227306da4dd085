"""TorchScript. Its own runtime hides every operation from Python, so the graph is interpreted here."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from neurofault.base.errors import InputError, reading
from neurofault.core import Model, ModelOrigin
from neurofault.formats.models.checkpoint import refusal
from neurofault.formats.models.native import in_chunks, tensors_of
from neurofault.formats.models.rebatch import refuse_training

Values = dict[int, Any]
Step = Callable[[Values], None]


def read(path: Path, trust: bool) -> Model:
    if not trust:
        raise refusal(path, "is a TorchScript program")
    with reading(path, "TorchScript"):
        return from_module(torch.jit.load(path, map_location="cpu"), (path,))


def from_module(script: torch.jit.ScriptModule, files: tuple[Path, ...] = ()) -> Model:
    def write(path: Path, changed: nn.Module) -> None:
        torch.jit.save(_current(changed), path)

    suffixes = (*(file.suffix.lower() for file in files), ".pt", ".pth", ".ts")
    return Model(Interpreted(script), origin=ModelOrigin("TorchScript", "", files, write, suffixes))


class Interpreted(nn.Module):
    """Holds the script's tensors as ordinary parameters and buffers, under their own names and in the same memory."""

    runtime = "TorchScript's own runtime"

    def __init__(self, script: Any) -> None:
        super().__init__()
        _mirror(script, self)
        graph = script.inlined_graph
        for node in graph.nodes():
            if node.kind() in ("aten::dropout", "aten::dropout_", "aten::feature_dropout", "aten::batch_norm"):
                refuse_training(node.kind(), [value.toIValue() for value in node.inputs()])
        self.run = _block(graph)
        self.named_inputs = {
            one.name: None for one in script.forward.schema.arguments[1:] if not one.has_default_value()
        }
        vars(self).update(script=script, graph=graph)

    def forward(self, *inputs: Tensor) -> Any:
        defaults = [one.default_value for one in vars(self)["script"].forward.schema.arguments[1 + len(inputs) :]]
        return self.run({}, [self, *inputs, *defaults])[0]

    def native(self, batches: list[Any]) -> list[Any]:
        script = _current(self).eval()
        return [in_chunks(lambda *inputs: script(*(one.cpu() for one in inputs)), x) for x in batches]

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (_bytes(_current(self)),)


def _bytes(script: torch.jit.ScriptModule) -> bytes:
    buffer = io.BytesIO()
    torch.jit.save(script, buffer)
    return buffer.getvalue()


def _current(module: nn.Module) -> Any:
    """A copy of the script on the CPU with the module's tensors, which may since have left the script's memory."""
    script, now = torch.jit.load(io.BytesIO(_bytes(vars(module)["script"])), map_location="cpu"), tensors_of(module)
    for name, tensor in tensors_of(script).items():
        tensor.detach().copy_(now[name].detach())
    return script


def _from_bytes(saved: bytes) -> Interpreted:
    return Interpreted(torch.jit.load(io.BytesIO(saved), map_location="cpu"))


def _mirror(script: Any, holder: nn.Module) -> nn.Module:
    vars(holder).update(script=script, training=getattr(script, "training", False))
    for name, tensor in script.named_parameters(recurse=False):
        holder.register_parameter(name, nn.Parameter(tensor.detach(), tensor.requires_grad))
    for name, tensor in script.named_buffers(recurse=False):
        holder.register_buffer(name, tensor.detach())
    for name, child in script._modules.items():  # noqa: SLF001
        holder.add_module(name, _mirror(child, nn.Module()))
    return holder


def _attribute(holder: Any, name: str) -> Any:
    if name == "_flat_weights":
        return [getattr(holder, weight) for weight in holder.script._flat_weights_names]  # noqa: SLF001
    return getattr(holder if hasattr(holder, name) else holder.script, name)


def _block(block: Any) -> Callable[[Values, list[Any]], list[Any]]:
    inputs, outputs = [v.unique() for v in block.inputs()], [v.unique() for v in block.outputs()]
    steps = [_step(node) for node in block.nodes()]

    def run(values: Values, arguments: list[Any]) -> list[Any]:
        values.update(zip(inputs, arguments, strict=True))
        for step in steps:
            step(values)
        return [values[output] for output in outputs]

    return run


def _step(node: Any) -> Step:
    inputs, outputs = [v.unique() for v in node.inputs()], [v.unique() for v in node.outputs()]
    blocks = [_block(block) for block in node.blocks()]
    operation = None if blocks else _operation(node)
    many = len(outputs) != 1 or node.kind().endswith("Unpack")

    def step(values: Values) -> None:
        arguments = [values[key] for key in inputs]
        if operation is not None:
            result = operation(*arguments)
            results = result if many else [result]
        elif node.kind() == "prim::If":
            results = blocks[0 if arguments[0] else 1](values, [])
        else:  # prim::Loop
            most, going, *results = arguments
            for turn in range(most):
                if not going:
                    break
                going, *results = blocks[0](values, [turn, *results])
        values.update(zip(outputs, results if outputs else (), strict=True))

    return step


def _raise(message: str, *_: Any) -> None:
    raise RuntimeError(message)


# Operations on Python's own values, which ATen would copy or cannot take.
_PLAIN: dict[str, Callable[..., Any]] = {
    "prim::ListConstruct": lambda *items: list(items),
    "prim::TupleConstruct": lambda *items: items,
    "prim::DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "prim::TupleIndex": lambda items, index: items[index],
    "prim::NumToTensor": torch.tensor,
    "prim::Uninitialized": lambda: None,
    "prim::RaiseException": _raise,
    "aten::__is__": lambda a, b: a is b,
    "aten::__isnot__": lambda a, b: a is not b,
    "aten::__getitem__": lambda items, key: items[key],
    "aten::len": len,
    "aten::list": list,
    "aten::add.t": lambda first, second: first + second,
    "aten::slice.t": lambda items, *ends: items[slice(*ends)],
    "aten::append": lambda items, item: items.append(item) or items,
    "aten::format": lambda text, *items: text.format(*items),
    "aten::is_autocast_enabled": lambda *_: True,  # turns attention away from a fused path that has no gradient
    "aten::warn": lambda *_: None,
    "aten::Int": int,
    "aten::Bool": bool,
    "aten::Float": float,
    "aten::_convolution": lambda *args: torch.convolution(*args[:9]),
    **dict.fromkeys(("prim::ListUnpack", "prim::TupleUnpack", "prim::unchecked_cast"), lambda value: value),
}


def _operation(node: Any) -> Callable[..., Any]:
    kind = node.kind()
    if kind == "prim::Constant":
        constant = None if node.output().type().kind() == "FunctionType" else node.output().toIValue()
        return lambda: constant
    if kind == "prim::GetAttr":
        return lambda holder: _attribute(holder, node.s("name"))
    if kind in _PLAIN:
        return _PLAIN[kind]
    if node.schema() == "(no schema)":
        return lambda *_: _raise(f"the TorchScript operation {kind} is not supported; give the model as file.py:name")
    schema = torch._C.parse_schema(node.schema())  # noqa: SLF001
    if f"{kind}.{schema.overload_name}" in _PLAIN:
        return _PLAIN[f"{kind}.{schema.overload_name}"]
    space, name = kind.split("::")
    if not hasattr(getattr(torch.ops, space), name):
        raise InputError(f"The TorchScript operation {kind} is not available. Give the model as file.py:name.")
    operator = getattr(getattr(getattr(torch.ops, space), name), schema.overload_name or "default")
    keywords = [argument.name for argument in schema.arguments if argument.kwarg_only]
    count = len(list(node.inputs())) - len(keywords)
    return lambda *args: operator(*args[:count], **dict(zip(keywords, args[count:], strict=True)))
