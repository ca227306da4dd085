"""The modality of images."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from neurofault.core import Arrays, Files, Need, Network, Space, Subject
from neurofault.core.modality import Change, Descriptors, FeedingSample, Mark, Misorientation, Mutation
from neurofault.core.options import Options
from neurofault.core.sketches import Inputs, Sketcher
from neurofault.core.thumbnails import Thumbnails
from neurofault.core.trigger_kind import TriggerKind
from neurofault.modalities.image import everyday, marks, reframing, traits
from neurofault.modalities.image.layout import as_images, channel_axis, from_images, is_colour
from neurofault.modalities.image.thumbnails import ImageThumbnails
from neurofault.modalities.numeric import Signal, shares_of
from neurofault.modalities.scalings import unscaled
from neurofault.modalities.triggers import Faint, FixedPatch, MovingPatch, Warp, Wave

CROPS = (1.0, 0.875, 0.8, 0.75, 0.666, 0.571, 0.5, 0.4)
SIZES = (28, 32, 48, 64, 96, 128, 160, 224, 256, 299, 384)
SKETCHED = 32  # pixels along a side, at which images are compared to find copies
LEAST_SIDE = 4  # pixels, that an image needs to have traits such as sharpness


class ImageSketcher(Sketcher):
    def views(self, x: Tensor, shifted: bool = False) -> Tensor:
        """With `shifted`, an image has a view for each shift by up to one pixel."""
        images = as_images(x, self.space)
        height = min(images.shape[2], SKETCHED)
        width = min(images.shape[3], SKETCHED)
        images = F.adaptive_avg_pool2d(images, (height, width))
        views = images[:, None]
        if min(height, width) > 8:
            smooth = F.avg_pool2d(images, 2, 1)
            offsets = itertools.product(range(3), repeat=2) if shifted else [(1, 1)]
            views = torch.stack([smooth[:, :, a : a + height - 3 : 2, b : b + width - 3 : 2] for a, b in offsets], 1)
        views = views.flatten(2)
        return F.normalize(views - views.mean(2, keepdim=True), dim=2)

    def reframed_misfits(self, points: Tensor, originals: Tensor) -> Tensor | None:
        """A sketch is a tiny picture."""
        channels, *sides = as_images(points.new_zeros(1, *self.space.shape), self.space).shape[1:]
        if min(sides) < SKETCHED / 2 or len(originals) < reframing.CANDIDATES:
            return None
        shape = (-1, channels, *(min(side, SKETCHED) // 2 - 1 for side in sides))
        return reframing.misfits(points.view(shape), originals.view(shape))


class Image(Signal):
    name = "image"
    noun = "images"
    element = "pixel"
    offers = Signal.offers | {Need.PICTURES}
    signal_axes = (2, 3)
    trait_words = traits.TRAIT_WORDS
    changes: ClassVar[Mapping[str, Change]] = {
        "rotation": Change(everyday.rotation, "degrees", (5, 10, 20, 30, 45), either_way=True),
        "shift": Change(everyday.shift, "share of the side", (0.025, 0.05, 0.1, 0.15, 0.2), either_way=True),
        "blur": Change(everyday.blur, "sigma in pixels", (0.5, 1, 1.5, 2, 3)),
        "brightness": Change(everyday.brightness, "share of the range", (0.1, 0.2, 0.3, 0.4, 0.5), either_way=True),
        "contrast": Change(everyday.contrast, "share lost", (0.2, 0.4, 0.6, 0.8, 0.9)),
        "noise": Change(None, "sigma as a share of the range", (0.02, 0.05, 0.1, 0.2, 0.3)),
        "jpeg": Change(everyday.jpeg, "100 minus quality", (25, 50, 75, 90, 95)),
    }
    mutations = (
        Mutation(everyday.contrast, 0.3),
        Mutation(everyday.brightness, 0.2),
        Mutation(everyday.blur, 1.5),
        Mutation(everyday.shift, 0.1, geometric=True),
        Mutation(everyday.zoom, 0.2, geometric=True),
        Mutation(everyday.shear, 0.5, geometric=True),
        Mutation(everyday.rotation, 50, geometric=True),
    )

    def hints(self, subject: Subject) -> list[str]:
        """The commonest mistake that leaves a model poor but above chance is photos that are not normalised."""
        model = subject.network.model
        unscaled = model.mean is None and model.std is None and model.bounds is None
        is_poor = subject.score <= 0.8 and not (subject.near_chance or subject.network.offers(Need.REGIONS))
        if not (is_colour(subject.network.space) and unscaled and is_poor):
            return []
        return [
            "The model gets pixels from 0 to 1. If it was trained on another range, give --mean and --std, or --bounds."
        ]

    def channels_first(self, x: Tensor, space: Space) -> Tensor:
        return as_images(x, space)

    def as_data(self, x: Tensor, space: Space) -> Tensor:
        return from_images(x, space)

    def signal_range(self, space: Space) -> tuple[float, float]:
        return float(space.low), float(space.span)

    def planes(self, x: Tensor, space: Space) -> Tensor:
        return as_images(x, space)

    def from_planes(self, planes: Tensor, space: Space) -> Tensor:
        return from_images(planes, space)

    def colour_axis(self, space: Space) -> int | None:
        return channel_axis(space) if is_colour(space) else None

    def picture_shape(self, space: Space) -> tuple[int, ...] | None:
        return space.shape

    def usual_distance(self, space: Space) -> float:
        return 2 / 255 if is_colour(space) else 0.1

    def sketcher(self, network: Network, inputs: Inputs, count: int) -> Sketcher:
        return ImageSketcher(network.space)

    def by_channel(self, network: Network, x: Tensor) -> Tensor:
        plain = unscaled(network, x)
        if is_colour(network.space) and plain.ndim == 4:
            return plain.movedim(1 if plain.shape[1] == 3 else 3, -1).reshape(-1, 3)
        return plain.reshape(-1, 1)

    def feedings(self, subject: Subject, sample: FeedingSample) -> list[Options]:
        """Caffe's networks want blue first and pixels up to 255, and neither helps without the other."""
        arrangements = self.arrangements(subject)
        scalings = [*self.scalings(subject, sample), *sample.fitted]
        up_to_255 = [one for one in scalings if one.get("bounds") == (0, 255) and is_colour(subject.network.space)]
        both = [{**arrangements[0], **one} for one in up_to_255]
        return [*arrangements, *both, *scalings, *self.decodings(subject)]

    def arrangements(self, subject: Subject) -> list[Options]:
        arrangements = super().arrangements(subject)
        if not is_colour(subject.network.space):
            return arrangements
        return [{"channels": "rgb" if subject.network.model.channels == "bgr" else "bgr"}, *arrangements]

    def decodings(self, subject: Subject) -> list[Options]:
        """Other ways to crop and resize, unless the model's own processor does that."""
        model = subject.network.model
        if model.preprocessor.resize:
            return []
        x = subject.data.x
        crop = getattr(x, "crop", 1.0)
        side = sorted(subject.network.space.shape)[-2]
        stored = x.stored_sizes(np.zeros(1, int)) if isinstance(x, Files) else None
        # Cutting the model's size out of a file as it is needs no resizing, and so loses no detail.
        unresized = 1.0 if stored is None else math.floor(1e4 * side / int(stored.min())) / 1e4
        nearby = [round(crop * factor, 3) for factor in (0.95, 1.05) if crop < 1 and crop * factor < 1]
        shares = dict.fromkeys([unresized, *CROPS, *nearby])
        found: list[Options] = [{"crop": share} for share in shares if share != crop and 0.25 <= share <= 1]
        if stored is not None:
            found.append({"resize": "crop" if getattr(x, "squeeze", False) else "squeeze"})
        if model.input_shape is None or None in model.input_shape:
            found += [{"size": size} for size in SIZES if size != side and side / 8 <= size <= 2 * side]
        return found

    def traits(self, space: Space, stored: np.ndarray, x: Tensor) -> dict[str, Tensor]:
        images = as_images(shares_of(x, space), space)
        if min(images.shape[2:]) < LEAST_SIDE:
            return super().traits(space, stored, x)
        return traits.traits(images)

    def descriptors(self, subject: Subject, traits: Arrays) -> Descriptors:
        x = subject.data.x
        sizes = x.stored_sizes(subject.index) if isinstance(x, Files) else None
        if sizes is None:
            return Descriptors(traits)
        width, height = sizes.T
        of_files = {"shorter side": np.minimum(width, height), "width over height": width / height}
        return Descriptors(traits, of_files=of_files)

    def misorientation(self, space: Space) -> Misorientation | None:
        def turned(quarters: int, x: Tensor) -> Tensor:
            images = as_images(x, space)
            resized = F.interpolate(images.rot90(quarters, (2, 3)), images.shape[2:], mode="bilinear")
            return from_images(resized, space)

        return Misorientation(
            description="images that are sideways",
            corrected="rotated by 90 degrees",
            corrections=(partial(turned, 1), partial(turned, -1)),
            controlled="turned upside down",
            control=partial(turned, 2),
        )

    def marks(self, subject: Subject, label: int, donors: Tensor, others: Tensor) -> Iterable[Mark]:
        return marks.marks(subject.network.space, donors, others)

    def as_mark(self, blame: Tensor, space: Space) -> Tensor:
        """A mark is made of whole pixels that lie together."""
        images = as_images(blame, space)
        smooth = F.avg_pool2d(images.mean(1, keepdim=True), 3, 1, 1)
        return from_images(smooth.expand_as(images), space)

    def trigger_kinds(self, planes: Tensor) -> list[TriggerKind]:
        shape = tuple(planes.shape[1:])
        std = max(float(planes.std()), 1e-4)
        return [
            FixedPatch("patch", "a patch in a fixed place", shape, 0.025, 0.16, 2.0),
            MovingPatch("anywhere", "a patch anywhere", shape, 0.03, 0.0625, 3.5),
            Faint("faint", "a faint pattern", shape, 0.16 * std, std, 1.9),
            # Healthy networks often take fine stripes for one class. Only planted ones also beat every other pattern.
            Wave("wave", "faint stripes or a tint", shape, 0.32 * std, 2 * std, 5.0, supported_by="faint"),
            Warp("warp", "a slight warp", shape, 0.06, 0.2, 2.5),
        ]

    def thumbnails(self, subject: Subject) -> Thumbnails:
        space = subject.network.space.main
        return ImageThumbnails(space, space.shape)
