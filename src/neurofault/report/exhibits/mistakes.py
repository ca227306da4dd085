"""What the report shows of the model's mistakes: counts by class, the confusion matrix, and examples."""

import numpy as np

from neurofault.core import Evaluation, Subject
from neurofault.core.region_task import RegionTask
from neurofault.core.thumbnails import Thumbnails
from neurofault.report.exhibits.inputs import Exhibits, shown

MATRIX_CLASSES = 16  # the most classes in the confusion matrix
SHOWN_CONFUSIONS = 6  # so many of the commonest confusions get examples


def mistakes(subject: Subject, thumbnails: Thumbnails) -> Exhibits:
    evaluation = subject.evaluation
    class_count = len(subject.names)
    confusions = _confusions(evaluation, class_count)
    matrix_classes = _matrix_classes(confusions, class_count)
    examples = _surest_examples(evaluation, confusions[:SHOWN_CONFUSIONS], thumbnails.abreast)
    exhibits: Exhibits = {
        "class_inputs": np.bincount(evaluation.label, minlength=class_count),
        "class_right": np.bincount(evaluation.label[evaluation.passed], minlength=class_count),
        "class_answered": np.bincount(evaluation.predicted, minlength=class_count),
        "matrix": _matrix(evaluation, matrix_classes, class_count),
        "matrix_classes": matrix_classes,
        "confusions": confusions[:SHOWN_CONFUSIONS],
        "confusion_kinds": len(confusions),
        "mistake_of": np.repeat(np.arange(len(examples)), [len(rows) for rows in examples]),
    }
    if examples:
        exhibits |= shown(subject, thumbnails, "mistake", np.concatenate(examples))
    return exhibits


def of_classes(subject: Subject) -> Exhibits:
    """For boxes and masks: each class's units, how many of them are found, and its score."""
    task = subject.task
    if not isinstance(task, RegionTask):
        return {}
    units = subject.units
    count = len(task.classes.names)
    return {
        "class_units": np.bincount(units.label, minlength=count),
        "class_images": np.bincount(task.members(subject.y)[1], minlength=count),
        "class_found": np.bincount(units.label[units.passed], minlength=count),
        "class_scores": task.class_scores(subject.evaluation, subject.y),
    }


def _confusions(evaluation: Evaluation, class_count: int) -> np.ndarray:
    """(confusions, 3): the label, the wrong answer and the number of rows of each, the commonest first."""
    wrong = ~evaluation.passed
    codes, counts = np.unique(evaluation.label[wrong] * class_count + evaluation.predicted[wrong], return_counts=True)
    order = np.argsort(-counts, kind="stable")
    labels, answers = np.divmod(codes[order], class_count)
    return np.stack([labels, answers, counts[order]], 1)


def _matrix_classes(confusions: np.ndarray, class_count: int) -> np.ndarray:
    """All classes if they fit into the matrix, and else those of the commonest confusions."""
    if class_count <= MATRIX_CLASSES:
        return np.arange(class_count)
    confused = list(dict.fromkeys(confusions[:, :2].ravel().tolist()))
    return np.array(confused[:MATRIX_CLASSES], int)


def _matrix(evaluation: Evaluation, classes: np.ndarray, class_count: int) -> np.ndarray:
    """(classes, classes + 1): the counts by label and answer. The last column counts answers of any other class."""
    other = len(classes)
    place = np.full(class_count, other)
    place[classes] = np.arange(len(classes))
    matrix = np.zeros((other + 1, other + 1), int)
    np.add.at(matrix, (place[evaluation.label], place[evaluation.predicted]), 1)
    return matrix[:-1]


def _surest_examples(evaluation: Evaluation, confusions: np.ndarray, most: int) -> list[np.ndarray]:
    """For each confusion, the rows on which the model is surest of its wrong answer."""
    wrong = np.flatnonzero(~evaluation.passed)
    surest_first = wrong[np.argsort(-evaluation.margin[wrong], kind="stable")]
    examples = []
    for label, answer, _ in confusions:
        matches = (evaluation.label[surest_first] == label) & (evaluation.predicted[surest_first] == answer)
        examples.append(surest_first[matches][:most])
    return examples
