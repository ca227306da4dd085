"""The options of DeepSensor's localizer and of its swarm. This module imports no torch."""

from dataclasses import dataclass

from neurofault.core.options import Settings, option

GUIDANCES = ("fitness", "both", "loss", "random", "none")


@dataclass(frozen=True, kw_only=True)
class ShapleySettings(Settings):
    seeds: int = option(100, "how many seeds to average over", least=1)
    distance: float | None = option(None, "the size of the perturbations, as a share of the input range", least=0)
    perturbation: str = option("adversarial", "one gradient-sign step, or noise", choices=("adversarial", "noise"))
    samples: int = option(16, "gate gradients per seed", least=1)


@dataclass(frozen=True, kw_only=True)
class DeepSensorSettings(Settings):
    """The defaults are those of section 5.5."""

    particles: int = option(100, "the size of each seed's swarm", least=1)
    generations: int | None = option(None, "per seed (default: 20, or as many as --queries allows)", least=1)
    c1: float = option(2.0, "the pull toward a particle's own best", least=0)
    c2: float = option(2.0, "the pull toward the swarm's best", least=0)
    inertia_start: float = option(0.4, "the inertia in the first generation", least=0)
    inertia_end: float = option(0.9, "the inertia in the last generation", least=0)
    excitable: float = option(0.5, "lambda: the scaled Shapley value above which a neuron is excitable", least=0)
    scaling: str = option("mean", "what a layer's Shapley values are divided by", choices=("mean", "range"))
    fitness_threshold: float = option(1.0, "epsilon: the fitness at which a swarm stops", least=0)
    start: str = option("random", "particles start anywhere in reach, or on the seed", choices=("random", "fixed"))
    guidance: str = option("fitness", "what steers the swarm; the paper's is fitness", choices=GUIDANCES)

    @property
    def uses_fitness(self) -> bool:
        return self.guidance in ("fitness", "both")
