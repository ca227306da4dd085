"""A network together with what it expects of its inputs."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neurofault.base.errors import InputError, choose
from neurofault.base.options import at_least
from neurofault.core.origin import ModelOrigin

Weights = Mapping[str, Tensor]  # by the names of `named_parameters()` and `named_buffers()`


@dataclass(frozen=True, eq=False)
class Model:
    """A torch module, its input bounds, its preprocessing and the meaning of its output.

    bounds: the least and greatest input, before `mean` and `std`. Integer images are mapped onto them.
    mean, std: one number, or one per channel or column. The module gets `(x - mean) / std`.
    classes: names of the outputs, in order.
    output: which position or key holds the prediction, when the module returns several things.
    tolerance: makes the task regression. An error above it is a failure.
    input_shape: of one input, without the batch axis. Found by trial when left out.
    channels: "bgr" reverses an image's colours. transpose: swaps its height and width. invert: swaps light and dark.
    columns: all of a table's columns, by name, in the order that the model takes them.
    These four are applied before `mean` and `std`.
    transformer: a fitted scikit-learn transformer or pipeline, which turns a table's rows into the module's inputs.
    tokenizer: makes it a text model of transformers. `input_shape` may then give the most tokens of a row.
    multi_label: each output is a label of its own, which is given where its logit is above 0.
    """

    module: nn.Module
    _: KW_ONLY
    bounds: tuple[float, float] | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    classes: Sequence[str] | None = None
    output: int | str | None = None
    tolerance: float | None = None
    input_shape: Sequence[int | None] | None = None
    channels: str = "rgb"
    transpose: bool = False
    invert: bool = False
    columns: Sequence[str] | None = None
    transformer: Any = None
    tokenizer: Any = None
    multi_label: bool = False
    origin: ModelOrigin = field(default_factory=ModelOrigin, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.module, nn.Module):
            raise InputError(
                f"A model needs a torch module, not a {type(self.module).__name__}. For files, use load_model."
            )
        bounds = self.bounds
        if bounds is not None and not (len(bounds) == 2 and -math.inf < bounds[0] < bounds[1] < math.inf):
            raise InputError(f"The bounds are {bounds}. Give --bounds LO HI, both finite, with LO below HI.")
        if self.mean is not None and not np.isfinite(self.mean).all():
            raise InputError(f"--mean is {self.mean}. Give finite numbers.")
        if self.std is not None and not (np.isfinite(self.std).all() and np.min(self.std) > 0):
            raise InputError(f"--std is {self.std}. Give numbers above 0.")
        choose(dict.fromkeys(("rgb", "bgr")), self.channels, "--channels")
        at_least("tolerance", self.tolerance, 0)
        if self.multi_label and self.tolerance is not None:
            raise InputError("--tolerance asks for regression, and --multi-label for labels. Give one of them.")
        for length in self.input_shape or ():
            at_least("input_shape", length, 1)

    def __repr__(self) -> str:
        return f"Model({self.origin.name or type(self.module).__name__})"


def with_weights(model: Model, weights: Weights) -> Model:
    """A copy of the model in which the named parameters and buffers have new values."""
    # Weight norm leaves computed tensors on modules, which deepcopy refuses.
    computed = [
        t for part in model.module.modules() for t in vars(part).values() if isinstance(t, Tensor) and t.grad_fn
    ]
    with torch.inference_mode(False), torch.no_grad():
        module = copy.deepcopy(model.module, {id(tensor): tensor.detach() for tensor in computed})
        for name, tensor in (*module.named_parameters(), *module.named_buffers()):
            if name in weights:
                tensor.copy_(weights[name])
    return replace(model, module=module)


def pick_device(name: str | torch.device | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        return torch.zeros(1, device=device).add(1).device
    except (RuntimeError, AssertionError, ImportError) as error:  # which one depends on the build of torch
        raise InputError(f"The device {name!r} is not available here. Use --device cpu.") from error
