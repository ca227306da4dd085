"""Tests the chosen cures on the side of the rows that chose nothing, and makes findings of those that hold."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from neurofault.core import Cure, Finding, Paired
from neurofault.core.options import as_typed
from neurofault.core.paired import PairedScores
from neurofault.diagnosis.catalogue import CAUSES
from neurofault.diagnosis.effect import Answers, Effect
from neurofault.diagnosis.experiments import Complexity, Proposal
from neurofault.diagnosis.outcome import ONLY_FAVOURS_COMMON_CLASSES, P_VALUE, TOO_FEW_ROWS, NotFound, NotTested
from neurofault.diagnosis.treatment import PROMISING, CureSearch, Treatment
from neurofault.diagnosis.yardsticks import FAR

# Of the whole set. It is milder than for the other causes, since the other side has already chosen these cures.
CONFIRMED = 0.01
STILL_AT_CHANCE = "the model is still near chance with it"


@dataclass
class Confirmation:
    """`treatment` has the cures that hold, and `rejected` the outcome of each other one."""

    search: CureSearch
    chosen: Treatment
    treatment: Treatment
    rejected: dict[str, NotFound | NotTested]

    @classmethod
    def of(cls, search: CureSearch, causes: Collection[str]) -> "Confirmation":
        """Chooses cures, and tests them. Where one fails that had beaten others, the choice is made without it."""
        rejected: dict[str, NotFound | NotTested] = {}
        while True:
            chosen = search.best([cause for cause in causes if cause not in rejected])
            confirmation = cls(search, chosen, chosen, rejected)
            failed = confirmation._take_out_failures()
            if not any(search.rivals.get(cause) for cause in failed):
                return confirmation

    def _take_out_failures(self) -> list[str]:
        """The weakest goes first, and the effects of the others are then measured without it."""
        causes: list[str] = []
        while True:
            objections = {proposal: self._objection(proposal) for proposal in self.treatment.proposals}
            failed = {proposal: outcome for proposal, outcome in objections.items() if outcome is not None}
            if not failed:
                return causes
            weakest = min(failed, key=lambda proposal: self.effect(proposal).loss_gain)
            self.rejected[weakest.cause] = failed[weakest]
            self.treatment = self.without(weakest)
            causes.append(weakest.cause)

    def without(self, *left_out: Proposal) -> Treatment:
        return self.search.treated([proposal for proposal in self.treatment.proposals if proposal not in left_out])

    def effect(self, proposal: Proposal, rows: np.ndarray | None = None) -> Effect:
        """What is lost when this cure alone is left out, by default on the held-out rows."""
        if rows is None:
            rows = self._held(proposal)
        without, with_it = self._pair(proposal)
        return Effect.of(without.answers(rows), with_it.answers(rows), proposal.for_class)

    def gain_over(self, fewer: Treatment) -> Paired:
        """What the cures gain on the held-out rows, beyond some of them."""
        rows = self._held(self.treatment.proposals[0])
        return Effect.of(fewer.answers(rows), self.treatment.answers(rows)).answers

    def finding(self, proposal: Proposal) -> Finding:
        effect = self.effect(proposal)
        gained = str(effect.answers)
        if effect.recall is not None:
            gained = f"its recall goes from {effect.recall.before:.0%} to {effect.recall.after:.0%}, and {gained}"
        alternatives = self._alternatives(proposal)
        sentences = [proposal.evidence, f"{proposal.treated}, {gained}."]
        if alternatives:
            names = " or ".join(CAUSES[cause].words for cause in alternatives)
            sentences.append(f"On these rows we cannot tell this from {names}, whose fix works as well.")
        return Finding(
            proposal.cause,
            proposal.summary,
            " ".join(filter(None, sentences)),
            effect.answers,
            proposal.details,
            cure=proposal.cure,
            alternatives=alternatives,
            advice=proposal.advice,
        )

    def outcome(self, cause: str) -> NotFound | NotTested:
        """For a cause that is not in the treatment. It is ruled out only if each of its cures could have shown it."""
        if cause in self.rejected:
            return self.rejected[cause]
        outcomes = []
        for turn in CAUSES[cause].experiments.cures:
            proposed = self.search.proposed(self.chosen, cause, turn)
            outcomes.append(self._unchosen(proposed) if isinstance(proposed, Proposal) else proposed)
        for outcome in outcomes:
            if outcome != NotFound():
                return outcome
        return self._ruled_out_if_the_rows_suffice()

    def _held(self, proposal: Proposal) -> np.ndarray:
        return self.search.judged_rows(self.search.untreated.held, proposal.cause)

    def _pair(self, proposal: Proposal) -> tuple[Treatment, Treatment]:
        """The treatment without the cure, and with it. Training has taken in the other cures, so they do without it."""
        others = [other for other in self.treatment.proposals if other is not proposal]
        training = [other for other in others if other.complexity is Complexity.TRAINING]
        return self.without(proposal, *training), self.without(*training)

    def _objection(self, proposal: Proposal) -> NotFound | NotTested | None:
        effect = self.effect(proposal)
        p_value = P_VALUE if proposal.for_class is not None else CONFIRMED / len(self.chosen.proposals)
        if p_value <= effect.p_value < PROMISING and isinstance(effect.answers, PairedScores) and effect.matters:
            symptom = as_symptom(proposal.cause, proposal.cure, effect.answers, "on so few images it may be chance")
            return NotTested(TOO_FEW_ROWS.reason, symptom=symptom)
        if effect.p_value >= p_value:
            return TOO_FEW_ROWS if _is_large(effect) else self._ruled_out_if_the_rows_suffice()
        if not (proposal.is_large or self._matters(proposal)):
            return NotFound()
        if self.treatment.case.subject.near_chance and not self.treatment.case.weights_are_spoilt:
            return NotFound(symptom=as_symptom(proposal.cause, proposal.cure, effect.answers, STILL_AT_CHANCE))
        if proposal.may_favour_classes and not self._gains_beyond_shares(proposal):
            return ONLY_FAVOURS_COMMON_CLASSES
        if proposal.mends_damage and not self._helps_training_rows(proposal):
            reason = "it does not help on the training data, so the model is as it was trained"
            return NotFound(symptom=as_symptom(proposal.cause, proposal.cure, effect.answers, reason))
        doubt = proposal.check(self._pair(proposal)[1].case) if proposal.check else ""
        if doubt:
            return NotTested(doubt, symptom=as_symptom(proposal.cause, proposal.cure, effect.answers, doubt))
        return None

    def _matters(self, proposal: Proposal) -> bool:
        """The size of a gain is measured on all rows that no weight was fitted to, since a few mistakes show little."""
        case = self.search.untreated
        more = case.compare if proposal.complexity >= Complexity.WEIGHTS else case.choose
        rows = self.search.judged_rows(more, proposal.cause)
        without, with_it = self._pair(proposal)
        held = self._held(proposal)
        before = without.answers(held).joined(without.answers(rows)) if len(rows) else without.answers(held)
        after = with_it.answers(held).joined(with_it.answers(rows)) if len(rows) else with_it.answers(held)
        return Effect.of(before, after, proposal.for_class).matters

    def _gains_beyond_shares(self, proposal: Proposal) -> bool:
        without, with_it = self._pair(proposal)
        subject = without.case.subject
        if subject.task.is_even(subject):
            return True
        rows = self._held(proposal)
        return subject.task.gains_beyond_shares(subject, rows, with_it.answers(rows).evaluation)

    def _helps_training_rows(self, proposal: Proposal) -> bool:
        without, with_it = self._pair(proposal)
        if without.case.train is None:
            return True
        samples = [treatment.case.train_sample() for treatment in (without, with_it)]
        before, after = (Answers(sample, np.arange(len(sample)), sample.evaluation) for sample in samples)
        effect = Effect.of(before, after)
        return effect.gain >= 0 and effect.p_value < PROMISING

    def _alternatives(self, proposal: Proposal) -> tuple[str, ...]:
        """The causes whose cures helped in place of this one, and are not clearly worse on the held-out rows."""
        rows = self._held(proposal)
        own = self.search.as_proposed(proposal).answers(rows)
        alternatives = []
        for rival in self.search.rivals.get(proposal.cause, ()):
            if rival.cause in self.treatment.causes or rival.cause in self.rejected:
                continue
            lead = Effect.of(self.search.as_proposed(rival).answers(rows), own)
            if not lead.matters or lead.p_value >= PROMISING:
                alternatives.append(rival.cause)
        return tuple(alternatives)

    def _unchosen(self, proposal: Proposal) -> NotFound | NotTested:
        effect = self.search.effect(self.chosen, proposal)
        return TOO_FEW_ROWS if _is_large(effect) else NotFound()

    def _ruled_out_if_the_rows_suffice(self) -> NotFound | NotTested:
        case = self.treatment.case
        passed = case.subject.evaluation.passed
        held = passed[case.held]
        perfect_cure = Paired.of(case.subject, case.held, held, np.ones_like(held))
        if not len(held) or (perfect_cure.gain >= FAR and perfect_cure.p_value >= P_VALUE):
            return TOO_FEW_ROWS
        if case.subject.data.groups and abs(passed[case.choose].mean() - held.mean()) >= FAR:
            return NotTested("the mistakes lie mostly in the groups on one side of the split; run it without --group")
        return NotFound()


def _is_large(effect: Effect) -> bool:
    """A test that could not tell so large a gain from chance has not ruled its cause out."""
    return effect.gain >= FAR or (effect.recall is not None and effect.matters)


def as_symptom(cause: str, cure: Cure, effect: Paired, reason: str) -> str:
    """Tells of a cure that helps, and says why it is no finding."""
    if effect.gain <= 0:
        return ""
    flags = f" ({shlex.join(as_typed(cure.options))})" if cure.options else ""
    return f"With the fix for {CAUSES[cause].words}{flags}, {effect}. We do not call this the cause, because {reason}."
