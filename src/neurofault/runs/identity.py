"""What a run was made of: the settings that repeat it, and digests that tell when its inputs have changed."""

import hashlib
import json
import platform
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from neurofault.backends.pytorch import running
from neurofault.base.result import Json, strict
from neurofault.core import Data, Files, Model, Network, Subject, generator_for, is_text
from neurofault.generators.own import OwnGenerator
from neurofault.localizers.own import OwnLocalizer
from neurofault.localizers.ranking import Neuron, Ranking
from neurofault.reading.fitting import fit
from neurofault.runs.inputs import Settings, files_of

PROBES = 16  # rows whose answers identify a model; each is also given with noise


def plain(value: Any) -> Any:
    """Settings as JSON."""
    if isinstance(value, Model):
        return value.origin.name or type(value.module).__name__
    if isinstance(value, Data):
        return value.origin.name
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


def names(model: Model, data: Data) -> Json:
    return {"model": plain(model), "data": plain(data), "flags": shlex.join(data.origin.flags)}


def settings(subject: Subject, own: Mapping[str, Any]) -> Json:
    network, model = subject.network, subject.network.model
    common = {
        **names(model, subject.data),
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
    found = Settings(plain(common | dict(own) | {"versions": versions}))
    found.inputs = files_of(model, subject.data, own)
    return found


def command(verb: str, subject: Subject, *flags: str) -> str:
    """A command line on the same model and data."""
    data, model = subject.data, subject.network.model
    given = (
        model.origin.name or "MODEL",
        data.origin.name if model.origin.name and data.origin.name != "arrays" else "DATA",
    )
    return shlex.join(["neurofault", verb, *given, *data.origin.flags, *flags])


def _weights(model: Model) -> str:
    digest = hashlib.sha256()
    for tensor in (*model.module.parameters(), *model.module.buffers()):
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def model_digest(model: Model) -> str:
    """Tells models apart without running them, and so without noticing a change of their code."""
    digest = hashlib.sha256(repr((model.module, model.classes, model.output, _weights(model))).encode())
    for file in model.origin.files:
        if file.suffix in (".json", ".onnx") and file.exists():  # these hold the architecture
            digest.update(file.read_bytes())
    return digest.hexdigest()


def _answers(network: Network, stored: np.ndarray) -> list[float]:
    """Sums of all that a shard is made from: the outputs, neurons and gradients for the rows, plain and with noise.

    Each sum is of positive terms with fixed random factors, so rounding barely moves it, and any real change does.
    """
    if network.space.kind != "text":
        noise = 2 * torch.rand(stored.shape, generator=generator_for(0)).numpy() - 1
        noise = (noise.T * np.geomspace(0.01, 1, len(stored))).T * ~network.space.frozen
        stored = np.concatenate([stored, network.space.encode(stored, torch.from_numpy(noise))])
    x = network.decode(stored)

    def sums(values: torch.Tensor) -> torch.Tensor:
        values = values.flatten(1).cpu().double().nan_to_num(0, 0, 0)
        parts = torch.cat([values.relu(), (-values).relu()], 1)
        return parts @ (0.5 + torch.rand(parts.shape[1], generator=generator_for(1), dtype=torch.float64))

    @torch.enable_grad()
    def probe(part: slice) -> list[float]:
        inputs = x[part].requires_grad_()
        outputs, values = network.run(inputs, read=range(len(network.anatomy.layers)))
        found = [sums(outputs), sums(values)]
        with suppress(RuntimeError):  # the model has no gradients
            found.append(sums(torch.autograd.grad(found[0].sum(), inputs)[0]))
        return torch.cat(found).tolist()

    with torch.random.fork_rng(devices=[]):  # a model may draw random numbers
        torch.default_generator.manual_seed(0)
        return [number for part in network.in_batches(len(x), probe) for number in part]


def data_digest(subject: Subject) -> str:
    x, space = subject.data.x, subject.network.space
    digest = hashlib.sha256(repr((space.kind, space.shape, space.max_value, x.dtype)).encode())
    for array in (space.low, space.high, space.whole, space.frozen, subject.y, subject.index, subject.groups):
        digest.update(np.asarray(array).tobytes())
    if isinstance(x, Files):
        digest.update(x.fingerprint().encode())
    elif is_text(subject.data):
        digest.update(subject.checksums.tobytes())
    else:
        for start in range(0, len(subject), 256):
            digest.update(np.ascontiguousarray(x[subject.index[start : start + 256]]).data)
    return digest.hexdigest()


def identity(subject: Subject, own: Mapping[str, Any]) -> Json:
    """Where the files lie and how the work is spread may change between a stop and a resume. Nothing else may.

    A model is known by its weights and its answers, since its code may be spread over any number of files.
    """
    network, rows = subject.network, np.unique(np.linspace(0, len(subject) - 1, PROBES).astype(int))
    fixed = {key: value for key, value in settings(subject, own).items() if key not in ("model", "data", "flags")}
    peers = [peer for value in own.values() for peer in getattr(value, "peers", ())]
    weights, stored = " ".join(map(_weights, (network.model, *peers))), subject.batch(rows).stored
    answers = _answers(network, stored)
    for peer in peers:
        reading, data = fit(peer, subject.data, network.device)
        with running(reading) as other:
            answers += _answers(other, np.asarray(data.x[subject.index[rows]]))
    return {
        "model": weights,
        "answers": answers,
        "data": data_digest(subject),
        "classes": json.dumps(subject.names),
        **{key: json.dumps(value, sort_keys=True) for key, value in fixed.items()},
    }
