"""Refits a few neurons. Each round takes the next best of the ranking, and is kept only if it helps unseen rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from neurofault.core.model import Weights
from neurofault.core.network import gradient
from neurofault.core.progress import track
from neurofault.core.subject import Outcome, Subject
from neurofault.core.tail import Tail
from neurofault.localizers import refit
from neurofault.localizers.edits import Edit, Metric, descend, metrics
from neurofault.localizers.ranking import Focus, Neuron, Ranking, neuron
from neurofault.localizers.sampling import Sample, draw, split
from neurofault.localizers.table import LOCALIZERS
from neurofault.localizers.trials import Trials
from neurofault.metrics.statistics import luck
from neurofault.repairs.job import Job, Patch, patched
from neurofault.repairs.table import Neurons

WORTH_IT = 0.1  # the share of the remaining loss that more neurons must remove, unless they plainly fix more inputs
AIM = 0.4  # the share of the allowed drop to aim for: unseen rows lose more than those that were fitted


def mend(job: Job, settings: Neurons) -> Patch:
    subject, focus, outcome = job.subject, job.focus, job.subject.outcome
    network, rng, everything = subject.network, np.random.default_rng(subject.seed), np.arange(len(subject))
    network.anatomy.require_neurons()
    fit, check = split(subject, everything, focus.failures(outcome), 0.3)
    if not (focus.failures(outcome)[fit].any() and outcome.passed[fit].any() and len(check)):
        return Patch({})
    work = refit.Work.of(network.anatomy.cost, 1.0)
    sample = draw(subject, focus, fit, 2 * work.rows, rng)
    measured, given = metrics(network, sample.x, network.all_layers), _given(subject, settings, focus)
    edits: list[Edit] = []
    weights: Weights = {}
    current = outcome
    for count in track(list(_counts(settings.top)), "repair"):
        taken = [number for edit in edits for number in edit.numbers]
        if given is None:
            with patched(subject, weights) as now:
                now.known = current
                if not focus.failures(current)[fit].any():
                    break
                found = refit.trials(now, focus, fit, check, count, 0.5 if edits else 1.0)
            fresh = [trial.edit for trial in found if trial.number not in taken]
        else:
            fresh = [
                _started(subject, n, measured, sample)
                for n in given[len(taken) : count]
                if network.anatomy.depth[n] in measured
            ]
        if not fresh:
            break
        more = [edit.subset(range(len(edit.indices))) for edit in edits] + fresh[: count - len(taken)]
        tried, after = _refit(subject, focus, more, fit, current, work, rng)
        if edits and not _helps(focus, current, after, check):
            break
        edits, weights, current = more, tried, after
    if edits:
        weights, current = _refit(subject, focus, edits, everything, current, work, rng)
    if edits and focus.label is not None:
        weights = _stretched(job, edits)
    return Patch(weights, tuple(neuron(network.anatomy, edit.numbers[0], 0.0, "") for edit in edits))


def _counts(top: int) -> Iterator[int]:
    """1, 2, 3, 5, 8, ... and last `top`."""
    count, step = 1, 1
    while count < top:
        yield count
        count, step = count + step, count
    yield top


def _given(subject: Subject, settings: Neurons, focus: Focus) -> list[int] | None:
    """A fixed ranking. The default has none: it localizes again after each round, so one fault cannot hide another."""
    ranking = settings.ranking
    if ranking is None and settings.localizer == "refit":
        return None
    if ranking is None:
        method = LOCALIZERS[settings.localizer]()
        ranking = method.code().rank(subject, method, focus, settings.top)
    neurons = ranking.neurons if isinstance(ranking, Ranking) else ranking
    return [subject.network.anatomy.number(*((n.layer, n.index) if isinstance(n, Neuron) else n)) for n in neurons]


def _started(subject: Subject, number: int, measured: dict[int, Metric], sample: Sample) -> Edit:
    anatomy = subject.network.anatomy
    place = int(anatomy.depth[number])
    edit = Edit(subject.network, place, [anatomy.locate(number)[1]], measured[place])
    Trials(edit, sample).start()
    return edit


def _weights(edits: list[Edit], offsets: list[list[Tensor]]) -> Weights:
    weights: Weights = {}
    for edit, own in zip(edits, offsets, strict=True):
        weights = edit.together(own, weights)
    return weights


def _refit(
    subject: Subject,
    focus: Focus,
    edits: list[Edit],
    rows: np.ndarray,
    latest: Outcome,
    work: refit.Work,
    rng: np.random.Generator,
) -> tuple[Weights, Outcome]:
    """Fits the edits together. The passes that the latest weights come nearest to breaking are drawn most often."""
    network, first, guide = subject.network, subject.outcome, subject.take(np.arange(len(subject)))
    guide.known = Outcome(first.label, first.predicted, np.maximum(first.margin, latest.margin), first.loss)
    parts = draw(guide, focus, rows, 12 * work.rows, rng).batches(min(work.rows, network.batch_size))
    names = list(dict.fromkeys(name for edit in edits for name in edit.names))
    tails = Tail.of_batches(network, [part.x for part in parts], names)

    def slopes(offsets: list[list[Tensor]], step: int) -> list[Tensor]:
        tail, part = tails[step % len(parts)], parts[step % len(parts)]
        loss = part.loss(network, tail(_weights(edits, offsets)))
        return gradient(loss, [offset for own in offsets for offset in own])

    descend(edits, slopes, 8 * work.steps, 0.15)
    weights = _weights(edits, [edit.offsets for edit in edits])
    return weights, subject.outcome_with(weights, np.arange(len(subject)))


def _helps(focus: Focus, before: Outcome, after: Outcome, rows: np.ndarray) -> bool:
    fixed, broken = ((a.passed & ~b.passed)[rows].sum() for a, b in ((after, before), (before, after)))
    if focus.label is not None and focus.failures(after)[rows].sum() < focus.failures(before)[rows].sum() - broken:
        return True
    return luck(fixed, broken) < 0.05 or (
        fixed >= broken and after.loss[rows].sum() < (1 - WORTH_IT) * before.loss[rows].sum()
    )


def _stretched(job: Job, edits: list[Edit]) -> Weights:
    """Fixing one kind of failure trades against the others. This goes as far as the allowed drop in accuracy lets it."""
    subject, low, high = job.subject, 0.0, 4.0

    def scaled(factor: float) -> Weights:
        return _weights(edits, [[factor * offset for offset in edit.offsets] for edit in edits])

    for _ in range(6):
        factor = 1.0 if high - low == 4 else (low + high) / 2
        after = subject.outcome_with(scaled(factor), np.arange(len(subject)))
        if subject.outcome.accuracy - after.accuracy > AIM * job.max_drop:
            high = factor
        elif job.focus.failures(after).any():
            low = factor
        else:
            return scaled(factor)
    return scaled(low)
