"""Attacks of the Adversarial Robustness Toolbox, on the bare module."""

import numpy as np
import torch
from art.attacks.evasion import AutoProjectedGradientDescent, ProjectedGradientDescent
from art.estimators.classification import PyTorchClassifier

import neurofault as nf
from benchmarks.subjects import Bare


def classifier(model: nf.Model, x: torch.Tensor) -> PyTorchClassifier:
    np.random.seed(0)
    loss = torch.nn.CrossEntropyLoss()
    return PyTorchClassifier(Bare(model), loss, tuple(x.shape[1:]), 10, clip_values=(0.0, 1.0), device_type="cpu")


def apgd(model: nf.Model, x: torch.Tensor, y: np.ndarray, distance: float) -> int:
    """How many seeds one run of 100 steps breaks."""
    peer = classifier(model, x)
    attack = AutoProjectedGradientDescent(
        peer, eps=distance, eps_step=2 * distance, max_iter=100, nb_random_init=1, batch_size=64,
        loss_type="cross_entropy", verbose=False,
    )  # fmt: skip
    return int((peer.predict(attack.generate(x.contiguous().numpy(), np.eye(10)[y])).argmax(1) != y).sum())


def pgd(model: nf.Model, x: torch.Tensor, y: np.ndarray, distance: float, steps: int, targeted: bool) -> np.ndarray:
    """The predictions after the attack. With `targeted`, y holds the targets."""
    peer = classifier(model, x)
    attack = ProjectedGradientDescent(
        peer, eps=distance, eps_step=distance / 10, max_iter=steps, targeted=targeted, num_random_init=1,
        batch_size=64, verbose=False,
    )  # fmt: skip
    return peer.predict(attack.generate(x.contiguous().numpy(), np.eye(10, dtype=np.float32)[y])).argmax(1)


def pgd_for_each_class(model: nf.Model, x: torch.Tensor, y: np.ndarray, distance: float) -> int:
    """Failures of 100-step targeted PGD, run for each wrong class and counted once per seed and class."""
    seeds, offsets = np.divmod(np.arange(9 * len(y)), 9)
    found = pgd(model, x[seeds], (y[seeds] + offsets + 1) % 10, distance, 100, targeted=True)
    return len({(seed, label) for seed, label in zip(seeds, found, strict=True) if label != y[seed]})
