"""The repairs and their settings. Importing this module does not import torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from neurofault.core import Need
from neurofault.core.options import Method, option

if TYPE_CHECKING:
    from neurofault.diagnosis.repairs.request import Patch, Request

ABOUT_RATE = "the learning rate, as a share of each tensor's typical weight"


@dataclass(frozen=True, kw_only=True)
class RepairMethod(Method):
    against_perturbation: ClassVar[bool] = False  # judged by a fresh search, instead of by the data's own failures

    def repair(self, request: Request) -> Patch:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Harden(RepairMethod):
    """Trains all weights on inputs and on failures that are generated anew for every batch."""

    needs = "gradients; thousands of inputs"
    costs = "about 25 queries an input and epoch"
    choose_for = "robustness to small changes"
    against_perturbation = True

    seeds: int = option(20_000, "the most inputs to train on", least=1)
    epochs: int = option(4, "passes over the training inputs", least=1)
    rate: float = option(0.03, ABOUT_RATE, least=0)

    def repair(self, request: Request) -> Patch:
        from neurofault.diagnosis.repairs import training

        return training.harden(request, seeds=self.seeds, epochs=self.epochs, rate=self.rate)


@dataclass(frozen=True, kw_only=True)
class Finetune(RepairMethod):
    """The control: plain training of all weights on the data."""

    needs = "gradients"
    costs = "3 queries an input and epoch"
    choose_for = "a baseline for `neurons`; damage that is spread out"

    epochs: int = option(5, "passes over the training inputs", least=1)
    rate: float = option(0.01, ABOUT_RATE, least=0)

    def repair(self, request: Request) -> Patch:
        from neurofault.diagnosis.repairs import training

        return training.finetune(request, epochs=self.epochs, rate=self.rate)


@dataclass(frozen=True, kw_only=True)
class BatchNorm(RepairMethod):
    """Recomputes the stored means and variances of batch norm layers. No weight changes."""

    needs = "batch norm layers"
    costs = "one forward pass"
    choose_for = "stale statistics"
    requires = ()

    def repair(self, request: Request) -> Patch:
        from neurofault.diagnosis.repairs import batch_norm

        return batch_norm.repair(request)


@dataclass(frozen=True, kw_only=True)
class Rebalance(RepairMethod):
    """Shifts the output bias of classes that are answered far too seldom."""

    needs = "classes; a bias in the output layer"
    costs = "two forward passes"
    choose_for = "a class that was rare in training"

    def repair(self, request: Request) -> Patch:
        from neurofault.diagnosis.repairs import rebalance

        return rebalance.repair(request)


@dataclass(frozen=True, kw_only=True)
class Revive(RepairMethod):
    """Refits the biases of neurons that never fire, and trains all weights too if that is better."""

    needs = "gradients"
    costs = "36 queries an input"
    choose_for = "dead neurons"
    requires = (Need.LONE_ROWS,)

    def repair(self, request: Request) -> Patch:
        from neurofault.diagnosis.repairs import revive

        return revive.repair(request)


@dataclass(frozen=True, kw_only=True)
class Unlearn(RepairMethod):
    """Trains all weights to ignore a backdoor's recovered triggers, and searches again until no class stands out."""

    needs = "gradients; classes; 100 clean inputs, and better thousands"
    costs = "two searches for triggers, and about 150,000 queries a round"
    choose_for = "a backdoor, when you have no triggered inputs"

    steps: int = option(480, "steps of training in each round", least=1)
    rounds: int = option(3, "the most rounds of training and searching again", least=1)
    rate: float = option(0.015, ABOUT_RATE, least=0)

    def repair(self, request: Request) -> Patch:
        from neurofault.diagnosis.repairs import unlearn

        return unlearn.repair(request, steps=self.steps, rounds=self.rounds, rate=self.rate)
