"""CLEVER (Weng et al., 2018): an estimate, not a certificate, of the distance from a seed to another class."""

import math

import numpy as np
import torch
from torch import Tensor

from neurofault.base.progress import track
from neurofault.base.result import Json
from neurofault.core import Network, Subject, generator_for, gradient

DUAL = {"l1": math.inf, "l2": 2.0, "linf": 1.0}
RADIUS = {"l1": 40.0, "l2": 5.0, "linf": 0.3}
RIVALS = 9  # with more classes, the likeliest
GOOD_FIT = 0.05  # the least p-value of the Kolmogorov-Smirnov test
# The Weibull fit's candidates: how far its end lies above the greatest maximum, in ranges of the maxima, and its shape.
OFFSETS, SHAPES = np.geomspace(1e-3, 1, 48), np.geomspace(1, 32, 96)


def in_ball(count: int, size: int, norm: str, stream: torch.Generator) -> Tensor:
    """Uniform points of the unit ball."""
    if norm == "linf":
        return torch.empty(count, size).uniform_(-1, 1, generator=stream)
    if norm == "l2":  # a point of the sphere in two more dimensions, with those left off
        return torch.nn.functional.normalize(torch.randn(count, size + 2, generator=stream))[:, :size]
    uniform = torch.empty(count, size + 1).uniform_(-1, 1, generator=stream)
    return torch.nn.functional.normalize(uniform.sign() * uniform.abs().clamp_min(1e-12).log(), p=1)[:, :size]


def upper_end(maxima: np.ndarray) -> tuple[float, float]:
    """The end of a reverse Weibull fit, which estimates the Lipschitz constant, and its Kolmogorov-Smirnov distance."""
    top, spread = float(maxima.max()), float(np.ptp(maxima))
    if spread <= 1e-5 * top:
        return top, 0.0
    gaps = (top - maxima.astype(np.float64)) / spread + OFFSETS[:, None]
    powers = (gaps[:, None] ** SHAPES[:, None]).mean(2)  # the likeliest scale, to the power of the shape
    likelihood = np.log(SHAPES / powers) + (SHAPES - 1) * np.log(gaps).mean(1, keepdims=True)
    # The likelihood of a few dozen maxima often creeps up for ever as the end recedes, which would send the score to
    # 0. So this departs from the paper: it takes the nearest end within one standard error of the likeliest.
    offset = np.argmax(len(maxima) * (likelihood.max() - likelihood.max(1)) <= 0.5)
    shape = likelihood[offset].argmax()
    quantiles = -np.expm1(-(gaps[offset] ** SHAPES[shape]) / powers[offset, shape])
    distance = np.abs(np.sort(quantiles) - (np.arange(len(maxima)) + 0.5) / len(maxima)).max() + 0.5 / len(maxima)
    return top + float(OFFSETS[offset]) * spread, float(distance)


def _slopes(network: Network, x: Tensor, label: int, rivals: list[int], dual: float) -> Tensor:
    """(points, rivals): the norm of each margin's gradient. All rivals share the forward pass."""
    span = network.tensor(network.space.span * ~network.space.frozen)

    def batch(part: slice) -> Tensor:
        with torch.enable_grad():
            inputs = x[part].requires_grad_()
            logits = network.run(inputs)[0].sum(0)
            if not logits.requires_grad:
                gradient(logits.sum(), [inputs])  # explains why
            slopes = (torch.autograd.grad(logits[label] - logits[j], inputs, retain_graph=True)[0] for j in rivals)
            return torch.stack([(slope * span).flatten(1).norm(dual, 1) for slope in slopes], 1)

    return torch.cat(network.in_batches(len(x), batch))


def clever(subject: Subject, rows: np.ndarray, norm: str, radius: float | None, batches: int, samples: int) -> Json:
    """Scores are in shares of the input range. Each of the batches has its own fresh samples."""
    from scipy.stats import kstwo

    network, space = subject.network, subject.network.space
    network.task.require_classes("CLEVER")
    radius = RADIUS[norm] if radius is None else radius
    low, high, span = (network.tensor(part) for part in (space.low, space.high, space.span * ~space.frozen))
    scores, fits = [], []
    for row in track(rows, "clever"):
        (x,), (label,) = subject.tensors(np.array([row]))
        logits, stream = network.logits(x[None])[0], generator_for(subject.seed, row)
        rivals = [j for j in logits.argsort(descending=True).tolist() if j != label][:RIVALS]
        maxima, group = [], max(network.batch_size // samples, 1)
        for done in range(0, batches, group):
            steps = in_ball(min(group, batches - done) * samples, x.numel(), norm, stream).to(x.device)
            points = (x + radius * span * steps.view(-1, *x.shape)).clamp(low, high)
            maxima.append(
                _slopes(network, points, int(label), rivals, DUAL[norm]).view(-1, samples, len(rivals)).amax(1)
            )
        peaks, margins = torch.cat(maxima).cpu().numpy(), (logits[label] - logits[rivals]).tolist()
        ends = [upper_end(column) for column in peaks.T]
        score, distance = min((margin / max(end, 1e-30), d) for margin, (end, d) in zip(margins, ends, strict=True))
        scores.append(min(score, radius))
        fits.append(float(kstwo.sf(distance, batches)))
    return {
        "scores": scores,
        "mean": float(np.mean(scores)),
        "norm": norm,
        "radius": radius,
        "capped": float(np.mean(np.array(scores) >= radius)),
        "fit_p_values": fits,
        "good_fits": float(np.mean(np.array(fits) > GOOD_FIT)),
    }
