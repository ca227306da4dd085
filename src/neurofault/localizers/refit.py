"""The default localizer: screen all neurons, refit the candidates one by one, and see which refit helps unseen inputs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from neurofault.core.errors import InputError
from neurofault.core.progress import track
from neurofault.core.subject import Subject
from neurofault.localizers import screen
from neurofault.localizers.edits import Edit, metrics
from neurofault.localizers.ranking import Focus, Ranking, neuron, nothing_to_rank
from neurofault.localizers.sampling import Sample, draw, split
from neurofault.localizers.table import Refit
from neurofault.localizers.trials import Trials
from neurofault.metrics.statistics import luck, ratio

# A neuron stands out if its refit wins back this share of the held-out failures, net of the passes that it breaks,
# and luck would do as well this rarely.
NET_SHARE, LUCK = 0.1, 0.01


@dataclass(frozen=True)
class Trial:
    """A refitted neuron and its record on held-out inputs."""

    edit: Edit
    gain: float  # the share of the loss that it removes
    fixed: int
    failures: int
    broken: int
    passes: int

    @property
    def number(self) -> int:
        return self.edit.numbers[0]


@dataclass(frozen=True)
class Work:
    """Sizes that suit the model's cost: about a minute for ResNet-20 on two cores, and less for smaller models."""

    candidates: int
    rows: int  # in a step of a refit
    steps: int
    judged: int  # held-out rows

    @classmethod
    def of(cls, cost: int, effort: float) -> Work:
        scale = effort * 4e7 / cost
        rows = int(np.clip(2 ** round(np.log2(64 * scale**0.35)), 8, 256))
        sizes = (22 * scale**0.15, 4, 64 * effort), (6 * scale**0.2, 4, 24 * effort), (1000 * scale**0.7, 32, 5000)
        candidates, steps, judged = (int(max(min(size, most), least)) for size, least, most in sizes)
        return cls(candidates, rows, steps, judged)


def trials(subject: Subject, focus: Focus, fit: np.ndarray, held: np.ndarray, top: int, effort: float) -> list[Trial]:
    """The `top` best neurons, refitted on the rows `fit` and ranked on the rows `held`."""
    network, anatomy, rng = subject.network, subject.network.anatomy, np.random.default_rng(subject.seed)
    work = Work.of(anatomy.cost, effort)
    wide, judged = draw(subject, focus, fit, 6 * work.rows, rng), draw(subject, focus, held, 2 * work.rows, rng)
    measured = metrics(network, wide.x, network.all_layers)
    if not measured:
        raise InputError("No hidden layer's weights can be traced to the model's parameters. Use --method ochiai.")
    chosen = screen.candidates(network, screen.signs(network, wide, measured), measured)[: max(work.candidates, top)]
    places = anatomy.depth[chosen]
    edits = [Edit(network, p, chosen[places == p] - anatomy.starts[p], measured[p]) for p in np.unique(places)]

    first = draw(subject, focus, fit, work.rows, rng)
    for edit in track(edits, "trial refits"):
        trial = Trials(edit, first)
        trial.start()
        trial.fit(work.steps, 0.3)
    finalists = _best(edits, judged, max(top, 5))
    second = wide[: 4 * work.rows]
    for edit in track(_best(finalists, judged, max(work.candidates // 5, 3)), "longer refits"):
        Trials(edit, second).fit(2 * work.steps, 0.2)
        finalists = [edit, *(rest for other in finalists if (rest := _without(other, edit)))]
    rows = rng.permutation(held[(subject.outcome.passed | focus.failures(subject.outcome))[held]])
    rows = rows[np.argsort(subject.outcome.passed[rows] & (focus.label is not None), kind="stable")][: work.judged]
    found = [trial for edit in track(finalists, "held-out inputs") for trial in _judge(subject, focus, edit, rows)]
    return sorted(found, key=lambda trial: -trial.gain)[:top]


def _without(edit: Edit, taken: Edit) -> Edit | None:
    rows = [row for row, number in enumerate(edit.numbers) if number not in taken.numbers]
    return edit.subset(rows) if rows else None


def _best(edits: list[Edit], sample: Sample, count: int) -> list[Edit]:
    losses = [Trials(edit, sample).loss(edit.offsets) for edit in edits]
    kept = torch.cat(losses).argsort(stable=True).argsort().split([len(loss) for loss in losses])
    rows = [(places < count).nonzero()[:, 0].tolist() for places in kept]
    return [edit.subset(own) for edit, own in zip(edits, rows, strict=True) if own]


def _judge(subject: Subject, focus: Focus, edit: Edit, rows: np.ndarray) -> list[Trial]:
    network, outcome, failed = subject.network, subject.outcome, ~subject.outcome.passed[rows]
    losses, rights = [], []
    for start in range(0, len(rows), 4 * network.batch_size):
        x, y = subject.batch(rows[start : start + 4 * network.batch_size])
        outs = Trials(edit, Sample(x, y, y, y)).outputs()
        scored = [network.scores(out, y) for out in outs]
        losses.append(torch.stack([network.loss(out, y) for out in outs]).cpu().numpy())
        rights.append(torch.stack([scores.argmax(1) == label for scores, label in scored]).cpu().numpy())
    weight = np.where(failed, 1 if focus.label is None else max(len(rows) / 20 / max(failed.sum(), 1), 1), 1)
    gains = np.nan_to_num(1 - np.hstack(losses) @ weight / (outcome.loss[rows] @ weight), nan=-1, neginf=-1)
    return [
        Trial(
            edit.subset([row]),
            gain,
            int(right[failed].sum()),
            int(failed.sum()),
            int((~right[~failed]).sum()),
            int((~failed).sum()),
        )
        for row, (gain, right) in enumerate(zip(gains, np.hstack(rights), strict=True))
    ]


def rank(subject: Subject, settings: Refit, focus: Focus, top: int) -> Ranking:
    anatomy, outcome = subject.network.anatomy, subject.outcome
    anatomy.require_neurons()
    if statement := nothing_to_rank(subject, focus, outcome.passed):
        return statement
    failing = focus.failures(outcome)
    fit, held = split(subject, np.flatnonzero(failing | outcome.passed), failing, 0.5)
    if not all(kind[rows].any() for rows in (fit, held) for kind in (failing, outcome.passed)):
        return Ranking(
            verdict="There are too few failures or passes to refit on some and judge on others. Give more data."
        )
    found = trials(subject, focus, fit, held, max(top, 2), settings.effort)
    scores, neurons = np.full(anatomy.neurons, np.nan), []
    for trial in found:
        fixes, breaks = ratio(trial.fixed, trial.failures), ratio(trial.broken, trial.passes)
        evidence = (
            f"refitting this neuron alone fixes {fixes:.0%} of {trial.failures} held-out failures "
            f"and breaks {breaks:.1%} of {trial.passes} passes"
        )
        scores[trial.number] = trial.gain
        neurons.append(neuron(anatomy, trial.number, trial.gain, evidence, fixes=fixes, breaks=breaks))
    best = found[0]
    if best.fixed - best.broken >= NET_SHARE * best.failures and luck(best.fixed, best.broken) < LUCK:
        verdict = f"Neuron {neurons[0]} stands out: {neurons[0].evidence}."
        return Ranking(verdict=verdict, neurons=tuple(neurons[:top]), suspect=neurons[0], _scores=scores)
    verdict = (
        f"No neuron stands out. The best refit, of {neurons[0]}, fixes {best.fixed} of {best.failures} held-out "
        f"failures and breaks {best.broken} passes, which is no sign of a broken neuron."
    )
    return Ranking(verdict=verdict, neurons=tuple(neurons[:top]), _scores=scores)
