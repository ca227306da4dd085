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

from neurofault.base.errors import InputError, reading
from neurofault.core import Model, ModelOrigin
from neurofault.formats.models import rebatch
from neurofault.formats.models.checkpoint import refusal
from neurofault.formats.models.native import in_chunks, tensors_of
from neurofault.neurons import ops


def read(path: Path, weights: Path | None, trust: bool) -> Model:
    if not trust:
        raise refusal(path, "is an exported program with pickled parts")
    with reading(path, "an exported program"), path.open("rb") as file:
        return from_program(torch.export.load(file), (path,))


class Exported(nn.Module):
    """The program's graph, freed of its fixed batch size and device. It shares the program's parameters and names."""

    runtime = "the exported program's own module"

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        super().__init__()
        graph: Any = program.module(check_guards=False)
        inputs = [node.meta["val"] for node in graph.graph.nodes if node.op == "placeholder"]
        if len(inputs) != 1:
            raise InputError(f"The exported program takes {len(inputs)} inputs. Export one that takes a single tensor.")
        self.shape = [length if isinstance(length, int) else None for length in inputs[0].shape]
        if self.shape[0] is not None:
            _free_batch(graph.graph, self.shape[0])
        for node in list(graph.graph.nodes):
            name = ops.name_of(node.target) if node.op == "call_function" else ""
            rebatch.refuse_training(name, node.args)
            if name == "assert_tensor_metadata":
                graph.graph.erase_node(node)
        graph.recompile()
        self._modules, self._parameters, self._buffers = graph._modules, graph._parameters, graph._buffers  # noqa: SLF001
        vars(self).update(graph=graph, program=program, example=inputs[0])
        if None not in self.shape:
            rebatch.verify(self, torch.zeros(inputs[0].shape, dtype=inputs[0].dtype))

    def forward(self, x: Tensor) -> Any:
        return vars(self)["graph"].forward(x)

    def native(self, batches: list[Tensor]) -> list[Any]:
        program, example = vars(self)["program"], vars(self)["example"]
        least = most = self.shape[0] or 0
        if not least:
            allowed = program.range_constraints[example.shape[0].node.expr]
            least, most = allowed.lower, allowed.upper
        own = {name: t.detach().to(example.device, copy=True).contiguous() for name, t in tensors_of(self).items()}
        run = partial(torch.func.functional_call, program.module(), own, tie_weights=False)
        return [in_chunks(run, x.to(example.device), int(min(max(len(x), least), most))) for x in batches]

    def __reduce__(self) -> tuple[Any, ...]:
        buffer = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):  # about the layout of weights, which the state replaces
            torch.export.save(vars(self)["program"], buffer)
        return _from_bytes, (buffer.getvalue(), copy.deepcopy(self.state_dict()))


def _from_bytes(saved: bytes, state: dict[str, Tensor]) -> Exported:
    module = Exported(torch.export.load(io.BytesIO(saved)))
    module.load_state_dict(state)
    return module


def _free_batch(graph: torch.fx.Graph, batch: int) -> None:
    for node in graph.nodes:
        name = ops.name_of(node.target) if node.op == "call_function" else ""
        if name in ("view", "reshape", "unsafe_view"):
            source: Any = node.args[0]
            node.target, node.args = rebatch.reshape, (*node.args, tuple(source.meta["val"].shape), batch)
        elif name == "expand":
            source, target = cast(Any, node.args[:2])
            then = (*[None] * len(target), *source.meta["val"].shape)[-len(target) :]
            node.args = (source, [-1 if old == new else new for old, new in zip(then, target, strict=True)])
        elif name == "cat":
            node.target = rebatch.concatenate
        elif name in ops.RECURRENT:
            node.target, node.args = _recurrent, (name, *node.args)


def _recurrent(name: str, x: Tensor, state: Tensor | Sequence[Tensor], *rest: Any) -> Any:
    rows = x.shape[0 if rest[-1] else 1]
    return getattr(torch, name)(x, ops.swap(state, lambda part: rebatch.fit(part, {1: rows}).to(x.device)), *rest)


def from_program(program: torch.export.ExportedProgram, files: tuple[Path, ...] = ()) -> Model:
    module = Exported(program)

    def write(path: Path, changed: nn.Module) -> None:
        own, now = vars(changed)["program"], tensors_of(changed)
        for name, tensor in (own.state_dict | own.constants).items():
            if name in now and now[name] is not tensor:
                tensor.detach().copy_(now[name].detach())
        torch.export.save(own, path)

    return Model(
        module, input_shape=module.shape[1:], origin=ModelOrigin("torch.export program", "", files, write, (".pt2",))
    )
