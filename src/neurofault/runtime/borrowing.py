"""Borrows the user's module, and has torch run it as one plain sequence of operations that we can watch."""

import itertools
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import nn
from torch.utils import checkpoint

from neurofault.runtime.state import State

_BORROWED: dict[tuple[int, torch.device], State] = {}  # by the module's id and its device


@contextmanager
def borrowed(module: nn.Module, device: torch.device) -> Iterator[State]:
    """Puts the module in eval mode on `device`, with no weight gradients. It is given back exactly as it came."""
    with ExitStack() as stack, torch.inference_mode(False), torch.no_grad():
        stack.enter_context(SHORTCUTS.off())
        for part in module.modules():
            stack.callback(setattr, part, "training", part.training)
        tensors = list(itertools.chain(module.parameters(), module.buffers()))
        for tensor in tensors:
            stack.callback(tensor.requires_grad_, tensor.requires_grad)
            stack.callback(setattr, tensor, "data", tensor.data)
        own_eval = any(_has_own_modes(part) for part in module.modules())
        for part in () if own_eval else module.modules():
            part.training = False
        state = State(module)
        try:
            for tensor in tensors:
                tensor.requires_grad_(False)
            if any(tensor.device != device for tensor in tensors):
                for tensor in (*tensors, *state.tensors):  # the latter has plain attributes, which `to` leaves behind
                    tensor.data = tensor.data.to(device)
            current = _after_own_eval(module) if own_eval else state
            _BORROWED[id(module), device] = current
            stack.callback(_BORROWED.pop, (id(module), device), None)
            yield current
        finally:
            state.restore()


@contextmanager
def borrowed_briefly(module: nn.Module, device: torch.device) -> Iterator[None]:
    """For one call. A module that is borrowed already is spared another copy of all its weights."""
    state = _BORROWED.get((id(module), device))
    with borrowed(module, device) if state is None else torch.no_grad():
        try:
            yield
        finally:
            if state is not None:
                state.undo()


def _has_own_modes(part: nn.Module) -> bool:
    """Whether its eval() may do more than set a flag, such as fill a cache or merge weights."""
    return type(part).train is not nn.Module.train or type(part).eval is not nn.Module.eval


def _after_own_eval(module: nn.Module) -> State:
    try:
        module.eval()
    except NotImplementedError:  # an exported graph has no modes of its own
        for part in module.modules():
            part.training = False
    return State(module)


@contextmanager
def _fused_attention(enabled: bool) -> Iterator[None]:
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(enabled)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)


def _keep_activations(*_: Any, **__: Any) -> Iterator[None]:
    yield  # `checkpoint` calls its function here


class _Shortcuts:
    """Torch's ways to save time or memory that hide operations from us, or repeat them when we no longer watch.

    Fused attention is taken only in unwatched passes without gradients, and treats padding in its own way. Activation
    checkpointing runs a block again in the backward pass, without its gates and changed weights. Compiled code has no
    operations to watch. The switches belong to the process, and Dask's threads end in any order, so the borrowers
    are counted.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.stack = ExitStack()  # switches the shortcuts back on
        self.borrowers = 0
        self.user_fuses_attention = True

    @contextmanager
    def off(self) -> Iterator[None]:
        try:
            with self.lock:
                self.borrowers += 1
                self._switch_off()
            yield
        finally:
            with self.lock:
                self.borrowers -= 1
                if not self.borrowers:
                    self.stack.close()

    def _switch_off(self) -> None:
        enter = self.stack.enter_context
        if self.borrowers == 1:
            self.user_fuses_attention = torch.backends.mha.get_fastpath_enabled()
            enter(_fused_attention(False))
            # Models import `checkpoint` by name, so we replace what each of its two modes calls, and not the function.
            enter(patch.object(checkpoint.CheckpointFunction, "apply", lambda function, _, *args: function(*args)))
            enter(patch.object(checkpoint, "_checkpoint_without_reentrant_generator", _keep_activations, create=True))
        if "torch._dynamo" in sys.modules:  # else nothing is compiled, and importing it takes seconds
            enter(torch.compiler.set_stance("force_eager"))

    @contextmanager
    def users_attention(self) -> Iterator[None]:
        """Fused attention is as the user had set it before the module was borrowed."""
        with self.lock, _fused_attention(self.user_fuses_attention):
            yield


SHORTCUTS = _Shortcuts()
