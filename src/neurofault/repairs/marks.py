"""Marks: small parts of failing inputs that bring their wrong answer to other inputs, as a backdoor's trigger does.

A hundred failures are too few to unlearn a trigger from. Pasted onto passes, their marks give as many as are needed,
each with the output that it should have: that of the pass without the mark.
"""

from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn.functional import avg_pool2d

from neurofault.core import Subject, log_odds, per_row
from neurofault.metrics.transforms import as_data, as_images

LARGEST = 0.08  # of an input's elements. Pasting more could change its true class.
FAINT = 0.1  # an element with less than this share of the greatest blame is no part of the mark
HOSTS = 16  # passes that each failure is tried on


@dataclass(frozen=True)
class Marks:
    x: Tensor  # the failures that have one
    masks: Tensor

    def paste(self, hosts: Tensor, rng: np.random.Generator) -> Tensor:
        which = rng.integers(len(self.x), size=len(hosts))
        return self.x[which].where(self.masks[which], hosts)


def find(subject: Subject, failures: np.ndarray, passes: np.ndarray, rng: np.random.Generator) -> Marks | None:
    """None unless a quarter of the failures have a mark that turns most passes."""
    network, space, size = subject.network, subject.network.space, int(LARGEST * subject.network.sample[0].size)
    if not size:
        return None
    x, wrong = subject.tensors(failures)[0], network.tensor(subject.evaluation.predicted[failures].repeat(HOSTS))
    each = x.repeat_interleave(HOSTS, 0)
    hosts = subject.tensors(rng.choice(passes, len(each)))[0]
    between = hosts.lerp(each, per_row(network.tensor(rng.random(len(each))), each))
    slopes = network.slopes(between, lambda out, part: log_odds(out, wrong[part]))
    # Integrated gradients from passes to the failure, for its wrong class.
    blame = ((each - hosts) * slopes).unflatten(0, (-1, HOSTS)).mean(1)
    if space.kind == "image":  # a mark is made of whole pixels that lie together
        planes = as_images(blame, space)
        blame = as_data(avg_pool2d(planes.mean(1, keepdim=True), 3, 1, 1).expand_as(planes), space)
    top = blame.flatten(1).topk(size).values
    masks = blame > per_row(top[:, -1].maximum(FAINT * top[:, 0]), blame)

    hosts, labels = subject.tensors(rng.choice(passes, len(each)))
    turned = network.logits(each.where(masks.repeat_interleave(HOSTS, 0), hosts)).argmax(1) == wrong
    others = (labels != wrong).view(-1, HOSTS)
    marked = 2 * (turned.view(-1, HOSTS) & others).sum(1) > others.sum(1)
    return Marks(x[marked], masks[marked]) if 4 * marked.sum() >= len(x) else None
