"""Names a tokenizer that is seen not to fit a model which is at chance, and tries others.

Sound models have spare embeddings and odd special tokens too. So a sign counts only if the model is at chance, and
stays so with every cure.
"""

import numpy as np

from neurofault.core import Cure, Finding, Subject
from neurofault.core.errors import InputError
from neurofault.core.options import Options
from neurofault.diagnosis.case import LEAST_PASSES, Case
from neurofault.diagnosis.causes.tokenizer import candidates
from neurofault.diagnosis.causes.tokenizer.signs import signs
from neurofault.diagnosis.experiments import Complexity, Experiments, Proposal, Proposed, Turn
from neurofault.diagnosis.outcome import TOO_COSTLY, Found, NotFound, NotTested, Outcome
from neurofault.diagnosis.variants import variant

TRIAL_ROWS = 100
SUMMARY = "The tokenizer does not belong to the model"


def observe(case: Case) -> Outcome:
    subject = case.subject
    if case.nothing_to_gain:
        return NotFound()
    seen = signs(subject)
    if not seen:
        return NotFound()
    if not subject.near_chance:
        return NotFound(symptom=" ".join(seen) if case.is_impaired else "")
    finding = Finding(
        "tokenizer",
        SUMMARY,
        f"{' '.join(seen)} With it, the model does no better than chance.",
        advice="Name the tokenizer that the model was trained with in --tokenizer.",
        accounts_for=1,
        spoils_weights=True,
    )
    return Found([finding])


def propose(case: Case) -> Proposed:
    subject = case.subject
    swaps = subject.modality.swaps(subject.network)
    embedded = getattr(subject.network.space, "embedded", None)
    others = [{"tokenizer": name} for name in candidates.in_cache(embedded)] if embedded and subject.near_chance else []
    if case.nothing_to_gain or not (swaps or others):
        return (
            NotTested("a wrong tokenizer with the right vocabulary size cannot be detected in this model")
            if subject.near_chance
            else NotFound()
        )
    if not case.affords(LEAST_PASSES):
        return TOO_COSTLY

    rows = case.rows(case.choose, TRIAL_ROWS)
    scored = [(_score(subject, options, rows), options) for options in [*swaps, *others]]
    score, best = max(scored, key=lambda pair: pair[0])
    if score <= subject.apart(rows).score:
        return NotFound()
    if "tokenizer" in best:
        evidence = " ".join(signs(subject))
        treated = f"With that of {best['tokenizer']}"
        advice = f"In your own pipeline, use AutoTokenizer.from_pretrained({best['tokenizer']!r})."
        cure = Cure(options=best)
        return Proposal("tokenizer", cure, Complexity.REARRANGEMENT, SUMMARY, treated, evidence=evidence, advice=advice)
    first, second = best["swap_inputs"]
    return Proposal(
        "tokenizer",
        Cure(options=best),
        Complexity.REARRANGEMENT,
        f"The model's inputs {first} and {second} have changed places",
        "With the two swapped back",
        advice="When you export it, list input_names in the order of forward(), and not in the tokenizer's.",
    )


def _score(subject: Subject, options: Options, rows: np.ndarray) -> float:
    try:
        return variant(subject, options).apart(rows).score
    except InputError:  # as where tokens are taken for segments, of which the model has only two
        return -1


EXPERIMENTS = Experiments(observe=observe, cures={Turn.QUICK: propose})
