"""Fits the map from the outputs to the targets.

The answers of a weak or damaged model also come nearer to the targets when they are stretched or moved. So the map
must be far from doing nothing, and the outputs must explain most of the targets once it is applied.
"""

from dataclasses import dataclass

import numpy as np
import torch

from neurofault.core import Cure
from neurofault.core.options import TARGET_TRANSFORMS, Options
from neurofault.core.target_scale import TargetScale
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.causes.target_scale.in_training import suspects
from neurofault.diagnosis.experiments import Complexity, Experiments, Proposal, Proposed, Turn
from neurofault.diagnosis.outcome import NotFound

LEAST_EXPLAINED = 0.5  # of the targets' variance
LEAST_STRETCH = 1.5  # the map stretches or shrinks by this factor, or else moves by a standard deviation of the targets
MOST_LEFT = 0.3  # of the error, once the map is applied
BETTER = 0.8  # a logarithm must lower the error to this share of what a straight line leaves


@dataclass(frozen=True)
class Fitted:
    scale: TargetScale
    error: float  # the mean absolute one
    explained: float  # the share of the variance, for the output that has the least


def propose(case: Case) -> Proposed:
    subject = case.subject
    answers = subject.evaluation.answer[case.choose].astype(float)
    y = subject.y[case.choose].astype(float)
    outputs = TargetScale.of(subject.network.model, y.shape[1]).outputs(answers)
    fits = [fit for transform in (None, *TARGET_TRANSFORMS) if (fit := _fitted(outputs, y, transform))]
    if case.nothing_to_gain or not fits:
        return NotFound()
    best = min(fits, key=lambda fit: fit.error / (BETTER if fit.scale.transform else 1))
    if best.explained < LEAST_EXPLAINED or best.error > MOST_LEFT * abs(answers - y).mean() or _is_near(answers, y):
        return NotFound()

    scale = best.scale
    options: Options = {"target_mean": list(scale.mean), "target_std": list(scale.std)}
    if scale.transform:
        options = {**options, "target_transform": scale.transform}
    evidence = (
        f"The outputs run from {outputs.min():.4g} to {outputs.max():.4g}, and the targets from {y.min():.4g} to "
        f"{y.max():.4g}. The map target = {_formula(scale)} explains {best.explained:.0%} of their variance."
    )
    return Proposal(
        "target-scale",
        Cure(options=options),
        Complexity.ADJUSTMENT,
        "The model's outputs are in other units than the targets, as after training on scaled targets",
        "With that map",
        evidence=evidence,
        details={"scale": list(scale.std), "offset": list(scale.mean), "transform": scale.transform},
        advice=f"In your own pipeline, compute the prediction as {_formula(scale)}.",
        is_fitted=True,
    )


def _fitted(outputs: np.ndarray, y: np.ndarray, transform: str | None) -> Fitted | None:
    """By least squares, for each output. None if the targets have no such logarithm, or fall as outputs rise."""
    targets = TargetScale(transform=transform).outputs(y)
    if not (np.isfinite(targets).all() and np.isfinite(outputs).all() and outputs.std(0).all() and y.std(0).all()):
        return None
    covariance = ((outputs - outputs.mean(0)) * targets).mean(0)
    slopes = covariance / outputs.var(0)
    if (slopes <= 0).any():
        return None
    offsets = targets.mean(0) - slopes * outputs.mean(0)
    scale = TargetScale(_rounded(offsets), _rounded(slopes), transform)
    error = abs(scale.answers(torch.from_numpy(outputs)).numpy() - y).mean()
    return Fitted(scale, float(error), float((slopes * covariance / targets.var(0)).min()))


def _is_near(answers: np.ndarray, y: np.ndarray) -> bool:
    """Whether the answers have about the targets' mean and spread already."""
    stretch = abs(np.log(answers.std(0) / y.std(0)))
    move = abs(answers.mean(0) - y.mean(0)) / y.std(0)
    return bool((stretch < np.log(LEAST_STRETCH)).all() and (move < 1).all())


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    return tuple(float(f"{value:.7g}") for value in values)


def _formula(scale: TargetScale) -> str:
    std, mean = (values[0] if len(values) == 1 else list(values) for values in (scale.std, scale.mean))
    line = f"output * {std} + {mean}".replace("+ -", "- ")
    return {None: line, "log": f"exp({line})", "log1p": f"expm1({line})"}[scale.transform]


EXPERIMENTS = Experiments(cures={Turn.QUICK: propose}, suspects=suspects)
