"""neuron: one neuron or attention head is broken. The localizer `refit` finds it.

The best of dozens of neurons always looks good on the rows that chose it, and the localizer needs many rows to choose.
So it cuts the held-out side into folds, and counts a fold as evidence only if the others choose that neuron without it.

A sound neuron can also be refitted to make up for damage elsewhere. So the neuron must either be seen to be at fault,
or be the only one that helps: clearly better than the next, and with nothing left for another once it is refitted.
"""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Cure, Subject, Weights, answers, cut
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.effect import Answers, Effect
from neurofault.diagnosis.experiments import Complexity, Experiments, Proposal, Proposed, Turn, without_gradients
from neurofault.diagnosis.localizers import overgrowth
from neurofault.diagnosis.localizers.ranking import Focus, Neuron, Ranking, neuron, numbers
from neurofault.diagnosis.outcome import TOO_FEW_ROWS, NotFound, NotTested
from neurofault.diagnosis.repairs.joint_fit import Fitter

MOST_REFIT_ROWS = 2500
MOST_EXAMINED_ROWS = 500
# A neuron is seen to be at fault if it is overgrown, or passes one of these two.
GAIN_OF_SILENCE = 0.55  # as a share of the refit's gain
OUTLYING = 5  # robust standard deviations from its layer, in the mean or in the spread of its values
# Otherwise it must pass both of these, and beat a constant added to each output.
RUNNER_UP = 0.9  # the next neuron's score, as a share of its own
LEFT_FOR_OTHERS = 0.09  # the share of the loss that another refit still removes. In sound models it is about 0.03.

DIFFUSE = "other neurons help about as much, or still help afterwards, so the damage is not in one neuron"


def propose(case: Case) -> Proposed:
    subject = case.subject
    ranking = case.rank(case)
    overgrown = None if case.nothing_to_gain else overgrowth.worst(subject, case.rows(case.choose, MOST_EXAMINED_ROWS))
    suspect = ranking.suspect if overgrown is None else _in_ranking(subject, overgrown.number, ranking)
    if suspect is None:
        return NotTested(ranking.undecided) if ranking.undecided and not case.nothing_to_gain else NotFound()

    # The ranking keeps no weights, so the neuron is refitted once more.
    sample = subject.take(case.rows(case.fit, min(case.passes / 4, MOST_REFIT_ROWS)))
    if sample.evaluation.passed.all() or not sample.evaluation.passed.any():
        return TOO_FEW_ROWS
    (number,) = numbers(subject.network.anatomy, [suspect])
    weights = _refitted(sample, number)
    treated = "With the neuron retrained"
    if overgrown and _loss(case, overgrown.shrunk) <= _loss(case, weights):
        weights = overgrown.shrunk
        treated = "With its weights scaled down"
    seen = overgrown.evidence if overgrown else _seen_at_fault(case, number, weights)
    if not seen and subject.near_chance:
        return NotTested("no neuron looks faulty, and retraining one might only learn the task from scratch")
    if not seen and _has_close_rival(ranking):
        return NotTested(DIFFUSE)
    refit_evidence = f"{suspect.evidence[0].upper()}{suspect.evidence[1:]}." if suspect.evidence else ""
    return Proposal(
        "neuron",
        Cure(weights=weights),
        Complexity.WEIGHTS,
        f"{suspect.title} causes many of the mistakes",
        treated,
        evidence=f"{seen} {refit_evidence}".strip(),
        is_seen=bool(seen),
        is_large=suspect is ranking.suspect,
        details=suspect.address,
        mends_damage=True,
        check=None if seen else partial(_doubt, number, case),
    )


def _in_ranking(subject: Subject, number: int, ranking: Ranking) -> Neuron:
    anatomy = subject.network.anatomy
    ranked = [one for one in ranking.neurons if numbers(anatomy, [one]) == [number]]
    return ranked[0] if ranked else neuron(anatomy, number, 0.0, "")


def _loss(case: Case, weights: Weights) -> float:
    """On rows that no weight was fitted to."""
    rows = case.rows(case.compare, MOST_EXAMINED_ROWS)
    return -Effect.of(Answers.of(case.subject, rows), Answers.of(case.subject.with_weights(weights), rows)).loss_gain


def _refitted(sample: Subject, number: int) -> Weights:
    fitter = Fitter(sample, Focus())
    rows = np.arange(len(sample))
    return fitter.restore(fitter.started([number], rows), rows, sample.evaluation).weights()


def _seen_at_fault(case: Case, number: int, refit: Weights) -> str:
    """A sentence on the direct evidence against the neuron, or "" if there is none."""
    subject = case.subject
    rows = case.rows(case.choose, min(case.passes / 4, MOST_EXAMINED_ROWS))
    if _is_outlier(subject, rows, number):
        return "Its activations are far from those of the other neurons in its layer."
    as_it_is = Answers.of(subject, rows)
    silenced = Effect.of(as_it_is, _silenced(subject, rows, number))
    # Silence is measured against the refit on rows that the refit has not seen.
    unseen = case.rows(case.compare, len(rows))
    refit_gain = Effect.of(Answers.of(subject, unseen), Answers.of(subject.with_weights(refit), unseen)).loss_gain
    if silenced.lowers_loss and silenced.loss_gain >= GAIN_OF_SILENCE * refit_gain:
        return "The model is better with it switched off."
    return ""


def _is_outlier(subject: Subject, rows: np.ndarray, number: int) -> bool:
    network = subject.network
    anatomy = network.anatomy
    if number >= anatomy.neurons:  # it is an attention head
        return False
    place = anatomy.place(number)
    values = torch.cat([network.values(subject.inputs(shard), [place]) for shard in cut(rows, network, 1)])
    index = number - anatomy.starts[place]
    summaries = (values.mean(0), values.std(0).clamp_min(1e-12).log())
    return any(_deviations(summary)[index] >= OUTLYING for summary in summaries)


def _deviations(values: Tensor) -> Tensor:
    """From the median, in the standard deviations that the median deviation suggests."""
    distances = (values - values.median()).abs()
    return distances / (1.48 * distances.median()).clamp_min(1e-12)


def _silenced(subject: Subject, rows: np.ndarray, number: int) -> Answers:
    network = subject.network
    observed = []
    for shard in np.array_split(rows, math.ceil(len(rows) / network.batch_size)):
        batch = subject.batch(shard)
        gates = torch.ones(len(shard), network.anatomy.neurons, device=network.device)
        gates[:, network.anatomy.members(number)] = 0
        observed.append(answers(network, network.run(network.decode(batch.stored), gates=gates)[0], batch))
    return Answers(subject, rows, subject.judge(observed, subject.y[rows]))


def _has_close_rival(ranking: Ranking) -> bool:
    first, *others = ranking.neurons
    return any(other.score > RUNNER_UP * first.score for other in others)


def _doubt(number: int, case: Case, cured: Case) -> str:
    if _offsets_do_as_well(case, cured):
        return "adding a constant to each output helps about as much"
    anatomy = cured.subject.network.anatomy
    others = [other for other in cured.rank(cured).neurons if numbers(anatomy, [other]) != [number]]
    return DIFFUSE if any(other.measures["gain"] >= LEFT_FOR_OTHERS for other in others) else ""


def _offsets_do_as_well(case: Case, cured: Case) -> bool:
    """The plain control. Any neuron that always fires can stand in for the biases of the outputs."""
    subject = case.subject
    x, y = subject.tensors(case.rows(case.fit, min(case.passes / 4, MOST_REFIT_ROWS)))
    out = subject.network.logits(x)
    offsets = torch.zeros(out.shape[1], device=out.device, requires_grad=True)
    optimizer = torch.optim.LBFGS([offsets], line_search_fn="strong_wolfe")

    @torch.enable_grad()
    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = subject.task.loss(out + offsets, y).mean()
        loss.backward()
        return loss

    optimizer.step(closure)
    rows = case.rows(case.held, MOST_REFIT_ROWS)
    as_it_is = Answers.of(subject, rows)
    shifted = Answers.of(case.cured(Cure(offsets=offsets.detach())).subject, rows)
    refit_gain = Effect.of(as_it_is, Answers.of(cured.subject, rows)).loss_gain
    return Effect.of(as_it_is, shifted).loss_gain >= RUNNER_UP * refit_gain


EXPERIMENTS = Experiments(without_gradients, cures={Turn.SLOW: propose})
