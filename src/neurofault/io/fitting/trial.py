"""Runs a model on the two rows of a reading's sample, to see whether it accepts them and where its prediction is."""

from dataclasses import replace
from typing import Any

import torch

from neurofault.core import Data, Model, Need, Reading, all_labels, own_imports
from neurofault.core.errors import InputError, brief
from neurofault.io.fitting import misfit
from neurofault.io.fitting.regions import try_regions
from neurofault.runtime.borrowing import borrowed_briefly
from neurofault.runtime.foreign import Foreign
from neurofault.runtime.neurons import outputs
from neurofault.runtime.pytorch import call
from neurofault.tasks.choice import task_for

SAMPLE_ROWS = 2


def try_reading(reading: Reading, data: Data, errors: list[Exception]) -> Reading | None:
    """The reading with its task and the key of the prediction. If the model refuses it, `errors` gets the reason."""
    if Need.REGIONS in reading.task_type.offers:
        return try_regions(reading, data, errors)
    model = reading.model
    steps = reading.preprocess
    try:
        with borrowed_briefly(model.module, reading.device), own_imports(model):
            x = steps(reading.space.decode(reading.sample, reading.device))
            result = call(model.module, x, steps.feed)
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"The model and two inputs do not fit in the memory of {reading.device} ({brief(error)}). "
            "Free some, or use --device cpu."
        ) from error
    except Exception as error:  # The user's own code can raise anything.
        errors.append(error)
        return None

    key = outputs.locate(result, SAMPLE_ROWS, _chosen_output(model, result), _class_count(data))
    present = steps.feed.present(x) if steps.feed else None
    prediction = outputs.pooled(outputs.chosen(result, key), model.pooling, present)
    if not outputs.is_prediction(prediction, SAMPLE_ROWS):
        shape = tuple(getattr(prediction, "shape", ()))
        errors.append(outputs.not_scores(shape))
        return None

    gets_missing_values = reading.space.gaps and not steps.transform
    if gets_missing_values and data.columns and not prediction.isfinite().all():
        raise misfit.unencoded(data.columns)
    scores = prediction.detach().reshape(SAMPLE_ROWS, -1).float()
    return replace(reading, output=key, task_type=task_for(model, data, scores))


def _chosen_output(model: Model, result: Any) -> int | str | None:
    """The output that the user named, or that pooling implies."""
    choice = model.output
    if isinstance(model.module, Foreign) and isinstance(choice, str):
        choice = model.module.aliases.get(choice, choice)
    if model.pooling is not None and choice is None:
        return outputs.of_tokens(result)
    return choice


def _class_count(data: Data) -> int:
    y = all_labels(data)
    has_label_columns = y.size > len(y)
    if has_label_columns:
        return y.shape[1]
    return len(set(y.ravel().tolist()))
