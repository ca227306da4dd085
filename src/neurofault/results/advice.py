"""A run's main finding in one line, and the step that follows from it."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from neurofault.base.options import as_typed, flag
from neurofault.core import Finding, Step, Subject
from neurofault.diagnoses.variants import OF_DATA
from neurofault.generators.found import Found
from neurofault.runs import identity


def step_of(
    subject: Subject, purpose: str, verb: str, feeding: Mapping[str, Any], skip: int = 0, /, **options: str
) -> Step:
    """`feeding` has the options of the model and the data that earlier findings have changed.

    `skip` passes over that many free names for a repaired model, which other steps have taken.
    """
    flags = [*as_typed(feeding), *(word for name, value in options.items() for word in (flag(name), value))]
    flags += ["--out", _repaired(subject, skip)] if verb == "repair" else []
    given = [f"{name}={value if name == 'distance' else repr(value)}" for name, value in options.items()]
    of_model, of_data = (
        ", ".join(f"{k}={v!r}" for k, v in feeding.items() if (k in OF_DATA) == own) for own in (False, True)
    )
    inputs = (
        f"nf.Model(module, {of_model})" if of_model else "model",
        f"nf.load_data(path, {of_data})" if of_data else "data",
    )
    return Step(purpose, identity.command(verb, subject, *flags), f"nf.{verb}({', '.join([*inputs, *given])})")


def advise(subject: Subject, findings: Sequence[Finding], found: Found | None) -> tuple[str, Step]:
    """The report's headline, and the next step."""
    if findings:
        return findings[0].summary, findings[0].step

    def step(purpose: str, verb: str, **options: str) -> Step:
        return step_of(subject, purpose, verb, {}, **options)

    if subject.near_chance:
        purpose = "See how the model and the data were read, before you trust anything else here."
        return "The model does no better than chance on this data", step(purpose, "inspect")
    if found is None:
        return "Nothing was found that explains the model's mistakes", step(
            "Also search for small changes that break the model.", "check"
        )
    budget, seeds, broken = found.budget, len(found.rows), len(found.broken)
    if not seeds:
        return "There were no seeds to search from", step("See how the model and the data were read.", "inspect")
    headline = f"Small changes break {broken:,} of the {seeds:,} inputs tried"
    if broken and (not subject.network.has_gradients or len(subject) < 3):
        options = {
            "method": "noise",
            "distance": _typed(budget.distance),
            "norm": budget.norm,
            "out": _free("failures", ""),
        }
        lack = "more rows" if subject.network.has_gradients else "gradients, which the model lacks"
        return headline, step(f"Save more failures to test against. Repairs need {lack}.", "generate", **options)
    if broken:
        # Training against failures knows the L-infinity distance alone.
        options = {"method": "harden"} | ({"distance": _typed(budget.distance)} if budget.norm != "l2" else {})
        purpose = "Train a copy of the model to withstand such changes, and score it on inputs that it never saw."
        return headline, step(purpose, "repair", **options)
    wider = 2 * budget.distance or subject.network.space.usual_distance
    options = {"distance": _typed(min(wider, 1))} if budget.norm != "l2" else {"distance": _typed(wider), "norm": "l2"}
    options |= {} if subject.network.has_gradients else {"method": "noise"}
    headline = f"No small change was found that breaks any of the {seeds:,} inputs tried"
    return headline, step("Search again with larger changes, to find the model's limit.", "generate", **options)


def _typed(distance: float) -> str:
    """As a person would type it. 8/255 rounded down to a few digits would allow only 7 grey levels."""
    text, levels = f"{distance:.7g}", round(255 * distance)
    return f"{levels}/255" if len(text) > 5 and math.isclose(levels / 255, distance) else text


def _repaired(subject: Subject, skip: int) -> str:
    """A free name, of the kind that the weights came in."""
    origin = subject.network.model.origin
    own = [file.suffix.lower() for file in (Path(origin.name), *origin.files)]
    suffix = next((suffix for suffix in own if suffix in origin.suffixes), "".join(origin.suffixes[:1]))
    return _free("repaired", suffix, skip)


def _free(stem: str, suffix: str, skip: int = 0) -> str:
    names = (f"{stem}{f'-{number}' if number > 1 else ''}{suffix}" for number in itertools.count(1))
    return next(itertools.islice((name for name in names if not Path(name).exists()), skip, None))
