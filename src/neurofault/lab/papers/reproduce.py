"""`reproduce`: runs a paper's experiments, and judges its claims."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import pandas as pd

from neurofault.base.errors import InputError, choose
from neurofault.base.files import starting, vacant, write_text
from neurofault.base.options import at_least
from neurofault.base.progress import track
from neurofault.base.result import Json
from neurofault.core import pick_device
from neurofault.lab.papers import deepfault, deepsensor
from neurofault.lab.papers.bench import CELLS, Bench, Unavailable
from neurofault.lab.papers.experiment import Experiment
from neurofault.lab.papers.reproduction import (
    FAILS,
    HOLDS,
    INCONCLUSIVE,
    NOT_RUN,
    SUMMARY,
    Reproduction,
    Section,
    file_names,
    write,
)
from neurofault.lab.papers.specimens import DATA, SCALES
from neurofault.verbs.run import File

PAPERS = {"deepfault": deepfault, "deepsensor": deepsensor}


def reproduce(
    paper: str,
    *,
    scale: str = "quick",
    only: str | Sequence[str] = (),
    data: File | None = None,
    models: File | None = None,
    out: File | None = None,
    force: bool = False,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Reproduction:
    """Rerun the evaluation of "deepfault" or "deepsensor" at the `scale` tiny, quick or paper.

    only: picks experiments (table3), questions (rq1) or data sets (mnist).
    data: a folder that holds mnist, cifar10, imagenet and speech. Without it, the first two are downloaded.
    models: a folder of published networks. Those that it lacks are trained and cached.
    out: gets Markdown, CSV and figures, and keeps finished cells, so that a stopped run goes on.
    """
    module = choose(PAPERS, paper, "paper")
    choose(SCALES, scale, "--scale")
    at_least("seed", seed, 0)
    at_least("batch_size", batch_size, 1)
    words = [word.strip().lower() for word in (only.split(",") if isinstance(only, str) else only)]
    experiments, wanted = _chosen(module.EXPERIMENTS, words)
    folders = _folder(data, "--data"), _folder(models, "--models")
    where, started = str(pick_device(device)), time.perf_counter()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out)
        _take(folder, f"{paper} at scale {scale} with seed {seed}", experiments, force)
        bench = Bench(scale, folder, *folders, wanted, seed, where, batch_size)
        done = [_run(bench, experiment) for experiment in track(experiments, paper)]
    sections, accuracies = [section for section, _ in done], [row["accuracy"] for row in bench.models.values()]
    if all(section.table is None and section.figure is None for section in sections):
        raise InputError(f"Nothing could be run. {' '.join(dict.fromkeys(sections[0].missing))}")
    settings = {"paper": paper, "scale": scale, "only": words, "data": folders[0], "models": folders[1]}
    result = Reproduction(
        claims=tuple(claim for _, claims in done for claim in claims),
        models=tuple(bench.models.values()),
        tables={section.name: section.table for section in sections if section.table is not None},
        notes=tuple(bench.stand_ins.values()),
        accuracy=float(pd.Series(accuracies, dtype=float).mean()),
        settings=settings | bench.running,
        seconds=time.perf_counter() - started,
    )
    if out is not None:
        write(result, module.SETTINGS, sections, folder)
    return result


def _chosen(experiments: Sequence[Experiment], words: list[str]) -> tuple[list[Experiment], list[str]]:
    names = [name for one in experiments for name in (one.question, one.name)]
    sets = [name for name in DATA if any(name in one.data for one in experiments)]
    for word in words:
        choose(dict.fromkeys([*names, *sets]), word, "--only")
    picks, wanted = set(words) & set(names), [name for name in sets if name in words] or sets
    chosen = [one for one in experiments if (not picks or picks & {one.question, one.name}) and {*one.data} & {*wanted}]
    if not chosen:
        raise InputError(f"No experiment matches all of --only {','.join(words)}. Leave out the data set.")
    return chosen, wanted


def _folder(given: File | None, flag: str) -> Path | None:
    path = None if given is None else Path(given).expanduser()
    if path is not None and not path.is_dir():
        raise InputError(f"{flag} is {path}, which is not a folder. Correct it, or leave it out.")
    return path


def _take(out: Path, run: str, experiments: Sequence[Experiment], force: bool) -> None:
    """A folder of the same run is gone on with: all that is replaced in it can be written again from its cells."""
    marker, ledger = out / CELLS / "run.txt", out / CELLS / "files.txt"
    if out.is_file():
        raise InputError(f"{out} is a file. Give a folder with --out.")
    ours = marker.is_file() and marker.read_bytes() == run.encode()
    if out.is_dir() and any(out.iterdir()) and not (ours or force):
        raise InputError(
            f"{out} holds something other than {run}. Choose another --out, or pass --force to start over in it."
        )
    vacant(marker, True, ours=starting(rb"\w+ at scale \w+ with seed \d+\Z"))
    vacant(ledger, True, ours=starting(SUMMARY.encode()))
    # A table or a figure does not show who wrote it, so the folder lists ours. The first release kept no list.
    names = file_names(experiments)
    listed = ledger.read_text().split() if ledger.exists() else names if marker.exists() else []
    for name in names:
        vacant(out / name, True, ours=lambda file: file.name in listed)
    for cell in (out / CELLS).glob("[0-9a-f]" * 20 + ".npz") if force else ():
        cell.unlink()
    write_text(ledger, "\n".join(dict.fromkeys([*names, *listed])))
    write_text(marker, run)


def _at_full_size(bench: Bench, measured: pd.DataFrame) -> bool:
    """The quick scale has the paper's sizes only for DeepFault's three MNIST networks."""
    dense = (measured.data == "mnist").all() and all(name.startswith(("MNIST_", "CIFAR_")) for name in bench.models)
    return bench.scale == "paper" or (bench.scale == "quick" and dense)


def _run(bench: Bench, experiment: Experiment) -> tuple[Section, list[Json]]:
    found, missing = {}, {}
    for data in experiment.data:
        try:
            found[data] = experiment.run(bench, data).assign(data=data)
        except Unavailable as reason:
            missing[data] = str(reason)
    joined = pd.concat(found.values(), ignore_index=True) if found else None
    claims = []
    for claim in experiment.claims:
        measured = found.get(claim.data) if claim.data else joined
        try:
            if measured is None:
                raise Unavailable(missing[claim.data or experiment.data[0]])
            ours, holds = claim.judge(measured)
            decided = _at_full_size(bench, measured) or (holds and not claim.easy_when_small)
            verdict = (HOLDS if holds else FAILS) if decided else INCONCLUSIVE
        except Unavailable as reason:
            ours, verdict = str(reason), NOT_RUN
        on = ", ".join(DATA[name] for name in ([claim.data] if claim.data else found or experiment.data))
        row = {"question": experiment.question.upper(), "experiment": experiment.name, "data": on, "claim": claim.text}
        claims.append(row | {"paper": claim.paper, "ours": ours, "verdict": verdict})
    table = experiment.table(joined) if joined is not None and experiment.table else None
    figure = experiment.figure(joined) if joined is not None and experiment.figure else None
    why = tuple(f"Not run on {DATA[data]}: {reason}." for data, reason in missing.items())
    return Section(experiment.name, experiment.title, table, figure, why), claims
