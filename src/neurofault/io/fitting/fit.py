"""Finds the reading of the data that a model accepts."""

from dataclasses import replace

import numpy as np
import torch

from neurofault.core import Data, Files, Model, Reading, holds_text, revised, with_weights
from neurofault.core.errors import InputError, brief
from neurofault.io.fitting import misfit, several, texts, transformer
from neurofault.io.fitting.arrangement import arrange
from neurofault.io.fitting.configuration import configured
from neurofault.io.fitting.guesses import arrangement_guesses
from neurofault.io.fitting.normalised import with_normalisation
from neurofault.io.fitting.regions import framing_guess
from neurofault.io.fitting.scale import scale_guesses, space_of, with_columns
from neurofault.io.fitting.trial import try_reading
from neurofault.modalities.several import unpacked
from neurofault.tasks.choice import task_for


def fit(model: Model, data: Data, device: torch.device) -> tuple[Reading, Data]:
    """The reading, and the data decoded in the way that suits it, with all guesses added to it."""
    if not len(data):
        raise InputError("The data has no rows. Give at least one labelled input.")
    tensors = (*model.module.parameters(), *model.module.buffers())
    if any(tensor.is_inference() for tensor in tensors):
        # Autograd refuses tensors that were made in inference mode, but not their copies.
        model = with_weights(model, {})
    model = configured(model, data)
    task = task_for(model, data)
    task.require_labels(data)
    model = task.prepared(model)
    data = unpacked(data)
    if holds_text(data) or model.tokenizer is not None:
        return _fit_text(model, data, device)
    return _fit_numbers(model, data, device)


def _fit_text(model: Model, data: Data, device: torch.device) -> tuple[Reading, Data]:
    reading, data = texts.read(model, data, device)
    # The same text twice needs no padding, which is tested afterwards.
    unpadded = replace(reading, sample=reading.sample[[0, 0]])
    errors: list[Exception] = []
    accepted = try_reading(unpadded, data, errors)
    if accepted is None:
        raise InputError(f"The model failed on the text, with {type(errors[0]).__name__}: {brief(errors[0])}.")
    return texts.with_padding_tested(replace(accepted, sample=reading.sample)), data


def _fit_numbers(model: Model, data: Data, device: torch.device) -> tuple[Reading, Data]:
    model, data = with_normalisation(model, data)
    data = with_columns(data, model.bounds, for_transformer=model.transformer is not None)
    transform = None
    if model.transformer is not None:
        transform, data = transformer.read(model, data)
    elif data.columns and data.columns.categories:
        raise misfit.unencoded(data.columns)
    inputs = several.match(model, data)
    main_model = several.for_main(model, inputs)

    errors: list[Exception] = []
    forms = data.x.forms(main_model) if isinstance(data.x, Files) else [data.x]
    for form in forms:
        decoded = _decoded_as(data, form)
        arrangement = arrange(main_model, decoded, transform, inputs, device, errors)
        if arrangement is None:
            continue
        guesses = [
            *data.guesses,
            *scale_guesses(decoded, arrangement.reading.space.main, model.bounds),
            *arrangement_guesses(arrangement, decoded),
        ]
        if data.annotations:
            guesses = [guess for guess in guesses if guess.topic != "layout"] + [framing_guess(decoded)]
        if inputs:
            guesses.append(inputs.guess)
        distinct_guesses = tuple(dict.fromkeys(guesses))
        return replace(arrangement.reading, model=model), revised(arrangement.fed, guesses=distinct_guesses)

    likeliest = _decoded_as(data, forms[0])
    raise misfit.refusal(main_model, likeliest, space_of(likeliest, model.bounds), errors)


def _decoded_as(data: Data, form: np.ndarray | Files) -> Data:
    sample_rate = getattr(form, "sample_rate", data.sample_rate)
    return revised(data, x=form, sample_rate=sample_rate)
