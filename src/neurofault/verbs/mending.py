"""The verb that changes weights."""

from __future__ import annotations

from typing import Any

from neurofault.base.options import configure, share
from neurofault.localizers.ranking import Focus
from neurofault.repairs import scoring
from neurofault.repairs.job import Job
from neurofault.repairs.scoring import Repair
from neurofault.repairs.table import REPAIRS
from neurofault.verbs.context import DataLike, ModelLike, open_data, opened


def repair(
    model: ModelLike,
    data: DataLike,
    *,
    method: str = "neurons",
    holdout: DataLike | None = None,
    distance: float | None = None,
    only_class: int | str | None = None,
    confusion: str | tuple[int | str, int | str] | None = None,
    max_drop: float = 0.01,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
    **options: Any,
) -> Repair:
    """Repair a copy of the model, and score it on `holdout`, or on a third of the data that the repair never sees.

    `distance` is that of the failures which `retrain` and `harden` train on. Given to the other methods, it adds
    generated failures to both sides. With `only_class` or `confusion`, overall accuracy may fall by `max_drop`.
    """
    settings = configure(REPAIRS, method, options)
    share("max_drop", max_drop)
    with opened(model, data, seed, device, batch_size) as run:
        subject, network, reach = run.subject, run.subject.network, run.reach(distance)
        focus = Focus.of(subject, only_class, confusion)
        other = None if holdout is None else open_data(holdout)
        own = {
            "method": method,
            "distance": reach.distance if settings.against_perturbation else distance,
            "class": only_class,
        }
        run.begin(
            own
            | {
                "confusion": confusion,
                "max_drop": max_drop,
                "holdout": other and other.origin.name,
                "options": settings,
            }
        )
        sides = scoring.sides(subject, focus) if other is None else (subject, subject.beside(other))
        if distance is not None and not settings.against_perturbation:
            sides = scoring.with_failures(sides[0], reach), scoring.with_failures(sides[1], reach)
        result, patch = scoring.run(Job(sides[0], focus, reach, max_drop), sides[1], settings)
        result = run.stamp(result)
    return scoring.with_model(result, network.model, patch)
