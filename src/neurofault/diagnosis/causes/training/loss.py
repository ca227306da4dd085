"""loss: it does not suit the targets, or it is given the wrong tensors."""

from collections.abc import Iterator

from neurofault.core.objective import BINARY_CROSS_ENTROPY, CROSS_ENTROPY, Objective
from neurofault.diagnosis.experiments import Experiments
from neurofault.diagnosis.training.change import Change
from neurofault.diagnosis.training.endings import usual_ending
from neurofault.diagnosis.training.facts import (
    Facts,
    Loss,
    Takes,
)
from neurofault.diagnosis.training.suspect import Evidence, Suspect

MOST_SMOOTHING = 0.5


def suspects(facts: Facts) -> Iterator[Suspect]:
    loss = facts.loss
    if loss is None:
        return
    if loss.broadcast:
        yield _broadcast(loss, *loss.broadcast)
    if loss.is_swapped and loss.takes is not Takes.VALUES:
        yield Suspect(
            "loss",
            Evidence.SEEN,
            Change(unswapped=True),
            f"{loss.name} gets the targets first, and the outputs second",
            "With the outputs first",
            "exchange its two arguments",
            locations=(loss.location,),
        )
    if loss.backward_ratio < 0:
        yield Suspect(
            "loss",
            Evidence.SEEN,
            Change(plain_loss=True),
            "The loss has the wrong sign, so the training makes it larger",
            "With the loss itself",
            "call backward() on the loss, and not on its negative",
            locations=(loss.location,),
        )
    if facts.objective and facts.head and loss.family and loss.activations is not None:
        yield from _unsuited(facts, loss, facts.objective)
        yield from _settings(loss, facts.objective)


def _settings(loss: Loss, objective: Objective) -> Iterator[Suspect]:
    def suspect(name: str, evidence: Evidence, fault: str) -> Suspect:
        summary = f"{loss.name} has {name}={loss.settings[name]:g}, {fault}"
        change = Change(loss=objective.loss)
        advice = f"leave out {name}"
        return Suspect("loss", evidence, change, summary, "Without that", advice, locations=(loss.location,))

    if 0 <= loss.settings.get("ignore_index", -1) < objective.classes:
        yield suspect("ignore_index", Evidence.SEEN, "so that class is never learned")
    elif loss.settings.get("label_smoothing", 0) > MOST_SMOOTHING:
        yield suspect("label_smoothing", Evidence.SIGN, "which leaves the labels almost no signal")


def _broadcast(loss: Loss, outputs: tuple[int, ...], targets: tuple[int, ...]) -> Suspect:
    return Suspect(
        "loss",
        Evidence.SEEN,
        Change(matched_shapes=True),
        f"The loss gets outputs of shape {outputs} and targets of shape {targets}",
        "With equal shapes",
        "give the targets the outputs' shape, as with targets.view_as(outputs)",
        seen="They are broadcast, so each output is compared with every target of its batch.",
        locations=(loss.location,),
    )


def _unsuited(facts: Facts, loss: Loss, objective: Objective) -> Iterator[Suspect]:
    if loss.takes is Takes.LOG_PROBABILITIES and not loss.activations:
        evidence = Evidence.SEEN
        summary = f"{loss.name} takes log-probabilities, and the model gives it logits"
    elif loss.family == objective.loss:
        return
    else:
        # A distance, or one sigmoid for each class, can teach classes too, if more slowly.
        can_work = bool(objective.closing) and loss.family != CROSS_ENTROPY
        are_shares = loss.family == BINARY_CROSS_ENTROPY and 0 <= loss.targets.low <= loss.targets.high <= 1
        evidence = Evidence.SIGN if can_work or are_shares else Evidence.SEEN
        summary = f"The loss, {loss.name}, does not suit the targets, which are {objective.targets}"
    yield Suspect(
        "loss",
        evidence,
        Change(loss=objective.loss),
        summary,
        f"With {objective.loss}",
        usual_ending(facts, objective),
        locations=(loss.location,),
        alternatives=("output",) if loss.family == objective.loss else (),
        in_model=facts.is_keras,
    )


EXPERIMENTS = Experiments(suspects=suspects)
