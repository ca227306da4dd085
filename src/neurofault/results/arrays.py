"""The files of arrays in a run's folder, by name."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from neurofault.base.result import Json
from neurofault.core import Arrays, Finding, Subject
from neurofault.exhibits.collect import collect
from neurofault.generators.driver import Found
from neurofault.localizers.ranking import Ranking
from neurofault.results.advice import advise, step_of
from neurofault.results.suite import saved, sentences


def run_arrays(
    subject: Subject,
    ranking: Ranking | None,
    found: Found | None,
    baseline: Json | None = None,
    findings: Sequence[Finding] = (),
) -> dict[str, Arrays]:
    headline, step = advise(subject, findings, found)
    if ranking and ranking.suspect and not findings:  # from `localize`, which tests no other cause
        purpose = "Rule out simpler causes and, if the neuron remains, refit it in a copy of the model."
        headline, step = (
            f"Neuron {ranking.suspect} is behind many of the failures",
            step_of(subject, purpose, "repair", {}),
        )
    headline = headline.removesuffix(".")
    words: Json = {f"advice_{key}": text for key, text in {"headline": headline, **asdict(step)}.items()}
    files = {}
    if found:
        words["search_verdict"], files["failures"] = sentences(found), saved(subject, found.failures)
        if len(found.transformed["x"]):
            files["transformed"] = saved(subject, found.transformed)
    shown = collect(subject, ranking, found, baseline) | {key: np.asarray(text) for key, text in words.items()}
    return files | {"exhibits": shown}
