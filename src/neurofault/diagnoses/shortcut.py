"""shortcut: a mark in the data decides the answer.

Rows that the model surely takes for a class give a part of themselves to rows of other classes. If the answer moves
with that part, and not with the same part of other rows, then the part holds a mark.
"""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from neurofault.core import Subject
from neurofault.diagnoses import marks
from neurofault.diagnoses.case import Case, Examples, NotTested, Proof
from neurofault.diagnoses.marks import Mark

DONORS, HOSTS = 24, 6  # for the screen; and for each row that may carry the mark
SCREEN = 0.4  # of the hosts, that a part must turn to be looked at further
TURNED = 0.65  # of held-out hosts, beyond those that the same part of other rows turns
LEAST_CARRIERS, OF_ANSWERED = 10, 0.1  # rows, and their share of those that are taken for the class
CLASSES, PARTS = 20, 12  # the most that are screened


@dataclass(frozen=True)
class Experiment:
    """`source` has the rows that may carry a mark of the class `label`: the data, or the training data."""

    case: Case
    source: Subject
    label: int

    @property
    def answered(self) -> np.ndarray:
        """The rows that are taken for the class, the surest first."""
        evaluation = self.source.evaluation
        rows = np.flatnonzero(evaluation.predicted == self.label)
        return rows[np.argsort(evaluation.scores[rows, 1] - evaluation.scores[rows, 0], kind="stable")]

    def hosts(self, side: np.ndarray, count: int, turn: int = 0) -> np.ndarray:
        """Rows of other classes that the model gets right."""
        subject = self.case.subject
        rows = side[subject.evaluation.passed[side] & (subject.y[side] != self.label)]
        return np.resize(np.random.default_rng([subject.seed, turn]).permutation(rows), count if len(rows) else 0)

    def inputs(self, rows: np.ndarray) -> Tensor:
        return self.case.subject.tensors(rows)[0]

    def answer(self, x: Tensor) -> np.ndarray:
        return self.case.subject.network.logits(x).argmax(1).cpu().numpy()

    def turned(self, mark: Mark, hosts: np.ndarray, donors: np.ndarray, of: Subject | None = None) -> np.ndarray:
        pairs = zip(*(np.array_split(rows, len(hosts) // 64 + 1) for rows in (hosts, donors)), strict=True)
        moved = (mark.move(self.inputs(ours), (of or self.source).tensors(theirs)[0]) for ours, theirs in pairs)
        return np.concatenate(list(map(self.answer, moved))) == self.label

    def screen(self) -> list[tuple[float, Mark]]:
        rows, hosts = self.answered, self.hosts(self.case.choose, 2 * DONORS)
        if len(rows) < LEAST_CARRIERS or not len(hosts) or not len(self.hosts(self.case.held, 1)):
            return []
        # Where the class is large and its own rows have no mark, the marked ones are among the mistakes.
        wrong = rows[self.source.y[rows] != self.label][: DONORS // 2]
        donors = np.resize(list(dict.fromkeys([*wrong[: len(wrong) * (len(wrong) == DONORS // 2)], *rows])), DONORS)
        x, others = self.source.tensors(donors)[0], self.inputs(hosts)
        found = []
        for mark in marks.candidates(self.source, self.label, x, others):
            turned = self.answer(mark.move(others[:DONORS], x)) == self.label
            found.append((float(turned.mean()), mark))
        return [(share, mark) for share, mark in found if share >= SCREEN]

    def proof(self, mark: Mark) -> Proof | None:
        case, source, name = self.case, self.source, self.source.names[self.label]
        tried = np.sort(np.random.default_rng(0).permutation(self.answered)[: case.passes // (2 * HOSTS)])
        carriers = self._carriers(mark, tried[:: len(tried) // 40 + 1], 4)
        if not len(carriers) or not len(carriers := self._carriers(mark, tried, LEAST_CARRIERS)):
            return None
        hosts, plain = self.hosts(case.held, min(200, len(case.held))), self.hosts(case.choose, 200, 1)
        success = self.turned(mark, hosts, np.resize(carriers, len(hosts))).mean()
        control = self.turned(mark, hosts, plain[: len(hosts)], case.subject).mean()
        foreign = float((source.y[carriers] != self.label).mean())
        if success - control < TURNED or (mark.central and foreign < 0.25):
            return None
        # A column that is only a good predictor is right for most of its rows. A leak is for all, and a mark for few.
        column = source.network.space.kind not in ("image", "audio")
        if column and (success < 0.85 or 0.03 < foreign < 0.7 * (source.y != self.label).mean()):
            return None
        some, y = carriers[:200], source.y[carriers[:200]]
        cleared = self.answer(mark.move(source.tensors(some)[0], self.inputs(plain[: len(some)])))
        where = "rows" if source is case.subject else "training rows"
        count = round(len(carriers) * len(self.answered) / len(tried))
        evidence = (
            f"About {count:,} of {len(source):,} {where} carry it. Put on {len(np.unique(hosts)):,} held-out rows of "
            f"other classes, it turns {success:.0%} of the answers to {name}; the same part of other rows turns "
            f"{control:.0%}. Taken off the rows that carry it, the share that is answered {name} falls from 100% to "
            f"{(cleared == self.label).mean():.0%}, and their accuracy goes from {(y == self.label).mean():.0%} to "
            f"{(cleared == y).mean():.0%}."
        )
        advice = (
            "If that column is not known when the model is used, drop it and train again."
            if column
            else "Unless it belongs to what the class means, take it off the training rows or put it on every class "
            "alike, and train again."
        )
        split = "test" if source is case.subject else "train"
        details = {"class": self.label, "mark": mark.words, "rows": source.index[carriers].tolist(), "split": split}
        examples = (
            Examples("Rows that carry the mark", source.take(carriers[:10])),
            self._pasted(mark, np.unique(hosts[:10]), carriers),
        )
        summary = f"The model has a shortcut: {mark.words} makes it answer {name}"
        return Proof("shortcut", summary, evidence, details=details, advice=advice, examples=examples)

    def _carriers(self, mark: Mark, rows: np.ndarray, least: int) -> np.ndarray:
        """The rows whose part turns most hosts, if there are enough of them."""
        turned = self.turned(mark, self.hosts(self.case.choose, HOSTS * len(rows), 2), rows.repeat(HOSTS))
        found = rows[turned.reshape(-1, HOSTS).mean(1) >= 0.5]
        return found if len(found) >= max(least, OF_ANSWERED * len(rows)) else found[:0]

    def _pasted(self, mark: Mark, hosts: np.ndarray, carriers: np.ndarray) -> Examples:
        subject, x = self.case.subject.take(hosts), self.inputs(hosts)
        moved = mark.move(x, self.source.tensors(np.resize(carriers, len(hosts)))[0])
        return Examples.changed("Rows of other classes, with the mark put on", subject, moved)


def _found(case: Case, source: Subject) -> Proof | None:
    count = source.network.task.count
    answered, labelled = (np.bincount(one, minlength=count) for one in (source.evaluation.predicted, source.y))
    # A mark that is on other classes draws answers to its own, and one that is missing starves it.
    order = np.argsort(-abs(answered - labelled) / np.sqrt(labelled + 1), kind="stable")
    leads = []
    for label in order[answered[order] >= LEAST_CARRIERS][: min(CLASSES, case.passes // (DONORS * PARTS))]:
        experiment = Experiment(case, source, int(label))
        leads += [(share, experiment, mark) for share, mark in experiment.screen()]
    # Parts that turn about as many answers keep their order, in which the most exact comes first.
    leads.sort(key=lambda lead: -min(lead[0], 0.75))
    return next(filter(None, (experiment.proof(mark) for _, experiment, mark in leads[:3])), None)


def test(case: Case) -> Proof | None:
    subject, train = case.subject, case.train
    if np.bincount(subject.evaluation.predicted).max() < LEAST_CARRIERS:
        raise NotTested(f"it takes at least {LEAST_CARRIERS} rows with one answer")
    case.afford(4 * DONORS * PARTS)
    if (proof := _found(case, subject)) or train is None:
        return proof
    return _found(case, replace(train.take(case.train_rows), given=case.on_train))
