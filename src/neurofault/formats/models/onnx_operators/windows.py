"""Convolution and pooling: a window slides over (batch, channels, *space)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from neurofault.base.limits import within
from neurofault.formats.models.onnx_operators.shapes import pad_with
from neurofault.formats.models.onnx_operators.values import Operator, UnsupportedError

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Ints = Sequence[int]


@dataclass(frozen=True)
class _Window:
    """Each field has one entry for each spatial axis."""

    sizes: Ints  # of the input
    kernel: Ints
    strides: Ints
    dilations: Ints
    spans: Ints  # of the dilated kernel
    before: Ints
    after: Ints

    def fits_torch(self) -> bool:
        """torch's pooling pads both sides alike, by half a kernel at most."""
        return self.before == self.after and all(2 * p <= k for p, k in zip(self.before, self.kernel, strict=True))

    def overhang(self, ceil_mode: int) -> list[int]:
        """How far the last window reaches beyond the padding. None may start in the padding at the end."""
        reach = []
        for size, span, stride, before, after in zip(
            self.sizes, self.spans, self.strides, self.before, self.after, strict=True
        ):
            room = before + size + after - span
            last = (-(-room // stride) if ceil_mode else room // stride) * stride
            reach.append(last - room - (stride if ceil_mode and last >= before + size else 0))
        return reach


def _window(x: Tensor, kernel: Ints, auto_pad: str, pads: Ints, strides: Ints, dilations: Ints) -> _Window:
    rank = len(kernel)
    if rank > 3:
        raise UnsupportedError(f"a kernel with {rank} axes, where 3 is the most")
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, list(pads or [0] * 2 * rank)
    within("IMAGE_PIXELS", math.prod(1 + 2 * pad for pad in pads[:rank]) + max(pads), "A padding")
    spans = [(k - 1) * gap + 1 for k, gap in zip(kernel, dilations, strict=True)]
    before, after = pads[:rank], pads[rank:]
    if auto_pad.startswith("SAME"):
        steps = zip(x.shape[2:], spans, strides, strict=True)
        before, after = _halves([(-(-size // step) - 1) * step + span - size for size, span, step in steps], auto_pad)
    return _Window(x.shape[2:], kernel, strides, dilations, spans, before, after)


def _halves(totals: Ints, auto_pad: str) -> tuple[list[int], list[int]]:
    small, large = [max(total, 0) // 2 for total in totals], [(max(total, 0) + 1) // 2 for total in totals]
    return (small, large) if auto_pad == "SAME_UPPER" else (large, small)


def _conv(
    x: Tensor, weight: Tensor, bias: Tensor | None = None,
    *, auto_pad: AutoPad, group: int, pads: Ints = (), strides: Ints = (), dilations: Ints = (),
) -> Tensor:  # fmt: skip
    w = _window(x, weight.shape[2:], auto_pad, pads, strides, dilations)
    x, padding = (x, w.before) if w.before == w.after else (pad_with(x, w.before, w.after), 0)
    return getattr(F, f"conv{len(w.kernel)}d")(x, weight, bias, w.strides, padding, w.dilations, group)


def _conv_transpose(
    x: Tensor, weight: Tensor, bias: Tensor | None = None,
    *, auto_pad: AutoPad, group: int, pads: Ints = (), strides: Ints = (), dilations: Ints = (),
    output_padding: Ints = (), output_shape: Ints = (),
) -> Tensor:  # fmt: skip
    w = _window(x, weight.shape[2:], "NOTSET", pads, strides, dilations)
    before, after, extra = w.before, w.after, output_padding or [0] * len(w.kernel)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(extra) :] or [size * stride for size, stride in zip(w.sizes, w.strides, strict=True)]
        axes = zip(w.sizes, w.strides, w.spans, extra, wanted, strict=True)
        totals = [(size - 1) * stride + span + more - length for size, stride, span, more, length in axes]
        if min(totals) < 0 and not output_shape:
            raise UnsupportedError(f"auto_pad={auto_pad!r} with strides that are longer than its kernel")
        before, after = _halves(totals, auto_pad)
        extra = [more + max(-total, 0) for more, total in zip(extra, totals, strict=True)]
    convolve = getattr(F, f"conv_transpose{len(w.kernel)}d")
    out = convolve(x, weight, bias, w.strides, before if before == after else 0, extra, group, w.dilations)
    return out if before == after else pad_with(out, [-side for side in before], [-side for side in after])


def _max_pool(
    x: Tensor,
    *, kernel_shape: Ints, auto_pad: AutoPad, pads: Ints = (), strides: Ints = (), dilations: Ints = (),
    ceil_mode: int = 0,
) -> Tensor:  # fmt: skip
    w = _window(x, kernel_shape, auto_pad, pads, strides, dilations)
    pool = getattr(F, f"max_pool{len(w.kernel)}d")
    if w.fits_torch():
        return pool(x, w.kernel, w.strides, w.before, w.dilations, bool(ceil_mode))
    after = [side + more for side, more in zip(w.after, w.overhang(ceil_mode), strict=True)]
    lowest = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    return pool(pad_with(x, w.before, after, lowest), w.kernel, w.strides, 0, w.dilations)


def _average_pool(
    x: Tensor,
    *, kernel_shape: Ints, auto_pad: AutoPad, pads: Ints = (), strides: Ints = (), dilations: Ints = (),
    ceil_mode: int = 0, count_include_pad: int = 0,
) -> Tensor:  # fmt: skip
    w = _window(x, kernel_shape, auto_pad, pads, strides, dilations)
    rank = len(w.kernel)
    if w.fits_torch() and max(w.dilations) == 1 and rank < 3:  # avg_pool3d refuses an input smaller than its kernel
        return getattr(F, f"avg_pool{rank}d")(
            x, w.kernel, w.strides, w.before, bool(ceil_mode), bool(count_include_pad)
        )
    if count_include_pad and max(w.dilations) > 1 and max(w.overhang(ceil_mode)) > 0:
        raise UnsupportedError(
            "dilations, ceil_mode and count_include_pad together, on which ONNX's own tests and onnxruntime disagree"
        )

    def sums(values: Tensor, padding: float) -> Tensor:
        values = pad_with(pad_with(values, w.before, w.after, padding), [0] * rank, w.overhang(ceil_mode))
        for axis, (span, stride, gap) in enumerate(zip(w.spans, w.strides, w.dilations, strict=True), 2):
            values = values.unfold(axis, span, stride)[..., ::gap].sum(-1)
        return values

    return sums(x, 0) / sums(torch.ones(1, 1, *w.sizes, dtype=x.dtype, device=x.device), count_include_pad).clamp(min=1)


OPERATORS: dict[str, Operator] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), keepdim=True),
}
