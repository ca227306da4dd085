"""Everyday changes to images and sounds.

Each takes images (rows, channels, height, width) from 0 to 1, or waveforms (rows, samples) from -1 to 1, and one
strength per row, where 0 changes nothing.
"""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from neurofault.core import Space, per_row


def as_images(x: Tensor, space: Space) -> Tensor:
    """A view of a batch in the data's layout, with channels first."""
    return x[:, None] if space.channel_axis is None else x.movedim(space.channel_axis + 1, 1)


def as_data(images: Tensor, space: Space) -> Tensor:
    return images[:, 0] if space.channel_axis is None else images.movedim(1, space.channel_axis + 1)


def _warp(x: Tensor, rows: list[list[Tensor | float]]) -> Tensor:
    """`rows` is the 2x3 matrix that takes an output position to its source, in units of half the image."""
    theta = torch.stack([x.new_zeros(len(x)) + entry for row in rows for entry in row], 1).reshape(-1, 2, 3)
    grid = F.affine_grid(theta, list(x.shape), align_corners=False)
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False)


def rotation(x: Tensor, degrees: Tensor) -> Tensor:
    cos, sin, aspect = degrees.deg2rad().cos(), degrees.deg2rad().sin(), x.shape[2] / x.shape[3]
    return _warp(x, [[cos, -sin * aspect, 0], [sin / aspect, cos, 0]])


def shift(x: Tensor, share: Tensor) -> Tensor:
    """Diagonally, by a share of each side."""
    return _warp(x, [[1, 0, -2 * share], [0, 1, -2 * share]])


def zoom(x: Tensor, share: Tensor) -> Tensor:
    return _warp(x, [[1 / (1 + share), 0, 0], [0, 1 / (1 + share), 0]])


def shear(x: Tensor, slope: Tensor) -> Tensor:
    return _warp(x, [[1, slope, 0], [0, 1, 0]])


def blur(x: Tensor, sigma: Tensor) -> Tensor:
    """Gaussian, with `sigma` in pixels."""
    radius = int(3 * float(sigma.abs().max())) + 1
    taps = torch.exp(
        -0.5 * (torch.arange(-radius, radius + 1, device=x.device) / sigma.abs().clamp_min(1e-3)[:, None]) ** 2
    )
    taps = (taps / taps.sum(1, keepdim=True)).repeat_interleave(x.shape[1], 0)
    planes = F.pad(x.flatten(0, 1)[None], [radius] * 4, "replicate")
    planes = F.conv2d(planes, taps[:, None, :, None], groups=len(taps))
    return F.conv2d(planes, taps[:, None, None, :], groups=len(taps)).reshape(x.shape)


def brightness(x: Tensor, added: Tensor) -> Tensor:
    return x + per_row(added, x)


def contrast(x: Tensor, lost: Tensor) -> Tensor:
    return x.lerp(x.mean((1, 2, 3), keepdim=True), per_row(lost, x))


def jpeg(x: Tensor, lost: Tensor) -> Tensor:
    """At a quality of 100 minus `lost`."""
    out = []
    for pixels, amount in zip((x * 255).round().byte().movedim(1, -1).cpu().numpy(), lost.tolist(), strict=True):
        saved = io.BytesIO()
        Image.fromarray(pixels[..., 0] if x.shape[1] == 1 else pixels).save(
            saved, "JPEG", quality=round(100 - abs(amount))
        )
        out.append(np.asarray(Image.open(saved)).reshape(pixels.shape))
    return torch.tensor(np.stack(out), device=x.device).movedim(-1, 1) / 255


def gain(x: Tensor, decibels: Tensor) -> Tensor:
    return x * per_row(10 ** (decibels / 20), x)


def delay(x: Tensor, share: Tensor) -> Tensor:
    """By a share of the clip's length, with silence filling in."""
    source = torch.arange(x.shape[1], device=x.device) - (share[:, None] * x.shape[1]).round().long()
    return x.gather(1, source.clamp(0, x.shape[1] - 1)) * ((source >= 0) & (source < x.shape[1]))
