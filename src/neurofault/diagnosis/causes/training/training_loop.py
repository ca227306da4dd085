"""training-loop: gradients are not cleared or never arrive, weights are left out, or the rows come wrongly."""

from collections.abc import Iterator

from neurofault.core.errors import listing
from neurofault.diagnosis.experiments import Experiments
from neurofault.diagnosis.training.change import Change
from neurofault.diagnosis.training.facts import (
    Batches,
    Facts,
    Gradients,
    Stuck,
)
from neurofault.diagnosis.training.suspect import Evidence, Suspect

MOSTLY = 0.5  # of the steps
SORTED = 0.5  # of the targets' variance, that lies between batches. Shuffled rows give 1/16 at most.
AGREEING = 0.5  # the correlation between two sets of labels for the same rows
FEW_DISTINCT = 0.25
CAUSE = "training-loop"


def suspects(facts: Facts) -> Iterator[Suspect]:
    if facts.unregistered:
        yield Suspect(
            CAUSE,
            Evidence.SEEN,
            None,
            "The model uses layers that are not among its modules, as those in a plain Python list are not",
            "",
            "",
            seen="Their weights are in neither parameters() nor state_dict(), so they are not trained or saved. "
            "Those in an nn.ModuleList would be.",
            locations=facts.unregistered[:2],
            in_model=True,
        )
    if facts.gradients:
        of_gradients = list(_of_gradients(facts, facts.gradients))
        yield from of_gradients or _of_stuck_layers(facts)
    if facts.batches:
        yield from _of_rows(facts, facts.batches)
    if facts.norm_in_eval_mode:
        yield Suspect(
            CAUSE,
            Evidence.SIGN,
            Change(norm_in_train_mode=True),
            "The model is trained in eval mode, so its batch norm layers never normalise",
            "With them in training mode",
            "call model.train() before the training steps",
            locations=(facts.norm_in_eval_mode,),
        )


def _of_gradients(facts: Facts, gradients: Gradients) -> Iterator[Suspect]:
    step = gradients.step_location
    backward = gradients.backward_location
    cut = facts.loss.cut if facts.loss else ""
    if not gradients.backwards:
        summary = "The optimizer takes its steps, but backward() is never called"
        change = Change(backward_before_step=True)
        yield _seen(change, summary, "With that call", "call loss.backward() before optimizer.step()", step)
    elif gradients.unconnected > MOSTLY and cut:
        summary = "The outputs are detached before the loss, so no weight gets a gradient"
        advice = "give the outputs to the loss without detach(), .data or torch.tensor()"
        yield _seen(Change(reconnected=cut), summary, "With them connected", advice, cut)
    elif gradients.unconnected > MOSTLY:
        summary = "backward() is called on a tensor that is not connected to the model, so no weight gets a gradient"
        advice = "call backward() on what the loss function returns, and not on a copy of it"
        yield _seen(Change(plain_loss=True), summary, "With it called on the loss itself", advice, backward)
    elif facts.optimizer and (not gradients.steps or gradients.discarded > MOSTLY):
        summary = "The gradients are cleared before the optimizer has used them"
        if not gradients.steps:
            summary = "The optimizer never takes a step"
        advice = "call optimizer.zero_grad(), loss.backward() and optimizer.step() in this order, for each batch"
        yield _seen(Change(step_after_backward=True), summary, "With a step after each backward()", advice, backward)
    elif gradients.uncleared > MOSTLY:
        summary = "The gradients are not cleared, so each step also uses those of the steps before it"
        advice = "call optimizer.zero_grad() before each loss.backward()"
        yield _seen(Change(cleared=True), summary, "With them cleared after each step", advice, backward)


def _of_stuck_layers(facts: Facts) -> Iterator[Suspect]:
    optimizer = facts.optimizer.location if facts.optimizer else ""
    cut = next((layer.cut for layer in facts.layers if layer.cut), "")
    for reason in Stuck:
        layers = [layer for layer in facts.layers if layer.stuck is reason]
        if not layers:
            continue
        names = tuple(layer.name for layer in layers)
        listed = listing([layer.title for layer in layers])
        opening = f"The random weights of {listed} are never trained, since"
        if reason is Stuck.FROZEN:
            advice = f"leave requires_grad on for {listed}, and give those parameters to the optimizer"
            yield _seen(Change(trained=names), f"{opening} they are frozen", "With them trained", advice, optimizer)
        elif reason is Stuck.NOT_IN_OPTIMIZER:
            advice = f"make the optimizer once the model is complete, and give it the parameters of {listed}"
            summary = f"{opening} the optimizer does not have them"
            yield _seen(
                Change(trained=names), summary, "With them in the optimizer", advice, optimizer, layers[0].location
            )
        else:
            change = Change(reconnected=cut) if cut else None
            advice = "leave out the detach(), .data or torch.tensor() there"
            yield _seen(change, f"{opening} no gradient reaches them", "With the gradients let through", advice, cut)


def _of_rows(facts: Facts, batches: Batches) -> Iterator[Suspect]:
    location = facts.loss.location if facts.loss else ""
    redrawn = Change(rows_from_train=True) if batches.are_training_rows else None
    if batches.agreement < AGREEING:
        elsewhere = "the training data gives them" if redrawn else "they had in an earlier epoch"
        summary = f"The inputs and the labels are out of step: the loss gets other labels for the rows than {elsewhere}"
        advice = "shuffle, sort and index the inputs and the labels together"
        yield _seen(redrawn, summary, "With each row's own label", advice, location)
    elif batches.distinct_share < FEW_DISTINCT:
        summary = f"The training uses only {batches.distinct:,} of its rows, again and again"
        advice = "take each step on another batch of the training data"
        yield _seen(redrawn, summary, "With batches from all the rows", advice, location)
    elif batches.sortedness > SORTED:
        summary = "The training rows come sorted by their labels, and are not shuffled"
        loader = batches.unshuffled_loader
        if loader is not None:
            yield _seen(Change(shuffled=True), summary, "Shuffled", "give the DataLoader shuffle=True", loader)
        else:
            yield _seen(redrawn, summary, "Shuffled", "shuffle the rows in each epoch", location)


def _seen(change: Change | None, summary: str, treated: str, advice: str, *locations: str) -> Suspect:
    return Suspect(CAUSE, Evidence.SEEN, change, summary, treated, advice, locations=locations)


EXPERIMENTS = Experiments(suspects=suspects)
