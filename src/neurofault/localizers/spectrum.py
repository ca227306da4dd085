"""DeepFault's hit spectra (section 3.1) and suspiciousness measures (Table 1)."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import torch

from neurofault.core import Arrays, Batch, Evaluation, Network, Subject, answers
from neurofault.localizers.ranking import Focus, Ranking, neuron, nothing_to_rank
from neurofault.localizers.table import Tarantula

MEASURES = ("tarantula", "ochiai", "dstar")


@dataclass(frozen=True)
class Spectrum:
    """Definition 1. Each field has one count per neuron."""

    active_pass: np.ndarray
    active_fail: np.ndarray
    inactive_pass: np.ndarray
    inactive_fail: np.ndarray

    @property
    def has_failures(self) -> bool:
        return bool(self.active_fail[0] + self.inactive_fail[0])

    def scores(self, measure: str, star: float = 3.0) -> np.ndarray:
        """0/0 scores 0. D* is infinite for a neuron that is active in every failure and in no pass."""
        a_s, a_f, n_s, n_f = (count.astype(np.float64) for count in asdict(self).values())
        with np.errstate(all="ignore"):
            if measure == "tarantula":
                failing, passing = a_f / (a_f + n_f), np.nan_to_num(a_s / (a_s + n_s))
                scores = failing / (failing + passing)
            elif measure == "ochiai":
                scores = a_f / np.sqrt((a_f + n_f) * (a_f + a_s))
            else:
                scores = a_f**star / (a_s + n_f)
        return np.where(np.isnan(scores), 0.0, scores)


def _count(threshold: float, focuses: Sequence[Focus], labels: np.ndarray, network: Network, batch: Batch) -> Arrays:
    """How often each neuron is active in the passes and in the failures of each focus that the shard has rows of."""
    x = network.decode(batch.stored)
    order = network.by_length(x)

    def read(part: slice) -> tuple[torch.Tensor, torch.Tensor]:
        out, values = network.run(x[part if order is None else order[part]], read=network.all_layers)
        return out, values > threshold

    out, active = (torch.cat(parts) for parts in zip(*network.in_batches(len(x), read), strict=True))
    out, active = (out, active) if order is None else (out[order.argsort()], active[order.argsort()])
    found = answers(network, out, batch)
    evaluation = Evaluation.join([found])
    present, passed = np.flatnonzero((labels < 0) | np.isin(labels, evaluation.label)), evaluation.passed
    own = (focuses[number] for number in present.tolist())
    members = np.array([[focus.inputs(evaluation) & passed, focus.failures(evaluation)] for focus in own])
    members = members.reshape(len(present), 2, len(x))
    counts = network.tensor(members.astype(np.float32)) @ active.float()  # exact: a shard has few rows
    return found | {"present": present, "active": counts.cpu().numpy().astype(np.int32), "rows": members.sum(2)}


def spectra(subject: Subject, focuses: Sequence[Focus], threshold: float = 0.0) -> list[Spectrum]:
    """All from one streaming pass, which also gives the subject its evaluation."""
    network = subject.network
    network.anatomy.require_neurons()
    active = np.zeros((len(focuses), 2, network.anatomy.neurons), np.int64)
    totals = np.zeros((len(focuses), 2), np.int64)
    labels = np.array([-1 if focus.label is None else focus.label for focus in focuses])
    for part in subject.scan("spectrum", partial(_count, threshold, tuple(focuses), labels)):
        active[part["present"]] += part["active"]
        totals[part["present"]] += part["rows"]
    return [
        Spectrum(a[0], a[1], passes - a[0], fails - a[1]) for a, (passes, fails) in zip(active, totals, strict=True)
    ]


def rank(subject: Subject, settings: Tarantula, focus: Focus, top: int) -> Ranking:
    """Algorithm 1."""
    (spectrum,) = spectra(subject, [focus], settings.threshold)
    if statement := nothing_to_rank(subject, focus, focus.inputs(subject.evaluation) & subject.evaluation.passed):
        return statement
    anatomy, measure = subject.network.anatomy, settings.measure
    scores, neurons = spectrum.scores(measure, settings.star), []
    for number in anatomy.best(scores, top):
        counts = {name: int(count[number]) for name, count in vars(spectrum).items()}
        a_s, a_f, n_s, n_f = counts.values()
        evidence = f"active in {a_f} of {a_f + n_f} failures and {a_s} of {a_s + n_s} passes"
        neurons.append(neuron(anatomy, number, scores[number], evidence, **counts))
    verdict = (
        f"By {measure}, {neurons[0]} is the most suspicious neuron. "
        "That shows it is active when the model fails, not that it is the cause."
    )
    return Ranking(verdict=verdict, neurons=tuple(neurons), scores=scores)
