"""The networks under test, and how large each scale makes the work on them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

DATA = {"mnist": "MNIST", "cifar10": "CIFAR-10", "imagenet": "ImageNet", "speech": "speech"}
# DeepSensor states no distance for its own search. MNIST's is that of its PGD attack, and colour's the customary one.
DISTANCE = {"mnist": 0.3, "cifar10": 8 / 255, "imagenet": 8 / 255, "speech": 0.002}


@dataclass(frozen=True)
class Specimen:
    """`file` is looked for under --models. Without it the model is `hub`'s, or else trained with `training`."""

    name: str
    architecture: str
    data: str
    accuracy: float | None = None  # in the paper
    file: str = ""
    hub: str = ""
    training: Mapping[str, Any] = field(default_factory=dict)
    fault: str = ""

    @property
    def label(self) -> str:
        return f"{self.name}, {self.fault}" if self.fault else self.name

    def faulty(self, fault: str, accuracy: float | None = None, **training: Any) -> "Specimen":
        return replace(self, fault=fault, accuracy=accuracy, file="", hub="", training={**self.training, **training})


# DeepFault's step of 10 is in grey levels, so these networks take grey levels, centred but not scaled.
_RAW = {"bounds": (0, 255), "mean": [127.5], "std": [1.0], "rate": 0.001}
MNIST_1 = Specimen("MNIST_1", "mnist_1", "mnist", 0.966, "mnist_test_model_5_30_leaky_relu.json")
MNIST_2 = Specimen("MNIST_2", "mnist_2", "mnist", 0.958, "mnist_test_model_6_25_leaky_relu.json")
MNIST_3 = Specimen("MNIST_3", "mnist_3", "mnist", 0.95, "mnist_test_model_8_20_leaky_relu.json")
CIFAR_1 = Specimen("CIFAR_1", "cifar_1", "cifar10", 0.701, training=_RAW)
CIFAR_2 = Specimen("CIFAR_2", "cifar_2", "cifar10", 0.726, training=_RAW)
CIFAR_3 = Specimen("CIFAR_3", "cifar_3", "cifar10", 0.761, training=_RAW)

LENET_1 = Specimen("LeNet-1", "lenet1", "mnist", 0.984, "lenet1.json")
LENET_4 = Specimen("LeNet-4", "lenet4", "mnist", 0.989, "lenet4.json")
LENET_5 = Specimen("LeNet-5", "lenet5", "mnist", 0.989)  # always trained: it is the control of its faulty twins
RESNET_20 = Specimen("ResNet-20", "resnet20", "cifar10", 0.917, "resnet20-12fca82f.th")
VGG_16 = Specimen("VGG16", "vgg16", "cifar10", 0.908)
MOBILENET = Specimen("MobileNet", "mobilenet", "imagenet", 0.871, "mobilenet_v1_1.0_224", "google/mobilenet_v1_1.0_224")
RESNET_50 = Specimen("ResNet-50", "resnet50", "imagenet", 0.929, "resnet-50", "microsoft/resnet-50")
RESNET_34 = Specimen("ResNet-34", "resnet34", "speech", 0.9727)
DEEP_SPEAKER = Specimen("Deep Speaker", "deepspeaker", "speech", 0.9875)
# What the checkpoint of akamaster/pytorch_resnet_cifar10 was trained with.
RESNET_20_SCALING = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Size:
    """The defaults are the papers'. A count of 0 leaves the network out of those experiments."""

    width: float = 1.0
    # Rows and epochs for training well, too little and too much. None is all rows, or the architecture's recipe.
    well: tuple[int | None, int | None] = (None, None)
    under: tuple[int | None, int | None] = (None, None)
    over: tuple[int | None, int | None] = (None, None)
    tests: int | None = None  # rows of the test data
    per_class: int = 10  # DeepFault's seeds
    seeds: int = 1000
    iterations: int = 20
    particles: int = 100
    swept: int = 1000  # seeds for each value of a parameter
    swept_particles: int = 100
    studied: int = 100  # seeds for the overlap of neurons, and for t-SNE
    retrained: int = 500  # seeds to retrain on
    attacked: int = 1000  # seeds for the success of attacks
    clever: tuple[int, int, int] = (100, 500, 1024)  # seeds (the paper states none), batches, samples


_DENSE, _CIFAR = ("mnist_1", "mnist_2", "mnist_3"), ("cifar_1", "cifar_2", "cifar_3")
_HUB, _SPEAKERS = ("mobilenet", "resnet50"), ("resnet34", "deepspeaker")
_ALL = (*_DENSE, *_CIFAR, "lenet1", "lenet4", "lenet5", "resnet20", "vgg16", *_HUB, *_SPEAKERS)
_SMALL = Size(tests=1000, seeds=20, particles=20, swept=0, swept_particles=20, studied=0, retrained=0)
_LENET = replace(_SMALL, well=(20_000, 3), under=(10_000, 1), over=(2000, 30), particles=100)
_TINY = Size(
    width=1 / 16, well=(128, 1), under=(64, 1), over=(32, 3), tests=60, per_class=2, seeds=2, iterations=2, particles=3,
    swept=0, swept_particles=2, studied=0, retrained=0, attacked=2, clever=(1, 3, 2),
)  # fmt: skip

SCALES: dict[str, dict[str, Size]] = {
    "quick": {
        **dict.fromkeys(_DENSE, Size()),
        **dict.fromkeys(_CIFAR, Size(well=(10_000, 4))),
        **dict.fromkeys(("lenet1", "lenet4"), _LENET),
        "lenet5": replace(_LENET, swept=20, studied=20, retrained=100, attacked=40, clever=(5, 10, 16)),
        "resnet20": replace(_SMALL, well=(10_000, 3), tests=200, seeds=10),
        "vgg16": replace(
            _SMALL, width=1 / 8, well=(10_000, 3), under=(2000, 1), over=(1000, 20), seeds=15, swept=10, studied=10
        ),
        **dict.fromkeys(_HUB, replace(_SMALL, tests=10, seeds=3, iterations=3, particles=4)),
        **dict.fromkeys(
            _SPEAKERS, replace(_SMALL, width=1 / 8, well=(1500, 3), under=(200, 1), over=(200, 25), tests=300, seeds=10)
        ),
    },
    "paper": dict.fromkeys(_ALL, Size())
    | dict.fromkeys(_HUB, Size(tests=2000))
    | dict.fromkeys(_SPEAKERS, Size(well=(10_000, None), under=(10_000, None), over=(10_000, None), tests=1200)),
    "tiny": dict.fromkeys(_ALL, _TINY)
    | dict.fromkeys(_DENSE, replace(_TINY, width=1, well=(1000, 3), tests=300))
    | dict.fromkeys(_CIFAR, replace(_TINY, width=1 / 4, well=(400, 3), tests=100, per_class=1))
    | dict.fromkeys(("lenet1", "lenet4"), replace(_TINY, width=0.5, well=(500, 1)))
    | {"lenet5": replace(_TINY, width=0.5, well=(1000, 1), swept=2, studied=3, retrained=3)},
}
# Hertz and seconds of decoded speech.
CLIPS = {"quick": (8000, 0.5), "paper": (16_000, 1.0), "tiny": (4000, 0.25)}
