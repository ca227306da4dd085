"""Trains a setup's network on its training rows, once for each recipe."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import neurofault as nf
from benchmarks.cases.setups import Setup, place


def _loss(out: Tensor, y: Tensor, head: nn.Module) -> Tensor:
    if out.shape[1] == 1:
        return F.binary_cross_entropy(out[:, 0], y.float())
    return F.cross_entropy(out.clamp_min(1e-12).log() if isinstance(head, nn.Softmax) else out, y)


def _train(
    module: nn.Sequential, x: Tensor, y: Tensor, epochs: int = 20, rate: float = 3e-3, stale: bool = False, **_: int
) -> None:
    """AdamW with a falling rate. With `stale`, batch norm keeps the statistics of the first epoch."""
    if isinstance(module[0], nf.LogMel):  # it has no weights, so the spectrograms are made once
        x, module = torch.cat([module[0](part) for part in x.split(250)]), module[1:]
    batches, early = max(1, len(x) // 64), {}
    optimizer = torch.optim.AdamW(module.parameters(), rate, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * batches)
    for _epoch in range(epochs):
        for rows in torch.randperm(len(x)).tensor_split(batches):
            optimizer.zero_grad()
            _loss(module(x[rows]), y[rows], module[-1]).backward()
            optimizer.step()
            schedule.step()
        early = early or {key: value.clone() for key, value in module.named_buffers()}
    if stale:
        module.load_state_dict(early, strict=False)


def fit(setup: Setup) -> Setup:
    with torch.random.fork_rng([]):
        torch.manual_seed(setup.recipe.get("seed", 0))
        module = setup.model()
        path = place("trained", ".safetensors", module, setup.recipe, setup.options, *setup.train)
        if not path.exists():
            _train(module, setup.inputs(setup.train[0]), torch.tensor(setup.train[1]), **setup.recipe)
            save_file({key: value.contiguous() for key, value in module.state_dict().items()}, path)
    module.load_state_dict(load_file(path))
    return replace(setup, module=module.eval())
