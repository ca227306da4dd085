"""What a run was made of: the settings that repeat it, and digests that tell when its inputs have changed."""

import hashlib
import json
import platform
import shlex
import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from neurofault.base.result import Json, strict
from neurofault.core import Files, Model, Subject
from neurofault.generators.own import OwnGenerator
from neurofault.localizers.own import OwnLocalizer
from neurofault.localizers.ranking import Neuron, Ranking


def plain(value: Any) -> Any:
    """Settings as JSON."""
    if isinstance(value, Model):
        return value.origin.name or type(value.module).__name__
    if isinstance(value, Neuron):
        return [value.layer, value.index]
    if isinstance(value, Ranking):
        return plain(value.neurons)
    if isinstance(value, OwnGenerator | OwnLocalizer):
        return {}
    if is_dataclass(value):
        return {item.name: plain(getattr(value, item.name)) for item in fields(value)}
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else strict(value)


def settings(subject: Subject, own: Mapping[str, Any]) -> Json:
    network, model = subject.network, subject.network.model
    common = {
        "model": model,
        "data": subject.data.origin.name,
        "flags": shlex.join(subject.data.origin.flags),
        "rows": len(subject),
        "bounds": [network.space.low.min(), network.space.high.max()],
        **{name: getattr(model, name) for name in ("mean", "std", "tolerance")},
        "seed": subject.seed,
        "device": str(network.device),
        "batch_size": network.batch_size,
    }
    versions = {name: version(name) for name in ("neurofault", "torch", "numpy")} | {
        "python": platform.python_version()
    }
    return plain(common | dict(own) | {"versions": versions})


def command(verb: str, subject: Subject, *flags: str) -> str:
    """A command line on the same model and data."""
    data, model = subject.data, subject.network.model
    names = (
        model.origin.name or "MODEL",
        data.origin.name if model.origin.name and data.origin.name != "arrays" else "DATA",
    )
    return shlex.join(["neurofault", verb, *names, *data.origin.flags, *flags])


def model_digest(model: Model) -> str:
    digest = hashlib.sha256(repr((model.module, model.classes, model.output)).encode())
    for tensor in (*model.module.parameters(), *model.module.buffers()):
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    for file in model.origin.files:
        if file.suffix in (".py", ".json", ".onnx") and file.exists():  # these hold the architecture
            digest.update(file.read_bytes())
    for name in sorted({kind.__module__ for part in model.module.modules() for kind in type(part).__mro__}):
        code = Path(getattr(sys.modules.get(name), "__file__", None) or "")  # that defines some of its layers
        if code.is_file():
            digest.update(code.read_bytes())
    return digest.hexdigest()


def data_digest(subject: Subject) -> str:
    x, space = subject.data.x, subject.network.space
    digest = hashlib.sha256(repr((space.shape, x.dtype, space.frozen.tolist())).encode() + subject.y.tobytes())
    if isinstance(x, Files):
        digest.update(x.fingerprint().encode())
    else:
        for start in range(0, len(subject), 256):
            digest.update(np.ascontiguousarray(x[start : min(start + 256, len(subject))]).data)
    return digest.hexdigest()


def identity(subject: Subject, own: Mapping[str, Any]) -> dict[str, str]:
    """Where the files lie and how the work is spread may change between a stop and a resume. Nothing else may."""
    fixed = {key: value for key, value in settings(subject, own).items() if key not in ("model", "data", "flags")}
    peers = [model_digest(peer) for value in own.values() for peer in getattr(value, "peers", ())]
    return {
        "model": " ".join([model_digest(subject.network.model), *peers]),
        "data": data_digest(subject),
        **{key: json.dumps(value, sort_keys=True) for key, value in fixed.items()},
    }
