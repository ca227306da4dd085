"""Models and data whose faults are known. Set thresholds on the `tuning` half, and only score the `report` half."""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.cases import report, tuning
from benchmarks.cases.checks import first_real
from benchmarks.cases.faults import Step
from benchmarks.cases.setups import Setup, accuracy, home, place, write
from benchmarks.subjects import SHARED

UNDOABLE = ("preprocessing", "class-order", "batch-norm")


@dataclass(frozen=True)
class Case:
    """One command line with its true causes.

    network: the trained network that it derives from. One that is trained again with a fault keeps its name.
    words: what follows `neurofault diagnose`.
    healthy_accuracy: on the same rows, without the faults in `UNDOABLE`. A second fault of another cause remains.
    """

    name: str
    network: str
    half: str
    kind: str
    causes: tuple[str, ...]
    words: tuple[str, ...]
    healthy_accuracy: float | None
    rare_class: int | None
    note: str


def _case(half: str, number: int, sound: Setup, *steps: Step) -> Case:
    """Each fault is checked alone, so either of two is still real once the other is cured."""
    for step in steps:
        sound = sound if step.cause else step.apply(sound, 0)
    faulty, cured, causes = sound, sound, tuple(step.cause for step in steps if step.cause)
    for fault in (step for step in steps if step.cause):
        attempt = first_real(fault, sound)
        faulty = fault.apply(faulty, attempt)
        cured = cured if fault.cause in UNDOABLE else fault.apply(cured, attempt)
    healthy = accuracy(write(cured)) if set(causes) & set(UNDOABLE) else None
    name, note = f"{half}-{number:02}-{sound.network}", ", ".join(step.note for step in steps)
    return Case(name, sound.network, half, sound.kind, causes, write(faulty), healthy, faulty.rare_class, note)


def _remove_unused(cases: list[Case]) -> None:
    used = {word.removesuffix(":net") for case in cases for word in case.words}
    for path in (*(home() / "files").iterdir(), *(home() / "lists").iterdir()):
        if str(path) not in used:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def build() -> list[Case]:
    """Every case. The files are written once, and again when this package changes; trained weights are kept."""
    sources = [file.read_text("utf-8") for file in sorted(Path(__file__).parent.glob("*.py"))]
    listing = place("lists", ".json", home(), SHARED, *sources)
    if not listing.exists():
        plans = {"tuning": tuning.plan, "report": report.plan}
        cases = [_case(half, number, *row) for half, plan in plans.items() for number, row in enumerate(plan(), 1)]
        _remove_unused(cases)
        listing.write_text(json.dumps([asdict(case) for case in cases], indent=1), "utf-8")
    rows = json.loads(listing.read_text("utf-8"))
    return [Case(**row | {"causes": tuple(row["causes"]), "words": tuple(row["words"])}) for row in rows]
