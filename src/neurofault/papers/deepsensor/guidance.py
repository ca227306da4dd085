"""What steers DeepSensor's swarm: the paper's fitness (equation 6), or one of the controls that it is compared with."""

from dataclasses import dataclass

import torch
from torch import Tensor

from neurofault.core import log_odds
from neurofault.core.anatomy import Anatomy
from neurofault.core.devices import precise
from neurofault.core.judging import WITH_GRADIENT
from neurofault.papers.deepsensor.settings import DeepSensorSettings
from neurofault.search.judge import Response, Search

RANDOM_SHARE = 0.1  # of the neurons, which the guidance `random` raises


def fitness(shapley_values: Tensor, anatomy: Anatomy, settings: DeepSensorSettings) -> Tensor:
    """For each row, the share of the neurons that are excitable (Definition 3 and equation 6).

    The paper names no scaling of the values. But as they are they sum to the change in loss, so that hardly one is
    above its lambda of 0.5, while it reports that 37% are. Of the scalings within each layer, `mean` comes nearest to
    that share. `range` is the one in the authors' script, and makes most neurons excitable, the silent ones included.
    """
    scale = _by_mean if settings.scaling == "mean" else _by_range
    scaled = torch.cat([scale(layer) for layer in shapley_values.split(anatomy.sizes, 1)], 1)
    # Where a layer's values are all 0, the scaled ones are no numbers, and so none of them is excitable.
    is_excitable = scaled > settings.excitable
    return is_excitable.float().mean(1)


def _by_mean(values: Tensor) -> Tensor:
    return values / values.abs().mean(1, keepdim=True)


def _by_range(values: Tensor) -> Tensor:
    least = values.amin(1, keepdim=True)
    greatest = values.amax(1, keepdim=True)
    return (values - least) / (greatest - least)


def cost(settings: DeepSensorSettings) -> int:
    """The queries that it takes to judge one particle."""
    return WITH_GRADIENT if settings.uses_fitness else 1


@dataclass(frozen=True)
class Judged:
    """Both are (seeds, particles)."""

    fitness: Tensor  # 0 for a guidance that does not measure it
    merit: Tensor  # what positions are compared by


class Guide:
    """Judges the particles of a search's swarms."""

    def __init__(self, search: Search, settings: DeepSensorSettings) -> None:
        self.search = search
        self.settings = settings
        self.anatomy = search.network.anatomy
        self.read = search.network.all_layers if settings.guidance == "random" else ()
        self.on_seeds = self._evaluate(search.everyone, torch.zeros_like(search.x))
        self.raised = self._random_neurons() if self.read else None
        self.loss_weight: Tensor | None = None  # (seeds, 1), for the guidance `both`

    def judge(self, seeds: Tensor, position: Tensor) -> Judged:
        """`position` is (seeds, particles, ...)."""
        shape = position.shape[:2]
        who = seeds.repeat_interleave(shape[1])
        response = self._evaluate(who, position.flatten(0, 1))
        # On the seed itself the values are rounding errors, which the scaling would blow up.
        shares = self._fitness(who, response).view(shape) * position.flatten(2).any(2)
        # The log odds rank particles as the loss does, and do not round to 0 where the model is sure.
        loss = -precise(log_odds(response.scores, self.search.label[who])).view(shape)

        merit = shares
        if self.settings.guidance == "loss":
            merit = loss
        elif self.settings.guidance == "both":
            merit = shares + self._loss_weight(shares, loss)[seeds] * loss
        elif self.settings.guidance == "none":
            merit = self.search.uniform(seeds, shape[1])
        elif self.raised is not None:
            merit = response.values.gather(1, self.raised[who]).mean(1).view(shape)
        return Judged(shares, precise(merit).nan_to_num(-torch.inf))

    def _evaluate(self, who: Tensor, change: Tensor) -> Response:
        return self.search.evaluate(who, change, gates=self.settings.uses_fitness, read=self.read)

    def _fitness(self, who: Tensor, response: Response) -> Tensor:
        if not self.settings.uses_fitness:
            return torch.zeros_like(response.loss)
        # Exact Shapley values take a pass for each coalition. In their place stands each neuron's marginal contribution
        # to the whole network, to first order: the gradient of the loss by its gate, less that on the seed.
        contributions = response.gradient - self.on_seeds.gradient[who]
        return fitness(contributions, self.anatomy, self.settings)

    def _loss_weight(self, shares: Tensor, loss: Tensor) -> Tensor:
        """Gives the loss the same spread as the fitness has among each swarm's first positions."""
        if self.loss_weight is None:
            one_neuron = 1 / self.anatomy.neurons
            spread = shares.std(1, correction=0, keepdim=True).clamp_min(one_neuron)
            self.loss_weight = (spread / loss.std(1, correction=0, keepdim=True)).nan_to_num(1, 1)
        return self.loss_weight

    def _random_neurons(self) -> Tensor:
        """Each seed's own, (seeds, count)."""
        count = max(round(RANDOM_SHARE * self.anatomy.neurons), 1)
        return self.search.uniform(self.search.everyone, self.anatomy.neurons).topk(count, 1).indices
