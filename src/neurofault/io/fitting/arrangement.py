"""Tries the layouts of the data on a model, until it accepts one."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from neurofault.core import Data, Files, Layout, Model, Need, Preprocessing, Reading, Space, all_labels
from neurofault.core.errors import InputError
from neurofault.io.fitting import several
from neurofault.io.fitting.calling import Transform
from neurofault.io.fitting.layouts import layouts
from neurofault.io.fitting.preprocessing import preprocessing, rearranged
from neurofault.io.fitting.scale import space_of
from neurofault.io.fitting.trial import try_reading
from neurofault.modalities.several import SeveralFeed, SeveralSpace
from neurofault.runtime.pytorch import input_dtype_of
from neurofault.tasks.choice import task_for


@dataclass(frozen=True)
class Arrangement:
    """A reading that the model accepts."""

    reading: Reading
    fed: Data  # the data as it is fed, which has several inputs packed into one
    main_steps: Preprocessing  # of the main input


def arrange(
    model: Model,
    data: Data,
    transform: Transform | None,
    inputs: several.InputMatch | None,
    device: torch.device,
    errors: list[Exception],
) -> Arrangement | None:
    """The likeliest arrangement that the model accepts. What it says to each that it refuses is added to `errors`."""
    space = space_of(data, model.bounds)
    rows = _sample_rows(data, include_gap=space.gaps and not transform)
    sample = data.x[rows]
    if not np.isfinite(sample).all():
        space.validate(sample, rows)

    if transform:
        order = None
        shape = tuple(transform(space.decode(sample, device)).shape[1:])
    else:
        order = rearranged(model, space, data.columns)
        shape = space.shape if order is None else order.shape

    fed = data
    fed_space = space
    as_codes = inputs is not None and several.main_holds_codes(model, data)
    if inputs:
        fed, fed_space = several.pack(data, replace(space, frozen=space.frozen | as_codes), inputs.names)

    def try_layout(layout: Layout) -> Arrangement | None:
        try:
            main_steps = preprocessing(model, space, order, layout, device)
        except InputError as error:
            errors.append(error)
            return None
        main_steps = replace(main_steps, transform=transform)
        steps = _steps_for_all_inputs(model, fed_space, main_steps, inputs, as_codes)
        reading = Reading(model, fed_space, steps, None, fed.x[rows], device, task_for(model, data))
        accepted = try_reading(reading, data, errors)
        return None if accepted is None else Arrangement(accepted, fed, main_steps)

    are_image_files = isinstance(data.x, Files) and Need.PICTURES in space.modality.offers
    for group in layouts(shape, model.input_shape, channels_first=are_image_files):
        tried = [try_layout(layout) for layout in group]
        fitting = [arrangement for arrangement in tried if arrangement is not None]
        if len(fitting) > 1:
            raise InputError(
                f"Inputs of shape {space.shape} can be fitted to the model's {group[0].shape} in more "
                "than one way. Save the data in the model's own shape."
            )
        if fitting:
            return fitting[0]
    return None


def _sample_rows(data: Data, include_gap: bool) -> np.ndarray:
    """The two rows that a model is tried on. One with a missing value shows whether the model fills it itself."""
    second = 1 if len(all_labels(data)) > 1 else 0
    if include_gap:
        has_gap = np.isnan(np.asarray(data.x)).any(1)
        second = int(has_gap.argmax())
    return np.array([0, second], dtype=np.int64)


def _steps_for_all_inputs(
    model: Model, space: Space, main_steps: Preprocessing, inputs: several.InputMatch | None, as_codes: bool
) -> Preprocessing:
    """With several inputs, the feed unpacks each row, and applies the steps to the main input alone."""
    if inputs is None or not isinstance(space, SeveralSpace):
        return main_steps
    feed = SeveralFeed(space, main_steps, inputs.arguments, inputs.keywords, input_dtype_of(model.module), as_codes)
    return Preprocessing(Layout(space.shape), feed=feed)
