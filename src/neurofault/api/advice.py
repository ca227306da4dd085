"""A run's main finding in one line, and the step that follows from it."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from neurofault.core import Command, Data, DataSource, Finding, Need, Step, Subject
from neurofault.core.options import Options
from neurofault.diagnosis.catalogue import CAUSES
from neurofault.diagnosis.examination import Background
from neurofault.diagnosis.localizers.ranking import Ranking
from neurofault.search.record import SearchRecord

# By the method of `repair`: what running it is for.
REPAIR_PURPOSES = {
    "batch-norm": "Recompute the running statistics on your data, in a copy of the model.",
    "rebalance": "Shift the output layer's bias, in a copy of the model.",
    "revive": "Retrain the dead neurons' biases, in a copy of the model.",
    "unlearn": "Train a copy of the model to ignore the trigger, and measure the attack success rate that is left.",
    "neurons": "Retrain this neuron alone, in a copy of the model.",
}
NOTHING_FOUND = "Nothing was found that explains the model's mistakes"
NO_CURE = "Fixing this takes a new training, so no fix was tried. Run `check` on the next version."
UNEXPLAINED = "Unexplained: the model is far worse than it should be, and no cause that was tested explains it"
SEE_HOW_READ = "See how the model and the data were read."


@dataclass(frozen=True)
class Advice:
    """The headline of the report, and what to do next."""

    headline: str
    step: Step


def step_of(subject: Subject, purpose: str, verb: str, **options: str) -> Step:
    """A command on the user's model and data, with these options of its own."""
    command = Command.on(verb, subject.network.model, subject.data.source)
    out = _name_for_repaired_model(subject, 0) if verb == "repair" else None
    return Step(purpose, replace(command, options=options, out=out))


# After a diagnosis.


def with_steps(subject: Subject, findings: Sequence[Finding], background: Background) -> tuple[Finding, ...]:
    """The findings as a result has them. Their commands are made to be run in turn.

    So each has the options that cure the findings up to its own, and starts from the last repair's model.
    """
    feeding: Options = {}
    repairs: list[Command] = []
    results: list[Finding] = []
    for place, finding in enumerate(findings, 1):
        feeding = {**feeding, **finding.cure.options}
        step = _step_after(subject, finding, background.train, len(repairs))
        action = replace(step.action, feeding=feeding)
        if repairs:
            action = action.after(repairs[-1])
        if action.verb == "repair":
            action = replace(action, is_kept=place < len(findings))
            repairs.append(action)
        if CAUSES[finding.cause].only_describes and any(earlier.effect for earlier in results):
            finding = replace(finding, evidence=f"{finding.evidence} That is with the fixes above in place.")
        results.append(finding.for_result(replace(step, action=action)))
    return tuple(results)


def _step_after(subject: Subject, finding: Finding, train: Data | None, earlier_repairs: int) -> Step:
    has_train_file = train is not None and train.source.name != DataSource.name
    with_train = {"train": train.source.name} if train and has_train_file else {}
    if finding.cure.options:
        purpose = f"Feed the model with these options, here and wherever you use it. {finding.advice}".strip()
        return step_of(subject, purpose, "check", **with_train)
    method = CAUSES[finding.cause].repair
    if finding.advice:
        return step_of(subject, f"{finding.advice} Then check again.", "check", **with_train)
    if not method:
        return step_of(subject, NO_CURE, "check", **with_train)
    if len(subject.missing_classes):
        purpose = "Add rows of every class to the data, since a repair could harm those that it lacks."
        return step_of(subject, f"{purpose} Then check again.", "check", **with_train)

    purpose = REPAIR_PURPOSES[method]
    if earlier_repairs:
        purpose += " This starts from the model that the repair above wrote."
    step = step_of(subject, purpose, "repair", method=method, **_blamed_neuron(subject, finding))
    return replace(step, action=replace(step.action, out=_name_for_repaired_model(subject, earlier_repairs)))


def _blamed_neuron(subject: Subject, finding: Finding) -> dict[str, str]:
    """The option with which `repair` refits this very neuron, and need not look for one."""
    if finding.cause != "neuron" or "head" in finding.details or subject.network.offers(Need.REGIONS):
        return {}
    return {"ranking": f"{finding.details['layer']}[{finding.details['index']}]"}


# After a whole run.


def advise(
    subject: Subject, findings: Sequence[Finding] = (), search: SearchRecord | None = None, unexplained: bool = False
) -> Advice:
    """The findings are those of `with_steps`."""
    if findings and findings[0].step:
        return Advice(UNEXPLAINED if unexplained else findings[0].summary.removesuffix("."), findings[0].step)
    if unexplained:
        return Advice(UNEXPLAINED, step_of(subject, SEE_HOW_READ, "inspect"))
    if subject.near_chance:
        purpose = "See how the model and the data were read, before you trust anything else here."
        return Advice("The model does no better than chance on this data", step_of(subject, purpose, "inspect"))
    if not subject.network.offers(Need.LONE_ROWS):
        return Advice(NOTHING_FOUND, step_of(subject, SEE_HOW_READ, "inspect"))
    if search is None:
        return Advice(
            NOTHING_FOUND,
            step_of(subject, "To also search for small changes that break the model, run `check`.", "check"),
        )
    if not len(search.rows):
        return Advice("There were no seeds to search from", step_of(subject, SEE_HOW_READ, "inspect"))
    if len(search.broken):
        return _after_failures(subject, search)
    return _after_no_failure(subject, search)


def advise_on_ranking(subject: Subject, ranking: Ranking) -> Advice:
    """For `localize`, which tests no other cause."""
    if not ranking.suspect:
        return advise(subject)
    purpose = "Rule out simpler causes and, if the neuron remains, refit it in a copy of the model."
    return Advice(f"{ranking.suspect.title} causes many of the mistakes", step_of(subject, purpose, "repair"))


def _after_failures(subject: Subject, search: SearchRecord) -> Advice:
    budget = search.budget
    headline = f"Small changes break {len(search.broken):,} of the {len(search.rows):,} inputs tried"
    lack = _lack_for_repair(subject)
    if lack:
        options = _generator_option(subject)
        options["distance"] = _as_typed(budget.distance)
        options["norm"] = budget.norm
        options["out"] = _free_name("failures", "")
        purpose = f"Save more failures for regression tests. Repairs need {lack}."
        return Advice(headline, step_of(subject, purpose, "generate", **options))

    options = {"method": "harden"}
    if budget.norm != "l2":  # training against failures knows the L-infinity distance alone
        options["distance"] = _as_typed(budget.distance)
    purpose = "Train a copy of the model to withstand such changes, and score it on inputs that it never saw."
    return Advice(headline, step_of(subject, purpose, "repair", **options))


def _after_no_failure(subject: Subject, search: SearchRecord) -> Advice:
    wider = 2 * search.budget.distance or subject.network.space.usual_distance
    if search.budget.norm == "l2":
        options = {"distance": _as_typed(wider), "norm": "l2"}
    else:
        options = {"distance": _as_typed(min(wider, 1))}
    options |= _generator_option(subject)
    headline = f"No small change was found that breaks any of the {len(search.rows):,} inputs tried"
    purpose = "Search again with larger changes, to find the model's limit."
    return Advice(headline, step_of(subject, purpose, "generate", **options))


def _generator_option(subject: Subject) -> dict[str, str]:
    return {} if subject.network.has_gradients else {"method": "noise"}


def _lack_for_repair(subject: Subject) -> str | None:
    if not subject.network.has_gradients:
        return "gradients, which the model lacks"
    if not subject.network.offers(Need.ONE_ANSWER):
        return Need.ONE_ANSWER.value
    if len(subject) < 3:
        return "more rows"
    return "rows of every class" if len(subject.missing_classes) else None


def _as_typed(distance: float) -> str:
    """As a person would type it. 8/255 rounded down to a few digits would allow only 7 grey levels."""
    text = f"{distance:.7g}"
    levels = round(255 * distance)
    if len(text) > 5 and math.isclose(levels / 255, distance):
        return f"{levels}/255"
    return text


def _name_for_repaired_model(subject: Subject, taken: int) -> str:
    """A free name, of the kind that the weights came in. Earlier steps have `taken` so many of the free names."""
    source = subject.network.model.source
    own_suffixes = [file.suffix.lower() for file in (Path(source.name), *source.files)]
    writable = [suffix for suffix in own_suffixes if suffix in source.suffixes]
    suffixes = [*writable, *source.suffixes, ""]
    return _free_name("repaired", suffixes[0], taken)


def _free_name(stem: str, suffix: str, taken: int = 0) -> str:
    numbered = (f"{stem}-{number}{suffix}" for number in itertools.count(2))
    names = itertools.chain([f"{stem}{suffix}"], numbered)
    free = (name for name in names if not Path(name).exists())
    return next(itertools.islice(free, taken, None))
