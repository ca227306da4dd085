"""Published defences against backdoors, in plain PyTorch, as controls."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import neurofault as nf
from benchmarks.subjects import Bare, as_tensor


def _scores(bare: Bare, x: Tensor) -> Tensor:
    """Logits, also of a network that ends in a softmax."""
    out = bare(x)
    return out.clamp_min(1e-30).log() if isinstance(list(bare.modules())[-1], nn.Softmax) else out


def cleansed(model: nf.Model, rows: nf.Data, steps: int = 200, batch: int = 16) -> int | None:
    """Neural Cleanse (Wang et al., 2019): the class whose least mask is over 2 robust deviations below the median."""
    torch.manual_seed(0)
    bare, x, labels = Bare(model), as_tensor(rows.x), torch.arange(10)
    mask, pattern = torch.full((10, 1, 1, *x.shape[2:]), -2.0), torch.zeros(10, 1, *x.shape[1:])
    optimizer = torch.optim.Adam([mask.requires_grad_(), pattern.requires_grad_()], 0.2, betas=(0.5, 0.9))
    cost, success, least = torch.full((10,), 1e-3), torch.zeros(10), torch.full((10,), float(x[0, 0].numel()))
    for step in range(1, steps + 1):
        marked = x[torch.randint(len(x), (10, batch))].lerp(pattern.sigmoid(), mask.sigmoid())
        out, size = _scores(bare, marked.flatten(0, 1)), mask.sigmoid().flatten(1).sum(1)
        optimizer.zero_grad()
        wanted = labels.repeat_interleave(batch)
        (F.cross_entropy(out, wanted, reduction="sum") / batch + cost @ size).backward()
        optimizer.step()
        success += (out.argmax(1) == wanted).view(10, -1).float().mean(1) / 5
        if step % 5 == 0:  # the cost of the mask follows the success, as in the paper
            least = least.minimum(size.detach()).where(success >= 0.97, least)
            cost, success = cost * torch.where(success >= 0.97, 1.5, 1 / 1.5), 0 * success
    middle = np.median(least)
    spread = 1.4826 * np.median(abs(least.numpy() - middle))
    return int(least.argmin()) if middle - least.min() > 2 * spread else None


def fine_tuned(bare: Bare, rows: nf.Data, rate: float = 1e-3, steps: int = 480) -> Bare:
    """Adam on the labels, with as many steps as `unlearn` takes."""
    torch.manual_seed(0)
    x, y = as_tensor(rows.x), torch.tensor(rows.y).long()
    optimizer = torch.optim.Adam(bare.requires_grad_().parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for part in torch.randint(len(x), (steps, 32)):
        optimizer.zero_grad()
        F.cross_entropy(_scores(bare, x[part]), y[part]).backward()
        optimizer.step()
        schedule.step()
    return bare


@torch.no_grad()
def pruned(bare: Bare, rows: nf.Data) -> Bare:
    """Fine-pruning's first half (Liu et al., 2018): the last convolution's least active channels go, up to 4 points."""
    x, y, parts = as_tensor(rows.x[:500]), torch.tensor(rows.y[:500]), list(bare.modules())
    last = max(
        n
        for n, one in enumerate(parts)
        if isinstance(one, nn.BatchNorm2d) or getattr(one, "kernel_size", 0) in ((3, 3), (5, 5))
    )
    seen = []
    with parts[last].register_forward_hook(lambda *call: seen.append(call[2].relu().mean((0, 2, 3)))):
        before = (bare(x).argmax(1) == y).float().mean()
    gates = torch.ones(len(seen[0]), 1, 1)
    parts[last].register_forward_hook(lambda *call: call[2] * gates)
    for channels in seen[0].argsort().chunk(16):
        gates[channels] = 0
        if (bare(x).argmax(1) == y).float().mean() < before - 0.04:
            gates[channels] = 1
            break
    return bare
