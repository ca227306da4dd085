"""Changes some inputs so that they look like others."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Space, generator_for
from neurofault.core.modality import Change
from neurofault.core.statistics import mann_whitney

NEARER = 0.6  # a change must bring the traits' distance down to this share
MOST_TRIED = 2
COMPARED_ROWS = 64


def changed(space: Space, x: Tensor, change: Change, strengths: Tensor, noise: Tensor) -> Tensor:
    """The inputs with an everyday change, of one strength for each. `noise` is standard normal, channels first."""
    modality = space.modality
    offset, unit = modality.signal_range(space)
    clean = modality.channels_first((x - offset) / unit, space)
    if change.function is None:
        result = clean + strengths.view(-1, *[1] * (clean.ndim - 1)) * (float(space.span) / unit) * noise
    else:
        result = change.function(clean, strengths)
    return (offset + unit * modality.as_data(result, space)).clamp(float(space.low), float(space.high))


def by_everyday_changes(space: Space, x: Tensor, like: Tensor) -> Iterator[tuple[str, Tensor]]:
    """The changes that bring the traits of `x` nearest to those of the others."""
    modality = space.modality
    noise = torch.randn(modality.channels_first(x, space).shape, generator=generator_for(0)).to(x)
    step = max(len(x) // COMPARED_ROWS, 1)
    wanted = _traits(space, like)

    def distance(inputs: Tensor) -> float:
        traits = _traits(space, inputs)
        return float(np.mean([(mann_whitney(traits[name], wanted[name])[1] - 0.5) ** 2 for name in wanted]) ** 0.5)

    def with_change(name: str, strength: float, step: int) -> Tensor:
        some = x[::step]
        return changed(space, some, modality.changes[name], some.new_full((len(some),), strength), noise[::step])

    distances = {}
    for name, change in modality.changes.items():
        for strength in (*change.strengths, *(-one for one in change.strengths if change.either_way)):
            distances[name, strength] = distance(with_change(name, strength, step))
    most = NEARER * distance(x)
    for name, strength in sorted(distances, key=distances.__getitem__)[:MOST_TRIED]:
        if distances[name, strength] <= most:
            yield f"changed by {name} ({modality.changes[name].unit}: {strength:g})", with_change(name, strength, 1)


def _traits(space: Space, x: Tensor) -> dict[str, np.ndarray]:
    traits = space.modality.traits(space, np.zeros(0), x)
    return {name: values.nan_to_num(0).cpu().numpy() for name, values in traits.items()}


def by_columns(space: Space, x: Tensor, like: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Each column keeps its order and gets the others' values, or else gets the noise that makes it as wide."""
    places = torch.linspace(0, len(like) - 1, len(x), device=x.device).round().long()
    ranks = x.argsort(dim=0, stable=True).argsort(0)
    yield "given the data's values in each column, in their own order", like.sort(0).values[places].gather(0, ranks)

    spread = (like.var(0) - x.var(0)).nan_to_num(0).clamp_min(0).sqrt()
    spread = spread * ~torch.tensor(space.frozen | space.whole, device=x.device)
    noise = torch.randn(x.shape, generator=generator_for(0)).to(x)
    yield "given as much noise as makes each column as wide as the data's", x + spread * noise
