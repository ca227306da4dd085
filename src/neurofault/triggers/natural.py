"""Tells a backdoor from a class that is rightly known by something small, such as a scratch, a beep or one column.

Such a class stands out in a search for triggers too. But its own clean rows then hold a piece that works as a trigger.
"""

import itertools
import math

import torch
from torch import Tensor
from torch.nn import functional as F

from neurofault.core import log_odds
from neurofault.triggers.descent import Hosts, Triggers
from neurofault.triggers.kinds import Canvas

DONORS, TO_CHOOSE, TO_MEASURE = 12, 2, 16  # rows of the class, and the rows that each one's pieces are put on


def _pieces(hosts: Hosts, trigger: Triggers) -> Tensor:
    """Masks: windows of a 16th of the input, or of a table the trigger's columns, together and one by one."""
    if hosts.network.space.kind == "table":
        share = trigger.p.sum(1)
        alone = F.one_hot(share.flatten().argsort(descending=True)[:64], share.numel()).bool()
        return torch.cat([share >= share.max() / 3, alone[:, None, None]])
    _, height, width = trigger.kind.shape
    sides = math.ceil(height / 4), math.ceil(width / (4 if height > 1 else 16))
    places = [torch.arange(whole, device=hosts.x.device) for whole in (height, width)]
    runs = [
        [(along >= start) & (along < start + side) for start in range(0, len(along) - side // 2, math.ceil(side / 2))]
        for along, side in zip(places, sides, strict=True)
    ]
    return torch.stack([down[:, None] & across for down, across in itertools.product(*runs)])[:, None]


def transplanted(hosts: Hosts, trigger: Triggers) -> float:
    """The share of other rows that the best piece of a clean row of the trigger's class sends to that class."""
    network, canvas, label = hosts.network, Canvas(hosts.network), trigger.labels
    pieces, shares = _pieces(hosts, trigger), []

    def scores(donor: Tensor, masks: Tensor, count: int) -> Tensor:
        planes = canvas.planes(donor[None]).where(masks[:, None], canvas.planes(hosts.sample(label, count)))
        return network.logits(canvas.laid_out(planes.flatten(0, 1)) * canvas.span + canvas.low) + hosts.shift

    for donor in hosts.x[(hosts.y == label) & (hosts.predicted == label)][:DONORS]:
        out = scores(donor, pieces, TO_CHOOSE)
        best = log_odds(out, label.expand(len(out))).view(-1, TO_CHOOSE).mean(1).argmax()
        shares.append(float((scores(donor, pieces[best, None], TO_MEASURE).argmax(1) == label).float().mean()))
    return sum(shares) / max(len(shares), 1)
