"""Tests the causes that lie in the training, from what is seen of it to the proof."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurofault.diagnosis.case import Case
from neurofault.diagnosis.catalogue import CAUSES, TRAINING_CAUSES
from neurofault.diagnosis.experiments import LEAST_ROWS
from neurofault.diagnosis.outcome import TOO_FEW_ROWS, NotFound, NotTested
from neurofault.diagnosis.training import wording
from neurofault.diagnosis.training.facts import Course, Facts
from neurofault.diagnosis.training.lab import Lab
from neurofault.diagnosis.training.proof import Proof
from neurofault.diagnosis.training.rows import Exam
from neurofault.diagnosis.training.search import SEEN_GAIN, SOUND, ChangeSearch, Suspects, without
from neurofault.diagnosis.training.sources import Sources, Training, gathered, with_rows
from neurofault.diagnosis.training.suspect import Evidence, Suspect
from neurofault.diagnosis.training.verdicts import Verdicts
from neurofault.diagnosis.yardsticks import Level, of_expectation, of_probe

MAJOR = 0.25  # of the gain of all changes. A finding with less comes after the others, whatever its evidence.
FAILED = "it failed when it was run again, as a note says"
UNLIKE = "when it is run again, it gives another model than the saved one, as a note says"
NO_STEPS = "the function of --fit never called backward(), nor an optimizer's step()"
NO_TIME = "the time ran out; raise --fit-seconds"
CUT_SHORT = "the runs were cut short to keep to the time; raise --fit-seconds"


@dataclass
class Investigation:
    case: Case
    causes: Collection[str]  # whose suspects are tried
    training: Training
    expected: float | None

    def verdicts(self) -> Verdicts:
        started = time.monotonic()
        exam = Exam.of(self.case) if self.training.may_be_run(self.case) else Exam.of(self.case, LEAST_ROWS)
        with gathered(self.case, exam, self.training) as sources:
            if not sources.recipes:
                return self._from_evidence_alone(sources.facts, sources.obstacle)
            if len(exam.rows) < LEAST_ROWS:
                return self._from_evidence_alone(sources.facts, TOO_FEW_ROWS.reason)
            if 1 - self.case.passed.mean() < SEEN_GAIN and self.training.fit is None:
                return Verdicts(dict.fromkeys(self.causes, NotFound()))
            return self._from_runs(sources, exam, started)

    def _suspects(self, facts: Facts) -> list[Suspect]:
        """In the order in which they are preferred."""
        suspects: list[Suspect] = []
        for name in TRAINING_CAUSES:
            suspected = CAUSES[name].experiments.suspects
            if name in self.causes and suspected:
                suspects += suspected(facts)
        return sorted(suspects, key=lambda suspect: suspect.evidence)

    # Without runs.

    def _from_evidence_alone(self, facts: Facts, obstacle: str, watched: Facts | None = None) -> Verdicts:
        """`watched` are the facts of a training that may not be the saved model's."""
        verdicts = Verdicts(dict.fromkeys(self.causes, NotTested(obstacle)))
        direct = [suspect for suspect in self._suspects(facts) if suspect.evidence.is_direct]
        for name in self.causes:
            if CAUSES[name].shows_in_model and not any(suspect.cause == name for suspect in direct):
                verdicts.outcomes[name] = NotFound()
        self._add_unproved(verdicts, [suspect for suspect in direct if suspect.in_model])
        for suspect in self._suspects(watched) if watched and not verdicts.findings else ():
            if suspect.evidence is Evidence.SEEN:
                verdicts.add_symptom(wording.symptom(suspect, "No run of the training could show what that costs."))
        return verdicts

    def _add_unproved(self, verdicts: Verdicts, suspects: Sequence[Suspect], lab: Lab | None = None) -> None:
        """A mistake without a proof is a finding if its harm is seen, or the model is plainly bad."""
        if not suspects or self.case.nothing_to_gain:
            return
        is_bad = any(yardstick.is_far for yardstick in self.case.yardsticks(self.expected))
        probe = self.case.probe
        is_easy = is_bad and probe is not None and of_probe(probe).is_far  # a linear model does far better
        for suspect in suspects:
            if suspect.is_limit and (is_easy or not is_bad):
                continue
            is_shown = suspect.is_harmful or (is_bad and suspect.evidence is Evidence.SEEN)
            if is_shown and not verdicts.findings:
                verdicts.add_finding(
                    wording.unproved(suspect, was_tried=lab is not None and lab.has_run(suspect.change))
                )
            elif is_bad or suspect.evidence is Evidence.SEEN:
                verdicts.add_symptom(wording.symptom(suspect))

    # With runs.

    def _from_runs(self, sources: Sources, exam: Exam, started: float) -> Verdicts:
        notes = self.case.subject.notes
        labs = []
        for recipe in sources.recipes:
            lab = Lab(recipe, exam, self.training.seconds, started)
            failure = lab.run_control()
            if failure:
                notes.append(f"The training {failure}.")
                return self._from_evidence_alone(sources.facts, FAILED)
            if not lab.control.end.step:
                return self._from_evidence_alone(sources.facts, NO_STEPS)
            labs.append(lab)
            if lab.resembles_saved:
                notes += filter(None, [recipe.assumption, wording.shortened(lab)])
                return self._searched(lab, self._facts_of(lab))
            if lab.is_slow:
                break
        notes.append(wording.unlike(labs[0]))
        return self._from_evidence_alone(sources.facts, UNLIKE, self._facts_of(labs[0]))

    def _facts_of(self, lab: Lab) -> Facts:
        assert lab.facts is not None
        control = lab.control
        scores = [marks.passed[lab.exam.chooses].mean() for _, marks in control.curve]
        best = control.curve[int(np.argmax(scores))][0]
        course = Course(control.end.step, control.rerun.diverged, best.step / control.end.step, lab.is_shortened)
        return replace(with_rows(lab.facts, self.case), course=course)

    def _searched(self, lab: Lab, facts: Facts) -> Verdicts:
        suspects = self._suspects(facts)
        search = ChangeSearch(lab, [suspect for suspect in suspects if suspect.change])
        seen = search.by_evidence()
        verdicts = self._by_long_runs(search) if lab.is_slow and not seen else None
        faults: Suspects = ()
        if verdicts is None:
            verdicts, faults = self._by_tuning(search, seen)
        if not verdicts.findings:
            self._add_unproved(verdicts, [one for one in suspects if one.is_harmful or one.change is None], lab)

        for name in self.causes:
            own = [suspect for suspect in search.suspects if suspect.cause == name]
            is_open = [suspect in faults or (lab.is_shortened and suspect.evidence.is_seen) for suspect in own]
            is_unproved = any(is_open) and not verdicts.findings and lab.is_slow
            verdicts.outcomes.setdefault(name, NotTested(NO_TIME) if is_unproved else _cleared(lab, name, own))
        for suspect in search.suspects:
            was_tried = lab.has_run(suspect.change) and not verdicts.findings
            if suspect.evidence is Evidence.SEEN and was_tried and not suspect.is_limit:
                verdicts.add_symptom(wording.symptom(suspect, "Changing that did not clearly help."))
        return verdicts

    def _by_long_runs(self, search: ChangeSearch) -> Verdicts | None:
        """A mistake that was seen may cost nothing in the first steps, as a schedule that runs out does not."""
        mistakes = search.seen_mistakes
        proof = Proof.against_saved(search.lab, mistakes) if mistakes else None
        if proof is None or not proof.holds(mistakes):
            return None
        verdicts = Verdicts({}, proof=proof)
        for suspect in mistakes:
            verdicts.add_finding(wording.proved(suspect, proof, (), len(mistakes), with_curves=not verdicts.findings))
        return verdicts

    def _by_tuning(self, search: ChangeSearch, seen: Suspects) -> tuple[Verdicts, Suspects]:
        """Adds what tuning gains, as faults or as headroom. Also returns the faults that were to be proved."""
        lab = search.lab
        verdicts = Verdicts({})
        faults = seen
        tuned = search.by_gain(seen)
        added = tuple(suspect for suspect in tuned if suspect not in seen)
        tuning = Proof.of(lab, tuned, seen) if added else None
        if tuning and tuning.holds(added) and self._was_unsound(tuning):
            faults = tuned
        elif tuning and tuning.holds(added):
            verdicts.add_headroom(wording.headroom(added, tuning, has_base=bool(seen)), tuning.gain)

        proof = Proof.of(lab, faults) if faults else None
        if proof and proof.holds(faults):
            self._add_proved(verdicts, search, faults, proof)
            return verdicts, faults
        if seen:  # the headroom was measured beside changes that did not hold
            verdicts = Verdicts({})
        self._add_headroom(verdicts, search)
        return verdicts, tuned if added and tuning is None else faults

    def _was_unsound(self, tuning: Proof) -> bool:
        """Whether the model was far from what tuning reaches, or from what the user expects and tuning comes near."""
        lab = tuning.lab
        before = max(lab.saved.skill, *(trial.marks.skill for trial in tuning.before))
        if before < SOUND * tuning.skill:
            return True
        if self.expected is None:
            return False
        effect = tuning.effect
        yardstick = of_expectation(Level.of_rows(effect.without), self.expected)
        return yardstick.is_far and not of_expectation(Level.of_rows(effect.changed), self.expected).is_far

    def _add_headroom(self, verdicts: Verdicts, search: ChangeSearch) -> None:
        better = () if verdicts.headroom else search.headroom()
        proof = Proof.of(search.lab, better) if better else None
        if proof and proof.holds(better) and self._was_unsound(proof):
            self._add_proved(verdicts, search, better, proof)
        elif proof and proof.holds(better):
            verdicts.add_headroom(wording.headroom(better, proof, has_base=False), proof.gain)

    def _add_proved(self, verdicts: Verdicts, search: ChangeSearch, faults: Suspects, proof: Proof) -> None:
        """Each fault is measured by leaving its change out."""
        lab = search.lab
        own = dict.fromkeys(faults, proof)
        if len(faults) > 1:
            own = {suspect: Proof.of(lab, faults, without(faults, suspect)) or proof for suspect in faults}
        needless = min(faults, key=lambda suspect: own[suspect].gain)
        fewer = Proof.of(lab, without(faults, needless)) if own[needless].gain <= 0 else None
        if fewer:
            closing = "With the other changes, changing that gains nothing."
            verdicts.add_symptom(wording.symptom(needless, closing) if needless.evidence.is_seen else "")
            self._add_proved(verdicts, search, without(faults, needless), fewer)
            return
        for suspect in sorted(faults, key=lambda suspect: own[suspect].gain < MAJOR * proof.gain):
            rivals = [rival for rival in search.rivals.get(suspect, ()) if rival not in faults]
            is_first = not verdicts.findings
            verdicts.add_finding(wording.proved(suspect, own[suspect], rivals, len(faults), with_curves=is_first))
        verdicts.proof = proof


def _cleared(lab: Lab, name: str, suspects: Sequence[Suspect]) -> NotFound | NotTested:
    """For a cause that was not found. Its changes that no one has asked for were not needed to rule it out."""
    changes = [suspect.change for suspect in suspects if suspect.change and not lab.has_run(suspect.change)]
    if any(change in lab.unaffordable for change in changes):
        return NotTested(NO_TIME)
    if changes and len(changes) == len(suspects) and all(change in lab.failed for change in changes):
        return NotTested("the training failed with that change")
    if lab.is_shortened and CAUSES[name].needs_whole_runs:
        return NotTested(CUT_SHORT)
    return NotFound()
