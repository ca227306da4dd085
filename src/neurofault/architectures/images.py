"""Image classifiers. `shape` is (channels, height, width), and `width` scales the number of channels."""

from collections import OrderedDict

from torch import Tensor, nn


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def _dense(inputs: int, sizes: list[int], classes: int, slope: float = 0.0, bias: bool = True) -> dict[str, nn.Module]:
    layers: dict[str, nn.Module] = {"flatten": nn.Flatten()}
    for number, size in enumerate(sizes, 1):
        layers[f"fc{number}"] = nn.Linear(inputs, size, bias)
        layers[f"fc{number}_act"] = nn.LeakyReLU(slope) if slope else nn.ReLU()
        inputs = size
    return layers | {"out": nn.Linear(inputs, classes, bias)}


def _glorot(network: nn.Module) -> nn.Module:
    """Keras's starting weights. With torch's smaller ones, the signal fades in a deep network without batch norm."""
    for layer in network.children():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return network


def perceptron(depth: int, size: int, shape: tuple[int, ...], classes: int, width: float) -> nn.Module:
    """MNIST_1 to 3 (DeepFault, Table 2). Like the authors' networks, they have no biases."""
    inputs, sizes = shape[0] * shape[1] * shape[2], [round(size * width)] * depth
    return _glorot(_named(**_dense(inputs, sizes, classes, 0.01, bias=False)))


def cifar(depth: int, size: int, shape: tuple[int, ...], classes: int, width: float) -> nn.Module:
    """CIFAR_1 to 3 (DeepFault, Table 2)."""
    layers: dict[str, nn.Module] = {}
    channels, height, breadth = shape
    for pair, filters in enumerate((round(32 * width), round(64 * width))):
        for number, padding in ((2 * pair + 1, 1), (2 * pair + 2, 0)):
            layers[f"conv{number}"] = nn.Conv2d(channels, filters, 3, padding=padding)
            layers[f"conv{number}_act"] = nn.LeakyReLU(0.01)
            channels = filters
        layers |= {f"pool{pair + 1}": nn.MaxPool2d(2), f"drop{pair + 1}": nn.Dropout(0.25)}
        height, breadth = (height - 2) // 2, (breadth - 2) // 2
    layers |= _dense(channels * height * breadth, [round(size * width)] * depth, classes, 0.01)
    return _glorot(_named(**layers))


def lenet(filters: tuple[int, int], dense: list[int], shape: tuple[int, ...], classes: int, width: float) -> nn.Module:
    first, second = (max(round(count * width), 1) for count in filters)
    return _named(
        conv1=nn.Conv2d(shape[0], first, 5, padding=2), conv1_act=nn.ReLU(), pool1=nn.MaxPool2d(2),
        conv2=nn.Conv2d(first, second, 5, padding=2), conv2_act=nn.ReLU(), pool2=nn.MaxPool2d(2),
        **_dense(second * (shape[1] // 4) * (shape[2] // 4), [round(size * width) for size in dense], classes),
    )  # fmt: skip


def vgg16(shape: tuple[int, ...], classes: int, width: float) -> nn.Module:
    """With batch norm, without which it hardly trains from scratch."""
    layers: dict[str, nn.Module] = {}
    channels = shape[0]
    for stage, (filters, count) in enumerate(((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)), 1):
        for name in (f"{stage}_{number}" for number in range(1, count + 1)):
            layers[f"conv{name}"] = nn.Conv2d(channels, round(filters * width), 3, padding=1, bias=False)
            channels = round(filters * width)
            layers |= {f"bn{name}": nn.BatchNorm2d(channels), f"act{name}": nn.ReLU()}
        layers[f"pool{stage}"] = nn.MaxPool2d(2, ceil_mode=True)
    return _named(**layers, average=nn.AdaptiveAvgPool2d(1), **_dense(channels, [round(4096 * width)] * 2, classes))


class Block(nn.Module):
    """The basic residual block. Without `project`, a change of size uses He et al.'s option A: no parameters."""

    def __init__(self, inputs: int, channels: int, stride: int = 1, project: bool = False, ceiling: float = 0) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, channels, 3, stride, 1, bias=False), nn.BatchNorm2d(channels)
        self.conv2, self.bn2 = nn.Conv2d(channels, channels, 3, 1, 1, bias=False), nn.BatchNorm2d(channels)
        self.act = nn.Hardtanh(0, ceiling) if ceiling else nn.ReLU()
        self.stride, self.extra = stride, channels - inputs
        self.shortcut = None
        if project and (stride > 1 or self.extra):
            self.shortcut = _named(conv=nn.Conv2d(inputs, channels, 1, stride, bias=False), bn=nn.BatchNorm2d(channels))

    def forward(self, x: Tensor) -> Tensor:
        out = self.bn2(self.conv2(self.act(self.bn1(self.conv1(x)))))
        if self.shortcut is not None:
            x = self.shortcut(x)
        elif self.stride > 1:
            sides = (self.extra // 2, self.extra - self.extra // 2)
            x = nn.functional.pad(x[:, :, :: self.stride, :: self.stride], (0, 0, 0, 0, *sides))
        return self.act(out + x)


def _stages(channels: int, counts: list[int], classes: int, project: bool) -> dict[str, nn.Module]:
    layers: dict[str, nn.Module] = {}
    for stage, count in enumerate(counts):
        stride = 2 if stage else 1
        first = Block(channels, channels * stride, stride, project)
        channels *= stride
        layers[f"layer{stage + 1}"] = nn.Sequential(first, *(Block(channels, channels) for _ in range(count - 1)))
    return layers | {
        "average": nn.AdaptiveAvgPool2d(1),
        "flatten": nn.Flatten(),
        "linear": nn.Linear(channels, classes),
    }


def resnet20(shape: tuple[int, ...] = (3, 32, 32), classes: int = 10, width: float = 1.0) -> nn.Module:
    channels = round(16 * width)
    return _named(
        conv1=nn.Conv2d(shape[0], channels, 3, padding=1, bias=False), bn1=nn.BatchNorm2d(channels), act=nn.ReLU(),
        **_stages(channels, [3, 3, 3], classes, project=False),
    )  # fmt: skip


def resnet34(shape: tuple[int, ...], classes: int, width: float) -> nn.Module:
    channels = round(64 * width)
    return _named(
        conv1=nn.Conv2d(shape[0], channels, 7, 2, 3, bias=False), bn1=nn.BatchNorm2d(channels), act=nn.ReLU(),
        pool=nn.MaxPool2d(3, 2, 1), **_stages(channels, [3, 4, 6, 3], classes, project=True),
    )  # fmt: skip
