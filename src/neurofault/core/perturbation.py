"""What a search may do to its seeds. The judge asks a perturbation to project, round, apply, measure and store changes.

A change has the shape of an input, in shares of each element's range. `who` gives each change's seed, by its place.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurofault.core.network import Network
from neurofault.core.options import Settings, option


@dataclass(frozen=True, kw_only=True)
class Budget(Settings):
    """What every generator is held to."""

    distance: float = option(0.1, "", least=0)
    norm: str = option("linf", "", choices=("linf", "l2", "words"))
    queries: int | None = option(None, "", least=1)  # per seed
    shrink: bool = False
    seed: int = 0


def per_row(values: Tensor, x: Tensor) -> Tensor:
    """One value for each row of `x`, shaped to multiply it."""
    return values.reshape(-1, *[1] * (x.ndim - 1))


class Ball:
    """Every change that stays within the bounds, and within a distance of the seed in the norm linf or l2."""

    def __init__(
        self,
        network: Network,
        stored: np.ndarray,
        distance: float,
        norm: str = "linf",
        changeable: np.ndarray | None = None,
    ) -> None:
        space = network.space
        self.space = space
        self.stored = stored
        self.distance = distance
        self.norm = norm
        self.seeds = network.decode(stored)  # in float64 where the space is exact
        self.x = self.seeds.float()
        self.span = network.tensor(space.span)
        self.everyone = torch.arange(len(stored), device=network.device)

        # `grid` has the stored units in each element's range. It is None if no element is a whole number.
        self.grid = network.tensor(np.maximum(space.units, 1e-30)) if space.whole.any() else None
        # `whole` marks the elements that are whole numbers. It is None if all are.
        self.whole = None if space.whole.all() else network.tensor(space.whole)

        movable = network.tensor((space.span > 0) & ~space.frozen) & ~self.x.isnan()
        if changeable is not None:
            movable = movable & network.tensor(changeable)
        below = (self.seeds.new_tensor(space.low) - self.seeds).float()
        above = (self.seeds.new_tensor(space.high) - self.seeds).float()
        self.room_down = (below / self.span).clamp(max=0).where(movable, 0)
        self.room_up = (above / self.span).clamp(min=0).where(movable, 0)
        self.low, self.high = self._limits(self.everyone, self.x.new_full((len(stored),), distance))

    def _limits(self, who: Tensor, distance: Tensor) -> tuple[Tensor, Tensor]:
        """The least and greatest change of each element, given one distance per row."""
        radius = per_row(distance, self.x)
        low = self.room_down[who].maximum(-radius)
        high = self.room_up[who].minimum(radius)
        return self._rounded_inward(low), self._rounded_inward(high)

    def _rounded_inward(self, limit: Tensor) -> Tensor:
        if self.grid is None:
            return limit
        # The small addition keeps a limit that falls just short of a whole step from losing that step.
        steps = (limit * self.grid + limit.sign() * 1e-4).trunc()
        return self._if_whole(steps / self.grid, limit)

    def _if_whole(self, rounded: Tensor, plain: Tensor) -> Tensor:
        return rounded if self.whole is None else rounded.where(self.whole, plain)

    def project(self, who: Tensor, change: Tensor, distance: Tensor | None = None) -> Tensor:
        """Brings changes into the ball, or into a smaller one with a `distance` for each."""
        if distance is None:
            low = self.low.index_select(0, who)
            high = self.high.index_select(0, who)
        else:
            low, high = self._limits(who, distance)
        change = change.clamp(low, high)
        if self.norm == "l2":
            radius = self.distance if distance is None else distance
            factor = (radius / self.size(change).clamp_min(1e-30)).clamp(max=1)
            change = change * per_row(factor, change)
        return change

    def project_groups(self, seeds: Tensor, changes: Tensor) -> Tensor:
        """As `project`, for as many changes of each seed: (seeds, changes, ...). It may write to them."""
        if self.norm == "linf":
            return changes.clamp_(self.low[seeds, None], self.high[seeds, None])
        who = seeds.repeat_interleave(changes.shape[1])
        return self.project(who, changes.flatten(0, 1)).view_as(changes)

    def size(self, change: Tensor) -> Tensor:
        return change.flatten(1).norm(2 if self.norm == "l2" else torch.inf, 1)

    def storable(self, change: Tensor) -> Tensor:
        """A projected change, rounded to what the data's dtype can hold."""
        if self.grid is None:
            return change
        rounded = self._if_whole((change * self.grid).round_().div_(self.grid), change)
        if self.norm == "l2":
            inward = self._if_whole((change * self.grid).trunc() / self.grid, change)
            still_inside = self.size(rounded) <= self.distance
            rounded = rounded.where(per_row(still_inside, change), inward)
        return rounded

    def apply(self, who: Tensor, change: Tensor) -> Tensor:
        """The changed inputs, as the network takes them."""
        return self.seeds.index_select(0, who).addcmul_(change, self.span)

    def store(self, who: Tensor, change: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The changed inputs in the data's own dtype, and how far each then lies from its seed."""
        seeds = self.stored[who.cpu().numpy()]
        stored = self.space.encode(seeds, change)
        stored_change = torch.from_numpy(self.space.change(seeds, stored))
        return stored, self.size(stored_change).numpy()

    def direction(self, uniform: Tensor) -> Tensor:
        """Turns uniform numbers (rows, *shape) into random changes of the full distance."""
        if self.norm == "linf":
            return (uniform - 0.5).sign_() * self.distance
        normal = torch.special.ndtri(uniform.clamp(1e-7, 1 - 1e-7))
        return normal * per_row(self.distance / self.size(normal), normal)
