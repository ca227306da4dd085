"""The work of `check`, scaled to what the model costs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from neurofault.core import Need, Subject
from neurofault.diagnosis.effort import scaled
from neurofault.diagnosis.localizers.methods import LocalizerMethod, Refit
from neurofault.papers.methods import Ochiai
from neurofault.report.gate.limits import Limits
from neurofault.search.methods import GeneratorMethod, Noise, Rivals

STAGE = 4e12  # multiply-adds that one stage may take by default: about a minute and a half on two cores
HEAVY = 5e8  # multiply-adds per input, above which the default methods are swapped for cheaper ones
SEEDS = 200
LEAST_SEEDS = 4
LEAST_ROWS = 100
LEAST_PASSES_PER_SEED = 40
PASSES_PER_EDITED_SEED = 120  # of a guided search by edits


def affordable_rows(subject: Subject) -> int:
    return max(int(STAGE / subject.network.cost), LEAST_ROWS)


@dataclass(frozen=True)
class Plan:
    localizer: LocalizerMethod
    generator: GeneratorMethod
    seeds: int
    rows: int
    work: float  # multiply-adds for the search
    savings: list[str]  # what it leaves out, for the user

    @classmethod
    def of(
        cls,
        subject: Subject,
        localizer: LocalizerMethod | None,
        generator: GeneratorMethod | None,
        seeds: int | None,
        limits: Limits,
        effort: float,
    ) -> Plan:
        """The methods and the number of seeds are those that the user gave, or None."""
        network = subject.network
        if subject.is_broken:
            return cls(Refit(), generator or Rivals(), 0, len(subject), 0, [])
        if not network.offers(Need.LONE_ROWS):
            _refuse_methods(subject, localizer, generator)
            return cls(Refit(), Rivals(), 0, len(subject), 0, [])
        if not network.has_gradients and not (localizer and generator):
            localizer = localizer or Ochiai()
            generator = generator or Noise()
            subject.notes.append(
                f"The model gives no gradients, so {localizer.name} and {generator.name} were used, which find less."
            )

        savings = []
        generator = generator or Rivals()
        is_heavy = network.cost > HEAVY
        if is_heavy and isinstance(generator, Rivals) and subject.modality.edits is None:
            generator = Rivals(rivals=2, steps=10)
            aim = "each seed's 2 likeliest wrong classes" if subject.task.count > 3 else "each seed"
            savings.append(f"the search tried {aim} for 10 steps (`generate` does more)")
        if is_heavy and localizer is None:
            localizer = Ochiai()
            savings.append("neurons were ranked by ochiai, without trial refits (--localizer refit runs them)")
        # A gate on the search gets all the seeds that a small model's budget pays for.
        work = effort * scaled(STAGE, subject) if limits.max_broken is None else max(effort, 1) * STAGE
        if seeds is None:
            seeds = _affordable_seeds(subject, generator, work)
            if seeds < SEEDS:
                savings.append(f"{seeds} seeds were searched (--seeds or --effort sets more)")
        affordable = int(max(effort, 1) * affordable_rows(subject))
        rows = len(subject) if limits.need_all_rows else min(affordable, len(subject))
        if rows < len(subject):
            savings.append(f"only {rows:,} of {len(subject):,} rows were used (--min-accuracy uses all)")
        return cls(localizer or Refit(), generator, seeds, rows, work, savings)


def _refuse_methods(subject: Subject, localizer: LocalizerMethod | None, generator: GeneratorMethod | None) -> None:
    """A baseline names the default generator even where none was run, so that one passes."""
    for method in (localizer, generator):
        if method and method != Rivals():
            subject.network.require(Need.LONE_ROWS, f"The method {method.name}", "Leave it out.")


def _affordable_seeds(subject: Subject, generator: GeneratorMethod, work: float) -> int:
    if subject.modality.edits is not None and generator.needs_gradients:
        passes = PASSES_PER_EDITED_SEED
    else:
        passes = max(generator.load[0], LEAST_PASSES_PER_SEED)
    return int(np.clip(work / (subject.network.cost * passes), LEAST_SEEDS, SEEDS))
