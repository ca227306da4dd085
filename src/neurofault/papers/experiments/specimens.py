"""The networks under test, and their data sets."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

DATA = {"mnist": "MNIST", "cifar10": "CIFAR-10", "imagenet": "ImageNet", "speech": "speech"}
# DeepSensor states no distance for its own search. MNIST's is that of its PGD attack, and colour's the customary one.
DISTANCE = {"mnist": 0.3, "cifar10": 8 / 255, "imagenet": 8 / 255, "speech": 0.002}


@dataclass(frozen=True)
class Specimen:
    """A network under test. It is read from `file`, or else taken from the `hub`, or else trained."""

    name: str
    architecture: str
    data: str
    accuracy: float | None = None  # in the paper
    file: str = ""  # is looked for under --models
    hub: str = ""  # the name on Hugging Face
    training: Mapping[str, Any] = field(default_factory=dict)  # the `TrainingSettings` that are not the defaults
    fault: str = ""

    @property
    def label(self) -> str:
        return f"{self.name}, {self.fault}" if self.fault else self.name

    def faulty(self, fault: str, accuracy: float | None = None, **training: Any) -> "Specimen":
        """The same architecture, trained with a fault."""
        return replace(self, fault=fault, accuracy=accuracy, file="", hub="", training={**self.training, **training})


# DeepFault's distances on CIFAR-10 are in grey levels, so these networks take grey levels.
_GREY_LEVELS = {"bounds": (0, 255), "mean": [127.5], "std": [64.0], "rate": 0.002}
MNIST_1 = Specimen("MNIST_1", "mnist_1", "mnist", 0.966, "mnist_test_model_5_30_leaky_relu.json")
MNIST_2 = Specimen("MNIST_2", "mnist_2", "mnist", 0.958, "mnist_test_model_6_25_leaky_relu.json")
MNIST_3 = Specimen("MNIST_3", "mnist_3", "mnist", 0.95, "mnist_test_model_8_20_leaky_relu.json")
CIFAR_1 = Specimen("CIFAR_1", "cifar_1", "cifar10", 0.701, training=_GREY_LEVELS)
CIFAR_2 = Specimen("CIFAR_2", "cifar_2", "cifar10", 0.726, training=_GREY_LEVELS)
CIFAR_3 = Specimen("CIFAR_3", "cifar_3", "cifar10", 0.761, training=_GREY_LEVELS)

LENET_1 = Specimen("LeNet-1", "lenet1", "mnist", 0.984, "lenet1.json")
LENET_4 = Specimen("LeNet-4", "lenet4", "mnist", 0.989, "lenet4.json")
# LeNet-5 is always trained here, since it is the control for its faulty twins.
LENET_5 = Specimen("LeNet-5", "lenet5", "mnist", 0.989)
RESNET_20 = Specimen("ResNet-20", "resnet20", "cifar10", 0.917, "resnet20-12fca82f.th")
VGG_16 = Specimen("VGG16", "vgg16", "cifar10", 0.908)
MOBILENET = Specimen("MobileNet", "mobilenet", "imagenet", 0.871, "mobilenet_v1_1.0_224", "google/mobilenet_v1_1.0_224")
RESNET_50 = Specimen("ResNet-50", "resnet50", "imagenet", 0.929, "resnet-50", "microsoft/resnet-50")
RESNET_34 = Specimen("ResNet-34", "resnet34", "speech", 0.9727)
DEEP_SPEAKER = Specimen("Deep Speaker", "deepspeaker", "speech", 0.9875)
