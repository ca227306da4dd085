"""initialization: the first weights are all equal, or far too large or too small."""

import math
from collections.abc import Iterator

from neurofault.core.errors import listing
from neurofault.diagnosis.experiments import Experiments
from neurofault.diagnosis.training.change import Change
from neurofault.diagnosis.training.facts import (
    Facts,
    LearnedLayer,
)
from neurofault.diagnosis.training.suspect import Evidence, Suspect

# Of a layer's gain, which usual initializers keep near 1.
LARGE = 3.5
SMALL = 0.25
VANISHING = 1e-3  # of the small ones' product


def suspects(facts: Facts) -> Iterator[Suspect]:
    known = [layer for layer in facts.layers if layer.start and layer.kind != "other"]
    equal = [layer for layer in known if layer.start and layer.start.std == 0 and layer.fan_in * layer.units > 1]
    large = [layer for layer in known if layer.gain > LARGE]
    small = [layer for layer in known if layer.gain < SMALL]
    if any(layer is not facts.head for layer in equal):
        yield _suspect(facts, equal, Evidence.SEEN, "all equal, so their units all learn the same")
    elif large:
        yield _suspect(facts, large, Evidence.SIGN, "far too large")
    elif small:
        vanishes = math.prod(layer.gain for layer in small if not layer.has_norm) < VANISHING
        yield _suspect(facts, small, Evidence.SIGN if vanishes else Evidence.NONE, "too small")


def _suspect(facts: Facts, layers: list[LearnedLayer], evidence: Evidence, fault: str) -> Suspect:
    names = tuple(layer.name for layer in layers)
    titles = [layer.title for layer in layers]
    first = layers[0]
    assert first.start is not None
    return Suspect(
        "initialization",
        evidence,
        Change(reinitialized=names),
        f"The initial weights of {listing(titles)} are {fault}",
        "With the default initialization",
        facts.words(
            keras=f"leave out the kernel_initializer and bias_initializer of {listing(titles, 20)}",
            torch=f"leave {listing(titles, 20)} with the weights that PyTorch gives them",
        ),
        seen=(
            f"Those of {first.title} have a mean of {first.start.mean:.2g} and a standard deviation of "
            f"{first.start.std:.2g}, where about 0 and {first.fan_in**-0.5:.2g} are usual."
        ),
        locations=(first.location,),
        in_model=facts.is_keras and evidence.is_seen,
        joins_others=True,
    )


EXPERIMENTS = Experiments(suspects=suspects)
