"""Runs a diagnosis: what can be seen at once, then the training, then the cures, then the cured model.

A cure that helps is not yet the cause, since almost anything helps a bad model a little. So in the end the cured model
is held against what it should reach. A cure that explains too little of the loss is a symptom, and a model that stays
far below is unexplained.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from neurofault.core import Finding, progress
from neurofault.diagnosis import yardsticks
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.catalogue import CAUSES, Stage
from neurofault.diagnosis.confirmation import Confirmation, as_symptom
from neurofault.diagnosis.experiments import Proposal
from neurofault.diagnosis.journal import OUTCOME, recalled
from neurofault.diagnosis.outcome import Found, NotFound, NotTested, Outcome
from neurofault.diagnosis.settled import settled_findings
from neurofault.diagnosis.sufficiency import EXPLAINED_BY_FEW_NUMBERS, explains_enough
from neurofault.diagnosis.training.verdicts import Verdicts
from neurofault.diagnosis.treatment import CureSearch
from neurofault.diagnosis.yardsticks import Yardstick

SPOILT = NotTested("the model was trained with a fault that was found; fix that first")
EXPLAINS_TOO_LITTLE = "its fix wins back too little of the score"


@dataclass(frozen=True)
class Conclusion:
    outcomes: dict[str, Outcome]  # of each cause that was asked for
    case: Case  # with all cures that held, and without the rows that findings explain
    missed: Yardstick | None  # what the model stays far below, with the cures of its findings
    score: float  # with those cures
    symptoms: list[str]
    headroom: list[str]


@dataclass
class Diagnoser:
    """`rivals` were not asked for. They are tested only where one could be behind another cause's cure."""

    wanted: Collection[str]
    testable: Collection[str]  # those of them that can be tested on the saved model
    rivals: Collection[str]
    in_full: Collection[str]  # the causes that are tested on all rows, however long that takes
    expected: float | None  # the score that the user expects
    investigate: Callable[[Case], Verdicts] | None = None  # tests the training
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    search: CureSearch | None = None
    training: Verdicts | None = None
    cleared: set[str] = field(default_factory=set)  # the causes that were seen only because the model lacked its cures
    fed_for_training: list[str] = field(default_factory=list)  # the causes whose options its runs were scored with
    on_settled: Callable[[list[Finding]], None] = field(default=lambda _: None)
    settled: list[str] = field(default_factory=list)  # the causes whose findings have been told

    def diagnose(self, case: Case) -> Conclusion:
        causes = list(self.testable)
        confirmation = self._cure(self._before_cures(case, causes), causes)
        if self.rivals and not self._is_settled(confirmation):
            causes += self.rivals
            confirmation = self._cure(self._before_cures(case, causes), causes)

        if confirmation.treatment.proposals and self._clears_what_spoilt(case, confirmation):
            confirmation = self._cure(self._before_cures(case, causes), causes)
        if confirmation.treatment.proposals:
            confirmation = self._look_again(case, confirmation, causes)
        self._tell_settled(confirmation)
        cured = self._observe(confirmation.treatment.case, causes, Stage.LAST)
        with progress.stage("weighing the findings"):
            return self._conclude(confirmation, cured)

    def so_far(self) -> list[str]:
        """What can be said of a diagnosis that is stopped, beyond what it has told."""
        return [
            f"Found so far, and not yet compared with the other causes: {finding.summary}. {finding.evidence}"
            for finding in self._findings
            if finding.cause in self.wanted and finding.cause not in self.settled
        ]

    def _tell_settled(self, confirmation: Confirmation) -> None:
        if self.training and (self.training.findings or self.training.proof):  # its findings come first
            return
        findings = settled_findings(confirmation, self._findings, self.wanted, self.expected)
        self.settled = [finding.cause for finding in findings]
        self.on_settled(findings)

    def _before_cures(self, case: Case, causes: Collection[str]) -> Case:
        untreated = self._observe(case, causes, Stage.FIRST)
        if self.training is None and self.investigate:
            self.training = self.investigate(self._fed_rightly(untreated, causes, case))
        if self.training and self.training.findings and not untreated.weights_are_spoilt:
            return replace(untreated, weights_are_spoilt=True)
        return untreated

    def _fed_rightly(self, untreated: Case, causes: Collection[str], as_saved: Case) -> Case:
        """The saved model, with the options that cure it. Wrongly fed, no training would look like its own.

        Options that leave it far below may only make up for a bad training, and are not taken.
        """
        feeding = [name for name in self._curable(untreated, causes) if CAUSES[name].feeding]
        search = self._search_for(untreated)
        treatment = Confirmation.of(search, feeding).treatment
        case = replace(as_saved, choose=untreated.choose, held=untreated.held)
        if not treatment.proposals or any(yardstick.is_far for yardstick in treatment.case.yardsticks()):
            return case
        for proposal in filter(search.is_beyond_doubt, treatment.proposals):
            case = case.cured(proposal.cure)
            self.fed_for_training.append(proposal.cause)
        return case

    def _clears_what_spoilt(self, case: Case, confirmation: Confirmation) -> bool:
        """A wrongly fed model is at chance, and whatever is odd about it then looks like the reason."""
        accused = [finding.cause for finding in self._findings if finding.explains_all]
        for proposal in confirmation.treatment.proposals if accused else ():
            case = case.cured(proposal.cure)
        if accused and not any(yardstick.is_far for yardstick in case.yardsticks()):
            self.cleared.update(name for name in accused if not isinstance(self._observed(name, case), Found))
        return bool(self.cleared)

    def _look_again(self, case: Case, confirmation: Confirmation, causes: Collection[str]) -> Confirmation:
        """A model that is fed wrongly or damaged may miss a mark, or follow one that it otherwise ignores."""
        again = [name for name in causes if CAUSES[name].experiments.depends_on_cures]
        was_found = any(finding.cause in again for finding in self._findings)
        if not (was_found or confirmation.treatment.case.fed_anew):
            return confirmation
        for finding in self._findings:
            if CAUSES[finding.cause].stage is Stage.FIRST and finding.cause not in again:
                case = _after(case, finding)
        cured = case
        for proposal in confirmation.treatment.proposals:
            cured = cured.cured(proposal.showing_all or proposal.cure)
        left = self._observe(cured, again, Stage.FIRST).both_sides
        if np.array_equal(left, confirmation.search.untreated.both_sides):
            return confirmation
        explained = np.setdiff1d(case.both_sides, left)
        return self._cure(case.without(case.subject.index[explained]), causes)

    def _is_settled(self, confirmation: Confirmation) -> bool:
        return all(confirmation.search.is_beyond_doubt(proposal) for proposal in confirmation.treatment.proposals)

    @property
    def _findings(self) -> list[Finding]:
        found = [outcome for outcome in self.outcomes.values() if isinstance(outcome, Found)]
        return [finding for outcome in found for finding in outcome.findings]

    # Testing.

    def _observe(self, case: Case, causes: Collection[str], stage: Stage) -> Case:
        """Tests the causes of one stage in turn. Each is tested without the rows that those before it explain."""
        for name, cause in CAUSES.items():
            if name not in causes or cause.stage is not stage:
                continue
            outcome = self._observed(name, case)
            self.outcomes[name] = outcome
            for finding in outcome.findings if isinstance(outcome, Found) else ():
                case = _after(case, finding)
        return case

    def _observed(self, name: str, case: Case) -> Outcome:
        cause = CAUSES[name]
        if case.weights_are_spoilt and (case.subject.is_broken or not cause.needs_no_weights):
            return SPOILT
        if name in self.cleared:
            return NotFound()
        for other in cause.hidden_by:
            if isinstance(self.outcomes.get(other), Found):
                return NotTested(f"{CAUSES[other].words} would look the same; `diagnose --cause {name}` tests it alone")
        if name in self.in_full:
            case = case.tested_in_full()
        assert cause.experiments.observe is not None
        observe = partial(case.subject.network.retrying, partial(cause.experiments.observe, case))
        with progress.stage(f"testing {cause.words}"):
            return recalled(case, name, OUTCOME, observe)

    def _search_for(self, untreated: Case) -> CureSearch:
        if self.search is None or self.search.untreated is not untreated:
            self.search = CureSearch(untreated, self.in_full)
        return self.search

    def _curable(self, untreated: Case, causes: Collection[str]) -> list[str]:
        """The causes whose cures can be tried."""
        if untreated.subject.network.broken_layers:
            return []
        curable = _with_cures(causes)
        if self.training and self.training.proof:  # the cured training does well as it was fed
            return self.fed_for_training
        return [name for name in curable if CAUSES[name].feeding or not untreated.weights_are_spoilt]

    def _cure(self, untreated: Case, causes: Collection[str]) -> Confirmation:
        curable = _with_cures(causes)
        tried = self._curable(untreated, causes)
        confirmation = Confirmation.of(self._search_for(untreated), tried)

        findings = {proposal.cause: confirmation.finding(proposal) for proposal in confirmation.treatment.proposals}
        twins = {other: name for name, finding in findings.items() for other in finding.alternatives}
        for name in curable:
            if CAUSES[name].stage is Stage.FIRST and isinstance(self.outcomes[name], Found):
                continue  # what was seen stands, until a cure has cleared it
            if name in findings:
                self.outcomes[name] = Found([findings[name]])
            elif name in twins:
                self.outcomes[name] = NotTested(f"on these rows we cannot tell it from {CAUSES[twins[name]].words}")
            elif name not in tried:
                self.outcomes[name] = SPOILT
            elif name in self.in_full and any(finding.set_aside for finding in self._findings):
                self.outcomes[name] = NotTested("the rows of another finding were left out; fix that finding first")
            else:
                self.outcomes[name] = confirmation.outcome(name)
        return confirmation

    # Concluding.

    def _conclude(self, confirmation: Confirmation, cured: Case) -> Conclusion:
        self._add_training()
        accounted = sum(finding.accounts_for for finding in self._findings if finding.cause in self.wanted)
        known = [yardstick.moved(-accounted) for yardstick in cured.yardsticks(self.expected)]
        proposals = confirmation.treatment.proposals
        too_weak = self._too_weak(confirmation, cured, accounted)

        dropped = [proposal for proposal in proposals if proposal in too_weak or proposal.cause not in self.wanted]
        standing = confirmation.without(*dropped)
        if dropped:
            lost = confirmation.gain_over(standing)
            known = [yardstick.moved(lost.gain) for yardstick in known]
            known += filter(None, [yardsticks.of_chance(standing.case.subject)])
            known.append(yardsticks.of_cure(lost.gain, lost.error))
        rest = self._rest(standing.case, cured)
        known = [yardstick.moved(-rest) for yardstick in known if not (rest and yardstick.from_rows)]
        score = standing.case.subject.score
        training = self.training or Verdicts({})
        if training.findings and training.proof and any(one.cause in self.wanted for one in training.findings):
            score = training.proof.effect.after
            known = training.yardsticks(self.expected)
        known = [yardstick.moved(-training.headroom_gain) for yardstick in known]
        missed = next((yardstick for yardstick in known if yardstick.is_far), None)

        if any(finding.explains_all for finding in self._findings):  # no other cause could have shown
            found = {finding.cause for finding in self._findings}
            self.outcomes |= {name: SPOILT for name in _with_cures(self.outcomes) if name not in found}
        for name in list(self.outcomes):
            if name not in self.wanted:
                self._make_symptom(name, "that cause was not asked for")
            elif (missed or rest) and CAUSES[name].only_describes:
                self._make_symptom(name, "the model is far worse than it should be on the other rows too")
            elif CAUSES[name].only_describes and training.headroom_gain > EXPLAINED_BY_FEW_NUMBERS * (1 - score):
                self._make_symptom(name, "a better-tuned training removes most of the mistakes")
        symptoms = [getattr(outcome, "symptom", "") for outcome in self.outcomes.values()]
        outcomes = {name: outcome for name, outcome in self.outcomes.items() if name in self.wanted}
        symptoms = [*filter(None, symptoms), *training.symptoms]
        return Conclusion(outcomes, cured, missed, score, symptoms, training.headroom)

    def _too_weak(self, confirmation: Confirmation, cured: Case, accounted: float) -> list[Proposal]:
        """Makes symptoms of the cures that explain too little. A finding that only describes mistakes explains none."""
        proposals = confirmation.treatment.proposals
        if not proposals:
            return []
        explaining = [finding for finding in self._findings if not CAUSES[finding.cause].only_describes]
        if len(explaining) < len(self._findings):
            cured = confirmation.treatment.case.without([place for one in explaining for place in one.set_aside])
        known = [yardstick.moved(-accounted) for yardstick in cured.yardsticks(self.expected)]
        behind_all = [finding.cause for finding in explaining if finding.explains_all]
        unsettled = [proposal for proposal in proposals if proposal.cause not in self.settled]
        too_weak = [one for one in unsettled if behind_all or not explains_enough(confirmation, one, known)]
        for proposal in too_weak:
            if proposal.cause not in behind_all:
                self._make_symptom(proposal.cause, EXPLAINS_TOO_LITTLE)
        return too_weak

    def _rest(self, standing: Case, cured: Case) -> float:
        """Tests the last causes on the rows that no finding explains, and returns how much they account for."""
        if standing.subject is not cured.subject:
            explained = np.setdiff1d(standing.both_sides, cured.both_sides)
            cured = standing.without(standing.subject.index[explained])
        self._observe(cured, self.testable, Stage.REST)
        return sum(finding.accounts_for for finding in self._findings if CAUSES[finding.cause].stage is Stage.REST)

    def _add_training(self) -> None:
        """Where a changed training cures the model, whatever else has spoilt its weights was only a consequence."""
        if self.training is None:
            return
        if self.training.proof:
            for finding in self._findings:
                if finding.spoils_weights:
                    self._make_symptom(finding.cause, "it is a result of the training bug, and goes away with that fix")
                elif CAUSES[finding.cause].experiments.depends_on_cures:
                    self.outcomes[finding.cause] = SPOILT
        for name, outcome in self.training.outcomes.items():
            adds_something = self.training.proof or not isinstance(self.outcomes.get(name), Found)
            is_shown = isinstance(outcome, Found) and adds_something
            if is_shown or CAUSES[name].stage is Stage.TRAINING:
                self.outcomes[name] = outcome

    def _make_symptom(self, name: str, reason: str) -> None:
        """Keeps what was seen of a finding, and takes back the claim that it is the cause."""
        outcome = self.outcomes[name]
        if isinstance(outcome, Found):
            self.outcomes[name] = NotTested(reason, symptom=_as_symptom(outcome.findings[0], reason))


def _with_cures(causes: Collection[str]) -> list[str]:
    return [name for name, cause in CAUSES.items() if name in causes and cause.experiments.cures]


def _after(case: Case, finding: Finding) -> Case:
    """The case that is left once an observed finding is taken into account."""
    cure = finding.cure
    if cure.network or cure.weights:
        case = case.cured(cure)
    if finding.spoils_weights:
        case = replace(case, weights_are_spoilt=True)
    return case.without(finding.set_aside)


def _as_symptom(finding: Finding, reason: str) -> str:
    if finding.effect is None or finding.spoils_weights:
        return f"{finding.summary}. {finding.evidence} We do not call this the cause, because {reason}."
    return as_symptom(finding.cause, finding.cure, finding.effect, reason)
