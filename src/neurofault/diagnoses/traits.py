"""Numbers that describe an input in words that a person knows, such as its brightness or its loudness."""

import torch
from torch import Tensor
from torch.nn import functional as F

from neurofault.core import Space
from neurofault.metrics.transforms import as_images

FRAME = 256  # samples of a recording whose loudness is taken together
# Each trait, with the words for inputs that have little of it and much of it.
WORDS = {
    "brightness": ("dark", "bright"),
    "highlight": ("dim", "brightly lit"),
    "shadow": ("deeply shadowed", "washed-out"),
    "contrast": ("low-contrast", "high-contrast"),
    "sharpness": ("blurred", "sharp"),
    "grain": ("smooth", "grainy"),
    "plain border": ("borderless", "bordered"),
    "border brightness": ("dark-edged", "light-edged"),
    "saturation": ("colourless", "colourful"),
    "red against green": ("greenish", "reddish"),
    "blue against yellow": ("yellowish", "bluish"),
    "colour grain": ("smooth", "grainy"),
    "shorter side": ("small", "large"),
    "width over height": ("tall", "wide"),
    "loudness in dB": ("quiet", "loud"),
    "share that is not padding": ("short", "long"),
    "noise in dB": ("clean", "noisy"),
    "treble in dB": ("muffled", "shrill"),
    "bass in dB": ("thin", "rumbling"),
    "peak over loudness in dB": ("clipped", "peaky"),
    "length in words": ("short", "long"),
    "mean": ("low", "high"),
    "deviation": ("flat", "spread"),
    "roughness": ("smooth", "rough"),
}


def traits(x: Tensor, space: Space) -> dict[str, Tensor]:
    """For a batch in the data's layout. A table has none, as its columns describe it."""
    if space.kind == "table":
        return {}
    unit = (x - float(space.low.min())) / float(space.span.max())
    if space.kind == "audio":
        return _of_recordings(as_waves(2 * unit - 1))
    if space.kind == "image" and min(as_images(unit, space).shape[2:]) >= 4:
        return _of_images(as_images(unit, space))
    flat = x.flatten(1)
    return {"mean": flat.mean(1), "deviation": flat.std(1, correction=0), "roughness": flat.diff().abs().sum(1)}


def as_waves(x: Tensor) -> Tensor:
    """(rows, samples), with the channels mixed."""
    return x.movedim(1 + max(range(x.ndim - 1), key=lambda axis: x.shape[axis + 1]), 1)[..., None].flatten(2).mean(2)


def _checker(planes: Tensor) -> Tensor:
    """The usual size of the finest detail, which edges hardly move."""
    finest = planes.diff(dim=-1).diff(dim=-2)[..., ::2, ::2].abs().flatten(1)
    return (finest + 0.002).log().mean(1).exp() / 2


def _of_images(images: Tensor) -> dict[str, Tensor]:
    grey = images.mean(1)
    steps, bends = (sum(grey.diff(n, axis).square().mean((1, 2)) for axis in (1, 2)) for n in (1, 2))
    # Lines of one shade, counted inwards from each side.
    plain = [(grey.amax(axis) - grey.amin(axis) < 0.02).float() for axis in (1, 2)]
    borders = [(one.cumprod(1) + one.flip(1).cumprod(1)).clamp_max(1).mean(1) for one in plain]
    found = {
        "brightness": grey.mean((1, 2)),
        "highlight": grey.amax((1, 2)),
        "shadow": grey.amin((1, 2)),
        "contrast": grey.std((1, 2)),
        "sharpness": torch.sqrt(torch.as_tensor(bends / (steps + 1e-9))),
        "grain": _checker(grey),
        "plain border": 1 - (1 - borders[0]) * (1 - borders[1]),
        "border brightness": (grey[:, [0, -1]].mean((1, 2)) + grey[:, :, [0, -1]].mean((1, 2))) / 2,
    }
    if images.shape[1] != 3:
        return found
    red, green, blue = images.unbind(1)
    return found | {
        "saturation": (images.amax(1) - images.amin(1)).mean((1, 2)),
        "red against green": (red - green).mean((1, 2)),
        "blue against yellow": (blue - (red + green) / 2).mean((1, 2)),
        "colour grain": _checker(red - blue),
    }


def _of_recordings(waves: Tensor) -> dict[str, Tensor]:
    def decibels(power: Tensor) -> Tensor:
        return 10 * (power + 1e-12).log10()

    frames = F.pad(waves, (0, -waves.shape[1] % FRAME)).unflatten(1, (-1, FRAME))
    power, sounding = frames.var(2), (frames.abs() > 1e-6).float().mean(2) > 0.5
    loudness = decibels(power.sum(1) / sounding.sum(1).clamp_min(1))
    spectrum = torch.fft.rfft(frames * torch.hann_window(FRAME).to(frames)).abs().square().sum(1)
    return {
        "loudness in dB": loudness,
        "share that is not padding": sounding.float().mean(1),
        "noise in dB": decibels(power.where(sounding, power.amax(1, keepdim=True)).amin(1)) - loudness,
        "treble in dB": decibels(spectrum[:, FRAME // 4 :].sum(1)) - decibels(spectrum.sum(1)),
        "bass in dB": decibels(spectrum[:, : FRAME // 50].sum(1)) - decibels(spectrum.sum(1)),
        "peak over loudness in dB": decibels(waves.square().amax(1)) - loudness,
    }
