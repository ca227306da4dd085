"""Digests that tell when a model or its data has changed."""

import hashlib
from contextlib import suppress

import numpy as np
import torch

from neurofault.core import Data, Files, Model, Need, Network, Subject, checksums, generator_for, holds_text

CHUNK_ROWS = 256  # the rows that are copied at a time to be hashed


def weights_digest(model: Model) -> str:
    digest = hashlib.sha256()
    for tensor in (*model.module.parameters(), *model.module.buffers()):
        flat = tensor.detach().cpu().contiguous().view(-1)
        digest.update(flat.view(torch.uint8).numpy().data)
    return digest.hexdigest()


def model_digest(model: Model) -> str:
    """Tells models apart without running them, and so without noticing a change of their code."""
    description = (model.module, model.classes, model.output, weights_digest(model))
    digest = hashlib.sha256(repr(description).encode())
    for file in model.source.files:
        if file.suffix in (".json", ".onnx") and file.exists():  # these hold the architecture
            digest.update(file.read_bytes())
    return digest.hexdigest()


def data_digest(subject: Subject) -> str:
    x = subject.data.x
    space = subject.network.space
    description = (space.modality.name, space.shape, space.max_value, x.dtype)
    digest = hashlib.sha256(repr(description).encode())
    for array in (space.low, space.high, space.whole, space.frozen, subject.y, subject.index):
        digest.update(np.asarray(array).tobytes())
    if isinstance(x, Files):
        digest.update(x.fingerprint().encode())
    elif holds_text(subject.data):
        digest.update(subject.checksums.tobytes())
    else:
        for start in range(0, len(subject), CHUNK_ROWS):
            rows = subject.index[start : start + CHUNK_ROWS]
            digest.update(np.ascontiguousarray(x[rows]).data)
    return digest.hexdigest()


def training_digest(train: Data) -> str:
    inputs = train.x.fingerprint() if isinstance(train.x, Files) else checksums(train, np.arange(len(train))).tolist()
    return hashlib.sha256(repr((inputs, train.y.tolist())).encode()).hexdigest()


def answer_sums(network: Network, stored: np.ndarray) -> list[float]:
    """Sums of all that a shard is made from: the outputs, neurons and gradients for the rows, plain and with noise."""
    if network.offers(Need.NUMBERS):
        stored = np.concatenate([stored, _with_noise(network, stored)])
    x = network.decode(stored)

    @torch.enable_grad()
    def probe(part: slice) -> list[float]:
        inputs = x[part].requires_grad_()
        outputs, values = network.run(inputs, read=range(len(network.anatomy.layers)))
        output_sums = _row_sums(outputs)
        sums = [output_sums, _row_sums(values)]
        with suppress(RuntimeError):  # the model has no gradients
            (slopes,) = torch.autograd.grad(output_sums.sum(), inputs)
            sums.append(_row_sums(slopes))
        return torch.cat(sums).tolist()

    with torch.random.fork_rng(devices=[]):  # a model may draw random numbers
        torch.default_generator.manual_seed(0)
        batches = network.in_batches(len(x), probe)
    return [number for batch in batches for number in batch]


def _with_noise(network: Network, stored: np.ndarray) -> np.ndarray:
    """The rows with fixed noise, which grows from 1% of the range in the first row to all of it in the last."""
    uniform = 2 * torch.rand(stored.shape, generator=generator_for(0)).numpy() - 1
    strengths = np.geomspace(0.01, 1, len(stored))
    noise = (uniform.T * strengths).T * ~network.space.frozen
    return network.space.encode(stored, torch.from_numpy(noise))


def _row_sums(values: torch.Tensor) -> torch.Tensor:
    """Each sum is of positive terms with fixed random factors, so rounding barely moves it, and a real change does."""
    values = values.flatten(1).cpu().double().nan_to_num(0, 0, 0)
    terms = torch.cat([values.relu(), (-values).relu()], 1)
    factors = 0.5 + torch.rand(terms.shape[1], generator=generator_for(1), dtype=torch.float64)
    return terms @ factors
