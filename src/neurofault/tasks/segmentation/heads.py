"""A segmenter's head: how its output holds a map of logits, or of classes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from neurofault.core import Model
from neurofault.core.canvas import cut_out
from neurofault.core.errors import InputError
from neurofault.core.tensors import named_tensors, shapes_in_words

LEAST_SIDE = 4  # of a map
LEAST_PROBABILITY = 1e-6
OF_QUERIES = ("class_queries_logits", "masks_queries_logits")  # as Mask2Former returns them


@dataclass(frozen=True)
class MapHead:
    key: str | None  # of the output. It is None for a mask and a class for each query.
    shape: tuple[int, int, int]  # channels, height and width of the map, which covers the whole canvas
    channels_last: bool
    values: str  # logits, probabilities or classes
    has_ruler: bool

    @property
    def classes(self) -> int | None:
        """One channel of scores is for the second of two classes."""
        return None if self.values == "classes" else max(self.shape[0], 2)

    @classmethod
    def of(cls, model: Model, result: Any, x: Tensor, canvas: tuple[int, int], has_ruler: bool) -> MapHead:
        named = named_tensors(result)
        key = None if all(name in named for name in OF_QUERIES) else _key(model, named, len(x))
        out = _of_queries(named) if key is None else named[key]
        height, width = cut_out(x).shape[2:] if has_ruler else canvas
        channels_last = out.ndim == 4 and _misfit(out.shape[1:3], height, width) < _misfit(out.shape[2:], height, width)
        maps = _channels_first(out, channels_last)
        shape = (maps.shape[1], *(canvas if has_ruler else maps.shape[2:]))
        return cls(key, (shape[0], shape[1], shape[2]), channels_last, _meaning(maps, key is None), has_ruler)

    def packed(self, result: Any, x: Tensor) -> Tensor:
        """An image of a size of its own has its map padded to the canvas."""
        named = named_tensors(result)
        out = _of_queries(named) if self.key is None else named[self.key]
        if not self.has_ruler:
            return out.reshape(len(x), -1).float()
        height, width = cut_out(x).shape[2:]
        maps = _channels_first(out, self.channels_last).float()
        if maps.shape[2:] != (height, width):
            maps = F.interpolate(maps, (height, width), mode="nearest" if self.values == "classes" else "bilinear")
        maps = F.pad(maps, (0, self.shape[2] - width, 0, self.shape[1] - height), mode="replicate")
        return (maps.movedim(1, -1) if self.channels_last else maps).flatten(1)

    def steady(self, packed: Tensor) -> Tensor:
        """Rounding moves single pixels from one class to another."""
        return packed.mean(1, keepdim=True) if self.values == "classes" else packed

    def maps(self, out: Tensor) -> Tensor:
        """(rows, classes, height, width) of scores, or (rows, 1, height, width) of classes."""
        channels, height, width = self.shape
        if self.channels_last:
            maps = out.view(len(out), height, width, channels).movedim(-1, 1)
        else:
            maps = out.view(len(out), channels, height, width)
        if channels > 1 or self.values == "classes":
            return maps
        return torch.cat([1 - maps if self.values == "probabilities" else torch.zeros_like(maps), maps], 1)

    def logits(self, out: Tensor) -> Tensor:
        maps = self.maps(out)
        return maps.clamp_min(LEAST_PROBABILITY).log() if self.values == "probabilities" else maps


def _key(model: Model, named: dict[str, Tensor], rows: int) -> str:
    maps = [
        name
        for name, out in named.items()
        if out.ndim in (3, 4) and len(out) == rows and sorted(out.shape[1:])[-2] >= LEAST_SIDE and _is_map(out)
    ]
    by_place = {str(place): name for place, name in enumerate(named)}
    chosen = by_place.get(str(model.output), model.output)
    usual = [name for name in (chosen, "logits", "out") if name in maps]
    if not maps or (model.output is not None and chosen not in maps):
        raise InputError(
            f"For {rows} images the model returns {shapes_in_words(named)}. A segmenter must return logits of (images, "
            "classes, height, width), with the classes first or last, or class numbers of (images, height, width). "
            "Choose among several outputs with --output KEY."
        )
    return str((usual or maps)[0])


def _is_map(out: Tensor) -> bool:
    """A detector's output has three axes too, of which one is far longer than the other."""
    return out.ndim == 4 or max(out.shape[1:]) < 8 * min(out.shape[1:])


def _of_queries(named: dict[str, Tensor]) -> Tensor:
    classes, masks = (named[name] for name in OF_QUERIES)
    return torch.einsum("bqc,bqhw->bchw", classes.softmax(2)[..., :-1], masks.sigmoid())


def _misfit(sides: torch.Size, height: int, width: int) -> float:
    """How unlike a scaled input these two axes are."""
    vertical, horizontal = sides[0] / height, sides[1] / width
    return abs(vertical - horizontal) / max(vertical, horizontal) + 1e-3 * abs(1 - vertical)


def _channels_first(out: Tensor, channels_last: bool) -> Tensor:
    if out.ndim == 3:
        return out[:, None]
    return out.movedim(-1, 1) if channels_last else out


def _meaning(maps: Tensor, of_queries: bool) -> str:
    if maps.shape[1] == 1 and (not maps.is_floating_point() or bool(((maps == maps.round()) & (maps >= 0)).all())):
        return "classes"
    return "probabilities" if of_queries or bool(((maps >= 0) & (maps <= 1)).all()) else "logits"
