"""preprocessing: the model is not fed as it was in training.

Candidate options race on more and more rows, and the winner is kept while it lowers the loss. Only the final choice is
tested on the held-out rows: the best of many would always show a gain on the rows that chose it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from neurofault.base.errors import InputError, listing
from neurofault.core import Subject
from neurofault.core.several import SeveralFeed
from neurofault.diagnoses import candidates
from neurofault.diagnoses.candidates import Options
from neurofault.diagnoses.case import LEAST_GAIN, Case, Effect, Proof
from neurofault.diagnoses.class_order import matching
from neurofault.diagnoses.variants import OF_DATA, variant
from neurofault.reading.several import unpacked
from neurofault.repairs.rebalance import seldom

ROUNDS = 4  # each adds or takes back one option
BETTER = 0.97  # a candidate must lower the loss to this share, or the one before it in the list is kept
# Inputs that are far too large drown a network's biases, and so seem to cure any fault in those. The logits give that
# away: a trained classifier's seldom deviate by more than 20.
WIDEST = 60
TEMPERATURES = np.geomspace(0.05, 50, 16)  # in deviations of the logits


class _Race:
    def __init__(self, case: Case, any_order: bool) -> None:
        subject, self.case, self.any_order = case.subject, case, any_order
        most = min(
            case.passes / 12,
            512 if subject.network.sample[0].size > 500 else 2000,
            2**26 / subject.network.sample[0].size,
        )
        self.rows = np.random.default_rng(subject.seed).permutation(case.rows(case.choose, most))
        self.stored, self.y = subject.batch(self.rows).stored, subject.network.tensor(subject.y[self.rows])
        self.spread = 0.0  # of the logits, with the user's own options
        self.decoded: dict[str, Subject | None] = {}

    def subject(self, options: Options) -> Subject | None:
        """None if the model refuses the data in that form."""
        of_data = {key: value for key, value in options.items() if key in OF_DATA}
        with suppress(InputError):
            if (key := repr(of_data)) not in self.decoded:
                self.decoded = {key: None}  # a resampled array is large, so only the last is kept
                self.decoded[key] = variant(self.case.subject, of_data)
            base = self.decoded[key]
            return base and variant(base, {key: value for key, value in options.items() if key not in OF_DATA})
        return None

    def inputs(self, subject: Subject, count: int | None = None) -> Tensor:
        same = subject.data.x is self.case.subject.data.x
        return subject.network.decode(self.stored[:count]) if same else subject.tensors(self.rows[:count])[0]

    def loss(self, options: Options, count: int) -> float:
        """At the best temperature, since a wrong scale also makes a model more or less sure."""
        if (subject := self.subject(options)) is None:
            return np.inf
        try:
            task, out, y = subject.network.task, subject.network.logits(self.inputs(subject, count)), self.y[:count]
        except InputError:
            return np.inf
        if not task.answered(out).all():
            return np.inf
        if self.any_order:
            order = matching(y.cpu().numpy(), out.argmax(1).cpu().numpy(), task.count)
            y = subject.network.tensor(order)[y]
        if task.count > 64 and task.has_classes:  # only the right class and its strongest rivals matter
            out, y = (
                torch.cat([out.gather(1, y[:, None]), out.scatter(1, y[:, None], -torch.inf).topk(63).values], 1),
                y * 0,
            )
        finite = out.where(out.isfinite(), out.amax(1, keepdim=True))
        spread = (finite - finite.mean(1, keepdim=True)).std().clamp_min(1e-20)
        if task.has_classes and options and spread > max(WIDEST, 3 * self.spread):
            return np.inf
        self.spread = self.spread if options else float(spread)
        return float(task.tempered_loss(out, y, spread * subject.network.tensor(TEMPERATURES)).mean(-1).min())

    def winner(self, entrants: Sequence[Options]) -> Options:
        """The first entrant is what we have, and runs to the end. Of the others, the best quarter go on each time."""
        left = list(range(len(entrants)))
        count = int(np.clip(self.case.passes / 8 / len(left), 8, 256 if self.any_order else 64))
        while True:
            losses = {n: self.loss(entrants[n], count) for n in left}
            if count >= len(self.rows) or not (ahead := [n for n in left[1:] if losses[n] < losses[0] * 1.25 + 0.02]):
                break
            left, count = [0, *sorted(sorted(ahead, key=losses.__getitem__)[: max(len(left) // 4, 2)])], count * 4
        return entrants[next(n for n in left if BETTER * losses[n] <= min(losses.values()))]


def _entrants(race: _Race, options: Options) -> list[Options]:
    case, subject = race.case, race.subject(options)
    assert subject is not None
    if isinstance(feed := subject.network.preprocess.feed, SeveralFeed):  # only the main input's options are tried
        network = replace(subject.network, space=feed.space.main, preprocess=feed.preprocess)
        main = replace(subject, network=network, data=unpacked(subject.data))
        scalings = list(candidates.scalings(main, feed.space.main_tensor(race.inputs(subject)), None))
        return [options, *(options | move for move in (*candidates.arrangements(main), *scalings))]
    # A table's scale is taken from all its rows, held out or not. That reads no label.
    x = (
        subject.tensors(case.rows(np.arange(len(subject)), 20_000))[0]
        if subject.data.origin.columns
        else race.inputs(subject)
    )
    train = (
        case.train.tensors(np.arange(min(len(case.train), 20_000)))[0]
        if case.train and subject.data.origin.columns
        else None
    )
    scalings = [
        *candidates.scalings(subject, x, train),
        *candidates.fitted_scaling(subject, x[: max(min(case.passes // 100, 64), 8)]),
    ]
    moves = list(candidates.arrangements(subject))
    moves += [moves[0] | one for one in scalings if subject.network.space.colour and one.get("bounds") == (0, 255)]
    moves += [*scalings, *candidates.decodings(subject), *candidates.column_orders(subject, x, case.train_columns)]
    return [options, *(options | move for move in moves)]


def _search(race: _Race) -> Options:
    options: Options = {}
    for _ in range(ROUNDS):
        if (best := race.winner(_entrants(race, options))) is options:
            break
        options = best
    unscaled = {key: value for key, value in options.items() if key not in ("bounds", "mean", "std")}
    return _changes(race.case.subject, unscaled if _helps_one_class(race, unscaled, options) else options)


def _helps_one_class(race: _Race, without: Options, options: Options) -> bool:
    """A wrong scale harms many classes. One that wins back one seldom-answered class only makes up for its bias."""
    before, after = race.subject(without), race.subject(options)
    if race.any_order or race.case.subject.network.task.count < 5 or without == options or not (before and after):
        return False
    if race.case.train and before.data.origin.columns:  # a scale that the training table suggests is no lucky guess
        return False
    now, then = (one.evaluate_with({}, race.rows) for one in (before, after))
    gains = np.bincount(now.label, then.passed * 1 - now.passed)
    return bool(gains.max() >= 0.7 * gains.sum() and gains.argmax() in seldom(now, before.network.task.count))


def _changes(subject: Subject, options: Options) -> Options:
    """Those of the options that differ from what the user has."""
    model, space, x = subject.network.model, subject.network.space.main, subject.data.x
    now = {"bounds": (space.low.min(), space.high.max()), "crop": getattr(x, "crop", 1.0)}
    now |= {
        "mean": np.ravel(0 if model.mean is None else model.mean),
        "std": np.ravel(1 if model.std is None else model.std),
    }
    now |= {key: getattr(model, key) for key in ("channels", "transpose", "invert")}
    return {key: value for key, value in options.items() if not np.array_equal(now.get(key, ()), value)}


def _claims(options: Options, subject: Subject) -> list[str]:
    table, model = subject.data.origin.columns, subject.network.model
    now = model.columns or (table.names.tolist() if table else [])
    moved = [name for name, other in zip(options.get("columns", ()), now, strict=False) if name != other]
    claims = {
        "channels": f"{'blue' if options.get('channels') == 'bgr' else 'red'} as the first colour",
        "transpose": "height and width the other way round",
        "invert": "light and dark the other way round",
        "crop": f"the middle {options.get('crop', 1):.0%} of each image",
        "resize": f"images {'squeezed' if options.get('resize') == 'squeeze' else 'cropped'} to its size",
        "size": f"images of {options.get('size')} pixels a side",
        "sample_rate": f"audio at {options.get('sample_rate', 0):,} Hz",
        "columns": f"its columns in another order ({listing(moved, 4)})",
    }
    scaled = ["its inputs on another scale"] if options.keys() & {"mean", "std"} else []
    if "bounds" in options and not scaled:
        scaled = ["pixels from {:g} to {:g}".format(*options["bounds"])]
    return [claim for key, claim in claims.items() if key in options] + scaled


def test(case: Case) -> Proof | None:
    subject = case.subject
    if 1 - subject.evaluation.accuracy < LEAST_GAIN:
        return None
    case.afford(200)
    options = _search(_Race(case, any_order=False))
    effect = case.effect(variant(subject, options)) if options else None
    note = ""
    if (
        not (effect and effect.helps)
        and subject.near_chance
        and 2 < subject.network.task.count <= 64
        and case.passes > 20_000
    ):
        # With the classes in another order too, no option looks better until both are put right.
        options, note = _search(_Race(case, any_order=True)), " once the classes are matched too"
        effect = _matched_effect(case, variant(subject, options)) if options else None
    if not (effect and effect.helps):
        return None
    summary = f"The model expects {' and '.join(_claims(options, subject))}"
    return Proof("preprocessing", summary, f"Fed that way, {effect}{note}.", effect, options=options)


def _matched_effect(case: Case, cured: Subject) -> Effect:
    def right(one: Subject) -> np.ndarray:
        predicted = one.evaluation.predicted
        return (matching(one.y[case.choose], predicted[case.choose], one.network.task.count)[one.y] == predicted)[
            case.held
        ]

    return Effect(right(case.subject), right(cured))
