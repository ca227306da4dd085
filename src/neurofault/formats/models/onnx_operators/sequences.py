"""Recurrent layers and attention."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from neurofault.formats.models import rebatch
from neurofault.formats.models.onnx_operators.shapes import pad_with
from neurofault.formats.models.onnx_operators.values import Operator, UnsupportedError

Direction = Literal["forward", "reverse", "bidirectional"]


def _recur(
    run: Any, order: list[int], x: Tensor, w: Tensor, r: Tensor, bias: Tensor | None, lengths: Tensor | None,
    state: list[Tensor | None], direction: Direction, layout: int,
) -> tuple[Tensor, ...]:  # fmt: skip
    """One call of torch's own layer `run`, whose units are then neurons. `order` lists ONNX's gates in torch's."""
    if layout:
        x, state = x.transpose(0, 1), [None if part is None else part.transpose(0, 1) for part in state]
    if lengths is not None and (lengths != len(x)).any():
        raise UnsupportedError("sequence_lens that are shorter than its input")
    directions, units, batch = len(w), r.shape[-1], x.shape[1]
    rows = torch.arange(len(order) * units).view(-1, units)[order].flatten()
    parts = [[w[d], r[d], *(() if bias is None else bias[d].chunk(2))] for d in range(directions)]
    weights = [part[rows] for of_direction in parts for part in of_direction]
    start = [
        x.new_zeros(directions, batch, units) if part is None else rebatch.fit(part, {1: batch}).to(x.device)
        for part in state
    ]
    x = x.flip(0) if direction == "reverse" else x
    out, *last = run(
        x, start if len(start) > 1 else start[0], weights, bias is not None, 1, 0.0, False, directions == 2, False
    )
    out = (out.flip(0) if direction == "reverse" else out).unflatten(2, (directions, units))
    return tuple(part.transpose(0, 1) for part in (out, *last)) if layout else (out.transpose(1, 2), *last)


def _lstm(
    x: Tensor, w: Tensor, r: Tensor, bias: Tensor | None = None, lengths: Tensor | None = None,
    hidden: Tensor | None = None, cell: Tensor | None = None,
    *, direction: Direction, layout: int = 0, activations: Literal["sigmoid, tanh, tanh"] | None = None,
) -> tuple[Tensor, ...]:  # fmt: skip
    return _recur(torch.lstm, [0, 2, 3, 1], x, w, r, bias, lengths, [hidden, cell], direction, layout)


def _gru(
    x: Tensor, w: Tensor, r: Tensor, bias: Tensor | None = None, lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *, direction: Direction, linear_before_reset: Literal[1], layout: int = 0,
    activations: Literal["sigmoid, tanh"] | None = None,
) -> tuple[Tensor, ...]:  # fmt: skip
    return _recur(torch.gru, [1, 0, 2], x, w, r, bias, lengths, [hidden], direction, layout)


def _rnn(
    x: Tensor, w: Tensor, r: Tensor, bias: Tensor | None = None, lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *, direction: Direction, activations: Literal["tanh", "relu"], layout: int = 0,
) -> tuple[Tensor, ...]:  # fmt: skip
    return _recur(getattr(torch, f"rnn_{activations}"), [0], x, w, r, bias, lengths, [hidden], direction, layout)


def _heads(x: Tensor, count: int) -> Tensor:
    """As (batch, heads, tokens, features)."""
    return x if x.ndim == 4 else x.unflatten(2, (count, -1)).transpose(1, 2)


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None,
    *, is_causal: int, softcap: float, scale: float | None = None, q_num_heads: int = 0, kv_num_heads: int = 0,
) -> Tensor:  # fmt: skip
    q, k, v = _heads(query, q_num_heads), _heads(key, kv_num_heads), _heads(value, kv_num_heads)
    if q.shape[1] != k.shape[1]:
        k, v = (part.repeat_interleave(q.shape[1] // k.shape[1], 1) for part in (k, v))
    scores = (q * (q.shape[-1] ** -0.5 if scale is None else scale)) @ k.transpose(2, 3)
    if softcap > 0:
        scores = torch.tanh(scores / softcap) * softcap
    if is_causal:
        later = torch.ones(scores.shape[2:], dtype=torch.bool, device=q.device).triu(1)
        scores = scores.masked_fill(later, -math.inf)
    if mask is None:
        shares = scores.softmax(-1)
    else:
        mask = torch.where(mask, 0.0, -math.inf) if mask.dtype == torch.bool else mask
        scores = scores + pad_with(mask.to(q.device, q.dtype), [0], [k.shape[2] - mask.shape[-1]], -math.inf)
        blind = scores.isneginf().all(-1, keepdim=True)  # a query that may see no key gives zeros, not NaN
        shares = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)
    return shares @ v if query.ndim == 4 else (shares @ v).transpose(1, 2).flatten(2)


def _rotary_embedding(
    x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None,
    *, interleaved: int, rotary_embedding_dim: int, num_heads: int = 0,
) -> Tensor:  # fmt: skip
    heads = _heads(x, num_heads)
    width = rotary_embedding_dim or heads.shape[-1]
    cos, sin = ((part if positions is None else part[positions]).unsqueeze(1).to(x.device) for part in (cos, sin))
    pair = -1 if interleaved else -2  # the axis that runs over the two features that turn together
    a, b = heads[..., :width].unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(pair)
    out = torch.cat([torch.stack([a * cos - b * sin, a * sin + b * cos], pair).flatten(-2), heads[..., width:]], -1)
    return out if x.ndim == 4 else out.transpose(1, 2).flatten(2)


OPERATORS: dict[str, Operator] = {
    "LSTM": _lstm,
    "GRU": _gru,
    "RNN": _rnn,
    "Attention": _attention,
    "RotaryEmbedding": _rotary_embedding,
}
