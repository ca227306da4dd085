"""The verb that changes weights."""

from typing import Any

from neurofault.base.options import configure, share
from neurofault.base.result import Json
from neurofault.localizers.ranking import Focus
from neurofault.reading.attach import beside
from neurofault.repairs.request import Request
from neurofault.repairs.table import REPAIRS
from neurofault.results import repair as scoring
from neurofault.results.repair import Repair
from neurofault.verbs.run import DataLike, ModelLike, RunOptions, open_data, opened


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
    with opened(model, data, RunOptions(seed, device, batch_size)) as run:
        subject, network, budget = run.subject, run.subject.network, run.budget(distance)
        focus = Focus.of(subject, only_class, confusion)
        other = None if holdout is None else open_data(holdout, network.model)
        own: Json = {"method": method, "distance": budget.distance if settings.against_perturbation else distance}
        own |= {"class": only_class, "confusion": confusion, "max_drop": max_drop}
        run.begin(own | {"holdout": other, "options": settings})
        sides = scoring.sides(subject, focus) if other is None else scoring.apart(*beside(subject, other))
        if distance is not None and not settings.against_perturbation:
            sides = scoring.with_failures(sides[0], budget), scoring.with_failures(sides[1], budget)
        result, patch = scoring.run(Request(sides[0], focus, budget, max_drop), sides[1], settings)
        result = run.stamp(result)
    return scoring.with_model(result, network.model, patch)
