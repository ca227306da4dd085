"""Finds the reading of the data that a model accepts."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurofault.backends.borrowing import borrowed
from neurofault.backends.pytorch import call
from neurofault.base.errors import InputError, brief
from neurofault.core import Data, Files, Layout, Model, Preprocessing, Reading, all_labels, with_weights
from neurofault.neurons import outputs
from neurofault.reading.layouts import layouts
from neurofault.reading.scale import space_of


def fit(model: Model, data: Data, device: torch.device) -> tuple[Reading, Data]:
    """The reading, and the data decoded in the way that suits it."""
    if not len(data):
        raise InputError("The data has no rows. Give at least one labelled input.")
    if any(tensor.is_inference() for tensor in (*model.module.parameters(), *model.module.buffers())):
        model = with_weights(model, {})  # autograd refuses tensors that were made in inference mode, but not copies
    rows = np.array([0, len(all_labels(data)) > 1], dtype=np.int64)
    classes = (
        all_labels(data).shape[1]
        if all_labels(data).size > len(all_labels(data))
        else len(np.unique(all_labels(data).astype(str)))
    )
    from_files, complaints = isinstance(data.x, Files), []
    for form in data.x.forms(model) if isinstance(data.x, Files) else [data.x]:
        data = copy.copy(data)
        data.x, data.sample_rate = form, getattr(form, "sample_rate", data.sample_rate)
        space, sample = space_of(data, model.bounds), form[rows]
        if not np.isfinite(sample).all():
            space.validate(sample, rows)
        for group in layouts(space.shape, model.input_shape, from_files and space.kind == "image"):
            fitting = []
            for layout in group:
                try:
                    preprocess = _preprocessing(model, layout, device)
                    with borrowed(model.module, device):
                        result = call(model.module, preprocess(space.decode(sample, device)))
                except Exception as error:  # the user's own code, which can raise anything
                    complaints.append(error)
                    continue
                key = outputs.locate(result, 2, model.output, classes)
                out = result if key is None else outputs.parts(result)[key]
                if outputs.is_prediction(out, 2):
                    fitting.append(Reading(model, space, preprocess, key, sample, device))
                else:
                    complaints.append(
                        ValueError(f"2 inputs gave an output of shape {tuple(np.shape(out))}, not (2, classes)")
                    )
            if len(fitting) == 1:
                return fitting[0], data
            if fitting:
                raise InputError(
                    f"Inputs of shape {space.shape} can be fitted to the model's {group[0].shape} in more "
                    "than one way. Save the data in the model's own shape."
                )
    if complaints and all(isinstance(error, InputError) for error in complaints):
        raise complaints[0]
    raise InputError(
        f"The data's inputs have shape {data.x.shape[1:]}, but the model {_expectation(model)}"
        + (f" ({brief(complaints[0])})" if complaints else "")
        + ". Give data of the shape that it was trained on; for image files, set --size."
    )


def _preprocessing(model: Model, layout: Layout, device: torch.device) -> Preprocessing:
    def per_channel(name: str, values: Any) -> Tensor | None:
        if values is None:
            return None
        tensor, shape = torch.tensor(np.ravel(values), dtype=torch.float32, device=device), layout.shape
        if len(tensor) in (1, shape[-1]) and len(tensor) != shape[0]:
            return tensor
        if len(tensor) == shape[0]:
            return tensor.reshape(-1, *[1] * (len(shape) - 1))
        raise InputError(
            f"--{name} has {len(tensor)} values for inputs of shape {shape}. Give one, or one per channel."
        )

    mean, std, size = per_channel("mean", model.mean), per_channel("std", model.std), model.origin.image_size
    resized = model.input_shape == (3, None, None) and layout.shape[1:] != size
    return Preprocessing(layout, size if resized else None, mean, std, model.origin.blue_first)


def _expectation(model: Model) -> str:
    if model.input_shape is not None:
        return f"takes {tuple(model.input_shape)}"
    first = next((tuple(tensor.shape) for tensor in model.module.parameters() if tensor.ndim > 1), None)
    return "accepts no arrangement of them" + (f"; its first weights have shape {first}" if first else "")
