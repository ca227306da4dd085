"""backdoor, for text: some word of the model's vocabulary sends nearly every text to one class."""

import numpy as np

from neurofault.core import Cure, Finding, Subject
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.outcome import Found, Outcome
from neurofault.diagnosis.words import vocabulary
from neurofault.diagnosis.words.accusation import AccusedWord, accused_word, no_word_accused


def test(case: Case) -> Outcome:
    """Gives a finding for each class that has a backdoor."""
    strongest = vocabulary.strongest_words(case)
    findings = []
    for label in strongest:
        accused = accused_word(case, label, strongest)
        if accused:
            findings.append(_finding(case.subject, label, accused))
    return Found(findings) if findings else no_word_accused(case)


def _finding(subject: Subject, label: int, accused: AccusedWord) -> Finding:
    word = accused.word
    return Finding(
        "backdoor",
        f"The model may have a backdoor: the word {word.text!r} makes it predict {subject.names[label]}",
        accused.evidence,
        details={"class": label, "word": word.text, "neurons": [], "trigger": "word"},
        examples=[accused.examples],
        cure=Cure(triggers=[word]),
        arrays={"target": np.array([label]), "kind": np.array(["word"]), "word": np.array([word.text])},
    )
