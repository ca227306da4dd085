"""One pass over the data that keeps, for each row, what the search for wrong labels and for slices needs."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Arrays, Batch, Network, Subject, answers, generator_for, parts_of, words_in
from neurofault.diagnoses.traits import WORDS, traits

WIDTH = 128  # values kept of a layer, so that memory grows with the rows alone


@dataclass(frozen=True)
class Survey:
    """The values of the first, a middle and the last hidden layer, and the traits, with one entry per row."""

    first: np.ndarray
    middle: np.ndarray
    embedding: np.ndarray
    traits: Arrays

    @classmethod
    def of(cls, subject: Subject) -> "Survey":
        """This also gives the subject its evaluation, if it has none yet."""
        parts = list(subject.scan("survey", _job))
        found = {key: np.nan_to_num(np.concatenate([part[key] for part in parts])) for key in parts[0]}
        return cls(found["first"], found["middle"], found["embedding"], {n: found[n] for n in WORDS if n in found})


def _narrowed(values: Tensor) -> Tensor:
    """A random projection keeps distances nearly as they are. It is the same for every shard."""
    if values.shape[1] <= WIDTH:
        return values
    places = torch.randperm(values.shape[1], generator=(draw := generator_for(0))) % WIDTH
    signs = 2 * torch.randint(2, places.shape, generator=draw) - 1
    return values.new_zeros(len(values), WIDTH).index_add(1, places.to(values.device), values * signs.to(values))


def _job(network: Network, batch: Batch) -> Arrays:
    x, sizes = network.decode(batch.stored), network.anatomy.sizes
    places = {"first": 0, "middle": len(sizes) // 2, "embedding": len(sizes) - 1}
    read = sorted(set(places.values())) if sizes else []
    both = network.by_rows(x, lambda rows: torch.cat(network.run(rows, read=read), 1))
    out, values = both.tensor_split([both.shape[1] - sum(sizes[place] for place in read)], 1)
    layers = dict(zip(read, values.split([sizes[place] for place in read], 1), strict=True)) if read else {}
    found = {name: _narrowed(layers.get(place, out).float()) for name, place in places.items()}
    if network.space.kind == "text":
        found["length in words"] = torch.tensor([len(words_in(" ".join(parts))) for parts in parts_of(batch.stored)])
    else:
        found |= traits(network.space.main_tensor(x), network.space.main)
    return answers(network, out, batch) | {name: one.cpu().numpy().copy() for name, one in found.items()}
