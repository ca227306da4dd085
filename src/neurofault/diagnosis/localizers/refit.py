"""The default localizer: screen all neurons, refit candidates one by one, and see which refit helps unseen inputs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from neurofault.core import Network, Subject, split
from neurofault.core.errors import InputError
from neurofault.core.progress import track
from neurofault.diagnosis.localizers import screen, silencing
from neurofault.diagnosis.localizers.edits import DAMPING, Edit, Metric, layer_metrics
from neurofault.diagnosis.localizers.held_out import HeldOutRows, Trial
from neurofault.diagnosis.localizers.ranking import Focus
from neurofault.diagnosis.localizers.sampling import Sample, draw, weighted
from neurofault.diagnosis.localizers.trials import LayerTrials

# Sound neurons can make up for much of a broken one's harm, so up to this share is taken off the gain of a neuron
# that looks like the others in its layer.
DISCOUNT = 0.25
USUAL = 4e7  # multiply-adds per input of ResNet-20, for which the sizes below are written
LEAN = 5e8  # multiply-adds per input, above which a transformer's candidates are tried by silencing
SHORT_RATE = 0.25  # the learning rate of the short refit that every candidate gets
LONG_RATE = 0.06  # the learning rate of the longer refit that the best ones get


@dataclass(frozen=True)
class Sizes:
    """How much work a refit gets. For ResNet-20, these sizes take about a minute on two cores.

    A model that is 100 times cheaper gets only about 12 times the passes, so that it also finishes sooner. Most of
    them go to more rows, which make a verdict surer; the screen seldom puts a faulty neuron beyond place 20.
    """

    candidates: int
    rows: int  # in a step of a refit
    steps: int
    held_out_rows: int

    @property
    def trial_steps(self) -> int:
        """Of the short refit that only picks the leaders. Theirs must be longer, or close rivals would not show."""
        return max(self.steps // 2, 4)

    @property
    def leaders(self) -> int:
        """How many candidates get the longer refit."""
        return max(self.candidates // 4, 3)

    @classmethod
    def of(cls, cost: int, effort: float) -> Sizes:
        scale = effort * USUAL / cost  # 1 for ResNet-20
        power_of_two = 2 ** round(np.log2(64 * scale**0.25))
        return cls(
            candidates=_bounded(20 * scale**0.08, least=4, most=40 * effort),
            rows=_bounded(power_of_two, least=8, most=256),
            steps=_bounded(6 * scale**0.2, least=4, most=12 * effort),
            held_out_rows=_bounded(1000 * scale**0.7, least=32, most=5000),
        )


def _bounded(size: float, least: float, most: float) -> int:
    """Where a low effort brings `most` below `least`, the latter holds."""
    return int(max(min(size, most), least))


@dataclass(frozen=True)
class _Candidates:
    """What the screen gives."""

    numbers: np.ndarray  # the likeliest neurons, and after them the likeliest attention heads
    metrics: dict[int, Metric]  # by the layer's place
    priors: np.ndarray  # for every neuron and attention head of the model, the share of its gain that counts


def is_large_transformer(network: Network) -> bool:
    """The candidates of such a model are silenced instead of refitted."""
    return bool(network.anatomy.attention) and network.anatomy.cost > LEAN


def trials(subject: Subject, focus: Focus, fit: np.ndarray, held: np.ndarray, top: int, effort: float) -> list[Trial]:
    """At least the `top` best neurons and attention heads, chosen and refitted on the rows `fit`, and ranked on `held`.

    All candidates get a short trial, and the most promising a longer refit. In a large transformer, they are silenced.
    """
    search = _NeuronSearch(subject, focus, fit, effort)
    candidates = search.screened(top)
    if search.by_silencing:
        groups = [search.silenced(candidates, top)]
    else:
        groups = [[edit] for edit in search.refitted(candidates, top)]
    held_out = HeldOutRows(subject, focus, search.affordable_rows(held), candidates.priors, search.by_silencing)
    scored = []
    for edits in track(groups, "held-out inputs"):
        scored += held_out.trials(edits)
    return sorted(scored, key=lambda trial: -trial.score)


class _NeuronSearch:
    """The stages of one localization. They draw their rows from one random stream, so their order matters."""

    def __init__(self, subject: Subject, focus: Focus, fit: np.ndarray, effort: float) -> None:
        self.subject = subject
        self.network = subject.network
        self.focus = focus
        self.fit = fit
        self.rng = np.random.default_rng(subject.seed)
        self.sizes = Sizes.of(self.network.anatomy.cost, effort)
        self.by_silencing = is_large_transformer(self.network)
        count = 2 * self.sizes.rows if self.by_silencing else 4 * self.sizes.rows
        self.hard_sample = draw(subject, focus, fit, count, self.rng)  # failures, and passes near the boundary
        self.typical_sample = weighted(subject, self.rng.permutation(fit)[:count])

    def screened(self, top: int) -> _Candidates:
        network = self.network
        damping = None if self.by_silencing else DAMPING
        metrics = layer_metrics(network, self.typical_sample.x, network.all_layers, damping)
        if not metrics:
            raise InputError("No hidden layer's weights can be traced to the model's parameters. Use --method ochiai.")
        training_signs = screen.training_signs(network, self.typical_sample, metrics, gates_only=self.by_silencing)
        failure_signs = screen.failure_signs(network, self.hard_sample, metrics, gates_only=self.by_silencing)
        affordable = 2 * self.sizes.candidates if self.by_silencing else self.sizes.candidates
        numbers = _likeliest(network, failure_signs | training_signs, metrics, max(affordable, top))
        priors = _priors(network, training_signs)
        if self.focus.label is not None:
            priors = np.ones_like(priors)  # a healthy neuron may be best for one confusion
        return _Candidates(numbers, metrics, priors)

    def silenced(self, candidates: _Candidates, top: int) -> list[Edit]:
        """One edit for each of the candidates whose silence helps most."""
        kept = max(top, 2 * self.sizes.leaders)
        order = silencing.best(self.network, self.hard_sample, candidates.numbers, kept, self.sizes.rows // 4)
        return [silencing.edit(self.network, number, candidates.metrics) for number in order[: max(top, 2)]]

    def refitted(self, candidates: _Candidates, top: int) -> list[Edit]:
        """The edits of the leaders after their longer refit, and then those of the others among the `top`."""
        edits = _edits(self.network, candidates.numbers, candidates.metrics)
        order = self._order_by_short_refits(edits, candidates.priors)
        leaders = _only(edits, order[: self.sizes.leaders])
        for edit in track(leaders, "longer refits"):
            LayerTrials(edit, self.hard_sample).fit(2 * self.sizes.steps, LONG_RATE)
        return leaders + _only(edits, order[self.sizes.leaders : top])

    def _order_by_short_refits(self, edits: list[Edit], priors: np.ndarray) -> np.ndarray:
        """Refits every candidate briefly, and returns their numbers, the one that lowers the loss most first."""
        network = self.network
        training, validation = self._two_samples()
        for edit in track(edits, "trial refits"):
            layer_trials = LayerTrials(edit, training)
            layer_trials.start()
            layer_trials.fit(self.sizes.trial_steps, SHORT_RATE)
        after = torch.cat([LayerTrials(edit, validation).loss(edit.offsets) for edit in edits])
        before = sum(batch.loss(network, network.logits(batch.x)) for batch in validation.batches(network.batch_size))
        numbers = np.concatenate([edit.numbers for edit in edits])
        change = (after - before).cpu().numpy() * priors[numbers]
        return numbers[np.argsort(change, kind="stable")]

    def _two_samples(self) -> tuple[Sample, Sample]:
        """One sample for the short refits, and one to compare them on. They share no row, unless there are too few."""
        subject = self.subject
        halves = split(subject, self.fit, 0.5, strata=self.focus.failures(subject.evaluation))
        if not all(self.focus.has_failures_and_passes(subject.evaluation, half) for half in halves):
            halves = (self.fit, self.fit)
        training = draw(subject, self.focus, halves[0], self.sizes.rows, self.rng)
        validation = draw(subject, self.focus, halves[1], 2 * self.sizes.rows, self.rng)
        return training, validation

    def affordable_rows(self, held: np.ndarray) -> np.ndarray:
        """As many of the held-out rows as can be scored. With a class in focus, its failures come first."""
        evaluation = self.subject.evaluation
        relevant = evaluation.passed | self.focus.failures(evaluation)
        rows = self.rng.permutation(held[relevant[held]])
        if self.focus.label is not None:
            rows = rows[np.argsort(evaluation.passed[rows], kind="stable")]
        return rows[: self.sizes.held_out_rows]


def _likeliest(network: Network, signs: screen.Signs, metrics: dict[int, Metric], count: int) -> np.ndarray:
    """The numbers of the `count` likeliest neurons, and of about half as many attention heads."""
    anatomy = network.anatomy
    neurons = screen.candidates(network, signs, metrics)[:count]
    head_order = screen.in_turn(screen.head_ranks(network, signs))
    heads = anatomy.neurons + head_order[: max(count // 2, len(signs))]
    refittable_heads = [number for number in heads if anatomy.place(number) in metrics]
    return np.array([*neurons, *refittable_heads])


def _priors(network: Network, training_signs: screen.Signs) -> np.ndarray:
    """The share of each neuron's and head's gain that counts. It is 1 for one that some sign ranks first."""
    neuron_ranks = list(screen.neuron_ranks(network, training_signs).values())
    head_ranks = list(screen.head_ranks(network, training_signs).values())
    best_rank = np.concatenate([np.min(neuron_ranks, 0), np.min(head_ranks, 0)])
    return 1 - DISCOUNT + DISCOUNT / (1 + best_rank / 3)


def _edits(network: Network, numbers: np.ndarray, metrics: dict[int, Metric]) -> list[Edit]:
    """One edit for each layer's neurons, and one for its attention heads."""
    is_head = numbers >= network.anatomy.neurons
    edits = []
    for of_one_kind in (numbers[~is_head], numbers[is_head]):
        for place in sorted(metrics):
            in_layer = [number for number in of_one_kind if network.anatomy.place(number) == place]
            if in_layer:
                edits.append(Edit(network, in_layer, metrics[place]))
    return edits


def _only(edits: list[Edit], numbers: np.ndarray) -> list[Edit]:
    """The edits, cut down to the given neurons."""
    subsets = []
    for edit in edits:
        rows = np.flatnonzero(np.isin(edit.numbers, numbers)).tolist()
        if rows:
            subsets.append(edit.subset(rows))
    return subsets
