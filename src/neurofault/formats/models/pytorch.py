"""Files from `torch.save` and safetensors that are a whole model: a pickled module, TorchScript, or one of `train`."""

import json
import zipfile
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch import nn

from neurofault.architectures.table import Blueprint
from neurofault.base.errors import InputError, reading
from neurofault.core import Model, ModelOrigin
from neurofault.formats.models import checkpoint, exported, source, torchscript

KEY = "neurofault"
VERSION = 1


def read(path: Path, weights: Path | None, trust: bool) -> Model:
    if zipfile.is_zipfile(path):
        with reading(path, "a PyTorch file"), zipfile.ZipFile(path) as archive:
            members = {name.partition("/")[2] for name in archive.namelist()}
        if "constants.pkl" in members:
            return torchscript.read(path, trust)
        if "archive_format" in members:
            return exported.read(path, weights, trust)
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
                return checkpoint.load_into(Blueprint(**fields).build(), saved)
    key = next((key for key in checkpoint.WRAPPERS if isinstance(record.get(key), nn.Module)), None)
    module = content if key is None else content[key]
    if not isinstance(module, nn.Module):
        raise InputError(f"{path} holds weights but no architecture. Give the code too: file.py:name --weights {path}")

    def write(target: Path, changed: nn.Module) -> None:
        torch.save(changed if key is None else content | {key: changed}, target)

    suffixes = (path.suffix.lower(), ".pt", ".pth")
    return Model(module, origin=ModelOrigin("pickled PyTorch module", files=(path,), write=write, suffixes=suffixes))


def self_describing(model: Model, blueprint: Blueprint) -> Model:
    """The model, set to save itself with its blueprint."""
    record = {KEY: json.dumps({"version": VERSION} | asdict(blueprint))}

    def write(path: Path, module: nn.Module) -> None:
        if path.suffix.lower() == ".safetensors":
            checkpoint.save(checkpoint.Checkpoint(path, module.state_dict(), record))
        else:
            torch.save(record | {"state_dict": module.state_dict()}, path)

    return replace(model, origin=replace(model.origin, write=write))
