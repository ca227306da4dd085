"""The work of `check`, scaled to what the model costs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from neurofault.core import Subject
from neurofault.generators.table import GeneratorMethod, Noise, Rivals
from neurofault.localizers.table import LocalizerMethod, Ochiai, Refit

STAGE = 4e12  # multiply-adds that one stage may take by default: about a minute and a half on two cores
HEAVY = 5e8  # multiply-adds per input, above which the default methods are swapped for cheaper ones
SEEDS = 200


def affordable_rows(subject: Subject) -> int:
    return max(int(STAGE / subject.network.cost), 100)


@dataclass(frozen=True)
class Plan:
    localizer: LocalizerMethod
    generator: GeneratorMethod
    seeds: int
    rows: int
    savings: list[str]  # what it leaves out, for the user

    @classmethod
    def of(
        cls,
        subject: Subject,
        localizer: LocalizerMethod | None,
        generator: GeneratorMethod | None,
        seeds: int | None,
        all_rows: bool,
    ) -> Plan:
        cost, savings = subject.network.cost, []
        if not subject.network.has_gradients and not (localizer and generator):
            localizer, generator = localizer or Ochiai(), generator or Noise()
            subject.notes.append(
                f"The model gives no gradients, so {localizer.name} and {generator.name} were used, which find less."
            )
        generator = generator or Rivals()
        text = subject.network.space.kind == "text"
        if cost > HEAVY and isinstance(generator, Rivals) and not text:
            generator = Rivals(rivals=2, steps=10)
            savings.append("the search tried each seed's 2 likeliest wrong classes for 10 steps (`generate` does more)")
        if cost > HEAVY and localizer is None:
            localizer = Ochiai()
            savings.append("neurons were ranked by ochiai, without trial refits (--localizer refit runs them)")
        affordable = int(
            np.clip(
                STAGE / (cost * (120 if text and generator.needs_gradients else max(generator.load[0], 40))), 4, SEEDS
            )
        )
        if seeds is None and affordable < SEEDS:
            savings.append(f"{affordable} seeds were searched (--seeds sets more)")
        rows = len(subject) if all_rows else min(affordable_rows(subject), len(subject))
        if rows < len(subject):
            savings.append(f"only {rows:,} of {len(subject):,} rows were used (--min-accuracy uses all)")
        return cls(localizer or Refit(), generator, seeds or affordable, rows, savings)
