"""The judge. Generators only propose changes; it projects, rounds, runs, counts and rechecks them all alike."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurofault.base.errors import InputError
from neurofault.base.options import Settings, option
from neurofault.core import Arrays, Network, Shard, Weights, generator_for, gradient
from neurofault.metrics.transforms import per_row

WITH_GRADIENT = 3  # queries: a forward pass, and a backward pass that counts as two


@dataclass(frozen=True, kw_only=True)
class Reach(Settings):
    """What every generator is held to."""

    distance: float = option(0.1, "", least=0)
    norm: str = option("linf", "", choices=("linf", "l2"))
    queries: int | None = option(None, "", least=1)  # per seed
    shrink: bool = False
    seed: int = 0


@dataclass(frozen=True)
class Seen:
    """One row per candidate."""

    scores: Tensor  # (rows, classes)
    loss: Tensor
    values: Tensor  # (rows, neurons read)
    gradient: Tensor  # of the objective, by the change; or of the loss, by the gates
    failing: Tensor  # the wrong class that the model clearly prefers, or -1


Objective = Callable[
    [Tensor, Tensor, slice], Tensor
]  # scores and values of a slice of the candidates, to a number each


class Search:
    """A search around the seeds of one shard. `who` gives each candidate's seed, by its place in the shard."""

    def __init__(self, network: Network, shard: Shard, reach: Reach, weights: Weights | None = None) -> None:
        self.network, self.shard, self.reach, self.weights = network, shard, reach, weights
        space, self.x, self.y = network.space, network.decode(shard.stored), network.tensor(shard.y)
        self.everyone = torch.arange(len(self.x), device=network.device)
        self.label = torch.zeros_like(self.everyone) if network.regression else self.y
        self.span = network.tensor(space.span)
        self.grid = network.tensor(np.maximum(space.units, 1e-30)) if space.whole.any() else None
        self.whole = None if space.whole.all() else network.tensor(space.whole)
        movable = network.tensor((space.span > 0) & ~space.frozen)
        self.room_down = ((network.tensor(space.low) - self.x) / self.span).clamp(max=0).where(movable, 0)
        self.room_up = ((network.tensor(space.high) - self.x) / self.span).clamp(min=0).where(movable, 0)
        self.low, self.high = self.limits(
            self.everyone, torch.full_like(self.everyone, reach.distance, dtype=torch.float32)
        )
        self.spent = torch.zeros_like(self.everyone)
        self.failing_iterations = torch.zeros_like(self.everyone)
        self.known = torch.zeros(2, len(self.x), network.classes, dtype=torch.bool, device=network.device)
        self.kept: list[tuple[Tensor, Tensor, Tensor]] = []  # who, change, and whether it may leave the distance
        self.extras: dict[str, Tensor] = {}  # one row per seed, which a generator adds to the results
        self._streams: dict[int, torch.Generator] = {}

    def limits(self, who: Tensor, distance: Tensor) -> tuple[Tensor, Tensor]:
        """The least and greatest change of each element, given one distance per row."""
        reach = per_row(distance, self.x)
        low, high = self.room_down[who].maximum(-reach), self.room_up[who].minimum(reach)
        if self.grid is None:
            return low, high
        inward = [(end * self.grid + end.sign() * 1e-4).trunc() / self.grid for end in (low, high)]
        return self._if_whole(inward[0], low), self._if_whole(inward[1], high)

    def _if_whole(self, rounded: Tensor, plain: Tensor) -> Tensor:
        return rounded if self.whole is None else rounded.where(self.whole, plain)

    def project(self, who: Tensor, change: Tensor, distance: Tensor | None = None) -> Tensor:
        """Into the bounds and the distance."""
        low, high = (self.low[who], self.high[who]) if distance is None else self.limits(who, distance)
        change = change.clamp(low, high)
        if self.reach.norm == "l2":
            radius = self.reach.distance if distance is None else distance
            change = change * per_row((radius / self.size(change).clamp_min(1e-30)).clamp(max=1), change)
        return change

    def size(self, change: Tensor) -> Tensor:
        return change.flatten(1).norm(2 if self.reach.norm == "l2" else torch.inf, 1)

    def storable(self, change: Tensor) -> Tensor:
        """A projected change, rounded to what the data's dtype can hold."""
        if self.grid is None:
            return change
        rounded = self._if_whole((change * self.grid).round_().div_(self.grid), change)
        if self.reach.norm == "l2":
            inward = self._if_whole((change * self.grid).trunc() / self.grid, change)
            rounded = rounded.where(per_row(self.size(rounded) <= self.reach.distance, change), inward)
        return rounded

    def uniform(self, who: Tensor, *shape: int) -> Tensor:
        """(len(who), *shape). Each seed has its own stream, keyed by its row, so other seeds do not matter."""
        out = torch.empty(len(who), *shape)
        for place, seed in enumerate(who.tolist()):
            if seed not in self._streams:
                self._streams[seed] = generator_for(self.reach.seed, self.shard.rows[seed])
            out[place].uniform_(generator=self._streams[seed])
        return out.to(self.x.device)

    def direction(self, uniform: Tensor) -> Tensor:
        """Uniform numbers (rows, *shape), as random changes of the full distance."""
        if self.reach.norm == "linf":
            return (uniform - 0.5).sign_() * self.reach.distance
        normal = torch.special.ndtri(uniform.clamp(1e-7, 1 - 1e-7))
        return normal * per_row(self.reach.distance / self.size(normal), normal)

    def rounds(self, wanted: int | None, cost: int, *, once: int = 0) -> int:
        """How many iterations to run, when each costs `cost` queries a seed and the rest of the search `once`."""
        if self.reach.queries is None:
            return wanted or 20
        allowed = (self.reach.queries - once) // cost
        if allowed < 1:
            raise InputError(
                f"--queries is {self.reach.queries}, and this method needs at least {cost + once} a seed. Raise it."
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
    ) -> Seen:
        """Run candidates and keep those that are new failures. Rows marked in `beyond` may leave the distance."""
        inside = self.project(who, change)
        if beyond is not None:
            inside = change.clamp(self.room_down[who], self.room_up[who]).where(per_row(beyond, change), inside)
        change = self.storable(inside)
        seen = self.look(who, change, objective, read=read, gates=gates)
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
    ) -> Seen:
        """The passes alone. Generators call `evaluate`; this is for measurements that are no part of the search."""
        network, y = self.network, self.y[who]
        x = torch.addcmul(self.x[who], change, self.span)

        def batch(part: slice) -> tuple[Tensor, ...]:
            inputs = x[part].requires_grad_(objective is not None)
            ones = inputs.new_ones(len(inputs), network.anatomy.neurons, requires_grad=True) if gates else None
            with torch.set_grad_enabled(gates or objective is not None):
                out, values = network.run(inputs, read=read, gates=ones, weights=self.weights)
                slope = out.new_zeros(len(out), 0)
                if ones is not None:
                    slope = gradient(network.loss(out, y[part]).sum(), [ones])[0]
                elif objective is not None:
                    slope = gradient(objective(network.scores(out, y[part])[0], values, part).sum(), [inputs])[0]
                    slope = (slope * self.span).nan_to_num_(0, 0, 0)
            return out.detach(), values.detach(), slope

        parts = network.in_batches(len(x), batch)
        out, values, slope = parts[0] if len(parts) == 1 else (torch.cat(each) for each in zip(*parts, strict=True))
        return Seen(network.scores(out, y)[0], network.loss(out, y), values, slope, self._failing(out, y))

    def _failing(self, out: Tensor, y: Tensor) -> Tensor:
        """A failure must lead by more than another batch size or device could change."""
        scores, label = self.network.scores(out, y)
        best, classes = scores.topk(2, 1)
        scale = out.abs().amax(1) if self.network.regression else best[:, 0].abs() + 1
        clear = best[:, 0] - best[:, 1] > scale * max(5e-5, 4 * torch.finfo(self.network.dtype).eps)
        return classes[:, 0].where(clear & (classes[:, 0] != label), -1)

    def _keep(self, who: Tensor, change: Tensor, failing: Tensor, beyond: Tensor) -> None:
        failed = failing >= 0
        self.failing_iterations += torch.zeros_like(self.spent).index_add_(0, who, failed.long()) > 0
        new = (failed & ~self.known[beyond, who, failing]).nonzero()[:, 0]
        if len(new):
            new = new[_first_of_each(beyond[new], who[new], failing[new])]
            self.known[beyond[new], who[new], failing[new]] = True
            self.kept.append((who[new], change[new], beyond[new]))

    def proposals(self) -> tuple[Tensor, Tensor, Tensor]:
        if not self.kept:
            return self.everyone[:0], self.x[:0], self.everyone[:0]
        who, change, beyond = (torch.cat(each) for each in zip(*self.kept, strict=True))
        return who, change, beyond

    def verdict(self) -> Arrays:
        """The failures that still fail once stored in the data's dtype and read back, once per seed and class."""
        network, shard = self.network, self.shard
        if self.reach.queries is not None and int(self.spent.max()) > self.reach.queries:
            raise AssertionError("a generator went over its query budget")
        who, change, beyond = self.proposals()
        stored = network.space.encode(shard.stored[who.cpu().numpy()], change)
        out = (
            network.logits(network.decode(stored), self.weights)
            if len(who)
            else self.x.new_zeros(0, max(network.width, 2 - network.regression))
        )
        failing = self._failing(out, self.y[who])
        order = _first_of_each(beyond, who, failing)
        order = order[failing[order] >= 0]
        keep, seeds = order.cpu().numpy(), who[order].cpu().numpy()
        moved = network.space.change(shard.stored[seeds], stored[keep])
        return {
            "x": stored[keep],
            "y": shard.y[seeds],
            "predicted": (out if network.regression else failing)[order].cpu().numpy(),
            "source": shard.rows[seeds],
            "distance": self.size(torch.from_numpy(moved)).numpy(),
            "beyond": beyond[order].cpu().numpy().astype(bool),
        }


def _first_of_each(*keys: Tensor) -> Tensor:
    """The first place of each distinct combination of keys, sorted by them."""
    places = np.unique(torch.stack(keys, 1).cpu().numpy(), axis=0, return_index=True)[1]
    return torch.as_tensor(places, dtype=torch.long, device=keys[0].device)
