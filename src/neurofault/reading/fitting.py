"""Finds the reading of the data that a model accepts."""

import copy
from collections.abc import Iterator

import numpy as np
import torch

from neurofault.backends.borrowing import borrowed
from neurofault.backends.pytorch import call
from neurofault.base.errors import InputError, listing
from neurofault.core import Data, Files, Guess, Model, Reading, all_labels, revised, with_weights
from neurofault.neurons import outputs
from neurofault.reading import misfit
from neurofault.reading.layouts import layouts
from neurofault.reading.preprocessing import preprocessing, rearranged
from neurofault.reading.scale import scale_guesses, space_of, with_columns


def fit(model: Model, data: Data, device: torch.device) -> tuple[Reading, Data]:
    """The reading, and the data decoded in the way that suits it, with all guesses added to its origin."""
    if not len(data):
        raise InputError("The data has no rows. Give at least one labelled input.")
    if any(tensor.is_inference() for tensor in (*model.module.parameters(), *model.module.buffers())):
        model = with_weights(model, {})  # autograd refuses tensors that were made in inference mode, but not copies
    data, errors = with_columns(data, model.bounds), list[Exception]()
    forms = data.x.forms(model) if isinstance(data.x, Files) else [data.x]
    for form in forms:
        decoded = copy.copy(data)
        decoded.x, decoded.sample_rate = form, getattr(form, "sample_rate", data.sample_rate)
        if reading := _arranged(model, decoded, device, errors):
            guesses = (
                *data.origin.guesses,
                *scale_guesses(decoded, reading.space, model.bounds),
                *_guesses(reading, decoded),
            )
            return reading, revised(decoded, guesses=tuple(dict.fromkeys(guesses)))
    decoded.x = forms[0]
    raise misfit.refusal(model, decoded, space_of(decoded, model.bounds), errors)


def _arranged(model: Model, data: Data, device: torch.device, errors: list[Exception]) -> Reading | None:
    """Tries the layouts, and adds to `errors` what the model says to each that it refuses."""
    y, space = all_labels(data), space_of(data, model.bounds)
    classes = y.shape[1] if y.size > len(y) else len(np.unique(y.astype(str)))
    sample = data.x[rows := np.array([0, len(y) > 1], dtype=np.int64)]
    if not np.isfinite(sample).all():
        space.validate(sample, rows)
    order, from_files = (
        rearranged(model, space, data.origin.columns),
        isinstance(data.x, Files) and space.kind == "image",
    )
    for group in layouts(space.shape if order is None else order.shape, model.input_shape, from_files):
        fitting = []
        for layout in group:
            try:
                preprocess = preprocessing(model, space, order, layout, device)
                with borrowed(model.module, device):
                    result = call(model.module, preprocess(space.decode(sample, device)))
            except Exception as error:  # the user's own code, which can raise anything
                errors.append(error)
                continue
            key = outputs.locate(result, 2, model.output, classes)
            out = result if key is None else outputs.parts(result)[key]
            if outputs.is_prediction(out, 2):
                fitting.append(Reading(model, space, preprocess, key, sample, device))
            else:
                errors.append(outputs.not_scores(tuple(getattr(out, "shape", ()))))
        if len(fitting) > 1:
            raise InputError(
                f"Inputs of shape {space.shape} can be fitted to the model's {group[0].shape} in more "
                "than one way. Save the data in the model's own shape."
            )
        if fitting:
            return fitting[0]
    return None


def _guesses(reading: Reading, data: Data) -> Iterator[Guess]:
    model, space, layout, columns = reading.model, reading.space, reading.preprocess.layout, data.origin.columns
    if space.kind == "image" and isinstance(data.x, Files) and not model.origin.processor:
        how = "squeezed" if getattr(data.x, "squeeze", False) else "cropped about the middle"
        yield Guess(
            "layout",
            f"Images of another size are resized and {how} to {space.shape[0]}x{space.shape[1]}.",
            "--size, --resize, --crop",
        )
    if layout.shape != space.shape:
        how = "with the channels moved" if layout.move else "in the same order"
        yield Guess(
            "layout", f"The model gets inputs of shape {space.shape} as {layout.shape}, {how}.", "--input-shape"
        )
    if space.colour and model.channels == "rgb" and not model.origin.processor:
        yield Guess("layout", "The model gets the colours in the data's own order, red first for files.", "--channels")
    if columns is not None and model.columns is None:
        yield Guess(
            "layout",
            f"The model gets these columns, in this order: {listing(columns.names.tolist(), 100)}.",
            "--columns",
        )
    if model.mean is None and model.std is None:
        yield Guess("scale", "No mean is subtracted from the inputs, and no deviation divides them.", "--mean, --std")
    if reading.output is not None and model.output is None:
        yield Guess("output", f"The model's output {reading.output!r} is taken for its prediction.", "--output")
