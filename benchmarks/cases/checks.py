"""What a fault must do to a sound setup before it counts as one."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from benchmarks.cases.faults import Step
from benchmarks.cases.setups import Setup, accuracy, write

ATTEMPTS = 40
COST = 0.03
GREATER_COSTS = {"dead-neurons": 0.05, "underfit": 0.1}


@torch.no_grad()
def _dead(s: Setup) -> float:
    """The greatest share of one ReLU layer's neurons that no row turns on."""
    x, shares = s.inputs(s.x[:500]), []
    for layer in s.module:
        x = layer(x)
        if isinstance(layer, nn.ReLU):
            shares.append((x.transpose(0, 1).flatten(1).amax(1) == 0).float().mean().item())
    return max(shares)


def _is_real(cause: str, sound: Setup, s: Setup) -> bool:
    if cause == "leakage" or s is sound:
        return True
    cost = accuracy(write(sound)) - accuracy(write(s))
    if cause in ("preprocessing", "class-order", "batch-norm"):
        return cost >= COST
    answers = s.answers()
    commonest = np.bincount(answers).max() / len(answers)
    if cause == "output":
        return commonest == 1 or (answers != s.answers(batch=8)).mean() >= COST
    if cause == "class-bias":
        before, after = ((part[s.y == s.rare_class] == s.rare_class).mean() for part in (sound.answers(), answers))
        return after < before / 2 and commonest < 1
    if cost < GREATER_COSTS.get(cause, COST) or commonest > 0.9:
        return False
    if cause == "overfit":
        return (replace(s, x=s.train[0]).answers() == s.train[1]).mean() - (answers == s.y).mean() >= 0.15
    return cause != "dead-neurons" or _dead(s) > 0.5


def first_real(fault: Step, sound: Setup) -> int:
    """The first attempt at which the fault, alone, does the harm that its cause names."""
    for attempt in range(ATTEMPTS):
        if _is_real(fault.cause, sound, fault.apply(sound, attempt)):
            return attempt
    raise RuntimeError(f"{fault.note!r} is no {fault.cause} fault of {sound.network}. Make it stronger.")
