"""Searches for the simplest set of cures. It reads only the side of the rows that chooses.

Causes can pass for each other: fresh statistics also cure a wrong scale, and a broken neuron can silence a class. So in
each round, every cause proposes a cure for the model as it then is. The simplest is taken, unless another is clearly
better. The cures that act after it are fitted again, and one that has become needless is dropped.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from neurofault.core.progress import stage
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.catalogue import CAUSES
from neurofault.diagnosis.effect import Answers, Effect
from neurofault.diagnosis.experiments import Complexity, Proposal, Proposed, Turn

ROUNDS = 5
MOST_JUDGED_ROWS = 2500  # of one side
PROMISING = 0.1  # the p-value under which a cure is taken into the set, or preferred to a simpler one
COVERED_SHARE = 0.5
BEYOND_DOUBT = 0.25  # no adjustment gains so much by making up for another fault


@dataclass(frozen=True, eq=False)
class Treatment:
    """Some cures, in the order in which they are applied, and the case that they give."""

    proposals: tuple[Proposal, ...]
    case: Case

    @property
    def causes(self) -> list[str]:
        return [proposal.cause for proposal in self.proposals]

    def answers(self, rows: np.ndarray) -> Answers:
        return Answers.of(self.case.subject, rows)


@dataclass(frozen=True)
class Origin:
    """How a proposal came about, so that it can be asked for again."""

    turn: Turn
    treatment: Treatment


@dataclass
class CureSearch:
    """It remembers each treatment and each proposal, so nothing is worked out twice."""

    untreated: Case
    in_full: Collection[str]  # the causes that are tested on all rows, however long that takes
    rivals: dict[str, list[Proposal]] = field(default_factory=dict)  # by cause: those that also helped when it won
    _treatments: dict[tuple[Proposal, ...], Treatment] = field(default_factory=dict)
    _proposed: dict[tuple[Treatment, str, Turn], Proposed] = field(default_factory=dict)
    _origins: dict[Proposal, Origin] = field(default_factory=dict)

    def best(self, causes: Collection[str]) -> Treatment:
        """The simplest set of cures, of these causes, that no other set clearly beats."""
        current = self.treated(())
        for _ in range(ROUNDS):
            candidates = self._candidates(current, causes)
            if not candidates:
                break
            winner = self._simplest(current, candidates)
            self.rivals[winner.cause] = [other for other in candidates if other.cause != winner.cause]
            following = self._with(current, winner)
            if following is current:
                break
            current = following
        return self._seen_fault_behind(current, causes) or current

    def _seen_fault_behind(self, treatment: Treatment, causes: Collection[str]) -> Treatment | None:
        """Several cures can together make up for one fault that is seen. Its own cure is then the simpler set."""
        if len(treatment.proposals) < 2:
            return None
        others = [cause for cause in causes if cause not in treatment.causes]
        rivals = [rival for cause in treatment.causes for rival in self.rivals.get(cause, ())]
        for rival in rivals:
            if rival.is_seen and rival.cause in others:
                alone = self.proposed(self.treated(()), rival.cause, self._origins[rival].turn)
                if isinstance(alone, Proposal) and not self._is_clearly_better(treatment, self.treated([alone])):
                    return self.treated([alone])
        return None

    def treated(self, proposals: Sequence[Proposal]) -> Treatment:
        key = tuple(proposals)
        if key not in self._treatments:
            case = self.treated(key[:-1]).case.cured(key[-1].cure) if key else self.untreated
            self._treatments[key] = Treatment(key, case)
        return self._treatments[key]

    def proposed(self, treatment: Treatment, cause: str, turn: Turn) -> Proposed:
        """What the cause proposes for the model with these cures."""
        key = (treatment, cause, turn)
        if key not in self._proposed:
            case = treatment.case.tested_in_full() if cause in self.in_full else treatment.case
            with stage(f"testing {CAUSES[cause].words}"):
                proposed = case.subject.network.retrying(partial(CAUSES[cause].experiments.cures[turn], case))
            if isinstance(proposed, Proposal):
                self._origins[proposed] = Origin(turn, treatment)
            self._proposed[key] = proposed
        return self._proposed[key]

    def as_proposed(self, proposal: Proposal) -> Treatment:
        """The treatment that the proposal was made for, with its own cure added."""
        return self.treated([*self._origins[proposal].treatment.proposals, proposal])

    def judged_rows(self, side: np.ndarray, cause: str) -> np.ndarray:
        """As many rows of a side as are affordable. Few cures get as far as the held-out side, so it gets more."""
        case = self.untreated
        affordable = case.passes if side is case.held else case.passes / 2
        return side if cause in self.in_full else case.rows(side, min(affordable, MOST_JUDGED_ROWS))

    def effect(self, treatment: Treatment, proposal: Proposal) -> Effect:
        """What adding a cure does on the side that chooses. On a tight budget, a few rows may show it to be none."""
        cured = self.treated([*treatment.proposals, proposal])
        case = treatment.case
        if case.is_tight and proposal.cause not in self.in_full and proposal.complexity is Complexity.STATISTICS:
            glimpse = Effect.of(treatment.answers(case.telling_rows), cured.answers(case.telling_rows))
            if glimpse.gain <= 0:
                return glimpse
        rows = self.judged_rows(self.untreated.choose, proposal.cause)
        return Effect.of(treatment.answers(rows), cured.answers(rows), proposal.for_class)

    # One round.

    def _candidates(self, current: Treatment, causes: Collection[str]) -> list[Proposal]:
        """The cures that promise to help. The slower ones are asked for only where they could change the choice."""
        quick = self._proposals(current, causes, Turn.QUICK)
        candidates = self._promising(current, quick)
        if candidates and self.is_beyond_doubt(self._simplest(current, candidates)):
            return candidates
        candidates += self._promising(current, self._proposals(current, causes, Turn.SLOW))
        if candidates:
            return candidates
        needing_partners = [proposal for proposal in quick if proposal.needs_partner]
        return needing_partners or self._promising(current, self._proposals(current, causes, Turn.LAST))

    def _proposals(self, current: Treatment, causes: Collection[str], turn: Turn) -> list[Proposal]:
        taken = [(proposal.cause, self._origins[proposal].turn) for proposal in current.proposals]
        proposals = []
        for cause in causes:
            is_taken = any(name == cause and own_turn >= turn for name, own_turn in taken)
            if turn in CAUSES[cause].experiments.cures and not is_taken:
                proposed = self.proposed(current, cause, turn)
                if isinstance(proposed, Proposal):
                    proposals.append(proposed)
        return proposals

    def _promising(self, current: Treatment, proposals: Sequence[Proposal]) -> list[Proposal]:
        return [proposal for proposal in proposals if self._is_promising(current, proposal)]

    def _is_promising(self, current: Treatment, proposal: Proposal) -> bool:
        effect = self.effect(current, proposal)
        if proposal.for_class is not None:
            is_large = effect.matters
        else:
            is_large = (effect.lowers_loss or proposal.is_large) and effect.gain >= 0
        return is_large and effect.p_value < PROMISING

    def is_beyond_doubt(self, proposal: Proposal) -> bool:
        """Whether no other fault could be behind the cure's gain."""
        if proposal.complexity is Complexity.REARRANGEMENT and not proposal.may_favour_classes:
            return True
        gain = self.effect(self._origins[proposal].treatment, proposal).gain
        is_plain = bool(proposal.cure.options) and proposal.showing_all is None and not proposal.is_fitted
        return is_plain and gain >= BEYOND_DOUBT

    def _simplest(self, current: Treatment, candidates: Sequence[Proposal]) -> Proposal:
        """Of equally simple cures, the one with the lowest loss. A less simple one must be clearly better.

        But a fault that is seen directly beats an adjustment that does no better, and may only make up for it.
        """

        def simple_and_good(proposal: Proposal) -> tuple[Complexity, float]:
            return proposal.complexity, -self.effect(current, proposal).loss_gain

        uncovered = [proposal for proposal in candidates if not self._covers_another(current, proposal, candidates)]
        best, *others = sorted(uncovered, key=simple_and_good)
        for other in others:
            with_best = self.treated([*current.proposals, best])
            with_other = self.treated([*current.proposals, other])
            if other.is_seen and best.complexity is Complexity.ADJUSTMENT:
                wins = not self._is_clearly_better(with_best, with_other)
            else:
                wins = self._is_clearly_better(with_other, with_best)
            if wins:
                best = other
        return best

    def _covers_another(self, current: Treatment, proposal: Proposal, candidates: Sequence[Proposal]) -> bool:
        """Whether a cure that reads no label wins much of what this one does. That one then comes first."""
        if not proposal.covers_up:
            return False
        gains = [self.effect(current, other).gain for other in candidates if other.complexity is Complexity.STATISTICS]
        return max(gains, default=-1) >= COVERED_SHARE * abs(self.effect(current, proposal).gain)

    def _is_clearly_better(self, treatment: Treatment, simpler: Treatment) -> bool:
        """Weights look too good on the rows that they were fitted to, so those are compared on other rows."""
        case = self.untreated
        proposals = (*treatment.proposals, *simpler.proposals)
        is_fitted = any(proposal.complexity >= Complexity.WEIGHTS for proposal in proposals)
        side = case.compare if is_fitted and len(case.compare) else case.choose
        rows = self.judged_rows(side, treatment.proposals[-1].cause)
        effect = Effect.of(simpler.answers(rows), treatment.answers(rows))
        return effect.matters and effect.p_value < PROMISING

    # Adding a cure to the set.

    def _with(self, current: Treatment, new: Proposal) -> Treatment:
        others = [proposal for proposal in current.proposals if proposal.cause != new.cause]
        treatment = self._refitted([*others, new])
        if new.complexity is Complexity.TRAINING:  # it would make any other cure look needless
            return treatment if new.cause in treatment.causes else current
        if new.cause not in treatment.causes:  # it shows only with the others in place
            treatment = self.treated([*others, new])
        for old in others:
            if old.cause not in treatment.causes:
                continue
            fewer = self._refitted([proposal for proposal in treatment.proposals if proposal.cause != old.cause])
            if new.cause in fewer.causes and not self._is_needed(old, treatment, fewer):
                treatment = fewer
        return treatment

    def _is_needed(self, proposal: Proposal, treatment: Treatment, without: Treatment) -> bool:
        """A cure of one class gains little on the whole, and it has just been shown to help that class."""
        is_covered = proposal.complexity is Complexity.STATISTICS and any(one.covers_up for one in without.proposals)
        return proposal.for_class is not None or is_covered or self._is_clearly_better(treatment, without)

    def _refitted(self, proposals: Sequence[Proposal]) -> Treatment:
        """Puts the cures in their order. Weights are fitted again to what comes before them, and may then vanish."""
        places: Mapping[str, int] = {cause: place for place, cause in enumerate(CAUSES)}
        treatment = self.treated(())
        for proposal in sorted(proposals, key=lambda proposal: places[proposal.cause]):
            origin = self._origins[proposal]
            if not proposal.cure.options and origin.treatment is not treatment:
                again = self.proposed(treatment, proposal.cause, origin.turn)
                if not (isinstance(again, Proposal) and self._is_promising(treatment, again)):
                    continue
                proposal = again
            treatment = self.treated([*treatment.proposals, proposal])
        return treatment
