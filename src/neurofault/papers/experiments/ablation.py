"""What DeepSensor's excitable neurons add: the same swarm under each guidance, at equal distance and queries."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd
from scipy.stats import t as student

from neurofault.core.judging import WITH_GRADIENT
from neurofault.core.statistics import interval
from neurofault.papers.experiments import searches
from neurofault.papers.experiments.bench import Bench
from neurofault.papers.experiments.specimens import Specimen
from neurofault.papers.experiments.verdicts import ERROR_RATE


@dataclass(frozen=True)
class _Variant:
    name: str
    options: dict[str, str] = field(default_factory=dict)
    particles: int = 1  # times the usual number. A guidance that takes no gradient affords more in as many queries.


UNGUIDED = _Variant("no guidance", {"guidance": "none"}, WITH_GRADIENT)
# This one alone has a third of the queries. It differs from "fitness and loss" only in that it lacks the fitness.
LOSS_WITH_AS_MANY_PARTICLES = _Variant("loss, a third of the queries", {"guidance": "loss"})
VARIANTS = (
    UNGUIDED,
    _Variant("random neurons", {"guidance": "random"}, WITH_GRADIENT),
    _Variant("fitness"),
    _Variant("fitness, scaled by range", {"scaling": "range"}),
    _Variant("fitness and loss", {"guidance": "both"}),
    LOSS_WITH_AS_MANY_PARTICLES,
    _Variant("loss", {"guidance": "loss"}, WITH_GRADIENT),
)


def counts(specimens: Sequence[Specimen], bench: Bench, data: str) -> pd.DataFrame:
    """One row for each model, guidance and seed."""
    frames = []
    for loaded in bench.each(specimens, data, "ablated"):
        for variant in VARIANTS:
            size = {"seeds": loaded.size.ablated, "particles": variant.particles * loaded.size.particles}
            found = searches.count(bench, loaded, "deepsensor", **size, **variant.options)
            frames.append(found.assign(guidance=variant.name))
    return pd.concat(frames, ignore_index=True)


def table(per_seed: pd.DataFrame) -> pd.DataFrame:
    """Broken seeds in 100, for each model and for all. The differences are paired by seed."""
    groups = [*per_seed.groupby("model", sort=False), ("all", per_seed)]
    return pd.DataFrame({"model": model} | row for model, group in groups for row in _rows(group))


def _rows(per_seed: pd.DataFrame) -> list[dict[str, object]]:
    is_broken = per_seed.pivot_table("broken", ["model", "seed"], "guidance") / searches.PER_SEEDS
    rows = []
    for name, group in per_seed.groupby("guidance", sort=False):
        own = is_broken[name]
        low, high = interval(int(own.sum()), len(own))
        row = {
            "guidance": name,
            "queries a seed": group["queries a seed"].mean(),
            "excitable at the end": group.fitness.mean(),
            "broken in 100": f"{100 * own.mean():.1f} ({100 * low:.1f} to {100 * high:.1f})",
        }
        for control in (UNGUIDED.name, LOSS_WITH_AS_MANY_PARTICLES.name):
            row[f"more than {control}"] = "" if name == control else _mean_in_words(100 * (own - is_broken[control]))
        rows.append(row)
    return rows


def _mean_in_words(differences: pd.Series) -> str:
    mean = differences.mean()
    width = student.isf(ERROR_RATE / 2, len(differences) - 1) * differences.sem()
    return f"{mean:+.1f} ({mean - width:+.1f} to {mean + width:+.1f})"
