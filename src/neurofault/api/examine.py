"""The diagnosis of `diagnose` and `check`, which hands over each answer as soon as it is known."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from neurofault.api.advice import with_steps
from neurofault.api.run import Run
from neurofault.api.verdict import verdict
from neurofault.core import Finding
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.effort import Effort
from neurofault.diagnosis.examination import Background, Examination, diagnose
from neurofault.diagnosis.journal import RANKING, recalled
from neurofault.diagnosis.localizers import suspect
from neurofault.diagnosis.localizers.methods import LocalizerMethod, Refit
from neurofault.diagnosis.localizers.ranking import Focus, Neuron, Ranking
from neurofault.diagnosis.survey import Gathering
from neurofault.runtime import parity


@dataclass(frozen=True)
class Examined:
    examination: Examination
    ranking: Ranking | None  # it names a suspect only if the diagnosis blames it
    findings: tuple[Finding, ...]  # with their steps
    verdict: list[str]


def examine(
    run: Run, causes: Collection[str], background: Background, effort: Effort, localizer: LocalizerMethod, top: int
) -> Examined:
    """Tests the causes, and ranks the neurons. The run's subject has its evaluation afterwards."""
    rankings: list[Ranking] = []
    told: list[Finding] = []
    settings = {"method": localizer.name, "top": top, "options": localizer}

    def rank(case: Case) -> Ranking:
        assert isinstance(localizer, Refit)
        started = time.perf_counter()
        work = partial(suspect.rank_on, case.subject, case.choose, case.held, localizer.effort, Focus(), top)
        rankings.append(run.stamp_part(recalled(case, "ranking", RANKING, work), settings, started))
        return rankings[-1]

    def tell_early(findings: list[Finding]) -> None:
        told.extend(with_steps(run.subject, findings, background))
        run.tell(*told)

    gathering = Gathering.of(run.subject, localizer.activity_threshold)
    run.subject = subject = gathering.subject
    run.tell(subject.task.summary(subject.evaluation, subject.y))
    subject.notes.extend(parity.notes(subject))
    if subject.network.anatomy.layers and not isinstance(localizer, Refit):
        started = time.perf_counter()
        if localizer.activity_threshold is None:
            ranking = localizer.rank(subject, Focus(), top)
        else:
            ranking = localizer.rank_by_activity(subject, gathering.activity, top)
        rankings.append(run.stamp_part(ranking, settings, started))
    if rankings and subject.network.has_gradients:
        reason = f"{localizer.name} only ranks neurons; `neurofault diagnose` tests them"
        effort = replace(effort, left_out={"neuron": reason, **effort.left_out})

    examination = diagnose(gathering, causes, rank, background, effort, run.journal, tell_early)
    findings = with_steps(subject, examination.findings, background)
    lines = verdict(subject, examination, background)
    unexplained = lines[1:2] if examination.shortfall else []
    run.tell(*unexplained, *findings[len(told) :])
    return Examined(examination, _ranking_to_show(rankings, examination), findings, lines)


def _ranking_to_show(rankings: list[Ranking], examination: Examination) -> Ranking | None:
    """The ranking whose suspect the diagnosis blames, or else the first without its suspect."""
    if not rankings:
        return None
    of_neurons = [finding for finding in examination.findings if finding.cause == "neuron"]
    blamed = [(finding.details["layer"], finding.details["index"]) for finding in of_neurons]
    for ranking in reversed(rankings):
        if ranking.suspect and (ranking.suspect.layer, ranking.suspect.index) in blamed:
            return ranking
    if blamed:  # for its weights, and not for its rank
        ranked = {(neuron.layer, neuron.index): neuron for neuron in rankings[-1].neurons}
        first = ranked.pop(blamed[0], None) or Neuron(*blamed[0], 0.0, "its weights are far larger than its layer's")
        verdict = f"{first.title} is blamed: {first.evidence}."
        return replace(rankings[-1], neurons=(first, *ranked.values()), suspect=first, verdict=verdict)
    if rankings[0].suspect:
        reason = examination.not_tested.get("neuron", "no refit explains the mistakes better than another cause does")
        return replace(rankings[0], suspect=None, verdict=f"No neuron is blamed: {reason}.")
    return rankings[0]
