"""The judge. Generators only propose changes; it projects, rounds, runs, counts and rechecks them all alike."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Arrays, Ball, Batch, Budget, Network, generator_for, gradient, per_row
from neurofault.core.devices import steps_between_waits
from neurofault.core.errors import InputError
from neurofault.core.judging import WITH_GRADIENT, failing, rechecked

DEFAULT_ROUNDS = 20  # for a generator that names no number of iterations, when the queries are not limited either


@dataclass(frozen=True)
class Response:
    """The model's response to some candidates, with one row for each."""

    scores: Tensor  # (rows, outcomes)
    loss: Tensor
    values: Tensor  # (rows, neurons read)
    gradient: Tensor  # of the objective with respect to the change, or of the loss with respect to the gates
    failing: Tensor  # the wrong outcome that the model clearly prefers, the right one if it gives no number, or -1


@dataclass(frozen=True)
class Proposals:
    """Changes that failed during the search, with one row for each. They have not been rechecked yet."""

    who: Tensor
    change: Tensor
    beyond: Tensor  # 1 for a change that may leave the distance, and else 0

    def select(self, rows: Tensor) -> Proposals:
        return Proposals(self.who[rows], self.change[rows], self.beyond[rows])


@dataclass(frozen=True)
class _Evaluated:
    """The candidates of one call of `evaluate`, until the new failures among them are picked out."""

    who: Tensor
    change: Tensor
    beyond: Tensor
    wrong: Tensor  # as `Response.failing`
    is_new: Tensor  # true if it fails with an outcome that no earlier call has found for its seed


# Takes the scores and values of a slice of the candidates, and gives one number for each of them.
Objective = Callable[[Tensor, Tensor, slice], Tensor]


class Generator(Protocol):
    def __call__(self, search: Search, /) -> Tensor:
        """Tries changes with `search.evaluate`, and returns each seed's final one, in the shape of `search.x`."""


class Search:
    """A search around some seeds. `who` gives each candidate's seed, by its place among them."""

    def __init__(self, network: Network, seeds: Batch, budget: Budget) -> None:
        self.network = network
        self.seeds = replace(seeds, y=network.task.aims(seeds.y, partial(rechecked, network, seeds.stored)))
        self.budget = budget
        changeable = network.task.changeable(seeds.y, network.space.shape)
        self.ball = Ball(network, seeds.stored, budget.distance, budget.norm, changeable)
        self.x = self.ball.x
        self.y = network.tensor(self.seeds.y)
        self.label = network.task.right(self.y)
        self.everyone = self.ball.everyone
        self.project = self.ball.project
        self.lag = steps_between_waits(network.device)  # the steps to take before waiting for the device's results

        # These have one row for each seed.
        self.spent = torch.zeros_like(self.everyone)  # queries
        self.failing_iterations = torch.zeros_like(self.everyone)  # calls of `evaluate` in which a candidate failed
        self.largest_gradient = self.x.new_full((len(self.x),), -1)  # in absolute value; -1 before the first gradient
        self.tied = torch.zeros_like(self.everyone, dtype=torch.bool)  # a wrong answer led, but by too little to count
        self.extras: dict[str, Tensor] = {}  # what a generator adds to the results

        # The wrong outcomes that each seed has failed with: first within the distance, and then beyond it.
        self._known = torch.zeros(2, len(self.x), network.task.count, dtype=torch.bool, device=network.device)
        self.known_failures = self._known[0]  # (seeds, outcomes): a view of those within the distance
        self.kept: list[Proposals] = []
        self._waiting: list[_Evaluated] = []
        self._streams: dict[int, torch.Generator] = {}

    def broken(self) -> Tensor:
        """For each seed, whether a failure within the distance is known."""
        return self.known_failures.any(1)

    def uniform(self, who: Tensor, *shape: int) -> Tensor:
        """Random numbers from 0 to 1, as (len(who), *shape).

        Each seed has its own stream, keyed by its row, so its numbers do not depend on the other seeds.
        """
        out = torch.empty(len(who), *shape)
        for place, seed in enumerate(who.tolist()):
            out[place].uniform_(generator=self._stream(seed))
        return out.to(self.x.device)

    def random_bytes(self, who: Tensor, *shape: int) -> Tensor:
        """As `uniform`, but whole numbers from 0 to 255, which are several times quicker to draw."""
        count = math.prod(shape)
        words = torch.empty(len(who), math.ceil(count / torch.int64.itemsize), dtype=torch.int64)
        for place, seed in enumerate(who.tolist()):
            words[place].random_(torch.iinfo(torch.int64).min, None, generator=self._stream(seed))
        return words.to(self.x.device).view(torch.uint8)[:, :count].view(len(who), *shape)

    def _stream(self, seed: int) -> torch.Generator:
        if seed not in self._streams:
            self._streams[seed] = generator_for(self.budget.seed, self.seeds.rows[seed])
        return self._streams[seed]

    def rounds(self, wanted: int | None, cost: int, *, once: int = 0) -> int:
        """How many iterations to run, when each costs `cost` queries a seed and the rest of the search `once`."""
        if self.budget.queries is None:
            return wanted or DEFAULT_ROUNDS
        allowed = (self.budget.queries - once) // cost
        if allowed < 1:
            raise InputError(
                f"--queries is {self.budget.queries}, and this method needs at least {cost + once} a seed. Raise it."
            )
        return min(wanted, allowed) if wanted else allowed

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
        """Runs candidates, and keeps those that are new failures. Rows marked in `beyond` may leave the distance."""
        allowed = self.project(who, change)
        if beyond is not None:
            within_bounds = change.clamp(self.ball.room_down[who], self.ball.room_up[who])
            allowed = within_bounds.where(per_row(beyond, change), allowed)
        change = self.ball.storable(allowed)
        response = self.look(who, change, objective, read=read, gates=gates)

        if objective or gates:
            largest = response.gradient.flatten(1).norm(torch.inf, 1)
            self.largest_gradient.scatter_reduce_(0, who, largest, "amax")
            self.charge(who, WITH_GRADIENT)
        else:
            self.charge(who, 1)
        tied = (response.failing < 0) & (response.scores.argmax(1) != self.label[who])
        self.tied.index_put_((who,), tied, accumulate=True)
        beyond = torch.zeros_like(who) if beyond is None else beyond.long()
        self._note_failures(who, change, response.failing, beyond)
        return response

    def look(
        self,
        who: Tensor,
        change: Tensor,
        objective: Objective | None = None,
        *,
        read: Collection[int] = (),
        gates: bool = False,
        leak: float = 0.0,
    ) -> Response:
        """Runs candidates as they are, and neither charges nor keeps them. `leak` is the ReLUs' slope below 0.

        Generators call `evaluate`. This is for measurements that are no part of the search.
        """
        network = self.network
        task = network.task
        x = self.ball.apply(who, change)
        y = self.y[who]

        def run_batch(part: slice) -> tuple[Tensor, Tensor, Tensor]:
            inputs = x[part].requires_grad_(objective is not None)
            open_gates = None
            if gates:
                open_gates = self.x.new_ones(len(inputs), network.anatomy.neurons, requires_grad=True)
            with torch.set_grad_enabled(gates or objective is not None):
                out, values = network.run(inputs, read=read, gates=open_gates, leak=leak)
                if open_gates is not None:
                    (grad,) = gradient(task.loss(out, y[part]).sum(), [open_gates])
                elif objective is not None:
                    scores, _ = task.scores(out, y[part])
                    (grad,) = gradient(objective(scores, values, part).sum(), [inputs])
                    grad = (grad.float() * self.ball.span).nan_to_num_(0, 0, 0)  # a change is a share of the span
                else:
                    grad = out.new_zeros(len(out), 0)
            return out.detach(), values.detach(), grad

        batches = network.in_batches(len(x), run_batch)
        if len(batches) == 1:
            out, values, grad = batches[0]
        else:
            out, values, grad = map(torch.cat, zip(*batches, strict=True))
        scores, _ = task.scores(out, y)
        return Response(scores, task.loss(out, y), values, grad, failing(network, out, y))

    def _note_failures(self, who: Tensor, change: Tensor, wrong: Tensor, beyond: Tensor) -> None:
        failed = wrong >= 0
        failures_per_seed = torch.zeros_like(self.spent).index_add_(0, who, failed.long())
        self.failing_iterations += failures_per_seed > 0
        is_new = failed & ~self._known[beyond, who, wrong]
        self._known.index_put_((beyond, who, wrong.clamp_min(0)), failed, accumulate=True)
        self._waiting.append(_Evaluated(who, change, beyond, wrong, is_new))
        if len(self._waiting) >= self.lag:
            self._keep_new_failures()

    def _keep_new_failures(self) -> None:
        """Keeps the new failures among the last candidates. No other step of `evaluate` waits for the device."""
        for batch in self._waiting:
            rows = batch.is_new.nonzero()[:, 0]
            if len(rows):
                rows = rows[_first_of_each(batch.beyond[rows], batch.who[rows], batch.wrong[rows])]
                self.kept.append(Proposals(batch.who[rows], batch.change[rows], batch.beyond[rows]))
        self._waiting.clear()

    def proposals(self) -> Proposals:
        """All the failures that have been kept so far."""
        self._keep_new_failures()
        if not self.kept:
            return Proposals(self.everyone[:0], self.x[:0], self.everyone[:0])
        return Proposals(
            who=torch.cat([part.who for part in self.kept]),
            change=torch.cat([part.change for part in self.kept]),
            beyond=torch.cat([part.beyond for part in self.kept]),
        )

    def verdict(self) -> Arrays:
        """The failures that still fail once stored in the data's dtype and read back, once per seed and class."""
        proposals = self.proposals()
        self._require_within_budget()
        stored, distance = self.ball.store(proposals.who, proposals.change)
        out = rechecked(self.network, stored)
        wrong = failing(self.network, out, self.y[proposals.who])

        distinct = _first_of_each(proposals.beyond, proposals.who, wrong)
        confirmed = distinct[wrong[distinct] >= 0]
        keep = confirmed.cpu().numpy()
        seeds = proposals.who[confirmed].cpu().numpy()
        return {
            "x": stored[keep],
            "y": self.seeds.y[seeds],
            "predicted": self.network.task.answer(out, wrong)[confirmed].cpu().numpy(),
            "source": self.seeds.rows[seeds],
            "distance": distance[keep],
            "beyond": proposals.beyond[confirmed].cpu().numpy().astype(bool),
        }

    def _require_within_budget(self) -> None:
        allowed = self.budget.queries
        if allowed is None:
            return
        spent = int(self.spent.max())
        if spent > allowed:
            raise InputError(f"The generator spent {spent:,} queries on a seed, and --queries allows {allowed:,}.")


def _first_of_each(*keys: Tensor) -> Tensor:
    """The first place of each distinct combination of keys, sorted by the keys."""
    _, places = np.unique(torch.stack(keys, 1).cpu().numpy(), axis=0, return_index=True)
    return torch.as_tensor(places, dtype=torch.long, device=keys[0].device)
