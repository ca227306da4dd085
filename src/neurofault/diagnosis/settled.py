"""Which findings can be told before the last causes are tested."""

from collections.abc import Collection, Sequence
from itertools import takewhile

from neurofault.core import Finding
from neurofault.diagnosis.catalogue import CAUSES, Stage
from neurofault.diagnosis.confirmation import Confirmation
from neurofault.diagnosis.sufficiency import explains_enough

FIRST_OPEN_RANK = min(cause.rank for cause in CAUSES.values() if cause.stage in (Stage.LAST, Stage.REST))


def settled_findings(
    confirmation: Confirmation, findings: Sequence[Finding], wanted: Collection[str], expected: float | None
) -> list[Finding]:
    """Those that come first whatever is found later, and whose cures are beyond doubt and explain enough already."""
    treatment = confirmation.treatment
    proposals = {proposal.cause: proposal for proposal in treatment.proposals if proposal.cause in wanted}

    def is_settled(finding: Finding) -> bool:
        proposal = proposals.get(finding.cause)
        if proposal is None or CAUSES[finding.cause].rank >= FIRST_OPEN_RANK:
            return False
        if not confirmation.search.is_beyond_doubt(proposal):
            return False
        return explains_enough(confirmation, proposal, treatment.case.yardsticks(expected))

    if any(finding.explains_all for finding in findings):
        return []
    return list(takewhile(is_settled, sorted(findings, key=lambda finding: CAUSES[finding.cause].rank)))
