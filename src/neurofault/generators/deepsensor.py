"""DeepSensor's particle swarm (Algorithm 1). Tensors are (seeds, particles, ...), and all go through as batches."""

import torch
from torch import Tensor

from neurofault.core import log_odds
from neurofault.generators.judge import WITH_GRADIENT, Search
from neurofault.generators.table import DeepSensor
from neurofault.metrics.shapley import from_one_gradient


def search(search: Search, settings: DeepSensor) -> Tensor:
    search.network.anatomy.require_neurons()
    count, shape, who = settings.particles, search.x.shape[1:], search.everyone
    if search.budget.queries is not None and settings.generations is None:  # a small budget gets a small swarm
        count = min(count, max(int((search.budget.queries / WITH_GRADIENT) ** 0.5), 1))
    generations = search.rounds(settings.generations, WITH_GRADIENT * count, once=WITH_GRADIENT)
    final, curve = torch.zeros_like(search.x), search.x.new_zeros(len(who), generations)
    seed = search.evaluate(who, final, gates=True)

    def scatter() -> Tensor:
        uniform = search.uniform(who, count, *shape)
        if search.budget.norm == "l2":
            return search.ball.direction(uniform.flatten(0, 1)).view_as(uniform)
        return (2 * uniform - 1) * search.budget.distance

    def fitness(position: Tensor) -> tuple[Tensor, Tensor]:
        each = who.repeat_interleave(count)
        seen = search.evaluate(each, position.flatten(0, 1), gates=True)
        values = from_one_gradient(seen.gradient - seed.gradient[each], seen.loss - seed.loss[each])
        excitable = (values > settings.excitable).sum(1)  # Definition 3
        # Equation 6 is 0 for nearly every particle, which would leave the swarm blind. So ties go to the larger sum
        # of the values. That sum is the change in loss, here in a form that does not round to 0 for a sure seed.
        tie = torch.atan(-log_odds(seen.scores, search.label[each]).double()) / torch.pi + 0.5
        return (excitable / values.shape[1]).view(-1, count), (excitable + tie).view(-1, count)

    velocity = scatter()
    position = scatter() if settings.start == "random" else torch.zeros_like(velocity)
    best, best_share = position, search.x.new_zeros(len(who), count)
    best_merit = torch.full_like(best_share, -1, dtype=torch.float64)
    for generation in range(generations):
        moved = search.project(who.repeat_interleave(count), (position + velocity).flatten(0, 1))  # Equation 9
        position = moved.view_as(position)
        share, merit = fitness(position)
        better = merit > best_merit
        best = position.where(better.view(*better.shape, *[1] * len(shape)), best)
        best_share, best_merit = share.where(better, best_share), merit.maximum(best_merit)
        leaders = (torch.arange(len(who), device=who.device), best_merit.argmax(1))
        final[who], curve[who, generation:] = best[leaders], best_share[leaders][:, None]
        if generation + 1 == generations:
            break
        left = (generations - generation) / generations
        inertia = (settings.inertia_start - settings.inertia_end) * left + settings.inertia_end  # Equation 7
        pulls = search.uniform(who, 2, count, *shape)
        velocity = velocity.mul_(inertia).addcmul_(pulls[:, 0], best - position, value=settings.c1)  # Equation 8
        velocity.addcmul_(pulls[:, 1], final[who, None] - position, value=settings.c2)
        going = best_share[leaders] <= settings.fitness_threshold  # line 18
        if settings.fitness_threshold < 1 and not going.all():
            who, position, velocity = who[going], position[going], velocity[going]
            best, best_share, best_merit = best[going], best_share[going], best_merit[going]
            if not len(who):
                break
    search.extras["fitness"] = curve
    return final
