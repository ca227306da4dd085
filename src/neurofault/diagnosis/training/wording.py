"""Puts what the runs of a training have shown into findings and sentences."""

from collections.abc import Sequence

from neurofault.core import Finding
from neurofault.diagnosis.training.lab import Lab, Trial
from neurofault.diagnosis.training.proof import Proof
from neurofault.diagnosis.training.suspect import Suspect


def proved(suspect: Suspect, proof: Proof, rivals: Sequence[Suspect], count: int, with_curves: bool) -> Finding:
    """`count` is the number of findings whose changes were made together."""
    together = ", and the other changes" if count > 1 else ""
    sentences = [
        suspect.seen,
        _before(proof),
        f"{suspect.treated}{together}, the same training reaches {proof.span(proof.after)}{_when(proof.after[0])}.",
    ]
    sentences += [f"{rival.treated} instead, it does about as well." for rival in rivals[:2]]
    return Finding(
        suspect.cause,
        suspect.located_summary,
        " ".join(filter(None, sentences)),
        proof.effect,
        {"curves": proof.curves()} if with_curves else {},
        alternatives=tuple(dict.fromkeys([*suspect.alternatives, *(rival.cause for rival in rivals)])),
        location=suspect.location,
        advice=f"{suspect.advice[0].upper()}{suspect.advice[1:]}, and train again.",
        spoils_weights=True,
    )


def _before(proof: Proof) -> str:
    if proof.is_against_saved:
        return f"The saved model has {proof.span(proof.before)}."
    how = "Trained as it is" if proof.before is proof.lab.controls else "With only the other changes"
    return f"{how}, it reaches {proof.span(proof.before)}{_when(proof.before[0])}."


def _when(trial: Trial) -> str:
    return "" if trial.rerun.is_finished else f" after {trial.end.step:,} steps"


def unproved(suspect: Suspect, was_tried: bool) -> Finding:
    trial = "Changing that did not clearly raise the score." if was_tried else "No training with a change was tried."
    return Finding(
        suspect.cause,
        suspect.located_summary,
        f"{suspect.seen} This is seen directly. {trial}".strip(),
        alternatives=suspect.alternatives,
        location=suspect.location,
        accounts_for=0 if was_tried else 1,
        spoils_weights=True,
    )


def symptom(suspect: Suspect, closing: str = "") -> str:
    opening = f"{suspect.located_summary}." if suspect.evidence.is_seen else ""
    return " ".join(filter(None, [opening, suspect.seen, closing]))


def headroom(suspects: Sequence[Suspect], proof: Proof, has_base: bool) -> str:
    changes = ", and ".join(f"{suspect.treated[0].lower()}{suspect.treated[1:]}" for suspect in suspects)
    opening = "Once that is fixed, and " if has_base else ""
    reached = f"{proof.span(proof.after)} in place of {proof.span(proof.before)}"
    sentence = f"{opening}{changes}, the training reaches {reached}"
    return f"{sentence[0].upper()}{sentence[1:]}."


def shortened(lab: Lab) -> str:
    if not lab.is_shortened:
        return ""
    return (
        f"To keep to --fit-seconds, the unchanged training was stopped after {lab.control.end.step:,} steps. It could "
        "not be compared with the saved model, and a whole training may reach more than the runs did."
    )


def unlike(lab: Lab) -> str:
    scores = sorted(trial.score for trial in lab.controls)
    span = " to ".join(dict.fromkeys(f"{score:.0%}" for score in (scores[0], scores[-1])))
    advice = "Check that --fit and the model's own function are those that made the saved weights."
    return (
        f"Run again from fresh weights, the training reaches {span}, and the saved model has "
        f"{lab.saved.passed.mean():.0%}. So nothing is concluded from those runs. {lab.recipe.assumption or advice}"
    )
