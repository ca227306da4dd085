"""TorchScript. Its own runtime hides every operation from Python, so the graph is interpreted here."""

import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from neurofault.core import Model, ModelSource
from neurofault.core.errors import InputError, reading
from neurofault.io.models.checkpoint import refusal
from neurofault.io.models.native import in_chunks, tensors_of
from neurofault.io.models.rebatch import refuse_training

Values = dict[int, Any]  # The graph's values so far, by their unique numbers.
Instruction = Callable[[Values], None]
BlockRunner = Callable[[Values, list[Any]], list[Any]]

DEVICE = -1  # among the values: the device of the inputs
DEPEND_ON_TRAIN_MODE = ("aten::dropout", "aten::dropout_", "aten::feature_dropout", "aten::batch_norm")


def read(path: Path, trust: bool) -> Model:
    if not trust:
        raise refusal(path, "is a TorchScript program")
    with reading(path, "TorchScript"):
        return from_module(torch.jit.load(path, map_location="cpu"), (path,))


def from_module(script: torch.jit.ScriptModule, files: tuple[Path, ...] = ()) -> Model:
    file_suffixes = [file.suffix.lower() for file in files]
    source = ModelSource("TorchScript", files=files, write=_write, suffixes=(*file_suffixes, ".pt", ".pth", ".ts"))
    return Model(Interpreted(script), source=source)


def _write(path: Path, module: nn.Module) -> None:
    torch.jit.save(_current_script(module), path)


class Interpreted(nn.Module):
    """Holds the script's tensors as ordinary parameters and buffers, under their own names and in the same memory."""

    runtime = "TorchScript's own runtime"
    script: Any

    def __init__(self, script: Any) -> None:
        super().__init__()
        _mirror(script, self)
        graph = script.inlined_graph
        for node in graph.nodes():
            if node.kind() in DEPEND_ON_TRAIN_MODE:
                refuse_training(node.kind(), [value.toIValue() for value in node.inputs()])
        self.has_quantized_operations = any(node.kind().startswith("quantized::") for node in graph.nodes())
        self.run = _block_runner(graph)
        self.named_inputs = {
            argument.name: None for argument in _forward_arguments(script) if not argument.has_default_value()
        }
        # A plain assignment would register the script as a submodule.
        vars(self).update(script=script, graph=graph)

    def forward(self, *inputs: Tensor) -> Any:
        left_out = _forward_arguments(self.script)[len(inputs) :]
        defaults = [argument.default_value for argument in left_out]
        return self.run({DEVICE: inputs[0].device}, [self, *inputs, *defaults])[0]

    def native(self, batches: list[Any]) -> list[Any]:
        script = _current_script(self).eval()

        def run(*inputs: Tensor) -> Any:
            return script(*(x.cpu() for x in inputs))

        return [in_chunks(run, batch) for batch in batches]

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (_to_bytes(_current_script(self)),)


def _forward_arguments(script: Any) -> list[Any]:
    """The parameters of the script's `forward`, without `self`."""
    return script.forward.schema.arguments[1:]


def _to_bytes(script: torch.jit.ScriptModule) -> bytes:
    buffer = io.BytesIO()
    torch.jit.save(script, buffer)
    return buffer.getvalue()


def _current_script(module: nn.Module) -> Any:
    """A copy of the script on the CPU with the module's tensors, which may since have left the script's memory."""
    saved = _to_bytes(vars(module)["script"])
    script = torch.jit.load(io.BytesIO(saved), map_location="cpu")
    current = tensors_of(module)
    for name, tensor in tensors_of(script).items():
        tensor.detach().copy_(current[name].detach())
    return script


def _from_bytes(saved: bytes) -> Interpreted:
    return Interpreted(torch.jit.load(io.BytesIO(saved), map_location="cpu"))


def _mirror(script: Any, holder: nn.Module) -> nn.Module:
    """Gives `holder` the parameters, buffers and submodules of the script."""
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
    owner = holder if hasattr(holder, name) else holder.script
    return getattr(owner, name)


def _numbers(values: Iterable[Any]) -> list[int]:
    return [value.unique() for value in values]


def _block_runner(block: Any) -> BlockRunner:
    """A function that runs the graph, or a branch or a loop body in it."""
    inputs = _numbers(block.inputs())
    outputs = _numbers(block.outputs())
    instructions = [_instruction(node) for node in block.nodes()]

    def run(values: Values, arguments: list[Any]) -> list[Any]:
        values.update(zip(inputs, arguments, strict=True))
        for instruction in instructions:
            instruction(values)
        return [values[output] for output in outputs]

    return run


def _instruction(node: Any) -> Instruction:
    """A function that runs the node, and adds its results to the values."""
    inputs = _numbers(node.inputs())
    outputs = _numbers(node.outputs())
    blocks = [_block_runner(block) for block in node.blocks()]
    operation = None if blocks else _operation(node)
    returns_sequence = len(outputs) != 1 or node.kind().endswith("Unpack")
    is_constant = node.kind() == "prim::Constant"

    def run(values: Values) -> None:
        arguments = [values[number] for number in inputs]
        if operation is not None:
            result = operation(*arguments)
            if is_constant:
                result = _on_device(result, values[DEVICE])
            results = result if returns_sequence else [result]
        elif node.kind() == "prim::If":
            condition = arguments[0]
            branch = blocks[0] if condition else blocks[1]
            results = branch(values, [])
        else:
            results = _run_loop(blocks[0], values, arguments)
        if outputs:
            values.update(zip(outputs, results, strict=True))

    return run


def _on_device(constant: Any, device: torch.device) -> Any:
    """A traced graph has the device that it was traced on among its constants. Lone numbers work on any device."""
    if isinstance(constant, torch.device):
        return device
    return constant.to(device) if isinstance(constant, Tensor) and constant.ndim else constant


def _run_loop(body: BlockRunner, values: Values, arguments: list[Any]) -> list[Any]:
    """Runs a `prim::Loop`, and returns the values that it carries from one iteration to the next."""
    most_iterations, condition, *carried = arguments
    for iteration in range(most_iterations):
        if not condition:
            break
        condition, *carried = body(values, [iteration, *carried])
    return carried


def _append(items: list[Any], item: Any) -> list[Any]:
    items.append(item)
    return items


def _raise(message: str, *_: Any) -> None:
    raise RuntimeError(message)


# These operations work on Python's own values, which ATen would copy or cannot take.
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
    "aten::append": _append,
    "aten::format": lambda text, *items: text.format(*items),
    # This keeps attention layers off their fused path, which has no gradient.
    "aten::is_autocast_enabled": lambda *_: True,
    "aten::warn": lambda *_: None,
    "aten::Int": int,
    "aten::Bool": bool,
    "aten::Float": float,
    "aten::_convolution": lambda *args: torch.convolution(*args[:9]),
    "prim::ListUnpack": lambda items: items,
    "prim::TupleUnpack": lambda items: items,
    "prim::unchecked_cast": lambda value: value,
}


def _operation(node: Any) -> Callable[..., Any]:
    kind = node.kind()
    if kind == "prim::Constant":
        is_function = node.output().type().kind() == "FunctionType"
        constant = None if is_function else node.output().toIValue()
        return lambda: constant
    if kind == "prim::GetAttr":
        return lambda holder: _attribute(holder, node.s("name"))
    if kind in _PLAIN:
        return _PLAIN[kind]
    if node.schema() == "(no schema)":
        return lambda *_: _raise(f"the TorchScript operation {kind} is not supported; give the model as file.py:name")
    schema = torch._C.parse_schema(node.schema())  # noqa: SLF001
    overload = f"{kind}.{schema.overload_name}"
    if overload in _PLAIN:
        return _PLAIN[overload]
    return _torch_operation(node, schema)


def _torch_operation(node: Any, schema: Any) -> Callable[..., Any]:
    """The node's operator in `torch.ops`, as a function that takes all its arguments by position."""
    namespace_name, name = node.kind().split("::")
    namespace = getattr(torch.ops, namespace_name)
    if not hasattr(namespace, name):
        raise InputError(f"The TorchScript operation {node.kind()} is not available. Give the model as file.py:name.")
    overloads = getattr(namespace, name)
    operator = getattr(overloads, schema.overload_name or "default")
    keywords = [argument.name for argument in schema.arguments if argument.kwarg_only]
    positional_count = len(list(node.inputs())) - len(keywords)

    def run(*args: Any) -> Any:
        kwargs = dict(zip(keywords, args[positional_count:], strict=True))
        return operator(*args[:positional_count], **kwargs)

    return run
