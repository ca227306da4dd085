"""Keras models often scale pixels themselves, and must then be fed 0 to 255.

They do it with Rescaling, Normalization, a Lambda or plain arithmetic, at any depth of nesting. So no layer's settings
are read: flat images are fed in, and what reaches the first layer that has learned anything tells the scale.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from neurofault.core import Guess, Model

LEVELS = (64.0, 128.0, 192.0)
SCALING = ("Normalization", "BatchNormalization")  # their weights are statistics of the inputs


def bounded(model: Model) -> Model:
    """`model.module` is a `Wrapped`. Bounds that the user gave are kept."""
    guesses = model.origin.guesses
    if model.bounds is not None or any(guess.option == "--bounds" for guess in guesses):
        return model
    shape = tuple(length or 32 for length in model.input_shape or vars(model.module)["shape"])
    arrived = _arriving(vars(model.module)["keras"], vars(model.module)["layers"], shape)
    white = None if arrived is None else _white(arrived, shape)
    if white is None:
        return model
    found = f"The model's first layers scale pixels of 0 to {white} themselves"
    if model.mean is None and model.std is None:
        guess = Guess("scale", f"{found}, so the bounds are 0 to {white}.", "--bounds")
        model = replace(model, bounds=(0.0, float(white)))
    else:
        sentence = f"{found}, but it gets 0 to 1 with --mean and --std applied. Leave those out, or give --bounds."
        guess = Guess("scale", sentence, "--bounds", doubtful=True)
    return replace(model, origin=replace(model.origin, guesses=(*guesses, guess)))


def _arriving(model: Any, layers: Sequence[Any], shape: tuple[int, ...]) -> Tensor | None:
    """(levels, elements): the input of the first learned layer, for a flat image of each of the `LEVELS`."""
    arrived: list[Tensor] = []

    def stop(_: Any, args: tuple[Any, ...]) -> None:
        arrived.append(args[0].reshape(len(LEVELS), -1).double().cpu())
        raise StopIteration

    with ExitStack() as stack, torch.no_grad(), suppress(Exception):  # besides ours, whatever a custom layer raises
        for layer in filter(_learned, layers):
            stack.enter_context(layer.register_forward_pre_hook(stop))
        model(torch.stack([torch.full(shape, level) for level in LEVELS]), training=False)
    return arrived[0] if arrived else None


def _learned(layer: Any) -> bool:
    """Whether it has weights of its own, not only those of layers inside it."""
    inner = {id(weight) for part in layer.modules() if part is not layer for weight in getattr(part, "weights", ())}
    own = any(id(weight) not in inner for weight in layer.weights)
    return hasattr(layer, "cell") or (own and type(layer).__name__ not in SCALING)


def _white(arrived: Tensor, shape: tuple[int, ...]) -> int | None:
    """The greatest pixel that the model expects, if it is not 1."""
    slopes = arrived.diff(dim=0) / (LEVELS[1] - LEVELS[0])
    moving = slopes[0] != 0  # the rest is padding
    if not moving.any() or not torch.allclose(slopes[0], slopes[1], rtol=0.05):
        return None
    slope = float(slopes[0, moving].median())
    centre = float((LEVELS[0] - arrived[0] / slopes[0])[moving].median())  # the pixel that becomes 0
    alike = bool((slopes[0, moving] - slope).abs().max() < 0.01 * abs(slope))
    for white in (255, 65535):  # onto 0 to 1, -0.5 to 0.5, or -1 to 1
        onto = any(math.isclose(slope * white, span, rel_tol=0.01) for span in (1, 2))
        if alike and onto and any(abs(centre - middle) < 0.01 * white for middle in (0, white / 2)):
            return white
    # The statistics of a table can look like those of pixels, so these count only for what is shaped like an image.
    image = len(shape) == 3 or (alike and math.prod(shape) >= 256 and math.sqrt(math.prod(shape)).is_integer())
    standardised = 0 <= centre <= 255 and 10 <= 1 / slope <= 260
    centred = 20 <= centre <= 235 and 0 < slope <= 1.01
    return 255 if image and (standardised or centred) else None
