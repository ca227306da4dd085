"""Finds the simplest cause that explains the loss, cures it, and looks again at what is left.

Causes can pass for each other. Recomputing batch norm also cures a wrong scale, and a broken neuron can silence a
class. So the cheap experiments compete, and a finding is dropped if a later one's cure makes it vanish.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from neurofault.base.errors import InputError
from neurofault.diagnoses import (
    backdoor,
    batch_norm,
    class_bias,
    class_order,
    dead_neurons,
    labels,
    leakage,
    neuron,
    output,
    overfit,
    preprocessing,
    shortcut,
    slices,
    underfit,
    words,
)
from neurofault.diagnoses.case import LEAST_GAIN, Case, NotTested, Proof
from neurofault.diagnoses.table import CAUSES
from neurofault.diagnoses.variants import variant
from neurofault.repairs.request import patched

Test = Callable[[Case], Proof | None]
# These compete, and the simplest comes first.
CHEAP: dict[str, Test] = {
    "output": output.stray_softmax,
    "class-order": class_order.test,
    "preprocessing": preprocessing.test,
    "batch-norm": batch_norm.test,
    "dead-neurons": dead_neurons.by_biases,
    "class-bias": class_bias.test,
}
# These follow in turn. Training all weights helps whatever is wrong, so it shows a cause only if nothing else does.
COSTLY: dict[str, Test] = {
    "output": output.constant,
    "dead-neurons": dead_neurons.by_training,
    "overfit": overfit.test,
    "underfit": underfit.test,
    "neuron": neuron.test,
}
# These harm the whole network, so the neuron whose refit helps most is not to blame for it.
DIFFUSE = ("output", "dead-neurons", "overfit", "underfit", "shortcut")
NEARLY = 0.8  # a simpler cure is preferred if it gains this share of what the best one gains


@dataclass(frozen=True)
class Lead:
    """A finding, the case in which it was made, and the experiment that made it."""

    proof: Proof
    case: Case
    test: Test


@dataclass
class Diagnoser:
    wanted: Collection[str]
    trigger_passes: float = 0  # inputs that the search for triggers may run through the model
    can_find_marks: bool = False  # whether `shortcut` could be tested, wanted or not
    not_tested: dict[str, str] = field(default_factory=dict)
    leads: list[Lead] = field(default_factory=list)
    apart: list[Proof] = field(default_factory=list)  # findings in the data, which have no cure to apply
    doubt: np.ndarray | None = None
    searched: tuple[str, ...] = ()  # the kinds of trigger, in words

    def run(self, cause: str, test: Test, case: Case) -> Lead | None:
        if cause not in self.wanted:
            return None
        if cause not in ("output", "class-order") and any(lead.proof.network for lead in self.leads):
            self.not_tested[cause] = "the faulty output has shaped the weights; cure it first"
            return None
        try:
            with patched(case.subject, case.weights):
                proof = test(case)
        except NotTested as reason:
            self.not_tested[cause] = str(reason)
            return None
        return None if proof is None else Lead(proof, case, test)

    def causes(self, case: Case) -> list[Proof]:
        leak = self.run("leakage", leakage.test, case)
        whole = case.without(leak.proof.details["rows"]) if leak else case
        case = self.without_marks(whole)
        while lead := self._simplest(case):
            case = self._accept(lead)
        if self.leads:  # a model that is fed wrongly may miss a mark, or follow one that it else ignores
            self.apart.clear()
            case = self.without_marks(replace(case, choose=whole.choose, held=whole.held))
        for cause, test in COSTLY.items():
            if not self._has(cause) and (lead := self.run(cause, test, case)):
                case = self._accept(lead)
        case = self._hidden_neuron() or case
        with patched(case.subject, case.weights):
            backdoors = self._backdoors(case)
            self._in_data(case)
        shortcuts = [one for one in self.apart if one.cause == "shortcut"]
        proofs = [*backdoors, *shortcuts, *(lead.proof for lead in (*self.leads, *filter(None, [leak])))]
        # An overfitted model neglects some classes, so that is the lesser finding.
        lesser = "class-bias" if self._has("overfit") else None
        proofs.sort(key=lambda one: (one.network is None, not CAUSES[one.cause].feeding, one.cause == lesser))
        return proofs + [one for one in self.apart if one.cause != "shortcut"]

    def without_marks(self, case: Case) -> Case:
        """Marked rows are set aside, or a crop that cuts the mark off would pass for the right preprocessing."""
        if not (lead := self.run("shortcut", words.shortcut if _is_text(case) else shortcut.test, case)):
            return case
        self.apart.append(lead.proof)
        return case.without(lead.proof.details["rows"]) if lead.proof.details["split"] == "test" else case

    def _unless_marked(self, lead: Lead | None) -> Lead | None:
        """Preprocessing must hold without the marked rows, even where the shortcut itself is not asked for."""
        if not (lead and lead.proof.cause == "preprocessing" and self.can_find_marks) or "shortcut" in self.wanted:
            return lead
        unmarked = Diagnoser(["shortcut"]).without_marks(lead.case)
        return lead if unmarked is lead.case else self.run("preprocessing", lead.test, unmarked)

    def _backdoors(self, case: Case) -> list[Proof]:
        """Last, since a damaged or wrongly fed model can be sent to one class as easily as a backdoored one."""
        if "backdoor" not in self.wanted:
            return []
        if self._has("output") or case.subject.near_chance:
            self.not_tested["backdoor"] = "the model's answers tell too little; cure it first"
        elif self._has("shortcut"):
            self.not_tested["backdoor"] = f"the shortcut would pass for one; {backdoor.ASK}"
        elif not case.subject.network.has_gradients:
            self.not_tested["backdoor"] = "the model gives no gradients"
        elif (passes := (words.passes if _is_text(case) else backdoor.passes)(case.subject)) > self.trigger_passes:
            self.not_tested["backdoor"] = f"it takes about {round(passes, -3):,} queries of this model; {backdoor.ASK}"
        else:
            proofs, self.searched = (words.backdoor if _is_text(case) else backdoor.test)(case)
            return proofs
        return []

    def _in_data(self, case: Case) -> None:
        """Slices first: the sure mistakes in one would else pass for wrong labels."""
        if not (wanted := [cause for cause in ("labels", "slice") if cause in self.wanted]):
            return
        if self._has("output") or case.subject.near_chance:
            self.not_tested |= dict.fromkeys(wanted, "the model's answers tell too little; cure it first")
            return
        for label in (one.details["class"] for one in self.apart if one.details["split"] == "test"):
            evaluation = case.subject.evaluation  # some marked rows were missed, and are among these
            case = case.without(case.subject.index[(evaluation.predicted == label) & ~evaluation.passed].tolist())
        found = slices.test(case) if "slice" in wanted else []
        if "labels" in self.wanted:
            rest = case.without([row for one in found for row in one.details["rows"]])
            judged = labels.of_data(case)
            self.doubt, proof = judged.doubt, labels.proof(judged, "test", np.union1d(rest.choose, rest.held))
            if proof and self._has("overfit") and not overfit.test(case.without(proof.details["rows"])):
                self.leads = [lead for lead in self.leads if lead.proof.cause != "overfit"]
            self.apart += filter(None, [labels.in_train(case) if case.train else None, proof])
        self.apart += found

    def _hidden_neuron(self) -> Case | None:
        """A shifted bias, or several cures together, can make up for so much of a broken neuron that it is not found.

        If its refit alone does better and makes them all vanish, it takes their place, and the case gets its cure.
        """
        causes = [lead.proof.cause for lead in self.leads]
        places = []  # of the first finding to replace
        if len(causes) > 1 and not {"neuron", "output", "class-order"} & set(causes):
            places.append(0)
        if causes[-1:] == ["class-bias"]:
            places.append(len(causes) - 1)
        for place in places:
            replaced = self.leads[place:]
            other = self.run("neuron", neuron.test, replaced[0].case)
            if other and other.proof.after >= replaced[-1].proof.after + LEAST_GAIN:
                case = cured(other)
                if not any(self.run(one.proof.cause, one.test, case) for one in replaced):
                    self.leads[place:] = [other]
                    return case
        return None

    def _has(self, cause: str) -> bool:
        return any(one.cause == cause for one in (*self.apart, *(lead.proof for lead in self.leads)))

    def _simplest(self, case: Case) -> Lead | None:
        found = []
        for cause, test in CHEAP.items():
            if not self._has(cause) and (lead := self._unless_marked(self.run(cause, test, case))):
                if cause == "output":  # it is seen in the model itself, so it needs no rival
                    return lead
                found.append(lead)
        gains = {lead.proof.cause: lead.proof.effect.gain if lead.proof.effect else 0 for lead in found}
        leads = {lead.proof.cause: lead for lead in found}
        if "preprocessing" in gains and np.size(leads["preprocessing"].proof.options.get("mean", ())) > 3:
            # A scale for every column is no simple cure, so it must do as well as any other.
            gains["preprocessing"] *= gains["preprocessing"] >= max(gains.values()) - LEAST_GAIN
        if "preprocessing" in gains and gains.get("class-bias", -1) >= gains["preprocessing"] - LEAST_GAIN / 2:
            del gains["preprocessing"]  # one number does as much, so the other scale only moved the bias
        both = gains.get("preprocessing") and "batch-norm" in gains
        if both and not self.run("batch-norm", batch_norm.test, cured(leads["preprocessing"])):
            del gains["batch-norm"]  # the statistics are right once the data is
        return next((leads[cause] for cause, gain in gains.items() if gain >= NEARLY * max(gains.values())), None)

    def _accept(self, lead: Lead) -> Case:
        """Adds the finding, and returns the case with its cure."""
        for place, earlier in enumerate(self.leads):
            if (first := self._instead(lead, earlier)) is None:
                continue
            later, self.leads = self.leads[place:], [*self.leads[:place], first]
            case = cured(first)
            for one in later:
                if again := self.run(one.proof.cause, one.test, case):
                    self.leads.append(again)
                    case = cured(again)
            return case
        if lead.proof.cause == "neuron" and (self.leads or self.apart) and not self._stands_beside_others(lead.proof):
            return lead.case
        self.leads.append(lead)
        return cured(lead)

    def _stands_beside_others(self, refit: Proof) -> bool:
        """A neuron's refit also mends what another cure has left over, so then it must gain clearly."""
        return bool(refit.effect and refit.effect.helps) and not any(map(self._has, DIFFUSE))

    def _instead(self, lead: Lead, earlier: Lead) -> Lead | None:
        """The new finding as made before the earlier one, if it belongs there."""
        new, old = lead.proof, earlier.proof
        if old.network or old.cause == "class-order":
            return None
        if not (first := lead if earlier.case is lead.case else self.run(new.cause, lead.test, earlier.case)):
            return None
        if CAUSES[new.cause].feeding and not CAUSES[old.cause].feeding:
            return first  # weights that were fitted to wrongly fed data mean nothing
        both = (new.cause, old.cause) == ("neuron", "class-bias") and first.proof.details == new.details
        if both and self._stands_beside_others(new) and self.run(old.cause, earlier.test, cured(first)):
            return first  # a shift that is fitted beside a broken neuron also makes up for that neuron
        trains_all = new.cause in ("dead-neurons", "underfit")
        if not (first.proof.weights or first.proof.options) or (trains_all and old.cause != "class-bias"):
            return None
        best, start = max(new.after, old.after), first.proof.effect.before if first.proof.effect else 0
        if first.proof.after < best - max(LEAST_GAIN, (1 - NEARLY) * (best - start)):
            return None
        return None if self.run(old.cause, earlier.test, cured(first)) else first


def _is_text(case: Case) -> bool:
    return case.subject.network.space.kind == "text"


def cured(lead: Lead) -> Case:
    case, proof = lead.case, lead.proof
    if not (proof.options or proof.weights or proof.network):
        return case
    subject = replace(variant(case.subject, proof.options), given=None)
    subject = replace(subject, network=proof.network) if proof.network else subject
    train = case.train and replace(
        case.train, given=None, network=replace(case.train.network, backend=subject.network.backend)
    )
    case = replace(
        case,
        subject=subject,
        train=train,
        surveyed=None,
        options={**case.options, **proof.options},
        weights={**case.weights, **proof.weights},
    )
    if train and proof.options:
        # The training data may be stored as the data is, or as the model wants it.
        with patched(subject, case.weights), suppress(InputError):
            case = max(replace(case, train=variant(train, proof.options)), case, key=lambda one: one.on_train.accuracy)
    return case
