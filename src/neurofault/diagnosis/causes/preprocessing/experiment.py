"""Proposes other options to feed the model with."""

from functools import partial

from neurofault.core import Cure, Need, Subject
from neurofault.core.errors import listing
from neurofault.core.options import Options
from neurofault.diagnosis.case import LEAST_PASSES, Case
from neurofault.diagnosis.causes.preprocessing.pipeline import in_own_pipeline
from neurofault.diagnosis.causes.preprocessing.search import best_options
from neurofault.diagnosis.experiments import Complexity, Experiments, Proposal, Proposed, Turn, with_few_rows
from neurofault.diagnosis.journal import OPTIONS, recalled
from neurofault.diagnosis.outcome import TOO_COSTLY, NotFound
from neurofault.diagnosis.variants import variant

# A second search, which also matches the classes, is made only within these limits.
MOST_CLASSES_TO_MATCH = 64
PASSES_TO_MATCH = 20_000
REARRANGING = {"channels", "transpose", "invert", "columns", "sample_rate"}


def obstacle(subject: Subject) -> str | None:
    if subject.task.feedings(subject.network.model):
        return with_few_rows(subject)
    return subject.modality.fixed_feeding(subject.network) or with_few_rows(subject)


def propose(case: Case) -> Proposed:
    if case.nothing_to_gain:
        return NotFound()
    if not case.affords(LEAST_PASSES):
        return TOO_COSTLY
    options = recalled(case, "options", OPTIONS, partial(best_options, case, any_order=False))
    if _classes_may_be_reordered(case, options):
        # With the classes in another order too, no option looks better until both are put right.
        in_any_order = recalled(case, "options-in-any-order", OPTIONS, partial(best_options, case, any_order=True))
        if in_any_order:
            return _proposal(case.subject, in_any_order, needs_partner=True)
    return _proposal(case.subject, options, needs_partner=False) if options else NotFound()


def _classes_may_be_reordered(case: Case, options: Options) -> bool:
    """Whether a search that also matches the classes is called for, and affordable."""
    subject = case.subject
    if not subject.near_chance or not subject.network.offers(Need.CLASS_SCORES):
        return False
    if not (subject.task.count <= MOST_CLASSES_TO_MATCH and case.passes > PASSES_TO_MATCH):
        return False
    return not options or variant(subject, options).take(case.choose).near_chance


def _proposal(subject: Subject, options: Options, needs_partner: bool) -> Proposal:
    uncropped = {name: value for name, value in options.items() if name != "crop"}
    return Proposal(
        "preprocessing",
        Cure(options=options),
        Complexity.REARRANGEMENT if options.keys() <= REARRANGING else Complexity.ADJUSTMENT,
        f"The model expects {' and '.join(expectations(subject, options))}",
        "Fed that way",
        advice=in_own_pipeline(subject, options),
        # A table has so many candidates that one of them favours whichever classes the data has most of.
        may_favour_classes=subject.modality.feeds_by_column,
        needs_partner=needs_partner,
        showing_all=Cure(options=uncropped or options) if "crop" in options else None,
    )


def expectations(subject: Subject, options: Options) -> list[str]:
    """Says each of the options in words that follow "The model expects"."""
    phrases = []
    if "channels" in options:
        phrases.append(f"the colours in {options['channels'].upper()} order")
    if "transpose" in options:
        phrases.append("transposed images, with height and width swapped")
    if "invert" in options:
        phrases.append("inverted images, with light and dark swapped")
    if "crop" in options:
        phrases.append(f"the middle {options['crop']:.0%} of each image")
    if "resize" in options:
        resized = "squeezed" if options["resize"] == "squeeze" else "cropped"
        phrases.append(f"images {resized} to its size")
    if "size" in options:
        phrases.append(f"images of {options['size']} pixels a side")
    if "sample_rate" in options:
        phrases.append(f"audio at {options['sample_rate']:,} Hz")
    if "pooling" in options:
        phrases.append(f"its tokens pooled by {options['pooling']}")
    if "columns" in options:
        phrases.append(f"its columns in another order ({listing(_moved_columns(subject, options), 4)})")
    if "mean" in options or "std" in options:
        phrases.append("its inputs on another scale")
    elif "bounds" in options:
        low, high = options["bounds"]
        phrases.append(f"pixels from {low:g} to {high:g}")
    return phrases


def _moved_columns(subject: Subject, options: Options) -> list[str]:
    table = subject.data.columns
    data_order = table.names.tolist() if table else []
    current_order = subject.network.model.columns or data_order
    return [name for name, current in zip(options["columns"], current_order, strict=False) if name != current]


EXPERIMENTS = Experiments(obstacle, cures={Turn.QUICK: propose})
