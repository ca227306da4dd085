"""leakage: rows of the data are in the training data too, exactly or nearly.

Rows can also be alike by chance, as in a table of few distinct rows. So each kind of copy has a control, which the
training rows supply. Repeats among those are counted once, since training data is often repeated on purpose.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Finding, Subject
from neurofault.core.copies import ISOLATION, first_rows, near_copies
from neurofault.core.data import NO_GROUP
from neurofault.core.errors import capitalised
from neurofault.core.groups import MANY_GROUPS, WIDTH
from neurofault.core.sketches import Sketcher, narrowed
from neurofault.core.statistics import share_test
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.experiments import LEAST_ROWS, Experiments, with_a_suite
from neurofault.diagnosis.outcome import P_VALUE, Found, NotFound, NotTested, Outcome

ROWS = 20_000  # the most rows of the data that are searched for near copies
TRAIN_ROWS = 50_000  # the most training rows among which their originals are sought
CONTROL_ROWS = 1000  # training rows that show how often a row passes for a near copy by chance
REFRAMED_ROWS = 500  # that show whether there are mirrored or cropped copies
EXAMINED_ROWS = 100  # exact copies, or rows of a shared group, that are looked at more closely
NEAR = 0.4  # a copy's distance from its original, as a share of the distance from that to the next training row
LEAST_SHARE = 0.01  # public test sets have up to a few near copies in a hundred, which change no conclusion
MOST_REPEATED = 0.2  # where a larger share of the rows is in the training data by chance, a leak would not show

# Clusters of near copies.
TIGHT_ISOLATION = 0.25  # how isolated a cluster must be
LEAST_CLUSTERS = 5
BY_LEVELS = 0.25  # of the clustered rows
BEYOND_PAIRS = 0.75  # the share of clustered rows in clusters of more than two. By chance, it is at most about half.
ALSO_TIGHT = 0.85  # the share of rows in looser clusters that are in tight ones. By chance, at most about two thirds.


@dataclass(frozen=True)
class Library:
    """The training rows in which copies are looked up."""

    train: Subject
    sketcher: Sketcher
    digests: np.ndarray  # of all training rows
    rows: np.ndarray  # the distinct training rows, or a sample of them
    points: Tensor  # the sketches of those

    @classmethod
    def of(cls, train: Subject, most: int) -> "Library":
        sketcher = train.modality.sketcher(train.network, train.inputs, len(train))
        digests = _digests(sketcher, train)
        rows = train.spread(np.unique(first_rows(digests)), most)
        return cls(train, sketcher, digests, rows, _points(sketcher, train, rows))

    def near(self, subject: Subject, rows: np.ndarray, positions: np.ndarray | None = None) -> np.ndarray:
        """Marks the rows that lie far nearer to a training row than any other training row does.

        Where the rows are training rows themselves, `positions` says where each is in the library.
        """
        centre = self.points.mean(0)  # distances are rounded less near the origin
        points = self.points - centre
        batch_size = max(2**25 // (9 * len(points)), 1)
        marks = [torch.zeros(0, dtype=torch.bool)]
        done = 0
        for x in self.sketcher.batches(subject.inputs, rows):
            centred_views = self.sketcher.views(x, shifted=True) - centre
            for views in centred_views.split(batch_size):
                itself = None
                if positions is not None:
                    itself = subject.network.tensor(positions[done : done + len(views), None])
                marks.append(_is_near_copy(views, points, itself).cpu())
                done += len(views)
        return torch.cat(marks).numpy()


def observe(case: Case) -> Outcome:
    subject = case.subject
    train = case.train
    assert train is not None
    if min(len(subject), len(train)) < LEAST_ROWS:
        return NotTested(f"it takes at least {LEAST_ROWS} rows, and as many training rows")

    library = Library.of(train, len(train) if case.in_full else TRAIN_ROWS)
    digests = _digests(library.sketcher, subject)
    exact = np.isin(digests, library.digests)
    inexact_rows = np.flatnonzero(~exact)
    searched = case.sample(inexact_rows, ROWS)
    near = library.near(subject, searched)
    clustered = _in_clusters(library, subject, searched)
    reframed = _reframed(library, subject, searched[~near])
    related = _in_groups(library, subject)
    control = _near_by_chance(library)

    least_count = LEAST_SHARE * len(subject) * len(searched) / max(len(inexact_rows), 1)
    many_near = _exceeds(near, control, least_count - exact.sum())
    many_clustered = len(clustered) > least_count or len(reframed) > 0
    many_related = related.mean() > LEAST_SHARE
    if not (many_near or many_clustered or many_related or _exact_copies_leak(library, subject, digests)):
        if exact.mean() <= MOST_REPEATED:
            return NotFound()
        return NotTested(f"{exact.mean():.0%} of the rows are in the training data, but rows may repeat so by chance")

    copied = exact.copy()
    copied[clustered] = True
    copied[reframed] = True
    if many_near or control.mean() < LEAST_SHARE:  # otherwise rows that are near by chance would be listed too
        copied[searched[near]] = True
    leaked = copied | related
    summary = f"{leaked.sum():,} of the {len(subject):,} rows are in the training data too"
    evidence = _evidence(subject, exact, copied, leaked)
    if len(reframed):
        evidence += f" {len(reframed):,} of the near copies are mirrored or cropped."
    if len(searched) < len(inexact_rows) or len(library.rows) < len(np.unique(library.digests)):
        evidence += f" Near copies were sought among {len(searched):,} rows and {len(library.rows):,} training rows."
    rows = subject.index[leaked].tolist()
    advice = "Remove those rows from the test data."
    return Found([Finding("leakage", summary, evidence, details={"rows": rows}, advice=advice, set_aside=rows)])


def _evidence(subject: Subject, exact: np.ndarray, copied: np.ndarray, leaked: np.ndarray) -> str:
    """Each of the three masks includes the one before it."""
    near_count = (copied & ~exact).sum()
    related_count = (leaked & ~copied).sum()
    evidence = f"{exact.sum():,} are exact copies, and {near_count:,} near ones."
    if related_count:
        evidence += f" {related_count:,} more are of a value of --group that the training data has too."
    evidence += f" {capitalised(subject.task.metric)} is {subject.score_on(np.flatnonzero(leaked)):.1%} on them"
    if not leaked.all():
        evidence += f", and {subject.score_on(np.flatnonzero(~leaked)):.1%} on the rest"
    return f"{evidence}."


def _digests(sketcher: Sketcher, subject: Subject) -> np.ndarray:
    batches = sketcher.batches(subject.inputs, np.arange(len(subject)))
    return np.concatenate([sketcher.digests(x) for x in batches])


def _points(sketcher: Sketcher, subject: Subject, rows: np.ndarray) -> Tensor:
    return torch.cat([sketcher.views(x)[:, 0] for x in sketcher.batches(subject.inputs, rows)])


def _exceeds(marked: np.ndarray, control: np.ndarray, least: float) -> bool:
    """Whether clearly more rows are marked than in the control, and at least `least` rows more."""
    if not len(marked) or marked.sum() < least + 1.5 * control.mean() * len(marked):
        return False
    return share_test(marked.sum(), len(marked), control.sum(), len(control)) <= P_VALUE


# Exact copies.


def _exact_copies_leak(library: Library, subject: Subject, digests: np.ndarray) -> bool:
    """Whether there are more exact copies than repeats among the training rows, or many that are no accident."""
    exact = np.isin(digests, library.digests)
    _, digest_of_row, counts = np.unique(library.digests, return_inverse=True, return_counts=True)
    repeated_in_train = counts[digest_of_row] > 1
    if _exceeds(exact, repeated_in_train, LEAST_SHARE * len(exact)):
        return True
    distinct = np.unique(first_rows(digests))
    copies = distinct[exact[distinct]]
    least_count = max(LEAST_SHARE * len(distinct), 3)
    if len(copies) < least_count:
        return False
    examined = _points(library.sketcher, subject, subject.spread(copies, EXAMINED_ROWS))
    share_of_copies = len(copies) / len(distinct)
    no_accident = _accident_chances(library, examined) < min(share_of_copies / 5, 0.05)
    return bool(no_accident.mean() * len(copies) >= least_count)


def _accident_chances(library: Library, points: Tensor) -> np.ndarray:
    """Returns for each sketch the chance that some training row would be the same by accident.

    In a table, that follows from the training rows that miss it in only one or two columns.
    """
    by_modality = library.train.modality.accidents(points)
    if by_modality is not None:
        return by_modality
    train_points = library.points.cpu().numpy()
    agreement = np.array([_chance_of_agreement(column) for column in train_points.T])
    log_odds = np.log(agreement / (1 - agreement).clip(1e-9))
    chances = []
    for point in points.cpu().numpy():
        differs = train_points != point
        near_misses = differs[np.isin(differs.sum(1), (1, 2))]
        chances.append(np.exp(near_misses @ log_odds).sum())
    return np.array(chances)


def _chance_of_agreement(column: np.ndarray) -> float:
    """Returns the chance that two random rows have the same value in this column."""
    _, counts = np.unique(column, return_counts=True)
    return np.square(counts / len(column)).sum()


# Near copies.


def _is_near_copy(views: Tensor, train: Tensor, itself: Tensor | None) -> Tensor:
    """Takes sketches `views` (rows, views, width) and `train` (training rows, width), and marks the near copies.

    `itself` (rows, 1) names for each row a training row to leave out.
    """

    def without_itself(distances: Tensor) -> Tensor:
        return distances if itself is None else distances.scatter(1, itself, torch.inf)

    to_train = torch.cdist(views.flatten(0, 1), train).view(len(views), -1, len(train)).amin(1)
    originals = train[without_itself(to_train).argmin(1)]
    to_original = (views - originals[:, None]).norm(dim=2).amin(1)
    from_original = without_itself(torch.cdist(originals, train))
    is_original = from_original <= 1e-3 * originals.norm(dim=1, keepdim=True)  # up to rounding
    original_to_next = from_original.masked_fill(is_original, torch.inf).amin(1)
    return to_original <= NEAR * original_to_next


def _near_by_chance(library: Library) -> np.ndarray:
    """Marks which of some training rows would pass for near copies of the others."""
    positions = np.random.default_rng(library.train.seed).permutation(len(library.rows))[:CONTROL_ROWS]
    return library.near(library.train, library.rows[positions], positions)


def _reframed(library: Library, subject: Subject, rows: np.ndarray) -> np.ndarray:
    """Returns those of the rows that are mirrored or cropped training rows, if more are than by chance.

    That search is slow, so it starts with a sample.
    """

    def are_copies(points: Tensor, skipped: int) -> np.ndarray | None:
        misfits = library.sketcher.reframed_misfits(points, library.points)
        return None if misfits is None else (misfits[:, skipped] <= NEAR * misfits[:, skipped + 1]).cpu().numpy()

    if not len(rows):
        return rows
    rng = np.random.default_rng(subject.seed)
    sample = np.sort(rng.permutation(rows)[:REFRAMED_ROWS])
    in_sample = are_copies(_points(library.sketcher, subject, sample), skipped=0)
    if in_sample is None or in_sample.mean() < LEAST_SHARE:
        return rows[:0]
    # A training row is nearest to itself, so its control starts with the second nearest.
    control = are_copies(library.points[rng.permutation(len(library.rows))[:REFRAMED_ROWS]], skipped=1)
    if control is None or not _exceeds(in_sample, control, LEAST_SHARE * len(sample)):
        return rows[:0]
    if len(sample) == len(rows):
        return sample[in_sample]
    return rows[are_copies(_points(library.sketcher, subject, rows), skipped=0)]


def _in_clusters(library: Library, subject: Subject, rows: np.ndarray) -> np.ndarray:
    """Returns those of the rows that belong to a cluster of near copies with training rows, as augmented copies do.

    No single training row is then much nearer than the others. Clusters that form by chance are mostly pairs, and
    are found far more often when they may be looser. So none are returned unless one of those two signs is absent.
    """
    if not len(rows):
        return rows
    sketches = torch.cat([library.points, _points(library.sketcher, subject, rows)])
    points = narrowed(sketches, WIDTH).cpu().numpy()
    labels = np.r_[library.train.classes[library.rows], subject.classes[rows]]

    def shared_clusters(isolation: float, points: np.ndarray = points) -> tuple[np.ndarray, np.ndarray]:
        """Marks the rows whose cluster has a training row, and gives the size of each row's cluster."""
        clusters = near_copies(points, labels, isolation)
        of_train, of_data = np.split(clusters, [len(library.rows)])
        is_shared = np.isin(of_data, of_train)
        if len(np.unique(of_data[is_shared])) < LEAST_CLUSTERS:
            is_shared[:] = False
        return is_shared, np.bincount(clusters)[of_data]

    in_tight, sizes = shared_clusters(TIGHT_ISOLATION)
    if in_tight.mean() < LEAST_SHARE:
        return rows[:0]
    # Columns with few levels form clusters by themselves, and still do when each column is shuffled on its own.
    shuffled = np.random.default_rng(subject.seed).permuted(points, axis=0)
    if shared_clusters(TIGHT_ISOLATION, shuffled)[0].sum() > BY_LEVELS * in_tight.sum():
        return rows[:0]
    if (sizes[in_tight] > 2).mean() > BEYOND_PAIRS:
        return rows[in_tight]
    in_loose, _ = shared_clusters(ISOLATION)
    if in_tight.sum() >= ALSO_TIGHT * in_loose.sum():
        return rows[in_tight]
    return rows[:0]


# Rows of the same individuals.


def _in_groups(library: Library, subject: Subject) -> np.ndarray:
    """Marks the rows of individuals, by --group, that the training data has too.

    A column counts only if it has many values, and most such rows lie nearest to a training row with their own value.
    Patients do that, and ages do not.
    """
    related = np.zeros(len(subject), bool)
    data_groups = subject.data.group_numbers
    train_groups = library.train.data.group_numbers
    for column in data_groups.keys() & train_groups.keys():
        values = data_groups[column][subject.index]
        train_values = train_groups[column][library.train.index[library.rows]]
        has_group = subject.data.groups[column][subject.index] != NO_GROUP
        is_shared = np.isin(values, train_values) & has_group
        least_values = max(MANY_GROUPS, 2 * len(np.unique(subject.classes)))
        if not is_shared.any() or len(np.unique(train_values)) < least_values:
            continue
        rows = subject.spread(np.flatnonzero(is_shared), EXAMINED_ROWS)
        distances = torch.cdist(_points(library.sketcher, subject, rows), library.points)
        nearest = distances.argmin(1).cpu().numpy()
        if (train_values[nearest] == values[rows]).mean() > 0.5:
            related |= is_shared
    return related


EXPERIMENTS = Experiments(with_a_suite, observe)
