"""DeepSensor's particle swarm (Algorithm 1). Each seed has its own swarm, and all of them move as one batch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from neurofault.core.devices import precise
from neurofault.papers.deepsensor import guidance
from neurofault.papers.deepsensor.settings import DeepSensorSettings
from neurofault.search.judge import Search

BYTE_LEVELS = 255


@dataclass
class _Swarms:
    """The swarms that are still moving. A position is a change of the seed, and tensors are (seeds, particles, ...)."""

    seeds: Tensor  # (seeds,)
    position: Tensor
    velocity: Tensor
    best_position: Tensor
    best_fitness: Tensor
    best_merit: Tensor

    def remember_best(self, judged: guidance.Judged) -> None:
        """A position that only equals the best so far does not take its place (lines 8 to 14)."""
        is_better = judged.merit > self.best_merit
        input_axes = [1] * (self.position.ndim - 2)
        self.best_position.lerp_(self.position, is_better.float().view(*is_better.shape, *input_axes))
        self.best_fitness = judged.fitness.where(is_better, self.best_fitness)
        self.best_merit = judged.merit.maximum(self.best_merit)

    def leaders(self) -> tuple[Tensor, Tensor]:
        """The best position that each swarm has found, and its fitness."""
        swarms = torch.arange(len(self.seeds), device=self.seeds.device)
        leader = self.best_merit.argmax(1)
        return self.best_position[swarms, leader], self.best_fitness[swarms, leader]

    def only(self, kept: Tensor) -> "_Swarms":
        return _Swarms(**{name: tensor[kept] for name, tensor in vars(self).items()})


def search(search: Search, settings: DeepSensorSettings) -> Tensor:
    """Returns the best position of each seed's swarm, and records its fitness in each generation."""
    search.network.anatomy.require_neurons()
    cost = guidance.cost(settings)
    particles = _swarm_size(search, settings)
    generations = search.rounds(settings.generations, cost * particles, once=cost)
    final = torch.zeros_like(search.x)
    fitness_curve = search.x.new_zeros(len(search.everyone), generations)
    guide = guidance.Guide(search, settings)
    swarms = _start(search, settings, particles)

    for generation in range(generations):
        _move(search, swarms)
        swarms.remember_best(guide.judge(swarms.seeds, swarms.position))
        leader_position, leader_fitness = swarms.leaders()
        final[swarms.seeds] = leader_position
        fitness_curve[swarms.seeds, generation:] = leader_fitness[:, None]
        if generation + 1 == generations:
            break

        share_left = (generations - generation) / generations
        inertia = (settings.inertia_start - settings.inertia_end) * share_left + settings.inertia_end  # Equation 7
        _accelerate(search, settings, swarms, inertia, leader_position)

        goes_on = leader_fitness <= settings.fitness_threshold  # Line 18
        if settings.fitness_threshold < 1 and not goes_on.all():
            swarms = swarms.only(goes_on)
            if not len(swarms.seeds):
                break
    if settings.uses_fitness:
        search.extras["fitness"] = fitness_curve
    return final


def _swarm_size(search: Search, settings: DeepSensorSettings) -> int:
    """A small budget gets a small swarm, which has about as many particles as generations."""
    if search.budget.queries is None or settings.generations is not None:
        return settings.particles
    evaluations = search.budget.queries / guidance.cost(settings)
    return min(settings.particles, max(int(evaluations**0.5), 1))


def _start(search: Search, settings: DeepSensorSettings, particles: int) -> _Swarms:
    velocity = _random_changes(search, particles)
    position = _random_changes(search, particles) if settings.start == "random" else torch.zeros_like(velocity)
    fitness = search.x.new_zeros(len(search.everyone), particles)
    merit = precise(torch.full_like(fitness, -torch.inf))
    return _Swarms(search.everyone, position, velocity, torch.zeros_like(position), fitness, merit)


def _random_changes(search: Search, particles: int) -> Tensor:
    uniform = search.uniform(search.everyone, particles, *search.x.shape[1:])
    if search.budget.norm == "l2":
        return search.ball.direction(uniform.flatten(0, 1)).view_as(uniform)
    return (2 * uniform - 1) * search.budget.distance


def _accelerate(
    search: Search, settings: DeepSensorSettings, swarms: _Swarms, inertia: float, leader_position: Tensor
) -> None:
    """Pulls each particle toward its own best position and toward its swarm's (equation 8).

    The equation does not say whether a random number is drawn for each element or for each particle. It is for each
    element, as is usual for particle swarms.
    """
    swarms.velocity.mul_(inertia)
    for pull, target in ((settings.c1, swarms.best_position), (settings.c2, leader_position[:, None])):
        draws = search.random_bytes(swarms.seeds, *swarms.position.shape[1:]).float()
        swarms.velocity.addcmul_(draws, target - swarms.position, value=pull / BYTE_LEVELS)


def _move(search: Search, swarms: _Swarms) -> None:
    """Moves each particle by its velocity (equation 9), within the distance and the bounds."""
    swarms.position = search.ball.project_groups(swarms.seeds, swarms.position.add_(swarms.velocity))
