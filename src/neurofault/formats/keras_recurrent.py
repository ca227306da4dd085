"""Keras steps through an LSTM or GRU in Python. As one torch call, it is one layer, and far faster."""

from typing import Any

import torch
from torch import Tensor


def fuse(layer: Any) -> None:
    kind, cell = type(layer).__name__, getattr(layer, "cell", None)
    if kind not in ("LSTM", "GRU") or cell is None or not getattr(cell, "reset_after", True):
        return
    if (cell.activation.__name__, cell.recurrent_activation.__name__) != ("tanh", "sigmoid"):
        return
    stepwise = type(layer).inner_loop
    # Keras stacks a GRU's gates as update, reset, new; torch as reset, update, new. For an LSTM they agree.
    order = torch.arange(3 * cell.units).view(3, -1)[[1, 0, 2]].flatten() if kind == "GRU" else slice(None)

    def inner_loop(sequences: Tensor, initial_state: Any, mask: Any, training: bool = False) -> Any:
        if mask is not None:
            return stepwise(layer, sequences, initial_state, mask, training)
        weights = [cell.kernel.value.t()[order], cell.recurrent_kernel.value.t()[order]]
        if cell.use_bias:
            bias = cell.bias.value
            weights += [bias[0][order], bias[1][order]] if kind == "GRU" else [bias, torch.zeros_like(bias)]
        x = sequences.flip(1) if layer.go_backwards else sequences
        state = [part[None] for part in initial_state]
        run: Any = torch.gru if kind == "GRU" else torch.lstm
        out, *last = run(x, state[0] if kind == "GRU" else state, weights, cell.use_bias, 1, 0.0, False, False, True)
        return out[:, -1], out, [part[0] for part in last]

    vars(layer)["inner_loop"] = inner_loop
