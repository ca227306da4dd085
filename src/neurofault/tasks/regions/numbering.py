"""Finds which of the data's classes each of a model's outputs stands for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from neurofault.core import Guess
from neurofault.core.annotations import Classes
from neurofault.core.errors import InputError, listing
from neurofault.core.region_task import NO_CLASS, UNNAMED, Numbering
from neurofault.tasks.regions.vocabularies import COCO, COCO_IDS, VOCABULARIES, plain

LEAST_FOR_VOCABULARY = 20  # classes, for data to be taken for COCO's if the model does not show its number of classes
MOST_OUTPUTS = 100_000  # of a model that does not show their number


@dataclass(frozen=True)
class Outputs:
    """What a model's outputs show of its classes."""

    count: int | None
    first: int = 0  # the number of the first class, which is 1 where 0 is the background by convention
    by_id: bool = False  # by convention, it answers with the data's own ids
    usual: tuple[str, ...] = COCO  # its classes, if it was trained on COCO and has no `count`


def by_names(names: Sequence[str], classes: Classes) -> tuple[int, ...]:
    """Each is a name of one of the data's classes, or else its id."""
    places = {str(number): place for place, number in enumerate(classes.ids or ())}
    places |= {plain(name): place for place, name in enumerate(classes.names) if name != UNNAMED}
    places |= {name: place for place, name in enumerate(classes.names)}
    return tuple(places.get(name, places.get(plain(name), NO_CLASS)) for name in map(str.strip, names))


def _by_numbers(numbers: Sequence[int], count: int | None) -> tuple[int, ...]:
    """`numbers` has the output of each of the data's classes."""
    places = [NO_CLASS] * (count or min(max(*numbers, 0) + 1, MOST_OUTPUTS))
    for place, number in enumerate(numbers):
        if 0 <= number < len(places):
            places[number] = place
    return tuple(places)


def _has_all(vocabulary: Sequence[str], classes: Classes) -> bool:
    """Classes that have only an id for a name are left aside."""
    named = {plain(name) for name in classes.names if not name.isdecimal()} - {"background"}
    return bool(named) and named <= set(map(plain, vocabulary))


def numbered(
    given: Sequence[str] | None, outputs: Outputs, classes: Classes
) -> tuple[tuple[int, ...], Sequence[str], Guess]:
    """For each output its place among the data's classes and its own name, if it has one, and how that was decided."""
    if given is not None and outputs.count not in (None, len(given)):
        raise InputError(
            f"There are {len(given)} class names for the model's {outputs.count} classes. Give --classes one for each, "
            f"with {UNNAMED} for a class that the data lacks."
        )
    if given is not None and max(places := by_names(given, classes), default=NO_CLASS) != NO_CLASS:
        return places, given, _guess("by their names", places, classes)
    places, names, how = _by_convention(outputs, classes)
    is_unnamed = all(name.isdecimal() for name in classes.names)
    if given is not None and not is_unnamed:
        return places, given, _guess(f"{how}, since none has a name of the data's", places, classes, doubtful=True)
    return places, given or names, _guess(how, places, classes)


def _by_convention(outputs: Outputs, classes: Classes) -> tuple[tuple[int, ...], Sequence[str], str]:
    count = len(classes.names)
    own_ids = classes.ids if classes.first_id is None else None
    if own_ids and outputs.by_id and outputs.count is None:
        return _by_numbers(own_ids, None), (), "by the data's ids"
    for words, vocabulary in VOCABULARIES.items():
        is_usual = outputs.count is None and vocabulary == outputs.usual and count >= LEAST_FOR_VOCABULARY
        if (outputs.count == len(vocabulary) or is_usual) and _has_all(vocabulary, classes):
            return by_names(vocabulary, classes), vocabulary, f"by name, taking it that the model numbers them {words}"
    has_room_for_ids = own_ids and outputs.count not in (count, count - 1) and max(own_ids) < (outputs.count or 0)
    is_black_and_white = outputs.count in (2, None) and own_ids == (0, 255)
    if own_ids and (outputs.by_id or has_room_for_ids) and not is_black_and_white:
        return _by_numbers(own_ids, outputs.count), (), "by the data's ids"
    # Some tools write a first category that has no objects, and some models have a first class for the background.
    has_spare_category = outputs.count == count - 1 and own_ids and own_ids[0] == 0
    first = -1 if has_spare_category else outputs.first
    places = _by_numbers(range(first, first + count), outputs.count)
    return places, (), f"in the order of {'their ids' if classes.ids else 'their names'}"


def _guess(how: str, places: Sequence[int], classes: Classes, doubtful: bool = False) -> Guess:
    sentence = f"The model's classes were matched with the data's {how}."
    lacking = [name for place, name in enumerate(classes.names) if place not in places]
    if lacking:
        sentence += f" It has no output for {listing(lacking)}."
    return Guess("labels", sentence, "--classes", doubtful or bool(lacking))


def usual_numberings(count: int | None, classes: Classes) -> Iterator[Numbering]:
    ids = np.array(classes.ids or ())
    order = np.arange(len(classes.names))
    alphabetical = np.argsort(np.argsort(classes.names, kind="stable"))
    candidates = {
        "by the data's ids": ids,
        "by the data's ids, less 1": ids - 1,
        "by the data's ids, plus 1": ids + 1,
        "in the data's order, from 0": order,
        "in the data's order, after a background class": order + 1,
        "in the data's order, without its first class": order - 1,
        "in alphabetical order, from 0": alphabetical,
        "in alphabetical order, after a background class": alphabetical + 1,
    }
    if (count or len(COCO)) >= len(COCO):
        to_ids = dict(enumerate(COCO_IDS))
        from_ids = {number: place for place, number in to_ids.items()}
        for first in (0, 1):
            candidates[f"by COCO's ids from 1 to 90, and the data has its 80 classes from {first}"] = np.array(
                [to_ids.get(number - first, -1) for number in ids]
            )
            candidates[f"as COCO's 80 from {first}, and the data has its ids from 1 to 90"] = np.array(
                [from_ids.get(number, -2) + first for number in ids]
            )
    for words, numbers in candidates.items():
        if len(numbers):
            yield Numbering(_by_numbers(numbers.tolist(), count), words)
    for words, vocabulary in VOCABULARIES.items():
        if _has_all(vocabulary, classes):
            places = by_names(vocabulary, classes)
            yield Numbering((places + (NO_CLASS,) * (count or 0))[:count], words)
