"""label-format: the boxes or masks are written in another convention than they were read in."""

from typing import cast

from neurofault.core import Cure
from neurofault.core.canvas import Canvases
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.causes.regions.trials import Trials
from neurofault.diagnosis.experiments import Complexity, Experiments, Proposal, Proposed, Turn
from neurofault.diagnosis.outcome import NotFound


def propose(case: Case) -> Proposed:
    data = case.subject.data
    assert data.annotations is not None
    rereadings = [] if case.nothing_to_gain else data.annotations.rereadings(cast(Canvases, data.x))
    if not rereadings:
        return NotFound()
    trials = Trials(case)
    options = trials.winner({}, [one.options for one in rereadings], "ways to read the labels")
    # A model that is also fed wrongly bears no reading out, and the files may still speak for one.
    seen = [one for one in rereadings if one.evidence and case.subject.near_chance]
    best = next((one for one in rereadings if one.options == options), seen[0] if seen else None)
    if best is None:
        return NotFound()
    return Proposal(
        "label-format",
        Cure(options=best.options),
        Complexity.REARRANGEMENT,
        best.summary,
        "Read that way",
        evidence=best.evidence,
        is_seen=bool(best.evidence),
        advice=ADVICE[next(iter(best.options))],
        needs_partner=case.subject.near_chance,
    )


ADVICE = {
    "box_format": "Convert the labels, since other tools read them as their format says, and so may your training.",
    "smoothed_masks": "That only ignores the edges. Resize the original masks again, with nearest-neighbour sampling.",
}
EXPERIMENTS = Experiments(cures={Turn.QUICK: propose})
