"""The verb that changes weights."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from neurofault.backends.foreign import Foreign
from neurofault.base.errors import InputError
from neurofault.base.options import configure, share
from neurofault.base.result import Json
from neurofault.core import Subject
from neurofault.diagnoses.case import Proof
from neurofault.diagnoses.diagnose import FULL, QUICK, diagnose
from neurofault.diagnoses.table import CAUSES
from neurofault.localizers.ranking import Focus
from neurofault.localizers.table import Refit
from neurofault.reading.attach import beside
from neurofault.repairs.request import Request
from neurofault.repairs.table import REPAIRS
from neurofault.results import repair as scoring
from neurofault.results.diagnosis import findings_of
from neurofault.results.plan import HEAVY
from neurofault.results.repair import Repair
from neurofault.verbs.run import DataLike, ModelLike, RunOptions, open_data, opened


def repair(
    model: ModelLike,
    data: DataLike,
    *,
    method: str | None = None,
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

    Without a `method`, the repair is the cure of the first finding that has one, and else `neurons`. While the data is
    being fed wrongly, no weight is changed, and the verdict says which options to give.

    `distance` is that of the failures which `retrain` and `harden` train on. Given to the other methods, it adds
    generated failures to both sides. With `only_class` or `confusion`, overall accuracy may fall by `max_drop`.
    """
    # A class, a confusion, a distance or an option of its own asks for `neurons`.
    if method is None and (options or any(one is not None for one in (distance, only_class, confusion))):
        method = "neurons"
    settings = configure(REPAIRS, method or "neurons", options)
    share("max_drop", max_drop)
    with opened(model, data, RunOptions(seed, device, batch_size)) as run:
        subject, network, budget = run.subject, run.subject.network, run.budget(distance)
        if isinstance(network.model.module, Foreign):
            raise InputError(
                f"The model {network.model.module.why}, so its weights cannot be changed. "
                "Repair the model that it was made from, and export that again."
            )
        focus = Focus.of(subject, only_class, confusion)
        other = None if holdout is None else open_data(holdout, network.model)
        sides = scoring.sides(subject, focus) if other is None else scoring.apart(*beside(subject, other))
        proofs = _diagnosed(sides[0], method)
        if method is None:
            settings = REPAIRS[method := scoring.cure_for(proofs)]()
        own: Json = {"method": method, "distance": budget.distance if settings.against_perturbation else distance}
        run.settings = own | {
            "class": only_class,
            "confusion": confusion,
            "max_drop": max_drop,
            "holdout": other,
            "options": settings,
        }
        if distance is not None and not settings.against_perturbation:
            sides = scoring.with_failures(sides[0], budget), scoring.with_failures(sides[1], budget)
        result, patch = scoring.run(Request(sides[0], focus, budget, max_drop), sides[1], settings, proofs)
        result = run.stamp(replace(result, findings=findings_of(subject, proofs)))
    return scoring.with_model(result, network.model, patch)


def _diagnosed(subject: Subject, method: str | None) -> list[Proof]:
    """Neurons take long to test, so they are tested only to see whether they explain another finding."""
    curable = [name for name, cause in CAUSES.items() if not cause.of_data and name not in ("neuron", "backdoor")]
    causes = [name for name in curable if method is None or CAUSES[name].feeding]
    rank = partial(Refit().rank, focus=Focus(), top=2)
    if proofs := diagnose(subject, causes, rank, None, QUICK).proofs:
        with_neurons = subject.network.has_gradients and subject.network.cost <= HEAVY
        proofs = diagnose(subject, curable + ["neuron"] * with_neurons, rank, None, QUICK).proofs
    if any(CAUSES[one.cause].feeding for one in proofs) or not (method == "unlearn" or (method is None and not proofs)):
        return proofs
    found = diagnose(subject, ["backdoor"], rank, None, QUICK, math.inf if method else FULL)
    if method and found.not_tested:
        raise InputError(f"No trigger can be searched for: {found.not_tested['backdoor']}.")
    return found.proofs + proofs
