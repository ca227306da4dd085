"""The generators and their settings. Free of torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from neurofault.base.options import Method, option
from neurofault.localizers.table import Spectral

if TYPE_CHECKING:
    import numpy as np

    from neurofault.core import Subject
    from neurofault.generators.judge import Generator

CRITERIA = ("nc", "kmnc", "nbc", "snac", "tknc", "tknp")
ANY = ("image", "audio", "table", "array", "text")
_ITERATIONS = "iterations per seed (default: 20, or as many as --queries allows)"


@dataclass(frozen=True, kw_only=True)
class GeneratorMethod(Method):
    kinds: ClassVar[tuple[str, ...]] = ANY[:-1]
    needs_classes: ClassVar[bool] = False
    goes_on: ClassVar[bool] = True  # with random changes, around a seed whose every gradient was 0
    needs_gradients: ClassVar[bool] = True

    @property
    def load(self) -> tuple[int, int]:
        """Per seed, roughly: queries, and candidates held at once. This sizes the shards."""
        return 60, 1

    def prepare(self, subject: Subject) -> Prepared:
        raise NotImplementedError


@dataclass(frozen=True)
class Prepared:
    """A generator, together with what it needed to know of the whole data."""

    method: GeneratorMethod
    search: Generator
    classes: np.ndarray | None = None  # whose seeds it can work on, if not all


@dataclass(frozen=True, kw_only=True)
class Rivals(GeneratorMethod):
    """A gradient search for each seed and each wrong class, which stops early where it wins or cannot."""

    needs = "gradients"
    costs = "50 to 400 queries a seed"
    choose_for = "finding the most failures in the least time"
    kinds = ANY

    rivals: int = option(9, "how many of the likeliest wrong classes to try for each seed", least=1)
    steps: int = option(40, "the most steps of one search", least=1)
    effort: int = option(1, "search about this many times as long, on restarts for the nearest misses", least=1)

    @property
    def load(self) -> tuple[int, int]:
        return max(self.rivals * self.steps // 2, 1), self.rivals

    def prepare(self, subject: Subject) -> Prepared:
        from neurofault.generators import rivals

        return Prepared(self, partial(rivals.search, settings=self))


@dataclass(frozen=True, kw_only=True)
class DeepFault(Spectral, GeneratorMethod):
    """DeepFault, Algorithm 2: one gradient step that raises the suspicious neurons of the seed's class."""

    goes_on = False  # a neuron that no change reaches is a result of the method, and its one step is its cost
    needs = "gradients; classes; failures in the data"
    costs = "4 queries a seed, after one pass over the data"
    choose_for = "reproducing DeepFault; exercising given neurons"
    needs_classes = True

    measure: str = option("ochiai", "ranks the neurons", choices=("tarantula", "ochiai", "dstar", "random"))
    top: int = option(5, "how many suspicious neurons to raise", least=1)
    step: float = option(1.0, "multiplies the gradient; the paper has 1 for MNIST", least=0)
    neurons: Sequence[Any] = ()  # Neuron objects or (layer, index) pairs to raise, in place of each class's own

    @property
    def load(self) -> tuple[int, int]:
        return 4, 1

    def prepare(self, subject: Subject) -> Prepared:
        from neurofault.generators import deepfault

        return deepfault.prepared(self, deepfault.suspicious(subject, self))


@dataclass(frozen=True, kw_only=True)
class DeepSensor(GeneratorMethod):
    """DeepSensor, Algorithm 1: a particle swarm that maximises the share of excitable neurons."""

    needs = "gradients"
    costs = "6,000 queries a seed"
    choose_for = "reproducing DeepSensor; large distances"

    # The defaults are those of section 5.5.
    particles: int = option(100, "the size of each seed's swarm", least=1)
    generations: int | None = option(None, "per seed (default: 20, or as many as --queries allows)", least=1)
    c1: float = option(2.0, "the pull toward a particle's own best", least=0)
    c2: float = option(2.0, "the pull toward the swarm's best", least=0)
    inertia_start: float = option(0.4, "the inertia in the first generation", least=0)
    inertia_end: float = option(0.9, "the inertia in the last generation", least=0)
    excitable: float = option(0.5, "lambda: the Shapley value above which a neuron is excitable", least=0)
    fitness_threshold: float = option(1.0, "epsilon: the fitness at which a swarm stops", least=0)
    start: str = option("random", "particles start anywhere in reach, or on the seed", choices=("random", "fixed"))

    @property
    def load(self) -> tuple[int, int]:
        return 3 * self.particles * (self.generations or 20), 4 * self.particles

    def prepare(self, subject: Subject) -> Prepared:
        from neurofault.generators import deepsensor

        return Prepared(self, partial(deepsensor.search, settings=self))


@dataclass(frozen=True, kw_only=True)
class DeepXplore(GeneratorMethod):
    """DeepXplore: climbs disagreement between models plus an uncovered neuron, under a physical constraint."""

    goes_on = False  # random changes would break its constraint
    needs = "gradients; classes; images or audio"
    costs = "60 queries a seed and model"
    choose_for = "a baseline; changes of light, or in one patch"
    kinds = ("image", "audio")
    needs_classes = True

    constraint: str = option(
        "auto", "auto is blackout, or occlusion for audio", choices=("auto", "light", "occlusion", "blackout")
    )
    iterations: int | None = option(None, _ITERATIONS, least=1)
    step: float = option(10 / 255, "the root mean square of a step, before the constraint", least=0)
    neuron_weight: float = option(0.1, "the weight of the neurons in the objective", least=0)
    threshold: float = option(0.25, "a neuron is covered above this, with its layer scaled to 0..1", least=0)
    peers: Sequence[Any] = option((), "other models for the same task, for differential testing")

    def prepare(self, subject: Subject) -> Prepared:
        from neurofault.generators import deepxplore

        return Prepared(self, partial(deepxplore.search, settings=self, peers=deepxplore.prepare(subject, self)))


@dataclass(frozen=True, kw_only=True)
class DLFuzz(GeneratorMethod):
    """DLFuzz: climbs the runner-up classes plus chosen neurons, and keeps mutants that raise coverage."""

    needs = "gradients; classes"
    costs = "60 queries a seed"
    choose_for = "a baseline"
    needs_classes = True

    strategy: str = option("weight", "how neurons are chosen", choices=("often", "rarely", "weight", "threshold"))
    iterations: int | None = option(None, _ITERATIONS, least=1)
    step: float = option(0.02, "the root mean square of a step", least=0)
    top: int = option(10, "how many neurons to raise", least=1)
    threshold: float = option(0.25, "a neuron is covered above this, with its layer scaled to 0..1", least=0)

    def prepare(self, subject: Subject) -> Prepared:
        from neurofault.generators import dlfuzz

        return Prepared(self, partial(dlfuzz.search, settings=self, plan=dlfuzz.prepare(subject, self)))


@dataclass(frozen=True, kw_only=True)
class DeepHunter(GeneratorMethod):
    """DeepHunter: mutates inputs without gradients, and keeps mutants that cover something new."""

    needs = "images or audio"
    costs = "400 queries a seed"
    choose_for = "a baseline; models without gradients; rotations and shifts"
    needs_gradients = False
    kinds = ("image", "audio")

    criterion: str = option("snac", "the coverage that guides it", choices=CRITERIA)
    iterations: int | None = option(None, _ITERATIONS, least=1)
    mutants: int = option(20, "per iteration", least=1)
    geometric: bool = option(False, "also shift, zoom, shear and rotate; those failures are reported apart")

    @property
    def load(self) -> tuple[int, int]:
        return self.mutants * (self.iterations or 20), 4 * self.mutants

    def prepare(self, subject: Subject) -> Prepared:
        from neurofault.generators import deephunter

        return Prepared(self, partial(deephunter.search, settings=self, criterion=deephunter.prepare(subject, self)))


@dataclass(frozen=True, kw_only=True)
class Noise(GeneratorMethod):
    """The control: random corners of the box around the seed, or random points of the L2 sphere."""

    needs = "nothing"
    costs = "--queries a seed, 2,000 by default"
    choose_for = "a baseline for every other; models without gradients"
    needs_gradients = False
    kinds = ANY

    @property
    def load(self) -> tuple[int, int]:
        return 2000, 100

    def prepare(self, subject: Subject) -> Prepared:
        from neurofault.generators import noise

        return Prepared(self, noise.search)


GENERATORS: dict[str, type[GeneratorMethod]] = {
    "rivals": Rivals,
    "deepfault": DeepFault,
    "deepsensor": DeepSensor,
    "deepxplore": DeepXplore,
    "dlfuzz": DLFuzz,
    "deephunter": DeepHunter,
    "noise": Noise,
}
