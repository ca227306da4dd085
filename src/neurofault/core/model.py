"""A network together with what it expects of its inputs."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neurofault.core.errors import InputError, brief, choose
from neurofault.core.guess import Guess
from neurofault.core.imports import Imports
from neurofault.core.options import BOX_FORMATS, OF_TARGETS, POOLINGS, TARGET_TRANSFORMS, at_least, share
from neurofault.core.sources import ModelSource, Preprocessor

Weights = Mapping[str, Tensor]  # by the names of `named_parameters()` and `named_buffers()`


@dataclass(frozen=True, eq=False)
class Model:
    """A torch module, its input bounds, its preprocessing and the meaning of its output.

    bounds: the least and greatest input, before `mean` and `std`. Integer images are mapped onto them.
    mean, std: one number, or one per channel or column. The module gets `(x - mean) / std`.
    classes: names of the outputs, in order.
    output: which position or key holds the prediction, when the module returns several things.
    tolerance: makes the task regression. An error above it is a failure.
    target_mean, target_std: for a regression on scaled targets. Its answer is `output * target_std + target_mean`.
    target_transform: "log" or "log1p", if the targets went through that before any scaling. The answer undoes it.
    input_shape: of one input, without the batch axis. Found by trial when left out.
    channels: "bgr" reverses an image's colours. transpose: swaps its height and width. invert: swaps light and dark.
    columns: all of a table's columns, by name, in the order that the model takes them.
    These four are applied before `mean` and `std`.
    transformer: a fitted scikit-learn transformer or pipeline, which turns a table's rows into the module's inputs.
    tokenizer: makes it a text model of transformers. `input_shape` may then give the most tokens of a row.
    swap_inputs: the names of two inputs of the module, each of which is to get what is meant for the other.
    multi_label: each output is a label of its own, which is given where its logit is above 0.
    task: "classification", "multi-label", "regression", "embedding", "detection" or "segmentation", where that is open.
    pooling: "cls", "mean", "max" or "last" makes one embedding of the vectors that the module returns for its tokens.
    decode: reads a detector's own head. It takes the list of a batch's outputs, and returns boxes and their scores.
    score_threshold: a detector's boxes with a lower score are dropped.
    nms: so are those whose IoU with a better box of their class is higher than this.
    output_boxes: how a detector writes its boxes, such as "cxcywh-shares".
    output_frame: for a detector that resizes images itself and does not undo that, how it does, as "letterbox:640".
    """

    module: nn.Module
    _: KW_ONLY
    bounds: tuple[float, float] | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    classes: Sequence[str] | None = None
    output: int | str | None = None
    tolerance: float | None = None
    target_mean: float | Sequence[float] | None = None
    target_std: float | Sequence[float] | None = None
    target_transform: str | None = None
    input_shape: Sequence[int | None] | None = None
    channels: str = "rgb"
    transpose: bool = False
    invert: bool = False
    columns: Sequence[str] | None = None
    transformer: Any = None
    tokenizer: Any = None
    swap_inputs: Sequence[str] | None = None
    multi_label: bool = False
    task: str | None = None
    pooling: str | None = None
    decode: Callable[[list[Tensor]], tuple[Tensor, Tensor]] | None = None
    score_threshold: float | None = None
    nms: float | None = None
    output_boxes: str | None = None
    output_frame: str | None = None
    # The rest is set by `load_model`.
    source: ModelSource = field(default_factory=ModelSource, repr=False)
    preprocessor: Preprocessor = field(default_factory=Preprocessor, repr=False)
    trained_on: frozenset[int] = field(default=frozenset(), repr=False)  # the `Subject.keys` of a repair's rows
    guesses: tuple[Guess, ...] = field(default=(), repr=False)
    imports: Imports | None = field(default=None, repr=False)  # of the folder that its code was loaded from

    def __post_init__(self) -> None:
        if not isinstance(self.module, nn.Module):
            raise InputError(
                f"A model needs a torch module, not a {type(self.module).__name__}. For files, use load_model."
            )
        bounds = self.bounds
        if bounds is not None and not (len(bounds) == 2 and -math.inf < bounds[0] < bounds[1] < math.inf):
            raise InputError(f"The bounds are {bounds}. Give --bounds LO HI, both finite, with LO below HI.")
        for name, mean in {"--mean": self.mean, "--target-mean": self.target_mean}.items():
            if mean is not None and not np.isfinite(mean).all():
                raise InputError(f"{name} is {mean}. Give finite numbers.")
        for name, std in {"--std": self.std, "--target-std": self.target_std}.items():
            if std is not None and not (np.isfinite(std).all() and np.min(std) > 0):
                raise InputError(f"{name} is {std}. Give numbers above 0.")
        if self.target_transform is not None:
            choose(dict.fromkeys(TARGET_TRANSFORMS), self.target_transform, "--target-transform")
        if self.tolerance is None and any(getattr(self, name) is not None for name in OF_TARGETS):
            raise InputError("--target-mean and the other options of targets are for a regression. Give --tolerance.")
        if self.classes is not None and not isinstance(self.classes, list | tuple):  # such as an encoder's array
            object.__setattr__(self, "classes", [str(name) for name in self.classes])
        choose(dict.fromkeys(("rgb", "bgr")), self.channels, "--channels")
        if self.pooling is not None:
            choose(dict.fromkeys(POOLINGS), self.pooling, "--pooling")
        if self.swap_inputs is not None and len(set(self.swap_inputs)) != 2:
            raise InputError("--swap-inputs takes the names of two inputs, as in attention_mask,token_type_ids.")
        if self.output_boxes is not None:
            choose(BOX_FORMATS, self.output_boxes, "--output-boxes")
        share("score_threshold", self.score_threshold)
        share("nms", self.nms)
        at_least("tolerance", self.tolerance, 0)
        for length in self.input_shape or ():
            at_least("input_shape", length, 1)

    def __repr__(self) -> str:
        return f"Model({self.source.name or type(self.module).__name__})"


def own_imports(model: Model) -> AbstractContextManager[None]:
    """The context in which to run the model's code, which may import its neighbours at any time."""
    return model.imports.active() if model.imports else nullcontext()


def with_weights(model: Model, weights: Weights) -> Model:
    """A copy of the model in which the named parameters and buffers have new values."""
    # Weight norm leaves computed tensors on modules, which deepcopy refuses.
    computed = []
    for part in model.module.modules():
        computed += [value for value in vars(part).values() if isinstance(value, Tensor) and value.grad_fn]
    with torch.inference_mode(False), torch.no_grad():
        module = copy.deepcopy(model.module, {id(tensor): tensor.detach() for tensor in computed})
        for name, tensor in (*module.named_parameters(), *module.named_buffers()):
            if name in weights:
                tensor.copy_(weights[name])
    return replace(model, module=module)


def pick_device(name: str | torch.device | None) -> torch.device:
    """The named device, or else the best that there is. A small sum shows that it works."""
    if not name:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).add(1).device
    except (RuntimeError, AssertionError, ImportError) as error:  # which one depends on the build of torch
        raise InputError(
            f"The device {str(name)!r} is not available here ({brief(error)}). Use --device cpu."
        ) from error
