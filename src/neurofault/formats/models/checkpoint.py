"""State dicts, in PyTorch's files or safetensors, wrapped and prefixed as training scripts leave them."""

import copy
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from neurofault.base.errors import InputError, brief, reading
from neurofault.core import Model, ModelOrigin

WRAPPERS = ("state_dict", "model_state_dict", "model", "model_state", "net", "network", "module", "weights")
PREFIXES = ("module.", "model.", "_orig_mod.", "net.")


def refusal(path: Path | str, what: str) -> InputError:
    return InputError(
        f"{path} {what}, which can run any code when it is loaded. If you trust its source, pass --trust."
    )


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    content: Any
    metadata: dict[str, str] | None = None  # of a safetensors file

    def state(self) -> dict[str, Any]:
        """The mapping of names to tensors inside the content."""
        content = self.content
        while isinstance(content, Mapping):
            inner = [key for key in WRAPPERS if isinstance(content.get(key), Mapping | nn.Module)]
            if not inner and any(isinstance(value, Tensor) and value.ndim for value in content.values()):
                return content if isinstance(content, dict) else dict(content)
            inner = inner or [key for key, value in content.items() if _only_tensors(value)]
            if not inner or (len(inner) > 1 and inner[0] not in WRAPPERS):
                raise InputError(
                    f"{self.path} has no single state dict among {list(content)}. Save model.state_dict() alone."
                )
            content = content[inner[0]]
        if isinstance(content, nn.Module):
            return content.state_dict()
        raise InputError(f"{self.path} holds a {type(content).__name__}, not weights. Save model.state_dict().")


def _only_tensors(value: Any) -> bool:
    return isinstance(value, Mapping) and bool(value) and all(isinstance(item, Tensor) for item in value.values())


def read(path: Path, trust: bool) -> Checkpoint:
    if path.suffix.lower() == ".safetensors":
        with reading(path, "safetensors"), safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            return Checkpoint(path, {name: file.get_tensor(name) for name in names}, file.metadata() or {})
    with reading(path, "a PyTorch file"):
        try:
            return Checkpoint(path, torch.load(path, map_location="cpu", weights_only=not trust))
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"{path} needs code that is not here ({brief(error)}). Put that module beside it, or save "
                "model.state_dict() and give file.py:name with --weights."
            ) from error
        except pickle.UnpicklingError as error:
            if "GLOBAL" in str(error):
                raise refusal(path, "holds pickled objects besides tensors") from error
            raise ValueError("it is not a file that torch.save wrote") from error


def _stem(key: str) -> str:
    key = key.replace("_orig_mod.", "")
    while key.startswith(PREFIXES):
        key = key.split(".", 1)[1]
    return key


def load_into(model: Model, checkpoint: Checkpoint) -> Model:
    """Every key must match, after prefixes. The model that is returned saves itself as a file like this one."""
    state, own = checkpoint.state(), model.module.state_dict(keep_vars=True)
    by_stem = {_stem(str(key)): key for key in state}
    keys = {name: name if name in state else by_stem.get(_stem(name)) for name in own}
    found = {name: key for name, key in keys.items() if key is not None}
    covered = {id(own[name]) for name in found}  # safetensors stores tied weights once
    problems = {
        "missing": [name for name in own if id(own[name]) not in covered and not name.endswith("num_batches_tracked")],
        "not in the model": [str(key) for key in state.keys() - found.values()],
        "of another shape": [
            f"{name} {tuple(state[key].shape)} for {tuple(own[name].shape)}"
            for name, key in found.items()
            if not nn.parameter.is_lazy(own[name])
            and hasattr(own[name], "shape")
            and state[key].shape != own[name].shape
        ],
    }
    if any(problems.values()):
        listed = "; ".join(f"{len(names)} {what}: {_some(names)}" for what, names in problems.items() if names)
        raise InputError(
            f"The weights in {checkpoint.path} do not fit the model ({listed}). Give the model that they came from."
        )
    model.module.load_state_dict({name: state[key] for name, key in found.items()}, strict=False)

    def write(path: Path, module: nn.Module) -> None:
        changed = copy.deepcopy(checkpoint)
        target, now = changed.state(), module.state_dict()
        for name, key in found.items():
            if isinstance(now[name], Tensor) and not torch.equal(now[name].cpu(), state[key].to(now[name].dtype)):
                target[key].copy_(now[name])
        save(replace(changed, path=path))

    safe = checkpoint.metadata is not None
    suffixes = (
        (".safetensors",)
        if safe
        else tuple(dict.fromkeys((checkpoint.path.suffix.lower(), *ModelOrigin.suffixes[:-1])))
    )
    kind = model.origin.format if model.origin.name else "safetensors" if safe else "PyTorch state dict"
    files = (*model.origin.files, checkpoint.path)
    return replace(model, origin=replace(model.origin, format=kind, files=files, write=write, suffixes=suffixes))


def _some(names: list[str]) -> str:
    return ", ".join(sorted(names)[:12]) + (", ..." if len(names) > 12 else "")


def save(checkpoint: Checkpoint) -> None:
    if checkpoint.metadata is None:
        torch.save(checkpoint.content, checkpoint.path)
    else:
        tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in checkpoint.content.items()}
        safetensors.torch.save_file(tensors, checkpoint.path, checkpoint.metadata or None)


def write_plain(path: Path, module: nn.Module) -> None:
    save(Checkpoint(path, module.state_dict(), {} if path.suffix.lower() == ".safetensors" else None))
