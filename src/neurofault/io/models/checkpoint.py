"""State dicts, in PyTorch's files or safetensors, wrapped and prefixed as training scripts leave them."""

import copy
import json
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from neurofault.core import Guess, Model, ModelSource
from neurofault.core.errors import InputError, brief, reading
from neurofault.core.limits import existing
from neurofault.io.models import states

INDEX = ".index.json"  # The name of the file that lists shards ends in this.


def refusal(path: Path | str, what: str) -> InputError:
    return InputError(
        f"{path} {what}, which can run any code when it is loaded. If you trust its source, pass --trust."
    )


def no_architecture(path: Path) -> InputError:
    return InputError(f"{path} holds weights but no architecture. Give the code too: file.py:name --weights {path}")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    content: Any
    metadata: dict[str, str] | None = None  # Only a safetensors file has this.
    shards: tuple["Checkpoint", ...] = ()  # If there are any, `path` is their index.


def read(path: Path, trust: bool) -> Checkpoint:
    """Reads one file, or all the shards that an index lists."""
    if path.suffix.lower() == ".json":
        return _read_shards(path, trust)
    return _read_file(path, trust)


def find_in_folder(folder: Path) -> tuple[Path, Guess]:
    """The file to read, where the user named its folder."""
    files = []
    for pattern in (f"*.safetensors{INDEX}", f"*{INDEX}", "*.safetensors"):
        files = sorted(folder.glob(pattern))
        if files:
            break
    if len(files) != 1:
        listed = states.some([file.name for file in files]) or "no safetensors"
        raise InputError(
            f"{folder} holds {listed}, where one safetensors "
            f"file or one index of shards (*{INDEX}) was expected. Give --weights the file itself."
        )
    return files[0], Guess("weights", f"The weights in {folder} are read from {files[0].name}.", "--weights")


def _read_shards(path: Path, trust: bool) -> Checkpoint:
    with reading(path, "an index of shards"):
        index = json.loads(path.read_bytes())
        if "weight_map" not in index:
            raise InputError(f"{path} has no weight_map, so it is no index of shards. Give --weights the weights.")
        weight_map: dict[str, str] = index["weight_map"]
        shard_names = sorted(set(weight_map.values()))
    for name in shard_names:
        if Path(name).name != name or not (path.parent / name).is_file():
            raise InputError(f"{path} lists the shard {name}, which is not in its folder. Copy all shards there.")
    shards = {name: _read_file(existing(path.parent / name), trust) for name in shard_names}
    absent = [key for key, name in weight_map.items() if key not in shards[name].content]
    if absent:
        raise InputError(f"The shards lack {states.some(absent)}, which {path} lists. Copy them from one save.")
    content = {key: shards[name].content[key] for key, name in weight_map.items()}
    return Checkpoint(path, content, shards=tuple(shards.values()))


def _read_file(path: Path, trust: bool) -> Checkpoint:
    if path.suffix.lower() == ".safetensors":
        with reading(path, "safetensors"), safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
            return Checkpoint(path, tensors, file.metadata() or {})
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


def load_into(model: Model, checkpoint: Checkpoint, key: str | None = None, strict: bool = True) -> Model:
    """If `strict`, the checkpoint must have all tensors. The model that is returned saves itself in its form."""
    model_state = model.module.state_dict(keep_vars=True)
    match, guesses = states.match(model_state, checkpoint.content, key, checkpoint.path, strict)
    stored = states.state_of(match.holder)
    model.module.load_state_dict({name: stored[stored_key] for name, stored_key in match.keys.items()}, strict=False)

    def write(path: Path, module: nn.Module) -> None:
        changed = _with_weights_of(module, checkpoint, match, stored)
        if checkpoint.shards:
            _save_shards(changed, path)
        else:
            save(replace(changed, path=path))

    shard_files = [shard.path for shard in checkpoint.shards]
    source = replace(
        model.source,
        format=model.source.format if model.source.name else _format_name(checkpoint),
        files=(*model.source.files, checkpoint.path, *shard_files),
        write=write,
        suffixes=_suffixes(checkpoint),
        unloaded=match.unloaded,
    )
    return replace(model, source=source, guesses=(*model.guesses, *guesses))


def _with_weights_of(
    module: nn.Module, checkpoint: Checkpoint, match: states.Match, stored: Mapping[str, Any]
) -> Checkpoint:
    """A copy of the checkpoint with those of the module's tensors that differ from the `stored` ones."""
    # The holder is copied on its own, because other sets of weights may share its memory.
    holder = copy.deepcopy(match.holder)
    target = states.state_of(holder)
    current = module.state_dict()
    for name, stored_key in match.keys.items():
        tensor = current[name]
        if isinstance(tensor, Tensor) and not torch.equal(tensor.cpu(), stored[stored_key].to(tensor.dtype)):
            target[stored_key].detach().copy_(tensor)
    content = copy.deepcopy(checkpoint.content, {id(match.holder): holder})
    return replace(checkpoint, content=content)


def _format_name(checkpoint: Checkpoint) -> str:
    if checkpoint.shards:
        return "sharded weights"
    if checkpoint.metadata is not None:
        return "safetensors"
    return "PyTorch state dict"


def _suffixes(checkpoint: Checkpoint) -> tuple[str, ...]:
    """The suffixes that a copy may be saved under. The empty one stands for a folder."""
    if checkpoint.shards:
        return ("", ".json")
    if checkpoint.metadata is not None:
        return (".safetensors",)
    torch_suffixes = [suffix for suffix in ModelSource.suffixes if suffix != ".safetensors"]
    return tuple(dict.fromkeys([checkpoint.path.suffix.lower(), *torch_suffixes]))


def save(checkpoint: Checkpoint) -> None:
    if checkpoint.metadata is None:
        torch.save(checkpoint.content, checkpoint.path)
        return
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in checkpoint.content.items()}
    # safetensors leaves a file that only its owner can read, so the usual permissions are put back.
    checkpoint.path.touch()
    permissions = checkpoint.path.stat().st_mode
    safetensors.torch.save_file(tensors, checkpoint.path, checkpoint.metadata or None)
    checkpoint.path.chmod(permissions)


def _save_shards(checkpoint: Checkpoint, out: Path) -> None:
    """If `out` is a folder, the shards keep their names. If it is an index, they go beside it and take its name."""
    index = json.loads(checkpoint.path.read_bytes())
    is_folder = not out.suffix
    index_file = out / checkpoint.path.name if is_folder else out
    index_file.parent.mkdir(exist_ok=True)
    new_names = {}
    for number, shard in enumerate(checkpoint.shards, 1):
        if is_folder:
            name = shard.path.name
        else:
            stem = index_file.stem.removesuffix(".index").removesuffix(shard.path.suffix)
            name = f"{stem}-{number:05}-of-{len(checkpoint.shards):05}{shard.path.suffix}"
        new_names[shard.path.name] = name
        content = {key: checkpoint.content.get(key, tensor) for key, tensor in shard.content.items()}
        save(replace(shard, path=index_file.with_name(name), content=content))
    index["weight_map"] = {key: new_names[name] for key, name in index["weight_map"].items()}
    index_file.write_text(json.dumps(index, indent=2), encoding="utf-8")


def write_plain(path: Path, module: nn.Module) -> None:
    """Saves the module's state dict alone, in the format that the suffix names."""
    metadata: dict[str, str] | None = {} if path.suffix.lower() == ".safetensors" else None
    save(Checkpoint(path, module.state_dict(), metadata))
