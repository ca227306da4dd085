"""regularization: weight decay, a penalty or dropout keeps the model from learning."""

from collections.abc import Iterator

from neurofault.core.errors import listing
from neurofault.diagnosis.experiments import Experiments
from neurofault.diagnosis.training.change import Change
from neurofault.diagnosis.training.facts import (
    Facts,
)
from neurofault.diagnosis.training.suspect import Evidence, Suspect

STRONG_DECAY = 0.005  # where it is added to the gradient. Decoupled decay is usually a hundred times as large.
STRONG_PENALTY = 1.5  # what `backward` gets, as a multiple of the loss
STRONG_DROPOUT = 0.65
MILD_DROPOUT = 0.2
CAUSE = "regularization"


def suspects(facts: Facts) -> Iterator[Suspect]:
    optimizer = facts.optimizer
    if optimizer and optimizer.weight_decay:
        is_strong = optimizer.weight_decay >= STRONG_DECAY * (100 if optimizer.is_decoupled else 1)
        yield Suspect(
            CAUSE,
            Evidence.SIGN if is_strong else Evidence.NONE,
            Change(weight_decay=optimizer.weight_decay / 1000),
            f"The weight decay of {optimizer.weight_decay:.3g} is too strong",
            "With a thousandth of it",
            f"give {optimizer.name} weight_decay={optimizer.weight_decay / 1000:.3g}",
            locations=(optimizer.location,),
        )
    yield from _penalties(facts)
    yield from _dropouts(facts)


def _penalties(facts: Facts) -> Iterator[Suspect]:
    penalised = [layer for layer in facts.layers if layer.penalty]
    if penalised:
        largest = max(layer.penalty for layer in penalised)
        names = listing([layer.title for layer in penalised], 20)
        evidence = Evidence.SIGN if largest >= STRONG_DECAY else Evidence.NONE
        summary = f"The regularizers, with a factor of up to {largest:.3g}, are too strong"
        advice = f"take the regularizers off {names}"
        yield Suspect(CAUSE, evidence, Change(no_penalty=True), summary, "Without them", advice)
    loss = facts.loss
    if loss and facts.gradients and loss.backward_ratio >= STRONG_PENALTY:
        yield Suspect(
            CAUSE,
            Evidence.SIGN,
            Change(plain_loss=True),
            "A term that is added to the loss, such as a penalty, outweighs it",
            "With the loss alone",
            "call backward() on the loss without what is added to it",
            seen=f"backward() gets {loss.backward_ratio:.3g} times as much as {loss.name} returns.",
            locations=(facts.gradients.backward_location,),
        )


def _dropouts(facts: Facts) -> Iterator[Suspect]:
    head = facts.head
    if head and head.dropout:
        change = Change(dropouts=((head.name, 0.0),))
        summary = "Dropout follows the last layer, and so drops the outputs themselves"
        advice = f"leave out the dropout after {head.title}"
        yield Suspect(CAUSE, Evidence.SEEN, change, summary, "Without it", advice, locations=(head.location,))
    dropping = [layer for layer in facts.hidden if layer.dropout > MILD_DROPOUT]
    if dropping:
        largest = max(layer.dropout for layer in dropping)
        yield Suspect(
            CAUSE,
            Evidence.SIGN if largest >= STRONG_DROPOUT else Evidence.NONE,
            Change(dropouts=tuple((layer.name, MILD_DROPOUT) for layer in dropping)),
            f"The dropout is too strong: it drops {largest:.0%} of the values",
            f"With a dropout of {MILD_DROPOUT}",
            f"set the dropout after {listing([layer.title for layer in dropping], 20)} to {MILD_DROPOUT}",
        )


EXPERIMENTS = Experiments(suspects=suspects)
