"""Naming the cause.

Each case is a model and data with one known fault, two, or none (`benchmarks/cases`), given to `neurofault diagnose`.
The networks are split in two halves. Thresholds were set on the tuning half, and the figures are of the other half.
There are two exceptions. The bars for backdoors were raised after four healthy networks of this half had been accused.
The rule that stale batch norm clears a neuron was set on other networks, but prompted by a miss in this half.

With two faults, the first finding may be either. A slice claims no fault, so slices are counted apart. Flags and the
batch-norm cure are scored on all of a case's rows, beside the same network without the fault. `rebalance` gets the
first half of the rows, and is scored on the second.
"""

import contextlib
import io
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cases import Case, build
from benchmarks.figures import Figure, Table
from neurofault.cli.main import main


def ran(*words: object) -> dict:
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as errors:
        code = main([*map(str, words), "--json"])
    if code == 2:
        raise RuntimeError(errors.getvalue())
    return json.loads(out.getvalue())


def plain(case: Case) -> list[str]:
    """The case's words without --train."""
    words = list(case.words)
    return words[: (at := words.index("--train"))] + words[at + 2 :] if "--train" in words else words


@contextlib.contextmanager
def repaired(case: Case, *options: object) -> Iterator[list[str]]:
    """The case's words with the repaired weights, or as they are if none were written."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "repaired.safetensors")
        ran("repair", *plain(case), "--out", file, *options)
        yield [*plain(case), *(["--weights", str(file)] if file.exists() else [])]


def second_half(words: list[str], first: int, name: str) -> tuple[float, float]:
    """The recall of a class, and the accuracy, on the rows after the first ones."""
    whole, part = (
        pd.DataFrame(ran("replay", *words, *limit)["classes"]).set_index("class") for limit in ([], ["--limit", first])
    )
    rest = whole.sub(part, fill_value=0)
    return 1 - rest.failing[name] / rest.inputs[name], 1 - rest.failing.sum() / rest.inputs.sum()


def scored(case: Case) -> dict:
    result = ran("diagnose", *case.words)
    named = [finding["cause"] for finding in result["findings"] if finding["cause"] != "slice"]
    row = {"name": case.name, "kind": case.kind, "faults": len(case.causes), "named": named}
    row |= {"slice": len(named) < len(result["findings"])}
    row |= {"cause": case.causes[0] if len(case.causes) == 1 else "two faults" if case.causes else "healthy"}
    row |= {"first": named[0] in case.causes if named else not case.causes, "all": set(case.causes) <= set(named)}
    row |= {"extra": bool(set(named) - set(case.causes)), "blamed": "neuron" in set(named) - set(case.causes)}
    flags = [word for finding in result["findings"] for word in finding.get("flags", ())]
    if row["cause"] in ("preprocessing", "class-order"):
        row["lost"] = case.healthy_accuracy - ran("inspect", *plain(case), *flags)["accuracy"]
    elif row["cause"] == "batch-norm":
        with repaired(case) as words:
            row["lost"] = case.healthy_accuracy - ran("inspect", *words)["accuracy"]
    elif row["cause"] == "class-bias":
        first = result["settings"]["rows"] // 2
        name = ran("replay", *plain(case))["classes"][case.rare_class]["class"]
        with repaired(case, "--method", "rebalance", "--limit", first) as words:
            row["recall"], row["accuracy"] = np.subtract(
                second_half(words, first, name), second_half(plain(case), first, name)
            )
    print(row, flush=True)
    return row


def figures(found: pd.DataFrame) -> Iterator[Figure]:
    faulty, healthy, double = found[found.faults > 0], found[found.faults == 0], found[found.faults == 2]

    def count(marks: pd.Series) -> str:
        return f"{marks.sum()} of {len(marks)}, {marks.mean():.0%}"

    yield Figure("First finding is a true cause", count(faulty["first"]), "", "≥ 90%", faulty["first"].mean() >= 0.9)
    by_cause = found[found.faults == 1].groupby("cause")["first"].mean()
    yield Figure("in the worst cause", f"{by_cause.min():.0%}, {by_cause.idxmin()}", "", "≥ 70%", by_cause.min() >= 0.7)
    yield Figure("Both of two faults named", count(double["all"]), "", "≥ 80%", double["all"].mean() >= 0.8)
    yield Figure("Faulty cases with a finding that is not a planted fault", count(faulty.extra))
    yield Figure("Healthy cases with a finding", count(healthy.extra), "", "≤ 5%", healthy.extra.mean() <= 0.05)
    yield Figure("Healthy cases with a slice", count(healthy["slice"]))
    yield Figure("Neurons blamed for another cause", str(found.blamed.sum()), "", "0", not found.blamed.any())
    for what, causes in (
        ("The suggested flags", ["preprocessing", "class-order"]),
        ("The batch-norm cure", ["batch-norm"]),
    ):
        lost = found[found.cause.isin(causes)].lost
        yield Figure(
            f"{what}: within 1 point of the healthy model",
            count(lost <= 0.01),
            f"median loss {100 * lost.median():.1f}",
            "all",
            (lost <= 0.01).all(),
        )
    rare = found[found.cause == "class-bias"]
    for what, column, least in (("the rare class's recall", rare.recall, 0.25), ("accuracy", rare.accuracy, 0)):
        points = ", ".join(f"{100 * gain:+.1f}" for gain in sorted(column))
        yield Figure(f"`rebalance`: points of {what}", points, "", f"≥ {100 * least:.0f}", column.min() >= least)


def run() -> Iterator[Figure | Table]:
    found = pd.DataFrame([scored(case) for case in build() if case.half == "report"])
    yield from figures(found)
    table = [["cases", "first finding right"]]
    for column in ("cause", "kind"):
        table += [
            [name, f"{marks.sum()} of {len(marks)}"] for name, marks in found.groupby(column, sort=False)["first"]
        ]
    yield Table(table)
