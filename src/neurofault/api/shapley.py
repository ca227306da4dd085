"""`shapley`: the neurons' Shapley values. The estimators and the result, `ShapleyValues`, are with DeepSensor."""

from typing import Any

import numpy as np
import torch

from neurofault.api.generate import Suite
from neurofault.api.run import DataLike, ModelLike, RunOptions, open_data, opened
from neurofault.core import Data, Need, Subject, generator_for
from neurofault.core.errors import InputError, choose
from neurofault.core.options import at_least
from neurofault.papers.deepsensor.shapley import ESTIMATORS, ShapleyValues, estimate, resolve


def shapley(
    model: ModelLike,
    data: DataLike,
    perturbed: Any,
    *,
    estimator: str = "auto",
    samples: int | None = None,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> ShapleyValues:
    """Compute each neuron's Shapley value for the change in loss from an input to a perturbed one.

    Args:
        model: A torch module, a `Model`, or the name of a model's file.
        data: A `Data`, a pair `(x, y)`, a Dataset, a DataLoader, or the name of a file or folder.
        perturbed: An array like the data's, with one row for each. Or a `Suite`, which is paired with its own seeds in
            `data`.
        estimator: "auto", "coalitions", "path", "permutations" or "exact".
        samples: The estimator's gradients or permutations for each pair.
        seed: The random seed.
        device: Where to run, such as "cpu" or "cuda:1". The default is CUDA if there is a GPU.
        batch_size: The inputs per forward pass. The default depends on the model.

    Returns:
        The `values`, as (pairs, neurons).

    Examples:
        >>> data = nf.load_data("demo/digits.npz")
        >>> x, y = data.x[:2], data.y[:2]
        >>> nf.shapley("demo/faulty.safetensors", (x, y), x // 2).values.shape
        (2, 226)
    """
    choose(dict.fromkeys(ESTIMATORS), estimator, "estimator")
    at_least("samples", samples, 1)
    with opened(model, data, RunOptions(seed, device, batch_size)) as run:
        subject = run.subject
        network = subject.network
        network.require_numbers("`shapley`")
        network.require(Need.ONE_ANSWER, "`shapley`", "Use `diagnose` or `check`.")
        rows = getattr(perturbed, "source", np.arange(len(subject)))
        stored = _stored(subject, perturbed, rows)
        run.begin({"estimator": resolve(network, estimator), "samples": samples})

        x, y = subject.tensors(rows)
        pairs = torch.stack([x, network.decode(stored)], 1)
        streams = [generator_for(seed, row) for row in rows]
        return run.stamp(estimate(network, pairs, y, estimator, samples, streams))


def _stored(subject: Subject, perturbed: Any, rows: np.ndarray) -> np.ndarray:
    """The perturbed inputs, in the form in which the data stores its own."""
    space = subject.network.space
    inputs = getattr(perturbed, "x", perturbed)
    processed_by = None if isinstance(perturbed, Suite) else subject.network.model
    data = open_data(Data(inputs, np.zeros(len(inputs))), processed_by)
    stored = np.asarray(data.x[np.arange(len(inputs))])

    has_seeds_shape = len(rows) > 0 and stored.shape == (len(rows), *space.shape)
    is_already_scaled = space.max_value and stored.dtype.kind == "f"
    if not has_seeds_shape or is_already_scaled:
        raise InputError(
            f"The perturbed inputs are {stored.dtype} {stored.shape}. Give one for each of the {len(rows)} seeds, "
            f"stored as they are: {subject.data.x.dtype} {space.shape}."
        )
    space.validate(stored, rows)
    return stored
