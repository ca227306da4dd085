"""Diagnoses the cases, beside a plain control."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from unittest import mock

import joblib
import pandas as pd
import torch

import neurofault as nf
from benchmarks.diagnosis.cases import Case, cases
from benchmarks.diagnosis.networks import all_plans
from neurofault.diagnosis.catalogue import CAUSES, Stage
from neurofault.diagnosis.effect import Effect
from neurofault.diagnosis.engine import Diagnoser
from neurofault.diagnosis.examination import obstacle
from neurofault.diagnosis.experiments import Proposal
from neurofault.diagnosis.treatment import CureSearch


@dataclass(frozen=True)
class Selection:
    """A part of the benchmark, for work on the thresholds."""

    words: Sequence[str] = ()  # a case is run if its group, network, name or truth has one of them
    skip: Sequence[str] = ()
    with_control: bool = True
    verbose: bool = False

    def has(self, case: Case) -> bool:
        text = "/".join([case.group, case.setup.name, case.name, *case.truth])
        return not self.words or any(word in text for word in self.words)


def largest_gain(search: CureSearch, skipped: Sequence[str]) -> str:
    """The control. It tries the same cures, each alone, and names the one that gains the most held-out accuracy."""
    untreated = search.treated(())
    held = untreated.case.held
    gains = {}
    for name, cause in CAUSES.items():
        if cause.stage is not Stage.CURE or name in skipped or obstacle(name, untreated.case):
            continue
        proposal = search.proposed(untreated, name, min(cause.experiments.cures))
        if isinstance(proposal, Proposal):
            answers = Effect.of(untreated.answers(held), search.as_proposed(proposal).answers(held)).answers
            if answers.gain >= 0.02 and answers.p_value < 0.01:
                gains[name] = answers.gain
    return max(gains, key=gains.get, default="")


def _diagnosed(case: Case, skipped: Sequence[str], with_control: bool) -> tuple[nf.Diagnosis, str]:
    """The control runs inside the diagnosis, where it can use the cures that have been fitted already."""
    named = []
    diagnose = Diagnoser.diagnose

    def with_largest_gain(diagnoser: Diagnoser, first: object) -> object:
        conclusion = diagnose(diagnoser, first)
        named.append(largest_gain(diagnoser.search, skipped) if with_control else "")
        return conclusion

    with mock.patch.object(Diagnoser, "diagnose", with_largest_gain):
        result = nf.diagnose(**case.setup.arguments(), expect=case.expect, skip=list(skipped))
    return result, named[0]


def _row(case: Case, selection: Selection) -> dict:
    setup = case.setup
    skipped = [*setup.skipped, *selection.skip]
    if case.name != "as it is":  # the search for triggers takes longer than all else, and has its own benchmark
        skipped.append("backdoor")
    started = time.perf_counter()
    result, control = _diagnosed(case, skipped, selection.with_control)
    seconds = time.perf_counter() - started
    row = {
        "group": case.group,
        "network": setup.name,
        "task": setup.task,
        "modality": setup.modality,
        "case": case.name,
        "rows": len(setup.data[1]),
        "train": setup.gives_train,
        "expect": case.expect,
        "score": round(result.score, 3),
        "cost": round(case.cost, 3),
        "truth": " ".join(case.truth),
        "findings": " ".join(dict.fromkeys(finding.cause for finding in result.findings)),
        "alternatives": " ".join(cause for finding in result.findings for cause in finding.alternatives),
        "spoiled": " ".join(setup.spoiled),
        "layers": " ".join(
            layer for one in result.findings if one.cause == "weights" for layer in one.details["layers"]
        ),
        "unexplained": result.unexplained,
        "control": control,
        "seconds": round(seconds, 1),
    }
    if selection.verbose:
        print(f"{row}\n{result}\n", flush=True)
    return row


def _rows_of_network(part: int, number: int, selection: Selection) -> list[dict]:
    torch.set_num_threads(1)
    logging.getLogger("neurofault").disabled = True
    return [_row(case, selection) for case in cases(part, number) if selection.has(case)]


def results(part: int, selection: Selection, networks: Sequence[int] = (), jobs: int = -1) -> pd.DataFrame:
    numbers = networks or range(len(all_plans(part)))
    work = (joblib.delayed(_rows_of_network)(part, number, selection) for number in numbers)
    return pd.DataFrame([row for rows in joblib.Parallel(jobs, batch_size=1)(work) for row in rows])
