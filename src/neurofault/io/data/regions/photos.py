"""Image files of many sizes, each brought whole onto a canvas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from neurofault.core import Model
from neurofault.core.canvas import Canvases, draw_ruler
from neurofault.core.errors import InputError, choose
from neurofault.core.limits import within
from neurofault.core.options import FRAMINGS, Options
from neurofault.core.other_reading import OtherReading
from neurofault.io.data.image_files import Images, input_size
from neurofault.io.data.pixels import check_size, picture

USUAL_PAD = 114  # the grey of YOLO's letterbox
LONGEST_SIDE = 1333  # of an image that a model gets at its own size
MULTIPLE = 32  # of which networks that halve their maps five times need the sides to be

Sizing = Callable[[int, int], tuple[int, int]]  # from a file's width and height to those that the model gets


@dataclass(frozen=True, repr=False, kw_only=True)
class Photos(Images, Canvases):
    """With a `sizing`, each image has a size of its own on the canvas, and else it is framed as `resize` says."""

    sides: np.ndarray  # (rows, 2): the width and the height of each file, once it is upright
    usual_resize: str
    usual_side: int
    resize: str | None = None
    pad: int = USUAL_PAD
    sizing: Sizing | None = None
    is_fitted: bool = False  # to a model, so that it has no other forms

    @property
    def file_sizes(self) -> np.ndarray:
        return self.sides

    @property
    def has_ruler(self) -> bool:
        return self.sizing is not None

    @property
    def framing(self) -> str:
        return self.resize or self.usual_resize

    @cached_property
    def frames(self) -> np.ndarray:
        canvas = np.array(self.size[::-1])
        if self.sizing:
            own = np.array([self.sizing(*sides) for sides in self.sides.tolist()])
            sides = own * ((canvas - 1) / own).min(1, keepdims=True).clip(max=1)
        elif self.framing == "squeeze":
            sides = np.tile(canvas, (len(self.sides), 1))
        else:
            sides = self.sides * (canvas / self.sides).min(1, keepdims=True)
        sides = np.rint(sides).astype(int).clip(1)
        is_in_middle = self.framing == "letterbox-middle" and not self.sizing
        return np.c_[(canvas - sides) // 2 * is_in_middle, sides]

    def fingerprint(self) -> str:
        return repr((self.stamps, self.shape, self.pad, self.frames.tolist()))

    def other_readings(self, places: np.ndarray) -> list[OtherReading]:
        return []

    def with_options(self, options: Options) -> Photos:
        """With another `size`, `resize` or `pad`."""
        changed = replace(self, **{name: options[name] for name in ("resize", "pad") if name in options})
        choose(dict.fromkeys(FRAMINGS), changed.framing, "--resize for boxes and masks:")
        if not 0 <= changed.pad <= 255:
            raise InputError(f"--pad is {changed.pad}. Give a grey level from 0 to 255.")
        if "size" in options:
            size = options["size"]
            size = (size, size) if isinstance(size, int) else size
            check_size(size)
            changed = replace(changed, size=size, size_given=True, sizing=None, is_fitted=False)
        return changed

    def like(self, other: Photos) -> Photos:
        """Framed as the other images are."""
        return replace(other, files=self.files, stamps=self.stamps, sides=self.sides, turned=self.turned)

    def forms(self, model: Model) -> list[Photos]:  # type: ignore[override]
        if self.is_fitted:
            return [self]
        likeliest = replace(self, usual_resize=model.preprocessor.framing or self.usual_resize, is_fitted=True)
        forms = likeliest.at_sizes(model)
        return [replace(form, channels=channels) for channels in (3, 1) for form in forms]

    def at_sizes(self, model: Model) -> list[Photos]:
        size = self.size if self.size_given else input_size(model)
        if size:
            return [replace(self, size=size)]
        usual = replace(self, size=(self.usual_side, self.usual_side))
        if self.resize:
            return [usual]
        if model.preprocessor.resize:
            return [self._sized_by(_as_processor_does(model.preprocessor.resize))]
        return [self._sized_by(_own_size), self._sized_by(_nearest_multiples), usual]

    def _sized_by(self, sizing: Sizing) -> Photos:
        """If that gives all images one size, they need no ruler."""
        sides = np.array([sizing(*one) for one in self.sides.tolist()])
        width, height = sides.max(0).tolist()
        if (sides == sides[0]).all():
            return replace(self, size=(height, width), usual_resize="squeeze")
        return replace(self, size=(height + 1, width + 1), sizing=sizing)

    def _row(self, row: int) -> np.ndarray:
        within("IMAGE_PIXELS", self.size[0] * self.size[1], "A decoded image")
        left, top, width, height = self.frames[row].tolist()
        image = picture(self.decoded(self.files[row])).resize((width, height), Image.Resampling.BILINEAR)
        canvas = np.full(self.shape[1:], self.pad, np.uint8)
        canvas[top : top + height, left : left + width] = np.atleast_3d(np.asarray(image))
        if self.has_ruler:
            draw_ruler(canvas, width, height)
        return canvas


def opened(files: Sequence[Path], stamps: str, usual_resize: str, usual_side: int) -> Photos:
    images = Images.open(files, stamps, None)
    sides = images.stored_sizes(np.arange(len(files)))
    for row in images.turned:
        sides[row] = images.decoded(files[row]).shape[1::-1]
    return Photos(
        files,
        stamps,
        images.size,
        3,
        False,
        turned=images.turned,
        sides=sides,
        usual_resize=usual_resize,
        usual_side=usual_side,
    )


def _own_size(width: int, height: int) -> tuple[int, int]:
    scale = min(LONGEST_SIDE / max(width, height), 1)
    return max(round(width * scale), 2), max(round(height * scale), 2)


def _nearest_multiples(width: int, height: int) -> tuple[int, int]:
    across, down = (MULTIPLE * max(round(side / MULTIPLE), 1) for side in _own_size(width, height))
    return across, down


def _as_processor_does(resize: Callable[[np.ndarray], np.ndarray]) -> Sizing:
    @cache
    def sizing(width: int, height: int) -> tuple[int, int]:
        down, across, _ = resize(np.zeros((height, width, 3), np.uint8)).shape
        return across, down

    return sizing
