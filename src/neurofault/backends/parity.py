"""Checks on a few of the user's rows that we run the model that the user runs, and says where we do not."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from neurofault.backends.pytorch import Torch, call
from neurofault.base.errors import InputError, brief
from neurofault.core import Network, Subject
from neurofault.neurons import ops, unassigned

ROWS, COSTLY_ROWS, COSTLY = 8, 3, 1e9  # the last in multiply-adds for one input
# As a share of the largest output. Float32 kernels differ from each other by up to about 1e-5 in deep networks, and
# those of 16 bits by a few units of their rounding.
TOLERANCE, ROUNDINGS = 1e-4, 10


@runtime_checkable
class Native(Protocol):
    """A module of ours that stands for a model of another runtime."""

    runtime: str

    def native(self, batches: list[Any]) -> list[Any]:
        """What `forward` returns for each batch, as that runtime computes it. Several inputs come as a tuple."""


class _Trial:
    """Our answers to some rows, in batches of several sizes and with different companions."""

    def __init__(self, network: Network, x: Tensor) -> None:
        self.network, self.anatomy, count = network, network.anatomy, min(len(x), _rows(network))
        self.x, last = network.preprocess(x[:count]), count - 1
        groups = [(0, 1 % count), (0,), (last, 0)]
        if count > COSTLY_ROWS:
            groups = [tuple(range(count)), (0,), (last,), (last, 0, count // 2)]
        self.rounding = max(self.anatomy.rounding, torch.finfo(network.backend.dtype).eps)
        if x.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32":
            self.rounding = max(self.rounding, torch.finfo(torch.float16).eps)
        self.groups: list[list[int]] = []
        self.answers: list[Tensor] = []
        self.failures: list[str] = []
        self.scale = 0.0
        for group in map(list, dict.fromkeys(groups)):
            try:
                with suppress(torch.OutOfMemoryError):  # the run itself then takes smaller batches
                    self.answers.append(self._answer(self.x[group]))
                    self.groups.append(group)
            except InputError as error:
                self.failures.append(str(error))
        self.tolerance = max(TOLERANCE, ROUNDINGS * self.rounding) * self.scale

    def _answer(self, x: Tensor) -> Tensor:
        """From a pass that reads every layer, with the skipped softmax put back."""
        with torch.no_grad():
            out = self.network.backend.run(x, range(len(self.anatomy.layers)))[0]
        largest = _largest(out)
        for name in self.anatomy.closing:
            out = getattr(out, name)(*[1] * name.endswith("softmax"))
        out = self.comparable(out)
        self.scale = max(self.scale, largest, _largest(out))
        return out

    def comparable(self, out: Tensor) -> Tensor:
        """Logarithms of probabilities underflow sooner in one precision than in another."""
        return (out.exp() if self.anatomy.closing[-1:] in (("log",), ("log_softmax",)) else out).cpu()

    @cached_property
    def unsteadiness(self) -> float:
        """How much the answers change when the same batch is run again."""
        return _gap(self._answer(self.x[self.groups[0]]), self.answers[0])

    @cached_property
    def noise(self) -> float:
        """How much they change when the inputs are rounded otherwise, which a model may amplify without a fault."""
        if self.network.preprocess.feed:  # tokens and categories cannot be rounded otherwise
            return 0.0
        x = self.x[self.groups[0]]
        signs = torch.randn(x.shape, generator=torch.Generator().manual_seed(0)).sign().to(x.device)
        with suppress(InputError):
            return min(_gap(self._answer(x * (1 + self.rounding * signs)), self.answers[0]), self.scale / 20)
        return 0.0

    def matters(self, gap: float) -> bool:
        return gap > self.tolerance and gap > 4 * self.noise

    @cached_property
    def spread(self) -> float:
        """How much one row's answer differs between the batches."""
        first: dict[int, Tensor] = {}
        pairs = (pair for both in zip(self.groups, self.answers, strict=True) for pair in zip(*both, strict=True))
        return max((_gap(first.setdefault(row, answer), answer) for row, answer in pairs), default=0.0)

    @property
    def depends_on_batch(self) -> bool:
        return self.matters(self.spread) and self.spread > 4 * self.unsteadiness

    def against(self, theirs: Sequence[Tensor], who: str, advice: str) -> list[str]:
        """A note if the answers of `who` to the same batches differ from ours."""
        theirs = [self.comparable(out) for out in theirs]
        if (shapes := [tuple(out.shape) for out in theirs]) != (own := [tuple(out.shape) for out in self.answers]):
            return [f"Our outputs have the shapes {own}, but those of {who} differ: {shapes}. {advice}"]
        gaps = [_gap(*pair) for pair in zip(self.answers, theirs, strict=True)]
        sizes = sorted({len(group) for group, gap in zip(self.groups, gaps, strict=True) if self.matters(gap)})
        if not sizes:
            return []
        ours, other = torch.cat(self.answers), torch.cat(list(theirs))
        size = f"by up to {max(gaps):.3g}" if np.isfinite(max(gaps)) else "in that only one of them is a finite number"
        classes = ""
        if self.network.task.has_classes:
            changed = int((self._classes(ours) != self._classes(other)).sum())
            classes = f" The predicted class differs in {changed} of {len(ours)} answers."
        return [
            f"Our outputs differ from those of {who} {size}, where rounding would explain {self.tolerance:.1g}. "
            f"They differ when {' or '.join(map(str, sizes))} of your rows are run together.{classes} "
            f"The results describe the model as we run it. {advice}"
        ]

    def _classes(self, out: Tensor) -> Tensor:
        return out.argmax(1) if out.shape[1] > 1 else out[:, 0] > (0.5 if self.anatomy.closing else 0)


def _rows(network: Network) -> int:
    return COSTLY_ROWS if network.anatomy.cost > COSTLY else ROWS


def _largest(out: Tensor) -> float:
    return float(out.nan_to_num(0, 0, 0).abs().max())


def _gap(a: Tensor, b: Tensor) -> float:
    same = (a == b) | (a.isnan() & b.isnan())
    return float((a - b).abs().nan_to_num(torch.inf, torch.inf).masked_fill(same, 0).max())


def depends_on_batch(network: Network, x: Tensor) -> bool:
    """Whether the answer for a row changes with the other rows of its batch. `x` is as `Network.run` takes it."""
    return _Trial(network, x).depends_on_batch


def notes(subject: Subject) -> list[str]:
    """Where the model that we run, and look into, is not simply the user's. Most models get no note."""
    network, backend = subject.network, subject.network.backend
    x = subject.tensors(np.linspace(0, len(subject) - 1, min(len(subject), _rows(network))).astype(int))[0]
    x = x[x.reshape(len(x), -1).isfinite().all(1) | network.space.gaps]  # the evaluation names such rows
    trial = _Trial(network, x if len(x) else network.decode(network.sample))
    found = _steadiness(trial)
    if network.anatomy.stray_axis == "one unit":
        found.append(
            "The model ends in a softmax over one unit, so its output is the same for every input. "
            "Take the softmax over the classes, or use a sigmoid for a single output."
        )
    if isinstance(backend, Torch):
        if backend.lone_probability:
            found.append(
                "The model's one output stays between 0 and 1, so it is read as the probability of the second class. "
                "If it is a quantity, give --tolerance."
            )
        found += _differences(trial, backend) if trial.groups else []
    if network.space.kind == "text":  # most weights of a small one are its embeddings
        return found
    return found + unassigned.notes(network.model.module, network.anatomy, network.model.origin.layer_names)


def _steadiness(trial: _Trial) -> list[str]:
    found = []
    if trial.depends_on_batch:
        cause = (
            "The model ends in a softmax over the batch. Take it over the classes, with dim=1."
            if trial.anatomy.stray_axis == "batch"
            else "Look for batch norm without running statistics, a softmax or mean over the batch, or quantization "
            "that takes its range from each batch."
        )
        found.append(
            f"The model's answer for one row depends on the other rows of its batch: an output changed by up to "
            f"{trial.spread:.3g} with other companions. Accuracy and all other results therefore depend on "
            f"--batch-size and on the order of the rows. {cause}"
        )
    elif trial.spread > trial.tolerance and trial.unsteadiness > trial.tolerance:
        found.append(
            f"The model's outputs changed by up to {trial.unsteadiness:.3g} when the same rows were run again, so the "
            "results may not repeat. Turn off its randomness in eval mode, and any state that it keeps between calls."
        )
    if trial.failures:
        found.append(f"{trial.failures[0]} A run stops if it comes to such a batch; --batch-size changes their sizes.")
    return found


def _differences(trial: _Trial, backend: Torch) -> list[str]:
    """Against the model's own runtime. A torch module, and a model whose runtime fails, is called plainly."""
    module, found = backend.module, []

    def compare(who: str, run: Callable[[list[Tensor]], list[Any]], advice: str) -> bool:
        batches = [
            trial.x[group].to(trial.x.dtype if backend.feed else backend.dtype).contiguous() for group in trial.groups
        ]
        try:
            results = [ops.swap(result, _from_numpy) for result in run(batches)]
            theirs = [backend.prediction(result, len(x)) for result, x in zip(results, batches, strict=True)]
        except Exception as error:  # another runtime, or the user's own code, can raise anything
            found.append(
                f"The comparison of our outputs with those of {who} could not be made ({brief(error)}). "
                "Check that the accuracy is the one that you know."
            )
            return False
        found.extend(trial.against(theirs, who, advice))
        return True

    def plainly(batches: list[Tensor]) -> list[Any]:
        return [backend.unwatched(partial(call, module, x, backend.feed, dtype=backend.dtype)) for x in batches]

    def natively(batches: list[Any]) -> list[Any]:
        batches = [backend.feed(lambda *inputs: inputs, x) for x in batches] if backend.feed else batches
        return backend.unwatched(partial(cast(Native, module).native, batches))

    advice = "Compare the accuracy with your own before you rely on them"
    if not isinstance(module, Native) or not compare(module.runtime, natively, f"{advice}."):
        compare(
            "a plain call of the module in eval mode",
            plainly,
            f"{advice}, and look for randomness, an eval() that changes more than the mode, or padded attention.",
        )
    return found


def _from_numpy(leaf: Any) -> Any:
    return torch.tensor(leaf) if isinstance(leaf, np.ndarray) else leaf
