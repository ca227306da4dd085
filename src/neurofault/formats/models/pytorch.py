"""Files from `torch.save` and safetensors that are a whole model: a pickled module, TorchScript, or one of `train`."""

import copy
import json
import zipfile
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch import nn

from neurofault.architectures.table import Blueprint
from neurofault.base.errors import InputError, reading
from neurofault.core import Model, ModelOrigin
from neurofault.formats.models import checkpoint, exported, source, states, torchscript

KEY = "neurofault"
VERSION = 1


def read(path: Path, key: str | None, trust: bool) -> Model:
    """`key` chooses among the modules of a checkpoint."""
    if zipfile.is_zipfile(path):
        with reading(path, "a PyTorch file"), zipfile.ZipFile(path) as archive:
            members = {name.partition("/")[2] for name in archive.namelist()}
        if key is not None and members & {"constants.pkl", "archive_format"}:
            raise states.no_choice(path)
        if "constants.pkl" in members:
            return torchscript.read(path, trust)
        if "archive_format" in members:
            return exported.read(path, None, trust)
    with source.importing_from(path.parent):
        saved = checkpoint.read(path, trust)
    content = saved.content
    record = saved.metadata if saved.metadata is not None else content if isinstance(content, dict) else {}
    if KEY in record:
        with reading(path, "a trained reference model"):
            fields = json.loads(record[KEY])
            if fields.pop("version") > VERSION:
                raise InputError(f"{path} was written by a newer neurofault. Upgrade neurofault to read it.")
            with torch.random.fork_rng(devices=[]):
                model = checkpoint.load_into(Blueprint(**fields).build(), saved, key)
        return replace(model, origin=replace(model.origin, guesses=()))  # our own layout leaves nothing to guess
    modules = [(route, holder) for route, holder in states.holders(content) if isinstance(holder, nn.Module)]
    names = {".".join(map(str, route)) or states.TOP: module for route, module in modules}
    names = {name: module for name, module in names.items() if not states.FOR_TRAINING.search(name)}
    if not names:
        raise checkpoint.no_architecture(path)
    place, guesses = states.choose(list(names), key, path)
    module = list(names.values())[place]

    def write(target: Path, changed: nn.Module) -> None:
        kept = {id(other): other for _, other in modules}
        torch.save(copy.deepcopy(content, kept | {id(module): changed}), target)

    suffixes = (path.suffix.lower(), ".pt", ".pth")
    return Model(
        module, origin=ModelOrigin("pickled PyTorch module", "", (path,), write, suffixes, guesses=(*guesses,))
    )


def self_describing(model: Model, blueprint: Blueprint) -> Model:
    """The model, set to save itself with its blueprint."""
    record = {KEY: json.dumps({"version": VERSION} | asdict(blueprint))}

    def write(path: Path, module: nn.Module) -> None:
        if path.suffix.lower() == ".safetensors":
            checkpoint.save(checkpoint.Checkpoint(path, module.state_dict(), record))
        else:
            torch.save(record | {"state_dict": module.state_dict()}, path)

    return replace(model, origin=replace(model.origin, write=write))
