"""Finds how to call a detector or a segmenter, and how to read what it returns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from neurofault.core import Data, Guess, Reading, own_imports
from neurofault.core.annotations import has_ruler
from neurofault.core.canvas import cut_out, read_rulers
from neurofault.core.errors import InputError
from neurofault.core.tensors import named_tensors
from neurofault.runtime.borrowing import borrowed_briefly
from neurofault.runtime.pytorch import call, input_dtype_of

ODD_SIZE = (97, 131)  # that a model must take, to get images whose sides are multiples of nothing


@dataclass(frozen=True)
class ImageFeed:
    """`form` is how the module takes images: as a "batch", as a "list", or "alone", one call for each."""

    form: str
    has_ruler: bool

    def __call__(self, module: Any, x: Tensor) -> Any:
        images = cut_out(x) if self.has_ruler else x
        if isinstance(module, torch.nn.Module):
            images = images.to(input_dtype_of(module))
        images = images.clone(memory_format=torch.contiguous_format)
        if self.form == "alone":
            return [named_tensors(module(image[None])) for image in images]
        return module(list(images) if self.form == "list" else images)

    def present(self, x: Tensor) -> None:
        return None

    def passes(self, x: Tensor) -> list[Tensor] | None:
        """Only images of one size share a pass, since padding would change the answers."""
        if not self.has_ruler:
            return None
        sizes, member = read_rulers(x).unique(dim=0, return_inverse=True)
        return [(member == number).nonzero()[:, 0] for number in range(len(sizes))]


def try_regions(reading: Reading, data: Data, errors: list[Exception]) -> Reading | None:
    """The reading with its feed and its decoder. If the model refuses it, `errors` gets the reasons."""
    model = reading.model
    is_ruled = has_ruler(data)
    x = reading.preprocess(reading.space.decode(reading.sample, reading.device))
    if x.ndim != 4 or (is_ruled and x.shape[1] != reading.space.shape[2]):
        return None
    for feed in _feeds(reading, is_ruled):
        try:
            with borrowed_briefly(model.module, reading.device), own_imports(model):
                if is_ruled and not reading.model.preprocessor.resize and (read_rulers(x) % 32).any():
                    call(
                        model.module,
                        x[..., : ODD_SIZE[0], : ODD_SIZE[1]],
                        ImageFeed(feed.form, False) if feed else None,
                    )
                result = call(model.module, x, feed)
        except Exception as error:  # The user's own code can raise anything.
            errors.append(error)
            continue
        if feed and feed.form == "alone" and not any(out.shape[1:] == (4,) for out in result[0].values()):
            continue
        try:
            decoder = reading.task_type.decoder(reading, data, result, x)
        except InputError as error:
            if not is_ruled:
                raise
            errors.append(error)
            return None
        return replace(reading, preprocess=replace(reading.preprocess, feed=feed), decoder=decoder)
    return None


def _feeds(reading: Reading, is_ruled: bool) -> Iterator[ImageFeed | None]:
    """An export of torchvision's detectors takes one image, and its outputs have no axis for the batch."""
    if reading.model.source.format == "ONNX":
        yield ImageFeed("alone", is_ruled)
    yield ImageFeed("batch", True) if is_ruled else None
    yield ImageFeed("list", is_ruled)


def framing_guess(data: Data) -> Guess:
    height, width, _ = data.x.shape[1:]
    if has_ruler(data):
        return Guess("layout", "The model gets each image whole and alone, with its own aspect ratio.", "--size")
    ways = {
        "squeeze": "squeezed to",
        "letterbox": "letterboxed, with the padding to the right and below, to",
        "letterbox-middle": "letterboxed, with the padding on both sides, to",
    }
    how = ways[getattr(data.x, "framing", "squeeze")]
    return Guess("layout", f"Each image is {how} {height}x{width}.", "--resize")
