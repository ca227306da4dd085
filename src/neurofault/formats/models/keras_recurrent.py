"""Keras steps through a recurrent layer in Python. As one torch call, it is one layer, and far faster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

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
    if mask is not None:
        return type(layer).inner_loop(layer, sequences, initial_state, mask, training)
    cell, gru = layer.cell, run is torch.gru
    # Keras stacks a GRU's gates as update, reset, new; torch as reset, update, new. For an LSTM they agree.
    order = torch.arange(3 * cell.units).view(3, -1)[[1, 0, 2]].flatten() if gru else slice(None)
    weights = [cell.kernel.value.t()[order], cell.recurrent_kernel.value.t()[order]]
    if cell.use_bias:
        bias = cell.bias.value
        weights += [bias[0][order], bias[1][order]] if gru else [bias, torch.zeros_like(bias)]
    x = sequences.flip(1) if layer.go_backwards else sequences
    state = [part[None] for part in initial_state]
    out, *last = run(x, state if run is torch.lstm else state[0], weights, cell.use_bias, 1, 0.0, False, False, True)
    return out[:, -1], out, [part[0] for part in last]


def old_hard_sigmoid(x: Tensor) -> Tensor:
    """The gate of Keras 2's recurrent layers. Keras 3 gives the name `hard_sigmoid` to another slope."""
    return (0.2 * x + 0.5).clamp(0, 1)
