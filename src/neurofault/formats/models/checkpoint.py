"""State dicts, in PyTorch's files or safetensors, wrapped and prefixed as training scripts leave them."""

import copy
import json
import pickle
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from neurofault.base.errors import InputError, brief, reading
from neurofault.base.limits import existing
from neurofault.core import Guess, Model, ModelOrigin
from neurofault.formats.models import states

INDEX = ".index.json"  # the ending of the file that lists shards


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
    metadata: dict[str, str] | None = None  # of a safetensors file
    shards: tuple["Checkpoint", ...] = ()  # if there are any, `path` is their index


def read(path: Path, trust: bool) -> Checkpoint:
    """One file, or the index of several."""
    return _read_shards(path, trust) if path.suffix.lower() == ".json" else _read_file(path, trust)


def inside(folder: Path) -> tuple[Path, Guess]:
    """The file to read, where the user named its folder."""
    found = []
    for pattern in (f"*.safetensors{INDEX}", f"*{INDEX}", "*.safetensors"):
        found = sorted(folder.glob(pattern))
        if found:
            break
    if len(found) != 1:
        raise InputError(
            f"{folder} holds {states.some([file.name for file in found]) or 'no safetensors'}, where one safetensors "
            f"file or one index of shards (*{INDEX}) was expected. Give --weights the file itself."
        )
    return found[0], Guess("weights", f"The weights in {folder} are read from {found[0].name}.", "--weights")


def _read_shards(path: Path, trust: bool) -> Checkpoint:
    with reading(path, "an index of shards"):
        index = json.loads(path.read_bytes())
        if "weight_map" not in index:
            raise InputError(f"{path} has no weight_map, so it is no index of shards. Give --weights the weights.")
        places: dict[str, str] = index["weight_map"]
        names = sorted(set(places.values()))
    for name in names:
        if Path(name).name != name or not (path.parent / name).is_file():
            raise InputError(f"{path} lists the shard {name}, which is not in its folder. Copy all shards there.")
    shards = {name: _read_file(existing(path.parent / name), trust) for name in names}
    if absent := [key for key, name in places.items() if key not in shards[name].content]:
        raise InputError(f"The shards lack {states.some(absent)}, which {path} lists. Copy them from one save.")
    content = {key: shards[name].content[key] for key, name in places.items()}
    return Checkpoint(path, content, None, tuple(shards.values()))


def _read_file(path: Path, trust: bool) -> Checkpoint:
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


def load_into(model: Model, checkpoint: Checkpoint, key: str | None = None) -> Model:
    """The checkpoint must have all of the model's tensors. The model that is returned saves itself in its form."""
    found, guesses = states.match(model.module.state_dict(keep_vars=True), checkpoint.content, key, checkpoint.path)
    state = states.state_of(found.holder)
    model.module.load_state_dict({name: state[stored] for name, stored in found.keys.items()}, strict=False)

    def write(path: Path, module: nn.Module) -> None:
        holder = copy.deepcopy(found.holder)  # on its own: other sets of weights may share its memory
        target, now = states.state_of(holder), module.state_dict()
        for name, stored in found.keys.items():
            if isinstance(now[name], Tensor) and not torch.equal(now[name].cpu(), state[stored].to(now[name].dtype)):
                target[stored].detach().copy_(now[name])
        changed = replace(checkpoint, content=copy.deepcopy(checkpoint.content, {id(found.holder): holder}))
        _save_shards(changed, path) if checkpoint.shards else save(replace(changed, path=path))

    suffixes: tuple[str, ...]
    if checkpoint.shards:
        kind, suffixes = "sharded weights", ("", ".json")
    elif checkpoint.metadata is not None:
        kind, suffixes = "safetensors", (".safetensors",)
    else:
        kind = "PyTorch state dict"
        suffixes = tuple(dict.fromkeys((checkpoint.path.suffix.lower(), *ModelOrigin.suffixes[:-1])))
    origin = replace(
        model.origin,
        format=model.origin.format if model.origin.name else kind,
        files=(*model.origin.files, checkpoint.path, *(shard.path for shard in checkpoint.shards)),
        write=write,
        suffixes=suffixes,
        guesses=(*model.origin.guesses, *guesses),
    )
    return replace(model, origin=origin)


def save(checkpoint: Checkpoint) -> None:
    if checkpoint.metadata is None:
        torch.save(checkpoint.content, checkpoint.path)
        return
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in checkpoint.content.items()}
    checkpoint.path.touch()
    usual = checkpoint.path.stat().st_mode
    safetensors.torch.save_file(tensors, checkpoint.path, checkpoint.metadata or None)
    checkpoint.path.chmod(usual)  # safetensors leaves a file that only its owner can read


def _save_shards(checkpoint: Checkpoint, out: Path) -> None:
    """Into the folder `out` under their own names, or beside the index `out` under names like its own."""
    index, names = json.loads(checkpoint.path.read_bytes()), {}
    file = out if out.suffix else out / checkpoint.path.name
    file.parent.mkdir(exist_ok=True)
    for number, shard in enumerate(checkpoint.shards, 1):
        stem = file.stem.removesuffix(".index").removesuffix(shard.path.suffix)
        numbered = f"{stem}-{number:05}-of-{len(checkpoint.shards):05}{shard.path.suffix}"
        names[shard.path.name] = name = numbered if out.suffix else shard.path.name
        content = {key: checkpoint.content.get(key, tensor) for key, tensor in shard.content.items()}
        save(replace(shard, path=file.with_name(name), content=content))
    index["weight_map"] = {key: names[name] for key, name in index["weight_map"].items()}
    file.write_text(json.dumps(index, indent=2), encoding="utf-8")


def write_plain(path: Path, module: nn.Module) -> None:
    save(Checkpoint(path, module.state_dict(), {} if path.suffix.lower() == ".safetensors" else None))
