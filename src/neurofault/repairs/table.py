"""The repairs and their settings. Free of torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from neurofault.base.options import Method, option
from neurofault.generators.table import GENERATORS
from neurofault.localizers.table import LOCALIZERS

if TYPE_CHECKING:
    from neurofault.repairs.request import Patch, Request

_RATE = "the learning rate, as a share of each tensor's typical weight"


@dataclass(frozen=True, kw_only=True)
class RepairMethod(Method):
    against_perturbation: ClassVar[bool] = False  # judged by a fresh search, instead of by the data's own failures

    def repair(self, request: Request) -> Patch:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Neurons(RepairMethod):
    """Refits the top-ranked neurons, as few as do the job. Every other weight stays bit for bit."""

    needs = "gradients; a few failures"
    costs = "a few localizations"
    choose_for = "a broken neuron, one confusion, a backdoor whose triggered inputs you have"

    top: int = option(16, "the most neurons to change", least=1)
    localizer: str = option("refit", "supplies the ranking", choices=tuple(LOCALIZERS))
    ranking: Any = None  # a Ranking, or (layer, index) pairs, in place of the localizer's

    def repair(self, request: Request) -> Patch:
        from neurofault.repairs import neurons

        return neurons.repair(request, self)


@dataclass(frozen=True, kw_only=True)
class Retrain(RepairMethod):
    """DeepSensor, section 6.2: trains all weights on seeds and one fixed generated example of each."""

    needs = "gradients"
    costs = "one generation, and 20 epochs of 1,000 inputs"
    choose_for = "reproducing DeepSensor"
    against_perturbation = True

    generator: str = option("deepsensor", "makes the examples", choices=(*GENERATORS, "pgd"))
    seeds: int = option(500, "how many seeds to train on", least=1)
    epochs: int = option(20, "passes over the training inputs", least=1)
    rate: float = option(0.01, _RATE, least=0)

    def repair(self, request: Request) -> Patch:
        from neurofault.repairs import training

        return training.retrain(request, self)


@dataclass(frozen=True, kw_only=True)
class Harden(RepairMethod):
    """Trains all weights on inputs and on failures that are generated anew for every batch."""

    needs = "gradients; thousands of inputs"
    costs = "about 25 queries an input and epoch"
    choose_for = "robustness to small changes"
    against_perturbation = True

    seeds: int = option(20_000, "the most inputs to train on", least=1)
    epochs: int = option(4, "passes over the training inputs", least=1)
    rate: float = option(0.03, _RATE, least=0)

    def repair(self, request: Request) -> Patch:
        from neurofault.repairs import training

        return training.harden(request, self)


@dataclass(frozen=True, kw_only=True)
class Finetune(RepairMethod):
    """The control: plain training of all weights on the data."""

    needs = "gradients"
    costs = "3 queries an input and epoch"
    choose_for = "a baseline for `neurons`; damage that is spread out"

    epochs: int = option(5, "passes over the training inputs", least=1)
    rate: float = option(0.01, _RATE, least=0)

    def repair(self, request: Request) -> Patch:
        from neurofault.repairs import training

        return training.finetune(request, self)


@dataclass(frozen=True, kw_only=True)
class BatchNorm(RepairMethod):
    """Recomputes the stored means and variances of batch norm layers. No weight changes."""

    needs = "batch norm layers"
    costs = "one forward pass"
    choose_for = "stale statistics"

    def repair(self, request: Request) -> Patch:
        from neurofault.repairs import batch_norm

        return batch_norm.repair(request)


@dataclass(frozen=True, kw_only=True)
class Rebalance(RepairMethod):
    """Shifts the output bias of classes that are answered far too seldom."""

    needs = "classes; a bias in the output layer"
    costs = "two forward passes"
    choose_for = "a class that was rare in training"

    def repair(self, request: Request) -> Patch:
        from neurofault.repairs import rebalance

        return rebalance.repair(request)


@dataclass(frozen=True, kw_only=True)
class Revive(RepairMethod):
    """Refits the biases of neurons that never fire, and trains all weights too if that is better."""

    needs = "gradients"
    costs = "36 queries an input"
    choose_for = "dead neurons"

    def repair(self, request: Request) -> Patch:
        from neurofault.repairs import revive

        return revive.repair(request)


@dataclass(frozen=True, kw_only=True)
class Unlearn(RepairMethod):
    """Trains all weights to ignore a backdoor's recovered triggers, and searches again until no class stands out."""

    needs = "gradients; classes; 100 clean inputs, and better thousands"
    costs = "two searches for triggers, and about 150,000 queries a round"
    choose_for = "a backdoor, when you have no triggered inputs"

    steps: int = option(480, "steps of training in each round", least=1)
    rounds: int = option(3, "the most rounds of training and searching again", least=1)
    rate: float = option(0.015, _RATE, least=0)

    def repair(self, request: Request) -> Patch:
        from neurofault.repairs import unlearn

        return unlearn.repair(request, self)


REPAIRS: dict[str, type[RepairMethod]] = {
    "neurons": Neurons,
    "batch-norm": BatchNorm,
    "rebalance": Rebalance,
    "revive": Revive,
    "unlearn": Unlearn,
    "retrain": Retrain,
    "harden": Harden,
    "finetune": Finetune,
}
