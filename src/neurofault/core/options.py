"""Settings of methods: frozen dataclasses whose fields also become command-line flags. It imports no torch."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, TypeVar

from neurofault.core.errors import InputError, choose
from neurofault.core.escapes import escaped_name, joined_names
from neurofault.core.needs import Need

Options = Mapping[str, Any]  # keywords of `load_model` and `load_data`, which are flags too
# Among the options that a finding can change, these are the data's. The rest are the model's.
OF_ANNOTATIONS = ("box_format", "ignore", "smoothed_masks")  # these say how boxes and masks are read
OF_DATA = ("size", "crop", "resize", "pad", "sample_rate", *OF_ANNOTATIONS)
OF_DECODING = ("score_threshold", "nms", "output_boxes", "output_frame")  # these turn a detector's outputs into boxes
AFTER_MODEL = ("classes", *OF_ANNOTATIONS, *OF_DECODING)  # these change nothing that the model gets or gives
# The value of each of these is one name, which is typed with escapes. A path has no escapes, so none is among them.
OF_ONE_NAME = ("label", "sheet", "output", "weights_key", "only_class", "confusion")
OF_TARGETS = ("target_mean", "target_std", "target_transform")  # these turn a regression's outputs into its answers
TARGET_TRANSFORMS = ("log", "log1p")
POOLINGS = ("cls", "mean", "max", "last")
FRAMINGS = ("letterbox", "letterbox-middle", "squeeze")  # the ways to bring a whole image to another size
SHARES = "-shares"
BOX_ORDERS = {
    "xyxy": "two corners",
    "xywh": "a corner and a size",
    "cxcywh": "a centre and a size",
    "yxyx": "two corners with y before x",
    "yxhw": "a corner and a size with y before x",
    "cycxhw": "a centre and a size with y before x",
}
BOX_FORMATS = {
    order + ending: f"{words}, in {unit}"
    for ending, unit in (("", "pixels"), (SHARES, "shares of the image"))
    for order, words in BOX_ORDERS.items()
}


def option(default: Any, help: str, *, least: float | None = None, choices: tuple[str, ...] = ()) -> Any:
    return field(default=default, metadata={"help": help, "least": least, "choices": choices})


def flag(name: str) -> str:
    return "--class" if name == "only_class" else "--" + name.replace("_", "-")


def at_least(name: str, value: float | None, least: float) -> None:
    if value is not None and not (math.isfinite(value) and value >= least):
        raise InputError(f"{flag(name)} is {value}. Give a number of at least {least:g}.")


def names_in(given: str | Sequence[str], known: Iterable[str], what: str) -> list[str]:
    """Names from a list or a text with commas, each once."""
    names = given.split(",") if isinstance(given, str) else given
    if not names:
        names = [""]  # an empty list is refused as an unknown name
    table = {name: name for name in known}
    chosen = [choose(table, name.strip().lower(), what) for name in names]
    return list(dict.fromkeys(chosen))


def share(name: str, value: float | None) -> None:
    if value is not None and not 0 <= value <= 1:
        raise InputError(f"{flag(name)} is {value}. Give a share between 0 and 1, such as 0.05 for 5%.")


@dataclass(frozen=True, kw_only=True)
class Settings:
    def __post_init__(self) -> None:
        for item in fields(self):
            value = getattr(self, item.name)
            rule = item.metadata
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
    requires: ClassVar[tuple[Need, ...]] = (Need.LONE_ROWS, Need.ONE_ANSWER)  # of the task and the modality

    @property
    def name(self) -> str:
        return type(self).__name__.lower()


M = TypeVar("M", bound=Method)


def configure(table: Mapping[str, type[M]], method: str, options: Mapping[str, Any]) -> M:
    """The named method of a table, with these options."""
    method_type = choose(table, method, "method")
    known = [item.name for item in fields(method_type)]
    for name in options:
        if name not in known:
            flags = ", ".join(map(flag, known)) or "none"
            raise InputError(f"{flag(name)} is not an option of the method {method}. Its own options: {flags}.")
    return method_type(**options)


def as_typed(options: Mapping[str, Any]) -> list[str]:
    """Options, as a person would type them on the command line."""
    words = []
    for name, value in options.items():
        if value is False:
            words.append(flag(f"no_{name}"))
        elif value is True:
            words.append(flag(name))
        elif name == "bounds":
            words += [flag(name), *map(_plain, value)]
        else:
            text = _typed(name, value)
            if text.startswith("-"):  # as a word of its own, it would be taken for a flag
                words.append(f"{flag(name)}={text}")
            else:
                words += [flag(name), text]
    return words


def _typed(name: str, value: Any) -> str:
    if isinstance(value, list | tuple):
        return joined_names(list(map(_plain, value)))
    return escaped_name(_plain(value)) if name in OF_ONE_NAME else _plain(value)


def _plain(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)
