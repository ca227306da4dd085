"""Programs from `torch.export` (.pt2)."""

import copy
import io
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from neurofault.core import Model, ModelSource
from neurofault.core.errors import InputError, reading
from neurofault.io.models import rebatch
from neurofault.io.models.checkpoint import refusal
from neurofault.io.models.native import in_chunks, tensors_of
from neurofault.runtime.neurons import ops


def read(path: Path, weights: Path | None, trust: bool) -> Model:
    if not trust:
        raise refusal(path, "is an exported program with pickled parts")
    with reading(path, "an exported program"), path.open("rb") as file:
        return from_program(torch.export.load(file), (path,))


def from_program(program: torch.export.ExportedProgram, files: tuple[Path, ...] = ()) -> Model:
    module = Exported(program)
    source = ModelSource("torch.export program", files=files, write=_write, suffixes=(".pt2",))
    return Model(module, input_shape=module.shape[1:], source=source)


def _write(path: Path, module: nn.Module) -> None:
    program = cast(Exported, module).program
    current = tensors_of(module)
    for name, tensor in (program.state_dict | program.constants).items():
        if name in current and current[name] is not tensor:
            tensor.detach().copy_(current[name].detach())
    torch.export.save(program, path)


class Exported(nn.Module):
    """The program's graph, freed of its fixed batch size and device. It shares the program's parameters and names."""

    runtime = "the exported program's own module"
    graph: Any
    program: Any
    example: Any  # This is the fake tensor that stands for the input.

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        super().__init__()
        graph_module: Any = program.module(check_guards=False)
        inputs = [node.meta["val"] for node in graph_module.graph.nodes if node.op == "placeholder"]
        if len(inputs) != 1:
            raise InputError(f"The exported program takes {len(inputs)} inputs. Export one that takes a single tensor.")
        example = inputs[0]
        self.shape = [length if isinstance(length, int) else None for length in example.shape]
        if self.shape[0] is not None:
            _free_batch(graph_module.graph, self.shape[0])
        for node in list(graph_module.graph.nodes):
            name = _operator_name(node)
            rebatch.refuse_training(name, node.args)
            if name == "assert_tensor_metadata":
                graph_module.graph.erase_node(node)
        _follow_input_device(graph_module)
        graph_module.recompile()

        self._modules = graph_module._modules  # noqa: SLF001
        self._parameters = graph_module._parameters  # noqa: SLF001
        self._buffers = graph_module._buffers  # noqa: SLF001
        # A plain assignment would register the graph as a submodule.
        vars(self).update(graph=graph_module, program=program, example=example)
        if None not in self.shape:
            rebatch.verify(self, torch.zeros(example.shape, dtype=example.dtype))

    def forward(self, x: Tensor) -> Any:
        return self.graph.forward(x)

    def native(self, batches: list[Tensor]) -> list[Any]:
        smallest, largest = _batch_sizes(self)
        device = self.example.device
        tensors = {
            name: tensor.detach().to(device, copy=True).contiguous() for name, tensor in tensors_of(self).items()
        }
        run = partial(torch.func.functional_call, self.program.module(), tensors, tie_weights=False)
        results = []
        for x in batches:
            size = int(min(max(len(x), smallest), largest))
            results.append(in_chunks(run, x.to(device), size))
        return results

    def __reduce__(self) -> tuple[Any, ...]:
        buffer = io.BytesIO()
        # The warnings are about the layout of the weights, which the state dict replaces.
        with warnings.catch_warnings(action="ignore"):
            torch.export.save(self.program, buffer)
        return _from_bytes, (buffer.getvalue(), copy.deepcopy(self.state_dict()))


def _from_bytes(saved: bytes, state: dict[str, Tensor]) -> Exported:
    module = Exported(torch.export.load(io.BytesIO(saved)))
    module.load_state_dict(state)
    return module


def _batch_sizes(module: Exported) -> tuple[Any, Any]:
    """The smallest and the largest batch that the program itself takes. The largest may be infinite."""
    fixed = module.shape[0]
    if fixed:
        return fixed, fixed
    allowed = module.program.range_constraints[module.example.shape[0].node.expr]
    return allowed.lower, allowed.upper


def _operator_name(node: torch.fx.Node) -> str:
    return ops.name_of(node.target) if node.op == "call_function" else ""


def _follow_input_device(graph_module: Any) -> None:
    """Rewrites the nodes that have the export's device in their arguments, and moves the graph's constants."""
    graph = graph_module.graph
    nodes = list(graph.nodes)
    (placeholder,) = graph.find_nodes(op="placeholder")
    with graph.inserting_after(placeholder):
        device = graph.call_function(getattr, (placeholder, "device"))

    def followed(argument: Any) -> Any:
        return device if isinstance(argument, torch.device) else argument

    registered = tensors_of(graph_module)
    for node in nodes:
        node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), followed)
        if node.op == "get_attr" and node.target not in registered and isinstance(node.meta.get("val"), Tensor):
            for user in list(node.users):
                with graph.inserting_before(user):
                    user.replace_input_with(node, graph.call_method("to", (node, device)))


def _free_batch(graph: Any, batch: int) -> None:
    """Rewrites the nodes that have the export's batch size in their arguments."""
    for node in graph.nodes:
        name = _operator_name(node)
        if name in ("view", "reshape", "unsafe_view"):
            exported_shape = tuple(node.args[0].meta["val"].shape)
            node.target = rebatch.reshape
            node.args = (*node.args, exported_shape, batch)
        elif name == "expand":
            source, target = node.args[:2]
            node.args = (source, _expanded_axes_only(source.meta["val"].shape, target))
        elif name == "cat":
            node.target = rebatch.concatenate
        elif name in ops.RECURRENT:
            node.target = _recurrent
            node.args = (name, *node.args)


def _expanded_axes_only(shape: Sequence[int], target: Sequence[int]) -> list[int]:
    """The target of `expand`, with -1 for each axis that keeps its length. New axes come first."""
    new_axes = [None] * len(target)
    old_lengths = [*new_axes, *shape][-len(target) :]
    return [-1 if old == new else new for old, new in zip(old_lengths, target, strict=True)]


def _recurrent(name: str, x: Tensor, state: Tensor | Sequence[Tensor], *settings: Any) -> Any:
    """Runs a recurrent layer, with its initial state fitted to this batch."""
    batch_first = settings[-1]
    row_count = x.shape[0] if batch_first else x.shape[1]
    fitted_state = ops.swap(state, lambda part: rebatch.fit(part, {1: row_count}).to(x.device))
    return getattr(torch, name)(x, fitted_state, *settings)
