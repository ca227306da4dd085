"""Matches an ONNX graph's nodes with our operators, and refuses by name whatever they would not read."""

import functools
import inspect
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from neurofault.base.errors import InputError, require
from neurofault.formats.models.onnx_operators import OPERATORS, OUTPUTS
from neurofault.formats.models.onnx_tensors import DTYPES, stored, to_torch

DOMAINS = ("", "ai.onnx")
CURE = "Give the model in the format that it was exported from."
QUANTIZED = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits", "QGemm", "QAttention")  # in operators' names
# Attributes that cannot change an answer of ours, whatever their value.
HARMLESS = {
    "kernel_shape", "hidden_size",  # repeat the shape of the weights
    "momentum", "seed",  # count in training only
    "stash_type", "softmax_precision",  # the precision of intermediate values
    "saturate", "round_mode", "extrapolation_value", "activation_alpha", "activation_beta",  # serve refused forms only
    "storage_order", "qk_matmul_output_mode",  # serve refused outputs only
    "broadcast", "is_test", "consumed_inputs", "output_sequence",  # hints to the runtimes of opsets before 7
}  # fmt: skip


@dataclass(frozen=True)
class Node:
    operator: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]  # the operator's keyword arguments
    last_uses: tuple[str, ...]  # values that can be freed afterwards


def read_nodes(proto: Any, file: str) -> list[Node]:
    """The nodes that compute something, in order."""
    graph, constants = proto.graph, {name for name, _ in stored(proto.graph)}
    calls = [node for node in graph.node if node.output[0] not in constants]
    _refuse_operators(calls, file)
    opset = max((entry.version for entry in proto.opset_import if entry.domain in DOMAINS), default=1)
    results = {value.name for value in graph.output}
    last = {name: place for place, node in enumerate(calls) for name in node.input if name and name not in results}
    nodes, used = [], results | last.keys()
    problems = list(_odd_types(graph))
    for place, node in enumerate(calls):
        schema = _schema(node.op_type, opset)
        inputs = list(node.input)
        while inputs and not inputs[-1]:
            inputs.pop()
        attributes, unread = _attributes(node, schema, {"opset": opset, "outputs": len(node.output)})
        problems += [f"{node.op_type} with {what}" for what in (*unread, *_unread_ends(node, schema, used))]
        freed = tuple({name for name in inputs if last.get(name) == place})
        nodes.append(Node(node.op_type, node.name, tuple(inputs), tuple(node.output), attributes, freed))
    if problems:
        listed = "; ".join(dict.fromkeys(problems))
        cure = "Call model.eval() first, and export it again." if "training_mode" in listed else CURE
        raise InputError(f"{file} uses what is not supported: {listed}. {cure}")
    return nodes


def _refuse_operators(calls: list[Any], file: str) -> None:
    unknown = sorted(
        {str(node.op_type) for node in calls if node.op_type not in OPERATORS and node.domain in DOMAINS}
        | {f"{node.domain}.{node.op_type}" for node in calls if node.domain not in DOMAINS}
    )
    if quantized := [name for name in unknown if any(part in name for part in QUANTIZED)]:
        raise InputError(f"{file} is quantized: it uses {', '.join(quantized)}. {CURE}")
    if unknown:
        raise InputError(f"{file} uses operators that are not supported: {', '.join(unknown)}. {CURE}")


def _schema(operator: str, opset: int) -> Any:
    defs = require("onnx", "onnx").defs
    try:
        return defs.get_schema(operator, opset)
    except defs.SchemaError:  # onnxruntime's optimizer writes LayerNormalization into opsets that lack it
        return defs.get_schema(operator)


def _type_name(code: int) -> str:
    return require("onnx", "onnx").TensorProto.DataType.Name(code).lower()


def _odd_types(graph: Any) -> Iterator[str]:
    odd = {
        value.name: _type_name(value.type.tensor_type.elem_type)
        if value.type.HasField("tensor_type")
        else str(value.type.WhichOneof("value")).removesuffix("_type")
        for value in graph.input
        if value.type.tensor_type.elem_type not in DTYPES
    }
    odd |= {name: _type_name(tensor.data_type) for name, tensor in stored(graph) if tensor.data_type not in DTYPES}
    odd |= {tensor.values.name: "sparse tensor" for tensor in graph.sparse_initializer}
    readers = {name: node.op_type for node in graph.node for name in node.input}
    return (f"{readers.get(name, 'Constant')} with a value of type {kind}" for name, kind in odd.items())


@functools.cache
def _parameters(operator: str) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(OPERATORS[operator]).parameters)


def _attributes(node: Any, schema: Any, context: dict[str, int]) -> tuple[dict[str, Any], list[str]]:
    """The operator's keyword arguments, with the opset's defaults filled in; and the attributes that it cannot take."""
    onnx, parameters = require("onnx", "onnx"), _parameters(node.op_type)
    defaults = {name: _value(item.default_value) for name, item in schema.attributes.items() if item.default_value.name}
    taken: dict[str, Any] = {name: value for name, value in context.items() if name in parameters}
    unread = []
    for name, value in (defaults | {item.name: _value(item) for item in node.attribute}).items():
        code = value.data_type if isinstance(value, onnx.TensorProto) else value if name == "to" else None
        shown = f"{name}={value!r}" if isinstance(value, int | float | str | list) else f"the attribute {name}"
        if name not in parameters or name not in schema.attributes:
            if name not in HARMLESS and value != defaults.get(name):
                unread.append(shown)
        elif code is not None and code not in DTYPES:
            unread.append(f"{name}={_type_name(code)}")
        elif code is not None:
            taken[name] = DTYPES[code] if name == "to" else to_torch(value)
        elif (choices := _choices(parameters[name].annotation)) and value not in choices:
            unread.append(f"{shown} (supported: {' or '.join(map(repr, choices))})")
        else:
            taken[name] = value
    return taken, unread


def _value(attribute: Any) -> Any:
    value = require("onnx", "onnx").helper.get_attribute_value(attribute)
    if attribute.name == "activations":  # as one word for a Literal: any case is valid, and each direction has a list
        names, half = [name.decode().lower() for name in value], len(value) // 2
        return ", ".join(names[:half] if names[:half] == names[half:] else names)
    return value.decode() if isinstance(value, bytes) else value


def _choices(annotation: Any) -> tuple[Any, ...]:
    """The values of a `Literal`, or of `Literal | None`."""
    return next((get_args(part) for part in (annotation, *get_args(annotation)) if get_origin(part) is Literal), ())


def _unread_ends(node: Any, schema: Any, used: Collection[str]) -> Iterator[str]:
    """Inputs that the operator has no parameter for, and outputs in use that it does not compute."""
    kinds = [parameter.kind for parameter in _parameters(node.op_type).values()]
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        taken = kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)
        given = zip(node.input[taken:], schema.inputs[taken:], strict=False)
        yield from (f"the input {formal.name}" for name, formal in given if name)
    made = OUTPUTS.get(node.op_type, 1)
    if node.op_type == "BatchNormalization" and schema.since_version < 14 and any(node.output[1:]):
        yield "the outputs of training_mode"  # before it was an attribute, listing them was enough to switch it on
    wanted = zip(node.output[made:], schema.outputs[made:], strict=False)
    yield from (f"the output {formal.name}" for name, formal in wanted if name in used)
