"""The verbs that search: localize for neurons, and generate for failures."""

from typing import Any

from neurofault.base.options import at_least
from neurofault.generators import driver
from neurofault.generators.judge import Generator
from neurofault.generators.own import OwnGenerator
from neurofault.localizers.own import Localizer
from neurofault.localizers.ranking import Focus, Ranking
from neurofault.results.arrays import run_arrays
from neurofault.results.suite import Suite, suite_of
from neurofault.verbs.methods import generator_of, localizer_of
from neurofault.verbs.run import DataLike, File, ModelLike, RunOptions, opened

Class = int | str


def localize(
    model: ModelLike,
    data: DataLike,
    *,
    method: str | Localizer = "refit",
    top: int = 10,
    only_class: Class | None = None,
    confusion: str | tuple[Class, Class] | None = None,
    out: File | None = None,
    force: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
    **options: Any,
) -> Ranking:
    """Rank the model's hidden neurons by suspicion. `options` are the method's own.

    `only_class` narrows the failures to one true class, and `confusion` to one class taken for another.
    """
    localizer = localizer_of(method, options)
    at_least("top", top, 1)
    with opened(model, data, RunOptions(seed, device, batch_size, out, force, workers, scheduler)) as run:
        focus = Focus.of(run.subject, only_class, confusion)
        own = {"method": localizer.name, "top": top, "class": only_class, "confusion": confusion, "options": localizer}
        subject = run.begin(own)
        ranking = run.stamp(localizer.rank(subject, focus, top))
        if run.out:
            run.out.write(ranking.to_dict(), run_arrays(subject, ranking, None))
        return ranking


def generate(
    model: ModelLike,
    data: DataLike,
    *,
    method: str | Generator = "rivals",
    distance: float | None = None,
    norm: str = "linf",
    seeds: int | None = 100,
    only_class: Class | None = None,
    queries: int | None = None,
    shrink: bool = False,
    out: File | None = None,
    force: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
    **options: Any,
) -> Suite:
    """Find inputs within `distance` of the first `seeds` (None is all) that the model gets wrong.

    `queries` is the budget for each seed. `shrink` takes each failure as near to its seed as it still fails.
    `options` are the method's own.
    """
    generator = generator_of(method, options)
    with opened(model, data, RunOptions(seed, device, batch_size, out, force, workers, scheduler)) as run:
        budget, label = run.budget(distance, norm, queries, shrink), run.subject.class_number(only_class)
        own = {"method": generator.name, **vars(budget), "seeds": seeds, "class": only_class, "options": generator}
        subject = run.begin(own, resume=not isinstance(generator, OwnGenerator))
        found = driver.generate(subject, generator, budget, seeds, label)
        suite = run.stamp(suite_of(subject, found))
        if run.out:
            run.out.write(suite.to_dict(), run_arrays(subject, None, found))
        return suite
