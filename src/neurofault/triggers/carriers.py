"""The neurons that carry a trigger: with them silenced it fails, while clean inputs are answered as before."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from neurofault.core import Network, gradient, log_odds
from neurofault.triggers.descent import Hosts, Triggers

COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
STEPS, ROWS = 30, 16
WORTH = 3  # points of the trigger's success that must go for each point of accuracy
DRAWS = 4  # of random neurons, for the control


@dataclass(frozen=True)
class Trial:
    """Clean inputs `x` with their labels, and `triggered` inputs that are not of the class `label`."""

    network: Network
    x: Tensor
    y: Tensor
    triggered: Tensor
    label: int

    def _answers(self, x: Tensor, silent: np.ndarray) -> Tensor:
        gates = x.new_ones(1, self.network.anatomy.neurons)
        gates[0, silent] = 0
        return torch.cat(self.network.in_batches(len(x), lambda part: _gated(self.network, x[part], gates).argmax(1)))

    def success(self, silent: np.ndarray) -> float:
        return float((self._answers(self.triggered, silent) == self.label).float().mean())

    def accuracy(self, silent: np.ndarray) -> float:
        return float((self._answers(self.x, silent) == self.y).float().mean())

    def control(self, silent: np.ndarray, rng: np.random.Generator) -> float:
        """The mean success with as many other neurons silenced, drawn from the same layers."""
        depth = self.network.anatomy.depth
        layers = list(zip(*np.unique(depth[silent], return_counts=True), strict=True))
        free = ~np.isin(np.arange(len(depth)), silent)
        draws = ([rng.permutation(np.flatnonzero(free & (depth == at)))[:n] for at, n in layers] for _ in range(DRAWS))
        return float(np.mean([self.success(np.concatenate(one)) for one in draws]))


def _gated(network: Network, x: Tensor, gates: Tensor) -> Tensor:
    return network.run(x, gates=gates.expand(len(x), -1))[0]


def ranked(hosts: Hosts, trigger: Triggers) -> np.ndarray:
    """Neurons, by how far a descent on their gates closes them, to stop the trigger and keep the clean answers."""
    network = hosts.network
    gates, momentum, closed = (hosts.x.new_full((1, network.anatomy.neurons), value) for value in (1, 0, 0))
    for _ in range(STEPS):
        clean = hosts.x[torch.randint(len(hosts.x), (ROWS,), generator=hosts.draw)]
        x = torch.cat([clean, trigger.put(network, hosts.sample(trigger.labels, ROWS), hosts.draw)])
        wanted, marked = network.logits(clean).softmax(1).repeat(2, 1), torch.arange(len(x), device=x.device) >= ROWS

        @torch.enable_grad()
        def slope(part: slice, x: Tensor = x, wanted: Tensor = wanted, marked: Tensor = marked) -> Tensor:
            out = _gated(network, x[part], leaf := gates.clone().requires_grad_())
            kept = WORTH * F.cross_entropy(out, wanted[part], reduction="none")
            stopped = F.softplus(log_odds(out, trigger.labels.expand(len(out))) + 2)
            return gradient(stopped.where(marked[part], kept).sum(), [leaf])[0]

        slopes = torch.stack(network.in_batches(len(x), slope)).sum(0).nan_to_num(0, 0, 0)
        momentum = 0.7 * momentum + slopes * (gates > 0) / slopes.norm().clamp_min(1e-20)
        # Every gate opens a little again, so only those stay closed that keep earning it.
        gates.copy_((gates - 0.5 * momentum / momentum.norm().clamp_min(1e-20) + 0.03).clamp(0, 1))
        closed.lerp_(1 - gates, 0.2)
    return network.anatomy.best(closed[0].cpu().numpy(), COUNTS[-1])


def fewest(trial: Trial, order: np.ndarray) -> np.ndarray:
    """The first of the ranked neurons: as few as do nearly as well as any number."""
    costs = []
    for count in (n for n in COUNTS if n <= max(1, trial.network.anatomy.neurons // 4)):
        success = trial.success(order[:count])
        costs.append(success - WORTH * trial.accuracy(order[:count]))
        if success < 0.05:
            break
    return order[: COUNTS[int(np.argmax(np.array(costs) <= min(costs) + 0.05))]]
