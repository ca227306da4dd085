"""Checks on a few of the user's rows that we run the model that the user runs, and says where we do not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Need, Network, Subject
from neurofault.core.errors import brief
from neurofault.runtime.batch_trial import BatchTrial, largest_finite, largest_gap, relative_tolerance, rows_to_try
from neurofault.runtime.neurons import ops, unassigned
from neurofault.runtime.pytorch import Torch, call

ADVICE = "Compare the accuracy with your own before you rely on them"


@runtime_checkable
class Native(Protocol):
    """A module of ours that stands for a model of another runtime."""

    runtime: str

    def native(self, batches: list[Any]) -> list[Any]:
        """What `forward` returns for each batch, as that runtime computes it. Several inputs come as a tuple."""


@dataclass(frozen=True)
class _Reference:
    """Another way to run the model, which our outputs are compared with."""

    name: str
    advice: str = f"{ADVICE}."  # for the user, if the outputs differ


PLAIN_CALL = _Reference(
    "a plain call of the module in eval mode",
    f"{ADVICE}, and look for randomness, an eval() that changes more than the mode, or padded attention.",
)


def agree(ours: Tensor, theirs: Tensor, dtype: torch.dtype) -> bool:
    """Whether two outputs differ by no more than rounding in `dtype` explains."""
    tolerance = relative_tolerance(torch.finfo(dtype).eps) * largest_finite(theirs)
    return largest_gap(ours.float(), theirs) <= tolerance


def depends_on_batch(network: Network, x: Tensor) -> bool:
    """Whether the answer for a row changes with the other rows of its batch. `x` is as `Network.run` takes it."""
    return BatchTrial(network, x).depends_on_batch


def notes(subject: Subject) -> list[str]:
    """Says where the model that we run, and look into, is not simply the user's. Most models get no note."""
    network = subject.network
    backend = network.backend
    count = min(len(subject), rows_to_try(network))
    rows = np.linspace(0, len(subject) - 1, count).astype(int)
    trial = BatchTrial(network, _usable_inputs(subject, rows))

    messages = _steadiness_notes(trial)
    if network.anatomy.stray_axis == "one unit":
        messages.append(
            "The model ends in a softmax over one unit, so its output is the same for every input. "
            "Take the softmax over the classes, or use a sigmoid for a single output."
        )
    if isinstance(backend, Torch):
        if backend.lone_probability:
            messages.append(
                "The model's one output stays between 0 and 1, so it is read as the probability of the second class. "
                "If it is a quantity, give --tolerance."
            )
        if trial.batches and subject.modality.reference:
            messages += _against_modality_reference(trial, backend, subject.batch(rows).stored)
        elif trial.batches:
            messages += _against_own_runtime(trial, backend)
    if not network.offers(Need.WORDS):  # most weights of a small text model are its embeddings, which are in no layer
        messages += unassigned.notes(network.model.module, network.anatomy, network.model.source.layer_names)
    return messages


def _usable_inputs(subject: Subject, rows: np.ndarray) -> Tensor:
    """The inputs of these rows, less those that are not finite. The evaluation tells the user about such rows."""
    network = subject.network
    x, _ = subject.tensors(rows)
    finite = x.reshape(len(x), -1).isfinite().all(1)
    x = x[finite | network.space.gaps]
    return x if len(x) else network.decode(network.sample)


def _steadiness_notes(trial: BatchTrial) -> list[str]:
    """Notes on answers that change with the batch or from run to run, and on batches that the model cannot run."""
    messages = []
    if trial.depends_on_batch:
        if trial.anatomy.stray_axis == "batch":
            cause = "The model ends in a softmax over the batch. Take it over the classes, with dim=1."
        else:
            cause = (
                "Look for batch norm without running statistics, a softmax or mean over the batch, or quantization "
                "that takes its range from each batch."
            )
        messages.append(
            f"The model's answer for one row depends on the other rows of its batch: an output changed by up to "
            f"{trial.gap_between_batches:.3g} when the other rows were changed. Accuracy and all other results "
            f"therefore depend "
            f"on --batch-size and on the order of the rows. {cause}"
        )
    elif trial.gap_between_batches > trial.tolerance and trial.gap_between_runs > trial.tolerance:
        messages.append(
            f"The model's outputs changed by up to {trial.gap_between_runs:.3g} when the same rows were run again, so "
            "the results may not repeat. Turn off its randomness in eval mode, and any state that it keeps between "
            "calls."
        )
    if trial.errors:
        messages.append(f"{trial.errors[0]} A run stops if it comes to such a batch; --batch-size changes their sizes.")
    return messages


def _against_modality_reference(trial: BatchTrial, backend: Torch, stored: np.ndarray) -> list[str]:
    """Compares with the way in which users of this modality run a model, one row at a time."""
    modality = trial.network.space.modality
    reference = _Reference(modality.reference)
    try:
        results = backend.unwatched(partial(modality.one_by_one, trial.network, stored))
        outputs = torch.cat([backend.prediction(result, trial.x[:1]) for result in results])
    except Exception as error:  # the user's own code, which can raise anything
        return [_not_compared(reference, error)]
    return _difference_notes(trial, [outputs[rows] for rows in trial.batches], reference)


def _against_own_runtime(trial: BatchTrial, backend: Torch) -> list[str]:
    """Compares with the model's own runtime. A torch module, and a model whose runtime fails, is called plainly."""
    runs: list[tuple[_Reference, Callable[[list[Tensor]], list[Any]]]] = []
    if isinstance(backend.module, Native):
        runs.append((_Reference(backend.module.runtime), partial(_run_natively, backend, backend.module)))
    runs.append((PLAIN_CALL, partial(_run_plainly, backend)))

    dtype = trial.x.dtype if backend.feed else backend.input_dtype
    # Images of several sizes are run one by one, as their users do.
    parts = [[row] for rows in trial.batches for row in rows] if backend.feed and backend.decoder else trial.batches
    messages = []
    for reference, run in runs:
        batches = [trial.x[rows].to(dtype).contiguous() for rows in parts]
        try:
            results = [ops.swap(result, _from_numpy) for result in run(batches)]
            outputs = [backend.prediction(result, x) for result, x in zip(results, batches, strict=True)]
        except Exception as error:  # another runtime, or the user's own code, can raise anything
            messages.append(_not_compared(reference, error))
        else:
            if parts is not trial.batches:
                outputs = list(torch.cat(outputs).split([len(rows) for rows in trial.batches]))
            return messages + _difference_notes(trial, outputs, reference)
    return messages


def _run_natively(backend: Torch, module: Native, batches: list[Any]) -> list[Any]:
    if backend.feed:  # it is given a function in place of the module, to get the arguments that it would pass
        batches = [backend.feed(lambda *inputs: inputs, x) for x in batches]
    return backend.unwatched(partial(module.native, batches))


def _run_plainly(backend: Torch, batches: list[Tensor]) -> list[Any]:
    call_module = partial(call, backend.module, feed=backend.feed, dtype=backend.input_dtype)
    return [backend.unwatched(partial(call_module, x)) for x in batches]


def _from_numpy(leaf: Any) -> Any:
    return torch.tensor(leaf) if isinstance(leaf, np.ndarray) else leaf


def _not_compared(reference: _Reference, error: Exception) -> str:
    return (
        f"The comparison of our outputs with those of {reference.name} could not be made ({brief(error)}). "
        "Check that the accuracy is the one that you know."
    )


def _difference_notes(trial: BatchTrial, outputs: Sequence[Tensor], reference: _Reference) -> list[str]:
    """A note if the reference's `outputs` for the trial's batches differ from ours."""
    reference_answers = [trial.comparable(out) for out in outputs]
    our_shapes = [tuple(answer.shape) for answer in trial.answers]
    reference_shapes = [tuple(answer.shape) for answer in reference_answers]
    if our_shapes != reference_shapes:
        return [
            f"Our outputs have the shapes {our_shapes}, but those of {reference.name} differ: {reference_shapes}. "
            f"{reference.advice}"
        ]

    gaps = [largest_gap(ours, theirs) for ours, theirs in zip(trial.answers, reference_answers, strict=True)]
    differing_sizes = {len(rows) for rows, gap in zip(trial.batches, gaps, strict=True) if trial.matters(gap)}
    ours = torch.cat(trial.answers)
    theirs = torch.cat(reference_answers)
    if not differing_sizes:
        return _misreading_notes(trial, ours, theirs, reference)

    how_much = f"by up to {max(gaps):.3g}" if np.isfinite(max(gaps)) else "in that only one of them is a finite number"
    sizes = " or ".join(map(str, sorted(differing_sizes)))
    classes = ""
    if trial.network.offers(Need.CLASS_SCORES):
        changed = int((_predicted_classes(trial, ours) != _predicted_classes(trial, theirs)).sum())
        classes = f" The predicted class differs in {changed} of {len(ours)} answers."
    return [
        f"Our outputs differ from those of {reference.name} {how_much}, where rounding would explain "
        f"{trial.tolerance:.1g}. They differ when {sizes} of your rows are run together.{classes} "
        f"The results describe the model as we run it. {reference.advice}"
    ]


def _misreading_notes(trial: BatchTrial, ours: Tensor, theirs: Tensor, reference: _Reference) -> list[str]:
    """A note if the outputs agree, but we read another class from them than their argmax."""
    if not trial.network.offers(Need.CLASS_SCORES) or ours.shape[1] == 1:
        return []
    our_leaders = ours == ours.amax(1, keepdim=True)
    their_leaders = theirs == theirs.amax(1, keepdim=True)
    same_leaders = (our_leaders == their_leaders).all(1)
    our_classes = trial.network.task.outputs(torch.cat(trial.raw_outputs)).argmax(1).cpu()
    misread = int((same_leaders & (our_classes != theirs.argmax(1))).sum())
    if not misread:
        return []
    return [
        f"Our outputs agree with those of {reference.name}, but we take another class from them in {misread} of "
        f"{len(ours)} answers. {reference.advice}"
    ]


def _predicted_classes(trial: BatchTrial, answers: Tensor) -> Tensor:
    if answers.shape[1] > 1:
        return answers.argmax(1)
    threshold = 0.5 if trial.anatomy.closing else 0  # for a probability, or for a logit
    return answers[:, 0] > threshold
