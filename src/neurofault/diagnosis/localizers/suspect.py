"""Ranks neurons by their trial refits, and decides whether the best one stands out.

The best of dozens always looks good on the rows that chose it. So the held-out rows are cut into folds, and a fold is
evidence about a neuron only if the other folds choose that neuron without it.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from neurofault.core import Need, Subject, split
from neurofault.core.anatomy import Anatomy
from neurofault.core.statistics import ratio
from neurofault.diagnosis.localizers import refit, rescaling
from neurofault.diagnosis.localizers.held_out import Trial
from neurofault.diagnosis.localizers.ranking import Focus, Neuron, Ranking, neuron, nothing_to_rank

HALVINGS = 3  # of the held-out rows, which gives eight folds


def rank(subject: Subject, effort: float, focus: Focus, top: int) -> Ranking:
    """Refits on one half of the rows, and judges on the other."""
    fit, held = split(subject, np.arange(len(subject)), 0.5)
    return rank_on(subject, fit, held, effort, focus, top)


def rank_on(subject: Subject, fit: np.ndarray, held: np.ndarray, effort: float, focus: Focus, top: int) -> Ranking:
    """Refits on the rows `fit`, and judges on the rows `held`."""
    anatomy = subject.network.anatomy
    anatomy.require_neurons()
    if subject.network.offers(Need.REGIONS):
        return rescaling.rank_on(subject, fit, held, effort, top)
    refusal = _too_few_rows(subject, focus, fit, held)
    if refusal:
        return refusal

    relevant = focus.failures(subject.evaluation) | subject.evaluation.passed
    trials = subject.network.retrying(partial(refit.trials, subject, focus, fit[relevant[fit]], held, top, effort))
    best = trials[0]
    unbiased = _on_rows_that_did_not_choose(subject, trials)
    neurons = [_neuron(unbiased or best, best.score)]
    neurons += [_neuron(trial, trial.score) for trial in trials[1:top]]
    ranking = Ranking(verdict="", neurons=tuple(neurons), scores=_scores(anatomy, trials[: max(top, 2)]))
    return _with_verdict(ranking, subject, focus, best, unbiased)


def _too_few_rows(subject: Subject, focus: Focus, fit: np.ndarray, held: np.ndarray) -> Ranking | None:
    """A ranking without neurons that says why there are none, unless both sides have failures and passes."""
    evaluation = subject.evaluation
    statement = nothing_to_rank(subject, focus, evaluation.passed)
    if statement:
        if evaluation.passed.any():
            return statement
        return replace(statement, undecided="the model gets no row right")
    if not all(focus.has_failures_and_passes(evaluation, rows) for rows in (fit, held)):
        why = "too few mistakes or right answers to retrain a neuron on some and test it on others"
        return Ranking(verdict=f"There are {why}. Give more data.", undecided=f"there are {why}; give more rows")
    return None


def _scores(anatomy: Anatomy, trials: list[Trial]) -> np.ndarray:
    """Each neuron gets the best score of a trial that it is part of, or NaN if there is none."""
    scores = np.full(anatomy.neurons, np.nan)
    for trial in trials:
        members = anatomy.members(trial.number)
        scores[members] = np.fmax(scores[members], trial.score)
    return scores


def _with_verdict(ranking: Ranking, subject: Subject, focus: Focus, best: Trial, unbiased: Trial | None) -> Ranking:
    """`unbiased` is the best trial on the rows that did not choose it."""
    first = ranking.neurons[0]
    shown = unbiased or best
    record = (
        f"No neuron stands out. The best trial, of {first}, fixes {shown.answers.fixed:,} of {shown.failures:,} "
        f"held-out mistakes and spoils {shown.answers.broken:,} of {shown.passes:,} right answers"
    )
    if not best.helps:
        return replace(ranking, verdict=f"{record}, which is no sign of a broken neuron.")
    if unbiased is None or not unbiased.stands_out:
        advice = "To decide, give `localize` more data or a higher --effort."
        why = "retraining one neuron helps a little, which could be chance; give more rows"
        return replace(ranking, verdict=f"{record}, which could be chance on so few rows. {advice}", undecided=why)
    if focus.label is None and not _gains_beyond_shares(subject, unbiased):
        why = "may only favour the commonest labels"
        verdict = f"{record}, but it {why}. To decide, give more rows of every kind."
        return replace(ranking, verdict=verdict, undecided=f"the best refit {why}; give more rows of every kind")
    return replace(ranking, verdict=f"{first.title} stands out: {first.evidence}.", suspect=first)


def _folds(subject: Subject, rows: np.ndarray, halvings: int) -> Iterator[np.ndarray]:
    if not halvings:
        yield rows
        return
    for half in split(subject, rows, 0.5, strata=subject.evaluation.passed):
        yield from _folds(subject, half, halvings - 1)


def _on_rows_that_did_not_choose(subject: Subject, trials: list[Trial]) -> Trial | None:
    """The first trial, on the folds without which it would still be first. None if there are no such folds."""
    best = trials[0]
    rows = best.answers.rows
    evidence = np.zeros(len(rows), bool)
    for fold in _folds(subject, rows, HALVINGS):
        in_fold = np.isin(rows, fold)
        if not in_fold.all() and _best_on(trials, ~in_fold) is best:
            evidence |= in_fold
    return best.on(evidence) if evidence.any() else None


def _best_on(trials: list[Trial], marked: np.ndarray) -> Trial:
    return max(trials, key=lambda trial: trial.on(marked).score)


def _gains_beyond_shares(subject: Subject, trial: Trial) -> bool:
    """Whether the refit does more than favour the answers that the data has most of."""
    if subject.task.is_even(subject):
        return True
    rows = trial.answers.rows
    after = subject.with_weights(trial.edit.weights()).evaluate(rows)
    return subject.task.gains_beyond_shares(subject, rows, after)


def _neuron(trial: Trial, score: float) -> Neuron:
    network = trial.edit.network
    fixes = ratio(trial.answers.fixed, trial.failures)
    breaks = ratio(trial.answers.broken, trial.passes)
    action = "silencing" if refit.is_large_transformer(network) else "refitting"
    noun = "head" if trial.edit.of_heads else "neuron"
    evidence = (
        f"{action} this {noun} alone fixes {fixes:.0%} of {trial.failures:,} "
        f"held-out mistakes and spoils {breaks:.1%} of {trial.passes:,} right answers"
    )
    return neuron(network.anatomy, trial.number, score, evidence, fixes=fixes, breaks=breaks, gain=trial.gain)
