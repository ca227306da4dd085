"""Attacks written by others, run by the Adversarial Robustness Toolbox: the fair judge of our own repairs."""

import logging
import math
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from neurofault.base.errors import require
from neurofault.core import Network, gradient
from neurofault.metrics import transforms

ATTACKS = ("fgsm", "pgd", "deepfool", "jsma", "autoattack")
UNBOUNDED = ("deepfool", "jsma")  # these take no distance: they stop at the first failure, however far
SQUARE_STEPS = 5000  # in each of 5 restarts
GRADIENT_ELEMENTS = 2**26  # that DeepFool holds at once: a gradient for each class and row


class _View(nn.Module):
    """The network as ART expects one: inputs from 0 to 1, and images with their channels first."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.image = network, network.space.kind == "image"
        self.low, self.span = network.tensor(network.space.low), network.tensor(network.space.span)
        self.frozen = network.tensor(network.space.frozen)

    def unit(self, x: Tensor) -> Tensor:
        unit = ((x - self.low) / self.span.clamp_min(1e-30)).clamp(0, 1)
        return transforms.as_images(unit, self.network.space) if self.image else unit

    def data(self, unit: Tensor) -> Tensor:
        return transforms.as_data(unit, self.network.space) if self.image else unit

    def forward(self, unit: Tensor) -> Tensor:
        x = self.low + self.span * self.data(unit.to(self.low.device))
        return self.network.run(x.detach().where(self.frozen, x))[0].to(unit.device)


def _art(name: str) -> ModuleType:
    # ART configures logging as it is imported, which would close every handler that the caller has.
    with patch("logging.config.dictConfig"):
        return require(f"art.{name}", "attacks")


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """ART draws from the global generators, which are put back afterwards."""
    states, level = (np.random.get_state(), random.getstate()), logging.getLogger("art").level
    np.random.seed(seed % 2**32)
    random.seed(seed)
    logging.getLogger("art").setLevel(logging.ERROR)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])
        logging.getLogger("art").setLevel(level)


def attack(network: Network, name: str, x: Tensor, y: Tensor, distance: float, seed: int) -> Tensor:
    """The change that the attack makes to each input, as a share of the range. It has not been judged."""
    network.task.require_classes(f"The attack {name}")
    view = _View(network)
    unit = view.unit(x).contiguous()
    with _seeded(seed):
        probe = unit[:1].clone().requires_grad_()
        gradient(view(probe).sum(), [probe])  # says so if there is none, where ART would crash
        classifier = _art("estimators.classification").PyTorchClassifier(
            view, nn.CrossEntropyLoss(), tuple(unit.shape[1:]), network.task.count, clip_values=(0.0, 1.0),
            device_type="gpu" if network.device.type == "cuda" else "cpu",
        )  # fmt: skip
        if distance == 0 and name not in UNBOUNDED:
            return torch.zeros_like(x)
        labels = None if name == "jsma" else network.task.ideal(y).cpu().numpy()
        frozen = network.space.frozen
        mask = {"mask": (~frozen).astype(np.float32)} if frozen.any() else {}  # keeps random starts off those columns
        built = _build(name, classifier, distance, network.batch_size, view.image)
        result = built.generate(unit.cpu().numpy(), labels, **mask)
    return view.data(network.tensor(result) - unit).nan_to_num(0)


def _build(name: str, classifier: Any, eps: float, batch: int, image: bool) -> Any:
    art, common = _art("attacks.evasion"), {"batch_size": batch, "verbose": False}
    if name == "fgsm":
        return art.FastGradientMethod(classifier, eps=eps, eps_step=eps, batch_size=batch)
    if name == "pgd":
        return art.ProjectedGradientDescent(
            classifier, eps=eps, eps_step=eps / 10, max_iter=40, num_random_init=1, **common
        )
    if name == "jsma":
        return art.SaliencyMapMethod(classifier, theta=1.0, gamma=0.1, **common)
    # With fewer gradients than classes, ART looks only at the likeliest classes, and misses nearer boundaries.
    classes, shape = classifier.nb_classes, classifier.input_shape
    rows = min(batch, max(GRADIENT_ELEMENTS // (classes * math.prod(shape)), 1))
    deepfool = partial(art.DeepFool, classifier, nb_grads=classes, batch_size=rows, verbose=False)
    if name == "deepfool":
        return deepfool(max_iter=50, epsilon=0.02)
    # ART's own list with its iterations and restarts, less the parts that this model or data cannot take. APGD's first
    # step is twice the distance, as in Croce and Hein (2020), where ART's is 0.1 whatever the distance.
    parts = [
        art.AutoProjectedGradientDescent(
            classifier, eps=eps, eps_step=2 * eps, max_iter=100, nb_random_init=5, loss_type=loss, **common
        )
        for loss in ["cross_entropy", "difference_logits_ratio"][: 1 + (classes > 2)]
    ]
    parts.append(deepfool(max_iter=100, epsilon=1e-3))
    if image and min(shape[1:]) > 1:
        share = min(0.8, (min(shape[1:]) - 1) ** 2 / math.prod(shape[1:]))  # a square must be less than either side
        parts.append(
            art.SquareAttack(classifier, eps=eps, max_iter=SQUARE_STEPS, p_init=share, nb_restarts=5, **common)
        )
    return art.AutoAttack(classifier, eps=eps, eps_step=eps / 10, attacks=parts, batch_size=batch)
