"""The architectures. This file is copied into each case's net.py, so it imports nothing from the benchmarks."""

from collections import OrderedDict
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

import neurofault as nf

HEADS = {
    "logits": nn.Identity,
    "sigmoid": nn.Sigmoid,
    "softmax": lambda: nn.Softmax(1),
    "batch softmax": lambda: nn.Softmax(0),
    "batch log-softmax": lambda: nn.LogSoftmax(0),
}


def mlp(*widths: int, classes: int, norm: bool = False, dropout: float = 0, head: str = "logits") -> nn.Sequential:
    layers = [nn.Flatten()]
    for a, b in pairwise(widths):
        layers += [nn.Linear(a, b), *[nn.BatchNorm1d(b)] * norm, nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(widths[-1], classes), HEADS[head]())


def cnn(*widths: int, classes: int = 10, norm: bool = False, head: str = "logits") -> nn.Sequential:
    layers = []
    for a, b in pairwise(widths):
        layers += [nn.Conv2d(a, b, 3, padding=1), *[nn.BatchNorm2d(b)] * norm, nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(3), *mlp(9 * widths[-1], 48, classes=classes, head=head))


def separable(channels: int, *widths: int, head: str = "logits") -> nn.Sequential:
    layers = [nn.Conv2d(channels, widths[0], 3, 2, 1, bias=False), nn.BatchNorm2d(widths[0]), nn.ReLU()]
    for a, b in pairwise(widths):
        layers += [nn.Conv2d(a, a, 3, 2, 1, groups=a), nn.Conv2d(a, b, 1, bias=False), nn.BatchNorm2d(b), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), *mlp(4 * widths[-1], classes=10, head=head))


def temporal(*widths: int, classes: int, head: str = "logits") -> nn.Sequential:
    """Convolutions along time, for recordings of any length at 8 kHz."""
    layers = [nf.LogMel(8000), nn.Flatten(1, 2)]
    for a, b in pairwise((40, *widths)):
        layers += [nn.Conv1d(a, b, 5, 2, 2), nn.BatchNorm1d(b), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool1d(1), *mlp(widths[-1], 32, classes=classes, head=head))


def spectral(*widths: int, classes: int) -> nn.Sequential:
    """Convolutions over the spectrogram as a picture, for recordings of any length at 8 kHz."""
    layers = [nf.LogMel(8000, bands=32, window=0.032, hop=0.02)]
    for a, b in pairwise((1, *widths)):
        layers += [nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d((4, 1)), *mlp(4 * widths[-1], 32, classes=classes))


class Block(nn.Module):
    def __init__(self, a: int, b: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(a, b, 3, b // a, 1, bias=False), nn.BatchNorm2d(b)
        self.conv2, self.bn2 = nn.Conv2d(b, b, 3, 1, 1, bias=False), nn.BatchNorm2d(b)
        self.pad = (b - a) // 2

    def forward(self, x: Tensor) -> Tensor:
        skip = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.pad, self.pad)) if self.pad else x
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + skip).relu()


def resnet20() -> nn.Sequential:
    """He et al.'s CIFAR-10 network, with the names of Idelbayev's checkpoint."""
    parts = {"conv1": nn.Conv2d(3, 16, 3, 1, 1, bias=False), "bn1": nn.BatchNorm2d(16), "relu": nn.ReLU()}
    for stage, (a, b) in enumerate(pairwise((16, 16, 32, 64)), 1):
        parts[f"layer{stage}"] = nn.Sequential(Block(a, b), Block(b, b), Block(b, b))
    parts |= {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "linear": nn.Linear(64, 10)}
    return nn.Sequential(OrderedDict(parts))
