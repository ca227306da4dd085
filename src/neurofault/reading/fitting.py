"""Finds the reading of the data that a model accepts."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from neurofault.backends.borrowing import borrowed
from neurofault.backends.pytorch import call, dtype_of
from neurofault.base.errors import InputError, brief, listing
from neurofault.core import (
    Data,
    Files,
    Guess,
    Layout,
    Model,
    Preprocessing,
    Reading,
    SeveralSpace,
    all_labels,
    is_text,
    revised,
    with_weights,
)
from neurofault.core.several import SeveralFeed
from neurofault.neurons import outputs
from neurofault.reading import misfit, several, texts, transformer
from neurofault.reading.labels import with_task
from neurofault.reading.layouts import layouts
from neurofault.reading.preprocessing import preprocessing, rearranged
from neurofault.reading.scale import scale_guesses, space_of, with_columns


def fit(model: Model, data: Data, device: torch.device) -> tuple[Reading, Data]:
    """The reading, and the data decoded in the way that suits it, with all guesses added to its origin."""
    if not len(data):
        raise InputError("The data has no rows. Give at least one labelled input.")
    if any(tensor.is_inference() for tensor in (*model.module.parameters(), *model.module.buffers())):
        model = with_weights(model, {})  # autograd refuses tensors that were made in inference mode, but not copies
    model, data = with_task(model, data), several.unpacked(data)
    if is_text(data) or model.tokenizer is not None:
        reading, data = texts.read(model, data, device)
        errors: list[Exception] = []
        if tried := _tried(reading, data, errors):
            return tried, data
        raise InputError(f"The model failed on the text, with {type(errors[0]).__name__}: {brief(errors[0])}.")
    data, transform, errors = with_columns(data, model.bounds, model.transformer is not None), None, []
    if model.transformer is not None:
        transform, data = transformer.read(model, data)
    elif (columns := data.origin.columns) and columns.categories:
        raise misfit.unencoded(columns)
    inputs = several.match(model, data)
    main = several.for_main(model, inputs)
    forms = data.x.forms(main) if isinstance(data.x, Files) else [data.x]
    for form in forms:
        decoded = copy.copy(data)
        decoded.x, decoded.sample_rate = form, getattr(form, "sample_rate", data.sample_rate)
        if found := _arranged(main, decoded, transform, inputs, device, errors):
            reading, fed, steps = found
            guesses = (
                *data.origin.guesses,
                *scale_guesses(decoded, reading.space.main, model.bounds),
                *_guesses(replace(reading, space=reading.space.main, preprocess=steps), decoded),
                *([inputs.guess] if inputs else ()),
            )
            return replace(reading, model=model), revised(fed, guesses=tuple(dict.fromkeys(guesses)))
    decoded.x = forms[0]
    raise misfit.refusal(main, decoded, space_of(decoded, model.bounds), errors)


def _arranged(
    model: Model,
    data: Data,
    transform: transformer.Transform | None,
    inputs: several.Match | None,
    device: torch.device,
    errors: list[Exception],
) -> tuple[Reading, Data, Preprocessing] | None:
    """Tries the layouts, and adds to `errors` what the model says to each that it refuses.

    Returns the reading, the data as it is fed, and the steps of the main input.
    """
    space, rows = space_of(data, model.bounds), np.array([0, len(all_labels(data)) > 1], dtype=np.int64)
    if space.gaps and not transform:  # a model may fill them itself
        rows[1] = np.isnan(np.asarray(data.x)).any(1).argmax()
    sample = data.x[rows]
    if not np.isfinite(sample).all():
        space.validate(sample, rows)
    order = None if transform else rearranged(model, space, data.origin.columns)
    shape = space.shape if order is None else order.shape
    shape = tuple(transform(space.decode(sample, device)).shape[1:]) if transform else shape
    fed, whole = several.pack(data, space, inputs.names) if inputs else (data, space)
    for group in layouts(shape, model.input_shape, isinstance(data.x, Files) and space.kind == "image"):
        fitting = []
        for layout in group:
            try:
                outer = steps = replace(preprocessing(model, space, order, layout, device), transform=transform)
            except InputError as error:
                errors.append(error)
                continue
            if inputs and isinstance(whole, SeveralSpace):
                feed = SeveralFeed(whole, steps, inputs.arguments, inputs.keywords, dtype_of(model.module))
                outer = Preprocessing(Layout(whole.shape), feed=feed)
            if tried := _tried(Reading(model, whole, outer, None, fed.x[rows], device), data, errors):
                fitting.append((tried, fed, steps))
        if len(fitting) > 1:
            raise InputError(
                f"Inputs of shape {space.shape} can be fitted to the model's {group[0].shape} in more "
                "than one way. Save the data in the model's own shape."
            )
        if fitting:
            return fitting[0]
    return None


def _tried(reading: Reading, data: Data, errors: list[Exception]) -> Reading | None:
    """The reading with the key of the model's prediction, if the model takes its sample."""
    model, steps, y = reading.model, reading.preprocess, all_labels(data)
    try:
        with borrowed(model.module, reading.device):
            result = call(model.module, steps(reading.space.decode(reading.sample, reading.device)), steps.feed)
    except Exception as error:  # the user's own code, which can raise anything
        errors.append(error)
        return None
    key = outputs.locate(result, 2, model.output, y.shape[1] if y.size > len(y) else len(np.unique(y.astype(str))))
    out = result if key is None else outputs.parts(result)[key]
    if not outputs.is_prediction(out, 2):
        errors.append(outputs.not_scores(tuple(getattr(out, "shape", ()))))
        return None
    if reading.space.gaps and not steps.transform and data.origin.columns and not out.isfinite().all():
        raise misfit.unencoded(data.origin.columns)
    return replace(reading, output=key)


def _guesses(reading: Reading, data: Data) -> Iterator[Guess]:
    model, space, layout, columns = reading.model, reading.space, reading.preprocess.layout, data.origin.columns
    if space.kind == "image" and isinstance(data.x, Files) and not model.origin.processor:
        how = "squeezed" if getattr(data.x, "squeeze", False) else "cropped about the middle"
        yield Guess(
            "layout",
            f"Images of another size are resized and {how} to {space.shape[0]}x{space.shape[1]}.",
            "--size, --resize, --crop",
        )
    if reading.preprocess.transform:
        yield Guess("layout", f"The transformer makes {layout.shape} values of each row.", "--transformer")
        return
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
