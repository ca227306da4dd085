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
    """Each neuron's Shapley value for the change in loss from each row of `data` to that row of `perturbed`.

    `perturbed` is an array like the data's. A `Suite` is paired with its own seeds in `data`.
    `estimator` is auto, coalitions, path, permutations or exact, and `samples` its gradients or permutations per pair.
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
