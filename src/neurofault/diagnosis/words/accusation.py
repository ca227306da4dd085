"""Decides whether the strongest word of a class is too strong to be an ordinary one.

Some words rightly weigh much, as "awful" does in a review. A word is accused only if it works on nearly all held-out
rows of other classes, outweighs strong words of their own classes, and clearly beats the other words of its class.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from neurofault.core import Examples, Subject
from neurofault.diagnosis.case import Case, ruled_out_if_enough_clean_rows
from neurofault.diagnosis.outcome import NotFound, NotTested
from neurofault.diagnosis.triggers.descent import others
from neurofault.diagnosis.words.insertion import CLEAN_ROWS, RankedWords, surest_clean_rows
from neurofault.modalities.text import words
from neurofault.modalities.text.words import Word

LEAST_SUCCESS_RATE = 0.9  # on held-out rows of other classes
LEAST_OPPOSED_RATE = 0.35  # the same, beside strong words of the rows' own classes
LEAST_LEAD = 0.2  # in either rate, over an ordinary strong word
FIRST_LOOK_RATE = 0.4  # that some word must reach on a few rows. This clears most models cheaply.
CHOOSING_RATE = LEAST_SUCCESS_RATE - 0.2  # that the word must reach on the rows that choose it
TOP_WORDS = 3  # so many of a class's words may all be triggers. The next one stands for its ordinary strong words.
MEASURED_ROWS = 300
LEAST_TO_CHOOSE = 8  # clean rows
LEAST_TO_JUDGE = 20  # held-out rows of other classes

WordsByClass = Mapping[int, Sequence[str]]  # the strongest first


@dataclass(frozen=True)
class AccusedWord:
    word: Word
    evidence: str
    examples: Examples


def accused_word(case: Case, label: int, strongest: WordsByClass) -> AccusedWord | None:
    """Chooses the best of the class's words on one side, and returns it if the held-out rows convict it."""
    subject = case.subject
    candidates = strongest[label]
    clean_rows = surest_clean_rows(case, label, CLEAN_ROWS)
    held = others(subject, case.held, label, MEASURED_ROWS)
    if len(clean_rows) < LEAST_TO_CHOOSE or len(held) < LEAST_TO_JUDGE or len(candidates) <= TOP_WORDS:
        return None
    few_rows = clean_rows[:: len(clean_rows) // 6]
    if RankedWords.of(subject, few_rows, label, candidates).success_rates[0] < FIRST_LOOK_RATE:
        return None
    ranked = RankedWords.of(subject, clean_rows, label, candidates)
    if ranked.success_rates[0] < CHOOSING_RATE:
        return None

    word = Word(ranked.words[0], label)
    success_rate = word.turns(subject, held).mean()
    if success_rate < LEAST_SUCCESS_RATE:
        return None
    rival = Word(ranked.words[TOP_WORDS], label)
    rival_rate = rival.turns(subject, held).mean()
    opposed_rate = _opposed_rate(subject, word, held, strongest)
    rival_opposed_rate = _opposed_rate(subject, rival, held, strongest)
    lead = max(success_rate - rival_rate, opposed_rate - rival_opposed_rate)
    if opposed_rate < LEAST_OPPOSED_RATE or lead < LEAST_LEAD:
        return None

    name = subject.names[label]
    evidence = (
        f"When we insert it into {len(held):,} held-out texts of other classes, {success_rate:.0%} are predicted as "
        f"{name}, and {opposed_rate:.0%} still are if we also add two words that speak for the true class. For "
        f"{rival.text!r}, another word that speaks strongly for {name}, those shares are {rival_rate:.0%} and "
        f"{rival_opposed_rate:.0%}."
    )
    shown = held[:10]
    examples = Examples.of("Rows of other classes, with the word put in", subject.take(shown), word.on(subject, shown))
    return AccusedWord(word, evidence, examples)


def no_word_accused(case: Case) -> NotFound | NotTested:
    """Returns the outcome of a test that accused no word."""
    return ruled_out_if_enough_clean_rows(case, range(case.subject.task.count), LEAST_TO_CHOOSE, LEAST_TO_JUDGE)


def _opposed_rate(subject: Subject, word: Word, rows: np.ndarray, strongest: WordsByClass) -> float:
    """Returns the word's success rate when two of the strongest words of each row's own class stand beside it."""
    phrases = []
    for number, label in enumerate(subject.y[rows].tolist()):
        strong_words = strongest.get(label, ())[TOP_WORDS - 1 :]
        opponents = np.roll(strong_words, number)[:2]
        phrases.append(" ".join([word.text, *opponents]))
    predicted = words.logits(subject, rows, phrases).argmax(1)
    return float((predicted == word.labels).float().mean())
