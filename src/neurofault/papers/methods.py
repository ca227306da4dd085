"""The papers' localizers and generators, and the baselines that they are compared with.

Each class is a row of a table of methods, and inherits its options from the settings beside its implementation. This
module imports no torch, so a row imports its implementation only when it is run.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from neurofault.core import Need
from neurofault.diagnosis.localizers.methods import LocalizerMethod
from neurofault.papers.baselines.settings import DeepHunterSettings, DeepXploreSettings, DLFuzzSettings
from neurofault.papers.deepfault.settings import DeepFaultSettings, SpectrumSettings
from neurofault.papers.deepsensor.settings import DeepSensorSettings, ShapleySettings
from neurofault.papers.measures.criteria import CRITERIA as CRITERIA
from neurofault.search.methods import GeneratorMethod, Prepared

if TYPE_CHECKING:
    import numpy as np

    from neurofault.core import Subject
    from neurofault.diagnosis.localizers.ranking import Focus, Ranking

# DeepSensor retrains a model with these (section 6.2).
RETRAINING_EPOCHS = 20
RETRAINING_RATE = 0.01

_DEFAULT_ITERATIONS = 20  # A search runs this many when it is given neither iterations nor queries.


@dataclass(frozen=True, kw_only=True)
class Tarantula(SpectrumSettings, LocalizerMethod):
    """DeepFault: how much more often a neuron is active in failures than in passes."""

    needs = "a failure and a pass"
    costs = "one forward pass"
    choose_for = "reproducing DeepFault; models without gradients"
    requires = (Need.LONE_ROWS,)
    measure: ClassVar[str] = "tarantula"

    def rank(self, subject: Subject, focus: Focus, top: int) -> Ranking:
        from neurofault.papers.deepfault import spectrum

        (counts,) = spectrum.spectra(subject, [focus], self.threshold)
        return spectrum.rank(subject, counts, self, self.measure, focus, top)

    @property
    def activity_threshold(self) -> float:
        return self.threshold

    def rank_by_activity(self, subject: Subject, activity: np.ndarray, top: int) -> Ranking:
        from neurofault.diagnosis.localizers.ranking import Focus
        from neurofault.papers.deepfault import spectrum

        counts = spectrum.Spectrum.of(activity, subject.evaluation.passed)
        return spectrum.rank(subject, counts, self, self.measure, Focus(), top)


@dataclass(frozen=True, kw_only=True)
class Ochiai(Tarantula):
    """DeepFault: the cosine between a neuron's activity and the failures."""

    measure = "ochiai"


@dataclass(frozen=True, kw_only=True)
class DStar(Tarantula):
    """DeepFault: active failures to a power, over the inputs where activity and failure disagree."""

    measure = "dstar"


@dataclass(frozen=True, kw_only=True)
class Shapley(ShapleySettings, LocalizerMethod):
    """DeepSensor: a neuron's mean Shapley value for the change in loss under small perturbations."""

    needs = "gradients; no failures"
    costs = "about 100 queries a seed"
    choose_for = "the neurons that carry the model's fragility"

    def rank(self, subject: Subject, focus: Focus, top: int) -> Ranking:
        from neurofault.papers.deepsensor import excitable

        return excitable.rank(subject, self, focus, top)


@dataclass(frozen=True, kw_only=True)
class Random(SpectrumSettings, LocalizerMethod):
    """The control: other neurons, drawn from the layers that the three spectrum measures picked."""

    needs = "nothing"
    costs = "one forward pass"
    choose_for = "a baseline for any ranking"
    requires = (Need.LONE_ROWS,)

    def rank(self, subject: Subject, focus: Focus, top: int) -> Ranking:
        from neurofault.papers.deepfault import random

        return random.rank(subject, self, focus, top)


@dataclass(frozen=True, kw_only=True)
class DeepFault(DeepFaultSettings):
    """DeepFault, Algorithm 2: one gradient step that raises the suspicious neurons of the seed's class."""

    goes_on = False  # A neuron that no change reaches is a result of the method, and its one step is its cost.
    needs = "gradients; classes; failures in the data"
    costs = "4 queries a seed, after one pass over the data"
    choose_for = "reproducing DeepFault; exercising given neurons"
    requires = (Need.CLASS_SCORES, Need.NUMBERS)

    @property
    def load(self) -> tuple[int, int]:
        return 4, 1

    def prepare(self, subject: Subject) -> Prepared:
        from neurofault.papers.deepfault import synthesis

        neurons_by_class = synthesis.suspicious(subject, self)
        return synthesis.prepared(self, neurons_by_class)


@dataclass(frozen=True, kw_only=True)
class DeepSensor(DeepSensorSettings, GeneratorMethod):
    """DeepSensor, Algorithm 1: a particle swarm that maximises the share of excitable neurons."""

    needs = "gradients"
    costs = "6,000 queries a seed"
    choose_for = "reproducing DeepSensor; large distances"

    @property
    def load(self) -> tuple[int, int]:
        generations = self.generations or _DEFAULT_ITERATIONS
        return 3 * self.particles * generations, 4 * self.particles

    def prepare(self, subject: Subject) -> Prepared:
        from neurofault.papers.deepsensor import swarm

        return Prepared(self, partial(swarm.search, settings=self))


@dataclass(frozen=True, kw_only=True)
class DeepXplore(DeepXploreSettings, GeneratorMethod):
    """DeepXplore: climbs disagreement between models plus an uncovered neuron, under a physical constraint."""

    goes_on = False  # Random changes would break its constraint.
    needs = "gradients; classes; images or audio"
    costs = "60 queries a seed and model"
    choose_for = "a baseline; changes of light, or in one patch"
    requires = (Need.CLASS_SCORES, Need.SIGNALS)

    def prepare(self, subject: Subject) -> Prepared:
        from neurofault.papers.baselines import deepxplore

        peers = deepxplore.prepare(subject, self)
        return Prepared(self, partial(deepxplore.search, settings=self, peers=peers))


@dataclass(frozen=True, kw_only=True)
class DLFuzz(DLFuzzSettings, GeneratorMethod):
    """DLFuzz: climbs the runner-up classes plus chosen neurons, and keeps mutants that raise coverage."""

    needs = "gradients; classes"
    costs = "60 queries a seed"
    choose_for = "a baseline"
    requires = (Need.CLASS_SCORES, Need.NUMBERS)

    def prepare(self, subject: Subject) -> Prepared:
        from neurofault.papers.baselines import dlfuzz

        statistics = dlfuzz.prepare(subject, self)
        return Prepared(self, partial(dlfuzz.search, settings=self, statistics=statistics))


@dataclass(frozen=True, kw_only=True)
class DeepHunter(DeepHunterSettings, GeneratorMethod):
    """DeepHunter: mutates inputs without gradients, and keeps mutants that cover something new."""

    needs = "images or audio"
    costs = "400 queries a seed"
    choose_for = "a baseline; models without gradients; rotations and shifts"
    needs_gradients = False
    requires = (Need.LONE_ROWS, Need.ONE_ANSWER, Need.SIGNALS)

    @property
    def load(self) -> tuple[int, int]:
        iterations = self.iterations or _DEFAULT_ITERATIONS
        return self.mutants * iterations, 4 * self.mutants

    def prepare(self, subject: Subject) -> Prepared:
        from neurofault.papers.baselines import deephunter

        criterion = deephunter.prepare(subject, self)
        return Prepared(self, partial(deephunter.search, settings=self, criterion=criterion))
