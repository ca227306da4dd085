"""Coverage criteria of DeepXplore (NC) and DeepGauge (the others). docs/measures.md defines each edge case.

A criterion is a set of cells, and each input hits some of them. Coverage is the share of cells ever hit.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from neurofault.base.errors import InputError
from neurofault.base.progress import track
from neurofault.base.result import Json, Result, Summary
from neurofault.core import Subject, cut

PROFILED = ("kmnc", "nbc", "snac")
MISS = -1


def stream(subject: Subject, rows: np.ndarray) -> Iterator[Tensor]:
    network = subject.network
    for piece in track(cut(rows, network, 8), "neurons"):
        yield network.values(network.decode(subject.batch(piece).stored))


@dataclass(frozen=True)
class Profile:
    """Each neuron's least and greatest value."""

    low: Tensor
    high: Tensor

    @classmethod
    def of(cls, batches: Iterator[Tensor]) -> Profile:
        low, high = next(batches).aminmax(dim=0)
        for batch in batches:
            low, high = low.minimum(batch.amin(0)), high.maximum(batch.amax(0))
        return cls(low.cpu(), high.cpu())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Profile) and self.low.equal(other.low) and self.high.equal(other.high)


def scaled(batch: Tensor, sizes: list[int]) -> Tensor:
    """Each layer's values brought to 0..1 per input, as DeepXplore does."""
    layers = [layer - layer.amin(1, keepdim=True) for layer in batch.split(sizes, 1)]
    return torch.cat([layer / layer.amax(1, keepdim=True).clamp_min(1e-30) for layer in layers], 1)


@dataclass(frozen=True)
class Criterion:
    name: str
    sizes: list[int]  # of the layers
    profile: Profile | None = None
    threshold: float = 0.0
    scale: bool = False
    sections: int = 100
    top: int = 1

    @property
    def cells(self) -> int | None:
        """None for TKNP, which counts patterns."""
        each = {"kmnc": self.sections, "nbc": 2, "tknp": 0}.get(self.name, 1)
        return each * sum(self.sizes) or None

    def hits(self, batch: Tensor) -> Tensor:
        """The cells that each row of values hits, padded with MISS. For TKNP, a 63-bit hash of its pattern."""
        neuron = torch.arange(batch.shape[1], device=batch.device).expand_as(batch)
        if self.name == "nc":
            return neuron.where((scaled(batch, self.sizes) if self.scale else batch) > self.threshold, MISS)
        if self.profile is None or self.name not in PROFILED:
            layers = zip(batch.split(self.sizes, 1), neuron.split(self.sizes, 1), strict=True)
            top = [n.gather(1, v.argsort(dim=1, descending=True, stable=True)[:, : self.top]) for v, n in layers]
            if self.name == "tknc":
                return torch.cat(top, 1)
            keys = torch.randint(2**62, (batch.shape[1],), generator=torch.Generator().manual_seed(0))
            return keys.to(batch.device)[torch.cat(top, 1)].sum(1, keepdim=True) & (2**63 - 1)
        low, high = self.profile.low.to(batch.device), self.profile.high.to(batch.device)
        if self.name == "snac":
            return neuron.where(batch > high, MISS)
        if self.name == "nbc":
            return (2 * neuron + (batch > high)).where((batch > high) | (batch < low), MISS)
        section = ((batch - low) / (high - low) * self.sections).nan_to_num(0).clamp(0, self.sections - 1).long()
        return (neuron * self.sections + section).where((batch >= low) & (batch <= high), MISS)


class Tally:
    """The cells hit so far."""

    def __init__(self, criterion: Criterion) -> None:
        self.criterion = criterion
        self.hit = np.zeros((criterion.cells or 0) + 1, bool)  # the last entry takes the misses
        self.patterns: set[int] = set()

    def add(self, batch: Tensor) -> Tally:
        hits = self.criterion.hits(batch).cpu().numpy().ravel()
        if self.criterion.cells:
            self.hit[hits] = True
        else:
            self.patterns.update(hits.tolist())
        return self

    def __or__(self, other: Tally) -> Tally:
        merged = Tally(self.criterion)
        merged.hit, merged.patterns = self.hit | other.hit, self.patterns | other.patterns
        return merged

    @property
    def count(self) -> int:
        return int(self.hit[:-1].sum()) + len(self.patterns)

    @property
    def value(self) -> float:
        return self.count / self.criterion.cells if self.criterion.cells else self.count


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Coverage(Result):
    """`values` has each criterion's share of cells covered; for TKNP, the number of patterns.

    `a | b` is the coverage of both sets of inputs, if both were measured with the same model and settings.
    """

    tallies: dict[str, Tally]

    @property
    def values(self) -> dict[str, float]:
        return {name: tally.value for name, tally in self.tallies.items()}

    def __or__(self, other: Coverage) -> Coverage:
        mine, theirs = ({name: tally.criterion for name, tally in one.tallies.items()} for one in (self, other))
        if mine != theirs:
            raise InputError("These coverages differ in their layers, settings or profile. Measure both alike.")
        tallies = {name: tally | other.tallies[name] for name, tally in self.tallies.items()}
        settings = {**self.settings, "data": "merged", "rows": self.settings["rows"] + other.settings["rows"]}
        return replace(self, tallies=tallies, accuracy=np.nan, settings=settings, seconds=self.seconds + other.seconds)

    def _fields(self) -> Json:
        return dict(self.values) | {"criteria": self.summary().rows}

    def summary(self) -> Summary:
        rows = [
            {"criterion": name, "value": tally.value, "covered": tally.count, "cells": tally.criterion.cells}
            for name, tally in self.tallies.items()
        ]
        caution = "Coverage says how much of the neurons' behaviour the data reaches. It does not predict failures."
        return Summary([caution], rows, "share covered", {n: value for n, value in self.values.items() if n != "tknp"})


def measure(subject: Subject, criteria: list[Criterion]) -> Coverage:
    tallies = {criterion.name: Tally(criterion) for criterion in criteria}
    for batch in stream(subject, np.arange(len(subject))):
        for tally in tallies.values():
            tally.add(batch)
    return Coverage(tallies=tallies)
