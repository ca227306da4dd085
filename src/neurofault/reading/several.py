"""Matches the data's named inputs with a model's, and packs each row of them into one vector."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from inspect import Parameter, signature

import numpy as np

from neurofault.base.errors import InputError, listing
from neurofault.core import Data, Files, Guess, Model, SeveralSpace, Space, revised
from neurofault.core.several import Part

Shape = Sequence[int | None] | None


@dataclass(frozen=True)
class Packed(Files):
    """Rows of the main input, each followed by the values of the `others`."""

    main: np.ndarray | Files
    others: tuple[np.ndarray, ...]

    def __post_init__(self) -> None:
        parts = (self.main, *self.others)
        width = sum(int(np.prod(part.shape[1:])) for part in parts)
        vars(self).update(shape=(parts[0].shape[0], width), dtype=np.result_type(np.float32, *(p.dtype for p in parts)))
        vars(self).update(files=self.main.files) if hasattr(self.main, "files") else None

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        parts = [np.asarray(part[np.atleast_1d(rows)]) for part in (self.main, *self.others)]
        flat = np.concatenate([part.reshape(len(part), np.prod(part.shape[1:], dtype=int)) for part in parts], 1)
        return flat.astype(self.dtype).reshape(*np.shape(rows), self.shape[1])

    def forms(self, model: Model) -> Sequence[Files]:
        return [self]

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for part in (self.main, *self.others):
            digest.update(part.fingerprint().encode() if isinstance(part, Files) else np.ascontiguousarray(part).data)
        return digest.hexdigest()


def wanted(model: Model) -> tuple[dict[str, Shape], list[str]]:
    """The inputs that the model needs, with their shapes where it tells, and the names of its optional ones."""
    if (own := getattr(model.module, "named_inputs", None)) is not None:
        return own, []
    try:
        taken = signature(model.module.forward).parameters.values()
    except (TypeError, ValueError):
        return {}, []
    named = [one for one in taken if one.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)]
    needed = [one.name for one in named if one.default is Parameter.empty]
    return dict.fromkeys(needed), [one.name for one in named if one.name not in needed]


@dataclass(frozen=True)
class Match:
    """`names` are the data's, the main input first. `arguments` and `keywords` are places among them."""

    names: list[str]
    arguments: tuple[int, ...]
    keywords: dict[str, int]
    shape: Shape  # that the model wants its main input in
    guess: Guess


def match(model: Model, data: Data) -> Match | None:
    """None where the model takes one tensor."""
    (needed, optional), given = wanted(model), data.origin.inputs
    extra = [name for name in optional if name in given]
    if len(needed) + len(extra) < 2:
        return None
    by_name = needed.keys() <= given.keys()
    if not by_name and len(needed) != len(given):
        raise InputError(
            f"The model takes {len(needed)} inputs ({listing(list(needed), 30)}), and the data has "
            f"{listing(list(given), 30) or 'one'}. Name an NPZ's arrays with --inputs, in that order, or give "
            "nf.Data({name: array, ...}, y)."
        )
    main = next(name for name, one in given.items() if one is None)
    own, extra = (list(needed), extra) if by_name else (_by_shape(needed, data), [])
    names = list(dict.fromkeys([main, *own, *extra]))
    if main not in (*own, *extra):
        raise InputError(f"The model does not take {main}, the data's largest input. Name the others with --inputs.")
    pairs = ", ".join(f"{theirs} is {ours}" for theirs, ours in zip(needed, own, strict=True))
    how = "by name" if by_name else f"by shape and order: {pairs}"
    sentence = f"The model's inputs were matched with the data's {how}. Searches change only {main}."
    shape = dict(zip(own, needed.values(), strict=True)).get(main)
    places = {name: names.index(name) for name in extra}
    return Match(names, tuple(map(names.index, own)), places, shape, Guess("layout", sentence, "--inputs", not by_name))


def _by_shape(needed: dict[str, Shape], data: Data) -> list[str]:
    """Each of the model's inputs takes the data's of its name, or else the first of its size, or else any."""
    left = {name: np.prod((data.x if one is None else one).shape[1:]) for name, one in data.origin.inputs.items()}
    chosen = {name: name for name in needed if left.pop(name, None) is not None}
    for exact in (True, False):
        for name, shape in needed.items():
            size = np.prod([length or 0 for length in shape]) if shape else 0
            fitting = [other for other in left if not exact or left[other] == size]
            if name not in chosen and fitting:
                chosen[name] = fitting[0]
                del left[fitting[0]]
    return [chosen[name] for name in needed]


def pack(data: Data, inner: Space, names: Sequence[str]) -> tuple[Data, SeveralSpace]:
    others = [np.asarray(data.origin.inputs[name]) for name in names[1:]]
    for name, values in zip(names[1:], others, strict=True):
        if not np.isfinite(values).all():
            raise InputError(f"The input {name} holds NaN or infinity. Remove those rows or fill the values.")
    parts = tuple(Part(name, one.shape[1:], one.dtype) for name, one in zip(names, (data.x, *others), strict=True))
    rest = np.concatenate([one.reshape(len(one), -1) for one in others], 1)

    def both(own: object, other: object) -> np.ndarray:
        return np.concatenate([np.broadcast_to(own, inner.shape).ravel(), np.broadcast_to(other, rest.shape[1:])])  # type: ignore[call-overload]

    low, high = (0.0, float(inner.max_value)) if inner.max_value else (inner.low, inner.high)
    packed = revised(data)
    packed.x = Packed(data.x, tuple(others))
    arrays = both(low, rest.min(0)), both(high, rest.max(0)), both(inner.whole, False), both(inner.frozen, True)
    return packed, SeveralSpace("array", packed.x.shape[1:], *arrays, None, inner=inner, parts=parts)


def unpacked(data: Data) -> Data:
    """The data as it was before `pack`."""
    if isinstance(packed := data.x, Packed):
        data = revised(data)
        data.x = packed.main
    return data


def for_main(model: Model, found: Match | None) -> Model:
    """The model, with the shape of its main input as its own."""
    return model if found is None or model.input_shape else replace(model, input_shape=found.shape)
