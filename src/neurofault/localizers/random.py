"""DeepFault's control (section 5.4): random neurons, spread over the layers as the suspicious ones are."""

import numpy as np

from neurofault.core import Subject
from neurofault.localizers.ranking import Focus, Ranking, neuron
from neurofault.localizers.spectrum import MEASURES, Spectrum, spectra
from neurofault.localizers.table import Random
from neurofault.neurons.layers import Anatomy


def draw(anatomy: Anatomy, spectrum: Spectrum, top: int, star: float, rng: np.random.Generator) -> np.ndarray:
    """Each layer gets its share of the three measures' picks, and the picks themselves are left out.

    When those layers run out, the other layers follow, and last the picks.
    """
    weight = np.ones(anatomy.neurons)
    if spectrum.has_failures:
        picked = np.concatenate([anatomy.best(spectrum.scores(measure, star), top) for measure in MEASURES])
        free = np.isin(np.arange(anatomy.neurons), picked, invert=True)
        picks, left = (np.bincount(anatomy.depth[rows], minlength=len(anatomy.layers)) for rows in (picked, free))
        weight = np.where(free, (picks / np.maximum(left, 1))[anatomy.depth] + 1e-15, 1e-30)
    return np.argsort(rng.exponential(size=anatomy.neurons) / weight)[:top]


def rank(subject: Subject, settings: Random, focus: Focus, top: int) -> Ranking:
    anatomy, (spectrum,) = subject.network.anatomy, spectra(subject, [focus], settings.threshold)
    drawn = draw(anatomy, spectrum, top, settings.star, np.random.default_rng(subject.seed))
    neurons = tuple(neuron(anatomy, number, 0.0, "drawn at random") for number in drawn)
    return Ranking(verdict="These neurons were drawn at random, as a control.", neurons=neurons)
