"""Settings of methods: frozen dataclasses whose fields also become command-line flags. Free of torch."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, TypeVar

from neurofault.base.errors import InputError, choose


def option(default: Any, help: str, *, least: float | None = None, choices: tuple[str, ...] = ()) -> Any:
    return field(default=default, metadata={"help": help, "least": least, "choices": choices})


def flag(name: str) -> str:
    return "--class" if name == "only_class" else "--" + name.replace("_", "-")


def at_least(name: str, value: float | None, least: float) -> None:
    if value is not None and not (math.isfinite(value) and value >= least):
        raise InputError(f"{flag(name)} is {value}. Give a number of at least {least:g}.")


def names_in(given: str | Sequence[str], known: Iterable[str], what: str) -> list[str]:
    """Names from a list or a text with commas, each once."""
    names = given.split(",") if isinstance(given, str) else given or [""]
    return list(dict.fromkeys(choose({name: name for name in known}, name.strip().lower(), what) for name in names))


def share(name: str, value: float | None) -> None:
    if value is not None and not 0 <= value <= 1:
        raise InputError(f"{flag(name)} is {value}. Give a share between 0 and 1, such as 0.05 for 5%.")


@dataclass(frozen=True, kw_only=True)
class Settings:
    def __post_init__(self) -> None:
        for item in fields(self):
            value, rule = getattr(self, item.name), item.metadata
            if rule.get("least") is not None:
                at_least(item.name, value, rule["least"])
            if rule.get("choices"):
                choose(dict.fromkeys(rule["choices"]), value, flag(item.name))


@dataclass(frozen=True, kw_only=True)
class Method(Settings):
    """A row of a family's table. It imports its code only when it is run, so that --help needs no torch."""

    needs: ClassVar[str]
    costs: ClassVar[str]
    choose_for: ClassVar[str]

    @property
    def name(self) -> str:
        return type(self).__name__.lower()


M = TypeVar("M", bound=Method)


def configure(table: Mapping[str, type[M]], method: str, options: Mapping[str, Any]) -> M:
    row = choose(table, method, "method")
    known = [item.name for item in fields(row)]
    for name in options:
        if name not in known:
            own = ", ".join(map(flag, known)) or "none"
            raise InputError(f"{flag(name)} is not an option of the method {method}. Its own options: {own}.")
    return row(**options)


def as_typed(options: Mapping[str, Any]) -> list[str]:
    """Options, as a person would type them on the command line."""

    def text(value: Any) -> str:
        if isinstance(value, list | tuple):
            return ",".join(map(text, value))
        return f"{value:.10g}" if isinstance(value, float) else str(value)

    words = []
    for name, value in options.items():
        if value is False:
            words.append(flag(f"no_{name}"))
        elif value is True or name == "bounds":
            words += [flag(name), *(() if value is True else map(text, value))]
        else:
            words += [f"{flag(name)}={text(value)}"] if text(value).startswith("-") else [flag(name), text(value)]
    return words
