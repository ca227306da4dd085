"""Searches for the options to feed the model with. It changes one thing at a time, for as long as the loss falls."""

import numpy as np

from neurofault.core import Paired, Subject
from neurofault.core.modality import FeedingSample
from neurofault.core.options import Options
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.causes.preprocessing.fitted_scaling import fitted_scaling
from neurofault.diagnosis.causes.preprocessing.race import Race, without_scale
from neurofault.diagnosis.outcome import P_VALUE

ROUNDS = 4  # each adds or takes back one option
MOST_ROWS_FOR_SCALE = 20_000
ADDED_P_VALUE = 0.1  # of a scale's gain beside other options, on the rows that chose it


def best_options(case: Case, any_order: bool) -> Options:
    """Returns the best options that differ from the user's. With `any_order`, the order of the classes is ignored."""
    race = Race(case, any_order)
    options = _descend(race)
    unscaled = without_scale(options)
    if _scale_is_needless(race, unscaled, options):
        options = unscaled
    if "columns" in options and len(options) > 1 and not any_order:
        # Beside a fitted scale, one of the many exchanges of columns helps a little, by luck.
        in_own_order = _descend(race, left_out="columns")
        if _p_value(race, in_own_order, options) > P_VALUE:
            options = in_own_order
    return changes_among(case.subject, options)


def _descend(race: Race, left_out: str = "") -> Options:
    options: Options = {}
    for _ in range(ROUNDS):
        winner = race.winner([candidate for candidate in _candidates(race, options) if left_out not in candidate])
        if winner is options:
            break
        options = winner
    return options


def _candidates(race: Race, options: Options) -> list[Options]:
    """Returns the options so far, and then those with each further change."""
    subject = race.subject(options)
    assert subject is not None
    changes = subject.task.feedings(subject.network.model)
    if not subject.modality.fixed_feeding(subject.network):
        changes += subject.modality.feedings(subject, _sample(race, subject))
    return [options] + [{**options, **change} for change in changes]


def _sample(race: Race, subject: Subject) -> FeedingSample:
    case = race.case
    if not subject.modality.feeds_by_column:
        x = race.inputs(subject)
        fitted_rows = case.subject.network.fitting(max(min(case.passes // 100, 64), 4))
        scaling = fitted_scaling(subject, x[:fitted_rows])
        return FeedingSample(x, fitted=[] if scaling is None else [scaling])
    # A column's scale is taken from all its rows, held out or not. That reads no label.
    x, _ = subject.tensors(case.rows(np.arange(len(subject)), MOST_ROWS_FOR_SCALE))
    if case.train is None:
        return FeedingSample(x)
    train, _ = case.train.tensors(np.arange(min(len(case.train), MOST_ROWS_FOR_SCALE)))
    return FeedingSample(x, train=train, train_columns=case.train_columns)


def _scale_is_needless(race: Race, unscaled: Options, options: Options) -> bool:
    """Whether the scale among the options wins only by luck."""
    if race.any_order or not unscaled or unscaled == options or race.subject(unscaled) is None:
        return False
    # A scale that the training table suggests is no lucky guess.
    if race.case.train and race.case.subject.modality.feeds_by_column:
        return False
    # Once another option has cured the model, one of the many scales still lowers the loss a little, by luck.
    return _p_value(race, unscaled, options) > ADDED_P_VALUE


def _p_value(race: Race, fewer: Options, options: Options) -> float:
    """Of the answers that the options put right beyond the `fewer`, on the rows that chose them."""
    return Paired.of(race.case.subject, race.rows, race.passed(fewer), race.passed(options)).p_value


def changes_among(subject: Subject, options: Options) -> Options:
    """Returns those of the options that differ from what the user has."""
    model = subject.network.model
    space = subject.network.space.main
    data = subject.data
    data_columns = data.columns.names if data.columns else ()
    current: Options = {
        "bounds": (space.low.min(), space.high.max()),
        "crop": getattr(data.x, "crop", 1.0),
        "mean": np.ravel(0 if model.mean is None else model.mean),
        "std": np.ravel(1 if model.std is None else model.std),
        "columns": model.columns or data_columns,
        "channels": model.channels,
        "transpose": model.transpose,
        "invert": model.invert,
        "pooling": model.pooling,
    }
    return {key: value for key, value in options.items() if not np.array_equal(current.get(key, ()), value)}
