"""The localizers and their settings. Free of torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from neurofault.base.options import Method, Settings, option

if TYPE_CHECKING:
    from neurofault.core import Subject
    from neurofault.localizers.ranking import Focus, Ranking


class LocalizerMethod(Method):
    def rank(self, subject: Subject, focus: Focus, top: int) -> Ranking:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Refit(LocalizerMethod):
    """Screens neurons by their gradients, then refits each candidate alone and scores it on held-out inputs."""

    needs = "gradients; a few failures"
    costs = "seconds to a minute"
    choose_for = "finding a broken neuron, with evidence"

    effort: float = option(1.0, "scales the number of candidates and the work on each", least=0.01)

    def rank(self, subject: Subject, focus: Focus, top: int) -> Ranking:
        from neurofault.localizers import refit

        return refit.rank(subject, self, focus, top)


@dataclass(frozen=True, kw_only=True)
class Spectral(Settings):
    # DeepFault, section 3.2, for the star. The threshold is that of its authors' code.
    threshold: float = option(0.0, "a neuron is active when its value is above this", least=-1e30)
    star: float = option(3.0, "the exponent of D*", least=1e-9)


@dataclass(frozen=True, kw_only=True)
class Tarantula(Spectral, LocalizerMethod):
    """DeepFault: how much more often a neuron is active in failures than in passes."""

    needs = "a failure and a pass"
    costs = "one forward pass"
    choose_for = "reproducing DeepFault; models without gradients"
    measure: ClassVar[str] = "tarantula"

    def rank(self, subject: Subject, focus: Focus, top: int) -> Ranking:
        from neurofault.localizers import spectrum

        return spectrum.rank(subject, self, focus, top)


@dataclass(frozen=True, kw_only=True)
class Ochiai(Tarantula):
    """DeepFault: the cosine between a neuron's activity and the failures."""

    measure = "ochiai"


@dataclass(frozen=True, kw_only=True)
class DStar(Tarantula):
    """DeepFault: active failures to a power, over the inputs where activity and failure disagree."""

    measure = "dstar"


@dataclass(frozen=True, kw_only=True)
class Shapley(LocalizerMethod):
    """DeepSensor: a neuron's mean Shapley value for the change in loss under small perturbations."""

    needs = "gradients; no failures"
    costs = "about 100 queries a seed"
    choose_for = "the neurons that carry the model's fragility"

    seeds: int = option(100, "how many seeds to average over", least=1)
    distance: float | None = option(None, "the size of the perturbations, as a share of the input range", least=0)
    perturbation: str = option("adversarial", "one gradient-sign step, or noise", choices=("adversarial", "noise"))
    samples: int = option(16, "gate gradients per seed", least=1)

    def rank(self, subject: Subject, focus: Focus, top: int) -> Ranking:
        from neurofault.localizers import shapley

        return shapley.rank(subject, self, focus, top)


@dataclass(frozen=True, kw_only=True)
class Random(Spectral, LocalizerMethod):
    """The control: other neurons, drawn from the layers that the three spectrum measures picked."""

    needs = "nothing"
    costs = "one forward pass"
    choose_for = "a baseline for any ranking"

    def rank(self, subject: Subject, focus: Focus, top: int) -> Ranking:
        from neurofault.localizers import random

        return random.rank(subject, self, focus, top)


LOCALIZERS: dict[str, type[LocalizerMethod]] = {
    "refit": Refit,
    "tarantula": Tarantula,
    "ochiai": Ochiai,
    "dstar": DStar,
    "shapley": Shapley,
    "random": Random,
}
