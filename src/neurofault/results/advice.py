"""A run's main finding in one line, and the step that follows from it."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path

from neurofault.base.options import flag
from neurofault.core import Subject
from neurofault.localizers.ranking import Ranking
from neurofault.results.suite import Suite
from neurofault.runs import identity


@dataclass(frozen=True)
class Advice:
    """The step as a `command` for the shell and as a `call` in Python. `purpose` says what it does."""

    headline: str
    purpose: str
    command: str
    call: str


def advise(subject: Subject, ranking: Ranking | None, suite: Suite | None) -> Advice:
    def step(headline: str, purpose: str, verb: str, **options: str) -> Advice:
        flags = [word for name, value in options.items() for word in (flag(name), value)]
        flags += ["--out", _repaired(subject)] if verb == "repair" else []
        given = [f"{name}={value if name == 'distance' else repr(value)}" for name, value in options.items()]
        call = ", ".join(["model", "data", *given])
        return Advice(headline, purpose, identity.command(verb, subject, *flags), f"nf.{verb}({call})")

    if subject.doubts() != subject.notes:
        return step(
            "The model does no better than chance on this data",
            "See how the model and the data were read, before you trust anything else here.",
            "inspect",
        )
    if ranking and ranking.suspect:
        return step(
            f"Neuron {ranking.suspect} is behind many of the failures",
            "Refit the suspicious neurons, and score the result on inputs that the repair never saw.",
            "repair",
        )
    if suite is None:
        headline = "No neuron is singled out as faulty"
        return step(headline, "Also search for small changes that break the model.", "check")
    if not suite.seeds:
        return step("There were no seeds to search from", "See how the model and the data were read.", "inspect")
    reach = suite._reach
    if suite.broken:
        # Training against failures knows the L-infinity distance alone.
        distance = {"distance": _typed(reach.distance)} if reach.norm == "linf" else {}
        return step(
            f"Small changes break {suite.broken:,} of the {suite.seeds:,} inputs tried",
            "Train a copy of the model to withstand such changes, and score it on inputs that it never saw.",
            "repair",
            method="harden",
            **distance,
        )
    wider = 2 * reach.distance or subject.network.space.usual_distance
    options = {"distance": _typed(min(wider, 1))} if reach.norm == "linf" else {"distance": _typed(wider), "norm": "l2"}
    headline = f"No small change was found that breaks any of the {suite.seeds:,} inputs tried"
    return step(headline, "Search again with larger changes, to find the model's limit.", "generate", **options)


def _typed(distance: float) -> str:
    """As a person would type it. 8/255 rounded down to a few digits would allow only 7 grey levels."""
    text, levels = f"{distance:.7g}", round(255 * distance)
    return f"{levels}/255" if len(text) > 5 and math.isclose(levels / 255, distance) else text


def _repaired(subject: Subject) -> str:
    """A free name, of the kind that the weights came in."""
    origin = subject.network.model.origin
    own = [file.suffix.lower() for file in (Path(origin.name), *origin.files)]
    suffix = next((suffix for suffix in own if suffix in origin.suffixes), "".join(origin.suffixes[:1]))
    names = (f"repaired{f'-{number}' if number > 1 else ''}{suffix}" for number in itertools.count(1))
    return next(name for name in names if not Path(name).exists())
