"""The architectures by name, and the record that lets a trained one be rebuilt from its file."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import nn

from neurofault.architectures import images, speakers
from neurofault.base.errors import choose
from neurofault.core import Model, ModelOrigin

FOR_IMAGES: dict[str, Callable[[tuple[int, ...], int, float], nn.Module]] = {
    "mnist_1": partial(images.perceptron, 5, 30),
    "mnist_2": partial(images.perceptron, 6, 25),
    "mnist_3": partial(images.perceptron, 8, 20),
    "cifar_1": partial(images.cifar, 4, 128),
    "cifar_2": partial(images.cifar, 2, 256),
    "cifar_3": partial(images.cifar, 1, 512),
    "lenet1": partial(images.lenet, (4, 12), []),
    "lenet4": partial(images.lenet, (6, 16), [84]),
    "lenet5": partial(images.lenet, (6, 16), [120, 84]),
    "resnet20": images.resnet20,
    "vgg16": images.vgg16,
}
FOR_AUDIO = {"resnet34": speakers.resnet34, "deepspeaker": speakers.deep_speaker}


@dataclass(frozen=True)
class Blueprint:
    architecture: str
    shape: tuple[int, ...]
    classes: tuple[str, ...]
    width: float = 1.0
    bounds: tuple[float, float] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    sample_rate: int | None = None

    def build(self) -> Model:
        """With fresh random weights."""
        if self.sample_rate is None:
            build = choose(FOR_IMAGES, self.architecture, "architecture for images")
            module = build(self.shape, len(self.classes), self.width)
        else:
            listen = choose(FOR_AUDIO, self.architecture, "architecture for audio")
            module = listen(self.sample_rate, len(self.classes), self.width)
        origin = ModelOrigin(f"reference {self.architecture}", self.architecture, sample_rate=self.sample_rate)
        return Model(
            module, bounds=self.bounds, mean=self.mean, std=self.std, classes=self.classes,
            input_shape=tuple(self.shape), origin=origin,
        )  # fmt: skip
