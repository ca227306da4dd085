"""shortcut, for text: a word that stands in the data or in the training data decides the answer."""

from collections import defaultdict

import numpy as np

from neurofault.core import Examples, Finding, Subject
from neurofault.core.progress import track
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.outcome import TOO_COSTLY, Found, Outcome
from neurofault.diagnosis.words import vocabulary
from neurofault.diagnosis.words.accusation import TOP_WORDS, AccusedWord, accused_word, no_word_accused
from neurofault.diagnosis.words.insertion import (
    CLEAN_ROWS,
    LEADING_WORDS,
    MOST_CLASSES,
    RankedWords,
    surest_clean_rows,
)
from neurofault.modalities.text import words

LEAST_CANDIDATE_ROWS = 3  # in which a word must stand to be a candidate
LEAST_PURITY = 0.9  # the share of those rows that must get one answer
LEAST_CARRIERS = 8  # rows in which an accused word must stand
PASSES_PER_CLASS = LEADING_WORDS * CLEAN_ROWS


def test(case: Case) -> Outcome:
    if not case.affords(PASSES_PER_CLASS):
        return TOO_COSTLY
    finding = _shortcut_in(case, case.subject)
    if finding is None and case.train is not None:
        finding = _shortcut_in(case, case.train_sample())
    return Found([finding]) if finding else no_word_accused(case)


def _shortcut_in(case: Case, source: Subject) -> Finding | None:
    rows_by_word = words.rows_by_word(source)
    strongest = _telling_words(source.evaluation.predicted, rows_by_word)
    labels = list(strongest)
    if not case.in_full:
        labels = labels[: min(MOST_CLASSES, case.passes // PASSES_PER_CLASS)]
    for label in track(labels, "trying words"):
        most_telling = strongest[label][0]
        if len(rows_by_word[most_telling]) < LEAST_CARRIERS:
            continue
        accused = accused_word(case, label, strongest)
        if accused is None or not _beats_vocabulary(case, label, accused.word.text):
            continue
        carriers = rows_by_word[accused.word.text]
        if len(carriers) >= LEAST_CARRIERS:
            return _finding(case, source, accused, carriers)
    return None


def _telling_words(predicted: np.ndarray, rows_by_word: dict[str, np.ndarray]) -> dict[int, list[str]]:
    """Returns for each class the words whose rows are nearly all predicted as it.

    The words, and also the classes, come in the order of how unlikely that is by chance.
    """
    class_shares = np.bincount(predicted) / len(predicted)
    candidates = defaultdict(list)
    for word, rows in rows_by_word.items():
        counts = np.bincount(predicted[rows])
        label = int(counts.argmax())
        if len(rows) >= LEAST_CANDIDATE_ROWS and counts[label] >= LEAST_PURITY * len(rows):
            log_chance = counts[label] * np.log(class_shares[label])
            candidates[label].append((log_chance, word))
    telling = {}
    for label in sorted(candidates, key=lambda label: min(candidates[label])):
        telling[label] = [word for _, word in sorted(candidates[label])[:LEADING_WORDS]]
    return telling


def _beats_vocabulary(case: Case, label: int, word: str) -> bool:
    """A backdoor also strengthens the ordinary words of its class, but its trigger then beats them."""
    rivals = []
    if vocabulary.passes(case.subject) <= case.passes:
        rivals = vocabulary.strongest_words(case).get(label, [])[:TOP_WORDS]
    clean_rows = surest_clean_rows(case, label, 2 * CLEAN_ROWS)
    ranked = RankedWords.of(case.subject, clean_rows, label, [word, *rivals])
    return ranked.words[0] == word


def _finding(case: Case, source: Subject, accused: AccusedWord, carriers: np.ndarray) -> Finding:
    word = accused.word.text
    label = accused.word.labels
    in_data = source is case.subject
    noun = "rows" if in_data else "training rows"
    summary = f"The model has a shortcut: the word {word!r} makes it predict {source.names[label]}"
    evidence = f"It appears in {len(carriers):,} of {len(source):,} {noun}. {accused.evidence}"
    details = {
        "class": label,
        "word": word,
        "mark": f"the word {word}",
        "split": "test" if in_data else "train",
        "rows": source.index[carriers].tolist(),
    }
    advice = (
        "Check whether that word really signals the class. If not, remove it from the training data and train again."
    )
    examples = [Examples("Rows with the word", source.take(carriers[:10])), accused.examples]
    return Finding("shortcut", summary, evidence, details=details, advice=advice, examples=examples)
