"""Matches the data's named inputs with a model's, and packs each row of them into one vector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from inspect import Parameter, signature

import numpy as np
from numpy.typing import ArrayLike
from torch import nn

from neurofault.core import Data, Guess, Model, Space, revised
from neurofault.core.data import may_be_codes
from neurofault.core.errors import InputError, listing
from neurofault.io.fitting.swaps import swapped
from neurofault.modalities.several import Packed, Part, Several, SeveralSpace

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)

Shape = Sequence[int | None] | None


@dataclass(frozen=True)
class InputMatch:
    """`names` are the data's, the main input first. `arguments` and `keywords` are places among them."""

    names: list[str]
    arguments: tuple[int, ...]
    keywords: dict[str, int]
    shape: Shape  # that the model wants its main input in
    guess: Guess


def wanted(model: Model) -> tuple[dict[str, Shape], list[str]]:
    """The inputs that the model needs, with their shapes where it tells, and the names of its optional ones."""
    named_inputs = getattr(model.module, "named_inputs", None)
    if named_inputs is not None:
        return named_inputs, []
    try:
        parameters = signature(model.module.forward).parameters.values()
    except (TypeError, ValueError):
        return {}, []
    positional = [parameter for parameter in parameters if parameter.kind in POSITIONAL]
    needed = [parameter.name for parameter in positional if parameter.default is Parameter.empty]
    optional = [parameter.name for parameter in positional if parameter.name not in needed]
    return dict.fromkeys(needed), optional


def match(model: Model, data: Data) -> InputMatch | None:
    """None where the model takes one tensor."""
    needed, optional = wanted(model)
    given = data.inputs
    keywords = [name for name in optional if name in given]
    if len(needed) + len(keywords) < 2:
        return None
    by_name = needed.keys() <= given.keys()
    if not by_name and len(needed) != len(given):
        raise InputError(
            f"The model takes {len(needed)} inputs ({listing(list(needed), 30)}), and the data has "
            f"{listing(list(given), 30) or 'one'}. Name an NPZ's arrays with --inputs, in that order, or give "
            "nf.Data({name: array, ...}, y)."
        )

    # The main input's values are `data.x`, so it has None among the inputs.
    main = next(name for name, values in given.items() if values is None)
    if by_name:
        arguments = list(needed)
    else:
        arguments = _by_shape(needed, data)
        keywords = []
    if main not in (*arguments, *keywords):
        raise InputError(f"The model does not take {main}, the data's largest input. Name the others with --inputs.")

    arguments = list(swapped(model, dict(zip(needed, arguments, strict=True))).values())
    names = list(dict.fromkeys([main, *arguments, *keywords]))
    wanted_shapes = dict(zip(arguments, needed.values(), strict=True))
    return InputMatch(
        names,
        arguments=tuple(names.index(name) for name in arguments),
        keywords={name: names.index(name) for name in keywords},
        shape=wanted_shapes.get(main),
        guess=_guess(list(needed), arguments, main, by_name),
    )


def _guess(model_names: list[str], data_names: list[str], main: str, by_name: bool) -> Guess:
    if by_name:
        how = "by name"
    else:
        pairs = zip(model_names, data_names, strict=True)
        how = "by shape and order: " + ", ".join(f"{in_model} is {in_data}" for in_model, in_data in pairs)
    sentence = f"The model's inputs were matched with the data's {how}. Searches change only {main}."
    return Guess("layout", sentence, "--inputs", doubtful=not by_name)


def _by_shape(needed: dict[str, Shape], data: Data) -> list[str]:
    """Each of the model's inputs takes the data's of its name, or else the first of its size, or else any."""
    sizes = {}
    for name, values in data.inputs.items():
        shape = data.x.shape if values is None else values.shape
        sizes[name] = math.prod(shape[1:])

    chosen = {name: name for name in needed if name in sizes}
    unused = [name for name in sizes if name not in chosen]
    for name, wanted_shape in needed.items():
        of_its_size = [other for other in unused if sizes[other] == _size(wanted_shape)]
        if name not in chosen and of_its_size:
            chosen[name] = of_its_size[0]
            unused.remove(of_its_size[0])
    for name in needed:
        if name not in chosen:
            chosen[name] = unused.pop(0)
    return [chosen[name] for name in needed]


def _size(shape: Shape) -> int:
    """The number of elements, or 0 if that is not known."""
    if not shape:
        return 0
    return math.prod(length or 0 for length in shape)


def main_holds_codes(model: Model, data: Data) -> bool:
    """Whether all inputs are whole numbers, and the model looks some up. It then gets them as they are."""
    return may_be_codes(data.x) and any(isinstance(part, nn.Embedding) for part in model.module.modules())


def pack(data: Data, inner: Space, names: Sequence[str]) -> tuple[Data, SeveralSpace]:
    """`inner` is the space of the main input, which is the first in `names`. The other inputs are frozen."""
    others = [np.asarray(data.inputs[name]) for name in names[1:]]
    for name, values in zip(names[1:], others, strict=True):
        if not np.isfinite(values).all():
            raise InputError(f"The input {name} holds NaN or infinity. Remove those rows or fill the values.")
    named_arrays = zip(names, (data.x, *others), strict=True)
    parts = tuple(Part(name, array.shape[1:], array.dtype) for name, array in named_arrays)
    rest = np.concatenate([values.reshape(len(values), math.prod(values.shape[1:])) for values in others], axis=1)

    def per_element(of_main: ArrayLike, of_rest: ArrayLike) -> np.ndarray:
        main_part = np.broadcast_to(of_main, inner.shape).ravel()
        rest_part = np.broadcast_to(of_rest, rest.shape[1:])
        return np.concatenate([main_part, rest_part])

    # The vector holds stored values, so pixels have their bounds in those.
    main_low = 0.0 if inner.max_value else inner.low
    main_high = float(inner.max_value) if inner.max_value else inner.high
    packed = Packed(data.x, tuple(others))
    space = SeveralSpace(
        Several(),
        packed.shape[1:],
        low=per_element(main_low, rest.min(0)),
        high=per_element(main_high, rest.max(0)),
        whole=per_element(inner.whole, False),
        frozen=per_element(inner.frozen, True),
        max_value=None,
        inner=inner,
        parts=parts,
    )
    return revised(data, x=packed), space


def for_main(model: Model, inputs: InputMatch | None) -> Model:
    """The model, with the shape of its main input as its own."""
    if inputs is None or model.input_shape:
        return model
    return replace(model, input_shape=inputs.shape)
