"""Finds the reading of the data that a model accepts."""

import copy

import numpy as np
import torch

from neurofault.base.errors import InputError, brief
from neurofault.core import outputs
from neurofault.core.data import Data, Files, all_labels
from neurofault.core.layout import layouts
from neurofault.core.model import Model, with_weights
from neurofault.core.network import Network, borrowed
from neurofault.core.space import space_of


def fit(model: Model, data: Data, device: torch.device) -> tuple[Network, Data]:
    """The network, and the data decoded in the way that suits it."""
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
                    network = Network(model, space, layout, sample, device, None)
                    with borrowed(model.module, device):
                        result = network.call(network.decode(sample))
                except Exception as error:  # the user's own code, which can raise anything
                    complaints.append(error)
                    continue
                network.output = outputs.locate(result, 2, model.output, classes)
                out = result if network.output is None else outputs.parts(result)[network.output]
                if outputs.is_prediction(out, 2):
                    fitting.append(network)
                else:
                    complaints.append(
                        ValueError(f"2 inputs gave an output of shape {tuple(np.shape(out))}, not (2, classes)")
                    )
            if len(fitting) == 1:
                return fitting[0], data
            if fitting:
                raise InputError(
                    f"Inputs of shape {space.shape} can be fitted to the model's {fitting[0].layout.shape} in more "
                    "than one way. Save the data in the model's own shape."
                )
    if complaints and all(isinstance(error, InputError) for error in complaints):
        raise complaints[0]
    raise InputError(
        f"The data's inputs have shape {data.x.shape[1:]}, but the model {_expectation(model)}"
        + (f" ({brief(complaints[0])})" if complaints else "")
        + ". Give data of the shape that it was trained on; for image files, set --size."
    )


def _expectation(model: Model) -> str:
    if model.input_shape is not None:
        return f"takes {tuple(model.input_shape)}"
    first = next((tuple(tensor.shape) for tensor in model.module.parameters() if tensor.ndim > 1), None)
    return "accepts no arrangement of them" + (f"; its first weights have shape {first}" if first else "")
