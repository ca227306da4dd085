"""The demo: a LeNet-5 with two different faults, each named and cured."""

from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch

from neurofault.architectures.table import Blueprint
from neurofault.base.files import staged, starting, vacant
from neurofault.base.result import Json
from neurofault.core import Arrays, Data, revised, turns, with_weights
from neurofault.diagnoses.table import CAUSES
from neurofault.formats.data.arrays import holding, read_npz, write_npz
from neurofault.formats.models.load import save_model
from neurofault.formats.models.pytorch import self_describing
from neurofault.lab.faults import plant
from neurofault.reading.attach import attach
from neurofault.repairs.training import train
from neurofault.results.check import Check
from neurofault.results.repair import Repair
from neurofault.runs import folder
from neurofault.verbs.check import check
from neurofault.verbs.repair import repair
from neurofault.verbs.run import File

TRAINING = 3000  # of the 5,000 digits; the others are for the check
RARE, KEPT = 8, 6  # the digit that training hardly sees, and how many of it are left
FAULTY, REPAIRED, DIGITS = "faulty.safetensors", "repaired.safetensors", "digits.npz"


def demo(
    *,
    out: File | None = None,
    force: bool = False,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Check:
    """Needs no network. `out` gets the run folder, with the faulty model, the repaired one and the digits to try on."""
    digits = read_npz(Path(str(files("neurofault.lab") / DIGITS)))
    unseen = {key: values[TRAINING:] for key, values in digits.items()}
    if out is not None:
        _make_room(Path(out), force, unseen)
    blueprint, data = Blueprint("lenet5", (1, 28, 28), tuple("0123456789")), Data(unseen["x"], unseen["y"])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = self_describing(blueprint.build(), blueprint)
    rows = np.flatnonzero((digits["y"][:TRAINING] != RARE) | (turns(digits["y"][:TRAINING]) < KEPT))
    with attach(model, Data(digits["x"][rows], digits["y"][rows]), seed=seed, device=device) as subject:
        weights = train(
            subject.network, len(rows), lambda rows, *_: subject.tensors(rows), epochs=5, rate=0.1, seed=seed
        )
    with attach(with_weights(model, weights), data, device=device) as subject:
        healthy, fault = (
            subject.evaluation.accuracy,
            plant(subject, "amplified", np.random.default_rng(seed), least=0.05),
        )

    faulty = replace(fault.model, origin=replace(model.origin, name="" if out is None else str(Path(out, FAULTY))))
    data = data if out is None else revised(data, name=str(Path(out, DIGITS)))
    running: Json = {"seed": seed, "device": device, "batch_size": batch_size}
    result, repairs = check(faulty, data, seeds=100, **running), list[Repair]()
    for method in filter(None, (CAUSES[finding.cause].repair for finding in result.findings)):
        fix = repair(repairs[-1].model or faulty if repairs else faulty, data, method=method, **running)
        repairs += [fix] * fix.improved
    (layer, index), *_ = fault.neurons
    story = (
        f"A LeNet-5 was trained on {len(rows):,} digits, of which only {KEPT} were eights. Then the weights "
        f"of its neuron {layer}[{index}] were amplified. The check was told of neither fault."
    )
    verdict = (f"{story} {result.verdict[0]}", *result.verdict[1:], *(fix.verdict for fix in repairs))
    planted = {"layer": layer, "index": index, "accuracy": healthy, "class": RARE}
    result = replace(result, verdict=verdict, repair=repairs[-1] if repairs else None, _planted=planted)
    if out is not None:
        _make_room(Path(out), force, unseen)
        result.save(out, force=force)
        save_model(faulty, Path(out, FAULTY), force)
        with staged(Path(out, DIGITS)) as scratch:
            write_npz(scratch, unseen)
        if result.repair and result.repair.improved:
            result.repair.save(Path(out, REPAIRED), force=force)
    return result


def _make_room(out: Path, force: bool, digits: Arrays) -> None:
    folder.replaceable(out, force)
    for name in (FAULTY, REPAIRED):
        vacant(out / name, force, ours=starting(rb'.{8}\{"__metadata__":\{"neurofault":.*lenet5'))
    vacant(
        out / DIGITS,
        force,
        ours=lambda file: holding("x")(file) and np.array_equal(read_npz(file, ["x"])["x"], digits["x"]),
    )
