"""The default localizer: screen all neurons, refit candidates one by one, and see which refit helps unseen inputs."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurofault.base.errors import InputError
from neurofault.base.progress import track
from neurofault.base.statistics import ratio, sign_test
from neurofault.core import Network, Subject
from neurofault.localizers import screen, silencing
from neurofault.localizers.edits import DAMPING, Edit, Metric, metrics
from neurofault.localizers.ranking import Focus, Ranking, neuron, nothing_to_rank
from neurofault.localizers.sampling import Sample, draw, split, weighted
from neurofault.localizers.table import Refit
from neurofault.localizers.trials import Trials

NET_SHARE = 0.1  # of the held-out failures, that a refit must fix beyond the passes that it breaks
P_VALUE = 0.01  # strict, since the neuron under test is the best of dozens
LEAST_SCORE = 0.15  # given enough data, the best neuron of a sound model reaches about 0.1, and not by luck
GAIN, NATS = 0.2, 20  # with few failures a sign test cannot decide, but labels that get e^20 times likelier can
# Sound neurons can make up for much of a broken one's harm, so up to this share is taken off the gain of a neuron
# that looks like the others in its layer.
DISCOUNT = 0.25
USUAL = 4e7  # multiply-adds per input of ResNet-20, for which the sizes below are written
LEAN = 5e8  # multiply-adds per input, above which a transformer's candidates are tried by silencing


@dataclass(frozen=True)
class Trial:
    """A refitted neuron and its record on held-out inputs."""

    edit: Edit
    gain: float  # the share of the loss that it removes
    nats: float  # the loss that it removes, summed; 0 where that is no log-likelihood
    score: float
    fixed: int
    failures: int
    broken: int
    passes: int

    @property
    def number(self) -> int:
        return self.edit.numbers[0]

    @property
    def helps(self) -> bool:
        """Whether the refit fixes clearly more than it breaks, and lowers the loss by much."""
        return self.score >= LEAST_SCORE and self.fixed - self.broken >= NET_SHARE * self.failures

    @property
    def stands_out(self) -> bool:
        """Whether it helps, and not by chance."""
        certain = sign_test(self.fixed, self.broken) < P_VALUE or (self.gain >= GAIN and self.nats >= NATS)
        return certain and self.helps


@dataclass(frozen=True)
class Sizes:
    """How much work a refit gets. `scale` is 1 for ResNet-20, where these sizes take about a minute on two cores.

    A model that is 100 times cheaper gets only about 12 times the passes, so that it also finishes sooner. Most of
    them go to more rows, which make a verdict surer; the screen seldom puts a faulty neuron beyond place 20.
    """

    candidates: int
    rows: int  # in a step of a refit
    steps: int
    judged: int  # held-out rows

    @property
    def leaders(self) -> int:
        return max(self.candidates // 4, 3)

    @classmethod
    def of(cls, cost: int, effort: float) -> Sizes:
        scale = effort * USUAL / cost
        rows = int(np.clip(2 ** round(np.log2(64 * scale**0.25)), 8, 256))
        ranges = (20 * scale**0.08, 4, 40 * effort), (6 * scale**0.2, 4, 12 * effort), (1000 * scale**0.7, 32, 5000)
        candidates, steps, judged = (int(max(min(size, most), least)) for size, least, most in ranges)
        return cls(candidates, rows, steps, judged)


def trials(subject: Subject, focus: Focus, fit: np.ndarray, held: np.ndarray, top: int, effort: float) -> list[Trial]:
    """The `top` best neurons and attention heads, refitted on the rows `fit` and ranked on the rows `held`.

    All candidates get a short trial, and the most promising a longer refit. In a large transformer, they are silenced.
    """
    network, rng = subject.network, np.random.default_rng(subject.seed)
    sizes = Sizes.of(network.anatomy.cost, effort)
    size = (2 if (lean := _is_lean(network)) else 4) * sizes.rows
    wide, judged = draw(subject, focus, fit, size, rng), draw(subject, focus, held, 2 * sizes.rows, rng)
    typical = weighted(subject, rng.permutation(fit)[:size])
    count = max(sizes.candidates * (2 if lean else 1), top)
    numbers, measured, prior = _screened(network, wide, typical, count, lean)
    prior = prior if focus.label is None else np.ones_like(prior)  # a healthy neuron may be best for one confusion
    if lean:
        order = silencing.best(network, wide, numbers, max(top, 2 * sizes.leaders), sizes.rows // 4)[: max(top, 2)]
        groups = [[silencing.edit(network, number, measured) for number in order]]
    else:
        edits, first = _edits(network, numbers, measured), draw(subject, focus, fit, sizes.rows, rng)
        order = _by_short_refits(edits, first, judged, sizes.steps, prior)
        leaders = _only(edits, order[: sizes.leaders])
        for edit in track(leaders, "longer refits"):
            Trials(edit, wide).fit(2 * sizes.steps, 0.06)
        groups = [[edit] for edit in leaders + _only(edits, order[sizes.leaders : top])]
    rows = rng.permutation(held[(subject.evaluation.passed | focus.failures(subject.evaluation))[held]])
    rows = rows[np.argsort(subject.evaluation.passed[rows] & (focus.label is not None), kind="stable")][: sizes.judged]
    found = [_judge(subject, focus, group, rows, prior) for group in track(groups, "held-out inputs")]
    return sorted(itertools.chain(*found), key=lambda trial: -trial.score)[:top]


def _is_lean(network: Network) -> bool:
    return bool(network.anatomy.attention) and network.anatomy.cost > LEAN


def _outputs(edits: list[Edit], sample: Sample) -> list[Tensor]:
    """Of the model as it is, and then with each candidate alone changed."""
    if _is_lean(network := edits[0].network):
        return [
            network.logits(sample.x, weights) for weights in ({}, *(one.together(one.offsets, {}) for one in edits))
        ]
    trial = Trials(edits[0], sample)
    return [torch.cat([tail.out for tail in trial.tails]), *trial.outputs()]


def _screened(
    network: Network, telling: Sample, typical: Sample, count: int, lean: bool
) -> tuple[np.ndarray, dict[int, Metric], np.ndarray]:
    """The candidates; the layers' metrics; and for every neuron and head, the share of its gain that counts."""
    anatomy, measured = network.anatomy, metrics(network, typical.x, network.all_layers, None if lean else DAMPING)
    if not measured:
        raise InputError("No hidden layer's weights can be traced to the model's parameters. Use --method ochiai.")
    oddities = screen.of_training(network, typical, measured, lean)
    signs = screen.of_failures(network, telling, measured, lean) | oddities
    likeliest = anatomy.neurons + screen.in_turn(screen.head_ranks(network, signs))[: max(count // 2, len(signs))]
    oddest = np.concatenate([np.min([*of(network, oddities).values()], 0) for of in (screen.ranks, screen.head_ranks)])
    heads = [number for number in likeliest if anatomy.place(number) in measured]
    numbers = np.array([*screen.candidates(network, signs, measured)[:count], *heads])
    return numbers, measured, 1 - DISCOUNT + DISCOUNT / (1 + oddest / 3)


def _edits(network: Network, numbers: np.ndarray, measured: dict[int, Metric]) -> list[Edit]:
    """One for each layer's neurons, and one for its heads."""
    heads = numbers >= network.anatomy.neurons
    return [
        Edit(network, own, measured[place])
        for chosen in (numbers[~heads], numbers[heads])
        for place in sorted(measured)
        if (own := [number for number in chosen if network.anatomy.place(number) == place])
    ]


def _by_short_refits(edits: list[Edit], first: Sample, judged: Sample, steps: int, prior: np.ndarray) -> np.ndarray:
    network = edits[0].network
    for edit in track(edits, "trial refits"):
        trial = Trials(edit, first)
        trial.start()
        trial.fit(steps, 0.25)
    losses = torch.cat([Trials(edit, judged).loss(edit.offsets) for edit in edits])
    before = sum(part.loss(network, network.logits(part.x)) for part in judged.batches(network.batch_size))
    numbers = np.concatenate([edit.numbers for edit in edits])
    return numbers[np.argsort((losses - before).cpu().numpy() * prior[numbers], kind="stable")]


def _only(edits: list[Edit], numbers: np.ndarray) -> list[Edit]:
    rows = [np.flatnonzero(np.isin(edit.numbers, numbers)).tolist() for edit in edits]
    return [edit.subset(own) for edit, own in zip(edits, rows, strict=True) if own]


def _judge(subject: Subject, focus: Focus, edits: list[Edit], rows: np.ndarray, prior: np.ndarray) -> list[Trial]:
    network, failed = subject.network, ~subject.evaluation.passed[rows]
    size = min(4 * network.batch_size, max(2**20 // network.task.count, 8))
    weight = np.where(failed, 1.0 if focus.label is None else max(len(rows) / 20 / max(failed.sum(), 1), 1.0), 1.0)
    losses, rights = [], []
    for start in range(0, len(rows), size):
        sample = weighted(subject, rows[start : start + size], weight[start : start + size])
        outs = _outputs(edits, sample)
        scored = [network.task.scores(out, sample.y) for out in outs[1:]]
        losses.append(torch.stack([sample.losses(network, out) for out in outs]).cpu().numpy())
        rights.append(torch.stack([scores.argmax(1) == label for scores, label in scored]).cpu().numpy())
    totals, right = np.sum(losses, 0).min(1), np.hstack(rights)
    gains = np.nan_to_num(1 - totals[1:] / max(totals[0], 1e-30), nan=-1, neginf=-1)
    fixed, broken, failures = right[:, failed].sum(1).tolist(), (~right[:, ~failed]).sum(1).tolist(), int(failed.sum())
    nats = gains * totals[0] * (focus.label is None and network.task.has_classes)
    alone, passes = [edit.subset([n]) for edit in edits for n in range(len(edit.numbers))], len(rows) - failures
    return [
        Trial(one, gains[n], nats[n], gains[n] * prior[one.numbers[0]], fixed[n], failures, broken[n], passes)
        for n, one in enumerate(alone)
    ]


def rank(subject: Subject, settings: Refit, focus: Focus, top: int) -> Ranking:
    anatomy, evaluation = subject.network.anatomy, subject.evaluation
    anatomy.require_neurons()
    if statement := nothing_to_rank(subject, focus, evaluation.passed):
        return statement
    failing = focus.failures(evaluation)
    fit, held = split(subject, np.flatnonzero(failing | evaluation.passed), failing, 0.5)
    if not all(kind[rows].any() for rows in (fit, held) for kind in (failing, evaluation.passed)):
        return Ranking(
            verdict="There are too few failures or passes to refit on some and judge on others. Give more data."
        )
    found = trials(subject, focus, fit, held, max(top, 2), settings.effort)
    scores, neurons = np.full(anatomy.neurons, np.nan), []
    tried = "silencing" if _is_lean(subject.network) else "refitting"
    for trial in found:
        fixes, breaks = ratio(trial.fixed, trial.failures), ratio(trial.broken, trial.passes)
        evidence = (
            f"{tried} this {'head' if trial.edit.of_heads else 'neuron'} alone fixes {fixes:.0%} of "
            f"{trial.failures:,} held-out failures "
            f"and breaks {breaks:.1%} of {trial.passes:,} passes"
        )
        members = anatomy.members(trial.number)
        scores[members] = np.fmax(scores[members], trial.score)
        neurons.append(
            neuron(anatomy, trial.number, trial.score, evidence, fixes=fixes, breaks=breaks, gain=trial.gain)
        )
    best = found[0]
    if best.stands_out:
        verdict = f"{neurons[0].title} stands out: {neurons[0].evidence}."
        return Ranking(verdict=verdict, neurons=tuple(neurons[:top]), suspect=neurons[0], scores=scores)
    undecided = "could be chance on so few rows. To decide, give `localize` more data or a higher --effort"
    verdict = (
        f"No neuron stands out. The best trial, of {neurons[0]}, fixes {best.fixed:,} of {best.failures:,} held-out "
        f"failures and breaks {best.broken:,} of {best.passes:,} passes, "
        f"which {undecided if best.helps else 'is no sign of a broken neuron'}."
    )
    return Ranking(verdict=verdict, neurons=tuple(neurons[:top]), scores=scores)
