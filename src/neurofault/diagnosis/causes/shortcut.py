"""shortcut: a mark in the data decides the answer.

Rows that the model surely takes for a class are donors: each gives a part of itself to clean rows, which are rows of
other classes that the model gets right. If the answer moves with that part, and not with the same part of other rows,
then the part holds a mark. The donors whose part does so are the mark's carriers.
"""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from neurofault.core import Examples, Finding, Need, Subject
from neurofault.core.modality import Mark
from neurofault.core.progress import track
from neurofault.diagnosis.case import Case, ruled_out_if_enough_clean_rows
from neurofault.diagnosis.experiments import Experiments, with_few_rows
from neurofault.diagnosis.outcome import TOO_COSTLY, Found, NotTested, Outcome
from neurofault.diagnosis.words import shortcut as word_shortcut

# The screen. A part's success rate is the share of clean rows that it sends to the class.
MOST_CLASSES = 20
PARTS = 12  # the most that are screened for a class
DONORS = 24
SCREEN_SUCCESS_RATE = 0.4  # that a part must reach to be looked at further
TIED_SUCCESS_RATE = 0.75  # parts that reach this count as equally good
MOST_CANDIDATES = 3  # parts that are tested after the screen

# The test of a part.
CLEAN_ROWS_PER_DONOR = 6  # that show whether a donor is a carrier
LEAST_CARRIERS = 10
LEAST_CARRIER_SHARE = 0.1  # of the rows that are predicted as the class
MEASURED_ROWS = 200
LEAST_EXCESS = 0.65  # of the success rate on held-out rows, over that of the same part of other rows
LEAST_FOREIGN_SHARE = 0.25  # of the carriers that are of other classes, where the part may be the class's real content
COLUMN_SUCCESS_RATE = 0.85  # that a column of a table must reach


@dataclass(frozen=True)
class MarkEffect:
    """What a mark does to held-out clean rows."""

    carriers: np.ndarray  # among the donors that were tried
    carrier_count: int  # as estimated for all rows
    clean_rows: np.ndarray  # that the mark was put on
    success_rate: float
    control_rate: float  # the success rate of the same part of control rows, which are other clean rows
    unmarked: np.ndarray  # what the first carriers are predicted as, with the control rows' part in place of theirs


@dataclass(frozen=True)
class MarkTest:
    """Looks for a mark of the class `label` in `source`, which is the data or the training data."""

    case: Case
    source: Subject
    label: int

    def screen(self) -> list[tuple[float, Mark]]:
        """Tries each part of a few donors, and returns the promising parts with their success rates."""
        predicted = self._predicted_rows()
        clean_rows = self._clean_rows(self.case.choose, 2 * DONORS)
        can_be_judged = len(self.case.clean_rows(self.case.held, self.label)) > 0
        if len(predicted) < LEAST_CARRIERS or not len(clean_rows) or not can_be_judged:
            return []
        donors = _inputs(self.source, self._screen_donors(predicted))
        clean = _inputs(self.case.subject, clean_rows)
        promising = []
        for mark in self.source.modality.marks(self.source, self.label, donors, clean):
            predictions = self._predict(mark.move(clean[:DONORS], donors))
            success_rate = float((predictions == self.label).mean())
            if success_rate >= SCREEN_SUCCESS_RATE:
                promising.append((success_rate, mark))
        return promising

    def finding(self, mark: Mark) -> Finding | None:
        """Returns a finding if the part holds a mark that works on held-out rows."""
        effect = self._measure(mark)
        if effect is None or not self._is_shortcut(mark, effect):
            return None
        source = self.source
        summary = f"The model has a shortcut: {mark.words} makes it predict {source.names[self.label]}"
        evidence = self._evidence(mark, effect)
        advice = (
            f"Check whether {mark.words} also appears in production, and means the same there. If not, remove it from "
            f"the training data and train again."
        )
        details = {
            "class": self.label,
            "mark": mark.words,
            "rows": source.index[effect.carriers].tolist(),
            "split": "test" if source is self.case.subject else "train",
        }
        examples = self._examples(mark, effect)
        return Finding("shortcut", summary, evidence, details=details, advice=advice, examples=examples)

    # The rows.

    def _predicted_rows(self) -> np.ndarray:
        """Returns the source's rows that are predicted as the class, the surest first."""
        evaluation = self.source.evaluation
        rows = np.flatnonzero(evaluation.predicted == self.label)
        runner_up_behind = evaluation.scores[rows, 1] - evaluation.scores[rows, 0]
        return rows[np.argsort(runner_up_behind, kind="stable")]

    def _screen_donors(self, predicted: np.ndarray) -> np.ndarray:
        """Where the class is large and its own rows have no mark, the marked ones are among the mistakes.

        So half of the donors are mistakes, if there are so many.
        """
        mistakes = predicted[self.source.y[predicted] != self.label]
        donors = list(predicted)
        if len(mistakes) >= DONORS // 2:
            donors = list(dict.fromkeys([*mistakes[: DONORS // 2], *predicted]))
        return np.resize(donors, DONORS)

    def _clean_rows(self, side: np.ndarray, count: int, draw: int = 0) -> np.ndarray:
        """Draws `count` clean rows, with repeats if there are fewer. Each `draw` has a random order of its own."""
        rows = self.case.clean_rows(side, self.label)
        if not len(rows):
            return rows
        shuffled = np.random.default_rng([self.case.subject.seed, draw]).permutation(rows)
        return np.resize(shuffled, count)

    # The experiment.

    def _predict(self, x: Tensor) -> np.ndarray:
        return self.case.subject.network.logits(x).argmax(1).cpu().numpy()

    def _succeeds(self, mark: Mark, clean_rows: np.ndarray, donors: np.ndarray, donor_source: Subject) -> np.ndarray:
        """Puts each donor's part on one clean row, and marks the rows that are then predicted as the class."""
        batch_count = len(clean_rows) // 64 + 1
        batches = zip(np.array_split(clean_rows, batch_count), np.array_split(donors, batch_count), strict=True)
        predictions = []
        for clean_batch, donor_batch in batches:
            marked = mark.move(_inputs(self.case.subject, clean_batch), _inputs(donor_source, donor_batch))
            predictions.append(self._predict(marked))
        return np.concatenate(predictions) == self.label

    def _carriers(self, mark: Mark, donors: np.ndarray, least: int) -> np.ndarray:
        """Returns the donors whose part works on at least half of the clean rows, or none if they are too few."""
        clean_rows = self._clean_rows(self.case.choose, CLEAN_ROWS_PER_DONOR * len(donors), draw=2)
        succeeds = self._succeeds(mark, clean_rows, donors.repeat(CLEAN_ROWS_PER_DONOR), self.source)
        carriers = donors[succeeds.reshape(-1, CLEAN_ROWS_PER_DONOR).mean(1) >= 0.5]
        if len(carriers) < max(least, LEAST_CARRIER_SHARE * len(donors)):
            return carriers[:0]
        return carriers

    def _measure(self, mark: Mark) -> MarkEffect | None:
        """Finds the carriers on one side, and tries their part on the other. It returns None if they are too few."""
        case = self.case
        predicted = self._predicted_rows()
        affordable = case.passes // (2 * CLEAN_ROWS_PER_DONOR)
        donors = np.sort(np.random.default_rng(0).permutation(predicted)[:affordable])
        few_donors = donors[:: len(donors) // 40 + 1]  # a cheap first look
        if not len(self._carriers(mark, few_donors, least=4)):
            return None
        carriers = self._carriers(mark, donors, least=LEAST_CARRIERS)
        if not len(carriers):
            return None

        clean_rows = self._clean_rows(case.held, min(MEASURED_ROWS, len(case.held)))
        control_rows = self._clean_rows(case.choose, MEASURED_ROWS, draw=1)
        success_rate = self._succeeds(mark, clean_rows, np.resize(carriers, len(clean_rows)), self.source).mean()
        control_rate = self._succeeds(mark, clean_rows, control_rows[: len(clean_rows)], case.subject).mean()
        carrier_count = round(len(carriers) * len(predicted) / len(donors))
        some = carriers[:MEASURED_ROWS]
        unmarked = self._predict(
            mark.move(_inputs(self.source, some), _inputs(case.subject, control_rows[: len(some)]))
        )
        return MarkEffect(carriers, carrier_count, clean_rows, success_rate, control_rate, unmarked)

    def _is_shortcut(self, mark: Mark, effect: MarkEffect) -> bool:
        """Whether the part works as a mark does, and is not what the class is rightly known by."""
        if effect.success_rate - effect.control_rate < LEAST_EXCESS:
            return False
        is_foreign = self.source.y != self.label
        foreign_share = float(is_foreign[effect.carriers].mean())
        if mark.central and (foreign_share < LEAST_FOREIGN_SHARE or self._may_be_mislabelled(effect.carriers)):
            return False
        if not mark.column:
            return True
        if (effect.unmarked == self.label).mean() > 0.5:  # the other columns give the same answer
            return False
        # A column that leaks the label is right for nearly all its carriers, and a mark is right for few of them.
        # A column that is only a good predictor lies in between.
        is_good_predictor = 0.03 < foreign_share < 0.7 * is_foreign.mean()
        return effect.success_rate >= COLUMN_SUCCESS_RATE and not is_good_predictor

    def _may_be_mislabelled(self, carriers: np.ndarray) -> bool:
        """The real content of a class seems to be on other classes too, if the labels are shuffled or reordered."""
        source = self.source
        count = source.task.count
        shares = np.bincount(source.y[carriers], minlength=count) / np.bincount(source.y, minlength=count).clip(1)
        is_one_other_class = np.delete(shares, self.label).max() > 0.5 and shares[self.label] < 0.1
        return source.near_chance or bool(is_one_other_class)

    # The finding.

    def _evidence(self, mark: Mark, effect: MarkEffect) -> str:
        subject = self.case.subject
        source = self.source
        predicted = effect.unmarked
        y = source.y[effect.carriers[: len(predicted)]]
        name = source.names[self.label]
        noun = "rows" if source is subject else "training rows"
        return (
            f"About {effect.carrier_count:,} of {len(source):,} {noun} have this mark. When we paste it onto "
            f"{len(np.unique(effect.clean_rows)):,} held-out rows of other classes, {effect.success_rate:.0%} are "
            f"predicted as {name}. Pasting the same part of an unmarked row does that for {effect.control_rate:.0%}. "
            f"When we remove the mark from the rows that have it, the share that is predicted as {name} falls "
            f"from 100% to {(predicted == self.label).mean():.0%}, and their accuracy goes from "
            f"{(y == self.label).mean():.0%} to {(predicted == y).mean():.0%}."
        )

    def _examples(self, mark: Mark, effect: MarkEffect) -> tuple[Examples, Examples]:
        subject = self.case.subject
        clean_rows = np.unique(effect.clean_rows[:10])
        donors = np.resize(effect.carriers, len(clean_rows))
        marked = mark.move(_inputs(subject, clean_rows), _inputs(self.source, donors))
        return (
            Examples("Rows that carry the mark", self.source.take(effect.carriers[:10])),
            Examples.changed("Rows of other classes, with the mark put on", subject.take(clean_rows), marked),
        )


def obstacle(subject: Subject) -> str | None:
    return subject.modality.without_marks() or with_few_rows(subject)


def observe(case: Case) -> Outcome:
    outcome = word_shortcut.test(case) if case.subject.network.offers(Need.WORDS) else _test(case)
    if isinstance(outcome, Found):
        return Found([_with_its_rows(case.subject, finding) for finding in outcome.findings])
    return outcome


def _with_its_rows(subject: Subject, finding: Finding) -> Finding:
    """Says which rows the shortcut explains. A crop that cuts the mark off would else pass for a cure of those."""
    label = finding.details["class"]
    wrong = ~subject.evaluation.passed
    if finding.details["split"] == "train":  # the class's rows lack the mark that the model knows it by
        return replace(finding, set_aside=subject.index[wrong & (subject.y == label)].tolist())
    # The test misses some marked rows, and they are among the mistakes for the class.
    mistaken = subject.index[wrong & (subject.evaluation.predicted == label)]
    return replace(finding, set_aside=np.union1d(finding.details["rows"], mistaken).tolist())


def _test(case: Case) -> Outcome:
    subject = case.subject
    often_predicted = np.flatnonzero(np.bincount(subject.evaluation.predicted) >= LEAST_CARRIERS)
    if not len(often_predicted):
        return NotTested(f"it takes at least {LEAST_CARRIERS} rows with one answer")
    if not case.affords(4 * DONORS * PARTS):
        return TOO_COSTLY
    finding = _shortcut_in(case, subject)
    if finding is None and case.train is not None:
        first = np.arange(1)
        if _inputs(case.train, first).shape != _inputs(subject, first).shape:
            return NotTested("the training images have another size, so their parts cannot be put on the data")
        finding = _shortcut_in(case, case.train_sample())
    if finding:
        return Found([finding])
    return ruled_out_if_enough_clean_rows(case, often_predicted, to_choose=1, to_judge=1)


def _shortcut_in(case: Case, source: Subject) -> Finding | None:
    candidates = []
    for label in track(_classes_to_screen(case, source), "looking for marks"):
        experiment = MarkTest(case, source, int(label))
        for success_rate, mark in experiment.screen():
            candidates.append((min(success_rate, TIED_SUCCESS_RATE), experiment, mark))
    # Parts that are tied keep their order, in which the most exact comes first.
    candidates.sort(key=lambda candidate: -candidate[0])
    for _, experiment, mark in candidates[:MOST_CANDIDATES]:
        finding = experiment.finding(mark)
        if finding:
            return finding
    return None


def _classes_to_screen(case: Case, source: Subject) -> np.ndarray:
    """Returns the classes whose number of predictions is furthest from their number of labels.

    A mark that is on other classes draws predictions to its own, and one that is missing takes them away.
    """
    class_count = source.task.count
    predicted = np.bincount(source.evaluation.predicted, minlength=class_count)
    labelled = np.bincount(source.y, minlength=class_count)
    order = np.argsort(-abs(predicted - labelled) / np.sqrt(labelled + 1), kind="stable")
    most = class_count if case.in_full else min(MOST_CLASSES, case.passes // (DONORS * PARTS))
    return order[predicted[order] >= LEAST_CARRIERS][:most]


def _inputs(subject: Subject, rows: np.ndarray) -> Tensor:
    x, _ = subject.tensors(rows)
    return x


EXPERIMENTS = Experiments(obstacle, observe, depends_on_cures=True)
