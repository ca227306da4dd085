"""Turns what a user gives as a method into a row: a name from the table, a function, or `file.py:name`."""

import runpy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from neurofault.base.errors import InputError, reading
from neurofault.base.limits import existing
from neurofault.base.options import configure
from neurofault.formats.models.load import as_model
from neurofault.formats.models.source import importing_from
from neurofault.generators.judge import Generator
from neurofault.generators.own import OwnGenerator
from neurofault.generators.table import GENERATORS, DeepXplore, GeneratorMethod
from neurofault.localizers.own import Localizer, OwnLocalizer
from neurofault.localizers.table import LOCALIZERS, LocalizerMethod


def _own(given: Any, table: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any] | None:
    function, name = given, getattr(given, "__name__", type(given).__name__)
    if isinstance(given, str):
        file, _, attribute = given.rpartition(":")
        if not file.endswith(".py"):
            return None
        with reading(existing(Path(file)), "Python"), importing_from(Path(file).parent):
            function, name = runpy.run_path(file).get(attribute), given
    if not callable(function) or name in table or options:
        raise InputError(f"Your own method {name} must be a function with a name of its own, and takes no options.")
    return {"function": function, "called": name}


def localizer_of(given: str | Localizer, options: Mapping[str, Any]) -> LocalizerMethod:
    own = _own(given, LOCALIZERS, options)
    return OwnLocalizer(**own) if own else configure(LOCALIZERS, str(given), options)


def generator_of(given: str | Generator, options: Mapping[str, Any]) -> GeneratorMethod:
    own = _own(given, GENERATORS, options)
    method = OwnGenerator(**own) if own else configure(GENERATORS, str(given), options)
    return replace(method, peers=tuple(map(as_model, method.peers))) if isinstance(method, DeepXplore) else method
