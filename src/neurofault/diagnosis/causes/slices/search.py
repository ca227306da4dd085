"""Lets rules, named groups and clusters compete for the group with the most surprising mistakes."""

from dataclasses import dataclass

import numpy as np

from neurofault.core import Modality, Subject
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.causes.slices.clusters import Clusterer
from neurofault.diagnosis.causes.slices.descriptions import describe_cluster, describe_rule
from neurofault.diagnosis.causes.slices.mistakes import Group, Mistakes
from neurofault.diagnosis.causes.slices.named import groups_by_name
from neurofault.diagnosis.causes.slices.rules import Binned

LEAST_SURPRISE = 4  # on the rows that choose. A group with less is not worth one of the tests.
NAMED_BONUS = 2  # on the surprise of a named group. There are few of those, so chance gains less from choosing one.
SAME_GROUP = 0.8  # a cluster that shares so much of their union with a rule or a named group is taken for that
MOST_CHOOSING_ROWS = 10_000
MOST_FITTED_ROWS = 3000  # that clusters are fitted to
MOST_COLUMNS = 256


@dataclass(frozen=True)
class SliceSearch:
    """The candidates for weak slices, and the rows `choose` on which they compete."""

    subject: Subject
    modality: Modality
    choose: np.ndarray
    columns: dict[str, np.ndarray]
    binned: Binned
    named: list[Group]
    clusterer: Clusterer
    clusters: list[np.ndarray]

    @classmethod
    def of(cls, case: Case) -> "SliceSearch":
        subject = case.subject
        modality = subject.network.space.main.modality
        columns = _columns(case)
        binned = Binned(np.stack(list(columns.values()), 1).astype(float))
        rng = np.random.default_rng(subject.seed)
        choose = rng.permutation(case.choose)[:MOST_CHOOSING_ROWS]
        fitted = rng.permutation(np.union1d(case.choose, case.held))[:MOST_FITTED_ROWS]
        features = [binned.values]
        if modality.clusters_in_layers:
            # The last layer is left out. Its clusters are the classes and their borders, which are always worse.
            features += [case.survey.first, case.survey.middle]
        clusterer = Clusterer.of(features, fitted, subject.seed)
        named = groups_by_name(subject, modality.noun)
        return cls(subject, modality, choose, columns, binned, named, clusterer, clusterer.clusters())

    def worst_group(self, free: np.ndarray) -> Group | None:
        """Returns the most surprising group among the rows that `free` marks, or None if none is worth a test."""
        rows = self.choose[free[self.choose]]
        mistakes = Mistakes.on(self.subject, rows)

        def surprise(inside: np.ndarray) -> float:
            return mistakes.of(inside[rows])

        group, score = self._best_rule_or_named(rows, mistakes)
        starts = list(self.clusters)
        if group:
            starts.append(group.inside)
        start = max(starts, key=surprise)
        if max(score, surprise(start)) < LEAST_SURPRISE:
            return None

        cluster = max(self.clusters + self.clusterer.grown_from(start & free), key=surprise)
        # A cluster is harder to describe, so it wins only if it is both better and another group.
        if group:
            is_same = (group.inside & cluster).sum() >= SAME_GROUP * (group.inside | cluster).sum()
            cluster_wins = surprise(cluster) > score and not is_same and self.modality.describes_clusters
            if not cluster_wins:
                return group
        return Group(cluster, describe_cluster(cluster, self.columns, self.modality))

    def _best_rule_or_named(self, rows: np.ndarray, mistakes: Mistakes) -> tuple[Group | None, float]:
        """Returns the best of the groups that have a plain description, and its score."""
        candidates = [(group, mistakes.of(group.inside[rows]) + NAMED_BONUS) for group in self.named]
        rule, score = self.binned.best(rows, mistakes)
        if rule:
            description = describe_rule(rule, self.binned, list(self.columns), self.modality)
            candidates.append((Group(self.binned.inside(rule), description), score))
        if not candidates:
            return None, 0
        return max(candidates, key=lambda candidate: candidate[1])


def _columns(case: Case) -> dict[str, np.ndarray]:
    """Returns what rules can be made of: a number for each row, by name."""
    subject = case.subject
    descriptors = subject.modality.descriptors(subject, case.traits)
    columns = dict(descriptors.traits)
    if descriptors.cells:
        # Of many cells, those are kept that correlate the most with mistakes.
        names = list(descriptors.cells)
        cells = np.stack(list(descriptors.cells.values()), 1).astype(float)
        rows = case.choose[:MOST_CHOOSING_ROWS]
        wrong = ~subject.evaluation.passed[rows]
        correlation = abs((wrong - wrong.mean()) @ cells[rows]) / (cells[rows].std(0) + 1e-12)
        for number in np.sort(np.argsort(-correlation)[:MOST_COLUMNS]):
            columns[names[number]] = cells[:, number]
    return columns | descriptors.of_files
