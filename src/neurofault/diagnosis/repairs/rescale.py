"""Repairs a detector or a segmenter by rescaling the neuron that does the most harm."""

import numpy as np

from neurofault.core import split
from neurofault.diagnosis.localizers import rescaling
from neurofault.diagnosis.repairs.request import Patch, Request


def repair(request: Request) -> Patch:
    subject = request.subject
    subject.network.anatomy.require_neurons()
    fit, held = split(subject, np.arange(len(subject)), 0.5)
    ranking = rescaling.rank_on(subject, fit, held, effort=1, top=1)
    if not ranking.neurons or ranking.neurons[0].score <= 0:
        return Patch({}, what="no neuron was found whose rescaling helps")
    (neuron,) = ranking.neurons
    number = subject.network.anatomy.number(neuron.layer, neuron.index)
    return Patch(rescaling.rescaled(subject.network, number, neuron.measures["factor"]), neurons=(neuron,))
