"""DeepFault's input synthesis (Algorithm 2)."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Subject
from neurofault.generators.judge import WITH_GRADIENT, Search
from neurofault.generators.table import DeepFault, Prepared
from neurofault.localizers.random import draw
from neurofault.localizers.ranking import Focus, numbers
from neurofault.localizers.spectrum import spectra


def suspicious(subject: Subject, settings: DeepFault) -> np.ndarray:
    """The suspicious neurons of each class, (classes, k). A class with no failures has none, and its row is -1."""
    anatomy, classes = subject.network.anatomy, subject.network.task.count
    if settings.neurons:
        return np.tile([one for n in numbers(anatomy, settings.neurons) for one in anatomy.members(n)], (classes, 1))
    present = np.unique(subject.y)
    plan = np.full((classes, min(settings.top, anatomy.neurons)), -1)
    by_class = spectra(subject, [Focus(int(label)) for label in present], settings.threshold)
    for label, spectrum in zip(present, by_class, strict=True):
        if settings.measure == "random" and spectrum.has_failures:
            rng = np.random.default_rng([subject.seed, label])
            plan[label] = draw(anatomy, spectrum, settings.top, settings.star, rng)
        elif spectrum.has_failures:
            plan[label] = anatomy.best(spectrum.scores(settings.measure, settings.star), settings.top)
    return plan


def prepared(settings: DeepFault, plan: np.ndarray) -> Prepared:
    return Prepared(settings, partial(search, settings=settings, plan=plan), np.flatnonzero(plan[:, 0] >= 0))


def synthesize(search: Search, settings: DeepFault, plan: np.ndarray) -> tuple[Tensor, Tensor, Tensor, list[int]]:
    """The changes; and the suspicious neurons' values on the seeds, their columns, and the layers that hold them."""
    anatomy, own = search.network.anatomy, plan[search.seeds.y]
    layers = np.unique(anatomy.depth[own]).tolist()
    columns = search.network.tensor(np.searchsorted(np.flatnonzero(np.isin(anatomy.depth, layers)), own))
    # Lines 5 to 11. The mean of k gradients is the gradient of the mean, so one backward pass serves for any k.
    # The paper's text takes a neuron's value after the activation; its code and its results take it before, as we do.
    start = torch.zeros_like(search.x)
    seen = search.evaluate(search.everyone, start, lambda _, v, part: v.gather(1, columns[part]).mean(1), read=layers)
    # Lines 12 and 13: the step is in the model's own units, and the judge applies the distance and the bounds.
    change = settings.step * seen.gradient / search.ball.span.square().clamp_min(1e-30)
    return change, seen.values.gather(1, columns), columns, layers


def search(search: Search, settings: DeepFault, plan: np.ndarray) -> Tensor:
    search.rounds(1, WITH_GRADIENT + 1)
    change, before, columns, layers = synthesize(search, settings, plan)
    after = search.evaluate(search.everyone, change, read=layers).values.gather(1, columns)
    search.extras["raised"] = (after > before).float().mean(1)
    return change
