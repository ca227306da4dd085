"""DeepFault's hit spectra (section 3.1), suspiciousness measures (Table 1) and ranking (Algorithm 1)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Arrays, Batch, Network, Subject, answers
from neurofault.core.anatomy import Anatomy
from neurofault.diagnosis.localizers.ranking import Focus, Neuron, Ranking, neuron, nothing_to_rank
from neurofault.papers.deepfault.settings import SpectrumSettings

MEASURES = ("tarantula", "ochiai", "dstar")
EVERY_CLASS = -1  # This stands for the label of a focus that has none.


@dataclass(frozen=True)
class Spectrum:
    """The hit spectrum of Definition 1. Each field has one count per neuron."""

    active_pass: np.ndarray
    active_fail: np.ndarray
    inactive_pass: np.ndarray
    inactive_fail: np.ndarray

    @classmethod
    def of(cls, activity: np.ndarray, passed: np.ndarray) -> "Spectrum":
        """`activity` is (2, neurons): how often each was active in the rows that `passed`, and in the others."""
        active_pass, active_fail = activity
        return cls(active_pass, active_fail, passed.sum() - active_pass, (~passed).sum() - active_fail)

    @property
    def has_failures(self) -> bool:
        return bool(self.active_fail[0] + self.inactive_fail[0])

    def scores(self, measure: str, star: float = 3.0) -> np.ndarray:
        """Each neuron's suspiciousness, by the formulas of Table 1 and in its notation.

        0/0 scores 0. D* is infinite for a neuron that is active in every failure and in no pass.
        """
        a_s = self.active_pass.astype(np.float64)
        a_f = self.active_fail.astype(np.float64)
        n_s = self.inactive_pass.astype(np.float64)
        n_f = self.inactive_fail.astype(np.float64)
        with np.errstate(all="ignore"):
            if measure == "tarantula":
                share_of_failures = a_f / (a_f + n_f)
                share_of_passes = np.nan_to_num(a_s / (a_s + n_s))
                scores = share_of_failures / (share_of_failures + share_of_passes)
            elif measure == "ochiai":
                scores = a_f / np.sqrt((a_f + n_f) * (a_f + a_s))
            else:
                scores = a_f**star / (a_s + n_f)
        return np.where(np.isnan(scores), 0.0, scores)


def rank(
    subject: Subject, spectrum: Spectrum, settings: SpectrumSettings, measure: str, focus: Focus, top: int
) -> Ranking:
    """Ranks the neurons by one of the `MEASURES` (Algorithm 1)."""
    passes = focus.inputs(subject.evaluation) & subject.evaluation.passed
    empty_ranking = nothing_to_rank(subject, focus, passes)
    if empty_ranking is not None:
        return empty_ranking

    anatomy = subject.network.anatomy
    scores = spectrum.scores(measure, settings.star)
    neurons = tuple(_with_evidence(anatomy, spectrum, number, scores[number]) for number in anatomy.best(scores, top))
    verdict = (
        f"By {measure}, {neurons[0]} is the most suspicious neuron. "
        "That shows it is active when the model fails, not that it is the cause."
    )
    return Ranking(verdict=verdict, neurons=neurons, scores=scores)


def _with_evidence(anatomy: Anatomy, spectrum: Spectrum, number: int, score: float) -> Neuron:
    counts = {name: int(count[number]) for name, count in vars(spectrum).items()}
    failures = counts["active_fail"] + counts["inactive_fail"]
    passes = counts["active_pass"] + counts["inactive_pass"]
    evidence = (
        f"active in {counts['active_fail']} of {failures} mistakes and {counts['active_pass']} of {passes} right "
        f"answers"
    )
    return neuron(anatomy, number, score, evidence, **counts)


def spectra(subject: Subject, focuses: Sequence[Focus], threshold: float = 0.0) -> list[Spectrum]:
    """The spectrum of each focus. All come from one streaming pass, which also gives the subject its evaluation."""
    anatomy = subject.network.anatomy
    anatomy.require_neurons()
    # Along the second axis lie the passes and the failures.
    active = np.zeros((len(focuses), 2, anatomy.neurons), np.int64)
    totals = np.zeros((len(focuses), 2), np.int64)
    labels = np.array([EVERY_CLASS if focus.label is None else focus.label for focus in focuses])
    for shard in subject.scan("spectrum", partial(_count_shard, threshold, tuple(focuses), labels)):
        active[shard["present"]] += shard["active"]
        totals[shard["present"]] += shard["rows"]
    return [
        Spectrum(active_pass, active_fail, passes - active_pass, failures - active_fail)
        for (active_pass, active_fail), (passes, failures) in zip(active, totals, strict=True)
    ]


def _count_shard(
    threshold: float, focuses: Sequence[Focus], labels: np.ndarray, network: Network, batch: Batch
) -> Arrays:
    """Counts how often each neuron is active in the passes and in the failures of each focus that has rows here."""
    x = network.decode(batch.stored)
    outputs, active = _outputs_and_activity(network, x, threshold)
    shard_answers = answers(network, outputs, batch)
    evaluation = network.task.judge(shard_answers, batch.y)
    passed = evaluation.passed

    present = np.flatnonzero((labels == EVERY_CLASS) | np.isin(labels, evaluation.label))
    members = np.zeros((len(present), 2, len(x)), bool)
    for place, number in enumerate(present.tolist()):
        members[place, 0] = focuses[number].inputs(evaluation) & passed
        members[place, 1] = focuses[number].failures(evaluation)
    # A shard has so few rows that float32 counts them exactly.
    counts = network.tensor(members.astype(np.float32)) @ active.float()
    return shard_answers | {"present": present, "active": counts.cpu().numpy().astype(np.int32), "rows": members.sum(2)}


def _outputs_and_activity(network: Network, x: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    """The model's outputs, and whether each neuron is active (rows, neurons). Rows of a like length run together."""
    order = network.by_length(x)

    def run(part: slice) -> tuple[Tensor, Tensor]:
        rows = part if order is None else order[part]
        outputs, values = network.run(x[rows], read=network.all_layers)
        return outputs, values > threshold

    batches = network.in_batches(len(x), run)
    outputs = torch.cat([batch_outputs for batch_outputs, _ in batches])
    active = torch.cat([batch_active for _, batch_active in batches])
    if order is None:
        return outputs, active
    original_order = order.argsort()
    return outputs[original_order], active[original_order]
