"""Exchanges two of a module's inputs, as --swap-inputs asks."""

from collections.abc import Mapping
from typing import TypeVar

from neurofault.core import Model
from neurofault.core.errors import InputError, listing

T = TypeVar("T")


def swapped(model: Model, given: Mapping[str, T]) -> dict[str, T]:
    """`given` has what each of the module's inputs would get otherwise."""
    if not model.swap_inputs:
        return dict(given)
    first, second = model.swap_inputs
    if not {first, second} <= given.keys():
        raise InputError(f"--swap-inputs must name two of the model's inputs: {listing(list(given), 30)}.")
    return {**given, first: given[second], second: given[first]}
