"""The listed faults that lie around the model: in its loading, its tokenizer, its targets' units and its data."""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from PIL import ImageFilter

from benchmarks.diagnosis import faults
from benchmarks.diagnosis.faults import Change, Fault, all_of, is_grey, is_image, is_table
from benchmarks.diagnosis.networks import tokenizer
from benchmarks.diagnosis.setups import Setup

COSTLY = 0.15


def never_loaded(place: Callable[[int], int]) -> Change:
    """The layer keeps the values that a new module has. `place` gets the number of layers."""

    def change(setup: Setup, _: int) -> Setup:
        with torch.random.fork_rng([]):
            torch.manual_seed(7)
            fresh = setup.build()
        module = copy.deepcopy(setup.module)
        names = [name for name, layer in module.named_modules() if isinstance(layer, faults.WEIGHTED)]
        name = names[place(len(names))]
        module.get_submodule(name).load_state_dict(fresh.get_submodule(name).state_dict())
        return replace(setup, module=module, spoiled=(name,))

    return change


def other_tokenizer(**changes: int) -> Change:
    return lambda setup, _: replace(setup, options={"tokenizer": tokenizer(12345, **changes)})


def in_units(convert: Callable[[np.ndarray], np.ndarray], stretch: float) -> Change:
    """The model was trained on the targets as they were. The tolerance is in the new units."""

    def change(setup: Setup, _: int) -> Setup:
        options = setup.options | {"tolerance": stretch * setup.options["tolerance"]}
        data, train = ((x, convert(y).astype(np.float32)) for x, y in (setup.data, setup.train))
        return replace(setup, data=data, train=train, options=options)

    return change


def blurred(setup: Setup, attempt: int) -> Setup:
    blur = faults.each_image(lambda image: image.filter(ImageFilter.GaussianBlur(1 + attempt / 2)))
    return faults.with_inputs(setup, blur(setup.data[0]))


def grainy(setup: Setup, attempt: int) -> Setup:
    return faults.with_inputs(setup, faults.noisy(setup.data[0], 25 * 1.6**attempt))


def moved(setup: Setup, attempt: int) -> Setup:
    return faults.with_inputs(setup, np.roll(setup.data[0], (2 + attempt, 2 + attempt), (1, 2)))


def noisy_columns(setup: Setup, attempt: int) -> Setup:
    x = setup.data[0]
    noise = np.random.default_rng(9).normal(size=x.shape) * x.std(0) * (0.7 + 0.3 * attempt)
    return faults.with_inputs(setup, (x + noise).astype(np.float32))


def noisy_recordings(setup: Setup, attempt: int) -> Setup:
    x = np.random.default_rng(9).normal(setup.data[0], 0.003 * 2**attempt)
    return faults.with_inputs(setup, x.clip(-1, 1).astype(np.float32))


def with_train(change: Change) -> Change:
    return lambda setup, attempt: replace(change(setup, attempt), gives_train=True)


def wrong_tags(spare: bool, missing: bool) -> Change:
    """One label is wrong in an eighth of the rows."""

    def change(setup: Setup, _: int) -> Setup:
        y = setup.data[1].copy()
        draw = np.random.default_rng(2)
        for row in np.flatnonzero(draw.random(len(y)) < 0.125):
            places = np.flatnonzero(np.where(y[row] > 0, missing, spare))
            y[row, draw.permutation(places)[:1]] ^= 1
        return faults.with_labels(setup, y)

    return change


def in_a_sixth(edit: faults.Edit) -> Change:
    return faults.on_some_rows(1 / 6, edit)


def with_noisy_region(setup: Setup, _: int) -> Setup:
    """Where the first column is low, the others are noisy."""
    x = setup.data[0].copy()
    rows = x[:, 0] < np.quantile(x[:, 0], 0.2)
    x[rows, 1:] += 1.5 * x[:, 1:].std(0) * np.random.default_rng(6).normal(size=x[rows, 1:].shape)
    return faults.with_inputs(setup, x)


def with_lost_columns(setup: Setup, _: int) -> Setup:
    """Where the last column is high, half of the others were filled with their mean."""
    x = setup.data[0].copy()
    half = x.shape[1] // 2
    x[x[:, -1] > np.quantile(x[:, -1], 0.8), :half] = x[:, :half].mean(0)
    return faults.with_inputs(setup, x)


def is_own(setup: Setup) -> bool:
    return setup.build is not None and setup.task != "embedding"


def is_text(setup: Setup) -> bool:
    return setup.modality == "text"


def regresses(setup: Setup) -> bool:
    return setup.task == "regression"


def has_tags(setup: Setup) -> bool:
    return setup.task == "multi-label"


def judges_rows(setup: Setup) -> bool:
    return setup.task != "embedding"


TAGGED_IMAGES = all_of(has_tags, is_image)
TAGGED_TABLE = all_of(has_tags, is_table)
BLUR = faults.each_image(lambda image: image.filter(ImageFilter.GaussianBlur(2.5)))
AROUND = [
    Fault("slice", "a sixth is very grainy", TAGGED_IMAGES, in_a_sixth(lambda x: faults.noisy(x, 110)), 0.015),
    Fault("slice", "a sixth is blurred", TAGGED_IMAGES, in_a_sixth(BLUR), 0.015),
    Fault("slice", "a sixth is dark", TAGGED_IMAGES, in_a_sixth(lambda x: x // 5), 0.015),
    Fault("slice", "a region is noisy", TAGGED_TABLE, with_noisy_region, 0.015),
    Fault("slice", "a region has lost columns", TAGGED_TABLE, with_lost_columns, 0.015),
    Fault("weights", "a head that was never loaded", is_own, never_loaded(lambda count: count - 1), 0.08),
    Fault("weights", "a first layer that was never loaded", is_own, never_loaded(lambda _: 0), 0.08),
    Fault("weights", "a middle layer that was never loaded", is_own, never_loaded(lambda count: count // 2), 0.08),
    Fault("tokenizer", "a smaller tokenizer", is_text, other_tokenizer(more=-12), COSTLY),
    Fault("tokenizer", "a larger tokenizer", is_text, other_tokenizer(more=40), COSTLY),
    Fault("tokenizer", "a tokenizer with other special tokens", is_text, other_tokenizer(pad=1), COSTLY),
    Fault("tokenizer", "another tokenizer of the same size", is_text, other_tokenizer(), COSTLY),
    Fault("target-scale", "targets that were standardised", regresses, in_units(lambda y: 12 * y + 70, 12)),
    Fault("target-scale", "targets in thousands", regresses, in_units(lambda y: 1000 * y, 1000)),
    Fault("target-scale", "targets in kelvin", regresses, in_units(lambda y: y + 273.15, 1)),
    Fault("target-scale", "the logarithm of the targets", regresses, in_units(lambda y: np.exp(y / 4 + 3), 5)),
    Fault("shift", "all images blurred", all_of(is_image, judges_rows), with_train(blurred), COSTLY, 4),
    Fault("shift", "all images grainy", all_of(is_image, judges_rows), with_train(grainy), COSTLY, 4),
    Fault("shift", "all images shifted", all_of(is_grey, judges_rows), with_train(moved), COSTLY, 3),
    Fault("shift", "all columns noisy", all_of(is_table, judges_rows), with_train(noisy_columns), COSTLY, 3),
    Fault(
        "shift", "noisy recordings", lambda setup: setup.modality == "audio", with_train(noisy_recordings), COSTLY, 4
    ),
    Fault("labels", "spare tags", has_tags, wrong_tags(spare=True, missing=False)),
    Fault("labels", "missing tags", has_tags, wrong_tags(spare=False, missing=True)),
    Fault("labels", "spare and missing tags", has_tags, wrong_tags(spare=True, missing=True)),
]
