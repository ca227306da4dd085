"""`diff`: how two versions of a model differ, and which layers are to blame."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from neurofault.api.advice import Advice, step_of
from neurofault.api.breakdown import LEAST_UNITS, class_scores
from neurofault.api.generate import Suite, suite_of
from neurofault.api.run import DataLike, File, ModelLike, RunOptions, open_data, opened
from neurofault.api.run_files import RunFiles, Work, predictions, run_files
from neurofault.core import Command, DataSource, Model, Need, Step, Subject
from neurofault.core.errors import InputError, capitalised, listing
from neurofault.core.options import OF_TARGETS, Options, at_least, share
from neurofault.core.result import Json, Result, Summary
from neurofault.diagnosis.differences.answers import AnswerGaps, answer_gaps
from neurofault.diagnosis.differences.comparison import Exact, compare_layers
from neurofault.diagnosis.differences.disagreements import disagreements
from neurofault.diagnosis.differences.overflow import without_overflow
from neurofault.diagnosis.differences.pairing import paired, require_alike
from neurofault.diagnosis.differences.splicing import LayerShare
from neurofault.diagnosis.differences.swaps import swapped_inputs
from neurofault.diagnosis.differences.versions import Version
from neurofault.io.fitting.attach import attach
from neurofault.io.fitting.sharing import two_transformers
from neurofault.io.models.load import as_model
from neurofault.io.models.onnx.reader import as_its_users_run
from neurofault.report.gate.conditions import LISTED, Condition, max_disagree
from neurofault.search.record import SearchRecord

# `replay` needs these too.
FEEDING_OPTIONS = ("bounds", "mean", "std", "tolerance", "channels", "transpose", "invert", *OF_TARGETS)
CULPRITS = {"input-scale": "the scale of the inputs, at {}", "overflow": "an overflow in {}"}  # by cause
NOTED_FALL = 0.05  # in the score of one class


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Diff(Result):
    """`disagree` is the share of rows for which the two give another class, set of labels or value.

    For detectors it is a share of the objects, and for segmenters of the pixels. `class_scores` is then as for
    `diagnose`, with the other model's `against_found` and `against_score`.

    `layers` are those to blame, the worst first. Each has `layer`, `against_layer`, `share`, `cause` and `evidence`.
    The first also has a `fix`, which says what to do and what a trial of that gave.
    `generate` has the inputs that were found to be right in the first model and wrong in the other.
    """

    against_accuracy: float
    disagree: float
    layers: list[Json]
    class_scores: list[Json]
    nodes_to_exclude: list[str]
    generate: Suite
    passed: bool
    verdict: list[str]
    _disagree_rows: np.ndarray
    _profile: list[LayerShare]
    _conditions: list[Condition]
    _worst: LayerShare | None

    def _fields(self) -> Json:
        return {
            "against_accuracy": self.against_accuracy,
            "disagree": self.disagree,
            "layers": self.layers,
            "class_scores": self.class_scores,
            "nodes_to_exclude": self.nodes_to_exclude,
            "passed": self.passed,
            "verdict": self.verdict,
            "disagree_rows": self._disagree_rows[:LISTED],
            "profile": [_profile_entry(layer) for layer in self._profile],
            "conditions": [asdict(condition) for condition in self._conditions],
            "generate": self.generate.to_dict(),
        }

    def summary(self) -> Summary:
        shares = {entry["layer"]: entry["share"] for entry in self.layers}
        return Summary(self.verdict, self.layers, "share of the difference", shares, opening="")


def diff(
    model: ModelLike,
    data: DataLike,
    *,
    against: ModelLike,
    distance: float | None = None,
    seeds: int | None = None,
    max_disagree: float | None = None,
    out: File | None = None,
    force: bool = False,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Diff:
    """Find why an exported, quantized or ported version of a model answers differently.

    Args:
        model: A torch module, a `Model`, or the name of a model's file.
        data: A `Data`, a pair `(x, y)`, a Dataset, a DataLoader, or the name of a file or folder.
        against: The version that you doubt, given in the same way as `model`.
        distance: The largest change to search for, as a share of the input range. The default depends on the data.
        seeds: How many rows to search around, for inputs that only `against` gets wrong. The default is 100, or fewer
            for a large model.
        max_disagree: Fail if the two answer more than this share of the rows differently.
        out: A folder for the result and its report.
        force: Replace an earlier output of the same name.
        seed: The random seed.
        device: Where to run, such as "cpu" or "cuda:1". The default is CUDA if there is a GPU.
        batch_size: The inputs per forward pass. The default depends on the model.

    Returns:
        The share of the rows on which they `disagree`, and the `layers` to blame.

    Examples:
        >>> data = nf.load_data("demo/digits.npz", limit=300)
        >>> result = nf.diff("demo/repaired.safetensors", data, against="demo/faulty.safetensors", seeds=2)
        >>> result.layers[0]["layer"]
        'conv1'
    """
    share("max_disagree", max_disagree)
    at_least("seeds", seeds, 1)
    first_model, second_model = map(as_its_users_run, paired(as_model(model), as_model(against)))
    data = two_transformers(first_model, second_model, open_data(data))

    with opened(first_model, data, RunOptions(seed, device, batch_size, out, force)) as run:
        budget = run.budget(distance)
        settings = {"against": second_model, "distance": budget.distance, "seeds": seeds, "max_disagree": max_disagree}
        subject = run.begin(settings, resume=False)

        def attached(further: Model) -> Subject:
            """A further model on the same rows, which stays attached until the run ends."""
            has_own_processor = further.preprocessor.resize is not first_model.preprocessor.resize
            rows = open_data(data, further) if has_own_processor else subject.data
            further = replace(further, task=subject.task.name)
            return run.stack.enter_context(attach(further, rows, seed=seed, device=device, batch_size=batch_size))

        other = attached(second_model)
        first_name, second_name = _distinct_names(first_model, second_model)
        first = Version(subject, first_name)
        second = Version(other, second_name)
        _prepare(first, second)

        found = disagreements(subject, other, budget, seeds)
        suite = run.stamp_part(suite_of(other, found), settings)
        suite = replace(suite, score=other.score, accuracy=other.evaluation.accuracy)
        exact = partial(without_overflow, attach=attached, notes=subject.notes)
        result = run.stamp(_compared(first, second, suite, max_disagree, exact))
        if run.out:
            worst = result._worst  # noqa: SLF001
            step = _cure_step(subject, second_model, worst) if worst else _next_step(other, run.out.path)
            advice = Advice(_headline(result, getattr(subject.task, "compared", "inputs")), step)
            run.out.write(result.to_dict(), _files(subject, other, found, result._disagree_rows, advice))  # noqa: SLF001
        return result


def _distinct_names(first: Model, second: Model) -> tuple[str, str]:
    first_name = first.source.name
    second_name = second.source.name
    if first_name and second_name and first_name != second_name:
        return first_name, second_name
    return "the first model", "the second model"


def _prepare(first: Version, second: Version) -> None:
    """Checks that the two can be compared, evaluates both, and adds the notes on the second to those on the first."""
    require_alike(first, second)
    _evaluate(first)
    _evaluate(second)
    notes = first.subject.notes
    notes.extend(f"{second.name}: {note}" for note in second.subject.notes if note not in notes)


def _evaluate(version: Version) -> None:
    """An error, such as that of an output which is NaN, says which of the two it is about."""
    try:
        _ = version.subject.evaluation
    except InputError as error:
        raise InputError(f"In {version.name}: {error}") from error


def _compared(first: Version, second: Version, suite: Suite, most_disagree: float | None, exact: Exact) -> Diff:
    answers = answer_gaps(first, second)
    verdict = [_about_answers(first, second, answers), *_about_missing_classes(first.subject)]
    by_class = _class_changes(first.subject, second.subject)
    verdict += _about_classes(by_class, first.subject.task.metric)
    verdict += swapped_inputs(first, second, answers)
    layers = compare_layers(first, second, answers, exact)
    verdict += layers.sentences
    verdict.append(_about_search(suite, second))
    conditions = (
        [] if most_disagree is None else [max_disagree(answers.changed, answers.total, answers.noun, most_disagree)]
    )
    verdict += [str(condition) for condition in conditions]
    return Diff(
        against_accuracy=second.subject.score,
        disagree=answers.share,
        layers=[_blamed_entry(layer) for layer in layers.blamed],
        class_scores=by_class,
        nodes_to_exclude=layers.nodes_to_exclude,
        generate=suite,
        passed=all(condition.passed for condition in conditions),
        verdict=verdict,
        _disagree_rows=first.subject.index[answers.differ],
        _profile=layers.profile,
        _conditions=conditions,
        _worst=layers.blamed[0] if layers.blamed else None,
    )


def _blamed_entry(layer: LayerShare) -> Json:
    return {
        "layer": layer.name,
        "against_layer": layer.other_name,
        "share": layer.share,
        "cause": layer.cause or None,
        "evidence": layer.evidence,
        "fix": layer.fix or None,
    }


def _profile_entry(layer: LayerShare) -> Json:
    return {
        "layer": layer.name,
        "against_layer": layer.other_name,
        "share": layer.share,
        "error": layer.error,
        "drift": layer.drift,
    }


def _about_answers(first: Version, second: Version, answers: AnswerGaps) -> str:
    rows = len(answers.differ)
    them = f"the {answers.total:,} {answers.noun}" if first.subject.network.offers(Need.REGIONS) else "them"
    return (
        f"On {rows:,} inputs, {first.subject.task.metric} is {first.subject.score:.2%} for {first.name} and "
        f"{second.subject.score:.2%} for {second.name}. They answer {answers.changed:,} of {them} differently "
        f"({answers.share:.2%})."
    )


def _class_changes(first: Subject, second: Subject) -> list[Json]:
    """For boxes and masks. The class that has lost the most comes first."""
    others = {score["name"]: score for score in class_scores(second)}
    changes = [
        {**score, "against_found": others[score["name"]]["found"], "against_score": others[score["name"]]["score"]}
        for score in class_scores(first)
    ]
    return sorted(changes, key=lambda one: (one["against_score"] - one["score"]) * one["units"])


def _about_classes(changes: list[Json], metric: str) -> list[str]:
    fallen = [
        one for one in changes if one["score"] - one["against_score"] >= NOTED_FALL and one["units"] >= LEAST_UNITS
    ]
    entries = [f"{one['name']} (from {one['score']:.1%} to {one['against_score']:.1%})" for one in fallen]
    return [f"{capitalised(metric)} falls most for {listing(entries, 3)}."] if entries else []


def _about_missing_classes(subject: Subject) -> list[str]:
    """The first rows of a sorted file, which --limit gives, can be of one class."""
    if not subject.task.confuses_classes:
        return []
    missing = [subject.class_names[label] for label in subject.missing_classes]
    if not missing:
        return []
    return [f"No input is of these classes, so nothing is known of how the two agree on them: {listing(missing)}."]


def _about_search(suite: Suite, second: Version) -> str:
    if not second.subject.network.offers(Need.LONE_ROWS):
        return f"No changed inputs were searched for, since {second.subject.task.wording.nature}."
    if not suite.seeds:
        return "No input is right in both, so no changed inputs were searched for."
    return (
        f"We also made small changes to {suite.seeds:,} inputs that both get right, and found {suite.failures:,} that "
        f"only {second.name} gets wrong."
    )


def _headline(result: Diff, noun: str) -> str:
    headline = f"The two models answer {result.disagree:.1%} of the {noun} differently"
    if not result.layers:
        return headline
    worst = result.layers[0]
    reason = "mostly because of" if worst["share"] > 0.5 else "and the largest part of that comes from"
    culprit = CULPRITS.get(worst["cause"], "the layer {}").format(worst["layer"])
    return f"{headline}, {reason} {culprit}"


def _cure_step(first: Subject, second: Model, worst: LayerShare) -> Step:
    """Compares the two again, with the inputs scaled or once the export is made anew."""
    options = {"against": second.source.name or "OTHER"}
    if second.source.weights:
        options["against_weights"] = second.source.weights
    command = step_of(first, "", "diff", **options).action
    if worst.input_factor is None:
        return Step(f"{worst.fix} Then compare the two again.", command)
    return Step(worst.fix, replace(command, feeding=_scaled_feeding(first, worst.input_factor)))


def _scaled_feeding(subject: Subject, factor: float) -> Options:
    """The options that multiply the model's inputs."""
    model = subject.network.model
    if subject.network.offers(Need.PICTURES) and model.mean is None and model.std is None:
        return {"bounds": tuple(factor * end for end in model.bounds or (0, 1))}
    return {"std": (np.atleast_1d(1 if model.std is None else model.std) / factor).tolist()}


def _next_step(second: Subject, run_folder: Path) -> Step:
    if not second.network.offers(Need.LONE_ROWS):  # then there are no saved failures
        return step_of(second, "Find why the second model is worse than it should be.", "diagnose")
    model = second.network.model
    given = [name for name in FEEDING_OPTIONS if getattr(model, name) is not getattr(Model, name)]
    command = Command(
        "replay",
        model.source.name,
        DataSource(str(run_folder)),
        model.source.weights,
        feeding={name: getattr(model, name) for name in given},
        python_inputs=("next_export", "result.generate"),
    )
    return Step("Run the saved failures on the next export, to see whether it is better.", command)


def _files(
    first: Subject, second: Subject, search: SearchRecord, disagree_rows: np.ndarray, advice: Advice
) -> RunFiles:
    """The report shows the second model's mistakes and failures, and the table has the answers of both."""
    files = run_files(second, advice, Work(search=search, changed={"disagree": disagree_rows}))
    table = predictions(first)
    for key in ("predicted", "confidence", "loss"):
        table[f"against_{key}"] = files["predictions"][key]
    exhibits = {key: value for key, value in files["exhibits"].items() if not key.startswith("embedding")}
    exhibits["disagree_count"] = np.array(len(disagree_rows))
    return files | {"predictions": table, "exhibits": exhibits}
