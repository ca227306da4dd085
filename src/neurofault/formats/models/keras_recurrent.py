"""Keras steps through a recurrent layer in Python. As one torch call, it is one layer, and far faster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

# By the layer's class and activations.
_FUSED: dict[tuple[str, ...], Any] = {
    ("LSTM", "tanh", "sigmoid"): torch.lstm,
    ("GRU", "tanh", "sigmoid"): torch.gru,
    ("SimpleRNN", "tanh"): torch.rnn_tanh,
    ("SimpleRNN", "relu"): torch.rnn_relu,
}


@contextmanager
def fused(layers: Sequence[Any]) -> Iterator[None]:
    changed = []
    for layer in layers:
        cell = getattr(layer, "cell", None)
        functions = [getattr(cell, name) for name in ("activation", "recurrent_activation") if hasattr(cell, name)]
        run = _FUSED.get((type(layer).__name__, *(getattr(function, "__name__", "") for function in functions)))
        if run and getattr(cell, "reset_after", True):
            vars(layer)["inner_loop"] = partial(_inner_loop, layer, run)
            changed.append(layer)
    try:
        yield
    finally:
        for layer in changed:
            del vars(layer)["inner_loop"]


def _inner_loop(layer: Any, run: Any, sequences: Tensor, initial_state: Any, mask: Any, training: bool = False) -> Any:
    cell, gru = layer.cell, run is torch.gru
    # Keras stacks a GRU's gates as update, reset, new; torch as reset, update, new. For an LSTM they agree.
    order = torch.arange(3 * cell.units).view(3, -1)[[1, 0, 2]].flatten() if gru else slice(None)
    weights = [cell.kernel.value.t()[order], cell.recurrent_kernel.value.t()[order]]
    if cell.use_bias:
        bias = cell.bias.value
        weights += [bias[0][order], bias[1][order]] if gru else [bias, torch.zeros_like(bias)]
    x = sequences.flip(1) if layer.go_backwards else sequences
    state = [part[None] for part in initial_state]
    settings = (weights, cell.use_bias, 1, 0.0, False, False)
    if mask is None:
        out, *last = run(x, state if run is torch.lstm else state[0], *settings, True)
        return out[:, -1], out, [part[0] for part in last]

    # A masked step changes no state and repeats the output before it. So the others are moved to the front and run.
    kept = (mask[0] if isinstance(mask, list | tuple) else mask).reshape(x.shape[0], -1, 1).bool()
    kept = kept.flip(1) if layer.go_backwards else kept
    x = x.take_along_dim((~kept).byte().argsort(dim=1, stable=True), 1)
    taken = kept.cumsum(1)
    out = run(x, state if run is torch.lstm else state[0], *settings, True)[0]
    out = out.take_along_dim((taken - 1).clamp(min=0), 1)
    last = [out[:, -1], *initial_state[1:]]
    if run is torch.lstm and (layer.return_state or layer.stateful):
        last[1] = _last_cell(x, taken[:, -1, 0].clamp(min=1), state, settings)
    last = [torch.where(taken[:, -1] > 0, new, old) for new, old in zip(last, initial_state, strict=True)]
    out = torch.where(kept if layer.zero_output_for_mask else taken > 0, out, 0)
    return out[:, -1], out, last


def _last_cell(x: Tensor, lengths: Tensor, state: list[Tensor], settings: tuple[Any, ...]) -> Tensor:
    """An LSTM's cell state after each row's own length, which only a call on packed sequences tells."""
    packed: Any = nn.utils.rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
    start = [part.index_select(1, packed.sorted_indices) for part in state]
    return torch.lstm(packed.data, packed.batch_sizes, start, *settings)[2][0].index_select(0, packed.unsorted_indices)


def old_hard_sigmoid(x: Tensor) -> Tensor:
    """The gate of Keras 2's recurrent layers. Keras 3 gives the name `hard_sigmoid` to another slope."""
    return (0.2 * x + 0.5).clamp(0, 1)
