"""The files of arrays in a run's folder, by name."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from neurofault.base.options import as_typed
from neurofault.base.result import Json
from neurofault.core import Arrays, Finding, Model, MultiLabel, Subject
from neurofault.diagnoses.diagnose import Diagnosed
from neurofault.exhibits.collect import collect
from neurofault.generators.found import Found
from neurofault.localizers.ranking import Ranking
from neurofault.results.advice import advise, step_of
from neurofault.results.suite import saved, sentences


def run_arrays(
    subject: Subject,
    ranking: Ranking | None,
    found: Found | None,
    changed: Arrays | None = None,
    findings: Sequence[Finding] = (),
    diagnosed: Diagnosed | None = None,
    smallest: Arrays | None = None,
) -> dict[str, Arrays]:
    """`changed` has the rows that differ from a baseline, and `smallest` shrunk failures to show in place of others."""
    headline, step = advise(subject, findings, found)
    if ranking and ranking.suspect and not findings:  # from `localize`, which tests no other cause
        purpose = "Rule out simpler causes and, if the neuron remains, refit it in a copy of the model."
        headline, step = (
            f"{ranking.suspect.title} is behind many of the failures",
            step_of(subject, purpose, "repair", {}),
        )
    headline = headline.removesuffix(".")
    words: Json = {f"advice_{key}": text for key, text in {"headline": headline, **asdict(step)}.items()}
    files = {"predictions": predictions(subject, diagnosed.doubt if diagnosed else None)}
    if found:
        words["search_verdict"], files["failures"] = sentences(found), saved(subject, found.failures)
        if len(found.transformed["x"]):
            files["transformed"] = saved(subject, found.transformed)
    if triggers := [one.arrays for one in (diagnosed.proofs if diagnosed else ()) if one.arrays]:
        files["trigger"] = {key: np.concatenate([one[key] for one in triggers]) for key in triggers[0]}
    shown = collect(subject, ranking, found, changed or {}, diagnosed, smallest)
    return files | {"exhibits": shown | {key: np.asarray(text) for key, text in words.items()}}


def diff_arrays(subject: Subject, other: Subject, found: Found, result: Json, run: Path) -> dict[str, Arrays]:
    """The report shows the second model's mistakes and failures, and the table has the answers of both."""
    files, layers = run_arrays(other, None, found), result["layers"]
    ours, theirs = predictions(subject), files["predictions"]
    headline = f"The two models answer {result['disagree']:.1%} of the inputs differently"
    if layers and layers[0]["share"] > 0.5:
        headline += f", mostly because of {layers[0]['layer']}"
    model, feeding = other.network.model, ("bounds", "mean", "std", "tolerance", "channels", "transpose", "invert")
    flags = as_typed(
        {name: getattr(model, name) for name in feeding if getattr(model, name) is not getattr(Model, name)}
    )
    words = {
        "advice_headline": headline,
        "advice_purpose": "Run the saved failures on the next export, to see whether it is better.",
        "advice_command": shlex.join(["neurofault", "replay", model.origin.name, str(run), *flags]),
        "advice_call": "nf.replay(next_export, result.generate)",
    }
    shown = {key: value for key, value in files["exhibits"].items() if not key.startswith("embedding")}
    return files | {
        "predictions": ours | {f"against_{key}": theirs[key] for key in ("predicted", "confidence", "loss")},
        "exhibits": shown | {key: np.asarray(text) for key, text in words.items()},
    }


def predictions(subject: Subject, doubt: np.ndarray | None = None) -> Arrays:
    """The columns of predictions.csv. Of several regression outputs, the one that is furthest off is given."""
    evaluation, rows, files = subject.evaluation, np.arange(len(subject)), getattr(subject.data.x, "files", None)
    if subject.network.task.has_classes:
        label, predicted = evaluation.label, evaluation.predicted
        confidence = evaluation.confidence
    elif isinstance(task := subject.network.task, MultiLabel):
        label, predicted = (np.array(task.texts(one, subject.names)) for one in (subject.y, evaluation.answer))
        confidence = 1 / (1 + np.exp(-abs(evaluation.margin)))
    else:
        output = abs(evaluation.answer - subject.y).argmax(1)
        label, predicted, confidence = subject.y[rows, output], evaluation.answer[rows, output], rows * np.nan
    found = {"row": subject.index, "label": label, "predicted": predicted, "confidence": confidence}
    found["loss"] = evaluation.loss
    if subject.network.task.has_classes and subject.names != tuple(map(str, range(len(subject.names)))):
        found |= {"label_name": np.array(subject.names)[label], "predicted_name": np.array(subject.names)[predicted]}
    found |= {} if files is None else {"file": np.array([str(files[row]) for row in subject.index])}
    return found | ({} if doubt is None else {"doubt": doubt.astype(np.float32)})
