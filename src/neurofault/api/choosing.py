"""Turns what a user gives as a method into a row: a name from the table, a function, or `file.py:name`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from neurofault.api.methods import GENERATORS, LOCALIZERS
from neurofault.core.errors import InputError
from neurofault.core.options import configure
from neurofault.diagnosis.localizers.methods import LocalizerMethod
from neurofault.diagnosis.localizers.own import Localizer, OwnLocalizer
from neurofault.io.models.load import as_model
from neurofault.io.models.python_file import function_named
from neurofault.papers.methods import DeepXplore
from neurofault.search.judge import Generator
from neurofault.search.methods import GeneratorMethod
from neurofault.search.own import OwnGenerator


def localizer_of(given: str | Localizer, options: Mapping[str, Any]) -> LocalizerMethod:
    if _is_own(given):
        function, name = _own_function(given, LOCALIZERS, options)
        return OwnLocalizer(function=function, called=name)
    return configure(LOCALIZERS, str(given), options)


def generator_of(given: str | Generator, options: Mapping[str, Any]) -> GeneratorMethod:
    if _is_own(given):
        function, name = _own_function(given, GENERATORS, options)
        return OwnGenerator(function=function, called=name)
    method = configure(GENERATORS, str(given), options)
    if isinstance(method, DeepXplore):
        return replace(method, peers=tuple(as_model(peer) for peer in method.peers))
    return method


def _is_own(given: object) -> bool:
    """Whether it is the user's own method, and no name from a table."""
    if not isinstance(given, str):
        return True
    file, _, _ = given.rpartition(":")
    return file.endswith(".py")


def _own_function(given: Any, table: Mapping[str, Any], options: Mapping[str, Any]) -> tuple[Any, str]:
    """Returns the user's function, and the name under which results show it."""
    if isinstance(given, str):
        name = given
        function = function_named(given, "your own method")
    else:
        name = getattr(given, "__name__", type(given).__name__)
        function = given
    if not callable(function) or name in table or options:
        raise InputError(f"Your own method {name} must be a function with a name of its own, and takes no options.")
    return function, name
