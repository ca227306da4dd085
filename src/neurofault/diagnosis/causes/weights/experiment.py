"""Names the layers that hold NaN, and those that were never trained or loaded.

A layer at its initial values may be frozen on purpose. The other layers have then learned to rely on it, and shuffling
its weights harms the model. So it is accused only if the model is as good with its weights in any other order.
"""

import numpy as np
import torch

from neurofault.core import Evaluation, Finding, Network, generator_for
from neurofault.core.errors import listing
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.causes.weights import initial
from neurofault.diagnosis.experiments import Experiments, with_a_suite, with_few_rows
from neurofault.diagnosis.outcome import Found, NotFound, NotTested, Outcome
from neurofault.diagnosis.yardsticks import FAR, of_probe

SHUFFLES = 8
# Standard deviations by which the model may be better than with shuffled weights. Random ones can be lucky, and count
# then too if the model is plainly worse than it should be.
USUAL = 1
LUCKY = 3
LEAST_CHANGED = 0.05  # of the answers, which shuffling must change unless the model is at chance
ROWS = (16, 256)  # the least and the most on which weights are shuffled


def observe(case: Case) -> Outcome:
    if case.subject.network.broken_layers:
        return Found([_of_broken_layers(case)])
    names = [] if case.nothing_to_gain else initial.untrained_weights(case.subject.network)
    if not names:
        return NotFound()
    if case.subject.is_broken:
        return NotTested("the model has no output for some of the classes")
    too_few = with_few_rows(case.subject)
    return NotTested(too_few) if too_few else _judge_untrained(case, names)


def _of_broken_layers(case: Case) -> Finding:
    layers = case.subject.network.broken_layers
    unanswered = ~np.isfinite(case.subject.evaluation.loss)
    return Finding(
        "weights",
        f"The weights of the {'layer' if len(layers) == 1 else 'layers'} {listing(layers)} hold NaN, infinity or huge "
        f"numbers",
        f"The model's output is NaN or infinite for {unanswered.mean():.0%} of the rows.",
        details={"layers": layers},
        accounts_for=1,
        spoils_weights=True,
    )


def _judge_untrained(case: Case, names: list[str]) -> Outcome:
    subject = case.subject
    rows = case.rows(np.arange(len(subject)), np.clip(case.passes / SHUFFLES, *ROWS))
    own = subject.evaluate(rows)
    shuffled = [_shuffled(case, names, rows, seed) for seed in range(SHUFFLES)]
    scores = np.array([subject.task.score(evaluation, subject.y[rows]) for evaluation in shuffled])
    score = subject.task.score(own, subject.y[rows])
    changed = np.mean([subject.task.differ(own, evaluation, subject.y[rows]).mean() for evaluation in shuffled])
    has_effect = any(not np.array_equal(own.loss, evaluation.loss) for evaluation in shuffled)
    layers = _layers(subject.network, names)

    lead = (score - scores.mean()) / (scores.std(ddof=1) + 1 / len(rows))
    is_relied_on = not subject.near_chance and lead > (LUCKY if case.is_impaired else USUAL)
    if is_relied_on and not _is_plainly_lacking(case, names):
        symptom = f"The weights of {listing(layers)} look like initial values, and the other layers rely on them."
        return NotFound(symptom=f"{symptom} {_why(subject.network, names)}".strip() if score < 1 - FAR else "")
    if _may_be_fine_tuned(case, names):
        return NotFound()
    if not has_effect or (changed < LEAST_CHANGED and not subject.near_chance):
        return NotFound()

    noun = "layer" if len(layers) == 1 else "layers"
    evidence = (
        f"They look like random initial values, and shuffling them makes little difference: {subject.task.metric} on "
        f"{len(rows):,} rows is {score:.1%} as they are, and {scores.min():.1%} to {scores.max():.1%} when they are "
        f"shuffled. {_why(subject.network, names)}"
    )
    finding = Finding(
        "weights",
        f"The weights of the {noun} {listing(layers)} were never trained, or never loaded",
        evidence.strip(),
        details={"layers": layers},
        advice=(
            "Load the checkpoint with strict=True to see which keys it lacks, and check that these layers were given "
            "to the optimizer."
        ),
        accounts_for=1,
        spoils_weights=True,
    )
    return Found([finding])


def _is_plainly_lacking(case: Case, names: list[str]) -> bool:
    """With the random seed of its training, a new layer starts as that one did, and so is partly right."""
    network = case.subject.network
    of_heads = {slot.parameter for head in network.anatomy.heads for slot in head.slots}
    is_suspect = any(name in of_heads or name in network.model.source.unloaded for name in names)
    return is_suspect and case.probe is not None and of_probe(case.probe).is_far


def _may_be_fine_tuned(case: Case, names: list[str]) -> bool:
    """A head without a bias still looks random after gentle training. A new one would waste what the layers hold."""
    network = case.subject.network
    bare = {head.slots[0].parameter for head in network.anatomy.heads if len(head.slots) == 1}
    if not bare.issuperset(names) or any(name in network.model.source.unloaded for name in names):
        return False
    return case.probe is not None and not of_probe(case.probe).is_far


def _shuffled(case: Case, names: list[str], rows: np.ndarray, seed: int) -> Evaluation:
    generator = generator_for(case.subject.seed, seed)
    weights = {}
    for name in names:
        weight = case.subject.network.parameters[name]
        order = torch.randperm(weight.numel(), generator=generator).to(weight.device)
        weights[name] = weight.flatten()[order].view(weight.shape)
    return case.subject.with_weights(weights).apart(rows).evaluation


def _layers(network: Network, names: list[str]) -> list[str]:
    """With the normalisation layers that are at their initial values too, in the model's own order."""
    untrained = {*names, *initial.untrained_norms(network)}
    return list(dict.fromkeys(network.layer_of(name) for name in network.parameters if name in untrained))


def _why(network: Network, names: list[str]) -> str:
    """What was seen of these weights while a checkpoint was loaded."""
    by_reason: dict[str, list[str]] = {}
    for name in names:
        if name in network.model.source.unloaded:
            by_reason.setdefault(network.model.source.unloaded[name], []).append(name)
    return " ".join(f"Not loaded: {listing(keys, 3)}, since {reason}." for reason, keys in by_reason.items())


EXPERIMENTS = Experiments(with_a_suite, observe)
