"""The identity of a run: its settings and the digests of its inputs, which must stay the same for it to be resumed."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from neurofault.core import Model, Subject
from neurofault.core.result import Json
from neurofault.io.fitting.fit import fit
from neurofault.report.runs.digests import answer_sums, data_digest, training_digest, weights_digest
from neurofault.report.runs.settings import settings
from neurofault.runtime.neurons.discovery import COSTLY
from neurofault.runtime.pytorch import running

PROBES = 16  # rows whose answers identify a model; each is also given with noise
COSTLY_PROBES = 2  # for a costly model
NAMING_KEYS = ("model", "data", "flags")  # the settings that say where the files lie


def identity(subject: Subject, options: Mapping[str, Any]) -> Json:
    """Where the files lie and how the work is spread may change between a stop and a resume. Nothing else may.

    A model is known by its weights and its answers, since its code may be spread over any number of files.
    """
    fixed = {key: value for key, value in settings(subject, options).items() if key not in NAMING_KEYS}
    peers = [peer for option in options.values() for peer in getattr(option, "peers", ())]
    if options.get("train") is not None:
        fixed["train"] = training_digest(options["train"])
    return {
        "model": " ".join(weights_digest(model) for model in (subject.network.model, *peers)),
        "answers": _answers(subject, peers),
        "data": data_digest(subject),
        "classes": json.dumps(subject.names),
        **{key: json.dumps(value, sort_keys=True) for key, value in fixed.items()},
    }


def _answers(subject: Subject, peers: list[Model]) -> list[float]:
    """Sums over the answers of the model, and of each peer, on rows spread evenly through the data."""
    count = COSTLY_PROBES if subject.network.anatomy.cost > COSTLY else PROBES
    rows = np.unique(np.linspace(0, len(subject) - 1, count).astype(int))
    sums = answer_sums(subject.network, subject.batch(rows).stored)
    for peer in peers:
        reading, data = fit(peer, subject.data, subject.network.device)
        with running(reading) as network:
            sums += answer_sums(network, np.asarray(data.x[subject.index[rows]]))
    return sums
