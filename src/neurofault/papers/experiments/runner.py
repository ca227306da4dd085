"""Runs experiments, and judges their claims."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import pandas as pd

from neurofault.core.errors import InputError
from neurofault.core.progress import track
from neurofault.core.result import Json
from neurofault.papers.experiments.bench import Bench
from neurofault.papers.experiments.errors import Unavailable
from neurofault.papers.experiments.experiment import ALL_DATA, Claim, Experiment
from neurofault.papers.experiments.reproduction import FAILS, NOT_RUN, UNDECIDED, Reproduction, Section
from neurofault.papers.experiments.specimens import DATA
from neurofault.papers.experiments.verdicts import Decision, decide, models_of


@dataclass(frozen=True)
class _Measurements:
    """What an experiment measured on each of its data sets."""

    found: dict[str, pd.DataFrame]
    missing: dict[str, str]  # why the others were not run

    def of(self, data: str) -> pd.DataFrame:
        """The measurements on one data set, or on ALL_DATA. Raises `Unavailable` if there are none."""
        if data in self.found:
            return self.found[data]
        if data != ALL_DATA:
            raise Unavailable(self.missing[data])
        if not self.found:
            first_reason = next(iter(self.missing.values()))
            raise Unavailable(first_reason)
        return pd.concat(self.found.values(), ignore_index=True)


def run(bench: Bench, experiments: Sequence[Experiment], paper: str) -> list[Section]:
    sections = [_run_one(bench, experiment) for experiment in track(experiments, paper)]
    if all(section.table is None and section.figure is None for section in sections):
        reasons = " ".join(dict.fromkeys(sections[0].missing))
        raise InputError(f"Nothing could be run. {reasons}")
    return sections


def result_of(bench: Bench, sections: Sequence[Section], settings: Json, seconds: float) -> Reproduction:
    accuracies = pd.Series([row["accuracy"] for row in bench.models.values()], dtype=float)
    mean_accuracy = float(accuracies.mean())  # This skips the models that were not run.
    return Reproduction(
        claims=tuple(claim for section in sections for claim in section.claims),
        models=tuple(bench.models.values()),
        tables={section.name: section.table for section in sections if section.table is not None},
        notes=tuple(bench.data_sets.stand_ins.values()),
        score=mean_accuracy,
        accuracy=mean_accuracy,
        settings=settings,
        seconds=seconds,
    )


def _run_one(bench: Bench, experiment: Experiment) -> Section:
    measurements = _measure(bench, experiment)
    claims = tuple(_judged(bench, experiment, claim, measurements) for claim in experiment.claims)
    table = None
    figure = None
    if measurements.found and experiment.table:
        table = experiment.table(measurements.of(ALL_DATA))
    if measurements.found and experiment.figure:
        figure = experiment.figure(measurements.of(ALL_DATA))
    missing = tuple(f"Not run on {DATA[data]}: {reason}." for data, reason in measurements.missing.items())
    return Section(experiment.name, experiment.title, table, figure, claims, missing)


def _measure(bench: Bench, experiment: Experiment) -> _Measurements:
    found = {}
    missing = {}
    for data in experiment.data:
        try:
            found[data] = experiment.run(bench, data).assign(data=data)
        except Unavailable as reason:
            missing[data] = str(reason)
    return _Measurements(found, missing)


def _judged(bench: Bench, experiment: Experiment, claim: Claim, measurements: _Measurements) -> Json:
    """The claim's row in the table of claims."""
    try:
        decision = _decision(bench, experiment, claim, measurements.of(claim.data))
    except Unavailable as reason:
        decision = Decision(str(reason), "", NOT_RUN)

    data_sets = [claim.data]
    if claim.data == ALL_DATA:
        data_sets = list(measurements.found or experiment.data)
    return {
        "question": experiment.question.upper(),
        "experiment": experiment.name,
        "data": ", ".join(DATA[name] for name in data_sets),
        "claim": claim.text,
        "paper": claim.paper,
        **asdict(decision),
    }


def _decision(bench: Bench, experiment: Experiment, claim: Claim, measured: pd.DataFrame) -> Decision:
    """Small stand-ins can bear a claim out, but they cannot refute it."""
    decision = decide(claim.judge, measured, experiment.draw)
    if decision.verdict == FAILS and models_of(measured).isin(bench.stand_ins).any():
        return replace(decision, verdict=UNDECIDED, needs="the paper's networks and settings")
    return decision
