"""The judge. Generators only propose changes; it projects, rounds, runs, counts and rechecks them all alike."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from neurofault.base.errors import InputError
from neurofault.base.options import Settings, option
from neurofault.core import Arrays, Ball, Batch, Network, Weights, generator_for, gradient, per_row
from neurofault.core.devices import steps_between_waits

WITH_GRADIENT = 3  # queries: a forward pass, and a backward pass that counts as two


@dataclass(frozen=True, kw_only=True)
class Budget(Settings):
    """What every generator is held to."""

    distance: float = option(0.1, "", least=0)
    norm: str = option("linf", "", choices=("linf", "l2", "words"))
    queries: int | None = option(None, "", least=1)  # per seed
    shrink: bool = False
    seed: int = 0


@dataclass(frozen=True)
class Response:
    """The model's response to some candidates, with one row for each."""

    scores: Tensor  # (rows, outcomes)
    loss: Tensor
    values: Tensor  # (rows, neurons read)
    gradient: Tensor  # of the objective, by the change; or of the loss, by the gates
    failing: Tensor  # the wrong outcome that the model clearly prefers, the right one if it gives no number, or -1


# From the scores and values of a slice of the candidates, to one number for each.
Objective = Callable[[Tensor, Tensor, slice], Tensor]


class Generator(Protocol):
    def __call__(self, search: Search, /) -> Tensor:
        """Tries changes with `search.evaluate`, and returns each seed's final one, in the shape of `search.x`."""


class Search:
    """A search around some seeds. `who` gives each candidate's seed, by its place among them."""

    def __init__(self, network: Network, seeds: Batch, budget: Budget, weights: Weights | None = None) -> None:
        self.network, self.seeds, self.budget, self.weights = network, seeds, budget, weights
        self.ball, self.y = Ball(network, seeds.stored, budget.distance, budget.norm), network.tensor(seeds.y)
        self.x, self.everyone, self.project = self.ball.x, self.ball.everyone, self.ball.project
        self.label = network.task.right(self.y)
        self.spent, self.failing_iterations = torch.zeros_like(self.everyone), torch.zeros_like(self.everyone)
        self.known = torch.zeros(2, len(self.x), network.task.count, dtype=torch.bool, device=network.device)
        self.kept: list[tuple[Tensor, Tensor, Tensor]] = []  # who, change, and whether it may leave the distance
        self.extras: dict[str, Tensor] = {}  # one row per seed, which a generator adds to the results
        self.steepest = self.x.new_full((len(self.x),), -1)  # of each seed's gradients so far; -1 before the first
        self.tied = torch.zeros_like(self.everyone, dtype=torch.bool)  # a wrong answer led, but by too little to count
        self.lag, self._unsorted = steps_between_waits(network.device), list[tuple[Tensor, ...]]()
        self._streams: dict[int, torch.Generator] = {}

    def uniform(self, who: Tensor, *shape: int) -> Tensor:
        """(len(who), *shape). Each seed has its own stream, keyed by its row, so other seeds do not matter."""
        out = torch.empty(len(who), *shape)
        for place, seed in enumerate(who.tolist()):
            if seed not in self._streams:
                self._streams[seed] = generator_for(self.budget.seed, self.seeds.rows[seed])
            out[place].uniform_(generator=self._streams[seed])
        return out.to(self.x.device)

    def rounds(self, wanted: int | None, cost: int, *, once: int = 0) -> int:
        """How many iterations to run, when each costs `cost` queries a seed and the rest of the search `once`."""
        if self.budget.queries is None:
            return wanted or 20
        allowed = (self.budget.queries - once) // cost
        if allowed < 1:
            raise InputError(
                f"--queries is {self.budget.queries}, and this method needs at least {cost + once} a seed. Raise it."
            )
        return min(wanted or allowed, allowed)

    def charge(self, who: Tensor, queries: int) -> None:
        self.spent.index_add_(0, who, torch.full_like(who, queries))

    def evaluate(
        self,
        who: Tensor,
        change: Tensor,
        objective: Objective | None = None,
        *,
        read: Collection[int] = (),
        gates: bool = False,
        beyond: Tensor | None = None,
    ) -> Response:
        """Run candidates and keep those that are new failures. Rows marked in `beyond` may leave the distance."""
        inside = self.project(who, change)
        if beyond is not None:
            inside = change.clamp(self.ball.room_down[who], self.ball.room_up[who]).where(
                per_row(beyond, change), inside
            )
        change = self.ball.storable(inside)
        seen = self.look(who, change, objective, read=read, gates=gates)
        if objective or gates:
            self.steepest.scatter_reduce_(0, who, seen.gradient.flatten(1).norm(torch.inf, 1), "amax")
        self.tied.index_put_((who,), (seen.failing < 0) & (seen.scores.argmax(1) != self.label[who]), accumulate=True)
        self.charge(who, WITH_GRADIENT if objective or gates else 1)
        self._keep(who, change, seen.failing, torch.zeros_like(who) if beyond is None else beyond.long())
        return seen

    def look(
        self,
        who: Tensor,
        change: Tensor,
        objective: Objective | None = None,
        *,
        read: Collection[int] = (),
        gates: bool = False,
    ) -> Response:
        """The passes alone. Generators call `evaluate`; this is for measurements that are no part of the search."""
        network, y = self.network, self.y[who]
        x = self.ball.apply(who, change)

        def batch(part: slice) -> tuple[Tensor, ...]:
            inputs = x[part].requires_grad_(objective is not None)
            ones = inputs.new_ones(len(inputs), network.anatomy.neurons, requires_grad=True) if gates else None
            with torch.set_grad_enabled(gates or objective is not None):
                out, values = network.run(inputs, read=read, gates=ones, weights=self.weights)
                slope = out.new_zeros(len(out), 0)
                if ones is not None:
                    slope = gradient(network.task.loss(out, y[part]).sum(), [ones])[0]
                elif objective is not None:
                    slope = gradient(objective(network.task.scores(out, y[part])[0], values, part).sum(), [inputs])[0]
                    slope = (slope * self.ball.span).nan_to_num_(0, 0, 0)
            return out.detach(), values.detach(), slope

        parts = network.in_batches(len(x), batch)
        out, values, slope = parts[0] if len(parts) == 1 else (torch.cat(each) for each in zip(*parts, strict=True))
        return Response(
            network.task.scores(out, y)[0], network.task.loss(out, y), values, slope, failing(network, out, y)
        )

    def _keep(self, who: Tensor, change: Tensor, failing: Tensor, beyond: Tensor) -> None:
        failed = failing >= 0
        self.failing_iterations += torch.zeros_like(self.spent).index_add_(0, who, failed.long()) > 0
        self._unsorted.append((failed & ~self.known[beyond, who, failing], who, change, failing, beyond))
        self.known.index_put_((beyond, who, failing.clamp_min(0)), failed, accumulate=True)
        if len(self._unsorted) >= self.lag:
            self._sort()

    def _sort(self) -> None:
        """Keeps the new failures among the last candidates. This alone waits for the device."""
        for fresh, who, change, failing, beyond in self._unsorted:
            if len(new := fresh.nonzero()[:, 0]):
                new = new[_first_of_each(beyond[new], who[new], failing[new])]
                self.kept.append((who[new], change[new], beyond[new]))
        self._unsorted.clear()

    def proposals(self) -> tuple[Tensor, Tensor, Tensor]:
        self._sort()
        if not self.kept:
            return self.everyone[:0], self.x[:0], self.everyone[:0]
        who, change, beyond = (torch.cat(each) for each in zip(*self.kept, strict=True))
        return who, change, beyond

    def verdict(self) -> Arrays:
        """The failures that still fail once stored in the data's dtype and read back, once per seed and class."""
        network, (who, change, beyond), most = self.network, self.proposals(), self.budget.queries
        if most is not None and (spent := int(self.spent.max())) > most:
            raise InputError(f"The generator spent {spent:,} queries on a seed, and --queries allows {most:,}.")
        stored, distance = self.ball.store(who, change)
        out = rechecked(network, stored, self.weights)
        wrong = failing(network, out, self.y[who])
        order = _first_of_each(beyond, who, wrong)
        order = order[wrong[order] >= 0]
        keep, seeds = order.cpu().numpy(), who[order].cpu().numpy()
        return {
            "x": stored[keep],
            "y": self.seeds.y[seeds],
            "predicted": network.task.answer(out, wrong)[order].cpu().numpy(),
            "source": self.seeds.rows[seeds],
            "distance": distance[keep],
            "beyond": beyond[order].cpu().numpy().astype(bool),
        }


def rechecked(network: Network, stored: np.ndarray, weights: Weights | None = None) -> Tensor:
    """The outputs for inputs as they are stored, in the precision of the user's own program."""
    if not len(stored):
        return network.task.outputs(torch.zeros(0, network.task.width, device=network.device))
    with network.backend.users_precision():
        return network.logits(network.decode(stored), weights)


def failing(network: Network, out: Tensor, y: Tensor) -> Tensor:
    """As `Response.failing`. A failure must lead by more than another batch size or device could change."""
    scores, label = network.task.scores(out, y)
    best, classes = scores.topk(2, 1)
    rounding = max(5e-5, 4 * torch.finfo(network.backend.dtype).eps)
    clear = best[:, 0] - best[:, 1] > network.task.magnitude(out) * rounding
    return classes[:, 0].where(clear & (classes[:, 0] != label), -1).where(network.task.answered(out), label)


def _first_of_each(*keys: Tensor) -> Tensor:
    """The first place of each distinct combination of keys, sorted by them."""
    places = np.unique(torch.stack(keys, 1).cpu().numpy(), axis=0, return_index=True)[1]
    return torch.as_tensor(places, dtype=torch.long, device=keys[0].device)
