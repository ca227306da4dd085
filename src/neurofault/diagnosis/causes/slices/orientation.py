"""Finds rows that are stored the wrong way round, such as photos that lie on their side.

Any change puts some mistakes right by luck. So a correction is compared with a control of the same kind, and only the
mistakes that become surely right count.
"""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from neurofault.core import Examples, Finding, Need, Paired, Subject, cut, margin
from neurofault.core.modality import Misorientation
from neurofault.core.progress import track
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.causes.slices.mistakes import SMALLEST_SHARE
from neurofault.diagnosis.outcome import P_VALUE

SCREENED = 60  # mistakes, which show whether the others are worth trying
SURE = 0.25  # an answer is sure if it is surer than this share of the model's right answers
LEAST_FIXED = 9  # mistakes. With fewer, the test could not pass.
LEAST_SHARE = 0.1  # of the mistakes, that the corrections must put right beyond the control


def finding(case: Case, rows: np.ndarray) -> Finding | None:
    subject = case.subject
    misorientation = subject.modality.misorientation(subject.network.space)
    passed = subject.evaluation.passed
    mistakes = np.random.default_rng(subject.seed).permutation(rows[~passed[rows]])
    if not misorientation or not subject.network.offers(Need.ONE_ANSWER) or not passed.any():
        return None
    if len(mistakes) < max(SMALLEST_SHARE * len(rows), LEAST_FIXED) or not case.affords(3 * SCREENED):
        return None

    sure = float(np.quantile(subject.evaluation.margin[passed], 1 - SURE))
    if not _is_promising(subject, misorientation, mistakes[: min(SCREENED, case.passes // 16)], sure):
        return None
    mistakes = case.sample(mistakes, case.passes / 3)
    margins = _margins(subject, [misorientation.control, *misorientation.corrections], mistakes)
    control, *corrected = margins < sure
    effects = [Paired.of(subject, mistakes, control, fixed) for fixed in corrected]
    working = [number for number, effect in enumerate(effects) if effect.gain >= LEAST_SHARE / 2]
    best = max(effects, key=lambda effect: effect.gain)
    if best.gain < LEAST_SHARE or best.p_value >= P_VALUE or _is_one_class(subject, best):
        return None

    fixed_rows = np.sort(mistakes[(margins[1:][working] < 0).any(0)])
    places = subject.index[fixed_rows].tolist()
    # The model gets some rows wrong even when they are the right way round, but then it is less wrong.
    improved = margins[1:][working].min(0) < np.minimum(margins[0], subject.evaluation.margin[mistakes])
    evidence = (
        f"Of {len(mistakes):,} mistakes, {len(fixed_rows):,} are right once they are {misorientation.corrected}. "
        f"{best.after:.0%} are then right with high confidence, against {best.before:.0%} when they are "
        f"{misorientation.controlled}."
    )
    surest = mistakes[np.argsort(margins[1:][working].min(0))[:10]]
    return Finding(
        "slice",
        f"The model is clearly worse on {misorientation.description}",
        evidence,
        details={"rows": places, "description": misorientation.description},
        advice=f"Look at those rows, and give them to the model {misorientation.corrected}.",
        examples=(Examples("Rows of the slice", subject.take(surest)),),
        set_aside=np.union1d(places, subject.index[mistakes[improved]]).tolist(),
    )


def _is_one_class(subject: Subject, effect: Paired) -> bool:
    """A model may take most things that lie on their side for one class, whose mistakes then seem to be put right."""
    classes = subject.classes[effect.rows]
    others = classes != np.bincount(classes, effect.changed).argmax()
    return bool(others.any()) and effect[others].gain < LEAST_SHARE / 2


def _is_promising(subject: Subject, misorientation: Misorientation, rows: np.ndarray, sure: float) -> bool:
    """Whether a correction puts more of the rows right than the control, which is run only if any does so."""
    fixed = (_margins(subject, misorientation.corrections, rows) < sure).mean(1).max()
    if fixed < LEAST_SHARE / 2:
        return False
    return fixed - (_margins(subject, [misorientation.control], rows) < sure).mean() >= LEAST_SHARE / 2


def _margins(subject: Subject, changes: Sequence[Callable[[Tensor], Tensor]], rows: np.ndarray) -> np.ndarray:
    """(changes, rows): the margins after each change."""
    network = subject.network
    parts = []
    for shard in track(cut(rows, network, 3), "turning the mistakes"):
        x, y = subject.tensors(shard)
        changed = [change(x) for change in changes]
        parts.append([margin(*network.task.scores(network.logits(inputs), y)).cpu().numpy() for inputs in changed])
    return np.concatenate(parts, 1)
