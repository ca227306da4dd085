"""Makes two models comparable: each takes from the other what it cannot know, and keeps all that it says itself."""

from dataclasses import replace

import numpy as np

from neurofault.core import Model
from neurofault.core.errors import InputError
from neurofault.core.options import OF_DECODING, OF_TARGETS
from neurofault.diagnosis.differences.versions import Version
from neurofault.io.fitting.tokens import most_tokens
from neurofault.tasks.choice import asked_for

SHARED = ("bounds", "classes", "columns", "transformer", "tokenizer", "pooling", "decode", *OF_TARGETS, *OF_DECODING)
NORMALISATION = ("mean", "std")


def paired(first: Model, second: Model) -> tuple[Model, Model]:
    """Both are held to one task, and to the stricter of two tolerances."""
    tolerances = [model.tolerance for model in (first, second) if model.tolerance is not None]
    tolerance = min(tolerances, default=None)
    task = asked_for(first) or asked_for(second)
    paired_first = _fed_like(replace(first, tolerance=tolerance, task=task), second)
    paired_second = _fed_like(replace(second, tolerance=tolerance, task=task), first)
    return paired_first, paired_second


def _fed_like(model: Model, other: Model) -> Model:
    """An export has lost what its source knew of its inputs and classes."""
    names = SHARED if _normalises_in_its_own_way(model, other) else SHARED + NORMALISATION
    missing = {name: getattr(other, name) for name in names if getattr(model, name) is None}
    if other.preprocessor.resize and not model.preprocessor.resize:
        missing["preprocessor"] = other.preprocessor
    if "tokenizer" in missing and other.tokenizer is not None:  # an export does not say how many positions it has
        missing["input_shape"] = model.input_shape or (most_tokens(other),)
    return replace(model, **missing)


def _normalises_in_its_own_way(model: Model, other: Model) -> bool:
    """Such a model means to leave out what it leaves out. Filling that in would hide a difference."""
    if model.preprocessor.resize:
        return True
    stated = [name for name in NORMALISATION if getattr(model, name) is not None]
    return not all(np.array_equal(getattr(model, name), getattr(other, name)) for name in stated)


def require_alike(first: Version, second: Version) -> None:
    """Answers are compared output by output, which means something only if both have the same outputs."""
    _require_same_shapes(first, second)
    _require_same_class_order(first, second)
    if not np.array_equal(first.subject.y, second.subject.y):
        raise InputError("The two models name their classes differently. Give --classes, which then holds for both.")


def _require_same_shapes(first: Version, second: Version) -> None:
    properties = (
        ("outputs", first.subject.task.count, second.subject.task.count),
        ("outputs", first.subject.y.shape[1:], second.subject.y.shape[1:]),
        ("inputs of the shape", first.subject.network.space.shape, second.subject.network.space.shape),
    )
    for what, of_first, of_second in properties:
        if of_first != of_second:
            raise InputError(
                f"The two are not versions of one model: {first.name} has {what} {of_first}, and {second.name} "
                f"{of_second}."
            )


def _require_same_class_order(first: Version, second: Version) -> None:
    """Where labels are numbers, nothing else would show that equal outputs stand for other classes."""
    first_names = _plain_class_names(first)
    second_names = _plain_class_names(second)
    second_places = {name: place for place, name in enumerate(second_names)}
    for place, (name, other) in enumerate(zip(first_names, second_names, strict=False)):
        if name != other and name in second_places:
            raise InputError(
                f"The class {name!r} is output {place} of {first.name}, and output {second_places[name]} of "
                f"{second.name}. Correct the class names of the one that has them wrong, or export it with the "
                "other's order."
            )


def _plain_class_names(version: Version) -> list[str]:
    classes = version.subject.network.model.classes
    if classes is None:
        return []
    return [str(name).strip().casefold() for name in classes]
