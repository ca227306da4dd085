"""A network with its data, as a user would give them to `diagnose`."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import neurofault as nf
from neurofault.api.run import RunOptions, opened

Rows = tuple[np.ndarray, np.ndarray]
BATCH = 64
MOST_TRAIN_ROWS = 3000  # that are given with `train=`


@dataclass(frozen=True)
class Recipe:
    steps: int = 600
    rate: float = 5e-3
    seed: int = 0
    softmax_first: bool = False  # a bug: the loss gets probabilities in place of logits


@dataclass(frozen=True, eq=False)
class Setup:
    name: str
    modality: str
    task: str
    data: Rows
    train: Rows
    options: dict = field(default_factory=dict)  # of `nf.Model`
    build: Callable[[], nn.Module] | None = None  # None for a published model, which is never trained here
    recipe: Recipe = Recipe()
    module: nn.Module | None = None
    file: Path | None = None  # of a published model
    is_quick: bool = True  # it trains in a second or two, so faults of training can be planted in it
    gives_train: bool = False
    gives_fit: bool = False
    groups: np.ndarray | None = None
    columns: tuple[str, ...] = ()
    sample_rate: int | None = None
    spoiled: tuple[str, ...] = ()  # the layers that were never loaded
    skipped: tuple[str, ...] = ()  # the causes that are left out of the table

    def model(self) -> nf.Model:
        if self.file:
            return nf.load_model(self.file, **self.options)
        return nf.Model(self.module, task=self.task, **self.options)

    def as_data(self, rows: Rows, groups: np.ndarray | None = None) -> nf.Data:
        x, y = rows
        if self.columns:
            x = pd.DataFrame(x, columns=list(self.columns))
        elif self.modality == "text":
            x = x.tolist()
        return nf.Data(x, y, sample_rate=self.sample_rate, groups=None if groups is None else {"group": groups})

    def arguments(self) -> dict:
        """Those of `nf.diagnose`."""
        train = tuple(part[:MOST_TRAIN_ROWS] for part in self.train)
        return {
            "model": self.model(),
            "data": self.as_data(self.data, self.groups),
            "train": self.as_data(train) if self.gives_train else None,
            "fit": partial(fit, self) if self.gives_fit else None,
        }

    def score(self, rows: Rows | None = None) -> float:
        with opened(self.model(), self.as_data(rows or self.data), RunOptions(), to_examine=True) as run:
            return run.subject.score

    def inputs(self, x: np.ndarray) -> Tensor:
        """Stored rows as the module gets them."""
        if self.modality == "text":
            return self.options["tokenizer"](x.tolist(), padding=True, return_tensors="pt")["input_ids"]
        inputs = torch.from_numpy(x.astype(np.float32))
        shape = (-1,)
        if self.modality == "image":
            low, high = self.options.get("bounds", (0, 1))
            inputs = inputs[:, None] if inputs.ndim == 3 else inputs.permute(0, 3, 1, 2)
            inputs = low + (high - low) / 255 * inputs
            shape = (-1, 1, 1)
        mean = torch.tensor(self.options.get("mean", 0)).view(shape)
        std = torch.tensor(self.options.get("std", 1)).view(shape)
        return ((inputs - mean) / std).float()


def trained(setup: Setup, **changes: object) -> Setup:
    """The setup with a module that was trained on its training rows. The weights are kept in the cache."""
    setup = replace(setup, recipe=replace(setup.recipe, **changes))
    with torch.random.fork_rng([]):
        torch.manual_seed(setup.recipe.seed)
        module = setup.build()
        x = setup.inputs(setup.train[0])
        y = torch.from_numpy(setup.train[1])
        path = _cached(repr(module), setup.recipe, x.numpy().tobytes(), y.numpy().tobytes())
        if not path.exists():
            _train(setup, module.train(), x, y)
            draft = path.with_suffix(f".{os.getpid()}")
            save_file({key: value.contiguous() for key, value in module.state_dict().items()}, draft)
            draft.replace(path)
    module.load_state_dict(load_file(path))
    module = module.eval().requires_grad_(setup.gives_fit)
    return replace(setup, module=module[:-2] if setup.task == "embedding" else module)


def fit(setup: Setup, module: nn.Module) -> None:
    """The training, as a user would give it."""
    _train(setup, module.train().requires_grad_(), setup.inputs(setup.train[0]), torch.from_numpy(setup.train[1]))


def _cached(*contents: object) -> Path:
    digest = hashlib.sha256()
    for part in contents:
        digest.update(part if isinstance(part, bytes) else repr(part).encode())
    folder = Path(os.environ.get("NEUROFAULT_CACHE", Path.home() / ".cache/neurofault"), "causes")
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{digest.hexdigest()[:16]}.safetensors"


def _train(setup: Setup, module: nn.Module, x: Tensor, y: Tensor) -> None:
    """AdamW with a falling rate. An embedding is trained as a classifier, whose last layer is then taken off."""
    if setup.modality == "audio":  # the first layer has no weights, so the spectrograms are made once
        x = torch.cat([module[0](part) for part in x.split(250)])
        module = module[1:]
    recipe = setup.recipe
    optimizer = torch.optim.AdamW(module.parameters(), recipe.rate, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, recipe.steps)
    for _ in range(recipe.steps):
        rows = torch.randint(len(x), (BATCH,))
        optimizer.zero_grad()
        _loss(setup, _outputs(setup, module, x[rows]), y[rows]).backward()
        optimizer.step()
        schedule.step()


def _outputs(setup: Setup, module: nn.Module, x: Tensor) -> Tensor:
    out = module(input_ids=x, attention_mask=x != 0) if setup.modality == "text" else module(x)
    out = getattr(out, "logits", out)
    return out.softmax(1) if setup.recipe.softmax_first else out


def _loss(setup: Setup, out: Tensor, y: Tensor) -> Tensor:
    if setup.task == "regression":
        return F.mse_loss(out, y)
    if setup.task == "multi-label":
        return F.binary_cross_entropy_with_logits(out, y.float())
    return F.cross_entropy(out, y)
