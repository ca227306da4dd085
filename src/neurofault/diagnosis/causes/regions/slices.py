"""slice: objects of one size, shape or crowding, or in one kind of image, that the model is clearly worse on.

Every model is worse on small objects. So a group counts only if it gets far less than objects of its sizes usually do,
beside the model's other objects. It is chosen on one half of the images, and tested on the other.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from neurofault.core import Examples, Finding
from neurofault.core.statistics import mean_test
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.causes.regions.trials import task_of
from neurofault.diagnosis.experiments import Experiments
from neurofault.diagnosis.outcome import P_VALUE, TELLS_TOO_LITTLE, Found, NotFound, Outcome

STEEPNESS = 2.5
FAR_LESS = 0.4  # of the usual credit
LEAST_EXPECTED = 0.2  # credit. Many sound models get nothing where less is usual.
LEAST_UNITS = 8
LEAST_IMAGES = 5
SHARES = (0.08, 0.12, 0.17, 0.25, 0.33, 0.42, 0.5, 0.6, 0.7)  # of the units, that a group may take
# For units with little of a trait, and with much.
WORDS = {
    "size": ("small {}, under {:.0%} of the image's side", "large {}, over {:.0%} of the image's side"),
    "aspect": (
        "tall {}, whose width is under {:.2g} of their height",
        "wide {}, whose width is over {:.2g} of their height",
    ),
    "crowding": ("{} that stand alone, with an overlap under {:.0%}", "crowded {}, with an overlap over {:.0%}"),
}


@dataclass(frozen=True)
class Group:
    inside: np.ndarray  # marks units
    description: str


@dataclass(frozen=True)
class Credits:
    """Of some units."""

    row: np.ndarray
    credit: np.ndarray
    usual: np.ndarray  # for their sizes, up to a factor

    def shortfall(self, group: Group, side: np.ndarray) -> float:
        """The p-value of the group's shortfall on these rows, or 1 if it does not get far less than is usual."""
        on_side = np.isin(self.row, side)
        inside = on_side & group.inside
        outside = on_side & ~group.inside
        images, member = np.unique(self.row[inside], return_inverse=True)
        if min(inside.sum(), outside.sum()) < LEAST_UNITS or len(images) < LEAST_IMAGES:
            return 1
        # No factor lets a large object expect more than the best quarter of the others get.
        factor = self.credit[outside].sum() / self.usual[outside].sum()
        expected = np.minimum(self.usual[inside] * factor, np.quantile(self.credit[outside], 0.75))
        if self.credit[inside].sum() > FAR_LESS * expected.sum() or expected.mean() < LEAST_EXPECTED:
            return 1
        gaps = np.bincount(member, expected - self.credit[inside]) / np.sqrt(np.bincount(member))
        return mean_test(gaps)


def observe(case: Case) -> Outcome:
    if case.tells_too_little:
        return TELLS_TOO_LITTLE
    subject = case.subject
    units = subject.units
    assert units.credit is not None
    traits = task_of(subject).unit_traits(subject.y)
    counts = np.isfinite(traits["size"])
    traits = {name: values[counts] for name, values in traits.items()}
    usual = 1 / (1 + (task_of(subject).half_size / traits["size"].clip(1e-6)) ** STEEPNESS)
    credits = Credits(units.row[counts], units.credit[counts], usual)
    groups = list(_groups(case, traits, credits.row)) if counts.any() else []
    worst = min(groups, key=lambda group: credits.shortfall(group, case.choose), default=None)
    if worst is None or max(credits.shortfall(worst, side) for side in (case.choose, case.held)) >= 5 * P_VALUE:
        return NotFound()
    return Found([_finding(case, worst, credits, units.passed[counts])])


def _groups(case: Case, traits: dict[str, np.ndarray], row: np.ndarray) -> Iterator[Group]:
    subject = case.subject
    noun = task_of(subject).unit_noun
    of_images = {name: values[row] for name, values in case.traits.items() if name in subject.modality.trait_words}
    for name, values in (traits | of_images).items():
        for sign, side in ((1, 0), (-1, 1)):
            for bound in np.unique(np.quantile(sign * values, SHARES)):
                if name in WORDS:
                    description = WORDS[name][side].format(noun, sign * bound)
                else:
                    description = f"{noun} in {subject.modality.trait_words[name][side]} images"
                yield Group(sign * values < bound, description)


def _finding(case: Case, group: Group, credits: Credits, passed: np.ndarray) -> Finding:
    subject = case.subject
    noun = task_of(subject).unit_noun
    held = np.isin(credits.row, case.held)
    lost = np.bincount(credits.row[group.inside], 1 - credits.credit[group.inside], len(subject))
    rows = np.unique(credits.row[group.inside])
    rows = rows[np.argsort(-lost[rows], kind="stable")]
    evidence = (
        f"These are {group.inside.sum():,} of the {len(group.inside):,} {noun}. In images that played no part in "
        f"finding the group, the model finds {passed[held & group.inside].mean():.0%} of them, and "
        f"{passed[held & ~group.inside].mean():.0%} of the others. That gap is far wider than is usual for their size."
    )
    return Finding(
        "slice",
        f"The model is clearly worse on {group.description}",
        evidence,
        details={"rows": subject.index[rows].tolist(), "description": group.description},
        advice=(
            "Look at those images. If their labels are right and such cases matter to you, add more of them to the "
            "training data."
        ),
        examples=(Examples("Images with such " + noun, subject.take(rows[:4])),),
        set_aside=subject.index[rows].tolist(),
    )


EXPERIMENTS = Experiments(observe=observe)
