"""The tables of methods, by the names that --method takes, and the rows that join several. Free of torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from neurofault.core import Need
from neurofault.core.options import option
from neurofault.diagnosis.localizers.methods import LocalizerMethod, Refit
from neurofault.diagnosis.repairs.methods import (
    ABOUT_RATE,
    BatchNorm,
    Finetune,
    Harden,
    Rebalance,
    RepairMethod,
    Revive,
    Unlearn,
)
from neurofault.papers.methods import (
    RETRAINING_EPOCHS,
    RETRAINING_RATE,
    DeepFault,
    DeepHunter,
    DeepSensor,
    DeepXplore,
    DLFuzz,
    DStar,
    Ochiai,
    Random,
    Shapley,
    Tarantula,
)
from neurofault.search.methods import GeneratorMethod, Noise, Rivals

if TYPE_CHECKING:
    from neurofault.diagnosis.repairs.request import Patch, Request

LOCALIZERS: dict[str, type[LocalizerMethod]] = {
    "refit": Refit,
    "tarantula": Tarantula,
    "ochiai": Ochiai,
    "dstar": DStar,
    "shapley": Shapley,
    "random": Random,
}

GENERATORS: dict[str, type[GeneratorMethod]] = {
    "rivals": Rivals,
    "deepfault": DeepFault,
    "deepsensor": DeepSensor,
    "deepxplore": DeepXplore,
    "dlfuzz": DLFuzz,
    "deephunter": DeepHunter,
    "noise": Noise,
}


@dataclass(frozen=True, kw_only=True)
class Neurons(RepairMethod):
    """Refits the top-ranked neurons, as few as do the job. Every other weight stays bit for bit."""

    needs = "gradients; a few mistakes"
    costs = "a few localizations"
    choose_for = "a broken neuron, one confusion, a backdoor whose triggered inputs you have"

    top: int = option(16, "the most neurons to change", least=1)
    localizer: str = option("refit", "supplies the ranking", choices=tuple(LOCALIZERS))
    # In Python it can also be a Ranking, or (layer, index) pairs.
    ranking: Any = option((), "the neurons to refit, such as 'conv1[4]', in place of the localizer's")
    requires = (Need.LONE_ROWS,)

    def repair(self, request: Request) -> Patch:
        from neurofault.diagnosis.repairs import neurons, rescale

        if request.subject.network.offers(Need.REGIONS):
            return rescale.repair(request)
        ranking = None if self.ranking == () else self.ranking
        if ranking is None and self.localizer != "refit":
            ranking = LOCALIZERS[self.localizer]().rank(request.subject, request.focus, self.top)
        return neurons.repair(request, self.top, ranking)


@dataclass(frozen=True, kw_only=True)
class Retrain(RepairMethod):
    """DeepSensor, section 6.2: trains all weights on seeds and one fixed generated example of each."""

    needs = "gradients"
    costs = "one generation, and 20 epochs of 1,000 inputs"
    choose_for = "reproducing DeepSensor"
    against_perturbation = True

    generator: str = option("deepsensor", "makes the examples", choices=(*GENERATORS, "pgd"))
    seeds: int = option(500, "how many seeds to train on", least=1)
    epochs: int = option(RETRAINING_EPOCHS, "passes over the training inputs", least=1)
    rate: float = option(RETRAINING_RATE, ABOUT_RATE, least=0)

    def repair(self, request: Request) -> Patch:
        from neurofault.papers.deepsensor import retraining

        generator = None if self.generator == "pgd" else GENERATORS[self.generator]()
        return retraining.retrain(request, generator, self.seeds, self.epochs, self.rate)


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
