"""Pairs the networks with the faults, and with the ways in which a healthy model may be given."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.diagnosis.around import AROUND
from benchmarks.diagnosis.faults import LISTED, Fault, classifies, is_colour
from benchmarks.diagnosis.networks import further_plans, plans, sound
from benchmarks.diagnosis.setups import Setup
from benchmarks.diagnosis.unlisted import UNLISTED

CURED = ("preprocessing", "class-order", "batch-norm", "dead-neurons", "neuron", "class-bias")
SECOND = (*CURED, "labels", "leakage")
FEW_ROWS = 400
# Of the faults that apply to a network, so many are taken. Convolutions take five times as long to diagnose.
SHARE_OF_QUICK = 0.8
SHARE_OF_SLOW = 0.3


@dataclass(frozen=True)
class Case:
    group: str  # listed, two faults, unlisted, left out or healthy
    name: str
    truth: tuple[str, ...]
    setup: Setup
    cost: float  # of the score, against the sound model on the same rows
    expect: float | None = None


def cases(part: int, number: int) -> Iterator[Case]:
    """All cases of one network. A checksum of their names decides which are taken, and what the user gives in each."""
    setup = sound(part, number)
    yield from _healthy(setup)
    if number >= len(plans(part)):
        yield from _around(setup) if setup.name in {plan.name for plan in further_plans(part)} else ()
        return
    share = SHARE_OF_QUICK if setup.is_quick else SHARE_OF_SLOW
    listed = [fault for fault in LISTED if fault.applies(setup)]
    for fault in listed:
        if fault.applies is is_colour or _draw(setup, fault.name, "taken") < share:  # only one network takes colour
            yield from _listed(setup, fault)
    yield from _around(setup)
    for first in listed:
        for second in listed:
            are_apart = first.cause in CURED and second.cause in SECOND and first.cause != second.cause
            if are_apart and _can_follow(first, second) and _draw(setup, first.name, second.name) < share / 16:
                yield from _two_faults(setup, first, second)
    for fault in UNLISTED:
        if fault.applies(setup) and _draw(setup, fault.name, "taken") < share * 0.75:
            yield from _unlisted(setup, fault)


def _around(setup: Setup) -> Iterator[Case]:
    """Nearly all networks can have a layer unloaded, so only some of those cases are taken."""
    share = SHARE_OF_QUICK if setup.is_quick else SHARE_OF_SLOW
    for fault in AROUND:
        is_common = fault.cause == "weights"
        if fault.applies(setup) and (not is_common or _draw(setup, fault.name, "taken") < share / 2):
            yield from _listed(setup, fault)


def _draw(setup: Setup, *words: str) -> float:
    return zlib.crc32(" ".join([setup.name, str(setup.recipe.seed), *words]).encode()) % 1000 / 1000


def _as_given(setup: Setup, name: str) -> Setup:
    """A third of the users give the training data, and a third have only a few hundred rows."""
    if _draw(setup, name, "rows") < 1 / 3:
        setup = _with_rows(setup, np.arange(FEW_ROWS))
    return replace(setup, gives_train=_draw(setup, name, "train") < 1 / 3)


def _with_rows(setup: Setup, rows: np.ndarray) -> Setup:
    return replace(setup, data=tuple(part[rows] for part in setup.data))


def _planted(setup: Setup, fault: Fault) -> tuple[int, Setup, float] | None:
    """The first attempt at which the fault costs enough, the faulty setup, and its cost."""
    healthy = setup.score()
    for attempt in range(fault.attempts):
        faulty = fault.change(setup, attempt)
        cost = healthy - faulty.score()
        if cost >= fault.least_cost:
            return attempt, faulty, cost
    return None


def _listed(setup: Setup, fault: Fault) -> Iterator[Case]:
    setup = _as_given(setup, fault.name)
    planted = _planted(setup, fault)
    if planted is None:
        return
    _, faulty, cost = planted
    yield Case("listed", fault.name, (fault.cause,), faulty, cost)
    if fault.cause in CURED and _draw(setup, fault.name, "left out") < 0.2:
        left_out = replace(faulty, skipped=(fault.cause,))
        yield Case("left out", fault.name, (), left_out, cost, _expectation(setup, fault.name))


def _can_follow(first: Fault, second: Fault) -> bool:
    """A fault that trains the model again would undo the first, and shuffled labels would hide it."""
    if second.cause in CURED and CURED.index(second.cause) < CURED.index(first.cause):
        return False
    if first.cause == "batch-norm" and second.cause == "neuron":  # fresh statistics cure much of a broken neuron too
        return False
    return not any(word in fault.name for fault in (first, second) for word in ("training", "shuffled"))


def _two_faults(setup: Setup, first: Fault, second: Fault) -> Iterator[Case]:
    """Each fault is planted alone first, so that either is still real once the other is cured."""
    name = f"{first.name}, and {second.name}"
    setup = _as_given(setup, name)
    alone = [_planted(setup, fault) for fault in (first, second)]
    if None in alone:
        return
    faulty = first.change(second.change(setup, alone[1][0]), alone[0][0])
    yield Case("two faults", name, (first.cause, second.cause), faulty, setup.score() - faulty.score())


def _expectation(setup: Setup, name: str) -> float | None:
    """Half of the users know what the model should reach."""
    return round(setup.score(), 2) if _draw(setup, name, "expect") < 0.5 else None


def _unlisted(setup: Setup, fault: Fault) -> Iterator[Case]:
    setup = _as_given(setup, fault.name)
    planted = _planted(setup, fault)
    if planted:
        _, faulty, cost = planted
        yield Case("unlisted", fault.name, (), faulty, cost, _expectation(setup, fault.name))


def _healthy(setup: Setup) -> Iterator[Case]:
    ways: dict[str, Callable[[Setup], Setup]] = {"as it is": lambda same: same, "with its training data": _with_train}
    if len(setup.data[1]) > FEW_ROWS:
        ways |= {"60 rows": lambda whole: _with_rows(whole, np.arange(60)), "in groups": _grouped}
        if classifies(setup):
            ways |= {"imbalanced": _imbalanced, "some of the classes": _partial}
    for name, change in ways.items():
        if name in ("as it is", "with its training data") or _draw(setup, name, "taken") < 0.7:
            expect = _expectation(setup, name) if name in ("as it is", "in groups") else None
            yield Case("healthy", name, (), change(setup), 0.0, expect)


def _with_train(setup: Setup) -> Setup:
    return replace(setup, gives_train=True)


def _grouped(setup: Setup) -> Setup:
    """Each of 150 rows stands four times, as the frames of a video would."""
    rows = np.arange(600) // 4
    x, y = (part[rows] for part in setup.data)
    if x.dtype.kind == "f":
        x = x * np.random.default_rng(0).normal(1, 0.002, x.shape).astype(x.dtype)
    if setup.modality == "audio":
        x = x.clip(-1, 1)
    return replace(setup, data=(x, y), groups=np.char.add("clip ", rows.astype(str)))


def _imbalanced(setup: Setup) -> Setup:
    """Keeps all of the first class, and less of each next one, down to a twentieth."""
    y = setup.data[1]
    kept = np.random.default_rng(0).random(len(y)) < 0.05 ** (y / y.max())
    return _with_rows(setup, np.flatnonzero(kept))


def _partial(setup: Setup) -> Setup:
    y = setup.data[1]
    return _with_rows(setup, np.flatnonzero(y <= max(y.max() // 2, 1)))
