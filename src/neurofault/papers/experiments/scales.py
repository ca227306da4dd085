"""How large each scale makes the work on each network."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class TrainingSize:
    rows: int | None = None  # None is all rows
    epochs: int | None = None  # None is the architecture's recipe


@dataclass(frozen=True)
class CleverSize:
    seeds: int
    batches: int
    samples: int


@dataclass(frozen=True)
class Clip:
    """How speech is decoded."""

    sample_rate: int
    seconds: float


_PAPERS_CLEVER = CleverSize(seeds=100, batches=500, samples=1024)  # The paper states no number of seeds.


@dataclass(frozen=True)
class Size:
    """The defaults are the papers'. A count of 0 leaves the network out of the experiments that use that count."""

    is_stand_in: bool = False  # The network, its training or its swarm is smaller than the paper's.
    repeats: int = 5  # of DeepFault's grid and of retraining, each with seeds of its own
    width: float = 1.0
    well: TrainingSize = TrainingSize()
    under: TrainingSize = TrainingSize()
    over: TrainingSize = TrainingSize()
    tests: int | None = None  # rows of the test data
    per_class: int = 10  # DeepFault's seeds
    seeds: int = 1000
    iterations: int = 20
    particles: int = 100
    swept: int = 1000  # seeds for each value of a parameter
    swept_particles: int = 100
    studied: int = 100  # seeds for the overlap of neurons, and for t-SNE
    ablated: int = 1000  # seeds for each guidance of the swarm
    retrained: int = 500  # seeds to retrain on
    attacked: int = 1000  # seeds for the success of attacks, in all repeats together
    clever: CleverSize = _PAPERS_CLEVER

    def training(self, fit: str) -> TrainingSize:
        return {"well": self.well, "under": self.under, "over": self.over}[fit]


_DENSE = ("mnist_1", "mnist_2", "mnist_3")
_CIFAR = ("cifar_1", "cifar_2", "cifar_3")
_SMALL_LENETS = ("lenet1", "lenet4")
_IMAGENET = ("mobilenet", "resnet50")
_SPEECH = ("resnet34", "deepspeaker")
_ALL = (*_DENSE, *_CIFAR, *_SMALL_LENETS, "lenet5", "resnet20", "vgg16", *_IMAGENET, *_SPEECH)
_ONLY_COUNTED = Size(swept=0, studied=0, ablated=0, retrained=0)


def _quick() -> dict[str, Size]:
    small = replace(_ONLY_COUNTED, is_stand_in=True, repeats=3, tests=1000, seeds=20, particles=20, swept_particles=20)
    lenet = replace(
        small, well=TrainingSize(20_000, 3), under=TrainingSize(10_000, 1), over=TrainingSize(2000, 30), particles=100
    )
    vgg = replace(
        small,
        width=1 / 8,
        well=TrainingSize(10_000, 3),
        under=TrainingSize(2000, 1),
        over=TrainingSize(1000, 20),
        seeds=15,
        swept=10,
        studied=10,
    )
    speech = replace(
        small,
        width=1 / 8,
        well=TrainingSize(1500, 3),
        under=TrainingSize(200, 1),
        over=TrainingSize(200, 25),
        tests=300,
        seeds=10,
    )
    return {
        **dict.fromkeys(_DENSE, Size(repeats=20)),
        **dict.fromkeys(_CIFAR, Size(is_stand_in=True, repeats=3, well=TrainingSize(10_000, 4))),
        **dict.fromkeys(_SMALL_LENETS, lenet),
        "lenet5": replace(
            lenet, swept=20, studied=20, ablated=10, retrained=100, attacked=39, clever=CleverSize(6, 10, 16)
        ),
        "resnet20": replace(small, well=TrainingSize(10_000, 3), tests=200, seeds=10),
        "vgg16": vgg,
        **dict.fromkeys(_IMAGENET, replace(small, tests=10, seeds=3, iterations=3, particles=4)),
        **dict.fromkeys(_SPEECH, speech),
    }


def _cpu() -> dict[str, Size]:
    """The papers' own networks and sizes, wherever two cores can do the work in a few hours."""
    lenet = Size(ablated=100, attacked=500, clever=CleverSize(50, 10, 32))
    return {
        **dict.fromkeys(_ALL, replace(_ONLY_COUNTED, seeds=0)),
        **dict.fromkeys(_DENSE, Size(repeats=20)),
        # These epochs on 10,000 images give about the paper's accuracies.
        **dict.fromkeys(_CIFAR, Size(well=TrainingSize(10_000, 20))),
        "cifar_3": Size(well=TrainingSize(10_000, 40)),
        **dict.fromkeys((*_SMALL_LENETS, "lenet5"), lenet),
        "resnet20": replace(_ONLY_COUNTED, tests=1000, seeds=50),
    }


def _paper() -> dict[str, Size]:
    clips = TrainingSize(rows=10_000)
    return {
        **dict.fromkeys(_ALL, Size()),
        **dict.fromkeys((*_DENSE, *_CIFAR), Size(repeats=20)),
        **dict.fromkeys(_IMAGENET, Size(tests=2000)),
        **dict.fromkeys(_SPEECH, Size(well=clips, under=clips, over=clips, tests=1200)),
    }


def _tiny() -> dict[str, Size]:
    tiny = Size(
        is_stand_in=True,
        repeats=2,
        width=1 / 16,
        well=TrainingSize(128, 1),
        under=TrainingSize(64, 1),
        over=TrainingSize(32, 3),
        tests=60,
        per_class=2,
        seeds=2,
        iterations=2,
        particles=3,
        swept=0,
        swept_particles=2,
        studied=0,
        ablated=0,
        retrained=0,
        attacked=2,
        clever=CleverSize(2, 3, 2),
    )
    return {
        **dict.fromkeys(_ALL, tiny),
        **dict.fromkeys(_DENSE, replace(tiny, width=1, well=TrainingSize(1000, 3), tests=300)),
        **dict.fromkeys(_CIFAR, replace(tiny, width=1 / 4, well=TrainingSize(1000, 4), tests=100, per_class=1)),
        **dict.fromkeys(_SMALL_LENETS, replace(tiny, width=0.5, well=TrainingSize(500, 1))),
        "lenet5": replace(tiny, width=0.5, well=TrainingSize(1000, 1), swept=2, studied=3, ablated=2, retrained=3),
    }


SCALES = {"quick": _quick(), "cpu": _cpu(), "paper": _paper(), "tiny": _tiny()}  # by scale, and then by architecture
CLIPS = {"quick": Clip(8000, 0.5), "paper": Clip(16_000, 1.0), "tiny": Clip(4000, 0.25)}
