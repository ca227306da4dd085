"""How much of a model's loss a cure must explain to be its cause."""

from collections.abc import Sequence

from neurofault.diagnosis.confirmation import Confirmation
from neurofault.diagnosis.experiments import Complexity, Proposal
from neurofault.diagnosis.yardsticks import Yardstick

# The share of the loss that cures must explain.
EXPLAINED_BY_FEW_NUMBERS = 0.5  # a cure that sets few numbers makes up for few faults
EXPLAINED = 0.75
EXPLAINED_IF_FAR = 0.9  # where the model stays far below what it should reach, unless the cure is beyond doubt


def explains_enough(confirmation: Confirmation, proposal: Proposal, known: Sequence[Yardstick]) -> bool:
    """Whether the cures together close enough of the gap between the model and what it should reach."""
    if confirmation.treatment.case.weights_are_spoilt:  # then nothing is known of what the model should reach
        return confirmation.search.is_beyond_doubt(proposal)
    # A rearrangement helps only where it is right, whatever else keeps the model below the user's hopes.
    is_rearrangement = proposal.complexity is Complexity.REARRANGEMENT
    binding = [yardstick for yardstick in known if yardstick.from_rows or (yardstick.is_far and not is_rearrangement)]
    left = max([0.0, *(yardstick.sure_gap for yardstick in binding)])
    gain = max(confirmation.gain_over(confirmation.search.treated(())).gain, 0)
    if any(yardstick.is_far for yardstick in binding):
        share = EXPLAINED if confirmation.search.is_beyond_doubt(proposal) else EXPLAINED_IF_FAR
    else:
        share = EXPLAINED_BY_FEW_NUMBERS if proposal.complexity <= Complexity.ADJUSTMENT else EXPLAINED
    return gain >= share * (gain + left)
