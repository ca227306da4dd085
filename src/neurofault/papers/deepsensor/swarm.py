"""DeepSensor's particle swarm (Algorithm 1). Each seed has its own swarm, and all of them move as one batch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from neurofault.core import log_odds
from neurofault.core.devices import precise
from neurofault.core.judging import WITH_GRADIENT
from neurofault.papers.deepsensor.settings import DeepSensorSettings
from neurofault.papers.deepsensor.shapley import from_one_gradient
from neurofault.search.judge import Response, Search


@dataclass
class _Swarms:
    """The swarms that are still moving. A position is a change of the seed, and tensors are (seeds, particles, ...)."""

    seeds: Tensor  # (seeds,)
    position: Tensor
    velocity: Tensor
    best_position: Tensor
    best_fitness: Tensor
    best_merit: Tensor  # what positions are compared by: the fitness with its ties broken

    @property
    def particles(self) -> int:
        return self.position.shape[1]

    @property
    def seed_of_each_particle(self) -> Tensor:
        return self.seeds.repeat_interleave(self.particles)

    def remember_best(self, fitness: Tensor, merit: Tensor) -> None:
        is_better = merit > self.best_merit
        input_axes = [1] * (self.position.ndim - 2)
        self.best_position = self.position.where(is_better.view(*is_better.shape, *input_axes), self.best_position)
        self.best_fitness = fitness.where(is_better, self.best_fitness)
        self.best_merit = merit.maximum(self.best_merit)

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
    particles = _swarm_size(search, settings)
    generations = search.rounds(settings.generations, WITH_GRADIENT * particles, once=WITH_GRADIENT)
    final = torch.zeros_like(search.x)
    fitness_curve = search.x.new_zeros(len(search.everyone), generations)
    on_seeds = search.evaluate(search.everyone, final, gates=True)
    swarms = _start(search, settings, particles)

    for generation in range(generations):
        _move(search, swarms)
        fitness, merit = _fitness(search, settings, swarms, on_seeds)
        swarms.remember_best(fitness, merit)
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
    search.extras["fitness"] = fitness_curve
    return final


def _swarm_size(search: Search, settings: DeepSensorSettings) -> int:
    """A small budget gets a small swarm, which has about as many particles as generations."""
    if search.budget.queries is None or settings.generations is not None:
        return settings.particles
    evaluations = search.budget.queries / WITH_GRADIENT
    return min(settings.particles, max(int(evaluations**0.5), 1))


def _start(search: Search, settings: DeepSensorSettings, particles: int) -> _Swarms:
    velocity = _random_changes(search, particles)
    position = _random_changes(search, particles) if settings.start == "random" else torch.zeros_like(velocity)
    fitness = search.x.new_zeros(len(search.everyone), particles)
    merit = precise(torch.full_like(fitness, -1))
    return _Swarms(search.everyone, position, velocity, best_position=position, best_fitness=fitness, best_merit=merit)


def _random_changes(search: Search, particles: int) -> Tensor:
    uniform = search.uniform(search.everyone, particles, *search.x.shape[1:])
    if search.budget.norm == "l2":
        return search.ball.direction(uniform.flatten(0, 1)).view_as(uniform)
    return (2 * uniform - 1) * search.budget.distance


def _fitness(
    search: Search, settings: DeepSensorSettings, swarms: _Swarms, on_seeds: Response
) -> tuple[Tensor, Tensor]:
    """Each particle's fitness, which is the share of the neurons that are excitable (equation 6), and its merit."""
    who = swarms.seed_of_each_particle
    response = search.evaluate(who, swarms.position.flatten(0, 1), gates=True)
    shapley_values = from_one_gradient(response.gradient - on_seeds.gradient[who], response.loss - on_seeds.loss[who])
    excitable = (shapley_values > settings.excitable).sum(1)  # Definition 3
    fitness = excitable / shapley_values.shape[1]

    # Equation 6 is 0 for nearly every particle, which would leave the swarm blind. So ties go to the larger sum
    # of the values. That sum is the change in loss, here in a form that does not round to 0 for a sure seed.
    odds_against = -precise(log_odds(response.scores, search.label[who]))
    tie_breaker = torch.atan(odds_against) / torch.pi + 0.5
    merit = excitable + tie_breaker
    return fitness.view(-1, swarms.particles), merit.view(-1, swarms.particles)


def _accelerate(
    search: Search, settings: DeepSensorSettings, swarms: _Swarms, inertia: float, leader_position: Tensor
) -> None:
    """Pulls each particle toward its own best position and toward its swarm's (equation 8)."""
    r1, r2 = search.uniform(swarms.seeds, 2, *swarms.position.shape[1:]).unbind(1)
    swarms.velocity.mul_(inertia)
    swarms.velocity.addcmul_(r1, swarms.best_position - swarms.position, value=settings.c1)
    swarms.velocity.addcmul_(r2, leader_position[:, None] - swarms.position, value=settings.c2)


def _move(search: Search, swarms: _Swarms) -> None:
    """Moves each particle by its velocity (equation 9), within the distance and the bounds."""
    moved = (swarms.position + swarms.velocity).flatten(0, 1)
    swarms.position = search.project(swarms.seed_of_each_particle, moved).view_as(swarms.position)
