"""The verb that compares two versions of a model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from neurofault.base.errors import InputError, brief
from neurofault.base.options import at_least, share
from neurofault.core import Model, Subject
from neurofault.differences.search import disagreements
from neurofault.differences.versions import Version
from neurofault.formats.models.load import as_model
from neurofault.formats.models.onnx import as_its_users_run
from neurofault.formats.models.onnx_runtime import Session
from neurofault.reading.attach import attach
from neurofault.results.arrays import diff_arrays
from neurofault.results.diff import Diff, compared
from neurofault.results.suite import suite_of
from neurofault.verbs.run import DataLike, File, ModelLike, RunOptions, opened

SHARED = ("bounds", "mean", "std", "classes", "tolerance", "columns", "transformer", "tokenizer")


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
    """Find why `against`, an exported, quantized or ported version of the model, answers differently.

    It also searches within `distance` of `seeds` rows for inputs that only `against` gets wrong. The result has not
    `passed` if the two answer more than the share `max_disagree` of the rows differently.
    """
    share("max_disagree", max_disagree)
    at_least("seeds", seeds, 1)
    ours, theirs = (as_its_users_run(as_model(one)) for one in (model, against))
    ours, theirs = _fed_like(ours, theirs), _fed_like(theirs, ours)
    with opened(ours, data, RunOptions(seed, device, batch_size, out, force)) as run:
        budget = run.budget(distance)
        own = {"against": theirs, "distance": budget.distance, "seeds": seeds, "max_disagree": max_disagree}
        subject = run.begin(own, resume=False)

        def attached(one: Model) -> Subject:
            return run.stack.enter_context(attach(one, subject.data, seed=seed, device=device, batch_size=batch_size))

        other = attached(theirs)
        first, second = Version(subject, ours.origin.name), Version(other, theirs.origin.name)
        if first.name == second.name or not (first.name and second.name):
            first, second = Version(subject, "the first model"), Version(other, "the second model")
        _require_alike(first, second)
        subject.notes.extend(f"{second.name}: {note}" for note in other.notes if note not in subject.notes)
        found = disagreements(subject, other, budget, seeds)
        suite = replace(run.stamp(suite_of(other, found), own), accuracy=other.evaluation.accuracy)
        result = run.stamp(compared(first, second, suite, max_disagree, partial(_exact, attached, subject.notes)))
        if run.out:
            run.out.write(result.to_dict(), diff_arrays(subject, other, found, result.to_dict(), run.out.path))
        return result


def _exact(attached: Callable[[Model], Subject], notes: list[str], version: Version) -> Version:
    """The version with 8-bit sums that cannot overflow. Only a quantized ONNX file has any that can."""
    model = version.subject.network.model
    if not (isinstance(file := model.module, Session) and version.quantized):
        return version
    try:
        module = Session(file.content, file.why, exact=True)
    except Exception as error:  # onnxruntime has many of its own
        notes.append(f"Whether the 8-bit sums of {version.name} overflow was not tested: {brief(error)}")
        return version
    return replace(version, subject=attached(replace(model, module=module)))


def _fed_like(model: Model, other: Model) -> Model:
    """An export has lost what its source knew of its inputs and classes."""
    missing = {name: getattr(other, name) for name in SHARED if getattr(model, name) is None}
    origin, known = model.origin, other.origin
    if known.processor and not origin.processor:
        origin = replace(origin, processor=known.processor, image_size=known.image_size, blue_first=known.blue_first)
    return replace(model, origin=origin, **missing)


def _require_alike(first: Version, second: Version) -> None:
    ours, theirs = first.subject, second.subject
    for what, a, b in (
        ("outputs", ours.network.task.count, theirs.network.task.count),
        ("outputs", ours.y.shape[1:], theirs.y.shape[1:]),
        ("inputs of the shape", ours.network.space.shape, theirs.network.space.shape),
    ):
        if a != b:
            raise InputError(
                f"The two are not versions of one model: {first.name} has {what} {a}, and {second.name} {b}."
            )
    if not np.array_equal(ours.y, theirs.y):
        raise InputError("The two models name their classes differently. Give --classes, which then holds for both.")
